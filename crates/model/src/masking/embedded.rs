//! Secrets inside a longer setting: a connection string, JSON, or a list of headers.

use std::ops::Range;

use super::secrets::{Evidence, Secret};

pub struct Embedded<'t> {
    pub name: &'t str,
    pub range: Range<usize>,
    pub evidence: Evidence,
}

fn is_in_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || "-_".contains(c)
}

/// The part of a secret name's value that is the credential: not `Bearer`, a switch or the path of a key's file.
pub fn credential_in(value: &str) -> Option<Range<usize>> {
    let trimmed = value.trim();
    let is_one_of =
        |text: &str, words: &[&str]| words.iter().any(|word| text.eq_ignore_ascii_case(word));
    let is_path = trimmed.starts_with(['/', '.', '~'])
        && (trimmed.ends_with(".json") || trimmed.ends_with(".pem"));
    if is_path || is_one_of(trimmed, &["true", "false", "none", "on", "off", "0", "1"]) {
        return None;
    }
    let after_scheme = trimmed
        .split_once(' ')
        .filter(|(word, _)| is_one_of(word, &["bearer", "basic", "token", "apikey"]));
    let end = value.trim_end().len();
    Some(
        end - after_scheme
            .map_or(trimmed, |(_, rest)| rest.trim_start())
            .len()..end,
    )
}

/// Where the value stands in the text after its `=` or `:`.
fn value_in(after: &str, ends: &[char]) -> Range<usize> {
    let start = after.len() - after.trim_start().len();
    let Some(quote) = after[start..]
        .chars()
        .next()
        .filter(|c| ['"', '\''].contains(c))
    else {
        return start
            ..after[start..]
                .find(ends)
                .map_or(after.len(), |length| start + length);
    };
    let mut is_escaped = false;
    let length = after[start + 1..].find(|c| {
        let is_closing = c == quote && !is_escaped;
        is_escaped = c == '\\' && !is_escaped;
        is_closing
    });
    start + 1..length.map_or(after.len(), |length| start + 1 + length)
}

/// Finds `Password=x;`, `password=x host=db`, `"apiKey": "x"` and `Authorization: Bearer x`, in the text's order.
pub fn embedded_secrets(text: &str) -> Vec<Embedded<'_>> {
    let mut found: Vec<Embedded> = Vec::new();
    for (position, separator) in text.match_indices(['=', ':']) {
        let after = &text[position + 1..];
        let quoted_name = text[..position].trim_end().strip_suffix(['"', '\'']);
        let before = quoted_name.unwrap_or(&text[..position]);
        let name = &before[before.trim_end_matches(is_in_name).len()..];
        let ends: &[char] = match separator {
            "=" if text.contains(';') => &[';', '\n'],
            "=" => &['&', ' ', '"', '\n'],
            _ if quoted_name.is_some() && after.trim_start().starts_with(['"', '\'']) => &[],
            // Without the space, it may be a host and its port.
            _ if quoted_name.is_none() && after.starts_with(' ') => &[',', ';', '"', '\n'],
            _ => continue,
        };
        let evidence = match name.to_lowercase().as_str() {
            "pwd" if !after.starts_with('/') => Evidence::Certain,
            // In code and in JSON, a bare `key` is mostly a field's name.
            "key" => Evidence::Possible,
            _ => Evidence::of_name(name),
        };
        if evidence == Evidence::None || found.last().is_some_and(|last| position < last.range.end)
        {
            continue;
        }
        let value = value_in(after, ends);
        let Some(credential) = credential_in(&after[value.clone()]) else {
            continue;
        };
        let start = position + 1 + value.start;
        let range = start + credential.start..start + credential.end;
        if Secret::new(name, &text[range.clone()], evidence).is_some() {
            found.push(Embedded {
                name,
                range,
                evidence,
            });
        }
    }
    found
}

/// Where the password stands in the argument that follows `option`, as in curl's `-u name:password`.
pub fn password_after(option: &str, argument: &str) -> Option<Range<usize>> {
    let (user, password) = argument
        .split_once(':')
        .filter(|_| matches!(option, "-u" | "--user"))?;
    // Docker's `-u 1000:1000` has a group there, and a URL its `//`.
    let is_password =
        Secret::new(option, password, Evidence::Possible).is_some() && !password.starts_with("//");
    is_password.then_some(user.len() + 1..argument.len())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn secrets(text: &str) -> Vec<&str> {
        embedded_secrets(text)
            .into_iter()
            .map(|found| &text[found.range])
            .collect()
    }

    #[test]
    fn secrets_are_found_in_connection_strings_and_json() {
        for text in [
            "Server=db;User Id=sa;Password=s3cr3t-X9;Encrypt=true",
            "Driver={ODBC};PWD=s3cr3t-X9",
            "AccountName=shop;AccountKey=s3cr3t-X9",
            "host=db password=s3cr3t-X9 sslmode=require",
            "host=db password='s3cr3t-X9'",
            r#"{"Authorization": "Bearer s3cr3t-X9", "Notion-Version": "2022-06-28"}"#,
            r#"{"auth":{"apiKey":"s3cr3t-X9"}}"#,
            "Accept: text/html, Authorization: Bearer s3cr3t-X9",
        ] {
            assert_eq!(secrets(text), ["s3cr3t-X9"], "{text}");
        }
        for text in [
            "https://auth:8080/mcp",
            "sorted(x, key=lambda r: r)",
            r#"{"auth": true}"#,
            "PWD=/srv/shop",
        ] {
            assert_eq!(secrets(text), [""; 0], "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn what_is_found_is_in_order_and_apart(text in r#"(token|Bearer |s3cr3t|[=:;"' \\é,&]){0,16}"#) {
            let found = embedded_secrets(&text);
            prop_assert!(found.windows(2).all(|pair| pair[0].range.end <= pair[1].range.start));
        }
    }
}
