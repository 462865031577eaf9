//! One attempt: open the sessions, then let model and tools take turns.

use std::sync::Arc;
use std::time::Duration;

use evalfarm_core::result::JobError;
use evalfarm_core::trace::{self, End, Ending, Event};
use futures::StreamExt;
use futures::future::try_join_all;
use futures::stream::FuturesOrdered;

use crate::mcp::Session;
use crate::model::{Call, Conversation, Next, Sent, ToolResult};
use crate::recorder::millis;
use crate::runtime::Shared;
use crate::steps::Stage;
use crate::tools::{Caller, Toolbox};
use crate::{Attempt, Model, Recorder, redact};

pub async fn run(shared: &Arc<Shared>, attempt: Attempt<'_>, trace: &mut Recorder) -> Result<(), JobError> {
    let Attempt { model, access, prompt, attachments, .. } = attempt;
    let first_message = model.user_message(prompt, attachments)?;
    let (sessions, toolbox) = open_sessions(shared, &attempt, trace).await?;
    let stage = Stage::new(shared, &attempt, &sessions, &toolbox)?;
    let working = async {
        stage.set_up(trace).await?;
        trace.events.push(Event::Prompt(trace::Prompt {
            system: model.agent().system.clone(),
            text: prompt.to_owned(),
            attachments: attachments.iter().map(|(attachment, _)| attachment.clone()).collect(),
        }));

        let conversation = Conversation::new(&toolbox.opening, first_message);
        let caller = Caller { quota: &*shared.quota, sessions: &sessions, toolbox: &toolbox, access: &**access };
        let mut turns = Turns { shared, model, caller, conversation, trace, worked: Duration::ZERO };
        let ending = turns.take().await?;
        let working_ms = millis(turns.worked);
        trace.events.push(Event::End(End { at_ms: trace.now_ms(), ending, working_ms }));
        stage.read_state(trace).await
    };
    let worked = working.await;
    stage.tear_down(trace).await;
    worked
}

async fn open_sessions(
    shared: &Arc<Shared>,
    attempt: &Attempt<'_>,
    trace: &mut Recorder,
) -> Result<(Vec<Arc<Session>>, Arc<Toolbox>), JobError> {
    let (at_ms, access) = (trace.now_ms(), &**attempt.access);
    let opening: Vec<_> =
        attempt.servers.iter().map(|server| Session::for_job(shared, server, attempt.access)).collect();
    let (sessions, listings, waits): (Vec<_>, Vec<_>, Vec<_>) = try_join_all(opening).await?.into_iter().collect();
    let toolbox = attempt.model.toolbox(listings, access);

    for ((session, offered), waited) in sessions.iter().zip(&toolbox.servers).zip(waits) {
        let identity = session.identity();
        trace.events.push(Event::Session(trace::Session {
            at_ms,
            duration_ms: millis(waited),
            server: session.server_id.to_string(),
            server_name: redact::text(identity.name, access),
            server_version: redact::text(identity.version, access),
            protocol: identity.protocol,
            tools: offered.names.clone(),
            repairs: offered.repairs.clone(),
            ..trace::Session::default()
        }));
    }
    Ok((sessions, toolbox))
}

struct Turns<'a> {
    shared: &'a Shared,
    model: &'a Model,
    caller: Caller<'a>,
    conversation: Conversation,
    trace: &'a mut Recorder,
    /// The agent's clock, which runs only during successful model requests and during tool calls.
    worked: Duration,
}

impl Turns<'_> {
    fn time_left(&self) -> Duration {
        self.model.timeout().saturating_sub(self.worked)
    }

    async fn take(&mut self) -> Result<Ending, JobError> {
        for _ in 0..self.model.agent().max_turns {
            let time_left = self.time_left();
            let sent = self.model.send(self.shared, &mut self.conversation, time_left, self.trace).await;
            let (call, next) = match sent.map_err(|failed| failed.error)? {
                Sent::Replied { call, next, took } => {
                    self.worked += took;
                    (call, next)
                }
                Sent::Stopped { ending, took } => {
                    self.worked += took;
                    return Ok(ending);
                }
            };
            let (calls, replay) = match next {
                Next::End(ending) => {
                    self.trace.events.push(Event::ModelCall(call));
                    return Ok(ending);
                }
                Next::Continue { calls, replay } => (calls, replay),
            };
            self.conversation.push(replay.as_ref().unwrap_or(&call.message));
            self.trace.events.push(Event::ModelCall(call));
            self.call_tools(calls).await?;
            if self.time_left().is_zero() {
                return Ok(Ending::Timeout);
            }
        }
        Ok(Ending::TurnLimit)
    }

    async fn call_tools(&mut self, calls: Vec<Call>) -> Result<(), JobError> {
        let (caller, time_left) = (self.caller, self.time_left());
        let first_event = self.trace.events.len();
        let mut images = Vec::with_capacity(calls.len());
        let mut longest = Duration::ZERO;
        let mut running: FuturesOrdered<_> = calls.into_iter().map(|call| caller.call(call, time_left)).collect();
        while let Some(mut done) = running.next().await {
            done.event.at_ms = self.trace.at_ms(done.started);
            self.trace.events.push(Event::ToolCall(done.event));
            images.push(done.images?);
            longest = longest.max(done.took);
        }
        self.worked += longest;

        let results = self.trace.events[first_event..].iter().zip(&images).filter_map(|(event, images)| match event {
            Event::ToolCall(call) => Some(ToolResult { call, images }),
            _ => None,
        });
        self.model.push_results(&mut self.conversation, &results.collect::<Vec<_>>());
        Ok(())
    }
}
