//! Pooled HTTP clients and bounded reads, for providers and MCP servers alike.

use std::error::Error;
use std::sync::OnceLock;
use std::time::Duration;

use bytes::Bytes;
use evalfarm_model::result::{ErrorKind, ErrorSource, JobError};
use reqwest::header::{HeaderMap, HeaderValue};
use reqwest::{Client, Response, StatusCode, redirect};
use url::{Host, Url};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REDIRECTS: usize = 5;
const ERROR_BODY_BYTES: usize = 1 << 20;
/// Node and uvicorn hang up after 5 idle seconds, and a request sent just then would be lost.
const PLAIN_IDLE_TIMEOUT: Duration = Duration::from_secs(4);
const TLS_IDLE_TIMEOUT: Duration = Duration::from_secs(50);

pub const JSON: HeaderValue = HeaderValue::from_static("application/json");

/// Built on first use, because loading the system's certificates takes longer than a whole small run.
#[derive(Default)]
pub struct Clients([[OnceLock<Result<Client, JobError>>; 2]; 2]);

impl Clients {
    pub fn for_url(&self, url: &Url) -> Result<Client, JobError> {
        let (tls, loopback) = (url.scheme() == "https", is_loopback(url));
        self.0[usize::from(tls)][usize::from(loopback)]
            .get_or_init(|| build(tls, loopback))
            .clone()
    }
}

fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        other => other == Some(Host::Domain("localhost")),
    }
}

fn build(tls: bool, loopback: bool) -> Result<Client, JobError> {
    let same_origin = redirect::Policy::custom(|hop| {
        let stays = hop
            .previous()
            .iter()
            .all(|url| url.origin() == hop.url().origin());
        if stays && hop.previous().len() <= MAX_REDIRECTS {
            hop.follow()
        } else {
            hop.stop()
        }
    });
    let mut builder = Client::builder()
        .user_agent(concat!("evalfarm/", env!("CARGO_PKG_VERSION")))
        // HTTP/2 would put all jobs on one connection, where they would queue for streams on the agent's clock.
        .http1_only()
        .connect_timeout(CONNECT_TIMEOUT)
        .pool_idle_timeout(if tls {
            TLS_IDLE_TIMEOUT
        } else {
            PLAIN_IDLE_TIMEOUT
        })
        .referer(false)
        .redirect(same_origin);
    if !tls {
        builder = builder.tls_certs_only([]);
    }
    if loopback {
        builder = builder.no_proxy();
    }
    builder.build().map_err(|error| {
        let message = format!(
            "Cannot set up HTTP: {}. Check the system's CA certificates.",
            cause(&error)
        );
        JobError::new(ErrorSource::Farm, ErrorKind::Setup, message)
    })
}

/// The innermost error, which says what happened and, unlike the outer ones, holds no URL.
pub fn cause(error: &(dyn Error + 'static)) -> String {
    let innermost = std::iter::successors(Some(error), |&error| error.source()).last();
    innermost.unwrap_or(error).to_string()
}

/// Completes a sentence about whoever sent an error reply.
pub fn answered(status: StatusCode, words: &str) -> String {
    match words {
        "" => format!("answered HTTP {}", status.as_u16()),
        _ => format!("answered HTTP {} ({words})", status.as_u16()),
    }
}

pub fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

/// `None` when the text cannot be a header's value.
pub fn secret_header(text: &str) -> Option<HeaderValue> {
    let mut value = HeaderValue::from_str(text.trim()).ok()?;
    value.set_sensitive(true);
    Some(value)
}

pub fn retry_after(headers: &HeaderMap, now: jiff::Timestamp) -> Option<Duration> {
    let number = |name, per_second: f64| {
        Duration::try_from_secs_f64(header(headers, name)?.parse::<f64>().ok()? / per_second).ok()
    };
    number("retry-after-ms", 1000.0)
        .or_else(|| number("retry-after", 1.0))
        .or_else(|| {
            let date = jiff::fmt::rfc2822::DateTimeParser::new()
                .parse_timestamp(header(headers, "retry-after")?)
                .ok()?;
            Some(time_until(date, now))
        })
}

pub fn time_until(then: jiff::Timestamp, now: jiff::Timestamp) -> Duration {
    then.duration_since(now).try_into().unwrap_or_default()
}

#[derive(Debug, thiserror::Error)]
pub enum BodyError {
    #[error("the body is too large")]
    TooLarge,
    #[error(transparent)]
    Broken(#[from] reqwest::Error),
}

/// Stops reading as soon as the body is known to exceed `limit`.
pub async fn read_body(response: &mut Response, limit: usize) -> Result<Bytes, BodyError> {
    let declared = response
        .content_length()
        .map(|length| usize::try_from(length).unwrap_or(usize::MAX));
    if declared.is_some_and(|length| length > limit) {
        return Err(BodyError::TooLarge);
    }
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        if body.is_empty() && declared == Some(chunk.len()) {
            return Ok(chunk);
        }
        if body.len() + chunk.len() > limit {
            return Err(BodyError::TooLarge);
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body.into())
}

/// Empty when it cannot be read, since the status still tells what went wrong.
pub async fn read_error_body(response: &mut Response) -> Bytes {
    read_body(response, ERROR_BODY_BYTES)
        .await
        .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_read_in_each_form() {
        let wait = |pairs: &[(&'static str, &str)]| {
            let headers = pairs
                .iter()
                .map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()))
                .collect();
            retry_after(&headers, "2026-03-02T10:00:00Z".parse().unwrap())
                .map(|wait| wait.as_millis())
        };
        assert_eq!(
            wait(&[("retry-after", "3"), ("retry-after-ms", "250")]),
            Some(250)
        );
        assert_eq!(wait(&[("retry-after", "1.5")]), Some(1500));
        assert_eq!(
            wait(&[("retry-after", "Mon, 02 Mar 2026 10:00:07 GMT")]),
            Some(7000)
        );
        assert_eq!(
            wait(&[("retry-after", "Mon, 02 Mar 2026 09:00:00 GMT")]),
            Some(0)
        );
        for nonsense in ["-1", "NaN", "1e400", "soon"] {
            assert_eq!(wait(&[("retry-after", nonsense)]), None);
        }
    }
}
