//! JSON-RPC messages, the same on every transport.

use bytes::Bytes;
use rmcp::model::{ErrorCode, ErrorData, JsonObject, ProtocolVersion, Tool};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::{Fault, json_repair};

pub const INITIALIZE: &str = "initialize";
pub const DISCOVER: &str = "server/discover";
const TOOLS_CHANGED: &str = "notifications/tools/list_changed";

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
        let body = serde_json::to_vec(&Message { id, method, params })
            .expect("params have only string keys");
        Self {
            id,
            method,
            version,
            call: None,
            body: body.into(),
        }
    }

    pub fn is_initialize(&self) -> bool {
        matches!(self.method, INITIALIZE | DISCOVER)
    }
}

pub enum Incoming {
    /// A result stays JSON, since only the caller knows its type.
    Answer {
        id: Option<u64>,
        outcome: Result<Bytes, ErrorData>,
    },
    /// A request of the server's, and what to send back.
    Question {
        reply: Bytes,
        is_refused: bool,
    },
    ToolsChanged,
    /// It was meant as JSON-RPC, and may have been an answer.
    Unreadable,
    /// Any other notification, or a line of a log.
    Other,
}

#[derive(Deserialize)]
struct Envelope<'a> {
    jsonrpc: Option<IgnoredAny>,
    id: Option<Value>,
    method: Option<String>,
    #[serde(borrow)]
    result: Option<&'a RawValue>,
    error: Option<Value>,
}

impl Incoming {
    pub fn read(message: &Bytes) -> Self {
        if let Some(incoming) = Self::read_json(message) {
            return incoming;
        }
        let repaired = json_repair::repaired(message);
        let otherwise = if repaired.contains(r#""jsonrpc""#) {
            Self::Unreadable
        } else {
            Self::Other
        };
        Self::read_json(&repaired.into()).unwrap_or(otherwise)
    }

    fn read_json(message: &Bytes) -> Option<Self> {
        let json = message
            .strip_prefix("\u{feff}".as_bytes())
            .unwrap_or(message);
        let Envelope {
            jsonrpc,
            id,
            method,
            result,
            error,
        } = serde_json::from_slice(json).ok()?;
        let outcome = match (error, result, method) {
            (Some(error), ..) => match ErrorData::deserialize(&error) {
                Ok(error) => Err(error),
                Err(_) if jsonrpc.is_some() => {
                    Err(ErrorData::internal_error(error.to_string(), None))
                }
                Err(_) => return Some(Self::Other),
            },
            (None, Some(result), _) => Ok(message.slice_ref(result.get().as_bytes())),
            (None, None, Some(method)) => return Some(Self::unasked(&method, id)),
            (None, None, None) if jsonrpc.is_some() => Ok(Bytes::from_static(b"null")),
            (None, None, None) => return Some(Self::Other),
        };
        // Some servers give a number back as text.
        Some(Self::Answer {
            id: id.and_then(|id| id.as_u64().or_else(|| id.as_str()?.parse().ok())),
            outcome,
        })
    }

    fn unasked(method: &str, id: Option<Value>) -> Self {
        let Some(id) = id else {
            return if method == TOOLS_CHANGED {
                Self::ToolsChanged
            } else {
                Self::Other
            };
        };
        let response = response_to(method);
        let is_refused = response.is_err();
        let reply = match response {
            Ok(result) => json!({"jsonrpc": "2.0", "id": id, "result": result}),
            Err(error) => json!({"jsonrpc": "2.0", "id": id, "error": error}),
        };
        Self::Question {
            reply: reply.to_string().into(),
            is_refused,
        }
    }
}

/// evalfarm announces no capability, and turns down a server that asks all the same.
pub fn response_to(method: &str) -> Result<Value, ErrorData> {
    match method {
        "ping" => Ok(json!({})),
        "roots/list" => Ok(json!({"roots": []})),
        "elicitation/create" => Err(ErrorData::invalid_params(
            "evalfarm does not offer elicitation",
            None,
        )),
        _ => Err(ErrorData::new(
            ErrorCode::METHOD_NOT_FOUND,
            method.to_owned(),
            None,
        )),
    }
}

/// A result is read field by field, so that a flaw in one of them does not void the others.
pub fn parse(method: &str, result: &[u8]) -> Result<Value, Fault> {
    match serde_json::from_slice(result).or_else(|_| json_repair::repaired(result).parse()) {
        Ok(object @ Value::Object(_)) => Ok(object),
        Ok(_) => Err(Fault::NotMcp(format!(
            "the result of {method} is not an object"
        ))),
        Err(error) => Err(Fault::NotMcp(format!(
            "the result of {method} cannot be read: {error}"
        ))),
    }
}
