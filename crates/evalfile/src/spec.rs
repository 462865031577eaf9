//! An eval file as it runs: every reference resolved, and no secret in it. It is stored once and never changes.

use evalfarm_checks::{Checks, Task};
use evalfarm_model::spec::{Agent, Attachment, Case, Server};
use evalfarm_model::step::{Step, Steps};
use serde::{Deserialize, Serialize};

use crate::regrade::Untested;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Spec {
    pub name: String,
    /// The eval file's folder below `evals/`, such as `search/ranking`. Empty at the top.
    pub suite: String,
    pub tags: Vec<String>,
    pub repeats: u32,
    /// The worker pool that can reach this run's servers.
    pub pool: String,
    pub agents: Vec<Agent>,
    pub judge: Option<Agent>,
    pub servers: Vec<Server>,
    pub scenarios: Vec<Scenario>,
    /// Only in a regrade: what the eval file has changed that the stored traces cannot show.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub untested: Vec<Untested>,
    /// The run holds a gate's fresh trials, so its cases are expected to fail together.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub tries_suspects: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Scenario {
    pub id: String,
    /// Index into [`Spec::agents`] of the only agent that runs this scenario.
    pub pinned_agent: Option<usize>,
    /// Indexes into [`Spec::servers`].
    pub servers: Vec<usize>,
    pub prompt: String,
    pub attachments: Vec<Attachment>,
    pub checks: Checks,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub setup: Vec<Step>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub teardown: Vec<Step>,
    /// A failed job of this scenario fails the run, whatever a baseline or a minimum pass rate would allow.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub must_pass: bool,
    /// The tools that its dataset's rows name, each once.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub row_tools: Vec<RowTool>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RowTool {
    pub name: String,
    /// The scenario itself calls it.
    pub is_step: bool,
    /// The first row that names it, such as `line 7 of orders.csv`.
    pub row: String,
}

impl Scenario {
    /// The scenario with this case's values filled in.
    pub fn task(&self, case: &Case) -> Task {
        let steps = Steps {
            setup: self.setup.clone(),
            state: Vec::new(),
            teardown: self.teardown.clone(),
        };
        Task {
            prompt: self.prompt.clone(),
            checks: self.checks.clone(),
            steps,
        }
        .filled_with(case)
    }
}
