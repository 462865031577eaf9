//! The farm through grpcurl.

use serde_json::{Value, json};

use crate::support::{Farm, Project, Setup};

fn messages(stream: &str) -> Vec<Value> {
    serde_json::Deserializer::from_str(stream)
        .into_iter()
        .map(Result::unwrap)
        .collect()
}

#[test]
fn ten_thousand_jobs_on_a_farm_give_the_verdicts_of_a_local_run() {
    let mut farm = Farm::with(Setup {
        s3: true,
        lease: "",
        ..Setup::default()
    });
    farm.add_worker(&[]);
    farm.add_worker(&[]);
    let fees: Vec<_> = (1..=500)
        .map(|member| json!({ "id": member, "answer": evalfarm_sim::expected_answer(member) }))
        .collect();
    // Most cases need no server, since a debug build is slow.
    let digits: Vec<_> = (1..=4500).map(|number| json!({ "id": number })).collect();
    let eval = json!({
        "agents": ["anthropic:scripted-careful", "openai:scripted-hasty"],
        "scenarios": [{
            "id": "fees",
            "mcp_servers": [{ "id": "library", "url": "$SIM/mcp" }],
            "dataset": fees,
            "prompt": "How much does member {{id}} owe in late fees?",
            "eval": { "response_assertions": [{ "type": "equals", "value": "{{answer}}" }] },
        }, {
            "id": "digits",
            "dataset": digits,
            "prompt": "SAY {{id}}",
            "eval": { "response_assertions": [{ "type": "regex", "pattern": "[^0]$" }] },
        }],
    });
    let run = json!({ "run_id": farm.grpcurl("SubmitRun", &json!({ "config_yaml": eval.to_string() })).exits(0).json()["id"] });
    let updates = messages(&farm.grpcurl("WatchRun", &run).exits(0).stdout);
    assert!(updates.len() > 2 && updates[0]["state"] == "running");
    let ended = farm.grpcurl("WaitRun", &run).json();
    assert_eq!(
        (&ended["verdict"], &ended["exitCode"]),
        (&json!("failed"), &json!(1))
    );
    assert_eq!(updates.last(), Some(&ended));
    assert_eq!(
        farm.postgres
            .sql("SELECT outcome, count(*) FROM results GROUP BY 1 ORDER BY 1"),
        "failed|1025\npassed|8975"
    );
    assert_eq!(farm.project.sim.stats().answers, 10_000);
    assert!(
        farm.postgres
            .sql("SELECT count(*) FROM packs")
            .parse::<u32>()
            .unwrap()
            < 1000
    );

    let laptop = Project::local();
    laptop.write("eval.yaml", eval);
    laptop.run("run -c eval.yaml --concurrency 64").exits(1);
    let verdicts = |project: &Project| -> Vec<_> {
        project
            .results(1)
            .iter()
            .map(|result| {
                ["job", "case", "agent", "outcome", "checks"].map(|key| result[key].clone())
            })
            .collect()
    };
    let on_farm = verdicts(&farm.project);
    assert!(on_farm.len() == 10_000 && on_farm == verdicts(&laptop));
    let traces = farm.project.read("out/1/trace.jsonl");
    let starts = traces
        .lines()
        .filter(|line| line.starts_with(r#"{"start""#))
        .flat_map(messages);
    let workers: std::collections::BTreeSet<_> = starts
        .map(|event| event["start"]["worker"].to_string())
        .collect();
    assert_eq!(workers.len(), 2);
}

#[test]
fn every_step_of_a_run_works_through_reflection() {
    let mut farm = Farm::start();
    farm.add_worker(&[]);
    assert_eq!(
        farm.grpcurl("grpc.health.v1.Health/Check", &json!({}))
            .json()["status"],
        "SERVING"
    );

    let eval = "agents: [openai:x]\nscenarios: [{id: quick, prompt: SAY hello}, {id: slow, prompt: \"HOLD\\nSAY bye\"}]";
    let submit = |options| {
        farm.grpcurl(
            "SubmitRun",
            &json!({ "config_yaml": eval, "options": options }),
        )
    };
    assert_eq!(
        submit(json!({ "dry_run": true, "repeats": 3 })).json()["jobs"]["planned"],
        "6"
    );
    submit(json!({ "scenarios": ["quik"] }))
        .says("InvalidArgument")
        .says("quick");
    submit(json!({ "scenarios": ["quick"], "tags": ["ci"] })).exits(0);
    assert_eq!(
        farm.grpcurl("WaitRun", &json!({ "run_id": 1 })).json()["exitCode"],
        0
    );
    let trace = farm
        .grpcurl("GetTrace", &json!({ "run_id": 1, "job": 0 }))
        .json();
    assert_eq!(
        messages(trace["text"].as_str().unwrap())[2]["model_call"]["text"],
        "hello"
    );

    submit(json!({})).exits(0);
    farm.project.until_sim(|stats| stats.held == 1);
    assert_eq!(
        farm.grpcurl("GetRun", &json!({ "run_id": 2 })).json()["state"],
        "running"
    );
    assert_eq!(
        farm.grpcurl("CancelRun", &json!({ "run_id": 2 })).json()["exitCode"],
        3
    );
    assert_eq!(
        farm.grpcurl("ListRuns", &json!({})).json()["runs"]
            .as_array()
            .unwrap()
            .len(),
        2
    );
    assert_eq!(
        farm.grpcurl("ListRuns", &json!({ "tag": "ci" })).json()["runs"][0]["id"],
        "1"
    );
    farm.grpcurl("GetRun", &json!({ "run_id": 7 }))
        .says("NotFound");
}

#[test]
fn a_submission_cannot_read_the_coordinators_disk_or_pass_its_limits() {
    let farm = Farm::start();
    farm.project.write("private.csv", "name\nprivate");
    farm.project
        .write("agents.yaml", "private: {provider: openai, model: x}");
    let submit = |eval: Value| {
        farm.grpcurl(
            "SubmitRun",
            &json!({ "config_yaml": eval.to_string(), "config_path": farm.project.path("eval.yaml") }),
        )
    };
    let with = |key: &str, value| json!({ "agents": ["openai:x"], "scenarios": [{ "id": "a", "prompt": "{{name}}", key: value }] });
    for path in [
        json!("private.csv"),
        json!(farm.project.path("private.csv")),
        json!("../../../../proc/self/cwd/private.csv"),
    ] {
        submit(with("dataset", path.clone()))
            .says("InvalidArgument")
            .says("private.csv");
        submit(with(
            "attachments",
            json!([{ "path": path, "media_type": "text/plain" }]),
        ))
        .says("InvalidArgument");
    }
    submit(json!({ "agents": ["private"], "scenarios": [{ "id": "a", "prompt": "b" }] }))
        .says("InvalidArgument");

    let too_many = json!({ "config_yaml": with("name", json!("x")).to_string(), "options": { "repeats": 200_000_000 } });
    farm.grpcurl("SubmitRun", &too_many)
        .says("InvalidArgument")
        .says("limit of 100000000 jobs");
    farm.grpcurl("SubmitRun", &json!({ "config_yaml": "[".repeat(100_000) }))
        .says("InvalidArgument");
    assert_eq!(farm.postgres.sql("SELECT count(*) FROM runs"), "0");
}
