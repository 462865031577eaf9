//! Rules on what a tool says after the agent has finished.

use evalfarm_model::step::Step;
use evalfarm_model::trace::ToolCall;

use super::content::strings_in;
use super::slot::Tools;
use super::tools::unexpected_outcome;
use super::{CheckError, ContentRule, Finding, Slot, shown};

/// Visits every text of a step that may hold `{{name}}`.
pub fn step_slots(step: &mut Step, visit: &mut dyn FnMut(Slot, &mut String)) {
    visit(Slot::Tool(Tools::Step), &mut step.tool);
    strings_in(&mut step.arguments, visit);
}

pub(super) fn apply(
    step: &Step,
    rule: &ContentRule,
    expect_error: bool,
    calls: &[&ToolCall],
) -> Result<Finding, CheckError> {
    let id = step.to_string();
    let Some(call) = calls.iter().find(|call| call.id == id) else {
        return Ok(Finding::new(false, "the job did not make this call"));
    };
    if call.is_error && tells_of_outage(&call.text) {
        let expected = rule
            .apply_to_result(call)
            .ok()
            .filter(|finding| expect_error && finding.passed);
        return expected.ok_or_else(|| CheckError::StateUnread(shown(&call.text)));
    }
    unexpected_outcome(call, expect_error).map_or_else(|| rule.apply_to_result(call), Ok)
}

/// Whether a tool's error is about the server's own trouble. Any other, such as "no such order", is about the state.
fn tells_of_outage(error: &str) -> bool {
    const SIGNS: [&str; 14] = [
        "timeout",
        "timed out",
        "etimedout",
        "econnrefused",
        "econnreset",
        "connection refused",
        "connection reset",
        "could not connect",
        "service unavailable",
        "temporarily unavailable",
        "bad gateway",
        "too many requests",
        "rate limit",
        "database is locked",
    ];
    let error = error.to_lowercase();
    SIGNS.iter().any(|sign| error.contains(sign))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn passes(rule: &ContentRule, text: &str, structured: &str, is_error: bool) -> bool {
        let step = Step::new("get".into(), json!({}));
        let call = format!(
            r#"{{"at_ms":0,"duration_ms":0,"id":"get {{}}","server":"s","tool":"get","arguments":{{}},
                "is_error":{is_error},"text":{},"structured":{structured}}}"#,
            json!(text)
        );
        apply(&step, rule, false, &[&serde_json::from_str(&call).unwrap()])
            .unwrap()
            .passed
    }

    #[test]
    fn absence_must_hold_in_both_forms_and_an_error_passes_nothing() {
        let (absent, present) = (
            ContentRule::PathAbsent("$.a".into()),
            ContentRule::PathExists("$.a".into()),
        );
        assert!(!passes(
            &absent,
            r#"{"a":1}"#,
            r#"{"result":{"a":1}}"#,
            false
        ));
        assert!(passes(
            &present,
            r#"{"a":1}"#,
            r#"{"result":{"a":1}}"#,
            false
        ));
        assert!(
            passes(&absent, "Nothing there.", "{}", false)
                && !passes(&absent, "{}", r#"{"a":1}"#, false)
        );
        assert!(!passes(&present, r#"{"a":1}"#, "null", true));
    }
}
