//! Tool calls that a scenario makes itself, around the agent's work.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Step {
    /// As `tool` or `server:tool`.
    pub tool: String,
    pub arguments: Value,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    Setup,
    /// Reads what `state_assertions` check.
    State,
    Teardown,
}

impl Phase {
    pub fn name(self) -> &'static str {
        match self {
            Self::Setup => "setup",
            Self::State => "state",
            Self::Teardown => "teardown",
        }
    }
}

/// One job's steps.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Steps {
    pub setup: Vec<Step>,
    pub state: Vec<Step>,
    pub teardown: Vec<Step>,
}

impl Step {
    /// A dataset's values are all text, so text becomes the number, list or other type that the tool's schema asks for.
    pub fn arguments_for(&self, schema: &Map<String, Value>) -> Map<String, Value> {
        let mut arguments = self.arguments.as_object().cloned().unwrap_or_default();
        type_fields(&mut arguments, schema.get("properties").unwrap_or_default());
        arguments
    }
}

/// Also the id of its call in a trace, by which a check finds the result.
impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {}", self.tool, self.arguments)
    }
}

fn type_fields(fields: &mut Map<String, Value>, properties: &Value) {
    fields.iter_mut().for_each(|(name, value)| give_type(value, &properties[name]));
}

fn give_type(value: &mut Value, schema: &Value) {
    match value {
        Value::Object(fields) => type_fields(fields, &schema["properties"]),
        Value::Array(items) => items.iter_mut().for_each(|item| give_type(item, &schema["items"])),
        Value::String(text) if !allows(schema, "string") => {
            let fits = |parsed: &Value| match parsed {
                Value::Number(_) => allows(schema, "number") || allows(schema, "integer"),
                Value::Bool(_) => allows(schema, "boolean"),
                Value::Array(_) => allows(schema, "array"),
                Value::Object(_) => allows(schema, "object"),
                Value::Null | Value::String(_) => false,
            };
            if let Some(parsed) = serde_json::from_str(text).ok().filter(fits) {
                *value = parsed;
            }
        }
        _ => {}
    }
}

fn allows(schema: &Value, kind: &str) -> bool {
    let listed = |key: &str| schema[key].as_array().into_iter().flatten();
    schema["type"] == kind
        || listed("type").any(|one| one == kind)
        || listed("anyOf").chain(listed("oneOf")).any(|branch| allows(branch, kind))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn text_takes_a_type_only_where_the_schema_refuses_text() {
        let schema = json!({"properties": {
            "count": {"anyOf": [{"type": "integer"}, {"type": "null"}]},
            "code": {"type": ["string", "integer"]},
            "flags": {"items": {"type": "boolean"}},
            "size": {"type": "number"},
        }});
        let arguments = json!({"count": "7", "code": "7", "flags": ["true"], "size": "big", "other": "1"});
        assert_eq!(
            Value::from(Step { tool: "t".into(), arguments }.arguments_for(schema.as_object().unwrap())),
            json!({"count": 7, "code": "7", "flags": [true], "size": "big", "other": "1"})
        );
    }
}
