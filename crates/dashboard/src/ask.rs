//! The assistant that answers questions about runs.

use evalfarm_model::text::excerpt;
use evalfarm_proto::{Answer, AskRequest, Role};
use evalfarm_report::address;
use evalfarm_report::figures::counted;
use evalfarm_report::html::forms::{field, input};
use evalfarm_report::html::parts::{card, name};
use evalfarm_report::html::prose::prose;
use maud::{Markup, html};
use serde::Deserialize;

use super::actions::number;
use super::layout::{Section, View, titled};
use super::{FormValues, PageRequest, Result};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Form {
    question: String,
    model: String,
    run: String,
}

fn answered(page_request: &PageRequest, question: &str, answer: &Answer) -> Markup {
    let report = format!(
        "# {}\n\n{}\n\nAnswered by {}.",
        excerpt(question, 200),
        answer.text,
        answer.written_by_model
    );
    let body = html! { .body {
        (prose(&answer.text))
        @if !answer.citations.is_empty() { ul.facts aria-label="Sources" { @for cited in &answer.citations { li {
            @let words = html! { "Run " (cited.run_id) @if !cited.case_id.is_empty() { ", " (name(&cited.case_id)) } };
            @if !cited.exists { (words) " " span.badge.bad { "does not exist" } }
            @else if cited.case_id.is_empty() { a href=(address::run(cited.run_id)) { (words) } }
            @else {
                a href=(address::with(&format!("/runs/{}/jobs", cited.run_id), &[("case", &cited.case_id)])) { (words) }
            }
        } } } }
        details {
            summary { "It made " (counted(answer.queries.len() as u64, "look-up")) }
            pre.data { (answer.queries.join("\n")) }
        }
        @if page_request.site.workspace.has_folders() {
            form.filters method="post" action="/reports" {
                input type="hidden" name="content" value=(report);
                (input("Report's name", "name", &jiff::Timestamp::now().strftime("%F-%H%M%S").to_string(), ""))
                button data-busy="Saving…" { "Save as a report" }
            }
        }
    } };
    card(
        "Answer",
        html! { "Written by " (name(&answer.written_by_model)) },
        body,
    )
}

fn page(page_request: &PageRequest, form: &Form, outcome: Markup) -> Result {
    let example = "Why did the pass rate drop last night?";
    let body = html! {
        (titled(
            "Ask",
            "A model looks through the history and cites what it finds. Its calls are paid for with the workers' keys.",
            ""
        ))
        form.card.body method="post" action="/ask" {
            (field("Question", html! {
                textarea name="question" rows="3" required placeholder=(example) { (form.question) }
            }))
            .filters {
                .wide {
                    (field("Model", html! {
                        input type="text" name="model" value=(form.model) required
                            placeholder="anthropic:claude-haiku-4-5";
                    }))
                }
                (input("Only about run", "run", &form.run, "Its number"))
                button.primary data-busy="Looking into it…" { "Ask" }
            }
        }
        (outcome)
    };
    Ok(View::new(Section::Ask, "Ask", body).shown_to(page_request))
}

/// A link can fill the form, and only a press of its button spends.
pub async fn form(page_request: PageRequest, FormValues(form): FormValues<Form>) -> Result {
    page_request.demand(Role::Submit)?;
    page(&page_request, &form, Markup::default())
}

pub async fn answer(page_request: PageRequest, FormValues(form): FormValues<Form>) -> Result {
    let asking = async {
        let request = AskRequest {
            question: form.question.clone(),
            model: form.model.clone(),
            run_id: number("the run", &form.run)?,
        };
        Result::Ok(page_request.farm().ask(request).await?.into_inner())
    };
    let outcome = asking.await.map_or_else(
        |failure| failure.notice(),
        |answer| answered(&page_request, &form.question, &answer),
    );
    page(&page_request, &form, outcome)
}
