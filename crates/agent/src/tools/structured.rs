//! Decides whether a tool's structured content tells the model anything that its text does not.

use serde_json::Value;

/// Each value costs a search of the text, and a summary that has this many of them is no summary.
const VALUES_COMPARED: usize = 64;

/// Most servers repeat their structured content as text, and sending both would double the tokens.
pub fn adds_to(structured: &Value, texts: &[&str]) -> bool {
    let is_json =
        |text: &&str| text.trim_start().starts_with(['{', '[']) && text.parse::<Value>().is_ok();
    if texts.iter().any(is_json) {
        return false;
    }
    let is_said = |value: &str| texts.iter().any(|text| text.contains(value));
    texts.is_empty()
        || !leaves(structured)
            .take(VALUES_COMPARED)
            .all(|leaf| match leaf {
                Value::String(text) => is_said(text),
                Value::Number(number) => is_said(number.to_string().trim_end_matches(".0")),
                Value::Bool(true) => is_said("true") || is_said("True"),
                Value::Bool(false) => is_said("false") || is_said("False"),
                _ => true,
            })
}

fn leaves(value: &Value) -> Box<dyn Iterator<Item = &Value> + '_> {
    match value {
        Value::Array(items) => Box::new(items.iter().flat_map(leaves)),
        Value::Object(fields) => Box::new(fields.values().flat_map(leaves)),
        leaf => Box::new(std::iter::once(leaf)),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_what_the_text_lacks_is_worth_sending() {
        assert!(adds_to(&json!({}), &[]));
        assert!(adds_to(
            &json!({"rows": [{"name": "Dune"}]}),
            &["[1 row found]"]
        ));
        assert!(!adds_to(
            &json!({"name": "é"}),
            &["{ \"name\": \"\\u00e9\" }"]
        ));
        assert!(!adds_to(
            &json!({"result": [5.0, "a\nb", true, null]}),
            &["5", "a\nb", "true"]
        ));
    }
}
