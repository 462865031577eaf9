//! The sections on one run.

use std::collections::BTreeSet;

use evalfarm_model::text::excerpt;
use evalfarm_proto::{AgentDetail, JobResult, Run, state};
use maud::{Markup, html};

use super::Links;
use super::bars::{self, Scale};
use super::parts::{badge, capitalised, card, more, name, notice, sentence, table, tile, time};
use super::plots::whole_percent;
use crate::figures::{
    agent_cells, cost, count, counted, dollars, duration, known, outcomes, percent, trials,
    verdict_remarks,
};
use crate::{address, summary};

const MAX_FLAKY: usize = 12;
const MAX_NOTICES: usize = 10;
const QUOTED_CHARS: usize = 200;

/// The verdict of a run that completed, and else its state.
pub fn standing(run: &Run) -> Markup {
    let has_verdict = run.state == state::COMPLETED || run.verdict == "regression";
    html! {
        (badge(if has_verdict { &run.verdict } else { &run.state }))
        @if run.is_accepted {
            " " (badge("accepted"))
        } @else if !run.history_verdict.is_empty() {
            " " (badge(&run.history_verdict))
        }
    }
}

pub fn eval_name(run: &Run) -> Markup {
    html! { @if !run.suite.is_empty() { span.suite { (name(&run.suite)) " / " } } (name(&run.name)) }
}

pub fn facts(run: &Run, links: Links) -> Markup {
    let runs_with =
        |key, value: &str| links.to(address::with("/runs", &[(key, value)]), name(value));
    html! {
        ul.facts {
            @if !run.created_at.is_empty() { li { (time(&run.created_at)) } }
            @if !run.git_branch.is_empty() { li { "branch " (runs_with("branch", &run.git_branch)) } }
            @if !run.git_commit.is_empty() { li { code { (run.git_commit.get(..8).unwrap_or(&run.git_commit)) } } }
            @if !run.submitted_by.is_empty() { li { "by " (run.submitted_by) } }
            @if let Some(parent) = run.parent_run {
                li { (run.kind) " of " (links.to(address::run(parent), format!("run {parent}"))) }
            }
            @if run.kind == "filtered" { li { "chosen scenarios only" } }
            @for tag in run.tags.iter().take(10) { li.tag { (runs_with("tag", tag)) } }
        }
        @if !run.note.is_empty() { p.note { (excerpt(&run.note, 1000)) } }
    }
}

pub fn notices(run: &Run) -> Markup {
    let preflight = run
        .preflight
        .iter()
        .flat_map(|found| found.unreached.iter().chain(&found.notices));
    let preflight =
        preflight.filter(|found| !run.reason.contains(*found) && !run.waiting_for.contains(*found));
    html! {
        @if !run.waiting_for.is_empty() { (notice("busy", sentence(&format!("waiting for {}", run.waiting_for)))) }
        @if !run.reason.is_empty() {
            (notice("warn", html! { strong { (capitalised(&run.state)) ". " } (sentence(&run.reason)) }))
        }
        @if run.state == state::INTERRUPTED {
            (notice("warn", "The process that ran this has gone. Its results are kept, and it can be resumed."))
        }
        @for remark in verdict_remarks(run) { (notice("warn", remark)) }
        @for found in preflight.take(MAX_NOTICES) { (notice("plain", sentence(&excerpt(found, 1000)))) }
    }
}

fn elapsed(run: &Run) -> Option<u64> {
    let end = if run.is_running() {
        jiff::Timestamp::now()
    } else {
        run.ended_at.parse().ok()?
    };
    end.duration_since(run.created_at.parse().ok()?)
        .as_millis()
        .try_into()
        .ok()
}

pub fn headline(run: &Run) -> Markup {
    let (jobs, spend) = (run.counts(), run.spend.unwrap_or_default());
    let done = match jobs.finished() {
        finished if finished == jobs.planned => count(finished),
        finished => format!("{} of {}", count(finished), count(jobs.planned)),
    };
    let a_job = spend
        .cost_usd
        .filter(|_| jobs.scored() > 0)
        .map(|usd| dollars(usd / jobs.scored() as f64) + " a job");
    let latencies = || run.agents.iter().filter_map(|agent| agent.latency_p50_ms);
    let latency = latencies()
        .min()
        .zip(latencies().max())
        .map(|(least, most)| match [least, most].map(duration) {
            [least, most] if least == most => format!("median job {least}"),
            [least, most] => format!("median job {least} to {most}"),
        });
    let needed = run
        .min_pass_rate
        .map(|least| format!("; each agent needs {}", percent(least)));
    html! {
        dl.tiles {
            (tile("Pass rate", known(run.pass_rate.map(percent)), html! {
                "over " (counted(jobs.scored(), "scored job")) (needed.unwrap_or_default())
            }))
            (tile("Jobs", done, html! { (bars::progress(jobs)) (outcomes(jobs)) }))
            (tile("Cost", capitalised(&cost(run.spend)), a_job.unwrap_or_default()))
            (tile(
                if run.is_running() { "Since its start" } else { "Start to end" }, known(elapsed(run).map(duration)),
                latency.unwrap_or_default()
            ))
        }
    }
}

pub fn agents(run: &Run, links: Links) -> Markup {
    let scale = Scale::of_rates(bars::ends(
        run.agents
            .iter()
            .filter_map(|agent| agent.pass_rate_interval),
    ));
    let axis = format!(
        "95% interval ({} to {})",
        whole_percent(scale.low),
        whole_percent(scale.high)
    );
    let columns = [
        "Agent",
        ">Pass rate",
        &axis,
        ">Passed",
        ">Errored",
        ">p50",
        ">p95",
        ">Tokens in",
        ">Tokens out",
        ">Cost",
    ];
    let rows = html! { @for agent in &run.agents {
        @let [_, rate, interval, passed, errored, _, p50, p95, tokens_in, tokens_out, cost] = agent_cells(agent);
        tr {
            th scope="row" {
                (links.to(
                    address::with(&format!("/runs/{}/jobs", run.id), &[("agent", &agent.agent)]), name(&agent.agent)
                ))
                @if !agent.agent.ends_with(&agent.model) { small { (name(&agent.model)) } }
                @if agent.answered_by.iter().any(|model| *model != agent.model) {
                    small { "answered by " (name(&agent.answered_by.join(", "))) }
                }
            }
            td.figure { strong { (rate) } }
            td.chart { (bars::interval(agent.pass_rate_interval, scale, "")) small { (interval) } }
            @for figure in [passed, errored, p50, p95, tokens_in, tokens_out, cost] { td.figure { (figure) } }
        }
    } };
    let ranking = html! {
        @if links == Links::On && run.agents.len() > 1 { a href={ "/leaderboard?run=" (run.id) } { "Leaderboard" } }
    };
    card("Agents", ranking, table("Agents", &columns, rows))
}

/// What was expected is left out when the check's label has said it.
pub fn expected_and_actual(label: &str, expected: &str, actual: &str, most_chars: usize) -> Markup {
    html! {
        dl.versus { @for (side, text) in [("Expected", expected), ("Actual", actual)] {
            @if !text.is_empty() && text != label { dt { (side) } dd { (excerpt(text, most_chars)) } }
        } }
    }
}

fn cause(job: &JobResult) -> Markup {
    html! {
        @if job.outcome == "errored" {
            (capitalised(&job.cause))
            small { (excerpt(&job.actual, QUOTED_CHARS)) }
        } @else {
            (excerpt(&job.cause, QUOTED_CHARS))
            (expected_and_actual(&job.cause, &job.expected, &job.actual, QUOTED_CHARS))
        }
    }
}

pub fn failure_groups(run: &Run, links: Links) -> Markup {
    let groups = run
        .top_failures
        .iter()
        .filter_map(|group| Some((group, group.example.as_ref()?)));
    let rows = html! { @for (group, example) in groups {
        tr {
            td.figure { strong { (count(group.jobs)) } }
            td.text {
                (cause(example))
                @if !group.divergence.is_empty() { small { "Tool calls: " (excerpt(&group.divergence, QUOTED_CHARS)) } }
            }
            td { (name(&example.agent)) }
            td { (summary::since(run, group)) }
            td { (links.to(address::job(run.id, example.job), name(&example.case_id))) }
        }
    } };
    let table = table(
        "Failure groups",
        &[">Jobs", "First cause", "Agent", "Seen since", "Example"],
        rows,
    );
    html! { @if !run.top_failures.is_empty() { (card("Failure groups", "The commonest, up to ten", table)) } }
}

pub fn flaky_cases(run: &Run, details: &[AgentDetail], links: Links) -> Markup {
    let mut cases: Vec<_> = details
        .iter()
        .flat_map(|agent| agent.flaky.iter().map(|case| (&agent.agent, case)))
        .collect();
    cases.sort_by_key(|(_, case)| {
        case.trials
            .map(|trials| (2 * trials.passed).abs_diff(trials.scored))
    });
    let rows = html! { @for (agent, case) in cases.iter().take(MAX_FLAKY) { tr {
        td { (links.to(address::job(run.id, case.job), name(&case.case_id))) } td { (name(agent)) }
        td.figure { (trials(case.trials)) }
    } } };
    let all = run.agents.iter().map(|agent| agent.flaky_cases).sum();
    let body = html! { (table("Flaky cases", &["Case", "Agent", ">Passed"], rows)) (more(cases.len().min(MAX_FLAKY), all)) };
    html! { @if !cases.is_empty() { (card("Flaky cases", "Both passed and failed", body)) } }
}

pub fn errors_by_source(run: &Run, details: &[AgentDetail], links: Links) -> Markup {
    let sources: BTreeSet<_> = details
        .iter()
        .flat_map(|agent| agent.errors.keys())
        .collect();
    let columns: Vec<_> = sources
        .iter()
        .map(|source| format!(">{}", capitalised(source)))
        .collect();
    let columns: Vec<_> = ["Agent"]
        .into_iter()
        .chain(columns.iter().map(String::as_str))
        .collect();
    let rows = html! { @for agent in details.iter().filter(|agent| !agent.errors.is_empty()) { tr {
        @let query = [("outcome", "errored"), ("agent", &agent.agent)];
        td { (links.to(address::with(&format!("/runs/{}/jobs", run.id), &query), name(&agent.agent))) }
        @for source in &sources { td.figure { (count(agent.errors.get(*source).copied().unwrap_or(0))) } }
    } } };
    html! {
        @if !sources.is_empty() {
            (card("Errors by source", "Left out of pass rates", table("Errors by source", &columns, rows)))
        }
    }
}

pub fn jobs(run: u64, jobs: &[JobResult], links: Links) -> Markup {
    let rows = html! { @for job in jobs { tr {
        td { (links.to(address::job(run, job.job), name(&job.case_id))) small { "job " (job.job) } }
        td { (name(&job.agent)) }
        td { (badge(&job.outcome)) }
        td.text { @if job.outcome != "passed" { (cause(job)) } }
        td.figure { (job.tool_calls) }
        td.figure { (duration(job.latency_ms)) }
        td.figure { (cost(job.spend)) }
    } } };
    table(
        "Jobs",
        &[
            "Case",
            "Agent",
            "Outcome",
            "First cause",
            ">Tool calls",
            ">Time",
            ">Cost",
        ],
        rows,
    )
}
