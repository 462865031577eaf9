//! The typed events that make up a trace. Times are milliseconds since the trace began.

mod model;
mod server;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

pub use self::model::*;
pub use self::server::*;
use crate::result::{JobError, JobResult, ToolUse};
use crate::spec::{Attachment, Provider};
use crate::step::Phase;

pub const TRACE_VERSION: u32 = 2;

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
pub struct Prompt {
    pub system: Option<String>,
    pub text: String,
    pub attachments: Vec<Attachment>,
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
    /// The model that gave it, as the provider named it.
    pub answered_by: Option<&'a str>,
    /// In the order that the model asked for them.
    pub tool_calls: Vec<&'a ToolCall>,
    /// The calls of attempts that were given up. They have reached their servers all the same.
    pub abandoned_calls: Vec<&'a ToolCall>,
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
                Event::Restart(_) => {
                    let abandoned_calls =
                        [transcript.abandoned_calls, transcript.tool_calls].concat();
                    transcript = Self {
                        abandoned_calls,
                        ..Self::default()
                    };
                }
                Event::Prompt(prompt) => transcript.prompt = &prompt.text,
                Event::ModelCall(call) => {
                    transcript.answer = &call.text;
                    transcript.answered_by = call.model.as_deref();
                }
                Event::ToolCall(call) => transcript.tool_calls.push(call),
                Event::Step(StepCall {
                    phase: Phase::State,
                    call,
                }) => transcript.state.push(call),
                Event::End(end) => {
                    (transcript.ending, transcript.working_ms) = (end.ending, end.working_ms)
                }
                _ => {}
            }
        }
        transcript
    }
}
