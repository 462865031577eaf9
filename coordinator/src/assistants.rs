//! The assistants. Each has a worker reach the model that the caller names.

mod ask;
mod catalogue;
mod dataset;
mod queries;

use evalfarm_checks::JudgeRequest;
use evalfarm_evalfile::load::load_model;
use evalfarm_evalfile::suggest::suggest;
use evalfarm_evalfile::trust::LocalContext;
use evalfarm_model::consult::Consult;
use evalfarm_model::result::{JobError, Outcome};
use evalfarm_model::spec::Agent;
use evalfarm_model::text::printable;
use evalfarm_model::trace::Transcript;
use evalfarm_model::worker_request::WorkerRequest;
use evalfarm_proto::{CheckTextResponse, JudgeTextRequest, SuggestChecksRequest, SuggestedChecks};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::analysis::check;
use crate::store::ResultFilter;
use crate::{Coordinator, Error, Result};

/// Anthropic's default would cut a long draft short.
const MAX_REPLY_TOKENS: u32 = 8192;
const MAX_DRAFTS: u32 = 50;
const DEFAULT_POOL: &str = "default";

fn named_model(name: &str, system: Option<&str>) -> Result<Agent> {
    if name.trim().is_empty() {
        return Err(Error::Request(
            "name the model to use, as provider:model. There is no default".to_owned(),
        ));
    }
    let agent = load_model(name.trim()).map_err(|problems| Error::Request(problems.to_string()))?;
    Ok(Agent {
        max_tokens: Some(MAX_REPLY_TOKENS),
        system: system.map(str::to_owned),
        ..agent
    })
}

fn draft_count(asked: u32) -> Result<usize> {
    match asked {
        0 => Ok(5),
        1..=MAX_DRAFTS => Ok(asked as usize),
        _ => Err(Error::Request(format!(
            "ask for 1 to {MAX_DRAFTS} at a time"
        ))),
    }
}

/// Every field is required, as strict structured output demands.
fn object(properties: Value) -> Value {
    let required: Vec<_> = properties
        .as_object()
        .into_iter()
        .flat_map(|fields| fields.keys())
        .collect();
    json!({ "type": "object", "properties": properties, "required": required, "additionalProperties": false })
}

fn list_of(items: Value) -> Value {
    json!({ "type": "array", "items": items })
}

fn text() -> Value {
    json!({ "type": "string" })
}

fn yaml(value: &Value) -> String {
    yaml_serde::to_string(value).expect("JSON is YAML")
}

impl Coordinator {
    /// Any pool will do, since no MCP server is reached.
    async fn reach_model<T, E: WorkerRequest<Answer = std::result::Result<T, JobError>>>(
        &self,
        worker_request: &E,
    ) -> Result<T> {
        let workers = self.registry.workers();
        let pools = || {
            workers
                .iter()
                .flat_map(|heard| &heard.presence.pools)
                .map(String::as_str)
        };
        let pool = pools()
            .find(|pool| *pool == DEFAULT_POOL)
            .or(pools().next())
            .unwrap_or(DEFAULT_POOL);
        self.worker_request(worker_request, pool, LocalContext::default())
            .await?
            .map_err(|error| Error::Model(error.message))
    }

    async fn consult<T: DeserializeOwned>(
        &self,
        model: &str,
        system: &str,
        prompt: String,
        schema: Value,
    ) -> Result<T> {
        let worker_request = Consult {
            agent: named_model(model, None)?,
            system: system.to_owned(),
            prompt,
            schema,
        };
        let reply = self.reach_model(&worker_request).await?;
        // Without structured output, models put words or a code fence around the object.
        let from_brace = &reply[reply.find('{').unwrap_or(0)..];
        T::deserialize(&mut serde_json::Deserializer::from_str(from_brace)).map_err(|error| {
            Error::Model(format!(
                "{model} did not reply in the form asked for ({error}). Try again, or name another model"
            ))
        })
    }

    pub(crate) async fn grade_text(&self, request: JudgeTextRequest) -> Result<CheckTextResponse> {
        let checks = check::text_checks(&request.checks_yaml, true)?;
        let answer = check::answer_in(&request.text);
        let transcript = Transcript {
            answer: &answer,
            ..Transcript::default()
        };
        let mut verdicts = None;
        if let Some(asked) = checks.judge_request(&transcript) {
            let agent = named_model(&request.model, None)?;
            let JudgeRequest {
                system,
                prompt,
                schema,
            } = asked.clone();
            let worker_request = Consult {
                agent,
                system,
                prompt,
                schema,
            };
            let read = checks.read_verdicts(&asked, &self.reach_model(&worker_request).await?);
            verdicts = Some(read.map_err(|error| {
                Error::Model(format!("{error}. Try again, or name another model"))
            })?);
        }
        tokio::task::spawn_blocking(move || check::grade(&checks, &answer, verdicts.as_ref()))
            .await?
    }

    pub(crate) async fn checks_from_trace(
        &self,
        request: SuggestChecksRequest,
    ) -> Result<SuggestedChecks> {
        let run_id = self.store.run_row(request.run_id).await?.id;
        let (agent, case_id) = (&*printable(&request.agent), &*printable(&request.case_id));
        let row = match request.job {
            Some(job) => self.store.result(run_id, job).await?,
            None => {
                let filter = ResultFilter {
                    from_job: 0,
                    outcome: Outcome::Passed.name(),
                    agent,
                    case_id,
                    limit: 1,
                };
                self.store.results(run_id, &filter).await?.pop()
            }
        };
        let row = row.filter(|row| row.outcome == Outcome::Passed).ok_or_else(|| {
            Error::Request(format!(
                "checks come from a job that passed, and run {run_id} has none such. Choose another"
            ))
        })?;
        let is_row = row.case_id.contains('/');
        let suggested = self
            .map_traces(std::slice::from_ref(&row), |_, events| {
                suggest(&Transcript::of(events), is_row)
            })
            .await?;
        let mut notes = vec![
            "These come from one trace. Keep those that every right answer would pass.".to_owned(),
        ];
        notes.extend(is_row.then(|| {
            "The case is a dataset's row, so checks on its own values are left out.".to_owned()
        }));
        let yaml = suggested.iter().map(yaml).collect();
        Ok(SuggestedChecks {
            run_id,
            job: row.job,
            case_id: row.case_id,
            yaml,
            notes,
        })
    }
}
