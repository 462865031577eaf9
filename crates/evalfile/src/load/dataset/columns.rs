//! Where a row has the value for a placeholder.

use std::borrow::Cow;

use evalfarm_model::template;
use serde_json::Value as Json;

use crate::load::problem::{At, Fault};

/// A row's value.
#[derive(Clone)]
pub struct Cell<'a> {
    /// A null is empty, and a list or map is compact JSON.
    pub text: Cow<'a, str>,
    /// The row has a number, a boolean, a null, a list or a map here, and not text.
    pub is_typed: bool,
}

impl<'a> Cell<'a> {
    pub fn text(text: impl Into<Cow<'a, str>>) -> Self {
        Self {
            text: text.into(),
            is_typed: false,
        }
    }

    pub fn typed(text: impl Into<Cow<'a, str>>) -> Self {
        Self {
            text: text.into(),
            is_typed: true,
        }
    }

    fn of(value: &Json) -> Self {
        match value {
            Json::String(text) => Self::text(text.clone()),
            Json::Null => Self::typed(""),
            other => Self::typed(other.to_string()),
        }
    }
}

pub struct Ambiguous;

impl Ambiguous {
    pub fn fault(name: &str, at: At) -> Fault {
        Fault::new(
            at,
            format!("more than one column is named `{name}`"),
            "rename or remove all but one",
        )
    }
}

/// A column, and the keys and indexes that lead on into its value.
pub struct Source<'n> {
    pub column: usize,
    keys: Vec<&'n str>,
}

impl<'n> Source<'n> {
    /// A column may itself be named like a path, so the longest name that a column has wins.
    pub fn find<'c>(
        name: &'n str,
        columns: impl Iterator<Item = &'c str> + Clone,
    ) -> Result<Option<Self>, Ambiguous> {
        if let Some(column) = find_column(name, columns.clone())? {
            return Ok(Some(Self {
                column,
                keys: Vec::new(),
            }));
        }
        let keys = template::path(name).unwrap_or_default();
        for length in (1..=keys.len()).rev() {
            if let Some(column) = find_column(&keys[..length].join("."), columns.clone())? {
                return Ok(Some(Self {
                    column,
                    keys: keys[length..].to_vec(),
                }));
            }
        }
        Ok(None)
    }

    pub fn is_whole_column(&self) -> bool {
        self.keys.is_empty()
    }

    /// The value in `cell`, which is this source's column. Otherwise, what the user should know about the cell.
    pub fn take<'a>(&self, cell: Cell<'a>) -> Result<Cell<'a>, String> {
        if self.is_whole_column() {
            return Ok(cell);
        }
        let whole: Json = cell
            .text
            .parse()
            .map_err(|_| "a path needs a list or a map, or JSON in a table's cell")?;
        let mut value = &whole;
        for key in &self.keys {
            value = match value {
                Json::Array(items) => {
                    let item = key.parse().ok().and_then(|index: usize| items.get(index));
                    item.ok_or_else(|| {
                        format!("the list there has {} items, counted from 0", items.len())
                    })?
                }
                Json::Object(fields) => {
                    let names = fields.keys().map(String::as_str);
                    let field = find_column(key, names.clone())
                        .ok()
                        .flatten()
                        .and_then(|at| fields.values().nth(at));
                    field.ok_or_else(|| crate::load::suggest(key, names, "add it"))?
                }
                _ => return Err(format!("there is no list or map to take `{key}` from")),
            };
        }
        Ok(Cell::of(value))
    }
}

/// The column with exactly this name, else the one that differs only in case, spaces, hyphens and underscores.
pub fn find_column<'c>(
    name: &str,
    columns: impl Iterator<Item = &'c str> + Clone,
) -> Result<Option<usize>, Ambiguous> {
    fn letters(name: &str) -> impl Iterator<Item = char> {
        name.chars()
            .filter(|c| !c.is_whitespace() && !matches!(c, '_' | '-'))
            .flat_map(char::to_lowercase)
    }
    let only = |matches: &dyn Fn(&str) -> bool| {
        let mut found = columns
            .clone()
            .enumerate()
            .filter(|(_, column)| matches(column));
        let first = found.next().map(|(index, _)| index);
        if found.next().is_some() {
            Err(Ambiguous)
        } else {
            Ok(first)
        }
    };
    match only(&|column| column == name)? {
        None => only(&|column| letters(column).eq(letters(name))),
        exact => Ok(exact),
    }
}
