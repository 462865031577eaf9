//! Types that read themselves from YAML and describe themselves in JSON Schema.
//!
//! Serde would stop at the first error and forget positions. Here a fault is reported and reading goes on.

use std::collections::HashMap;

use serde_json::{Value as Json, json};

use super::problem::{At, Report, nearest, quoted};
use super::yaml::{Node, Pair, Value};

pub trait Shape: Sized {
    /// Whether `null` is a value, and not a way to leave the key out.
    const TAKES_NULL: bool = false;

    /// `None` after reporting why.
    fn read(node: &Node, report: &mut Report) -> Option<Self>;
    fn schema() -> Json;
}

/// A key of a record. One that is `given` but has no `value` has been reported.
pub struct Field<T> {
    pub value: Option<T>,
    pub given: bool,
    /// The value's place, or else the record's.
    pub at: At,
}

impl<T: Shape> Field<T> {
    pub fn read(pair: Option<&Pair>, record: At, report: &mut Report) -> Self {
        match pair
            .map(|pair| &pair.node)
            .filter(|node| T::TAKES_NULL || !node.is_null())
        {
            Some(node) => Self {
                value: T::read(node, report),
                given: true,
                at: node.at,
            },
            None => Self {
                value: None,
                given: false,
                at: record,
            },
        }
    }
}

pub struct Key {
    pub name: &'static str,
    pub doc: &'static str,
    pub required: bool,
    pub schema: fn() -> Json,
}

/// Declares a map with fixed keys. Doc comments become the schema's descriptions.
macro_rules! record {
    ($name:ident, $what:literal { $(#[doc = $doc:literal] $field:ident: $type:ty $(= $required:ident)?,)* }) => {
        #[allow(dead_code, reason = "some keys are accepted only for the file's readers")]
        pub struct $name {
            pub at: At,
            /// The keys that are present.
            pub keys: Vec<(&'static str, At)>,
            $(pub $field: Field<$type>,)*
        }

        impl $name {
            const KEYS: &[Key] = &[$(Key {
                name: without_raw_prefix(stringify!($field)),
                doc: $doc,
                required: !stringify!($($required)?).is_empty(),
                schema: <$type>::schema,
            }),*];
        }

        impl Shape for $name {
            fn read(node: &Node, report: &mut Report) -> Option<Self> {
                let pairs = match_keys(node, $what, Self::KEYS, report)?;
                let keys = Self::KEYS.iter().zip(pairs).filter_map(|(key, pair): (_, Option<&Pair>)| {
                    pair.filter(|pair| !pair.node.is_null()).map(|pair| (key.name, pair.at))
                });
                let [$($field),*] = pairs;
                Some(Self { at: node.at, keys: keys.collect(), $($field: Field::read($field, node.at, report)),* })
            }

            fn schema() -> Json {
                record_schema(Self::KEYS)
            }
        }
    };
}

/// Declares one word out of a few.
macro_rules! choice {
    ($name:ident, $what:literal { $($variant:ident = $word:literal),* $(,)? }) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum $name { $($variant),* }

        impl Shape for $name {
            fn read(node: &Node, report: &mut Report) -> Option<Self> {
                read_choice(node, $what, &[$(($word, Self::$variant)),*], report)
            }

            fn schema() -> Json {
                choice_schema(&[$($word),*])
            }
        }
    };
}

pub(super) use {choice, record};

pub const fn without_raw_prefix(name: &str) -> &str {
    if let [b'r', b'#', ..] = name.as_bytes() {
        name.split_at(2).1
    } else {
        name
    }
}

/// Reports a value of the wrong kind, without quoting it: it may be a secret.
pub fn mismatch<T>(node: &Node, expected: &str, help: &str, report: &mut Report) -> Option<T> {
    let found = match node.value {
        Value::Null => ", found nothing",
        Value::Scalar { .. } => "",
        Value::List(_) => ", found a list",
        Value::Map(_) => ", found a map",
    };
    report.error(node.at, format!("expected {expected}{found}"), help);
    None
}

/// A map's pairs, after reporting any key that is repeated.
pub fn read_pairs<'n>(node: &'n Node, what: &str, report: &mut Report) -> Option<&'n [Pair]> {
    let Value::Map(pairs) = &node.value else {
        return mismatch(node, what, "write it as `key: value` lines", report);
    };
    let mut seen = HashMap::new();
    for (index, pair) in pairs.iter().enumerate() {
        let earlier = if pairs.len() <= 16 {
            pairs[..index]
                .iter()
                .find(|earlier| earlier.key == pair.key)
        } else {
            seen.insert(&pair.key, pair)
        };
        if let Some(earlier) = earlier {
            let message = format!(
                "the key {} is already set on line {}",
                quoted(&pair.key),
                earlier.at.line
            );
            report.error(pair.at, message, "keep one of the two");
        }
    }
    Some(pairs)
}

/// Keys for editors, and for holding YAML anchors.
const FREE_KEYS: &str = r"^(x-|\$schema$)";

/// The pair for each of `keys`.
pub fn match_keys<'n, const N: usize>(
    node: &'n Node,
    what: &str,
    keys: &[Key],
    report: &mut Report,
) -> Option<[Option<&'n Pair>; N]> {
    let names = || keys.iter().map(|key| key.name);
    let mut found = [None; N];
    let mut unknown = Vec::new();
    for pair in read_pairs(node, what, report)? {
        match names().position(|name| name == &*pair.key) {
            Some(index) => found[index] = Some(pair),
            None if pair.key.starts_with("x-") || &*pair.key == "$schema" => {}
            None => unknown.push(pair),
        }
    }
    for pair in unknown {
        report.unknown(pair.at, "key", &pair.key, names(), "");
        // Reading it as the key that was meant finds the faults inside it, and spares a report of a missing key.
        if let Some(index) =
            nearest(&pair.key, names()).and_then(|meant| names().position(|name| name == meant))
        {
            found[index].get_or_insert(pair);
        }
    }
    for (key, pair) in keys.iter().zip(found) {
        if key.required && pair.is_none_or(|pair| pair.node.is_null()) {
            report.error(
                node.at,
                format!("{what} needs `{}`", key.name),
                format!("add `{}`.{}", key.name, key.doc),
            );
        }
    }
    Some(found)
}

pub fn record_schema(keys: &[Key]) -> Json {
    let properties = keys.iter().map(|key| {
        let mut schema = (key.schema)();
        schema["description"] = key.doc.trim().into();
        (key.name, schema)
    });
    let mut schema = json!({
        "type": "object",
        "properties": Json::from_iter(properties),
        "patternProperties": {FREE_KEYS: {}},
        "additionalProperties": false,
    });
    let required: Json = keys
        .iter()
        .filter(|key| key.required)
        .map(|key| key.name)
        .collect();
    if keys.iter().any(|key| key.name == "ref") {
        schema["if"] = json!({"required": ["ref"]});
        schema["else"] = json!({"required": required});
    } else {
        schema["required"] = required;
    }
    schema
}

pub fn read_choice<T: Copy>(
    node: &Node,
    what: &str,
    words: &[(&str, T)],
    report: &mut Report,
) -> Option<T> {
    let text = String::read(node, report)?;
    let word = text.replace('-', "_");
    let found = words.iter().find(|(known, _)| *known == word);
    if found.is_none() {
        report.unknown(
            node.at,
            what,
            &text,
            words.iter().map(|(word, _)| *word),
            "",
        );
    }
    found.map(|(_, value)| *value)
}

pub fn choice_schema(words: &[&str]) -> Json {
    let hyphenated = words
        .iter()
        .filter(|word| word.contains('_'))
        .map(|word| word.replace('_', "-"));
    json!({"enum": words.iter().map(|&word| word.to_owned()).chain(hyphenated).collect::<Json>()})
}

/// Any scalar, as it was spelt: `007` stays `007`.
impl Shape for String {
    fn read(node: &Node, report: &mut Report) -> Option<Self> {
        let help = "put text that holds `: ` or starts with [ or { in quotes";
        node.text()
            .map(str::to_owned)
            .or_else(|| mismatch(node, "text", help, report))
    }

    fn schema() -> Json {
        json!({"type": ["string", "number", "boolean"]})
    }
}

fn boolean(text: &str) -> Option<bool> {
    match text {
        "true" | "True" | "TRUE" => Some(true),
        "false" | "False" | "FALSE" => Some(false),
        _ => None,
    }
}

impl Shape for bool {
    fn read(node: &Node, report: &mut Report) -> Option<Self> {
        let help = "write true or false; yes, no, on and off are text in YAML 1.2";
        node.text()
            .and_then(boolean)
            .or_else(|| mismatch(node, "true or false", help, report))
    }

    fn schema() -> Json {
        json!({"type": "boolean"})
    }
}

fn number_in(node: &Node, range: std::ops::RangeInclusive<f64>) -> Option<f64> {
    node.text()?
        .trim()
        .parse()
        .ok()
        .filter(|number| range.contains(number))
}

/// From 0 to `MAX`.
#[derive(Clone, Copy)]
pub struct Number<const MAX: u32>(pub f64);

impl<const MAX: u32> Shape for Number<MAX> {
    fn read(node: &Node, report: &mut Report) -> Option<Self> {
        let number = number_in(node, 0.0..=MAX.into()).map(Self);
        number.or_else(|| {
            mismatch(
                node,
                &format!("a number from 0 to {MAX}"),
                "write it like 0.5",
                report,
            )
        })
    }

    fn schema() -> Json {
        json!({"type": "number", "minimum": 0, "maximum": MAX})
    }
}

/// From 1 to `MAX`.
#[derive(Clone, Copy)]
pub struct Count<const MAX: u32>(pub u32);

impl<const MAX: u32> Shape for Count<MAX> {
    fn read(node: &Node, report: &mut Report) -> Option<Self> {
        let count = number_in(node, 1.0..=MAX.into())
            .filter(|number| number.fract() == 0.0)
            .map(|n| Self(n as u32));
        count.or_else(|| {
            mismatch(
                node,
                &format!("a whole number from 1 to {MAX}"),
                "write digits only",
                report,
            )
        })
    }

    fn schema() -> Json {
        json!({"type": "integer", "minimum": 1, "maximum": MAX})
    }
}

/// A value with its place.
#[derive(Clone)]
pub struct Placed<T>(pub T, pub At);

impl<T: Shape> Shape for Placed<T> {
    fn read(node: &Node, report: &mut Report) -> Option<Self> {
        T::read(node, report).map(|value| Self(value, node.at))
    }

    fn schema() -> Json {
        T::schema()
    }
}

impl<T: Shape> Shape for Vec<T> {
    fn read(node: &Node, report: &mut Report) -> Option<Self> {
        let Value::List(items) = &node.value else {
            return mismatch(
                node,
                "a list",
                "write [a, b], or start each item's line with `- `",
                report,
            );
        };
        Some(
            items
                .iter()
                .filter_map(|item| T::read(item, report))
                .collect(),
        )
    }

    fn schema() -> Json {
        json!({"type": "array", "items": T::schema()})
    }
}

/// A map with keys of the user's choosing, in their order.
pub struct Named<T>(pub Vec<(String, T)>);

impl<T: Shape> Shape for Named<T> {
    fn read(node: &Node, report: &mut Report) -> Option<Self> {
        let pairs = read_pairs(node, "a map", report)?.iter();
        Some(Self(
            pairs
                .filter_map(|pair| Some((pair.key.to_string(), T::read(&pair.node, report)?)))
                .collect(),
        ))
    }

    fn schema() -> Json {
        json!({"type": "object", "additionalProperties": T::schema()})
    }
}

impl Shape for Json {
    const TAKES_NULL: bool = true;

    fn read(node: &Node, report: &mut Report) -> Option<Self> {
        Some(match &node.value {
            Value::Null => Self::Null,
            Value::Scalar { text, plain: false } => (**text).into(),
            Value::Scalar { text, plain: true } => match (boolean(text), json_number(text)) {
                (Some(flag), _) => flag.into(),
                (_, Some(number)) => number.into(),
                _ => (**text).into(),
            },
            Value::List(_) => Self::Array(Vec::read(node, report)?),
            Value::Map(_) => Named::<Self>::read(node, report)?.0.into_iter().collect(),
        })
    }

    fn schema() -> Json {
        json!({})
    }
}

/// JSON's numbers, and YAML's `+1` and `.5`. Digits with a leading zero are an identifier, and stay text.
fn json_number(text: &str) -> Option<serde_json::Number> {
    let text = text.strip_prefix('+').unwrap_or(text);
    text.parse().ok().or_else(|| {
        let fraction = text.trim_start_matches('-').starts_with('.');
        serde_json::Number::from_f64(text.parse().ok().filter(|_| fraction)?)
    })
}
