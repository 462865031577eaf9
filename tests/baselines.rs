//! What happened on the main branch must not hide a case from the next gate.

use serde_json::{Value, json};

use crate::official_servers::typescript;
use crate::small_gates::{baseline, eval_of, gated, run};
use crate::support::Project;

const ON_MAIN: &str = "--branch main --baseline main";
const IN_PULL_REQUEST: &str = "--branch fix --pull-request --baseline main";

#[test]
fn a_case_that_only_flickered_in_the_baseline_is_still_gated() {
    // The tool gives back its session's id. Each run's preflight takes one, so the second run's job has the fourth.
    let project = Project::with_sim(evalfarm_sim::Options {
        echo_headers: true,
        ..Default::default()
    });
    let fourth = "mcp-session-id\":\"4\"";
    let with = |prompt: &str, options: &str| {
        let checks =
            json!({ "response_assertions": [{ "type": "not_contains", "value": fourth }] });
        project.write_eval(json!({ "id": "coin", "prompt": prompt, "eval": checks }));
        project.run(&format!("run -c eval.yaml {options}"))
    };
    with("CALL echo_headers {}", ON_MAIN).exits(0);
    with("CALL echo_headers {}", ON_MAIN)
        .exits(0)
        .says("1 failed");
    assert_eq!(baseline(&project), 2);
    with(&format!("SAY {fourth}"), IN_PULL_REQUEST)
        .exits(4)
        .says("in 40 fresh trials: coin.")
        .says("--as main");
}

#[test]
fn so_is_one_that_errored_there() {
    let project = Project::local();
    let with = |first: &str, options: &str| {
        let mut eval = eval_of(&"y".repeat(60));
        eval["scenarios"][0]["dataset"][0]["answer"] = first.into();
        // A long row of `a` takes this regex over its limit, which errors the job.
        eval["scenarios"][0]["eval"]["response_assertions"][0] =
            json!({ "type": "regex", "pattern": r"^(a|aa|(?=a)a)+\1b|y" });
        run(&project, eval, options)
    };
    with("y", ON_MAIN).exits(0);
    with(&"a".repeat(60), ON_MAIN).exits(0).says("1 errored");
    with("n", IN_PULL_REQUEST)
        .exits(4)
        .says("in 40 fresh trials: say/0.");
}

#[test]
fn a_run_without_a_gate_that_has_not_recovered_is_no_baseline() {
    let project = Project::local();
    let ungated = |answers| run(&project, eval_of(answers), "--branch main");
    ungated("yyyyyyyy");
    ungated("nnnnnnnn").says("It is a regression from run 1");
    assert_eq!(baseline(&project), 1);
    gated(&project, "nyyyyyyy", "").exits(1);
    for _ in 0..2 {
        ungated("nyyyyyyy").says("It is a regression from run 1");
    }
    gated(&project, "nyyyyyyy", "").exits(1);
    ungated("yyyyyyyy");
    assert_ne!(baseline(&project), 1);
}

#[test]
fn running_an_inconclusive_gate_again_does_not_turn_it_green() {
    let project = Project::local();
    gated(&project, "yyyyy", "").exits(0);
    let mut unrelated = eval_of("nnnnn");
    unrelated["scenarios"][0]["id"] = "other".into();
    for _ in 0..2 {
        run(&project, unrelated.clone(), ON_MAIN)
            .exits(4)
            .says("could be compared");
    }
}

#[test]
fn an_accepted_run_gives_way_to_runs_that_passed_its_gate() {
    let project = Project::local();
    gated(&project, "yyyyy", "").exits(0);
    project.run("baseline accept 1").exits(0);
    run(&project, eval_of("yyyyy"), "--branch main").exits(0);
    assert_eq!(baseline(&project), 1);
    gated(&project, "yyyyyyyy", "").exits(0);
    run(&project, eval_of("yyyyynnn"), IN_PULL_REQUEST)
        .exits(1)
        .says("against run 3");
    let chosen =
        run(&project, eval_of("y"), "-s say --branch main --format json").json()["id"].take();
    project
        .run(&format!("baseline accept {chosen}"))
        .exits(2)
        .says("without -s");
}

/// Rows that are numbered from 1, each with its own prompt.
fn numbered(scenario: &str, answers: &[&str]) -> Value {
    let mut eval = eval_of("");
    let rows = (1..)
        .zip(answers)
        .map(|(id, answer)| json!({ "id": id, "answer": answer }));
    eval["scenarios"][0]["dataset"] = rows.collect();
    eval["scenarios"][0]["id"] = scenario.into();
    eval["scenarios"][0]["eval"]["response_assertions"][0]["type"] = "starts_with".into();
    eval
}

#[test]
fn cases_pair_by_what_they_ask_when_rows_are_renumbered_or_their_scenario_is_renamed() {
    let project = Project::local();
    run(
        &project,
        numbered("s", &["ya", "nb", "yc"]),
        "--branch main",
    )
    .exits(1);
    for changed in [
        numbered("s", &["ynew", "ya", "nb", "yc"]),
        numbered("renamed", &["ya", "nb", "yc"]),
    ] {
        let found = run(&project, changed, "--baseline main --format json")
            .exits(0)
            .json();
        let agent = &found["gate"]["agents"][0];
        assert_eq!(
            [
                &agent["paired_cases"],
                &agent["worse"]["count"],
                &agent["better"]["count"]
            ],
            [3, 0, 0]
        );
    }
}

#[test]
fn a_tool_that_now_crashes_its_server_in_most_cases_is_a_regression_and_no_outage() {
    let project = Project::local();
    let command = typescript("vault");
    let with = |tools: [&str; 2], options: &str| {
        let rows = Vec::from_iter(
            (0..8).map(|id| json!({ "id": id, "tool": tools[usize::from(id > 0)] })),
        );
        let server = json!({ "id": "vault", "command": command[0], "args": [command[1]] });
        let scenario = json!({ "id": "s", "mcp_servers": [server], "dataset": rows, "prompt": "CALL {{tool}} {}" });
        run(
            &project,
            json!({ "agents": ["anthropic:scripted"], "scenarios": [scenario] }),
            options,
        )
    };
    with(["weigh", "weigh"], "--branch main").exits(0);
    with(["weigh", "crash"], "--baseline main --confirm-jobs 7")
        .exits(1)
        .says("server errors");
}

#[test]
fn a_new_version_tag_is_no_slip_for_the_last() {
    let project = Project::local();
    run(&project, eval_of("y"), "--tag v1.0").exits(0);
    project
        .run("run -c eval.yaml --baseline v1.1 --dry-run")
        .exits(0)
        .says("Known ones: v1.0");
}
