//! What all real APIs demand of a request.

use std::collections::HashSet;

use serde_json::Value;

pub fn require(holds: bool, rule: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(rule.to_owned()) }
}

/// Checks each tool's name and schema, and returns the names.
pub fn tool_names(tools: Vec<(String, Value)>) -> Result<Vec<String>, String> {
    let mut seen = HashSet::new();
    for (name, schema) in &tools {
        let plain = name
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
        require(
            plain && (1..=64).contains(&name.len()),
            "A tool's name must be 1 to 64 of A-Z, a-z, 0-9, _ and -.",
        )?;
        require(seen.insert(name), "Tool names must be unique.")?;
        let is_object = schema["type"] == "object" && schema["properties"].is_object();
        require(
            is_object,
            "A tool's schema must be an object with properties.",
        )?;
        let combined = ["oneOf", "anyOf", "allOf", "enum", "not"]
            .iter()
            .any(|keyword| schema.get(keyword).is_some());
        require(
            !combined,
            "A tool's schema must not have oneOf, anyOf, allOf, enum or not at its root.",
        )?;
        require(
            arrays_have_items(schema),
            "An array's schema must have items.",
        )?;
    }
    Ok(tools.into_iter().map(|(name, _)| name).collect())
}

fn arrays_have_items(schema: &Value) -> bool {
    let properties = schema["properties"]
        .as_object()
        .into_iter()
        .flat_map(|properties| properties.values());
    (schema["type"] != "array" || schema.get("items").is_some())
        && properties.chain(schema.get("items")).all(arrays_have_items)
}

/// The tool calls that still lack a result.
#[derive(Default)]
pub struct OpenCalls(HashSet<String>);

impl OpenCalls {
    pub fn open(&mut self, id: &str) -> Result<(), String> {
        require(
            !id.is_empty() && self.0.insert(id.to_owned()),
            "Each tool call needs an id of its own.",
        )
    }

    pub fn answer(&mut self, id: &str) -> Result<(), String> {
        require(
            self.0.remove(id),
            "A tool result must answer a call of the turn before.",
        )
    }

    pub fn none_left(&self) -> Result<(), String> {
        require(
            self.0.is_empty(),
            "Every tool call must be answered straight after its turn.",
        )
    }
}

/// The text of a message's content, which is a string or a list of parts.
pub fn text_of(content: &Value) -> String {
    match content {
        Value::Array(parts) => parts
            .iter()
            .filter_map(|part| part["text"].as_str())
            .collect::<Vec<_>>()
            .join("\n"),
        other => other.as_str().unwrap_or_default().to_owned(),
    }
}
