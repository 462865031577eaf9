//! The one path that sends to every provider: quota, request, retries and error messages.

use std::time::Duration;

use evalfarm_core::result::{ErrorKind, JobError};
use evalfarm_core::trace::{Ending, Event, ModelCall, Retry};
use jiff::Timestamp;
use reqwest::{Method, Request};
use tokio::time::{Instant, sleep, timeout};

use super::api::Api;
use super::codec::{Next, Reply, Unusable};
use super::failure::{Cause, Complaint, classify};
use super::retry::{Hints, Retries};
use super::{Conversation, Model, provider_error, rate_limits};
use crate::http::{self, BodyError};
use crate::limits::mebibytes;
use crate::recorder::millis;
use crate::runtime::Shared;
use crate::{Observation, Recorder, redact};

pub enum Sent {
    Replied {
        call: ModelCall,
        next: Next,
        took: Duration,
    },
    /// The agent ended without a reply.
    Stopped {
        ending: Ending,
        took: Duration,
    },
}

pub struct Failed {
    pub error: JobError,
    /// The provider objects to something in the request's body.
    pub bad_request: bool,
}

struct Failure {
    cause: Cause,
    /// Completes a sentence about the provider. It is already redacted.
    what: String,
    should_retry: Option<bool>,
}

impl Failure {
    fn new(cause: Cause, what: String) -> Self {
        Self { cause, what, should_retry: None }
    }
}

impl Model {
    /// Sends until there is a reply, and records each retry. Only the last request is on the agent's clock.
    pub(crate) async fn send(
        &self,
        shared: &Shared,
        conversation: &mut Conversation,
        time_left: Duration,
        trace: &mut Recorder,
    ) -> Result<Sent, Failed> {
        let began = Instant::now();
        let patience = shared.limits.provider_silence.max(self.timeout() / 2);
        let mut retries = Retries::default();
        loop {
            let permit = shared.quota.acquire(&self.resource, conversation.estimated_tokens()).await;
            self.catch_up(conversation).map_err(|error| Failed { error, bad_request: false })?;
            let started = Instant::now();
            let mut seen = Observation::default();
            let exchange = self.exchange(conversation, shared.limits.model_reply_bytes, &mut seen);
            let outcome = timeout(time_left.min(patience), exchange).await.unwrap_or_else(|_| {
                let cause = if time_left > patience { Cause::Silent } else { Cause::Ended(Ending::Timeout) };
                Err(Failure::new(cause, format!("sent no reply in {patience:?}")))
            });
            let took = started.elapsed();
            match &outcome {
                Ok(reply) => seen.usage = reply.usage,
                Err(Failure { cause: Cause::Ended(_), .. }) => {}
                Err(Failure { cause: Cause::Throttled, .. }) => seen.throttled = true,
                Err(_) => seen.failed = true,
            }
            let retry_after = seen.retry_after;
            permit.settle(seen);

            let failure = match outcome {
                Ok(Reply { message, text, finish_reason, usage, next }) => {
                    self.api.note_reply();
                    let (at_ms, duration_ms, waited_ms) = (trace.at_ms(started), millis(took), millis(started - began));
                    let call =
                        ModelCall { at_ms, duration_ms, waited_ms, text, finish_reason, model: None, usage, message };
                    return Ok(Sent::Replied { call, next, took });
                }
                Err(Failure { cause: Cause::Ended(ending), .. }) => return Ok(Sent::Stopped { ending, took }),
                Err(failure) => failure,
            };
            let hints = Hints { retry_after, should_retry: failure.should_retry };
            let mut reason = format!("The provider {}", failure.what);
            let delay = if conversation.origin.is_some() && self.api.switch_after(conversation.api, failure.cause) {
                reason += &format!(". Using the {} API from now on", self.api.current().name());
                Duration::ZERO
            } else {
                let delay = retries.after(failure.cause, hints, shared.limits.first_backoff, fastrand::f64());
                delay.ok_or_else(|| self.give_up(&failure))?
            };
            trace.events.push(Event::Retry(Retry { at_ms: trace.now_ms(), reason, delay_ms: millis(delay) }));
            sleep(delay).await;
        }
    }

    async fn exchange(
        &self,
        conversation: &Conversation,
        limit: usize,
        seen: &mut Observation,
    ) -> Result<Reply, Failure> {
        let mut request = Request::new(Method::POST, self.endpoint.url(conversation.api).clone());
        *request.headers_mut() = self.endpoint.headers.clone();
        *request.body_mut() = Some(conversation.body().into());
        let mut response = self.client.execute(request).await.map_err(|error| self.broken(error))?;
        *seen = rate_limits::observe(response.headers(), Timestamp::now());

        let status = response.status();
        let (body, unusable) = if status.is_success() {
            let body = http::read_body(&mut response, limit).await.map_err(|error| match error {
                BodyError::Broken(error) => self.broken(error),
                BodyError::TooLarge => Failure::new(Cause::ReplyTooLarge, format!("sent over {}", mebibytes(limit))),
            })?;
            match conversation.api.codec().read(self.agent.provider, &body, &*self.access) {
                Ok(reply) => return Ok(reply),
                Err(unusable) => (body, Some(unusable)),
            }
        } else {
            (http::read_error_body(&mut response).await, None)
        };

        let complaint = Complaint::parse(&body);
        seen.retry_after = seen.retry_after.or(complaint.retry_after);
        let as_status = |status| classify(conversation.api, status, &complaint, seen, conversation.estimated_tokens());
        let cause = match unusable {
            None => as_status(status.as_u16()),
            Some(Unusable::NotThisApi) if complaint.message.is_none() && complaint.inner_status.is_none() => {
                Cause::Unreadable
            }
            Some(_) => as_status(complaint.status_meant()),
        };
        let words = complaint.message.unwrap_or_else(|| redact::body(&body, &*self.access));
        Err(Failure {
            cause,
            what: http::answered(status, &redact::excerpt(&words, &*self.access)),
            should_retry: http::header(response.headers(), "x-should-retry").and_then(|text| text.parse().ok()),
        })
    }

    fn broken(&self, error: reqwest::Error) -> Failure {
        let (cause, what) = match error.is_connect() {
            true => (Cause::Unreachable, "cannot be reached"),
            false => (Cause::Outage, "broke the connection"),
        };
        let detail = redact::excerpt(&http::cause(&error.without_url()), &*self.access);
        Failure::new(cause, format!("{what} ({detail})"))
    }

    fn give_up(&self, failure: &Failure) -> Failed {
        let check_url = |also: &str| format!("Check {}{also}.", self.endpoint.url_setting);
        let (kind, advice) = match failure.cause {
            Cause::Throttled => (ErrorKind::Transient, "Lower the concurrency, or try again later.".into()),
            Cause::Outage | Cause::Silent => (ErrorKind::Transient, "Try again later.".into()),
            Cause::Unreadable => (ErrorKind::Transient, check_url(", as that is not a reply of this provider's API")),
            Cause::Unreachable => (ErrorKind::Unreachable, check_url(" and that the server is running")),
            Cause::Credentials => (ErrorKind::Credentials, self.endpoint.key_advice.clone()),
            Cause::Credit => (ErrorKind::Credit, "Add credit or raise the account's spending limit.".into()),
            Cause::DailyQuota => (ErrorKind::Credit, "The day's quota is spent. Raise it, or resume tomorrow.".into()),
            Cause::NotFound | Cause::NeedsChat if self.api.has_switched() => {
                let also = format!(" and the model's name, as the {} API was tried too", self.api.current().name());
                (ErrorKind::Setup, check_url(&also))
            }
            Cause::NeedsResponses if !self.api.all().any(|api| api == Api::Responses) => {
                (ErrorKind::Setup, "The model needs the Responses API. Use `provider: openai`.".into())
            }
            Cause::TooManyTools => (ErrorKind::Setup, "Offer fewer tools.".into()),
            Cause::BadSampling(name) => {
                (ErrorKind::Setup, format!("`{}` refuses this `{name}`. Remove it from the agent.", self.agent.model))
            }
            Cause::NotFound => (ErrorKind::Setup, check_url(&format!(" and the model's name, `{}`", self.agent.model))),
            Cause::Redirected => (ErrorKind::Setup, check_url(", as redirects to another origin are not followed")),
            Cause::BadSetting | Cause::NeedsResponses | Cause::NeedsChat => {
                (ErrorKind::Setup, "Change that setting of the agent, or leave it out.".into())
            }
            Cause::OverTokenLimit => (
                ErrorKind::Rejected,
                "The request exceeds a minute's token limit. Shorten it or lower `max_tokens`.".into(),
            ),
            Cause::ReplyTooLarge => (ErrorKind::Rejected, "Set a lower `max_tokens`.".into()),
            Cause::Rejected | Cause::Ended(_) => {
                (ErrorKind::Rejected, "Check the prompt and the agent's settings.".into())
            }
        };
        let origin = self.endpoint.base_url.origin().ascii_serialization();
        let (id, origin) = (&self.agent.id, self.access.redact(&origin));
        Failed {
            error: provider_error(kind, format!("The provider of `{id}` at {origin} {}. {advice}", failure.what)),
            bad_request: matches!(failure.cause, Cause::BadSetting | Cause::Rejected),
        }
    }
}
