//! What happened last night: regressions, runs in progress, and each eval's latest verdict.

use std::collections::HashSet;

use evalfarm_proto::{
    Comparison, GetStatusRequest, Interval, ListRunsRequest, Run, TrendPoint, Trends,
    TrendsRequest, state,
};
use evalfarm_report::figures::{cost, count, counted, full_name, known, percent, trials};
use evalfarm_report::html::forms::{filter, filters};
use evalfarm_report::html::parts::{card, more, name, table, time};
use evalfarm_report::html::plots::sparkline;
use evalfarm_report::html::{comparison, run};
use evalfarm_report::{address, comparison as words};
use futures::future::try_join_all;
use maud::{Markup, html};
use serde::Deserialize;

use super::layout::{Section, View, titled};
use super::runs::{in_progress, new_run_button, no_runs};
use super::{FormValues, PageRequest, Result};

const RUNS_A_PAGE: u32 = 1000;
const MAX_EVALS_LISTED: usize = 200;
const TREND_DAYS: u32 = 30;
const TREND_POINTS: usize = 30;
/// A branch's last run is left out once its eval has run on another for this long.
const STALE_BRANCH: jiff::SignedDuration = jiff::SignedDuration::from_hours(7 * 24);
/// The other regressions are counted and listed, without their findings.
const MAX_LOOKED_INTO: usize = 5;
const NAMED: usize = 3;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Query {
    suite: String,
    branch: String,
}

struct Latest<'a> {
    run: &'a Run,
    /// Of its own branch, oldest first.
    points: Vec<&'a TrendPoint>,
}

struct Regression<'a> {
    run: &'a Run,
    found: Comparison,
    /// False when the run before it had regressed too.
    is_new: bool,
}

impl<'a> Latest<'a> {
    fn of(run: &'a Run, trends: &'a Trends) -> Self {
        let name = full_name(run);
        let points = trends
            .series
            .iter()
            .filter(|series| series.name == name)
            .flat_map(|series| &series.points);
        let points: Vec<_> = points
            .filter(|point| point.git_branch == run.git_branch)
            .collect();
        Self {
            run,
            points: points[points.len().saturating_sub(TREND_POINTS)..].to_vec(),
        }
    }
}

/// A run that was cut short hides no completed one, whose regression would go unseen.
fn is_stale(run: &Run, all: &[Run]) -> bool {
    let began = |run: &Run| {
        run.created_at
            .parse()
            .unwrap_or(jiff::Timestamp::UNIX_EPOCH)
    };
    let mut later = all.iter().filter(|other| {
        other.id > run.id && (&other.suite, &other.name) == (&run.suite, &run.name)
    });
    later.any(|later| match later.git_branch == run.git_branch {
        true => later.state == state::COMPLETED,
        false => began(later).duration_since(began(run)) > STALE_BRANCH,
    })
}

async fn newest_runs(page_request: &PageRequest, mut request: ListRunsRequest) -> Result<Vec<Run>> {
    let mut runs = Vec::new();
    loop {
        let page = page_request.runs(request.clone()).await?;
        let is_last = page.len() < request.limit as usize;
        request.before_id = page.last().map(|run| run.id);
        runs.extend(page);
        if is_last {
            return Ok(runs);
        }
    }
}

/// Of the newest regressed runs, the new ones first.
async fn regressions<'a>(
    page_request: &PageRequest,
    latest: &[Latest<'a>],
) -> Result<Vec<Regression<'a>>> {
    let regressed = latest
        .iter()
        .map(|eval| eval.run)
        .filter(|run| run.stands_regressed())
        .take(MAX_LOOKED_INTO);
    let looked_into = regressed.map(async |run| {
        let is_new = page_request
            .earlier_run(run)
            .await?
            .is_none_or(|earlier| !earlier.stands_regressed());
        let found = super::run::findings(page_request, &page_request.run(run.id).await?).await;
        Result::Ok(found.map(|found| Regression { run, found, is_new }))
    });
    let mut all: Vec<_> = try_join_all(looked_into)
        .await?
        .into_iter()
        .flatten()
        .collect();
    all.sort_by_key(|regression| (!regression.is_new, std::cmp::Reverse(regression.run.id)));
    Ok(all)
}

/// Whether something may be wrong that could not be checked.
fn is_in_doubt(run: &Run) -> bool {
    let is_doubt = |verdict: &str| matches!(verdict, "inconclusive" | "incomplete");
    !run.is_accepted
        && !run.stands_regressed()
        && (is_doubt(&run.verdict) || is_doubt(&run.history_verdict))
}

fn tally(latest: &[Latest]) -> String {
    let names: HashSet<_> = latest.iter().map(|eval| full_name(eval.run)).collect();
    let evals = counted(names.len() as u64, "eval");
    let count_of =
        |is_so: fn(&Run) -> bool| latest.iter().filter(|eval| is_so(eval.run)).count() as u64;
    let doubts = count_of(is_in_doubt);
    let in_doubt = if doubts > 0 {
        format!(" {} inconclusive or incomplete.", counted(doubts, "run"))
    } else {
        String::new()
    };
    match count_of(Run::stands_regressed) {
        _ if latest.is_empty() => "The latest run of each eval.".to_owned(),
        0 if doubts > 0 => format!("Of the latest runs of {evals}:{in_doubt}"),
        0 => format!("No regression was found in the latest runs of {evals}."),
        found => format!(
            "{} in the latest runs of {evals}.{in_doubt}",
            counted(found, "regression")
        ),
    }
}

fn alarm(Regression { run, found, is_new }: &Regression) -> Markup {
    let worse = comparison::moved(found, |agent| &agent.worse);
    let dropped = found
        .agents
        .iter()
        .filter(|agent| agent.verdict == "regression");
    html! {
        section.card.alarm {
            header {
                h2 {
                    a href=(address::run(run.id)) { (run::eval_name(run)) } " "
                    span.badge.bad { @if *is_new { "new regression" } @else { "still regressed" } }
                }
                .aside { "Run " (run.id) ", " (time(&run.created_at)) }
            }
            .body {
                .columns {
                    div {
                        p.label { "Against run " (found.baseline_run) }
                        @for agent in dropped.take(NAMED) { p {
                            strong { (name(&agent.agent)) } " "
                            (words::shift(agent.rate_before, agent.rate_after, |rate: Interval| percent(rate.value)))
                        } }
                        @if !found.reason.is_empty() { p { (found.reason) } }
                        @for change in found.changes.iter().take(NAMED) {
                            p.quiet {
                                (comparison::subject(change)) ": " (change.field) @if
                                !change.after.is_empty() { " changed" }
                            }
                        }
                    }
                    div {
                        @if !worse.is_empty() { p.label { "Clearest cases" } }
                        @for (agent, case) in worse.iter().take(NAMED) { p {
                            a href=(comparison::address_of(found, case)) { (name(&case.case_id)) }
                            span.quiet {
                                " " (name(&agent.agent)) ", " (trials(case.before)) " → " (trials(case.after))
                            }
                        } }
                    }
                }
                .actions { a.button href=(address::compare(found.baseline_run, run.id)) { "See the comparison" } }
            }
        }
    }
}

fn evals(latest: &[Latest]) -> Markup {
    let rows = html! { @for Latest { run, points } in latest.iter().take(MAX_EVALS_LISTED) { tr {
        th scope="row" {
            a href=(address::run(run.id)) { (run::eval_name(run)) }
            small { "Run " (run.id) @if !run.git_branch.is_empty() { " on " (name(&run.git_branch)) } }
        }
        td { (run::standing(run)) }
        td.figure {
            strong { (known(run.pass_rate.map(percent))) } small { "of " (counted(run.counts().scored(), "job")) }
        }
        td { @if points.len() > 1 {
            a href=(address::trend_of(run, "")) aria-label={ "Trend of " (name(&run.name)) } {
                (sparkline(&Vec::from_iter(points.iter().map(|point| point.pass_rate))))
            }
        } }
        td.figure { (count(run.counts().errored)) }
        td.figure { (cost(run.spend)) }
        td { (time(&run.created_at)) }
    } } };
    let columns = [
        "Eval",
        "Latest verdict",
        ">Pass rate",
        "Trend",
        ">Errored",
        ">Cost",
        "Started",
    ];
    let body =
        html! { (table("Evals", &columns, rows)) (more(MAX_EVALS_LISTED, latest.len() as u64)) };
    card("Evals", html! { a href="/runs" { "All runs" } }, body)
}

pub async fn page(
    page_request: PageRequest,
    FormValues(Query { suite, branch }): FormValues<Query>,
) -> Result {
    let of_runs = ListRunsRequest {
        newest_of_each: true,
        limit: RUNS_A_PAGE,
        suite: suite.clone(),
        branch: branch.clone(),
        ..Default::default()
    };
    let of_trends = TrendsRequest {
        days: TREND_DAYS,
        suite: suite.clone(),
        branch: branch.clone(),
        ..Default::default()
    };
    let trends = async {
        Ok(page_request
            .farm()
            .get_trends(of_trends)
            .await?
            .into_inner())
    };
    let status = async {
        Ok(page_request
            .farm()
            .get_status(GetStatusRequest {})
            .await?
            .into_inner())
    };
    let (runs, labels, trends, status) = futures::try_join!(
        newest_runs(&page_request, of_runs),
        page_request.labels(),
        trends,
        status
    )?;
    let mut latest: Vec<_> = runs
        .iter()
        .filter(|run| !is_stale(run, &runs))
        .map(|run| Latest::of(run, &trends))
        .collect();
    let regressions = regressions(&page_request, &latest).await?;
    latest.sort_by_key(|Latest { run, .. }| {
        let place = regressions
            .iter()
            .position(|found| found.run.id == run.id)
            .unwrap_or(usize::MAX);
        (
            place,
            !run.stands_regressed(),
            run.state == state::COMPLETED && !is_in_doubt(run),
            full_name(run),
        )
    });
    let about = tally(&latest);
    let choices = html! {
        (filter("Suite", "suite", &suite, &labels.suites)) (filter("Branch", "branch", &branch, &labels.branches))
    };
    let is_filtered = !(suite.is_empty() && branch.is_empty());
    let body = html! {
        (titled("Overview", &about, html! {
            @if is_filtered || labels.suites.len().max(labels.branches.len()) > 1 { (filters("/", choices)) }
            (new_run_button(&page_request))
        }))
        .stack { @for regression in &regressions { (alarm(regression)) } }
        .stack { (in_progress(&status.runs)) }
        @if !latest.is_empty() {
            (evals(&latest))
        } @else if status.runs.is_empty() {
            (no_runs(is_filtered, "/"))
        }
    };
    Ok(View::new(Section::Overview, "Overview", body)
        .live(status.runs.iter().any(Run::is_running))
        .shown_to(&page_request))
}
