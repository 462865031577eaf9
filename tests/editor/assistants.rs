//! `suggest`, `ask` and tool reviews.

use serde_json::json;

use super::{MODEL, each, write_library};
use crate::support::{Editor, Output, Process, Project};

on_both_sizes!(a_named_model_drafts_reviews_and_answers);

fn a_named_model_drafts_reviews_and_answers(project: &Project) {
    write_library(project);
    let mut editor = Editor::over_stdio(project);
    let draft = |id, tool| json!({ "id": id, "tests": "A fee.", "prompt": evalfarm_sim::question(3), "required_tools": [tool] });
    let drafts = json!({ "cases": [draft("fee", "get_loan"), draft("invented", "get_fine")] });
    let mut drafting = json!({ "action": "draft_test_cases", "server": "library", "guidance": format!("SAY {drafts}") });
    editor.refused("eval_assist", drafting.clone(), "`model`");
    drafting["model"] = MODEL.into();
    let drafted = editor.call("eval_assist", drafting);
    assert!(
        drafted["notes"][0]
            .as_str()
            .unwrap()
            .contains("no tool `get_fine`")
    );
    editor.call(
        "eval_library",
        json!({ "action": "draft", "content": drafted["yaml"][0] }),
    );
    assert!(!project.path("test-cases/fee.yaml").exists());
    editor.call(
        "eval_library",
        json!({ "action": "create", "content": drafted["yaml"][0], "confirm": true }),
    );
    assert!(
        project
            .read("test-cases/fee.yaml")
            .contains(&format!("Model-written by {MODEL}"))
    );
    let run = editor.call(
        "eval_launch",
        json!({ "action": "run", "test_case": "fee", "agents": ["careful"] }),
    );
    assert_eq!(run["verdict"], "passed");
    project.run("suggest checks 1").exits(0).says("get_book");

    let finding = json!({ "tool": "get_book", "severity": "low", "problem": "No currency.", "suggestion": "Say cents." });
    let review = format!(
        "SAY {}",
        json!({ "summary": "Mostly clear.", "findings": [finding] })
    );
    let with_text = |arguments: &str, text: &str| {
        Output::of(Process::start(project.command(arguments).arg(text))).exits(0)
    };
    project
        .run("tools library --review")
        .exits(2)
        .says("--model");
    with_text(
        &format!("tools library --review --model {MODEL} --guidance"),
        &review,
    )
    .says("model-written")
    .says("Say cents.");
    let mut search = |query| {
        editor.call(
            "eval_assist",
            json!({ "action": "search_reviews", "query": query }),
        )["reviews"]
            .take()
    };
    assert_eq!(
        [
            each(&search("CURRENCY get_book"), "server"),
            search("timezone")
        ],
        [json!(["library"]), json!([])]
    );

    project.run("reviews currency").exits(0).says("Say cents.");
    let reviewing = json!({ "action": "review_tools", "server": "library", "model": MODEL, "guidance": review });
    assert_eq!(
        editor.call("eval_assist", reviewing)["findings"][0]["tool"],
        "get_book"
    );
    with_text(
        &format!("suggest cases library --model {MODEL} --guidance"),
        &format!("SAY {drafts}"),
    )
    .says("id: fee");

    // Without SAY, the scripted model answers with what its tools returned.
    let reading = "CALL list_runs {}\nCALL read_job {\"run_id\": 1, \"job\": 0}";
    with_text("ask --model anthropic:scripted-careful", reading)
        .says(&evalfarm_sim::expected_answer(3))
        .says("config_hash");
    let question = "CALL run_summary {}\nSAY It passed [run 1, case fee], unlike [run 1, case other] and [run 9].";
    let answer = editor.call(
        "eval_assist",
        json!({ "action": "ask", "question": question, "run_id": 1, "model": MODEL }),
    );
    assert_eq!(
        each(&answer["citations"], "exists"),
        json!([true, false, false])
    );
    assert_eq!(answer["queries"], json!(["run_summary {}"]));
}
