//! Gemini's generateContent.

use evalfarm_core::result::Usage;
use evalfarm_core::spec::{Agent, Provider};
use evalfarm_core::trace::{Ending, Raw, ToolCall};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::codec::{Call, Codec, Media, MediaSource, Next, Reply, Request, ToolResult, Unusable, invented_call_id};
use super::conversation::Form;
use super::{Conversation, params};
use crate::{Access, redact};

const REFUSALS: [&str; 11] = [
    "SAFETY",
    "RECITATION",
    "LANGUAGE",
    "BLOCKLIST",
    "PROHIBITED_CONTENT",
    "SPII",
    "IMAGE_SAFETY",
    "IMAGE_PROHIBITED_CONTENT",
    "IMAGE_RECITATION",
    "ESCALATION",
    "MODEL_ARMOR",
];
const BROKEN_CALLS: [&str; 2] = ["MALFORMED_FUNCTION_CALL", "UNEXPECTED_TOOL_CALL"];
const BROKEN_CALL_NOTE: &str =
    "Error: your function call was not run. Call only the functions offered, with arguments that fit their schemas.";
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
    usage_metadata: Option<Counts>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Candidate<'a> {
    #[serde(borrow)]
    content: Option<Content<&'a RawValue>>,
    finish_reason: Option<String>,
}

#[derive(Deserialize)]
struct Content<P> {
    parts: Option<P>,
}

#[derive(Serialize)]
struct Turn<P> {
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

/// The API leaves out a count of zero.
#[derive(Deserialize, Default)]
#[serde(rename_all = "camelCase", default)]
struct Counts {
    prompt_token_count: Option<u64>,
    cached_content_token_count: u64,
    tool_use_prompt_token_count: u64,
    candidates_token_count: u64,
    thoughts_token_count: u64,
}

impl Codec for Gemini {
    fn opening(&self, request: &Request) -> Form {
        let mut fields = request.settings("max_tokens", None);
        fields.shift_remove("model");
        params::for_gemini(&mut fields);
        if let Some(system) = request.system {
            let own = fields.get("systemInstruction").and_then(|instruction| instruction.get("parts"));
            // The API takes one part in place of a list.
            let mut parts = own.map_or(Vec::new(), |own| own.as_array().cloned().unwrap_or_else(|| vec![own.clone()]));
            parts.push(self.text(system));
            params::set(&mut fields, "systemInstruction.parts", parts.into());
        }
        if !request.tools.is_empty() {
            // `parameters` takes only a subset of OpenAPI, without `$schema` or `additionalProperties`.
            let tools = request.tools.iter().map(
                |tool| json!({"name": tool.name, "description": tool.description, "parametersJsonSchema": tool.schema}),
            );
            fields.insert("tools".into(), json!([{"functionDeclarations": tools.collect::<Value>()}]));
        }
        if let Some(schema) = request.schema {
            params::set(&mut fields, "generationConfig.responseMimeType", "application/json".into());
            params::set(&mut fields, "generationConfig.responseJsonSchema", schema.clone());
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
        redact::raw(&Turn { role: "user", parts })
    }

    fn read(&self, _: Provider, body: &[u8], access: &dyn Access) -> Result<Reply, Unusable> {
        let Response { candidates, prompt_feedback, usage_metadata } = serde_json::from_slice(body)?;
        let blocked = prompt_feedback["blockReason"].as_str();
        let (content, reason) = match (candidates.into_iter().flatten().next(), blocked) {
            (Some(candidate), _) => (candidate.content, candidate.finish_reason.unwrap_or_default()),
            (None, Some(reason)) => (None, reason.to_owned()),
            (None, None) if usage_metadata.is_some() => return Err(Unusable::Aborted),
            (None, None) => return Err(Unusable::NotThisApi),
        };
        let parts = content.and_then(|content| content.parts);
        let parts = parts.map_or_else(|| redact::raw(&json!([])), |parts| redact::json(parts, access));
        let (mut text, mut calls) = (String::new(), Vec::new());
        for part in serde_json::from_str::<Vec<Part>>(parts.get())? {
            text.extend(part.text.filter(|_| part.thought != Some(true)));
            calls.extend(part.function_call.map(|FunctionCall { id, name, args }| Call {
                id: id.unwrap_or_else(invented_call_id),
                name,
                arguments: args.map_or("", RawValue::get).to_owned(),
            }));
        }
        let next = match reason.as_str() {
            reason if blocked.is_some() || REFUSALS.contains(&reason) => Next::End(Ending::Refusal),
            "MAX_TOKENS" => Next::End(Ending::Truncated),
            "TOO_MANY_TOOL_CALLS" => Next::End(Ending::TurnLimit),
            // Other APIs hand over a broken call, and the model hears of it as a tool error. This one withholds it.
            reason if BROKEN_CALLS.contains(&reason) => {
                Next::Continue { calls: Vec::new(), replay: Some(self.user_says(BROKEN_CALL_NOTE)) }
            }
            "STOP" | "" if calls.is_empty() => Next::End(Ending::Answered),
            "STOP" | "" => Next::Continue { calls, replay: None },
            _ => return Err(Unusable::Aborted),
        };
        let message = redact::raw(&Turn { role: "model", parts: &parts });
        let usage = usage_metadata.and_then(Counts::usage);
        Ok(Reply { message, text, finish_reason: redact::text(reason, access), usage, next })
    }

    fn push_results(&self, agent: &Agent, conversation: &mut Conversation, results: &[ToolResult]) {
        // A response repeats the call's name as the model wrote it, and its id only if the model gave one.
        let turn = serde_json::from_slice::<Content<Vec<Part>>>(conversation.last_message()).ok();
        let asked = turn.and_then(|turn| turn.parts).into_iter().flatten().filter_map(|part| part.function_call);
        let nests_images = !FAMILIES_WITH_TEXT_RESULTS.iter().any(|family| agent.model.contains(family));
        let (mut parts, mut shown_after) = (Vec::new(), Vec::new());
        for (FunctionCall { id, name, .. }, ToolResult { call, images }) in asked.zip(results) {
            let mut response = json!({"name": name, "response": outcome(call)});
            if let Some(id) = id {
                response["id"] = id.into();
            }
            // One GIF would fail the whole request. The text still says that it was there.
            let images = images.iter().filter(|image| image.media_type != "image/gif");
            let images: Vec<_> = images.map(|image| media_part(&image.media())).collect();
            if nests_images && !images.is_empty() {
                response["parts"] = images.into();
            } else {
                shown_after.extend(images);
            }
            parts.push(json!({"functionResponse": response}));
        }
        parts.extend(shown_after);
        conversation.append(&Turn { role: "user", parts });
    }
}

/// Structured content goes as JSON, where the text only repeats it.
fn outcome(call: &ToolCall) -> Value {
    let parse = |json: &str| serde_json::from_str::<Value>(json).ok();
    // The API reads a `$ref` in a response as the name of one of its images.
    let structured = call.structured.as_ref().map(|json| json.get()).filter(|json| !json.contains("\"$ref\""));
    let repeated = structured.and_then(parse).filter(|json| parse(&call.text).as_ref() == Some(json));
    json!({if call.is_error { "error" } else { "output" }: repeated.unwrap_or_else(|| call.text.as_str().into())})
}

fn media_part(media: &Media) -> Value {
    match media.source {
        MediaSource::Base64(data) => json!({"inlineData": {"mimeType": media.media_type, "data": data}}),
        MediaSource::Url(url) => json!({"fileData": {"mimeType": media.media_type, "fileUri": url}}),
    }
}

impl Counts {
    fn usage(self) -> Option<Usage> {
        Some(Usage {
            input: self.prompt_token_count?.saturating_add(self.tool_use_prompt_token_count),
            cached_input: self.cached_content_token_count,
            cache_write: 0,
            output: self.candidates_token_count.saturating_add(self.thoughts_token_count),
            reasoning: self.thoughts_token_count,
        })
    }
}
