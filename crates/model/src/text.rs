//! Making text from models, tools and users safe to store and show.

use std::borrow::Cow;

/// Whether a character could move a terminal's cursor, reorder a line, or be refused by XML or Postgres.
fn is_unsafe(c: char) -> bool {
    (c.is_control() && c != '\n' && c != '\t')
        || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
}

/// Writes control characters, other than newline and tab, as visible escapes.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(is_unsafe) {
        return Cow::Borrowed(text);
    }
    let mut shown = String::with_capacity(text.len());
    for c in text.replace("\r\n", "\n").chars() {
        if is_unsafe(c) {
            shown.extend(c.escape_default())
        } else {
            shown.push(c)
        }
    }
    Cow::Owned(shown)
}

/// Printable text on one line, cut to about `max_chars`.
pub fn excerpt(text: &str, max_chars: usize) -> String {
    let end = text
        .char_indices()
        .nth(max_chars)
        .map_or(text.len(), |(at, _)| at);
    let mut line = printable(&text[..end]).replace(['\n', '\t'], " ");
    if end < text.len() {
        line.push('…');
    }
    line
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_become_visible() {
        assert_eq!(
            printable("a\0b\x1b[2Jc\r\nd\te"),
            "a\\u{0}b\\u{1b}[2Jc\nd\te"
        );
    }

    #[test]
    fn an_excerpt_is_one_line_and_ends_between_characters() {
        assert_eq!(excerpt("é\nàü", 3), "é à…");
        assert_eq!(excerpt("short", 5), "short");
    }
}
