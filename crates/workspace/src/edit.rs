//! Edits to YAML that touch only the bytes they must. yamlpath's lossless tree says where those are.

mod source;

use std::path::Path;

use evalfarm_evalfile::load::yaml_as_json;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use yamlpath::{Component, Document, Route};

use self::source::Source;
use crate::error::needed;
use crate::{Error, Result};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Edit {
    /// `append` adds one item to a list. It and `set` make the keys that are missing.
    op: Op,
    /// A JSON pointer, such as /prompt or /eval/response_assertions/0.
    pub pointer: String,
    /// Any JSON. For `remove` on a list, the item to take out.
    value: Option<Value>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Op {
    Set,
    Append,
    Remove,
}

type Steps = Vec<Component<'static>>;

fn child<'a>(parent: &'a mut Value, step: &Component) -> &'a mut Value {
    match step {
        Component::Key(key) => &mut parent[&**key],
        Component::Index(index) => &mut parent[*index],
    }
}

fn value_at<'a>(file: &'a mut Value, steps: &[Component]) -> &'a mut Value {
    steps.iter().fold(file, child)
}

/// The steps of the pointer that exist, and the keys that are left.
fn locate(mut value: &Value, pointer: &str) -> Result<(Steps, Vec<String>)> {
    let bad = |why: &str| Error::Input(format!("the pointer `{pointer}` {why}"));
    let keys = pointer
        .strip_prefix('/')
        .ok_or_else(|| bad("must begin with /"))?
        .split('/');
    let (mut steps, mut keys) = (
        Steps::new(),
        keys.map(|key| key.replace("~1", "/").replace("~0", "~"))
            .peekable(),
    );
    while let Some(key) = keys.peek() {
        let step = match value {
            Value::Object(fields) if fields.contains_key(key) => {
                value = &fields[key];
                key.clone().into()
            }
            Value::Object(_) | Value::Null => break,
            Value::Array(items) => {
                let index = key.parse().ok().filter(|index| *index < items.len());
                let index: usize = index.ok_or_else(|| {
                    bad(&format!("must name one of {} items, from 0", items.len()))
                })?;
                value = &items[index];
                index.into()
            }
            _ => return Err(bad("goes into a value that is neither a map nor a list")),
        };
        steps.push(step);
        keys.next();
    }
    Ok((steps, keys.collect()))
}

fn remove(file: &mut Value, steps: &[Component]) {
    match steps
        .split_last()
        .map(|(step, parent)| (step, value_at(file, parent)))
    {
        Some((Component::Key(key), Value::Object(fields))) => drop(fields.shift_remove(&**key)),
        Some((Component::Index(index), Value::Array(items))) => drop(items.remove(*index)),
        _ => {}
    }
}

impl Edit {
    pub(crate) fn set(pointer: &str, value: Value) -> Self {
        Self {
            op: Op::Set,
            pointer: pointer.to_owned(),
            value: Some(value),
        }
    }

    /// The result is read back, and refused unless it differs in just the way that was asked for.
    pub fn apply(&self, path: &Path, text: &str) -> Result<String> {
        let before = yaml_as_json(path, text)?;
        let uneditable = || Error::Uneditable(self.pointer.clone());
        let source = Source {
            document: Document::new(text).map_err(|_| uneditable())?,
            before: before.clone(),
        };
        let (mut steps, missing) = locate(&before, &self.pointer)?;
        let (mut wanted, value) = (before, needed(self.value.clone(), "value"));
        let target = value_at(&mut wanted, &steps);
        let not_there = |what| {
            Error::Input(format!(
                "there is no {what} at `{}`. Action read shows the file",
                self.pointer
            ))
        };
        let edited = match (&self.op, target) {
            (Op::Remove, _) if !missing.is_empty() => return Err(not_there("value")),
            (Op::Remove, target) => {
                if let Ok(item) = value {
                    let index = target
                        .as_array()
                        .and_then(|items| items.iter().position(|held| *held == item));
                    steps.push(
                        index
                            .ok_or_else(|| not_there("list with that item"))?
                            .into(),
                    );
                }
                remove(&mut wanted, &steps);
                let span = source
                    .document
                    .removal_span(&Route::from(steps.clone()))
                    .ok();
                // A block cannot be empty, so the library takes it away with its last entry.
                while steps.pop().is_some() && !steps.is_empty() && !source.is_flow(&steps) {
                    if ![json!([]), json!({})].contains(value_at(&mut wanted, &steps)) {
                        break;
                    }
                    remove(&mut wanted, &steps);
                }
                span.and_then(|span| source.splice(span, ""))
            }
            (Op::Append, Value::Array(items)) if missing.is_empty() => {
                let item = value?;
                items.push(item.clone());
                source.add(&steps, &json!([item]))
            }
            (Op::Append, target) if missing.is_empty() && !target.is_null() => {
                return Err(not_there("list"));
            }
            (op, target) => {
                let value = if matches!(op, Op::Append) {
                    json!([value?])
                } else {
                    value?
                };
                let value = missing
                    .iter()
                    .rev()
                    .fold(value, |inner, key| json!({ key: inner }));
                match missing.first().filter(|_| target.is_object()) {
                    Some(key) => {
                        target[key] = value[key].clone();
                        source.add(&steps, &value)
                    }
                    None => {
                        *target = value.clone();
                        source.replace(&steps, &value)
                    }
                }
            }
        };
        edited
            .filter(|edited| yaml_as_json(path, edited).is_ok_and(|after| after == wanted))
            .ok_or_else(uneditable)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: &str = "\
# On top.
id: fees
prompt: |
  Two
  lines
eval:
  tool_constraints:
    required_tools: [get_loan]  # Always.
  response_assertions:
    # The sum.
    - type: contains
      value: cents  # In words, not #s.
    - {type: regex, pattern: '\\d'}

# Below.
extract:
";

    fn edited(text: &str, op: &str, pointer: &str, value: Value) -> Result<String> {
        let edit: Edit =
            serde_json::from_value(json!({ "op": op, "pointer": pointer, "value": value }))
                .unwrap();
        edit.apply("/case.yaml".as_ref(), text)
    }

    #[test]
    fn an_edit_changes_its_own_bytes_and_no_others() {
        let tools = "/eval/tool_constraints/required_tools";
        let cases = [
            (
                "append",
                tools,
                json!("b"),
                "[get_loan]",
                r#"[get_loan, "b"]"#,
            ),
            ("remove", tools, json!("get_loan"), "[get_loan]", "[]"),
            (
                "set",
                "/prompt",
                json!("a: b"),
                "prompt: |\n  Two\n  lines",
                "prompt: 'a: b'",
            ),
            (
                "set",
                "/eval/response_assertions/0/value",
                json!("42"),
                "value: cents",
                "value: '42'",
            ),
            (
                "set",
                "/eval/response_assertions/1/weight",
                json!(2),
                "'\\d'}",
                r#"'\d', "weight":2}"#,
            ),
            (
                "append",
                "/eval/response_assertions",
                json!({ "type": "is_json" }),
                "'\\d'}\n",
                "'\\d'}\n    - type: is_json\n",
            ),
            (
                "append",
                "/eval/tool_sequence",
                json!("a"),
                "'\\d'}\n",
                "'\\d'}\n  tool_sequence:\n  - a\n",
            ),
            (
                "append",
                "/extract",
                json!({ "name": "n" }),
                "extract:\n",
                "extract:\n- name: n\n",
            ),
            (
                "set",
                "/name",
                json!("Fees"),
                "extract:\n",
                "extract:\nname: Fees\n",
            ),
        ];
        for (op, pointer, value, old, new) in cases {
            for end in ["\n", "\r\n"] {
                let after = edited(&FILE.replace('\n', end), op, pointer, value.clone());
                assert_eq!(
                    after.unwrap(),
                    FILE.replace(old, new).replace('\n', end),
                    "{op} {pointer}"
                );
            }
        }
    }

    #[test]
    fn comments_outlive_what_they_stood_beside() {
        let edits = [
            ("remove", "/eval/response_assertions/0", Value::Null),
            ("remove", "/eval/response_assertions/1", Value::Null),
            (
                "remove",
                "/eval/tool_constraints/required_tools",
                Value::Null,
            ),
            ("remove", "/eval", Value::Null),
            ("set", "/eval", json!({ "tool_sequence": ["a"] })),
            (
                "set",
                "/eval/response_assertions/0",
                json!({ "type": "equals", "value": "x" }),
            ),
            (
                "set",
                "/eval/response_assertions/0/value",
                json!("one\n\n# two\nservers: [x]\n"),
            ),
        ];
        for (op, pointer, value) in edits {
            let after = edited(FILE, op, pointer, value).unwrap();
            for comment in FILE
                .lines()
                .filter_map(|line| line.find('#').map(|at| &line[at..]))
            {
                assert_eq!(after.matches(comment).count(), 1, "{comment} in\n{after}");
            }
        }
    }

    #[test]
    fn an_edit_that_would_reach_through_an_alias_is_refused() {
        let text = "a: &shared\n  k: 1\nb: *shared\n";
        assert!(matches!(
            edited(text, "set", "/b/k", json!(2)),
            Err(Error::Uneditable(_))
        ));
        assert!(matches!(
            edited(FILE, "set", "/eval/response_assertions/2", json!(2)),
            Err(Error::Input(_))
        ));
    }
}
