//! Moves `params` that were written for Chat Completions to where other APIs expect them.

use evalfarm_model::spec::Agent;
use serde_json::{Map, Value, json};

type Fields = Map<String, Value>;

const ONLY_IN_CHAT: [&str; 12] = [
    "audio",
    "frequency_penalty",
    "function_call",
    "functions",
    "logit_bias",
    "logprobs",
    "modalities",
    "n",
    "prediction",
    "presence_penalty",
    "seed",
    "stop",
];
const ONLY_IN_RESPONSES: [&str; 6] = [
    "context_management",
    "include",
    "max_output_tokens",
    "reasoning",
    "text",
    "truncation",
];
const RESPONSES_MIN_OUTPUT_TOKENS: u32 = 16;

const TO_RESPONSES: [(&str, &str); 5] = [
    ("max_tokens", "max_output_tokens"),
    ("max_completion_tokens", "max_output_tokens"),
    ("reasoning_effort", "reasoning.effort"),
    ("verbosity", "text.verbosity"),
    ("response_format", "text.format"),
];
const TO_GEMINI: [(&str, &str); 10] = [
    ("max_tokens", "generationConfig.maxOutputTokens"),
    ("max_completion_tokens", "generationConfig.maxOutputTokens"),
    ("temperature", "generationConfig.temperature"),
    ("top_p", "generationConfig.topP"),
    ("top_k", "generationConfig.topK"),
    ("seed", "generationConfig.seed"),
    ("stop", "generationConfig.stopSequences"),
    ("presence_penalty", "generationConfig.presencePenalty"),
    ("frequency_penalty", "generationConfig.frequencyPenalty"),
    (
        "reasoning_effort",
        "generationConfig.thinkingConfig.thinkingLevel",
    ),
];

fn sets_any(agent: &Agent, names: &[&str]) -> bool {
    names.iter().any(|name| agent.params.contains_key(*name))
}

pub fn need_chat(agent: &Agent) -> bool {
    sets_any(agent, &ONLY_IN_CHAT)
        || agent
            .max_tokens
            .is_some_and(|cap| cap < RESPONSES_MIN_OUTPUT_TOKENS)
}

pub fn need_responses(agent: &Agent) -> bool {
    sets_any(agent, &ONLY_IN_RESPONSES)
}

pub fn for_responses(fields: &mut Fields) {
    for (name, wrapper) in [
        ("response_format", "json_schema"),
        ("tool_choice", "function"),
    ] {
        if let Some(Value::Object(outer)) = fields.get_mut(name)
            && let Some(Value::Object(inner)) = outer.shift_remove(wrapper)
        {
            outer.extend(inner);
        }
    }
    relocate(fields, &TO_RESPONSES);
}

pub fn for_gemini(fields: &mut Fields) {
    // The API takes both spellings, but not both at once.
    for (snake_case, camel_case) in [
        ("generation_config", "generationConfig"),
        ("system_instruction", "systemInstruction"),
    ] {
        if let Some(value) = fields.shift_remove(snake_case) {
            fields.insert(camel_case.into(), value);
        }
    }
    if let Some(stop) = fields.get_mut("stop").filter(|stop| stop.is_string()) {
        *stop = json!([stop]);
    }
    relocate(fields, &TO_GEMINI);
}

/// What is already written in the API's own form wins. Among the moves, the later one does.
fn relocate(fields: &mut Fields, moves: &[(&str, &str)]) {
    for (from, to) in moves.iter().rev() {
        if let Some(value) = fields.shift_remove(*from).filter(|value| !value.is_null())
            && let Some(place) = place(fields, to).filter(|place| place.is_null())
        {
            *place = value;
        }
    }
}

/// Adds to the system prompt at a dotted path, after one that `params` may have put there as text or as parts.
pub fn add_system(fields: &mut Fields, path: &str, text: &str, as_part: Value) {
    match place(fields, path) {
        Some(Value::String(own)) => *own = format!("{own}\n\n{text}"),
        Some(Value::Array(parts)) => parts.push(as_part),
        Some(place) => *place = text.into(),
        None => {}
    }
}

/// Sets the field at a dotted path, and keeps its neighbours.
pub fn set(fields: &mut Fields, path: &str, value: Value) {
    if let Some(place) = place(fields, path) {
        *place = value;
    }
}

/// `None` where `params` put something other than an object on the way, which the provider will refuse by name.
fn place<'a>(fields: &'a mut Fields, path: &str) -> Option<&'a mut Value> {
    match path.split_once('.') {
        Some((name, rest)) => place(
            fields.entry(name).or_insert(json!({})).as_object_mut()?,
            rest,
        ),
        None => Some(fields.entry(path).or_insert(Value::Null)),
    }
}
