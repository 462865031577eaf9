//! Gemini's generateContent, from the provider's side. Calls have no id, and a turn's first has a signature.

use std::time::Duration;

use axum::Json;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use serde_json::{Value, json};

use super::limiter::Level;
use super::rules::{require, text_of, tool_names};
use super::{Api, Conversation, Input, OUTPUT_TOKENS, Turn};

const SIGNATURE: &str = "c2NyaXB0ZWQgdGhvdWdodHM=";

pub struct Gemini;

#[derive(Deserialize)]
struct Request {
    contents: Vec<Content>,
    #[serde(default)]
    tools: Vec<Tool>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Tool {
    function_declarations: Vec<Declaration>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Declaration {
    name: String,
    parameters_json_schema: Value,
}

#[derive(Deserialize)]
struct Content {
    role: String,
    parts: Value,
}

impl Content {
    fn having(&self, field: &str) -> Vec<&Value> {
        self.parts
            .as_array()
            .into_iter()
            .flatten()
            .filter(|part| part.get(field).is_some())
            .collect()
    }

    /// The name and id of each call, or of each response.
    fn functions(&self, field: &str) -> Vec<[&Value; 2]> {
        self.having(field)
            .into_iter()
            .map(|part| [&part[field]["name"], &part[field]["id"]])
            .collect()
    }
}

impl Api for Gemini {
    const OVERLOADED: u16 = 503;
    const RATE_LIMIT_ERROR: &str = "RESOURCE_EXHAUSTED";

    fn read(_: &HeaderMap, body: &[u8]) -> Result<Conversation, String> {
        let Request { contents, tools } =
            serde_json::from_slice(body).map_err(|error| error.to_string())?;
        let first = contents
            .first()
            .filter(|first| first.role == "user")
            .ok_or("The user must speak first.")?;
        let declared = tools
            .into_iter()
            .flat_map(|tool| tool.function_declarations);
        let tools = tool_names(
            declared
                .map(|tool| (tool.name, tool.parameters_json_schema))
                .collect(),
        )?;
        let mut conversation = Conversation {
            prompt: text_of(&first.parts),
            tools,
            ..Conversation::default()
        };

        let mut asked = Vec::new();
        for content in &contents {
            require(
                content.functions("functionResponse") == asked,
                "Each call needs a response of its name and id.",
            )?;
            asked = content.functions("functionCall");
            let is_signed = content
                .having("functionCall")
                .first()
                .is_none_or(|call| call["thoughtSignature"] == SIGNATURE);
            require(
                is_signed,
                "A function call is missing its thought signature.",
            )?;
            conversation.turns += usize::from(content.role == "model");
            for part in content.having("functionResponse") {
                let response = &part["functionResponse"]["response"];
                let result = response
                    .get("output")
                    .or(response.get("error"))
                    .ok_or("A response must be an object.")?;
                conversation.results.push(
                    result
                        .as_str()
                        .map_or_else(|| result.to_string(), String::from),
                );
            }
        }
        require(asked.is_empty(), "The last turn must be the user's.").map(|()| conversation)
    }

    fn write(model: &str, serial: u64, turn: Turn, input: Input) -> Value {
        let mut parts: Value = match turn {
            Turn::Say(text) => json!([{"text": text}]),
            Turn::Call(calls) => (calls.iter())
                .map(|call| json!({"functionCall": {"name": call.tool, "args": call.parsed_arguments()}}))
                .collect(),
        };
        parts[0]["thoughtSignature"] = SIGNATURE.into();
        json!({
            "responseId": serial.to_string(),
            "modelVersion": model,
            "candidates": [{"index": 0, "content": {"role": "model", "parts": parts}, "finishReason": "STOP"}],
            "usageMetadata": {
                "promptTokenCount": input.total,
                "candidatesTokenCount": OUTPUT_TOKENS / 2,
                "thoughtsTokenCount": OUTPUT_TOKENS / 2,
                "totalTokenCount": input.total + OUTPUT_TOKENS,
            },
        })
    }

    fn announce(_: &Level) -> Vec<(String, String)> {
        Vec::new()
    }

    fn throttle(wait: Duration) -> Response {
        let delay = format!("{:.3}s", wait.as_secs_f64());
        let details =
            json!([{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": delay}]);
        let error = json!({"code": 429, "status": Self::RATE_LIMIT_ERROR, "message": "Too many requests.", "details": details});
        (StatusCode::TOO_MANY_REQUESTS, Json(json!({"error": error}))).into_response()
    }
}
