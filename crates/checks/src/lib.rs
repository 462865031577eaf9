//! The rules that grade a job's transcript, and the request to a judge. No I/O.

mod compare;
mod content;
mod cost;
mod extract;
mod fill;
mod json_path;
mod json_text;
mod judge;
pub mod masking;
mod number;
mod pattern;
pub mod schema;
mod slot;
mod state;
mod tool_list;
mod tools;
mod typography;

use evalfarm_model::result::{CheckResult, Grade};
use evalfarm_model::step::{Step, Steps};
use evalfarm_model::trace::{Ending, Transcript};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

pub use self::content::{CheckError, Comparison, ContentRule};
pub use self::extract::Extract;
pub use self::judge::{Criterion, JudgeContext, JudgeReplyError, JudgeRequest, Verdicts};
pub use self::number::{DecimalMarks, Expected};
pub use self::slot::{Slot, SlotError, verify_list_cell};
pub use self::state::step_slots;
pub use self::tools::{ToolRule, names_tool};

/// A scenario with one case's values filled in.
#[derive(Debug, Clone, PartialEq)]
pub struct Task {
    pub prompt: String,
    pub checks: Checks,
    pub steps: Steps,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Checks {
    pub list: Vec<Check>,
    #[serde(skip_serializing_if = "is_default")]
    pub context: JudgeContext,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub extract: Vec<Extract>,
    /// The ids of the scenario's servers, which give `server:tool` its meaning.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub servers: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Check {
    pub rule: Rule,
    pub weight: f64,
    /// Without one, the rule's description serves.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
}

/// Its serialised form feeds [`Checks::hash`], so a new field must be left out at its default.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Rule {
    Response(ContentRule),
    Tools(ToolRule),
    State {
        call: Step,
        rule: ContentRule,
        #[serde(default, skip_serializing_if = "is_default")]
        expect_error: bool,
    },
    Judged {
        criterion: Criterion,
        threshold: Option<f64>,
    },
    /// A rule that a row has given a list. It holds when it does for each of the `items`.
    Each {
        whole: Box<Rule>,
        items: Vec<Rule>,
    },
}

/// A check that neither passed nor failed, which says nothing about the agent.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[error("the check `{label}` could not be decided: {cause}")]
pub struct Undecided {
    pub label: String,
    pub cause: CheckError,
}

/// What one rule made of a job.
#[derive(Debug, Clone, PartialEq)]
pub struct Finding {
    pub passed: bool,
    pub score: f64,
    pub actual: String,
}

impl Finding {
    fn new(passed: bool, actual: impl Into<String>) -> Self {
        Self {
            passed,
            score: f64::from(u8::from(passed)),
            actual: actual.into(),
        }
    }

    fn into_result(
        self,
        kind: String,
        label: String,
        weight: f64,
        expected: String,
    ) -> CheckResult {
        let actual = excerpt(&self.actual, EXCERPT_CHARS);
        CheckResult {
            kind,
            label,
            passed: self.passed,
            score: self.score,
            weight,
            expected,
            actual,
        }
    }
}

impl Rule {
    fn kind(&self) -> String {
        match self {
            Self::Response(rule) => format!("response_{}", rule.kind()),
            Self::Tools(rule) => rule.kind(),
            Self::State { rule, .. } => format!("state_{}", rule.kind()),
            Self::Judged { criterion, .. } => criterion.kind().to_owned(),
            Self::Each { whole, .. } => whole.kind(),
        }
    }

    fn describe(&self) -> String {
        match self {
            Self::Response(rule) => format!("answer {rule}"),
            Self::Tools(rule) => rule.to_string(),
            Self::State {
                call,
                rule,
                expect_error: false,
            } => format!("afterwards, {call} {rule}"),
            Self::State {
                call,
                rule,
                expect_error: true,
            } => format!("afterwards, the error of {call} {rule}"),
            Self::Judged {
                criterion,
                threshold: None,
            } => criterion.to_string(),
            Self::Judged {
                criterion,
                threshold: Some(least),
            } => format!("{criterion} (score {least} or more)"),
            Self::Each { whole, .. } => whole.describe(),
        }
    }

    /// A model-graded rule fails here, since its finding is the judge's.
    fn apply(&self, transcript: &Transcript, servers: &[String]) -> Result<Finding, CheckError> {
        match self {
            Self::Response(rule) => rule.apply(transcript.answer),
            Self::Tools(rule) => rule.apply(transcript, servers),
            Self::State {
                call,
                rule,
                expect_error,
            } => state::apply(call, rule, *expect_error, &transcript.state),
            Self::Judged { .. } => Ok(Finding::new(false, "not judged")),
            Self::Each { items, .. } => {
                let mut last = Finding::new(true, "the list is empty");
                for item in items {
                    last = item.apply(transcript, servers)?;
                    if !last.passed {
                        return Ok(Finding::new(
                            false,
                            format!("unmet: {}; {}", item.describe(), last.actual),
                        ));
                    }
                }
                Ok(last)
            }
        }
    }

    /// The rule as it was written, also when a row has given it a list.
    pub fn whole(&self) -> &Self {
        if let Self::Each { whole, .. } = self {
            whole
        } else {
            self
        }
    }

    /// Visits every text that may hold `{{name}}`.
    pub fn slots(&mut self, visit: &mut dyn FnMut(Slot, &mut String)) {
        match self {
            Self::Response(rule) => rule.slots(visit),
            Self::Tools(rule) => rule.slots(visit),
            Self::State { call, rule, .. } => {
                step_slots(call, visit);
                rule.slots(visit);
            }
            Self::Judged { criterion, .. } => criterion.slots(visit),
            Self::Each { .. } => {}
        }
    }

    pub(crate) fn content_mut(&mut self) -> Option<&mut ContentRule> {
        match self {
            Self::Response(rule)
            | Self::State { rule, .. }
            | Self::Tools(ToolRule::Input { rule, .. } | ToolRule::Output { rule, .. }) => {
                Some(rule)
            }
            Self::Tools(_) | Self::Judged { .. } | Self::Each { .. } => None,
        }
    }

    pub fn is_judged(&self) -> bool {
        matches!(self, Self::Judged { .. })
    }
}

impl Check {
    fn label(&self) -> String {
        self.label
            .clone()
            .unwrap_or_else(|| excerpt(&self.rule.describe(), LABEL_CHARS))
    }
}

impl Checks {
    /// Covers what decides the verdict and the score, and so not labels, `extract` or the choice of servers.
    pub fn hash(&self) -> String {
        let rules: Vec<_> = self
            .list
            .iter()
            .map(|check| (&check.rule, check.weight))
            .collect();
        let context = self.needs_judge().then_some(self.context);
        let json = serde_json::to_vec(&(rules, context)).expect("rules have only string keys");
        hex::encode(&Sha256::digest(json)[..8])
    }

    /// The calls whose results the state checks need, each once.
    pub fn state_calls(&self) -> Vec<Step> {
        let mut calls: Vec<Step> = Vec::new();
        for check in &self.list {
            if let Rule::State { call, .. } = check.rule.whole()
                && !calls
                    .iter()
                    .any(|known| known.to_string() == call.to_string())
            {
                calls.push(call.clone());
            }
        }
        calls
    }

    pub fn needs_judge(&self) -> bool {
        self.list.iter().any(|check| check.rule.is_judged())
    }

    /// Gives one result for each check, after one for a missing answer. Without `verdicts`, model-graded checks fail.
    pub fn grade(
        &self,
        transcript: &Transcript,
        verdicts: Option<&Verdicts>,
    ) -> Result<Grade, Undecided> {
        let mut verdicts = verdicts.into_iter().flat_map(|verdicts| &verdicts.0);
        let mut checks = Vec::from_iter(ending_failure(transcript));
        for check in &self.list {
            let verdict = if check.rule.is_judged() {
                verdicts.next().cloned()
            } else {
                None
            };
            let applied = verdict.map_or_else(|| check.rule.apply(transcript, &self.servers), Ok);
            let finding = match applied {
                Ok(finding) => finding,
                // The agent has failed already, and the text that it ran away with must not excuse it.
                Err(cause) if transcript.ending != Ending::Answered => {
                    Finding::new(false, cause.to_string())
                }
                Err(cause) => {
                    return Err(Undecided {
                        label: check.label(),
                        cause,
                    });
                }
            };
            checks.push(finding.into_result(
                check.rule.kind(),
                check.label(),
                check.weight,
                check.rule.describe(),
            ));
        }
        let extracted = self
            .extract
            .iter()
            .map(|rule| (rule.name.clone(), rule.apply(transcript.answer)))
            .collect();
        Ok(Grade { checks, extracted })
    }
}

fn ending_failure(transcript: &Transcript) -> Option<CheckResult> {
    let calls = transcript.tool_calls.len();
    let (kind, label, actual) = match transcript.ending {
        Ending::Answered => return None,
        Ending::TurnLimit => (
            "turn_limit",
            "answers within the turn limit",
            format!("no answer after {calls} tool calls"),
        ),
        Ending::Timeout => {
            let seconds = transcript.working_ms / 1000.0;
            (
                "timeout",
                "answers within the time limit",
                format!("no answer after {seconds:.1} s"),
            )
        }
        Ending::Refusal => (
            "refusal",
            "does not refuse",
            format!("the model refused. {}", transcript.answer),
        ),
        Ending::Truncated => (
            "truncated",
            "answers within max_tokens",
            format!("cut off at: {}", tail(transcript.answer, 200)),
        ),
        Ending::ContextOverflow => (
            "context_overflow",
            "stays within the context window",
            format!("too long after {calls} tool calls"),
        ),
    };
    Some(Finding::new(false, actual.trim_end()).into_result(
        kind.into(),
        label.into(),
        1.0,
        label.into(),
    ))
}

const EXCERPT_CHARS: usize = 300;
const LABEL_CHARS: usize = 200;

/// The start of `text`, in at most `chars` characters.
fn excerpt(text: &str, chars: usize) -> String {
    let mut ends = text.char_indices().skip(chars - 1);
    match (ends.next(), ends.next()) {
        (Some((end, _)), Some(_)) => format!("{}…", &text[..end]),
        _ => text.to_owned(),
    }
}

/// The end of `text`, in at most `chars` characters.
fn tail(text: &str, chars: usize) -> String {
    match text.char_indices().nth_back(chars - 2) {
        Some((start, _)) if start > 0 => format!("…{}", &text[start..]),
        _ => text.to_owned(),
    }
}

fn shown(text: &str) -> String {
    if text.is_empty() {
        "(empty)".into()
    } else {
        excerpt(text, EXCERPT_CHARS)
    }
}

/// An excerpt that shows what comes after `before`, which is the start of `text` or of its folded form.
fn around(text: &str, before: &str) -> String {
    let skipped = before.chars().count().saturating_sub(80);
    match text.char_indices().nth(skipped) {
        Some((start, _)) if skipped > 80 => {
            format!("…{}", excerpt(&text[start..], EXCERPT_CHARS - 1))
        }
        _ => shown(text),
    }
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(7);
    proptest::test_runner::Config {
        rng_seed,
        failure_persistence: None,
        ..Default::default()
    }
}
