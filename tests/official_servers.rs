//! Evals against the MCP project's own servers.

use serde_json::{Value, json};

use crate::support::{Desk, Process, free_port, tool, tools};

fn script(package: &str) -> String {
    tools()
        .join(format!("node/node_modules/@modelcontextprotocol/{package}/dist/index.js"))
        .to_str()
        .unwrap()
        .to_owned()
}

fn stdio(package: &str, argument: &str) -> Value {
    json!({ "id": "official", "command": tool("node").get_program().to_str(), "args": [script(package), argument] })
}

fn passes(desk: &Desk, server: Value, prompt: &str, expected: &[&str]) {
    let contains: Vec<_> = expected.iter().map(|text| json!({ "type": "contains", "value": text })).collect();
    let checks = json!({ "tool_constraints": { "no_tool_errors": true }, "response_assertions": contains });
    let scenario = json!({ "id": "official", "mcp_servers": [server], "prompt": prompt, "eval": checks });
    desk.write(
        "evals/eval.yaml",
        json!({ "agents": ["anthropic:scripted", "openai:scripted"], "scenarios": [scenario] }),
    );
    desk.run("run -c evals/eval.yaml").exits(0).says("2 passed");
    assert_eq!(desk.sim.stats().last_rejection, "");
}

const EVERYTHING: &str = "CALL echo {\"message\": \"ping\"}\nAND get-sum {\"a\": 2, \"b\": 40}\nCALL get-tiny-image {}";

#[test]
fn server_everything_over_stdio() {
    let desk = Desk::local();
    passes(
        &desk,
        stdio("server-everything", "stdio"),
        &format!("{EVERYTHING}\nCALL get-env {{}}"),
        &["ping", "42", "PATH"],
    );
    let trace = desk.run("trace 1 0 --format json").stdout;
    assert!(trace.contains("image/png") && !trace.contains("API_KEY") && !trace.contains("EVALFARM_HOME"));
}

/// It would listen on every interface.
const ON_LOOPBACK: &str = "data:text/javascript,import net from 'node:net'; const { listen } = net.Server.prototype; \
    net.Server.prototype.listen = function (port, done) { return listen.call(this, port, '127.0.0.1', done) }";

#[test]
fn server_everything_over_http() {
    let (desk, port) = (Desk::local(), free_port().to_string());
    let mut node = tool("node");
    node.args(["--import", ON_LOOPBACK, &script("server-everything"), "streamableHttp"]).env("PORT", &port);
    let mut server = Process::start(&mut node);
    server.until_it_says("listening");
    passes(
        &desk,
        json!({ "id": "official", "url": format!("http://127.0.0.1:{port}/mcp") }),
        EVERYTHING,
        &["ping", "42"],
    );
}

#[test]
fn server_filesystem_starts_beside_the_eval_file() {
    let desk = Desk::local();
    desk.write("evals/files/note.txt", "written by the test");
    let prompt = format!("CALL read_text_file {}", json!({ "path": desk.path("evals/files/note.txt") }));
    passes(&desk, stdio("server-filesystem", "files"), &prompt, &["written by the test"]);
}
