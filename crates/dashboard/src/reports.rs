//! Saved reports, and the stored reviews of servers' tools.

use axum::response::Redirect;
use evalfarm_model::text::excerpt;
use evalfarm_proto::{Role, SearchToolReviewsRequest, ToolReview};
use evalfarm_report::address;
use evalfarm_report::html::parts::{badge, card, empty, more, name, time};
use evalfarm_report::html::prose::prose;
use maud::{Markup, html};
use serde::Deserialize;

use super::layout::{Section, View, heading, titled};
use super::library::{no_folder, search_box};
use super::{Failure, FormValues, PageRequest, Result};

const MAX_REPORTS: usize = 200;
const MAX_REVIEWS: u32 = 10;
const MAX_FINDINGS: usize = 30;
const MAX_SHOWN_BYTES: usize = 200_000;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Form {
    q: String,
    path: String,
    name: String,
    content: String,
}

fn review(review: &ToolReview) -> Markup {
    html! {
        p {
            strong { (name(&review.server)) " " (name(&review.server_version)) }
            span.quiet {
                " by " (name(&review.written_by_model)) @if let Some(stamp) = &review.stamp {
                    ", " (time(&stamp.saved_at))
                }
            }
        }
        p { (excerpt(&review.summary, 1000)) }
        @for finding in review.findings.iter().take(MAX_FINDINGS) { p {
            (badge(&finding.severity)) " " code { (name(&finding.tool)) } " " (excerpt(&finding.problem, 300))
            small { (excerpt(&finding.suggestion, 300)) }
        } }
        (more(MAX_FINDINGS, review.findings.len() as u64))
    }
}

pub async fn list(
    page_request: PageRequest,
    FormValues(Form { q, .. }): FormValues<Form>,
) -> Result {
    let (has_folders, query) = (page_request.site.workspace.has_folders(), q.clone());
    let reports = page_request
        .with_files(move |workspace| has_folders.then(|| workspace.reports(&query)))
        .await?
        .transpose()?
        .unwrap_or_default();
    let request = SearchToolReviewsRequest {
        query: q.clone(),
        limit: MAX_REVIEWS,
    };
    let reviews = page_request
        .farm()
        .search_tool_reviews(request)
        .await?
        .into_inner()
        .reviews;
    let none = if q.is_empty() {
        "None yet"
    } else {
        "None has these words"
    };
    let reports = html! {
        @if !has_folders { (no_folder()) } @else if reports.is_empty() {
            (empty(none, html! {
                a href="/ask" { "Ask a question" }
                " and save the answer, or put Markdown files in the library's " code { "reports/" } " folder."
            }))
        }
        ul.items { @for report in reports.iter().take(MAX_REPORTS) { li {
            a href=(address::with("/reports/view", &[("path", &report.path)])) { (name(&report.path)) }
            small { (report.text.trim_start_matches(['#', ' '])) }
        } } }
        (more(MAX_REPORTS, reports.len() as u64))
    };
    let reviews = html! {
        @if reviews.is_empty() {
            (empty(none, html! {
                "Have a model review a server's tools with " code {
                    "evalfarm tools SERVER --review --model PROVIDER:MODEL"
                }
                "."
            }))
        }
        ul.items { @for own in &reviews { li { (review(own)) } } }
    };
    let body = html! {
        (titled(
            "Reports", "Findings that were kept. Each run also has a report of its own to download.",
            search_box("/reports", &q)
        ))
        (card("Saved reports", "", reports))
        (card("Reviews of tools", "Newest first", reviews))
    };
    Ok(View::new(Section::Reports, "Reports", body).shown_to(&page_request))
}

pub async fn one(
    page_request: PageRequest,
    FormValues(Form { path, .. }): FormValues<Form>,
) -> Result {
    let (title, missing) = (
        name(&path),
        Failure::missing(format!("there is no report `{path}`")),
    );
    let read = page_request.with_files(move |workspace| {
        workspace
            .file(&path)
            .ok()
            .filter(|file| workspace.is_report(file))
            .map(|file| workspace.text(&file))
    });
    let text = read.await?.ok_or(missing)??;
    let body = html! {
        (heading(&[("/reports".to_owned(), "Reports".to_owned())], &title, "", ""))
        article.card {
            .body { (prose(&text[..text.floor_char_boundary(MAX_SHOWN_BYTES)])) }
            @if text.len() > MAX_SHOWN_BYTES { p.foot { "The rest is in the file." } }
        }
    };
    Ok(View::new(Section::Reports, title, body).shown_to(&page_request))
}

pub async fn save(
    page_request: PageRequest,
    FormValues(Form { name, content, .. }): FormValues<Form>,
) -> Result<Redirect> {
    page_request.demand(Role::Submit)?;
    let saving = page_request.with_files(move |workspace| {
        // Browsers send each line's end as CRLF, and a name as people type it has spaces.
        let report = workspace.report(
            &Vec::from_iter(name.split_whitespace()).join("-"),
            &content.replace("\r\n", "\n"),
        )?;
        let path = report.path().to_owned();
        workspace.write(report).map(|_| path)
    });
    Ok(Redirect::to(&address::with(
        "/reports/view",
        &[("path", &saving.await??)],
    )))
}
