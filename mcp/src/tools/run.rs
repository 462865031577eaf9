//! `eval_run`: prompt × providers × cases, as an ordinary run.

use std::collections::BTreeMap;

use evalfarm_core::load::load_model;
use evalfarm_core::template::{fill, variables};
use evalfarm_core::text::excerpt;
use evalfarm_proto::{DatasetCase, RunOptions, SavedRequest, SubmitRunRequest, state};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::analyze::{not_passed, read_job};
use super::assert::{Assertion, grader, reason};
use super::figures::{self, PROMPT_TAG};
use super::suite::Case;
use super::{Input, launch};
use crate::call::Call;
use crate::reply::{Reply, SUMMARY_BYTES, clipped};
use crate::{Error, Result};

/// Columns that no user's variable should meet. `id` names a row, so a variable of that name moves aside.
const EXPECTED: &str = "case.expected";
const OWN_ID: &str = "case.id";
const NOTHING: &str = "case.nothing";
const MOST_PROVIDERS: usize = 20;

/// Run a prompt on each case with each model, score the outputs, and store the run. This spends on the models.
/// Gives a summary and three failures; eval_analyze has the rest.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Arguments {
    /// A saved prompt. Give this or `prompt`.
    prompt_name: Option<String>,
    /// The prompt's text, with {{variables}}.
    prompt: Option<String>,
    /// A saved dataset. Give this or `cases`.
    dataset_name: Option<String>,
    cases: Option<Vec<Case>>,
    /// Each as provider:model. The providers are openai, anthropic, azure_openai, google, xai, openrouter and local.
    providers: Vec<String>,
    /// A value may hold {{variables}}. Without assertions, every output scores 1.
    #[serde(default)]
    assertions: Vec<Assertion>,
    #[serde(default)]
    tags: Vec<String>,
    /// Sent only when given.
    temperature: Option<f64>,
    /// Default 1024.
    max_tokens: Option<u32>,
    /// Requests in flight. Default 3.
    concurrency: Option<u32>,
    /// The model for model-graded assertions, as provider:model.
    grader_provider: Option<String>,
}

/// Holds the place and description for replies, and a hash so that comparisons pair only the same inputs.
fn row_id(index: usize, case: &DatasetCase) -> String {
    let hash = Sha256::digest(json!(case.vars.iter().collect::<BTreeMap<_, _>>()).to_string());
    let description: String = excerpt(&case.description, 150).chars().take(160).collect();
    format!("{index}#{} {description}", hex::encode(&hash[..4]))
}

/// The place and description in the id of one of these runs' cases.
pub fn place_of(case_id: &str) -> Option<(u64, &str)> {
    let (index, rest) = case_id.split_once('/')?.1.split_once('#')?;
    Some((index.parse().ok()?, rest.split_once(' ').map_or("", |(_, description)| description)))
}

fn template(text: &str) -> String {
    fill(text, |name, out| out.extend(["{{", if name == "id" { OWN_ID } else { name }, "}}"]))
}

fn row(index: usize, case: &DatasetCase) -> Value {
    let mut row = json!(case.vars);
    case.expected.iter().for_each(|expected| row[EXPECTED] = json!(expected));
    if let Some(expected) = case.expected.as_ref().filter(|_| !case.vars.contains_key("expected")) {
        row["expected"] = json!(expected);
    }
    case.vars.get("id").into_iter().for_each(|id| row[OWN_ID] = json!(id));
    (row["id"], row[NOTHING]) = (row_id(index, case).into(), "".into());
    row
}

/// Cases without `expected` form a scenario of their own, which leaves out the assertions that need it.
fn scenarios(prompt: &str, cases: &[DatasetCase], assertions: &[Assertion]) -> Result<(Vec<Value>, Option<String>)> {
    let names = variables(prompt);
    for (index, case) in cases.iter().enumerate() {
        if let Some(name) = names.iter().find(|name| !case.vars.contains_key(*name)) {
            let has = json!(case.vars.keys().collect::<Vec<_>>());
            return Err(Error::Input(format!(
                "the prompt uses `{name}`, and the `vars` of case {index} have only {has}"
            )));
        }
    }
    // A scenario must use a column of its dataset.
    let prompt = if names.is_empty() { format!("{prompt}{{{{{NOTHING}}}}}") } else { template(prompt) };
    let needs_expected = assertions.iter().any(Assertion::needs_expected);
    let (whole, lacking): (Vec<_>, Vec<_>) = cases.iter().enumerate().partition(|(_, case)| {
        !needs_expected || case.expected.as_ref().is_some_and(|expected| !expected.trim().is_empty())
    });
    if whole.is_empty() {
        return Err(Error::Input(
            "give at least one case, with `expected` if an assertion compares with it".to_owned(),
        ));
    }
    let hint = (!lacking.is_empty())
        .then(|| format!("Factuality and similarity were left out for the {} without `expected`.", lacking.len()));
    let mut scenarios = Vec::new();
    for (id, cases, has_expected) in [("cases", whole, true), ("cases-without-expected", lacking, false)] {
        let mut checks = Vec::new();
        for assertion in assertions.iter().filter(|assertion| has_expected || !assertion.needs_expected()) {
            let mut check = assertion.check(Some(&format!("{{{{{EXPECTED}}}}}")), None)?;
            if let Some(Value::String(value)) = check.get_mut("value") {
                *value = template(value);
            }
            checks.push(check);
        }
        let rows: Vec<_> = cases.into_iter().map(|(index, case)| row(index, case)).collect();
        if !rows.is_empty() {
            scenarios.push(
                json!({ "id": id, "prompt": prompt, "dataset": rows, "eval": { "response_assertions": checks } }),
            );
        }
    }
    Ok((scenarios, hint))
}

impl Arguments {
    fn agents(&self) -> Result<Vec<Value>> {
        if !(1..=MOST_PROVIDERS).contains(&self.providers.len()) {
            return Err(Error::Input(format!("give 1 to {MOST_PROVIDERS} `providers`, each as provider:model")));
        }
        let agent = |id: &String| {
            let agent = load_model(id)?;
            let max_tokens = self.max_tokens.unwrap_or(1024);
            let mut entry =
                json!({ "id": id, "provider": agent.provider, "model": agent.model, "max_tokens": max_tokens });
            self.temperature.into_iter().for_each(|temperature| entry["temperature"] = temperature.into());
            Ok(entry)
        };
        self.providers.iter().map(agent).collect()
    }
}

impl Input for Arguments {
    const TOOL: &str = "eval_run";

    async fn answer(self, call: &Call) -> Result<Reply> {
        let (agents, judge) = (self.agents()?, grader(&self.assertions, self.grader_provider)?);
        let (mut farm, mut tags, mut note) = (call.farm(), self.tags, String::new());
        let saved = |name| SavedRequest { name, version: None };
        let (name, prompt) = match (self.prompt_name, self.prompt) {
            (Some(name), None) => {
                let prompt = farm.get_prompt(saved(name)).await?.into_inner();
                tags.push(format!("{PROMPT_TAG}{}", prompt.name));
                note = format!("Version {} of the prompt", prompt.version());
                (prompt.name, prompt.content)
            }
            (None, Some(text)) => ("inline prompt".to_owned(), text),
            _ => return Err(Error::Input("give exactly one of `prompt_name` and `prompt`".to_owned())),
        };
        let cases = match (self.dataset_name, self.cases) {
            (Some(name), None) => farm.get_dataset(saved(name)).await?.into_inner().cases,
            (None, Some(cases)) => cases.into_iter().map(Into::into).collect(),
            _ => return Err(Error::Input("give exactly one of `dataset_name` and `cases`".to_owned())),
        };
        let (scenarios, left_out) = scenarios(&prompt, &cases, &self.assertions)?;
        let mut eval = json!({ "name": name, "agents": agents, "scenarios": scenarios });
        judge.into_iter().for_each(|judge| eval["judge"] = judge.into());
        let concurrency = Some(self.concurrency.unwrap_or(3));
        let request = SubmitRunRequest {
            config_yaml: eval.to_string(),
            config_path: "evals/prompts/eval.yaml".to_owned(),
            options: Some(RunOptions {
                tags,
                note,
                concurrency,
                patience_seconds: launch::PATIENCE,
                ..Default::default()
            }),
            ..SubmitRunRequest::default()
        };
        let run = call.attend(farm.submit_run(request).await?.get_ref().id).await?;

        let mut failures = Vec::new();
        for job in not_passed(call, run.id, "", 3).await? {
            let (output, checks) = read_job(call, run.id, job.job).await?;
            let failed = checks.iter().filter(|check| !check.passed);
            let mut failed: Vec<_> =
                failed.map(|check| format!("{}: {}", check.label, reason(&check.expected, &check.actual))).collect();
            failed
                .extend((!job.error_source.is_empty()).then(|| format!("{} error: {}", job.error_source, job.actual)));
            let (index, description) = place_of(&job.case_id).unzip();
            failures.push(json!({
                "caseIndex": index,
                "description": description,
                "provider": job.agent,
                "output": clipped(&output, 200),
                "failedAssertions": failed.iter().map(|failure| clipped(failure, 240)).collect::<Vec<_>>(),
            }));
        }
        let mut data = figures::run(&run);
        data["topFailures"] = failures.into();
        if run.state == state::PAUSED {
            return Err(Error::Paused { reason: run.reason, run_id: run.id, so_far: data });
        }
        let next = format!("See each case with eval_analyze: action get_run, run_id {}.", run.id);
        Ok(Reply::new(data, next).hints(left_out).hints(figures::coverage_hint(&run)).within(SUMMARY_BYTES))
    }
}
