//! OpenAI Responses, from the provider's side. Every turn begins with reasoning that must come back.

use axum::http::HeaderMap;
use serde::Deserialize;
use serde_json::{Value, json};

use super::limiter::Level;
use super::rules::{OpenCalls, require, text_of, tool_names};
use super::{Api, Chat, Conversation, Input, OUTPUT_TOKENS, REASONER, Turn};

const ENCRYPTED: &str = "c2NyaXB0ZWQgcmVhc29uaW5n";

pub struct Responses;

#[derive(Deserialize)]
struct Request {
    model: String,
    input: Vec<Value>,
    #[serde(default)]
    tools: Vec<Definition>,
    store: Option<bool>,
    temperature: Option<f64>,
}

#[derive(Deserialize)]
struct Definition {
    name: String,
    parameters: Value,
}

impl Api for Responses {
    const OVERLOADED: u16 = Chat::OVERLOADED;
    const RATE_LIMIT_ERROR: &str = Chat::RATE_LIMIT_ERROR;

    fn read(_: &HeaderMap, body: &[u8]) -> Result<Conversation, String> {
        let Request {
            model,
            input,
            tools,
            store,
            temperature,
        } = serde_json::from_slice(body).map_err(|error| error.to_string())?;
        require(
            store == Some(false),
            "The scripted model stores nothing, so `store` must be false.",
        )?;
        require(
            model != REASONER || temperature.is_none(),
            "Unsupported parameter: 'temperature'.",
        )?;
        let first = input
            .iter()
            .find(|item| item["role"] == "user")
            .ok_or("No item is the user's.")?;
        let tools = tool_names(
            tools
                .into_iter()
                .map(|tool| (tool.name, tool.parameters))
                .collect(),
        )?;
        let mut conversation = Conversation {
            model,
            prompt: text_of(&first["content"]),
            tools,
            ..Conversation::default()
        };

        let (mut calls, mut has_reasoned) = (OpenCalls::default(), false);
        for item in &input {
            match item["type"].as_str() {
                Some("reasoning") => {
                    calls.none_left()?;
                    require(
                        item["encrypted_content"] == ENCRYPTED,
                        "The reasoning could not be verified.",
                    )?;
                    conversation.turns += 1;
                    has_reasoned = true;
                }
                Some("function_call") => {
                    require(
                        has_reasoned,
                        "A function call needs the reasoning that came with it.",
                    )?;
                    calls.open(&text_of(&item["call_id"]))?;
                }
                Some("function_call_output") => {
                    calls.answer(&text_of(&item["call_id"]))?;
                    conversation.results.push(text_of(&item["output"]));
                    has_reasoned = false;
                }
                _ => require(
                    item["role"].is_string(),
                    "An item must be a message, reasoning, a call or its output.",
                )?,
            }
        }
        calls.none_left().map(|()| conversation)
    }

    fn write(model: &str, serial: u64, turn: Turn, input: Input) -> Value {
        let mut output = vec![
            json!({"type": "reasoning", "id": format!("rs_{serial}"), "summary": [], "encrypted_content": ENCRYPTED}),
        ];
        match turn {
            Turn::Say(text) => output.push(json!({
                "type": "message",
                "id": format!("msg_{serial}"),
                "role": "assistant",
                "status": "completed",
                "content": [{"type": "output_text", "text": text, "annotations": []}],
            })),
            Turn::Call(calls) => output.extend(calls.iter().enumerate().map(|(place, call)| {
                let id = format!("call_{serial}_{place}");
                json!({"type": "function_call", "call_id": id, "name": call.tool, "arguments": call.arguments})
            })),
        }
        json!({
            "id": format!("resp_{serial}"),
            "object": "response",
            "created_at": jiff::Timestamp::now().as_second(),
            "model": model,
            "status": "completed",
            "output": output,
            "parallel_tool_calls": true,
            "tool_choice": "auto",
            "tools": [],
            "usage": {
                "input_tokens": input.total,
                "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
                "output_tokens": OUTPUT_TOKENS,
                "output_tokens_details": {"reasoning_tokens": OUTPUT_TOKENS / 2},
                "total_tokens": input.total + OUTPUT_TOKENS,
            },
        })
    }

    fn announce(level: &Level) -> Vec<(String, String)> {
        Chat::announce(level)
    }
}
