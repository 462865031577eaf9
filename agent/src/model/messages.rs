//! Anthropic Messages.

use evalfarm_core::result::Usage;
use evalfarm_core::spec::{Agent, Provider};
use evalfarm_core::trace::Ending;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::attachments::{User, text_part};
use super::codec::{Call, Codec, Media, MediaSource, Next, PDF, Reply, Request, ToolResult, Unusable};
use super::conversation::Form;
use super::{Conversation, params, prompt_cache};
use crate::{Access, redact};

/// The API has no default of its own.
const AGENT_MAX_TOKENS: u32 = 1024;
/// One reply holds a reason for every check.
const JUDGE_MAX_TOKENS: u32 = 4096;

pub struct Messages;

#[derive(Deserialize)]
struct Message<'a> {
    #[serde(borrow)]
    content: &'a RawValue,
    stop_reason: Option<String>,
    usage: Option<Counts>,
}

#[derive(Serialize)]
#[serde(tag = "role", rename = "assistant")]
struct Assistant<'a> {
    content: &'a RawValue,
}

#[derive(Deserialize)]
struct Block<'a> {
    #[serde(rename = "type")]
    kind: String,
    text: Option<String>,
    id: Option<String>,
    name: Option<String>,
    #[serde(borrow)]
    input: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Counts {
    input_tokens: Option<u64>,
    output_tokens: Option<u64>,
    cache_read_input_tokens: Option<u64>,
    cache_creation_input_tokens: Option<u64>,
    #[serde(default)]
    output_tokens_details: Value,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "tool_result")]
struct ResultBlock<'a> {
    tool_use_id: &'a str,
    content: ResultContent<'a>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    is_error: bool,
}

#[derive(Serialize)]
#[serde(untagged)]
enum ResultContent<'a> {
    Text(&'a str),
    Blocks(Vec<Value>),
}

impl Codec for Messages {
    fn opening(&self, request: &Request) -> Form {
        let default_cap = if request.is_judge { JUDGE_MAX_TOKENS } else { AGENT_MAX_TOKENS };
        let mut fields = request.settings("max_tokens", Some(default_cap));
        if let Some(system) = request.system {
            params::add_system(&mut fields, "system", system, self.text(system));
        }
        if !request.tools.is_empty() {
            let tools = (request.tools.iter())
                .map(|tool| json!({"name": tool.name, "description": tool.description, "input_schema": tool.schema}));
            fields.insert("tools".into(), tools.collect());
        }
        if let Some(schema) = request.schema {
            params::set(&mut fields, "output_config.format", json!({"type": "json_schema", "schema": schema}));
        }
        prompt_cache::mark(&mut fields);
        Form::new(fields, "messages", Vec::new(), 0)
    }

    fn media(&self, _: Provider, media: &Media) -> Option<Value> {
        Some(media_block(media))
    }

    fn read(&self, _: Provider, body: &[u8], access: &dyn Access) -> Result<Reply, Unusable> {
        let Message { content, stop_reason, usage } = serde_json::from_slice(body)?;
        let content = redact::json(content, access);
        let (mut text, mut calls) = (String::new(), Vec::new());
        for block in serde_json::from_str::<Vec<Block>>(content.get())? {
            match block.kind.as_str() {
                "text" => text.extend(block.text),
                "tool_use" => calls.push(Call {
                    id: block.id.ok_or(Unusable::NotThisApi)?,
                    name: block.name.unwrap_or_default(),
                    arguments: block.input.map_or("", RawValue::get).to_owned(),
                }),
                _ => {}
            }
        }
        let finish_reason = redact::text(stop_reason.unwrap_or_default(), access);
        let next = match finish_reason.as_str() {
            "schema_enforcement_failed" => return Err(Unusable::Aborted),
            "max_tokens" => Next::End(Ending::Truncated),
            "refusal" => Next::End(Ending::Refusal),
            "model_context_window_exceeded" => Next::End(Ending::ContextOverflow),
            reason if reason == "pause_turn" || !calls.is_empty() => Next::Continue { calls, replay: None },
            _ => Next::End(Ending::Answered),
        };
        let message = redact::raw(&Assistant { content: &content });
        Ok(Reply { message, text, finish_reason, usage: usage.and_then(Counts::usage), next })
    }

    fn push_results(&self, _: &Agent, conversation: &mut Conversation, results: &[ToolResult]) {
        let blocks = results.iter().map(|ToolResult { call, images }| {
            let content = if images.is_empty() {
                ResultContent::Text(&call.text)
            } else {
                let images = images.iter().map(|image| media_block(&image.media()));
                ResultContent::Blocks(std::iter::once(text_part(&call.text)).chain(images).collect())
            };
            ResultBlock { tool_use_id: &call.id, content, is_error: call.is_error }
        });
        conversation.append(&User { content: blocks.collect::<Vec<_>>() });
    }
}

fn media_block(media: &Media) -> Value {
    let source = match media.source {
        MediaSource::Base64(data) => json!({"type": "base64", "media_type": media.media_type, "data": data}),
        MediaSource::Url(url) => json!({"type": "url", "url": url}),
    };
    json!({"type": if media.media_type == PDF { "document" } else { "image" }, "source": source})
}

impl Counts {
    fn usage(self) -> Option<Usage> {
        let cached_input = self.cache_read_input_tokens.unwrap_or(0);
        let cache_write = self.cache_creation_input_tokens.unwrap_or(0);
        Some(Usage {
            // This API leaves both kinds of cached input out of its input count.
            input: self.input_tokens?.saturating_add(cached_input).saturating_add(cache_write),
            cached_input,
            cache_write,
            output: self.output_tokens?,
            reasoning: self.output_tokens_details["thinking_tokens"].as_u64().unwrap_or(0),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Environment;

    #[test]
    fn input_includes_what_was_cached() {
        let usage = json!({
            "input_tokens": 30,
            "cache_read_input_tokens": 60,
            "cache_creation_input_tokens": 10,
            "output_tokens": 25,
            "output_tokens_details": {"thinking_tokens": 5},
        });
        let body = json!({"content": [], "stop_reason": "end_turn", "usage": usage}).to_string();
        let reply = Messages.read(Provider::Anthropic, body.as_bytes(), &Environment(&[])).unwrap();
        assert_eq!(
            reply.usage,
            Some(Usage { input: 100, cached_input: 60, cache_write: 10, output: 25, reasoning: 5 })
        );
    }
}
