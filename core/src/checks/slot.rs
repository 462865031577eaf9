//! The kinds of text in a check: how a dataset's value goes into each, and what makes one valid.

use std::collections::BTreeMap;
use std::fmt::Write;

use super::json_path::{JsonPath, PathError};
use super::pattern::{self, PatternError};
use crate::template;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Slot {
    Text,
    /// Text without which the check would decide nothing.
    Needed,
    Pattern,
    Path,
    Count,
}

#[derive(Debug, thiserror::Error)]
pub enum SlotError {
    #[error("is empty")]
    Empty,
    #[error("is not a whole number")]
    NotCount,
    #[error("is not a valid regex: {0}")]
    Pattern(#[from] PatternError),
    #[error("is not a valid JSONPath: {0}")]
    Path(#[from] PathError),
}

impl SlotError {
    pub fn help(&self) -> &'static str {
        match self {
            Self::Empty => "give it a value; an empty one would give every agent the same result",
            Self::NotCount => "write digits only, such as 200",
            Self::Pattern(_) => "the syntax is JavaScript's; put \\ before ( [ * + or ? to mean the character itself",
            Self::Path(_) => "paths look like $.items[0].name or $.items[?(@.price > 10)]",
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
        template::fill(text, |name, out| match self {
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
            Self::Text => Ok(()),
            _ if text.is_empty() => Err(SlotError::Empty),
            Self::Needed if text.trim().is_empty() => Err(SlotError::Empty),
            Self::Needed => Ok(()),
            Self::Pattern => Ok(pattern::verify(text)?),
            Self::Path => Ok(JsonPath::parse(text).map(drop)?),
            Self::Count => parse_count(text).map(drop),
        }
    }
}

pub fn parse_count(text: &str) -> Result<usize, SlotError> {
    text.trim().parse().map_err(|_| SlotError::NotCount)
}
