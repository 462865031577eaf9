//! Jobs on a server whose sessions share state.

use serde_json::{Value, json};

use crate::official_servers::{serving, typescript};
use crate::support::{Farm, Project};

/// The idle agent uses up its one turn before it writes. Creating a note that exists fails.
fn write_notes_eval(project: &Project, server: Value) {
    let note = json!({ "id": "{{note}}" });
    let scenario = json!({
        "id": "notes",
        "servers": ["notes"],
        "dataset": [{ "note": "1" }, { "note": "2" }],
        "setup": [{ "tool": "create", "arguments": note }],
        "prompt": "WAIT 30\nCALL read {\"id\": {{note}} }\nCALL write {\"id\": {{note}}, \"text\": \"milk\"}",
        "teardown": [{ "tool": "remove", "arguments": note }],
        "eval": { "state_assertions": [{ "tool": "read", "arguments": note, "type": "contains", "value": "milk" }] },
    });
    let idle = json!({ "id": "idle", "provider": "openai", "model": "scripted", "max_turns": 1 });
    project.write(
        "eval.yaml",
        json!({ "agents": ["openai:scripted", idle], "servers": { "notes": server }, "scenarios": [scenario] }),
    );
}

fn assert_no_job_saw_a_neighbour(project: &Project) {
    let (_server, origin) = serving(&typescript("notes"), &[]);
    write_notes_eval(project, json!({ "url": origin + "/mcp" }));
    project
        .run("run -c eval.yaml -n 3")
        .exits(1)
        .says("6 passed, 6 failed");
    for result in project.results(1) {
        let state = result["checks"].as_array().unwrap().last().unwrap();
        assert_eq!(state["passed"], result["agent"] != "idle", "{result}");
    }
}

#[test]
fn the_jobs_of_one_case_take_turns() {
    assert_no_job_saw_a_neighbour(&Project::local());
}

#[test]
fn they_take_turns_across_workers() {
    let mut farm = Farm::start();
    farm.add_worker(&["--concurrency 2"]);
    farm.add_worker(&["--concurrency 2"]);
    assert_no_job_saw_a_neighbour(&farm.project);
}

#[test]
fn isolated_sessions_run_together_and_state_that_nothing_resets_gets_a_notice() {
    let project = Project::local();
    let checks = json!({ "state_assertions": [{ "tool": "get_book", "arguments": { "book": 101 }, "type": "contains", "value": "Frankenstein" }] });
    project.write_eval(json!({ "id": "s", "prompt": "HOLD\nSAY done", "eval": checks }));
    project
        .run("run -c eval.yaml -n 3 --dry-run")
        .exits(0)
        .says("no `setup` or `teardown` resets");

    let mut eval: Value = project.read("eval.yaml").parse().unwrap();
    eval["servers"]["library"]["isolated"] = true.into();
    project.write("eval.yaml", eval);
    let run = project.start("run -c eval.yaml -n 3");
    project.until_sim(|stats| stats.held == 3);
    project.sim.release();
    assert!(
        !crate::support::Output::of(run)
            .exits(0)
            .stderr
            .contains("resets")
    );
}

#[test]
fn two_files_of_a_folder_do_not_run_one_case_on_one_server_at_once() {
    let project = Project::local();
    write_notes_eval(&project, json!({ "url": "$SIM/mcp" }));
    ["a", "b"]
        .iter()
        .for_each(|name| project.write(&format!("evals/{name}.yaml"), project.read("eval.yaml")));
    project
        .run("run -c evals")
        .exits(2)
        .says("`a` and `b` both run `notes` on one server");
}
