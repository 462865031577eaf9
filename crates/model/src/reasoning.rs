//! Tells a model's answer from the reasoning that some servers leave in it, as in `<think>…</think>`.

use serde::de::IgnoredAny;

struct Tags {
    opening: &'static str,
    closing: &'static str,
    /// An answer may use these as ordinary markup, so they count only at its very start.
    only_at_start: bool,
}

impl Tags {
    const fn anywhere(opening: &'static str, closing: &'static str) -> Self {
        Self {
            opening,
            closing,
            only_at_start: false,
        }
    }

    const fn at_start(opening: &'static str, closing: &'static str) -> Self {
        Self {
            opening,
            closing,
            only_at_start: true,
        }
    }
}

const TAGS: [Tags; 12] = [
    Tags::anywhere("<think>", "</think>"),
    Tags::anywhere("<thinking>", "</thinking>"),
    Tags::anywhere("<seed:think>", "</seed:think>"),
    Tags::anywhere("<mm:think>", "</mm:think>"),
    Tags::anywhere("[THINK]", "[/THINK]"),
    Tags::anywhere("◁think▷", "◁/think▷"),
    Tags::anywhere("<|begin_of_thought|>", "<|end_of_thought|>"),
    Tags::anywhere("<|START_THINKING|>", "<|END_THINKING|>"),
    Tags::anywhere("<|channel>thought", "<channel|>"),
    Tags::anywhere(
        "<|channel|>analysis<|message|>",
        "<|end|><|start|>assistant<|channel|>final<|message|>",
    ),
    Tags::at_start("<thought>", "</thought>"),
    Tags::at_start("<reasoning>", "</reasoning>"),
];
/// A tag or a piece of code begins with one of these.
const FIRST_CHARACTERS: [char; 4] = ['<', '[', '◁', '`'];
const QUOTES: [char; 6] = ['`', '"', '\'', '“', '‘', '*'];
/// After a tag, these show that it is the subject of a sentence.
const WORDS_ABOUT_A_TAG: [&str; 12] = [
    "is", "are", "and", "or", "tag", "tags", "block", "blocks", "token", "marks", "opens", "starts",
];
const FENCE: &str = "```";

#[derive(Debug, PartialEq, Eq)]
pub struct Split {
    pub reasoning: String,
    pub answer: String,
}

/// `None` when all of the text is the answer.
///
/// A closing tag alone ends reasoning that the prompt's template opened. An opening tag alone begins reasoning that
/// was cut off. A tag in code, in quotes, in JSON or in the middle of a sentence is only being talked about.
pub fn split(text: &str) -> Option<Split> {
    let mut thoughts = Vec::new();
    let mut answer = String::new();
    let mut rest = text;
    while let Some(block) = next_block(rest, answer.is_empty()) {
        if !block.before.trim().is_empty() {
            answer.push_str(block.before);
        }
        thoughts.push(block.reasoning.trim());
        rest = block.after;
    }
    if thoughts.is_empty() {
        return None;
    }
    thoughts.retain(|thought| !thought.is_empty());
    answer.push_str(rest);
    Some(Split {
        reasoning: thoughts.join("\n\n"),
        answer: answer.trim().to_owned(),
    })
}

struct Block<'a> {
    before: &'a str,
    reasoning: &'a str,
    after: &'a str,
}

fn next_block(text: &str, is_start: bool) -> Option<Block<'_>> {
    let first_visible = text.len() - text.trim_start().len();
    let mut position = 0;
    loop {
        position += text[position..].find(FIRST_CHARACTERS)?;
        let is_first = is_start && position == first_visible;
        let mut allowed = TAGS.iter().filter(|tags| is_first || !tags.only_at_start);
        let (before, from_tag) = text.split_at(position);
        let block = allowed.find_map(|tags| {
            opened(tags, before, from_tag).or_else(|| closed(tags, before, from_tag))
        });
        if let Some(block) = block {
            return serde_json::from_str::<IgnoredAny>(text)
                .is_err()
                .then_some(block);
        }
        position += length_to_skip(from_tag);
    }
}

fn opened<'a>(tags: &Tags, before: &'a str, from_tag: &'a str) -> Option<Block<'a>> {
    let inside = from_tag.strip_prefix(tags.opening)?;
    if before.ends_with(QUOTES) || is_inside_a_sentence(before) || is_talked_about(inside) {
        return None;
    }
    let mut closings = inside
        .match_indices(tags.closing)
        .map(|(position, _)| position);
    let Some(end) =
        closings.find(|&end| !is_quoted(&inside[..end], &inside[end + tags.closing.len()..]))
    else {
        let is_bare_tag = inside.is_empty() && before.is_empty();
        return (!is_bare_tag).then_some(Block {
            before,
            reasoning: inside,
            after: "",
        });
    };
    Some(Block {
        before,
        reasoning: &inside[..end],
        after: &inside[end + tags.closing.len()..],
    })
}

fn closed<'a>(tags: &Tags, before: &'a str, from_tag: &'a str) -> Option<Block<'a>> {
    let after = from_tag
        .strip_prefix(tags.closing)
        .filter(|_| !tags.only_at_start)?;
    let next = after.trim_start_matches(' ').chars().next();
    let sentence_goes_on = next.is_none_or(|next| next.is_lowercase() || ".,;:!?)".contains(next));
    let is_mention = is_quoted(before, after)
        || is_talked_about(after)
        || (is_inside_a_sentence(before) && sentence_goes_on)
        || (before.is_empty() && after.is_empty())
        || is_pair_in_a_sentence(tags, before);
    if is_mention {
        None
    } else if after.trim().is_empty() {
        // With nothing after it, this is a stray tag behind the answer.
        Some(Block {
            before,
            reasoning: "",
            after,
        })
    } else {
        Some(Block {
            before: "",
            reasoning: before,
            after,
        })
    }
}

/// As in `Wrap it in <think>…</think>`, whose opening tag was passed over.
fn is_pair_in_a_sentence(tags: &Tags, before: &str) -> bool {
    const MAX_DISTANCE: usize = 200;
    let near = &before[before.floor_char_boundary(before.len().saturating_sub(MAX_DISTANCE))..];
    near.rsplit('\n')
        .next()
        .is_some_and(|line| line.contains(tags.opening))
}

fn is_quoted(before: &str, after: &str) -> bool {
    before.ends_with(QUOTES)
        && after.starts_with(|next| QUOTES.contains(&next) || "”’".contains(next))
}

fn is_inside_a_sentence(before: &str) -> bool {
    let words = before.trim_end_matches([' ', '(']);
    words.len() < before.len() && !words.is_empty() && !words.ends_with(['.', '!', '?', '\n'])
}

fn is_talked_about(after: &str) -> bool {
    let next_word = after
        .strip_prefix(' ')
        .and_then(|rest| rest.split([' ', '.', ',', '\n']).next());
    next_word.is_some_and(|word| WORDS_ABOUT_A_TAG.contains(&word))
}

/// All of a fenced block or of inline code, else one character.
fn length_to_skip(text: &str) -> usize {
    if let Some(code) = text.strip_prefix(FENCE) {
        return FENCE.len() + code.find(FENCE).map_or(0, |end| end + FENCE.len());
    }
    match text.strip_prefix('`') {
        Some(code) => {
            1 + code
                .find(['`', '\n'])
                .filter(|&end| code[end..].starts_with('`'))
                .map_or(0, |end| end + 1)
        }
        None => text.chars().next().map_or(1, char::len_utf8),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn reasoning_is_no_part_of_the_answer() {
        for (text, reasoning, answer) in [
            (
                "<think>Perhaps Paris? No.</think>Lyon",
                "Perhaps Paris? No.",
                "Lyon",
            ),
            (
                "Perhaps Paris? No.</think>Lyon",
                "Perhaps Paris? No.",
                "Lyon",
            ),
            ("Paris or not\n</think>\n\nlyon", "Paris or not", "lyon"),
            ("Paris or not </think> Lyon", "Paris or not", "Lyon"),
            ("Not \"Paris\"</think>Lyon", "Not \"Paris\"", "Lyon"),
            ("\n<think>\nPerhaps Paris", "Perhaps Paris", ""),
            ("<think>\n\n</think>\n\nLyon", "", "Lyon"),
            (
                "<think>Paris</think><think>No</think>Lyon",
                "Paris\n\nNo",
                "Lyon",
            ),
            ("<think>Paris</think>Lyon</think>", "Paris", "Lyon"),
            (
                "<think>Say `</think>`? Paris?</think>Lyon",
                "Say `</think>`? Paris?",
                "Lyon",
            ),
            (
                "Let me see.\n<thinking>Paris?</thinking>Lyon",
                "Paris?",
                "Let me see.\nLyon",
            ),
            ("[THINK]Paris?[/THINK]Lyon", "Paris?", "Lyon"),
            ("◁think▷Paris?◁/think▷Lyon", "Paris?", "Lyon"),
            ("<reasoning>Paris?</reasoning>Lyon", "Paris?", "Lyon"),
            (
                "<think>Hm</think>Models write `<think>` first.",
                "Hm",
                "Models write `<think>` first.",
            ),
            (
                r#"Hm</think>{"reason":"It has.</think>Lyon"}"#,
                "Hm",
                r#"{"reason":"It has.</think>Lyon"}"#,
            ),
        ] {
            assert_eq!(
                split(text),
                Some(Split {
                    reasoning: reasoning.into(),
                    answer: answer.into()
                }),
                "{text}"
            );
        }
    }

    #[test]
    fn an_answer_may_talk_about_the_tags() {
        for text in [
            "Lyon",
            "<think>",
            "</think>",
            "<think> is the tag that opens it.",
            "Qwen writes <think> first, and </think> at the end.",
            "Wrap it in <think>...</think> before you answer.",
            "It ends with </think>.",
            "The closing tag: </think>",
            "Strip `<think>x</think>` or \"</think>\" from it.",
            "Like so:\n```\n<think>Hm</think>\nLyon\n```",
            r#"{"reason": "It says: Hm.</think>Lyon"}"#,
            "<verdict>\n<reasoning>Because</reasoning>\n</verdict>",
        ] {
            assert_eq!(split(text), None, "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn no_word_is_lost_or_doubled(text in "(<think>|</think>|◁think▷|\\[THINK\\]|```|[`\" \n.é]|X){0,16}") {
            if let Some(Split { reasoning, answer }) = split(&text) {
                prop_assert_eq!((reasoning + &answer).matches('X').count(), text.matches('X').count());
            }
        }
    }
}
