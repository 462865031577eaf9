//! Cost, budgets and estimates.

use serde_json::{Value, json};

use crate::support::{Project, Proxy, until};

on_both_sizes!(
    a_budget_pauses_the_run_and_a_higher_one_goes_on,
    cost_comes_from_prices_and_is_never_taken_for_zero
);

#[test]
fn anthropics_prompt_cache_cuts_the_cost_of_many_tools() {
    let project = Project::with_sim(evalfarm_sim::Options {
        extra_tools: 60,
        ..Default::default()
    });
    project.write_fees(4, 0);
    let mut eval: Value = serde_json::from_str(&project.read("eval.yaml")).unwrap();
    let agent = |id, params| json!({ "id": id, "provider": "anthropic", "model": "claude-haiku-4-5", "params": params });
    eval["agents"] = json!([
        agent("cached", json!({})),
        agent("plain", json!({ "cache_control": null }))
    ]);
    project.write("eval.yaml", eval);
    let run = project
        .run("run -c eval.yaml --format json")
        .exits(0)
        .json();
    let [cached, plain] =
        [0, 1].map(|agent| run["agents"][agent]["spend"]["cost_usd"].as_f64().unwrap());
    assert!(cached < plain / 2.0, "{cached} against {plain}");
}

/// A dollar for each thousand tokens.
fn write_priced(project: &Project, jobs: u64) {
    project.write_fees(jobs, 0);
    let mut eval: Value = serde_json::from_str(&project.read("eval.yaml")).unwrap();
    eval["agents"] = json!([{ "id": "priced", "provider": "openai", "model": "scripted", "price": { "input": 1000, "output": 1000 } }]);
    project.write("eval.yaml", eval);
}

fn a_budget_pauses_the_run_and_a_higher_one_goes_on(project: &Project) {
    write_priced(project, 100);
    // No call of this eval has 1,000 tokens, and four are in flight at most.
    let assert_spent = |budget: u64| {
        assert!(
            (budget..budget + 4000).contains(&project.sim.stats().tokens),
            "{:?}",
            project.sim.stats()
        )
    };
    let paused = project
        .run("run -c eval.yaml --budget-usd 20 --concurrency 4")
        .exits(3)
        .says("its budget is spent");
    paused.says(&format!(
        "Cost: ${:.2}.",
        (project.json("results show 1")["spend"]["cost_usd"]
            .as_f64()
            .unwrap())
    ));
    assert_spent(20_000);
    project.run("resume 1").exits(3).says("its budget is spent");
    project
        .run("resume 1 --budget-usd 1000 --budget-tokens 50000")
        .exits(3)
        .says("paused");
    assert_spent(50_000);

    let run = project
        .run("resume 1 --budget-tokens 9000000 --format json")
        .exits(0)
        .json();
    project.assert_whole(1, 100);
    let (cost, stats) = (
        run["spend"]["cost_usd"].as_f64().unwrap(),
        project.sim.stats(),
    );
    assert!(
        (cost - stats.tokens as f64 / 1000.0).abs() < 1e-6 && stats.answers == 100,
        "{cost} for {stats:?}"
    );
}

fn cost_comes_from_prices_and_is_never_taken_for_zero(project: &Project) {
    write_priced(project, 4);
    project
        .run("run -c eval.yaml --dry-run")
        .exits(0)
        .says("Cost and time are unknown");
    let unpriced = "run -c eval.yaml --agents priced,openai:mystery,anthropic:claude-haiku-4-5";
    project
        .run(&format!("{unpriced} --budget-usd 5"))
        .exits(2)
        .says("openai:mystery has no price");
    project
        .run(unpriced)
        .exits(0)
        .says("Cost: over $")
        .says("unknown");

    let run = project.json("results show 1");
    let [priced, mystery, listed] = [0, 1, 2].map(|agent| &run["agents"][agent]["spend"]);
    let tokens = |spend: &Value, kind: &str| spend[kind].as_f64().unwrap();
    assert!(run["spend"]["cost_usd"].is_null() && mystery["cost_usd"].is_null());
    assert!(
        (tokens(listed, "cost_usd")
            - (tokens(listed, "input_tokens") + 5.0 * tokens(listed, "output_tokens")) / 1e6)
            .abs()
            < 1e-12
    );
    let jobs = project.json("results show 1 --agent priced");
    let of_jobs: f64 = jobs
        .as_array()
        .unwrap()
        .iter()
        .map(|job| tokens(&job["spend"], "cost_usd"))
        .sum();
    assert!((of_jobs - tokens(priced, "cost_usd")).abs() < 1e-9);

    let estimate = &project.json("run -c eval.yaml --dry-run -n 10")["estimate"];
    assert!(
        (tokens(estimate, "cost_usd") - 10.0 * of_jobs).abs() < 1e-6
            && estimate["seconds"].is_u64()
    );
    project
        .run("run -c eval.yaml --dry-run --agents openai:mystery")
        .exits(0)
        .says("Going by run 1")
        .says("unknown price");
}

#[test]
fn replies_that_cannot_be_used_are_paid_for_and_count_toward_the_budget() {
    const ABORTED: &str = r#"{"choices": [{"finish_reason": "abort", "message": {}}],
        "usage": {"prompt_tokens": 1000, "completion_tokens": 100, "reasoning_tokens": 900, "total_tokens": 2000}}"#;
    let mut project = Project::local();
    let provider = Proxy::to(&project.sim.url());
    provider.refuse(200, ABORTED, |_| true);
    project.set("OPENAI_BASE_URL", format!("{}/v1", provider.url));
    write_priced(&project, 50);
    let run = project.json("run -c eval.yaml --budget-usd 3 --concurrency 1");
    assert!(run["reason"].as_str().unwrap().contains("budget"), "{run}");
    until("the stopped job is recorded", || {
        project.json("results show 1")["spend"]["cost_usd"] == 4.0
    });
}

#[test]
fn a_request_that_timed_out_is_not_free_in_any_format() {
    let project = Project::local();
    let agent = json!({ "id": "a", "provider": "openai", "model": "gpt-4o", "timeout": 0.05 });
    project.write(
        "eval.yaml",
        json!({ "agents": [agent], "scenarios": [{ "id": "held", "prompt": "HOLD" }] }),
    );
    let run = project.json("run -c eval.yaml");
    assert!(
        run["jobs"]["failed"] == 1 && run["spend"]["cost_usd"].is_null(),
        "{run}"
    );
    project
        .run("trace 1 0")
        .exits(0)
        .says("Request given up cost unknown");
    project
        .run("export 1 --as csv")
        .exits(0)
        .says(r#","","","","held","#);
}
