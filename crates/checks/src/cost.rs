//! Telling the checks that take microseconds from those that may take seconds.

use evalfarm_model::trace::{ToolCall, Transcript};

use super::{Checks, Comparison, ContentRule, Rule, ToolRule, pattern};

/// Plain checks read this much in about a millisecond.
const MAX_QUICK_BYTES: usize = 32 << 10;

impl Checks {
    /// Whether grading may take long enough to hold up other work on its thread.
    pub fn may_be_slow(&self, transcript: &Transcript) -> bool {
        if self
            .extract
            .iter()
            .any(|extract| pattern::may_be_slow(&extract.pattern))
        {
            return true;
        }
        let mut bytes_read = self.extract.len() * transcript.answer.len();
        for check in &self.list {
            let calls = &transcript.tool_calls;
            let (rule, bytes) = match check.rule.whole() {
                Rule::Response(rule) => (rule, transcript.answer.len()),
                Rule::Tools(ToolRule::Input { rule, .. }) => (
                    rule,
                    calls.iter().map(|call| call.arguments.get().len()).sum(),
                ),
                Rule::Tools(ToolRule::Output { rule, .. }) => (rule, result_bytes(calls)),
                Rule::State { rule, .. } => (rule, result_bytes(&transcript.state)),
                Rule::Tools(_) | Rule::Judged { .. } | Rule::Each { .. } => continue,
            };
            if rule.may_be_slow() {
                return true;
            }
            bytes_read += if let Rule::Each { items, .. } = &check.rule {
                bytes * items.len()
            } else {
                bytes
            };
        }
        bytes_read > MAX_QUICK_BYTES
    }
}

impl ContentRule {
    /// On a short text too.
    fn may_be_slow(&self) -> bool {
        match self {
            Self::Text {
                comparison: Comparison::Regex,
                value,
                ..
            } => pattern::may_be_slow(value),
            Self::PathExists(path)
            | Self::PathAbsent(path)
            | Self::PathEquals { path, .. }
            | Self::PathEqualsCell { path, .. } => path.contains("..") || path.contains('?'),
            Self::JsonSchema(_) => true,
            _ => false,
        }
    }
}

fn result_bytes(calls: &[&ToolCall]) -> usize {
    calls
        .iter()
        .map(|call| call.text.len() + call.structured.as_ref().map_or(0, |json| json.get().len()))
        .sum()
}
