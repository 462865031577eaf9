//! A trace as a conversation, with its checks.

use std::borrow::Cow;

use evalfarm_model::result::{CheckResult, JobResult};
use evalfarm_model::text::{excerpt, printable};
use evalfarm_model::trace::{Ending, Event, ModelCall, ToolCall};
use maud::{Markup, Render, html};
use serde_json::Value;

use super::parts::{badge, capitalised, card, more, name, notice, sentence};
use super::run::expected_and_actual;
use crate::figures::{self, count, duration};
use crate::requests::{model_detail, retry_detail};

/// For all texts of a page together, as they are once escaped.
const PAGE_TEXT_BYTES: usize = 160_000;
const MAX_TEXT_BYTES: usize = 12_000;
/// Shorter JSON reads well on one line.
const ONE_LINE: usize = 100;
const MAX_CHECKS: usize = 50;

/// How much of each text a page shows.
#[derive(Clone, Copy)]
pub struct Room(usize);

impl Room {
    pub fn for_texts(texts: usize) -> Self {
        Self((PAGE_TEXT_BYTES / texts.max(1)).min(MAX_TEXT_BYTES))
    }

    /// Gives what fits, and whether that is all.
    pub fn fit(self, text: &str) -> (String, bool) {
        let start = &text[..text.floor_char_boundary(self.0)];
        let (readable, mut left) = (
            if start.len() == text.len() {
                indented(text)
            } else {
                start.into()
            },
            self.0,
        );
        let readable = printable(&readable);
        let fits = |c: &char| {
            let escaped = if "<>&\"".contains(*c) {
                "&quot;".len()
            } else {
                c.len_utf8()
            };
            left.checked_sub(escaped).map(|rest| left = rest).is_some()
        };
        let shown: String = readable.chars().take_while(fits).collect();
        let is_whole = start.len() == text.len() && shown.len() == readable.len();
        (shown, is_whole)
    }
}

/// JSON is indented only if it would be written again as it came, so that no number changes.
fn indented(text: &str) -> Cow<'_, str> {
    let parsed = serde_json::from_str::<Value>(text)
        .ok()
        .filter(|_| text.len() > ONE_LINE);
    let same = parsed.filter(|value| serde_json::to_string(value).is_ok_and(|again| again == text));
    same.map_or(text.into(), |value| format!("{value:#}").into())
}

/// One event's texts.
struct Texts<'a> {
    room: Room,
    /// Of the event in full.
    address: &'a str,
}

impl Texts<'_> {
    fn block(&self, class: &str, label: &str, text: &str) -> Markup {
        let (shown, is_whole) = self.room.fit(text);
        html! {
            @if !text.is_empty() {
                @if !label.is_empty() { p.label { (label) } }
                pre.(class) { (shown) @if !is_whole { "…" } }
                @if !is_whole { p.cut { a href=(self.address) { "Open all " (count(text.len() as u64)) " bytes" } } }
            }
        }
    }

    fn reasoning(&self, call: &ModelCall) -> Markup {
        html! {
            @if let Some(reasoning) = call.reasoning.as_deref().filter(|reasoning| !reasoning.is_empty()) {
                details { summary { "Reasoning, no part of the answer" } (self.block("data", "", reasoning)) }
            }
        }
    }

    fn call(&self, call: &ToolCall) -> Markup {
        let structured = call
            .structured
            .as_ref()
            .map(|json| json.get())
            .filter(|json| *json != call.text);
        html! {
            (self.block("data", "Arguments", call.arguments.get()))
            (self.block("data", "Result", &call.text))
            (self.block("data", "Structured result", structured.unwrap_or_default()))
            (self.block("data", "The server's stderr", &call.stderr))
            @if !call.other_content.is_empty() {
                p.cut {
                    a href=(self.address) {
                        (figures::counted(call.other_content.len() as u64, "more part"))
                        " of other kinds, such as images"
                    }
                }
            }
        }
    }
}

fn turn(line: usize, kind: &str, who: impl Render, detail: &str, body: Markup) -> Markup {
    html! {
        li.turn.(kind) id={ "line-" (line) } {
            header { h3 { (who) } span { (excerpt(detail, 200)) } }
            (body)
        }
    }
}

pub fn tool_name(call: &ToolCall) -> Markup {
    html! { code { (name(&call.tool)) } @if call.is_error { " " span.badge.bad { "error" } } }
}

fn call_detail(call: &ToolCall) -> String {
    format!(
        "{}, {}",
        call.server.as_deref().unwrap_or("no server offers it"),
        duration(call.duration_ms as u64)
    )
}

fn ending(ending: Ending) -> Option<&'static str> {
    match ending {
        Ending::Answered => None,
        Ending::TurnLimit => Some("It reached its turn limit"),
        Ending::Timeout => Some("It ran out of time"),
        Ending::Refusal => Some("The model refused"),
        Ending::Truncated => Some("Its reply was cut off"),
        Ending::ContextOverflow => Some("The conversation outgrew the model's context"),
    }
}

/// `line` counts from 1, as search hits do.
pub fn event(event: &Event, line: usize, room: Room, job_address: &str) -> Markup {
    let (texts, nothing) = (
        Texts {
            room,
            address: &format!("{job_address}/lines/{line}"),
        },
        Markup::default,
    );
    match event {
        Event::Start(_) | Event::Result(_) => nothing(),
        Event::Session(session) => {
            let body = html! {
                (texts.block("said", "Instructions", &session.instructions))
                (texts.block("data", "Changed or left out", &session.repairs.join("\n")))
            };
            turn(
                line,
                "minor",
                html! { "Server " (name(&session.server)) },
                &figures::session(session),
                body,
            )
        }
        Event::Prompt(prompt) => {
            let attached = Vec::from_iter(
                prompt
                    .attachments
                    .iter()
                    .map(|file| format!("+ {}", file.name)),
            )
            .join(" ");
            let system = prompt
                .system
                .as_deref()
                .map(|system| texts.block("said", "System prompt", system));
            let label = if system.is_some() { "Prompt" } else { "" };
            turn(
                line,
                "user",
                "User",
                &attached,
                html! { (system.unwrap_or_default()) (texts.block("said", label, &prompt.text)) },
            )
        }
        Event::ModelCall(call) => {
            let kind = if call.text.is_empty() && call.reasoning.is_none() {
                "minor"
            } else {
                "model"
            };
            let body = html! { (texts.reasoning(call)) (texts.block("said", "", &call.text)) };
            turn(line, kind, "Model", &model_detail(call), body)
        }
        Event::ToolCall(call) => turn(
            line,
            "tool",
            html! { "Tool " (tool_name(call)) },
            &call_detail(call),
            texts.call(call),
        ),
        Event::Step(step) => {
            let who = html! { "Scenario's " (step.phase.name()) " " (tool_name(&step.call)) };
            turn(
                line,
                "tool",
                who,
                &call_detail(&step.call),
                texts.call(&step.call),
            )
        }
        Event::Retry(retry) => turn(
            line,
            "trouble",
            retry.kind.heading(),
            &retry_detail(retry),
            texts.block("said", "", &retry.reason),
        ),
        Event::Restart(restart) => turn(
            line,
            "trouble",
            "Attempt given up",
            "the job starts again",
            texts.block("said", "", &restart.error.message),
        ),
        Event::End(end) => ending(end.ending).map_or_else(nothing, |why| {
            turn(line, "trouble", "The agent stopped", why, nothing())
        }),
        Event::JudgeCall(judged) => {
            let body = html! {
                (texts.reasoning(&judged.call))
                (texts.block("data", "", &judged.call.text))
                details { summary { "What the judge was asked" } (texts.block("data", "", &judged.prompt)) }
            };
            turn(
                line,
                "judge",
                html! { "Judge " (name(&judged.judge)) },
                &model_detail(&judged.call),
                body,
            )
        }
    }
}

fn check(check: &CheckResult) -> Markup {
    html! {
        li {
            (badge(if check.passed { "passed" } else { "failed" }))
            div {
                strong { (excerpt(&check.label, 200)) }
                @if check.score > 0.0 && check.score < 1.0 { span.quiet { " score " (format!("{:.2}", check.score)) } }
                (expected_and_actual(&check.label, &check.expected, &check.actual, if check.passed { 300 } else {
                    600
                }))
            }
        }
    }
}

pub fn checks(result: &JobResult) -> Markup {
    let mut checks: Vec<_> = result.grade.checks.iter().collect();
    checks.sort_by_key(|check| check.passed);
    let passed = checks.iter().filter(|check| check.passed).count();
    let body = html! {
        ul.checks {
            @for own in checks.iter().take(MAX_CHECKS) { (check(own)) }
            @for (label, value) in result.grade.extracted.iter().take(MAX_CHECKS) {
                li {
                    (badge("extracted")) div {
                        strong { (name(label)) } " " code { (excerpt(&value.to_string(), 200)) }
                    }
                }
            }
        }
        (more(MAX_CHECKS, checks.len() as u64))
    };
    html! {
        @if let Some(error) = &result.error {
            (notice("warn", html! {
                strong { (capitalised(error.origin.name())) " error. " } (sentence(&excerpt(&error.message, 2000)))
            }))
        }
        @if !checks.is_empty() { (card("Checks", format!("{passed} of {} passed", checks.len()), body)) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_model_call_shows_its_reasoning_apart_and_the_model_that_answered() {
        let line = r#"{"model_call": {"at_ms": 0, "duration_ms": 1, "waited_ms": 0, "text": "Lyon", "model": "m-1",
            "reasoning": "<b>Paris?", "finish_reason": "stop", "usage": null, "message": {}}}"#;
        let shown = event(&serde_json::from_str(line).unwrap(), 1, Room(1000), "").into_string();
        assert!(
            shown.contains("by m-1") && shown.contains("&lt;b&gt;Paris?</pre></details>"),
            "{shown}"
        );
    }

    #[test]
    fn a_text_is_cut_by_its_escaped_size_and_numbers_stay_as_they_came() {
        assert_eq!(Room(12).fit("é\"\"\""), ("é\"".to_owned(), false));
        assert_eq!(Room(3).fit("abc"), ("abc".to_owned(), true));
        let json = |number: &str| format!(r#"{{"id":{number},"note":"{}"}}"#, "x".repeat(ONE_LINE));
        assert!(Room(1000).fit(&json("7")).0.starts_with("{\n  \"id\": 7,"));
        assert_eq!(
            Room(1000).fit(&json("123456789012345678901234567890")).0,
            json("123456789012345678901234567890")
        );
    }
}
