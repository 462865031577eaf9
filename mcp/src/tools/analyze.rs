//! `eval_analyze`.

use evalfarm_core::result::{CheckResult, Outcome};
use evalfarm_core::trace::{Event, Transcript};
use evalfarm_proto::{CompareRequest, JobResult, ListResultsRequest, Run, RunRequest, client, rounded, state};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::Input;
use super::assert::reason;
use super::figures::{self, PROMPT_TAG};
use super::run::place_of;
use crate::call::Call;
use crate::error::needed;
use crate::reply::{Paging, Reply, clipped};
use crate::{Error, Result};

/// The least change that shows in two decimals.
const VISIBLE_CHANGE: f64 = 0.005;

/// Look at stored runs.
/// get_run: each case's output and assertions, for run_id.
/// compare_runs: the last of run_ids against the first.
/// list_runs, trends: optionally of a prompt_name or tag.
/// delete_run: run_id.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Arguments {
    action: Action,
    run_id: Option<u64>,
    /// Two or more, the oldest first.
    run_ids: Option<Vec<u64>>,
    prompt_name: Option<String>,
    tag: Option<String>,
    /// Default 20.
    limit: Option<u32>,
    offset: Option<u32>,
    /// For get_run: only this provider's results.
    provider: Option<String>,
    /// For get_run: only those that failed or errored.
    #[serde(default)]
    only_failed: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Action {
    GetRun,
    CompareRuns,
    ListRuns,
    DeleteRun,
    Trends,
}

/// The first `most` that match.
pub async fn jobs(call: &Call, mut request: ListResultsRequest, most: usize) -> Result<Vec<JobResult>> {
    let mut found = Vec::new();
    loop {
        request.limit = u32::try_from(most - found.len()).unwrap_or(u32::MAX);
        let page = call.farm().list_results(request.clone()).await?.into_inner();
        found.extend(page.results);
        match page.next_job.filter(|_| found.len() < most) {
            Some(next_job) => request.from_job = next_job,
            None => return Ok(found),
        }
    }
}

/// The failed jobs, and then the errored ones.
pub async fn not_passed(call: &Call, run_id: u64, agent: &str, most: usize) -> Result<Vec<JobResult>> {
    let mut found = Vec::new();
    for outcome in [Outcome::Failed, Outcome::Errored] {
        let (outcome, agent) = (outcome.name().to_owned(), agent.to_owned());
        if let left @ 1.. = most - found.len() {
            found.extend(jobs(call, ListResultsRequest { run_id, outcome, agent, ..Default::default() }, left).await?);
        }
    }
    Ok(found)
}

/// The answer, and what the checks made of it.
pub async fn read_job(call: &Call, run_id: u64, job: u64) -> Result<(String, Vec<CheckResult>)> {
    let mut events = client::trace(call.farm(), run_id, job).await?;
    let answer = Transcript::of(&events).answer.to_owned();
    Ok((answer, if let Some(Event::Result(result)) = events.pop() { result.grade.checks } else { Vec::new() }))
}

async fn in_detail(call: &Call, run_id: u64, job: &JobResult) -> Result<Value> {
    let (output, checks) = read_job(call, run_id, job.job).await?;
    let checks = checks.iter().map(|check| {
        let (score, reason) = (rounded(check.score), clipped(&reason(&check.expected, &check.actual), 600));
        json!({ "type": check.label, "pass": check.passed, "score": score, "reason": reason, "weight": check.weight })
    });
    let (index, description) = place_of(&job.case_id).map_or((None, &*job.case_id), |(at, text)| (Some(at), text));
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

async fn get_run(call: &Call, run: Run, agent: String, only_failed: bool, paging: Paging) -> Result<Reply> {
    let found = match only_failed {
        true => not_passed(call, run.id, &agent, paging.reach()).await?,
        false => jobs(call, ListResultsRequest { run_id: run.id, agent, ..Default::default() }, paging.reach()).await?,
    };
    let mut results = Vec::new();
    for job in found.iter().skip(paging.offset) {
        results.push(in_detail(call, run.id, job).await?);
    }
    let next = "For a whole conversation, call eval_results with action conversation, run_id and job.";
    Ok(Reply::new(figures::run(&run), next)
        .hints(figures::coverage_hint(&run))
        .paged("results", paging.of_rest(results)))
}

async fn compare(call: &Call, run_ids: Vec<u64>) -> Result<Reply> {
    let names: Vec<_> = run_ids.iter().map(|id| format!("run_{id}")).collect();
    let compared = call.farm().compare_runs(CompareRequest { run_ids, agents: Vec::new() }).await?.into_inner();
    let ([first, .., last], Some(comparison)) = (&compared.runs[..], compared.comparisons.last()) else {
        return Err(Error::Input("give two or more `run_ids`".to_owned()));
    };
    let (mut changes, mut regressions, mut improvements) = (Map::new(), Vec::new(), 0);
    for agent in &last.agents {
        let before = first.agents.iter().find(|earlier| earlier.agent == agent.agent);
        let Some((before, after)) = before.and_then(|before| before.mean_score).zip(agent.mean_score) else { continue };
        let change = format!("{:+.2} ({before:.2} -> {after:.2})", after - before);
        regressions.extend((before - after >= VISIBLE_CHANGE).then(|| format!("{}: {change}", agent.agent)));
        improvements += u32::from(after - before >= VISIBLE_CHANGE);
        changes.insert(agent.agent.clone(), change.into());
    }
    let unpaired = changes.is_empty().then(|| "No provider has a score in both runs.".to_owned());
    let data = json!({
        "runs": names,
        "scoreChanges": changes,
        "regressions": regressions,
        "improvements": improvements,
        "verdict": comparison.verdict,
    });
    let next = "Score changes may be noise; `verdict` tests the pass rates. eval_results `compare` names the cases.";
    Ok(Reply::new(data, next).hints(unpaired).hints([first, last].into_iter().filter_map(figures::coverage_hint)))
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
        let (paging, run_id) = (Paging::new(self.limit, self.offset), needed(self.run_id, "run_id"));
        let tags: Vec<_> =
            self.prompt_name.map(|name| format!("{PROMPT_TAG}{name}")).into_iter().chain(self.tag).collect();
        match self.action {
            Action::GetRun => {
                get_run(call, call.run(run_id?).await?, self.provider.unwrap_or_default(), self.only_failed, paging)
                    .await
            }
            Action::CompareRuns => compare(call, needed(self.run_ids, "run_ids")?).await,
            Action::ListRuns => {
                let runs = call.runs(&tags, paging.reach(), |_| true).await?;
                let next = "Newest first. Open one with get_run, or pass two to compare_runs.";
                Ok(Reply::new(json!({}), next).paged("runs", paging.of_all(runs.iter().map(figures::run))))
            }
            Action::DeleteRun => {
                let deleted = call.farm().delete_run(RunRequest { run_id: run_id? }).await?.into_inner();
                Ok(Reply::new(
                    json!({ "action": "deleted", "runId": deleted.run_ids.first() }),
                    "list_runs shows the rest.",
                ))
            }
            Action::Trends => {
                let runs = call.runs(&tags, paging.reach(), |run| run.state == state::COMPLETED).await?;
                let next = "The latest completed runs, oldest first. Pass two to compare_runs to test a change.";
                let mut reply =
                    Reply::new(json!({}), next).paged("trends", paging.of_all(runs.iter().map(trend_point)));
                reply.data["trends"].as_array_mut().into_iter().for_each(|points| points.reverse());
                Ok(reply)
            }
        }
    }
}
