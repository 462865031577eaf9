//! No argument is ignored, and no answer is partial.

use serde_json::{Value, json};

use super::{MODEL, each};
use crate::support::{Editor, Farm, Project, http};

on_both_sizes!(
    lists_go_by_tags_and_one_version_is_never_taken_for_all,
    answers_cover_every_run_or_are_errors
);

/// A value of the schema's type that is not blank.
fn example(schema: &Value) -> Value {
    match schema["type"].as_str().unwrap() {
        "string" => json!("x"),
        "boolean" => json!(true),
        "array" => json!([1]),
        _ => json!(1),
    }
}

#[test]
fn every_action_refuses_each_argument_that_it_does_not_use() {
    let project = Project::local();
    let mut editor = Editor::over_stdio(&project);
    let mut refusals = 0;
    for tool in editor.request("listTools", json!({}))["tools"]
        .as_array()
        .unwrap()
    {
        let name = tool["name"].as_str().unwrap();
        let arguments = tool["inputSchema"]["properties"].as_object().unwrap();
        let signatures = tool["description"]
            .as_str()
            .unwrap()
            .lines()
            .filter_map(|line| line.split_once('('));
        for (action, rest) in signatures.filter(|(action, _)| !action.contains(' ')) {
            assert!(
                arguments["action"]["enum"]
                    .as_array()
                    .unwrap()
                    .contains(&action.into())
            );
            let used: Vec<_> = rest
                .split(')')
                .next()
                .unwrap()
                .split([',', ' ', '?'])
                .chain(["action"])
                .collect();
            for (argument, schema) in arguments
                .iter()
                .filter(|(argument, _)| !used.contains(&argument.as_str()))
            {
                let words = format!("{action} does not take `{argument}`");
                editor.refused(
                    name,
                    json!({ "action": action, argument: example(schema) }),
                    &words,
                );
                refusals += 1;
            }
        }
    }
    assert!(refusals > 250, "{refusals}");
    let padded =
        json!({ "action": "list_prompts", "name": "", "cases": [], "version": null, "tags": null });
    assert_eq!(editor.call("eval_suite", padded)["total"], 0);
}

#[test]
fn an_argument_that_another_would_override_is_refused() {
    let project = Project::local();
    let mut editor = Editor::over_stdio(&project);
    let checking = |assertion: Value| json!({ "output": "a", "assertions": [assertion] });
    let beside_is_json =
        |key: &str| json!({ "output": "a", "assertions": [{ "type": "is-json" }], key: MODEL });
    for (tool, arguments, unused) in [
        ("eval_assert", beside_is_json("expected"), "expected"),
        ("eval_assert", beside_is_json("input"), "input"),
        (
            "eval_assert",
            beside_is_json("grader_provider"),
            "grader_provider",
        ),
        (
            "eval_assert",
            checking(json!({ "type": "is-json", "value": "{}" })),
            "value",
        ),
        (
            "eval_assert",
            checking(json!({ "type": "is-json", "case_sensitive": false })),
            "case_sensitive",
        ),
        (
            "eval_assert",
            checking(json!({ "type": "contains", "value": "a", "threshold": 0.5 })),
            "threshold",
        ),
        (
            "eval_results",
            json!({ "action": "conversation", "run_id": 1, "job": 0, "agent": "a" }),
            "agent",
        ),
        (
            "eval_results",
            json!({ "action": "context", "run_id": 1, "job": 0, "case_id": "a" }),
            "case_id",
        ),
        (
            "eval_results",
            json!({ "action": "compare", "run_id": 1, "run_ids": [2, 3] }),
            "run_id",
        ),
        (
            "eval_assist",
            json!({ "action": "suggest_checks", "run_id": 1, "job": 0, "agent": "a" }),
            "agent",
        ),
        (
            "eval_launch",
            json!({ "action": "validate", "config": "{}", "judge": MODEL }),
            "judge",
        ),
        (
            "eval_launch",
            json!({ "action": "cancel", "run_id": 1, "wait_seconds": 5 }),
            "wait_seconds",
        ),
        (
            "eval_library",
            json!({ "action": "draft", "content": "{id: a, prompt: b}", "name": "c" }),
            "name",
        ),
    ] {
        editor.refused(tool, arguments, &format!("`{unused}`"));
    }
    let arguments = json!({ "prompt": "a", "test_input": "b", "model": MODEL });
    let filled = editor.request(
        "getPrompt",
        json!({ "name": "quick-eval", "arguments": arguments }),
    );
    assert!(filled["thrown"].as_str().unwrap().contains("`model`"));
}

fn lists_go_by_tags_and_one_version_is_never_taken_for_all(project: &Project) {
    let mut editor = Editor::over_stdio(project);
    for (name, tags) in [
        ("a", vec!["x"]),
        ("b", vec!["x", "y"]),
        ("c", vec!["y"]),
        ("d", vec!["y", "x"]),
    ] {
        editor.call(
            "eval_suite",
            json!({ "action": "save_prompt", "name": name, "content": "Hi", "tags": tags }),
        );
        let cases = json!([{ "vars": { "word": "hi" } }]);
        editor.call(
            "eval_suite",
            json!({ "action": "save_dataset", "name": name, "cases": cases, "tags": tags }),
        );
    }
    for kind in ["prompt", "dataset"] {
        let deletion = json!({ "action": format!("delete_{kind}"), "name": "d", "version": 1 });
        editor.refused("eval_suite", deletion, "`version`");
        let listing = json!({ "action": format!("list_{kind}s"), "tags": ["x", "y"], "offset": 1 });
        let listed = editor.call("eval_suite", listing);
        assert_eq!(
            [&listed["total"], &each(&listed[format!("{kind}s")], "name")],
            [&json!(2), &json!(["d"])]
        );
        assert_eq!(project.json(&format!("{kind}s list --tag x"))["total"], 3);
    }
}

#[test]
fn the_json_api_ignores_no_field() {
    let farm = Farm::start();
    let call = |name: &str, body: Value| {
        http(|client| {
            client
                .post(format!("{}/api/{name}", farm.url(0)))
                .json(&body)
        })
    };
    assert_eq!(
        call("SavePrompt", json!({ "name": "p", "content": "Hi" }))
            .unwrap()
            .0,
        200
    );
    for (name, body, words) in [
        (
            "DeletePrompt",
            json!({ "name": "p", "version": 1 }),
            "version",
        ),
        (
            "DeleteDataset",
            json!({ "name": "p", "version": 1 }),
            "version",
        ),
        (
            "DeletePrompt",
            json!({ "name": "p", "versoin": 1 }),
            "versoin",
        ),
        (
            "DeletePrompt?version=1",
            json!({ "name": "p" }),
            "none in the URL",
        ),
        ("SubmitRun", json!({ "options": { "dry": true } }), "dry"),
    ] {
        let (status, reply) = call(name, body).unwrap();
        assert!(status == 400 && reply.contains(words), "{name}: {reply}");
    }
    assert_eq!(call("GetPrompt", json!({ "name": "p" })).unwrap().0, 200);
}

fn answers_cover_every_run_or_are_errors(project: &Project) {
    let mut editor = Editor::over_stdio(project);
    let cases: Value = (0..12)
        .map(|number| json!({ "vars": { "number": number } }))
        .collect();
    for word in ["yes", "no", "yes", "yes", "yes", "yes"] {
        let run = json!({
            "prompt": format!("SAY {word}\nParcel {{{{number}}}}"), "cases": cases, "providers": [MODEL],
            "assertions": [{ "type": "starts-with", "value": "yes" }],
        });
        editor.call("eval_run", run);
    }
    let found = editor.call(
        "eval_results",
        json!({ "action": "search", "query": "parcel", "limit": 100 }),
    );
    let mut runs = each(&found["hits"], "run_id").as_array().unwrap().clone();
    runs.dedup();
    assert_eq!(
        (json!(runs), &found["unindexed_runs"]),
        (json!([6, 5, 4, 3, 2, 1]), &json!(0))
    );
    editor.refused(
        "eval_results",
        json!({ "action": "search", "query": "parcel", "offset": 190 }),
        "narrow",
    );

    let compared = editor.call(
        "eval_analyze",
        json!({ "action": "compare_runs", "run_ids": [1, 2, 3] }),
    );
    assert_eq!(
        compared["scoreChanges"][MODEL],
        "+0.00 (1.00 -> 0.00 -> 1.00)"
    );
    assert_eq!(
        compared["regressions"],
        json!([format!("{MODEL} in run_2: -1.00 (1.00 -> 0.00)")])
    );
    assert_eq!(
        compared["verdicts"],
        json!({ "run_2": "regression", "run_3": "no_regression" })
    );
    assert_eq!(compared["verdict"], "regression");

    editor.refused(
        "eval_results",
        json!({ "action": "aggregate", "run_ids": [1, 99] }),
        "no run 99",
    );
    editor.refused(
        "eval_results",
        json!({ "action": "aggregate", "run_ids": [1], "tag": "other" }),
        "run 1",
    );
    let series = editor.call(
        "eval_results",
        json!({ "action": "aggregate", "run_ids": [1, 2] }),
    )["series"]
        .take();
    assert_eq!(each(&series, "pass_rate"), json!([0.5]));
}
