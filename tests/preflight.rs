//! Looking at servers before anything is paid for.

use evalfarm_sim::Options;
use serde_json::{Value, json};

use crate::support::{Farm, Project, Setup, free_port};

on_both_sizes!(
    a_tool_that_no_server_offers_stops_the_run,
    tools_are_listed_from_a_file_a_library_or_a_url
);

fn write_eval(project: &Project, other: &str, constraints: Value) {
    let scenarios = json!([
        { "id": "one", "servers": ["library"], "prompt": "CALL get_book {\"book\": 101}", "eval": { "tool_constraints": constraints } },
        { "id": "two", "servers": ["library", "other"], "prompt": "SAY hi" },
    ]);
    let servers = json!({ "library": { "url": "$SIM/mcp" }, "other": { "url": other } });
    project.write(
        "eval.yaml",
        json!({ "agents": ["anthropic:scripted"], "servers": servers, "scenarios": scenarios }),
    );
}

fn stored_catalogues(project: &Project) -> Vec<Value> {
    let files = project
        .files("home/traces")
        .into_iter()
        .filter(|file| file.ends_with("catalogues.json.zst"));
    files
        .map(|file| {
            serde_json::from_slice(&zstd::decode_all(&*std::fs::read(file).unwrap()).unwrap())
                .unwrap()
        })
        .collect()
}

fn a_tool_that_no_server_offers_stops_the_run(project: &Project) {
    write_eval(
        project,
        "$SIM/mcp",
        json!({ "required_tools": ["get_bok"], "forbidden_tools": ["get_books"] }),
    );
    project.run("validate -c eval.yaml").exits(0);
    for command in [
        "validate --connect -c eval.yaml",
        "run -c eval.yaml",
        "resume 1",
    ] {
        project
            .run(command)
            .exits(2)
            .says("`get_bok`")
            .says("`get_books`")
            .says("did you mean `get_book`?");
    }
    assert_eq!(project.json("results show 1")["exit_code"], 2);
    project.until_sim(|stats| {
        (
            stats.sessions_opened,
            stats.sessions_closed,
            stats.model_calls,
        ) == (6, 6, 0)
    });
    assert_eq!(
        stored_catalogues(project)[0][1]["tools"]
            .as_array()
            .unwrap()
            .len(),
        5
    );

    write_eval(
        project,
        "$SIM/mcp",
        json!({ "required_tools": ["get_book"] }),
    );
    project
        .run("run -c eval.yaml")
        .exits(0)
        .says("notice: `get_book` is offered by library and other");
    let checked = project.json("validate --connect -c eval.yaml");
    assert_eq!(
        (
            &checked["valid"],
            &checked["files"][0]["preflight"]["servers"][0]["name"]
        ),
        (&json!(true), &json!("library"))
    );

    write_eval(
        project,
        &format!("http://127.0.0.1:{}/mcp", free_port()),
        json!({}),
    );
    project
        .run("validate --connect -c eval.yaml")
        .exits(3)
        .says("not reached: MCP server `other`");
    let run = project.json("run -c eval.yaml");
    assert_eq!(
        [
            &run["exit_code"],
            &run["jobs"]["passed"],
            &run["jobs"]["open"]
        ],
        [3, 1, 1]
    );
}

fn tools_are_listed_from_a_file_a_library_or_a_url(project: &Project) {
    project
        .run("tools $SIM/mcp")
        .exits(0)
        .says("5 tools")
        .says("get_book");
    project.write("servers.yaml", "shelved: {url: $SIM/mcp}");
    let listed = project.json("tools shelved");
    let weights = listed["tools"]
        .as_array()
        .unwrap()
        .iter()
        .map(|tool| tool["tokens"].as_u64().unwrap());
    assert_eq!(
        listed["tokens"],
        weights.inspect(|tokens| assert!(*tokens > 10)).sum::<u64>()
    );
    write_eval(project, "$SIM/nowhere", json!({}));
    project.run("tools library").exits(0).says("MCP 2025-11-25");
    project
        .run("tools librery")
        .exits(2)
        .says("did you mean `library`?");
    project.run("tools other").exits(3).says("HTTP 404");
    project.until_sim(|stats| (stats.sessions_opened, stats.sessions_closed) == (3, 3));
}

#[test]
fn a_coordinator_that_does_not_lead_gets_an_answer_too_large_for_a_message() {
    let mut farm = Farm::with(Setup {
        sim: Options {
            extra_tools: 6000,
            ..Options::default()
        },
        ..Setup::default()
    });
    farm.project
        .run("tools $SIM/mcp")
        .exits(3)
        .says("no worker serves the pool `default`");
    farm.add_coordinator();
    farm.add_worker(&[]);
    farm.project.set("EVALFARM_URL", farm.url(1));
    let listed = farm.project.json("tools $SIM/mcp");
    assert!(
        listed["tool_count"] == 6005 && listed["tokens"].as_u64().unwrap() * 4 > 1 << 20,
        "{}",
        listed["tokens"]
    );
    assert_eq!(farm.project.files("home/traces/errands").len(), 0);
}

#[test]
fn tools_that_a_provider_would_refuse_stop_the_run() {
    let mut project = Project::with_sim(Options {
        extra_tools: 600,
        ..Options::default()
    });
    project.set("GOOGLE_GEMINI_BASE_URL", project.sim.url());
    project.set("GEMINI_API_KEY", "scripted-gemini-key");
    project.write_fees(1, 0);
    project
        .run("run -c eval.yaml --agents google:scripted")
        .exits(2)
        .says("at most 512 tools, not 605");
    assert_eq!(project.sim.stats().model_calls, 0);
}

#[test]
fn a_shared_session_serves_all_jobs_and_is_closed_while_the_worker_lives() {
    let mut farm = Farm::start();
    farm.add_worker(&[]);
    farm.project.write_fees(8, 0);
    farm.project.write(
        "eval.yaml",
        farm.project
            .read("eval.yaml")
            .replace(r#""url""#, r#""session":"shared","url""#),
    );
    farm.project
        .run("run -c eval.yaml")
        .exits(0)
        .says("8 passed");
    // One for the preflight.
    farm.project
        .until_sim(|stats| (stats.sessions_opened, stats.sessions_closed) == (2, 2));
}
