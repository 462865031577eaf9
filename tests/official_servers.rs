//! Evals against the MCP project's own servers, and servers written with its SDKs.

use serde_json::{Value, json};

use crate::support::{Process, Project, fixture, free_port, tool, tools};

fn script(package: &str) -> String {
    tools()
        .join(format!(
            "node/node_modules/@modelcontextprotocol/{package}/dist/index.js"
        ))
        .to_str()
        .unwrap()
        .to_owned()
}

pub fn stdio(package: &str, argument: &str) -> Value {
    json!({ "id": "official", "command": tool("node").get_program().to_str(), "args": [script(package), argument] })
}

fn passes(project: &Project, server: Value, prompt: &str, expected: &[&str]) {
    let contains: Vec<_> = expected
        .iter()
        .map(|text| json!({ "type": "contains", "value": text }))
        .collect();
    let checks =
        json!({ "tool_constraints": { "no_tool_errors": true }, "response_assertions": contains });
    let scenario =
        json!({ "id": "official", "mcp_servers": [server], "prompt": prompt, "eval": checks });
    project.write(
        "evals/eval.yaml",
        json!({ "agents": ["anthropic:scripted", "openai:scripted"], "scenarios": [scenario] }),
    );
    project
        .run("run -c evals/eval.yaml")
        .exits(0)
        .says("2 passed");
    assert_eq!(project.sim.stats().last_rejection, "");
}

const EVERYTHING: &str =
    "CALL echo {\"message\": \"ping\"}\nAND get-sum {\"a\": 2, \"b\": 40}\nCALL get-tiny-image {}";

#[test]
fn server_everything_over_stdio() {
    let project = Project::local();
    passes(
        &project,
        stdio("server-everything", "stdio"),
        &format!("{EVERYTHING}\nCALL get-env {{}}"),
        &["ping", "42", "PATH"],
    );
    let trace = project.run("trace 1 0 --format json").stdout;
    assert!(
        trace.contains("image/png")
            && !trace.contains("API_KEY")
            && !trace.contains("EVALFARM_HOME")
    );
}

#[test]
fn server_everything_over_http() {
    let (project, port) = (Project::local(), free_port().to_string());
    let mut node = tool("node");
    node.args([
        "--import",
        &fixture("servers/loopback.mjs"),
        &script("server-everything"),
        "streamableHttp",
    ])
    .env("PORT", &port);
    let mut server = Process::start(&mut node);
    server.until_it_says("listening");
    passes(
        &project,
        json!({ "id": "official", "url": format!("http://127.0.0.1:{port}/mcp") }),
        EVERYTHING,
        &["ping", "42"],
    );
}

#[test]
fn server_filesystem_starts_beside_the_eval_file() {
    let project = Project::local();
    project.write("evals/files/note.txt", "written by the test");
    let prompt = format!(
        "CALL read_text_file {}",
        json!({ "path": project.path("evals/files/note.txt") })
    );
    passes(
        &project,
        stdio("server-filesystem", "files"),
        &prompt,
        &["written by the test"],
    );
}

/// Each repeat can create its note only because the one before removed it.
fn keeps_notes(server: Value, protocol: &str) -> Project {
    let (project, note) = (Project::local(), json!({ "id": "{{note}}" }));
    let scenario = json!({
        "id": "notes",
        "servers": ["notes"],
        "dataset": [{ "id": "right", "note": "1", "written": "milk" }, { "id": "wrong", "note": "2", "written": "tea" }],
        "setup": [{ "tool": "create", "arguments": note }],
        "prompt": r#"CALL write {"id": {{note}}, "text": "{{written}}"}"#,
        "teardown": [{ "tool": "notes:remove", "arguments": note }],
        "eval": {
            "tool_sequence": { "allow": [["write"]] },
            "state_assertions": [{ "tool": "read", "arguments": note, "type": "jsonpath", "path": "$.text", "equals": "milk" }],
        },
    });
    project.write(
        "eval.yaml",
        json!({ "agents": ["openai:scripted"], "servers": { "notes": server }, "scenarios": [scenario] }),
    );
    project
        .run("run -c eval.yaml -n 2 --concurrency 1")
        .exits(1)
        .says("2 passed, 2 failed")
        .says("afterwards, read")
        .says("notes/wrong");
    project
        .run("trace 1 0")
        .says(&format!("notes 1.2.3, MCP {protocol}"))
        .says("teardown: remove");
    project
        .run("tools notes")
        .exits(0)
        .says("no description; undescribed parameters: id, text");
    project
}

pub fn python(file: &str) -> Vec<String> {
    vec![
        tools()
            .join("python/bin/python")
            .to_str()
            .unwrap()
            .to_owned(),
        fixture(&format!("servers/{file}.py")),
    ]
}

pub fn typescript(file: &str) -> Vec<String> {
    vec![
        tool("node22").get_program().to_str().unwrap().to_owned(),
        fixture(&format!("servers/{file}.mjs")),
    ]
}

/// The server's process, and its origin.
pub fn serving(command: &[String], transport: &[&str]) -> (Process, String) {
    let port = free_port().to_string();
    let mut server = Process::start(
        std::process::Command::new(&command[0])
            .env_clear()
            .arg(&command[1])
            .args(transport)
            .arg(&port),
    );
    server.until_it_says("running on");
    (server, format!("http://127.0.0.1:{port}"))
}

#[test]
fn python_sdk_over_http_and_its_state_regraded_from_traces() {
    let (server, origin) = serving(&python("notes"), &["streamable-http"]);
    let project = keeps_notes(json!({ "url": origin + "/mcp" }), "2026-07-28");

    drop(server);
    let regraded = project
        .read("eval.yaml")
        .replace(r#""equals":"milk""#, r#""equals":"tea""#);
    project.write("eval.yaml", &regraded);
    project
        .run("regrade 1 -c eval.yaml")
        .exits(1)
        .says("2 passed, 2 failed")
        .says("notes/right");
    project.write(
        "eval.yaml",
        regraded.replace(r#""tool":"read""#, r#""tool":"notes:read""#),
    );
    project
        .run("regrade 1 -c eval.yaml")
        .exits(3)
        .says("which the job did not make");
}

#[test]
fn python_sdk_over_stdio() {
    keeps_notes(
        json!({ "command": python("notes")[0], "args": [python("notes")[1], "stdio"], "session": "shared" }),
        "2026-07-28",
    );
}

#[test]
fn typescript_sdk_over_http_and_stdio() {
    let (_server, origin) = serving(&typescript("notes"), &[]);
    keeps_notes(json!({ "url": origin + "/mcp" }), "2026-07-28");
    keeps_notes(
        json!({ "command": typescript("notes")[0], "args": [typescript("notes")[1]] }),
        "2026-07-28",
    );
}

#[test]
fn a_server_with_only_the_old_sse_transport_is_named_as_such() {
    let (_server, origin) = serving(&python("notes"), &["sse"]);
    Project::local()
        .run(&format!("tools {origin}/sse"))
        .exits(3)
        .says("deprecated HTTP+SSE transport");
}
