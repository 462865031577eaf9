//! A scenario's own tool calls, before and after the agent's work.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use evalfarm_core::checks::names_tool;
use evalfarm_core::result::{ErrorKind, ErrorSource, JobError};
use evalfarm_core::step::{Phase, Step};
use evalfarm_core::trace::{Event, StepCall};
use rmcp::model::{JsonObject, Tool};

use crate::mcp::{Session, server_error};
use crate::runtime::Shared;
use crate::tools::{Done, Toolbox};
use crate::{Attempt, Recorder, redact};

/// A step whose tool has been found.
struct Call {
    id: String,
    /// Its place among the job's servers.
    server: usize,
    session: Arc<Session>,
    tool: Tool,
    arguments: JsonObject,
}

pub struct Stage<'a> {
    shared: &'a Shared,
    attempt: &'a Attempt<'a>,
    setup: Vec<Call>,
    state: Vec<Call>,
    teardown: Teardown,
}

/// What is left of it goes on in the background when the job is cancelled.
struct Teardown {
    calls: VecDeque<Call>,
    limit: Duration,
}

impl Drop for Teardown {
    fn drop(&mut self) {
        let (calls, limit) = (std::mem::take(&mut self.calls), self.limit);
        if let (false, Ok(runtime)) = (calls.is_empty(), tokio::runtime::Handle::try_current()) {
            runtime.spawn(async move {
                for Call { session, tool, arguments, .. } in calls {
                    _ = tokio::time::timeout(limit, session.call(&tool, arguments)).await;
                }
            });
        }
    }
}

impl<'a> Stage<'a> {
    /// Finds every step's tool first, so that nothing is set up that cannot be torn down.
    pub fn new(
        shared: &'a Shared,
        attempt: &'a Attempt<'a>,
        sessions: &[Arc<Session>],
        toolbox: &Toolbox,
    ) -> Result<Self, JobError> {
        let find = |step: &Step| {
            let ids: Vec<_> = attempt.servers.iter().map(|server| server.id.clone()).collect();
            let mut meant = toolbox.listings.iter().enumerate().flat_map(|(server, listing)| {
                let is_meant = |tool: &&Tool| names_tool(&step.tool, Some(&listing.server_id), &tool.name, &ids);
                listing.tools.iter().filter(is_meant).map(move |tool| (server, tool))
            });
            let (Some((server, tool)), None) = (meant.next(), meant.next()) else {
                let message =
                    format!("The scenario calls `{}`, which must be exactly one tool of its servers.", step.tool);
                return Err(JobError::new(ErrorSource::Server, ErrorKind::Rejected, message));
            };
            let (session, arguments) = (sessions[server].clone(), step.arguments_for(&tool.input_schema));
            Ok(Call { id: step.to_string(), server, session, tool: tool.clone(), arguments })
        };
        let find_all = |steps: &[Step]| steps.iter().map(find).collect::<Result<Vec<_>, _>>();
        let (setup, state) = (find_all(&attempt.steps.setup)?, find_all(&attempt.steps.state)?);
        let teardown = Teardown { calls: find_all(&attempt.steps.teardown)?.into(), limit: shared.limits.step };
        Ok(Self { shared, attempt, setup, state, teardown })
    }

    pub async fn set_up(&self, trace: &mut Recorder) -> Result<(), JobError> {
        for call in &self.setup {
            if let Some(problem) = Box::pin(self.make(Phase::Setup, call, trace)).await? {
                let problem = format!("failed the setup call `{}` ({problem}). Check its arguments.", call.tool.name);
                return Err(self.error(call, ErrorKind::Rejected, &problem));
            }
        }
        Ok(())
    }

    /// A tool's error is a result here, which fails its checks.
    pub async fn read_state(&self, trace: &mut Recorder) -> Result<(), JobError> {
        for call in &self.state {
            Box::pin(self.make(Phase::State, call, trace)).await?;
        }
        Ok(())
    }

    /// Failures are traced, and change no verdict.
    pub async fn tear_down(mut self, trace: &mut Recorder) {
        while let Some(call) = self.teardown.calls.front() {
            // What the job made on the server can outlast a session that was lost.
            if Box::pin(self.make(Phase::Teardown, call, trace)).await.is_err()
                && let Ok((session, _)) =
                    Box::pin(Session::open(self.shared, self.attempt.servers[call.server], self.attempt.access)).await
            {
                let (server, session) = (call.server, Arc::new(session));
                let on_server = self.teardown.calls.iter_mut().filter(|call| call.server == server);
                on_server.for_each(|call| call.session = session.clone());
                _ = Box::pin(self.make(Phase::Teardown, &self.teardown.calls[0], trace)).await;
            }
            self.teardown.calls.pop_front();
        }
    }

    fn error(&self, call: &Call, kind: ErrorKind, problem: &str) -> JobError {
        server_error(&call.session.server_id, kind, &self.attempt.access.redact(problem))
    }

    /// Gives the start of the tool's own error, if it answered with one.
    async fn make(&self, phase: Phase, call: &Call, trace: &mut Recorder) -> Result<Option<String>, JobError> {
        let (access, limit) = (&**self.attempt.access, self.shared.limits.step);
        let traced = redact::json(&redact::raw(&call.arguments), access);
        let mut done = Done::unanswered(call.id.clone(), access.redact(&call.tool.name).into_owned(), traced);
        done.event.server = Some(call.session.server_id.to_string());
        if !done.call(&call.session, &call.tool, call.arguments.clone(), limit, &*self.shared.quota, access).await {
            let problem = format!("did not answer the {} call `{}` within {limit:?}.", phase.name(), call.tool.name);
            let error = self.error(call, ErrorKind::Transient, &problem);
            (done.event.text, done.images) = (error.message.clone(), Err(error));
        }
        done.event.at_ms = trace.at_ms(done.started);
        let problem = done.event.is_error.then(|| redact::excerpt(&done.event.text, access));
        trace.events.push(Event::Step(StepCall { phase, call: done.event }));
        done.images.map(|_| problem)
    }
}
