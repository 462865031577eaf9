//! Summaries to browse, at mcp-prompt-lab's addresses.

use evalfarm_proto::ListSavedRequest;
use rmcp::model::{ArgumentInfo, Resource, ResourceContents, ResourceTemplate};
use serde_json::Value;

use crate::Result;
use crate::call::Call;
use crate::error::unknown;
use crate::tools::figures;

const PROMPTS: &str = "prompt-lab://prompts";
const DATASETS: &str = "prompt-lab://datasets";
const RUN: &str = "prompt-lab://runs/{runId}";
const JSON: &str = "application/json";
const RUNS_OFFERED: usize = 50;
const LISTED: ListSavedRequest = ListSavedRequest {
    limit: 200,
    offset: 0,
    tags: Vec::new(),
};

pub fn fixed() -> Vec<Resource> {
    let resource = |uri, name, about| {
        Resource::new(uri, name)
            .with_description(about)
            .with_mime_type(JSON)
    };
    vec![
        resource(
            PROMPTS,
            "prompts",
            "The first 200 saved prompts, without their text",
        ),
        resource(
            DATASETS,
            "datasets",
            "The first 200 saved datasets, without their cases",
        ),
    ]
}

pub fn run_template() -> ResourceTemplate {
    ResourceTemplate::new(RUN, "run")
        .with_description("One run's state and figures")
        .with_mime_type(JSON)
}

pub async fn read(uri: &str, call: &Call) -> Result<ResourceContents> {
    let run_id = uri
        .strip_prefix(RUN.trim_end_matches("{runId}"))
        .and_then(|id| id.parse().ok());
    let json: Value = match (uri, run_id) {
        (PROMPTS, _) => call
            .farm()
            .list_prompts(LISTED)
            .await?
            .get_ref()
            .prompts
            .iter()
            .map(figures::prompt)
            .collect(),
        (DATASETS, _) => call
            .farm()
            .list_datasets(LISTED)
            .await?
            .get_ref()
            .datasets
            .iter()
            .map(figures::dataset)
            .collect(),
        (_, Some(run_id)) => figures::run(&call.run(run_id).await?),
        _ => return Err(unknown("resource", uri, [PROMPTS, DATASETS, RUN])),
    };
    Ok(ResourceContents::text(json.to_string(), uri).with_mime_type(JSON))
}

pub async fn complete(argument: &ArgumentInfo, call: &Call) -> Result<Vec<String>> {
    if argument.name != "runId" {
        return Ok(Vec::new());
    }
    let ids = call
        .runs(&[], RUNS_OFFERED, |_| true)
        .await?
        .into_iter()
        .map(|run| run.id.to_string());
    Ok(ids.filter(|id| id.starts_with(&argument.value)).collect())
}
