//! JSON inside a text, written so that it no longer matters how its strings were escaped.
//!
//! The JSON may stand in prose or a fence, be cut short, or be one of several values, so it is found by its tokens and
//! not by a parser. Everything outside its strings stays as it was written.

use std::borrow::Cow;
use std::ops::Range;

/// How deep JSON is followed into the strings of other JSON.
const MAX_NESTED_TEXTS: usize = 3;
/// Python writes the last two.
const WORDS: [&str; 5] = ["true", "false", "null", "NaN", "Infinity"];

#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    /// Only what JSON must escape is escaped: quotes, backslashes and control characters.
    Canonical,
    /// Nothing is escaped.
    Decoded,
    /// Decoded, with a space for each line break in a string.
    Flattened,
    /// Decoded, with a space after each comma between values, so that `[1,250]` holds two numbers.
    Spaced,
}

pub fn rewrite(text: &str, form: Form) -> Cow<'_, str> {
    rewrite_nested(text, form, MAX_NESTED_TEXTS)
}

/// The stretches of a text that are JSON.
pub fn spans(text: &str) -> impl Iterator<Item = Range<usize>> {
    let is_one_string = text.starts_with('"')
        && string_at(text).is_some_and(|inside| inside.len() + 2 == text.len());
    let mut from = if is_one_string { text.len() } else { 0 };
    let containers = std::iter::from_fn(move || {
        loop {
            let start = from + text[from..].find(['{', '['])?;
            let container = Container::at(&text[start..]);
            from = start + container.length;
            let is_link = text[from..].starts_with('(');
            // Braces without a string in them are no object, but LaTeX's `\boxed{1,250}`.
            let is_list = container.is_closed && !is_link && text[start..].starts_with('[');
            if container.has_string || is_list {
                return Some(start..from);
            }
        }
    });
    is_one_string
        .then_some(0..text.len())
        .into_iter()
        .chain(containers)
}

/// A piece of JSON, such as a check's value, with the escapes of [`Form::Canonical`].
pub fn with_canonical_escapes(piece: &str) -> String {
    replace_escapes(piece, |c, out| {
        push_escaped(c.encode_utf8(&mut [0; 4]), out)
    })
}

/// An object or a list, for as long as it consists of JSON's tokens.
struct Container {
    length: usize,
    has_string: bool,
    is_closed: bool,
}

impl Container {
    fn at(text: &str) -> Self {
        let mut container = Self {
            length: 0,
            has_string: false,
            is_closed: false,
        };
        let mut depth = 0_usize;
        while !container.is_closed {
            let rest = &text[container.length..];
            container.length += match rest.as_bytes().first() {
                Some(b'{' | b'[') => {
                    depth += 1;
                    1
                }
                Some(b'}' | b']') => {
                    depth -= 1;
                    container.is_closed = depth == 0;
                    1
                }
                Some(b'"') => {
                    container.has_string = true;
                    string_at(rest).map_or_else(|| line_length(rest), |inside| inside.len() + 2)
                }
                Some(byte) if byte.is_ascii_digit() || b",:+-.eE \t\r\n".contains(byte) => 1,
                _ => match WORDS.iter().find(|word| rest.starts_with(**word)) {
                    Some(word) => word.len(),
                    None => break,
                },
            };
        }
        container
    }
}

fn line_length(text: &str) -> usize {
    text.find('\n').unwrap_or(text.len())
}

/// What stands between the quote that opens `text` and the one that closes it on the same line.
fn string_at(text: &str) -> Option<&str> {
    let mut is_escaped = false;
    for (index, byte) in text.bytes().enumerate().skip(1) {
        match byte {
            b'\n' => return None,
            b'"' if !is_escaped => return Some(&text[1..index]),
            _ => is_escaped = byte == b'\\' && !is_escaped,
        }
    }
    None
}

fn rewrite_nested(text: &str, form: Form, levels_left: usize) -> Cow<'_, str> {
    let may_change = text.contains('\\') || (form == Form::Spaced && text.contains('['));
    if !may_change || levels_left == 0 {
        return Cow::Borrowed(text);
    }
    let mut out = String::with_capacity(text.len());
    let mut done = 0;
    for span in spans(text) {
        out.push_str(&text[done..span.start]);
        done = span.end;
        rewrite_span(&text[span], form, levels_left, &mut out);
    }
    out.push_str(&text[done..]);
    Cow::Owned(out)
}

fn rewrite_span(mut json: &str, form: Form, levels_left: usize, out: &mut String) {
    loop {
        let (between, rest) = json.split_at(json.find('"').unwrap_or(json.len()));
        match form {
            Form::Spaced => out.push_str(&between.replace(',', ", ")),
            _ => out.push_str(between),
        }
        if rest.is_empty() {
            return;
        }
        let closed = string_at(rest);
        let written = closed.unwrap_or_else(|| &rest[1..line_length(rest)]);
        let closing = if closed.is_some() { "\"" } else { "" };
        let value = replace_escapes(written, |c, value| value.push(c));
        let value = rewrite_nested(&value, form, levels_left - 1);
        out.push('"');
        match form {
            Form::Canonical => push_escaped(&value, out),
            Form::Flattened => {
                out.push_str(&value.replace(['\n', '\r', '\u{2028}', '\u{2029}'], " "))
            }
            Form::Decoded | Form::Spaced => out.push_str(&value),
        }
        out.push_str(closing);
        json = &rest[1 + written.len() + closing.len()..];
    }
}

fn push_escaped(value: &str, out: &mut String) {
    let quoted = serde_json::to_string(value).expect("any text is a JSON string");
    out.push_str(&quoted[1..quoted.len() - 1]);
}

/// Hands the character of each escape to `write`. A backslash that begins no escape stays.
fn replace_escapes(mut text: &str, write: impl Fn(char, &mut String)) -> String {
    let mut out = String::with_capacity(text.len());
    while let Some(start) = text.find('\\') {
        out.push_str(&text[..start]);
        text = &text[start..];
        match escape_at(text) {
            Some((c, length)) => {
                write(c, &mut out);
                text = &text[length..];
            }
            None => {
                out.push('\\');
                text = &text[1..];
            }
        }
    }
    out + text
}

/// The character that the escape at the start of `text` stands for, and the escape's length.
fn escape_at(text: &str) -> Option<(char, usize)> {
    const UNIT_LENGTH: usize = r"\u0000".len();
    let unit_at = |start: usize| {
        let digits = text.get(start..start + UNIT_LENGTH)?.strip_prefix(r"\u")?;
        u16::from_str_radix(digits, 16).ok()
    };
    let c = match *text.as_bytes().get(1)? {
        b'u' => {
            let units = [unit_at(0)?].into_iter().chain(unit_at(UNIT_LENGTH));
            let c = char::decode_utf16(units).next()?.ok()?;
            return Some((c, c.len_utf16() * UNIT_LENGTH));
        }
        b'n' => '\n',
        b'r' => '\r',
        b't' => '\t',
        b'b' => '\x08',
        b'f' => '\x0C',
        same @ (b'"' | b'\\' | b'/') => same.into(),
        _ => return None,
    };
    Some((c, 2))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn json_is_decoded_wherever_it_stands_and_other_text_is_left_alone() {
        for (text, decoded) in [
            (r#""Z\u00fcrich""#, r#""Zürich""#),
            (
                r#"Found: {"a": NaN, "b": "\ud83d\ude00\/"} in C:\new"#,
                r#"Found: {"a": NaN, "b": "😀/"} in C:\new"#,
            ),
            (
                "{\"a\": \"\\u00e9\"}\n[\"cut \\u00e9",
                "{\"a\": \"é\"}\n[\"cut é",
            ),
            (
                r#"{"result": "{\"a\": \"\\u00e9\"}"}"#,
                r#"{"result": "{"a": "é"}"}"#,
            ),
            (
                r#"Open "C:\new\table" [see \u00e9]"#,
                r#"Open "C:\new\table" [see \u00e9]"#,
            ),
            (r#"["\ud83d \q"]"#, r#"["\ud83d \q"]"#),
        ] {
            assert_eq!(rewrite(text, Form::Decoded), decoded);
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_text_can_be_rewritten(text in r#"(\\u00e9|\\ud83d|[\[\]{}",\\né1\n ]){0,16}"#) {
            for form in [Form::Canonical, Form::Decoded, Form::Flattened] {
                let rewritten = rewrite(&text, form);
                prop_assert!(text.contains('\\') || rewritten == text);
            }
            prop_assert!(spans(&text).all(|span| text.get(span).is_some()));
        }
    }
}
