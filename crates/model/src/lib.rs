//! The types that every part shares: agents, servers and cases, trace events and results. No I/O.

pub mod catalogue;
pub mod consult;
pub mod keys;
pub mod masking;
pub mod price;
pub mod reasoning;
pub mod result;
pub mod row;
pub mod search;
pub mod spec;
pub mod step;
pub mod template;
pub mod text;
pub mod trace;
pub mod worker_request;

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(7);
    proptest::test_runner::Config {
        rng_seed,
        failure_persistence: None,
        ..Default::default()
    }
}
