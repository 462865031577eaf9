//! One attempt: open the sessions, then let model and tools take turns.

use std::sync::Arc;
use std::time::Duration;

use evalfarm_model::result::JobError;
use evalfarm_model::trace::{self, End, Ending, Event};
use futures::StreamExt;
use futures::stream::FuturesOrdered;

use crate::model::{Call, Conversation, Next, Sent, ToolResult};
use crate::recorder::millis;
use crate::runtime::Shared;
use crate::steps::Stage;
use crate::tools::{Caller, Servers};
use crate::{Access, Attempt, Model, Recorder};

pub async fn run(
    shared: &Arc<Shared>,
    attempt: Attempt<'_>,
    trace: &mut Recorder,
) -> Result<(), JobError> {
    let Attempt {
        model,
        access,
        prompt,
        attachments,
        ..
    } = attempt;
    let first_message = model.user_message(prompt, attachments)?;
    let servers = Servers::open(shared, &attempt, trace).await?;
    let mut stage = Stage::new(shared, &attempt, servers)?;
    let working = async {
        stage.set_up(trace).await?;
        let servers = &mut stage.servers;
        servers.refresh(trace).await?;
        trace.events.push(Event::Prompt(trace::Prompt {
            system: model.agent().system.clone(),
            text: prompt.to_owned(),
            attachments: attachments
                .iter()
                .map(|(attachment, _)| attachment.clone())
                .collect(),
        }));

        let conversation = Conversation::new(&servers.toolbox.opening, first_message);
        let mut turns = Turns {
            shared,
            model,
            access: &**access,
            servers,
            conversation,
            trace,
            worked: Duration::ZERO,
        };
        let ending = turns.take().await?;
        let working_ms = millis(turns.worked);
        trace.events.push(Event::End(End {
            at_ms: trace.now_ms(),
            ending,
            working_ms,
        }));
        stage.read_state(trace).await
    };
    let worked = working.await;
    stage.tear_down(trace).await;
    worked
}

struct Turns<'a, 'job> {
    shared: &'a Shared,
    model: &'a Model,
    access: &'a dyn Access,
    servers: &'a mut Servers<'job>,
    conversation: Conversation,
    trace: &'a mut Recorder,
    /// The agent's clock, which runs only during successful model requests and during tool calls.
    worked: Duration,
}

impl Turns<'_, '_> {
    fn time_left(&self) -> Duration {
        self.model.timeout().saturating_sub(self.worked)
    }

    async fn take(&mut self) -> Result<Ending, JobError> {
        for _ in 0..self.model.agent().max_turns {
            if self.servers.refresh(self.trace).await? {
                self.model
                    .change_tools(&mut self.conversation, &self.servers.toolbox.opening);
            }
            let time_left = self.time_left();
            let sent = self
                .model
                .send(self.shared, &mut self.conversation, time_left, self.trace)
                .await;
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
            self.conversation
                .push(replay.as_ref().unwrap_or(&call.message));
            self.trace.events.push(Event::ModelCall(call));
            self.call_tools(calls).await?;
            if self.time_left().is_zero() {
                return Ok(Ending::Timeout);
            }
        }
        Ok(Ending::TurnLimit)
    }

    async fn call_tools(&mut self, calls: Vec<Call>) -> Result<(), JobError> {
        let Servers {
            sessions, toolbox, ..
        } = &*self.servers;
        let caller = Caller {
            quota: &*self.shared.quota,
            sessions,
            toolbox,
            access: self.access,
        };
        let time_left = self.time_left();
        let mut called = Vec::new();
        let first_event = self.trace.events.len();
        let mut images = Vec::with_capacity(calls.len());
        let mut longest = Duration::ZERO;
        let mut running: FuturesOrdered<_> = calls
            .into_iter()
            .map(|call| caller.call(call, time_left))
            .collect();
        while let Some(mut done) = running.next().await {
            done.event.at_ms = self.trace.at_ms(done.started);
            self.trace.events.push(Event::ToolCall(done.event));
            images.push(done.images?);
            longest = longest.max(done.took);
            called.extend(done.server);
        }
        drop(running);
        called
            .into_iter()
            .for_each(|server| self.servers.note_call(server));
        self.worked += longest;

        let results = self.trace.events[first_event..]
            .iter()
            .zip(&images)
            .filter_map(|(event, images)| match event {
                Event::ToolCall(call) => Some(ToolResult { call, images }),
                _ => None,
            });
        self.model
            .push_results(&mut self.conversation, &results.collect::<Vec<_>>());
        Ok(())
    }
}
