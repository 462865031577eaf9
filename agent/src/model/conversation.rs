//! A request body that grows by appending, so that nothing in it is serialised twice.

use bytes::Bytes;
use evalfarm_core::trace::Raw;
use serde::Serialize;
use serde_json::{Map, Value};

const CLOSING: &[u8] = b"]}";
const BYTES_PER_TOKEN: usize = 4;
const TOKENS_PER_MEDIUM: u64 = 1500;

/// A request before its first user message.
pub struct Opening {
    body: Vec<u8>,
    reserved_tokens: u64,
}

impl Opening {
    /// `reserved_tokens` is the output that the provider counts against its limit in advance.
    pub fn new(mut fields: Map<String, Value>, history_field: &str, history: Vec<Value>, reserved_tokens: u64) -> Self {
        // The history must come last, as messages are appended to it.
        fields.shift_remove(history_field);
        fields.insert(history_field.to_owned(), history.into());
        Self { body: Value::Object(fields).to_string().into_bytes(), reserved_tokens }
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
    pub json: Raw,
    pub media: MediaCount,
}

pub struct Conversation {
    body: Bytes,
    reserved_tokens: u64,
    pub(super) media: MediaCount,
}

impl Conversation {
    pub fn new(opening: &Opening, first: UserMessage) -> Self {
        let mut body = Vec::with_capacity(opening.body.len() + first.json.get().len() + 1);
        body.extend_from_slice(&opening.body);
        let mut conversation = Self { body: body.into(), reserved_tokens: opening.reserved_tokens, media: first.media };
        conversation.push(&first.json);
        conversation
    }

    pub fn push(&mut self, message: &impl Serialize) {
        // This takes the buffer back without a copy once the last request has let go of it.
        let mut body = Vec::from(std::mem::take(&mut self.body));
        body.truncate(body.len() - CLOSING.len());
        if !body.ends_with(b"[") {
            body.push(b',');
        }
        serde_json::to_writer(&mut body, message).expect("messages have only string keys");
        body.extend_from_slice(CLOSING);
        self.body = body.into();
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
        fn appending_equals_serialising_afresh(messages in prop::collection::vec(any_json(), 2..6), given in 0..2usize) {
            let fields = Map::from_iter([("messages".to_owned(), json!(false)), ("model".to_owned(), json!("m"))]);
            let opening = Opening::new(fields, "messages", messages[..given].to_vec(), 0);
            let first = UserMessage { json: raw(&messages[given]), media: MediaCount::default() };
            let mut conversation = Conversation::new(&opening, first);
            let sent = conversation.body();
            messages[given + 1..].iter().for_each(|message| conversation.push(message));
            prop_assert_eq!(sent, json!({"model": "m", "messages": messages[..=given]}).to_string());
            prop_assert_eq!(conversation.body(), json!({"model": "m", "messages": messages}).to_string());
        }
    }
}
