//! OpenAI Chat Completions, which most other providers and local servers speak too.

use std::borrow::Cow;
use std::collections::HashSet;

use evalfarm_model::spec::{Agent, Provider};
use evalfarm_model::trace::{Ending, Raw};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::attachments::{User, text_part};
use super::codec::{
    Call, Codec, Media, MediaSource, Next, PDF, Request, ToolResult, Turn, Unusable,
    invented_call_id,
};
use super::conversation::{Conversation, Form};
use super::finish::Finish;
use super::malformed;
use crate::redact;

pub struct Chat;

#[derive(Deserialize)]
struct Completion<'a> {
    #[serde(borrow)]
    choices: Vec<Choice<'a>>,
}

#[derive(Deserialize)]
struct Choice<'a> {
    #[serde(borrow)]
    message: Option<&'a RawValue>,
    finish_reason: Option<String>,
    native_finish_reason: Option<String>,
}

#[derive(Deserialize)]
struct Message<'a> {
    #[serde(borrow)]
    role: Option<&'a RawValue>,
    #[serde(default)]
    content: Value,
    refusal: Option<String>,
    tool_calls: Option<Vec<WireCall>>,
}

#[derive(Deserialize)]
struct WireCall {
    id: Option<String>,
    function: Function,
}

#[derive(Deserialize)]
struct Function {
    name: Option<String>,
    #[serde(default)]
    arguments: Value,
}

#[derive(Serialize)]
#[serde(tag = "role", rename = "tool")]
struct ToolMessage<'a> {
    tool_call_id: &'a str,
    content: Cow<'a, str>,
}

impl Codec for Chat {
    fn opening(&self, request: &Request) -> Form {
        let cap = match request.agent.provider {
            Provider::Local | Provider::Openrouter => "max_tokens",
            _ => "max_completion_tokens",
        };
        let mut fields = request.settings(cap);
        if !request.tools.is_empty() {
            let tools = request.tools.iter().map(|tool| {
                let function = json!({"name": tool.name, "description": tool.description, "parameters": tool.schema});
                json!({"type": "function", "function": function})
            });
            fields.insert("tools".into(), tools.collect());
        }
        if let Some(schema) = request.schema {
            let format = json!({"name": "reply", "strict": true, "schema": schema});
            fields.insert(
                "response_format".into(),
                json!({"type": "json_schema", "json_schema": format}),
            );
        }
        let system = request
            .system
            .map(|system| json!({"role": "system", "content": system}));
        let reserved_tokens = fields.get(cap).and_then(Value::as_u64).unwrap_or(0);
        Form::new(fields, "messages", Vec::from_iter(system), reserved_tokens)
    }

    fn media(&self, provider: Provider, media: &Media) -> Option<Value> {
        if media.media_type != PDF {
            return Some(image_part(media));
        }
        let is_accepted =
            matches!(media.source, MediaSource::Base64(_)) || provider == Provider::Openrouter;
        is_accepted.then(
            || json!({"type": "file", "file": {"filename": media.name, "file_data": media.url()}}),
        )
    }

    fn read(&self, body: &[u8]) -> Result<Turn, Unusable> {
        let Completion { choices } = serde_json::from_slice(body)?;
        let choice = choices
            .into_iter()
            .next()
            .ok_or_else(|| Unusable::aborted(""))?;
        let finish_reason = choice.finish_reason.unwrap_or_default();
        // OpenRouter calls it an error, and gives the model's own reason beside it.
        if let Some(native) = choice
            .native_finish_reason
            .filter(|native| Finish::of(native) == Finish::Malformed)
        {
            return Err(Unusable::malformed_call(&native, ""));
        }
        let message = choice
            .message
            .map_or_else(|| redact::raw(&json!({})), RawValue::to_owned);
        let Message {
            role,
            content,
            refusal,
            tool_calls,
        } = serde_json::from_str(message.get())?;
        let refusal = refusal.filter(|refusal| !refusal.is_empty());
        let is_refusal = refusal.is_some();
        let text = refusal.unwrap_or_else(|| text_of(content));
        let next = match (
            Next::after(&finish_reason, Vec::new())?,
            tool_calls.filter(|calls| !calls.is_empty()),
        ) {
            (Next::End(Ending::Answered), _) if is_refusal => Next::End(Ending::Refusal),
            (Next::End(Ending::Answered), Some(calls)) => {
                continuation(&message, role.is_some(), calls)?
            }
            // The server has dropped a call that it could not parse.
            (_, None) if finish_reason == "tool_calls" && text.trim().is_empty() => {
                return Err(Unusable::malformed_call(&finish_reason, ""));
            }
            (next, _) => next,
        };
        Ok(Turn {
            message,
            text,
            finish_reason,
            next,
        })
    }

    fn after_withheld_call(&self) -> Raw {
        // Some chat templates refuse two user messages in a row.
        redact::raw(&json!([
            {"role": "assistant", "content": "(A function call that could not be read.)"},
            {"role": "user", "content": malformed::NOTE},
        ]))
    }

    fn push_results(&self, _: &Agent, conversation: &mut Conversation, results: &[ToolResult]) {
        // A tool message has no error flag and holds only text.
        let mut shown = Vec::new();
        for result @ ToolResult { call, images } in results {
            conversation.append(&ToolMessage {
                tool_call_id: &call.id,
                content: result.flagged_text(),
            });
            if !images.is_empty() {
                shown.push(text_part(&format!("Images from tool call {}:", call.id)));
                shown.extend(images.iter().map(|image| image_part(&image.media())));
            }
        }
        if !shown.is_empty() {
            conversation.append(&User { content: shown });
        }
    }
}

fn text_of(content: Value) -> String {
    let is_reasoning =
        |part: &&Value| matches!(part["type"].as_str(), Some("reasoning" | "thinking"));
    match content {
        Value::String(text) => text,
        Value::Array(parts) => parts
            .iter()
            .filter(|part| !is_reasoning(part))
            .filter_map(|part| part["text"].as_str())
            .collect(),
        _ => String::new(),
    }
}

fn image_part(media: &Media) -> Value {
    json!({"type": "image_url", "image_url": {"url": media.url()}})
}

fn is_object(json: &str) -> bool {
    serde_json::from_str::<&RawValue>(json).is_ok_and(|value| value.get().starts_with('{'))
}

/// Some servers omit or repeat ids, or send broken arguments, and then refuse a history that holds them.
fn continuation(
    message: &Raw,
    has_role: bool,
    wire_calls: Vec<WireCall>,
) -> Result<Next, Unusable> {
    let mut is_replayable = has_role;
    let mut ids = HashSet::new();
    let mut calls = Vec::with_capacity(wire_calls.len());
    for WireCall { id, function } in wire_calls {
        let id = id.filter(|id| !id.is_empty() && ids.insert(id.clone()));
        is_replayable &= id.is_some() && function.arguments.as_str().is_some_and(is_object);
        let arguments = match function.arguments {
            Value::String(text) => text,
            Value::Null => String::new(),
            other => other.to_string(),
        };
        let id = id.unwrap_or_else(invented_call_id);
        calls.push(Call {
            id,
            name: function.name.unwrap_or_default(),
            arguments,
        });
    }
    let replay = if is_replayable {
        None
    } else {
        Some(mended(message, &calls)?)
    };
    Ok(Next::Continue { calls, replay })
}

fn mended(message: &Raw, calls: &[Call]) -> Result<Raw, Unusable> {
    let mut message: serde_json::Map<String, Value> = serde_json::from_str(message.get())?;
    message.insert("role".into(), "assistant".into());
    let wire_calls = message
        .get_mut("tool_calls")
        .and_then(Value::as_array_mut)
        .into_iter()
        .flatten();
    for (wire, call) in wire_calls.zip(calls) {
        let function = wire
            .get_mut("function")
            .and_then(Value::as_object_mut)
            .ok_or(Unusable::NotThisApi)?;
        function.insert(
            "arguments".into(),
            if is_object(&call.arguments) {
                &call.arguments
            } else {
                "{}"
            }
            .into(),
        );
        wire["id"] = call.id.as_str().into();
    }
    Ok(redact::raw(&message))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::{any_json, seeded};

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn any_calls_go_back_with_distinct_ids_and_object_arguments(
            wire in prop::collection::vec((prop::option::of("[ab]?"), any_json(), any::<bool>()), 1..4),
        ) {
            let wire = wire.into_iter().map(|(id, arguments, encoded)| {
                let arguments = if encoded { arguments.to_string().into() } else { arguments };
                json!({"id": id, "function": {"name": "f", "arguments": arguments}})
            });
            let message = json!({"role": "assistant", "reasoning": "kept", "tool_calls": wire.collect::<Value>()});
            let reply = Chat.read(json!({"choices": [{"message": message}]}).to_string().as_bytes()).unwrap();
            let Next::Continue { calls, replay } = reply.next else { panic!("no calls") };
            let replayed: Value = serde_json::from_str(replay.unwrap_or(reply.message).get()).unwrap();
            prop_assert_eq!(&replayed["reasoning"], "kept");
            prop_assert_eq!(calls.iter().map(|call| &call.id).collect::<HashSet<_>>().len(), calls.len());
            for (place, call) in calls.iter().enumerate() {
                prop_assert_eq!(&replayed["tool_calls"][place]["id"], &call.id);
                prop_assert!(is_object(replayed["tool_calls"][place]["function"]["arguments"].as_str().unwrap()));
            }
        }
    }
}
