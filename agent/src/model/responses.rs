//! OpenAI Responses, with nothing stored at the provider: each request carries the whole conversation.

use evalfarm_core::spec::{Agent, Provider};
use evalfarm_core::trace::Ending;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::chat::{self, Details};
use super::codec::{Call, Codec, Media, MediaSource, Next, PDF, Reply, Request, ToolResult, Unusable};
use super::conversation::Form;
use super::{Conversation, params};
use crate::{Access, redact};

const CAP: &str = "max_output_tokens";
/// These may refuse a request for encrypted reasoning, of which they have none.
const NEVER_REASON: [&str; 3] = ["gpt-3", "gpt-4", "chatgpt-"];

pub struct Responses;

#[derive(Deserialize)]
struct Response<'a> {
    #[serde(borrow)]
    output: &'a RawValue,
    status: Option<String>,
    #[serde(default)]
    incomplete_details: Value,
    usage: Option<Counts>,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Item {
    Message {
        content: Vec<Part>,
        phase: Option<String>,
    },
    FunctionCall {
        call_id: String,
        name: String,
        arguments: Option<String>,
    },
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
struct Part {
    text: Option<String>,
    refusal: Option<String>,
}

#[derive(Deserialize)]
struct Counts {
    input_tokens: Option<u64>,
    output_tokens: Option<u64>,
    input_tokens_details: Option<Details>,
    output_tokens_details: Option<Details>,
}

impl Codec for Responses {
    fn opening(&self, request: &Request) -> Form {
        let mut fields = request.settings("max_tokens", None);
        params::for_responses(&mut fields);
        fields.entry("store").or_insert(false.into());
        if !NEVER_REASON.iter().any(|family| request.model.trim_start_matches("ft:").starts_with(family)) {
            fields.entry("include").or_insert(json!(["reasoning.encrypted_content"]));
        }
        if let Some(system) = request.system {
            params::add_system(&mut fields, "instructions", system, self.text(system));
        }
        if !request.tools.is_empty() {
            // Without `strict: false`, the API would make every optional parameter a required one.
            let tools = request.tools.iter().map(|tool| {
                let (name, description, schema) = (&tool.name, &tool.description, &tool.schema);
                json!({"type": "function", "name": name, "description": description, "parameters": schema, "strict": false})
            });
            fields.insert("tools".into(), tools.collect());
        }
        if let Some(schema) = request.schema {
            let format = json!({"type": "json_schema", "name": "reply", "strict": true, "schema": schema});
            params::set(&mut fields, "text.format", format);
        }
        let reserved_tokens = fields.get(CAP).and_then(Value::as_u64).unwrap_or(0);
        Form::new(fields, "input", Vec::new(), reserved_tokens)
    }

    fn text(&self, text: &str) -> Value {
        json!({"type": "input_text", "text": text})
    }

    fn media(&self, _: Provider, media: &Media) -> Option<Value> {
        Some(match (media.media_type, &media.source) {
            (PDF, MediaSource::Url(url)) => json!({"type": "input_file", "file_url": url}),
            (PDF, _) => json!({"type": "input_file", "filename": media.name, "file_data": media.url()}),
            _ => image_part(media),
        })
    }

    fn read(&self, provider: Provider, body: &[u8], access: &dyn Access) -> Result<Reply, Unusable> {
        let Response { output, status, incomplete_details, usage } = serde_json::from_slice(body)?;
        let message = redact::json(output, access);
        let (mut answer, mut commentary, mut refusal) = (String::new(), String::new(), String::new());
        let mut calls = Vec::new();
        for item in serde_json::from_str::<Vec<Item>>(message.get())? {
            match item {
                Item::Message { content, phase } => {
                    let text = if phase.as_deref() == Some("commentary") { &mut commentary } else { &mut answer };
                    for part in content {
                        text.extend(part.text);
                        refusal.extend(part.refusal);
                    }
                }
                Item::FunctionCall { call_id, name, arguments } => {
                    calls.push(Call { id: call_id, name, arguments: arguments.unwrap_or_default() });
                }
                Item::Other => {}
            }
        }
        let (status, reason) = (status.as_deref().unwrap_or("completed"), incomplete_details["reason"].as_str());
        let next = match (status, reason) {
            ("incomplete", Some("content_filter")) => Next::End(Ending::Refusal),
            ("incomplete", _) => Next::End(Ending::Truncated),
            ("completed", _) if !refusal.is_empty() => Next::End(Ending::Refusal),
            ("completed", _) if calls.is_empty() => Next::End(Ending::Answered),
            ("completed", _) => Next::Continue { calls, replay: None },
            _ => return Err(Unusable::Aborted),
        };
        let text = [refusal, answer, commentary].into_iter().find(|text| !text.is_empty()).unwrap_or_default();
        let finish_reason = redact::text(reason.unwrap_or(status).to_owned(), access);
        let usage = usage.and_then(|counts| chat::Counts::from(counts).usage(provider));
        Ok(Reply { message, text, finish_reason, usage, next })
    }

    fn push_results(&self, _: &Agent, conversation: &mut Conversation, results: &[ToolResult]) {
        for result in results {
            let text = result.flagged_text();
            let output: Value = match result.images {
                [] => text.into(),
                images => {
                    let images = images.iter().map(|image| image_part(&image.media()));
                    std::iter::once(self.text(&text)).chain(images).collect()
                }
            };
            conversation.append(&json!({"type": "function_call_output", "call_id": result.call.id, "output": output}));
        }
    }
}

fn image_part(media: &Media) -> Value {
    json!({"type": "input_image", "image_url": media.url(), "detail": "auto"})
}

impl From<Counts> for chat::Counts {
    fn from(counts: Counts) -> Self {
        Self {
            prompt_tokens: counts.input_tokens,
            completion_tokens: counts.output_tokens,
            prompt_tokens_details: counts.input_tokens_details,
            completion_tokens_details: counts.output_tokens_details,
        }
    }
}
