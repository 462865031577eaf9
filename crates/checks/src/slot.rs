//! The kinds of text in a check: how a dataset's value goes into each, and what makes one valid.

use std::collections::BTreeMap;
use std::fmt::Write;

use evalfarm_model::template;
use serde::de::IgnoredAny;

use super::json_path::{JsonPath, PathError};
use super::number::{DecimalMarks, Expected, NumberError, Tolerance};
use super::pattern::{self, PatternError};
use super::tool_list;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Slot {
    Text,
    /// Text without which the check would decide nothing.
    Needed,
    /// Text that must not be there, or a row's list of such texts.
    Absent,
    Pattern,
    Path,
    Count,
    Number,
    Tolerance,
    /// A string inside arguments, a schema or an expected value.
    Json,
    Tool(Tools),
}

/// How many tools a text may name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tools {
    One,
    /// One, which the scenario itself calls.
    Step,
    OneOrList,
    /// A row may leave it empty, to forbid nothing.
    Forbidden,
    /// One, a list, or a list of lists.
    Sequences,
}

impl Tools {
    pub fn is_step(self) -> bool {
        self == Self::Step
    }

    pub fn names(self, text: &str) -> Result<Vec<String>, SlotError> {
        let mut names = match self {
            _ if !tool_list::is_list(text) => vec![text.to_owned()],
            Self::One | Self::Step => return Err(SlotError::NotOneTool),
            Self::OneOrList | Self::Forbidden => {
                tool_list::names(text).ok_or(SlotError::NotToolList)?
            }
            Self::Sequences => {
                let of_lists = tool_list::lists(text).map(|lists| lists.concat());
                of_lists
                    .or_else(|| tool_list::names(text))
                    .ok_or(SlotError::NotToolList)?
            }
        };
        let given = names.len();
        names.retain(|name| !name.trim().is_empty());
        if names.len() < given && self != Self::Forbidden {
            Err(SlotError::Empty)
        } else {
            Ok(names)
        }
    }
}

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum SlotError {
    #[error("is empty")]
    Empty,
    #[error("is not a whole number")]
    NotCount,
    #[error("is not a valid regex: {0}")]
    Pattern(#[from] PatternError),
    #[error("is not a valid JSONPath: {0}")]
    Path(#[from] PathError),
    #[error("{0}")]
    Number(#[from] NumberError),
    #[error("is a list, where one tool is needed")]
    NotOneTool,
    #[error("is not a list of tools' names")]
    NotToolList,
    #[error("looks like a list, but is not JSON")]
    NotTextList,
    #[error("is a list, which a regex would take for a set of characters")]
    ListForPattern,
    #[error("has slashes and flags around it, which would be looked for too")]
    PatternLiteral,
    #[error(r"has a backspace, which is what \b means between double quotes")]
    Backspace,
}

impl SlotError {
    pub fn help(&self) -> &'static str {
        match self {
            Self::Empty => "give it a value; an empty one would give every agent the same result",
            Self::NotCount => "write digits only, such as 200",
            Self::Pattern(_) => {
                "the syntax is JavaScript's; put \\ before ( [ * + or ? to mean the character itself"
            }
            Self::Path(_) => "paths look like $.items[0].name or $.items[?(@.price > 10)]",
            Self::Number(error) => error.help(),
            Self::NotOneTool => "name one tool, or write a|b for either",
            Self::ListForPattern => "write a|b for either",
            Self::PatternLiteral => {
                "write only what is between the slashes; `case_sensitive` decides about case"
            }
            Self::Backspace => r"put the regex in 'single quotes'; in JSON, write \\b",
            Self::NotToolList | Self::NotTextList => {
                r#"write it as JSON, with double quotes: ["find", "refund"]"#
            }
        }
    }
}

impl Slot {
    pub fn fill(self, text: &str, values: &BTreeMap<String, String>) -> String {
        self.fill_with(text, |name| values.get(name).map_or("", String::as_str))
    }

    /// A value that is only part of a regex or a path is escaped, so that it means itself.
    pub fn fill_with<'v>(self, text: &str, value_of: impl Fn(&str) -> &'v str) -> String {
        let whole = template::is_one_placeholder(text);
        template::render(text, |name, out| match self {
            Self::Pattern if !whole => pattern::escape(value_of(name), out),
            Self::Path if !whole => value_of(name).chars().for_each(|c| match c {
                '\'' | '"' | '\\' | '\0'..' ' => _ = write!(out, "\\u{:04X}", u32::from(c)),
                _ => out.push(c),
            }),
            _ => out.push_str(value_of(name)),
        })
    }

    pub fn verify(self, text: &str) -> Result<(), SlotError> {
        match self {
            Self::Text | Self::Json => Ok(()),
            Self::Tool(tools) => tools.names(text).map(drop),
            _ if text.is_empty() => Err(SlotError::Empty),
            Self::Needed | Self::Absent if text.trim().is_empty() => Err(SlotError::Empty),
            Self::Needed | Self::Absent => Ok(()),
            Self::Pattern if text.contains('\x08') => Err(SlotError::Backspace),
            Self::Pattern if is_regex_literal(text) => Err(SlotError::PatternLiteral),
            Self::Pattern if tool_list::names(text).is_some_and(|list| !list.is_empty()) => {
                Err(SlotError::ListForPattern)
            }
            Self::Pattern => Ok(pattern::verify(text)?),
            Self::Path => Ok(JsonPath::parse(text).map(drop)?),
            Self::Count => parse_count(text).map(drop),
            Self::Number => {
                let mut marks = DecimalMarks::default();
                marks.observe(&Expected::parse(text)?, ());
                marks
                    .doubt(false)
                    .map_or(Ok(()), |((), error)| Err(error.into()))
            }
            Self::Tolerance => Ok(Tolerance::parse(text).map(drop)?),
        }
    }
}

/// Such as `/paris/i`. Without flags, `/paris/` may be a piece of a path.
fn is_regex_literal(pattern: &str) -> bool {
    let flags = pattern
        .strip_prefix('/')
        .and_then(|rest| rest.rsplit_once('/'))
        .map(|(_, flags)| flags);
    flags.is_some_and(|flags| ["i", "g", "gi", "ig", "gm", "im", "gim"].contains(&flags))
}

/// A cell such as `['a', 'b']`, taken for one text, would be absent from every answer.
pub fn verify_list_cell(cell: &str) -> Result<(), SlotError> {
    let inside = cell
        .trim()
        .strip_prefix('[')
        .and_then(|rest| rest.strip_suffix(']'))
        .unwrap_or_default();
    let looks_like_list = inside.contains(',') || inside.starts_with(['\'', '"', '“', '‘']);
    let is_json = serde_json::from_str::<IgnoredAny>(cell).is_ok();
    if looks_like_list && !is_json {
        Err(SlotError::NotTextList)
    } else {
        Ok(())
    }
}

pub fn parse_count(text: &str) -> Result<usize, SlotError> {
    text.trim().parse().map_err(|_| SlotError::NotCount)
}
