//! The `evalfarm.v1` service, and conversions between its messages and the core types.

mod brief;
pub mod client;
mod convert;
mod role;
mod saved;

pub use crate::brief::{rounded, without_blanks};
pub use crate::convert::{BadOption, agent_pairs, http_status};
pub use crate::role::{Caller, Role};

include!(concat!(env!("OUT_DIR"), "/evalfarm.v1.rs"));

/// For gRPC reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// The largest message that either side accepts. Larger submissions use `UploadRun`.
pub const MAX_MESSAGE_BYTES: usize = 64 << 20;

/// The most that one submission may hold.
pub const MAX_UPLOAD_BYTES: u64 = 2 << 30;

/// The exit code of a run whose preflight found a fault.
pub const FAULTY_EVAL: u8 = 2;

/// The values of [`Run::state`].
pub mod state {
    pub const RUNNING: &str = "running";
    pub const COMPLETED: &str = "completed";
    pub const PAUSED: &str = "paused";
    pub const CANCELLED: &str = "cancelled";
    pub const INTERRUPTED: &str = "interrupted";
    pub const DRY_RUN: &str = "dry_run";

    pub const OF_STORED_RUNS: [&str; 5] = [RUNNING, COMPLETED, PAUSED, CANCELLED, INTERRUPTED];
}

/// The verdict of a comparison, outside a gate, whose pass rate rose by more than noise explains.
pub const IMPROVEMENT: &str = "improvement";

/// The values of [`MovedCase::evidence`].
pub mod evidence {
    pub const CONFIRMED: &str = "confirmed";
    pub const NOT_CONFIRMED: &str = "not_confirmed";
    pub const STUCK: &str = "stuck";
    pub const UNSETTLED: &str = "unsettled";
    pub const SERVER_ERRORS: &str = "server_errors";
    pub const SIGNIFICANT: &str = "significant";
    pub const MAY_BE_NOISE: &str = "may_be_noise";
}
