//! The coordinator alone: a worker that does nothing reports each job as soon as it has it.

use std::time::{Duration, Instant};

use evalfarm_model::row::ResultRow;
use evalfarm_queue::{JetStream, Job, NatsSettings, Presence, Queue, Report, Signal};
use serde_json::json;

use crate::support::{Farm, RUNTIME, Setup};

const JOBS: u64 = 300_000;
const JOBS_A_PACK: usize = 500;

/// As a real job's, with two tool calls. One in five fails.
fn row(pack: &str, job: u64) -> ResultRow {
    let (outcome, cause) = if job.is_multiple_of(5) {
        ("failed", "equals \"{{answer}}\"")
    } else {
        ("passed", "")
    };
    let mut row = json!({
        "run_id": 1, "job": job, "round": 0, "case_id": format!("fees/{job}"), "agent": "anthropic:scripted-careful",
        "repeat_index": 0, "outcome": outcome, "score": 1.0, "cause": cause, "expected": cause, "actual": cause,
        "latency_ms": 900 + job % 4000, "tool_calls": 2, "tools": r#"[["get_loan",false,1.5],["get_book",false,1.5]]"#,
        "checks_hash": format!("{job:016x}"), "extracted": "{}", "finished_at_ms": 1_800_000_000_000_u64,
        "pack": pack, "pack_offset": 0, "pack_length": 900,
    });
    let spend = evalfarm_model::row::Spend {
        input_tokens: 1200,
        output_tokens: 60,
        ..Default::default()
    };
    row.as_object_mut()
        .unwrap()
        .extend(json!(spend).as_object().unwrap().clone());
    serde_json::from_value(row).unwrap()
}

async fn report(queue: &JetStream, jobs: &[Job], models: &[ResultRow]) {
    let pack = format!(
        "runs/{}/packs/{}.jsonl.zst",
        jobs[0].of.folder,
        uuid::Uuid::new_v4()
    );
    let own = |job: &Job| {
        let mut row = ResultRow {
            job: job.job,
            case_id: format!("fees/{}", job.job),
            ..models[job.job as usize % models.len()].clone()
        };
        row.trace.pack.clone_from(&pack);
        row
    };
    let rows = jobs.iter().map(own).collect();
    queue
        .report(&Report {
            run: 1,
            folder: jobs[0].of.folder.clone(),
            pack,
            rows,
        })
        .await
        .unwrap();
}

async fn work(queue: &JetStream) {
    let models: Vec<_> = (0..4000).map(|job| row("", job)).collect();
    let presence = Presence {
        worker: "idle".to_owned(),
        pools: vec!["default".to_owned()],
        slots: 10_000,
        ..Presence::default()
    };
    let mut reported = 0;
    while reported < JOBS {
        queue.announce(Signal::Presence(presence.clone())).await;
        let before = reported;
        for lane in queue.lanes().await.unwrap_or_default() {
            for jobs in queue
                .take(&lane, 4 * JOBS_A_PACK)
                .await
                .unwrap()
                .chunks(JOBS_A_PACK)
            {
                report(queue, jobs, &models).await;
                reported += jobs.len() as u64;
            }
        }
        if reported == before {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }
}

pub fn recording() {
    let farm = Farm::with(Setup {
        lease: "",
        ..Setup::default()
    });
    farm.postgres.sql("ALTER SYSTEM SET fsync = on");
    farm.postgres.sql("SELECT pg_reload_conf()");
    farm.project.write_fees(JOBS, 0);
    let scenario = json!({ "id": "fees", "dataset": "members.csv", "prompt": "{{member}}" });
    farm.project.write(
        "eval.yaml",
        json!({ "agents": ["anthropic:scripted-careful"], "scenarios": [scenario] }),
    );
    let settings = NatsSettings {
        url: farm.nats.url.clone(),
        ..NatsSettings::default()
    };
    let queue = RUNTIME.block_on(JetStream::connect(&settings)).unwrap();
    farm.project.run("run -c eval.yaml --detach").exits(0);
    let start = Instant::now();
    RUNTIME.block_on(work(&queue));
    let jobs = &farm.project.json("watch 1")["jobs"];
    assert_eq!(
        (jobs["passed"].as_u64(), jobs["failed"].as_u64()),
        (Some(JOBS / 5 * 4), Some(JOBS / 5))
    );
    println!(
        "  {JOBS} results fed, reported and recorded: {:.0} a second",
        JOBS as f64 / start.elapsed().as_secs_f64()
    );
}
