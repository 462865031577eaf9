//! `run` and its options, alike on both sizes.

use serde_json::{Value, json};

use crate::support::Project;

on_both_sizes!(
    a_run_gives_each_agents_figures_and_an_exit_code,
    options_choose_scenarios_agents_and_servers_from_libraries,
    a_folder_is_checked_whole_and_then_run_file_by_file,
    the_judge_sees_each_job_once_and_attachments_reach_the_model,
);

fn a_run_gives_each_agents_figures_and_an_exit_code(project: &Project) {
    project.write_fees(8, 0);
    let both = "run -c eval.yaml --agents anthropic:scripted-careful,openai:scripted-hasty -n 2";
    let dry = project.run(&format!("{both} --dry-run")).exits(0);
    dry.says("32 jobs (8 cases, 2 agents, 2 repeats)");
    assert_eq!(
        (
            project.sim.stats().model_calls,
            project.json("results list")
        ),
        (0, json!([]))
    );

    let expected = evalfarm_sim::expected_answer(4);
    let run = project
        .run(&format!("{both} --tag nightly --run-note first"))
        .exits(1);
    run.says("28 passed, 4 failed")
        .says("75.0%")
        .says("fees/4")
        .says(&expected)
        .says("evalfarm trace 1 14");
    let stats = project.sim.stats();
    assert_eq!((stats.answers, stats.rejected), (32, 0));
    // One for each job, and one for the preflight.
    project.until_sim(|stats| (stats.sessions_opened, stats.sessions_closed) == (33, 33));

    let run = project.json("results show --run 1");
    assert_eq!(
        (&run["verdict"], &run["note"], &run["tags"]),
        (&json!("failed"), &json!("first"), &json!(["nightly"]))
    );
    let tokens = |agent: &Value| {
        agent["spend"]["input_tokens"].as_u64().unwrap()
            + agent["spend"]["output_tokens"].as_u64().unwrap()
    };
    assert_eq!(
        run["agents"]
            .as_array()
            .unwrap()
            .iter()
            .map(tokens)
            .sum::<u64>(),
        stats.tokens
    );
    assert_eq!(
        (
            &run["agents"][1]["pass_rate"],
            &run["agents"][1]["coverage"]
        ),
        (&json!(0.75), &json!(1.0))
    );

    let failed = project.json("results show 1 --outcome failed --case fees/8");
    assert_eq!(
        failed
            .as_array()
            .unwrap()
            .iter()
            .map(|job| &job["job"])
            .collect::<Vec<_>>(),
        [30, 31]
    );
    let trace = project.json("trace 1 0");
    let kinds: Vec<_> = trace
        .as_array()
        .unwrap()
        .iter()
        .map(|event| event.as_object().unwrap().keys().next().unwrap())
        .collect();
    let turn = "model_call tool_call";
    assert!(
        kinds
            .iter()
            .map(|kind| kind.as_str())
            .eq(format!("start session prompt {turn} {turn} model_call end result").split(' ')),
        "{kinds:?}"
    );

    project.run(&format!("{both} --min-pass-rate 75%")).exits(0);
    project
        .run(&format!("{both} --min-pass-rate 0.76"))
        .exits(1);
    assert_eq!(
        project
            .json("results list --tag nightly")
            .as_array()
            .unwrap()
            .len(),
        1
    );
}

fn write_library(project: &Project) {
    project.write(
        "agents.yaml",
        "careful: {provider: anthropic, model: scripted-careful}\nhasty: {provider: openai, model: scripted-hasty}",
    );
    project.write(
        "servers.yaml",
        "- {id: live, url: $SIM/mcp}\n- {id: gone, url: $SIM/nothing}",
    );
    for member in [1, 4] {
        let scenario = json!({
            "id": format!("member-{member}"),
            "mcp_servers": [{ "ref": "gone" }],
            "prompt": evalfarm_sim::question(member),
            "eval": { "tool_constraints": { "required_tools": ["get_loan", "get_book"] } },
        });
        project.write(&format!("test-cases/{member}.yaml"), scenario);
    }
}

fn options_choose_scenarios_agents_and_servers_from_libraries(project: &Project) {
    write_library(project);
    project.write(
        "evals/loans/fees.yaml",
        "agents: [{ref: careful}]\nscenarios: [{ref: member-1}, {ref: member-4}]",
    );
    let jobs = |options: &str| {
        let run = project.json(&format!("run -c evals/loans/fees.yaml {options}"));
        assert_eq!(run["suite"], "loans");
        ["passed", "failed", "errored"].map(|outcome| run["jobs"][outcome].as_u64().unwrap())
    };
    assert_eq!(jobs("--server-override-all live --agents-all"), [3, 1, 0]);
    assert_eq!(
        jobs("--server-override-all live --agents hasty -s member-4"),
        [0, 1, 0]
    );
    assert_eq!(jobs("--server-url gone=$SIM/mcp"), [2, 0, 0]);
    assert_eq!(
        jobs(
            "--server-override-all gone --server-override member-1=live --server-url gone=$SIM/mcp"
        ),
        [2, 0, 0]
    );
    assert_eq!(
        project
            .json("results list --suite loans")
            .as_array()
            .unwrap()
            .len(),
        4
    );
    assert_eq!(project.json("results list --suite loan"), json!([]));
}

fn a_folder_is_checked_whole_and_then_run_file_by_file(project: &Project) {
    write_library(project);
    project.write(
        "evals/a.yaml",
        "agents: [hasty]\nscenarios: [{ref: member-4, mcp_servers: [{ref: live}]}]",
    );
    project.write(
        "evals/b.yaml",
        "agents: [hasty]\nscenarios: [{ref: member-1, mcp_servers: [{ref: live}]}]",
    );
    project.write(
        "evals/c.yaml",
        "agents: [hastyy]\nscenarios:\n  - id: x\n    prompt: y\n    evall: {}",
    );
    project
        .run("run -c evals")
        .exits(2)
        .says("evals/c.yaml:1:")
        .says("evals/c.yaml:5:")
        .says("`eval`")
        .says("`hasty`");
    assert_eq!(
        project.run("validate evals --format json").exits(2).json()["problems"]
            .as_array()
            .unwrap()
            .len(),
        2
    );
    assert_eq!(project.sim.stats().model_calls, 0);

    std::fs::remove_file(project.path("evals/c.yaml")).unwrap();
    let verdicts = |options: &str, code| {
        let runs = project
            .run(&format!("run -c evals --format json {options}"))
            .exits(code)
            .json();
        runs.as_array()
            .unwrap()
            .iter()
            .map(|run| run["verdict"].as_str().unwrap().to_owned())
            .collect::<Vec<_>>()
    };
    assert_eq!(verdicts("", 1), ["failed", "passed"]);
    assert_eq!(verdicts("--bail", 1), ["failed"]);
    assert_eq!(verdicts("-s member-1", 0), ["passed"]);
    project
        .run("run -c evals -s member-2")
        .exits(2)
        .says("member-2");
}

fn the_judge_sees_each_job_once_and_attachments_reach_the_model(project: &Project) {
    project.write("notes.txt", "SAY from the attachment");
    let eval = json!({
        "agents": ["openai:scripted-careful"],
        "judge": "anthropic:scripted-careful",
        "scenarios": [{
            "id": "judged",
            "prompt": "SAY It costs 12 cents\n",
            "attachments": [{ "path": "notes.txt" }],
            "eval": {
                "agent_assertions": [
                    { "label": "Gives the price", "prompt": "It says \"12 cents\"", "weight": 2 },
                    { "label": "Is polite", "prompt": "It says \"please\"" },
                ],
                "response_assertions": [{ "type": "contains", "value": "from the attachment" }],
            },
            "extract": [{ "name": "cents", "from": "final_text", "regex": "(\\d+) cents" }],
        }],
    });
    project.write("eval.yaml", eval);
    project
        .run("run -c eval.yaml")
        .exits(1)
        .says("Is polite")
        .says("The judge used");
    let job = &project.json("results show 1 --jobs")[0];
    assert_eq!(
        (&job["score"], &job["extracted_json"]),
        (&json!(0.75), &json!(r#"{"cents":12}"#))
    );
    assert_eq!(project.sim.stats().judge_calls, 1);
}

#[test]
fn local_runs_share_one_history_at_the_same_time() {
    let project = Project::local();
    project.write_fees(100, 0);
    let runs: Vec<_> = (0..4).map(|_| project.start("run -c eval.yaml")).collect();
    runs.into_iter()
        .for_each(|mut run| assert_eq!(run.wait(), 0));
    (1..=4).for_each(|run| project.assert_whole(run, 100));
    assert_eq!(project.sim.stats().answers, 400);
}

#[test]
fn a_session_that_expires_in_mid_job_starts_the_attempt_again() {
    let project = Project::local();
    let (server, has_expired) = (
        crate::support::Proxy::to(&project.sim.url()),
        std::sync::atomic::AtomicBool::new(false),
    );
    server.refuse(404, "", move |body| {
        body.contains("tools/call") && !has_expired.swap(true, std::sync::atomic::Ordering::Relaxed)
    });
    project.write_fees(1, 0);
    project
        .run(&format!(
            "run -c eval.yaml --server-url library={}/mcp",
            server.url
        ))
        .exits(0)
        .says("1 passed");
    project
        .run("trace 1 0")
        .says("the job starts again")
        .says("no longer knows the session");
}
