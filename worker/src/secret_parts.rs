//! The parts of a setting that a server may repeat on their own.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use evalfarm_model::masking::{Evidence, embedded_secrets};
use url::Url;

/// The parts of any setting that say by their own name or place that they may be secret.
pub fn secrets_in(text: &str) -> Vec<(String, Evidence)> {
    let mut parts = secrets_in_url(text);
    for embedded in embedded_secrets(text) {
        let written = &text[embedded.range];
        let unescaped = serde_json::from_str(&format!("\"{written}\"")).ok();
        parts.extend(
            unescaped
                .into_iter()
                .chain([written.to_owned()])
                .map(|part| (part, embedded.evidence)),
        );
    }
    parts
}

/// What a server makes of a credential: the token after `Bearer`, the password in `Basic`, and a cookie's values.
pub fn pieces_of(credential: &str, evidence: Evidence) -> Vec<(String, Evidence)> {
    let token = credential
        .split_once(' ')
        .map_or(credential, |(_, token)| token);
    let mut pieces = Vec::from_iter((!token.contains(' ')).then(|| (token.to_owned(), evidence)));
    let user_and_password = STANDARD
        .decode(token)
        .ok()
        .and_then(|bytes| String::from_utf8(bytes).ok());
    let password = user_and_password
        .as_ref()
        .and_then(|both| both.split_once(':'));
    pieces.extend(password.map(|(_, password)| (password.to_owned(), evidence)));
    let cookies = credential
        .split("; ")
        .filter_map(|cookie| cookie.split_once('='));
    pieces.extend(cookies.map(|(_, value)| (value.to_owned(), evidence.min(Evidence::Possible))));
    pieces
}

fn secrets_in_url(text: &str) -> Vec<(String, Evidence)> {
    let Ok(url) = Url::parse(text) else {
        return Vec::new();
    };
    let decoded = |part: &str| {
        percent_encoding::percent_decode_str(part)
            .decode_utf8_lossy()
            .into_owned()
    };
    let is_web = url.scheme().starts_with("http");
    // Over HTTP, a user without a password is a token.
    let credential = url
        .password()
        .unwrap_or(if is_web { url.username() } else { "" });
    let mut parts = vec![
        (credential.to_owned(), Evidence::Certain),
        (decoded(credential), Evidence::Certain),
    ];
    let least = if is_web {
        Evidence::Possible
    } else {
        Evidence::None
    };
    parts.extend(
        url.path_segments()
            .into_iter()
            .flatten()
            .map(|segment| (decoded(segment), least)),
    );
    parts.extend(
        url.query_pairs()
            .map(|(name, value)| (value.into_owned(), Evidence::of_name(&name).max(least))),
    );
    parts
}

/// What follows `before` may be a secret once a web address has got past its host.
pub fn place_in_url(before: &str) -> Evidence {
    match before.split_once("://") {
        Some(("http" | "https", rest)) if rest.contains(['/', '?']) => Evidence::Possible,
        _ => Evidence::None,
    }
}

#[cfg(test)]
mod tests {
    use evalfarm_model::masking::Secret;

    use super::*;

    #[test]
    fn a_server_may_repeat_a_cookies_value_or_a_basic_password() {
        for credential in [
            "sid=k3J9xQ2p; theme=dark",
            "Basic Ym9iOmszSjl4UTJw",
            "Bearer k3J9xQ2p",
        ] {
            let pieces = pieces_of(credential, Evidence::Certain);
            assert!(
                pieces.iter().any(|(piece, _)| piece == "k3J9xQ2p"),
                "{credential}"
            );
        }
    }

    #[test]
    fn only_the_secret_parts_of_a_url_count() {
        let secrets =
            |url| {
                let parts = secrets_in_url(url).into_iter();
                Vec::from_iter(parts.filter_map(|(part, evidence)| {
                    Some(Secret::new("URL", &part, evidence)?.value)
                }))
            };
        assert_eq!(
            secrets(
                "postgres://reader:long%20password@db.example/catalogue2024?api_key=0123456789&stage=production"
            ),
            ["long%20password", "long password", "0123456789"]
        );
        assert_eq!(
            secrets("https://tools.example/api/v1/s/Zm9vYmFy42/mcp?stage=production"),
            ["Zm9vYmFy42"]
        );
    }
}
