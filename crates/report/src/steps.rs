//! Two traces as steps that can be held against each other.

use evalfarm_model::trace::{Event, ToolCall, Transcript};
use serde_json::Value;

/// What a model says between its calls differs every time, so that is no step.
#[derive(Clone, Copy)]
pub enum Step<'a> {
    Prompt(&'a str),
    Call(&'a ToolCall),
    Answer(&'a str),
}

/// Those of the last attempt.
pub fn steps(events: &[Event]) -> Vec<Step<'_>> {
    let Transcript {
        prompt,
        answer,
        tool_calls,
        ..
    } = Transcript::of(events);
    [Step::Prompt(prompt)]
        .into_iter()
        .chain(tool_calls.into_iter().map(Step::Call))
        .chain([Step::Answer(answer)])
        .collect()
}

/// Neither the order of keys nor white space makes JSON differ.
fn is_same_json(a: &str, b: &str) -> bool {
    let parsed = |text| serde_json::from_str::<Value>(text).ok();
    a == b || parsed(a).is_some_and(|a| Some(a) == parsed(b))
}

/// In words. `None` when they are the same.
pub fn difference(a: Option<Step>, b: Option<Step>) -> Option<&'static str> {
    match (a, b) {
        (Some(Step::Prompt(a)), Some(Step::Prompt(b))) => (a != b).then_some("the prompts differ"),
        (Some(Step::Answer(a)), Some(Step::Answer(b))) => (a != b).then_some("the answers differ"),
        (Some(Step::Call(a)), Some(Step::Call(b))) if a.tool != b.tool => {
            Some("they call different tools")
        }
        (Some(Step::Call(a)), Some(Step::Call(b)))
            if !is_same_json(a.arguments.get(), b.arguments.get()) =>
        {
            Some("the same tool is given other arguments")
        }
        (Some(Step::Call(a)), Some(Step::Call(b))) => (a.is_error != b.is_error
            || !is_same_json(&a.text, &b.text))
        .then_some("the same call gets another result"),
        (Some(_), Some(_)) => Some("one answers where the other calls a tool"),
        _ => Some("only one of them goes on"),
    }
}

/// The place of the first step that differs, and how it does.
pub fn first_difference(a: &[Step], b: &[Step]) -> Option<(usize, &'static str)> {
    (0..a.len().max(b.len())).find_map(|place| {
        Some((
            place,
            difference(a.get(place).copied(), b.get(place).copied())?,
        ))
    })
}

#[cfg(test)]
mod tests {
    use serde_json::value::RawValue;

    use super::*;

    fn call(tool: &str, arguments: &str, text: &str) -> ToolCall {
        let arguments = RawValue::from_string(arguments.to_owned()).unwrap();
        ToolCall {
            text: text.to_owned(),
            ..ToolCall::asked(String::new(), tool.to_owned(), arguments)
        }
    }

    #[test]
    fn the_first_difference_is_named_and_key_order_is_none() {
        let own = call("loan", r#"{"a":1,"b":2}"#, "14");
        let place = |other: ToolCall| {
            let trace = |call, answer| [Step::Prompt("p"), Step::Call(call), Step::Answer(answer)];
            first_difference(&trace(&own, "x"), &trace(&other, "y"))
        };
        assert_eq!(
            place(call("loan", r#"{"b":2,"a":1}"#, "14")),
            Some((2, "the answers differ"))
        );
        assert_eq!(
            place(call("loan", r#"{"a":1,"b":2}"#, "20")),
            Some((1, "the same call gets another result"))
        );
        assert_eq!(
            place(call("loan", r#"{"a":2}"#, "20")),
            Some((1, "the same tool is given other arguments"))
        );
        assert_eq!(
            place(call("book", "{}", "14")),
            Some((1, "they call different tools"))
        );
        let (short, long) = (
            [Step::Prompt("p"), Step::Answer("x")],
            [Step::Prompt("p"), Step::Call(&own)],
        );
        assert_eq!(
            first_difference(&short, &long),
            Some((1, "one answers where the other calls a tool"))
        );
        assert_eq!(first_difference(&long, &long), None);
    }
}
