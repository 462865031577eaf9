//! Comparisons and the leaderboard.

use axum::extract::Path;
use axum::response::Redirect;
use evalfarm_proto::{CompareRequest, CompareResponse, ListRunsRequest, Run, state};
use evalfarm_report::address;
use evalfarm_report::figures::{full_name, known, percent};
use evalfarm_report::html::forms::select;
use evalfarm_report::html::parts::{card, empty, name, notice};
use evalfarm_report::html::{Links, comparison};
use maud::{Markup, html};
use serde::Deserialize;

use super::layout::{Section, View, titled};
use super::runs::{choosable, no_runs};
use super::{FormValues, PageRequest, Result};

const RUNS_OFFERED: u32 = 100;
const RUNS_TO_RANK: u32 = 15;
/// Beyond so many, each comparison has only its rates, and a link to the rest.
const MAX_IN_FULL: usize = 2;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Query {
    run: Vec<u64>,
    /// `oldest` makes the oldest run the baseline. Otherwise it is the first.
    order: String,
}

async fn compared(page_request: &PageRequest, run_ids: &[u64]) -> Result<CompareResponse> {
    Ok(page_request
        .farm()
        .compare_runs(CompareRequest {
            run_ids: run_ids.to_vec(),
            ..Default::default()
        })
        .await?
        .into_inner())
}

fn with_runs(path: &str, runs: &[u64]) -> String {
    let ids: Vec<_> = runs.iter().map(u64::to_string).collect();
    address::with(
        path,
        &Vec::from_iter(ids.iter().map(|id| ("run", id.as_str()))),
    )
}

fn pickers(offered: &[Run], chosen: &[u64]) -> Markup {
    let words = |run: &Run| {
        format!(
            "{}: {}, {}",
            run.id,
            name(&full_name(run)),
            known(run.pass_rate.map(percent))
        )
    };
    let mut options: Vec<_> = offered
        .iter()
        .map(|run| (run.id.to_string(), words(run)))
        .collect();
    options.extend(
        chosen
            .iter()
            .filter(|id| offered.iter().all(|run| run.id != **id))
            .map(|id| (id.to_string(), format!("Run {id}"))),
    );
    let picker = |label, place: usize, usual: usize| {
        let id = chosen
            .get(place)
            .or(chosen.first())
            .copied()
            .or(offered.get(usual).map(|run| run.id))
            .unwrap_or_default();
        html! {
            .wide { (select(label, "run", &id.to_string(), options.iter().map(|(id, words)| (&**id, words.clone())))) }
        }
    };
    html! {
        form.filters action="/compare" {
            (picker("Baseline", 0, 1)) (picker("Against it", 1, 0))
            button.primary data-busy="Comparing…" { "Compare" }
        }
    }
}

pub async fn page(
    page_request: PageRequest,
    FormValues(Query {
        run: mut chosen,
        order,
    }): FormValues<Query>,
) -> Result {
    if order == "oldest" {
        chosen.sort_unstable();
    }
    chosen.dedup();
    let offered = page_request
        .runs(ListRunsRequest {
            limit: RUNS_OFFERED,
            ..Default::default()
        })
        .await?;
    let can_compare = match chosen[..] {
        [] => false,
        [only] => page_request.brief_run(only).await?.agents.len() > 1,
        _ => true,
    };
    let found = if can_compare {
        compared(&page_request, &chosen).await
    } else {
        Ok(CompareResponse::default())
    };
    let (found, is_baseline_gone) = match (found, &chosen[..]) {
        (Err(gone), &[baseline, run]) if gone.is_missing() => {
            let kept = page_request
                .run(run)
                .await?
                .gate
                .filter(|gate| gate.baseline_run == baseline)
                .ok_or(gone)?;
            (
                CompareResponse {
                    comparisons: vec![kept],
                    ..Default::default()
                },
                true,
            )
        }
        (found, _) => (found?, false),
    };
    let remark = match chosen[..] {
        [baseline, _] if is_baseline_gone => {
            format!("Run {baseline} was deleted. These are the gate's stored findings.")
        }
        [run] if can_compare => {
            format!(
                "Run {run} has no other run beside it, so its agents are held against its first."
            )
        }
        _ => String::new(),
    };
    let next_step = match chosen[..] {
        [run] => format!("Run {run} has one agent, so it needs another run beside it."),
        _ => "Or choose one run twice, to hold its agents against its first.".to_owned(),
    };
    let ranking = html! {
        @if !found.leaderboard.is_empty() { a.button href=(with_runs("/leaderboard", &chosen)) { "Leaderboard" } }
    };
    let body = html! {
        (titled(
            "Compare", "The same cases, before and after. A change counts only when noise does not explain it.", ranking
        ))
        @if offered.is_empty() { (no_runs(false, "/runs")) } @else {
            (pickers(&offered, &chosen))
            @if !can_compare {
                .card { (empty("Choose two runs", next_step)) }
            }
        }
        @if !remark.is_empty() { (notice("plain", remark)) }
        @for own in &found.comparisons {
            @if found.comparisons.len() <= MAX_IN_FULL { (comparison::in_full(own, Links::On)) } @else {
                (comparison::rates(own))
                p {
                    a href=(address::compare(own.baseline_run, own.run_id)) { "All that changed in run " (own.run_id) }
                }
            }
        }
        (comparison::cost_against_quality(&found.leaderboard))
    };
    Ok(View::new(Section::Compare, "Compare", body).shown_to(&page_request))
}

pub async fn with_previous(page_request: PageRequest, Path(run_id): Path<u64>) -> Result<Redirect> {
    let before = page_request
        .run_before(&page_request.brief_run(run_id).await?)
        .await?;
    Ok(Redirect::to(&address::compare(
        before.unwrap_or(run_id),
        run_id,
    )))
}

pub async fn leaderboard(
    page_request: PageRequest,
    FormValues(Query {
        run: mut chosen, ..
    }): FormValues<Query>,
) -> Result {
    let request = ListRunsRequest {
        limit: RUNS_OFFERED,
        status: state::COMPLETED.to_owned(),
        ..Default::default()
    };
    let mut offered = page_request.runs(request).await?;
    if chosen.is_empty() {
        chosen.extend(
            offered
                .iter()
                .find(|run| run.agents.len() > 1 && run.kind != "regrade")
                .map(|run| run.id),
        );
    }
    offered.truncate(RUNS_TO_RANK as usize);
    let can_rank = chosen.len() > 1
        || (!chosen.is_empty() && page_request.brief_run(chosen[0]).await?.agents.len() > 1);
    let found = if can_rank {
        compared(&page_request, &chosen).await?
    } else {
        CompareResponse::default()
    };
    let about = match &found.runs[..] {
        [] => "Agents, ranked by pass rate.".to_owned(),
        [run] => format!("The agents of run {}, {}.", run.id, name(&full_name(run))),
        runs => format!(
            "The agents of runs {}.",
            Vec::from_iter(runs.iter().map(|run| run.id.to_string())).join(", ")
        ),
    };
    let body = html! {
        (titled("Leaderboard", &about, html! {
            @if can_rank { a.button href=(with_runs("/compare", &chosen)) { "Compare case by case" } }
        }))
        @if !found.leaderboard.is_empty() {
            (comparison::leaderboard(&found.leaderboard))
            (comparison::cost_against_quality(&found.leaderboard))
        } @else if offered.is_empty() { (no_runs(false, "/runs")) } @else {
            .card {
                (empty(
                    "Nothing to rank yet", "Pick two or more runs below, or run an eval file that has several agents."
                ))
            }
        }
        @if !offered.is_empty() {
            form action="/leaderboard" {
                (card("Rank other runs", html! { button { "Rank picked runs" } }, choosable(&offered)))
            }
        }
    };
    Ok(View::new(Section::Leaderboard, "Leaderboard", body).shown_to(&page_request))
}
