//! The one path that sends to every provider, until there is a turn or the request is given up.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use evalfarm_model::result::JobError;
use evalfarm_model::trace::{Ending, ModelCall, RetryKind};
use tokio::time::{Instant, sleep};

use super::codec::Next;
use super::control::Scope;
use super::exchange::{Exchange, Failure, Role, Sender};
use super::failure::Cause;
use super::retry::Retries;
use super::{Conversation, Model};
use crate::Recorder;
use crate::recorder::millis;
use crate::runtime::Shared;

#[expect(
    clippy::large_enum_variant,
    reason = "nearly all are replies, and none is kept"
)]
pub enum Sent {
    Replied {
        call: ModelCall,
        next: Next,
        took: Duration,
    },
    /// The agent ended without a reply.
    Stopped { ending: Ending, took: Duration },
}

pub struct Failed {
    pub error: JobError,
    /// The provider objects to something in the request's body.
    pub bad_request: bool,
}

impl From<JobError> for Failed {
    fn from(error: JobError) -> Self {
        Self {
            error,
            bad_request: false,
        }
    }
}

impl Model {
    /// Sends an agent's request.
    pub(crate) async fn send(
        &self,
        shared: &Shared,
        conversation: &mut Conversation,
        time_left: Duration,
        trace: &mut Recorder,
    ) -> Result<Sent, Failed> {
        Sender {
            model: self,
            shared,
            role: Role::Agent,
            trace,
        }
        .send(conversation, time_left)
        .await
    }
}

impl Sender<'_> {
    /// Sends until there is a reply, and records each retry. Only the last request is on the agent's clock.
    pub async fn send(
        &mut self,
        conversation: &mut Conversation,
        time_left: Duration,
    ) -> Result<Sent, Failed> {
        let began = Instant::now();
        let mut retries = Retries::default();
        let mut has_control_passed = false;
        loop {
            let Exchange {
                outcome,
                started,
                took,
            } = self.exchange(conversation, time_left).await?;
            let mut failure = match outcome {
                Ok(reply) => {
                    let (mut call, next) = reply.into_traced(conversation, &*self.model.access);
                    call.at_ms = self.trace.at_ms(started);
                    call.duration_ms = millis(took);
                    call.waited_ms = millis(started - began);
                    return Ok(Sent::Replied { call, next, took });
                }
                Err(failure) => failure,
            };
            if let Cause::Ended(ending) = failure.cause {
                self.record(RetryKind::Abandoned, &failure, Duration::ZERO);
                let may_have_hung = ending == Ending::Timeout && self.role == Role::Agent;
                if !may_have_hung || !Box::pin(self.was_hanging()).await? {
                    return Ok(Sent::Stopped { ending, took });
                }
                failure = Failure::new(
                    Cause::Silent,
                    "hung, and sent no reply even to a short request in time".into(),
                );
            }

            let api = &self.model.api;
            let delay = if conversation.origin.is_some()
                && api.switch_after(conversation.api, failure.cause)
            {
                failure.what += &format!(". Using the {} API from now on", api.current().name());
                Some(Duration::ZERO)
            } else {
                self.delay_after(&failure, conversation, &mut retries)
            };
            if let Some(delay) = delay {
                self.record(RetryKind::Retried, &failure, delay);
                sleep(delay).await;
                continue;
            }

            // A judge's schema is the likelier fault, and its caller asks again without one.
            let may_be_the_schema =
                self.role == Role::Judge { has_schema: true } && failure.cause.is_bad_request();
            if may_be_the_schema {
                return Err(self.model.give_up(&failure, Scope::Unknown));
            }
            self.record(RetryKind::Abandoned, &failure, Duration::ZERO);
            match Box::pin(self.scope_of(&failure)).await? {
                // The trouble may have ended just before the control, so the job's own request goes once more.
                Scope::ThisJob if !has_control_passed => {
                    has_control_passed = true;
                    retries = Retries::default();
                }
                scope => return Err(self.model.give_up(&failure, scope)),
            }
        }
    }

    /// The wait before the request goes again, or `None` to give up. A refused default `max_tokens` is lowered.
    pub fn delay_after(
        &self,
        failure: &Failure,
        conversation: &mut Conversation,
        retries: &mut Retries,
    ) -> Option<Duration> {
        let Cause::OutputLimit(lower) = failure.cause else {
            return retries.after(
                failure.cause,
                failure.hints,
                self.shared.limits.first_backoff,
                fastrand::f64(),
            );
        };
        if lower.holds_for_all_jobs {
            self.model
                .max_output_tokens
                .fetch_min(lower.tokens, Relaxed);
        }
        conversation.lower_default_limit(lower.tokens);
        Some(Duration::ZERO)
    }
}
