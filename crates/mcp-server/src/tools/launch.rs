//! `eval_launch`.

use std::time::Duration;

use evalfarm_proto::{GateOptions, Run, RunOptions, RunRequest, evidence, state, without_blanks};
use evalfarm_report::comparison::remarks;
use evalfarm_report::figures::verdict_remarks;
use evalfarm_workspace::Source;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::input::refuse_if;
use super::{Input, figures};
use crate::call::Call;
use crate::reply::{Reply, SUMMARY_BYTES, clipped};
use crate::{Error, Result};

/// Someone is waiting, so an outage pauses the run after a minute and not after thirty.
pub const PATIENCE: Option<u64> = Some(60);
const MAX_WAIT_SECONDS: u64 = 600;
const MAX_AGENTS_SHOWN: usize = 8;
const MAX_FINDINGS: usize = 3;

/// Run evals of agents that use MCP servers. Name the eval with one of path, test_case and config.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Arguments {
    /// Checks it and counts its jobs, spending nothing.
    Validate(Submission),
    /// Runs it and waits. This spends on its models, and calls its servers' tools.
    Run(Submission),
    /// Starts it and returns at once.
    Queue(Submission),
    Poll {
        run_id: u64,
        /// How long to wait for the end. Default 0.
        wait_seconds: Option<u64>,
    },
    Cancel {
        run_id: u64,
    },
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Submission {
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
    /// With baseline, where several agents were replaced: each as OLD=NEW.
    #[serde(default)]
    pairs: Vec<String>,
    #[serde(default)]
    tags: Vec<String>,
    note: Option<String>,
}

/// Its size does not depend on the number of jobs.
pub fn overview(run: &Run) -> Value {
    let agents = run.agents.iter().take(MAX_AGENTS_SHOWN).map(|agent| {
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
    let findings: Vec<_> = verdict_remarks(run)
        .chain(run.gate.iter().flat_map(remarks))
        .collect();
    let worse = run.gate.iter().flat_map(|gate| &gate.agents).flat_map(|agent| {
        let cases =
            agent.worse.iter().flat_map(|worse| &worse.cases).filter(|case| case.evidence != evidence::NOT_CONFIRMED);
        cases.map(
            |case| json!({ "agent": agent.agent, "case_id": case.case_id, "evidence": case.evidence, "job": case.job }),
        )
    });
    without_blanks(json!({
        "run_id": run.id,
        "name": run.name,
        "state": run.state,
        "verdict": run.verdict,
        "reason": run.reason,
        "waiting_for": run.waiting_for,
        "baseline_run": run.baseline_run,
        "findings": findings.iter().take(MAX_FINDINGS).map(|finding| clipped(finding, 500)).collect::<Value>(),
        "worse_cases": worse.take(MAX_FINDINGS).collect::<Value>(),
        "jobs": run.jobs,
        "cost_usd": run.spend.and_then(|spend| spend.cost_usd),
        "agents": agents.collect::<Value>(),
        "more_agents": run.agents.len().checked_sub(MAX_AGENTS_SHOWN + 1).map(|more| more + 1),
        "top_failures": failures.collect::<Value>(),
    }))
}

fn report(run: &Run) -> Result<Reply> {
    let id = run.id;
    let next = match run.state.as_str() {
        state::PAUSED => {
            return Err(Error::Paused {
                reason: run.reason.clone(),
                run_id: id,
                so_far: overview(run),
            });
        }
        state::RUNNING => format!("Call again with action poll, run_id {id} and wait_seconds."),
        state::COMPLETED if run.top_failures.is_empty() => {
            format!(
                "To tighten the checks from a passing trace, call eval_assist: suggest_checks, run_id {id}."
            )
        }
        state::COMPLETED => format!(
            "Read a failure with eval_results: action conversation, run_id {id} and its job."
        ),
        _ => {
            format!("eval_results reads what it has. The user can go on with: evalfarm resume {id}")
        }
    };
    let coverage = figures::coverage_hint(run).filter(|_| !run.is_running());
    Ok(Reply::new(overview(run), next)
        .hints(coverage)
        .within(SUMMARY_BYTES))
}

impl Submission {
    /// `of_action` has the options that the action decides.
    async fn submit(self, call: &Call, of_action: RunOptions) -> Result<Run> {
        refuse_if(
            self.judge.is_some() && self.test_case.is_none(),
            "judge",
            "a `test_case`",
        )?;
        let source = match (self.path, self.test_case, self.config) {
            (Some(path), None, None) => Source::File(path),
            (None, Some(_), None) if self.agents.is_empty() => {
                return Err(evalfarm_workspace::Error::Missing("agents").into());
            }
            (None, Some(id), None) => Source::TestCase {
                id,
                judge: self.judge,
            },
            (None, None, Some(text)) => Source::Text(text),
            _ => {
                return Err(Error::Input(
                    "give exactly one of `path`, `test_case` and `config`".to_owned(),
                ));
            }
        };
        let options = RunOptions {
            agents: self.agents,
            scenarios: self.scenarios,
            server_override_all: self.servers,
            repeats: self.repeats,
            concurrency: self.concurrency,
            budget_usd: self.budget_usd,
            gate: self.baseline.map(|baseline| GateOptions {
                baseline,
                agent_pairs: self.pairs,
                ..GateOptions::default()
            }),
            tags: self.tags,
            note: self.note.unwrap_or_default(),
            ..of_action
        };
        let request = call
            .with_files(|workspace, client| Ok(workspace.submission(source, options, client)?))
            .await?;
        Ok(call.farm().submit_run(request).await?.into_inner())
    }
}

impl Input for Arguments {
    const TOOL: &str = "eval_launch";

    async fn answer(self, call: &Call) -> Result<Reply> {
        match self {
            Self::Validate(submission) => {
                let run = submission
                    .submit(
                        call,
                        RunOptions {
                            dry_run: true,
                            ..RunOptions::default()
                        },
                    )
                    .await?;
                let data = json!({
                    "valid": true,
                    "cases": run.cases,
                    "jobs": run.counts().planned,
                    "agents": figures::providers(&run),
                    "estimate": run.estimate,
                    "most_gate_jobs": run.confirmation_cap,
                    "notices": run.notices,
                });
                Ok(Reply::of(
                    data,
                    "If the user wants it run, call again with action run, or queue for a long one.",
                ))
            }
            Self::Run(submission) => {
                let options = RunOptions {
                    patience_seconds: PATIENCE,
                    ..RunOptions::default()
                };
                report(
                    &call
                        .follow_to_end(submission.submit(call, options).await?.id)
                        .await?,
                )
            }
            Self::Queue(submission) => {
                report(&submission.submit(call, RunOptions::default()).await?)
            }
            Self::Poll {
                run_id,
                wait_seconds,
            } => {
                let wait = Duration::from_secs(wait_seconds.unwrap_or(0).min(MAX_WAIT_SECONDS));
                match tokio::time::timeout(
                    wait,
                    call.cancelled.run_until_cancelled(call.follow(run_id)),
                )
                .await
                {
                    Ok(Some(ended)) => report(&ended?),
                    _ => report(&call.run(run_id).await?),
                }
            }
            Self::Cancel { run_id } => report(
                call.farm()
                    .cancel_run(RunRequest { run_id })
                    .await?
                    .get_ref(),
            ),
        }
    }
}
