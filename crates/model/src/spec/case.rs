//! What one job is given.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::row::TraceLocation;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Attachment {
    pub name: String,
    pub media_type: String,
    pub source: AttachmentSource,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AttachmentSource {
    /// Stored beside the spec, under the hex SHA-256 of its bytes.
    Stored(String),
    /// Handed to the provider, which fetches it.
    Url(String),
}

/// A scenario, or one dataset row of it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Case {
    /// Place in the eval file's order, from 0.
    pub ordinal: u64,
    /// Index into the spec's scenarios.
    pub scenario: usize,
    /// The scenario's id, followed by `/` and the row's id when it has a dataset.
    pub id: String,
    /// The row's values that the scenario uses. `None` without a dataset, where `{{name}}` is plain text.
    pub values: Option<BTreeMap<String, String>>,
    /// The names of the values that go into JSON, and that the row holds as something other than text.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub typed: Vec<String>,
    /// Only in a gate's fresh trials: the places of the checks that count, where the baseline lacks the others.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub only_checks: Option<Vec<usize>>,
    /// Only in a regrade: for each agent and repeat, the trace to grade in place of running the agent.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stored_traces: Vec<Option<TraceLocation>>,
}
