//! Reads the limits that providers announce in headers.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use reqwest::header::HeaderMap;

use crate::{Announced, Observation, http};

const UNITS: [&str; 4] = ["requests", "tokens", "input-tokens", "output-tokens"];
const FIELDS: [&str; 3] = ["limit", "remaining", "reset"];

pub fn observe(headers: &HeaderMap, now: Timestamp) -> Observation {
    let mut found = [[None; FIELDS.len()]; UNITS.len()];
    for (name, value) in headers {
        if let Some((unit, field)) = place(name.as_str()) {
            found[unit][field] = value.to_str().ok();
        }
    }
    let [requests, tokens, input_tokens, output_tokens] = found.map(|[limit, remaining, reset]| {
        Some(Announced {
            // Azure sends -1 or 0 where it does not know.
            per_minute: limit?.parse().ok().filter(|limit| *limit > 0)?,
            remaining: remaining.and_then(|text| text.parse().ok()),
            reset: reset.and_then(|text| time_to_reset(text, now)),
        })
    });
    let retry_after = http::retry_after(headers, now);
    Observation {
        requests,
        tokens,
        input_tokens,
        output_tokens,
        retry_after,
        ..Observation::default()
    }
}

fn place(header: &str) -> Option<(usize, usize)> {
    let (field, unit) = match header.strip_prefix("anthropic-ratelimit-") {
        Some(rest) => rest.rsplit_once('-').map(|(unit, field)| (field, unit))?,
        None => header.strip_prefix("x-ratelimit-")?.split_once('-')?,
    };
    Some((
        UNITS.iter().position(|known| *known == unit)?,
        FIELDS.iter().position(|known| *known == field)?,
    ))
}

/// Azure gives seconds, OpenAI a duration such as `6m0s`, and Anthropic a time.
fn time_to_reset(text: &str, now: Timestamp) -> Option<Duration> {
    if let Ok(seconds) = text.parse() {
        Duration::try_from_secs_f64(seconds).ok()
    } else if text.ends_with(['s', 'm', 'h']) {
        text.parse::<SignedDuration>().ok()?.try_into().ok()
    } else {
        Some(http::time_until(text.parse().ok()?, now))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_providers_headers_are_read() {
        let headers = [
            ("x-ratelimit-limit-requests", "500"),
            ("x-ratelimit-remaining-requests", "499"),
            ("x-ratelimit-reset-requests", "6m0.5s"),
            ("x-ratelimit-limit-tokens", "-1"),
            ("x-ratelimit-limit-project-tokens", "9"),
            ("anthropic-ratelimit-input-tokens-limit", "30000"),
            (
                "anthropic-ratelimit-input-tokens-reset",
                "2026-03-02T10:00:02Z",
            ),
            ("anthropic-ratelimit-output-tokens-limit", "8000"),
            ("anthropic-ratelimit-output-tokens-reset", "7"),
        ];
        let headers = headers
            .iter()
            .map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()))
            .collect();
        let seen = observe(&headers, "2026-03-02T10:00:00Z".parse().unwrap());
        let limit = |per_minute, remaining, ms| Announced {
            per_minute,
            remaining,
            reset: Some(Duration::from_millis(ms)),
        };
        assert_eq!(seen.requests, Some(limit(500, Some(499), 360_500)));
        assert_eq!(seen.tokens, None);
        assert_eq!(seen.input_tokens, Some(limit(30_000, None, 2_000)));
        assert_eq!(seen.output_tokens, Some(limit(8_000, None, 7_000)));
    }
}
