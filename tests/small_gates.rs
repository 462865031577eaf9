//! The gate on the suites that most people have: a few cases, one repeat and one earlier run.

use serde_json::{Value, json};

use crate::support::{Editor, Output, Process, Project, free_port, http};

on_both_sizes!(
    a_collapse_of_five_cases_is_a_regression_and_no_baseline,
    a_folders_files_pool_their_stuck_cases,
    changed_checks_are_compared_on_those_that_both_runs_have,
    must_pass_and_a_minimum_pass_rate_hold_beside_the_gate,
);

/// One case for each letter: `y` passes and `n` fails.
pub fn eval_of(answers: &str) -> Value {
    let rows = Vec::from_iter(
        answers
            .chars()
            .enumerate()
            .map(|(id, answer)| json!({ "id": id, "answer": answer })),
    );
    let checks = json!({ "response_assertions": [{ "type": "equals", "value": "y" }] });
    let scenario =
        json!({ "id": "say", "dataset": rows, "prompt": "SAY {{answer}}", "eval": checks });
    json!({ "agents": ["anthropic:scripted"], "scenarios": [scenario] })
}

pub fn run(project: &Project, eval: Value, options: &str) -> Output {
    project.write("eval.yaml", eval);
    project.run(&format!("run -c eval.yaml {options}"))
}

/// As a push to main does it.
pub fn gated(project: &Project, answers: &str, options: &str) -> Output {
    run(
        project,
        eval_of(answers),
        &format!("--branch main --baseline main {options}"),
    )
}

pub fn baseline(project: &Project) -> Value {
    project.json("run -c eval.yaml --baseline main --dry-run")["baseline_run"].take()
}

fn a_collapse_of_five_cases_is_a_regression_and_no_baseline(project: &Project) {
    gated(project, "yyyyy", "")
        .exits(0)
        .says("Every job passed");
    gated(project, "nnnnn", "--dry-run")
        .exits(0)
        .says("up to 200 jobs");
    let found = gated(project, "nnnnn", "--format json").exits(1).json();
    assert_eq!(
        [
            &found["verdict"],
            &found["gate"]["agents"][0]["worse"]["cases"][0]["evidence"]
        ],
        ["regression", "confirmed"]
    );
    assert_eq!(found["gate"]["gate"]["confirmation_jobs"], 56);
    gated(project, "nnnnn", "--confirm-jobs 0")
        .exits(4)
        .says("say/0, say/1, say/2, say/3, say/4. A higher --confirm-jobs");
    assert_eq!(baseline(project), 1);
}

#[test]
fn three_of_eighteen_are_a_regression_on_every_front() {
    let project = Project::local();
    gated(&project, &"y".repeat(18), "").exits(0);
    gated(&project, &("nnn".to_owned() + &"y".repeat(15)), "")
        .exits(1)
        .says("against run 1: regression")
        .says("0/40");
    assert_eq!(
        project.json("compare 1 2")["comparisons"][0]["verdict"],
        "regression"
    );
    let mut editor = Editor::over_stdio(&project);
    for (tool, arguments) in [
        (
            "eval_results",
            json!({ "action": "compare", "run_ids": [1, 2] }),
        ),
        (
            "eval_analyze",
            json!({ "action": "compare_runs", "run_ids": [1, 2] }),
        ),
        ("eval_launch", json!({ "action": "poll", "run_id": 2 })),
    ] {
        let reply = editor.call(tool, arguments).to_string();
        assert!(
            reply.contains(r#""verdict":"regression""#) && !reply.contains("no_regression"),
            "{reply}"
        );
    }
    let (_server, page) = dashboard(&project);
    for path in ["", "runs/2", "compare?run=1&run=2"] {
        let page = page(path);
        assert!(
            page.contains("regression<") && !page.to_lowercase().contains("no regression"),
            "{path}"
        );
    }
}

#[test]
fn a_case_that_only_flickered_is_cleared_by_its_first_pass() {
    // The tool gives back its session's id. Each run's preflight takes one, so the second run's job has the fourth.
    let project = Project::with_sim(evalfarm_sim::Options {
        echo_headers: true,
        ..Default::default()
    });
    let checks = json!({ "response_assertions": [{ "type": "not_contains", "value": "mcp-session-id\":\"4\"" }] });
    project.write_eval(json!({ "id": "coin", "prompt": "CALL echo_headers {}", "eval": checks }));
    project.run("run -c eval.yaml").exits(0);
    let found = project
        .run("run -c eval.yaml --baseline 1 --format json")
        .exits(0)
        .json();
    assert_eq!(
        [
            &found["jobs"]["failed"],
            &found["gate"]["gate"]["confirmation_jobs"]
        ],
        [1, 1]
    );
    assert_eq!(
        found["gate"]["agents"][0]["worse"]["cases"][0]["evidence"],
        "not_confirmed"
    );
}

#[test]
fn a_stuck_case_that_is_not_proven_is_inconclusive_until_it_is_accepted() {
    let project = Project::local();
    gated(&project, "yyyn", "").exits(4);
    gated(&project, "yynn", "")
        .exits(4)
        .says("in 40 fresh trials: say/2.")
        .says("evalfarm baseline accept 2");
    assert_eq!(baseline(&project), 1);
    project.run("baseline accept 2").exits(0);
    gated(&project, "yynn", "").exits(0);
    project
        .run("delete 2")
        .exits(2)
        .says("evalfarm baseline clear 2");
    project.run("baseline clear 2").exits(0);
    project.run("delete 2").exits(0);
}

fn a_folders_files_pool_their_stuck_cases(project: &Project) {
    let verdicts = |files: [&str; 4], code| {
        (0..).zip(files).for_each(|(file, answers)| {
            project.write(&format!("evals/{file}.yaml"), eval_of(answers))
        });
        let runs = project
            .run("run -c evals --branch main --baseline main --format json")
            .exits(code)
            .json();
        Vec::from_iter(
            runs.as_array()
                .unwrap()
                .iter()
                .map(|run| run["verdict"].as_str().unwrap().to_owned()),
        )
    };
    let sound = "yyyyyyy";
    verdicts([sound; 4], 0);
    assert_eq!(verdicts(["nnnnnnn"; 4], 1), ["regression"; 4]);
    // Alone, a file's quarter of the budget could not prove one case.
    assert_eq!(
        verdicts([sound, sound, "nyyyyyy", sound], 1),
        [
            "no_regression",
            "no_regression",
            "regression",
            "no_regression"
        ]
    );

    project.write("evals/new.yaml", eval_of("yy"));
    assert_eq!(verdicts([sound; 4], 0)[4], "passed");
}

#[test]
fn a_replaced_agent_is_paired_where_that_is_clear_and_else_by_name() {
    let project = Project::local();
    // An agent with one turn never gets to answer.
    let with = |agents: &[(&str, u32)]| {
        let agent = |&(id, turns): &(&str, u32)| json!({ "id": id, "provider": "openai", "model": id, "max_turns": turns });
        let rows = Vec::from_iter((0..8).map(|id| json!({ "book": 101 + id })));
        let scenario = json!({ "id": "s", "servers": ["library"], "dataset": rows, "prompt": r#"CALL get_book {"book": {{book}} }"# });
        json!({ "agents": Vec::from_iter(agents.iter().map(agent)), "servers": { "library": { "url": "$SIM/mcp" } }, "scenarios": [scenario] })
    };
    run(&project, with(&[("same", 9), ("old", 9)]), "").exits(0);
    run(&project, with(&[("same", 9), ("new", 1)]), "--baseline 1")
        .exits(1)
        .says("old → new");
    run(
        &project,
        with(&[("same", 9), ("new", 1)]),
        "--baseline 1 --margin 50%",
    )
    .exits(1);
    let both_replaced = || with(&[("first", 9), ("second", 1)]);
    run(&project, both_replaced(), "--baseline 1")
        .exits(4)
        .says("which of first, second replaces which of old, same");
    run(&project, both_replaced(), "--baseline 1 --pair old=second")
        .exits(1)
        .says("same → first");
    run(&project, both_replaced(), "--baseline 1 --pair olt=second")
        .exits(2)
        .says("Choose from: same, old");
    project.run("compare 1 4").exits(0).says("inconclusive");
    project
        .run("compare 1 4 --pair old=second")
        .exits(0)
        .says("against run 1: regression");
}

fn changed_checks_are_compared_on_those_that_both_runs_have(project: &Project) {
    let with = |tool: &str, constraints: Value| {
        let rows = Vec::from_iter((0..3).map(|id| json!({ "id": id, "tool": tool })));
        let checks = json!({ "tool_constraints": constraints });
        project.write_eval(
            json!({ "id": "s", "dataset": rows, "prompt": r#"CALL {{tool}} {"book": 101}"#, "eval": checks }),
        );
        project.run("run -c eval.yaml --branch main --baseline main --pull-request")
    };
    with("get_book", json!({ "required_tools": ["get_book"] })).exits(0);
    project.run("run -c eval.yaml --branch main").exits(0);
    with(
        "get_loan",
        json!({ "required_tools": ["get_book"], "max_calls": 5 }),
    )
    .exits(1)
    .says("100.0% → 0.0%");
    with(
        "get_loan",
        json!({ "required_tools": ["get_book"], "weight": 2 }),
    )
    .exits(1)
    .says("100.0% → 0.0%");
    with(
        "get_book",
        json!({ "required_tools": ["get_book"], "max_calls": 0 }),
    )
    .exits(0)
    .says("Cases that fail a new check, for anthropic:scripted-careful: s/");
    with("get_book", json!({ "required_tools": ["get_loan"] }))
        .exits(4)
        .says("regrade the baseline");
}

#[test]
fn new_cases_are_named_and_too_many_unpaired_ones_are_inconclusive() {
    let project = Project::local();
    gated(&project, &"y".repeat(10), "").exits(0);
    gated(&project, &("y".repeat(10) + "n"), "--pull-request")
        .exits(0)
        .says("New cases that never passed, for anthropic:scripted: say/10.");
    gated(&project, &"y".repeat(9), "--pull-request").exits(0);
    gated(&project, &"y".repeat(8), "--pull-request")
        .exits(4)
        .says("2 of the baseline's 10 cases could not be compared");

    // Choosing one scenario removes no other.
    let mut eval = eval_of(&"y".repeat(10));
    eval["scenarios"]
        .as_array_mut()
        .unwrap()
        .push(json!({ "id": "other", "prompt": "SAY y" }));
    run(&project, eval.clone(), "--branch main").exits(0);
    run(&project, eval, "--baseline main -s other").exits(0);
}

fn must_pass_and_a_minimum_pass_rate_hold_beside_the_gate(project: &Project) {
    run(project, eval_of("yyyn"), "--branch main").exits(1);
    gated(project, "yyyn", "--min-pass-rate 70%").exits(0);
    gated(project, "yyyn", "--min-pass-rate 80%")
        .exits(1)
        .says("failed")
        .says("Each agent needs 80.0%");
    gated(project, "yyynnn", "--min-pass-rate 70% --pull-request").exits(1);

    let mut eval = eval_of("yyyn");
    eval["scenarios"][0]["must_pass"] = true.into();
    run(project, eval.clone(), "--baseline main")
        .exits(1)
        .says("1 job that must pass failed: say/3.");
    run(project, eval, "--min-pass-rate 50%")
        .exits(1)
        .says("1 job that must pass failed: say/3.");
    assert_eq!(
        project
            .json("results list --status failed")
            .as_array()
            .unwrap()
            .len(),
        5
    );
}

#[test]
fn a_baseline_that_matches_nothing_is_named_before_the_first_job() {
    let project = Project::local();
    run(&project, eval_of("y"), "--branch main").exits(0);
    project
        .run("run -c eval.yaml --baseline mian")
        .exits(2)
        .says("Did you mean `main`?");
    assert_eq!(project.sim.stats().model_calls, 1);
    project
        .run("run -c eval.yaml --baseline production --dry-run")
        .exits(0)
        .says("Known ones: main");
    project
        .run("run -c eval.yaml --baseline production")
        .exits(4);
}

#[test]
fn rows_without_ids_still_pair_when_a_check_begins_to_use_a_column() {
    let project = Project::local();
    let with = |checks: &[&str]| {
        let rows = Vec::from_iter((0..4).map(|n| json!({ "n": n, "twice": 2 * n })));
        let checks = Vec::from_iter(
            checks
                .iter()
                .map(|value| json!({ "type": "contains", "value": value })),
        );
        let scenario = json!({ "id": "s", "dataset": rows, "prompt": "SAY {{n}}", "eval": { "response_assertions": checks } });
        json!({ "agents": ["anthropic:scripted"], "scenarios": [scenario] })
    };
    run(&project, with(&["{{n}}"]), "").exits(0);
    let found = run(
        &project,
        with(&["{{n}}", "{{twice}}"]),
        "--baseline 1 --format json",
    )
    .exits(0)
    .json();
    let agent = &found["gate"]["agents"][0];
    assert_eq!(
        [
            &agent["paired_cases"],
            &agent["added"]["count"],
            &agent["failing_new_checks"]["count"]
        ],
        [4, 0, 3]
    );
    project
        .run("regrade 1 -c eval.yaml")
        .exits(1)
        .says("1 passed, 3 failed");
}

#[test]
fn without_git_the_ci_systems_variables_name_the_run_and_a_forks_main_is_no_baseline() {
    let project = Project::local();
    project.write("eval.yaml", eval_of("yy"));
    let in_ci = |variables: &[(&str, &str)]| {
        let mut command =
            project.command("run -c eval.yaml --tag main --baseline main --format json");
        Output::of(Process::start(command.envs(variables.iter().copied())))
            .exits(0)
            .json()
    };
    let pushed = in_ci(&[("GIT_BRANCH", "origin/main"), ("GIT_COMMIT", "1a2b3c")]);
    assert_eq!(
        [&pushed["git_branch"], &pushed["git_commit"]],
        ["main", "1a2b3c"]
    );
    let from_fork = in_ci(&[("GITHUB_HEAD_REF", "main"), ("GITHUB_BASE_REF", "main")]);
    assert_eq!(
        (&from_fork["baseline_run"], &from_fork["git_branch"]),
        (&json!(1), &json!("fork:main"))
    );
    assert_eq!(baseline(&project), 1);
    assert_eq!(
        project.json("run -c eval.yaml --commit 4d5e")["git_commit"],
        "4d5e"
    );
}

#[test]
fn a_slow_slide_is_held_against_an_older_run() {
    let project = Project::local();
    let night = |broken: usize| {
        gated(
            &project,
            &("n".repeat(broken) + &"y".repeat(220 - broken)),
            "--confirm-jobs 0",
        )
    };
    for broken in [0, 4, 8] {
        night(broken).exits(0);
    }
    night(12)
        .exits(1)
        .says("has slid from 100.0% to 94.5% since run 1");
}

/// The server, and a way to read its pages.
fn dashboard(project: &Project) -> (Process, impl Fn(&str) -> String + use<>) {
    let port = free_port();
    let mut server = project.start(&format!("serve --port {port}"));
    server.until_it_says("The dashboard is at");
    (server, move |path: &str| {
        http(|client| client.get(format!("http://127.0.0.1:{port}/{path}")))
            .unwrap()
            .1
    })
}

#[test]
fn without_a_gate_a_drop_stays_a_regression_until_it_recovers_or_is_accepted() {
    let project = Project::local();
    let (_server, page) = dashboard(&project);
    let night = |failing: usize, agent: &str| {
        let answers = "n".repeat(failing) + &"y".repeat(30 - failing);
        let mut eval = eval_of(&answers);
        eval["agents"] = json!([agent]);
        run(&project, eval, "--branch main")
    };
    night(1, "openai:old");
    night(16, "openai:old").says("It is a regression from run 1");
    night(16, "openai:old").says("It is a regression from run 1");
    assert!(page("").contains("1 regression in") && page("").contains("still regressed"));
    assert!(
        page("runs/3").contains("Run 3 against run 1")
            && page("runs/3").contains("regression from run 1")
    );
    night(1, "openai:old");
    assert!(page("").contains("No regression was found"));
    night(20, "openai:new").says("It is a regression from run 4");
    assert!(page("").contains("1 regression in"));
    project.run("baseline accept 5").exits(0);
    assert!(page("").contains("No regression was found"));
    assert_eq!(
        night(20, "openai:new").stdout.matches("regression").count(),
        0
    );

    for answers in ["yyyyyyyy", "nnnnnnnn"] {
        (0..7).for_each(|file| project.write(&format!("evals/{file}.yaml"), eval_of(answers)));
        project.write("evals/tiny.yaml", eval_of(&answers[..3]));
        project.run("run -c evals");
    }
    assert!(page("").contains("7 regressions in the latest runs of 9 evals. 1 run inconclusive"));
}
