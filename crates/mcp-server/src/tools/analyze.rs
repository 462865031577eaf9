//! `eval_analyze`.

use evalfarm_model::result::{CheckResult, Outcome};
use evalfarm_model::trace::{Event, Transcript};
use evalfarm_proto::{JobResult, ListResultsRequest, Run, RunRequest, client, rounded, state};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Input;
use super::assert::reason;
use super::case_ids::Label;
use super::compare::compare_runs;
use super::figures::{self, PROMPT_TAG};
use crate::Result;
use crate::call::Call;
use crate::reply::{Paging, Reply, clipped};

/// Look at stored runs.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Arguments {
    /// Each case's output and assertions.
    GetRun {
        run_id: u64,
        /// Only this provider's results.
        #[serde(default)]
        provider: String,
        /// Only those that failed or errored.
        #[serde(default)]
        only_failed: bool,
        /// Default 20.
        limit: Option<u32>,
        offset: Option<u32>,
    },
    /// Each run against the first.
    CompareRuns {
        /// Two or more, the oldest first.
        run_ids: Vec<u64>,
    },
    ListRuns(RunFilter),
    DeleteRun {
        run_id: u64,
    },
    Trends(RunFilter),
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RunFilter {
    prompt_name: Option<String>,
    tag: Option<String>,
    limit: Option<u32>,
    offset: Option<u32>,
}

impl RunFilter {
    fn paging(&self) -> Paging {
        Paging::new(self.limit, self.offset)
    }

    fn tags(&self) -> Vec<String> {
        self.prompt_name
            .iter()
            .map(|name| format!("{PROMPT_TAG}{name}"))
            .chain(self.tag.clone())
            .collect()
    }
}

/// The first `most` that match.
pub async fn jobs(
    call: &Call,
    mut request: ListResultsRequest,
    most: usize,
) -> Result<Vec<JobResult>> {
    let mut found = Vec::new();
    loop {
        request.limit = u32::try_from(most - found.len()).unwrap_or(u32::MAX);
        let page = call
            .farm()
            .list_results(request.clone())
            .await?
            .into_inner();
        found.extend(page.results);
        match page.next_job.filter(|_| found.len() < most) {
            Some(next_job) => request.from_job = next_job,
            None => return Ok(found),
        }
    }
}

/// The failed jobs, and then the errored ones.
pub async fn not_passed(
    call: &Call,
    run_id: u64,
    agent: &str,
    most: usize,
) -> Result<Vec<JobResult>> {
    let mut found = Vec::new();
    for outcome in [Outcome::Failed, Outcome::Errored] {
        let (outcome, agent) = (outcome.name().to_owned(), agent.to_owned());
        if let left @ 1.. = most - found.len() {
            found.extend(
                jobs(
                    call,
                    ListResultsRequest {
                        run_id,
                        outcome,
                        agent,
                        ..Default::default()
                    },
                    left,
                )
                .await?,
            );
        }
    }
    Ok(found)
}

/// The answer, and what the checks made of it.
pub async fn read_job(call: &Call, run_id: u64, job: u64) -> Result<(String, Vec<CheckResult>)> {
    let mut events = client::trace(call.farm(), run_id, job).await?;
    let answer = Transcript::of(&events).answer.to_owned();
    Ok((
        answer,
        if let Some(Event::Result(result)) = events.pop() {
            result.grade.checks
        } else {
            Vec::new()
        },
    ))
}

async fn in_detail(call: &Call, run: &Run, job: &JobResult) -> Result<Value> {
    let (output, checks) = read_job(call, run.id, job.job).await?;
    let checks = checks.iter().map(|check| {
        let (score, reason) = (rounded(check.score), clipped(&reason(&check.expected, &check.actual), 600));
        json!({ "type": check.label, "pass": check.passed, "score": score, "reason": reason, "weight": check.weight })
    });
    let Label { index, description } = Label::of(run, job);
    Ok(json!({
        "job": job.job,
        "caseIndex": index,
        "description": description,
        "provider": job.agent,
        "pass": job.outcome == Outcome::Passed.name(),
        "score": job.score.map(rounded),
        "error": (!job.error_source.is_empty()).then_some(&job.actual),
        "output": clipped(&output, 2000),
        "latencyMs": job.latency_ms,
        "assertions": checks.collect::<Value>(),
    }))
}

async fn get_run(
    call: &Call,
    run: Run,
    agent: String,
    only_failed: bool,
    paging: Paging,
) -> Result<Reply> {
    let found = match only_failed {
        true => not_passed(call, run.id, &agent, paging.reach()).await?,
        false => {
            jobs(
                call,
                ListResultsRequest {
                    run_id: run.id,
                    agent,
                    ..Default::default()
                },
                paging.reach(),
            )
            .await?
        }
    };
    let mut results = Vec::new();
    for job in found.iter().skip(paging.offset) {
        results.push(in_detail(call, &run, job).await?);
    }
    let next =
        "For a whole conversation, call eval_results with action conversation, run_id and job.";
    Ok(Reply::new(figures::run(&run), next)
        .hints(figures::coverage_hint(&run))
        .paged("results", paging.of_rest(results)))
}

fn trend_point(run: &Run) -> Value {
    json!({
        "run_id": run.id,
        "date": run.created_at,
        "providers": figures::providers(run),
        "avg_score": figures::mean_score(run),
        "pass_rate": run.pass_rate.map(rounded),
    })
}

impl Input for Arguments {
    const TOOL: &str = "eval_analyze";

    async fn answer(self, call: &Call) -> Result<Reply> {
        match self {
            Self::GetRun {
                run_id,
                provider,
                only_failed,
                limit,
                offset,
            } => {
                get_run(
                    call,
                    call.run(run_id).await?,
                    provider,
                    only_failed,
                    Paging::new(limit, offset),
                )
                .await
            }
            Self::CompareRuns { run_ids } => compare_runs(call, run_ids).await,
            Self::ListRuns(filter) => {
                let paging = filter.paging();
                let runs = call.runs(&filter.tags(), paging.reach(), |_| true).await?;
                let next = "Newest first. Open one with get_run, or pass two to compare_runs.";
                Ok(Reply::new(json!({}), next)
                    .paged("runs", paging.of_all(runs.iter().map(figures::run))))
            }
            Self::DeleteRun { run_id } => {
                let deleted = call
                    .farm()
                    .delete_run(RunRequest { run_id })
                    .await?
                    .into_inner();
                Ok(Reply::new(
                    json!({ "action": "deleted", "runId": deleted.run_ids.first() }),
                    "list_runs shows the rest.",
                ))
            }
            Self::Trends(filter) => {
                let paging = filter.paging();
                let runs = call
                    .runs(&filter.tags(), paging.reach(), |run| {
                        run.state == state::COMPLETED
                    })
                    .await?;
                let next = "The latest completed runs, oldest first. Pass two to compare_runs to test a change.";
                let mut reply = Reply::new(json!({}), next)
                    .paged("trends", paging.of_all(runs.iter().map(trend_point)));
                reply.data["trends"]
                    .as_array_mut()
                    .into_iter()
                    .for_each(|points| points.reverse());
                Ok(reply)
            }
        }
    }
}
