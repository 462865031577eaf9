//! Getting a sign-in's access token from a coordinator. Its refresh token never comes here.

use std::sync::Arc;
use std::time::Duration;

use evalfarm_model::result::{ErrorKind, ErrorSource, JobError};
use evalfarm_oauth::{Recipient, Sealed, Token, fingerprint, login_id};
use evalfarm_queue::{Queue, Signal, TokenRequest};
use tokio::sync::broadcast;
use tokio::time::timeout;
use url::Url;

const ASK_EVERY: Duration = Duration::from_secs(2);
const ASKS: usize = 10;
/// So that a new sign-in soon replaces the old one.
const TRUSTED_FOR: Duration = Duration::from_secs(60);

pub struct Logins {
    worker: String,
    queue: Arc<dyn Queue>,
    answers: broadcast::Sender<(String, Sealed)>,
}

impl Logins {
    pub fn new(worker: String, queue: Arc<dyn Queue>) -> Self {
        Self {
            worker,
            queue,
            answers: broadcast::Sender::new(64),
        }
    }

    pub fn hear(&self, public_key: String, sealed: Sealed) {
        self.answers.send((public_key, sealed)).ok();
    }

    pub async fn token(&self, server: &Url, refused: Option<&str>) -> Result<Token, JobError> {
        let (recipient, mut answers) = (Recipient::generate(), self.answers.subscribe());
        let (login, public_key) = (login_id(server), recipient.public_key());
        let request = TokenRequest {
            worker: self.worker.clone(),
            login,
            refused: refused.map(fingerprint),
            public_key,
        };
        for _ in 0..ASKS {
            self.queue.announce(Signal::Token(request.clone())).await;
            let own_answer = async {
                loop {
                    let own = answers
                        .recv()
                        .await
                        .ok()
                        .filter(|(public_key, _)| *public_key == request.public_key);
                    if let Some(answer) = own
                        .and_then(|(_, sealed)| recipient.open::<Result<Token, JobError>>(&sealed))
                    {
                        return answer;
                    }
                }
            };
            if let Ok(answer) = timeout(ASK_EVERY, own_answer).await {
                return answer.map(|token| Token {
                    renew_in: token.renew_in.min(TRUSTED_FOR),
                    ..token
                });
            }
        }
        Err(JobError::new(
            ErrorSource::Server,
            ErrorKind::Unreachable,
            "no coordinator answered the request for it",
        ))
    }
}
