//! Comparing a text with a check's value or regex.

use super::json_text::{self, Form};
use super::pattern::{Pattern, PatternError};
use super::{Comparison, EXCERPT_CHARS, Finding, around, shown, tail, typography};

pub fn with_value(
    text: &str,
    comparison: Comparison,
    value: &str,
    case_sensitive: bool,
) -> Finding {
    let folding = Folding {
        case_sensitive,
        keeps_typography: typography::is_about_typography(value),
    };
    let decoded = json_text::rewrite(text, Form::Decoded);
    let mut finding = folding.look_for(&decoded, comparison, value);
    if !finding.passed
        && matches!(comparison, Comparison::Contains | Comparison::NotContains)
        && let Some(rendered) = typography::without_markdown(&decoded)
    {
        finding.passed = folding.look_for(&rendered, comparison, value).passed;
    }
    // A value with a backslash may be a piece of JSON, escapes and all.
    if !finding.passed && value.contains('\\') && json_text::spans(text).next().is_some() {
        let piece = json_text::with_canonical_escapes(value);
        finding = folding.look_for(
            &json_text::rewrite(text, Form::Canonical),
            comparison,
            &piece,
        );
    }
    Finding::new(
        finding.passed != (comparison == Comparison::NotContains),
        finding.actual,
    )
}

/// A regex may be written for the JSON, as `"q":"[^"]*"` is, or for the values in it, as `\bword` is.
pub fn with_regex(text: &str, source: &str, case_sensitive: bool) -> Result<Finding, PatternError> {
    let pattern = Pattern::cached(source, case_sensitive)?;
    let search = |text: &str| {
        let text = typography::composed(text);
        let found = pattern.find(&text)?;
        Ok(Finding::new(
            found.is_some(),
            around(&text, &text[..found.map_or(0, |range| range.start)]),
        ))
    };
    let json = json_text::rewrite(text, Form::Canonical);
    let of_json = search(&json)?;
    // What must be absent must be so from both forms. What must be present may be in either.
    let is_settled = of_json.passed != pattern.demands_absence();
    if is_settled || !json.contains('\\') {
        return Ok(of_json);
    }
    // A real line break would hide the rest of the text from `^(?!.*word)`.
    search(&json_text::rewrite(
        text,
        if pattern.demands_absence() {
            Form::Flattened
        } else {
            Form::Decoded
        },
    ))
}

struct Folding {
    case_sensitive: bool,
    keeps_typography: bool,
}

impl Folding {
    /// Removes the differences that the check is not about.
    fn fold(&self, text: &str) -> String {
        let composed = typography::composed(text);
        let text = if self.keeps_typography {
            composed.as_ref().into()
        } else {
            typography::plain(&composed)
        };
        match self.case_sensitive {
            true => text.into_owned(),
            false if text.is_ascii() => text.to_ascii_lowercase(),
            // These letters do not come back from their capitals as they were.
            false => text
                .to_lowercase()
                .replace('ς', "σ")
                .replace('ß', "ss")
                .replace("i\u{307}", "i"),
        }
    }

    /// Passes when the value is there, for `not_contains` too.
    fn look_for(&self, text: &str, comparison: Comparison, value: &str) -> Finding {
        let actual = self.fold(text);
        let expected = self.fold(value);
        match comparison {
            Comparison::StartsWith => {
                Finding::new(actual.starts_with(expected.trim_start()), shown(text))
            }
            Comparison::EndsWith => Finding::new(
                actual.ends_with(expected.trim_end()),
                shown(&tail(text, EXCERPT_CHARS)),
            ),
            Comparison::Equals => {
                let shared = actual
                    .bytes()
                    .zip(expected.trim().bytes())
                    .take_while(|(a, b)| a == b)
                    .count();
                Finding::new(
                    actual == expected.trim(),
                    around(text, &actual[..actual.floor_char_boundary(shared)]),
                )
            }
            _ => {
                let found = actual.find(&expected);
                Finding::new(found.is_some(), around(text, &actual[..found.unwrap_or(0)]))
            }
        }
    }
}
