//! Gemini's generateContent.

use evalfarm_model::spec::{Agent, Provider};
use evalfarm_model::trace::{Ending, Raw, ToolCall};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::codec::{
    Call, Codec, Media, MediaSource, Next, Request, ToolResult, Turn, Unusable, invented_call_id,
};
use super::conversation::Form;
use super::finish::Finish;
use super::{Conversation, params};
use crate::redact;

/// These refuse images inside a function's response, and take them after it.
const FAMILIES_WITH_TEXT_RESULTS: [&str; 2] = ["gemini-1", "gemini-2"];

pub struct Gemini;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Response<'a> {
    #[serde(borrow)]
    candidates: Option<Vec<Candidate<'a>>>,
    #[serde(default)]
    prompt_feedback: Value,
    usage_metadata: Option<IgnoredAny>,
}

#[derive(Deserialize, Default)]
#[serde(rename_all = "camelCase")]
struct Candidate<'a> {
    #[serde(borrow)]
    content: Option<Content<&'a RawValue>>,
    finish_reason: Option<String>,
    finish_message: Option<String>,
}

#[derive(Deserialize)]
struct Content<P> {
    parts: Option<P>,
}

#[derive(Serialize)]
struct Message<P> {
    role: &'static str,
    parts: P,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Part<'a> {
    text: Option<String>,
    thought: Option<bool>,
    #[serde(borrow)]
    function_call: Option<FunctionCall<'a>>,
}

#[derive(Deserialize)]
struct FunctionCall<'a> {
    id: Option<String>,
    #[serde(default)]
    name: String,
    #[serde(borrow)]
    args: Option<&'a RawValue>,
}

impl Codec for Gemini {
    fn opening(&self, request: &Request) -> Form {
        let mut fields = request.settings("max_tokens");
        fields.shift_remove("model");
        params::for_gemini(&mut fields);
        if let Some(system) = request.system {
            let own = fields
                .get("systemInstruction")
                .and_then(|instruction| instruction.get("parts"));
            // The API takes one part in place of a list.
            let mut parts = own.map_or(Vec::new(), |own| {
                own.as_array().cloned().unwrap_or_else(|| vec![own.clone()])
            });
            parts.push(self.text(system));
            params::set(&mut fields, "systemInstruction.parts", parts.into());
        }
        if !request.tools.is_empty() {
            // `parameters` takes only a subset of OpenAPI, without `$schema` or `additionalProperties`.
            let tools = request.tools.iter().map(
                |tool| json!({"name": tool.name, "description": tool.description, "parametersJsonSchema": tool.schema}),
            );
            fields.insert(
                "tools".into(),
                json!([{"functionDeclarations": tools.collect::<Value>()}]),
            );
        }
        if let Some(schema) = request.schema {
            params::set(
                &mut fields,
                "generationConfig.responseMimeType",
                "application/json".into(),
            );
            params::set(
                &mut fields,
                "generationConfig.responseJsonSchema",
                schema.clone(),
            );
        }
        Form::new(fields, "contents", Vec::new(), 0)
    }

    fn text(&self, text: &str) -> Value {
        json!({"text": text})
    }

    fn media(&self, _: Provider, media: &Media) -> Option<Value> {
        Some(media_part(media))
    }

    fn user_says(&self, text: &str) -> Raw {
        self.user_shows(vec![self.text(text)])
    }

    fn user_shows(&self, parts: Vec<Value>) -> Raw {
        redact::raw(&Message {
            role: "user",
            parts,
        })
    }

    fn read(&self, body: &[u8]) -> Result<Turn, Unusable> {
        let Response {
            candidates,
            prompt_feedback,
            usage_metadata,
        } = serde_json::from_slice(body)?;
        let blocked = prompt_feedback["blockReason"].as_str();
        let candidate = match (candidates.into_iter().flatten().next(), blocked) {
            (Some(candidate), _) => candidate,
            (None, Some(reason)) => Candidate {
                finish_reason: Some(reason.to_owned()),
                ..Candidate::default()
            },
            (None, None) if usage_metadata.is_some() => return Err(Unusable::aborted("")),
            (None, None) => return Err(Unusable::NotThisApi),
        };
        let finish_reason = candidate.finish_reason.unwrap_or_default();
        let parts = candidate.content.and_then(|content| content.parts);
        let parts = parts.map_or_else(|| redact::raw(&json!([])), RawValue::to_owned);
        let (mut text, mut calls) = (String::new(), Vec::new());
        for part in serde_json::from_str::<Vec<Part>>(parts.get())? {
            text.extend(part.text.filter(|_| part.thought != Some(true)));
            calls.extend(
                part.function_call
                    .map(|FunctionCall { id, name, args }| Call {
                        id: id.unwrap_or_else(invented_call_id),
                        name,
                        arguments: args.map_or("", RawValue::get).to_owned(),
                    }),
            );
        }
        let next = match Finish::of(&finish_reason) {
            _ if blocked.is_some() => Next::End(Ending::Refusal),
            Finish::Malformed => {
                return Err(Unusable::malformed_call(
                    &finish_reason,
                    &candidate.finish_message.unwrap_or_default(),
                ));
            }
            // Every reason but `STOP` says that the model did not finish.
            Finish::Unknown if !finish_reason.is_empty() => {
                return Err(Unusable::aborted(&finish_reason));
            }
            _ => Next::after(&finish_reason, calls)?,
        };
        Ok(Turn {
            message: redact::raw(&Message {
                role: "model",
                parts: &parts,
            }),
            text,
            finish_reason,
            next,
        })
    }

    fn push_results(&self, agent: &Agent, conversation: &mut Conversation, results: &[ToolResult]) {
        // A response repeats the call's name as the model wrote it, and its id only if the model gave one.
        let turn = serde_json::from_slice::<Content<Vec<Part>>>(conversation.last_message()).ok();
        let asked = turn
            .and_then(|turn| turn.parts)
            .into_iter()
            .flatten()
            .filter_map(|part| part.function_call);
        let nests_images = !FAMILIES_WITH_TEXT_RESULTS
            .iter()
            .any(|family| agent.model.contains(family));
        let (mut parts, mut shown_after) = (Vec::new(), Vec::new());
        for (FunctionCall { id, name, .. }, ToolResult { call, images }) in asked.zip(results) {
            let mut response = json!({"name": name, "response": outcome(call)});
            if let Some(id) = id {
                response["id"] = id.into();
            }
            // One GIF would fail the whole request. The text still says that it was there.
            let images = images
                .iter()
                .filter(|image| image.media_type != "image/gif");
            let images: Vec<_> = images.map(|image| media_part(&image.media())).collect();
            if nests_images && !images.is_empty() {
                response["parts"] = images.into();
            } else {
                shown_after.extend(images);
            }
            parts.push(json!({"functionResponse": response}));
        }
        parts.extend(shown_after);
        conversation.append(&Message {
            role: "user",
            parts,
        });
    }
}

/// Structured content goes as JSON, where the text only repeats it.
fn outcome(call: &ToolCall) -> Value {
    let parse = |json: &str| serde_json::from_str::<Value>(json).ok();
    // The API reads a `$ref` in a response as the name of one of its images.
    let structured = call
        .structured
        .as_ref()
        .map(|json| json.get())
        .filter(|json| !json.contains("\"$ref\""));
    let repeated = structured
        .and_then(parse)
        .filter(|json| parse(&call.text).as_ref() == Some(json));
    json!({if call.is_error { "error" } else { "output" }: repeated.unwrap_or_else(|| call.text.as_str().into())})
}

fn media_part(media: &Media) -> Value {
    match media.source {
        MediaSource::Base64(data) => {
            json!({"inlineData": {"mimeType": media.media_type, "data": data}})
        }
        MediaSource::Url(url) => {
            json!({"fileData": {"mimeType": media.media_type, "fileUri": url}})
        }
    }
}
