//! mcp-prompt-lab's interface, and saved prompts and datasets.

use serde_json::{Value, json};

use super::{MODEL, each};
use crate::support::{Editor, Output, Process, Project};

on_both_sizes!(
    a_prompt_is_saved_tested_mended_and_compared,
    only_one_of_many_updates_of_a_prompt_wins,
    datasets_are_kept_listed_and_deleted
);

const OTHER: &str = "anthropic:scripted-careful";

fn a_prompt_is_saved_tested_mended_and_compared(project: &Project) {
    let mut editor = Editor::over_stdio(project);
    let save = |content, checksum: &Value| json!({ "action": "save_prompt", "name": "shelving", "content": content, "checksum": checksum });
    let first = editor.call("eval_suite", save("SAY {{note}}", &Value::Null));
    assert_eq!(
        [&first["action"], &first["variables"], &first["version"]],
        [&json!("created"), &json!(["note"]), &json!(1)]
    );

    let case = |about, value| json!({ "description": about, "expected": "", "vars": [{ "name": "note", "value": value }] });
    let written = json!({ "cases": [case("plain", r#"{"shelf": 4}"#), case("vague", "somewhere"), case("shouted", "TOP")] });
    let description = format!("Finds a shelf.\nSAY {written}");
    let generate = json!({ "action": "generate_dataset", "name": "notes", "prompt_description": description, "provider": MODEL });
    let generated = editor.call("eval_suite", generate);
    assert_eq!(
        [&generated["caseCount"], &generated["writtenByModel"]],
        [&json!(3), &json!(MODEL)]
    );

    let run = json!({
        "prompt_name": "shelving", "dataset_name": "notes", "providers": [MODEL, OTHER], "grader_provider": MODEL,
        "assertions": [{ "type": "starts-with", "value": "{" }, { "type": "llm-rubric", "value": "Names a \"shelf\"", "weight": 3 }],
    });
    let before = editor.call("eval_run", run.clone());
    assert_eq!([&before["runId"], &before["totalCases"]], [1, 3]);
    assert_eq!(before["passRate"], json!({ MODEL: 0.3333, OTHER: 0.3333 }));
    assert!(
        before["totalTokens"][MODEL].as_u64().unwrap() > 0
            && before["avgLatencyMs"][OTHER].is_u64()
    );
    assert_eq!(each(&before["topFailures"], "caseIndex"), json!([1, 1, 2]));
    let failure = &before["topFailures"][1];
    assert_eq!(
        [
            &failure["description"],
            &failure["provider"],
            &failure["output"]
        ],
        ["vague", OTHER, "somewhere"]
    );
    assert!(
        failure["failedAssertions"][0]
            .as_str()
            .unwrap()
            .starts_with("starts-with: ")
    );
    let page = json!({ "action": "get_run", "run_id": 1, "only_failed": true, "provider": MODEL, "limit": 1, "offset": 1 });
    assert_eq!(
        each(&editor.call("eval_analyze", page)["results"], "output"),
        json!(["TOP"])
    );

    let mended = "SAY {\"shelf\": null}\n{{note}}";
    editor.refused(
        "eval_suite",
        save(mended, &Value::Null),
        first["checksum"].as_str().unwrap(),
    );
    assert_eq!(
        editor.call("eval_suite", save(mended, &first["checksum"]))["version"],
        2
    );
    assert_eq!(editor.call("eval_run", run.clone())["avgScore"][MODEL], 1.0);

    let compared = editor.call(
        "eval_analyze",
        json!({ "action": "compare_runs", "run_ids": [1, 2] }),
    );
    assert_eq!(compared["scoreChanges"][OTHER], "+0.67 (0.33 -> 1.00)");
    assert_eq!(
        [
            &compared["runs"],
            &compared["regressions"],
            &compared["improvements"]
        ],
        [&json!(["run_1", "run_2"]), &json!([]), &json!(2)]
    );

    let listed = editor.call(
        "eval_analyze",
        json!({ "action": "list_runs", "prompt_name": "shelving" }),
    );
    assert_eq!(each(&listed["runs"], "runId"), json!([2, 1]));
    let newest = editor.call(
        "eval_suite",
        json!({ "action": "get_prompt", "name": "shelving" }),
    );
    editor.call(
        "eval_suite",
        save("SAY a shelf\n{{note}}", &newest["checksum"]),
    );
    editor.call("eval_run", run);
    let compared = editor.call(
        "eval_analyze",
        json!({ "action": "compare_runs", "run_ids": [2, 3] }),
    );
    assert_eq!(
        compared["regressions"][0],
        format!("{MODEL}: -0.25 (1.00 -> 0.75)")
    );
    let trends = editor.call(
        "eval_analyze",
        json!({ "action": "trends", "prompt_name": "shelving" }),
    );
    assert_eq!(
        each(&trends["trends"], "avg_score"),
        json!([0.3333, 1.0, 0.75])
    );

    let mut resource = |uri: &str| {
        let read = editor.request(
            "readResource",
            json!({ "uri": format!("prompt-lab://{uri}") }),
        );
        serde_json::from_str::<Value>(read["contents"][0]["text"].as_str().unwrap()).unwrap()
    };
    assert_eq!(
        resource("prompts"),
        json!([{ "name": "shelving", "version": 3, "variableCount": 1, "tags": [] }])
    );
    assert_eq!(
        [
            &resource("datasets")[0]["caseCount"],
            &resource("runs/2")["runId"]
        ],
        [3, 2]
    );
    editor.call(
        "eval_analyze",
        json!({ "action": "delete_run", "run_id": 2 }),
    );
    let template = json!({ "type": "ref/resource", "uri": "prompt-lab://runs/{runId}" });
    let completed = editor.request(
        "complete",
        json!({ "ref": template, "argument": { "name": "runId", "value": "" } }),
    );
    assert_eq!(completed["completion"]["values"], json!(["3", "1"]));
}

fn only_one_of_many_updates_of_a_prompt_wins(project: &Project) {
    let mut editors = [Editor::over_stdio(project), Editor::over_stdio(project)];
    let save = |content: String, checksum: &Value| json!({ "action": "save_prompt", "name": "p", "content": content, "checksum": checksum });
    editors[1].call("eval_suite", json!({ "action": "list_prompts" }));
    let mut checksum = Value::Null;
    for version in 1..=5 {
        let calls: Vec<_> = (0..8)
            .map(|n| editors[n % 2].begin("eval_suite", save(format!("{version}/{n}"), &checksum)))
            .collect();
        let replies = calls
            .iter()
            .enumerate()
            .map(|(n, &id)| (n, editors[n % 2].reply(id)));
        let (won, lost): (Vec<_>, Vec<_>) =
            replies.partition(|(_, reply)| reply["status"] == "success");
        let [(winner, reply)] = &won[..] else {
            panic!("{won:?}")
        };
        checksum = reply["data"]["checksum"].clone();
        assert!(
            lost.iter()
                .all(|(_, reply)| reply.to_string().contains(checksum.as_str().unwrap())),
            "{lost:?}"
        );
        let stored = editors[0].call("eval_suite", json!({ "action": "get_prompt", "name": "p" }));
        assert_eq!(
            [&stored["version"], &stored["content"]],
            [&json!(version), &json!(format!("{version}/{winner}"))]
        );
    }
}

#[test]
fn texts_and_inline_cases_need_nothing_saved() {
    let project = Project::local();
    let mut editor = Editor::over_stdio(&project);
    assert_eq!(
        editor.request("listTools", json!({}))["tools"]
            .as_array()
            .unwrap()
            .len(),
        8
    );
    assert!(
        !project.path("home").exists(),
        "the history was opened before any call needed it"
    );

    let assertions = json!([
        { "type": "is-json" }, { "type": "regex", "value": "\"due\":\\s*\\d+" }, { "type": "length-max", "value": "40" },
        { "type": "contains", "value": "DUE", "weight": 3 },
    ]);
    let checked = editor.call(
        "eval_assert",
        json!({ "output": r#"{"due": 14}"#, "assertions": assertions }),
    );
    assert_eq!(
        [&checked["pass"], &checked["score"]],
        [&json!(false), &json!(0.5)]
    );
    assert_eq!(
        each(&checked["results"], "pass"),
        json!([true, true, true, false])
    );
    let mut graded = json!({
        "output": "Due on Monday", "expected": "Monday", "input": "When?",
        "assertions": [{ "type": "factuality" }, { "type": "relevance" }, { "type": "llm-rubric", "value": "Says \"please\"" }],
    });
    editor.refused("eval_assert", graded.clone(), "grader_provider");
    assert_eq!(project.sim.stats().model_calls, 0);
    graded["grader_provider"] = MODEL.into();
    assert_eq!(
        each(&editor.call("eval_assert", graded)["results"], "pass"),
        json!([true, true, false])
    );

    let mut run = json!({
        "prompt": "SAY [{{id}}]",
        "cases": [{ "vars": { "id": "" }, "description": "blank" }, { "vars": { "id": 7 }, "expected": "[7]" }],
        "providers": [MODEL], "grader_provider": MODEL,
        "assertions": [{ "type": "length-min", "value": "3" }, { "type": "similarity", "threshold": 0.8 }],
    });
    let failures = editor.call("eval_run", run.clone())["topFailures"].take();
    assert_eq!(
        [each(&failures, "caseIndex"), each(&failures, "output")],
        [json!([0]), json!(["[]"])]
    );
    let constant = json!({ "prompt": "SAY same", "cases": [{ "vars": {} }, { "vars": {} }], "providers": [MODEL] });
    assert_eq!(editor.call("eval_run", constant)["avgScore"][MODEL], 1.0);

    run["providers"] = json!(["xai:keyless"]);
    editor.refused("eval_run", run.clone(), "XAI_API_KEY");
    run["providers"] = json!(["nobody:m"]);
    editor.refused("eval_run", run, "openrouter");
    editor.refused(
        "eval_suite",
        json!({ "action": "save" }),
        "generate_dataset",
    );

    let arguments =
        json!({ "prompt": "SAY {{word}}", "test_input": "\"quoted\"", "provider": MODEL });
    let message = editor.request(
        "getPrompt",
        json!({ "name": "quick-eval", "arguments": arguments }),
    );
    let call = message["messages"][0]["content"]["text"]
        .as_str()
        .unwrap()
        .lines()
        .nth(2)
        .unwrap();
    assert_eq!(
        editor.call("eval_run", serde_json::from_str(call).unwrap())["passRate"][MODEL],
        1.0
    );
    let arguments =
        json!({ "prompt_description": "Sorts mail", "variable_names": "a, b", "count": "7" });
    let message = editor.request(
        "getPrompt",
        json!({ "name": "generate-tests", "arguments": arguments }),
    );
    assert!(
        message["messages"][0]["content"]["text"]
            .as_str()
            .unwrap()
            .contains(r#""variables":["a","b"],"count":7"#)
    );
}

#[test]
fn a_case_added_at_the_front_leaves_the_others_paired() {
    let project = Project::local();
    let mut editor = Editor::over_stdio(&project);
    let mut cases: Vec<_> = (0..12)
        .map(|n| json!({ "vars": { "n": n }, "description": format!("case {n}") }))
        .collect();
    cases.extend([json!({ "vars": { "n": 0 } }), json!({ "vars": { "n": 0 } })]);
    for word in ["yes", "no"] {
        let run = json!({
            "prompt": format!("SAY {word} {{{{n}}}}"), "cases": cases, "providers": [MODEL, OTHER],
            "assertions": [{ "type": "starts-with", "value": "yes" }],
        });
        editor.call("eval_run", run);
        cases.insert(0, json!({ "vars": { "n": "new" } }));
    }
    let compared = editor.call(
        "eval_results",
        json!({ "action": "compare", "run_ids": [1, 2] }),
    );
    let agent = &compared["comparisons"][0]["agents"][0];
    assert_eq!([&agent["paired_cases"], &agent["added"]["count"]], [14, 1]);
    assert_eq!(agent["verdict"], "regression");
    let page = json!({ "action": "get_run", "run_id": 2, "provider": OTHER, "limit": 3 });
    let results = editor.call("eval_analyze", page)["results"].take();
    assert_eq!(each(&results, "caseIndex"), json!([0, 1, 2]));
    assert_eq!(
        each(&results, "description"),
        json!(["", "case 0", "case 1"])
    );
}

#[test]
fn a_case_that_no_assertion_can_grade_is_unscored() {
    let project = Project::local();
    let mut editor = Editor::over_stdio(&project);
    let run = json!({
        "prompt": "SAY {{day}}", "providers": [MODEL], "grader_provider": MODEL,
        "cases": [{ "vars": { "day": "Friday" } }, { "vars": { "day": "Sunday" }, "expected": "Sunday" }],
        "assertions": [{ "type": "factuality" }],
    });
    let ran = editor.call("eval_run", run);
    assert_eq!([&ran["jobs"]["planned"], &ran["jobs"]["passed"]], [1, 1]);
    assert_eq!(ran["unscoredCases"], json!([0]));
    let results =
        editor.call("eval_analyze", json!({ "action": "get_run", "run_id": 1 }))["results"].take();
    assert_eq!(
        [each(&results, "output"), each(&results, "caseIndex")],
        [json!(["Sunday"]), json!([null])]
    );
}

#[test]
fn an_eval_file_uses_what_the_cli_saved() {
    let project = Project::local();
    project.write("prompt.txt", "SAY {{word}}!");
    project.write(
        "cases.yaml",
        "- {vars: {word: one}, expected: one!}\n- {vars: {word: 2}, expected: '2!'}\n",
    );
    let checksum = project.json("prompts save echo prompt.txt")["checksum"].take();
    project
        .run("datasets save words cases.yaml")
        .exits(0)
        .says("2 cases");
    project.write("prompt.txt", "SAY {{word}}?");
    project
        .run("prompts save echo prompt.txt")
        .exits(2)
        .says(checksum.as_str().unwrap());
    project
        .run(&format!(
            "prompts save echo prompt.txt --checksum {}",
            checksum.as_str().unwrap()
        ))
        .says("version 2");

    let write = |prompt: Value| {
        let eval =
            json!({ "response_assertions": [{ "type": "equals", "value": "{{expected}}" }] });
        project.write_eval(json!({ "id": "echo", "prompt": prompt, "dataset": { "saved": "words" }, "eval": eval }));
    };
    write(json!({ "saved": "echo", "version": 1 }));
    project.run("validate eval.yaml").exits(0).says("2 cases");
    project.run("run eval.yaml").exits(0);
    write(json!({ "saved": "echo" }));
    project.run("run eval.yaml").exits(1);
    write(json!({ "saved": "ecco" }));
    project
        .run("run eval.yaml")
        .exits(2)
        .says("Choose from: echo");
    project.run("prompts delete echo").says("2 versions");
    assert_eq!(project.json("prompts list")["total"], 0);
}

fn datasets_are_kept_listed_and_deleted(project: &Project) {
    let mut editor = Editor::over_stdio(project);
    let named = |action, name| json!({ "action": action, "name": name });
    let cases = json!([{ "vars": { "note": "007" }, "expected": "shelf 7" }]);
    editor.call(
        "eval_suite",
        json!({ "action": "save_dataset", "name": "typed", "cases": cases }),
    );
    let kept = editor.call("eval_suite", named("get_dataset", "typed"));
    assert_eq!(
        [&kept["cases"][0]["vars"], &kept["cases"][0]["expected"]],
        [&cases[0]["vars"], &cases[0]["expected"]]
    );

    let case = json!({ "description": "plain", "expected": "", "vars": [{ "name": "note", "value": "top" }] });
    let mut generate = project.command(&format!(
        "datasets generate written --model {MODEL} --variables note"
    ));
    Output::of(Process::start(
        generate.arg(format!("SAY {}", json!({ "cases": [case] }))),
    ))
    .exits(0);
    let listed = editor.call("eval_suite", json!({ "action": "list_datasets" }));
    assert_eq!(
        each(&listed["datasets"], "name"),
        json!(["typed", "written"])
    );

    editor.call(
        "eval_suite",
        json!({ "action": "save_prompt", "name": "typed", "content": "{{note}}" }),
    );
    for (delete, get) in [
        ("delete_dataset", "get_dataset"),
        ("delete_prompt", "get_prompt"),
    ] {
        editor.call("eval_suite", named(get, "typed"));
        editor.call("eval_suite", named(delete, "typed"));
        editor.refused("eval_suite", named(get, "typed"), "typed");
    }
}

#[test]
fn an_expected_output_that_nothing_compares_is_refused_or_named() {
    let project = Project::local();
    let mut editor = Editor::over_stdio(&project);
    let mut run = json!({ "prompt": "SAY Lyon", "providers": [MODEL], "cases": [{ "vars": {}, "expected": "Paris" }] });
    editor.refused(
        "eval_run",
        run.clone(),
        "nothing would be compared with `expected`",
    );
    run["assertions"] = json!([{ "type": "contains", "value": "{{expected}}" }]);
    assert_eq!(editor.call("eval_run", run)["jobs"]["failed"], 1);
    project
        .run("check <think>Paris?</think>Lyon -a contains=Paris")
        .exits(1);
}
