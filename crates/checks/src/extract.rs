//! Values taken from the answer. They never change a verdict.

use serde::{Deserialize, Serialize};
use serde_json::{Number, Value};

use super::json_text::{self, Form};
use super::pattern::Pattern;
use super::typography;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Extract {
    pub name: String,
    pub pattern: String,
}

impl Extract {
    pub(super) fn apply(&self, answer: &str) -> Value {
        let answer = json_text::rewrite(answer.trim(), Form::Canonical);
        let answer = typography::composed(&answer);
        match Pattern::cached(&self.pattern, true).and_then(|pattern| pattern.capture(&answer)) {
            Ok(captured) => captured.map_or(Value::Null, typed),
            // A null would say that the answer has no such value.
            Err(error) => format!("(not extracted: {error})").into(),
        }
    }
}

/// `007`, and digits too many for an integer, stay text: as numbers they would lose something.
fn typed(text: &str) -> Value {
    // A pattern's `-` also matches other dashes, of which the longest is never a minus.
    let plain = typography::plain(text.trim().trim_start_matches('—'));
    match (plain.parse::<bool>(), plain.parse::<Number>()) {
        (Ok(flag), _) => flag.into(),
        (_, Ok(number)) if !number.is_f64() || text.contains('.') => number.into(),
        _ => text.into(),
    }
}
