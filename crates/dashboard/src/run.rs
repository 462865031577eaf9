//! The pages on one run.

use axum::extract::Path;
use axum::http::header;
use axum::response::{Html, IntoResponse, Response};
use evalfarm_model::result::Outcome;
use evalfarm_proto::{
    AgentDetail, CompareRequest, Comparison, ListCasesRequest, ListResultsRequest, Run, RunRequest,
};
use evalfarm_report::figures::full_name;
use evalfarm_report::html::forms::{filter, filters, input, pager, select, tabs};
use evalfarm_report::html::heat_map::heat_map;
use evalfarm_report::html::parts::{card, cards, empty};
use evalfarm_report::html::{Links, comparison, run as sections};
use evalfarm_report::{Report, address, summary};
use maud::{Markup, html};
use serde::Deserialize;

use super::layout::{Section, View, heading};
use super::{FormValues, PageRequest, Result, actions};

const CASES_IN_SUMMARY: u32 = 15;
const WORSE_IN_SUMMARY: usize = 5;
const CASES: u32 = 100;
const JOBS: u32 = 50;

/// The heading and tabs that a run's pages share.
pub fn framed(page_request: &PageRequest, run: &Run, tab: &str, body: Markup) -> Response {
    let base = address::run(run.id);
    let pages = [
        ("Summary", ""),
        ("Cases", "/cases"),
        ("Jobs", "/jobs"),
        ("Behaviour", "/behaviour"),
        ("Tools", "/tools"),
    ];
    let crumbs = [
        ("/runs".to_owned(), "Runs".to_owned()),
        (
            address::with("/runs", &[("suite", &run.suite), ("config", &run.name)]),
            evalfarm_report::html::parts::name(&full_name(run)),
        ),
    ];
    let body = html! {
        (heading(
            &crumbs, html! { "Run " (run.id) " " (sections::standing(run)) }, sections::facts(run, Links::On),
            actions::buttons(page_request, run)
        ))
        (tabs("Parts of this run", tab, &pages.map(|(words, path)| (words, base.clone() + path))))
        (body)
    };
    let title = format!("Run {}, {}: {tab}", run.id, full_name(run));
    View::new(Section::Runs, title, body)
        .live(run.is_running() && tab == "Summary")
        .shown_to(page_request)
}

async fn with_details(page_request: &PageRequest, run_id: u64) -> Result<(Run, Vec<AgentDetail>)> {
    let summary = page_request
        .farm()
        .get_run_summary(RunRequest { run_id })
        .await?
        .into_inner();
    Ok((summary.run.unwrap_or_default(), summary.agents))
}

fn nothing_yet(run: &Run) -> Markup {
    let next_step = if run.is_running() {
        "They show here as they end."
    } else {
        "Resume the run to get some."
    };
    empty("No job has ended", next_step)
}

/// Its gate's, or else how it differs from the last good run, if it is worse. The run must not come from a list.
pub async fn findings(page_request: &PageRequest, run: &Run) -> Option<Comparison> {
    if run.gate.is_some() {
        return run.gate.clone();
    }
    let request = CompareRequest {
        run_ids: vec![run.history_run?, run.id],
        ..Default::default()
    };
    // The verdict stands, and is shown, even when the good run has since been deleted.
    page_request
        .farm()
        .compare_runs(request)
        .await
        .ok()?
        .into_inner()
        .comparisons
        .pop()
}

pub async fn summary(page_request: PageRequest, Path(run_id): Path<u64>) -> Result {
    let ((run, details), links) = (with_details(&page_request, run_id).await?, Links::On);
    let only_not_passed =
        run.cases > CASES_IN_SUMMARY.into() && run.counts().failed + run.counts().errored > 0;
    let request = ListCasesRequest {
        run_id,
        limit: CASES_IN_SUMMARY,
        only_not_passed,
        ..Default::default()
    };
    let grid = page_request.farm().list_cases(request).await?.into_inner();
    let all_cases = html! { a href={ "/runs/" (run_id) "/cases" } { "All cases" } };
    let cases = if grid.cases.is_empty() {
        nothing_yet(&run)
    } else {
        heat_map(run_id, run.repeats, &grid, links)
    };
    let found = findings(&page_request, &run).await;
    // Each part keeps its place, so that a live update moves nothing.
    let body = html! {
        .stack { (sections::notices(&run)) (actions::resumption(&page_request, &run)) }
        (sections::headline(&run))
        .stack { @if let Some(found) = &found {
            (comparison::rates(found))
            @if matches!(&*found.verdict, "regression" | "inconclusive") {
                (comparison::changes(found))
                (comparison::moved_cases(found, "worse", |agent| &agent.worse, WORSE_IN_SUMMARY, links))
            }
        } }
        (sections::agents(&run, links))
        .stack { (sections::failure_groups(&run, links)) }
        (card(if only_not_passed { "Cases that did not always pass" } else { "Cases" }, all_cases, cases))
        .columns { (sections::flaky_cases(&run, &details, links)) (sections::errors_by_source(&run, &details, links)) }
    };
    Ok(framed(&page_request, &run, "Summary", body))
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Query {
    case: String,
    agent: String,
    outcome: String,
    show: String,
    from: u64,
}

impl Query {
    fn pager(&self, path: &str, next: Option<u64>) -> Markup {
        let Self {
            case,
            agent,
            outcome,
            show,
            from,
        } = self;
        let at = |from: &str| {
            address::with(
                path,
                &[
                    ("case", case),
                    ("agent", agent),
                    ("outcome", outcome),
                    ("show", show),
                    ("from", from),
                ],
            )
        };
        pager(
            (*from > 0).then(|| at("")),
            next.map(|next| at(&next.to_string())),
        )
    }

    fn case_field(&self) -> Markup {
        input("Scenario or case", "case", &self.case, "Its whole id")
    }
}

fn no_match(run: &Run, path: &str) -> Markup {
    match run.counts().finished() {
        0 => nothing_yet(run),
        _ => empty(
            "Nothing matches",
            html! { "Check the id, or " a href=(path) { "clear the filters" } "." },
        ),
    }
}

pub async fn cases(
    page_request: PageRequest,
    Path(run_id): Path<u64>,
    FormValues(query): FormValues<Query>,
) -> Result {
    let (run, path) = (
        page_request.brief_run(run_id).await?,
        format!("/runs/{run_id}/cases"),
    );
    let (only_not_passed, case_id) = (!query.show.is_empty(), query.case.trim().to_owned());
    let request = ListCasesRequest {
        run_id,
        limit: CASES,
        from_case: query.from,
        only_not_passed,
        case_id,
    };
    let grid = page_request.farm().list_cases(request).await?.into_inner();
    let shown = [
        ("", "All cases".to_owned()),
        ("not-passed", "Not always passed".to_owned()),
    ];
    let body = html! {
        (filters(&path, html! { (select("Show", "show", &query.show, shown)) (query.case_field()) }))
        .card {
            @if grid.cases.is_empty() {
                (no_match(&run, &path))
            } @else {
                (heat_map(run_id, run.repeats, &grid, Links::On))
            }
            (query.pager(&path, grid.next_case))
        }
    };
    Ok(framed(&page_request, &run, "Cases", body))
}

pub async fn jobs(
    page_request: PageRequest,
    Path(run_id): Path<u64>,
    FormValues(query): FormValues<Query>,
) -> Result {
    let (run, path) = (
        page_request.brief_run(run_id).await?,
        format!("/runs/{run_id}/jobs"),
    );
    let (outcome, agent, case_id) = (
        query.outcome.clone(),
        query.agent.clone(),
        query.case.trim().to_owned(),
    );
    let request = ListResultsRequest {
        run_id,
        limit: JOBS,
        from_job: query.from,
        outcome,
        agent,
        case_id,
    };
    let page = page_request
        .farm()
        .list_results(request)
        .await?
        .into_inner();
    let choices = html! {
        (filter("Outcome", "outcome", &query.outcome, &Outcome::ALL.map(Outcome::name)))
        (filter("Agent", "agent", &query.agent, &Vec::from_iter(run.agents.iter().map(|agent| &agent.agent))))
        (query.case_field())
    };
    let body = html! {
        (filters(&path, choices))
        .card {
            @if page.results.is_empty() {
                (no_match(&run, &path))
            } @else {
                (sections::jobs(run_id, &page.results, Links::On))
            }
            (query.pager(&path, page.next_job))
        }
    };
    Ok(framed(&page_request, &run, "Jobs", body))
}

pub async fn behaviour(page_request: PageRequest, Path(run_id): Path<u64>) -> Result {
    let (run, details) = with_details(&page_request, run_id).await?;
    Ok(framed(
        &page_request,
        &run,
        "Behaviour",
        cards(summary::behaviour(&run, &details)),
    ))
}

pub async fn report(page_request: PageRequest, Path(run_id): Path<u64>) -> Result {
    let download = [(
        header::CONTENT_DISPOSITION,
        format!("attachment; filename=\"run-{run_id}-report.html\""),
    )];
    Ok((
        download,
        Html(Report::of_run(page_request.farm(), run_id).await?.html()),
    )
        .into_response())
}
