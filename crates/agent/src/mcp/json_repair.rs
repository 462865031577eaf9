//! Makes JSON of what servers send in its place, so that one flawed character does not void a whole message.

/// The digits of a `\u` escape, with the `u`.
const UNIT_LENGTH: usize = 5;

/// Invalid UTF-8 and lone surrogates become U+FFFD. Control characters and stray backslashes in strings are escaped.
/// `NaN`, `Infinity` and numbers out of range become `null`. Valid JSON is otherwise left as it is.
pub fn repaired(json: &[u8]) -> String {
    let text = String::from_utf8_lossy(json);
    let mut rest = &*text;
    let mut repaired = String::with_capacity(rest.len());
    while let Some(first) = rest.chars().next() {
        if is_in_word(first) {
            rest = copy_word(rest, &mut repaired);
            continue;
        }
        repaired.push(first);
        rest = &rest[first.len_utf8()..];
        if first == '"' {
            rest = copy_string(rest, &mut repaired);
        }
    }
    repaired
}

fn is_in_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '+' | '-' | '.')
}

/// Like the functions below, it returns the text that follows what it has copied.
fn copy_word<'a>(text: &'a str, repaired: &mut String) -> &'a str {
    let end = text.find(|c| !is_in_word(c)).unwrap_or(text.len());
    let word = &text[..end];
    let is_out_of_range = word.parse::<f64>().is_ok_and(|number| !number.is_finite());
    repaired.push_str(if is_out_of_range { "null" } else { word });
    &text[end..]
}

/// `text` starts after the opening quote.
fn copy_string<'a>(mut text: &'a str, repaired: &mut String) -> &'a str {
    while let Some(c) = text.chars().next() {
        text = &text[c.len_utf8()..];
        match c {
            '\\' => text = copy_escape(text, repaired),
            '\0'..' ' => repaired.push_str(&format!("\\u{:04x}", u32::from(c))),
            _ => repaired.push(c),
        }
        if c == '"' {
            break;
        }
    }
    text
}

/// `text` starts after the backslash.
fn copy_escape<'a>(text: &'a str, repaired: &mut String) -> &'a str {
    let next_unit = || code_unit(text[UNIT_LENGTH..].strip_prefix('\\')?);
    let length = match code_unit(text) {
        Some(0xD800..0xDC00) if matches!(next_unit(), Some(0xDC00..0xE000)) => 2 * UNIT_LENGTH + 1,
        Some(0xD800..0xE000) => {
            repaired.push(char::REPLACEMENT_CHARACTER);
            return &text[UNIT_LENGTH..];
        }
        Some(_) => UNIT_LENGTH,
        None if text.starts_with(['"', '\\', '/', 'b', 'f', 'n', 'r', 't']) => 1,
        None => {
            repaired.push_str(r"\\");
            return text;
        }
    };
    repaired.push('\\');
    repaired.push_str(&text[..length]);
    &text[length..]
}

fn code_unit(text: &str) -> Option<u16> {
    let digits = text.get(..UNIT_LENGTH)?.strip_prefix('u')?;
    // `from_str_radix` would also take a sign.
    u16::from_str_radix(digits, 16)
        .ok()
        .filter(|_| !digits.starts_with('+'))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::{any_json, seeded};

    #[test]
    fn only_the_flaw_is_replaced() {
        let flawed =
            b"[\"\\ud83d\\ude00 \\ud83d \\ude00\", \"caf\xe9\t\x1b\", \"C:\\Users NaN\", NaN, -Infinity, 1e999, 2.5]";
        let expected = json!([
            "😀 \u{fffd} \u{fffd}",
            "caf\u{fffd}\t\u{1b}",
            r"C:\Users NaN",
            null,
            null,
            null,
            2.5
        ]);
        assert_eq!(repaired(flawed).parse::<Value>().unwrap(), expected);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn valid_json_is_unchanged(value in any_json()) {
            let json = format!("{value:#}");
            prop_assert_eq!(repaired(json.as_bytes()), json);
        }

        #[test]
        fn no_string_voids_what_follows_it(
            text in r"(\\u(d83d|de00|00e9|\+123|d8)?|\\|[a-c\x00\n\té]){0,12}",
            bytes in prop::collection::vec(0x80..=0xff_u8, 0..4),
        ) {
            let json = [b"[\"", text.as_bytes(), &bytes, b" \", 7]"].concat();
            prop_assert_eq!(&repaired(&json).parse::<Value>().unwrap()[1], 7);
        }
    }
}
