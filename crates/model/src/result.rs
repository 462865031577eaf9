//! How a job ended.

use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Passed,
    /// The agent's doing.
    Failed,
    /// Not the agent's doing, so it stays out of pass rates.
    Errored,
    #[default]
    Cancelled,
}

impl Outcome {
    pub const ALL: [Self; 4] = [Self::Passed, Self::Failed, Self::Errored, Self::Cancelled];

    pub fn name(self) -> &'static str {
        match self {
            Self::Passed => "passed",
            Self::Failed => "failed",
            Self::Errored => "errored",
            Self::Cancelled => "cancelled",
        }
    }

    pub fn is_scored(self) -> bool {
        matches!(self, Self::Passed | Self::Failed)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ErrorSource {
    Provider,
    Server,
    Judge,
    Farm,
}

impl ErrorSource {
    pub fn name(self) -> &'static str {
        match self {
            Self::Provider => "provider",
            Self::Server => "server",
            Self::Judge => "judge",
            Self::Farm => "farm",
        }
    }
}

/// What kind of trouble stopped an attempt, which decides what the farm does next.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ErrorKind {
    /// It may well work next time: an overload, a dropped connection, an expired session.
    Transient,
    /// Nothing answers at the address.
    Unreachable,
    /// A key or token is missing or was rejected.
    Credentials,
    /// The account has no credit left.
    Credit,
    /// Every job with these settings will fail alike: an unknown model, a command that is not found or not allowed.
    Setup,
    /// This job's request was refused, and would be again.
    Rejected,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct JobError {
    #[serde(rename = "source")]
    pub origin: ErrorSource,
    pub kind: ErrorKind,
    /// What happened and what to do next.
    pub message: String,
    /// A server broke on one call, and did not say that it is busy. Other calls may well work.
    #[serde(skip)]
    pub may_be_one_tool: bool,
}

impl JobError {
    pub fn new(origin: ErrorSource, kind: ErrorKind, message: impl Into<String>) -> Self {
        Self {
            origin,
            kind,
            message: message.into(),
            may_be_one_tool: false,
        }
    }
}

/// What many jobs of a run depend on.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Need {
    /// An agent's model, by the agent's index.
    Model(usize),
    Judge,
    /// A scenario's servers, by their indexes.
    Servers(Vec<usize>),
}

/// A need that cannot be met just now.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Blocker {
    pub need: Need,
    /// Another worker may have what this one lacks.
    pub worker: String,
    /// An outage may end by itself. A key or empty credit takes a person.
    pub is_outage: bool,
    /// False when the job was turned back without an attempt, because another had just met the blocker.
    pub was_tried: bool,
}

/// Token counts, with the same meaning for every provider.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    /// All input, including `cached_input` and `cache_write`.
    pub input: u64,
    pub cached_input: u64,
    pub cache_write: u64,
    /// All output, including `reasoning`.
    pub output: u64,
    pub reasoning: u64,
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.input = self.input.saturating_add(other.input);
        self.cached_input = self.cached_input.saturating_add(other.cached_input);
        self.cache_write = self.cache_write.saturating_add(other.cache_write);
        self.output = self.output.saturating_add(other.output);
        self.reasoning = self.reasoning.saturating_add(other.reasoning);
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct CheckResult {
    /// Such as `required_tools`, `response_regex` or `turn_limit`.
    #[serde(rename = "type")]
    pub kind: String,
    /// Names the check. It is the same for every row of a dataset, so that failures group by it.
    pub label: String,
    pub passed: bool,
    /// From 0 to 1.
    pub score: f64,
    pub weight: f64,
    pub expected: String,
    /// What was found instead, as a short excerpt, or the judge's reason.
    pub actual: String,
}

/// The checks' view of a job that the agent finished.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Grade {
    pub checks: Vec<CheckResult>,
    pub extracted: serde_json::Map<String, serde_json::Value>,
}

impl Grade {
    pub fn passed(&self) -> bool {
        self.checks.iter().all(|check| check.passed)
    }

    /// The weighted mean of the checks' scores.
    pub fn score(&self) -> f64 {
        let weight: f64 = self.checks.iter().map(|check| check.weight).sum();
        if weight > 0.0 {
            self.checks
                .iter()
                .map(|check| check.weight * check.score)
                .sum::<f64>()
                / weight
        } else {
            f64::from(u8::from(self.passed()))
        }
    }
}

/// A tool call without its arguments and result.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ToolUse {
    pub tool: String,
    pub is_error: bool,
    pub duration_ms: f64,
}

/// The last event of every trace.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct JobResult {
    pub run: u64,
    pub job: u64,
    /// How many times the run had been resumed when this job was sent.
    pub round: u32,
    pub case: String,
    pub agent: String,
    /// The model that answered, as the provider named it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub answered_by: Option<String>,
    pub repeat: u32,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub must_pass: bool,
    pub outcome: Outcome,
    pub error: Option<JobError>,
    #[serde(flatten)]
    pub grade: Grade,
    /// Changes when the case's checks change, so that comparisons pair only like with like.
    pub checks_hash: String,
    /// The agent's working time in its last attempt.
    pub latency_ms: u64,
    pub tool_calls: u32,
    #[serde(default)]
    pub tools: Vec<ToolUse>,
    /// The agent's tokens over all attempts.
    pub usage: Usage,
    pub judge_usage: Usage,
    /// Model calls whose reply gave no token counts.
    pub calls_without_usage: u32,
    /// Of the agent's and the judge's calls, apart from `unpriced_calls`.
    pub cost_usd: f64,
    /// Calls without a price or without token counts.
    pub unpriced_calls: u32,
    /// The names of the secrets that were masked in this job's trace.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub masked: Vec<String>,
    /// Set on a cancelled job that waits for something which other jobs need too.
    #[serde(rename = "obstacle", default, skip_serializing_if = "Option::is_none")]
    pub blocker: Option<Blocker>,
    pub finished_at_ms: i64,
}
