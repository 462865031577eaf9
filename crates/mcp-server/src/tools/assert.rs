//! `eval_assert`, and the assertions that `eval_run` shares with it.

use evalfarm_model::template::variables;
use evalfarm_proto::{CheckTextRequest, JudgeTextRequest, rounded};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::input::refuse_if;
use super::{Input, as_text};
use crate::Result;
use crate::call::Call;
use crate::error::needed;
use crate::reply::Reply;

/// Check one text against assertions, with nothing saved or run. Only model-graded assertions need a model.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Arguments {
    /// The text to check.
    output: String,
    assertions: Vec<Assertion>,
    /// The reference for factuality and similarity.
    expected: Option<String>,
    /// The question for relevance.
    input: Option<String>,
    /// The model for llm-rubric, factuality, relevance and similarity, as provider:model.
    grader_provider: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum Kind {
    Contains,
    NotContains,
    Equals,
    Number,
    Regex,
    StartsWith,
    EndsWith,
    IsJson,
    LengthMax,
    LengthMin,
    LlmRubric,
    Factuality,
    Relevance,
    Similarity,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Assertion {
    r#type: Kind,
    /// The text, number, regex, length or rubric.
    #[schemars(with = "Option<String>")]
    value: Option<Value>,
    /// Its share in the score. Default 1.
    weight: Option<f64>,
    /// The lowest score from the grader that passes, from 0 to 1.
    threshold: Option<f64>,
    /// Default true.
    case_sensitive: Option<bool>,
}

impl Assertion {
    pub fn is_graded(&self) -> bool {
        matches!(
            self.r#type,
            Kind::LlmRubric | Kind::Factuality | Kind::Relevance | Kind::Similarity
        )
    }

    pub fn needs_expected(&self) -> bool {
        matches!(self.r#type, Kind::Factuality | Kind::Similarity) && self.value.is_none()
    }

    pub fn reads_expected(&self) -> bool {
        let names = self
            .value
            .as_ref()
            .map(|value| variables(&as_text(value)))
            .unwrap_or_default();
        self.needs_expected() || names.iter().any(|name| name == "expected")
    }

    fn compares_text(&self) -> bool {
        !self.is_graded()
            && !matches!(
                self.r#type,
                Kind::Number | Kind::IsJson | Kind::LengthMax | Kind::LengthMin
            )
    }

    fn refuse_unused_keys(&self) -> Result<()> {
        let has_value = self.value.as_ref().is_some_and(|value| value != "");
        let takes_value = !matches!(self.r#type, Kind::IsJson | Kind::Relevance);
        refuse_if(
            has_value && !takes_value,
            "value",
            "assertions other than is-json and relevance",
        )?;
        refuse_if(
            self.threshold.is_some() && !self.is_graded(),
            "threshold",
            "model-graded assertions",
        )?;
        refuse_if(
            self.case_sensitive.is_some() && !self.compares_text(),
            "case_sensitive",
            "assertions that match text",
        )
    }

    /// As an eval file has it. Its label is its type as the caller wrote it.
    pub fn check(&self, expected: Option<&str>, input: Option<&str>) -> Result<Value> {
        self.refuse_unused_keys()?;
        let mut check = json!({ "type": self.r#type, "label": self.r#type, "weight": self.weight });
        match self.r#type {
            Kind::IsJson => {}
            Kind::Relevance => check["input"] = json!(input),
            _ if self.needs_expected() => check["value"] = needed(expected, "expected")?.into(),
            _ => check["value"] = as_text(needed(self.value.as_ref(), "value")?).into(),
        }
        if self.is_graded() {
            check["threshold"] = json!(self.threshold);
        } else if self.compares_text() {
            check["case_sensitive"] = self.case_sensitive.unwrap_or(true).into();
        }
        check
            .as_object_mut()
            .into_iter()
            .for_each(|keys| keys.retain(|_, value| !value.is_null()));
        Ok(check)
    }
}

/// `None` when no assertion needs one.
pub fn grader(assertions: &[Assertion], named: Option<String>) -> Result<Option<String>> {
    let is_needed = assertions.iter().any(Assertion::is_graded);
    refuse_if(
        !is_needed && has_text(&named),
        "grader_provider",
        "model-graded assertions",
    )?;
    is_needed
        .then(|| needed(named, "grader_provider"))
        .transpose()
}

fn has_text(argument: &Option<String>) -> bool {
    argument.as_ref().is_some_and(|text| !text.is_empty())
}

pub fn reason(expected: &str, actual: &str) -> String {
    format!("expected: {expected}; found: {actual}")
}

impl Input for Arguments {
    const TOOL: &str = "eval_assert";

    async fn answer(self, call: &Call) -> Result<Reply> {
        let Self {
            output: text,
            assertions,
            expected,
            input,
            grader_provider,
        } = self;
        let needs_input = assertions
            .iter()
            .any(|assertion| assertion.r#type == Kind::Relevance);
        if needs_input && input.is_none() {
            return Err(evalfarm_workspace::Error::Missing("input").into());
        }
        refuse_if(!needs_input && has_text(&input), "input", "relevance")?;
        let needs_expected = assertions.iter().any(Assertion::needs_expected);
        refuse_if(
            !needs_expected && has_text(&expected),
            "expected",
            "factuality and similarity without a `value`",
        )?;
        let checks = assertions
            .iter()
            .map(|assertion| assertion.check(expected.as_deref(), input.as_deref()));
        let checks_yaml =
            json!({ "response_assertions": checks.collect::<Result<Value>>()? }).to_string();
        let graded = match grader(&assertions, grader_provider)? {
            Some(model) => {
                call.farm()
                    .judge_text(JudgeTextRequest {
                        text,
                        checks_yaml,
                        model,
                    })
                    .await?
            }
            None => {
                call.farm()
                    .check_text(CheckTextRequest { text, checks_yaml })
                    .await?
            }
        };
        let graded = graded.into_inner();
        let results = assertions
            .iter()
            .zip(&graded.checks)
            .map(|(assertion, check)| {
                let mut result = json!({
                    "type": assertion.r#type,
                    "pass": check.passed,
                    "score": rounded(check.score),
                    "reason": reason(&check.expected, &check.actual),
                    "weight": assertion.weight.unwrap_or(1.0),
                });
                assertion
                    .value
                    .iter()
                    .for_each(|value| result["value"] = value.clone());
                result
            });
        let next = match graded.checks.iter().filter(|check| !check.passed).count() {
            0 => "Every assertion holds. To hold a prompt to them over many cases, pass them to eval_run.".to_owned(),
            failed => format!("{failed} of {} failed. Each `reason` says what was found.", assertions.len()),
        };
        let data = json!({ "pass": graded.passed, "score": rounded(graded.score), "results": results.collect::<Value>() });
        Ok(Reply::new(data, next))
    }
}
