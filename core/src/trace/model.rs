//! The events of a model request.

use serde::{Deserialize, Serialize};

use super::Raw;
use crate::result::Usage;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ModelCall {
    pub at_ms: f64,
    /// The request that succeeded.
    pub duration_ms: f64,
    /// Quota, backoff and failed requests before it.
    pub waited_ms: f64,
    pub text: String,
    pub finish_reason: String,
    /// The model that answered, as the provider's reply names it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// `None` when the provider gave no counts.
    pub usage: Option<Usage>,
    /// The assistant's turn as the provider sent it.
    pub message: Raw,
}

/// A request that failed and is sent again.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Retry {
    pub at_ms: f64,
    pub reason: String,
    pub delay_ms: f64,
}
