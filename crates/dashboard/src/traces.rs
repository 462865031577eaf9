//! Two traces side by side.

use axum::extract::Path;
use axum::response::Redirect;
use evalfarm_model::result::{JobResult, Outcome};
use evalfarm_model::text::excerpt;
use evalfarm_proto::client;
use evalfarm_report::address;
use evalfarm_report::figures::{counted, duration};
use evalfarm_report::html::parts::{badge, name, notice};
use evalfarm_report::html::run::expected_and_actual;
use evalfarm_report::html::side_by_side::side_by_side;
use evalfarm_report::steps::{first_difference, steps};
use maud::{Markup, html};

use super::layout::{Section, View, heading};
use super::trace::{crumbs, result_of, tries};
use super::{PageRequest, Result};

/// A run and a job, and then those to hold them against.
type Jobs = Path<(u64, u64, u64, u64)>;

fn side(result: &JobResult) -> Markup {
    html! {
        .turn {
            header {
                h2 {
                    a href=(address::job(result.run, result.job)) { "Run " (result.run) ", job " (result.job) }
                    " " (badge(result.outcome.name()))
                }
                span { (name(&result.agent)) ", " (duration(result.latency_ms)) }
            }
            @if let Some(check) = result.grade.checks.iter().find(|check| !check.passed) {
                div {
                    (excerpt(&check.label, 200))
                    (expected_and_actual(&check.label, &check.expected, &check.actual, 300))
                }
            }
            @if result.outcome == Outcome::Passed {
                p.quiet { "It passed " (counted(result.grade.checks.len() as u64, "check")) "." }
            }
            @if let Some(error) = &result.error { p { (excerpt(&error.message, 300)) } }
        }
    }
}

pub async fn page(
    page_request: PageRequest,
    Path((run_id, job, other_run, other_job)): Jobs,
) -> Result {
    let (own, other) = futures::try_join!(
        client::trace(page_request.farm(), run_id, job),
        client::trace(page_request.farm(), other_run, other_job)
    )?;
    let (run, results) = (
        page_request.brief_run(run_id).await?,
        [result_of(&other)?, result_of(&own)?],
    );
    let (before, after) = (steps(&other), steps(&own));
    let (difference, case) = (first_difference(&before, &after), name(&results[1].case));
    let history =
        html! { a.button href=(address::trend_of(&run, &results[1].case)) { "Case history" } };
    let body = html! {
        (heading(&crumbs(&run), html! { (case) span.quiet { ", side by side" } }, "", history))
        .pair { @for result in results { (side(result)) } }
        @match difference {
            Some((place, how)) => (notice("warn", html! { strong { "They part at step " (place + 1) ": " } (how) "." }))
            ,
            None => (notice(
                "plain",
                "Prompt, tool calls, results and answer are the same. If the outcomes differ, look at the checks."
            )),
        }
        (side_by_side([&before, &after], difference.map(|(place, _)| place)))
    };
    Ok(View::new(Section::Runs, format!("{case}, side by side"), body).shown_to(&page_request))
}

/// A comparison names only each side's first try. This finds two that ended differently, if there are such.
pub async fn telling_pair(
    page_request: PageRequest,
    Path((run_id, job, other_run, other_job)): Jobs,
) -> Result<Redirect> {
    let of_agent = async |run_id, first: u64| {
        let run = page_request.brief_run(run_id).await?;
        let mut tries = tries(&page_request, &run, first).await?;
        tries.retain(|result| {
            (first..first.saturating_add(run.repeats.into())).contains(&result.job)
        });
        let passed = tries
            .iter()
            .filter(|result| result.outcome == "passed")
            .count();
        Result::Ok((passed as f64 / tries.len().max(1) as f64, tries))
    };
    let ((rate, own), other) = (
        of_agent(run_id, job).await?,
        of_agent(other_run, other_job).await,
    );
    let first_that = |tries: &[evalfarm_proto::JobResult], passed: bool| {
        tries
            .iter()
            .min_by_key(|result| {
                (
                    (result.outcome == "passed") != passed,
                    result.outcome == "errored",
                )
            })
            .map(|result| result.job)
    };
    let (other_rate, others) = match other {
        Err(gone) if gone.is_missing() => {
            return Ok(Redirect::to(&address::job(
                run_id,
                first_that(&own, false).unwrap_or(job),
            )));
        }
        other => other?,
    };
    let (job, other_job) = (
        first_that(&own, rate > other_rate).unwrap_or(job),
        first_that(&others, rate <= other_rate).unwrap_or(other_job),
    );
    Ok(Redirect::to(&address::side_by_side(
        (run_id, job),
        (other_run, other_job),
    )))
}
