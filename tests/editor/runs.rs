//! Long runs, and the coordinator's own `/mcp`.

use serde_json::json;

use super::MODEL;
use crate::support::{Editor, Farm, Project, http, until};

#[test]
fn a_run_sends_progress_is_cancelled_and_is_let_go() {
    let project = Project::local();
    project.write_fees(2, 1);
    let mut editor = Editor::over_stdio(&project);
    let call = editor.begin(
        "eval_launch",
        json!({ "action": "run", "path": "eval.yaml" }),
    );
    assert_eq!(editor.hear(call, "progress")["total"], 3);
    project.until_passed(1, 2);
    editor.send("cancel", call.into());
    let polled = editor.call(
        "eval_launch",
        json!({ "action": "poll", "run_id": 1, "wait_seconds": 170 }),
    );
    assert_eq!(
        [&polled["state"], &polled["jobs"]["passed"]],
        [&json!("cancelled"), &json!(2)]
    );

    project.sim.release();
    until("another process can resume it", || {
        project.run("resume 1").code == 0
    });
    assert_eq!(
        editor.call("eval_launch", json!({ "action": "poll", "run_id": 1 }))["verdict"],
        "passed"
    );
}

#[test]
fn the_reply_for_fifty_thousand_jobs_is_short() {
    let project = Project::local();
    let long = "a wordy answer ".repeat(100);
    let scenario = |n| {
        let checks = json!({ "response_assertions": [{ "type": "equals", "value": format!("{n} {long}") }] });
        json!({ "id": format!("case-{n}"), "prompt": format!("SAY {long}"), "eval": checks })
    };
    let agents: Vec<_> = (0..10)
        .map(|n| format!("openai:scripted-model-with-a-long-name-{n}"))
        .collect();
    let config = json!({ "agents": agents, "repeats": 100, "scenarios": (0..50).map(scenario).collect::<Vec<_>>() });
    let mut editor = Editor::over_stdio(&project);
    editor.call(
        "eval_launch",
        json!({ "action": "queue", "config": config.to_string(), "concurrency": 20 }),
    );
    // The reply is made from counts and groups, so the jobs that are left would only change its digits.
    until("many jobs have failed", || {
        editor.call("eval_launch", json!({ "action": "poll", "run_id": 1 }))["jobs"]["failed"]
            .as_u64()
            .unwrap()
            >= 100
    });
    let call = editor.begin("eval_launch", json!({ "action": "cancel", "run_id": 1 }));
    let reply = editor.reply(call);
    assert_eq!(reply["data"]["jobs"]["planned"], 50_000);
    assert_eq!(reply["data"]["top_failures"].as_array().unwrap().len(), 3);
    assert!(
        reply.to_string().len() < 4000,
        "over 2,000 tokens of two bytes: {reply}"
    );
}

#[test]
fn a_coordinator_holds_each_call_to_its_tokens_role() {
    let mut farm = Farm::start();
    farm.add_worker(&[]);
    let [reader, submitter] = ["read", "submit"].map(|role| {
        farm.run(&format!("token create {role} --role {role}"))
            .exits(0)
            .stdout
            .trim()
            .to_owned()
    });
    assert_eq!(
        http(|client| client.post(farm.url(0) + "/mcp").json(&json!({})))
            .unwrap()
            .0,
        401
    );
    let [mut reading, mut submitting] =
        [&reader, &submitter].map(|token| Editor::over_http(&farm.project, token));

    let save = json!({ "action": "save_prompt", "name": "p", "content": "SAY {{word}}" });
    let run = json!({ "prompt_name": "p", "cases": [{ "vars": { "word": "hi" } }], "providers": [MODEL] });
    reading.refused("eval_suite", save.clone(), "`submit`");
    submitting.call("eval_suite", save);
    reading.refused("eval_run", run.clone(), "`submit`");
    reading.refused(
        "eval_assist",
        json!({ "action": "ask", "question": "Why?", "model": MODEL }),
        "`submit`",
    );
    assert_eq!(farm.project.sim.stats().model_calls, 0);
    let call = submitting.begin("eval_run", run);
    assert_eq!(submitting.reply(call)["data"]["passRate"][MODEL], 1.0);
    assert_eq!(
        reading.call("eval_analyze", json!({ "action": "get_run", "run_id": 1 }))["results"][0]["output"],
        "hi"
    );
    submitting.refused(
        "eval_analyze",
        json!({ "action": "delete_run", "run_id": 1 }),
        "`admin`",
    );
    assert_eq!(
        farm.postgres.sql("SELECT submitted_by FROM runs").trim(),
        "submit"
    );

    submitting.refused(
        "eval_library",
        json!({ "action": "read", "path": "settings.yaml" }),
        "no workspace",
    );
    let mut scenario = json!({ "id": "s", "prompt": "SAY hi" });
    let config = |scenario: &_| json!({ "action": "run", "config": json!({ "agents": [MODEL], "scenarios": [scenario] }).to_string() });
    assert_eq!(
        submitting.call("eval_launch", config(&scenario))["verdict"],
        "passed"
    );
    farm.project.write("note.txt", "on the coordinator's disk");
    scenario["attachments"] = json!([{ "path": "note.txt" }]);
    submitting.refused("eval_launch", config(&scenario), "no file");
}
