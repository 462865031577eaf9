//! The values of an eval file that are read in a way of their own.

use std::time::Duration;

use evalfarm_model::spec::Provider;
use evalfarm_model::template::is_one_placeholder;
use serde_json::{Value as Json, json};

use super::SequenceEntry;
use crate::load::problem::Report;
use crate::load::saved::SavedEntry;
use crate::load::shape::{Shape, choice_schema, mismatch, read_choice};
use crate::load::yaml::{Node, Value};

impl Shape for Provider {
    fn read(node: &Node, report: &mut Report) -> Option<Self> {
        read_choice(
            node,
            "provider",
            &Self::ALL.map(|provider| (provider.name(), provider)),
            report,
        )
    }

    fn schema() -> Json {
        choice_schema(&Self::ALL.map(Self::name))
    }
}

pub struct Timeout(pub Duration);

impl Shape for Timeout {
    fn read(node: &Node, report: &mut Report) -> Option<Self> {
        let duration = node.text().and_then(|text| match text.parse() {
            Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
            Err(_) => humantime::parse_duration(text).ok(),
        });
        let sensible = duration.filter(|duration| {
            (Duration::from_millis(1)..=Duration::from_hours(24)).contains(duration)
        });
        sensible.map(Self).or_else(|| {
            mismatch(
                node,
                "a time from 1ms to 24h",
                "write seconds, or 90s or 5m",
                report,
            )
        })
    }

    fn schema() -> Json {
        json!({"type": ["number", "string"]})
    }
}

pub struct VariableName(pub String);

impl VariableName {
    pub fn is_valid(name: &str) -> bool {
        name.starts_with(|c: char| !c.is_ascii_digit())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    }
}

impl Shape for VariableName {
    fn read(node: &Node, report: &mut Report) -> Option<Self> {
        let help = "write the bare name, such as SHOP_TOKEN, and keep the value in the environment or in .env";
        let name = node
            .text()
            .filter(|name| Self::is_valid(name))
            .map(|name| Self(name.to_owned()));
        name.or_else(|| mismatch(node, "the name of an environment variable", help, report))
    }

    fn schema() -> Json {
        json!({"type": "string", "pattern": "^[A-Za-z_][A-Za-z0-9_]*$"})
    }
}

pub struct Snapshots;

impl Shape for Snapshots {
    fn read(node: &Node, report: &mut Report) -> Option<Self> {
        let help = "`snapshot_eval` and `snapshot_eval_enabled` can be removed";
        report.notice(node.at, "MCPLab's snapshot settings are ignored", help);
        Some(Self)
    }

    fn schema() -> Json {
        json!({"deprecated": true})
    }
}

/// A list, or one `{{name}}` that a row fills with a list.
pub struct ListOrCell<T>(pub Vec<T>);

impl<T: Shape> Shape for ListOrCell<T> {
    fn read(node: &Node, report: &mut Report) -> Option<Self> {
        match node.text() {
            Some(text) if is_one_placeholder(text) => {
                T::read(node, report).map(|item| Self(vec![item]))
            }
            _ => Vec::read(node, report).map(Self),
        }
    }

    fn schema() -> Json {
        json!({"anyOf": [Vec::<T>::schema(), {"type": "string", "pattern": r"^\{\{.+\}\}$"}]})
    }
}

pub enum ToolSequence {
    Steps(ListOrCell<String>),
    Entry(SequenceEntry),
}

impl Shape for ToolSequence {
    fn read(node: &Node, report: &mut Report) -> Option<Self> {
        match node.value {
            Value::Map(_) => SequenceEntry::read(node, report).map(Self::Entry),
            _ => ListOrCell::read(node, report).map(Self::Steps),
        }
    }

    fn schema() -> Json {
        json!({"anyOf": [ListOrCell::<String>::schema(), SequenceEntry::schema()]})
    }
}

pub enum Dataset {
    File(String),
    Rows(Node),
    Saved(SavedEntry),
}

impl Shape for Dataset {
    /// An empty `dataset:` is an error. Passing over it would send `{{name}}` to the model.
    const TAKES_NULL: bool = true;

    fn read(node: &Node, report: &mut Report) -> Option<Self> {
        match &node.value {
            Value::Scalar { text, .. } => Some(Self::File(text.to_string())),
            Value::List(_) => Some(Self::Rows(node.clone())),
            _ if node.get("saved").is_some() => SavedEntry::read(node, report).map(Self::Saved),
            _ => mismatch(
                node,
                "a file's path or a list of rows",
                "write `dataset: orders.csv`",
                report,
            ),
        }
    }

    fn schema() -> Json {
        json!({"anyOf": [{"type": ["string", "array"], "items": {"type": "object"}}, SavedEntry::schema()]})
    }
}
