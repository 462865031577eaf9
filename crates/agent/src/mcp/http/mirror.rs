//! The headers that repeat parts of a request from revision 2026-07-28 on, so that a proxy can route it.

use std::collections::HashSet;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use rmcp::model::{JsonObject, Tool};
use serde_json::Value;

use crate::mcp::rpc::Outgoing;

const MARK: &str = "x-mcp-header";
const ENCODED: (&str, &str) = ("=?base64?", "?=");

/// An argument that its schema marks for a header.
struct Marked<'a> {
    header: HeaderName,
    path: Vec<&'a str>,
}

pub fn add_headers(message: &Outgoing, headers: &mut HeaderMap) {
    headers.insert("mcp-method", HeaderValue::from_static(message.method));
    let Some((tool, arguments)) = message.call else {
        return;
    };
    headers.insert("mcp-name", header_value(&tool.name));
    for Marked { header, path } in marked(tool).unwrap_or_default() {
        match path[1..]
            .iter()
            .fold(arguments.get(path[0]), |value, key| value?.get(key))
        {
            Some(Value::String(text)) => headers.insert(header, header_value(text)),
            Some(plain @ (Value::Bool(_) | Value::Number(_))) => {
                headers.insert(header, header_value(&plain.to_string()))
            }
            _ => None,
        };
    }
}

/// The protocol has a client leave out a tool whose marks break its rules.
pub fn can_be_mirrored(tool: &Tool) -> bool {
    marked(tool).is_some()
}

fn header_value(text: &str) -> HeaderValue {
    let (start, end) = ENCODED;
    let looks_encoded = text.starts_with(start) && text.ends_with(end);
    let is_plain = !looks_encoded
        && text.trim() == text
        && text.bytes().all(|byte| (b' '..=b'~').contains(&byte));
    let value = if is_plain {
        text.parse()
    } else {
        format!("{start}{}{end}", STANDARD.encode(text)).parse()
    };
    value.expect("it is printable ASCII")
}

fn marked(tool: &Tool) -> Option<Vec<Marked<'_>>> {
    let (mut found, mut headers) = (Vec::new(), HashSet::new());
    collect(&tool.input_schema, Some(Vec::new()), &mut found)?;
    found
        .iter()
        .all(|marked| headers.insert(marked.header.clone()))
        .then_some(found)
}

/// `path` is `None` once anything but `properties` has led here, where no mark may be.
fn collect<'a>(
    schema: &'a JsonObject,
    path: Option<Vec<&'a str>>,
    found: &mut Vec<Marked<'a>>,
) -> Option<()> {
    for (keyword, value) in schema {
        let named = value
            .as_object()
            .into_iter()
            .flatten()
            .filter_map(|(name, it)| Some((name, it.as_object()?)));
        match keyword.as_str() {
            MARK => {
                let is_plain = matches!(
                    schema.get("type")?.as_str()?,
                    "string" | "integer" | "boolean"
                );
                let name = value.as_str().filter(|name| is_plain && !name.is_empty())?;
                let path = path.clone().filter(|path| !path.is_empty())?;
                found.push(Marked {
                    header: format!("mcp-param-{name}").parse().ok()?,
                    path,
                });
            }
            "properties" => {
                for (name, inner) in named {
                    collect(
                        inner,
                        path.as_ref()
                            .map(|path| [path, &[name.as_str()][..]].concat()),
                        found,
                    )?;
                }
            }
            "$defs" | "definitions" | "dependencies" | "dependentSchemas" | "patternProperties" => {
                named
                    .into_iter()
                    .try_for_each(|(_, inner)| collect(inner, None, found))?;
            }
            // These hold values, not schemas.
            "default" | "const" | "enum" | "examples" | "dependentRequired" => {}
            _ => {
                let inner = value
                    .as_array()
                    .map_or(std::slice::from_ref(value), Vec::as_slice);
                inner
                    .iter()
                    .filter_map(Value::as_object)
                    .try_for_each(|inner| collect(inner, None, found))?;
            }
        }
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn tool(properties: Value) -> Tool {
        Tool::new(
            "plan trip",
            "",
            JsonObject::from_iter([("properties".to_owned(), properties)]),
        )
    }

    #[test]
    fn marked_arguments_become_headers_and_odd_text_is_encoded() {
        let mark = |kind: &str, name: &str| json!({"type": kind, MARK: name});
        let tool = tool(json!({
            "to": {"properties": {"city": mark("string", "City")}},
            "nights": mark("integer", "Nights"),
            "note": mark("string", "Note"),
        }));
        let arguments = json!({"to": {"city": "Malmö"}, "nights": 3, "note": null});
        let call = Some((&tool, arguments.as_object().unwrap()));
        let mut headers = HeaderMap::new();
        add_headers(
            &Outgoing {
                call,
                ..Outgoing::new(Some(1), "tools/call", (), None)
            },
            &mut headers,
        );
        let sent: Vec<_> = headers
            .iter()
            .map(|(name, value)| format!("{name}: {}", value.to_str().unwrap()))
            .collect();
        let city = "mcp-param-city: =?base64?TWFsbcO2?=";
        assert_eq!(
            sent,
            [
                "mcp-method: tools/call",
                "mcp-name: plan trip",
                city,
                "mcp-param-nights: 3"
            ]
        );
    }

    #[test]
    fn a_tool_whose_marks_break_the_rules_cannot_be_used() {
        let good = json!({"type": "string", MARK: "City"});
        assert!(can_be_mirrored(&tool(
            json!({"a": good, MARK: {"default": {MARK: 1}}})
        )));
        for properties in [
            json!({"a": good, "b": {"type": "string", MARK: "CITY"}}),
            json!({"a": {"type": "number", MARK: "City"}}),
            json!({"a": {"type": "string", MARK: "Two words"}}),
            json!({"a": {"type": "string", MARK: ""}}),
            json!({"a": {"items": good}}),
            json!({"a": {"anyOf": [{"properties": {"b": good}}]}}),
        ] {
            assert!(!can_be_mirrored(&tool(properties.clone())), "{properties}");
        }
    }
}
