//! The files that `--runs-dir` and `--junit` write.

use serde_json::{Value, json};

use crate::support::Project;

on_both_sizes!(
    exports_hold_every_job,
    hostile_and_huge_output_stays_whole_and_stays_text
);

/// The names of the XML's elements, if it is well formed.
fn elements(xml: &str) -> Vec<String> {
    let document = roxmltree::Document::parse(xml).unwrap();
    document
        .descendants()
        .filter(|node| node.is_element())
        .map(|node| node.tag_name().name().to_owned())
        .collect()
}

fn exports_hold_every_job(project: &Project) {
    project.write_fees(4, 0);
    project
        .run("run -c eval.yaml --agents openai:scripted-hasty -n 2 --runs-dir runs --junit ci/junit.xml --run-note why")
        .exits(1);

    let results: Value = serde_json::from_str(&project.read("runs/1/results.json")).unwrap();
    assert_eq!(
        (
            &results["metadata"]["run_id"],
            &results["metadata"]["run_note"]
        ),
        (&json!("1"), &json!("why"))
    );
    assert!(results["metadata"]["mcp_server_versions"]["library"].is_string());
    let summary = &results["summary"];
    assert_eq!(
        [
            &summary["total_scenarios"],
            &summary["total_runs"],
            &summary["pass_rate"]
        ],
        [&json!(4), &json!(8), &json!(0.75)]
    );
    assert_eq!(summary["avg_tool_calls_per_run"], 1.75);
    let (first, last) = (&results["scenarios"][0], &results["scenarios"][3]);
    assert_eq!(
        (&first["scenario_id"], &first["model"]),
        (&json!("fees/1"), &json!("scripted-hasty"))
    );
    assert_eq!(first["last_final_answer"], evalfarm_sim::expected_answer(1));
    assert_eq!(
        first["tool_usage_frequency"],
        json!({ "get_book": 2, "get_loan": 2 })
    );
    let job = &last["runs"][1];
    assert_eq!(
        [&job["run_index"], &job["pass"], &job["outcome"]],
        [&json!(1), &json!(false), &json!("failed")]
    );
    assert_eq!(
        (&job["tool_sequence"], &job["check_results"][0]["status"]),
        (&json!(["get_loan"]), &json!("failed"))
    );

    let junit = elements(&project.read("ci/junit.xml"));
    let count = |name| junit.iter().filter(|element| *element == name).count();
    assert_eq!((count("testcase"), count("failure")), (8, 2));
    assert!(
        project
            .read("runs/1/summary.md")
            .contains("| openai:scripted-hasty | 75.0% | 30.1% to 95.4% | 6/8 |")
    );
    assert!(project.read("runs/1/report.html").contains("fees/4"));
}

fn hostile_and_huge_output_stays_whole_and_stays_text(project: &Project) {
    let answer = format!(
        "\0\x1b[2J<script>]]>|'; DROP TABLE runs; --\u{ffff}{}end",
        "é".repeat(2_500_000)
    );
    let checks = json!({ "response_assertions": [{ "type": "starts_with", "value": "other" }] });
    project.write_eval(json!({ "id": "odd", "prompt": format!("SAY {answer}"), "eval": checks }));
    project.write(
        "eval.yaml",
        project.read("eval.yaml").replace('\u{ffff}', "\\uffff"),
    );
    let run = project
        .run("run -c eval.yaml --runs-dir runs --junit junit.xml")
        .exits(1)
        .says("<script>");
    let trace = project.run("trace 1").exits(0).says("éend");
    assert!(![run.stdout, trace.stdout].concat().contains(['\0', '\x1b']));

    let results: Value = serde_json::from_str(&project.read("runs/1/results.json")).unwrap();
    assert!(results["scenarios"][0]["runs"][0]["final_text"] == answer);
    assert!(project.json("trace 1 0")[3]["model_call"]["text"] == answer);
    assert_eq!(
        elements(&project.read("junit.xml")),
        ["testsuites", "testsuite", "testcase", "failure"]
    );
    for page in [
        project.read("runs/1/report.html"),
        project.read("runs/1/summary.md"),
    ] {
        assert!(page.contains("script") && !page.contains("<script>") && page.len() < 40_000);
    }
}
