//! A tool call that the model wrote badly and the provider withheld.
//!
//! Most APIs hand such a call over. It then takes a turn, is traced as a failed call, and the model hears of the error.
//! A withheld call costs the same.

use evalfarm_model::trace::ToolCall;
use serde_json::Value;

use super::codec::Call;

pub const NOTE: &str = "Error: your function call was not run. Call only the functions offered, with arguments that fit their schemas.";
const CALL_ID: &str = "withheld_call";
const UNKNOWN_TOOL: &str = "unreadable_call";
/// What comes before the tool's name in the notations that models write calls in.
const BEFORE_THE_NAME: [&str; 5] = [
    "<function=",
    "default_api.",
    "call:",
    "{\"name\": \"",
    "{\"name\":\"",
];

/// `written` is the model's call, where the provider shows it.
pub fn call(written: &str) -> Call {
    let starts = BEFORE_THE_NAME
        .iter()
        .filter_map(|prefix| Some(written.find(prefix)? + prefix.len()));
    let start = starts
        .filter(|&start| written[start..].starts_with(is_name_character))
        .min();
    let name = start.and_then(|start| written[start..].split(|c| !is_name_character(c)).next());
    Call {
        id: CALL_ID.to_owned(),
        name: name.unwrap_or(UNKNOWN_TOOL).to_owned(),
        // As a string, so that it can never be run.
        arguments: Value::from(written).to_string(),
    }
}

fn is_name_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '-'
}

/// The conversation does not hold such a call, so it must not get a result.
pub fn was_withheld(call: &ToolCall) -> bool {
    call.id == CALL_ID
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tool_is_named_where_the_provider_shows_the_call() {
        for (written, name) in [
            (r#"<function=look_up{"name": "Ann"}</function>"#, "look_up"),
            (r#"{"name": "look-up", "arguments": {"#, "look-up"),
            (
                "Malformed function call: print(default_api.look_up(name=",
                "look_up",
            ),
            ("", UNKNOWN_TOOL),
        ] {
            assert_eq!(call(written).name, name);
        }
    }
}
