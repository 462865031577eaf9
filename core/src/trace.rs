//! The typed events that make up a trace. Times are milliseconds since the trace began.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::result::{JobError, JobResult, ToolUse, Usage};
use crate::spec::{Attachment, Provider};
use crate::step::Phase;

pub const TRACE_VERSION: u32 = 1;

/// JSON kept byte for byte, on one line.
pub type Raw = Box<RawValue>;

/// One line of a trace, such as `{"tool_call":{…}}`.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    Start(Start),
    Session(Session),
    Prompt(Prompt),
    ModelCall(ModelCall),
    Retry(Retry),
    ToolCall(ToolCall),
    End(End),
    Step(StepCall),
    JudgeCall(JudgeCall),
    /// The attempt so far is given up, and the events that follow belong to a new one.
    Restart(Restart),
    Result(Box<JobResult>),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Start {
    pub version: u32,
    pub run: u64,
    pub job: u64,
    pub case: String,
    pub agent: String,
    pub provider: Provider,
    pub model: String,
    pub repeat: u32,
    pub worker: String,
    pub started_at_ms: i64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Session {
    pub at_ms: f64,
    pub duration_ms: f64,
    pub server: String,
    pub server_name: String,
    pub server_version: String,
    pub protocol: String,
    pub tools: Vec<String>,
    /// How names and schemas were changed so that the provider accepts them, such as `a.b: offered as a_b`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub repairs: Vec<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Prompt {
    pub system: Option<String>,
    pub text: String,
    pub attachments: Vec<Attachment>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ModelCall {
    pub at_ms: f64,
    /// The request that succeeded.
    pub duration_ms: f64,
    /// Quota, backoff and failed requests before it.
    pub waited_ms: f64,
    pub text: String,
    pub finish_reason: String,
    /// `None` when the provider gave no counts.
    pub usage: Option<Usage>,
    /// The assistant's turn as the provider sent it.
    pub message: Raw,
}

/// A request that failed and is sent again.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Retry {
    pub at_ms: f64,
    pub reason: String,
    pub delay_ms: f64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ToolCall {
    pub at_ms: f64,
    pub duration_ms: f64,
    pub id: String,
    /// `None` when the model named a tool that no server offers.
    pub server: Option<String>,
    /// The server's own name for the tool.
    pub tool: String,
    /// Compact JSON in the model's key order. Arguments that were not JSON are kept as a string.
    pub arguments: Raw,
    pub is_error: bool,
    /// The result's text, as the model was given it.
    pub text: String,
    /// The result's `structuredContent`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub structured: Option<Raw>,
    /// The result's content blocks other than text, in MCP's form.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub other_content: Vec<Raw>,
}

impl ToolCall {
    /// A call that no tool has answered yet.
    pub fn asked(id: String, tool: String, arguments: Raw) -> Self {
        let (at_ms, duration_ms, server, text, structured, other_content) = Default::default();
        Self { at_ms, duration_ms, id, server, tool, arguments, is_error: true, text, structured, other_content }
    }
}

/// A call that the scenario made, and not the agent.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct StepCall {
    pub phase: Phase,
    pub call: ToolCall,
}

/// Why the agent stopped.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    #[default]
    Answered,
    TurnLimit,
    Timeout,
    Refusal,
    Truncated,
    ContextOverflow,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct End {
    pub at_ms: f64,
    pub ending: Ending,
    /// Model and tool time, without session setup, quota and backoff.
    pub working_ms: f64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct JudgeCall {
    pub judge: String,
    pub prompt: String,
    pub call: ModelCall,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Restart {
    pub at_ms: f64,
    pub error: JobError,
}

/// Reads one trace's JSON Lines.
pub fn events_of(trace: &str) -> serde_json::Result<Vec<Event>> {
    trace.lines().map(serde_json::from_str).collect()
}

/// What checks see: the last attempt of a trace.
#[derive(Debug, Clone, Default)]
pub struct Transcript<'a> {
    pub prompt: &'a str,
    /// The text of the last assistant message.
    pub answer: &'a str,
    /// In the order that the model asked for them.
    pub tool_calls: Vec<&'a ToolCall>,
    /// The calls that `state_assertions` made.
    pub state: Vec<&'a ToolCall>,
    pub ending: Ending,
    pub working_ms: f64,
}

impl<'a> Transcript<'a> {
    pub fn tool_uses(&self) -> Vec<ToolUse> {
        let brief = |call: &&ToolCall| ToolUse {
            tool: call.tool.clone(),
            is_error: call.is_error,
            duration_ms: call.duration_ms,
        };
        self.tool_calls.iter().map(brief).collect()
    }

    pub fn of(events: &'a [Event]) -> Self {
        let mut transcript = Self::default();
        for event in events {
            match event {
                Event::Restart(_) => transcript = Self::default(),
                Event::Prompt(prompt) => transcript.prompt = &prompt.text,
                Event::ModelCall(call) => transcript.answer = &call.text,
                Event::ToolCall(call) => transcript.tool_calls.push(call),
                Event::Step(StepCall { phase: Phase::State, call }) => transcript.state.push(call),
                Event::End(end) => (transcript.ending, transcript.working_ms) = (end.ending, end.working_ms),
                _ => {}
            }
        }
        transcript
    }
}
