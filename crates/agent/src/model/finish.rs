//! What a reply's finish reason means. Gateways pass one vendor's reasons through another's API, so all share one list.

use evalfarm_model::trace::Ending;

const COMPLETE: [&str; 10] = [
    "stop",
    "end_turn",
    "stop_sequence",
    "eos",
    "eos_token",
    "completed",
    "tool_calls",
    "tool_use",
    "function_call",
    "pause_turn",
];
const TRUNCATED: [&str; 5] = [
    "length",
    "max_tokens",
    "max_output_tokens",
    "continuation",
    "repetition",
];
const OVERFLOWED: [&str; 2] = ["model_length", "model_context_window_exceeded"];
const REFUSED: [&str; 16] = [
    "refusal",
    "content_filter",
    "content_filtered",
    "guardrail_intervened",
    "sensitive",
    "safety",
    "recitation",
    "language",
    "blocklist",
    "prohibited_content",
    "spii",
    "image_safety",
    "image_prohibited_content",
    "image_recitation",
    "escalation",
    "model_armor",
];
// The next two lists hold parts of reasons.
const MALFORMED: [&str; 3] = [
    "malformed_",
    "unexpected_tool_call",
    "schema_enforcement_failed",
];
const ABORTED: [&str; 9] = [
    "error",
    "abort",
    "cancel",
    "fail",
    "interrupt",
    "overload",
    "resource",
    "timeout",
    "other",
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Finish {
    /// With an answer or with tool calls.
    Complete,
    Ended(Ending),
    /// The model wrote a call that the provider could not read.
    Malformed,
    /// The provider gave up.
    Aborted,
    /// Missing, or not on any list.
    Unknown,
}

impl Finish {
    pub fn of(reason: &str) -> Self {
        match reason.to_ascii_lowercase().as_str() {
            reason if COMPLETE.contains(&reason) => Self::Complete,
            reason if TRUNCATED.contains(&reason) => Self::Ended(Ending::Truncated),
            reason if OVERFLOWED.contains(&reason) => Self::Ended(Ending::ContextOverflow),
            reason if REFUSED.contains(&reason) => Self::Ended(Ending::Refusal),
            "too_many_tool_calls" => Self::Ended(Ending::TurnLimit),
            reason if MALFORMED.iter().any(|part| reason.contains(part)) => Self::Malformed,
            reason if ABORTED.iter().any(|part| reason.contains(part)) => Self::Aborted,
            _ => Self::Unknown,
        }
    }
}
