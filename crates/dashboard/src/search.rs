//! Searching traces.

use evalfarm_model::result::Outcome;
use evalfarm_proto::{SearchRequest, SearchResponse};
use evalfarm_report::figures::counted;
use evalfarm_report::html::forms::{field, filter, input};
use evalfarm_report::html::parts::{badge, empty, name, notice};
use maud::{Markup, html};
use serde::Deserialize;

use super::actions::number;
use super::layout::{Section, View, titled};
use super::trace::line_address;
use super::{FormValues, PageRequest, Result};

const HITS: u32 = 30;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Query {
    q: String,
    outcome: String,
    agent: String,
    run: String,
}

fn highlighted(text: &str, query: &str) -> Markup {
    let is_apart = |c: char| !c.is_alphanumeric();
    let wanted: Vec<_> = query.split(is_apart).map(str::to_lowercase).collect();
    html! { @for piece in text.split_inclusive(is_apart) {
        @let word = piece.trim_end_matches(is_apart);
        @if !word.is_empty() && wanted.contains(&word.to_lowercase()) {
            mark { (word) } (&piece[word.len()..])
        } @else {
            (piece)
        }
    } }
}

fn hits(query: &Query, found: &SearchResponse) -> Markup {
    html! {
        @if found.unindexed_runs > 0 {
            (notice("warn", html! {
                "Still being indexed, and so not all searched: " (counted(found.unindexed_runs, "run"))
                ". Search again in a moment."
            }))
        }
        @if found.is_partial_match { (notice("plain", "No job has all of the words. These have some.")) }
        .card {
            @if found.hits.is_empty() {
                (empty(
                    "Nothing was found",
                    "Try fewer words. The index holds excerpts: give a run's number to search its whole traces."
                ))
            }
            ol.items { @for hit in &found.hits { li {
                @let snippet = hit.snippet.clone().unwrap_or_default();
                p {
                    a href=(line_address(hit.run_id, hit.job, snippet.line as usize)) { (name(&hit.case_id)) }
                    " " (badge(&hit.outcome))
                    span.quiet { " Run " (hit.run_id) ", " (name(&hit.agent)) ", in the " (snippet.kind) }
                }
                pre.data { (highlighted(&snippet.text, &query.q)) }
            } } }
            @if found.hits.len() == HITS as usize {
                p.foot { "The first " (HITS) " are shown. Add a word or a filter to narrow them." }
            }
        }
    }
}

pub async fn page(page_request: PageRequest, FormValues(query): FormValues<Query>) -> Result {
    let searching = async {
        let (outcome, agent, run_id) = (
            query.outcome.clone(),
            query.agent.clone(),
            number("the run", &query.run)?,
        );
        let request = SearchRequest {
            query: query.q.clone(),
            run_id,
            outcome,
            agent,
            limit: HITS,
            ..Default::default()
        };
        Result::Ok(
            page_request
                .farm()
                .search_results(request)
                .await?
                .into_inner(),
        )
    };
    let found = match query.q.trim() {
        "" => {
            html! {
                .card {
                    (empty(
                        "Search prompts, tool calls, results and answers",
                        "Type a few words, such as a tool's name or part of an error."
                    ))
                }
            }
        }
        _ => searching
            .await
            .map_or_else(|failure| failure.notice(), |found| hits(&query, &found)),
    };
    let body = html! {
        (titled("Search", "Jobs that have all of the words, newest first. Press / to come here from any page.", ""))
        form.filters action="/search" role="search" {
            .wide {
                (field("Words", html! { input type="search" name="q" value=(query.q) autofocus[query.q.is_empty()]; }))
            }
            (filter("Outcome", "outcome", &query.outcome, &Outcome::ALL.map(Outcome::name)))
            (filter("Agent", "agent", &query.agent, &page_request.labels().await?.agents))
            (input("Whole traces of run", "run", &query.run, "Its number"))
            button.primary data-busy="Searching…" { "Search" }
        }
        (found)
    };
    Ok(View::new(Section::Search, "Search", body).shown_to(&page_request))
}
