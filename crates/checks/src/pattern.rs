//! Regexes in JavaScript's syntax, compiled cheaply and run within limits.

mod starts;
mod translate;

use std::ops::Range;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use fancy_regex::Expr;
use quick_cache::sync::Cache;

use self::starts::{Starts, is_anchored};
use self::translate::{Dialect, translate};
use super::typography;

const MAX_CHARS: usize = 10_000;
/// A longer pattern can be slow even in the linear engine.
const MAX_QUICK_BYTES: usize = 200;
const MAX_PROGRAM_BYTES: usize = 1 << 20;
const MAX_BACKTRACKS: usize = 1_000_000;
const MAX_SEARCH_TIME: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum PatternError {
    #[error("it is over the limit of {MAX_CHARS} characters")]
    TooLong,
    #[error("{0}")]
    Invalid(String),
    #[error(
        "the regex went over its backtracking budget; remove nested repeats, or anchor its lookaround with ^"
    )]
    OverBudget,
}

pub enum Pattern {
    /// Compiles in microseconds, and searches in time linear in the text.
    Linear(regex_lite::Regex),
    /// For lookaround, backreferences, and ignoring case beyond ASCII.
    Backtracking(Box<Backtracking>),
}

pub struct Backtracking {
    regex: fancy_regex::Regex,
    /// `None` without lookaround and backreferences, where the engine's own search is linear.
    starts: Option<Starts>,
    demands_absence: bool,
}

impl Pattern {
    pub fn cached(source: &str, case_sensitive: bool) -> Result<Arc<Self>, PatternError> {
        static CACHE: LazyLock<Cache<(String, bool), Arc<Pattern>>> =
            LazyLock::new(|| Cache::new(256));
        CACHE.get_or_insert_with(&(source.to_owned(), case_sensitive), || {
            Self::compile(source, case_sensitive).map(Arc::new)
        })
    }

    fn compile(source: &str, case_sensitive: bool) -> Result<Self, PatternError> {
        if source.chars().nth(MAX_CHARS).is_some() {
            return Err(PatternError::TooLong);
        }
        let source = &*absent_from_all_lines(&typography::composed(source));
        if let Some(linear) = Self::linear(source, case_sensitive)? {
            return Ok(linear);
        }
        let translation = translate(source, Dialect::Backtracking)?;
        let invalid = |error| match error {
            // Its position would be in the translation, which the user never sees.
            fancy_regex::Error::ParseError(_, reason) => PatternError::Invalid(reason.to_string()),
            other => PatternError::Invalid(other.to_string()),
        };
        let regex = fancy_regex::RegexBuilder::new(&translation.text)
            .case_insensitive(!case_sensitive)
            .crlf(true)
            .backtrack_limit(MAX_BACKTRACKS)
            .delegate_size_limit(MAX_PROGRAM_BYTES)
            .allow_input_assertion_overrides(true)
            .build()
            .map_err(invalid)?;
        let expr = Expr::parse_tree(&translation.text).map_err(invalid)?.expr;
        let backtracks = expr.has_descendant_or_self(|part| {
            matches!(part, Expr::LookAround(..) | Expr::Backref { .. })
        });
        Ok(Self::Backtracking(Box::new(Backtracking {
            regex,
            starts: backtracks.then(|| Starts::of(&expr)),
            demands_absence: translation.has_negative_lookahead && is_anchored(&expr),
        })))
    }

    /// Whether it is like `^(?!.*word)`, which matches where something is not in the text.
    pub fn demands_absence(&self) -> bool {
        matches!(self, Self::Backtracking(pattern) if pattern.demands_absence)
    }

    fn linear(source: &str, case_sensitive: bool) -> Result<Option<Self>, PatternError> {
        let translation = translate(source, Dialect::Linear)?;
        if translation.needs_backtracking || (translation.cased_beyond_ascii && !case_sensitive) {
            return Ok(None);
        }
        regex_lite::RegexBuilder::new(&translation.text)
            .case_insensitive(!case_sensitive)
            .crlf(true)
            .size_limit(MAX_PROGRAM_BYTES)
            .build()
            .map(|regex| Some(Self::Linear(regex)))
            .map_err(|error| PatternError::Invalid(error.to_string()))
    }

    pub fn find(&self, text: &str) -> Result<Option<Range<usize>>, PatternError> {
        Ok(match self {
            Self::Linear(regex) => regex.find(text).map(|found| found.range()),
            Self::Backtracking(pattern) => search(pattern, text)?
                .and_then(|groups| groups.get(0))
                .map(|all| all.range()),
        })
    }

    /// The group named `value`, else group 1, else the whole match.
    pub fn capture<'t>(&self, text: &'t str) -> Result<Option<&'t str>, PatternError> {
        Ok(match self {
            Self::Linear(regex) => regex
                .captures(text)
                .and_then(|groups| groups.name("value").or(groups.get(1)).or(groups.get(0)))
                .map(|found| found.as_str()),
            Self::Backtracking(pattern) => search(pattern, text)?
                .and_then(|groups| groups.name("value").or(groups.get(1)).or(groups.get(0)))
                .map(|found| found.as_str()),
        })
    }
}

/// In JavaScript, `^(?!.*word)` sees only the first line, and so passes an answer that has the word in its second.
fn absent_from_all_lines(source: &str) -> String {
    let is_from_start = source
        .strip_prefix("(?i)")
        .unwrap_or(source)
        .starts_with('^');
    if is_from_start {
        source.replace("(?!.*", "(?![^]*")
    } else {
        source.to_owned()
    }
}

/// Tries one start at a time, because the engine counts steps but not what a lookahead reads in one step.
fn search<'t>(
    Backtracking { regex, starts, .. }: &Backtracking,
    text: &'t str,
) -> Result<Option<fancy_regex::Captures<'t, str>>, PatternError> {
    let Some(starts) = starts else {
        return regex.captures(text).map_err(|_| PatternError::OverBudget);
    };
    let mut spent = Duration::ZERO;
    let mut last = Instant::now();
    for start in starts.places(text) {
        if spent > MAX_SEARCH_TIME {
            return Err(PatternError::OverBudget);
        }
        let input = fancy_regex::RegexInput::new(text)
            .from_pos(start)
            .anchored(true);
        if let Some(groups) = regex
            .captures_input(input)
            .map_err(|_| PatternError::OverBudget)?
        {
            return Ok(Some(groups));
        }
        // One long gap is a suspended process, which must not fail a check.
        let now = Instant::now();
        spent += (now - last).min(MAX_SEARCH_TIME / 4);
        last = now;
    }
    Ok(None)
}

/// Whether compiling it, or searching a short text with it, may take more than a moment.
pub fn may_be_slow(source: &str) -> bool {
    // A count such as `{500}` multiplies the size of the program.
    let has_large_count = source.split('{').skip(1).any(|count| {
        let count = count.split('}').next().unwrap_or_default();
        count
            .split(',')
            .any(|bound| bound.parse::<u32>().is_ok_and(|bound| bound > 20))
    });
    source.len() > MAX_QUICK_BYTES
        || has_large_count
        || translate(source, Dialect::Linear)
            .is_ok_and(|linear| linear.needs_backtracking || linear.cased_beyond_ascii)
}

const SPECIAL: &str = r"\^$.|?*+()[]{}";

pub fn verify(source: &str) -> Result<(), PatternError> {
    // Most patterns, and most that a dataset fills, are little more than text, which is always valid.
    let mut chars = source.chars();
    let mut plain = source.len() <= MAX_CHARS;
    while plain && let Some(c) = chars.next() {
        plain = match c {
            '\\' => chars
                .next()
                .is_some_and(|next| next.is_ascii_punctuation() || "bdsw".contains(next)),
            _ => ".^$|".contains(c) || !SPECIAL.contains(c),
        };
    }
    if plain {
        Ok(())
    } else {
        Pattern::cached(source, true).map(drop)
    }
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
        Pattern::compile(source, false)
            .unwrap()
            .find(text)
            .unwrap()
            .is_some()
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
            ("(?m)^a$", "a\r\nb", true),
            (r"(?<=\$)\d+(?!\d*%)", "cost $40", true),
            (r"(?<w>ab)\k<w>\1", "ababab", true),
            (r"\p{Lu}", "Ж", true),
        ] {
            assert_eq!(matches(source, text), expected, "{source}");
            assert_eq!(
                matches(&format!("{source}(?=)"), text),
                expected,
                "{source} when backtracking"
            );
        }
    }

    #[test]
    fn bad_and_oversized_patterns_are_refused() {
        for source in [
            "(a",
            "a)",
            "[a",
            "*a",
            "[z-a]",
            "a\\",
            r"\Aa",
            r"(a)\2",
            "(a{1000}){1000}",
            &"a".repeat(10_001),
        ] {
            assert!(verify(source).is_err(), "{source}");
        }
    }

    #[test]
    fn runaway_backtracking_is_an_error() {
        let pattern = Pattern::compile(r"^(a|aa|(?=a)a)+\1b", true).unwrap();
        assert_eq!(pattern.find(&"a".repeat(60)), Err(PatternError::OverBudget));
    }

    fn starts(source: &str) -> Option<Starts> {
        match Pattern::compile(source, false).unwrap() {
            Pattern::Backtracking(pattern) => pattern.starts,
            Pattern::Linear(_) => None,
        }
    }

    #[test]
    fn a_search_begins_only_where_it_has_to() {
        for (source, expected) in [
            ("(?=.*total)(?=.*EUR)", Some(Starts::EachLine)),
            (r"(?i)(?=.*?\btotal\b)(?=.*EUR).+", Some(Starts::EachLine)),
            (r"(?=[\s\S]*a)(?=[\s\S]*b)", Some(Starts::TextStart)),
            ("(?s)(?=.*a)(?=.*b)", Some(Starts::TextStart)),
            ("^(?!.*a)", Some(Starts::TextStart)),
            ("(?=.*a)(?!.*b)", Some(Starts::Anywhere)),
            ("(?=.*a|b)", Some(Starts::Anywhere)),
            ("Zürich", None),
        ] {
            assert_eq!(starts(source), expected, "{source}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn skipping_starts_never_changes_a_match(
            source in r"\(\?=\.\*a\)(\(\?[=!](\.\*|\.\+|\[\^\]\*|\^)?[ab](\|b)?\)|\.\*|\^|\|b|b){0,3}",
            text in "[abc\n]{0,8}",
        ) {
            let pattern = Pattern::compile(&source, true).unwrap();
            let Pattern::Backtracking(everywhere) = &pattern else { unreachable!("it has a lookahead") };
            let expected = everywhere.regex.find(text.as_str()).unwrap().map(|found| found.range());
            prop_assert_eq!(pattern.find(&text).unwrap(), expected);
        }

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
