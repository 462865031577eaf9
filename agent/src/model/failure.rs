//! Decides what a provider's error reply means.

use evalfarm_core::trace::Ending;
use serde_json::Value;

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
const FILTERED: [&str; 2] = ["content_filter", "content_policy_violation"];
const BAD_SETTING: [&str; 4] = ["model_not_found", "unsupported_parameter", "unsupported_value", "unknown_parameter"];
const SETTINGS: [&str; 8] =
    ["model", "temperature", "top_p", "top_k", "max_tokens", "max_completion_tokens", "reasoning_effort", "tools"];
// Anthropic and vLLM report these as a plain 400, with no field to tell them by.
const OVERFLOW_WORDS: [&str; 3] = ["prompt is too long", "maximum context length", "exceed context limit"];
const NO_CREDIT_WORDS: [&str; 2] = ["credit balance is too low", "API usage limits"];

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
    NotFound,
    Redirected,
    BadSetting,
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
    /// Its `type`, `code` and `details.error_code`.
    labels: Vec<String>,
    param: String,
    /// A numeric `code`, which gateways use for the status that they could no longer send.
    pub inner_status: Option<u16>,
    pub message: Option<String>,
}

impl Complaint {
    pub fn parse(body: &[u8]) -> Self {
        let body: Value = serde_json::from_slice(body).unwrap_or_default();
        let error = body.get("error").or(body.pointer("/choices/0/error")).unwrap_or(&body);
        let text = |value: &Value| value.as_str().map(String::from);
        Self {
            labels: [&error["type"], &error["code"], &error["details"]["error_code"]]
                .into_iter()
                .filter_map(text)
                .collect(),
            param: text(&error["param"]).unwrap_or_default(),
            inner_status: error["code"].as_u64().and_then(|code| code.try_into().ok()).filter(|code| *code >= 400),
            message: text(&error["message"]).or_else(|| text(error)),
        }
    }

    fn is(&self, labels: &[&str]) -> bool {
        self.labels.iter().any(|label| labels.contains(&label.as_str()))
    }

    fn says(&self, phrases: &[&str]) -> bool {
        self.message.as_ref().is_some_and(|message| phrases.iter().any(|phrase| message.contains(phrase)))
    }

    fn blames_a_setting(&self) -> bool {
        // Anthropic has no `param`, and starts its message with the field's name.
        let first_word =
            self.message.as_deref().and_then(|text| text.trim_start_matches('`').split([':', '`', '.']).next());
        let param = self.param.split(['[', '.']).next();
        self.is(&BAD_SETTING) || [param, first_word].into_iter().flatten().any(|name| SETTINGS.contains(&name))
    }
}

pub fn classify(status: u16, complaint: &Complaint, seen: &Observation, estimated_tokens: u64) -> Cause {
    let can_never_fit = seen.tokens.is_some_and(|limit| estimated_tokens > limit.per_minute);
    match status {
        _ if complaint.is(&NO_CREDIT) => Cause::Credit,
        _ if complaint.is(&OVERFLOW) => Cause::Ended(Ending::ContextOverflow),
        _ if complaint.is(&FILTERED) => Cause::Ended(Ending::Refusal),
        400 if complaint.says(&OVERFLOW_WORDS) => Cause::Ended(Ending::ContextOverflow),
        400 if complaint.says(&NO_CREDIT_WORDS) => Cause::Credit,
        400 | 403 | 422 if complaint.blames_a_setting() => Cause::BadSetting,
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

    use serde_json::json;

    use super::*;
    use crate::Announced;

    fn cause(status: u16, error: Value, seen: &Observation) -> Cause {
        classify(status, &Complaint::parse(json!({"error": error}).to_string().as_bytes()), seen, 5000)
    }

    #[test]
    fn errors_are_told_apart_by_their_fields() {
        let overflow = Cause::Ended(Ending::ContextOverflow);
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
            (400, json!({"param": "temperature"}), Cause::BadSetting),
            (400, json!({"param": "tools[3].function.parameters"}), Cause::BadSetting),
            (400, json!({"message": "`temperature` is deprecated for this model."}), Cause::BadSetting),
            (400, json!("nonsense"), Cause::Rejected),
            (401, Value::Null, Cause::Credentials),
            (404, Value::Null, Cause::NotFound),
            (413, Value::Null, Cause::Rejected),
            (529, json!({"type": "overloaded_error"}), Cause::Outage),
        ] {
            assert_eq!(cause(status, error.clone(), &Observation::default()), expected, "{status} {error}");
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
