use evalfarm_checks::Checks;
use evalfarm_evalfile::spec::Spec;
use evalfarm_model::result::Grade;
use evalfarm_model::trace::{Ending, Transcript};
use serde_json::json;
use serde_json::value::RawValue;

use crate::{Project, call};

fn checks(eval: &str) -> Checks {
    let servers = "[{id: shop, command: x}, {id: mail, command: y}]";
    Project::scenario(&format!(
        "prompt: p, mcp_servers: {servers}, eval: {{{eval}}}"
    ))
    .tasks()
    .remove(0)
    .checks
}

fn grade(checks: &Checks, answer: &str) -> Grade {
    checks
        .grade(
            &Transcript {
                answer,
                ..Transcript::default()
            },
            None,
        )
        .unwrap()
}

#[test]
fn response_checks_pass_and_fail() {
    for (check, passing, failing) in [
        ("contains, value: été", "Un ÉTÉ chaud", "ete"),
        (
            "contains, value: Paris, case_sensitive: true",
            "in Paris",
            "in paris",
        ),
        (
            "contains, value: 5 cafés",
            "5\u{202f}cafe\u{301}s",
            "5cafés",
        ),
        ("contains, value: 1.50", "EUR 1.50", "EUR 1.5"),
        ("not-contains, value: error", "fine", "An Error"),
        ("starts_with, value: found", "\n Found it", "Not found"),
        ("ends_with, value: items", "3 items\n", "items: 3"),
        ("equals, value: 42", " 42\n", "42."),
        ("regex, pattern: 'eur \\d+$'", "It is EUR 8\n", "EUR eight"),
        (
            "jsonpath, path: n, equals: 10",
            r#"{"n": 10.0}"#,
            r#"{"n": "10"}"#,
        ),
        (
            "jsonpath, path: '$[*]', equals: '10'",
            r#"[1, "10"]"#,
            "[10]",
        ),
        (
            "jsonpath, path: n, equals: null",
            r#"{"n": null}"#,
            r#"{"n": 0}"#,
        ),
        (
            "jsonpath, path: n, equals: 9007199254740993",
            r#"{"n":9007199254740993}"#,
            r#"{"n":9007199254740992}"#,
        ),
        ("jsonpath_exists, path: $.n", r#"{"n": null}"#, "{}"),
        ("jsonpath_not_exists, path: $.n", "{}", "not JSON"),
        ("is-json", "[1]", "```json\n[1]\n```"),
        (
            "json_schema, schema: {type: object, required: [n]}",
            r#"{"n": 1}"#,
            "{}",
        ),
        ("length_min, value: '3'", "ééé", "éé"),
        ("length_max, value: 3", "ééé", "four"),
    ] {
        let checks = checks(&format!("response_assertions: [{{type: {check}}}]"));
        assert!(grade(&checks, passing).passed(), "{check} on {passing}");
        assert!(!grade(&checks, failing).passed(), "{check} on {failing}");
    }
}

#[test]
fn tool_checks_pass_and_fail() {
    let mut calls = [
        call("shop", "find", r#"{"q":"Lamp","limit":10}"#, "none"),
        call("mail", "send", "{}", "mailbox full"),
        call("shop", "find", r#"{"q":"Café"}"#, "one hit"),
    ];
    calls[1].is_error = true;
    calls[2].structured = Some(RawValue::from_string(r#"{"hits":[7]}"#.into()).unwrap());
    let transcript = Transcript {
        tool_calls: calls.iter().collect(),
        ..Transcript::default()
    };
    for (template, passing, failing) in [
        ("tool_constraints: {required_tools: [@]}", "send", "Send"),
        ("tool_constraints: {required_tools: [@]}", "x|find", "x|ind"),
        (
            "tool_constraints: {required_tools: [@]}",
            "mail:send",
            "shop:send",
        ),
        (
            "tool_constraints: {forbidden_tools: [@]}",
            "mail:find",
            "Client:find",
        ),
        ("tool_constraints: {no_tool_errors: @}", "false", "true"),
        ("tool_constraints: {max_calls: @}", "3", "2"),
        ("tool_sequence: [@]", "find, find", "send, send"),
        (
            "tool_sequence: {allow: [[x], [@]]}",
            "find, send, find",
            "find, send",
        ),
        (
            "tool_input_assertions: [{type: contains, tool: find, value: @}]",
            "CAFÉ",
            "chair",
        ),
        (
            "tool_input_assertions: [{type: contains, tool: @, value: q}]",
            "find",
            "never",
        ),
        (
            "tool_input_assertions: [{type: regex, tool: find, pattern: @}]",
            "Lamp",
            "lamp",
        ),
        (
            "tool_input_assertions: [{type: jsonpath, tool: find, path: limit, equals: @}]",
            "10",
            "'10'",
        ),
        (
            "tool_output_assertions: [{type: contains, tool: find, value: @}]",
            "one hit",
            "mailbox",
        ),
        (
            "tool_output_assertions: [{type: jsonpath, tool: find, path: hits.length, equals: @}]",
            "1",
            "2",
        ),
    ] {
        let passes = |value| {
            checks(&template.replace('@', value))
                .grade(&transcript, None)
                .unwrap()
                .passed()
        };
        assert!(passes(passing), "{template} with {passing}");
        assert!(!passes(failing), "{template} with {failing}");
    }
}

#[test]
fn a_result_shows_the_part_of_a_long_answer_that_matters() {
    let checks = checks(
        "response_assertions: [{type: not_contains, value: sorry, weight: 3}, {type: regex, value: é}]",
    );
    let grade = grade(&checks, &format!("{0} Sorry {0}", "é".repeat(5000)));
    let result = &grade.checks[0];
    assert_eq!(
        (&*result.kind, &*result.expected),
        ("response_not_contains", "answer does not contain \"sorry\"")
    );
    assert!(
        result.actual.contains("Sorry") && result.actual.chars().count() <= 300,
        "{}",
        result.actual
    );
    assert_eq!(grade.score(), 0.25);
}

const RUNAWAY: &str = r"'^(?!(a|aa|(?=a)a)+\1b)'";

#[test]
fn a_check_that_cannot_be_decided_is_no_failure() {
    let many = "a".repeat(60);
    for (check, answer) in [
        (format!("regex, pattern: {RUNAWAY}"), many.clone()),
        (
            format!("json_schema, schema: {{pattern: {RUNAWAY}}}"),
            format!("\"{many}\""),
        ),
        (
            "jsonpath_exists, path: $".to_owned(),
            "[".repeat(200) + &"]".repeat(200),
        ),
    ] {
        let checks = checks(&format!(
            "response_assertions: [{{label: hard, type: {check}}}]"
        ));
        let transcript = Transcript {
            answer: &answer,
            ..Transcript::default()
        };
        assert!(
            checks.may_be_slow(&transcript) || check.starts_with("jsonpath"),
            "{check}"
        );
        assert_eq!(
            checks.grade(&transcript, None).expect_err(&check).label,
            "hard"
        );
    }
}

#[test]
fn an_answer_that_was_cut_off_fails_even_if_a_check_cannot_be_decided() {
    let checks = checks(&format!(
        "response_assertions: [{{type: regex, pattern: {RUNAWAY}}}]"
    ));
    let transcript = Transcript {
        answer: &"a".repeat(60),
        ending: Ending::Truncated,
        ..Transcript::default()
    };
    assert!(!checks.grade(&transcript, None).unwrap().passed());
}

#[test]
fn an_extract_over_its_budget_says_so_and_changes_no_verdict() {
    let task = Project::scenario(&format!(
        "prompt: p, extract: [{{name: n, regex: {RUNAWAY}}}]"
    ))
    .tasks()
    .remove(0);
    let grade = grade(&task.checks, &"a".repeat(60));
    assert!(
        grade.passed()
            && grade.extracted["n"]
                .as_str()
                .unwrap()
                .starts_with("(not extracted"),
        "{grade:?}"
    );
}

#[test]
fn lookaheads_for_several_words_are_decided_on_a_long_answer() {
    let filler = "Some words. ".repeat(9000);
    for pattern in ["(?=.*total)(?=.*EUR)", r"(?=.*\btotal\b)(?=.*EUR)"] {
        let checks = checks(&format!(
            "response_assertions: [{{type: regex, pattern: '{pattern}'}}]"
        ));
        assert!(grade(&checks, &format!("{filler}\nThe total is 8 EUR")).passed());
        assert!(grade(&checks, &format!("{filler} The total is 8 EUR")).passed());
        assert!(!grade(&checks, &format!("The total? {filler}")).passed());
    }
}

#[test]
fn ordinary_checks_on_a_short_answer_are_not_taken_for_slow() {
    let checks = checks(
        r"response_assertions: [{type: regex, value: '\d{2} (cm|in)'}, {type: number, value: 1}]",
    );
    assert!(!checks.may_be_slow(&Transcript {
        answer: "12 cm",
        ..Transcript::default()
    }));
    assert!(checks.may_be_slow(&Transcript {
        answer: &"a".repeat(100_000),
        ..Transcript::default()
    }));
}

#[test]
fn an_error_is_an_output_only_where_one_is_expected() {
    for (is_error, expect_error) in [(false, false), (false, true), (true, false), (true, true)] {
        let mut made = call("shop", "get", "{}", "no order 17");
        made.id = "get {}".into();
        made.is_error = is_error;
        let transcript = Transcript {
            tool_calls: vec![&made],
            state: vec![&made],
            ..Transcript::default()
        };
        for key in ["tool_output_assertions", "state_assertions"] {
            let check = format!(
                "{key}: [{{tool: get, type: contains, value: order 17, expect_error: {expect_error}}}]"
            );
            assert_eq!(
                checks(&check).grade(&transcript, None).unwrap().passed(),
                is_error == expect_error,
                "{check}"
            );
        }
    }
    Project::scenario(
        "prompt: p, eval: {response_assertions: [{type: is_json, expect_error: true}]}",
    )
    .fails_with("`expect_error` does not apply");
}

#[test]
fn checks_that_gained_a_key_keep_their_stored_form() {
    let checks = checks(
        "tool_output_assertions: [{tool: t, type: jsonpath, path: a, equals: 1}],
         state_assertions: [{tool: t, type: is_json}]",
    );
    let expected = json!([
        {"tools": {"output": {"tool": "t", "rule": {"path_equals": {"path": "a", "value": 1}}}}},
        {"state": {"call": {"tool": "t", "arguments": {}}, "rule": "is_json"}},
    ]);
    assert_eq!(
        json!(
            checks
                .list
                .iter()
                .map(|check| &check.rule)
                .collect::<Vec<_>>()
        ),
        expected
    );
}

#[test]
fn an_ending_without_an_answer_is_the_first_failure() {
    for (ending, kind) in [
        (Ending::TurnLimit, "turn_limit"),
        (Ending::Timeout, "timeout"),
        (Ending::Refusal, "refusal"),
        (Ending::Truncated, "truncated"),
        (Ending::ContextOverflow, "context_overflow"),
    ] {
        let transcript = Transcript {
            answer: "1",
            ending,
            ..Transcript::default()
        };
        let grade = checks("response_assertions: [{type: is_json}]")
            .grade(&transcript, None)
            .unwrap();
        let results: Vec<_> = grade
            .checks
            .iter()
            .map(|check| (&*check.kind, check.passed))
            .collect();
        assert_eq!(results, [(kind, false), ("response_is_json", true)]);
    }
}

#[test]
fn extracted_values_are_typed() {
    let extract = r"[{name: named, regex: '(EUR) (?<value>[\d.]+)'}, {name: group, regex: 'paid=(\w+)'},
      {name: whole, regex: '0\d+'}, {name: absent, from: final_text, regex: eur}]";
    let task = Project::scenario(&format!("prompt: p, extract: {extract}"))
        .tasks()
        .remove(0);
    let grade = grade(&task.checks, "order 007, EUR 12.5 paid=true");
    assert!(grade.passed());
    assert_eq!(
        json!(grade.extracted),
        json!({"named": 12.5, "group": true, "whole": "007", "absent": null})
    );
}

#[test]
fn the_hash_follows_the_rules_alone_and_never_drifts() {
    let hash = |check: &str| {
        checks(&format!(
            "response_assertions: [{{type: contains, {check}}}]"
        ))
        .hash()
    };
    assert_eq!(hash("value: a"), "9c819e6ea32ea788");
    assert_eq!(hash("value: a"), hash("value: a, label: renamed"));
    assert_ne!(hash("value: a"), hash("value: b"));
    assert_ne!(hash("value: a"), hash("value: a, weight: 2"));
}

#[test]
fn a_spec_survives_being_stored() {
    let eval = "{tool_constraints: {no_tool_errors: true}, agent_context: {include_prompt: true},
      response_assertions: [{type: jsonpath, path: a, equals: null}, {type: relevance}]}";
    let spec = Project::scenario(&format!("prompt: p, eval: {eval}"))
        .load()
        .0
        .spec;
    assert_eq!(
        serde_json::from_str::<Spec>(&serde_json::to_string(&spec).unwrap()).unwrap(),
        spec
    );
}
