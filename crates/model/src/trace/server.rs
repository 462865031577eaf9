//! The events of an MCP server's session and its tool calls.

use serde::{Deserialize, Serialize};

use super::Raw;
use crate::step::Phase;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Session {
    pub at_ms: f64,
    pub duration_ms: f64,
    pub server: String,
    pub server_name: String,
    pub server_version: String,
    pub protocol: String,
    pub tools: Vec<String>,
    /// Which tools were left out, and how names and schemas were changed, such as `a.b: offered as a_b`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub repairs: Vec<String>,
    /// The server's instructions, which the model is given after the agent's system prompt.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub instructions: String,
    /// The eval file keeps the instructions from the model.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub instructions_withheld: bool,
    /// The session was open already, and a call has changed its tools. Only the first event has the instructions.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub tools_changed: bool,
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
    /// The result's content blocks that are not in `text`, in MCP's form.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub other_content: Vec<Raw>,
    /// The last lines of a stdio server's stderr, when the call failed. The model is not given them.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub stderr: String,
}

impl ToolCall {
    /// A call that no tool has answered yet.
    pub fn asked(id: String, tool: String, arguments: Raw) -> Self {
        Self {
            at_ms: 0.0,
            duration_ms: 0.0,
            id,
            server: None,
            tool,
            arguments,
            is_error: true,
            text: String::new(),
            structured: None,
            other_content: Vec::new(),
            stderr: String::new(),
        }
    }
}

/// A call that the scenario made, and not the agent.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct StepCall {
    pub phase: Phase,
    pub call: ToolCall,
}
