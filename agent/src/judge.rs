//! One model call whose reply must fit a schema.

use std::sync::atomic::Ordering;

use evalfarm_core::result::{ErrorKind, ErrorSource, JobError};
use evalfarm_core::trace::{Ending, Event, JudgeCall, Retry};
use serde_json::Value;

use crate::model::{Conversation, Failed, Next, Sent};
use crate::runtime::Shared;
use crate::{Model, Recorder};

pub async fn ask(
    shared: &Shared,
    judge: &Model,
    system: &str,
    prompt: &str,
    schema: &Value,
    trace: &mut Recorder,
) -> Result<String, JobError> {
    let sent = send(shared, judge, system, prompt, schema, trace).await;
    let ending = match sent.map_err(|error| JobError { origin: ErrorSource::Judge, ..error })? {
        Sent::Stopped { ending, .. } => Some(ending),
        Sent::Replied { call, next, .. } => {
            let text = call.text.clone();
            let judge = judge.agent().id.clone();
            trace.events.push(Event::JudgeCall(JudgeCall { judge, prompt: prompt.to_owned(), call }));
            match next {
                Next::End(Ending::Answered) => return Ok(text),
                Next::End(ending) => Some(ending),
                Next::Continue { .. } => None,
            }
        }
    };
    let (kind, problem) = match ending {
        Some(Ending::Timeout) => (ErrorKind::Transient, "did not reply in time. Raise its `timeout`"),
        Some(Ending::Refusal) => (ErrorKind::Rejected, "refused to grade this answer. Choose another judge"),
        Some(Ending::Truncated) => (ErrorKind::Rejected, "was cut off. Raise its `max_tokens`"),
        Some(Ending::ContextOverflow) => (ErrorKind::Rejected, "cannot fit this job. Show it less in `agent_context`"),
        _ => (ErrorKind::Transient, "did not finish its reply. Run the job again"),
    };
    Err(JobError::new(ErrorSource::Judge, kind, format!("The judge `{}` {problem}.", judge.agent().id)))
}

/// Asks for structured output, and puts the schema in the system prompt for a server that refuses that.
async fn send(
    shared: &Shared,
    judge: &Model,
    system: &str,
    prompt: &str,
    schema: &Value,
    trace: &mut Recorder,
) -> Result<Sent, JobError> {
    let mut structured = !judge.refuses_schemas.load(Ordering::Relaxed);
    loop {
        let opening = match structured {
            true => judge.judge_opening(system, Some(schema)),
            false => judge.judge_opening(&format!("{system}\n\nReply only with JSON of this schema: {schema}"), None),
        };
        let mut conversation = Conversation::new(&opening, judge.user_message(prompt, &[])?);
        match judge.send(shared, &mut conversation, judge.timeout(), trace).await {
            Err(Failed { error, bad_request: true }) if structured => {
                let reason = format!("Asking again without structured output. {error}");
                trace.events.push(Event::Retry(Retry { at_ms: trace.now_ms(), reason, delay_ms: 0.0 }));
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
