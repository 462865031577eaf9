//! One turn of an agent whose tools are answered by whoever asked for it.

use evalfarm_model::consult::{NextTurn, Turn};
use evalfarm_model::result::{ErrorKind, ErrorSource, JobError};
use evalfarm_model::trace::{Ending, ToolCall};
use rmcp::model::Tool;

use crate::mcp::Listing;
use crate::model::{Call, Conversation, Next, Sent, ToolResult};
use crate::runtime::Shared;
use crate::tools::read_arguments;
use crate::{Access, Model, Recorder, redact};

pub async fn take(
    shared: &Shared,
    model: &Model,
    worker_request: NextTurn,
    access: &dyn Access,
) -> Result<Turn, JobError> {
    if worker_request.earlier.iter().any(|turn| turn.has_switched) {
        model.api.switch();
    }
    let tools = worker_request.tools.into_iter().map(|tool| {
        Tool::new(
            tool.name,
            tool.description,
            tool.input_schema.as_object().cloned().unwrap_or_default(),
        )
    });
    let toolbox = model.toolbox(vec![Listing::new("evalfarm", tools.collect())], access);
    let mut conversation = Conversation::new(
        &toolbox.opening,
        model.user_message(&worker_request.prompt, &[])?,
    );
    for turn in &worker_request.earlier {
        conversation.push(&turn.message);
        let results: Vec<_> = turn
            .calls
            .iter()
            .map(|call| ToolResult { call, images: &[] })
            .collect();
        model.push_results(&mut conversation, &results);
    }
    let sent = model
        .send(
            shared,
            &mut conversation,
            model.timeout(),
            &mut Recorder::new(),
        )
        .await;
    let has_switched = model.api.has_switched();
    let ending = match sent.map_err(|failed| failed.error)? {
        Sent::Replied {
            call,
            next: Next::End(Ending::Answered),
            ..
        } => {
            return Ok(Turn {
                text: call.text,
                message: call.message,
                has_switched,
                calls: Vec::new(),
            });
        }
        Sent::Replied {
            call,
            next: Next::Continue { calls, replay },
            ..
        } => {
            // All of this goes to the coordinator, so it is masked.
            let asked = |call: Call| {
                ToolCall::asked(
                    call.id,
                    redact::text(call.name, access),
                    read_arguments(&call.arguments, access).0,
                )
            };
            let message = replay.map_or(call.message, |replay| redact::json(&replay, access));
            let calls = calls.into_iter().map(asked).collect();
            return Ok(Turn {
                text: call.text,
                message,
                has_switched,
                calls,
            });
        }
        Sent::Replied {
            next: Next::End(ending),
            ..
        }
        | Sent::Stopped { ending, .. } => ending,
    };
    let message = format!(
        "`{}` gave no answer ({ending:?}). Ask a narrower question, or another model.",
        model.agent().id
    );
    Err(JobError::new(
        ErrorSource::Provider,
        ErrorKind::Rejected,
        message,
    ))
}
