//! Characters that a reader takes for one another.

use std::borrow::Cow;

use icu_normalizer::ComposingNormalizerBorrowed;

pub const ELLIPSIS: char = '…';

/// Each group begins with its plain form.
const GROUPS: [&str; 4] = [
    "'‘’‚‛ʼ′‹›",
    "\"“”„‟″«»",
    "-‐‑‒–—―−",
    " \u{A0}\u{2002}\u{2003}\u{2007}\u{2009}\u{200A}\u{202F}",
];

/// The soft hyphen, the zero-width space, the word joiner and the byte order mark.
const INVISIBLE: [char; 4] = ['\u{AD}', '\u{200B}', '\u{2060}', '\u{FEFF}'];

/// All the forms of `c`, if it has several.
pub fn forms_of(c: char) -> Option<&'static str> {
    GROUPS.into_iter().find(|group| group.contains(c))
}

pub fn is_typographic(c: char) -> bool {
    !c.is_ascii() && (c == ELLIPSIS || INVISIBLE.contains(&c) || forms_of(c).is_some())
}

/// A value such as `—` has nothing but its punctuation to look for, so it means that very form.
pub fn is_about_typography(value: &str) -> bool {
    value.contains(is_typographic)
        && !value.contains(|c: char| c.is_alphanumeric() && !is_typographic(c))
}

/// With each accent encoded in one way.
pub fn composed(text: &str) -> Cow<'_, str> {
    ComposingNormalizerBorrowed::new_nfc().normalize(text)
}

/// With plain quotes, dashes, dots and spaces.
pub fn plain(text: &str) -> Cow<'_, str> {
    if text.is_ascii() {
        return Cow::Borrowed(text);
    }
    let mut plain = String::with_capacity(text.len());
    for c in text.chars().filter(|c| !INVISIBLE.contains(c)) {
        match c {
            ELLIPSIS => plain.push_str("..."),
            _ if c.is_ascii() => plain.push(c),
            _ => plain.push(
                forms_of(c)
                    .and_then(|forms| forms.chars().next())
                    .unwrap_or(c),
            ),
        }
    }
    Cow::Owned(plain)
}

/// As a reader sees `I **cannot** help` and `get\_order`. `None` when there is no such markup.
pub fn without_markdown(text: &str) -> Option<String> {
    let has_bold = text.matches("**").nth(1).is_some();
    (has_bold || text.contains(r"\_")).then(|| text.replace("**", "").replace(r"\_", "_"))
}
