//! Values taken from the answer. They never change a verdict.

use serde::{Deserialize, Serialize};
use serde_json::{Number, Value};

use super::pattern::Pattern;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Extract {
    pub name: String,
    pub pattern: String,
}

impl Extract {
    pub(super) fn apply(&self, answer: &str) -> Value {
        let captured = Pattern::cached(&self.pattern, true).and_then(|pattern| pattern.capture(answer.trim()));
        captured.ok().flatten().map_or(Value::Null, typed)
    }
}

/// `007`, and digits too many for an integer, stay text: as numbers they would lose something.
fn typed(text: &str) -> Value {
    match (text.trim().parse::<bool>(), text.trim().parse::<Number>()) {
        (Ok(flag), _) => flag.into(),
        (_, Ok(number)) if !number.is_f64() || text.contains('.') => number.into(),
        _ => text.into(),
    }
}
