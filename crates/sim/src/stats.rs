//! What the simulator has seen.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stats {
    /// Model requests that were accepted, the judge's among them.
    pub model_calls: u64,
    pub judge_calls: u64,
    /// Input and output tokens of the accepted requests.
    pub tokens: u64,
    /// Model requests refused with 429.
    pub throttled: u64,
    /// Model requests spoilt by `fault_rate`.
    pub faults: u64,
    /// Model requests that broke the API's rules, and the last rule broken.
    pub rejected: u64,
    pub last_rejection: String,
    /// Final answers sent, without the judge's.
    pub answers: u64,
    /// Pairs of model and prompt that were answered. Fewer than `answers` when a job ran twice or has repeats.
    pub distinct_answers: u64,
    /// Model requests that have no reply yet.
    pub in_flight: u64,
    pub peak_in_flight: u64,
    /// Those of `in_flight` that wait at a `HOLD` line.
    pub held: u64,
    pub tool_calls: u64,
    /// `server/discover` requests.
    pub discoveries: u64,
    pub sessions_opened: u64,
    pub sessions_closed: u64,
}
