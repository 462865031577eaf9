//! Anthropic Messages.

use evalfarm_model::spec::{Agent, Provider};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::attachments::{User, text_part};
use super::codec::{
    Call, Codec, Media, MediaSource, Next, PDF, Request, ToolResult, Turn, Unusable,
};
use super::conversation::Form;
use super::{Conversation, output_limit, params, prompt_cache};
use crate::redact;

pub struct Messages;

#[derive(Deserialize)]
struct Message<'a> {
    #[serde(borrow)]
    content: &'a RawValue,
    stop_reason: Option<String>,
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
        let mut fields = request.settings("max_tokens");
        if let Some(system) = request.system {
            params::add_system(&mut fields, "system", system, self.text(system));
        }
        if !request.tools.is_empty() {
            let tools = (request.tools.iter())
                .map(|tool| json!({"name": tool.name, "description": tool.description, "input_schema": tool.schema}));
            fields.insert("tools".into(), tools.collect());
        }
        if let Some(schema) = request.schema {
            params::set(
                &mut fields,
                "output_config.format",
                json!({"type": "json_schema", "schema": schema}),
            );
        }
        prompt_cache::mark(&mut fields);
        Form::new(fields, "messages", Vec::new(), 0)
            .with_default_limit(output_limit::default_for(request.agent))
    }

    fn media(&self, _: Provider, media: &Media) -> Option<Value> {
        Some(media_block(media))
    }

    fn read(&self, body: &[u8]) -> Result<Turn, Unusable> {
        let Message {
            content,
            stop_reason,
        } = serde_json::from_slice(body)?;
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
        let finish_reason = stop_reason.unwrap_or_default();
        let next = match finish_reason.as_str() {
            "pause_turn" => Next::Continue {
                calls,
                replay: None,
            },
            reason => Next::after(reason, calls)?,
        };
        Ok(Turn {
            message: redact::raw(&Assistant { content }),
            text,
            finish_reason,
            next,
        })
    }

    fn push_results(&self, _: &Agent, conversation: &mut Conversation, results: &[ToolResult]) {
        let blocks = results.iter().map(|ToolResult { call, images }| {
            let content = if images.is_empty() {
                ResultContent::Text(&call.text)
            } else {
                let images = images.iter().map(|image| media_block(&image.media()));
                ResultContent::Blocks(
                    std::iter::once(text_part(&call.text))
                        .chain(images)
                        .collect(),
                )
            };
            ResultBlock {
                tool_use_id: &call.id,
                content,
                is_error: call.is_error,
            }
        });
        conversation.append(&User {
            content: blocks.collect::<Vec<_>>(),
        });
    }
}

fn media_block(media: &Media) -> Value {
    let source = match media.source {
        MediaSource::Base64(data) => {
            json!({"type": "base64", "media_type": media.media_type, "data": data})
        }
        MediaSource::Url(url) => json!({"type": "url", "url": url}),
    };
    json!({"type": if media.media_type == PDF { "document" } else { "image" }, "source": source})
}
