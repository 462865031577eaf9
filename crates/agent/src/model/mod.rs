//! An agent's model: where it is, how to speak to it, and the one path that sends to it.

mod advice;
mod api;
mod attachments;
mod chat;
mod codec;
mod complaint;
mod control;
mod conversation;
mod endpoint;
mod exchange;
mod failure;
mod finish;
mod gemini;
mod malformed;
mod messages;
mod output_limit;
mod params;
mod prompt_cache;
mod rate_limits;
mod reply;
mod responses;
mod retry;
mod review;
mod send;
mod thinking;
mod usage;

use std::fmt;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use api::Choice;
use bytes::Bytes;
use codec::Request;
pub use codec::{Call, Image, Next, ToolDefinition, ToolResult, is_image};
pub use conversation::{Conversation, Opening};
use conversation::{Source, UserMessage};
use endpoint::Endpoint;
use evalfarm_model::result::{ErrorKind, ErrorSource, JobError};
use evalfarm_model::spec::{Agent, Attachment};
use evalfarm_model::trace::ToolCall;
pub use exchange::{Role, Sender};
use retry::Throttling;
pub use review::ToolFinding;
pub use send::{Failed, Sent};
use serde_json::Value;

use crate::http::Clients;
use crate::mcp::Listing;
use crate::tools::Toolbox;
use crate::{Access, Resource, lock};

/// Enough for the combinations of servers that one run has in flight.
const CACHED_TOOLBOXES: usize = 32;
const RESERVED_PARAMS: [&str; 7] = [
    "model",
    "messages",
    "input",
    "contents",
    "tools",
    "stream",
    "background",
];

pub struct Model {
    agent: Agent,
    endpoint: Endpoint,
    pub(crate) api: Choice,
    resource: Resource,
    client: reqwest::Client,
    access: Arc<dyn Access>,
    toolboxes: Mutex<Vec<Arc<Toolbox>>>,
    pub(crate) refuses_schemas: AtomicBool,
    /// The model's most, once its provider has stated it.
    max_output_tokens: AtomicU32,
    throttling: Mutex<Throttling>,
}

fn provider_error(kind: ErrorKind, message: String) -> JobError {
    JobError::new(ErrorSource::Provider, kind, message)
}

impl Model {
    pub(crate) fn new(
        agent: &Agent,
        access: Arc<dyn Access>,
        clients: &Clients,
    ) -> Result<Self, JobError> {
        let is_set = |name: &&str| agent.params.get(*name).is_some_and(|value| value != false);
        if let Some(name) = RESERVED_PARAMS.into_iter().find(is_set) {
            let message = format!(
                "Agent `{}` sets `{name}`, which evalfarm controls. Take it out of `params`.",
                agent.id
            );
            return Err(provider_error(ErrorKind::Setup, message));
        }
        let endpoint = Endpoint::resolve(agent, &*access)?;
        let (model, credential) = (
            agent.model.as_str().into(),
            endpoint.fingerprint.as_str().into(),
        );
        Ok(Self {
            agent: agent.clone(),
            resource: Resource::Model {
                provider: agent.provider,
                model,
                credential,
            },
            client: clients.for_url(&endpoint.base_url)?,
            api: Choice::new(agent, &endpoint.base_url),
            endpoint,
            access,
            toolboxes: Mutex::default(),
            refuses_schemas: AtomicBool::new(false),
            max_output_tokens: AtomicU32::new(u32::MAX),
            throttling: Mutex::default(),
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

    fn opening(&self, request: &Request) -> Opening {
        Opening(
            self.api
                .all()
                .map(|api| (api, api.codec().opening(request)))
                .collect(),
        )
    }

    /// Jobs nearly always see the same tools, so these are prepared and serialised once.
    pub(crate) fn toolbox(&self, listings: Vec<Listing>, access: &dyn Access) -> Arc<Toolbox> {
        let mut cached = lock(&self.toolboxes);
        if let Some(known) = cached.iter().rev().find(|known| known.listings == listings) {
            return known.clone();
        }
        let instructions = crate::tools::instructions(&listings, access);
        let system = [
            self.agent.system.as_deref().unwrap_or_default(),
            &instructions,
        ];
        let system = system
            .into_iter()
            .filter(|part| !part.is_empty())
            .collect::<Vec<_>>()
            .join("\n\n");
        let toolbox = Arc::new(Toolbox::new(listings, access, |tools| {
            self.opening(&Request {
                tools,
                ..self.request(Some(&system))
            })
        }));
        if cached.len() == CACHED_TOOLBOXES {
            cached.remove(0);
        }
        cached.push(toolbox.clone());
        toolbox
    }

    pub(crate) fn judge_opening(&self, system: &str, schema: Option<&Value>) -> Opening {
        self.opening(&Request {
            schema,
            ..self.request(Some(system))
        })
    }

    fn request<'a>(&'a self, system: Option<&'a str>) -> Request<'a> {
        let system = system.filter(|system| !system.is_empty());
        Request {
            agent: &self.agent,
            model: &self.agent.model,
            system,
            tools: &[],
            schema: None,
        }
    }

    pub(crate) fn user_message(
        &self,
        prompt: &str,
        attachments: &[(Attachment, Option<Bytes>)],
    ) -> Result<UserMessage, JobError> {
        let api = self.api.current();
        let source = || Source {
            prompt: prompt.to_owned(),
            attachments: attachments.to_vec(),
        };
        let message = attachments::user_message(api, self.agent.provider, prompt, attachments)?;
        Ok(UserMessage {
            source: self.api.may_switch_from(api).then(source),
            ..message
        })
    }

    /// Writes a conversation that has had no reply yet again, if the model's API has changed since it began.
    fn catch_up(&self, conversation: &mut Conversation) -> Result<(), JobError> {
        if conversation.api != self.api.current()
            && let Some((opening, source)) = conversation.origin.take()
        {
            *conversation = Conversation::new(
                &opening,
                self.user_message(&source.prompt, &source.attachments)?,
            );
        }
        Ok(())
    }

    /// Offers the tools of `opening` from the next request on.
    pub(crate) fn change_tools(&self, conversation: &mut Conversation, opening: &Opening) {
        let mut history = conversation.history();
        if conversation.api == api::Api::Messages && thinking::may_be_bound(&self.agent) {
            history = history
                .into_iter()
                .filter_map(thinking::removed_from)
                .collect();
        }
        conversation.reopen(opening, &history);
    }

    pub(crate) fn push_results(&self, conversation: &mut Conversation, results: &[ToolResult]) {
        let images = results.iter().flat_map(|result| result.images);
        images.for_each(|image| conversation.media.add(image.base64.len()));
        if results
            .iter()
            .all(|result| malformed::was_withheld(result.call))
        {
            return;
        }
        let codec = conversation.api.codec();
        let written_ids = std::mem::take(&mut conversation.call_ids);
        if results
            .iter()
            .zip(&written_ids)
            .all(|(result, id)| result.call.id == *id)
        {
            return codec.push_results(&self.agent, conversation, results);
        }
        // The trace has masked an id, which the provider must get back as it wrote it.
        let calls: Vec<_> = results
            .iter()
            .zip(written_ids)
            .map(|(result, id)| ToolCall {
                id,
                ..result.call.clone()
            })
            .collect();
        let results: Vec<_> = results
            .iter()
            .zip(&calls)
            .map(|(result, call)| ToolResult {
                call,
                images: result.images,
            })
            .collect();
        codec.push_results(&self.agent, conversation, &results);
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter
            .debug_struct("Model")
            .field("resource", &self.resource)
            .finish_non_exhaustive()
    }
}
