//! `WWW-Authenticate`.

use reqwest::header::{HeaderMap, WWW_AUTHENTICATE};

/// What a server says when it refuses a bearer token.
#[derive(Debug, Default, PartialEq)]
pub struct Challenge {
    pub lacks_scope: bool,
    pub scopes: Vec<String>,
    pub(crate) resource_metadata: Option<String>,
}

impl Challenge {
    pub fn of(headers: &HeaderMap) -> Self {
        let values: Vec<_> = headers
            .get_all(WWW_AUTHENTICATE)
            .iter()
            .filter_map(|value| value.to_str().ok())
            .collect();
        Self::parse(&values.join(","))
    }

    fn parse(header: &str) -> Self {
        let (mut challenge, mut is_bearer) = (Self::default(), false);
        for item in items(header) {
            let (before, value) = item.split_once('=').unwrap_or((&item, ""));
            let words: Vec<_> = before.split_whitespace().map(str::to_lowercase).collect();
            if words.len() > 1 || !item.contains('=') {
                is_bearer = words.first().map_or(is_bearer, |scheme| scheme == "bearer");
            }
            match words.last().filter(|_| is_bearer).map(String::as_str) {
                Some("error") => challenge.lacks_scope = value.trim() == "insufficient_scope",
                Some("scope") => {
                    challenge.scopes = value.split_whitespace().map(str::to_owned).collect()
                }
                Some("resource_metadata") => {
                    challenge.resource_metadata = Some(value.trim().to_owned())
                }
                _ => {}
            }
        }
        challenge
    }
}

/// The text between commas, with quoting undone.
fn items(header: &str) -> Vec<String> {
    let (mut items, mut item, mut is_quoted, mut chars) =
        (Vec::new(), String::new(), false, header.chars());
    while let Some(c) = chars.next() {
        match c {
            '"' => is_quoted = !is_quoted,
            '\\' if is_quoted => item.extend(chars.next()),
            ',' if !is_quoted => items.push(std::mem::take(&mut item)),
            _ => item.push(c),
        }
    }
    items.push(item);
    items
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Default::default() })]

        #[test]
        fn neither_quoted_text_nor_another_scheme_changes_the_challenge(noise in "(scope=x|Basic|[ ,=\"\\\\a]){0,8}") {
            let header = format!(
                r#"Basic scope=b, bearer realm={noise:?}, Scope = "r w",error=insufficient_scope, resource_metadata="u?a=1,2", DPoP scope=d"#
            );
            let (scopes, resource_metadata) = (vec!["r".into(), "w".into()], Some("u?a=1,2".into()));
            prop_assert_eq!(Challenge::parse(&header), Challenge { lacks_scope: true, scopes, resource_metadata });
            prop_assert_eq!(Challenge::parse(&noise), Challenge::default());
        }
    }
}
