//! One model call whose reply must fit a schema.

use std::sync::atomic::Ordering;

use evalfarm_model::result::{ErrorKind, ErrorSource, JobError};
use evalfarm_model::trace::{Ending, Event, JudgeCall, Retry};
use serde_json::Value;

use crate::model::{Conversation, Failed, Next, Role, Sender, Sent};
use crate::runtime::Shared;
use crate::{Model, Recorder};

/// What is asked. The reply must fit `schema`.
#[derive(Clone, Copy)]
pub struct Question<'a> {
    pub system: &'a str,
    pub prompt: &'a str,
    pub schema: &'a Value,
}

/// The reply's text, or how the model stopped short of one.
async fn reply(
    shared: &Shared,
    model: &Model,
    question: Question<'_>,
    trace: &mut Recorder,
) -> Result<Result<String, Option<Ending>>, JobError> {
    Ok(match send(shared, model, question, trace).await? {
        Sent::Stopped { ending, .. } => Err(Some(ending)),
        Sent::Replied { call, next, .. } => {
            let (text, judge) = (call.text.clone(), model.agent().id.clone());
            trace.events.push(Event::JudgeCall(JudgeCall {
                judge,
                prompt: question.prompt.to_owned(),
                call,
            }));
            match next {
                Next::End(Ending::Answered) => Ok(text),
                Next::End(ending) => Err(Some(ending)),
                Next::Continue { .. } => Err(None),
            }
        }
    })
}

/// With what a judge's user can do about it.
fn shortfall(ending: Option<Ending>) -> (ErrorKind, &'static str, &'static str) {
    match ending {
        Some(Ending::Timeout) => (
            ErrorKind::Transient,
            "did not reply in time",
            "Raise its `timeout`",
        ),
        Some(Ending::Refusal) => (ErrorKind::Rejected, "refused", "Choose another judge"),
        Some(Ending::Truncated) => (ErrorKind::Rejected, "was cut off", "Raise its `max_tokens`"),
        Some(Ending::ContextOverflow) => (
            ErrorKind::Rejected,
            "cannot fit all that it was shown",
            "Show it less in `agent_context`",
        ),
        _ => (
            ErrorKind::Transient,
            "did not finish its reply",
            "Run the job again",
        ),
    }
}

pub async fn grade(
    shared: &Shared,
    judge: &Model,
    question: Question<'_>,
    trace: &mut Recorder,
) -> Result<String, JobError> {
    let replied = reply(shared, judge, question, trace).await;
    replied
        .map_err(|error| JobError {
            origin: ErrorSource::Judge,
            ..error
        })?
        .map_err(|ending| {
            let (kind, problem, next_step) = shortfall(ending);
            JobError::new(
                ErrorSource::Judge,
                kind,
                format!("The judge `{}` {problem}. {next_step}.", judge.agent().id),
            )
        })
}

/// For an assistant, whose model has no settings to change.
pub async fn consult(
    shared: &Shared,
    model: &Model,
    question: Question<'_>,
) -> Result<String, JobError> {
    reply(shared, model, question, &mut Recorder::new())
        .await?
        .map_err(|ending| {
            let ((kind, problem, _), id) = (shortfall(ending), &model.agent().id);
            JobError::new(
                ErrorSource::Provider,
                kind,
                format!("`{id}` {problem}. Ask for less, or name another model."),
            )
        })
}

/// Asks for structured output, and puts the schema in the system prompt for a server that refuses that.
async fn send(
    shared: &Shared,
    judge: &Model,
    Question {
        system,
        prompt,
        schema,
    }: Question<'_>,
    trace: &mut Recorder,
) -> Result<Sent, JobError> {
    let mut structured = !judge.refuses_schemas.load(Ordering::Relaxed);
    loop {
        let opening = match structured {
            true => judge.judge_opening(system, Some(schema)),
            false => judge.judge_opening(
                &format!("{system}\n\nReply only with JSON of this schema: {schema}"),
                None,
            ),
        };
        let mut conversation = Conversation::new(&opening, judge.user_message(prompt, &[])?);
        let mut sender = Sender {
            model: judge,
            shared,
            role: Role::Judge {
                has_schema: structured,
            },
            trace,
        };
        match sender.send(&mut conversation, judge.timeout()).await {
            Err(Failed {
                error,
                bad_request: true,
            }) if structured => {
                let reason = format!("Asking again without structured output. {error}");
                trace.events.push(Event::Retry(Retry {
                    at_ms: trace.now_ms(),
                    reason,
                    by_judge: true,
                    ..Retry::default()
                }));
                structured = false;
            }
            Err(failed) => return Err(failed.error),
            Ok(sent) => {
                // Only a reply shows that the schema, and not something else, was refused.
                let proven = !structured && matches!(sent, Sent::Replied { .. });
                judge.refuses_schemas.fetch_or(proven, Ordering::Relaxed);
                return Ok(sent);
            }
        }
    }
}
