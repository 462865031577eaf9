//! Keeping secret values out of everything that servers and models say.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::VecDeque;

use aho_corasick::{AhoCorasick, Match, MatchKind};
use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use evalfarm_model::masking::{MARKER, Secret};
use parking_lot::RwLock;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

/// Base64 of a shorter value would match in unrelated data.
const MIN_CHARS_IN_BASE64: usize = 7;
/// Access tokens keep coming, and the oldest have long expired.
const MAX_TOKENS: usize = 64;

tokio::task_local! {
    /// The secrets that have been masked in the current job.
    pub static MASKED: RefCell<Vec<Secret>>;
}

#[derive(Default)]
pub struct Redactor(RwLock<Known>);

#[derive(Default)]
struct Known {
    secrets: Vec<Secret>,
    tokens: VecDeque<Secret>,
    finder: Option<AhoCorasick>,
    /// One for each of the finder's patterns.
    patterns: Vec<Pattern>,
}

struct Pattern {
    secret: Secret,
    /// It counts only where it is not part of a longer word.
    is_whole_word: bool,
}

impl Known {
    fn rebuild(&mut self) {
        let mut texts = Vec::new();
        self.patterns.clear();
        for secret in self.secrets.iter().chain(&self.tokens) {
            let plain = spellings(&secret.value).map(|text| (text, secret.is_only_masked_whole()));
            let encoded = in_base64(&secret.value)
                .into_iter()
                .filter(|_| secret.value.len() >= MIN_CHARS_IN_BASE64);
            for (text, is_whole_word) in plain.into_iter().chain(encoded.map(|text| (text, false)))
            {
                texts.push(text);
                self.patterns.push(Pattern {
                    secret: secret.clone(),
                    is_whole_word,
                });
            }
        }
        let finder = AhoCorasick::builder()
            .match_kind(MatchKind::LeftmostLongest)
            .build(texts);
        self.finder = Some(finder.expect("secrets are far below the library's limits"));
    }
}

/// An escape before it, such as `%20` or `\n`, ends a word too.
fn is_whole_word(text: &str, found: &Match) -> bool {
    let before = &text.as_bytes()[..found.start()];
    let follows_escape = matches!(before, [.., b'%', _, _] | [.., b'\\', _]);
    let starts_word = follows_escape || !before.last().is_some_and(u8::is_ascii_alphanumeric);
    starts_word
        && !text
            .as_bytes()
            .get(found.end())
            .is_some_and(u8::is_ascii_alphanumeric)
}

/// A secret as it looks when a server echoes it plainly, in JSON, in Python's `repr` or in a URL.
fn spellings(secret: &str) -> [String; 6] {
    let quoted = serde_json::Value::from(secret).to_string();
    let in_json = &quoted[1..quoted.len() - 1];
    [
        secret.to_owned(),
        in_json.to_owned(),
        in_json.replace('/', "\\/"),
        in_json.replace("\\\"", "\"").replace('\'', "\\'"),
        url::form_urlencoded::byte_serialize(secret.as_bytes()).collect(),
        utf8_percent_encode(secret, NON_ALPHANUMERIC).to_string(),
    ]
}

/// Inside a longer text, such as `user:secret`, it may start at any of three places in a group of base64.
/// The letters at its edges, which also depend on its neighbours, are left out.
fn in_base64(secret: &str) -> Vec<String> {
    let spell = |before: usize| {
        let letters = STANDARD_NO_PAD.encode([&[0; 2][..before], secret.as_bytes()].concat());
        let own = &letters[(before * 8).div_ceil(6)..(before + secret.len()) * 8 / 6];
        [own.to_owned(), own.replace('+', "-").replace('/', "_")]
    };
    (0..3).flat_map(spell).collect()
}

impl Redactor {
    pub fn hide(&self, secret: Secret) {
        let is_known = |known: &Known| {
            known
                .secrets
                .iter()
                .any(|known| known.value == secret.value)
        };
        if !is_known(&self.0.read()) {
            let mut known = self.0.write();
            known.secrets.push(secret);
            known.rebuild();
        }
    }

    pub fn hide_token(&self, token: Secret) {
        let mut known = self.0.write();
        if !known.tokens.contains(&token) {
            known.tokens.truncate(MAX_TOKENS - 1);
            known.tokens.push_front(token);
            known.rebuild();
        }
    }

    pub fn redact<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let known = self.0.read();
        let mut redacted = String::new();
        let mut done = 0;
        for found in known
            .finder
            .iter()
            .flat_map(|finder| finder.find_iter(text))
        {
            let Pattern {
                secret,
                is_whole_word: must_be_whole,
            } = &known.patterns[found.pattern()];
            if !must_be_whole || is_whole_word(text, &found) {
                redacted.extend([&text[done..found.start()], MARKER]);
                done = found.end();
                note_masked(secret);
            }
        }
        if done == 0 {
            text.into()
        } else {
            (redacted + &text[done..]).into()
        }
    }
}

/// Outside a job there is no verdict that it could matter to.
fn note_masked(secret: &Secret) {
    _ = MASKED.try_with(|masked| {
        let mut masked = masked.borrow_mut();
        if !masked.contains(secret) {
            masked.push(secret.clone());
        }
    });
}

#[cfg(test)]
mod tests {
    use evalfarm_model::masking::Evidence;

    use super::*;

    fn hiding(value: &str) -> Redactor {
        let redactor = Redactor::default();
        redactor.hide(Secret::new("SECRET", value, Evidence::Certain).unwrap());
        redactor
    }

    #[test]
    fn a_secret_is_hidden_in_each_usual_spelling() {
        let redactor = hiding("s3/cr\"et+value");
        let echoed = r#"s3/cr"et+value s3/cr\"et+value s3\/cr\"et+value s3%2Fcr%22et%2Bvalue end"#;
        assert_eq!(
            redactor.redact(echoed),
            format!("{}end", "[redacted] ".repeat(4))
        );
        for before in ["", "a", "ab", "Bearer "] {
            let encoded = STANDARD_NO_PAD.encode(format!("{before}s3/cr\"et+value!"));
            assert!(
                redactor.redact(&encoded).replace(MARKER, "").len() <= before.len() * 4 / 3 + 4,
                "{before}"
            );
        }
    }

    #[test]
    fn a_plain_word_is_hidden_only_where_it_stands_alone() {
        let redactor = hiding("postgres");
        assert_eq!(
            redactor.redact("postgresql, a:postgres@b, x%20postgres"),
            "postgresql, a:[redacted]@b, x%20[redacted]"
        );
    }
}
