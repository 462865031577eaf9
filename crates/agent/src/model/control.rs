//! A short request without tools, which shows whether a failure is one job's or would meet every job.
//!
//! Providers word their refusals in too many ways for a list, and a request that hangs has no words at all.

use std::time::Duration;

use evalfarm_model::result::JobError;
use evalfarm_model::trace::{Ending, Event, Retry, RetryKind};
use tokio::time::sleep;

use super::Conversation;
use super::exchange::{Failure, Sender};
use super::failure::Cause;
use super::retry::Retries;

/// OpenAI's JSON mode refuses a prompt without that word.
const PROMPT: &str = "Reply with just OK, in JSON if you must.";
const MIN_WAIT: Duration = Duration::from_secs(60);
/// An answer within this part of the agent's timeout, and within these bounds, was not held up.
const PROMPT_PART: u32 = 4;
const MIN_PROMPT_TIME: Duration = Duration::from_secs(1);
const MAX_PROMPT_TIME: Duration = Duration::from_secs(15);
const STALL_FACTOR: u32 = 4;

/// How long the model took to answer, or why it did not.
type Control = Result<Duration, Failure>;

/// Whose fault a failure is.
pub enum Scope {
    ThisJob,
    EveryJob,
    Unknown,
}

impl Sender<'_> {
    pub async fn scope_of(&mut self, failure: &Failure) -> Result<Scope, JobError> {
        let is_in_doubt = match failure.cause {
            Cause::Credentials
            | Cause::NotFound
            | Cause::BadSetting
            | Cause::TooManyTools
            | Cause::NeedsResponses => true,
            // Before the first reply, a run is paused anyway once many cases are rejected.
            Cause::Rejected => self.model.api.has_replied(),
            // Other server errors say that the provider is overloaded or out of reach.
            Cause::Outage => matches!(failure.status, Some(200 | 500 | 502)),
            _ => false,
        };
        if !is_in_doubt {
            return Ok(Scope::Unknown);
        }
        Ok(match self.control(failure.cause != Cause::Outage).await? {
            Ok(_) => Scope::ThisJob,
            Err(same) if same.cause == failure.cause && same.status == failure.status => {
                Scope::EveryJob
            }
            Err(_) => Scope::Unknown,
        })
    }

    /// After the agent's time has run out in a request: whether the provider hung, and the model was not just slow.
    pub async fn was_hanging(&mut self) -> Result<bool, JobError> {
        let first = match self.control(true).await? {
            Ok(took) => took,
            Err(failure) => {
                let is_down = matches!(
                    failure.cause,
                    Cause::Ended(Ending::Timeout) | Cause::Outage | Cause::Unreachable
                );
                return Ok(is_down);
            }
        };
        if first <= (self.model.timeout() / PROMPT_PART).clamp(MIN_PROMPT_TIME, MAX_PROMPT_TIME) {
            return Ok(false);
        }
        // A slow model is slow again, whereas a provider that has come back is not.
        Ok(self
            .control(true)
            .await?
            .ok()
            .is_none_or(|second| first > second * STALL_FACTOR))
    }

    async fn control(&mut self, retries_outages: bool) -> Result<Control, JobError> {
        let model = self.model;
        let limits = &self.shared.limits;
        let wait = model.timeout().max(MIN_WAIT).min(limits.provider_silence);
        let mut conversation = Conversation::new(
            &model.opening(&model.request(None)),
            model.user_message(PROMPT, &[])?,
        );
        let mut retries = Retries::default();
        loop {
            let exchange = self.exchange(&mut conversation, wait).await?;
            let failure = match exchange.outcome {
                Ok(reply) => {
                    let usage = reply.receipt.usage;
                    let event = self.event(
                        RetryKind::Control,
                        "The model answers a short request".to_owned(),
                    );
                    self.trace.events.push(Event::Retry(Retry {
                        usage,
                        is_cost_unknown: usage.is_none(),
                        ..event
                    }));
                    return Ok(Ok(exchange.took));
                }
                Err(failure) => failure,
            };
            let delay = match failure.cause {
                Cause::Ended(_) => None,
                Cause::Outage if !retries_outages => None,
                _ => self.delay_after(&failure, &mut conversation, &mut retries),
            };
            self.record(RetryKind::Control, &failure, delay.unwrap_or_default());
            match delay {
                Some(delay) => sleep(delay).await,
                None => return Ok(Err(failure)),
            }
        }
    }
}
