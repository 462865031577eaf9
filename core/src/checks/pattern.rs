//! Regexes in JavaScript's syntax, compiled cheaply and run within limits.

mod translate;

use std::ops::Range;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use quick_cache::sync::Cache;

use self::translate::{Dialect, translate};

const MAX_CHARS: usize = 10_000;
const MAX_PROGRAM_BYTES: usize = 1 << 20;
const MAX_BACKTRACKS: usize = 1_000_000;
const MAX_SEARCH_TIME: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum PatternError {
    #[error("it is over the limit of {MAX_CHARS} characters")]
    TooLong,
    #[error("{0}")]
    Invalid(String),
    #[error("it went over its backtracking budget; remove nested repeats, or anchor its lookaround with ^")]
    OverBudget,
}

pub enum Pattern {
    /// Compiles in microseconds, and searches in time linear in the text.
    Linear(regex_lite::Regex),
    /// For lookaround, backreferences, and ignoring case beyond ASCII.
    Backtracking(Box<fancy_regex::Regex>),
}

impl Pattern {
    pub fn cached(source: &str, case_sensitive: bool) -> Result<Arc<Self>, PatternError> {
        static CACHE: LazyLock<Cache<(String, bool), Arc<Pattern>>> = LazyLock::new(|| Cache::new(256));
        CACHE.get_or_insert_with(&(source.to_owned(), case_sensitive), || {
            Self::compile(source, case_sensitive).map(Arc::new)
        })
    }

    fn compile(source: &str, case_sensitive: bool) -> Result<Self, PatternError> {
        if source.chars().nth(MAX_CHARS).is_some() {
            return Err(PatternError::TooLong);
        }
        if let Some(linear) = Self::linear(source, case_sensitive)? {
            return Ok(linear);
        }
        fancy_regex::RegexBuilder::new(&translate(source, Dialect::Backtracking)?.text)
            .case_insensitive(!case_sensitive)
            .backtrack_limit(MAX_BACKTRACKS)
            .delegate_size_limit(MAX_PROGRAM_BYTES)
            .allow_input_assertion_overrides(true)
            .build()
            .map(|regex| Self::Backtracking(Box::new(regex)))
            .map_err(|error| match error {
                // Its position would be in the translation, which the user never sees.
                fancy_regex::Error::ParseError(_, reason) => PatternError::Invalid(reason.to_string()),
                other => PatternError::Invalid(other.to_string()),
            })
    }

    fn linear(source: &str, case_sensitive: bool) -> Result<Option<Self>, PatternError> {
        let translation = translate(source, Dialect::Linear)?;
        if translation.needs_backtracking || (translation.cased_beyond_ascii && !case_sensitive) {
            return Ok(None);
        }
        regex_lite::RegexBuilder::new(&translation.text)
            .case_insensitive(!case_sensitive)
            .size_limit(MAX_PROGRAM_BYTES)
            .build()
            .map(|regex| Some(Self::Linear(regex)))
            .map_err(|error| PatternError::Invalid(error.to_string()))
    }

    pub fn find(&self, text: &str) -> Result<Option<Range<usize>>, PatternError> {
        Ok(match self {
            Self::Linear(regex) => regex.find(text).map(|found| found.range()),
            Self::Backtracking(regex) => search(regex, text)?.and_then(|groups| groups.get(0)).map(|all| all.range()),
        })
    }

    /// The group named `value`, else group 1, else the whole match.
    pub fn capture<'t>(&self, text: &'t str) -> Result<Option<&'t str>, PatternError> {
        Ok(match self {
            Self::Linear(regex) => regex
                .captures(text)
                .and_then(|groups| groups.name("value").or(groups.get(1)).or(groups.get(0)))
                .map(|found| found.as_str()),
            Self::Backtracking(regex) => search(regex, text)?
                .and_then(|groups| groups.name("value").or(groups.get(1)).or(groups.get(0)))
                .map(|found| found.as_str()),
        })
    }
}

/// Tries one start at a time, because the engine counts steps but not what a lookahead reads in one step.
fn search<'t>(
    regex: &fancy_regex::Regex,
    text: &'t str,
) -> Result<Option<fancy_regex::Captures<'t, str>>, PatternError> {
    let (mut spent, mut last) = (Duration::ZERO, Instant::now());
    for start in (0..=text.len()).filter(|&start| text.is_char_boundary(start)) {
        let input = fancy_regex::RegexInput::new(text).from_pos(start).anchored(true);
        if let Some(groups) = regex.captures_input(input).map_err(|_| PatternError::OverBudget)? {
            return Ok(Some(groups));
        }
        // One long gap is a suspended process, which must not fail a check.
        let now = Instant::now();
        spent += (now - last).min(MAX_SEARCH_TIME / 4);
        last = now;
        if spent > MAX_SEARCH_TIME {
            return Err(PatternError::OverBudget);
        }
    }
    Ok(None)
}

const SPECIAL: &str = r"\^$.|?*+()[]{}";

pub fn verify(source: &str) -> Result<(), PatternError> {
    // Most patterns, and most that a dataset fills, are little more than text, which is always valid.
    let mut chars = source.chars();
    let mut plain = source.len() <= MAX_CHARS;
    while plain && let Some(c) = chars.next() {
        plain = match c {
            '\\' => chars.next().is_some_and(|next| next.is_ascii_punctuation() || "bdsw".contains(next)),
            _ => ".^$|".contains(c) || !SPECIAL.contains(c),
        };
    }
    if plain { Ok(()) } else { Pattern::cached(source, true).map(drop) }
}

pub fn escape(text: &str, out: &mut String) {
    for c in text.chars() {
        if SPECIAL.contains(c) || c == '-' {
            out.push('\\');
        }
        out.push(c);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn matches(source: &str, text: &str) -> bool {
        Pattern::compile(source, false).unwrap().find(text).unwrap().is_some()
    }

    #[test]
    fn both_engines_follow_javascript() {
        for (source, text, expected) in [
            (r"^\d$", "٣", false),
            (r"\w", "é", false),
            (r"\W", "ks", false),
            (r"caf\b", "café", true),
            (r"5\skg", "5\u{202f}kg", true),
            (r"^[\s\S]+$", "a\nb", true),
            (r"^[^]$", "\n", true),
            (r"a[]", "a", false),
            (r"^[\w-.]+$", "a-b.c", true),
            (r"^[a&&b[]+$", "&[", true),
            (r#"{"a": \d{2}}"#, r#"{"a": 12}"#, true),
            (r"\<b\>\/", "<b>/", true),
            (r"\u00e9\x41", "Éa", true),
            (r"\uD83D\uDE00", "😀", true),
            ("ÉTÉ", "été", true),
            ("a.b", "a\rb", false),
            ("(?s)a.b", "a\nb", true),
            ("(?m)^b$", "a\nb\nc", true),
            ("^b", "a\nb", false),
            (r"(?<=\$)\d+(?!\d*%)", "cost $40", true),
            (r"(?<w>ab)\k<w>\1", "ababab", true),
            (r"\p{Lu}", "Ж", true),
        ] {
            assert_eq!(matches(source, text), expected, "{source}");
            assert_eq!(matches(&format!("{source}(?=)"), text), expected, "{source} when backtracking");
        }
    }

    #[test]
    fn bad_and_oversized_patterns_are_refused() {
        for source in ["(a", "a)", "[a", "*a", "[z-a]", "a\\", r"\Aa", r"(a)\2", "(a{1000}){1000}", &"a".repeat(10_001)]
        {
            assert!(verify(source).is_err(), "{source}");
        }
    }

    #[test]
    fn runaway_backtracking_is_an_error() {
        let pattern = Pattern::compile(r"^(a|aa|(?=a)a)+\1b", true).unwrap();
        assert_eq!(pattern.find(&"a".repeat(60)), Err(PatternError::OverBudget));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn escaped_text_matches_itself(text in "[ -~é\n]{1,20}") {
            let mut source = String::from("^");
            escape(&text, &mut source);
            source.push('$');
            prop_assert!(matches(&source, &text));
        }

        #[test]
        fn what_verifies_also_compiles(source in r"[abdé1,\\^$.|?*+()\[\]{}-]{1,8}") {
            prop_assert_eq!(verify(&source).is_ok(), Pattern::compile(&source, true).is_ok());
        }
    }
}
