//! Small components that know nothing of runs.

use evalfarm_model::text::{excerpt, printable};
use maud::{Markup, Render, html};

use crate::figures::{count, in_words};
use crate::{Block, Page};

/// Longer cells wrap.
const LONG_CELL: usize = 30;
const MAX_CELL_CHARS: usize = 240;
const MAX_ROWS: usize = 100;

/// For a state, a verdict, an outcome, a kind of evidence or a severity.
pub fn badge(word: &str) -> Markup {
    let tone = match word {
        "passed" | "no_regression" | "improvement" | "ready" => "good",
        "failed" | "regression" | "confirmed" | "significant" | "server_errors" | "high" => "bad",
        "errored" | "incomplete" | "inconclusive" | "paused" | "interrupted" | "draining"
        | "medium" => "warn",
        "stuck" | "unsettled" => "warn",
        "running" => "busy",
        _ => "plain",
    };
    html! { span.badge.(tone) { (in_words(word)) } }
}

/// In UTC. The dashboard's script turns it into the reader's own time.
pub fn time(rfc3339: &str) -> Markup {
    match rfc3339.parse::<jiff::Timestamp>() {
        Ok(at) => {
            html! {
                time datetime=(at.strftime("%FT%TZ").to_string()) { (at.strftime("%-d %b %Y, %H:%M UTC").to_string()) }
            }
        }
        Err(_) => html! { (rfc3339) },
    }
}

/// A name from outside, which may have any length.
pub fn name(text: &str) -> String {
    excerpt(text, 80)
}

pub fn card(title: impl Render, aside: impl Render, body: impl Render) -> Markup {
    html! { section.card { header { h2 { (title) } .aside { (aside) } } (body) } }
}

pub fn tile(label: &str, value: impl Render, detail: impl Render) -> Markup {
    html! { .tile { dt { (label) } dd.value { (value) } dd.detail { (detail) } } }
}

/// Says why there is nothing, and what to do about it.
pub fn empty(title: &str, next_step: impl Render) -> Markup {
    html! { .empty { p.title { (title) } p { (next_step) } } }
}

pub fn notice(tone: &str, content: impl Render) -> Markup {
    html! { .notice.(tone) { (content) } }
}

/// A message as the service words it: in lower case, with commands in backticks.
pub fn sentence(message: &str) -> Markup {
    let mut message = printable(message).into_owned();
    if message.contains('\n') {
        return html! { pre { (message) } };
    }
    if message.split(' ').next().is_some_and(|word| {
        word.bytes().all(|byte| byte.is_ascii_alphabetic()) && word != "evalfarm"
    }) {
        message.get_mut(..1).map(str::make_ascii_uppercase);
    }
    html! {
        @for (place, piece) in message.split('`').enumerate() {
            @if place % 2 == 1 { code { (piece) } } @else { (piece) }
        }
        @if !message.ends_with(['.', '?', '…']) { "." }
    }
}

/// A column whose name starts with `>` holds figures. It scrolls by itself on a narrow screen, by keyboard too.
pub fn table(label: &str, columns: &[&str], rows: Markup) -> Markup {
    html! {
        .scroll role="group" aria-label=(label) tabindex="0" { table {
            thead { tr { @for column in columns {
                th.figure[column.starts_with('>')] scope="col" { (column.trim_start_matches('>')) }
            } } }
            tbody { (rows) }
        } }
    }
}

/// Nothing when all are shown.
pub fn more(shown: usize, all: u64) -> Markup {
    html! { @if all > shown as u64 { p.foot { "The first " (count(shown as u64)) " of " (count(all)) " are shown." } } }
}

pub fn code(label: &str, text: &str) -> Markup {
    html! {
        .copyable {
            pre { (printable(text)) } button.copy type="button" hidden aria-label={ "Copy " (label) } { "Copy" }
        }
    }
}

/// What the terminal shows as tables, as cards.
pub fn cards(page: Page) -> Markup {
    let mut title = String::new();
    let mut shown = Vec::new();
    for block in page.0 {
        match block {
            Block::Title(text) | Block::Heading(text) => title = text,
            Block::Text(text) => shown.push(html! { p.quiet { (text) } }),
            Block::Table { columns, rows } => {
                let columns: Vec<_> = columns.iter().map(|column| capitalised(column)).collect();
                let body = html! { @for row in rows.iter().take(MAX_ROWS) {
                    tr { @for cell in row { td.text[cell.len() > LONG_CELL] { (excerpt(cell, MAX_CELL_CHARS)) } } }
                } };
                let table = table(
                    &title,
                    &Vec::from_iter(columns.iter().map(String::as_str)),
                    body,
                );
                shown.push(card(
                    &title,
                    "",
                    html! { (table) (more(MAX_ROWS, rows.len() as u64)) },
                ));
            }
        }
    }
    html! { @for part in shown { (part) } }
}

/// `p50` and `k` stay as they are.
pub fn capitalised(words: &str) -> String {
    let mut words = words.to_owned();
    if words
        .get(..2)
        .is_some_and(|start| start.bytes().all(|byte| byte.is_ascii_alphabetic()))
    {
        words[..1].make_ascii_uppercase();
    }
    words
}
