//! Rules on one piece of text: an answer, a tool's arguments or a tool's result.

use std::borrow::Cow;
use std::fmt;
use std::sync::{Arc, LazyLock};

use icu_normalizer::ComposingNormalizerBorrowed;
use jsonschema::Validator;
use quick_cache::sync::Cache;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::json_path::JsonPath;
use super::pattern::Pattern;
use super::slot::parse_count;
use super::{EXCERPT_CHARS, Finding, Slot, excerpt, is_default, tail};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ContentRule {
    Text {
        comparison: Comparison,
        value: String,
        #[serde(default, skip_serializing_if = "is_default")]
        case_sensitive: bool,
    },
    PathExists(String),
    PathAbsent(String),
    PathEquals {
        path: String,
        value: Value,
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

/// A rule that could not be applied fails, for the reason in `Err`.
type Applied = Result<Finding, String>;

impl ContentRule {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Text { comparison, .. } => comparison.words().0,
            Self::PathExists(_) => "jsonpath_exists",
            Self::PathAbsent(_) => "jsonpath_not_exists",
            Self::PathEquals { .. } | Self::PathEqualsCell { .. } => "jsonpath",
            Self::IsJson => "is_json",
            Self::JsonSchema(_) => "json_schema",
            Self::LengthMin(_) => "length_min",
            Self::LengthMax(_) => "length_max",
        }
    }

    pub fn apply(&self, text: &str) -> Finding {
        let text = text.trim();
        let applied = match self {
            Self::Text { comparison, value, case_sensitive } => compare(text, *comparison, value, *case_sensitive),
            Self::PathExists(path) => query(text, path, |found| !found.is_empty()),
            Self::PathAbsent(path) => query(text, path, |found| found.is_empty()),
            Self::PathEquals { path, value } => query(text, path, |found| found.iter().any(|one| same(one, value))),
            Self::PathEqualsCell { path, cell } => query(text, path, |found| found.iter().any(|one| fits(one, cell))),
            Self::IsJson => parse_json(text).map(|_| Finding::new(true, shown(text))),
            Self::JsonSchema(schema) => conform(text, schema),
            Self::LengthMin(limit) => measure(text, limit, |length, limit| length >= limit),
            Self::LengthMax(limit) => measure(text, limit, |length, limit| length <= limit),
        };
        applied.unwrap_or_else(|reason| Finding::new(false, reason))
    }

    pub(crate) fn slots(&mut self, visit: &mut dyn FnMut(Slot, &mut String)) {
        match self {
            Self::Text { comparison: Comparison::Regex, value, .. } => visit(Slot::Pattern, value),
            Self::Text { comparison: Comparison::Equals, value, .. } => visit(Slot::Text, value),
            Self::Text { value, .. } => visit(Slot::Needed, value),
            Self::PathExists(path) | Self::PathAbsent(path) => visit(Slot::Path, path),
            Self::PathEquals { path, value } => {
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

    /// A `$ref` never leaves the schema: nothing is fetched or read from disk.
    pub(crate) fn validator(schema: &Value) -> Result<Arc<Validator>, String> {
        static CACHE: LazyLock<Cache<String, Arc<Validator>>> = LazyLock::new(|| Cache::new(64));
        CACHE.get_or_insert_with(&schema.to_string(), || {
            jsonschema::options().offline().build(schema).map(Arc::new).map_err(|error| error.to_string())
        })
    }
}

impl fmt::Display for ContentRule {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Text { comparison, value, case_sensitive } => {
                let mark = if *comparison == Comparison::Regex { '/' } else { '"' };
                let case = if *case_sensitive { " (case-sensitive)" } else { "" };
                write!(f, "{} {mark}{value}{mark}{case}", comparison.words().1)
            }
            Self::PathExists(path) => write!(f, "has {path}"),
            Self::PathAbsent(path) => write!(f, "has no {path}"),
            Self::PathEquals { path, value } => write!(f, "has {path} = {value}"),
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
        Value::String(text) => visit(Slot::Text, text),
        Value::Array(items) => items.iter_mut().for_each(|item| strings_in(item, visit)),
        Value::Object(entries) => entries.values_mut().for_each(|item| strings_in(item, visit)),
        _ => {}
    }
}

fn compare(text: &str, comparison: Comparison, value: &str, case_sensitive: bool) -> Applied {
    let folded = || (fold(text, case_sensitive), fold(value, case_sensitive));
    Ok(match comparison {
        Comparison::Regex => {
            let found = Pattern::cached(value, case_sensitive).and_then(|pattern| pattern.find(text));
            let found = found.map_err(|error| format!("the regex gave no result: {error}"))?;
            Finding::new(found.is_some(), around(text, &text[..found.map_or(0, |range| range.start)]))
        }
        Comparison::Contains | Comparison::NotContains => {
            let (haystack, needle) = folded();
            let found = haystack.find(&*needle);
            Finding::new(
                found.is_some() == (comparison == Comparison::Contains),
                around(text, &haystack[..found.unwrap_or(0)]),
            )
        }
        Comparison::StartsWith => {
            let (haystack, needle) = folded();
            Finding::new(haystack.starts_with(needle.trim_start()), shown(text))
        }
        Comparison::EndsWith => {
            let (haystack, needle) = folded();
            Finding::new(haystack.ends_with(needle.trim_end()), shown(&tail(text, EXCERPT_CHARS)))
        }
        Comparison::Equals => {
            let (actual, expected) = folded();
            let shared = actual.bytes().zip(expected.trim().bytes()).take_while(|(a, b)| a == b).count();
            Finding::new(actual == expected.trim(), around(text, &actual[..actual.floor_char_boundary(shared)]))
        }
    })
}

/// Removes differences that a reader cannot see: how accents are encoded, and whether a space may break.
fn fold(text: &str, case_sensitive: bool) -> String {
    let text = ComposingNormalizerBorrowed::new_nfc().normalize(text).replace(['\u{A0}', '\u{202F}'], " ");
    // The final form of sigma depends on what follows it.
    if case_sensitive { text } else { text.to_lowercase().replace('ς', "σ") }
}

fn shown(text: &str) -> String {
    if text.is_empty() { "(empty)".into() } else { excerpt(text, EXCERPT_CHARS) }
}

/// An excerpt that shows what comes after `before`, which is the start of `text` or of its folded form.
fn around(text: &str, before: &str) -> String {
    let skipped = before.chars().count().saturating_sub(80);
    match text.char_indices().nth(skipped) {
        Some((start, _)) if skipped > 80 => format!("…{}", excerpt(&text[start..], EXCERPT_CHARS - 1)),
        _ => shown(text),
    }
}

fn parse_json(text: &str) -> Result<Value, String> {
    serde_json::from_str(text).map_err(|error| format!("not JSON ({error}): {}", shown(text)))
}

fn query(text: &str, path: &str, passes: impl Fn(&[Cow<Value>]) -> bool) -> Applied {
    let document = parse_json(text)?;
    let found = JsonPath::parse(path).map_err(|error| format!("the path is not valid: {error}"))?.query(&document);
    let actual = if found.is_empty() {
        format!("nothing at {path} in {}", shown(text))
    } else {
        found.iter().take(20).map(|value| value.to_string()).collect::<Vec<_>>().join(", ")
    };
    Ok(Finding::new(passes(&found), actual))
}

/// Strict equality, except that 10 is 10.0.
fn same(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Number(a), Value::Number(b)) if a.is_f64() || b.is_f64() => a.as_f64() == b.as_f64(),
        (Value::Array(a), Value::Array(b)) => a.len() == b.len() && a.iter().zip(b).all(|(a, b)| same(a, b)),
        (Value::Object(a), Value::Object(b)) => {
            a.len() == b.len() && a.iter().all(|(key, a)| b.get(key).is_some_and(|b| same(a, b)))
        }
        _ => a == b,
    }
}

fn fits(value: &Value, cell: &str) -> bool {
    match value {
        Value::String(text) => text == cell,
        // Spreadsheets write TRUE and FALSE.
        Value::Bool(flag) => cell.eq_ignore_ascii_case(&flag.to_string()),
        Value::Null if cell.is_empty() => true,
        _ => serde_json::from_str(cell).is_ok_and(|typed| same(value, &typed)),
    }
}

fn conform(text: &str, schema: &Value) -> Applied {
    let document = parse_json(text)?;
    let validator = ContentRule::validator(schema).map_err(|error| format!("the schema is not valid: {error}"))?;
    let faults = validator.iter_errors(&document).take(3);
    let faults: Vec<_> = faults.map(|fault| format!("${}: {fault}", fault.instance_path())).collect();
    Ok(if faults.is_empty() { Finding::new(true, shown(text)) } else { Finding::new(false, faults.join("; ")) })
}

fn measure(text: &str, limit: &str, within: fn(usize, usize) -> bool) -> Applied {
    let limit = parse_count(limit).map_err(|error| format!("the limit {error}"))?;
    let length = text.chars().count();
    Ok(Finding::new(within(length, limit), format!("{length} characters")))
}
