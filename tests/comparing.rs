//! `summary`, `compare`, `regrade` and `check`.

use std::collections::BTreeSet;

use evalfarm_model::catalogue::{Catalogue, ToolInfo};
use evalfarm_traces::Storage;
use serde_json::{Value, json};

use crate::gate::{against, faulty_library, write_members};
use crate::support::{Project, RUNTIME};

on_both_sizes!(
    a_summary_counts_cases_tools_and_values,
    a_comparison_says_where_and_why,
    a_regrade_calls_only_the_judge
);

fn change_eval(project: &Project, change: impl FnOnce(&mut Value)) {
    let mut eval = serde_json::from_str(&project.read("eval.yaml")).unwrap();
    change(&mut eval);
    project.write("eval.yaml", eval);
}

fn a_summary_counts_cases_tools_and_values(project: &Project) {
    project.write_fees(4, 0);
    change_eval(project, |eval| {
        eval["scenarios"][0]["extract"] = json!([{ "name": "unit", "regex": "(cents)" }])
    });
    project
        .run("run -c eval.yaml --agents openai:scripted-hasty -n 3")
        .exits(1)
        .says("step 2 was the answer, not get_book");
    project
        .run("run -c eval.yaml --agents openai:scripted-hasty")
        .exits(1)
        .says("since    run 1");
    let summary = project.json("summary 1");
    let (totals, detail) = (&summary["run"]["agents"][0], &summary["agents"][0]);
    assert_eq!(
        [
            &totals["pass_rate"],
            &totals["scored_cases"],
            &totals["flaky_cases"]
        ],
        [&json!(0.75), &json!(4), &json!(0)]
    );
    assert!((totals["pass_rate_interval"]["low"].as_f64().unwrap() - 0.300_642).abs() < 1e-6);
    assert_eq!(
        detail["tries"][2],
        json!({ "k": 3, "any_passes": 0.75, "all_pass": 0.75 })
    );
    let tools: Vec<_> = detail["tools"]
        .as_array()
        .unwrap()
        .iter()
        .map(|tool| json!([tool["tool"], tool["calls"], tool["passed_jobs"]]))
        .collect();
    assert_eq!(
        tools,
        [json!(["get_loan", 12, 9]), json!(["get_book", 9, 9])]
    );
    assert_eq!(
        (
            &detail["distinct_sequences"],
            &detail["sequences"][0]["steps"]
        ),
        (&json!(2), &json!(["get_loan", "get_book"]))
    );
    assert_eq!(
        detail["values"],
        json!([{ "name": "unit", "value_json": "\"cents\"", "jobs": 12 }])
    );

    // One name has more values than one query reads, and the other's come after them all.
    let scenario = |name: &str, rows: u32| {
        let (dataset, extract) = (
            Vec::from_iter((0..rows).map(|n| json!({ "n": n }))),
            json!({ "name": name, "from": "final_text", "regex": "(?<value>.+)" }),
        );
        json!({ "id": name, "dataset": dataset, "prompt": "SAY {{n}}", "extract": [extract] })
    };
    project.write(
        "many.yaml",
        json!({ "agents": ["anthropic:m"], "scenarios": [scenario("early", 210), scenario("late", 6)] }),
    );
    project.run("run -c many.yaml").exits(0);
    let values = project.json("summary")["agents"][0]["values"].take();
    for name in ["early", "late"] {
        let own = values
            .as_array()
            .unwrap()
            .iter()
            .filter(|value| value["name"] == name);
        assert!(
            own.map(|value| value["value_json"].as_str().unwrap().trim_matches('"'))
                .eq(["0", "1", "2", "3", "4"]),
            "{values}"
        );
    }
    project
        .run("summary 1")
        .exits(0)
        .says("pass@k")
        .says("get_loan → get_book");
    project
        .run("summary 1 --format markdown")
        .exits(0)
        .says("| get\\_loan → get\\_book | 9/9 |");
}

#[test]
fn a_case_is_flaky_when_its_repeats_disagree() {
    // Each session's id differs, and the tool gives it back. Half of all ids end in an even digit.
    let project = Project::with_sim(evalfarm_sim::Options {
        echo_headers: true,
        ..Default::default()
    });
    let checks = json!({ "response_assertions": [{ "type": "regex", "pattern": "mcp-session-id\":\"[^\"]*[02468]\"" }] });
    project.write_eval(json!({ "id": "coin", "prompt": "CALL echo_headers {}", "eval": checks }));
    project.run("run -c eval.yaml -n 4").exits(1);
    let detail = &project.json("summary")["agents"][0];
    assert_eq!(
        detail["flaky"],
        json!([{ "case_id": "coin", "trials": { "passed": 2, "scored": 4 }, "job": 0 }])
    );
    assert_eq!(
        detail["tries"][2],
        json!({ "k": 3, "any_passes": 1.0, "all_pass": 0.0 })
    );
}

/// Sets the catalogue of each stored run, oldest first.
fn describe_get_loan(project: &Project, descriptions: [&str; 2]) {
    let storage = Storage::in_folder(&project.path("home/traces")).unwrap();
    let folders = std::fs::read_dir(project.path("home/traces/runs")).unwrap();
    let folders: BTreeSet<_> = folders
        .map(|folder| folder.unwrap().file_name().into_string().unwrap())
        .collect();
    for (folder, description) in folders.iter().zip(descriptions) {
        let tool = ToolInfo {
            name: "get_loan".into(),
            description: description.into(),
            ..ToolInfo::default()
        };
        let catalogue = Catalogue {
            server: "library".into(),
            tools: vec![tool],
            ..Catalogue::default()
        };
        RUNTIME
            .block_on(storage.store_catalogues(folder, &[catalogue]))
            .unwrap();
    }
}

fn a_comparison_says_where_and_why(project: &Project) {
    let library = faulty_library();
    write_members(project, 4, 3);
    let agent = |id, model, dollars| json!({ "id": id, "provider": "openai", "model": model, "price": { "input": dollars, "output": dollars } });
    let agents = [
        agent("dear", "scripted-careful", 9),
        agent("fair", "scripted-careful", 3),
        agent("hasty", "scripted-hasty", 1),
    ];
    change_eval(project, |eval| eval["agents"] = json!(agents));
    project.run("run -c eval.yaml -n 4").exits(1);
    let within = project.json("compare 1");
    let board = within["leaderboard"].as_array().unwrap().iter();
    let board: Vec<_> = board
        .map(|entry| json!([entry["rank"], entry["agent"], entry["on_frontier"]]))
        .collect();
    assert_eq!(
        board,
        [
            json!([1, "dear", false]),
            json!([1, "fair", true]),
            json!([3, "hasty", true])
        ]
    );
    project
        .run("compare 1 --agents hasty,fair")
        .exits(0)
        .says("Within run 1: improvement")
        .says("hasty → fair");

    write_members(project, 5, 3);
    change_eval(project, |eval| {
        eval["agents"] = json!(agents);
        eval["agents"][1]["max_turns"] = 9.into();
    });
    project
        .run(&against(&library, "-n 4 --agents fair"))
        .exits(1);
    describe_get_loan(project, ["Gives a loan.", "Gives a loan, up to two weeks."]);
    let compared = project.json("compare 1 2");
    let (comparison, fair) = (
        &compared["comparisons"][0],
        &compared["comparisons"][0]["agents"][0],
    );
    assert_eq!(
        (&comparison["verdict"], &comparison["unpaired_agents"]),
        (&json!("regression"), &json!(["dear", "hasty"]))
    );
    assert_eq!(
        [
            &fair["paired_cases"],
            &fair["worse"]["count"],
            &fair["better"]["count"]
        ],
        [7, 3, 0]
    );
    assert_eq!(
        (&fair["difference"]["value"], &fair["added"]["examples"]),
        (&json!(-3.0 / 7.0), &json!(["fees/5"]))
    );
    let changed = |subject: &str, field: &str| {
        let mut changes = comparison["changes"].as_array().unwrap().iter();
        changes
            .find(|change| change["subject"] == subject && change["field"] == field)
            .unwrap()
            .clone()
    };
    assert_eq!(changed("fair", "max_turns")["after"], "9");
    assert_eq!(
        changed("get_loan", "description")["worse_cases"],
        json!(["fees/13", "fees/32", "fees/51"])
    );
    project
        .run("compare 1 2 --format markdown")
        .exits(0)
        .says("| fair | fees/13 | 4/4 → 0/4 |")
        .says("cost a job");
    project.run("compare 2").exits(2).says("two or more runs");
    project
        .run("compare 1 2 --agents fare")
        .exits(2)
        .says("Choose from: dear, fair, hasty");
}

fn a_regrade_calls_only_the_judge(project: &Project) {
    project.write_fees(4, 0);
    project
        .run("run -c eval.yaml --agents openai:scripted-hasty -n 2")
        .exits(1);
    let before = project.sim.stats();
    let with_checks =
        |checks: Value| change_eval(project, |eval| eval["scenarios"][0]["eval"] = checks);
    with_checks(json!({ "tool_constraints": { "required_tools": ["get_loan"] } }));
    let run = project
        .run("regrade 1 -c eval.yaml --format json")
        .exits(0)
        .json();
    assert_eq!(
        [
            &run["jobs"]["passed"],
            &run["parent_run"],
            &run["spend"]["input_tokens"]
        ],
        [8, 1, 0]
    );
    assert_eq!(project.sim.stats().model_calls, before.model_calls);

    with_checks(
        json!({ "agent_assertions": [{ "label": "Names one", "prompt": "The answer says \"Member 1\"." }] }),
    );
    change_eval(project, |eval| {
        eval["judge"] = "openai:scripted-careful".into()
    });
    project.write(
        "members.csv",
        project.read("members.csv").replace("\n4,4,", "\n4,44,") + "5,5,-,new\n",
    );
    let jobs = project
        .run("regrade 1 -c eval.yaml --format json")
        .exits(1)
        .json()["jobs"]
        .clone();
    assert_eq!(
        [
            &jobs["planned"],
            &jobs["passed"],
            &jobs["failed"],
            &jobs["errored"]
        ],
        [8, 2, 4, 2]
    );
    let after = project.sim.stats();
    assert_eq!(
        (after.model_calls, after.tool_calls),
        (before.model_calls + 6, before.tool_calls)
    );

    project.run("delete 1").exits(0);
    project.run("trace 2 7").exits(0).says("Tool get_loan");
    project.run("results show 3").says("answers another prompt");
    assert_eq!(project.json("trends")["series"], json!([]));
}

#[test]
fn checks_run_on_any_text() {
    let project = Project::local();
    project
        .run("check Paris -a contains=paris -a regex=^P -a length_max=9")
        .exits(0)
        .says("score of 1.00");
    assert_eq!(
        project
            .run(r#"check {"a":1} -a is_json -a jsonpath_exists=$.b --format json"#)
            .exits(1)
            .json()["score"],
        0.5
    );
    project.write(
        "checks.yaml",
        "response_assertions: [{type: jsonpath, path: a, equals: 1}]",
    );
    project.run(r#"check {"a":1} -c checks.yaml"#).exits(0);
    project
        .run("check text -a contain=x")
        .exits(2)
        .says("contains");
    project
        .run("check text -a llm_rubric=kind")
        .exits(2)
        .says("need a run");
}

#[test]
fn a_changed_row_is_a_change_and_a_regrade_has_no_cost_to_rank_by() {
    let project = Project::local();
    for word in ["yes", "no"] {
        let agent = json!({ "id": "a", "provider": "anthropic", "model": "m", "price": { "input": 1, "output": 1 } });
        let scenario = json!({ "id": "s", "dataset": [{ "id": "r", "word": word }], "prompt": "SAY {{word}}" });
        project.write(
            "eval.yaml",
            json!({ "agents": [agent], "scenarios": [scenario] }),
        );
        project.run("run -c eval.yaml").exits(0);
    }
    project.run("compare 1 2").says("a dataset's rows");
    project.run("regrade 2 -c eval.yaml").exits(0);
    let standings = project.json("compare 2 3")["leaderboard"].take();
    let has_cost = |run| {
        standings
            .as_array()
            .unwrap()
            .iter()
            .any(|own| own["run_id"] == run && !own["cost_per_job_usd"].is_null())
    };
    assert_eq!([has_cost(2), has_cost(3)], [true, false]);
}

#[test]
fn a_regrade_names_what_only_a_new_run_could_test() {
    let project = Project::local();
    let agent =
        json!({ "id": "a", "provider": "openai", "model": "scripted", "system": "Be brief." });
    project.write_eval(
        json!({ "id": "s", "dataset": [{ "id": "r", "word": "yes" }], "prompt": "SAY {{word}}" }),
    );
    change_eval(&project, |eval| eval["agents"] = json!([agent]));
    project.run("run -c eval.yaml").exits(0);
    let stored = project.read("eval.yaml");
    let regraded = |change: &dyn Fn(&mut Value)| {
        project.write("eval.yaml", &stored);
        change_eval(&project, change);
        project.run("regrade 1 -c eval.yaml")
    };
    let book = json!({ "tool": "get_book", "arguments": { "book": 101 } });
    let state =
        json!({ "state_assertions": [{ "tool": "get_book", "type": "contains", "value": "x" }] });
    for (pointer, key, value, words) in [
        (
            "/scenarios/0",
            "prompt",
            json!("SAY {{word}}, please"),
            "answers another prompt",
        ),
        (
            "/scenarios/0",
            "setup",
            json!([book]),
            "`setup` has changed",
        ),
        ("/scenarios/0", "eval", state, "which the job did not make"),
        (
            "/scenarios/0",
            "attachments",
            json!([{ "data": "aGk=", "media_type": "text/plain" }]),
            "other attachments",
        ),
        (
            "/agents/0",
            "system",
            json!("Be thorough."),
            "the agent `a` has changed its `system`",
        ),
    ] {
        let change = |eval: &mut Value| eval.pointer_mut(pointer).unwrap()[key] = value.clone();
        let output = regraded(&change)
            .exits(3)
            .says(words)
            .says("It needs a new run");
        assert!(!output.stdout.contains("retry"), "{}", output.stdout);
    }
    regraded(&|eval| eval["agents"] = json!([])).exits(0);
    regraded(&|eval| {
        eval["scenarios"][0]["eval"] =
            json!({ "tool_constraints": { "forbidden_tools": ["get_bok"] } })
    })
    .exits(2)
    .says("`get_book`");
    regraded(&|eval| {
        eval["scenarios"][0]["dataset"] =
            json!([{ "id": "r", "word": "yes" }, { "id": "new", "word": "no" }])
    })
    .exits(0)
    .says("Run 1 has no trace of s/new");
}
