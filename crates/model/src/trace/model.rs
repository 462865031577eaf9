//! The events of a model request.

use std::ops::Not;

use serde::{Deserialize, Serialize};

use super::Raw;
use crate::reasoning;
use crate::result::Usage;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ModelCall {
    pub at_ms: f64,
    /// The request that succeeded.
    pub duration_ms: f64,
    /// Quota, backoff and failed requests before it.
    pub waited_ms: f64,
    pub text: String,
    /// What the model wrote between tags such as `<think>`, which is no part of `text`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reasoning: Option<String>,
    pub finish_reason: String,
    /// The model that answered, as the provider's reply names it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// `None` when the provider gave no counts.
    pub usage: Option<Usage>,
    /// The assistant's turn as the provider sent it, with secrets masked.
    pub message: Raw,
}

impl ModelCall {
    /// Moves inline reasoning from `text` to `reasoning`. A second call changes nothing.
    pub fn separate_reasoning(&mut self) {
        if self.reasoning.is_none()
            && let Some(split) = reasoning::split(&self.text)
        {
            self.text = split.answer;
            self.reasoning = Some(split.reasoning);
        }
    }
}

/// A request that gave the conversation no turn. Most are failures that are sent again.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Retry {
    pub at_ms: f64,
    pub reason: String,
    pub delay_ms: f64,
    #[serde(default, skip_serializing_if = "RetryKind::is_retried")]
    pub kind: RetryKind,
    /// The counts of a reply that could not be used.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
    /// The provider may have worked on the request, and gave no counts.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub is_cost_unknown: bool,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub by_judge: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RetryKind {
    #[default]
    Retried,
    /// The request was given up, timed out or was cancelled.
    Abandoned,
    /// A short request that shows whether the model answers at all.
    Control,
}

impl RetryKind {
    pub fn heading(self) -> &'static str {
        match self {
            Self::Retried => "Retry",
            Self::Abandoned => "Request given up",
            Self::Control => "Control request",
        }
    }

    fn is_retried(&self) -> bool {
        *self == Self::Retried
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stored_call_gives_up_its_reasoning_once() {
        let stored = r#"{"at_ms": 0, "duration_ms": 1, "waited_ms": 0, "text": "<think>Paris?</think>Lyon",
            "finish_reason": "stop", "usage": null, "message": {}}"#;
        let mut call: ModelCall = serde_json::from_str(stored).unwrap();
        for _ in 0..2 {
            call.separate_reasoning();
            assert_eq!(call.text, "Lyon");
            assert_eq!(call.reasoning.as_deref(), Some("Paris?"));
        }
    }
}
