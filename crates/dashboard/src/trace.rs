//! One job's trace.

use axum::body::Body;
use axum::extract::Path;
use axum::http::header;
use axum::response::IntoResponse;
use evalfarm_model::result::JobResult as Ended;
use evalfarm_model::trace::Event;
use evalfarm_proto::{
    GetTraceRequest, JobResult, ListResultsRequest, Run, SuggestChecksRequest, client,
};
use evalfarm_report::address;
use evalfarm_report::figures::{count, dollars, duration, full_name};
use evalfarm_report::html::conversation::{self, Room};
use evalfarm_report::html::forms::pager;
use evalfarm_report::html::parts::{badge, card, code, name, time};
use evalfarm_report::html::waterfall::waterfall;
use futures::TryStreamExt;
use maud::{Markup, html};
use serde::Deserialize;

use super::layout::{Section, View, heading};
use super::{Failure, FormValues, PageRequest, Result};

const EVENTS_A_PAGE: usize = 150;
const MAX_TRIES: u64 = 200;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Query {
    /// A line of the trace.
    from: usize,
}

/// The address of a line, on the page that has it.
pub fn line_address(run: u64, job: u64, line: usize) -> String {
    let from = line.saturating_sub(1) / EVENTS_A_PAGE * EVENTS_A_PAGE;
    format!(
        "{}{}#line-{line}",
        address::job(run, job),
        if from > 0 {
            format!("?from={from}")
        } else {
            String::new()
        }
    )
}

pub fn result_of(events: &[Event]) -> Result<&Ended> {
    match events.last() {
        Some(Event::Result(result)) => Ok(result),
        _ => Err(tonic::Status::data_loss("the trace has no result at its end").into()),
    }
}

/// The jobs of the same case as `job`, by every agent. A case's jobs are numbered in a row.
pub async fn tries(page_request: &PageRequest, run: &Run, job: u64) -> Result<Vec<JobResult>> {
    let jobs_a_case = (run.agents.len() as u64 * u64::from(run.repeats)).max(1);
    let case = job / jobs_a_case * jobs_a_case..(job / jobs_a_case + 1).saturating_mul(jobs_a_case);
    let from_job = case.start.max(job.saturating_sub(MAX_TRIES / 2));
    let request = ListResultsRequest {
        run_id: run.id,
        from_job,
        limit: jobs_a_case.min(MAX_TRIES) as u32,
        ..Default::default()
    };
    let mut results = page_request
        .farm()
        .list_results(request)
        .await?
        .into_inner()
        .results;
    results.retain(|result| case.contains(&result.job));
    Ok(results)
}

/// The same agent's try at the case in the run before, if the case still has its place in the file.
async fn earlier_try(
    page_request: &PageRequest,
    run: &Run,
    own: &Ended,
) -> Result<Option<(u64, u64)>> {
    let Some(run_id) = page_request.run_before(run).await? else {
        return Ok(None);
    };
    let request = ListResultsRequest {
        run_id,
        from_job: own.job - u64::from(own.repeat),
        limit: run.repeats,
        ..Default::default()
    };
    // A baseline may have been deleted.
    let results = page_request
        .farm()
        .list_results(request)
        .await
        .map(|reply| reply.into_inner().results)
        .unwrap_or_default();
    let same = results
        .iter()
        .filter(|result| result.case_id == own.case && result.agent == own.agent);
    Ok(same
        .min_by_key(|result| result.outcome == own.outcome.name())
        .map(|result| (run_id, result.job)))
}

fn other_tries(own: &Ended, tries: &[JobResult]) -> Markup {
    let body = html! { .body { @for of_agent in tries.chunk_by(|a, b| a.agent == b.agent) { div {
        p.label { (name(&of_agent[0].agent)) }
        .tries { @for other in of_agent {
            a href=(address::job(own.run, other.job)) aria-current=[(other.job == own.job).then_some("page")] {
                (badge(&other.outcome))
            }
        } }
    } } } };
    html! { @if tries.len() > 1 { (card("Every try at this case", "", body)) } }
}

async fn suggestions(
    page_request: &PageRequest,
    own: &Ended,
    passing: Option<u64>,
) -> Result<Markup> {
    let Some(job) = passing else {
        return Ok(Markup::default());
    };
    let request = SuggestChecksRequest {
        run_id: own.run,
        job: Some(job),
        ..Default::default()
    };
    let suggested = page_request
        .farm()
        .suggest_checks(request)
        .await?
        .into_inner();
    let source = html! { @if job != own.job { "From " a href=(address::job(own.run, job)) { "a try that passed" } } };
    let body = html! { .body { (code("the suggested checks", &suggested.yaml)) small { (suggested.notes.join(" ")) } } };
    Ok(html! { @if !suggested.yaml.is_empty() { (card("Suggested checks", source, body)) } })
}

fn facts(events: &[Event], own: &Ended) -> Markup {
    html! {
        ul.facts {
            li { (name(&own.agent)) }
            @if let Some(Event::Start(start)) = events.first() {
                @if !own.agent.ends_with(&start.model) { li { (name(&start.provider.qualify(&start.model))) } }
                li { (time(&jiff::Timestamp::from_millisecond(start.started_at_ms).unwrap_or_default().to_string())) }
            }
            li { "try " (own.repeat + 1) }
            li { (duration(own.latency_ms)) }
            @if own.calls_without_usage == 0 { li { (count(own.usage.input + own.usage.output)) " tokens" } }
            @if own.unpriced_calls == 0 { li { (dollars(own.cost_usd)) } }
        }
    }
}

pub fn crumbs(run: &Run) -> [(String, String); 2] {
    [
        ("/runs".to_owned(), "Runs".to_owned()),
        (
            address::run(run.id),
            format!("Run {}, {}", run.id, name(&full_name(run))),
        ),
    ]
}

pub async fn page(
    page_request: PageRequest,
    Path((run_id, job)): Path<(u64, u64)>,
    FormValues(Query { from }): FormValues<Query>,
) -> Result {
    let (events, run) = (
        client::trace(page_request.farm(), run_id, job).await?,
        page_request.brief_run(run_id).await?,
    );
    let (own, here) = (result_of(&events)?, address::job(run_id, job));
    let (tries, earlier) = futures::try_join!(
        tries(&page_request, &run, job),
        earlier_try(&page_request, &run, own)
    )?;
    let nearest = |outcome| {
        tries
            .iter()
            .filter(|other| other.outcome == outcome)
            .min_by_key(|other| (other.agent != own.agent, other.job != job))
    };
    let opposite = nearest(if own.outcome.name() == "passed" {
        "failed"
    } else {
        "passed"
    });
    let suggestions = suggestions(
        &page_request,
        own,
        nearest("passed").map(|passing| passing.job),
    )
    .await?;

    let shown: Vec<_> = (1..).zip(&events).skip(from).take(EVENTS_A_PAGE).collect();
    let next = (from.saturating_add(EVENTS_A_PAGE + 1) < events.len())
        .then(|| format!("{here}?from={}", from + EVENTS_A_PAGE));
    let room = Room::for_texts(2 * shown.len());
    let actions = html! {
        @if let Some(other) = opposite {
            a.button href=(address::side_by_side((run_id, job), (run_id, other.job))) {
                "Beside a try that " (other.outcome)
            }
        }
        @if let Some(other) = earlier {
            a.button href=(address::side_by_side((run_id, job), other)) { "Beside run " (other.0) }
        }
        a.button href=(address::trend_of(&run, &own.case)) { "Case history" }
        a.button href={ (here) "/trace.jsonl" } { "Download" }
    };
    let body = html! {
        (heading(
            &crumbs(&run), html! { (name(&own.case)) " " (badge(own.outcome.name())) }, facts(&events, own), actions
        ))
        .trace {
            .stack { (conversation::checks(own)) (waterfall(&shown)) (other_tries(own, &tries)) }
            .stack {
                section aria-label="Conversation" {
                    ol.turns { @for &(line, event) in &shown { (conversation::event(event, line, room, &here)) } }
                }
                (pager((from > 0).then(|| here.clone()), next))
                (suggestions)
            }
        }
    };
    Ok(View::new(
        Section::Runs,
        format!("{}, job {job} of run {run_id}", name(&own.case)),
        body,
    )
    .shown_to(&page_request))
}

pub async fn download(page_request: PageRequest, Path((run_id, job)): Path<(u64, u64)>) -> Result {
    let mut pieces = page_request
        .farm()
        .get_trace(GetTraceRequest { run_id, job })
        .await?
        .into_inner();
    // The first piece decides whether there is such a trace.
    let first = futures::stream::iter(pieces.message().await?.map(Ok));
    let headers = [
        (header::CONTENT_TYPE, "application/jsonl".to_owned()),
        (
            header::CONTENT_DISPOSITION,
            format!("attachment; filename=\"run-{run_id}-job-{job}.jsonl\""),
        ),
    ];
    Ok((
        headers,
        Body::from_stream(futures::StreamExt::chain(first, pieces).map_ok(|piece| piece.text)),
    )
        .into_response())
}

/// One event in full, as plain text.
pub async fn line(
    page_request: PageRequest,
    Path((run_id, job, line)): Path<(u64, u64, usize)>,
) -> Result<String> {
    let events = client::trace(page_request.farm(), run_id, job).await?;
    let event = events
        .get(line.wrapping_sub(1))
        .ok_or_else(|| Failure::missing(format!("the trace has no line {line}")))?;
    Ok(serde_json::to_string_pretty(event).unwrap_or_default())
}
