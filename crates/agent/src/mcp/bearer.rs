//! OAuth access tokens: one for all of a worker's jobs, renewed before it expires and when a server refuses it.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use evalfarm_model::result::{ErrorKind, JobError};
use evalfarm_model::spec::{OAuth, Setting};
use evalfarm_oauth::{Challenge, Client, Token, fingerprint};
use reqwest::header::HeaderValue;
use tokio::time::Instant;
use url::Url;

use super::server_error;
use crate::{Access, http, lock};

const MAX_CREDENTIALS: usize = 1024;
/// After a failure, or a new token that is refused too, the jobs that follow do not each ask again.
const REST: Duration = Duration::from_secs(1);

/// By a fingerprint of the server's URL and all that the token is asked for with.
#[derive(Default)]
pub struct Tokens(Mutex<HashMap<String, Arc<Slot>>>);

#[derive(Default)]
struct Slot {
    held: Mutex<Option<Arc<Held>>>,
    /// Locked while a token is fetched.
    last_failure: Arc<tokio::sync::Mutex<Failure>>,
}

type Failure = Option<(JobError, Instant)>;

pub struct Held {
    token: Token,
    pub header: HeaderValue,
    since: Instant,
    /// It replaced a refused token, and has not been accepted yet itself.
    on_trial: AtomicBool,
}

impl Held {
    pub fn was_accepted(&self) {
        self.on_trial.store(false, Ordering::Relaxed);
    }
}

enum Source {
    Client {
        endpoint: Url,
        client: Client,
        grant: Vec<(String, String)>,
    },
    Login(Url),
}

pub struct Bearer {
    server_id: String,
    source: Source,
    slot: Arc<Slot>,
    access: Arc<dyn Access>,
}

impl Tokens {
    pub fn bearer(
        &self,
        server_id: &str,
        url: &Url,
        oauth: &OAuth,
        access: &Arc<dyn Access>,
    ) -> Result<Bearer, JobError> {
        let (source, key) = match oauth {
            OAuth::AuthorizationCode { .. } => {
                (Source::Login(url.clone()), fingerprint(url.as_str()))
            }
            OAuth::ClientCredentials {
                token_url,
                client_id,
                client_secret,
                scope,
                audience,
                token_params,
            } => {
                let endpoint = access.url(&Setting::text(token_url))?;
                let (id, secret) = (
                    access.value_for(client_id, &endpoint)?,
                    access.value_for(client_secret, &endpoint)?,
                );
                // The token is as good as the secret, so its server must be among the secret's hosts too.
                access.value_for(client_secret, url)?;
                let mut grant = token_params.clone();
                grant.insert("grant_type".into(), "client_credentials".into());
                grant.extend(scope.iter().map(|scope| ("scope".into(), scope.clone())));
                grant.extend(
                    audience
                        .iter()
                        .map(|audience| ("audience".into(), audience.clone())),
                );
                grant
                    .entry("resource".into())
                    .or_insert_with(|| evalfarm_oauth::resource(url));
                let grant: Vec<_> = grant
                    .into_iter()
                    .filter(|(_, value)| !value.is_empty())
                    .collect();
                let key = fingerprint(&format!(
                    "{:?}",
                    (url.as_str(), token_url, &id, &secret, &grant)
                ));
                let client = Client {
                    id,
                    secret: Some(secret),
                    secret_in_body: None,
                };
                (
                    Source::Client {
                        endpoint,
                        client,
                        grant,
                    },
                    key,
                )
            }
        };
        let mut slots = lock(&self.0);
        if slots.len() >= MAX_CREDENTIALS {
            slots.retain(|_, slot| Arc::strong_count(slot) > 1);
        }
        Ok(Bearer {
            server_id: server_id.to_owned(),
            source,
            slot: slots.entry(key).or_default().clone(),
            access: access.clone(),
        })
    }
}

impl Bearer {
    /// The token to send. Given one that was `refused`, it is that same one if no better is to be had.
    pub async fn token(
        self: &Arc<Self>,
        refused: Option<&Arc<Held>>,
    ) -> Result<Arc<Held>, JobError> {
        let usable = || {
            lock(&self.slot.held).clone().filter(|held| match refused {
                Some(refused) if Arc::ptr_eq(held, refused) => {
                    held.on_trial.load(Ordering::Relaxed) && held.since.elapsed() < REST
                }
                _ => held.since.elapsed() < held.token.expires_in,
            })
        };
        if let Some(held) = usable() {
            // In the background, so that no agent's clock runs meanwhile and an outage costs nothing.
            if held.since.elapsed() >= held.token.renew_in
                && let Ok(mut failure) = self.slot.last_failure.clone().try_lock_owned()
                && failure.as_ref().is_none_or(|(_, at)| at.elapsed() >= REST)
            {
                let bearer = self.clone();
                tokio::spawn(async move { drop(bearer.renew(None, &mut failure).await) });
            }
            return Ok(held);
        }
        // A user who has just signed in must not be told of the failure before that.
        let rest = if matches!(self.source, Source::Login(_)) {
            Duration::ZERO
        } else {
            REST
        };
        let (asked, mut failure) = (Instant::now(), self.slot.last_failure.lock().await);
        match (usable(), &*failure) {
            (Some(held), _) => Ok(held),
            (None, Some((error, at))) if *at + rest > asked => Err(error.clone()),
            _ => self.renew(refused, &mut failure).await,
        }
    }

    async fn renew(
        &self,
        refused: Option<&Arc<Held>>,
        failure: &mut Failure,
    ) -> Result<Arc<Held>, JobError> {
        let fetched = self.fetch(refused).await;
        *failure = fetched
            .as_ref()
            .err()
            .map(|error| (error.clone(), Instant::now()));
        fetched.map(|held| lock(&self.slot.held).insert(Arc::new(held)).clone())
    }

    async fn fetch(&self, refused: Option<&Arc<Held>>) -> Result<Held, JobError> {
        let since = Instant::now();
        let token = match &self.source {
            Source::Login(url) => self
                .access
                .signed_in(url, refused.map(|held| &*held.token.value))
                .await
                .map_err(|error| {
                    let advice = if error.kind == ErrorKind::Credentials {
                        self.advice(&[])
                    } else {
                        String::new()
                    };
                    server_error(
                        &self.server_id,
                        error.kind,
                        &format!("has no token: {error}. {advice}"),
                    )
                })?,
            Source::Client {
                endpoint,
                client,
                grant,
            } => {
                let grant: Vec<_> = grant
                    .iter()
                    .map(|(name, value)| (&**name, &**value))
                    .collect();
                let (token, _) = client.ask(endpoint, &grant).await.map_err(|error| {
                    let kind = if error.may_pass() {
                        ErrorKind::Unreachable
                    } else {
                        ErrorKind::Credentials
                    };
                    let problem = format!(
                        "has no token: {error}. Check `token_url` and the client in its `auth`."
                    );
                    server_error(&self.server_id, kind, &self.access.redact(&problem))
                })?;
                token
            }
        };
        self.access.hide_token(&token.value);
        let header = http::secret_header(&format!("Bearer {}", token.value));
        let header = header.ok_or_else(|| {
            server_error(
                &self.server_id,
                ErrorKind::Credentials,
                "has a malformed token.",
            )
        })?;
        Ok(Held {
            token,
            header,
            since,
            on_trial: refused.is_some().into(),
        })
    }

    /// The error for a 401 that a new token did not mend, or for a lack of scope.
    pub fn refusal(&self, held: &Held, challenge: &Challenge) -> JobError {
        let problem = if challenge.lacks_scope {
            // The user may sign in again at any moment.
            if matches!(self.source, Source::Login(_)) {
                *lock(&self.slot.held) = None;
            }
            format!(
                "needs more scope. {}",
                self.advice(&[&held.token.scopes[..], &challenge.scopes].concat())
            )
        } else {
            format!(
                "refuses its OAuth token with HTTP 401. {}",
                self.advice(&[])
            )
        };
        server_error(
            &self.server_id,
            ErrorKind::Credentials,
            &self.access.redact(&problem),
        )
    }

    fn advice(&self, scopes: &[String]) -> String {
        // They come from the server, and go into a command that the user may paste into a shell.
        let is_plain = |scope: &&String| {
            scope.len() < 200
                && !scope.starts_with('-')
                && scope
                    .chars()
                    .all(|c| c.is_ascii_alphanumeric() || ":/._-".contains(c))
        };
        let scopes: std::collections::BTreeSet<_> =
            scopes.iter().filter(is_plain).map(String::as_str).collect();
        let scopes = Vec::from_iter(scopes);
        match (&self.source, scopes.is_empty()) {
            (Source::Login(_), true) => {
                format!("Sign in with `evalfarm login {}`.", self.server_id)
            }
            (Source::Login(_), false) => {
                format!(
                    "Sign in with `evalfarm login {} --scope {}`.",
                    self.server_id,
                    scopes.join(",")
                )
            }
            (Source::Client { .. }, true) => {
                "Check `scope` and `audience` in its `auth`.".to_owned()
            }
            (Source::Client { .. }, false) => {
                format!("Set `scope: {}` in its `auth`.", scopes.join(" "))
            }
        }
    }
}
