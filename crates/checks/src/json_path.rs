//! JSONPath (RFC 9535), with the looser spellings that JavaScript libraries accept.

use std::borrow::Cow;

use serde_json::Value;
use serde_json_path::functions::ValueType;

const MAX_BYTES: usize = 1000;
/// The parser's time grows steeply with nested filters.
const MAX_NESTING: usize = 8;

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum PathError {
    #[error("it is over the limit of {MAX_BYTES} bytes or {MAX_NESTING} nested brackets")]
    TooLarge,
    #[error("{0}")]
    Invalid(String),
}

pub struct JsonPath {
    path: serde_json_path::JsonPath,
    ends_in_length: bool,
}

impl JsonPath {
    pub fn parse(source: &str) -> Result<Self, PathError> {
        let source = source.trim();
        if source.len() > MAX_BYTES {
            return Err(PathError::TooLarge);
        }
        let rooted = match source.chars().next() {
            Some('$') => source.to_owned(),
            Some('[' | '.') => format!("${source}"),
            _ => format!("$.{source}"),
        };
        let parent = rooted
            .strip_suffix(".length")
            .filter(|parent| !parent.ends_with('.'));
        let path = serde_json_path::JsonPath::parse(&standardize(parent.unwrap_or(&rooted))?)
            .map_err(|error| PathError::Invalid(error.message().to_owned()))?;
        Ok(Self {
            path,
            ends_in_length: parent.is_some(),
        })
    }

    pub fn query<'v>(&self, document: &'v Value) -> Vec<Cow<'v, Value>> {
        let found = self.path.query(document).into_iter();
        if self.ends_in_length {
            found.filter_map(length_of).map(Cow::Owned).collect()
        } else {
            found.map(Cow::Borrowed).collect()
        }
    }
}

/// `.length` as in JavaScript: the size of a list or string, or an object's own key of that name.
fn length_of(value: &Value) -> Option<Value> {
    match value {
        Value::Array(items) => Some(items.len().into()),
        Value::String(text) => Some(text.chars().count().into()),
        other => other.get("length").cloned(),
    }
}

#[serde_json_path::function]
fn dot_length(value: ValueType) -> ValueType {
    value
        .as_value()
        .and_then(length_of)
        .map_or(ValueType::Nothing, ValueType::Value)
}

fn standardize(path: &str) -> Result<String, PathError> {
    let mut out = String::new();
    // Where in `out` the path being read began, here and in each enclosing bracket.
    let mut path_start = None;
    let mut enclosing = Vec::new();
    let mut rest = path;
    while let Some(c) = rest.chars().next() {
        let mut length = c.len_utf8();
        match (c, path_start) {
            ('.', Some(start)) => {
                rest = member(rest, &mut out, (!enclosing.is_empty()).then_some(start));
                continue;
            }
            ('\'' | '"', _) => length = quoted_length(rest, c),
            ('$' | '@', _) => path_start = Some(out.len()),
            ('[' | '(', _) if enclosing.len() == MAX_NESTING => return Err(PathError::TooLarge),
            ('[' | '(', _) => enclosing.push(path_start.take()),
            (']' | ')', _) => path_start = enclosing.pop().flatten(),
            ('=' | '!', _) if rest[1..].starts_with("==") => {
                out.extend([c, '=']);
                (rest, path_start) = (&rest[3..], None);
                continue;
            }
            ('*', _) => {}
            _ => path_start = None,
        }
        out.push_str(&rest[..length]);
        rest = &rest[length..];
    }
    Ok(out)
}

/// Writes the leading `.name` or `..name` in brackets, where any name is valid, and returns what follows it.
fn member<'p>(path: &'p str, out: &mut String, start_in_filter: Option<usize>) -> &'p str {
    let named = path.trim_start_matches('.');
    let dots = &path[..path.len() - named.len()];
    let rest = named.trim_start_matches(|c: char| {
        c.is_ascii_alphanumeric() || !c.is_ascii() || "_-$@".contains(c)
    });
    let name = &named[..named.len() - rest.len()];
    if dots != "." || (name.is_empty() && !rest.starts_with('[')) {
        out.push_str(dots);
    }
    match (start_in_filter, name.parse::<u32>()) {
        _ if name.is_empty() => {}
        (Some(start), _) if name == "length" && !rest.starts_with(['.', '[']) => {
            out.insert_str(start, "dot_length(");
            out.push(')');
        }
        (Some(_), Ok(index)) => out.push_str(&format!("[{index}]")),
        (None, Ok(index)) => out.push_str(&format!("['{name}',{index}]")),
        (_, Err(_)) => out.push_str(&format!("['{name}']")),
    }
    rest
}

fn quoted_length(text: &str, quote: char) -> usize {
    let mut escaped = false;
    for (index, c) in text.char_indices().skip(1) {
        if c == quote && !escaped {
            return index + 1;
        }
        escaped = c == '\\' && !escaped;
    }
    text.len()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    #[test]
    fn loose_spellings_find_what_their_authors_meant() {
        let document = json!({
            "items": [{"sku": "a.b===", "unit-price": 1.5, "tags": [1, 2]}, {"sku": "c", "unit-price": 3, "tags": []}],
            "box": {"length": 40},
        });
        for (path, expected) in [
            ("items[1].sku", json!(["c"])),
            ("$.items.1.sku", json!(["c"])),
            ("$..unit-price", json!([1.5, 3])),
            ("$.items.length", json!([2])),
            ("$.box.length", json!([40])),
            ("$.box.*", json!([40])),
            ("$.items[*].tags.length", json!([2, 0])),
            ("$.items[?(@.sku === 'a.b===')].unit-price", json!([1.5])),
            ("$.items[?(@.unit-price !== 1.5)].sku", json!(["c"])),
            ("$.items[?(@.tags.length < 1)].sku", json!(["c"])),
            ("$.items[?length(@.tags) == 0].sku", json!(["c"])),
            ("$.missing.length", json!([])),
        ] {
            assert_eq!(
                json!(JsonPath::parse(path).unwrap().query(&document)),
                expected,
                "{path}"
            );
        }
    }

    #[test]
    fn broken_paths_are_refused() {
        for path in [
            "$.a[",
            "$.a.",
            "$...a",
            "$[?(@.a = 1)]",
            &format!("$[?{}@.a{}]", "(".repeat(9), ")".repeat(9)),
        ] {
            assert!(JsonPath::parse(path).is_err(), "{path}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_dotted_key_is_found(key in "[a-z0-9é_-]{1,8}", noise in r#"[$@.\[\]()'"\\=!?aé1 ]{0,12}"#) {
            _ = JsonPath::parse(&noise);
            let document = json!({"outer": {&key: 7}});
            let found = JsonPath::parse(&format!("outer.{key}")).unwrap().query(&document);
            prop_assert_eq!(json!(found), json!([7]));
        }
    }
}
