//! Telling a credential from an ordinary value. Masking a word such as `production` would change what the agent sees.

use super::names::{is_secret_name, words};

/// Up to this length, letters of one case read as a word, a stage or a region.
const MAX_PLAIN_CHARS: usize = 12;
/// A shorter word, such as `test`, stands in too much ordinary text.
const MIN_PLAIN_SECRET_CHARS: usize = 6;
const MIN_SECRET_CHARS: usize = 4;
/// With only its place to go by, a shorter value is too likely to be something else.
const MIN_POSSIBLE_SECRET_CHARS: usize = 6;
/// From this length on, a credential that is no plain word turns up nowhere by chance.
const MIN_UNIQUE_CHARS: usize = 12;

/// What a value's name and place say of it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Evidence {
    None,
    /// Any header, a part of a URL, or a name such as `PROJECT_KEY`.
    Possible,
    Certain,
}

impl Evidence {
    /// Of a variable, a header, an option or a query parameter.
    pub fn of_name(name: &str) -> Self {
        const KEYS_THAT_OPEN: [&str; 6] = [
            "api",
            "access",
            "private",
            "subscription",
            "license",
            "master",
        ];
        if !is_secret_name(name) {
            return Self::None;
        }
        let mut words = words(name);
        words.retain(|word| word != "key");
        let is_only_a_key = !is_secret_name(&words.join("_"))
            && !words.iter().any(|word| KEYS_THAT_OPEN.contains(&&**word));
        if is_only_a_key && !words.is_empty() {
            Self::Possible
        } else {
            Self::Certain
        }
    }
}

/// Not `Debug`, since it holds the value.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret {
    /// The variable, or the place in the eval file.
    pub name: String,
    pub value: String,
    evidence: Evidence,
}

fn is_plain(value: &str) -> bool {
    let is_word = |part: &str| {
        let has_one_case =
            !part.chars().skip(1).any(char::is_uppercase) || !part.chars().any(char::is_lowercase);
        part.chars().all(char::is_alphabetic) && has_one_case
    };
    let is_small_number =
        |part: &str| part.len() < 8 && part.bytes().all(|byte| byte.is_ascii_digit());
    let is_plain_part = |part: &str| part.len() <= 3 || is_word(part) || is_small_number(part);
    value.chars().count() <= MAX_PLAIN_CHARS && value.split(['-', '_', '.', ' ']).all(is_plain_part)
}

impl Secret {
    /// `None` for a value that is not to be masked.
    pub fn new(name: &str, value: &str, evidence: Evidence) -> Option<Self> {
        let min_chars = match (evidence, is_plain(value)) {
            (Evidence::None, _) | (Evidence::Possible, true) => return None,
            (Evidence::Possible, false) => MIN_POSSIBLE_SECRET_CHARS,
            (Evidence::Certain, true) => MIN_PLAIN_SECRET_CHARS,
            (Evidence::Certain, false) => MIN_SECRET_CHARS,
        };
        (value.len() >= min_chars).then(|| Self {
            name: name.to_owned(),
            value: value.to_owned(),
            evidence,
        })
    }

    /// Whether any text that holds it can only have it from whoever was sent it.
    pub fn is_unique(&self) -> bool {
        self.evidence == Evidence::Certain
            && self.value.len() >= MIN_UNIQUE_CHARS
            && !is_plain(&self.value)
    }

    /// Whether it could be a piece of a longer, harmless word.
    pub fn is_only_masked_whole(&self) -> bool {
        is_plain(&self.value) || self.value.len() < MIN_POSSIBLE_SECRET_CHARS
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn masked(name: &str, value: &str, place: Evidence) -> Option<bool> {
        Secret::new(name, value, Evidence::of_name(name).max(place))
            .map(|secret| secret.is_unique())
    }

    #[test]
    fn words_are_masked_only_where_they_surely_are_credentials_and_then_for_one_run() {
        assert_eq!(masked("STAGE", "production", Evidence::Possible), None);
        assert_eq!(masked("REGION", "eu-west-1", Evidence::Possible), None);
        assert_eq!(masked("JIRA_PROJECT_KEY", "PLATFORM", Evidence::None), None);
        assert_eq!(masked("DATA", "f81d4fae7dec11d0", Evidence::None), None);
        assert_eq!(masked("API_TOKEN", "test", Evidence::None), None);
        assert_eq!(
            masked("POSTGRES_PASSWORD", "postgres", Evidence::None),
            Some(false)
        );
        assert_eq!(
            masked("SHOP_API_KEY", "abcdefg", Evidence::None),
            Some(false)
        );
        assert_eq!(masked("ID", "k3J9xQ2", Evidence::Possible), Some(false));
        assert_eq!(
            masked("STRIPE_KEY", "f81d4fae7dec11d0", Evidence::None),
            Some(false)
        );
        assert_eq!(
            masked("SHOP_TOKEN", "f81d4fae7dec11d0", Evidence::None),
            Some(true)
        );
    }
}
