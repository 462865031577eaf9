//! Rules on one piece of text: an answer, a tool's arguments or a tool's result.

use std::borrow::Cow;
use std::fmt;

use evalfarm_model::trace::ToolCall;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use super::json_path::JsonPath;
use super::json_text::{self, Form};
use super::pattern::{Pattern, PatternError};
use super::slot::parse_count;
use super::{Finding, Slot, SlotError, compare, is_default, number, schema, shown};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ContentRule {
    Text {
        comparison: Comparison,
        value: String,
        #[serde(default, skip_serializing_if = "is_default")]
        case_sensitive: bool,
    },
    Number {
        value: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        tolerance: Option<String>,
    },
    PathExists(String),
    PathAbsent(String),
    PathEquals {
        path: String,
        value: Value,
        /// The strings in `value` that a row has filled as a whole. Like any cell, they have no type.
        #[serde(skip)]
        cells: Vec<String>,
    },
    /// A dataset's cell has no type, so `10` stands for both the number and the string.
    PathEqualsCell {
        path: String,
        cell: String,
    },
    IsJson,
    JsonSchema(Value),
    LengthMin(String),
    LengthMax(String),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Comparison {
    Contains,
    NotContains,
    StartsWith,
    EndsWith,
    Equals,
    Regex,
}

impl Comparison {
    /// Its name in an eval file, and its verb in a description.
    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Contains => ("contains", "contains"),
            Self::NotContains => ("not_contains", "does not contain"),
            Self::StartsWith => ("starts_with", "starts with"),
            Self::EndsWith => ("ends_with", "ends with"),
            Self::Equals => ("equals", "equals"),
            Self::Regex => ("regex", "matches"),
        }
    }
}

/// Why a rule can neither pass nor fail a text.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum CheckError {
    #[error("{0}")]
    Pattern(#[from] PatternError),
    #[error("its value {0}")]
    Value(#[from] SlotError),
    #[error("its schema is not valid: {0}")]
    Schema(String),
    #[error(
        "the text is JSON, but beyond what can be read ({0}); check it with `contains` or `regex`"
    )]
    Json(String),
    #[error(
        "the server could not say what its state is ({0}); `evalfarm retry` runs the job again"
    )]
    StateUnread(String),
}

type Applied = Result<Finding, CheckError>;

impl ContentRule {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Text { comparison, .. } => comparison.words().0,
            Self::Number { .. } => "number",
            Self::PathExists(_) => "jsonpath_exists",
            Self::PathAbsent(_) => "jsonpath_not_exists",
            Self::PathEquals { .. } | Self::PathEqualsCell { .. } => "jsonpath",
            Self::IsJson => "is_json",
            Self::JsonSchema(_) => "json_schema",
            Self::LengthMin(_) => "length_min",
            Self::LengthMax(_) => "length_max",
        }
    }

    pub fn apply(&self, text: &str) -> Applied {
        let text = text.trim();
        match self {
            Self::Text {
                comparison: Comparison::Regex,
                value,
                case_sensitive,
            } => Ok(compare::with_regex(text, value, *case_sensitive)?),
            Self::Text {
                comparison,
                value,
                case_sensitive,
            } => Ok(compare::with_value(
                text,
                *comparison,
                value,
                *case_sensitive,
            )),
            Self::Number { value, tolerance } => {
                Ok(number::apply(text, value, tolerance.as_deref()).map_err(SlotError::from)?)
            }
            Self::PathExists(path) => query(text, path, |found| !found.is_empty()),
            Self::PathAbsent(path) => query(text, path, |found| found.is_empty()),
            Self::PathEquals { path, value, cells } => query(text, path, |found| {
                found.iter().any(|one| same(one, value, cells))
            }),
            Self::PathEqualsCell { path, cell } => {
                query(text, path, |found| found.iter().any(|one| fits(one, cell)))
            }
            Self::IsJson => Ok(not_json(text).unwrap_or_else(|| Finding::new(true, shown(text)))),
            Self::JsonSchema(schema) => {
                on_json(text, |document| schema::conform(text, document, schema))
            }
            Self::LengthMin(limit) => measure(text, limit, |length, limit| length >= limit),
            Self::LengthMax(limit) => measure(text, limit, |length, limit| length <= limit),
        }
    }

    /// What must be absent must be so from both forms of a tool's result. What must be present may be in either.
    pub(super) fn apply_to_result(&self, call: &ToolCall) -> Applied {
        let text = if self.reads_json() {
            blocks_as_list(call)
        } else {
            Cow::Borrowed(&*call.text)
        };
        let Some(structured) = &call.structured else {
            return self.apply(&text);
        };
        let demands_absence = match self {
            Self::Text {
                comparison: Comparison::NotContains,
                ..
            } => true,
            Self::Text {
                comparison: Comparison::Regex,
                value,
                case_sensitive,
            } => Pattern::cached(value, *case_sensitive)?.demands_absence(),
            Self::PathAbsent(_) => not_json(&text).is_none(),
            _ => false,
        };
        let is_decisive = |applied: &Applied| {
            applied
                .as_ref()
                .is_ok_and(|found| found.passed != demands_absence)
        };
        let of_text = self.apply(&text);
        if is_decisive(&of_text) {
            return of_text;
        }
        let of_structured = self.apply(structured.get());
        if is_decisive(&of_structured) {
            of_structured
        } else {
            of_text.and(of_structured)
        }
    }

    fn reads_json(&self) -> bool {
        !matches!(
            self,
            Self::Text { .. }
                | Self::Number { .. }
                | Self::LengthMin(_)
                | Self::LengthMax(_)
                | Self::IsJson
        )
    }

    pub fn slots(&mut self, visit: &mut dyn FnMut(Slot, &mut String)) {
        match self {
            Self::Text {
                comparison: Comparison::Regex,
                value,
                ..
            } => visit(Slot::Pattern, value),
            Self::Text {
                comparison: Comparison::Equals,
                value,
                ..
            } => visit(Slot::Text, value),
            Self::Text {
                comparison: Comparison::NotContains,
                value,
                ..
            } => visit(Slot::Absent, value),
            Self::Text { value, .. } => visit(Slot::Needed, value),
            Self::Number { value, tolerance } => {
                visit(Slot::Number, value);
                tolerance
                    .iter_mut()
                    .for_each(|tolerance| visit(Slot::Tolerance, tolerance));
            }
            Self::PathExists(path) | Self::PathAbsent(path) => visit(Slot::Path, path),
            Self::PathEquals { path, value, .. } => {
                visit(Slot::Path, path);
                strings_in(value, visit);
            }
            Self::PathEqualsCell { path, cell } => {
                visit(Slot::Path, path);
                visit(Slot::Text, cell);
            }
            Self::IsJson => {}
            Self::JsonSchema(schema) => strings_in(schema, visit),
            Self::LengthMin(limit) | Self::LengthMax(limit) => visit(Slot::Count, limit),
        }
    }
}

impl fmt::Display for ContentRule {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Text {
                comparison,
                value,
                case_sensitive,
            } => {
                let mark = if *comparison == Comparison::Regex {
                    '/'
                } else {
                    '"'
                };
                let case = if *case_sensitive {
                    " (case-sensitive)"
                } else {
                    ""
                };
                write!(f, "{} {mark}{value}{mark}{case}", comparison.words().1)
            }
            Self::Number {
                value,
                tolerance: None,
            } => write!(f, "has the number {value}"),
            Self::Number {
                value,
                tolerance: Some(tolerance),
            } => write!(f, "has the number {value} ± {tolerance}"),
            Self::PathExists(path) => write!(f, "has {path}"),
            Self::PathAbsent(path) => write!(f, "has no {path}"),
            Self::PathEquals { path, value, .. } => write!(f, "has {path} = {value}"),
            Self::PathEqualsCell { path, cell } => write!(f, "has {path} = {cell}"),
            Self::IsJson => f.write_str("is JSON"),
            Self::JsonSchema(schema) => write!(f, "fits the schema {schema}"),
            Self::LengthMin(limit) => write!(f, "has at least {limit} characters"),
            Self::LengthMax(limit) => write!(f, "has at most {limit} characters"),
        }
    }
}

pub(super) fn strings_in(value: &mut Value, visit: &mut dyn FnMut(Slot, &mut String)) {
    match value {
        Value::String(text) => visit(Slot::Json, text),
        Value::Array(items) => items.iter_mut().for_each(|item| strings_in(item, visit)),
        Value::Object(entries) => entries
            .values_mut()
            .for_each(|item| strings_in(item, visit)),
        _ => {}
    }
}

/// Servers on Python's SDK send a list as one block of JSON for each item, and an empty list as no block.
fn blocks_as_list(call: &ToolCall) -> Cow<'_, str> {
    let values = serde_json::Deserializer::from_str(&call.text).into_iter::<&RawValue>();
    match values
        .map(|value| value.map(RawValue::get))
        .collect::<Result<Vec<_>, _>>()
    {
        Ok(items) if items.len() > 1 || (items.is_empty() && call.structured.is_none()) => {
            Cow::Owned(format!("[{}]", items.join(",")))
        }
        _ => Cow::Borrowed(&call.text),
    }
}

/// The failure of a text that is not JSON.
fn not_json(text: &str) -> Option<Finding> {
    let error = serde_json::from_str::<IgnoredAny>(text).err()?;
    Some(Finding::new(
        false,
        format!("not JSON ({error}): {}", shown(text)),
    ))
}

fn on_json(text: &str, apply: impl FnOnce(&Value) -> Applied) -> Applied {
    match serde_json::from_str(text) {
        Ok(document) => apply(&document),
        // Valid JSON can be nested too deeply, or have a number that is too large.
        Err(error) => not_json(text).ok_or_else(|| CheckError::Json(error.to_string())),
    }
}

fn query(text: &str, path: &str, passes: impl Fn(&[Cow<Value>]) -> bool) -> Applied {
    on_json(text, |document| {
        let found = JsonPath::parse(path)
            .map_err(SlotError::from)?
            .query(document);
        let actual = if found.is_empty() {
            format!("nothing at {path} in {}", shown(text))
        } else {
            found
                .iter()
                .take(20)
                .map(|value| value.to_string())
                .collect::<Vec<_>>()
                .join(", ")
        };
        Ok(Finding::new(passes(&found), actual))
    })
}

/// Strict equality, except that 10 is 10.0, and that an expected string among `cells` has no type.
fn same(actual: &Value, expected: &Value, cells: &[String]) -> bool {
    match (actual, expected) {
        (_, Value::String(cell)) if cells.contains(cell) => fits(actual, cell),
        (Value::Number(a), Value::Number(b)) if a.is_f64() || b.is_f64() => {
            a.as_f64() == b.as_f64()
        }
        (Value::Array(a), Value::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| same(a, b, cells))
        }
        (Value::Object(a), Value::Object(b)) => {
            a.len() == b.len()
                && a.iter()
                    .all(|(key, a)| b.get(key).is_some_and(|b| same(a, b, cells)))
        }
        _ => actual == expected,
    }
}

fn fits(value: &Value, cell: &str) -> bool {
    match value {
        Value::String(text) => text == cell,
        // Spreadsheets write TRUE and FALSE.
        Value::Bool(flag) => cell.eq_ignore_ascii_case(&flag.to_string()),
        Value::Null if cell.is_empty() => true,
        _ => serde_json::from_str(cell).is_ok_and(|typed| same(value, &typed, &[])),
    }
}

fn measure(text: &str, limit: &str, within: fn(usize, usize) -> bool) -> Applied {
    let length = json_text::rewrite(text, Form::Canonical).chars().count();
    Ok(Finding::new(
        within(length, parse_count(limit)?),
        format!("{length} characters"),
    ))
}
