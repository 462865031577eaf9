//! Cancelling, resuming, retrying and deleting a run.

use std::str::FromStr;

use axum::extract::Path;
use axum::response::Redirect;
use evalfarm_proto::{ResumeRunRequest, Role, Run, RunRequest, state};
use evalfarm_report::address;
use evalfarm_report::figures::{counted, dollars, full_name, retry_may_help};
use evalfarm_report::html::forms::{action, input};
use maud::{Markup, html};
use serde::Deserialize;

use super::layout::{Section, View};
use super::{Failure, FormValues, PageRequest, Result};

pub fn buttons(page_request: &PageRequest, run: &Run) -> Markup {
    let at = |action: &str| format!("/runs/{}/{action}", run.id);
    html! {
        @if run.is_running() {
            @if page_request.may(Role::Submit) { (action(at("cancel"), "Cancel", "Cancelling…")) }
        } @else {
            @if run.counts().errored > 0 && retry_may_help(run) && page_request.may(Role::Submit) {
                form method="post" action=(at("resume")) {
                    button name="retry" value="true" data-busy="Starting…" {
                        "Retry " (counted(run.counts().errored, "errored job"))
                    }
                }
            }
            a.button href=(at("previous")) { "Compare" }
            a.button href=(address::trend_of(run, "")) { "Trend" }
            a.button href=(at("report.html")) { "Download report" }
            @if page_request.may(Role::Admin) { a.button href=(at("delete")) { "Delete…" } }
        }
    }
}

fn is_out_of_budget(run: &Run) -> bool {
    run.reason.starts_with("its budget is spent")
}

/// For a run that has jobs left.
pub fn resumption(page_request: &PageRequest, run: &Run) -> Markup {
    let left = run.counts().planned - run.counts().finished();
    let is_stopped = !run.is_running() && run.state != state::COMPLETED;
    html! {
        @if is_stopped && page_request.may(Role::Submit) {
            form.filters method="post" action={ "/runs/" (run.id) "/resume" } {
                @if is_out_of_budget(run) {
                    (input("New budget in dollars", "budget_usd", "", "For the whole run"))
                    (input("New budget in tokens", "budget_tokens", "", "For the whole run"))
                }
                button.primary data-busy="Resuming…" { "Resume" @if left > 0 { " " (counted(left, "job")) } }
            }
        }
    }
}

/// `None` for a field that was left empty.
pub fn number<T: FromStr>(label: &str, typed: &str) -> Result<Option<T>> {
    let unreadable = |_| {
        Failure::input(format!(
            "{label} must be a plain number, such as 5, with no unit or comma"
        ))
    };
    Some(typed.trim())
        .filter(|typed| !typed.is_empty())
        .map(str::parse)
        .transpose()
        .map_err(unreadable)
}

pub fn budget(typed: &str) -> Result<Option<f64>> {
    number("the budget", typed.trim().trim_start_matches('$'))
}

pub async fn cancel(page_request: PageRequest, Path(run_id): Path<u64>) -> Result<Redirect> {
    page_request
        .farm()
        .cancel_run(RunRequest { run_id })
        .await?;
    Ok(Redirect::to(&address::run(run_id)))
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Resumption {
    retry: bool,
    budget_usd: String,
    budget_tokens: String,
}

pub async fn resume(
    page_request: PageRequest,
    Path(run_id): Path<u64>,
    FormValues(form): FormValues<Resumption>,
) -> Result<Redirect> {
    let (budget_usd, budget_tokens) = (
        budget(&form.budget_usd)?,
        number("the budget", &form.budget_tokens)?,
    );
    let run = page_request.brief_run(run_id).await?;
    let spend = run.spend.unwrap_or_default();
    let tokens = spend.input_tokens
        + spend.output_tokens
        + spend.judge_input_tokens
        + spend.judge_output_tokens;
    let is_raised = budget_usd > Some(spend.known_cost_usd) || budget_tokens > Some(tokens);
    if is_out_of_budget(&run) && !is_raised {
        let (usd, tokens) = (dollars(spend.known_cost_usd), counted(tokens, "token"));
        return Err(Failure::input(format!(
            "the run has spent {usd} and {tokens}. Give it a budget above that"
        )));
    }
    let request = ResumeRunRequest {
        run_id,
        retry_errored: form.retry,
        budget_usd,
        budget_tokens,
        ..Default::default()
    };
    page_request.farm().resume_run(request).await?;
    Ok(Redirect::to(&address::run(run_id)))
}

pub async fn confirm_deletion(page_request: PageRequest, Path(run_id): Path<u64>) -> Result {
    page_request.demand(Role::Admin)?;
    let (run, title) = (
        page_request.brief_run(run_id).await?,
        format!("Delete run {run_id}?"),
    );
    let body = html! {
        h1 { (title) }
        form.card.body method="post" {
            p {
                "This removes " (counted(run.counts().finished(), "result")) " of " strong { (full_name(&run)) }
                ", with their traces. It cannot be undone."
            }
            p.quiet { "Gates that used it as their baseline keep their findings, but can no longer show its traces." }
            .actions {
                button.danger data-busy="Deleting…" { "Delete run " (run_id) }
                a.button href=(address::run(run_id)) { "Keep it" }
            }
        }
    };
    Ok(View::new(Section::Runs, title, body).shown_to(&page_request))
}

pub async fn delete(page_request: PageRequest, Path(run_id): Path<u64>) -> Result<Redirect> {
    page_request
        .farm()
        .delete_run(RunRequest { run_id })
        .await?;
    Ok(Redirect::to("/runs"))
}
