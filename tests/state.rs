//! Jobs on a server whose sessions share state.

use serde_json::{Value, json};

use crate::official_servers::{serving, typescript};
use crate::support::{Desk, Farm};

/// The idle agent uses up its one turn before it writes. Creating a note that exists fails.
fn write_notes_eval(desk: &Desk, server: Value) {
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
    desk.write(
        "eval.yaml",
        json!({ "agents": ["openai:scripted", idle], "servers": { "notes": server }, "scenarios": [scenario] }),
    );
}

fn assert_no_job_saw_a_neighbour(desk: &Desk) {
    let (_server, origin) = serving(&typescript("notes"), &[]);
    write_notes_eval(desk, json!({ "url": origin + "/mcp" }));
    desk.run("run -c eval.yaml -n 3").exits(1).says("6 passed, 6 failed");
    for result in desk.results(1) {
        let state = result["checks"].as_array().unwrap().last().unwrap();
        assert_eq!(state["passed"], result["agent"] != "idle", "{result}");
    }
}

#[test]
fn the_jobs_of_one_case_take_turns() {
    assert_no_job_saw_a_neighbour(&Desk::local());
}

#[test]
fn they_take_turns_across_workers() {
    let mut farm = Farm::start();
    farm.add_worker(&["--concurrency 2"]);
    farm.add_worker(&["--concurrency 2"]);
    assert_no_job_saw_a_neighbour(&farm.desk);
}

#[test]
fn isolated_sessions_run_together_and_state_that_nothing_resets_gets_a_notice() {
    let desk = Desk::local();
    let checks = json!({ "state_assertions": [{ "tool": "get_book", "arguments": { "book": 101 }, "type": "contains", "value": "Frankenstein" }] });
    desk.write_eval(json!({ "id": "s", "prompt": "HOLD\nSAY done", "eval": checks }));
    desk.run("run -c eval.yaml -n 3 --dry-run").exits(0).says("no `setup` or `teardown` resets");

    let mut eval: Value = desk.read("eval.yaml").parse().unwrap();
    eval["servers"]["library"]["isolated"] = true.into();
    desk.write("eval.yaml", eval);
    let run = desk.start("run -c eval.yaml -n 3");
    desk.until_sim(|stats| stats.held == 3);
    desk.sim.release();
    assert!(!crate::support::Output::of(run).exits(0).stderr.contains("resets"));
}

#[test]
fn two_files_of_a_folder_do_not_run_one_case_on_one_server_at_once() {
    let desk = Desk::local();
    write_notes_eval(&desk, json!({ "url": "$SIM/mcp" }));
    ["a", "b"].iter().for_each(|name| desk.write(&format!("evals/{name}.yaml"), desk.read("eval.yaml")));
    desk.run("run -c evals").exits(2).says("`a` and `b` both run `notes` on one server");
}
