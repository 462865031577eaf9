//! Masking must never decide a verdict. A job whose verdict may hang on masked text is errored instead.

use evalfarm_model::masking::{MARKER, Secret};
use evalfarm_model::result::{CheckResult, Grade};
use evalfarm_model::trace::{ToolCall, Transcript};
use serde_json::value::RawValue;

use crate::{Check, Checks, Rule, ToolRule};

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Dependence {
    #[error(
        "The check `{check}` depends on text that was masked as the secret {secret}, so it cannot be decided. \
         Give {secret} a value that ordinary text does not hold, or check for something else."
    )]
    Check { check: String, secret: String },
    #[error(
        "The agent was shown `[redacted]` in place of the secret {secret} and passed that on to a tool, so its failure may \
         not be its own. Give {secret} a value that ordinary text does not hold."
    )]
    PassedOn { secret: String },
    #[error(
        "The check `{check}` reads text that was stored with {secret} masked, so a regrade cannot decide it. \
         It needs a new run."
    )]
    Stored { check: String, secret: String },
}

fn result_is_masked(call: &ToolCall) -> bool {
    call.text.contains(MARKER)
        || call
            .structured
            .as_ref()
            .is_some_and(|json| json.get().contains(MARKER))
}

fn arguments_are_masked(call: &ToolCall) -> bool {
    call.arguments.get().contains(MARKER)
}

/// Each check with its result. A job that ended without a full answer has one more result, in front.
fn with_results<'a>(
    checks: &'a Checks,
    grade: &'a Grade,
) -> impl Iterator<Item = (&'a Check, &'a CheckResult)> {
    // A check that looks for the marker itself means what it says.
    let results = &grade.checks[grade.checks.len().saturating_sub(checks.list.len())..];
    checks
        .list
        .iter()
        .zip(results)
        .filter(|(_, result)| !result.expected.contains(MARKER))
}

fn reads_masked_text(check: &Check, checks: &Checks, transcript: &Transcript) -> bool {
    let any_call =
        |is_masked: fn(&ToolCall) -> bool| transcript.tool_calls.iter().any(|call| is_masked(call));
    match check.rule.whole() {
        Rule::Response(_) => transcript.answer.contains(MARKER),
        Rule::Tools(ToolRule::Input { .. }) => any_call(arguments_are_masked),
        Rule::Tools(ToolRule::Output { .. }) => any_call(result_is_masked),
        Rule::Tools(_) | Rule::Each { .. } => false,
        Rule::State { .. } => transcript.state.iter().any(|call| result_is_masked(call)),
        Rule::Judged { .. } => checks
            .judge_request(transcript)
            .is_some_and(|request| request.prompt.contains(MARKER)),
    }
}

/// What holds with or without the secrets' values: a judge cannot be asked what it would have said, and an agent cannot
/// be asked what it would have done.
fn beyond_checking(
    checks: &Checks,
    transcript: &Transcript,
    grade: &Grade,
    secret: &str,
) -> Option<Dependence> {
    let mut after_masked_result = transcript
        .tool_calls
        .iter()
        .skip_while(|call| !result_is_masked(call))
        .skip(1);
    if !grade.passed() && after_masked_result.any(|call| arguments_are_masked(call)) {
        return Some(Dependence::PassedOn {
            secret: secret.to_owned(),
        });
    }
    let is_in_doubt = |(check, result): &(&Check, &CheckResult)| {
        check.rule.is_judged()
            && (!result.passed || transcript.answer.contains(MARKER))
            && reads_masked_text(check, checks, transcript)
    };
    let (_, result) = with_results(checks, grade).find(is_in_doubt)?;
    Some(Dependence::Check {
        check: result.label.clone(),
        secret: secret.to_owned(),
    })
}

fn unmasked(call: &ToolCall, value: &str) -> ToolCall {
    let quoted = serde_json::Value::from(value).to_string();
    let in_json = |json: &RawValue| {
        RawValue::from_string(json.get().replace(MARKER, &quoted[1..quoted.len() - 1]))
            .unwrap_or_else(|_| json.to_owned())
    };
    ToolCall {
        arguments: in_json(&call.arguments),
        text: call.text.replace(MARKER, value),
        structured: call.structured.as_deref().map(in_json),
        ..call.clone()
    }
}

/// `masked` are the secrets that were masked in this job. Each is put back in turn, and `grade_again` must not notice.
pub fn dependence_when_live(
    checks: &Checks,
    transcript: &Transcript,
    grade: &Grade,
    masked: &[Secret],
    grade_again: impl Fn(&Transcript) -> Option<Grade>,
) -> Option<Dependence> {
    for Secret { name, value, .. } in masked {
        let put_back = |calls: &[&ToolCall]| {
            calls
                .iter()
                .map(|call| unmasked(call, value))
                .collect::<Vec<_>>()
        };
        let answer = transcript.answer.replace(MARKER, value);
        let tool_calls = put_back(&transcript.tool_calls);
        let state = put_back(&transcript.state);
        let whole = Transcript {
            answer: &answer,
            tool_calls: tool_calls.iter().collect(),
            state: state.iter().collect(),
            ..transcript.clone()
        };
        let again = grade_again(&whole).unwrap_or_default();
        let mut again = with_results(checks, &again).map(|(_, result)| result.passed);
        let was_withheld = transcript
            .tool_calls
            .iter()
            .any(|call| result_is_masked(call));
        for (_, result) in with_results(checks, grade) {
            // The agent may have left out what it was not shown.
            let asks_for_it = was_withheld
                && result
                    .expected
                    .to_lowercase()
                    .contains(&value.to_lowercase());
            if again.next() != Some(result.passed) || (asks_for_it && !result.passed) {
                return Some(Dependence::Check {
                    check: result.label.clone(),
                    secret: name.clone(),
                });
            }
        }
    }
    beyond_checking(
        checks,
        transcript,
        grade,
        &names(masked.iter().map(|secret| &secret.name))?,
    )
}

/// The secrets' values are not stored. So a check stands only where it found what it looks for in the text that is left,
/// or where `stored`, the results of the live run, have it.
pub fn dependence_in_regrade(
    checks: &Checks,
    transcript: &Transcript,
    grade: &Grade,
    masked: &[String],
    stored: &[CheckResult],
) -> Option<Dependence> {
    let secret = names(masked)?;
    let was_withheld = transcript
        .tool_calls
        .iter()
        .any(|call| result_is_masked(call));
    let is_in_doubt = |(check, result): &(&Check, &CheckResult)| {
        let is_same = |old: &CheckResult| {
            (&old.kind, &old.expected, old.passed)
                == (&result.kind, &result.expected, result.passed)
        };
        let has_found = result.kind.ends_with("contains")
            && result.passed != result.kind.ends_with("not_contains");
        // It may ask for the very text that the agent was not shown.
        let may_ask_for_it = was_withheld
            && !result.passed
            && matches!(
                check.rule.whole(),
                Rule::Response(_) | Rule::Tools(ToolRule::Input { .. }) | Rule::State { .. }
            );
        !check.rule.is_judged()
            && !has_found
            && !stored.iter().any(is_same)
            && (may_ask_for_it || reads_masked_text(check, checks, transcript))
    };
    match with_results(checks, grade).find(is_in_doubt) {
        Some((_, result)) => Some(Dependence::Stored {
            check: result.label.clone(),
            secret,
        }),
        None => beyond_checking(checks, transcript, grade, &secret),
    }
}

/// `None` without any.
fn names<'a>(secrets: impl IntoIterator<Item = &'a String>) -> Option<String> {
    let names: Vec<_> = secrets.into_iter().map(String::as_str).collect();
    (!names.is_empty()).then(|| names.join(" or "))
}
