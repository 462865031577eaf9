//! Carries out one tool call.

use std::sync::Arc;
use std::time::Duration;

use evalfarm_model::result::JobError;
use evalfarm_model::trace::{Raw, ToolCall};
use rmcp::model::{JsonObject, Tool};
use tokio::time::{Instant, timeout};

use super::{Toolbox, output};
use crate::mcp::{Fault, Session, output_schema};
use crate::model::{Call, Image};
use crate::recorder::millis;
use crate::{Access, Observation, Quota, Resource, redact};

#[derive(Clone, Copy)]
pub struct Caller<'a> {
    pub quota: &'a dyn Quota,
    pub sessions: &'a [Arc<Session>],
    pub toolbox: &'a Toolbox,
    pub access: &'a dyn Access,
}

pub struct Done {
    /// Its `at_ms` is for the caller to set, from `started`.
    pub event: ToolCall,
    /// The index of the server whose tool the model named.
    pub server: Option<usize>,
    pub started: Instant,
    pub took: Duration,
    /// An error ends the attempt. What the model can mend is in the event instead.
    pub images: Result<Vec<Image>, JobError>,
}

impl Caller<'_> {
    pub async fn call(self, call: Call, time_left: Duration) -> Done {
        let (traced, arguments) = read_arguments(&call.arguments, self.access);
        let route = self.toolbox.routes.get(&call.name);
        let mut done = Done::unanswered(call.id, redact::text(call.name, self.access), traced);
        let Some(&(server, tool)) = route else {
            done.event.text = format!(
                "There is no tool named `{}`. Call one of the tools offered.",
                done.event.tool
            );
            return done;
        };
        let session = &self.sessions[server];
        done.server = Some(server);
        done.event.server = Some(session.server_id.to_string());
        done.event
            .tool
            .clone_from(&self.toolbox.servers[server].names[tool]);
        let arguments = match arguments {
            Ok(arguments) => arguments,
            Err(problem) => {
                done.event.text = redact::text(
                    format!("The arguments must be a JSON object: {problem}."),
                    self.access,
                );
                return done;
            }
        };

        let tool = &self.toolbox.listings[server].list.tools[tool];
        if !done
            .call(session, tool, arguments, time_left, self.quota, self.access)
            .await
        {
            done.event.text = "The agent's time ran out before the tool answered.".into();
        }
        done
    }
}

impl Done {
    /// False when the time ran out.
    pub async fn call(
        &mut self,
        session: &Session,
        tool: &Tool,
        arguments: JsonObject,
        limit: Duration,
        quota: &dyn Quota,
        access: &dyn Access,
    ) -> bool {
        let permit = quota
            .acquire(
                &Resource::Server {
                    id: session.server_id.clone(),
                },
                0,
            )
            .await;
        let mut logged_before = session.stderr.written();
        self.started = Instant::now();
        let outcome = match timeout(limit, session.call(tool, arguments)).await {
            Ok(outcome) => Some(outcome),
            Err(_) => session.fault_behind_silence().map(Err),
        };
        self.took = self.started.elapsed();
        self.event.duration_ms = millis(self.took);
        let is_in_time = outcome.is_some();
        let mut seen = Observation::default();
        match outcome {
            Some(Ok(result)) => match output_schema::mismatch(tool, &result) {
                None => self.images = Ok(output::record(result, &mut self.event, access)),
                Some(mismatch) => {
                    output::record_mismatch(&result, &mismatch, &mut self.event, access)
                }
            },
            Some(Err(Fault::Rpc(error))) => {
                self.event.text = redact::text(
                    format!("MCP error {}: {}", error.code.0, error.message),
                    access,
                );
            }
            Some(Err(fault)) => {
                seen = fault.observation();
                session.retire();
                let error = session.explain(fault, access).await;
                self.event.text.clone_from(&error.message);
                self.images = Err(error);
                // The server may have failed before this call.
                logged_before = 0;
            }
            None => session.retire(),
        }
        permit.settle(seen);
        if self.event.is_error {
            self.event.stderr = session.stderr.last_lines_since(logged_before, access);
        }
        is_in_time
    }

    pub fn unanswered(id: String, tool: String, arguments: Raw) -> Self {
        let event = ToolCall::asked(id, tool, arguments);
        Self {
            event,
            server: None,
            started: Instant::now(),
            took: Duration::ZERO,
            images: Ok(Vec::new()),
        }
    }
}

/// The arguments for the trace, which are redacted, and for the server, which are as the model wrote them.
pub fn read_arguments(written: &str, access: &dyn Access) -> (Raw, serde_json::Result<JsonObject>) {
    // Models write nothing for a tool without parameters.
    let written = if written.trim().is_empty() {
        "{}"
    } else {
        written
    };
    let traced = match serde_json::from_str(written) {
        Ok(json) => redact::json(json, access),
        Err(_) => redact::raw(&access.redact(written)),
    };
    (traced, serde_json::from_str(written))
}
