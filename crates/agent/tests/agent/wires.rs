//! The four wire formats, with well-formed replies in each. `sdk_types` holds these against the official SDKs.

use evalfarm_model::spec::{Agent, Provider};
use evalfarm_model::trace::Ending;
use serde::Serialize;
use serde_json::{Value, json};

use crate::mock::{Mock, status};
use crate::rig::agent_at;

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub enum Wire {
    Chat,
    Responses,
    Messages,
    Gemini,
}

pub fn with_params(mut agent: Agent, params: Value) -> Agent {
    agent.params.extend(params.as_object().unwrap().clone());
    agent
}

pub async fn provider(replies: impl IntoIterator<Item = Value>) -> Mock {
    Mock::replies(replies.into_iter().map(|reply| status(200, reply))).await
}

impl Wire {
    pub const ALL: [Self; 4] = [Self::Chat, Self::Responses, Self::Messages, Self::Gemini];

    pub fn agent(self, origin: &str) -> Agent {
        match self {
            Self::Chat => agent_at(origin, Provider::Openai),
            // Only Responses has this parameter.
            Self::Responses => with_params(
                agent_at(origin, Provider::Openai),
                json!({"truncation": "disabled"}),
            ),
            Self::Messages => agent_at(origin, Provider::Anthropic),
            Self::Gemini => Agent {
                base_url: Some(origin.into()),
                ..agent_at(origin, Provider::Google)
            },
        }
    }

    pub fn history(self, request: &Value) -> &[Value] {
        let field = match self {
            Self::Chat | Self::Messages => "messages",
            Self::Responses => "input",
            Self::Gemini => "contents",
        };
        request[field].as_array().unwrap()
    }

    /// Each counts 100 tokens of input, of which 60 were cached, and 30 of output, of which 20 were reasoning.
    pub fn reply(self, reason: &str, turn: Value) -> Value {
        match self {
            Self::Chat => json!({
                "id": "1", "object": "chat.completion", "created": 1, "model": "m",
                "choices": [{"index": 0, "finish_reason": reason, "message": turn}],
                "usage": {
                    "prompt_tokens": 100, "prompt_tokens_details": {"cached_tokens": 60}, "total_tokens": 130,
                    "completion_tokens": 30, "completion_tokens_details": {"reasoning_tokens": 20},
                },
            }),
            Self::Responses => json!({
                "id": "1", "object": "response", "created_at": 1, "model": "m", "output": turn, "error": null,
                "parallel_tool_calls": true, "tool_choice": "auto", "tools": [],
                "status": if reason == "completed" { reason } else { "incomplete" },
                "incomplete_details": (reason != "completed").then(|| json!({"reason": reason})),
                "usage": {
                    "input_tokens": 100, "input_tokens_details": {"cached_tokens": 60, "cache_write_tokens": 0},
                    "output_tokens": 30, "output_tokens_details": {"reasoning_tokens": 20}, "total_tokens": 130,
                },
            }),
            Self::Messages => json!({
                "id": "1", "type": "message", "role": "assistant", "model": "m", "stop_reason": reason, "content": turn,
                "usage": {
                    "input_tokens": 40, "cache_read_input_tokens": 60,
                    "output_tokens": 30, "output_tokens_details": {"thinking_tokens": 20},
                },
            }),
            Self::Gemini => json!({
                "candidates": [{"finishReason": reason, "content": {"role": "model", "parts": turn}}],
                "usageMetadata": {
                    "promptTokenCount": 95, "toolUsePromptTokenCount": 5, "cachedContentTokenCount": 60,
                    "candidatesTokenCount": 10, "thoughtsTokenCount": 20,
                },
            }),
        }
    }

    /// Where the API has words that are not part of the answer, some come first.
    pub fn says(self, text: &str) -> Value {
        match self {
            Self::Chat => self.reply("stop", json!({"role": "assistant", "content": text})),
            Self::Responses => self.reply(
                "completed",
                json!([said("commentary", "Hm"), said("final_answer", text)]),
            ),
            Self::Messages => self.reply("end_turn", json!([{"type": "text", "text": text}])),
            Self::Gemini => self.reply(
                "STOP",
                json!([{"text": "Hm", "thought": true}, {"text": text}]),
            ),
        }
    }

    /// A turn with reasoning state, which calls the tool `act` with the id `c`.
    pub fn acting_turn(self) -> Value {
        match self {
            Self::Chat => json!({"role": "assistant", "content": null, "tool_calls": [
                {"id": "c", "type": "function", "function": {"name": "act", "arguments": "{ }"}},
            ]}),
            Self::Responses => json!([
                {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "c2ln"},
                said("commentary", "Acting"),
                {"type": "function_call", "id": "fc_1", "call_id": "c", "name": "act", "arguments": ""},
            ]),
            Self::Messages => json!([
                {"type": "thinking", "thinking": "", "signature": "c2ln"},
                {"type": "redacted_thinking", "data": "c2ln"},
                {"type": "tool_use", "id": "c", "name": "act", "input": {}},
            ]),
            Self::Gemini => {
                json!([{"functionCall": {"id": "c", "name": "act"}, "thoughtSignature": "c2ln"}])
            }
        }
    }

    pub fn acts(self) -> Value {
        self.reply(
            ["tool_calls", "completed", "tool_use", "STOP"][self as usize],
            self.acting_turn(),
        )
    }

    /// Most hold a call, which must not be run.
    pub fn endings(self) -> Vec<(Value, Ending)> {
        let stopped = |reason, ending| (self.reply(reason, self.acting_turn()), ending);
        let mut refusal = said("final_answer", "");
        refusal["content"] = json!([{"type": "refusal", "refusal": "No."}]);
        match self {
            Self::Chat => vec![
                stopped("length", Ending::Truncated),
                stopped("content_filter", Ending::Refusal),
                (
                    self.reply("stop", json!({"role": "assistant", "refusal": "No."})),
                    Ending::Refusal,
                ),
            ],
            Self::Responses => vec![
                stopped("max_output_tokens", Ending::Truncated),
                stopped("content_filter", Ending::Refusal),
                (self.reply("completed", json!([refusal])), Ending::Refusal),
            ],
            Self::Messages => vec![
                stopped("max_tokens", Ending::Truncated),
                stopped("refusal", Ending::Refusal),
                stopped("model_context_window_exceeded", Ending::ContextOverflow),
            ],
            Self::Gemini => vec![
                stopped("MAX_TOKENS", Ending::Truncated),
                (
                    json!({"candidates": [{"finishReason": "SAFETY"}]}),
                    Ending::Refusal,
                ),
                (
                    json!({"promptFeedback": {"blockReason": "OTHER"}}),
                    Ending::Refusal,
                ),
            ],
        }
    }
}

fn said(phase: &str, text: &str) -> Value {
    let content = json!([{"type": "output_text", "text": text, "annotations": []}]);
    json!({"type": "message", "id": "m", "role": "assistant", "status": "completed", "phase": phase, "content": content})
}
