//! One request to a provider: its quota, its reply or failure, and what it may have cost.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use evalfarm_model::result::{JobError, Usage};
use evalfarm_model::trace::{Ending, Event, Retry, RetryKind};
use jiff::Timestamp;
use reqwest::{Method, Request, Response};
use tokio::time::{Instant, timeout};

use super::codec::Unusable;
use super::complaint::Complaint;
use super::failure::{Cause, classify};
use super::reply::{self, Receipt, Reply};
use super::retry::Hints;
use super::{Conversation, Model, output_limit, rate_limits};
use crate::http::{self, BodyError};
use crate::limits::mebibytes;
use crate::recorder::millis;
use crate::runtime::Shared;
use crate::{Observation, Recorder, lock, redact};

/// A gateway stopped waiting, and the model behind it may have gone on.
const GATEWAY_TIMEOUTS: [u16; 2] = [504, 524];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Agent,
    /// A judge, or an assistant that is asked as one.
    Judge {
        has_schema: bool,
    },
}

/// Sends the requests that it takes to get one turn.
pub struct Sender<'a> {
    pub model: &'a Model,
    pub shared: &'a Shared,
    pub role: Role,
    pub trace: &'a mut Recorder,
}

pub struct Exchange {
    pub outcome: Result<Reply, Failure>,
    pub started: Instant,
    pub took: Duration,
}

pub struct Failure {
    pub cause: Cause,
    /// Completes a sentence about the provider. It is already redacted.
    pub what: String,
    pub status: Option<u16>,
    pub hints: Hints,
    pub usage: Option<Usage>,
    pub may_be_billed: bool,
}

impl Failure {
    pub fn new(cause: Cause, what: String) -> Self {
        Self {
            cause,
            what,
            status: None,
            hints: Hints::default(),
            usage: None,
            may_be_billed: false,
        }
    }

    fn after_sending(cause: Cause, what: String) -> Self {
        Self {
            may_be_billed: true,
            ..Self::new(cause, what)
        }
    }
}

impl Sender<'_> {
    /// An error means that the request could not be written.
    pub async fn exchange(
        &mut self,
        conversation: &mut Conversation,
        time_left: Duration,
    ) -> Result<Exchange, JobError> {
        let model = self.model;
        let permit = self
            .shared
            .quota
            .acquire(&model.resource, conversation.estimated_tokens())
            .await;
        model.catch_up(conversation)?;
        conversation.lower_default_limit(model.max_output_tokens.load(Relaxed));

        // This event stays in the trace only if the job is cancelled before the reply comes.
        let reason = "The job was stopped while it waited for the provider".to_owned();
        self.trace.events.push(Event::Retry(Retry {
            is_cost_unknown: true,
            ..self.event(RetryKind::Abandoned, reason)
        }));
        let patience = self.shared.limits.provider_silence.max(model.timeout() / 2);
        let wait = time_left.min(patience);
        let started = Instant::now();
        let mut seen = Observation::default();
        let mut outcome = match timeout(wait, self.post(conversation, &mut seen)).await {
            Ok(outcome) => outcome,
            Err(_) => {
                let cause = if time_left > patience {
                    Cause::Silent
                } else {
                    Cause::Ended(Ending::Timeout)
                };
                Err(Failure::after_sending(
                    cause,
                    format!("sent no reply in {wait:.1?}"),
                ))
            }
        };
        let took = started.elapsed();
        self.trace.events.pop();

        match &outcome {
            Ok(reply) => {
                model.api.note_reply();
                seen.usage = reply.receipt.usage;
                seen.may_be_billed = true;
            }
            Err(failure) => {
                seen.usage = failure.usage;
                seen.may_be_billed = failure.may_be_billed;
                seen.throttled = failure.cause == Cause::Throttled;
                seen.failed = !matches!(
                    failure.cause,
                    Cause::Throttled | Cause::Ended(_) | Cause::OutputLimit(_)
                );
            }
        }
        if lock(&model.throttling).is_endless(seen.throttled, Instant::now())
            && let Err(failure) = &mut outcome
        {
            failure.cause = Cause::AlwaysThrottled;
        }
        permit.settle(seen);
        Ok(Exchange {
            outcome,
            started,
            took,
        })
    }

    async fn post(
        &self,
        conversation: &Conversation,
        seen: &mut Observation,
    ) -> Result<Reply, Failure> {
        let model = self.model;
        let mut request = Request::new(Method::POST, model.endpoint.url(conversation.api).clone());
        *request.headers_mut() = model.endpoint.headers.clone();
        *request.body_mut() = Some(conversation.body().into());
        let mut response = model
            .client
            .execute(request)
            .await
            .map_err(|error| self.broken(error))?;
        *seen = rate_limits::observe(response.headers(), Timestamp::now());

        let is_success = response.status().is_success();
        let body = if is_success {
            self.read_body(&mut response).await?
        } else {
            http::read_error_body(&mut response).await
        };
        let receipt = Receipt::read(&body, model.agent.provider);
        let unusable = match is_success.then(|| reply::read_turn(conversation, &body, &receipt)) {
            Some(Ok(turn)) => return Ok(Reply { turn, receipt }),
            Some(Err(unusable)) => Some(unusable),
            None => None,
        };

        let status = response.status().as_u16();
        let complaint = Complaint::parse(&body);
        seen.retry_after = seen.retry_after.or(complaint.retry_after);
        let mut cause = self.cause(conversation, status, unusable.as_ref(), &complaint, seen);
        if cause == Cause::MalformedCall && self.role == Role::Agent {
            let turn = match unusable {
                Some(Unusable::MalformedCall {
                    finish_reason,
                    written,
                }) => reply::withheld_turn(conversation.api, &body, finish_reason, &written),
                _ => reply::withheld_turn(
                    conversation.api,
                    &body,
                    format!("HTTP {status}"),
                    &complaint.failed_generation,
                ),
            };
            return Ok(Reply { turn, receipt });
        }
        let was_generated = matches!(cause, Cause::MalformedCall | Cause::Ended(Ending::Refusal));
        if cause == Cause::MalformedCall {
            // A judge is not under test, so it may try again.
            cause = Cause::Outage;
        }
        let words = match (complaint.message, unusable) {
            (Some(message), _) => message,
            (None, Some(Unusable::Aborted { finish_reason })) => {
                format!("an unfinished reply, with the finish reason {finish_reason:?}")
            }
            (None, _) => redact::body(&body, &*model.access),
        };
        let should_retry =
            http::header(response.headers(), "x-should-retry").and_then(|text| text.parse().ok());
        Err(Failure {
            cause,
            what: http::answered(response.status(), &redact::excerpt(&words, &*model.access)),
            status: Some(status),
            hints: Hints {
                retry_after: seen.retry_after,
                should_retry,
                billed_output: receipt.usage.is_some_and(|usage| usage.output > 0),
            },
            usage: receipt.usage,
            may_be_billed: was_generated
                || GATEWAY_TIMEOUTS.contains(&status)
                || (is_success && matches!(cause, Cause::Outage | Cause::Unreadable)),
        })
    }

    async fn read_body(&self, response: &mut Response) -> Result<bytes::Bytes, Failure> {
        let limit = self.shared.limits.model_reply_bytes;
        http::read_body(response, limit)
            .await
            .map_err(|error| match error {
                BodyError::Broken(error) => self.broken(error),
                BodyError::TooLarge => Failure::after_sending(
                    Cause::ReplyTooLarge,
                    format!("sent over {}", mebibytes(limit)),
                ),
            })
    }

    fn cause(
        &self,
        conversation: &Conversation,
        status: u16,
        unusable: Option<&Unusable>,
        complaint: &Complaint,
        seen: &Observation,
    ) -> Cause {
        let status = match unusable {
            None => status,
            Some(Unusable::MalformedCall { .. }) => return Cause::MalformedCall,
            Some(Unusable::NotThisApi)
                if complaint.message.is_none() && complaint.inner_status.is_none() =>
            {
                return Cause::Unreadable;
            }
            Some(_) => complaint.status_meant(),
        };
        let cause = classify(
            conversation.api,
            status,
            complaint,
            seen,
            conversation.estimated_tokens(),
        );
        if matches!(status, 400 | 422)
            && cause != Cause::MalformedCall
            && let (Some(sent), Some(message)) = (conversation.default_limit, &complaint.message)
            && let Some(lower) = output_limit::after_refusal(&self.model.agent, sent, message)
        {
            return Cause::OutputLimit(lower);
        }
        cause
    }

    fn broken(&self, error: reqwest::Error) -> Failure {
        let is_connect = error.is_connect();
        let detail = redact::excerpt(&http::cause(&error.without_url()), &*self.model.access);
        match is_connect {
            true => Failure::new(Cause::Unreachable, format!("cannot be reached ({detail})")),
            false => {
                Failure::after_sending(Cause::Outage, format!("broke the connection ({detail})"))
            }
        }
    }

    pub fn event(&self, kind: RetryKind, reason: String) -> Retry {
        Retry {
            at_ms: self.trace.now_ms(),
            reason,
            kind,
            by_judge: self.role != Role::Agent,
            ..Retry::default()
        }
    }

    /// Puts a failed request into the trace, with what it cost.
    pub fn record(&mut self, kind: RetryKind, failure: &Failure, delay: Duration) {
        self.trace.events.push(Event::Retry(Retry {
            delay_ms: millis(delay),
            usage: failure.usage,
            is_cost_unknown: failure.may_be_billed && failure.usage.is_none(),
            ..self.event(kind, format!("The provider {}", failure.what))
        }));
    }
}
