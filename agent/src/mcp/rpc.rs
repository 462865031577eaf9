//! JSON-RPC messages, the same on every transport.

use bytes::Bytes;
use rmcp::model::{ErrorCode, ErrorData, JsonObject, ProtocolVersion, Tool};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::Fault;

pub const INITIALIZE: &str = "initialize";
pub const DISCOVER: &str = "server/discover";

/// A request, or without an id a notification.
pub struct Outgoing<'a> {
    pub id: Option<u64>,
    pub method: &'static str,
    /// `None` until one is agreed.
    pub version: Option<&'a ProtocolVersion>,
    /// What a `tools/call` calls, which HTTP may have to repeat in headers.
    pub call: Option<(&'a Tool, &'a JsonObject)>,
    pub body: Bytes,
}

impl<'a> Outgoing<'a> {
    pub fn new(
        id: Option<u64>,
        method: &'static str,
        params: impl Serialize,
        version: Option<&'a ProtocolVersion>,
    ) -> Self {
        #[derive(Serialize)]
        #[serde(tag = "jsonrpc", rename = "2.0")]
        struct Message<P> {
            #[serde(skip_serializing_if = "Option::is_none")]
            id: Option<u64>,
            method: &'static str,
            params: P,
        }
        let body = serde_json::to_vec(&Message { id, method, params }).expect("params have only string keys");
        Self { id, method, version, call: None, body: body.into() }
    }

    pub fn is_greeting(&self) -> bool {
        matches!(self.method, INITIALIZE | DISCOVER)
    }
}

pub enum Incoming {
    /// A result stays JSON, since only the caller knows its type.
    Answer { id: Option<u64>, outcome: Result<Bytes, ErrorData> },
    /// A request of the server's, and what to send back.
    Question { reply: Bytes },
}

impl Incoming {
    /// `None` for a notification, and for what is not JSON-RPC.
    pub fn read(message: &Bytes) -> Option<Self> {
        #[derive(Deserialize)]
        struct Envelope<'a> {
            id: Option<Value>,
            method: Option<String>,
            #[serde(borrow)]
            result: Option<&'a RawValue>,
            error: Option<ErrorData>,
        }
        let json = message.strip_prefix("\u{feff}".as_bytes()).unwrap_or(message);
        let Envelope { id, method, result, error } = serde_json::from_slice(json).ok()?;
        let outcome = match (error, result) {
            (Some(error), _) => Err(error),
            (None, Some(result)) => Ok(message.slice_ref(result.get().as_bytes())),
            (None, None) => {
                let reply = match response_to(&method?) {
                    Ok(result) => json!({"jsonrpc": "2.0", "id": id?, "result": result}),
                    Err(error) => json!({"jsonrpc": "2.0", "id": id?, "error": error}),
                };
                return Some(Self::Question { reply: reply.to_string().into() });
            }
        };
        // Some servers give a number back as text.
        Some(Self::Answer { id: id.and_then(|id| id.as_u64().or_else(|| id.as_str()?.parse().ok())), outcome })
    }
}

/// evalfarm announces no capability, and turns down a server that asks all the same.
pub fn response_to(method: &str) -> Result<Value, ErrorData> {
    match method {
        "ping" => Ok(json!({})),
        "roots/list" => Ok(json!({"roots": []})),
        "elicitation/create" => Err(ErrorData::invalid_params("evalfarm does not offer elicitation", None)),
        _ => Err(ErrorData::new(ErrorCode::METHOD_NOT_FOUND, method.to_owned(), None)),
    }
}

/// The error gives only the place, as serde would quote a value with escapes that could hide a secret from redaction.
pub fn parse<T: DeserializeOwned>(method: &str, result: &[u8]) -> Result<T, Fault> {
    serde_json::from_slice(result).map_err(|error| {
        let said = error.to_string();
        let why = if said.starts_with("missing field") { said } else { format!("see its byte {}", error.column()) };
        Fault::NotMcp(format!("the result of {method} has another form: {why}"))
    })
}
