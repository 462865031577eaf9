//! Messages as JSON for a model, which pays for every key.

use serde_json::Value;

/// Leaves out the fields that are null or empty, and rounds fractions.
pub fn without_blanks(value: Value) -> Value {
    let is_blank = |value: &Value| {
        value.is_null() || value == "" || value.as_array().is_some_and(Vec::is_empty)
    };
    match value {
        Value::Object(fields) => {
            let filled = fields.into_iter().filter(|(_, value)| !is_blank(value));
            filled
                .map(|(key, value)| (key, without_blanks(value)))
                .collect()
        }
        Value::Array(items) => items.into_iter().map(without_blanks).collect(),
        Value::Number(number) if number.is_f64() => number.as_f64().map(rounded).into(),
        other => other,
    }
}

/// A small cost must not become 0.
pub fn rounded(number: f64) -> f64 {
    let text = if number.abs() < 1.0 {
        format!("{number:.3e}")
    } else {
        format!("{number:.4}")
    };
    text.parse().unwrap_or(number)
}
