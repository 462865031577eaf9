//! What MCP servers may send, beyond plain tools and results.

use serde_json::{Value, json};

use crate::official_servers::{python, serving, stdio, typescript};
use crate::support::{Project, fixture};

fn over_stdio(command: &[String]) -> Value {
    json!({ "command": command[0], "args": command[1..] })
}

fn write_eval(project: &Project, server: &Value, prompt: &str, checks: Value) {
    let scenario = json!({ "id": "vault", "servers": ["vault"], "prompt": prompt, "eval": checks });
    let file = json!({ "agents": ["anthropic:scripted"], "servers": { "vault": server }, "scenarios": [scenario] });
    project.write("eval.yaml", file);
}

fn answers(text: &str) -> Value {
    json!({ "response_assertions": [{ "type": "contains", "value": text }] })
}

/// The events of one kind in the first job of the first run.
fn traced(project: &Project, kind: &str) -> Vec<Value> {
    project.run("results show 1 --runs-dir out").exits(0);
    let events = project.read("out/1/trace.jsonl");
    events
        .lines()
        .filter_map(|line| line.parse::<Value>().unwrap().get(kind).cloned())
        .collect()
}

fn offers_the_added_tool(server: &Value, protocol: &str) {
    let project = Project::local();
    write_eval(
        &project,
        server,
        "CALL unlock {}\nCALL take {}",
        answers("gold"),
    );
    project.run("run -c eval.yaml").exits(0).says("1 passed");
    let [first, changed] = &traced(&project, "session")[..] else {
        panic!("the tools should change once")
    };
    assert_eq!(first["protocol"], protocol);
    assert_eq!(first["instructions"], "Unlock the vault first.");
    assert_eq!(changed["tools"].as_array().unwrap().last().unwrap(), "take");
}

#[test]
fn a_tool_that_a_python_server_adds_is_offered() {
    offers_the_added_tool(&over_stdio(&python("vault")), "2026-07-28");
    let (_server, origin) = serving(&python("vault"), &[]);
    offers_the_added_tool(&json!({ "url": origin + "/mcp" }), "2026-07-28");
}

#[test]
fn a_tool_that_a_typescript_server_announces_on_the_get_stream_is_offered() {
    offers_the_added_tool(&over_stdio(&typescript("vault")), "2025-11-25");
    let (_server, origin) = serving(&typescript("vault"), &[]);
    offers_the_added_tool(&json!({ "url": origin + "/mcp" }), "2025-11-25");
}

#[test]
fn instructions_are_listed_and_a_change_to_them_is_compared() {
    let project = Project::local();
    let mut server = over_stdio(&python("vault"));
    let script = fixture("servers/vault.py");
    for instructions in ["Knock twice.", "Knock once."] {
        // The server changes while the eval file stays the same.
        project.write(
            "vault.py",
            std::fs::read_to_string(&script)
                .unwrap()
                .replace("Unlock the vault first.", instructions),
        );
        server["args"][0] = json!(project.path("vault.py"));
        write_eval(&project, &server, "CALL unlock {}", answers("open"));
        project.run("run -c eval.yaml").exits(0);
    }
    project
        .run("tools vault")
        .exits(0)
        .says("Instructions:\n    Knock once.");
    project.run("trace 1 0").says("Knock twice.");

    server["instructions"] = json!(false);
    write_eval(&project, &server, "CALL unlock {}", answers("open"));
    project.run("run -c eval.yaml").exits(0);
    project.run("trace 3 0").says("instructions withheld");
    project
        .run("compare 1 2")
        .says("instructions")
        .says("Knock twice.")
        .says("Knock once.");
}

#[test]
fn checks_may_name_a_tool_that_the_file_says_comes_later() {
    let project = Project::local();
    let mut server = over_stdio(&typescript("vault"));
    let checks = json!({
        "tool_constraints": { "required_tools": ["take"] },
        "state_assertions": [{ "tool": "take", "type": "contains", "value": "gold" }],
    });
    write_eval(
        &project,
        &server,
        "CALL unlock {}\nCALL take {}",
        checks.clone(),
    );
    project
        .run("run -c eval.yaml")
        .exits(2)
        .says("`later_tools`");
    server["later_tools"] = json!(["take"]);
    write_eval(&project, &server, "CALL unlock {}\nCALL take {}", checks);
    project.run("run -c eval.yaml").exits(0).says("1 passed");
}

#[test]
fn a_result_that_breaks_its_output_schema_fails_no_tool_errors() {
    let project = Project::local();
    write_eval(
        &project,
        &over_stdio(&typescript("vault")),
        "CALL weigh {}",
        json!({ "tool_constraints": { "no_tool_errors": true } }),
    );
    project.run("run -c eval.yaml").exits(1).says("1 failed");
    project
        .run("trace 1 0")
        .says("does not match the tool's output schema")
        .says("#/grams");
}

#[test]
fn a_null_schema_is_repaired_by_name_and_half_a_character_is_read() {
    let project = Project::local();
    write_eval(
        &project,
        &over_stdio(&typescript("vault")),
        "CALL label {}",
        answers("cut off: \u{fffd}"),
    );
    project
        .run("validate --connect -c eval.yaml")
        .exits(0)
        .says("Tool `label`: offered without parameters");
    project.run("run -c eval.yaml").exits(0).says("1 passed");
}

#[test]
fn a_tool_that_runs_only_as_a_task_is_left_out_and_no_agent_is_asked_for_it() {
    let project = Project::local();
    let mut server = stdio("server-everything", "stdio");
    server.as_object_mut().unwrap().remove("id");
    let checks = json!({ "tool_constraints": { "required_tools": ["simulate-research-query"] } });
    write_eval(&project, &server, "SAY hi", checks);
    let notice = "Tool `simulate-research-query`: left out because it can only run as a task";
    project
        .run("validate --connect -c eval.yaml")
        .exits(2)
        .says(notice);
    project
        .run("run -c eval.yaml")
        .exits(2)
        .says("which is left out because");
    project
        .run("tools vault")
        .exits(0)
        .says("`simulate-research-query` is left out");
    assert_eq!(project.sim.stats().model_calls, 0);
}

#[test]
fn the_summary_of_a_crash_shows_the_end_of_stderr() {
    for server in [
        over_stdio(&python("vault")),
        over_stdio(&typescript("vault")),
    ] {
        let project = Project::local();
        write_eval(&project, &server, "CALL crash {}", answers("gold"));
        project
            .run("run -c eval.yaml")
            .exits(3)
            .says("the hinge broke");
        assert!(
            traced(&project, "tool_call")[0]["stderr"]
                .as_str()
                .unwrap()
                .contains("the hinge broke")
        );
    }
}
