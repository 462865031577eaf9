//! Prompts, datasets and runs under mcp-prompt-lab's keys.

use evalfarm_proto::{AgentSummary, Run, SavedDataset, SavedPrompt, rounded};
use serde_json::{Value, json};

/// With a saved prompt's name, the tag of its runs.
pub const PROMPT_TAG: &str = "prompt:";

pub fn prompt(prompt: &SavedPrompt) -> Value {
    json!({ "name": prompt.name, "version": prompt.version(), "variableCount": prompt.variables.len(), "tags": prompt.tags })
}

pub fn dataset(dataset: &SavedDataset) -> Value {
    let mut summary = json!({ "name": dataset.name, "version": dataset.version(), "caseCount": dataset.case_count, "tags": dataset.tags });
    if !dataset.written_by_model.is_empty() {
        summary["writtenByModel"] = json!(dataset.written_by_model);
    }
    summary
}

pub fn providers(run: &Run) -> Vec<&str> {
    run.agents.iter().map(|agent| &*agent.agent).collect()
}

pub fn run(run: &Run) -> Value {
    let each = |figure: fn(&AgentSummary) -> Value| -> Value {
        run.agents
            .iter()
            .map(|agent| (&agent.agent, figure(agent)))
            .collect()
    };
    json!({
        "runId": run.id,
        "name": run.name,
        "promptName": run.tags.iter().find_map(|tag| tag.strip_prefix(PROMPT_TAG)),
        "date": run.created_at,
        "state": run.state,
        "tags": run.tags,
        "providers": providers(run),
        "totalCases": run.cases,
        "jobs": run.jobs,
        "passRate": each(|agent| json!(agent.pass_rate.map(rounded))),
        "avgScore": each(|agent| json!(agent.mean_score.map(rounded))),
        "avgLatencyMs": each(|agent| json!(agent.latency_mean_ms)),
        "totalTokens": each(|agent| json!(agent.spend.map(|spend| spend.input_tokens + spend.output_tokens))),
    })
}

/// Over the scored jobs of all agents.
pub fn mean_score(run: &Run) -> Option<f64> {
    let scored = |agent: &AgentSummary| agent.jobs.unwrap_or_default().scored() as f64;
    let sum: f64 = run
        .agents
        .iter()
        .map(|agent| agent.mean_score.unwrap_or(0.0) * scored(agent))
        .sum();
    (run.counts().scored() > 0).then(|| rounded(sum / run.counts().scored() as f64))
}

/// A rate must not pass for the whole run's when jobs are missing from it.
pub fn coverage_hint(run: &Run) -> Option<String> {
    let (scored, planned) = (run.counts().scored(), run.counts().planned);
    (scored < planned).then(|| {
        format!("Rates cover {scored} of {planned} jobs. The others errored or did not run.")
    })
}
