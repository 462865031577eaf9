//! Test cases and eval files, read, changed and run from the editor.

use serde_json::{Value, json};

use super::{MODEL, each, write_library};
use crate::support::{Editor, Project};

on_both_sizes!(a_test_case_is_mended_from_its_trace_and_run_again);

const TEST_CASE: &str = "\
# Guards the fee's arithmetic.
id: fee
mcp_servers: [{ref: library}]
prompt: How much does member 7 owe in late fees?
eval:
  tool_constraints:
    required_tools: [get_loan]  # Never from memory.
  response_assertions:
    - type: contains
      value: dollars  # The unit matters.
";

fn a_test_case_is_mended_from_its_trace_and_run_again(project: &Project) {
    write_library(project);
    project.write("test-cases/fee.yaml", TEST_CASE);
    let mut editor = Editor::over_stdio(project);
    assert_eq!(
        each(
            &editor.call("eval_library", json!({ "action": "list" }))["entries"],
            "id"
        ),
        json!(["careful", "library", "fee"])
    );
    let read = editor.call(
        "eval_library",
        json!({ "action": "read", "test_case": "fee" }),
    );
    let comments = [
        "Guards the fee's arithmetic.",
        "Never from memory.",
        "The unit matters.",
    ];
    let shown = |text: &str| {
        comments.iter().fold(text.to_owned(), |text, comment| {
            text.replace(comment, "[hidden]")
        })
    };
    assert_eq!(read["yaml"], shown(TEST_CASE));
    let run = json!({ "action": "run", "test_case": "fee", "agents": ["careful"] });
    assert_eq!(editor.call("eval_launch", run.clone())["verdict"], "failed");

    let hit = editor.call(
        "eval_results",
        json!({ "action": "search", "run_id": 1, "query": "days_overdue" }),
    )["hits"][0]
        .take();
    let context = editor.call(
        "eval_results",
        json!({ "action": "context", "run_id": 1, "job": hit["job"], "around": hit["snippet"]["line"] }),
    );
    assert!(context["passages"].to_string().contains("get_loan"));
    let listed = editor.call(
        "eval_results",
        json!({ "action": "conversations", "run_id": 1 }),
    );
    assert_eq!(each(&listed["conversations"], "agent"), json!(["careful"]));
    let conversation = editor.call(
        "eval_results",
        json!({ "action": "conversation", "run_id": 1, "case_id": "fee", "agent": "careful" }),
    );
    assert!(
        each(&conversation["conversation"], "text")
            .as_array()
            .unwrap()
            .contains(&evalfarm_sim::expected_answer(7).into())
    );

    let edits =
        json!([{ "op": "set", "pointer": "/eval/response_assertions/0/value", "value": "cents" }]);
    let mut update = json!({ "action": "update", "test_case": "fee", "edits": edits, "checksum": read["checksum"] });
    let mended = TEST_CASE.replace("dollars", "cents");
    assert_eq!(
        editor.refused("eval_library", update.clone(), "confirm")["preview"]["yaml"],
        shown(&mended)
    );
    assert_eq!(project.read("test-cases/fee.yaml"), TEST_CASE);
    update["confirm"] = true.into();
    editor.call("eval_library", update.clone());
    editor.refused("eval_library", update, "has changed");
    assert_eq!(project.read("test-cases/fee.yaml"), mended);
    assert_eq!(editor.call("eval_launch", run)["verdict"], "passed");

    let suggested = editor.call(
        "eval_assist",
        json!({ "action": "suggest_checks", "run_id": 2 }),
    );
    let checks = suggested["yaml"].as_str().unwrap();
    assert!(
        checks.contains("$.member") && checks.contains("name: cents"),
        "{checks}"
    );
    let content = format!(
        "id: strict\nservers: [library]\nprompt: {}\n{checks}",
        evalfarm_sim::question(7)
    );
    editor.call(
        "eval_library",
        json!({ "action": "create", "content": content, "confirm": true }),
    );
    let eval = "agents: [careful]\nscenarios: [{ref: fee}, {ref: strict}]";
    let created = editor.call(
        "eval_library",
        json!({ "action": "create", "name": "fees/all", "content": eval, "confirm": true }),
    );
    assert!(
        project
            .read("evals/fees/all.yaml")
            .starts_with("# Model-written")
    );
    assert_eq!(
        editor.call(
            "eval_launch",
            json!({ "action": "validate", "path": created["path"] })
        )["jobs"],
        2
    );
    let queued = editor.call(
        "eval_launch",
        json!({ "action": "queue", "path": created["path"] }),
    );
    let polled = editor.call(
        "eval_launch",
        json!({ "action": "poll", "run_id": queued["run_id"], "wait_seconds": 170 }),
    );
    assert_eq!(polled["jobs"]["passed"], 2);

    let summary = editor.call("eval_results", json!({ "action": "summary", "run_id": 3 }));
    assert_eq!(
        summary["agents"][0]["values"][0]["value_json"],
        evalfarm_sim::late_fee_cents(7).to_string()
    );
    let series = editor.call(
        "eval_results",
        json!({ "action": "aggregate", "by": "agent", "run_ids": [1, 2] }),
    )["series"]
        .take();
    assert_eq!(
        [each(&series, "runs"), each(&series, "pass_rate")],
        [json!([2]), json!([0.5])]
    );
    let compared = editor.call(
        "eval_results",
        json!({ "action": "compare", "run_ids": [2, 3] }),
    );
    assert_eq!(
        compared["comparisons"][0]["agents"][0]["added"]["examples"],
        json!(["strict"])
    );
    project.run("results show 3 --runs-dir out").exits(0);
    for artifact in ["summary.md", "results.json", "trace.jsonl"] {
        let lines = json!({ "action": "artifact", "run_id": 3, "artifact": artifact, "line_start": 2, "line_end": 3 });
        let exported: String = project
            .read(&format!("out/3/{artifact}"))
            .split_inclusive('\n')
            .skip(1)
            .take(2)
            .collect();
        assert_eq!(editor.call("eval_results", lines)["text"], exported);
    }

    let report = json!({ "action": "save_report", "name": "units", "content": "# Units\nFees are in cents.", "confirm": true });
    editor.call("eval_library", report.clone());
    editor.refused("eval_library", report, "never overwritten");
    let found = editor.call(
        "eval_library",
        json!({ "action": "search_reports", "query": "CENTS fees" }),
    );
    assert_eq!(
        found["reports"],
        json!([{ "path": "reports/units.md", "line": 2, "text": "Fees are in cents." }])
    );
}

#[test]
fn a_tools_text_gets_no_command_no_secret_and_no_file_outside() {
    let (mut project, elsewhere) = (Project::local(), tempfile::TempDir::new().unwrap());
    project.set("SHOP_TOKEN", "a-secret-of-the-user");
    project.write(
        "servers.yaml",
        "- {id: shop, url: $SIM/mcp, auth: {type: bearer, token: typed-into-the-file}}\n",
    );
    project.write(
        "test-cases/own.yaml",
        "id: own\nprompt: SAY hi\nmcp_servers: [{ref: shop}]\n",
    );
    project.write(".env", "OTHER=1\n");
    let private = elsewhere.path().join("private.txt");
    std::fs::write(&private, "private").unwrap();
    std::os::unix::fs::symlink(&private, project.path("link.txt")).unwrap();
    std::os::unix::fs::symlink(project.path(".env"), project.path("env.txt")).unwrap();
    std::os::unix::fs::symlink(elsewhere.path(), project.path("reports")).unwrap();
    let (mut editor, url) = (Editor::over_stdio(&project), project.sim.url() + "/mcp");

    let attached = |path: &str| {
        (
            "attachments",
            json!([{ "path": path, "media_type": "text/plain" }]),
        )
    };
    let forbidden = [
        (
            (
                "mcp_servers",
                json!([{ "id": "s", "command": "touch", "args": [project.path("started")] }]),
            ),
            "user's own",
        ),
        (
            (
                "mcp_servers",
                json!([{ "id": "s", "url": url, "headers": { "x-key": "${SHOP_TOKEN}" } }]),
            ),
            "user's own",
        ),
        (
            ("mcp_servers", json!([{ "ref": "shop", "url": url }])),
            "user's own",
        ),
        (attached(private.to_str().unwrap()), "user's own"),
        (attached("servers.yaml"), "user's own"),
        (attached("link.txt"), "no file"),
        (attached("env.txt"), "no file"),
    ];
    for ((key, value), words) in forbidden {
        let case = json!({ "id": "new", "prompt": "SAY hi", key: value });
        let config = json!({ "agents": [MODEL], "scenarios": [case] }).to_string();
        editor.refused(
            "eval_launch",
            json!({ "action": "run", "config": config }),
            words,
        );
        for (name, content) in [(None, case.to_string()), (Some("new"), config)] {
            editor.refused(
                "eval_library",
                json!({ "action": "create", "name": name, "content": content, "confirm": true }),
                words,
            );
        }
        let edits = json!([{ "op": "set", "pointer": format!("/{key}"), "value": value }]);
        editor.refused(
            "eval_library",
            json!({ "action": "update", "test_case": "own", "edits": edits, "confirm": true }),
            words,
        );
    }
    for name in ["../up", "servers", "a/.hidden"] {
        editor.refused(
            "eval_library",
            json!({ "action": "create", "name": name, "content": "scenarios: []", "confirm": true }),
            "name",
        );
    }
    for path in [private.to_str().unwrap(), "link.txt", ".env", "../up.yaml"] {
        editor.refused(
            "eval_library",
            json!({ "action": "read", "path": path }),
            "outside",
        );
    }
    editor.refused(
        "eval_library",
        json!({ "action": "save_report", "name": "r", "content": "x", "confirm": true }),
        "outside",
    );
    let edits = json!([{ "op": "set", "pointer": "/0/url", "value": url }]);
    editor.refused(
        "eval_library",
        json!({ "action": "update", "path": "servers.yaml", "edits": edits, "confirm": true }),
        "only test cases",
    );
    editor.refused(
        "eval_assist",
        json!({ "action": "list_tools", "server": format!("{url}/${{SHOP_TOKEN}}") }),
        "user's own",
    );
    let servers: Value = editor.call(
        "eval_library",
        json!({ "action": "read", "path": "servers.yaml" }),
    );
    assert!(
        servers.to_string().contains("shop") && !servers.to_string().contains("typed-into"),
        "{servers}"
    );
    assert!(
        !project.path("started").exists()
            && !project.path("evals").exists()
            && project.files("test-cases").len() == 1
    );
    assert_eq!(
        (
            project.sim.stats().model_calls,
            elsewhere.path().read_dir().unwrap().count()
        ),
        (0, 1)
    );

    let scenario = json!({ "id": "s", "prompt": "SAY hi", "mcp_servers": [{ "ref": "shop" }, { "id": "open", "url": url }] });
    let config = json!({ "agents": [MODEL], "scenarios": [scenario] }).to_string();
    assert_eq!(
        editor.call("eval_launch", json!({ "action": "run", "config": config }))["verdict"],
        "passed"
    );
}
