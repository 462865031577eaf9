//! The service's queries, as the tools of the model that `ask` runs.

use evalfarm_model::catalogue::ToolInfo;
use evalfarm_model::text::excerpt;
use evalfarm_proto::{CompareRequest, ListResultsRequest, RunRequest, without_blanks};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::text;
use crate::{Coordinator, Error, Result};

const MAX_RESULT_CHARS: usize = 16_000;
const ROWS: u32 = 20;
/// These would show other runs than the one that a question is about.
const ACROSS_RUNS: [&str; 2] = ["list_runs", "trends"];

pub fn offered(only_run: Option<u64>) -> Vec<ToolInfo> {
    let number = json!({ "type": "integer" });
    let outcome = json!({ "type": "string", "enum": ["passed", "failed", "errored", "cancelled"] });
    let tools = [
        (
            "list_runs",
            "Runs with their pass rates, newest first. For the next page, give the last id as before_id.",
            json!({ "tag": text(), "suite": text(), "before_id": number, "limit": number }),
        ),
        (
            "trends",
            "Pass rate, latency and cost over time. `config` is an eval's name.",
            json!({ "by": { "type": "string", "enum": ["config", "suite", "agent", "tool", "tag"] }, "config": text(), "days": number }),
        ),
        (
            "run_summary",
            "One run's figures for each agent, its commonest failures, flaky cases and tool use.",
            json!({ "run_id": number }),
        ),
        (
            "list_results",
            "A run's jobs, with the first failed check of each. For the next page, give next_job as from_job.",
            json!({ "run_id": number, "outcome": outcome, "agent": text(), "case_id": text(), "from_job": number }),
        ),
        (
            "search",
            "Jobs whose answers, failures, tool arguments or tool results hold the words.",
            json!({ "query": text(), "run_id": number, "outcome": outcome, "agent": text() }),
        ),
        (
            "read_job",
            "One job's conversation, near its end or around a line that a search gave.",
            json!({ "run_id": number, "job": number, "around": number }),
        ),
        (
            "compare",
            "Runs against the first of them, or the agents of one run: whether a difference is beyond noise, and where.",
            json!({ "run_ids": { "type": "array", "items": number } }),
        ),
    ];
    let tools = tools
        .into_iter()
        .filter(|(name, ..)| only_run.is_none() || !ACROSS_RUNS.contains(name));
    let tool = |(name, description, properties): (&str, &str, Value)| ToolInfo {
        name: name.to_owned(),
        description: description.to_owned(),
        input_schema: json!({ "type": "object", "properties": properties }),
    };
    tools.map(tool).collect()
}

fn read<T: DeserializeOwned>(arguments: Value) -> Result<T> {
    serde_json::from_value(arguments)
        .map_err(|error| Error::Request(format!("the arguments do not fit: {error}")))
}

impl Coordinator {
    pub(super) async fn query(
        &self,
        tool: &str,
        arguments: &str,
        only_run: Option<u64>,
    ) -> Result<String> {
        let mut arguments: Value =
            read::<serde_json::Map<_, _>>(serde_json::from_str(arguments)?)?.into();
        if let Some(run) = only_run {
            (arguments["run_id"], arguments["run_ids"]) = (json!(run), json!([run]));
        }
        let found = match tool {
            "list_runs" if only_run.is_none() => json!(self.runs(read(arguments)?).await?),
            "trends" if only_run.is_none() => json!(self.trends(read(arguments)?).await?),
            "run_summary" => json!(
                self.run_summary(read::<RunRequest>(arguments)?.run_id)
                    .await?
            ),
            "list_results" => json!(
                self.results(ListResultsRequest {
                    limit: ROWS,
                    ..read(arguments)?
                })
                .await?
            ),
            "search" => json!(self.search(read(arguments)?).await?),
            "read_job" => json!(self.context(read(arguments)?).await?),
            "compare" => {
                let compared = self.compare(read::<CompareRequest>(arguments)?).await?;
                json!({ "comparisons": compared.comparisons, "leaderboard": compared.leaderboard })
            }
            _ => {
                return Err(Error::Request(format!(
                    "there is no tool `{tool}`. Call one of those offered"
                )));
            }
        };
        Ok(excerpt(
            &without_blanks(found).to_string(),
            MAX_RESULT_CHARS,
        ))
    }
}
