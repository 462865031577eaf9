//! Two traces, step against step.

use std::time::Duration;

use maud::{Markup, html};
use similar::{ChangeTag, TextDiff};

use super::conversation::{Room, tool_name};
use super::parts::more;
use crate::steps::{Step, difference};

const MAX_STEPS: usize = 40;
/// Texts with less in common are not marked at all, since the marks would say nothing.
const MIN_LIKENESS: f32 = 0.4;
const MAX_MARKS: usize = 40;
const PATIENCE: Duration = Duration::from_millis(2);
/// Of what two long texts begin with alike.
const LEAD_BYTES: usize = 200;

/// Runs of letters and digits, and each other character.
fn pieces(text: &str) -> Vec<&str> {
    let mut rest = text;
    let next = || {
        let first = rest.chars().next()?;
        let end = rest
            .find(|c: char| !c.is_alphanumeric())
            .unwrap_or(rest.len())
            .max(first.len_utf8());
        let (piece, after) = rest.split_at(end);
        rest = after;
        Some(piece)
    };
    std::iter::from_fn(next).collect()
}

/// Each text, with the words that only it has marked.
pub fn marked(before: &str, after: &str) -> [Markup; 2] {
    let (old, new) = (pieces(before), pieces(after));
    let diff = TextDiff::configure()
        .timeout(PATIENCE)
        .diff_slices(&old, &new);
    if diff.ratio() < MIN_LIKENESS || diff.ops().len() > 2 * MAX_MARKS {
        return [html! { (before) }, html! { (after) }];
    }
    [ChangeTag::Insert, ChangeTag::Delete].map(|of_other| {
        let own: Vec<_> = diff
            .iter_all_changes()
            .filter(|change| change.tag() != of_other)
            .collect();
        html! { @for stretch in own.chunk_by(|a, b| a.tag() == b.tag()) {
            @let text: String = stretch.iter().map(|change| change.value()).collect();
            @if stretch[0].tag() == ChangeTag::Equal { (text) } @else { mark { (text) } }
        } }
    })
}

/// Texts that do not fit are shown from just before their first difference.
fn fitted(texts: [&str; 2], room: Room) -> [String; 2] {
    let same = texts[0]
        .bytes()
        .zip(texts[1].bytes())
        .take_while(|(a, b)| a == b)
        .count();
    let is_skipping = texts[0] != texts[1] && texts.iter().any(|text| !room.fit(text).1);
    let skipped = if is_skipping {
        texts[0].floor_char_boundary(same.saturating_sub(LEAD_BYTES))
    } else {
        0
    };
    texts.map(|text| {
        let (shown, is_whole) = room.fit(&text[skipped..]);
        format!(
            "{}{shown}{}",
            if skipped > 0 { "…" } else { "" },
            if is_whole { "" } else { "…" }
        )
    })
}

fn row(place: usize, pair: [Option<Step>; 2], room: Room, is_first_difference: bool) -> Markup {
    let part = |index: usize| {
        let texts = pair.map(|step| match step {
            Some(Step::Call(call)) => [call.arguments.get(), &call.text][index],
            Some(Step::Prompt(text) | Step::Answer(text)) => ["", text][index],
            None => "",
        });
        let [before, after] = fitted(texts, room);
        marked(&before, &after)
    };
    let (arguments, texts) = (part(0), part(1));
    html! {
        .pair.first[is_first_difference] id=[is_first_difference.then_some("first-difference")] {
            @for (side, class) in ["before", "after"].into_iter().enumerate() { .turn.(class) {
                header {
                    h3 { @match pair[side] {
                        Some(Step::Prompt(_)) => "Prompt",
                        Some(Step::Answer(_)) => "Answer",
                        Some(Step::Call(call)) => { "Tool " (tool_name(call)) },
                        None => "It had ended",
                    } }
                    span { "step " (place + 1) @if difference(pair[0], pair[1]).is_none() { ", same" } }
                }
                @match pair[side] {
                    Some(Step::Call(_)) => {
                        p.label { "Arguments" } pre.data { (arguments[side]) } p.label { "Result" }
                        pre.data { (texts[side]) }
                    },
                    Some(_) => pre.said { (texts[side]) },
                    None => {},
                }
            } }
        }
    }
}

/// The steps before `first_difference` are folded away.
pub fn side_by_side(sides: [&[Step]; 2], first_difference: Option<usize>) -> Markup {
    let (length, start) = (
        sides[0].len().max(sides[1].len()),
        first_difference.unwrap_or(0),
    );
    let (folded, open) = (
        start.saturating_sub(MAX_STEPS / 2)..start,
        start..length.min(start + MAX_STEPS),
    );
    let room = Room::for_texts(4 * (folded.len() + open.len()));
    let row = |place| {
        row(
            place,
            sides.map(|steps| steps.get(place).copied()),
            room,
            Some(place) == first_difference,
        )
    };
    html! {
        @if start > 0 {
            details.same {
                summary {
                    @if start == 1 { "The prompts are the same" } @else { "The first " (start) " steps are the same" }
                }
                @for place in folded { (row(place)) }
            }
        }
        @for place in open.clone() { (row(place)) }
        (more(open.end, length as u64))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_words_that_differ_are_marked_and_all_stays_text() {
        let [before, after] =
            marked(r#"{"days":20,"a":"<b>"}"#, r#"{"days":14,"a":"<b>"}"#).map(Markup::into_string);
        assert_eq!(
            before,
            "{&quot;days&quot;:<mark>20</mark>,&quot;a&quot;:&quot;&lt;b&gt;&quot;}"
        );
        assert!(after.contains("<mark>14</mark>"));
    }

    #[test]
    fn long_texts_are_shown_where_they_differ() {
        let texts = ["20", "14"].map(|days| format!("{} days {days}", "é".repeat(50_000)));
        let shown = fitted([&texts[0], &texts[1]], Room::for_texts(100));
        assert!(
            shown[0].starts_with("…é")
                && shown[0].ends_with("days 20")
                && shown[1].ends_with("days 14")
        );
    }
}
