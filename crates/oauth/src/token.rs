//! The token endpoint.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use reqwest::Method;
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE};
use serde::{Deserialize, Serialize};
use url::{Url, form_urlencoded};

use crate::{Error, Result, http};

/// For a token that comes without one. If it ends sooner, the 401 says so.
const USUAL_LIFE: Duration = Duration::from_secs(3600);
const LONGEST_LIFE_SECONDS: u64 = 365 * 86_400;
const RENEWAL_MARGIN: Duration = Duration::from_secs(60);

#[derive(Clone, Serialize, Deserialize)]
pub struct Client {
    pub id: String,
    pub secret: Option<String>,
    /// Whether the secret goes in the body, and not in a header. `None` tries the header, then the body.
    pub secret_in_body: Option<bool>,
}

/// An access token. Its times count from when it was handed over, so no two clocks need agree.
#[derive(Clone, Serialize, Deserialize)]
pub struct Token {
    pub value: String,
    pub scopes: Vec<String>,
    pub renew_in: Duration,
    pub expires_in: Duration,
}

fn encoded(text: &str) -> String {
    form_urlencoded::byte_serialize(text.as_bytes()).collect()
}

impl Client {
    /// Gives the access token, and any refresh token.
    pub async fn ask(
        &self,
        endpoint: &Url,
        grant: &[(&str, &str)],
    ) -> Result<(Token, Option<String>)> {
        match self
            .ask_once(endpoint, grant, self.secret_in_body == Some(true))
            .await
        {
            Err(Error::Refused {
                status: 400..=403, ..
            }) if self.secret.is_some() && self.secret_in_body.is_none() => {
                self.ask_once(endpoint, grant, true).await
            }
            answer => answer,
        }
    }

    async fn ask_once(
        &self,
        endpoint: &Url,
        grant: &[(&str, &str)],
        in_body: bool,
    ) -> Result<(Token, Option<String>)> {
        let basic = self.secret.as_ref().filter(|_| !in_body);
        let basic = basic
            .map(|secret| STANDARD.encode(format!("{}:{}", encoded(&self.id), encoded(secret))));
        let mut fields = grant.to_vec();
        if basic.is_none() {
            fields.push(("client_id", &self.id));
            fields.extend(
                self.secret
                    .as_deref()
                    .map(|secret| ("client_secret", secret)),
            );
        }
        let body = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(fields)
            .finish();
        let reply = http::send(Method::POST, endpoint, |request| {
            let request = request
                .header(CONTENT_TYPE, "application/x-www-form-urlencoded")
                .body(body);
            basic.iter().fold(request, |request, basic| {
                request.header(AUTHORIZATION, format!("Basic {basic}"))
            })
        });
        let reply = reply.await?;

        let field = |name| {
            grant
                .iter()
                .find(|(key, _)| *key == name)
                .map(|(_, value)| *value)
        };
        let plain = [
            field("code"),
            field("refresh_token"),
            self.secret.as_deref(),
            basic.as_deref(),
        ];
        let secrets: Vec<_> = plain
            .into_iter()
            .flatten()
            .flat_map(|secret| [secret.to_owned(), encoded(secret)])
            .collect();
        let reply = reply.accepted(&secrets.iter().map(String::as_str).collect::<Vec<_>>())?;
        let value = reply
            .text("access_token")
            .filter(|token| token.bytes().all(|byte| byte.is_ascii_graphic()));
        let value = value.ok_or_else(|| reply.malformed("there is no usable access_token"))?;
        if reply
            .text("token_type")
            .is_some_and(|kind| !kind.eq_ignore_ascii_case("bearer"))
        {
            return Err(reply.malformed("the token is not a bearer token"));
        }
        // Some servers write the number as text.
        let seconds = reply.json["expires_in"]
            .as_u64()
            .or_else(|| reply.text("expires_in")?.parse().ok());
        let life = seconds
            .filter(|seconds| (1..=LONGEST_LIFE_SECONDS).contains(seconds))
            .map_or(USUAL_LIFE, Duration::from_secs);
        let scope = reply.text("scope").unwrap_or_default();
        let scopes = scope.split_whitespace().map(str::to_owned).collect();
        let token = Token {
            value,
            scopes,
            renew_in: life - RENEWAL_MARGIN.min(life / 2),
            expires_in: life,
        };
        Ok((token, reply.text("refresh_token")))
    }
}
