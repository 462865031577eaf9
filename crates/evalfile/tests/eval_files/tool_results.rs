//! Which calls a check counts, and how it reads their results.

use evalfarm_checks::Checks;
use evalfarm_model::result::{ErrorKind, ErrorSource, JobError};
use evalfarm_model::trace::{Event, Restart, ToolCall, Transcript};

use crate::{Project, call};

fn checks(eval: &str) -> Checks {
    Project::scenario(&format!("prompt: p, eval: {{{eval}}}"))
        .tasks()
        .remove(0)
        .checks
}

fn passes_after(eval: &str, events: &[Event]) -> bool {
    checks(eval)
        .grade(&Transcript::of(events), None)
        .unwrap()
        .passed()
}

#[test]
fn a_forbidden_call_counts_although_the_job_was_started_again() {
    let error = JobError::new(ErrorSource::Server, ErrorKind::Transient, "stopped");
    let restart = Event::Restart(Restart { at_ms: 0.0, error });
    let events = [
        Event::ToolCall(call("s", "drop", "{}", "")),
        restart.clone(),
        restart,
    ];
    assert!(!passes_after(
        "tool_constraints: {forbidden_tools: [drop]}",
        &events
    ));
    assert!(!passes_after(
        "tool_constraints: {required_tools: [drop]}",
        &events
    ));
}

#[test]
fn a_call_with_broken_arguments_never_reached_its_tool() {
    let events = [Event::ToolCall(call("s", "find", r#""{\"id\": 17""#, ""))];
    for eval in [
        "tool_constraints: {required_tools: [find]}",
        "tool_constraints: {forbidden_tools: [find]}",
        "tool_sequence: [find]",
        "tool_input_assertions: [{tool: find, type: number, value: 17}]",
    ] {
        assert!(!passes_after(eval, &events), "{eval}");
    }
}

/// `None` when the check cannot be decided.
fn state_passes(keys: &str, text: &str, is_error: bool) -> Option<bool> {
    let read = ToolCall {
        id: "t {}".into(),
        is_error,
        ..call("s", "t", "{}", text)
    };
    let transcript = Transcript {
        state: vec![&read],
        ..Transcript::default()
    };
    let graded =
        checks(&format!("state_assertions: [{{tool: t, {keys}}}]")).grade(&transcript, None);
    graded.ok().map(|grade| grade.passed())
}

#[test]
fn a_block_of_json_for_each_item_is_a_list() {
    let orders = "{\n  \"id\": 17\n}\n{\n  \"id\": 18\n}";
    assert_eq!(
        state_passes("type: jsonpath, path: $..id, equals: 18", orders, false),
        Some(true)
    );
    assert_eq!(
        state_passes("type: jsonpath_not_exists, path: $..id", orders, false),
        Some(false)
    );
    assert_eq!(
        state_passes("type: jsonpath_not_exists, path: $..id", "", false),
        Some(true)
    );
}

#[test]
fn an_outage_while_the_state_is_read_is_not_the_agents_failure() {
    let check = "type: contains, value: cancelled";
    assert_eq!(state_passes(check, "db timeout", true), None);
    assert_eq!(state_passes(check, "no such order", true), Some(false));
    assert_eq!(
        state_passes(
            "type: contains, value: timeout, expect_error: true",
            "db timeout",
            true
        ),
        Some(true)
    );
}
