//! An agent's model: where it is, how to speak to it, and the one path that sends to it.

mod attachments;
mod chat;
mod codec;
mod conversation;
mod endpoint;
mod failure;
mod messages;
mod prompt_cache;
mod rate_limits;
mod retry;
mod review;
mod send;

use std::fmt;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use evalfarm_core::result::{ErrorKind, ErrorSource, JobError};
use evalfarm_core::spec::{Agent, Attachment};
use serde_json::Value;

pub use codec::{Call, Image, Next, ToolDefinition, ToolResult, is_image};
use codec::{Codec, Request};
use conversation::UserMessage;
pub use conversation::{Conversation, Opening};
use endpoint::Endpoint;
pub use review::ToolFinding;
pub use send::{Failed, Sent};

use crate::http::Clients;
use crate::mcp::Listing;
use crate::tools::Toolbox;
use crate::{Access, Resource, lock};

/// Enough for the combinations of servers that one run has in flight.
const CACHED_TOOLBOXES: usize = 32;
const RESERVED_PARAMS: [&str; 3] = ["messages", "tools", "stream"];

pub struct Model {
    agent: Agent,
    endpoint: Endpoint,
    resource: Resource,
    client: reqwest::Client,
    access: Arc<dyn Access>,
    toolboxes: Mutex<Vec<Arc<Toolbox>>>,
    pub(crate) refuses_schemas: AtomicBool,
}

fn provider_error(kind: ErrorKind, message: String) -> JobError {
    JobError::new(ErrorSource::Provider, kind, message)
}

impl Model {
    pub(crate) fn new(agent: &Agent, access: Arc<dyn Access>, clients: &Clients) -> Result<Self, JobError> {
        let is_set = |name: &&str| agent.params.get(*name).is_some_and(|value| value != false);
        if let Some(name) = RESERVED_PARAMS.into_iter().find(is_set) {
            let message =
                format!("Agent `{}` sets `{name}`, which evalfarm controls. Take it out of `params`.", agent.id);
            return Err(provider_error(ErrorKind::Setup, message));
        }
        let endpoint = Endpoint::resolve(agent, &*access)?;
        let (model, credential) = (endpoint.model.as_str().into(), endpoint.fingerprint.as_str().into());
        Ok(Self {
            agent: agent.clone(),
            resource: Resource::Model { provider: agent.provider, model, credential },
            client: clients.for_url(&endpoint.url)?,
            endpoint,
            access,
            toolboxes: Mutex::default(),
            refuses_schemas: AtomicBool::new(false),
        })
    }

    pub fn agent(&self) -> &Agent {
        &self.agent
    }

    /// What this model's requests are charged to.
    pub fn resource(&self) -> &Resource {
        &self.resource
    }

    pub(crate) fn timeout(&self) -> Duration {
        Duration::from_millis(self.agent.timeout_ms)
    }

    fn codec(&self) -> &'static dyn Codec {
        self.endpoint.codec
    }

    /// Jobs nearly always see the same tools, so these are prepared and serialised once.
    pub(crate) fn toolbox(&self, listings: Vec<Listing>, access: &dyn Access) -> Arc<Toolbox> {
        let mut cached = lock(&self.toolboxes);
        if let Some(known) = cached.iter().rev().find(|known| known.listings == listings) {
            return known.clone();
        }
        let toolbox = Arc::new(Toolbox::new(listings, access, |tools| {
            self.codec().opening(&Request { tools, ..self.request(self.agent.system.as_deref()) })
        }));
        if cached.len() == CACHED_TOOLBOXES {
            cached.remove(0);
        }
        cached.push(toolbox.clone());
        toolbox
    }

    pub(crate) fn judge_opening(&self, system: &str, schema: Option<&Value>) -> Opening {
        self.codec().opening(&Request { schema, is_judge: true, ..self.request(Some(system)) })
    }

    fn request<'a>(&'a self, system: Option<&'a str>) -> Request<'a> {
        let system = system.filter(|system| !system.is_empty());
        Request { agent: &self.agent, model: &self.endpoint.model, system, tools: &[], schema: None, is_judge: false }
    }

    pub(crate) fn user_message(
        &self,
        prompt: &str,
        attachments: &[(Attachment, Option<Bytes>)],
    ) -> Result<UserMessage, JobError> {
        attachments::user_message(self.codec(), self.agent.provider, prompt, attachments)
    }

    pub(crate) fn push_results(&self, conversation: &mut Conversation, results: &[ToolResult]) {
        let images = results.iter().flat_map(|result| result.images);
        images.for_each(|image| conversation.media.add(image.base64.len()));
        if !results.is_empty() {
            self.codec().push_results(conversation, results);
        }
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("Model").field("resource", &self.resource).finish_non_exhaustive()
    }
}
