//! Decides what a provider's error reply means.

use evalfarm_model::trace::Ending;

use super::api::Api;
use super::complaint::Complaint;
use super::output_limit::Lower;
use crate::Observation;

const NO_CREDIT: [&str; 8] = [
    "insufficient_quota",
    "credit_balance_exhausted",
    "organization_usage_limit_exceeded",
    "organization_spend_limit_exceeded",
    "project_spend_limit_exceeded",
    "api_key_spend_limit_exceeded",
    "enforced_spend_limit_reached",
    "billing_error",
];
const OVERFLOW: [&str; 2] = ["context_length_exceeded", "exceed_context_size_error"];
const FILTERED: [&str; 7] = [
    "content_filter",
    "content_policy_violation",
    "image_content_policy_violation",
    "invalid_prompt",
    "bio_policy",
    "misalignment_policy_violation",
    "data_inspection_failed",
];
const MALFORMED_CALL: [&str; 2] = ["tool_use_failed", "output_parse_failed"];
const BAD_KEY: [&str; 2] = ["API_KEY_INVALID", "API_KEY_EXPIRED"];
const BAD_SETTING: [&str; 5] = [
    "model_not_found",
    "unsupported_parameter",
    "unsupported_value",
    "unknown_parameter",
    "FAILED_PRECONDITION",
];
const SAMPLING: [&str; 3] = ["temperature", "top_p", "top_k"];
const SETTINGS: [&str; 11] = [
    "model",
    "max_tokens",
    "max_completion_tokens",
    "max_output_tokens",
    "reasoning_effort",
    "reasoning",
    "thinking",
    "output_config",
    "generation_config",
    "tool_choice",
    "tools",
];
// Providers report these as a plain 400 or 404, with no field to tell them by.
const OVERFLOW_WORDS: [&str; 10] = [
    "input is too long",
    "exceeds the available context size",
    "reduce the length of the messages",
    "prompt is too long",
    "maximum context length",
    "exceed context limit",
    "exceeds the context window",
    "maximum prompt length",
    "longer than the maximum model length",
    "exceeds the maximum number of tokens allowed",
];
const FILTERED_WORDS: [&str; 5] = [
    "content filtering policy",
    "content management policy",
    "Content violates usage guidelines",
    "Content Exists Risk",
    "prompt injection patterns",
];
/// Ollama and llama.cpp report the model's mistake as their own, with a 500.
const MALFORMED_CALL_WORDS: [&str; 6] = [
    "error parsing tool call",
    "tool call parsing failed",
    "tool call validation failed",
    "Failed to parse tool call",
    "Failed to parse input at pos",
    "XML syntax error on line",
];
/// These come with a 403 or a 429.
const SPENT_WORDS: [&str; 4] = [
    "used all available credits",
    "monthly spending limit",
    "insufficient balance",
    "Key limit exceeded",
];
const DAILY_WORDS: [&str; 3] = ["per day", "per-day", "daily limit"];
const NO_CREDIT_WORDS: [&str; 2] = ["credit balance is too low", "API usage limits"];
const BAD_KEY_WORDS: [&str; 1] = ["Incorrect API key"];
const USE_RESPONSES_WORDS: [&str; 3] = ["/responses", "Responses API", "chatCompletion operation"];
const USE_CHAT_WORDS: [&str; 2] = [
    "not supported with the Responses API",
    "responses operation",
];
/// Further on, a message may quote the request.
const OWN_WORDS: usize = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    Throttled,
    /// For longer than a limit per minute could explain.
    AlwaysThrottled,
    /// An overload, a server error or a broken connection.
    Outage,
    Unreachable,
    Silent,
    /// A success status with a body of some other kind.
    Unreadable,
    Credentials,
    Credit,
    /// Waiting a few seconds does not mend it, whatever delay comes with it.
    DailyQuota,
    NotFound,
    NeedsResponses,
    NeedsChat,
    TooManyTools,
    Redirected,
    BadSetting,
    /// The model takes no value, or not this one, for the named setting.
    BadSampling(&'static str),
    /// One request needs more tokens than a whole minute allows.
    OverTokenLimit,
    /// The default `max_tokens` is more than the model or its context has room for.
    OutputLimit(Lower),
    /// The model wrote a tool call that the provider could not read.
    MalformedCall,
    ReplyTooLarge,
    Rejected,
    /// The agent's doing, and so no error.
    Ended(Ending),
}

impl Cause {
    /// The provider objects to something in the request's body.
    pub fn is_bad_request(self) -> bool {
        matches!(self, Self::BadSetting | Self::Rejected)
    }
}

fn blames_a_setting(complaint: &Complaint) -> bool {
    // Anthropic and Google have no `param`, and start their message with the field's name.
    let start = complaint
        .message
        .as_deref()
        .map(|text| text.trim_start_matches("* GenerateContentRequest."));
    let first_word = start.and_then(|text| {
        text.trim_start_matches('`')
            .split([':', '`', '.', '['])
            .next()
    });
    let param = complaint.param.split(['[', '.']).next();
    complaint.is(&BAD_SETTING)
        || complaint.says(&["Unknown name"])
        || [param, first_word]
            .into_iter()
            .flatten()
            .any(|name| SETTINGS.contains(&name))
}

/// Few providers name the setting in a field, and each has its own sentence.
fn refused_sampling(complaint: &Complaint) -> Option<&'static str> {
    let said = if complaint.param.is_empty() {
        complaint.message.as_deref()?
    } else {
        &complaint.param
    };
    let words = said
        .split(|c: char| !c.is_alphanumeric() && c != '_')
        .filter(|word| !word.is_empty());
    // A tool may well have a parameter named `temperature`.
    let mut words = words
        .take(OWN_WORDS)
        .take_while(|word| !["tools", "messages", "input"].contains(word));
    words.find_map(|word| {
        SAMPLING
            .into_iter()
            .find(|name| name.eq_ignore_ascii_case(word))
    })
}

pub fn classify(
    api: Api,
    status: u16,
    complaint: &Complaint,
    seen: &Observation,
    estimated_tokens: u64,
) -> Cause {
    let can_never_fit = seen
        .tokens
        .is_some_and(|limit| estimated_tokens > limit.per_minute);
    let has_too_many_tools =
        complaint.is(&["array_above_max_length"]) && complaint.param == "tools";
    let is_own_account = !complaint.is_relayed;
    // A gateway may pass on a provider's 400 as a server error.
    let is_about_the_request =
        matches!(status, 400 | 413 | 422) || (complaint.is_relayed && status >= 500);
    match status {
        // These come first, as their messages quote whatever the model wrote.
        _ if complaint.is(&MALFORMED_CALL) => Cause::MalformedCall,
        400 | 500 | 502 if complaint.says(&MALFORMED_CALL_WORDS) => Cause::MalformedCall,
        _ if is_own_account && complaint.is(&NO_CREDIT) => Cause::Credit,
        _ if is_own_account && complaint.is(&BAD_KEY) => Cause::Credentials,
        _ if complaint.is(&OVERFLOW) => Cause::Ended(Ending::ContextOverflow),
        _ if complaint.is(&FILTERED) || complaint.is_moderated => Cause::Ended(Ending::Refusal),
        _ if is_about_the_request && complaint.says(&OVERFLOW_WORDS) => {
            Cause::Ended(Ending::ContextOverflow)
        }
        _ if (is_about_the_request || status == 403) && complaint.says(&FILTERED_WORDS) => {
            Cause::Ended(Ending::Refusal)
        }
        403 | 429 if is_own_account && complaint.says(&SPENT_WORDS) => Cause::Credit,
        404 if complaint.says(&["support image input"]) => Cause::Rejected,
        400 if complaint.says(&NO_CREDIT_WORDS) => Cause::Credit,
        400 if complaint.says(&BAD_KEY_WORDS) => Cause::Credentials,
        400 if has_too_many_tools => Cause::TooManyTools,
        400 | 404 if api == Api::Chat && complaint.says(&USE_RESPONSES_WORDS) => {
            Cause::NeedsResponses
        }
        400 if api == Api::Responses && complaint.says(&USE_CHAT_WORDS) => Cause::NeedsChat,
        501 if api == Api::Responses => Cause::NeedsChat,
        400 | 422 if let Some(name) = refused_sampling(complaint) => Cause::BadSampling(name),
        400 | 403 | 422 if blames_a_setting(complaint) => Cause::BadSetting,
        429 if is_own_account && (complaint.is_daily || complaint.says(&DAILY_WORDS)) => {
            Cause::DailyQuota
        }
        401 | 403 | 407 => Cause::Credentials,
        402 if seen.retry_after.is_some() => Cause::Throttled,
        402 => Cause::Credit,
        404 | 405 => Cause::NotFound,
        429 if can_never_fit && seen.retry_after.is_none() => Cause::OverTokenLimit,
        429 => Cause::Throttled,
        408 | 409 | 500.. => Cause::Outage,
        300..400 => Cause::Redirected,
        _ => Cause::Rejected,
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;
    use crate::Announced;
    use crate::testing::{any_json, seeded};

    fn cause(status: u16, error: Value, seen: &Observation) -> Cause {
        classify(
            Api::Chat,
            status,
            &Complaint::parse(json!({"error": error}).to_string().as_bytes()),
            seen,
            5000,
        )
    }

    #[test]
    fn errors_are_told_apart_by_their_fields() {
        let overflow = Cause::Ended(Ending::ContextOverflow);
        let temperature = Cause::BadSampling("temperature");
        for (status, error, expected) in [
            (
                429,
                json!({"type": "insufficient_quota", "code": "credit_balance_exhausted"}),
                Cause::Credit,
            ),
            (
                429,
                json!({"details": {"error_code": "enforced_spend_limit_reached"}}),
                Cause::Credit,
            ),
            (
                429,
                json!({"code": "slow_down", "message": "insufficient_quota: credit balance is too low"}),
                Cause::Throttled,
            ),
            (
                400,
                json!({"message": "Your credit balance is too low."}),
                Cause::Credit,
            ),
            (402, json!({"code": 402}), Cause::Credit),
            (
                400,
                json!({"code": "context_length_exceeded", "param": "messages"}),
                overflow,
            ),
            (
                400,
                json!({"message": "prompt is too long: 9 > 8"}),
                overflow,
            ),
            (500, json!({"message": "prompt is too long"}), Cause::Outage),
            (
                400,
                json!({"code": "content_filter"}),
                Cause::Ended(Ending::Refusal),
            ),
            (400, json!({"param": "temperature"}), temperature),
            (
                400,
                json!({"param": "tools[3].function.parameters"}),
                Cause::BadSetting,
            ),
            (
                400,
                json!({"message": "`temperature` is deprecated for this model."}),
                temperature,
            ),
            (
                400,
                json!({"message": "This model does not support parameter Temperature."}),
                temperature,
            ),
            (
                400,
                json!({"message": "tools.0.input_schema.properties.temperature: bad"}),
                Cause::BadSetting,
            ),
            (
                400,
                json!({"message": "* GenerateContentRequest.tools[0].name: bad"}),
                Cause::BadSetting,
            ),
            (
                400,
                json!({"status": "INVALID_ARGUMENT", "details": [{"reason": "API_KEY_INVALID"}]}),
                Cause::Credentials,
            ),
            (
                400,
                json!({"code": "array_above_max_length", "param": "tools"}),
                Cause::TooManyTools,
            ),
            (
                404,
                json!({"message": "This model is only supported in v1/responses."}),
                Cause::NeedsResponses,
            ),
            (
                403,
                json!({"code": 403, "metadata": {"reasons": ["violence"]}}),
                Cause::Ended(Ending::Refusal),
            ),
            (
                403,
                json!({"message": "Key limit exceeded (total limit)"}),
                Cause::Credit,
            ),
            (
                429,
                json!({"message": "Rate limit exceeded: free-models-per-day"}),
                Cause::DailyQuota,
            ),
            (
                429,
                json!({"message": "Rate limit reached on tokens per minute (TPM)"}),
                Cause::Throttled,
            ),
            (
                429,
                json!({"metadata": {"raw": r#"{"error": {"type": "insufficient_quota"}}"#}}),
                Cause::Throttled,
            ),
            (
                502,
                json!({"metadata": {"raw": "Input is too long for requested model."}}),
                overflow,
            ),
            (
                500,
                json!({"message": "error parsing tool call: raw='prompt is too long'"}),
                Cause::MalformedCall,
            ),
            (400, json!("nonsense"), Cause::Rejected),
            (401, Value::Null, Cause::Credentials),
            (404, Value::Null, Cause::NotFound),
            (413, Value::Null, Cause::Rejected),
            (529, json!({"type": "overloaded_error"}), Cause::Outage),
        ] {
            assert_eq!(
                cause(status, error.clone(), &Observation::default()),
                expected,
                "{status} {error}"
            );
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_body_that_names_no_known_cause_leaves_the_status_to_decide(error in any_json(), details in any_json()) {
            for error in [error, json!({"details": details})] {
                prop_assert_eq!(cause(429, error.clone(), &Observation::default()), Cause::Throttled);
                prop_assert_eq!(cause(503, error, &Observation::default()), Cause::Outage);
            }
        }
    }

    #[test]
    fn headers_can_change_the_meaning() {
        let told_to_wait = Observation {
            retry_after: Some(Duration::from_secs(1)),
            ..Observation::default()
        };
        assert_eq!(cause(402, Value::Null, &told_to_wait), Cause::Throttled);
        let tokens = Some(Announced {
            per_minute: 4000,
            remaining: None,
            reset: None,
        });
        assert_eq!(
            cause(
                429,
                Value::Null,
                &Observation {
                    tokens,
                    ..Observation::default()
                }
            ),
            Cause::OverTokenLimit
        );
    }
}
