//! `eval_run`: prompt × providers × cases, as an ordinary run.

use evalfarm_evalfile::load::load_model;
use evalfarm_model::template::{fill, variables};
use evalfarm_proto::{DatasetCase, RunOptions, SavedRequest, SubmitRunRequest, state};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::analyze::{not_passed, read_job};
use super::assert::{Assertion, grader, reason};
use super::case_ids::{
    Label, REGROUPED_TAG, SCENARIO, SCENARIO_WITHOUT_EXPECTED, SUITE, row_id, row_ids,
};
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
const MAX_PROVIDERS: usize = 20;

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
    /// The most tokens in a reply. The default leaves room for a model that reasons.
    max_tokens: Option<u32>,
    /// Requests in flight. Default 3.
    concurrency: Option<u32>,
    /// The model for model-graded assertions, as provider:model.
    grader_provider: Option<String>,
}

fn template(text: &str) -> String {
    fill(text, |name, out| {
        out.extend(["{{", if name == "id" { OWN_ID } else { name }, "}}"])
    })
}

fn row(id: &str, case: &DatasetCase) -> Value {
    let mut row = json!(case.vars);
    case.expected
        .iter()
        .for_each(|expected| row[EXPECTED] = json!(expected));
    if let Some(expected) = case
        .expected
        .as_ref()
        .filter(|_| !case.vars.contains_key("expected"))
    {
        row["expected"] = json!(expected);
    }
    case.vars
        .get("id")
        .into_iter()
        .for_each(|id| row[OWN_ID] = json!(id));
    row["id"] = id.into();
    row[NOTHING] = "".into();
    row
}

fn verify_variables(prompt: &str, cases: &[DatasetCase]) -> Result<()> {
    let names = variables(prompt);
    for (index, case) in cases.iter().enumerate() {
        if let Some(name) = names.iter().find(|name| !case.vars.contains_key(*name)) {
            let has = json!(case.vars.keys().collect::<Vec<_>>());
            return Err(Error::Input(format!(
                "the prompt uses `{name}`, and the `vars` of case {index} have only {has}"
            )));
        }
    }
    Ok(())
}

/// With no assertion at all, a wrong output would pass beside its `expected`. With others, the caller gets a hint.
fn unused_expected(
    prompt: &str,
    cases: &[DatasetCase],
    assertions: &[Assertion],
) -> Result<Option<String>> {
    const ADVICE: &str = r#"such as {"type": "contains", "value": "{{expected}}"}, or factuality"#;
    let is_given = cases
        .iter()
        .any(|case| case.expected.as_ref().is_some_and(|text| !text.is_empty()));
    if !is_given || assertions.iter().any(Assertion::reads_expected) {
        return Ok(None);
    }
    if assertions.is_empty() && !variables(prompt).iter().any(|name| name == "expected") {
        return Err(Error::Input(format!(
            "nothing would be compared with `expected`. Add an assertion {ADVICE}"
        )));
    }
    Ok(Some(format!(
        "No output was compared with `expected`. That takes an assertion {ADVICE}."
    )))
}

fn scenario<'a>(
    id: &str,
    prompt: &str,
    rows: Value,
    assertions: impl IntoIterator<Item = &'a Assertion>,
) -> Result<Value> {
    let mut checks = Vec::new();
    for assertion in assertions {
        let mut check = assertion.check(Some(&format!("{{{{{EXPECTED}}}}}")), None)?;
        if let Some(Value::String(value)) = check.get_mut("value") {
            *value = template(value);
        }
        checks.push(check);
    }
    // A scenario must use a column of its dataset.
    let prompt = if variables(prompt).is_empty() {
        format!("{prompt}{{{{{NOTHING}}}}}")
    } else {
        template(prompt)
    };
    Ok(
        json!({ "id": id, "prompt": prompt, "dataset": rows, "eval": { "response_assertions": checks } }),
    )
}

struct Plan {
    scenarios: Vec<Value>,
    /// The places of the cases that no assertion could grade. They are not run, since they could only pass.
    unscored: Vec<usize>,
    /// What became of the cases without `expected`, if an assertion needs it and there are any.
    hint: Option<String>,
}

impl Plan {
    /// Cases without `expected` form a scenario of their own, which leaves out the assertions that need it.
    fn new(
        prompt: &str,
        cases: &[DatasetCase],
        ids: &[String],
        assertions: &[Assertion],
    ) -> Result<Self> {
        verify_variables(prompt, cases)?;
        let others: Vec<_> = assertions
            .iter()
            .filter(|assertion| !assertion.needs_expected())
            .collect();
        let needs_expected = others.len() < assertions.len();
        let has_expected = |index: usize| {
            cases[index]
                .expected
                .as_ref()
                .is_some_and(|text| !text.trim().is_empty())
        };
        let (whole, lacking): (Vec<_>, Vec<_>) =
            (0..cases.len()).partition(|&index| !needs_expected || has_expected(index));
        if whole.is_empty() {
            return Err(Error::Input(
                "give at least one case, with `expected` if an assertion compares with it"
                    .to_owned(),
            ));
        }
        let rows = |places: &[usize]| {
            places
                .iter()
                .map(|&index| row(&ids[index], &cases[index]))
                .collect()
        };
        let scenarios = vec![scenario(SCENARIO, prompt, rows(&whole), assertions)?];
        let mut plan = Self {
            scenarios,
            unscored: Vec::new(),
            hint: None,
        };
        match lacking.len() {
            0 => {}
            count if others.is_empty() => {
                plan.hint = Some(format!(
                    "The {count} without `expected` had nothing to be graded by: not run, and unscored."
                ));
                plan.unscored = lacking;
            }
            count => {
                plan.hint = Some(format!(
                    "Factuality and similarity were left out for the {count} without `expected`."
                ));
                plan.scenarios.push(scenario(
                    SCENARIO_WITHOUT_EXPECTED,
                    prompt,
                    rows(&lacking),
                    others,
                )?);
            }
        }
        Ok(plan)
    }
}

impl Arguments {
    fn agents(&self) -> Result<Vec<Value>> {
        if !(1..=MAX_PROVIDERS).contains(&self.providers.len()) {
            return Err(Error::Input(format!(
                "give 1 to {MAX_PROVIDERS} `providers`, each as provider:model"
            )));
        }
        let agent = |id: &String| {
            let agent = load_model(id)?;
            let mut entry = json!({ "id": id, "provider": agent.provider, "model": agent.model });
            self.max_tokens
                .into_iter()
                .for_each(|max_tokens| entry["max_tokens"] = max_tokens.into());
            self.temperature
                .into_iter()
                .for_each(|temperature| entry["temperature"] = temperature.into());
            Ok(entry)
        };
        self.providers.iter().map(agent).collect()
    }
}

impl Input for Arguments {
    const TOOL: &str = "eval_run";

    async fn answer(self, call: &Call) -> Result<Reply> {
        let (agents, judge) = (
            self.agents()?,
            grader(&self.assertions, self.grader_provider)?,
        );
        let (mut farm, mut tags, mut note) = (call.farm(), self.tags, String::new());
        let saved = |name| SavedRequest {
            name,
            version: None,
        };
        let (name, prompt) = match (self.prompt_name, self.prompt) {
            (Some(name), None) => {
                let prompt = farm.get_prompt(saved(name)).await?.into_inner();
                tags.push(format!("{PROMPT_TAG}{}", prompt.name));
                note = format!("Version {} of the prompt", prompt.version());
                (prompt.name, prompt.content)
            }
            (None, Some(text)) => ("inline prompt".to_owned(), text),
            _ => {
                return Err(Error::Input(
                    "give exactly one of `prompt_name` and `prompt`".to_owned(),
                ));
            }
        };
        let cases = match (self.dataset_name, self.cases) {
            (Some(name), None) => farm.get_dataset(saved(name)).await?.into_inner().cases,
            (None, Some(cases)) => cases.into_iter().map(Into::into).collect(),
            _ => {
                return Err(Error::Input(
                    "give exactly one of `dataset_name` and `cases`".to_owned(),
                ));
            }
        };
        let unused_hint = unused_expected(&prompt, &cases, &self.assertions)?;
        let ids = row_ids(&cases);
        let Plan {
            scenarios,
            unscored,
            hint,
        } = Plan::new(&prompt, &cases, &ids, &self.assertions)?;
        tags.extend(hint.is_some().then(|| REGROUPED_TAG.to_owned()));
        let mut eval = json!({ "name": name, "agents": agents, "scenarios": scenarios });
        judge
            .into_iter()
            .for_each(|judge| eval["judge"] = judge.into());
        let concurrency = Some(self.concurrency.unwrap_or(3));
        let request = SubmitRunRequest {
            config_yaml: eval.to_string(),
            config_path: format!("evals/{SUITE}/eval.yaml"),
            options: Some(RunOptions {
                tags,
                note,
                concurrency,
                patience_seconds: launch::PATIENCE,
                ..Default::default()
            }),
            ..SubmitRunRequest::default()
        };
        let run = call
            .follow_to_end(farm.submit_run(request).await?.get_ref().id)
            .await?;

        let mut failures = Vec::new();
        for job in not_passed(call, run.id, "", 3).await? {
            let (output, checks) = read_job(call, run.id, job.job).await?;
            let failed = checks.iter().filter(|check| !check.passed);
            let mut failed: Vec<_> = failed
                .map(|check| {
                    format!(
                        "{}: {}",
                        check.label,
                        reason(&check.expected, &check.actual)
                    )
                })
                .collect();
            failed.extend(
                (!job.error_source.is_empty())
                    .then(|| format!("{} error: {}", job.error_source, job.actual)),
            );
            failures.push(json!({
                "caseIndex": ids.iter().position(|id| Some(&**id) == row_id(&job.case_id)),
                "description": Label::of(&run, &job).description,
                "provider": job.agent,
                "output": clipped(&output, 200),
                "failedAssertions": failed.iter().map(|failure| clipped(failure, 240)).collect::<Vec<_>>(),
            }));
        }
        let mut data = figures::run(&run);
        data["topFailures"] = failures.into();
        if !unscored.is_empty() {
            data["unscoredCases"] = unscored.into();
        }
        if run.state == state::PAUSED {
            return Err(Error::Paused {
                reason: run.reason,
                run_id: run.id,
                so_far: data,
            });
        }
        let next = format!(
            "See each case with eval_analyze: action get_run, run_id {}.",
            run.id
        );
        Ok(Reply::new(data, next)
            .hints(hint)
            .hints(unused_hint)
            .hints(figures::coverage_hint(&run))
            .within(SUMMARY_BYTES))
    }
}
