//! A request body that grows by appending, so that nothing in it is serialised twice.

use std::sync::Arc;

use bytes::Bytes;
use evalfarm_model::spec::Attachment;
use evalfarm_model::trace::Raw;
use serde::Serialize;
use serde_json::{Map, Value};

use super::api::Api;

const CLOSING: &[u8] = b"]}";
const BEFORE_LIMIT: &str = r#"{"max_tokens":"#;
const BYTES_PER_TOKEN: usize = 4;
const TOKENS_PER_MEDIUM: u64 = 1500;

/// A request before its first user message, in each API that the model may be spoken to in.
#[derive(Clone)]
pub struct Opening(pub(super) Arc<[(Api, Form)]>);

impl Opening {
    fn form(&self, api: Api) -> &Form {
        let (_, form) = self
            .0
            .iter()
            .find(|(of, _)| *of == api)
            .expect("an opening has all of its model's APIs");
        form
    }
}

/// An opening in one API.
pub struct Form {
    body: Vec<u8>,
    reserved_tokens: u64,
    default_limit: Option<u32>,
}

impl Form {
    /// `reserved_tokens` is the output that the provider counts against its limit in advance.
    pub fn new(
        mut fields: Map<String, Value>,
        history_field: &str,
        history: Vec<Value>,
        reserved_tokens: u64,
    ) -> Self {
        // The history must come last, as messages are appended to it.
        fields.shift_remove(history_field);
        fields.insert(history_field.to_owned(), history.into());
        Self {
            body: Value::Object(fields).to_string().into_bytes(),
            reserved_tokens,
            default_limit: None,
        }
    }

    /// Adds a `max_tokens` that the agent did not set. It comes first, where it can be lowered in place.
    pub fn with_default_limit(mut self, tokens: Option<u32>) -> Self {
        if let Some(tokens) = tokens {
            self.body
                .splice(..1, format!("{BEFORE_LIMIT}{tokens},").into_bytes());
        }
        Self {
            default_limit: tokens,
            ..self
        }
    }
}

/// Base64 says little about the tokens that an image or a document takes, so these are counted apart.
#[derive(Default, Clone, Copy)]
pub struct MediaCount {
    items: u64,
    bytes: usize,
}

impl MediaCount {
    pub fn add(&mut self, encoded_bytes: usize) {
        self.items += 1;
        self.bytes += encoded_bytes;
    }
}

pub struct UserMessage {
    pub api: Api,
    pub json: Raw,
    pub media: MediaCount,
    /// Kept only while the message may have to be written again in another API.
    pub source: Option<Source>,
}

pub struct Source {
    pub prompt: String,
    pub attachments: Vec<(Attachment, Option<Bytes>)>,
}

pub struct Conversation {
    pub(super) api: Api,
    pub(super) media: MediaCount,
    /// What it takes to start again in another API. Gone after the first turn, whose state no other API can read.
    pub(super) origin: Option<(Opening, Source)>,
    /// The ids of the last turn's calls, unmasked.
    pub(super) call_ids: Vec<String>,
    /// The `max_tokens` that is sent, unless it is the agent's own.
    pub(super) default_limit: Option<u32>,
    pub(super) reserved_tokens: u64,
    body: Bytes,
    /// Where the first user message begins.
    history_at: usize,
    last_message_at: usize,
}

impl Conversation {
    pub fn new(opening: &Opening, first: UserMessage) -> Self {
        let UserMessage {
            api,
            json,
            media,
            source,
        } = first;
        let form = opening.form(api);
        let mut body = Vec::with_capacity(form.body.len() + json.get().len() + 1);
        body.extend_from_slice(&form.body);
        let mut conversation = Self {
            api,
            media,
            origin: None,
            call_ids: Vec::new(),
            default_limit: form.default_limit,
            reserved_tokens: form.reserved_tokens,
            body: body.into(),
            history_at: 0,
            last_message_at: 0,
        };
        conversation.append(&json);
        conversation.history_at = conversation.last_message_at;
        conversation.origin = source.map(|source| (opening.clone(), source));
        conversation
    }

    /// Adds a model's turn byte for byte. In Responses a turn is a list, whose items each join the history.
    pub fn push(&mut self, turn: &Raw) {
        let items = turn
            .get()
            .strip_prefix('[')
            .and_then(|rest| rest.strip_suffix(']'))
            .unwrap_or(turn.get());
        self.write(|body| body.extend_from_slice(items.as_bytes()));
    }

    pub(super) fn append(&mut self, message: &impl Serialize) {
        self.write(|body| {
            serde_json::to_writer(body, message).expect("messages have only string keys")
        });
    }

    fn write(&mut self, message: impl FnOnce(&mut Vec<u8>)) {
        // This takes the buffer back without a copy once the last request has let go of it.
        let mut body = Vec::from(std::mem::take(&mut self.body));
        body.truncate(body.len() - CLOSING.len());
        if !body.ends_with(b"[") {
            body.push(b',');
        }
        self.last_message_at = body.len();
        message(&mut body);
        body.extend_from_slice(CLOSING);
        self.body = body.into();
        self.origin = None;
    }

    /// Does nothing unless the default limit is sent, and is higher.
    pub(super) fn lower_default_limit(&mut self, tokens: u32) {
        let Some(sent) = self.default_limit.filter(|&sent| tokens < sent) else {
            return;
        };
        let mut body = Vec::from(std::mem::take(&mut self.body));
        // Spaces fill the rest, so that nothing behind the number moves.
        let width = sent.to_string().len();
        body[BEFORE_LIMIT.len()..][..width].copy_from_slice(format!("{tokens:<width$}").as_bytes());
        self.body = body.into();
        self.default_limit = Some(tokens);
    }

    /// The messages since the opening, byte for byte.
    pub(super) fn history(&self) -> Vec<Raw> {
        let messages = &self.body[self.history_at..self.body.len() - CLOSING.len()];
        serde_json::from_slice(&[b"[", messages, b"]"].concat())
            .expect("only whole messages are appended")
    }

    /// Starts again from another opening, with these messages.
    pub(super) fn reopen(&mut self, opening: &Opening, history: &[Raw]) {
        let form = opening.form(self.api);
        self.body = form.body.clone().into();
        if let Some(tokens) = std::mem::replace(&mut self.default_limit, form.default_limit) {
            self.lower_default_limit(tokens);
        }
        for (index, message) in history.iter().enumerate() {
            self.append(message);
            if index == 0 {
                self.history_at = self.last_message_at;
            }
        }
    }

    pub(super) fn last_message(&self) -> &[u8] {
        &self.body[self.last_message_at..self.body.len() - CLOSING.len()]
    }

    pub fn body(&self) -> Bytes {
        self.body.clone()
    }

    pub fn estimated_tokens(&self) -> u64 {
        let text = self.body.len().saturating_sub(self.media.bytes) / BYTES_PER_TOKEN;
        (text as u64 + self.media.items * TOKENS_PER_MEDIUM).saturating_add(self.reserved_tokens)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::redact::raw;
    use crate::testing::{any_json, seeded};

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn appending_equals_serialising_afresh(messages in prop::collection::vec(any_json(), 3..6), given in 0..2usize) {
            let fields = Map::from_iter([("messages".to_owned(), json!(false)), ("model".to_owned(), json!("m"))]);
            let opening = Opening([(Api::Chat, Form::new(fields, "messages", messages[..given].to_vec(), 0))].into());
            let (json, media) = (raw(&messages[given]), MediaCount::default());
            let first = UserMessage { api: Api::Chat, json, media, source: None };
            let mut conversation = Conversation::new(&opening, first);
            let sent = conversation.body();
            conversation.push(&raw(&&messages[given + 1..]));
            prop_assert_eq!(sent, json!({"model": "m", "messages": messages[..=given]}).to_string());
            prop_assert_eq!(conversation.body(), json!({"model": "m", "messages": messages}).to_string());
        }
    }
}
