//! Single requests, bounded in time and size. They are rare, so no connection is kept.

use std::time::Duration;

use evalfarm_evalfile::trust::is_loopback;
use evalfarm_model::text::excerpt;
use reqwest::header::{ACCEPT, HeaderMap};
use reqwest::{Method, RequestBuilder, redirect};
use serde_json::Value;
use url::Url;

use crate::{Error, Result};

const TIMEOUT: Duration = Duration::from_secs(15);
const MAX_BYTES: usize = 1 << 20;

pub struct Reply {
    origin: String,
    pub status: u16,
    pub headers: HeaderMap,
    /// Null when the body is not JSON.
    pub json: Value,
}

pub fn demand_secure(url: &Url) -> Result<()> {
    let is_secure = url.scheme() == "https" || (url.scheme() == "http" && is_loopback(url));
    if is_secure {
        Ok(())
    } else {
        Err(Error::Insecure(excerpt(&crate::resource(url), 200)))
    }
}

/// Follows no redirect, which could lead a credential elsewhere.
pub async fn send(
    method: Method,
    url: &Url,
    build: impl FnOnce(RequestBuilder) -> RequestBuilder,
) -> Result<Reply> {
    let origin = url.origin().ascii_serialization();
    let sending = async {
        let mut client = reqwest::Client::builder()
            .timeout(TIMEOUT)
            .redirect(redirect::Policy::none());
        if url.scheme() != "https" {
            client = client.tls_certs_only([]);
        }
        if is_loopback(url) {
            client = client.no_proxy();
        }
        let request = client
            .user_agent("evalfarm")
            .build()?
            .request(method, url.clone());
        let mut response = build(request.header(ACCEPT, "application/json"))
            .send()
            .await?;
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await?.filter(|_| body.len() < MAX_BYTES) {
            body.extend(chunk);
        }
        Ok::<_, reqwest::Error>((response, body))
    };
    match sending.await {
        Ok((response, body)) => Ok(Reply {
            origin,
            status: response.status().as_u16(),
            headers: response.headers().clone(),
            json: serde_json::from_slice(&body).unwrap_or_default(),
        }),
        Err(error) => {
            let error: &dyn std::error::Error = &error.without_url();
            let cause = std::iter::successors(Some(error), |error| error.source())
                .last()
                .unwrap_or(error);
            Err(Error::Unreachable {
                origin,
                cause: cause.to_string(),
            })
        }
    }
}

/// An OAuth error's code and description, to follow a sentence. Any that repeats a secret is left out.
pub fn complaint<'a>(words: impl IntoIterator<Item = &'a str>, secrets: &[&str]) -> String {
    let is_safe = |text: &&str| {
        !secrets
            .iter()
            .any(|secret| !secret.is_empty() && text.contains(secret))
    };
    let words: Vec<_> = words
        .into_iter()
        .filter(is_safe)
        .map(|text| excerpt(text, 300))
        .collect();
    if words.is_empty() {
        String::new()
    } else {
        format!(" ({})", words.join(": "))
    }
}

impl Reply {
    /// `secrets` are those that the request held.
    pub fn accepted(self, secrets: &[&str]) -> Result<Self> {
        if (200..300).contains(&self.status) {
            return Ok(self);
        }
        let words = complaint(
            ["error", "error_description"]
                .iter()
                .filter_map(|key| self.json[key].as_str()),
            secrets,
        );
        Err(Error::Refused {
            origin: self.origin,
            status: self.status,
            words,
        })
    }

    pub fn text(&self, key: &str) -> Option<String> {
        self.json[key]
            .as_str()
            .filter(|text| !text.is_empty())
            .map(str::to_owned)
    }

    pub fn list(&self, key: &str) -> Vec<String> {
        self.json[key]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(Value::as_str)
            .map(str::to_owned)
            .collect()
    }

    pub fn malformed(&self, problem: &'static str) -> Error {
        Error::Malformed {
            origin: self.origin.clone(),
            problem,
        }
    }
}
