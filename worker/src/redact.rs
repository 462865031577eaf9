//! Keeping secret values out of everything that servers and models say.

use std::borrow::Cow;
use std::collections::{HashSet, VecDeque};

use aho_corasick::{AhoCorasick, MatchKind};
use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use evalfarm_core::load::is_secret_name;
use parking_lot::RwLock;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use url::Url;

const MARKER: &str = "[redacted]";
/// Shorter values occur in ordinary text, which hiding them would change.
const SHORTEST_SECRET: usize = 8;
/// Access tokens keep coming, and the oldest have long expired.
const MOST_TOKENS: usize = 64;

#[derive(Default)]
pub struct Redactor(RwLock<Known>);

#[derive(Default)]
struct Known {
    secrets: HashSet<String>,
    tokens: VecDeque<String>,
    finder: Option<AhoCorasick>,
}

impl Known {
    fn rebuild(&mut self) {
        let patterns = self.secrets.iter().chain(&self.tokens).flat_map(|secret| spellings(secret));
        let finder = AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(patterns);
        self.finder = Some(finder.expect("secrets are far below the library's limits"));
    }
}

/// A secret as it looks when a server echoes it plainly, in JSON, in a URL or in base64.
fn spellings(secret: &str) -> impl Iterator<Item = String> + use<> {
    let quoted = serde_json::Value::from(secret).to_string();
    let in_json = &quoted[1..quoted.len() - 1];
    [
        secret.to_owned(),
        in_json.to_owned(),
        in_json.replace('/', "\\/"),
        url::form_urlencoded::byte_serialize(secret.as_bytes()).collect(),
        utf8_percent_encode(secret, NON_ALPHANUMERIC).to_string(),
    ]
    .into_iter()
    .chain(in_base64(secret))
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
    pub fn hide(&self, secret: &str) {
        if secret.len() < SHORTEST_SECRET || self.0.read().secrets.contains(secret) {
            return;
        }
        let mut known = self.0.write();
        known.secrets.insert(secret.to_owned());
        // A variable may hold a whole header, `Bearer …`, of which a server echoes the token alone.
        known.secrets.extend(
            secret.split_once(' ').map(|(_, token)| token.to_owned()).filter(|token| token.len() >= SHORTEST_SECRET),
        );
        known.rebuild();
    }

    pub fn hide_token(&self, token: &str) {
        let mut known = self.0.write();
        if token.len() >= SHORTEST_SECRET && !known.tokens.iter().any(|known| known == token) {
            known.tokens.truncate(MOST_TOKENS - 1);
            known.tokens.push_front(token.to_owned());
            known.rebuild();
        }
    }

    /// Hides the password and the secret query values of `text`, if it is a URL.
    pub fn hide_inside_url(&self, text: &str) {
        let Ok(url) = Url::parse(text) else { return };
        let credential = url.password().unwrap_or(url.username());
        self.hide(credential);
        self.hide(&percent_decode_str(credential).decode_utf8_lossy());
        url.query_pairs().filter(|(name, _)| is_secret_name(name)).for_each(|(_, value)| self.hide(&value));
    }

    pub fn redact<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let known = self.0.read();
        let Some(finder) = known.finder.as_ref().filter(|finder| finder.is_match(text)) else { return text.into() };
        let mut redacted = String::with_capacity(text.len());
        finder.replace_all_with(text, &mut redacted, |_, _, redacted| {
            redacted.push_str(MARKER);
            true
        });
        redacted.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_hidden_in_each_usual_spelling() {
        let redactor = Redactor::default();
        redactor.hide("s3/cr\"et+value");
        let echoed = r#"s3/cr"et+value s3/cr\"et+value s3\/cr\"et+value s3%2Fcr%22et%2Bvalue end"#;
        assert_eq!(redactor.redact(echoed), format!("{}end", "[redacted] ".repeat(4)));
        for before in ["", "a", "ab", "Bearer "] {
            let encoded = STANDARD_NO_PAD.encode(format!("{before}s3/cr\"et+value!"));
            assert!(redactor.redact(&encoded).replace(MARKER, "").len() <= before.len() * 4 / 3 + 4, "{before}");
        }
    }

    #[test]
    fn only_the_secret_parts_of_a_url_are_hidden() {
        let redactor = Redactor::default();
        let url = "postgres://reader:long%20password@database.example/catalogue?api_key=0123456789&stage=production";
        redactor.hide_inside_url(url);
        redactor.hide("1");
        assert_eq!(
            redactor.redact(url),
            "postgres://reader:[redacted]@database.example/catalogue?api_key=[redacted]&stage=production"
        );
    }
}
