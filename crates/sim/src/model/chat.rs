//! OpenAI Chat Completions, from the provider's side.

use axum::http::HeaderMap;
use serde::Deserialize;
use serde_json::{Value, json};

use super::limiter::Level;
use super::rules::{OpenCalls, require, text_of, tool_names};
use super::{Api, Conversation, Input, OUTPUT_TOKENS, REASONER, Turn};

pub struct Chat;

#[derive(Deserialize)]
struct Request {
    model: String,
    messages: Vec<Message>,
    tools: Option<Vec<Function<Definition>>>,
    #[serde(default)]
    stream: bool,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename = "function")]
struct Function<T> {
    #[serde(default)]
    id: String,
    function: T,
}

#[derive(Deserialize)]
struct Definition {
    name: String,
    parameters: Value,
}

#[derive(Deserialize)]
struct Invocation {
    arguments: String,
}

#[derive(Deserialize)]
struct Message {
    role: String,
    #[serde(default)]
    content: Value,
    #[serde(default)]
    tool_calls: Vec<Function<Invocation>>,
    #[serde(default)]
    tool_call_id: String,
}

impl Api for Chat {
    const OVERLOADED: u16 = 503;
    const RATE_LIMIT_ERROR: &str = "rate_limit_exceeded";

    fn read(_: &HeaderMap, body: &[u8]) -> Result<Conversation, String> {
        let request: Request = serde_json::from_slice(body).map_err(|error| error.to_string())?;
        require(!request.stream, "The scripted model does not stream.")?;
        require(
            request.tools.as_ref().is_none_or(|tools| !tools.is_empty()),
            "`tools` must not be empty.",
        )?;
        require(
            request.model != REASONER || request.tools.is_none(),
            "For function tools, use /v1/responses.",
        )?;
        let tools = request
            .tools
            .into_iter()
            .flatten()
            .map(|tool| (tool.function.name, tool.function.parameters));
        let tools = tool_names(tools.collect())?;

        let first = request
            .messages
            .iter()
            .find(|message| message.role == "user")
            .ok_or("No message is the user's.")?;
        let prompt = text_of(&first.content);
        let mut conversation = Conversation {
            model: request.model,
            prompt,
            tools,
            ..Conversation::default()
        };
        let mut calls = OpenCalls::default();
        for message in &request.messages {
            match message.role.as_str() {
                "tool" => {
                    calls.answer(&message.tool_call_id)?;
                    require(
                        message.content.is_string(),
                        "A tool message holds only text.",
                    )?;
                    conversation.results.push(text_of(&message.content));
                }
                "assistant" => {
                    calls.none_left()?;
                    conversation.turns += 1;
                    for call in &message.tool_calls {
                        calls.open(&call.id)?;
                        let parsed = serde_json::from_str::<Value>(&call.function.arguments);
                        require(
                            parsed.is_ok_and(|value| value.is_object()),
                            "Arguments must be a JSON object.",
                        )?;
                    }
                }
                "system" | "developer" | "user" => calls.none_left()?,
                other => return Err(format!("There is no role `{other}`.")),
            }
        }
        calls.none_left().map(|()| conversation)
    }

    fn write(model: &str, serial: u64, turn: Turn, input: Input) -> Value {
        let (finish_reason, message) = match turn {
            Turn::Say(text) => ("stop", json!({"role": "assistant", "content": text})),
            Turn::Call(calls) => {
                let calls = calls.iter().enumerate().map(|(place, call)| {
                    let function = json!({"name": call.tool, "arguments": call.arguments});
                    json!({"id": format!("call_{serial}_{place}"), "type": "function", "function": function})
                });
                (
                    "tool_calls",
                    json!({"role": "assistant", "content": null, "tool_calls": calls.collect::<Value>()}),
                )
            }
        };
        json!({
            "id": format!("chatcmpl-{serial}"),
            "object": "chat.completion",
            "created": jiff::Timestamp::now().as_second(),
            "model": model,
            "choices": [{"index": 0, "message": message, "finish_reason": finish_reason}],
            "usage": {
                "prompt_tokens": input.total,
                "completion_tokens": OUTPUT_TOKENS,
                "total_tokens": input.total + OUTPUT_TOKENS,
            },
        })
    }

    fn announce(level: &Level) -> Vec<(String, String)> {
        let reset = format!("{}ms", level.full_in.as_millis());
        [
            ("limit", level.per_minute.to_string()),
            ("remaining", level.remaining.to_string()),
            ("reset", reset),
        ]
        .map(|(field, value)| (format!("x-ratelimit-{field}-{}", level.unit), value))
        .into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requests_that_the_real_api_refuses_are_refused() {
        let user = json!({"role": "user", "content": "hi"});
        let call =
            json!({"id": "a", "type": "function", "function": {"name": "f", "arguments": "{}"}});
        let asked = json!({"role": "assistant", "tool_calls": [call]});
        let answered = json!({"role": "tool", "tool_call_id": "a", "content": "ok"});
        let tool = |name, schema| json!([{"type": "function", "function": {"name": name, "parameters": schema}}]);
        let read = |messages: Value, tools: Value| {
            Chat::read(
                &HeaderMap::new(),
                json!({"model": "m", "messages": messages, "tools": tools})
                    .to_string()
                    .as_ref(),
            )
        };

        assert_eq!(
            read(json!([user, asked, answered]), Value::Null)
                .unwrap()
                .results,
            ["ok"]
        );
        for (messages, tools, rule) in [
            (json!([user, asked]), Value::Null, "must be answered"),
            (
                json!([user, asked, user, answered]),
                Value::Null,
                "must be answered",
            ),
            (json!([user, answered]), Value::Null, "must answer a call"),
            (json!([user]), json!([]), "must not be empty"),
            (
                json!([user]),
                tool("a.b", json!({"type": "object", "properties": {}})),
                "name",
            ),
            (
                json!([user]),
                tool("a", json!({"type": "object"})),
                "properties",
            ),
            (
                json!([user]),
                tool(
                    "a",
                    json!({"type": "object", "properties": {"b": {"type": "array"}}}),
                ),
                "items",
            ),
        ] {
            assert!(read(messages, tools).unwrap_err().contains(rule), "{rule}");
        }
    }
}
