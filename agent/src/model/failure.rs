//! Decides what a provider's error reply means.

use std::time::Duration;

use evalfarm_core::trace::Ending;
use jiff::SignedDuration;
use serde_json::Value;

use super::api::Api;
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
    MODERATED,
];
/// Our own label for OpenRouter's 403 with reasons, which is no verdict on the key.
const MODERATED: &str = "moderated";
const BAD_KEY: [&str; 2] = ["API_KEY_INVALID", "API_KEY_EXPIRED"];
const BAD_SETTING: [&str; 5] =
    ["model_not_found", "unsupported_parameter", "unsupported_value", "unknown_parameter", "FAILED_PRECONDITION"];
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
const OVERFLOW_WORDS: [&str; 7] = [
    "prompt is too long",
    "maximum context length",
    "exceed context limit",
    "exceeds the context window",
    "maximum prompt length",
    "longer than the maximum model length",
    "exceeds the maximum number of tokens allowed",
];
const NO_CREDIT_WORDS: [&str; 2] = ["credit balance is too low", "API usage limits"];
const BAD_KEY_WORDS: [&str; 1] = ["Incorrect API key"];
const USE_RESPONSES_WORDS: [&str; 4] = ["/responses", "Responses API", "responses API", "chatCompletion operation"];
const USE_CHAT_WORDS: [&str; 2] = ["not supported with the Responses API", "responses operation"];
/// Further on, a message may quote the request.
const OWN_WORDS: usize = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    Throttled,
    /// An overload, a server error or a broken connection.
    Outage,
    Unreachable,
    Silent,
    /// A success status with a body of some other kind.
    Unreadable,
    Credentials,
    Credit,
    /// Gemini's, which waiting a few seconds does not mend, whatever delay comes with it.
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
    ReplyTooLarge,
    Rejected,
    /// The agent's doing, and so no error.
    Ended(Ending),
}

/// The fields of an error body, in any provider's layout.
#[derive(Debug, Default)]
pub struct Complaint {
    /// Its `type`, `code` and `status`, and the codes in its `details`.
    labels: Vec<String>,
    param: String,
    /// A numeric `code`, which gateways use for the status that they could no longer send.
    pub inner_status: Option<u16>,
    pub message: Option<String>,
    /// Google gives the wait in the body.
    pub retry_after: Option<Duration>,
    is_daily: bool,
}

impl Complaint {
    pub fn parse(body: &[u8]) -> Self {
        let body: Value = serde_json::from_slice(body).unwrap_or_default();
        // Google wraps some errors in a list.
        let body = body.get(0).unwrap_or(&body);
        let error = body.get("error").or(body.pointer("/choices/0/error")).unwrap_or(body);
        let text = |value: &Value| value.as_str().map(String::from);
        let details = || error["details"].as_array().into_iter().flatten();
        let codes = [&error["type"], &error["code"], &error["status"], &error["details"]["error_code"]];
        let labels = codes.into_iter().chain(details().map(|detail| &detail["reason"])).filter_map(text);
        let mut quotas = details().filter_map(|detail| detail["violations"].as_array()).flatten();
        let field = details().find_map(|detail| text(&detail["fieldViolations"][0]["field"]));
        let delay = details().find_map(|detail| detail["retryDelay"].as_str()?.parse::<SignedDuration>().ok());
        Self {
            labels: labels.chain(error["metadata"]["reasons"].is_array().then(|| MODERATED.into())).collect(),
            param: text(&error["param"]).or(field).unwrap_or_default(),
            inner_status: error["code"].as_u64().and_then(|code| code.try_into().ok()).filter(|code| *code >= 400),
            message: text(&error["message"]).or_else(|| text(error)),
            retry_after: delay.and_then(|delay| delay.try_into().ok()),
            is_daily: quotas.any(|quota| quota["quotaId"].as_str().is_some_and(|id| id.contains("PerDay"))),
        }
    }

    /// The status that an error inside a successful reply would have had.
    pub fn status_meant(&self) -> u16 {
        let is_about_an_image = self.labels.iter().any(|label| label.contains("image"));
        match self.inner_status {
            Some(status) => status,
            None if self.is(&["rate_limit_exceeded", "rate_limit_error"]) => 429,
            None if is_about_an_image => 400,
            None => 500,
        }
    }

    fn is(&self, labels: &[&str]) -> bool {
        self.labels.iter().any(|label| labels.contains(&label.as_str()))
    }

    fn says(&self, phrases: &[&str]) -> bool {
        self.message.as_ref().is_some_and(|message| phrases.iter().any(|phrase| message.contains(phrase)))
    }

    fn blames_a_setting(&self) -> bool {
        // Anthropic and Google have no `param`, and start their message with the field's name.
        let start = self.message.as_deref().map(|text| text.trim_start_matches("* GenerateContentRequest."));
        let first_word = start.and_then(|text| text.trim_start_matches('`').split([':', '`', '.', '[']).next());
        let param = self.param.split(['[', '.']).next();
        self.is(&BAD_SETTING)
            || self.says(&["Unknown name"])
            || [param, first_word].into_iter().flatten().any(|name| SETTINGS.contains(&name))
    }

    /// Few providers name the setting in a field, and each has its own sentence.
    fn refused_sampling(&self) -> Option<&'static str> {
        let said = if self.param.is_empty() { self.message.as_deref()? } else { &self.param };
        let words = said.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty());
        // A tool may well have a parameter named `temperature`.
        let mut words = words.take(OWN_WORDS).take_while(|word| !["tools", "messages", "input"].contains(word));
        words.find_map(|word| SAMPLING.into_iter().find(|name| name.eq_ignore_ascii_case(word)))
    }
}

pub fn classify(api: Api, status: u16, complaint: &Complaint, seen: &Observation, estimated_tokens: u64) -> Cause {
    let can_never_fit = seen.tokens.is_some_and(|limit| estimated_tokens > limit.per_minute);
    let has_too_many_tools = complaint.is(&["array_above_max_length"]) && complaint.param == "tools";
    match status {
        _ if complaint.is(&NO_CREDIT) => Cause::Credit,
        _ if complaint.is(&BAD_KEY) => Cause::Credentials,
        _ if complaint.is(&OVERFLOW) => Cause::Ended(Ending::ContextOverflow),
        _ if complaint.is(&FILTERED) => Cause::Ended(Ending::Refusal),
        400 if complaint.says(&OVERFLOW_WORDS) => Cause::Ended(Ending::ContextOverflow),
        400 if complaint.says(&NO_CREDIT_WORDS) => Cause::Credit,
        400 if complaint.says(&BAD_KEY_WORDS) => Cause::Credentials,
        400 if has_too_many_tools => Cause::TooManyTools,
        400 | 404 if api == Api::Chat && complaint.says(&USE_RESPONSES_WORDS) => Cause::NeedsResponses,
        400 if api == Api::Responses && complaint.says(&USE_CHAT_WORDS) => Cause::NeedsChat,
        501 if api == Api::Responses => Cause::NeedsChat,
        400 | 422 if let Some(name) = complaint.refused_sampling() => Cause::BadSampling(name),
        400 | 403 | 422 if complaint.blames_a_setting() => Cause::BadSetting,
        429 if complaint.is_daily => Cause::DailyQuota,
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
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::Announced;
    use crate::testing::{any_json, seeded};

    fn cause(status: u16, error: Value, seen: &Observation) -> Cause {
        classify(Api::Chat, status, &Complaint::parse(json!({"error": error}).to_string().as_bytes()), seen, 5000)
    }

    #[test]
    fn errors_are_told_apart_by_their_fields() {
        let overflow = Cause::Ended(Ending::ContextOverflow);
        let temperature = Cause::BadSampling("temperature");
        for (status, error, expected) in [
            (429, json!({"type": "insufficient_quota", "code": "credit_balance_exhausted"}), Cause::Credit),
            (429, json!({"details": {"error_code": "enforced_spend_limit_reached"}}), Cause::Credit),
            (
                429,
                json!({"code": "slow_down", "message": "insufficient_quota: credit balance is too low"}),
                Cause::Throttled,
            ),
            (400, json!({"message": "Your credit balance is too low."}), Cause::Credit),
            (402, json!({"code": 402}), Cause::Credit),
            (400, json!({"code": "context_length_exceeded", "param": "messages"}), overflow),
            (400, json!({"message": "prompt is too long: 9 > 8"}), overflow),
            (500, json!({"message": "prompt is too long"}), Cause::Outage),
            (400, json!({"code": "content_filter"}), Cause::Ended(Ending::Refusal)),
            (400, json!({"param": "temperature"}), temperature),
            (400, json!({"param": "tools[3].function.parameters"}), Cause::BadSetting),
            (400, json!({"message": "`temperature` is deprecated for this model."}), temperature),
            (400, json!({"message": "This model does not support parameter Temperature."}), temperature),
            (400, json!({"message": "tools.0.input_schema.properties.temperature: bad"}), Cause::BadSetting),
            (400, json!({"message": "* GenerateContentRequest.tools[0].name: bad"}), Cause::BadSetting),
            (
                400,
                json!({"status": "INVALID_ARGUMENT", "details": [{"reason": "API_KEY_INVALID"}]}),
                Cause::Credentials,
            ),
            (400, json!({"code": "array_above_max_length", "param": "tools"}), Cause::TooManyTools),
            (404, json!({"message": "This model is only supported in v1/responses."}), Cause::NeedsResponses),
            (403, json!({"code": 403, "metadata": {"reasons": ["violence"]}}), Cause::Ended(Ending::Refusal)),
            (400, json!("nonsense"), Cause::Rejected),
            (401, Value::Null, Cause::Credentials),
            (404, Value::Null, Cause::NotFound),
            (413, Value::Null, Cause::Rejected),
            (529, json!({"type": "overloaded_error"}), Cause::Outage),
        ] {
            assert_eq!(cause(status, error.clone(), &Observation::default()), expected, "{status} {error}");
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
        let told_to_wait = Observation { retry_after: Some(Duration::from_secs(1)), ..Observation::default() };
        assert_eq!(cause(402, Value::Null, &told_to_wait), Cause::Throttled);
        let tokens = Some(Announced { per_minute: 4000, remaining: None, reset: None });
        assert_eq!(cause(429, Value::Null, &Observation { tokens, ..Observation::default() }), Cause::OverTokenLimit);
    }
}
