//! Finding the judge's own verdicts in its reply.

use serde::Deserialize;
use serde_json::Value;

use super::{JudgeReplyError, SYSTEM};
use crate::json_text;

/// The key that holds the verdicts. What lacks it cannot be mistaken for a reply.
const KEY: &str = "verdicts";

#[derive(PartialEq, Deserialize)]
struct Reply {
    verdicts: Vec<Verdict>,
}

#[derive(PartialEq, Deserialize)]
pub struct Verdict {
    pub id: usize,
    pub reason: Option<String>,
    pub pass: Option<bool>,
    pub score: Option<f64>,
}

/// The one set of verdicts in `reply`, whatever fence or prose is around it, that the judge did not copy from what it
/// was shown. `document` is the request's JSON.
pub fn own_verdicts(reply: &str, document: &str) -> Result<Vec<Verdict>, JudgeReplyError> {
    let material = material_like_replies(document);
    let shown: Vec<_> = material
        .iter()
        .map(String::as_str)
        .chain([SYSTEM])
        .flat_map(replies_in)
        .collect();
    let (quoted, mut own): (Vec<_>, Vec<_>) =
        replies_in(reply).partition(|found| shown.contains(found));
    own.dedup();
    if own.len() > 1 {
        return Err(JudgeReplyError::Unreadable(
            "it holds more than one set of verdicts".to_owned(),
        ));
    }
    let Some(Reply { verdicts }) = own.pop() else {
        return Err(if quoted.is_empty() {
            unreadable(reply)
        } else {
            JudgeReplyError::OnlyQuoted
        });
    };
    // Amid prose, these may be the material's verdicts with their words changed.
    let may_be_retold = !material.is_empty() && quoted.is_empty() && !is_only_json(reply);
    if may_be_retold && verdicts.iter().any(|verdict| verdict.pass == Some(true)) {
        return Err(JudgeReplyError::OnlyQuoted);
    }
    Ok(verdicts)
}

fn replies_in(text: &str) -> impl Iterator<Item = Reply> {
    json_text::spans(text)
        .filter_map(|span| serde_json::from_str(text[span].trim_matches(['[', ']'])).ok())
}

fn unreadable(reply: &str) -> JudgeReplyError {
    let json = json_text::spans(reply)
        .max_by_key(|span| span.len())
        .map_or(reply, |span| &reply[span]);
    let error = serde_json::from_str::<Reply>(json).err();
    JudgeReplyError::Unreadable(error.map(|error| error.to_string()).unwrap_or_default())
}

fn is_only_json(reply: &str) -> bool {
    let unfenced = reply.trim().trim_matches('`').trim_start_matches("json");
    serde_json::from_str::<Reply>(unfenced).is_ok()
}

/// The texts from the agent and its tools that speak of verdicts.
fn material_like_replies(document: &str) -> Vec<String> {
    if !document.contains(KEY) {
        return Vec::new();
    }
    let document: Value = serde_json::from_str(document).unwrap_or_default();
    let calls = document["tool_calls"].as_array().into_iter().flatten();
    let of_calls = calls.flat_map(|call| [&call["arguments"], &call["output"]]);
    let parts = [&document["answer"], &document["prompt"]]
        .into_iter()
        .chain(of_calls);
    let texts = parts.map(|part| {
        part.as_str()
            .map_or_else(|| part.to_string(), str::to_owned)
    });
    texts.filter(|text| names_key(text)).collect()
}

/// As a key, in any kind of quotes, and not as a word of a sentence.
fn names_key(text: &str) -> bool {
    text.split(KEY).skip(1).any(|after| {
        after
            .trim_start_matches(['"', '\'', '\\', '”', ' '])
            .starts_with([':', '='])
    })
}
