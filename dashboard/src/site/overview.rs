//! What happened last night: regressions, runs in progress, and each eval's latest verdict.

use std::collections::HashSet;

use evalfarm_proto::{
    CompareRequest, Comparison, GetStatusRequest, Interval, ListRunsRequest, Run, TrendPoint, Trends, TrendsRequest,
    state,
};
use futures::future::try_join_all;
use maud::{Markup, html};
use serde::Deserialize;

use super::layout::{Section, View, titled};
use super::runs::{in_progress, new_run_button, no_runs};
use super::{Given, Result, Visit};
use crate::figures::{cost, count, counted, full_name, known, percent, trials};
use crate::html::forms::{filter, filters};
use crate::html::parts::{badge, card, name, table, time};
use crate::html::plots::sparkline;
use crate::html::{comparison, run};
use crate::{address, comparison as words};

const MOST_EVALS: u32 = 200;
const TREND_DAYS: u32 = 30;
const TREND_POINTS: usize = 30;
/// A branch's last run is left out once its eval has run on another for this long.
const STALE_BRANCH: jiff::SignedDuration = jiff::SignedDuration::from_hours(7 * 24);
/// Of gated runs, and again of those without a gate.
const MOST_LOOKED_INTO: usize = 5;
const NAMED: usize = 3;
/// Split among the evals that have no gate, so that many of them bring no more false alarms than one.
const FALSE_ALARMS: f64 = 0.025;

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
        let points = trends.series.iter().filter(|series| series.name == name).flat_map(|series| &series.points);
        let points: Vec<_> = points.filter(|point| point.git_branch == run.git_branch).collect();
        Self { run, points: points[points.len().saturating_sub(TREND_POINTS)..].to_vec() }
    }

    /// The run before this one, with how far the rate fell.
    fn drop(&self) -> Option<(u64, f64)> {
        let [.., before, last] = self.points[..] else { return None };
        let drop = before.pass_rate?.value - last.pass_rate?.value;
        (last.run_id == self.run.id && self.run.baseline_run.is_none() && drop > 0.0).then_some((before.run_id, drop))
    }
}

/// A run that was cut short hides no completed one, whose regression would go unseen.
fn is_stale(run: &Run, all: &[Run]) -> bool {
    let began = |run: &Run| run.created_at.parse().unwrap_or(jiff::Timestamp::UNIX_EPOCH);
    let mut later =
        all.iter().filter(|other| other.id > run.id && (&other.suite, &other.name) == (&run.suite, &run.name));
    later.any(|later| match later.git_branch == run.git_branch {
        true => later.state == state::COMPLETED,
        false => began(later).duration_since(began(run)) > STALE_BRANCH,
    })
}

async fn regressions<'a>(visit: &Visit, latest: &[Latest<'a>]) -> Result<Vec<Regression<'a>>> {
    let gated = latest.iter().map(|eval| eval.run).filter(|run| run.verdict == "regression").take(MOST_LOOKED_INTO);
    let gated = gated.map(async |run| {
        let is_new = visit.earlier_run(run).await?.is_none_or(|earlier| earlier.verdict != "regression");
        Result::Ok(visit.run(run.id).await?.gate.map(|found| Regression { run, found, is_new }))
    });
    let mut drops: Vec<_> = latest.iter().filter_map(|eval| Some((eval.run, eval.drop()?))).collect();
    drops.sort_by(|a, b| b.1.1.total_cmp(&a.1.1));
    let level = FALSE_ALARMS / latest.iter().filter(|eval| eval.run.baseline_run.is_none()).count() as f64;
    let ungated = drops.into_iter().take(MOST_LOOKED_INTO).map(async |(run, (before, _))| {
        let request = CompareRequest { run_ids: vec![before, run.id], agents: Vec::new() };
        // A run whose plan is damaged must not take the whole overview with it.
        let found =
            visit.farm().compare_runs(request).await.ok().and_then(|reply| reply.into_inner().comparisons.pop());
        let found = found.filter(|found| {
            found.agents.iter().any(|agent| agent.agent == agent.baseline_agent && agent.p_value <= level)
        });
        Result::Ok(found.map(|found| Regression { run, found, is_new: true }))
    });
    let (gated, ungated) = futures::try_join!(try_join_all(gated), try_join_all(ungated))?;
    let mut all: Vec<_> = gated.into_iter().chain(ungated).flatten().collect();
    all.sort_by_key(|regression| (!regression.is_new, std::cmp::Reverse(regression.run.id)));
    Ok(all)
}

fn alarm(Regression { run, found, is_new }: &Regression) -> Markup {
    let worse = comparison::moved(found, |agent| &agent.worse);
    let dropped = found.agents.iter().filter(|agent| agent.verdict == "regression");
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

fn evals(latest: &[Latest], regressions: &[Regression]) -> Markup {
    let rows = html! { @for Latest { run, points } in latest { tr {
        th scope="row" {
            a href=(address::run(run.id)) { (run::eval_name(run)) }
            small { "Run " (run.id) @if !run.git_branch.is_empty() { " on " (name(&run.git_branch)) } }
        }
        td {
            @if regressions.iter()
                .any(|found| found.run.id == run.id) { (badge("regression")) } @else { (run::standing(run)) }
        }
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
    let columns = ["Eval", "Latest verdict", ">Pass rate", "Trend", ">Errored", ">Cost", "Started"];
    card("Evals", html! { a href="/runs" { "All runs" } }, table("Evals", &columns, rows))
}

pub async fn page(visit: Visit, Given(Query { suite, branch }): Given<Query>) -> Result {
    let of_runs = ListRunsRequest {
        newest_of_each: true,
        limit: MOST_EVALS,
        suite: suite.clone(),
        branch: branch.clone(),
        ..Default::default()
    };
    let of_trends =
        TrendsRequest { days: TREND_DAYS, suite: suite.clone(), branch: branch.clone(), ..Default::default() };
    let trends = async { Ok(visit.farm().get_trends(of_trends).await?.into_inner()) };
    let status = async { Ok(visit.farm().get_status(GetStatusRequest {}).await?.into_inner()) };
    let (runs, labels, trends, status) = futures::try_join!(visit.runs(of_runs), visit.labels(), trends, status)?;
    let mut latest: Vec<_> =
        runs.iter().filter(|run| !is_stale(run, &runs)).map(|run| Latest::of(run, &trends)).collect();
    let regressions = regressions(&visit, &latest).await?;
    latest.sort_by_key(|Latest { run, .. }| {
        let place = regressions.iter().position(|found| found.run.id == run.id).unwrap_or(usize::MAX);
        (
            place,
            run.verdict != "regression",
            run.state == state::COMPLETED && run.verdict != "incomplete",
            full_name(run),
        )
    });
    let names: HashSet<_> = latest.iter().map(|eval| full_name(eval.run)).collect();
    let about = match (names.len() as u64, regressions.len() as u64) {
        (0, _) => "The latest run of each eval.".to_owned(),
        (evals, 0) => format!("No regression was found in the latest runs of {}.", counted(evals, "eval")),
        (evals, found) => format!("{} in the latest runs of {}.", counted(found, "regression"), counted(evals, "eval")),
    };
    let choices = html! {
        (filter("Suite", "suite", &suite, &labels.suites)) (filter("Branch", "branch", &branch, &labels.branches))
    };
    let is_filtered = !(suite.is_empty() && branch.is_empty());
    let body = html! {
        (titled("Overview", &about, html! {
            @if is_filtered || labels.suites.len().max(labels.branches.len()) > 1 { (filters("/", choices)) }
            (new_run_button(&visit))
        }))
        .stack { @for regression in &regressions { (alarm(regression)) } }
        .stack { (in_progress(&status.runs)) }
        @if !latest.is_empty() {
            (evals(&latest, &regressions))
        } @else if status.runs.is_empty() {
            (no_runs(is_filtered, "/"))
        }
    };
    Ok(View::new(Section::Overview, "Overview", body).live(status.runs.iter().any(Run::is_running)).shown_to(&visit))
}
