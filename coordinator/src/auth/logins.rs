//! OAuth sign-ins: kept encrypted, renewed by one process at a time, and handed to workers as sealed access tokens.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use evalfarm_model::result::{ErrorKind, ErrorSource, JobError};
use evalfarm_oauth::{Key, Login, Sealed, Token};
use evalfarm_proto::{SetLoginRequest, SetLoginResponse};
use evalfarm_queue::{Control, TokenRequest};
use tokio::sync::Semaphore;
use tokio::time::sleep;

use crate::{Coordinator, Error, Result, now_ms};

const SHORTEST_KEY: usize = 32;
const MAX_LOGIN_BYTES: usize = 64 << 10;
/// Longer than a renewal can take, so it runs out only after a crash.
const LOCK_MS: i64 = 60_000;
const LOOK_EVERY: Duration = Duration::from_millis(50);
const RETRY_RENEWAL_IN: Duration = Duration::from_secs(5);
const SAVE_TRIES: u32 = 20;
/// Workers ask again, so requests beyond this are dropped.
const REQUESTS_AT_ONCE: u32 = 256;

pub struct Logins {
    secret: Option<String>,
    /// Locally, where a key is made if none is given.
    key_file: Option<PathBuf>,
    requests: Arc<Semaphore>,
}

fn read_or_make(file: &Path) -> io::Result<String> {
    if !file.exists() {
        // Only its owner can read a temporary file, and linking it cannot replace another process's key.
        let mut new = tempfile::NamedTempFile::new_in(file.parent().unwrap_or(file))?;
        new.write_all(Key::new_secret().as_bytes())?;
        new.as_file().sync_all()?;
        new.persist_noclobber(file).ok();
    }
    std::fs::read_to_string(file)
}

impl Logins {
    pub fn new(secret: Option<String>, key_file: Option<PathBuf>) -> Self {
        Self {
            secret,
            key_file,
            requests: Arc::new(Semaphore::new(REQUESTS_AT_ONCE as usize)),
        }
    }

    /// A process that left in mid-renewal would lose the only refresh token that still works.
    pub async fn settled(&self) {
        drop(self.requests.acquire_many(REQUESTS_AT_ONCE).await);
    }

    fn key(&self) -> Result<Key> {
        let secret = match (&self.secret, &self.key_file) {
            (None, Some(file)) => {
                Some(read_or_make(file).map_err(|error| Error::File(file.clone(), error))?)
            }
            (secret, _) => secret.clone(),
        };
        secret
            .filter(|secret| secret.len() >= SHORTEST_KEY)
            .map(|secret| Key::from_secret(secret.as_bytes()))
            .ok_or(Error::NoLoginKey)
    }
}

fn no_token(may_pass: bool, message: impl ToString) -> JobError {
    JobError::new(
        ErrorSource::Server,
        if may_pass {
            ErrorKind::Unreachable
        } else {
            ErrorKind::Credentials
        },
        message.to_string(),
    )
}

impl From<Error> for JobError {
    fn from(error: Error) -> Self {
        no_token(error.code() == tonic::Code::Unavailable, error)
    }
}

impl Coordinator {
    pub(crate) async fn set_login(&self, request: SetLoginRequest) -> Result<SetLoginResponse> {
        let SetLoginRequest {
            id,
            login_json,
            dry_run,
        } = request;
        if id.len() > 64
            || !id.bytes().all(|byte| byte.is_ascii_graphic())
            || login_json.len() > MAX_LOGIN_BYTES
        {
            return Err(Error::Request(
                "this is not a sign-in that `evalfarm login` made".to_owned(),
            ));
        }
        if login_json.is_empty() && !dry_run {
            return Ok(SetLoginResponse {
                existed: self.store.delete_login(&id).await?,
            });
        }
        let (key, existed) = (self.logins.key()?, self.store.login(&id).await?.is_some());
        if !dry_run {
            // The parser's message could quote a token.
            let mut login: Login = serde_json::from_str(&login_json)
                .map_err(|_| Error::Request("the sign-in cannot be read".to_owned()))?;
            login.since_ms = now_ms();
            self.store.put_login(&id, key.encrypt(&login, &id)).await?;
        }
        Ok(SetLoginResponse { existed })
    }

    /// Every coordinator answers, and the worker takes the first answer.
    pub(crate) fn hand_out_token(
        &self,
        TokenRequest {
            worker,
            login,
            refused,
            public_key,
        }: TokenRequest,
    ) {
        let (coordinator, Ok(place)) = (
            self.clone(),
            self.logins.requests.clone().try_acquire_owned(),
        ) else {
            return;
        };
        tokio::spawn(async move {
            if let Some(sealed) = Sealed::to(
                &public_key,
                &coordinator.token(&login, refused.as_deref()).await,
            ) {
                coordinator
                    .queue
                    .broadcast(Control::Token {
                        worker,
                        public_key,
                        sealed,
                    })
                    .await;
            }
            drop(place);
        });
    }

    async fn token(&self, id: &str, refused: Option<&str>) -> std::result::Result<Token, JobError> {
        let (key, asked_at) = (self.logins.key()?, now_ms());
        loop {
            let stored = self
                .store
                .login(id)
                .await?
                .ok_or_else(|| no_token(false, "nobody has signed in to its URL"))?;
            let login = key.decrypt::<Login>(&stored, id);
            let mut login = login.ok_or_else(|| {
                no_token(
                    false,
                    "its sign-in was stored with another EVALFARM_LOGIN_KEY",
                )
            })?;
            let token = login.token(now_ms());
            if !login.has_token(refused) && !token.renew_in.is_zero() {
                return Ok(token);
            }
            if self.store.lock_login(id, &stored, LOCK_MS).await? {
                let renewed = login.renew(now_ms()).await;
                self.save(id, &stored, &key.encrypt(&login, id)).await?;
                let failed = |error: evalfarm_oauth::Error| {
                    no_token(
                        error.may_pass(),
                        format!("its sign-in cannot be renewed: {error}"),
                    )
                };
                return renewed.map(|()| login.token(now_ms())).or_else(|error| {
                    // The old token serves until it expires, and the worker asks again shortly.
                    let is_usable = !login.has_token(refused) && !token.expires_in.is_zero();
                    let renew_in = token.expires_in.min(RETRY_RENEWAL_IN);
                    if is_usable {
                        Ok(Token { renew_in, ..token })
                    } else {
                        Err(failed(error))
                    }
                });
            }
            if now_ms() - asked_at > LOCK_MS / 6 {
                return Err(no_token(
                    true,
                    "another process is still renewing its sign-in",
                ));
            }
            sleep(LOOK_EVERY).await;
        }
    }

    /// The new refresh token exists nowhere else, so this rides out a database that is briefly away.
    async fn save(&self, id: &str, seen: &str, encrypted: &str) -> Result<()> {
        for _ in 1..SAVE_TRIES {
            if self.store.unlock_login(id, seen, encrypted).await.is_ok() {
                return Ok(());
            }
            sleep(LOOK_EVERY * 10).await;
        }
        self.store.unlock_login(id, seen, encrypted).await
    }
}
