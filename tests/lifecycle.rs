//! Cancelling, resuming, retrying and deleting runs.

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::{Output, Process, Project, Proxy, until};

on_both_sizes!(
    a_signal_cancels_the_run_and_resume_pays_only_for_the_rest,
    a_detached_run_is_watched_and_cancelled_from_elsewhere,
    errored_jobs_get_one_more_attempt_and_then_wait_for_retry,
    a_repeated_key_makes_one_run,
    delete_and_prune_remove_traces_as_well_as_rows,
);

fn a_signal_cancels_the_run_and_resume_pays_only_for_the_rest(project: &Project) {
    project.write_fees(20, 4);
    for (command, signal) in [
        ("run -c eval.yaml --concurrency 8", Signal::SIGINT),
        ("resume 1", Signal::SIGTERM),
    ] {
        project.until_sim(|stats| stats.held == 0);
        let mut run = project.start(&format!("{command} --junit junit.xml"));
        project.until_sim(|stats| stats.held == 4);
        project.until_passed(1, 20);
        run.signal(signal);
        Output::of(run)
            .exits(3)
            .says("20 passed, 4 cancelled")
            .says("evalfarm resume 1");
        assert!(project.read("junit.xml").contains("4 jobs did not finish"));
        project.until_sim(|stats| stats.sessions_opened == stats.sessions_closed);
    }
    project.sim.release();
    project.run("resume 1").exits(0).says("4 jobs left");
    project.assert_whole(1, 24);
    project.run("resume 1").exits(0).says("0 jobs left");
    assert_eq!(project.sim.stats().answers, 24);
}

fn a_detached_run_is_watched_and_cancelled_from_elsewhere(project: &Project) {
    project.write_fees(0, 30);
    assert_eq!(
        project
            .run("run -c eval.yaml --detach --concurrency 3")
            .exits(0)
            .stdout,
        "1\n"
    );
    let watch = project.start("watch 1");
    project.until_sim(|stats| stats.held == 3);
    project.run("status").exits(0).says("0/30");
    project.run("resume 1").exits(2).says("still running");
    project.run("delete 1").exits(2).says("still running");
    project.run("cancel 1").exits(0).says("30 cancelled");
    Output::of(watch).exits(3).says("cancelled");
    project.until_sim(|stats| stats.held == 0);

    project.sim.release();
    project.run("resume 1 --detach").exits(0);
    project.assert_whole(1, 30);
    project.run("cancel 1").exits(0).says("already ended");
    assert_eq!(
        (
            project.sim.stats().answers,
            project.sim.stats().peak_in_flight
        ),
        (30, 3)
    );
}

fn errored_jobs_get_one_more_attempt_and_then_wait_for_retry(project: &Project) {
    let server = Proxy::to(&project.sim.url());
    server.refuse(500, "", |body| body.contains(r#""name":"get_book""#));
    // The hasty agent needs no `get_book` for member 4.
    project.write_fees(4, 0);
    let url = format!("{}/mcp", server.url);
    let run = project
        .run(&format!("run -c eval.yaml --agents openai:scripted-hasty --min-pass-rate 0 --server-url library={url}"));
    run.exits(3)
        .says("1 failed, 3 errored")
        .says("25.0%")
        .says("server error")
        .says("evalfarm retry 1");
    assert_eq!(
        project
            .json("trace 1 0")
            .as_array()
            .unwrap()
            .iter()
            .filter(|event| event.get("restart").is_some())
            .count(),
        1
    );
    project.run("resume 1").exits(3).says("0 jobs left");

    server.mend();
    let run = project.run("retry 1 --format json").exits(0).json();
    assert_eq!(
        (&run["jobs"]["passed"], &run["jobs"]["errored"]),
        (&json!(3), &json!(0))
    );
    let (spend, stats) = (&run["agents"][0]["spend"], project.sim.stats());
    assert_eq!(
        spend["input_tokens"].as_u64().unwrap() + spend["output_tokens"].as_u64().unwrap(),
        stats.tokens
    );
    assert_eq!(stats.answers, 4);
}

fn a_repeated_key_makes_one_run(project: &Project) {
    project.write_fees(5, 0);
    let runs: Vec<_> = (0..3)
        .map(|_| project.start("run -c eval.yaml --idempotency-key night-1 --format json"))
        .collect();
    runs.into_iter()
        .for_each(|run| assert_eq!(Output::of(run).exits(0).json()["id"], 1));
    assert_eq!(project.sim.stats().answers, 5);
    project
        .run("run -c eval.yaml --idempotency-key night-1 -n 2")
        .exits(2)
        .says("new key");
    assert_ne!(project.json("run -c eval.yaml")["id"], 1);
}

fn delete_and_prune_remove_traces_as_well_as_rows(project: &Project) {
    project.write_fees(3, 0);
    project.run("run -c eval.yaml").exits(0);
    let first = project.files("home/traces");
    let unrecorded = project.packs()[0].with_file_name("unreadable.jsonl.zst");
    std::fs::write(&unrecorded, "not a pack").unwrap();
    project.run("run -c eval.yaml").exits(0);

    project.run("delete 1").exits(0).says("Deleted 1 run: 1");
    assert!(first.iter().all(|file| !file.exists()));
    project.run("trace 1 0").exits(2).says("no run 1");
    project.run("delete 1").exits(2).says("no run 1");
    project.assert_whole(2, 3);

    project
        .run("prune --older-than 1d")
        .exits(0)
        .says("Deleted 0 runs");
    until("run 2 is a second old", || {
        project.json("prune --older-than 1s --dry-run")["run_ids"] == json!([2])
    });
    project
        .run("prune --older-than 1s")
        .exits(0)
        .says("Deleted 1 run: 2");
    assert_eq!(
        (project.json("results list"), project.files("home/traces")),
        (json!([]), vec![unrecorded])
    );
    assert_eq!(project.json("run -c eval.yaml")["id"], 3);
}

#[test]
fn a_local_run_that_is_killed_twice_repeats_no_finished_job() {
    let project = Project::local();
    project.write_fees(40, 4);
    for command in ["run -c eval.yaml --concurrency 8", "resume 1"] {
        let mut run = project.start(command);
        project.until_sim(|stats| stats.held == 4);
        project.until_passed(1, 40);
        run.end();
        project.until_sim(|stats| stats.held == 0);
        project
            .run("watch 1")
            .exits(3)
            .says("interrupted")
            .says("40 passed, 4 open");
    }
    project.sim.release();
    project.run("resume 1").exits(0);
    project.assert_whole(1, 44);
    assert_eq!(project.sim.stats().answers, 44);
}

#[test]
fn a_disk_that_takes_no_more_stops_the_run_and_it_can_be_resumed() {
    let project = Project::local();
    project.write_fees(600, 0);
    // No file may grow past 300 KiB. Unlike a small file system, this takes no root.
    let mut limited = project.program("bash");
    limited.args([
        "-c",
        r#"trap "" XFSZ; ulimit -f 300; exec "$0" run -c eval.yaml"#,
        env!("CARGO_BIN_EXE_evalfarm"),
    ]);
    Output::of(Process::start(&mut limited))
        .exits(3)
        .says("error: cannot")
        .says("evalfarm resume 1");
    project.run("resume 1").exits(0);
    project.assert_whole(1, 600);
}
