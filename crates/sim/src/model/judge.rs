//! A judge for which a criterion holds when the answer has every phrase that it puts in double quotes.
//! A criterion of the form `REPLY text` makes that text the whole reply.

use serde::Deserialize;
use serde_json::{Value, json};

#[derive(Deserialize)]
struct Brief {
    checks: Vec<Check>,
    answer: String,
}

#[derive(Deserialize)]
struct Check {
    id: Value,
    criterion: String,
}

/// `None` when the prompt is not meant for a judge.
pub fn verdicts(prompt: &str) -> Option<String> {
    let brief: Brief = serde_json::from_str(prompt).ok()?;
    if let Some(reply) = brief
        .checks
        .iter()
        .find_map(|check| check.criterion.strip_prefix("REPLY "))
    {
        return Some(reply.to_owned());
    }
    let answer = brief.answer.to_lowercase();
    let verdicts = brief.checks.iter().map(|check| {
        let mut phrases = check.criterion.split('"').skip(1).step_by(2);
        let missing = phrases.find(|phrase| !answer.contains(&phrase.to_lowercase()));
        let reason = match missing {
            Some(phrase) => format!("The answer does not say \"{phrase}\"."),
            None => "The answer has every quoted phrase.".to_owned(),
        };
        json!({"id": check.id, "reason": reason, "pass": missing.is_none(), "score": u8::from(missing.is_none())})
    });
    Some(json!({"verdicts": verdicts.collect::<Value>()}).to_string())
}
