//! Limits and priorities. How fully a quota is used is a matter of time, so the benchmarks show that.

use std::time::Duration;

use evalfarm_sim::Options;
use serde_json::json;

use crate::support::{Farm, Output, Project, Proxy, Setup};

on_both_sizes!(a_deadline_and_a_newer_run_each_cancel_a_run);

const ONE_A_MINUTE: &str = "limits: [{model: 'openai:slow', requests_per_minute: 1}]";

#[test]
fn a_limit_on_calls_at_once_holds_across_workers_and_counts_the_judge() {
    let sim = Options {
        latency: Duration::from_millis(20),
        ..Options::default()
    };
    let settings = "limits: [{models: ['openai:*'], concurrency: 3}]";
    let mut farm = Farm::with(Setup {
        sim,
        settings,
        ..Setup::default()
    });
    (0..4).for_each(|_| farm.add_worker(&[]));
    let judged = json!({ "agent_assertions": [{ "label": "Greets", "prompt": "It says \"hi\"" }] });
    let scenarios = json!([{ "id": "greet", "prompt": "SAY hi", "eval": judged }]);
    farm.project.write(
        "eval.yaml",
        json!({ "agents": ["openai:a", "openai:b"], "judge": "openai:c", "scenarios": scenarios }),
    );
    farm.project.run("run -c eval.yaml -n 40").exits(0);
    let stats = farm.project.sim.stats();
    assert_eq!((stats.model_calls, stats.peak_in_flight), (160, 3));
}

#[test]
fn a_servers_limit_bounds_its_sessions() {
    let project = Project::with_sim(Options {
        latency: Duration::from_millis(10),
        ..Options::default()
    });
    project.write(
        "home/settings.yaml",
        "limits: [{server: library, concurrency: 2}]",
    );
    project.write_fees(20, 0);
    project.run("run -c eval.yaml --concurrency 16").exits(0);
    assert_eq!(project.sim.stats().peak_in_flight, 2);
    project.write(
        "home/settings.yaml",
        "limits: [{server: library, concurency: 2}]",
    );
    project
        .run("run -c eval.yaml")
        .exits(2)
        .says("settings.yaml:1:")
        .says("`concurrency`");
}

#[test]
fn a_limit_is_learnt_and_the_run_says_that_it_waits_for_it() {
    for (hide_limits, words) in [
        (false, "1200 requests a minute, as its headers say"),
        (true, "a rate learnt from its refusals"),
    ] {
        let project = Project::with_sim(Options {
            requests_per_minute: Some(1200),
            hide_limits,
            ..Options::default()
        });
        project.write_fees(1000, 0);
        let mut run = project.start("run -c eval.yaml");
        run.until_it_says(words);
        assert!(
            run.stderr()
                .contains("is waiting for quota: anthropic:scripted-careful with key ")
        );
        assert_eq!(project.json("results show 1")["jobs"]["errored"], 0);
    }
}

#[test]
fn a_throttled_model_holds_up_no_other() {
    let project = Project::local();
    project.write("home/settings.yaml", ONE_A_MINUTE);
    project.write_fees(200, 0);
    let _run = project.start("run -c eval.yaml --agents openai:slow,openai:quick --concurrency 4");
    project.until_passed(1, 200);
    assert_eq!(
        project.json("results show 1")["agents"][0]["jobs"]["open"],
        200
    );
}

#[test]
fn a_small_run_passes_a_sweep_that_is_bound_by_the_same_quota() {
    let mut farm = Farm::with(Setup {
        settings: "limits: [{model: '*', requests_per_minute: 1800}]",
        ..Setup::default()
    });
    farm.add_worker(&[]);
    farm.add_worker(&[]);
    farm.project.write_fees(5000, 0);
    farm.project.run("run -c eval.yaml --detach").exits(0);
    farm.project.until_passed(1, 1);
    farm.project.write_fees(20, 0);
    assert_eq!(
        farm.project
            .run("run -c eval.yaml --format json")
            .exits(0)
            .json()["priority"],
        "high"
    );
    let sweep = farm.project.json("results show 1");
    assert!(
        sweep["priority"] == "normal" && sweep["jobs"]["passed"].as_u64().unwrap() < 200,
        "{sweep}"
    );
}

#[test]
fn with_no_concurrency_given_a_server_that_takes_three_sessions_errors_no_job() {
    let project = Project::with_sim(Options {
        latency: Duration::from_millis(10),
        ..Options::default()
    });
    let (server, open) = (
        Proxy::to(&project.sim.url()),
        std::sync::atomic::AtomicU32::new(0),
    );
    server.refuse(503, "busy", move |body| {
        use std::sync::atomic::Ordering::Relaxed;
        match body {
            // A DELETE, or now and then the GET that looks for a notification stream.
            "" => {
                _ = open.fetch_update(Relaxed, Relaxed, |open| open.checked_sub(1));
                false
            }
            _ => {
                body.contains(r#""initialize""#)
                    && open
                        .fetch_update(Relaxed, Relaxed, |open| (open < 3).then_some(open + 1))
                        .is_err()
            }
        }
    });
    project.write_fees(60, 0);
    project
        .run(&format!(
            "run -c eval.yaml --server-url library={}/mcp",
            server.url
        ))
        .exits(0)
        .says("60 passed.");
}

fn a_deadline_and_a_newer_run_each_cancel_a_run(project: &Project) {
    project.write_fees(0, 1);
    project
        .run("run -c eval.yaml --deadline 1s")
        .exits(3)
        .says("reached its deadline");
    let [older, _other] = ["pr-7", "pr-8"].map(|key| {
        let mut run = project.start(&format!("run -c eval.yaml --supersede {key}"));
        run.until_it_says("1 job");
        run
    });
    project.write_fees(1, 0);
    project.run("run -c eval.yaml --supersede pr-7").exits(0);
    Output::of(older).exits(3).says("run 4 supersedes it");
    assert_eq!(project.json("results show 3")["state"], "running");
}
