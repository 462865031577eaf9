//! Makes text and JSON from providers and servers fit for a trace.

use std::borrow::Cow;

use evalfarm_model::trace::Raw;
use serde::Serialize;
use serde_json::value::RawValue;

use crate::Access;

const EXCERPT_CHARS: usize = 500;

pub fn text(text: String, access: &dyn Access) -> String {
    match access.redact(&text) {
        Cow::Borrowed(same) if same.len() == text.len() => text,
        changed => changed.into_owned(),
    }
}

/// The start of a foreign message, on one line. It is redacted first, as a cut could hide a secret from redaction.
pub fn excerpt(text: &str, access: &dyn Access) -> String {
    let text = access.redact(text);
    let mut chars = text
        .trim()
        .chars()
        .map(|c| if c.is_control() { ' ' } else { c });
    let mut excerpt: String = chars.by_ref().take(EXCERPT_CHARS).collect();
    excerpt.extend(chars.next().map(|_| '…'));
    excerpt
}

/// A body of unknown kind, as text. If it is JSON, its escapes hide no secret.
pub fn body(body: &[u8], access: &dyn Access) -> String {
    match serde_json::from_slice(body) {
        Ok(source) => json(source, access).get().to_owned(),
        Err(_) => access.redact(&String::from_utf8_lossy(body)).into_owned(),
    }
}

/// Takes the white space and the secrets out of valid JSON, and leaves all else as it was written.
///
/// Strings are redacted one by one and decoded, so an escape hides no secret and a marker breaks no syntax.
pub fn json(source: &RawValue, access: &dyn Access) -> Raw {
    let mut rest = source.get();
    let mut clean = String::with_capacity(rest.len());
    while let Some(first) = rest.bytes().next() {
        let (token, after) = rest.split_at(token_length(rest.as_bytes()));
        rest = after;
        let meaning = match first {
            b' ' | b'\t' | b'\r' | b'\n' => continue,
            b'"' if token.contains('\\') => {
                serde_json::from_str(token).map_or(Cow::Borrowed(token), Cow::Owned)
            }
            b'"' => Cow::Borrowed(&token[1..token.len() - 1]),
            b'0'..=b'9' => Cow::Borrowed(token),
            _ => {
                clean.push_str(token);
                continue;
            }
        };
        match access.redact(&meaning) {
            same if same == meaning => clean.push_str(token),
            changed => clean.push_str(raw(&changed).get()),
        }
    }
    if clean == source.get() {
        source.to_owned()
    } else {
        RawValue::from_string(clean).unwrap_or_default()
    }
}

fn token_length(json: &[u8]) -> usize {
    let is_numeric = |byte: &&u8| matches!(byte, b'0'..=b'9' | b'.' | b'e' | b'E' | b'+' | b'-');
    match json[0] {
        b'"' => {
            let mut end = 1;
            while json[end] != b'"' {
                end += if json[end] == b'\\' { 2 } else { 1 };
            }
            end + 1
        }
        b'0'..=b'9' | b'-' => json.iter().take_while(is_numeric).count(),
        _ => 1,
    }
}

/// For values whose maps have string keys, which cannot fail to serialise.
pub fn raw(value: &impl Serialize) -> Raw {
    serde_json::value::to_raw_value(value).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::Value;

    use super::*;
    use crate::testing::{Environment, any_json, seeded};

    fn cleaned(source: &str, secret: &str) -> String {
        let access = Environment(&[("SECRET", secret)]);
        json(serde_json::from_str(source).unwrap(), &access)
            .get()
            .to_owned()
    }

    #[test]
    fn escapes_hide_no_secret() {
        assert_eq!(
            cleaned(r#"{"a\/b": "x \u0061/b"}"#, "a/b"),
            r#"{"\"hidden\"":"x \"hidden\""}"#
        );
        assert_eq!(
            cleaned("[12345678, 1.50e3]", "12345678"),
            r#"["\"hidden\"",1.50e3]"#
        );
    }

    #[test]
    fn an_excerpt_never_shows_the_start_of_a_secret() {
        let text = format!("{}top-secret-value", "x".repeat(EXCERPT_CHARS - 5));
        assert!(!excerpt(&text, &Environment(&[("SECRET", "top-secret-value")])).contains("top-"));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn pretty_json_becomes_compact_json(value in any_json()) {
            prop_assert_eq!(cleaned(&format!("{value:#}"), "absent-secret"), value.to_string());
        }

        #[test]
        fn a_secret_goes_wherever_it_is(value in any_json(), secret in "key-[\"\\\\\n é]{1,4}-end") {
            let source = serde_json::json!([value, format!("is {secret}!")]);
            let clean: Value = serde_json::from_str(&cleaned(&source.to_string(), &secret)).unwrap();
            prop_assert_eq!(clean, serde_json::json!([value, "is \"hidden\"!"]));
        }
    }
}
