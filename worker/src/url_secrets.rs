//! Where in a URL a secret may stand.

use evalfarm_core::masking::Evidence;
use url::Url;

/// The parts of `text` that may be secret, if it is a URL.
pub fn secrets_in_url(text: &str) -> Vec<(String, Evidence)> {
    let Ok(url) = Url::parse(text) else { return Vec::new() };
    let decoded = |part: &str| percent_encoding::percent_decode_str(part).decode_utf8_lossy().into_owned();
    let is_web = url.scheme().starts_with("http");
    // Over HTTP, a user without a password is a token.
    let credential = url.password().unwrap_or(if is_web { url.username() } else { "" });
    let mut parts = vec![(credential.to_owned(), Evidence::Certain), (decoded(credential), Evidence::Certain)];
    let least = if is_web { Evidence::Possible } else { Evidence::None };
    parts.extend(url.path_segments().into_iter().flatten().map(|segment| (decoded(segment), least)));
    parts.extend(url.query_pairs().map(|(name, value)| (value.into_owned(), Evidence::of_name(&name).max(least))));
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
    use evalfarm_core::masking::Secret;

    use super::*;

    #[test]
    fn only_the_secret_parts_of_a_url_count() {
        let secrets = |url| {
            let parts = secrets_in_url(url).into_iter();
            Vec::from_iter(parts.filter_map(|(part, evidence)| Some(Secret::new("URL", &part, evidence)?.value)))
        };
        assert_eq!(
            secrets("postgres://reader:long%20password@db.example/catalogue2024?api_key=0123456789&stage=production"),
            ["long%20password", "long password", "0123456789"]
        );
        assert_eq!(secrets("https://tools.example/api/v1/s/Zm9vYmFy42/mcp?stage=production"), ["Zm9vYmFy42"]);
    }
}
