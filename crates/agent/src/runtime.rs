//! What the jobs of one process share.

use std::sync::Arc;

use bytes::Bytes;
use evalfarm_model::consult::{Consult, NextTurn, Turn};
use evalfarm_model::result::JobError;
use evalfarm_model::spec::{Agent, Attachment, Server};
use evalfarm_model::step::Steps;
use evalfarm_model::worker_request::{Inspect, Inspection};

use crate::http::Clients;
use crate::mcp::Sessions;
use crate::{Access, Limits, Model, Quota, Recorder, agent_loop, judge};

/// One for each process, and cheap to clone.
#[derive(Clone)]
pub struct Runtime(Arc<Shared>);

pub(crate) struct Shared {
    pub quota: Arc<dyn Quota>,
    pub limits: Limits,
    pub clients: Clients,
    pub sessions: Sessions,
}

pub struct Attempt<'a> {
    pub model: &'a Model,
    pub servers: &'a [&'a Server],
    pub access: &'a Arc<dyn Access>,
    pub prompt: &'a str,
    pub steps: &'a Steps,
    /// With the bytes of the stored ones.
    pub attachments: &'a [(Attachment, Option<Bytes>)],
}

impl Runtime {
    pub fn new(quota: Arc<dyn Quota>) -> Result<Self, JobError> {
        Ok(Self::with_limits(quota, Limits::default()))
    }

    pub fn with_limits(quota: Arc<dyn Quota>, limits: Limits) -> Self {
        Self(Arc::new(Shared {
            quota,
            limits,
            clients: Clients::default(),
            sessions: Sessions::default(),
        }))
    }

    /// Resolves an agent's endpoint and key, once for all jobs of a run.
    pub fn model(&self, agent: &Agent, access: Arc<dyn Access>) -> Result<Model, JobError> {
        Model::new(agent, access, &self.0.clients)
    }

    /// Runs one attempt, appending its events to `trace` as they happen. It is `Ok` however the agent ended.
    ///
    /// Drop the future to cancel. The events so far stay, and sessions and child processes are still closed.
    pub async fn attempt(
        &self,
        attempt: Attempt<'_>,
        trace: &mut Recorder,
    ) -> Result<(), JobError> {
        agent_loop::run(&self.0, attempt, trace).await
    }

    /// Makes one call without tools, for a reply that fits `schema`, and returns the reply's text.
    pub async fn ask(
        &self,
        judge: &Model,
        system: &str,
        prompt: &str,
        schema: &serde_json::Value,
        trace: &mut Recorder,
    ) -> Result<String, JobError> {
        judge::grade(
            &self.0,
            judge,
            judge::Question {
                system,
                prompt,
                schema,
            },
            trace,
        )
        .await
    }

    pub async fn inspect(&self, worker_request: Inspect, access: Arc<dyn Access>) -> Inspection {
        crate::inspect::inspect(&self.0, &worker_request, &access).await
    }

    pub async fn consult(
        &self,
        worker_request: Consult,
        access: Arc<dyn Access>,
    ) -> Result<String, JobError> {
        let model = self.model(&worker_request.agent, access)?;
        let question = judge::Question {
            system: &worker_request.system,
            prompt: &worker_request.prompt,
            schema: &worker_request.schema,
        };
        judge::consult(&self.0, &model, question).await
    }

    pub async fn next_turn(
        &self,
        worker_request: NextTurn,
        access: Arc<dyn Access>,
    ) -> Result<Turn, JobError> {
        let model = self.model(&worker_request.agent, access.clone())?;
        crate::next_turn::take(&self.0, &model, worker_request, &*access).await
    }

    /// Waits until every session that was opened is closed.
    pub async fn closed(&self) {
        self.0.sessions.closed().await;
    }
}
