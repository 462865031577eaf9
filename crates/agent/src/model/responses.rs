//! OpenAI Responses, with nothing stored at the provider: each request carries the whole conversation.

use evalfarm_model::spec::{Agent, Provider};
use evalfarm_model::trace::Ending;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::codec::{
    Call, Codec, Media, MediaSource, Next, PDF, Request, ToolResult, Turn, Unusable,
};
use super::conversation::Form;
use super::finish::Finish;
use super::{Conversation, params};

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

impl Codec for Responses {
    fn opening(&self, request: &Request) -> Form {
        let mut fields = request.settings("max_tokens");
        params::for_responses(&mut fields);
        fields.entry("store").or_insert(false.into());
        if !NEVER_REASON
            .iter()
            .any(|family| request.model.trim_start_matches("ft:").starts_with(family))
        {
            fields
                .entry("include")
                .or_insert(json!(["reasoning.encrypted_content"]));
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
            let format =
                json!({"type": "json_schema", "name": "reply", "strict": true, "schema": schema});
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
            (PDF, _) => {
                json!({"type": "input_file", "filename": media.name, "file_data": media.url()})
            }
            _ => image_part(media),
        })
    }

    fn read(&self, body: &[u8]) -> Result<Turn, Unusable> {
        let Response {
            output,
            status,
            incomplete_details,
        } = serde_json::from_slice(body)?;
        let (mut answer, mut commentary, mut refusal) =
            (String::new(), String::new(), String::new());
        let mut calls = Vec::new();
        for item in serde_json::from_str::<Vec<Item>>(output.get())? {
            match item {
                Item::Message { content, phase } => {
                    let text = if phase.as_deref() == Some("commentary") {
                        &mut commentary
                    } else {
                        &mut answer
                    };
                    for part in content {
                        text.extend(part.text);
                        refusal.extend(part.refusal);
                    }
                }
                Item::FunctionCall {
                    call_id,
                    name,
                    arguments,
                } => {
                    calls.push(Call {
                        id: call_id,
                        name,
                        arguments: arguments.unwrap_or_default(),
                    });
                }
                Item::Other => {}
            }
        }
        let status = status.unwrap_or_default();
        let reason = incomplete_details["reason"].as_str();
        let next = match (status.as_str(), reason) {
            ("incomplete", Some("content_filter")) => Next::End(Ending::Refusal),
            ("incomplete", Some(reason)) if Finish::of(reason) == Finish::Aborted => {
                return Err(Unusable::aborted(reason));
            }
            ("incomplete", _) => Next::End(Ending::Truncated),
            ("completed" | "", _) if !refusal.is_empty() => Next::End(Ending::Refusal),
            ("completed" | "", _) => Next::after(&status, calls)?,
            _ => return Err(Unusable::aborted(&status)),
        };
        let text = [refusal, answer, commentary]
            .into_iter()
            .find(|text| !text.is_empty())
            .unwrap_or_default();
        Ok(Turn {
            message: output.to_owned(),
            text,
            finish_reason: reason.map_or(status, String::from),
            next,
        })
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
