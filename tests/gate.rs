//! `run --baseline`.

use evalfarm_sim::{Options, Sim, expected_answer};
use serde_json::{Value, json};

use crate::support::{Farm, Output, Process, Project, RUNTIME};

on_both_sizes!(
    a_branch_or_tag_means_its_newest_good_run,
    one_broken_case_is_confirmed_by_fresh_trials,
    a_clear_regression_stops_early,
    a_gate_that_is_cancelled_while_it_confirms_can_be_resumed,
);

/// The library's next version. It is wrong for the members that [`broken`] gives.
pub fn faulty_library() -> Sim {
    RUNTIME
        .block_on(evalfarm_sim::start(Options {
            faulty_library: true,
            ..Options::default()
        }))
        .unwrap()
}

pub fn broken(place: u64) -> u64 {
    13 + 19 * place
}

/// Members 1 to `sound`, for whom both versions are right, and `wrong` others.
pub fn write_members(project: &Project, sound: u64, wrong: u64) {
    write_with_pause(project, sound, wrong, "-");
}

fn write_with_pause(project: &Project, sound: u64, wrong: u64, pause: &str) {
    project.write_fees(1, 0);
    let members = (1..=sound).chain((0..wrong).map(broken));
    let rows =
        members.map(|member| format!("{member},{member},{pause},{}\n", expected_answer(member)));
    project.write(
        "members.csv",
        "id,member,pause,answer\n".to_owned() + &rows.collect::<String>(),
    );
}

pub fn against(library: &Sim, options: &str) -> String {
    format!(
        "run -c eval.yaml --server-url library={}/mcp {options}",
        library.url()
    )
}

fn first_worse(run: &Value) -> &Value {
    &run["gate"]["agents"][0]["worse"]["cases"][0]
}

fn a_branch_or_tag_means_its_newest_good_run(project: &Project) {
    let library = faulty_library();
    write_members(project, 2, 7);
    let baseline_of = |options: &str| {
        project.json(&format!("run -c eval.yaml --dry-run {options}"))["baseline_run"].clone()
    };
    project
        .run("run -c eval.yaml --tag main --baseline main")
        .exits(0)
        .says("No complete run");
    project.run("run -c eval.yaml --tag main -s fees").exits(0);

    let mut in_ci = project.command(&against(&library, "--tag main --baseline main"));
    let regressed = Process::start(in_ci.env("GITHUB_STEP_SUMMARY", project.path("step.md")));
    Output::of(regressed)
        .exits(1)
        .says("Run 3 against run 1: regression")
        .says("fees/13");
    assert!(
        project
            .read("step.md")
            .contains("| regression | 100.0% → 22.2% | -77.8 ("),
        "{}",
        project.read("step.md")
    );
    assert_eq!(baseline_of("--baseline main"), 1);

    project.run("baseline accept 3").exits(2).says("--as");
    project
        .run("baseline accept 3 --as main")
        .exits(0)
        .says("main");
    project
        .run(&against(&library, "--baseline main"))
        .exits(0)
        .says("no regression")
        .says("smallest visible drop");
    project
        .run(&against(&library, "--baseline main --margin 5%"))
        .exits(4)
        .says("rule out a drop of over 5.0 points");
    project.run("baseline clear 3").exits(0);
    assert_eq!(baseline_of("--baseline main"), 1);

    project
        .run("run -c eval.yaml --baseline 99")
        .exits(2)
        .says("no run 99");
    project
        .run("run -c eval.yaml --baseline 1 --baseline-server-url other=$SIM/mcp")
        .exits(2)
        .says("no such HTTP server");
    project.write(
        "eval.yaml",
        project.read("eval.yaml").replace("equals", "contains"),
    );
    project
        .run("run -c eval.yaml --baseline 1")
        .exits(4)
        .says("regrade the baseline");
}

fn one_broken_case_is_confirmed_by_fresh_trials(project: &Project) {
    let library = faulty_library();
    write_members(project, 5, 1);
    project.run("run -c eval.yaml --tag main").exits(0);
    let stuck = project
        .run(&against(&library, "--baseline main --format json"))
        .exits(1)
        .json();
    assert_eq!(
        (
            &first_worse(&stuck)["evidence"],
            &stuck["gate"]["gate"]["confirmation_jobs"]
        ),
        (&json!("confirmed"), &json!(40))
    );

    let both = project.run(&against(
        &library,
        "--baseline main --baseline-server-url library=$SIM/mcp --format json",
    ));
    assert_eq!(
        both.exits(1).json()["gate"]["gate"]["confirmation_jobs"],
        40
    );

    project.run("run -c eval.yaml --tag main").exits(0);
    project.run("run -c eval.yaml --tag main").exits(0);
    project
        .run(&against(&library, "--baseline main --confirm-jobs 19"))
        .exits(4);
    let run = project
        .run(&against(&library, "--baseline main --format json"))
        .exits(1)
        .json();
    let case = first_worse(&run);
    assert_eq!(
        [&case["case_id"], &case["evidence"]],
        ["fees/13", "confirmed"]
    );
    assert_eq!(
        (&case["fresh"], &run["jobs"]["planned"]),
        (&json!({ "passed": 0, "scored": 20 }), &json!(6))
    );

    let listed = project.json("results list");
    assert!(
        listed
            .as_array()
            .unwrap()
            .iter()
            .all(|run| run["kind"] == "full")
    );
    assert_eq!(
        project.json("trends --case fees/13")["series"][0]["points"]
            .as_array()
            .unwrap()
            .len(),
        7
    );
    project.run(&format!("delete {}", run["id"])).exits(0);
    project
        .run(&format!(
            "results show {}",
            run["gate"]["gate"]["confirmation_runs"][0]
        ))
        .exits(2)
        .says("no run");
}

fn a_clear_regression_stops_early(project: &Project) {
    let library = faulty_library();
    write_members(project, 0, 12);
    project.run("run -c eval.yaml").exits(0);
    // A second agent's only job is held back, so only the gate can end this run.
    let mut eval: Value = project.read("eval.yaml").parse().unwrap();
    let (first, mut fees) = (eval["agents"][0].clone(), eval["scenarios"][0].clone());
    fees["agent"] = first.clone();
    eval["agents"] = json!([first, "openai:scripted-careful"]);
    eval["scenarios"] = json!([fees, { "id": "held", "agent": "openai:scripted-careful", "prompt": "HOLD\nSAY yes" }]);
    project.write("eval.yaml", eval);
    let run = project
        .run(&against(
            &library,
            "--baseline 1 --stop-early --format json",
        ))
        .exits(1)
        .json();
    assert_eq!(
        [&run["verdict"], &run["state"]],
        ["regression", "cancelled"]
    );
    assert_eq!(run["gate"]["gate"]["stopped_early"], true);
    assert_eq!(
        project.json("trends")["series"][0]["points"]
            .as_array()
            .unwrap()
            .len(),
        1
    );
    project.sim.release();
    let whole = project.run("resume 2 --format json").exits(1).json();
    assert_eq!(
        (&whole["state"], &whole["jobs"]["failed"]),
        (&json!("completed"), &json!(12))
    );
}

/// Run 2 is gated. The model holds back the fresh trials on the old deployment, since only the baseline's prompts say so.
fn start_held_gate(project: &Project, library: &Sim) {
    write_with_pause(project, 2, 1, "HOLD");
    project.sim.release();
    project.run("run -c eval.yaml").exits(0);
    project.sim.hold();
    write_members(project, 2, 1);
    project
        .run(&against(
            library,
            "--baseline 1 --baseline-server-url library=$SIM/mcp --detach",
        ))
        .exits(0);
    project.until_sim(|stats| stats.held > 0);
    project
        .run("results show 2")
        .says("Waiting for fresh trials");
}

fn assert_confirmed(run: &Value) {
    assert_eq!(
        [&run["verdict"], &first_worse(run)["evidence"]],
        ["regression", "confirmed"]
    );
    assert_eq!(run["gate"]["gate"]["confirmation_jobs"], 40);
}

fn a_gate_that_is_cancelled_while_it_confirms_can_be_resumed(project: &Project) {
    let library = faulty_library();
    start_held_gate(project, &library);
    project.run("cancel 2").exits(0);
    project.run("watch 2").exits(3).says("incomplete");
    project.run("watch 8").exits(3).says("cancelled");
    project.sim.release();
    assert_confirmed(&project.run("resume 2 --format json").exits(1).json());
}

#[test]
fn a_gate_outlives_its_coordinator_and_answers_grpcurl() {
    let (mut farm, library) = (Farm::start(), faulty_library());
    farm.add_worker(&[]);
    start_held_gate(&farm.project, &library);
    farm.restart_coordinator(0);
    farm.project.sim.release();
    assert_confirmed(&farm.project.run("watch 2 --format json").exits(1).json());

    let request = json!({
        "config_yaml": farm.project.read("eval.yaml"),
        "config_path": "eval.yaml",
        "files": { "members.csv": base64::Engine::encode(&base64::prelude::BASE64_STANDARD, farm.project.read("members.csv")) },
        "options": { "gate": { "baseline": "1" } },
    });
    let run = farm.grpcurl("SubmitRun", &request).exits(0).json();
    let ended = farm
        .grpcurl("WaitRun", &json!({ "run_id": run["id"] }))
        .exits(0)
        .json();
    assert_eq!(
        (&ended["verdict"], &ended["gate"]["baselineRun"]),
        (&json!("no_regression"), &json!("1"))
    );
}

#[test]
fn a_folder_shares_one_budget_for_false_alarms() {
    let (project, library) = (Project::local(), faulty_library());
    write_members(&project, 1, 6);
    for name in ["one", "two"] {
        project.write(
            &format!("evals/{name}.yaml"),
            project
                .read("eval.yaml")
                .replace("members.csv", "../members.csv"),
        );
    }
    let faulty = format!("--baseline main --server-url library={}/mcp", library.url());
    project.run("run -c evals --tag main").exits(0);
    project
        .run(&format!("run -c evals/one.yaml {faulty} --confirm-jobs 0"))
        .exits(1);
    project
        .run(&format!("run -c evals {faulty} --confirm-jobs 0"))
        .exits(4)
        .says("may be noise");
    project.run(&format!("run -c evals {faulty}")).exits(1);
}

#[test]
fn a_run_records_its_commit_and_a_git_branch_names_its_baseline() {
    let project = Project::local();
    let git = |arguments: &str| {
        let mut git = project.program("git");
        git.args(["-c", "user.name=test", "-c", "user.email=test@example.test"])
            .args(arguments.split(' '));
        Output::of(Process::start(&mut git)).exits(0).stdout
    };
    write_members(&project, 2, 7);
    git("init --initial-branch trunk");
    git("commit --allow-empty --message first");
    let first = project
        .run("run -c eval.yaml --format json")
        .exits(0)
        .json();
    assert_eq!(
        [&first["git_branch"], &first["git_commit"]],
        ["trunk", git("rev-parse HEAD").trim()]
    );

    git("checkout -b change");
    project.run("run -c eval.yaml").exits(0);
    let library = faulty_library();
    project
        .run(&against(&library, "--baseline trunk"))
        .exits(1)
        .says("against run 1: regression");
}
