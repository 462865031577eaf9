//! Tool calls that a scenario makes itself, around the agent's work.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Step {
    /// As `tool` or `server:tool`.
    pub tool: String,
    pub arguments: Value,
    /// The arguments with the types that a row gave them. They are apart, since `arguments` identify the call.
    #[serde(skip)]
    pub typed_arguments: Option<Value>,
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
    pub fn new(tool: String, arguments: Value) -> Self {
        Self {
            tool,
            arguments,
            typed_arguments: None,
        }
    }

    /// A row's value keeps its type, unless the tool's schema asks for another: a table has nothing but text.
    pub fn arguments_for(&self, schema: &Map<String, Value>) -> Map<String, Value> {
        let mut arguments = self.arguments.as_object().cloned().unwrap_or_default();
        type_fields(
            &mut arguments,
            self.typed_arguments.as_ref(),
            schema.get("properties").unwrap_or_default(),
        );
        arguments
    }
}

/// Also the id of its call in a trace, by which a check finds the result.
impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {}", self.tool, self.arguments)
    }
}

fn type_fields(fields: &mut Map<String, Value>, typed: Option<&Value>, properties: &Value) {
    for (name, value) in fields {
        give_type(
            value,
            typed.and_then(|typed| typed.get(name)),
            &properties[name],
        );
    }
}

fn give_type(value: &mut Value, typed: Option<&Value>, schema: &Value) {
    match value {
        Value::Object(fields) => type_fields(fields, typed, &schema["properties"]),
        Value::Array(items) => {
            for (index, item) in items.iter_mut().enumerate() {
                give_type(
                    item,
                    typed.and_then(|typed| typed.get(index)),
                    &schema["items"],
                );
            }
        }
        Value::String(text) => {
            let takes_text = allows(schema, "string");
            let of_row =
                typed.filter(|typed| !typed.is_string() && (!takes_text || fits(typed, schema)));
            let of_schema = || {
                parsed(text)
                    .filter(|parsed| !takes_text && !parsed.is_null() && fits(parsed, schema))
            };
            if let Some(typed) = of_row.cloned().or_else(of_schema) {
                *value = typed;
            }
        }
        _ => {}
    }
}

/// Spreadsheets write TRUE and FALSE.
fn parsed(text: &str) -> Option<Value> {
    text.parse()
        .ok()
        .or_else(|| text.to_lowercase().parse::<bool>().ok().map(Value::from))
}

fn fits(value: &Value, schema: &Value) -> bool {
    match value {
        Value::Number(_) => allows(schema, "number") || allows(schema, "integer"),
        Value::Bool(_) => allows(schema, "boolean"),
        Value::Array(_) => allows(schema, "array"),
        Value::Object(_) => allows(schema, "object"),
        Value::Null => allows(schema, "null"),
        Value::String(_) => allows(schema, "string"),
    }
}

fn allows(schema: &Value, kind: &str) -> bool {
    let listed = |key: &str| schema[key].as_array().into_iter().flatten();
    schema["type"] == kind
        || listed("type").any(|one| one == kind)
        || listed("anyOf")
            .chain(listed("oneOf"))
            .any(|branch| allows(branch, kind))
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
        let arguments =
            json!({"count": "7", "code": "7", "flags": ["true"], "size": "big", "other": "1"});
        assert_eq!(
            Value::from(
                Step::new("t".into(), arguments).arguments_for(schema.as_object().unwrap())
            ),
            json!({"count": 7, "code": "7", "flags": [true], "size": "big", "other": "1"})
        );
    }
}
