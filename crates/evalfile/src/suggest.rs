//! Checks and captures that would hold a job to what it did in one passing trace.

use evalfarm_checks::Expected;
use evalfarm_model::trace::{ToolCall, Transcript};
use regex_lite::Regex;
use serde_json::{Map, Value, json};

use crate::load::load_checks;

const MAX_OF_A_KIND: usize = 5;

/// A scenario's `eval` and `extract`. The values of a dataset's row hold for no other row, so `is_row` leaves them out.
pub fn suggest(transcript: &Transcript, is_row: bool) -> Value {
    let calls: Vec<_> = transcript
        .tool_calls
        .iter()
        .copied()
        .filter(|call| !call.is_error)
        .collect();
    let mut tools: Vec<&str> = Vec::new();
    for call in &calls {
        tools.extend((!tools.contains(&&*call.tool)).then_some(&*call.tool));
    }
    let mut eval = Map::new();
    if !tools.is_empty() {
        eval.insert(
            "tool_constraints".into(),
            json!({ "required_tools": tools }),
        );
        if calls.len() == transcript.tool_calls.len() {
            eval["tool_constraints"]["no_tool_errors"] = true.into();
        }
    }
    if tools.len() > 1 {
        eval.insert("tool_sequence".into(), json!(tools));
    }
    let inputs = if is_row {
        Vec::new()
    } else {
        arguments_from_prompt(&calls, transcript.prompt)
    };
    for (key, mut checks) in [
        ("tool_input_assertions", inputs),
        ("response_assertions", on_answer(transcript, is_row)),
    ] {
        checks.retain(|check| holds(&json!({ key: [check] }), transcript));
        checks.truncate(MAX_OF_A_KIND);
        eval.extend((!checks.is_empty()).then(|| (key.to_owned(), checks.into())));
    }
    let mut scenario = json!({ "eval": eval });
    if let captures @ [_, ..] = &captures(transcript)[..] {
        scenario["extract"] = captures.into();
    }
    scenario
}

fn holds(eval: &Value, transcript: &Transcript) -> bool {
    load_checks(&eval.to_string()).is_ok_and(|checks| {
        checks
            .grade(transcript, None)
            .is_ok_and(|grade| grade.passed())
    })
}

fn path_of(key: &str) -> String {
    let is_plain = key.starts_with(char::is_alphabetic)
        && key.chars().all(|c| c.is_alphanumeric() || c == '_');
    if is_plain {
        format!("$.{key}")
    } else {
        format!("$[{}]", json!(key))
    }
}

fn mentions(text: &str, value: &str) -> bool {
    let whole = Regex::new(&format!(r"(?i)(^|\W){}($|\W)", regex_lite::escape(value)));
    !value.trim().is_empty() && whole.is_ok_and(|whole| whole.is_match(text))
}

/// Other arguments are the model's own choice, and may rightly differ next time.
fn arguments_from_prompt(calls: &[&ToolCall], prompt: &str) -> Vec<Value> {
    let mut checks = Vec::new();
    for call in calls {
        for (key, value) in
            serde_json::from_str::<Map<_, _>>(call.arguments.get()).unwrap_or_default()
        {
            let text = value
                .as_str()
                .map_or_else(|| value.to_string(), str::to_owned);
            let check = json!({ "tool": call.tool, "type": "jsonpath", "path": path_of(&key), "equals": value });
            if mentions(prompt, &text) && !checks.contains(&check) {
                checks.push(check);
            }
        }
    }
    checks
}

fn on_answer(transcript: &Transcript, is_row: bool) -> Vec<Value> {
    if let Ok(Value::Object(fields)) = serde_json::from_str(transcript.answer) {
        let keys = fields
            .keys()
            .map(|key| json!({ "type": "jsonpath_exists", "path": path_of(key) }));
        return [json!({ "type": "is_json" })]
            .into_iter()
            .chain(keys)
            .collect();
    }
    if is_row {
        return Vec::new();
    }
    // Only the sign that holds is kept, and neither does for a part of a date or an id.
    let signed = figures(transcript)
        .into_iter()
        .flat_map(|(figure, _)| [figure.to_owned(), format!("-{figure}")]);
    let mut checks: Vec<_> = signed
        .map(|figure| json!({ "type": "number", "value": unquoted(figure) }))
        .collect();
    let mut texts = Vec::new();
    for call in &transcript.tool_calls {
        collect_texts(
            serde_json::from_str(&call.text).unwrap_or_default(),
            &mut texts,
        );
    }
    let (answer, prompt) = (
        transcript.answer.to_lowercase(),
        transcript.prompt.to_lowercase(),
    );
    // `contains` would find a number inside a longer one.
    for text in texts
        .iter()
        .filter(|text| (4..=80).contains(&text.len()) && Expected::parse(text).is_err())
    {
        let (check, lower) = (
            json!({ "type": "contains", "value": text }),
            text.to_lowercase(),
        );
        if answer.contains(&lower) && !prompt.contains(&lower) && !checks.contains(&check) {
            checks.push(check);
        }
    }
    checks
}

/// As a JSON number, where that keeps its spelling.
fn unquoted(figure: String) -> Value {
    let number = figure
        .parse::<Value>()
        .ok()
        .filter(|number| number.to_string().as_str() == figure);
    number.unwrap_or(Value::String(figure))
}

fn collect_texts(value: Value, texts: &mut Vec<String>) {
    match value {
        Value::String(text) => texts.push(text),
        Value::Array(items) => items
            .into_iter()
            .for_each(|item| collect_texts(item, texts)),
        Value::Object(fields) => fields
            .into_iter()
            .for_each(|(_, item)| collect_texts(item, texts)),
        _ => {}
    }
}

/// The answer's first numbers that the prompt did not give, each with the word after it.
fn figures<'a>(transcript: &Transcript<'a>) -> Vec<(&'a str, Option<&'a str>)> {
    let number =
        Regex::new(r"\b(\d+(?:[.,]\d+)*)\b(?: ([A-Za-z]{2,})\b)?").expect("the pattern is valid");
    let mut figures: Vec<(&str, _)> = Vec::new();
    for found in number.captures_iter(transcript.answer).take(100) {
        let [figure, unit] = [1, 2].map(|group| found.get(group).map(|group| group.as_str()));
        let is_new = |figure: &&str| {
            !mentions(transcript.prompt, figure) && figures.iter().all(|seen| seen.0 != *figure)
        };
        figures.extend(figure.filter(is_new).map(|figure| (figure, unit)));
    }
    figures.truncate(MAX_OF_A_KIND);
    figures
}

fn captures(transcript: &Transcript) -> Vec<Value> {
    let mut captures: Vec<Value> = Vec::new();
    for unit in figures(transcript).into_iter().filter_map(|(_, unit)| unit) {
        let name = unit.to_lowercase();
        if captures.iter().all(|capture| capture["name"] != name) {
            captures.push(json!({ "name": name, "from": "final_text", "regex": format!(r"(\d+(?:[.,]\d+)*) {unit}") }));
        }
    }
    captures
}

#[cfg(test)]
mod tests {
    use super::*;

    fn call(tool: &str, arguments: Value, text: Value) -> ToolCall {
        let arguments = serde_json::value::to_raw_value(&arguments).unwrap();
        ToolCall {
            text: text.to_string(),
            is_error: false,
            ..ToolCall::asked("1".into(), tool.into(), arguments)
        }
    }

    #[test]
    fn only_what_the_prompt_or_the_tools_decide_is_pinned() {
        let find = call(
            "find",
            json!({ "order": 17, "limit": 1 }),
            json!({ "carrier": "Night Post", "hub": "Leeds" }),
        );
        let track = call("track", json!({ "parcel": "p-9" }), json!({ "days": 3 }));
        let transcript = Transcript {
            prompt: "Where is order 17?",
            answer: "Order 17 is with Night Post, 3 days away.",
            tool_calls: vec![&find, &track, &find],
            ..Transcript::default()
        };
        let suggested = suggest(&transcript, false);
        let expected = json!({
            "tool_constraints": { "required_tools": ["find", "track"], "no_tool_errors": true },
            "tool_sequence": ["find", "track"],
            "tool_input_assertions": [{ "tool": "find", "type": "jsonpath", "path": "$.order", "equals": 17 }],
            "response_assertions": [{ "type": "number", "value": 3 }, { "type": "contains", "value": "Night Post" }],
        });
        assert_eq!(suggested["eval"], expected);
        assert_eq!(suggested["extract"][0]["name"], "days");
        assert!(holds(&suggested["eval"], &transcript));
        let for_rows = suggest(&transcript, true);
        assert!(
            for_rows["eval"]
                .as_object()
                .unwrap()
                .keys()
                .eq(["tool_constraints", "tool_sequence"])
        );
    }

    #[test]
    fn a_json_answer_is_held_to_its_keys() {
        let transcript = Transcript {
            answer: r#"{"due date": null}"#,
            ..Transcript::default()
        };
        let expected = json!([{ "type": "is_json" }, { "type": "jsonpath_exists", "path": r#"$["due date"]"# }]);
        assert_eq!(
            suggest(&transcript, false)["eval"],
            json!({ "response_assertions": expected })
        );
    }
}
