//! The product as its users meet it: the real binary, with real Postgres, NATS, S3 and MCP servers.
//! Only the model is scripted. `scripts/test` installs the programs that these tests start.

#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

/// Runs each named function as two tests: on a laptop, and against a farm.
macro_rules! on_both_sizes {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            #[test]
            fn local() {
                super::$test(&crate::support::Project::local());
            }

            #[test]
            fn farm() {
                let mut farm = crate::support::Farm::start();
                farm.add_worker(&[]);
                super::$test(&farm.project);
            }
        }
    )*};
}

mod access;
mod baselines;
mod budgets;
mod chaos;
mod comparing;
mod conformance;
mod dashboard;
mod editor;
mod exports;
mod faults;
mod first_minute;
mod gate;
mod grading;
mod grpc;
mod history;
mod lifecycle;
mod masking;
mod mcp_servers;
mod oauth;
mod official_servers;
mod pauses;
mod preflight;
mod providers;
mod quota;
mod released;
mod running;
mod secrets;
mod small_gates;
mod state;
mod support;
mod surroundings;
