//! A finished sign-in: all that is needed to keep getting tokens without the user.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Client, Error, Result, Token, fingerprint, http};

#[derive(Clone, Serialize, Deserialize)]
pub struct Login {
    pub(crate) resource: String,
    pub(crate) token_url: String,
    pub(crate) client: Client,
    pub(crate) token: Token,
    pub(crate) refresh_token: Option<String>,
    /// When `token` was handed over. Whoever stores the sign-in sets it, by their own clock.
    #[serde(default)]
    pub since_ms: i64,
}

impl Login {
    pub fn can_be_renewed(&self) -> bool {
        self.refresh_token.is_some()
    }

    pub fn token(&self, now_ms: i64) -> Token {
        let age = Duration::from_millis((now_ms - self.since_ms).try_into().unwrap_or_default());
        let expires_in = self.token.expires_in.saturating_sub(age);
        let renew_in = if self.can_be_renewed() {
            self.token.renew_in.saturating_sub(age)
        } else {
            expires_in
        };
        Token {
            renew_in,
            expires_in,
            ..self.token.clone()
        }
    }

    /// Whether `fingerprint` is that of the current token.
    pub fn has_token(&self, fingerprinted: Option<&str>) -> bool {
        fingerprinted == Some(&fingerprint(&self.token.value))
    }

    /// The old refresh token may be dead afterwards, so only one caller at a time may do this.
    pub async fn renew(&mut self, now_ms: i64) -> Result<()> {
        let refresh_token = self.refresh_token.as_deref().ok_or(Error::Expired)?;
        let endpoint = self
            .token_url
            .parse()
            .map_err(|_| Error::Untrusted("its token endpoint is not a URL"))?;
        http::demand_secure(&endpoint)?;
        let grant = [
            ("grant_type", "refresh_token"),
            ("refresh_token", refresh_token),
            ("resource", &self.resource),
        ];
        let (mut token, rotated) = self.client.ask(&endpoint, &grant).await?;
        if token.scopes.is_empty() {
            token.scopes = self.token.scopes.clone();
        }
        (self.token, self.since_ms, self.refresh_token) =
            (token, now_ms, rotated.or(self.refresh_token.take()));
        Ok(())
    }
}
