//! Cancelling, resuming, retrying and deleting runs.

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::{Desk, Output, Process, Proxy, until};

on_both_sizes!(
    a_signal_cancels_the_run_and_resume_pays_only_for_the_rest,
    a_detached_run_is_watched_and_cancelled_from_elsewhere,
    errored_jobs_get_one_more_attempt_and_then_wait_for_retry,
    a_repeated_key_makes_one_run,
    delete_and_prune_remove_traces_as_well_as_rows,
);

fn a_signal_cancels_the_run_and_resume_pays_only_for_the_rest(desk: &Desk) {
    desk.write_fees(20, 4);
    for (command, signal) in [("run -c eval.yaml --concurrency 8", Signal::SIGINT), ("resume 1", Signal::SIGTERM)] {
        desk.until_sim(|stats| stats.held == 0);
        let mut run = desk.start(&format!("{command} --junit junit.xml"));
        desk.until_sim(|stats| stats.held == 4);
        desk.until_passed(1, 20);
        run.signal(signal);
        Output::of(run).exits(3).says("20 passed, 4 cancelled").says("evalfarm resume 1");
        assert!(desk.read("junit.xml").contains("4 jobs did not finish"));
        desk.until_sim(|stats| stats.sessions_opened == stats.sessions_closed);
    }
    desk.sim.release();
    desk.run("resume 1").exits(0).says("4 jobs left");
    desk.assert_whole(1, 24);
    desk.run("resume 1").exits(0).says("0 jobs left");
    assert_eq!(desk.sim.stats().answers, 24);
}

fn a_detached_run_is_watched_and_cancelled_from_elsewhere(desk: &Desk) {
    desk.write_fees(0, 30);
    assert_eq!(desk.run("run -c eval.yaml --detach --concurrency 3").exits(0).stdout, "1\n");
    let watch = desk.start("watch 1");
    desk.until_sim(|stats| stats.held == 3);
    desk.run("status").exits(0).says("0/30");
    desk.run("resume 1").exits(2).says("still running");
    desk.run("delete 1").exits(2).says("still running");
    desk.run("cancel 1").exits(0).says("30 cancelled");
    Output::of(watch).exits(3).says("cancelled");
    desk.until_sim(|stats| stats.held == 0);

    desk.sim.release();
    desk.run("resume 1 --detach").exits(0);
    desk.assert_whole(1, 30);
    desk.run("cancel 1").exits(0).says("already ended");
    assert_eq!((desk.sim.stats().answers, desk.sim.stats().peak_in_flight), (30, 3));
}

fn errored_jobs_get_one_more_attempt_and_then_wait_for_retry(desk: &Desk) {
    let server = Proxy::to(&desk.sim.url());
    server.refuse(500, "", |body| body.contains(r#""name":"get_book""#));
    // The hasty agent needs no `get_book` for member 4.
    desk.write_fees(4, 0);
    let url = format!("{}/mcp", server.url);
    let run = desk
        .run(&format!("run -c eval.yaml --agents openai:scripted-hasty --min-pass-rate 0 --server-url library={url}"));
    run.exits(3).says("1 failed, 3 errored").says("25.0%").says("server error").says("evalfarm retry 1");
    assert_eq!(
        desk.json("trace 1 0").as_array().unwrap().iter().filter(|event| event.get("restart").is_some()).count(),
        1
    );
    desk.run("resume 1").exits(3).says("0 jobs left");

    server.mend();
    let run = desk.run("retry 1 --format json").exits(0).json();
    assert_eq!((&run["jobs"]["passed"], &run["jobs"]["errored"]), (&json!(3), &json!(0)));
    let (spend, stats) = (&run["agents"][0]["spend"], desk.sim.stats());
    assert_eq!(spend["input_tokens"].as_u64().unwrap() + spend["output_tokens"].as_u64().unwrap(), stats.tokens);
    assert_eq!(stats.answers, 4);
}

fn a_repeated_key_makes_one_run(desk: &Desk) {
    desk.write_fees(5, 0);
    let runs: Vec<_> = (0..3).map(|_| desk.start("run -c eval.yaml --idempotency-key night-1 --format json")).collect();
    runs.into_iter().for_each(|run| assert_eq!(Output::of(run).exits(0).json()["id"], 1));
    assert_eq!(desk.sim.stats().answers, 5);
    desk.run("run -c eval.yaml --idempotency-key night-1 -n 2").exits(2).says("new key");
    assert_ne!(desk.json("run -c eval.yaml")["id"], 1);
}

fn delete_and_prune_remove_traces_as_well_as_rows(desk: &Desk) {
    desk.write_fees(3, 0);
    desk.run("run -c eval.yaml").exits(0);
    let first = desk.files("home/traces");
    let unrecorded = desk.packs()[0].with_file_name("unreadable.jsonl.zst");
    std::fs::write(&unrecorded, "not a pack").unwrap();
    desk.run("run -c eval.yaml").exits(0);

    desk.run("delete 1").exits(0).says("Deleted 1 run: 1");
    assert!(first.iter().all(|file| !file.exists()));
    desk.run("trace 1 0").exits(2).says("no run 1");
    desk.run("delete 1").exits(2).says("no run 1");
    desk.assert_whole(2, 3);

    desk.run("prune --older-than 1d").exits(0).says("Deleted 0 runs");
    until("run 2 is a second old", || desk.json("prune --older-than 1s --dry-run")["run_ids"] == json!([2]));
    desk.run("prune --older-than 1s").exits(0).says("Deleted 1 run: 2");
    assert_eq!((desk.json("results list"), desk.files("home/traces")), (json!([]), vec![unrecorded]));
    assert_eq!(desk.json("run -c eval.yaml")["id"], 3);
}

#[test]
fn a_local_run_that_is_killed_twice_repeats_no_finished_job() {
    let desk = Desk::local();
    desk.write_fees(40, 4);
    for command in ["run -c eval.yaml --concurrency 8", "resume 1"] {
        let mut run = desk.start(command);
        desk.until_sim(|stats| stats.held == 4);
        desk.until_passed(1, 40);
        run.end();
        desk.until_sim(|stats| stats.held == 0);
        desk.run("watch 1").exits(3).says("interrupted").says("40 passed, 4 open");
    }
    desk.sim.release();
    desk.run("resume 1").exits(0);
    desk.assert_whole(1, 44);
    assert_eq!(desk.sim.stats().answers, 44);
}

#[test]
fn a_disk_that_takes_no_more_stops_the_run_and_it_can_be_resumed() {
    let desk = Desk::local();
    desk.write_fees(600, 0);
    // No file may grow past 300 KiB. Unlike a small file system, this takes no root.
    let mut limited = desk.program("bash");
    limited.args(["-c", r#"trap "" XFSZ; ulimit -f 300; exec "$0" run -c eval.yaml"#, env!("CARGO_BIN_EXE_evalfarm")]);
    Output::of(Process::start(&mut limited)).exits(3).says("error: cannot").says("evalfarm resume 1");
    desk.run("resume 1").exits(0);
    desk.assert_whole(1, 600);
}
