//! Providers and judges that need care, as a whole run meets them.

use serde_json::{Value, json};

use crate::support::Project;

#[test]
fn one_refusal_moves_all_jobs_to_responses() {
    let project = Project::local();
    project.write_fees(12, 0);
    let agent = format!("openai:{}", evalfarm_sim::REASONER);
    project
        .run(&format!(
            "run -c eval.yaml --concurrency 1 --agents {agent}"
        ))
        .exits(0);
    project.assert_whole(1, 12);
    assert_eq!(project.sim.stats().rejected, 1);
}

#[test]
fn every_provider_is_reached_through_its_own_variables() {
    let mut project = Project::local();
    let (origin, v1) = (project.sim.url(), project.sim.url() + "/v1");
    for (endpoint, url, key) in [
        (
            "GOOGLE_GEMINI_BASE_URL",
            &origin,
            "GOOGLE_GENERATIVE_AI_API_KEY",
        ),
        ("AZURE_OPENAI_ENDPOINT", &origin, "AZURE_OPENAI_API_KEY"),
        ("XAI_BASE_URL", &v1, "XAI_API_KEY"),
        ("OPENROUTER_BASE_URL", &v1, "OPENROUTER_API_KEY"),
    ] {
        project.set(endpoint, url);
        project.set(key, "scripted-provider-key");
    }
    project.write_fees(2, 0);
    let agents = format!(
        "google:m,azure_openai:{},xai:m,openrouter:m,local:m",
        evalfarm_sim::REASONER
    );
    let run = project
        .run(&format!("run -c eval.yaml --agents {agents} --format json"))
        .exits(0)
        .json();
    assert_eq!(run["jobs"]["passed"], 10);
    assert!(project.sim.stats().last_rejection.contains("/v1/responses"));
    project
        .run("run -c eval.yaml --agents gemini:m")
        .exits(2)
        .says("google");
}

#[test]
fn a_refused_temperature_pauses_the_run_with_one_message() {
    let project = Project::local();
    project.write_fees(200, 0);
    let mut eval: Value = serde_json::from_str(&project.read("eval.yaml")).unwrap();
    eval["agents"] = json!([{ "id": "old", "provider": "openai", "model": evalfarm_sim::REASONER, "temperature": 0 }]);
    project.write("eval.yaml", eval);
    project
        .run("run -c eval.yaml --concurrency 2")
        .exits(3)
        .says("paused")
        .says("refuses this `temperature`. Remove it");
    assert_eq!(project.json("results show 1")["jobs"]["errored"], 0);
    assert!(project.sim.stats().rejected < 20);
}

#[test]
fn a_judge_may_fence_its_reply_but_not_dodge_the_verdict() {
    let project = Project::local();
    for (run, reply, outcome, asks) in [
        (
            1,
            r#"```json {"verdicts":[{"id":1,"reason":"Yes","pass":true,"score":1}]} ```"#,
            "passed",
            1,
        ),
        (2, r#"{"verdicts":[{"id":1,"reason":"Yes"}]}"#, "errored", 2),
        (
            3,
            r#"{"verdicts":[{"id":1,"reason":"Yes","pass":true,"score":9}]}"#,
            "errored",
            2,
        ),
    ] {
        let eval = json!({ "agent_assertions": [{ "prompt": format!("REPLY {reply}") }] });
        let scenarios = json!([{ "id": "judged", "prompt": "SAY hi", "eval": eval }]);
        project.write(
            "eval.yaml",
            json!({ "agents": ["local:m"], "judge": "openai:j", "scenarios": scenarios }),
        );
        let before = project.sim.stats().judge_calls;
        let job = project.run("run -c eval.yaml --runs-dir out");
        let trace = project.read(&format!("out/{run}/trace.jsonl"));
        let result = &trace.lines().last().unwrap().parse::<Value>().unwrap()["result"];
        assert_eq!(
            (
                result["outcome"].as_str(),
                project.sim.stats().judge_calls - before
            ),
            (Some(outcome), asks)
        );
        assert!(
            job.code == 0 || result["error"]["source"] == "judge",
            "{result}"
        );
    }
}

#[test]
fn azure_agents_call_their_own_deployments_and_the_trace_shows_who_answered_and_how() {
    let mut project = Project::local();
    project.set("AZURE_OPENAI_ENDPOINT", project.sim.url());
    project.set("AZURE_OPENAI_API_KEY", "scripted-provider-key");
    project.set("AZURE_OPENAI_DEPLOYMENT", "shared");
    let eval = json!({ "response_assertions": [{ "type": "contains", "value": "Paris" }] });
    project.write_eval(json!({ "id": "city", "prompt": "SAY <think>Perhaps Paris? No.</think>Lyon", "eval": eval }));
    let run = project.json("run -c eval.yaml --agents azure_openai:first,azure_openai:second");
    assert_eq!(run["jobs"]["failed"], 2);
    for (job, model) in ["first", "second"].into_iter().enumerate() {
        let shown = project.run(&format!("trace 1 {job}")).exits(0);
        shown
            .says(&format!("stop, by {model}\n    Lyon\n"))
            .says("no part of the answer\n    Perhaps Paris? No.\n");
    }
}
