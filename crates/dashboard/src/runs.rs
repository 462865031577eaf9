//! Lists of runs.

use evalfarm_proto::{ListRunsRequest, Role, Run, state};
use evalfarm_report::address;
use evalfarm_report::figures::{cost, count, counted, known, outcomes, percent};
use evalfarm_report::html::forms::{filter, filters, pager};
use evalfarm_report::html::parts::{card, empty, more, name, table, time};
use evalfarm_report::html::{bars, run};
use evalfarm_stats::tally::Verdict;
use maud::{Markup, html};
use serde::Deserialize;

use super::layout::{Section, View, titled};
use super::{FormValues, PageRequest, Result};

const PAGE: usize = 40;
const TAGS_SHOWN: usize = 3;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Query {
    suite: String,
    config: String,
    tag: String,
    agent: String,
    branch: String,
    status: String,
    before: Option<u64>,
}

pub fn new_run_button(page_request: &PageRequest) -> Markup {
    html! { @if page_request.may(Role::Submit) { a.button.primary href="/runs/new" { "New run" } } }
}

pub fn no_runs(is_filtered: bool, unfiltered: &str) -> Markup {
    html! { .card {
        @if is_filtered {
            (empty("No run matches", html! {
                "Choose fewer filters, or " a href=(unfiltered) { "clear them all" } "."
            }))
        } @else {
            (empty("No runs yet", html! {
                "Start a " a href="/runs/new" { "new run" } ", or try " code { "evalfarm demo" }
                " in a terminal. It needs no key."
            }))
        }
    } }
}

pub fn in_progress(runs: &[Run]) -> Markup {
    let rows = html! { @for run in runs.iter().take(PAGE) { tr {
        th scope="row" { a href=(address::run(run.id)) { (run::eval_name(run)) } small { "Run " (run.id) } }
        td { (run::standing(run)) }
        td.chart { (bars::progress(run.counts())) small { (outcomes(run.counts())) } }
        td.text { (evalfarm_model::text::excerpt(&run.waiting_for, 300)) }
        td { (time(&run.created_at)) }
    } } };
    let table = table(
        "Runs in progress",
        &["Eval", "State", "Progress", "Waiting for", "Started"],
        rows,
    );
    html! { @if !runs.is_empty() { (card("In progress", "", html! { (table) (more(PAGE, runs.len() as u64)) })) } }
}

/// Each row has a box that puts its run into the form around the table.
pub fn choosable(runs: &[Run]) -> Markup {
    let rows = html! { @for run in runs { tr {
        td { input type="checkbox" name="run" value=(run.id) aria-label={ "Choose run " (run.id) }; }
        th scope="row" {
            a href=(address::run(run.id)) { (run::eval_name(run)) }
            small {
                "Run " (run.id) ", " (counted(run.agents.len() as u64, "agent")) @if run.kind !=
                "full" { ", " (run.kind) }
            }
        }
        td.figure { strong { (known(run.pass_rate.map(percent))) } }
        td { (run::standing(run)) }
        td {
            (bars::progress(run.counts())) small {
                (count(run.counts().passed)) " of " (count(run.counts().planned)) " passed"
            }
        }
        td {
            (name(&run.git_branch)) small { @for tag in run.tags.iter().take(TAGS_SHOWN) { span.tag { (name(tag)) } } }
        }
        td.figure { (cost(run.spend)) }
        td { (time(&run.created_at)) }
    } } };
    table(
        "Runs",
        &[
            "Pick",
            "Eval",
            ">Pass rate",
            "Status",
            "Jobs",
            "Branch and tags",
            ">Cost",
            "Started",
        ],
        rows,
    )
}

pub async fn page(page_request: PageRequest, FormValues(query): FormValues<Query>) -> Result {
    let Query {
        suite,
        config,
        tag,
        agent,
        branch,
        status,
        before,
    } = query;
    let chosen = [
        ("suite", &*suite),
        ("config", &config),
        ("tag", &tag),
        ("agent", &agent),
        ("branch", &branch),
        ("status", &status),
    ];
    let (first_page, labels) = (
        address::with("/runs", &chosen),
        page_request.labels().await?,
    );
    let statuses: Vec<_> = state::OF_STORED_RUNS
        .into_iter()
        .chain(Verdict::ALL.map(Verdict::name))
        .collect();
    let choices = html! {
        (filter("Suite", "suite", &suite, &labels.suites))
        (filter("Eval", "config", &config, &labels.configs))
        (filter("Tag", "tag", &tag, &labels.tags))
        (filter("Agent", "agent", &agent, &labels.agents))
        (filter("Branch", "branch", &branch, &labels.branches))
        (filter("Status", "status", &status, &statuses))
    };
    let page_before = |id: u64| {
        address::with(
            "/runs",
            &[&chosen[..], &[("before", &id.to_string())]].concat(),
        )
    };
    let request = ListRunsRequest {
        limit: PAGE as u32 + 1,
        before_id: before,
        suite: suite.clone(),
        config: config.clone(),
        tag: tag.clone(),
        agent: agent.clone(),
        branch: branch.clone(),
        status: status.clone(),
        newest_of_each: false,
    };
    let mut runs = page_request.runs(request).await?;
    let next = (runs.len() > PAGE).then(|| page_before(runs[PAGE - 1].id));
    runs.truncate(PAGE);
    let is_filtered = first_page != "/runs" || before.is_some();
    let body = html! {
        (titled("Runs", "Newest first.", html! {
            @if runs.len() > 1 { button form="picked" { "Compare picked runs" } }
            (new_run_button(&page_request))
        }))
        @if is_filtered || !runs.is_empty() { (filters("/runs", choices)) }
        @if runs.is_empty() { (no_runs(is_filtered, "/runs")) } @else {
            form.card #picked action="/compare" {
                (choosable(&runs))
                (pager(before.map(|_| first_page), next))
                input type="hidden" name="order" value="oldest";
            }
        }
    };
    // New rows would move the boxes under the reader's hand, so this page is not live.
    Ok(View::new(Section::Runs, "Runs", body).shown_to(&page_request))
}
