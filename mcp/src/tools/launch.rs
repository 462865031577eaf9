//! `eval_launch`.

use std::time::Duration;

use evalfarm_proto::{GateOptions, Run, RunOptions, RunRequest, state, without_blanks};
use evalfarm_workspace::Source;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Input, figures};
use crate::call::Call;
use crate::error::needed;
use crate::reply::{Reply, SUMMARY_BYTES, clipped};
use crate::{Error, Result};

/// Someone is waiting, so an outage pauses the run after a minute and not after thirty.
pub const PATIENCE: Option<u64> = Some(60);
const MOST_WAIT_SECONDS: u64 = 600;
const MOST_AGENTS_SHOWN: usize = 8;

/// Run evals of agents that use MCP servers. Name the eval with one of path, test_case and config.
/// validate: check it and count its jobs, spending nothing.
/// run: run it and wait. This spends on its models, and calls its servers' tools.
/// queue: start it and return at once.
/// poll, cancel: run_id.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Arguments {
    action: Action,
    /// An eval file in the workspace.
    path: Option<String>,
    /// A library test case's id. It needs `agents`.
    test_case: Option<String>,
    /// An eval file's YAML. Servers that have a command or credentials must be {ref: ID}.
    config: Option<String>,
    /// Ids or provider:model, in place of the file's own.
    #[serde(default)]
    agents: Vec<String>,
    /// Only these scenarios.
    #[serde(default)]
    scenarios: Vec<String>,
    /// Ids of servers, in place of every scenario's own.
    #[serde(default)]
    servers: Vec<String>,
    /// For a test_case with model-graded checks: an agent's id or provider:model.
    judge: Option<String>,
    repeats: Option<u32>,
    concurrency: Option<u32>,
    /// Pause the run when it has cost this much.
    budget_usd: Option<f64>,
    /// A run's id, a tag or a branch. The verdict then says whether this run regressed from it.
    baseline: Option<String>,
    #[serde(default)]
    tags: Vec<String>,
    note: Option<String>,
    run_id: Option<u64>,
    /// For poll: how long to wait for the end. Default 0.
    wait_seconds: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Action {
    Validate,
    Run,
    Queue,
    Poll,
    Cancel,
}

/// Its size does not depend on the number of jobs.
pub fn overview(run: &Run) -> Value {
    let agents = run.agents.iter().take(MOST_AGENTS_SHOWN).map(|agent| {
        json!({
            "agent": agent.agent,
            "pass_rate": agent.pass_rate,
            "interval": agent.pass_rate_interval.map(|interval| [interval.low, interval.high]),
            "scored": agent.jobs.unwrap_or_default().scored(),
            "latency_p50_ms": agent.latency_p50_ms,
        })
    });
    let failures = run.top_failures.iter().take(3).filter_map(|group| {
        let job = group.example.as_ref()?;
        Some(json!({
            "jobs": group.jobs,
            "agent": job.agent,
            "cause": clipped(&job.cause, 160),
            "example": { "job": job.job, "case_id": job.case_id, "actual": clipped(&job.actual, 200) },
        }))
    });
    without_blanks(json!({
        "run_id": run.id,
        "name": run.name,
        "state": run.state,
        "verdict": run.verdict,
        "reason": run.reason,
        "waiting_for": run.waiting_for,
        "baseline_run": run.baseline_run,
        "jobs": run.jobs,
        "cost_usd": run.spend.and_then(|spend| spend.cost_usd),
        "agents": agents.collect::<Value>(),
        "more_agents": run.agents.len().checked_sub(MOST_AGENTS_SHOWN + 1).map(|more| more + 1),
        "top_failures": failures.collect::<Value>(),
    }))
}

fn report(run: &Run) -> Result<Reply> {
    let id = run.id;
    let next = match run.state.as_str() {
        state::PAUSED => return Err(Error::Paused { reason: run.reason.clone(), run_id: id, so_far: overview(run) }),
        state::RUNNING => format!("Call again with action poll, run_id {id} and wait_seconds."),
        state::COMPLETED if run.top_failures.is_empty() => {
            format!("To tighten the checks from a passing trace, call eval_assist: suggest_checks, run_id {id}.")
        }
        state::COMPLETED => format!("Read a failure with eval_results: action conversation, run_id {id} and its job."),
        _ => format!("eval_results reads what it has. The user can go on with: evalfarm resume {id}"),
    };
    let coverage = figures::coverage_hint(run).filter(|_| !run.is_running());
    Ok(Reply::new(overview(run), next).hints(coverage).within(SUMMARY_BYTES))
}

impl Arguments {
    async fn submit(self, call: &Call) -> Result<Run> {
        let source = match (self.path, self.test_case, self.config) {
            (Some(path), None, None) => Source::File(path),
            (None, Some(_), None) if self.agents.is_empty() => {
                return Err(evalfarm_workspace::Error::Missing("agents").into());
            }
            (None, Some(id), None) => Source::TestCase { id, judge: self.judge },
            (None, None, Some(text)) => Source::Text(text),
            _ => return Err(Error::Input("give exactly one of `path`, `test_case` and `config`".to_owned())),
        };
        let options = RunOptions {
            agents: self.agents,
            scenarios: self.scenarios,
            server_override_all: self.servers,
            repeats: self.repeats,
            concurrency: self.concurrency,
            budget_usd: self.budget_usd,
            gate: self.baseline.map(|baseline| GateOptions { baseline, ..GateOptions::default() }),
            tags: self.tags,
            note: self.note.unwrap_or_default(),
            dry_run: self.action == Action::Validate,
            patience_seconds: PATIENCE.filter(|_| self.action == Action::Run),
            ..RunOptions::default()
        };
        let request = call.with_files(|workspace, client| Ok(workspace.submission(source, options, client)?)).await?;
        Ok(call.farm().submit_run(request).await?.into_inner())
    }
}

impl Input for Arguments {
    const TOOL: &str = "eval_launch";

    async fn answer(self, call: &Call) -> Result<Reply> {
        let run_id = needed(self.run_id, "run_id");
        match self.action {
            Action::Validate => {
                let run = self.submit(call).await?;
                let data = json!({
                    "valid": true,
                    "cases": run.cases,
                    "jobs": run.counts().planned,
                    "agents": figures::providers(&run),
                    "estimate": run.estimate,
                    "notices": run.notices,
                });
                Ok(Reply::of(data, "If the user wants it run, call again with action run, or queue for a long one."))
            }
            Action::Run => report(&call.attend(self.submit(call).await?.id).await?),
            Action::Queue => report(&self.submit(call).await?),
            Action::Poll => {
                let (run_id, wait) =
                    (run_id?, Duration::from_secs(self.wait_seconds.unwrap_or(0).min(MOST_WAIT_SECONDS)));
                match tokio::time::timeout(wait, call.cancelled.run_until_cancelled(call.follow(run_id))).await {
                    Ok(Some(ended)) => report(&ended?),
                    _ => report(&call.run(run_id).await?),
                }
            }
            Action::Cancel => report(call.farm().cancel_run(RunRequest { run_id: run_id? }).await?.get_ref()),
        }
    }
}
