//! Prompts and datasets that an eval file names, and that are kept in the history.

use serde_json::{Value as Json, json};

use super::assertions::ChecksBuilder;
use super::problem::{At, Report};
use super::scenarios::Draft;
use super::shape::*;
use super::yaml::{Node, Pair, Value};
use crate::files::{Files, Saved, SavedKind};

record!(SavedEntry, "a saved prompt or dataset" {
    /// The name that it is saved under.
    saved: String = required,
    /// The default is the newest.
    version: Count<1_000_000_000>,
});

impl SavedEntry {
    pub fn fetch(&self, kind: SavedKind, files: &dyn Files, report: &mut Report) -> Option<String> {
        let version = self.version.value.as_ref().map(|count| count.0);
        let wanted = Saved {
            kind,
            name: self.saved.value.clone()?,
            version,
        };
        files
            .saved(&wanted)
            .map_err(|error| report.error(self.at, error.to_string(), ""))
            .ok()
    }
}

pub enum Prompt {
    Text(String),
    Saved(SavedEntry),
}

impl Shape for Prompt {
    fn read(node: &Node, report: &mut Report) -> Option<Self> {
        match node.get("saved") {
            Some(_) => SavedEntry::read(node, report).map(Self::Saved),
            None => String::read(node, report).map(Self::Text),
        }
    }

    fn schema() -> Json {
        json!({"anyOf": [String::schema(), SavedEntry::schema()]})
    }
}

impl Draft {
    pub fn fetch_prompt(&mut self, files: &dyn Files, report: &mut Report) {
        let Some(entry) = self.saved_prompt.take() else {
            return;
        };
        let Some(mut text) = entry.fetch(SavedKind::Prompt, files, report) else {
            // Its dataset would be blamed for columns that nothing uses.
            self.dataset = None;
            return;
        };
        let mut builder = ChecksBuilder::new(self.dataset.is_some(), report);
        builder.verify_prompt(&mut text, entry.at);
        self.templates.extend(builder.templates);
        self.scenario.prompt = text;
    }
}

/// A saved dataset's JSON, as rows that all stand at `at`.
pub fn rows(text: &str, at: At) -> Node {
    let rows: Vec<serde_json::Map<String, Json>> = serde_json::from_str(text).unwrap_or_default();
    let cell = |(key, value): (String, Json)| {
        let value = Value::Scalar {
            text: value.as_str().unwrap_or_default().into(),
            plain: false,
        };
        Pair {
            key: key.into(),
            at,
            node: Node { at, value },
        }
    };
    let rows = rows.into_iter().map(|row| Node {
        at,
        value: Value::Map(row.into_iter().map(cell).collect()),
    });
    Node {
        at,
        value: Value::List(rows.collect()),
    }
}
