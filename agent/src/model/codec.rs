//! What the sending path and the agent loop need of a provider's wire format.

use evalfarm_core::result::Usage;
use evalfarm_core::spec::{Agent, Provider};
use evalfarm_core::trace::{Ending, Raw, ToolCall};
use serde_json::{Map, Value};

use super::{Conversation, Opening};
use crate::Access;

pub trait Codec: Send + Sync {
    fn opening(&self, request: &Request) -> Opening;
    /// The content part for an image or a PDF, or `None` when the API cannot take it.
    fn media(&self, provider: Provider, media: &Media) -> Option<Value>;
    /// Reads a successful reply. All that it returns is redacted.
    fn read(&self, provider: Provider, body: &[u8], access: &dyn Access) -> Result<Reply, Unusable>;
    fn push_results(&self, conversation: &mut Conversation, results: &[ToolResult]);
}

/// The parts of a request that stay the same from turn to turn.
pub struct Request<'a> {
    pub agent: &'a Agent,
    pub model: &'a str,
    pub system: Option<&'a str>,
    pub tools: &'a [ToolDefinition],
    /// For structured output.
    pub schema: Option<&'a Value>,
    pub is_judge: bool,
}

impl Request<'_> {
    /// The fields that all APIs share. `cap` is this API's name for the limit on output.
    pub fn settings(&self, cap: &str, default_cap: Option<u32>) -> Map<String, Value> {
        let mut fields = Map::new();
        fields.insert("model".into(), self.model.into());
        fields.extend(self.agent.max_tokens.or(default_cap).map(|tokens| (cap.into(), tokens.into())));
        fields.extend(self.agent.temperature.map(|temperature| ("temperature".into(), temperature.into())));
        fields.extend(self.agent.params.clone());
        fields
    }
}

pub struct ToolDefinition {
    pub name: String,
    pub description: String,
    pub schema: Value,
}

pub struct Media<'a> {
    pub name: &'a str,
    pub media_type: &'a str,
    pub source: MediaSource<'a>,
}

pub enum MediaSource<'a> {
    Base64(&'a str),
    Url(&'a str),
}

pub const PDF: &str = "application/pdf";

/// Whether every API takes this type as an image.
pub fn is_image(media_type: &str) -> bool {
    ["image/png", "image/jpeg", "image/gif", "image/webp"].contains(&media_type)
}

pub struct Image {
    pub media_type: String,
    pub base64: String,
}

impl Image {
    pub fn media(&self) -> Media<'_> {
        Media { name: "", media_type: &self.media_type, source: MediaSource::Base64(&self.base64) }
    }
}

pub struct ToolResult<'a> {
    pub call: &'a ToolCall,
    pub images: &'a [Image],
}

#[derive(Debug)]
pub struct Reply {
    pub message: Raw,
    pub text: String,
    pub finish_reason: String,
    pub usage: Option<Usage>,
    pub next: Next,
}

#[derive(Debug)]
pub enum Next {
    End(Ending),
    Continue {
        calls: Vec<Call>,
        /// The turn as it must go back, where the API would refuse its own.
        replay: Option<Raw>,
    },
}

#[derive(Debug)]
pub struct Call {
    pub id: String,
    pub name: String,
    /// As the model wrote them, which may not be JSON.
    pub arguments: String,
}

/// A reply with a success status but no turn.
#[derive(Debug)]
pub enum Unusable {
    NotThisApi,
    /// The provider gave up while it generated.
    Aborted,
}

impl From<serde_json::Error> for Unusable {
    fn from(_: serde_json::Error) -> Self {
        Self::NotThisApi
    }
}
