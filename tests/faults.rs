//! One fault at a time, on real processes.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::{Farm, Output, Setup, http, until};

const QUICK: u64 = 30;
/// One for each job, and one for the preflight.
const SESSIONS: u64 = JOBS + 1;
const HELD: u64 = 6;
const JOBS: u64 = QUICK + HELD;

/// Run 1 has its quick jobs recorded, and its held ones in flight on the only worker.
fn mid_run(setup: Setup) -> Farm {
    let mut farm = Farm::with(setup);
    farm.add_worker(&["--concurrency 16"]);
    farm.project.write_fees(QUICK, HELD);
    farm.project.run("run -c eval.yaml --detach").exits(0);
    farm.project.until_sim(|stats| stats.held == HELD);
    farm.project.until_passed(1, QUICK);
    farm
}

/// The run ends whole, and the model has answered each job only once.
#[track_caller]
fn assert_paid_once(farm: &Farm, jobs: u64) {
    farm.project.sim.release();
    farm.project.assert_whole(1, jobs);
    assert_eq!(
        farm.postgres
            .sql("SELECT count(*) FROM results WHERE run_id = 1"),
        jobs.to_string()
    );
    assert_eq!(farm.project.sim.stats().answers, jobs);
}

fn metric(farm: &Farm, coordinator: usize, name: &str) -> u64 {
    let (_, text) = http(|client| client.get(farm.url(coordinator) + "/metrics")).unwrap();
    text.lines()
        .find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok())
        .unwrap_or_else(|| panic!("{text}"))
}

#[test]
fn a_killed_workers_jobs_go_to_another_and_only_they_are_repeated() {
    let mut farm = mid_run(Setup::default());
    farm.add_worker(&[]);
    farm.workers[0].end();
    farm.project
        .until_sim(|stats| stats.sessions_opened == SESSIONS + HELD);
    assert_paid_once(&farm, JOBS);
    assert_eq!(metric(&farm, 0, "evalfarm_jobs_lost_total"), HELD);
}

#[test]
fn jobs_that_outlast_several_leases_run_once() {
    let mut farm = mid_run(Setup::default());
    farm.add_worker(&[]);
    let expiry = || {
        farm.postgres
            .sql("SELECT expires_at_ms FROM leader")
            .parse::<u64>()
            .unwrap()
    };
    let first = expiry();
    until("three leases have passed", || expiry() > first + 9000);
    assert_paid_once(&farm, JOBS);
    assert_eq!(farm.project.sim.stats().sessions_opened, SESSIONS);
}

#[test]
fn a_worker_that_wakes_from_a_freeze_adds_its_spend_and_no_second_result() {
    let mut farm = mid_run(Setup::default());
    farm.workers[0].signal(Signal::SIGSTOP);
    farm.add_worker(&[]);
    farm.project.until_sim(|stats| stats.held == 2 * HELD);
    farm.project.sim.release();
    farm.project.assert_whole(1, JOBS);
    let before = farm
        .postgres
        .sql("SELECT job, pack FROM results ORDER BY job");

    farm.workers[0].signal(Signal::SIGCONT);
    farm.workers[0].signal(Signal::SIGTERM);
    assert_eq!(farm.workers[0].wait(), 0);
    let recorded = || {
        farm.postgres.sql("SELECT count(*) FROM packs") == farm.project.packs().len().to_string()
    };
    until("the late packs are recorded", recorded);
    farm.project.assert_whole(1, JOBS);
    assert_eq!(
        farm.postgres
            .sql("SELECT job, pack FROM results ORDER BY job"),
        before
    );
    assert_eq!(
        farm.postgres
            .sql("SELECT input_tokens = (SELECT sum(input_tokens) FROM results) FROM run_agents"),
        "t"
    );
}

#[test]
fn sigterm_drains_a_worker() {
    let mut farm = mid_run(Setup::default());
    farm.workers[0].signal(Signal::SIGTERM);
    farm.until_status(|status| status["workers"][0]["draining"] == true);
    farm.project.run("run -c eval.yaml --detach").exits(0);
    assert_paid_once(&farm, JOBS);
    assert_eq!(farm.workers[0].wait(), 0);
    assert_eq!(
        (
            farm.project.sim.stats().sessions_opened,
            farm.project.sim.stats().sessions_closed
        ),
        (SESSIONS, SESSIONS)
    );
    farm.until_status(|status| status["workers"] == json!([]));
}

#[test]
fn workers_go_on_without_a_coordinator_and_watch_reconnects() {
    let mut farm = mid_run(Setup::default());
    farm.project.write_fees(0, 1);
    let mut attached = farm
        .project
        .start("run -c eval.yaml --agents openai:scripted-careful");
    farm.project.until_sim(|stats| stats.held == HELD + 1);
    farm.coordinators[0].end();
    attached.until_it_says("does not answer");
    farm.project.sim.release();
    farm.project.until_sim(|stats| stats.answers == JOBS + 1);
    farm.restart_coordinator(0);
    Output::of(attached).exits(0).says("1 passed");
    farm.project.assert_whole(1, JOBS);
    assert_eq!(farm.project.sim.stats().answers, JOBS + 1);
}

#[test]
fn two_coordinators_take_over_from_each_other() {
    let mut farm = Farm::start();
    farm.add_coordinator();
    farm.add_worker(&["--concurrency 8"]);
    farm.project.set("EVALFARM_URL", farm.url(1));
    farm.project.write_fees(0, 600);
    farm.project.run("run -c eval.yaml --detach").exits(0);
    farm.project.until_sim(|stats| stats.held == 8);
    let leads = |farm: &Farm, coordinator| metric(farm, coordinator, "evalfarm_leader") == 1;
    assert!(leads(&farm, 0) && !leads(&farm, 1));

    farm.coordinators[0].signal(Signal::SIGSTOP);
    until("the second leads", || leads(&farm, 1));
    farm.coordinators[0].signal(Signal::SIGCONT);
    until("the first has stepped down", || !leads(&farm, 0));
    farm.project.sim.release();
    farm.project.until_sim(|stats| stats.answers >= 100);
    farm.coordinators[1].end();
    farm.project.set("EVALFARM_URL", farm.url(0));
    assert_paid_once(&farm, 600);
}

#[test]
fn postgres_restarts() {
    let mut farm = mid_run(Setup::default());
    farm.postgres.stop();
    farm.project.sim.release();
    farm.project.until_sim(|stats| stats.answers == JOBS);
    assert_eq!(
        http(|client| client.get(farm.url(0) + "/readyz"))
            .unwrap()
            .0,
        503
    );
    assert_eq!(
        http(|client| client.get(farm.url(0) + "/healthz"))
            .unwrap()
            .0,
        200
    );
    farm.postgres.restart();
    assert_paid_once(&farm, JOBS);
    assert_eq!(
        http(|client| client.get(farm.url(0) + "/readyz"))
            .unwrap()
            .0,
        200
    );
}

#[test]
fn nats_restarts_with_jobs_waiting_and_in_flight() {
    let mut farm = Farm::start();
    farm.add_worker(&["--concurrency 8"]);
    farm.project.write_fees(0, 300);
    farm.project.run("run -c eval.yaml --detach").exits(0);
    farm.project.until_sim(|stats| stats.held == 8);
    farm.nats.stop();
    farm.until_status(|status| {
        status["runs"][0]["waiting_for"]
            .as_str()
            .unwrap()
            .contains("NATS")
    });
    farm.nats.restart();
    until("the waiting jobs are sent again", || {
        metric(&farm, 0, "evalfarm_jobs_lost_total") > 0
    });
    assert_paid_once(&farm, 300);
}

#[test]
fn results_that_nats_loses_are_read_from_their_packs() {
    let mut farm = mid_run(Setup::default());
    farm.coordinators[0].end();
    farm.project.sim.release();
    farm.workers[0].signal(Signal::SIGTERM);
    assert_eq!(farm.workers[0].wait(), 0);
    farm.nats.restart_empty();
    farm.add_worker(&[]);
    farm.restart_coordinator(0);
    assert_paid_once(&farm, JOBS);
    assert!(metric(&farm, 0, "evalfarm_packs_recovered_total") > 0);
}

#[test]
fn finished_jobs_wait_while_the_object_store_is_down() {
    let mut farm = mid_run(Setup {
        s3: true,
        ..Setup::default()
    });
    farm.add_worker(&[]);
    farm.s3.as_mut().unwrap().stop();
    farm.project.sim.release();
    farm.until_status(|status| {
        status["runs"][0]["waiting_for"]
            .as_str()
            .unwrap()
            .contains("cannot store traces")
    });
    farm.s3.as_mut().unwrap().restart();
    assert_paid_once(&farm, JOBS);
}

#[test]
fn a_job_that_kills_its_workers_ends_as_errored_and_its_neighbours_pass() {
    let mut farm = Farm::start();
    // The server's parent is the worker that this test started.
    let kill_parent = json!(["sh", "-c", "kill -9 $PPID"]);
    farm.project.write(
        "trust.yaml",
        json!({ "commands": [{ "run": kill_parent }] }),
    );
    let killer =
        json!({ "id": "killer", "command": "sh", "args": kill_parent.as_array().unwrap()[1..] });
    let mut scenarios: Vec<_> = (0..4)
        .map(|index| json!({ "id": format!("neighbour-{index}"), "prompt": "WAIT 200\nSAY hi" }))
        .collect();
    scenarios.push(json!({ "id": "poison", "prompt": "SAY hi", "mcp_servers": [killer] }));
    farm.project.write(
        "eval.yaml",
        json!({ "agents": ["openai:scripted"], "scenarios": scenarios }),
    );

    let mut run = farm.project.start("run -c eval.yaml");
    until("the run ends", || {
        if farm
            .workers
            .last_mut()
            .is_none_or(|worker| !worker.is_alive())
        {
            farm.add_worker(&["--trust-file trust.yaml"]);
        }
        !run.is_alive()
    });
    Output::of(run)
        .exits(3)
        .says("4 passed, 1 errored")
        .says("workers died");
    let results = farm.project.results(1);
    assert_eq!(
        (&results[4]["case"], &results[4]["error"]["source"]),
        (&json!("poison"), &json!("farm"))
    );
    // Two die in the preflight, and four with the job.
    assert_eq!(farm.workers.len(), 7);
}

#[test]
fn a_row_that_postgres_refuses_is_set_aside_and_blocks_no_other() {
    let mut farm = Farm::start();
    farm.postgres
        .sql("ALTER TABLE results ADD CHECK (case_id <> 'fees/7' OR score IS NULL)");
    farm.add_worker(&[]);
    farm.project.write_fees(20, 0);
    farm.project
        .run("run -c eval.yaml")
        .exits(3)
        .says("19 passed, 1 errored")
        .says("the database refused");
    assert_eq!(farm.project.results(1)[6]["outcome"], "passed");
}

#[test]
fn a_pack_that_another_run_needs_outlives_its_own_run() {
    let mut farm = Farm::start();
    farm.add_worker(&[]);
    farm.project.write_fees(1, 0);
    farm.project.run("run -c eval.yaml").exits(0);
    let needed = farm.project.packs();
    farm.project.run("run -c eval.yaml").exits(0);
    farm.postgres
        .sql("INSERT INTO packs SELECT 2, pack FROM packs WHERE run_id = 1");
    farm.project.run("delete 1").exits(0);
    assert!(needed[0].exists());
    farm.project.run("delete 2").exits(0);
    assert!(farm.project.files("home/traces").is_empty());
}

#[test]
fn a_run_says_that_no_worker_serves_its_pool() {
    let mut farm = Farm::start();
    farm.add_worker(&[]);
    farm.project.write_fees(3, 0);
    let mut run = farm.project.start("run -c eval.yaml --pool lab");
    run.until_it_says("evalfarm worker --pool lab");
    farm.project
        .run("status")
        .exits(0)
        .says("none serves the pool `lab`");
    assert_eq!(
        (
            metric(&farm, 0, r#"evalfarm_backlog_jobs{pool="lab"}"#),
            farm.project.sim.stats().model_calls
        ),
        (3, 0)
    );

    let address = format!("127.0.0.1:{}", crate::support::free_port());
    farm.add_worker(&["--pool lab,other --metrics-listen", &address]);
    Output::of(run).exits(0);
    let (_, metrics) = http(|client| client.get(format!("http://{address}/metrics"))).unwrap();
    assert!(
        metrics.contains(r#"evalfarm_worker_jobs_total{outcome="passed"} 3"#),
        "{metrics}"
    );
    assert_eq!(
        http(|client| client.get(format!("http://{address}/readyz")))
            .unwrap()
            .0,
        200
    );
    for log in [farm.workers[1].stderr(), farm.coordinators[0].stderr()] {
        assert!(
            log.lines()
                .all(|line| serde_json::from_str::<Value>(line).unwrap()["level"].is_string())
        );
    }
}
