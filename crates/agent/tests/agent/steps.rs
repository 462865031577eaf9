//! `setup`, `state_assertions` and `teardown`, and shared sessions.

use evalfarm_model::result::ErrorKind;
use evalfarm_model::result::ErrorSource::Server as FromServer;
use evalfarm_model::spec::{Agent, Provider, Server};
use evalfarm_model::step::{Step, Steps};
use evalfarm_model::trace::{Ending, Transcript};
use futures::future::join_all;
use serde_json::json;

use crate::mock::{Mock, Seen, stalled};
use crate::rig::Rig;

pub fn step(tool: &str, purpose: &str) -> Step {
    serde_json::from_value(json!({"tool": tool, "arguments": {"for": purpose}})).unwrap()
}

async fn rig() -> Rig {
    let steps = |phase| vec![step("act", phase)];
    let mut rig = Rig::new().await;
    rig.steps = Steps {
        setup: steps("setup"),
        state: steps("state"),
        teardown: steps("teardown"),
    };
    rig
}

fn purpose(seen: &Seen) -> &str {
    seen.body["params"]["arguments"]["for"]
        .as_str()
        .unwrap_or_default()
}

fn calls(mock: &Mock) -> Vec<String> {
    mock.seen("tools/call")
        .iter()
        .map(|seen| purpose(seen).to_owned())
        .collect()
}

const ACT: &str = r#"CALL act {"for": "agent"}"#;

#[tokio::test]
async fn steps_surround_an_agent_that_runs_out_of_time_and_are_not_its_calls() {
    let (rig, mock) = (
        rig().await,
        Mock::mcp(|seen| (purpose(seen) == "agent").then(stalled)).await,
    );
    let agent = Agent {
        timeout_ms: 1500,
        ..rig.agent(Provider::Openai)
    };
    let job = rig.run(&agent, &[&mock.server()], ACT).await;
    assert_eq!(calls(&mock), ["setup", "agent", "state", "teardown"]);
    assert_eq!(
        job.kinds(),
        [
            "session",
            "step",
            "prompt",
            "model_call",
            "tool_call",
            "end",
            "step",
            "step"
        ]
    );
    let transcript = Transcript::of(&job.events);
    assert_eq!(
        (
            transcript.ending,
            transcript.tool_calls.len(),
            transcript.state.len()
        ),
        (Ending::Timeout, 1, 1)
    );
    assert_eq!((job.result, mock.seen("initialize").len()), (Ok(()), 1));
}

#[tokio::test]
async fn a_failed_setup_calls_no_model_and_is_torn_down() {
    let (rig, mock) = (
        rig().await,
        Mock::mcp(|seen| (purpose(seen) == "setup").then(|| seen.refuse(200, -32602))).await,
    );
    rig.drive(&mock.server(), ACT).await.errored(
        FromServer,
        ErrorKind::Rejected,
        "failed the setup call `act`",
    );
    assert_eq!(
        (calls(&mock), rig.sim.stats().model_calls),
        (vec!["setup".into(), "teardown".into()], 0)
    );
}

#[tokio::test]
async fn teardown_gets_a_new_session_when_the_old_one_has_expired() {
    let mut is_expired = false;
    let mock = Mock::mcp(move |seen| {
        is_expired = (is_expired || purpose(seen) == "agent") && seen.method != "initialize";
        is_expired.then(|| seen.refuse(404, -32001))
    });
    let (rig, mock) = (rig().await, mock.await);
    rig.drive(&mock.server(), ACT).await.errored(
        FromServer,
        ErrorKind::Transient,
        "no longer knows the session",
    );
    assert_eq!(calls(&mock), ["setup", "agent", "teardown", "teardown"]);
    rig.runtime.closed().await;
    assert_eq!(
        (mock.seen("initialize").len(), mock.seen("DELETE").len()),
        (2, 2)
    );
}

#[tokio::test]
async fn a_cancelled_job_is_torn_down_before_its_session_closes() {
    let (rig, mock) = (rig().await, Mock::mcp(|_| None).await);
    let server = mock.server();
    tokio::select! {
        _ = rig.drive(&server, "HOLD") => panic!("the reply is held"),
        () = rig.sim.until(|stats| stats.held == 1) => {}
    }
    rig.runtime.closed().await;
    assert_eq!(
        (calls(&mock), mock.seen("DELETE").len()),
        (vec!["setup".into(), "teardown".into()], 1)
    );
}

#[tokio::test]
async fn a_shared_session_is_replaced_once_it_has_lost_a_call() {
    let (rig, mock) = (
        Rig::new().await,
        Mock::mcp(|seen| (purpose(seen) == "agent").then(|| seen.refuse(404, -32001))).await,
    );
    let server = Server {
        shared_session: true,
        ..mock.server()
    };
    for sessions in [1, 2] {
        for job in join_all((0..20).map(|_| rig.drive(&server, "CALL act {}"))).await {
            assert_eq!(job.answered().answer, "done");
        }
        assert_eq!(
            (mock.seen("initialize").len(), mock.seen("tools/list").len()),
            (sessions, sessions)
        );
        rig.drive(&server, ACT).await.errored(
            FromServer,
            ErrorKind::Transient,
            "no longer knows the session",
        );
    }
    rig.runtime.closed().await;
    assert_eq!(mock.seen("DELETE").len(), 2);
}
