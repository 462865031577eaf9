//! Rules on what a tool says after the agent has finished.

use serde::de::IgnoredAny;

use super::content::strings_in;
use super::{Comparison, ContentRule, Finding, Slot};
use crate::step::Step;
use crate::trace::ToolCall;

impl Step {
    pub(crate) fn slots(&mut self, visit: &mut dyn FnMut(Slot, &mut String)) {
        visit(Slot::Needed, &mut self.tool);
        strings_in(&mut self.arguments, visit);
    }
}

pub(super) fn apply(step: &Step, rule: &ContentRule, calls: &[&ToolCall]) -> Finding {
    let id = step.to_string();
    let Some(call) = calls.iter().find(|call| call.id == id) else {
        return Finding::new(false, "the job did not make this call");
    };
    // An error such as "no order 17" must not pass for the order.
    if call.is_error {
        return Finding::new(false, format!("{} failed: {}", call.tool, call.text));
    }
    let of_text = rule.apply(&call.text);
    let Some(of_structured) = call.structured.as_ref().map(|json| rule.apply(json.get())) else { return of_text };
    // What must be absent must be so from both forms of the result. What must be present may be in either.
    let text_decides = match rule {
        ContentRule::Text { comparison: Comparison::NotContains, .. } => !of_text.passed,
        ContentRule::PathAbsent(_) => !of_text.passed && serde_json::from_str::<IgnoredAny>(&call.text).is_ok(),
        _ => of_text.passed,
    };
    if text_decides { of_text } else { of_structured }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn passes(rule: &ContentRule, text: &str, structured: &str, is_error: bool) -> bool {
        let step = Step { tool: "get".into(), arguments: json!({}) };
        let call = format!(
            r#"{{"at_ms":0,"duration_ms":0,"id":"get {{}}","server":"s","tool":"get","arguments":{{}},
                "is_error":{is_error},"text":{},"structured":{structured}}}"#,
            json!(text)
        );
        apply(&step, rule, &[&serde_json::from_str(&call).unwrap()]).passed
    }

    #[test]
    fn absence_must_hold_in_both_forms_and_an_error_passes_nothing() {
        let (absent, present) = (ContentRule::PathAbsent("$.a".into()), ContentRule::PathExists("$.a".into()));
        assert!(!passes(&absent, r#"{"a":1}"#, r#"{"result":{"a":1}}"#, false));
        assert!(passes(&present, r#"{"a":1}"#, r#"{"result":{"a":1}}"#, false));
        assert!(passes(&absent, "Nothing there.", "{}", false) && !passes(&absent, "{}", r#"{"a":1}"#, false));
        assert!(!passes(&present, r#"{"a":1}"#, "null", true));
    }
}
