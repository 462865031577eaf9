//! The worker requests by which assistants reach a model.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::catalogue::ToolInfo;
use crate::result::JobError;
use crate::spec::Agent;
use crate::trace::{Raw, ToolCall};
use crate::worker_request::WorkerRequest;

/// For a model's reply, with its retries and its wait for quota.
const TIME_LIMIT: Duration = Duration::from_secs(300);

/// One reply that fits a schema.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Consult {
    pub agent: Agent,
    pub system: String,
    pub prompt: String,
    pub schema: Value,
}

impl WorkerRequest for Consult {
    const KIND: &str = "consult";
    type Answer = Result<String, JobError>;

    fn time_limit(&self) -> Duration {
        TIME_LIMIT
    }
}

/// The next turn of an agent whose tools the coordinator answers, since workers cannot reach the history.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct NextTurn {
    pub agent: Agent,
    pub prompt: String,
    pub tools: Vec<ToolInfo>,
    /// With their calls answered.
    pub earlier: Vec<Turn>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Turn {
    pub text: String,
    /// As it goes back to the provider.
    pub message: Raw,
    /// The model had to be spoken to in its second API, and `message` fits only that one.
    pub has_switched: bool,
    /// None in the last turn.
    pub calls: Vec<ToolCall>,
}

impl WorkerRequest for NextTurn {
    const KIND: &str = "next_turn";
    type Answer = Result<Turn, JobError>;

    fn time_limit(&self) -> Duration {
        TIME_LIMIT
    }
}
