//! Trouble that every job would meet pauses them, and errors none.

use std::sync::atomic::{AtomicU32, Ordering};

use serde_json::{Value, json};

use crate::support::{Farm, Output, Project, Proxy, Setup, Webhook, free_port, until};

on_both_sizes!(
    a_run_that_cannot_start_ends_with_its_reason,
    a_server_that_comes_back_is_noticed
);

const NO_CREDIT: &str = r#"{"error": {"type": "insufficient_quota", "code": "credit_balance_exhausted", "message": "Empty."}}"#;

/// True from the request after the first `count` on.
fn after(count: u32) -> impl Fn(&str) -> bool {
    let seen = AtomicU32::new(0);
    move |_| seen.fetch_add(1, Ordering::Relaxed) >= count
}

fn a_run_that_cannot_start_ends_with_its_reason(project: &Project) {
    project.write_fees(5000, 0);
    let run = project
        .run(&format!(
            "run -c eval.yaml --format json --server-url library=http://127.0.0.1:{}/mcp",
            free_port()
        ))
        .exits(3)
        .json();
    assert_eq!(
        (&run["state"], &run["jobs"]["open"]),
        (&json!("paused"), &json!(5000))
    );
    assert!(run["reason"].as_str().unwrap().contains("library"));
    assert_eq!(project.sim.stats().model_calls, 0);
}

fn a_server_that_comes_back_is_noticed(project: &Project) {
    let server = Proxy::to(&project.sim.url());
    project.write_fees(150, 0);
    let command = format!(
        "run -c eval.yaml --min-pass-rate 0.5 --server-url library={}/mcp",
        server.url
    );
    server.refuse(502, "Bad gateway", after(200));
    let mut run = project.start(&command);
    run.until_it_says("is waiting for this to be mended");
    server.mend();
    run.wait();
    let run = project.json("results show 1");
    assert!(
        run["state"] == "completed" && run["jobs"]["errored"].as_u64().unwrap() < 5,
        "{run}"
    );

    server.refuse(502, "Bad gateway", after(200));
    project
        .run(&format!("{command} --patience 1s"))
        .exits(3)
        .says("paused")
        .says("502");
}

#[test]
fn empty_credit_pauses_only_its_own_jobs_and_the_webhook_hears_of_it() {
    let (mut project, webhook) = (Project::local(), Webhook::start());
    let provider = Proxy::to(&project.sim.url());
    project.set("OPENAI_BASE_URL", format!("{}/v1", provider.url));
    project.set("EVALFARM_WEBHOOK_URL", &webhook.url);
    project.write_fees(300, 0);
    provider.refuse(429, NO_CREDIT, after(30));
    let run = project
        .run("run -c eval.yaml --agents openai:a,anthropic:b --format json")
        .exits(3)
        .says("Add credit")
        .json();
    assert_eq!(
        [
            &run["state"],
            &run["jobs"]["errored"],
            &run["agents"][1]["jobs"]["passed"]
        ],
        [&json!("paused"), &json!(0), &json!(300)]
    );

    provider.refuse(401, "{}", |_| true);
    project.run("resume 1").exits(3).says("OPENAI_API_KEY");
    provider.mend();
    project.run("resume 1").exits(0).says("600 passed");
    let told = |event: &Value| {
        (event["event"] != "run.waiting")
            .then(|| format!("{} {}", event["event"], event["run"]["verdict"]))
    };
    let events: Vec<_> = webhook.received().iter().filter_map(told).collect();
    assert_eq!(
        events,
        [
            r#""run.paused" "incomplete""#,
            r#""run.paused" "incomplete""#,
            r#""run.ended" "passed""#
        ]
    );
}

/// Most cases are bad, so that some come in a row, and at the end, where no later job shows that others work.
fn assert_only_bad_cases_error(project: &Project, options: &str) {
    for concurrency in [1, 16] {
        let run = project.json(&format!(
            "run -c eval.yaml --concurrency {concurrency} {options}"
        ));
        let jobs = &run["jobs"];
        assert!(
            run["state"] == "completed" && jobs["passed"] == 2 && jobs["errored"] == 4,
            "{run}"
        );
    }
}

#[test]
fn cases_that_a_server_always_refuses_error_by_themselves() {
    let project = Project::local();
    let server = Proxy::to(&project.sim.url());
    server.refuse(401, "", |body| {
        (1..=4).any(|member| body.contains(&format!(r#""member":{member}}}"#)))
    });
    project.write_fees(6, 0);
    assert_only_bad_cases_error(
        &project,
        &format!("--server-url library={}/mcp", server.url),
    );
}

#[test]
fn a_case_whose_many_repeats_all_break_the_server_pauses_no_run() {
    let project = Project::local();
    let server = Proxy::to(&project.sim.url());
    project.write_fees(2, 0);
    // One of the two comes last.
    for member in [1, 2] {
        server.refuse(500, "", move |body| {
            body.contains(&format!(r#""member":{member}}}"#))
        });
        let run = format!(
            "run -c eval.yaml -n 55 --concurrency 2 --retries 0 --server-url library={}/mcp",
            server.url
        );
        project.run(&run).exits(3).says("55 passed, 55 errored");
    }
}

#[test]
fn cases_that_a_provider_refuses_in_unknown_words_error_by_themselves() {
    let mut project = Project::local();
    let provider = Proxy::to(&project.sim.url());
    project.set("ANTHROPIC_BASE_URL", &provider.url);
    project.write_fees(6, 0);
    for status in [403, 404] {
        let is_bad = |body: &str| (1..=4).any(|member| body.contains(&format!("member {member} ")));
        provider.refuse(status, r#"{"error": {"message": "Not for you."}}"#, is_bad);
        assert_only_bad_cases_error(&project, "");
    }
}

#[test]
fn a_days_quota_pauses_the_run_with_the_providers_words() {
    let mut project = Project::local();
    let provider = Proxy::to(&project.sim.url());
    project.set("ANTHROPIC_BASE_URL", &provider.url);
    project.write_fees(6, 0);
    provider.refuse(
        429,
        r#"{"error": {"message": "Rate limit reached on tokens per day (TPD)"}}"#,
        after(3),
    );
    project
        .run("run -c eval.yaml")
        .exits(3)
        .says("paused")
        .says("tokens per day (TPD)");
    provider.mend();
    project.run("resume 1").exits(0).says("6 passed");
}

#[test]
fn a_farm_tells_of_an_outage_and_of_the_end_and_waits_for_workers_only_so_long() {
    let webhook = Webhook::start();
    let mut farm = Farm::with(Setup {
        webhook: webhook.url.clone(),
        ..Setup::default()
    });
    farm.project.write_fees(100, 0);
    farm.project
        .run("run -c eval.yaml --patience 1s")
        .exits(3)
        .says("waited too long for a worker");

    farm.add_worker(&[]);
    let server = Proxy::to(&farm.project.sim.url());
    server.refuse(502, "Bad gateway", after(200));
    let run = farm.project.start(&format!(
        "run -c eval.yaml --server-url library={}/mcp",
        server.url
    ));
    until("the outage is told", || {
        webhook
            .received()
            .iter()
            .any(|event| event["event"] == "run.waiting")
    });
    server.mend();
    let verdict = if Output::of(run).code == 0 {
        "passed"
    } else {
        "incomplete"
    };
    until("the end is told", || {
        webhook.received().last().unwrap()["event"] == "run.ended"
    });
    let events = webhook.received();
    assert_eq!(
        (
            &events[0]["event"],
            &events.last().unwrap()["run"]["verdict"]
        ),
        (&json!("run.paused"), &json!(verdict))
    );
}

#[test]
fn a_server_that_comes_back_is_noticed_while_another_agent_has_no_key() {
    let mut project = Project::local();
    project.variables.remove("OPENAI_API_KEY");
    let server = Proxy::to(&project.sim.url());
    server.refuse(502, "Bad gateway", after(100));
    project.write_fees(60, 0);
    let mut run = project.start(&format!(
        "run -c eval.yaml --agents openai:a,anthropic:b --server-url library={}/mcp",
        server.url
    ));
    run.until_it_says("502");
    server.mend();
    assert_eq!(run.wait(), 3);
    assert_eq!(
        project.json("results show 1")["agents"][1]["jobs"]["open"],
        0
    );
}

#[test]
fn one_bad_case_with_many_repeats_holds_up_no_other() {
    let mut project = Project::local();
    let provider = Proxy::to(&project.sim.url());
    provider.refuse(400, "{}", |body| body.contains("member 2 "));
    project.set("ANTHROPIC_BASE_URL", &provider.url);
    project.write_fees(3, 0);
    project
        .run("run -c eval.yaml -n 30 --concurrency 4")
        .exits(3)
        .says("60 passed, 30 errored");
}

#[test]
fn a_worker_without_a_key_leaves_the_jobs_to_one_that_has_it() {
    let mut farm = Farm::start();
    farm.add_worker(&["--concurrency 4"]);
    farm.variables.remove("ANTHROPIC_API_KEY");
    farm.add_worker(&[]);
    farm.until_status(|status| status["workers"].as_array().unwrap().len() == 2);
    farm.project.write_fees(200, 0);
    farm.project
        .run("run -c eval.yaml")
        .exits(0)
        .says("200 passed.");
    farm.coordinators[0].until_it_says("ANTHROPIC_API_KEY");
}
