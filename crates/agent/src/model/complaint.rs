//! The fields of an error body, in any provider's layout.

use std::time::Duration;

use jiff::SignedDuration;
use serde_json::Value;

#[derive(Debug, Default)]
pub struct Complaint {
    /// Its `type`, `code` and `status`, and the codes in its `details` and `metadata`.
    labels: Vec<String>,
    pub param: String,
    /// A numeric `code`, which gateways use for the status that they could no longer send.
    pub inner_status: Option<u16>,
    pub message: Option<String>,
    /// Google gives the wait in the body.
    pub retry_after: Option<Duration>,
    pub is_daily: bool,
    /// OpenRouter's moderation or one of its guardrails objected to the content.
    pub is_moderated: bool,
    /// A gateway passes on another provider's error, which says nothing of the user's own account.
    pub is_relayed: bool,
    /// The call that Groq could not read.
    pub failed_generation: String,
}

impl Complaint {
    pub fn parse(body: &[u8]) -> Self {
        let body: Value = serde_json::from_slice(body).unwrap_or_default();
        let error = error_in(&body);
        let outer = Self::of(error);
        let relayed = match &error["metadata"]["raw"] {
            Value::Null => return outer,
            Value::String(text) => {
                serde_json::from_str(text).unwrap_or_else(|_| Value::from(text.as_str()))
            }
            other => other.clone(),
        };
        let inner = Self::of(error_in(&relayed));
        Self {
            labels: [outer.labels, inner.labels].concat(),
            message: inner.message.or(outer.message),
            param: inner.param,
            failed_generation: inner.failed_generation,
            is_relayed: true,
            ..outer
        }
    }

    fn of(error: &Value) -> Self {
        let text = |value: &Value| value.as_str().map(String::from);
        let details = || error["details"].as_array().into_iter().flatten();
        let metadata = &error["metadata"];
        let codes = [
            &error["type"],
            &error["code"],
            &error["status"],
            &error["details"]["error_code"],
            &metadata["error_type"],
        ];
        let mut quotas = details()
            .filter_map(|detail| detail["violations"].as_array())
            .flatten();
        let field = details().find_map(|detail| text(&detail["fieldViolations"][0]["field"]));
        let delay = details().find_map(|detail| {
            detail["retryDelay"]
                .as_str()?
                .parse::<SignedDuration>()
                .ok()
        });
        Self {
            labels: codes
                .into_iter()
                .chain(details().map(|detail| &detail["reason"]))
                .filter_map(text)
                .collect(),
            param: text(&error["param"]).or(field).unwrap_or_default(),
            inner_status: error["code"]
                .as_u64()
                .and_then(|code| code.try_into().ok())
                .filter(|code| *code >= 400),
            message: text(&error["message"]).or_else(|| text(error)),
            retry_after: delay.and_then(|delay| delay.try_into().ok()),
            is_daily: quotas.any(|quota| {
                quota["quotaId"]
                    .as_str()
                    .is_some_and(|id| id.contains("PerDay"))
            }),
            is_moderated: metadata["reasons"].is_array() || metadata["patterns"].is_array(),
            is_relayed: false,
            failed_generation: text(&error["failed_generation"]).unwrap_or_default(),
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

    pub fn is(&self, labels: &[&str]) -> bool {
        self.labels
            .iter()
            .any(|label| labels.contains(&label.as_str()))
    }

    /// In any case of letters.
    pub fn says(&self, phrases: &[&str]) -> bool {
        let message = self
            .message
            .as_deref()
            .unwrap_or_default()
            .to_ascii_lowercase();
        phrases
            .iter()
            .any(|phrase| message.contains(&phrase.to_ascii_lowercase()))
    }
}

fn error_in(body: &Value) -> &Value {
    // Google wraps some errors in a list.
    let body = body.get(0).unwrap_or(body);
    body.get("error")
        .or(body.pointer("/choices/0/error"))
        .unwrap_or(body)
}
