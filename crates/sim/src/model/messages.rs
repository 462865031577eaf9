//! Anthropic Messages, from the provider's side.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::num::NonZeroU32;

use axum::http::HeaderMap;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::limiter::Level;
use super::rules::{OpenCalls, require, text_of, tool_names};
use super::{Api, Conversation, Input, OUTPUT_TOKENS, Prefix, Turn};

pub struct Messages;

#[derive(Deserialize)]
struct Request {
    model: String,
    #[serde(rename = "max_tokens")]
    _max_tokens: NonZeroU32,
    messages: Vec<Message>,
    #[serde(default)]
    tools: Vec<Definition>,
    #[serde(default)]
    stream: bool,
}

#[derive(Deserialize)]
struct Definition {
    name: String,
    input_schema: Value,
}

#[derive(Deserialize)]
struct Message {
    role: String,
    content: Value,
}

#[derive(Deserialize)]
struct Preamble<'a> {
    #[serde(borrow)]
    tools: Option<&'a RawValue>,
    #[serde(borrow)]
    system: Option<&'a RawValue>,
}

/// Only a mark on the last tool or on the system prompt's last block is honoured.
fn marked_prefix(model: &str, body: &[u8]) -> Option<Prefix> {
    #[derive(Deserialize)]
    struct Block {
        cache_control: Option<Value>,
    }
    let Preamble { tools, system } = serde_json::from_slice(body).ok()?;
    let parts = [tools, system].map(|part| part.map_or("", RawValue::get));
    let is_marked = |part: &&str| {
        serde_json::from_str::<Vec<Block>>(part)
            .is_ok_and(|mut all| all.pop().is_some_and(|last| last.cache_control.is_some()))
    };
    let prefix = &parts[..=parts.iter().rposition(is_marked)?];
    let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one((model, prefix));
    Some(Prefix {
        hash,
        tokens: prefix.iter().map(|part| part.len() as u64).sum::<u64>() / 4,
    })
}

fn blocks(content: &Value) -> &[Value] {
    content.as_array().map_or(&[], Vec::as_slice)
}

fn require_filled(content: &Value) -> Result<(), String> {
    let blank =
        |block: &Value| block["type"] == "text" && text_of(&block["text"]).trim().is_empty();
    require(
        !blocks(content).iter().any(blank),
        "A text block must not be blank.",
    )
}

impl Api for Messages {
    const OVERLOADED: u16 = 529;
    const RATE_LIMIT_ERROR: &str = "rate_limit_error";

    fn read(headers: &HeaderMap, body: &[u8]) -> Result<Conversation, String> {
        require(
            headers.contains_key("anthropic-version"),
            "The anthropic-version header is required.",
        )?;
        let Request {
            model,
            messages,
            tools,
            stream,
            ..
        } = serde_json::from_slice(body).map_err(|error| error.to_string())?;
        require(!stream, "The scripted model does not stream.")?;
        let first = messages
            .first()
            .filter(|first| first.role == "user")
            .ok_or("The user must speak first.")?;
        let mut conversation = Conversation {
            marked_for_cache: marked_prefix(&model, body),
            model,
            prompt: text_of(&first.content),
            tools: tool_names(
                tools
                    .into_iter()
                    .map(|tool| (tool.name, tool.input_schema))
                    .collect(),
            )?,
            ..Conversation::default()
        };

        let mut calls = OpenCalls::default();
        for Message { role, content } in &messages {
            require(
                ["user", "assistant"].contains(&role.as_str()),
                "A message's role must be user or assistant.",
            )?;
            require_filled(content)?;
            for result in blocks(content)
                .iter()
                .take_while(|block| block["type"] == "tool_result")
            {
                calls.answer(&text_of(&result["tool_use_id"]))?;
                require_filled(&result["content"])?;
                conversation.results.push(text_of(&result["content"]));
            }
            calls.none_left()?;
            for call in blocks(content)
                .iter()
                .filter(|block| block["type"] == "tool_use")
            {
                calls.open(&text_of(&call["id"]))?;
            }
            conversation.turns += usize::from(role == "assistant");
        }
        calls.none_left().map(|()| conversation)
    }

    fn write(model: &str, serial: u64, turn: Turn, input: Input) -> Value {
        let (stop_reason, content) = match turn {
            Turn::Say(text) => ("end_turn", json!([{"type": "text", "text": text}])),
            Turn::Call(calls) => {
                let calls = calls.into_iter().enumerate().map(|(place, call)| {
                    let input = call.parsed_arguments();
                    json!({"type": "tool_use", "id": format!("toolu_{serial}_{place}"), "name": call.tool, "input": input})
                });
                ("tool_use", calls.collect())
            }
        };
        json!({
            "id": format!("msg_{serial}"),
            "type": "message",
            "role": "assistant",
            "model": model,
            "content": content,
            "stop_reason": stop_reason,
            "stop_sequence": null,
            "usage": {
                "input_tokens": input.total - input.cache_read - input.cache_write,
                "cache_read_input_tokens": input.cache_read,
                "cache_creation_input_tokens": input.cache_write,
                "output_tokens": OUTPUT_TOKENS,
            },
        })
    }

    fn announce(level: &Level) -> Vec<(String, String)> {
        let name = |field| format!("anthropic-ratelimit-{}-{field}", level.unit);
        vec![
            (name("limit"), level.per_minute.to_string()),
            (name("remaining"), level.remaining.to_string()),
            (
                name("reset"),
                (jiff::Timestamp::now() + level.full_in).to_string(),
            ),
        ]
    }
}
