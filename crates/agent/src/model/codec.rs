//! What the sending path and the agent loop need of a provider's wire format.

use std::borrow::Cow;

use evalfarm_model::spec::{Agent, Provider};
use evalfarm_model::trace::{Ending, Raw, ToolCall};
use serde_json::{Map, Value};

use super::attachments::{User, text_part};
use super::conversation::{Conversation, Form};
use super::finish::Finish;
use super::malformed;
use crate::redact;

pub trait Codec: Send + Sync {
    fn opening(&self, request: &Request) -> Form;
    /// The content part for an image or a PDF, or `None` when the API cannot take it.
    fn media(&self, provider: Provider, media: &Media) -> Option<Value>;
    /// Reads a successful reply.
    fn read(&self, body: &[u8]) -> Result<Turn, Unusable>;
    /// Answers the calls of the conversation's last turn. The results are in the order of the calls.
    fn push_results(&self, agent: &Agent, conversation: &mut Conversation, results: &[ToolResult]);

    fn text(&self, text: &str) -> Value {
        text_part(text)
    }

    fn user_says(&self, text: &str) -> Raw {
        redact::raw(&User { content: text })
    }

    fn user_shows(&self, parts: Vec<Value>) -> Raw {
        redact::raw(&User { content: parts })
    }

    /// What joins the conversation in place of a malformed call that the provider withheld.
    fn after_withheld_call(&self) -> Raw {
        self.user_says(malformed::NOTE)
    }
}

/// The parts of a request that stay the same from turn to turn.
pub struct Request<'a> {
    pub agent: &'a Agent,
    pub model: &'a str,
    pub system: Option<&'a str>,
    pub tools: &'a [ToolDefinition],
    /// For structured output.
    pub schema: Option<&'a Value>,
}

impl Request<'_> {
    /// The fields that all APIs share. `cap` is this API's name for the limit on output.
    pub fn settings(&self, cap: &str) -> Map<String, Value> {
        let mut fields = Map::new();
        fields.insert("model".into(), self.model.into());
        fields.extend(
            self.agent
                .max_tokens
                .map(|tokens| (cap.into(), tokens.into())),
        );
        fields.extend(
            self.agent
                .temperature
                .map(|temperature| ("temperature".into(), temperature.into())),
        );
        fields.extend(self.agent.params.clone());
        if self.tools.is_empty() {
            // Providers refuse these without tools, and one agent serves scenarios with and without servers.
            fields.retain(|name, _| {
                !["tool_choice", "parallel_tool_calls", "toolConfig"].contains(&name.as_str())
            });
        }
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

impl Media<'_> {
    pub fn url(&self) -> String {
        match self.source {
            MediaSource::Base64(data) => format!("data:{};base64,{data}", self.media_type),
            MediaSource::Url(url) => url.to_owned(),
        }
    }
}

pub const PDF: &str = "application/pdf";

/// Whether providers take this type as an image.
pub fn is_image(media_type: &str) -> bool {
    ["image/png", "image/jpeg", "image/gif", "image/webp"].contains(&media_type)
}

pub struct Image {
    pub media_type: String,
    pub base64: String,
}

impl Image {
    pub fn media(&self) -> Media<'_> {
        Media {
            name: "",
            media_type: &self.media_type,
            source: MediaSource::Base64(&self.base64),
        }
    }
}

pub struct ToolResult<'a> {
    pub call: &'a ToolCall,
    pub images: &'a [Image],
}

impl ToolResult<'_> {
    /// For an API that has no error flag.
    pub fn flagged_text(&self) -> Cow<'_, str> {
        let text = self.call.text.as_str();
        if self.call.is_error {
            format!("Error: {text}").into()
        } else {
            text.into()
        }
    }
}

/// Nine letters and digits is the one form of id that every server takes.
pub fn invented_call_id() -> String {
    std::iter::repeat_with(fastrand::alphanumeric)
        .take(9)
        .collect()
}

/// A model's turn, as it wrote it.
#[derive(Debug)]
pub struct Turn {
    pub message: Raw,
    pub text: String,
    pub finish_reason: String,
    pub next: Next,
}

#[derive(Debug)]
pub enum Next {
    End(Ending),
    Continue {
        calls: Vec<Call>,
        /// The turn as it must go back, unmasked. A codec sets it only where the API would refuse its own.
        replay: Option<Raw>,
    },
}

impl Next {
    /// What follows a turn with these calls, by its finish reason.
    pub fn after(finish_reason: &str, calls: Vec<Call>) -> Result<Self, Unusable> {
        match Finish::of(finish_reason) {
            Finish::Ended(ending) => Ok(Self::End(ending)),
            Finish::Malformed => Err(Unusable::malformed_call(finish_reason, "")),
            Finish::Aborted => Err(Unusable::aborted(finish_reason)),
            Finish::Complete | Finish::Unknown if calls.is_empty() => {
                Ok(Self::End(Ending::Answered))
            }
            Finish::Complete | Finish::Unknown => Ok(Self::Continue {
                calls,
                replay: None,
            }),
        }
    }
}

#[derive(Debug)]
pub struct Call {
    pub id: String,
    /// As the model wrote it, unmasked.
    pub name: String,
    /// As the model wrote them: unmasked, and perhaps not JSON.
    pub arguments: String,
}

/// A reply with a success status but no turn.
#[derive(Debug)]
pub enum Unusable {
    NotThisApi,
    /// The provider gave up while it generated.
    Aborted {
        finish_reason: String,
    },
    /// The provider withheld a call. `written` is what it shows of it, if anything.
    MalformedCall {
        finish_reason: String,
        written: String,
    },
}

impl Unusable {
    pub fn aborted(finish_reason: &str) -> Self {
        Self::Aborted {
            finish_reason: finish_reason.to_owned(),
        }
    }

    pub fn malformed_call(finish_reason: &str, written: &str) -> Self {
        Self::MalformedCall {
            finish_reason: finish_reason.to_owned(),
            written: written.to_owned(),
        }
    }
}

impl From<serde_json::Error> for Unusable {
    fn from(_: serde_json::Error) -> Self {
        Self::NotThisApi
    }
}
