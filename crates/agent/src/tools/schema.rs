//! The least change that makes providers accept a tool's schema. One that they refuse fails the whole request.

use serde_json::{Map, Value, json};

const COMBINERS: [&str; 3] = ["allOf", "anyOf", "oneOf"];
const ONE_OR_MORE_SCHEMAS: [&str; 6] = [
    "items",
    "prefixItems",
    "additionalProperties",
    "allOf",
    "anyOf",
    "oneOf",
];
const NAMED_SCHEMAS: [&str; 4] = ["properties", "patternProperties", "$defs", "definitions"];

type Schema = Map<String, Value>;

/// One tool's schema as it would be offered, and a note of each change to it and to the tool's name.
pub fn adapt(name: &str, schema: &Value) -> (Value, Vec<String>) {
    let (schema, mut notes) = repair(schema.as_object().cloned().unwrap_or_default());
    let offered = super::names::acceptable(name);
    if offered != name {
        notes.insert(0, format!("offered as {offered}"));
    }
    (schema, notes)
}

/// Returns the schema, and a note of each change.
pub fn repair(mut root: Schema) -> (Value, Vec<String>) {
    let mut notes = Vec::new();
    if root.get("type").is_none_or(|kind| kind != "object") {
        root.insert("type".into(), "object".into());
        notes.push("set `type` to object at #".to_owned());
    }
    if !root.get("properties").is_some_and(Value::is_object) {
        root.insert("properties".into(), json!({}));
        notes.push("added `properties` at #".to_owned());
    }
    for keyword in COMBINERS.into_iter().chain(["enum", "not"]) {
        let Some(removed) = root.shift_remove(keyword) else {
            continue;
        };
        notes.push(format!("removed `{keyword}` at #"));
        if COMBINERS.contains(&keyword) {
            keep_parameters(&mut root, &removed);
        }
    }
    complete(&mut root, "#", &mut notes);
    (Value::Object(root), notes)
}

/// Offers the parameters of every branch. The server still checks how they are combined.
fn keep_parameters(root: &mut Schema, branches: &Value) {
    let whole = Value::Object(root.clone());
    let Some(Value::Object(properties)) = root.get_mut("properties") else {
        return;
    };
    for branch in branches.as_array().into_iter().flatten() {
        let referred = branch["$ref"]
            .as_str()
            .and_then(|target| whole.pointer(target.strip_prefix('#')?));
        for (name, schema) in referred.unwrap_or(branch)["properties"]
            .as_object()
            .into_iter()
            .flatten()
        {
            let known = properties.entry(name).or_insert_with(|| schema.clone());
            if known != schema {
                *known = json!({"anyOf": [known.take(), schema]});
            }
        }
    }
}

/// Providers check schemas against draft 2020-12, in which these older spellings are errors.
fn modernise(schema: &mut Schema, path: &str, notes: &mut Vec<String>) {
    if schema
        .get("required")
        .is_some_and(|names| !names.is_array())
    {
        schema.shift_remove("required");
        notes.push(format!(
            "removed `required`, which is not a list, at {path}"
        ));
    }
    if let Some(tuple) = schema.get_mut("items").filter(|items| items.is_array()) {
        let tuple = std::mem::replace(tuple, json!({}));
        schema.insert("prefixItems".into(), tuple);
        notes.push(format!("moved `items` to `prefixItems` at {path}"));
    }
    for (exclusive, bound) in [
        ("exclusiveMinimum", "minimum"),
        ("exclusiveMaximum", "maximum"),
    ] {
        let Some(is_exclusive) = schema.get(exclusive).and_then(Value::as_bool) else {
            continue;
        };
        schema.shift_remove(exclusive);
        if is_exclusive && let Some(limit) = schema.shift_remove(bound).filter(Value::is_number) {
            schema.insert(exclusive.into(), limit);
        }
        notes.push(format!("rewrote the boolean `{exclusive}` at {path}"));
    }
}

fn complete(schema: &mut Schema, path: &str, notes: &mut Vec<String>) {
    modernise(schema, path, notes);
    for (kind, needed) in [("array", "items"), ("object", "properties")] {
        let allows = |types: &Value| {
            types == kind
                || types
                    .as_array()
                    .is_some_and(|types| types.contains(&json!(kind)))
        };
        if schema.get("type").is_some_and(allows) && !schema.contains_key(needed) {
            schema.insert(needed.into(), json!({}));
            notes.push(format!("added `{needed}` at {path}"));
        }
    }
    for (keyword, value) in schema {
        let children: Vec<(String, &mut Value)> = match value {
            Value::Object(named) if NAMED_SCHEMAS.contains(&keyword.as_str()) => named
                .iter_mut()
                .map(|(name, child)| (format!("/{name}"), child))
                .collect(),
            _ if !ONE_OR_MORE_SCHEMAS.contains(&keyword.as_str()) => continue,
            Value::Array(list) => list
                .iter_mut()
                .enumerate()
                .map(|(place, child)| (format!("/{place}"), child))
                .collect(),
            single => vec![(String::new(), single)],
        };
        for (step, child) in children {
            if let Value::Object(child) = child {
                complete(child, &format!("{path}/{keyword}{step}"), notes);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::{any_json, seeded};

    fn repaired(schema: &Value) -> (Value, Vec<String>) {
        repair(schema.as_object().cloned().unwrap_or_default())
    }

    #[test]
    fn data_that_looks_like_a_schema_is_left_alone() {
        let schema =
            json!({"type": "object", "properties": {"type": {"default": {"type": "array"}}}});
        assert_eq!(repaired(&schema), (schema, vec![]));
    }

    #[test]
    fn a_union_at_the_root_keeps_its_parameters() {
        let by_id = json!({"properties": {"by": {"const": "id"}, "id": {"type": "integer"}}});
        let by_tags =
            json!({"properties": {"by": {"const": "tags"}, "tags": {"type": ["array", "null"]}}});
        let (schema, notes) =
            repaired(&json!({"oneOf": [{"$ref": "#/$defs/id"}, by_tags], "$defs": {"id": by_id}}));
        let expected = json!({
            "by": {"anyOf": [{"const": "id"}, {"const": "tags"}]},
            "id": {"type": "integer"},
            "tags": {"type": ["array", "null"], "items": {}},
        });
        assert_eq!(schema["properties"], expected);
        assert_eq!(
            notes[2..],
            ["removed `oneOf` at #", "added `items` at #/properties/tags"]
        );
    }

    #[test]
    fn spellings_of_older_drafts_are_brought_up_to_date() {
        let with = |a, b| json!({"type": "object", "properties": {"a": a, "b": b}});
        let old = with(
            json!({"minimum": 0, "exclusiveMinimum": true, "required": true}),
            json!({"items": [{}]}),
        );
        let (schema, notes) = repaired(&old);
        assert_eq!(
            schema,
            with(
                json!({"exclusiveMinimum": 0}),
                json!({"items": {}, "prefixItems": [{}]})
            )
        );
        assert_eq!(notes.len(), 3);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn one_repair_is_enough(schema in any_json()) {
            let (once, _) = repaired(&schema);
            prop_assert!(once["type"] == "object" && once["properties"].is_object());
            prop_assert_eq!(repaired(&once), (once, vec![]));
        }
    }
}
