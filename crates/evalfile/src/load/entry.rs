//! Agents, servers and scenarios as they are listed, before any `ref` is followed.

use std::marker::PhantomData;

use serde_json::{Value as Json, json};

use super::problem::{At, Report, quoted};
use super::shape::{Shape, mismatch, read_pairs};
use super::yaml::{Node, Pair, Value};

const MAX_ID_CHARS: usize = 200;

/// A `T` that is read only when it is needed.
pub struct Entry<T> {
    pub node: Node,
    /// Its key, when it stands in a map from id to entry.
    key: Option<String>,
    shape: PhantomData<T>,
}

impl<T> Clone for Entry<T> {
    fn clone(&self) -> Self {
        Self::new(self.node.clone(), self.key.clone())
    }
}

impl<T> Entry<T> {
    pub fn new(node: Node, key: Option<String>) -> Self {
        Self {
            node,
            key,
            shape: PhantomData,
        }
    }

    /// The library entry that this one stands for. Bare text is short for a `ref`.
    pub fn reference(&self) -> Option<(&str, At)> {
        let node = self.node.get("ref").unwrap_or(&self.node);
        Some((node.text()?, node.at))
    }

    pub fn is_bare_reference(&self) -> bool {
        self.key.is_none() && self.node.pairs().len() <= 1 && self.reference().is_some()
    }

    pub fn id(&self) -> Option<&str> {
        let text = |key| self.node.get(key).and_then(Node::text);
        self.key
            .as_deref()
            .or(text("id"))
            .or(self.reference().map(|(id, _)| id))
            .or(text("name"))
    }

    /// `base` with this entry's keys in place of its own.
    pub fn over(&self, base: &Self) -> Self {
        let is_server_list = |key: &str| matches!(key, "servers" | "mcp_servers");
        let own = self.node.pairs().iter().filter(|pair| &*pair.key != "ref");
        let replaced = |inherited: &Pair| {
            own.clone().any(|pair| {
                pair.key == inherited.key
                    || is_server_list(&pair.key) && is_server_list(&inherited.key)
            })
        };
        let pairs = base
            .node
            .pairs()
            .iter()
            .filter(|pair| !replaced(pair))
            .chain(own.clone())
            .cloned()
            .collect();
        let is_map = matches!(base.node.value, Value::Map(_));
        let node = if is_map {
            Node {
                at: base.node.at,
                value: Value::Map(pairs),
            }
        } else {
            base.node.clone()
        };
        Self::new(node, self.id().map(str::to_owned))
    }
}

impl<T: Shape> Entry<T> {
    /// Reads an entry whose `ref`, if it had one, has been followed.
    pub fn open(&self, report: &mut Report) -> Option<T> {
        if let Some(reference) = self.node.get("ref") {
            report.error(
                reference.at,
                "this `ref` cannot be followed",
                "give it one id; library entries take no `ref`",
            );
            return None;
        }
        let opened = T::read(&self.node, report)?;
        if let Some(id) = self.id() {
            verify_id(id, self.node.get("id").unwrap_or(&self.node).at, report);
        }
        Some(opened)
    }

    pub fn required_id(&self, what: &str, report: &mut Report) -> Option<&str> {
        if self.id().is_none() {
            report.error(
                self.node.at,
                format!("{what} needs `id`"),
                "add a short name of its own, as `id: NAME`",
            );
        }
        self.id()
    }
}

impl<T: Shape> Shape for Entry<T> {
    fn read(node: &Node, _: &mut Report) -> Option<Self> {
        Some(Self::new(node.clone(), None))
    }

    fn schema() -> Json {
        let mut schema = T::schema();
        schema["type"] = json!(["object", "string"]);
        schema
    }
}

/// A list of entries, or a map from id to entry.
pub struct Entries<T>(pub Vec<Entry<T>>);

impl<T> Entries<T> {
    /// Reports nothing, so that one entry of a library can be used whatever is wrong with the others.
    pub fn of(node: &Node) -> Self {
        let listed = node
            .items()
            .iter()
            .map(|item| Entry::new(item.clone(), None));
        let keyed = node
            .pairs()
            .iter()
            .map(|pair| Entry::new(pair.node.clone(), Some(pair.key.to_string())));
        Self(listed.chain(keyed).collect())
    }
}

impl<T: Shape> Shape for Entries<T> {
    fn read(node: &Node, report: &mut Report) -> Option<Self> {
        let help = "start each entry's first line with `- `";
        if !matches!(node.value, Value::List(_)) {
            let is_one_entry =
                node.get("ref").is_some() || node.get("id").and_then(Node::text).is_some();
            if is_one_entry || node.text().is_some() {
                return mismatch(node, "a list of entries", help, report);
            }
            read_pairs(node, "a list of entries", report)?;
        }
        Some(Self::of(node))
    }

    fn schema() -> Json {
        let entry = Entry::<T>::schema();
        json!({"type": ["array", "object"], "items": entry, "additionalProperties": entry})
    }
}

/// Ids end up in tables, file exports and terminals.
pub fn verify_id(id: &str, at: At, report: &mut Report) {
    if id.trim().is_empty()
        || id.chars().nth(MAX_ID_CHARS).is_some()
        || id.contains(char::is_control)
    {
        let help = format!("use 1 to {MAX_ID_CHARS} characters, on one line");
        report.error(at, format!("{} cannot be an id", quoted(id)), help);
    }
}

pub fn report_repeated_id(what: &str, id: &str, at: At, first: At, report: &mut Report) {
    let message = format!(
        "the {what} id `{id}` is already used on {}",
        report.describe(first)
    );
    report.error(at, message, format!("give each {what} its own id"));
}

/// Reports keys that `subject` has no use for: ignoring them would hide a mistake.
pub fn refuse_other_keys(
    keys: &[(&str, At)],
    allowed: &[&[&str]],
    subject: &str,
    report: &mut Report,
) {
    for (key, at) in keys
        .iter()
        .filter(|(key, _)| !allowed.iter().any(|group| group.contains(key)))
    {
        report.error(
            *at,
            format!("`{key}` does not apply to {subject}"),
            format!("it takes {}", allowed.concat().join(", ")),
        );
    }
}
