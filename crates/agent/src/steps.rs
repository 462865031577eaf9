//! A scenario's own tool calls, before and after the agent's work.

use std::sync::Arc;

use evalfarm_checks::names_tool;
use evalfarm_model::result::{ErrorKind, ErrorSource, JobError};
use evalfarm_model::step::{Phase, Step};
use evalfarm_model::trace::{Event, StepCall};
use rmcp::model::{JsonObject, Tool};

use crate::mcp::{Session, server_error};
use crate::runtime::Shared;
use crate::tools::{Done, Servers};
use crate::{Attempt, Recorder, redact};

/// A step whose tool has been found.
struct Call {
    id: String,
    /// Its place among the job's servers.
    server: usize,
    tool: Tool,
    arguments: JsonObject,
}

pub struct Stage<'a> {
    pub servers: Servers<'a>,
    shared: &'a Shared,
    attempt: &'a Attempt<'a>,
    /// What is left of it goes on in the background when the job is cancelled.
    teardown: &'a [Step],
}

impl Drop for Stage<'_> {
    fn drop(&mut self) {
        let found = self.teardown.iter().filter_map(|step| self.find(step).ok());
        let calls: Vec<_> = found
            .map(|call| (self.servers.sessions[call.server].clone(), call))
            .collect();
        let limit = self.shared.limits.step;
        if let (false, Ok(runtime)) = (calls.is_empty(), tokio::runtime::Handle::try_current()) {
            runtime.spawn(async move {
                for (session, call) in calls {
                    _ = tokio::time::timeout(limit, session.call(&call.tool, call.arguments)).await;
                }
            });
        }
    }
}

impl<'a> Stage<'a> {
    /// Looks for every step's tool first, so that nothing is set up that cannot be torn down.
    pub fn new(
        shared: &'a Shared,
        attempt: &'a Attempt<'a>,
        servers: Servers<'a>,
    ) -> Result<Self, JobError> {
        let mut stage = Self {
            servers,
            shared,
            attempt,
            teardown: &[],
        };
        let steps = attempt.steps;
        for step in steps
            .setup
            .iter()
            .chain(&steps.state)
            .chain(&steps.teardown)
        {
            if !stage.names_later_tool(step) {
                stage.find(step)?;
            }
        }
        stage.teardown = &steps.teardown;
        Ok(stage)
    }

    pub async fn set_up(&mut self, trace: &mut Recorder) -> Result<(), JobError> {
        for step in &self.attempt.steps.setup {
            let call = Box::pin(self.find_afresh(step, trace)).await?;
            if let Some(problem) = Box::pin(self.make(Phase::Setup, &call, trace)).await? {
                let problem = format!(
                    "failed the setup call `{}` ({problem}). Check its arguments.",
                    call.tool.name
                );
                return Err(self.error(&call, ErrorKind::Rejected, &problem));
            }
        }
        Ok(())
    }

    /// A tool's error is a result here, which fails its checks.
    pub async fn read_state(&mut self, trace: &mut Recorder) -> Result<(), JobError> {
        for step in &self.attempt.steps.state {
            let call = Box::pin(self.find_afresh(step, trace)).await?;
            Box::pin(self.make(Phase::State, &call, trace)).await?;
        }
        Ok(())
    }

    /// Failures are traced, and change no verdict.
    pub async fn tear_down(&mut self, trace: &mut Recorder) {
        while let Some(step) = self.teardown.first() {
            match Box::pin(self.find_afresh(step, trace)).await {
                Ok(call) => Box::pin(self.make_in_any_session(&call, trace)).await,
                Err(error) => {
                    let mut call = self
                        .unanswered(step.to_string(), &step.tool, &step.arguments)
                        .event;
                    call.at_ms = trace.now_ms();
                    call.text = error.message;
                    trace.events.push(Event::Step(StepCall {
                        phase: Phase::Teardown,
                        call,
                    }));
                }
            }
            self.teardown = &self.teardown[1..];
        }
    }

    /// What the job made on the server can outlast a session that was lost.
    async fn make_in_any_session(&mut self, call: &Call, trace: &mut Recorder) {
        if self.make(Phase::Teardown, call, trace).await.is_err()
            && let Ok((session, _)) = Session::open(
                self.shared,
                self.attempt.servers[call.server],
                self.attempt.access,
            )
            .await
        {
            self.servers.sessions[call.server] = Arc::new(session);
            _ = self.make(Phase::Teardown, call, trace).await;
        }
    }

    fn server_ids(&self) -> Vec<String> {
        self.attempt
            .servers
            .iter()
            .map(|server| server.id.clone())
            .collect()
    }

    fn names_later_tool(&self, step: &Step) -> bool {
        self.attempt.servers.iter().any(|server| {
            server
                .later_tools
                .iter()
                .any(|tool| names_tool(&step.tool, Some(&server.id), tool, &self.server_ids()))
        })
    }

    fn find(&self, step: &Step) -> Result<Call, JobError> {
        let ids = self.server_ids();
        let mut meant =
            self.servers
                .toolbox
                .listings
                .iter()
                .enumerate()
                .flat_map(|(server, listing)| {
                    let is_meant = |tool: &&Tool| {
                        names_tool(&step.tool, Some(&listing.server_id), &tool.name, &ids)
                    };
                    listing
                        .list
                        .tools
                        .iter()
                        .filter(is_meant)
                        .map(move |tool| (server, tool))
                });
        let problem = match (meant.next(), meant.next()) {
            (Some((server, tool)), None) => {
                let mut tool = tool.clone();
                // A state check that failed over the form of the server's result would count against the agent.
                tool.output_schema = None;
                return Ok(Call {
                    id: step.to_string(),
                    server,
                    arguments: step.arguments_for(&tool.input_schema),
                    tool,
                });
            }
            (Some(_), Some(_)) => {
                "which is more than one tool of its servers. Write it as `server:tool`"
            }
            (None, _) => {
                "which none of its servers offers at that point. Check the name, and what makes the tool appear"
            }
        };
        let message = format!(
            "The scenario calls `{}`, {problem}.",
            self.attempt.access.redact(&step.tool)
        );
        Err(JobError::new(
            ErrorSource::Server,
            ErrorKind::Rejected,
            message,
        ))
    }

    /// The calls so far may have added the step's tool.
    async fn find_afresh(&mut self, step: &Step, trace: &mut Recorder) -> Result<Call, JobError> {
        if let Ok(call) = self.find(step) {
            return Ok(call);
        }
        self.servers.refresh(trace).await?;
        self.find(step)
    }

    fn error(&self, call: &Call, kind: ErrorKind, problem: &str) -> JobError {
        server_error(
            &self.attempt.servers[call.server].id,
            kind,
            &self.attempt.access.redact(problem),
        )
    }

    fn unanswered(&self, id: String, tool: &str, arguments: &impl serde::Serialize) -> Done {
        let access = &**self.attempt.access;
        Done::unanswered(
            id,
            access.redact(tool).into_owned(),
            redact::json(&redact::raw(arguments), access),
        )
    }

    /// Gives the start of the tool's own error, if it answered with one.
    async fn make(
        &mut self,
        phase: Phase,
        call: &Call,
        trace: &mut Recorder,
    ) -> Result<Option<String>, JobError> {
        self.servers.note_call(call.server);
        let session = &self.servers.sessions[call.server];
        let access = &**self.attempt.access;
        let limit = self.shared.limits.step;
        let mut done = self.unanswered(call.id.clone(), &call.tool.name, &call.arguments);
        done.event.server = Some(session.server_id.to_string());
        if !done
            .call(
                session,
                &call.tool,
                call.arguments.clone(),
                limit,
                &*self.shared.quota,
                access,
            )
            .await
        {
            let problem = format!(
                "did not answer the {} call `{}` within {limit:?}.",
                phase.name(),
                call.tool.name
            );
            let error = self.error(call, ErrorKind::Transient, &problem);
            done.event.text.clone_from(&error.message);
            done.images = Err(error);
        }
        done.event.at_ms = trace.at_ms(done.started);
        let problem = done
            .event
            .is_error
            .then(|| redact::excerpt(&done.event.text, access));
        trace.events.push(Event::Step(StepCall {
            phase,
            call: done.event,
        }));
        done.images.map(|_| problem)
    }
}
