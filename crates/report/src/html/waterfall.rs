//! Where a job's time went.

use evalfarm_model::trace::{Event, ModelCall, ToolCall};
use maud::{Markup, html};

use super::parts::{card, name};
use super::scale::share;
use crate::figures::duration;

struct Span {
    words: String,
    kind: &'static str,
    at_ms: f64,
    duration_ms: f64,
    /// For quota and retries, just before it began.
    waited_ms: f64,
}

fn span(event: &Event) -> Option<Span> {
    let of_model = |words: &str, kind, call: &ModelCall| Span {
        words: words.to_owned(),
        kind,
        at_ms: call.at_ms,
        duration_ms: call.duration_ms,
        waited_ms: call.waited_ms,
    };
    let of_server = |words, kind, at_ms, duration_ms| Span {
        words,
        kind,
        at_ms,
        duration_ms,
        waited_ms: 0.0,
    };
    let of_tool = |call: &ToolCall| {
        of_server(
            name(&call.tool),
            if call.is_error { "bad" } else { "tool" },
            call.at_ms,
            call.duration_ms,
        )
    };
    Some(match event {
        Event::Session(session) => of_server(
            format!("Connect to {}", name(&session.server)),
            "plain",
            session.at_ms,
            session.duration_ms,
        ),
        Event::ModelCall(call) => of_model("Model", "model", call),
        Event::JudgeCall(judged) => of_model("Judge", "plain", &judged.call),
        Event::ToolCall(call) => of_tool(call),
        Event::Step(step) => of_tool(&step.call),
        _ => return None,
    })
}

fn time(ms: f64) -> String {
    if ms < 10.0 {
        format!("{ms:.1} ms")
    } else {
        duration(ms as u64)
    }
}

/// Each event comes with its line.
pub fn waterfall(events: &[(usize, &Event)]) -> Markup {
    let spans: Vec<_> = events
        .iter()
        .filter_map(|&(line, event)| Some((line, span(event)?)))
        .collect();
    let start = spans
        .iter()
        .map(|(_, span)| span.at_ms - span.waited_ms)
        .fold(f64::MAX, f64::min);
    let whole = spans
        .iter()
        .map(|(_, span)| span.at_ms + span.duration_ms - start)
        .fold(0.001, f64::max);
    let (width, waited) = (
        |ms: f64| ms / whole * 100.0,
        spans.iter().map(|(_, span)| span.waited_ms).sum::<f64>(),
    );
    let body = html! {
        ol.waterfall { @for (line, span) in &spans { li {
            a href={ "#line-" (line) } { (span.words) }
            svg aria-hidden="true" {
                @if width(span.waited_ms) > 0.5 {
                    rect.waiting x=(share(width(span.at_ms - span.waited_ms - start)))
                        width=(share(width(span.waited_ms))) height="100%" {}
                }
                rect.(span.kind) x=(share(width(span.at_ms - start).min(99.2)))
                    width=(share(width(span.duration_ms).max(0.8))) height="100%" rx="2" {}
            }
            span { (time(span.duration_ms)) }
        } } }
        @if width(waited) > 0.5 { p.foot { "Pale bars are " (time(waited)) " of waiting for quota or a retry." } }
    };
    html! { @if !spans.is_empty() { (card("Timing", time(whole), body)) } }
}
