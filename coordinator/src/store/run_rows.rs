//! A run as its tables hold it.

use evalfarm_evalfile::numbering::Numbering;
use evalfarm_model::row::Spend;
use evalfarm_proto::{Preflight, RunOptions};
use evalfarm_queue::RunRound;
use evalfarm_quota::Amount;
use evalfarm_stats::tally::{Tally, Verdict};
use serde::{Deserialize, Serialize};

use super::PoolEntry;
use super::table::Table;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunState {
    Running,
    Completed,
    Paused,
    Cancelled,
    /// Its traces may be partly gone, so it is no longer shown.
    Deleting,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunKind {
    Full,
    /// Of chosen scenarios only.
    Filtered,
    Regrade,
    /// A gate's fresh trials.
    Confirmation,
}

impl RunKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Full => "full",
            Self::Filtered => "filtered",
            Self::Regrade => "regrade",
            Self::Confirmation => "confirmation",
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RunRow {
    pub id: u64,
    pub folder: String,
    pub name: String,
    pub suite: String,
    pub state: RunState,
    pub reason: String,
    pub round: u32,
    pub pool: String,
    pub cases: u64,
    pub repeats: u32,
    pub seed: u32,
    pub config_path: String,
    pub config_hash: String,
    #[serde(with = "serde_with::As::<serde_with::json::JsonString>")]
    pub options: RunOptions,
    #[serde(with = "serde_with::As::<serde_with::json::JsonString>")]
    pub preflight: Option<Preflight>,
    pub idempotency_key: Option<String>,
    pub submitted_by: String,
    pub created_at_ms: i64,
    pub round_began_at_ms: i64,
    pub ended_at_ms: Option<i64>,
    pub kind: RunKind,
    pub parent_id: Option<u64>,
    pub git_commit: String,
    pub git_branch: String,
    pub baseline_id: Option<u64>,
    pub gate_verdict: String,
    pub batch_key: String,
    #[serde(with = "serde_with::As::<serde_with::json::JsonString>")]
    pub pool_entry: Option<PoolEntry>,
    /// `None` until it is worked out, and empty for a run that has held up.
    pub history_verdict: Option<String>,
    pub history_run_id: Option<u64>,
}

impl Table for RunRow {
    const NAME: &str = "runs";
    const COLUMNS: &str = "folder name suite state reason round pool cases repeats seed config_path config_hash options \
                           idempotency_key submitted_by created_at_ms round_began_at_ms ended_at_ms kind parent_id \
                           git_commit git_branch baseline_id gate_verdict preflight batch_key pool_entry \
                           history_verdict history_run_id";
    const KEY: &str = "folder";
}

impl RunRow {
    pub fn gate_verdict(&self) -> Option<Verdict> {
        Verdict::named(&self.gate_verdict)
    }

    pub fn awaits_gate(&self) -> bool {
        self.options.gate.is_some() && self.gate_verdict.is_empty()
    }

    /// Whether its gate may decide otherwise with no further job of its own.
    pub fn has_open_gate(&self) -> bool {
        self.awaits_gate() || self.gate_verdict() == Some(Verdict::Incomplete)
    }

    pub fn run_round(&self) -> RunRound {
        RunRound {
            run: self.id,
            folder: self.folder.as_str().into(),
            round: self.round,
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct AgentRow {
    pub run_id: u64,
    pub agent_index: usize,
    pub agent: String,
    pub provider: String,
    pub model: String,
    #[serde(flatten)]
    pub tally: Tally,
}

impl Table for AgentRow {
    const NAME: &str = "run_agents";
    const COLUMNS: &str = "run_id agent_index agent provider model planned passed failed errored score_sum tool_calls \
                           latencies case_counts input_tokens cached_input_tokens cache_write_tokens output_tokens reasoning_tokens \
                           judge_input_tokens judge_output_tokens calls_without_usage cost_usd unpriced_calls \
                           must_pass_failed must_pass_errored answered_by";
    const KEY: &str = "run_id, agent_index";
}

#[derive(Serialize, Deserialize)]
pub(super) struct TagRow {
    pub run_id: u64,
    pub tag: String,
}

impl Table for TagRow {
    const NAME: &str = "run_tags";
    const COLUMNS: &str = "run_id tag";
    const KEY: &str = "run_id, tag";
}

#[derive(Debug, Clone)]
pub struct StoredRun {
    pub row: RunRow,
    pub agents: Vec<AgentRow>,
    pub tags: Vec<String>,
}

impl StoredRun {
    pub fn numbering(&self) -> Numbering {
        Numbering {
            agents: self.agents.len() as u64,
            repeats: self.row.repeats.into(),
        }
    }

    pub fn spend(&self) -> Spend {
        self.agents.iter().fold(Spend::default(), |mut sum, agent| {
            sum += agent.tally.spend;
            sum
        })
    }

    /// As a budget counts it.
    pub fn spent(&self) -> Amount {
        [self.spend().cost_usd, self.spend().tokens() as f64]
    }

    pub fn planned(&self) -> u64 {
        self.agents.iter().map(|agent| agent.tally.planned).sum()
    }

    /// Whether it ran to its end, with enough scored jobs for every agent.
    pub fn is_complete(&self) -> bool {
        self.row.state == RunState::Completed
            && self.agents.iter().all(|agent| agent.tally.is_complete())
    }

    pub fn unfinished(&self) -> u64 {
        self.agents
            .iter()
            .map(|agent| agent.tally.unfinished())
            .sum()
    }
}
