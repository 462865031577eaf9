//! Ways of writing the same text that must not change a verdict.

use evalfarm_checks::Checks;
use evalfarm_evalfile::load::load_checks;
use evalfarm_model::trace::{ToolCall, Transcript};
use proptest::prelude::*;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::{Project, call, passes, seeded};

fn on_answer(kind: &str, value: &str) -> Checks {
    load_checks(&json!({"response_assertions": [{"type": kind, "value": value}]}).to_string())
        .unwrap()
}

#[test]
fn typographic_punctuation_matches_its_plain_form_in_both_directions() {
    for (plain, typographic) in [
        ("can't find", "can’t find"),
        (r#"a "lamp""#, "a “lamp”"),
        ("3-5 days", "3–5\u{a0}days"),
        ("e-mail - now", "e‑mail — now"),
        ("wait... ok", "wait… ok"),
    ] {
        for (value, answer) in [(plain, typographic), (typographic, plain)] {
            for kind in ["contains", "equals", "starts_with", "ends_with"] {
                assert!(passes(&on_answer(kind, value), answer), "{kind} {value}");
            }
            assert!(
                !passes(&on_answer("not_contains", value), answer),
                "{value}"
            );
            let pattern = value.replace('.', r"\.");
            assert!(
                passes(&on_answer("regex", &format!("^{pattern}$")), answer),
                "{pattern}"
            );
            assert!(
                !passes(&on_answer("regex", &format!("^(?!.*{pattern})")), answer),
                "{pattern}"
            );
        }
    }
    assert!(passes(&on_answer("regex", r"^[a-z']+ \d–\d$"), "it’s 3-5"));
    assert!(passes(&on_answer("regex", "café"), "cafe\u{301}"));
}

#[test]
fn a_check_on_the_punctuation_itself_is_exact() {
    for (kind, value) in [
        ("not_contains", "—"),
        ("regex", "^[^—]*$"),
        ("regex", "^(?!.*—)"),
        ("regex", r"^(?!.*l\u2014k)"),
    ] {
        assert!(passes(&on_answer(kind, value), "well-known"), "{value}");
        assert!(!passes(&on_answer(kind, value), "well—known"), "{value}");
    }
}

#[test]
fn a_check_may_be_written_for_the_values_or_for_the_json() {
    let answer = r#"{"city": "Z\u00fcrich", "note": "say \"hi\"\nDROP it", "path": "C:\\temp\/a"}"#;
    for (kind, value, expected) in [
        ("contains", "Zürich", true),
        ("contains", r#""city": "Z\u00FCrich""#, true),
        ("contains", r#"say "hi""#, true),
        ("contains", r#"say \"hi\""#, true),
        ("contains", r"C:\temp/a", true),
        ("contains", "u00fc", false),
        ("contains", "ndrop", false),
        ("not_contains", "zürich", false),
        ("regex", r#""city": "Zü[^"]*""#, true),
        ("regex", r"\bDROP\b", true),
        ("regex", r"^(?!.*\bDROP\b)", false),
        ("regex", r"^(?!.*secret).*$", true),
    ] {
        assert_eq!(
            passes(&on_answer(kind, value), answer),
            expected,
            "{kind} {value}"
        );
    }
}

/// `text` as a JSON string, in which the characters that `picks` chooses are escaped by their number.
fn escaped(text: &str, picks: &[bool]) -> String {
    let spell = |(c, by_number): (char, &bool)| match c {
        _ if *by_number => c
            .encode_utf16(&mut [0; 2])
            .iter()
            .map(|unit| format!(r"\u{unit:04X}"))
            .collect(),
        '/' if picks[0] => r"\/".to_owned(),
        _ => {
            let quoted = json!(c).to_string();
            quoted[1..quoted.len() - 1].to_owned()
        }
    };
    format!(
        "\"{}\"",
        text.chars()
            .zip(picks.iter().cycle())
            .map(spell)
            .collect::<String>()
    )
}

/// What the checks and the judge make of a job that has `json` wherever JSON can be.
fn outcome(checks: &Checks, json: &str) -> (Vec<bool>, Value, String) {
    let as_text = ToolCall {
        id: "text {}".into(),
        ..call("s", "text", json, json)
    };
    let structured = Some(RawValue::from_string(json.into()).unwrap());
    let as_structure = ToolCall {
        structured,
        ..call("s", "structure", "{}", "")
    };
    let in_string = call("s", "nested", "{}", &json!({"result": json}).to_string());
    let tool_calls = vec![&as_text, &as_structure, &in_string];
    let transcript = Transcript {
        answer: json,
        tool_calls,
        state: vec![&as_text],
        ..Transcript::default()
    };
    let grade = checks.grade(&transcript, None).unwrap();
    let verdicts = grade.checks.iter().map(|check| check.passed).collect();
    (
        verdicts,
        grade.extracted.into(),
        checks.judge_request(&transcript).unwrap().prompt,
    )
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_verdict_is_the_same_however_the_json_was_escaped(
        before in "[aü4 ’/\"\\\\\n😀]{0,4}",
        wanted in "[aü][aü4’/\"\\\\\n😀]{0,3}[aü]",
        other in "[aün4u\"\\\\]{1,2}",
        picks in prop::collection::vec(any::<bool>(), 1..6),
    ) {
        let text = format!("{before}{wanted}");
        let contains = |tool| json!({"tool": tool, "type": "contains", "value": wanted});
        let eval = json!({
            "tool_input_assertions": [contains("text")],
            "tool_output_assertions": [contains("text"), contains("structure"), contains("nested")],
            "state_assertions": [contains("text")],
            "response_assertions": [
                {"type": "contains", "value": wanted},
                {"type": "not_contains", "value": other},
                {"type": "ends_with", "value": format!("{other}\"}}")},
                {"type": "regex", "pattern": format!("{}.", other.replace('\\', r"\\"))},
                {"type": "regex", "pattern": format!("^(?!.*{})", other.replace('\\', r"\\"))},
                {"type": "number", "value": 4},
                {"type": "length_max", "value": 16},
                {"type": "relevance"},
            ],
            "agent_context": {"include_tool_inputs": true, "include_tool_outputs": true},
        });
        let scenario = format!(r#"prompt: p, eval: {eval}, extract: [{{name: all, regex: ".+"}}]"#);
        let checks = Project::scenario(&scenario).tasks().remove(0).checks;
        let plainly = outcome(&checks, &json!({"k": text}).to_string());
        prop_assert_eq!(&plainly.0[..6], [true; 6]);
        prop_assert_eq!(outcome(&checks, &format!(r#"{{"k":{}}}"#, escaped(&text, &picks))), plainly);
    }
}
