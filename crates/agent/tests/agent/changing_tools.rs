//! Servers whose tools change during a job.

use axum::response::IntoResponse;
use evalfarm_model::result::ErrorKind;
use evalfarm_model::result::ErrorSource::Server as FromServer;
use evalfarm_model::spec::Server;
use evalfarm_model::step::Steps;
use evalfarm_model::trace::{Event, Transcript};
use serde_json::{Value, json};

use crate::mock::{Mock, Seen, events, status, text_result, tool};
use crate::rig::Rig;
use crate::steps::step;
use crate::wires::{Wire, provider, with_params};

/// How a server can tell of a change.
#[derive(Clone, Copy, PartialEq)]
enum Way {
    /// It declares `listChanged`. Its notification has not arrived yet when the call is answered.
    Declared,
    CallsStream,
    StandingStream,
}

fn declares_changes(seen: &Seen) -> Option<axum::response::Response> {
    let initialize_result =
        json!({"protocolVersion": "2025-11-25", "capabilities": {"tools": {"listChanged": true}}});
    (seen.method == "initialize")
        .then(|| ([("mcp-session-id", "s1")], seen.reply(initialize_result)).into_response())
}

/// Each session starts with `act`, and calling that adds `later`.
async fn growing(way: Way) -> Mock {
    let mut has_grown = false;
    Mock::mcp(move |seen| match seen.method.as_str() {
        "initialize" => {
            has_grown = false;
            declares_changes(seen).filter(|_| way == Way::Declared)
        }
        "GET" => (way == Way::StandingStream).then(|| events(": open\n\n")),
        "tools/list" => {
            has_grown.then(|| seen.reply(json!({"tools": [tool("act"), tool("later")]})))
        }
        "tools/call" => {
            let name = seen.body["params"]["name"].as_str().unwrap();
            has_grown |= name == "act";
            let note = json!({"jsonrpc": "2.0", "method": "notifications/tools/list_changed"});
            let before = if way == Way::CallsStream {
                format!("data: {note}\n\n")
            } else {
                String::new()
            };
            Some(events(format!(
                "{before}data: {}\n\n",
                seen.envelope(text_result(name))
            )))
        }
        _ => None,
    })
    .await
}

#[tokio::test]
async fn an_added_tool_is_offered_from_the_next_turn_however_it_is_announced() {
    let rig = Rig::new().await;
    for way in [Way::Declared, Way::CallsStream, Way::StandingStream] {
        let mock = growing(way).await;
        for wire in Wire::ALL {
            let job = rig
                .run(
                    &wire.agent(&rig.sim.url()),
                    &[&mock.server()],
                    "CALL act {}\nCALL later {}",
                )
                .await;
            assert_eq!(job.answered().answer, "act\nlater");
            assert_eq!(
                job.kinds()[2..],
                [
                    "model_call",
                    "tool_call",
                    "session",
                    "model_call",
                    "tool_call",
                    "model_call",
                    "end"
                ]
            );
            assert!(
                matches!(&job.events[4], Event::Session(now) if now.tools_changed && now.tools == ["act", "later"])
            );
        }
    }
    assert_eq!(rig.sim.stats().rejected, 0);
}

/// The last of three requests. The tools change after the first.
async fn request_after_change(wire: Wire, params: Value) -> Value {
    let server = growing(Way::Declared).await;
    let model = provider([wire.acts(), wire.acts(), wire.says("")]).await;
    Rig::new()
        .await
        .run(
            &with_params(wire.agent(&model.url), params),
            &[&server.server()],
            "Go",
        )
        .await
        .answered();
    let requests = model.seen("POST");
    let offers_it = |seen: &Seen| seen.body["tools"].to_string().contains("later");
    assert_eq!(
        requests.iter().map(offers_it).collect::<Vec<_>>(),
        [false, true, true]
    );
    requests[2].body.clone()
}

#[tokio::test]
async fn only_thinking_that_was_signed_for_the_old_tools_is_dropped() {
    let wire = Wire::Messages;
    let request = request_after_change(wire, json!({})).await;
    assert_eq!(
        wire.history(&request)[1]["content"],
        json!([wire.acting_turn()[2]])
    );
    assert_eq!(wire.history(&request)[3]["content"], wire.acting_turn());

    let request = request_after_change(
        wire,
        json!({"thinking": {"type": "enabled", "budget_tokens": 1024}}),
    )
    .await;
    assert_eq!(wire.history(&request)[1]["content"], wire.acting_turn());
    for wire in [Wire::Responses, Wire::Gemini] {
        assert_eq!(
            request_after_change(wire, json!({}))
                .await
                .to_string()
                .matches("c2ln")
                .count(),
            2
        );
    }
}

#[tokio::test]
async fn a_server_that_cannot_announce_changes_is_not_asked_again() {
    let rig = Rig::new().await;
    let without_sessions =
        json!({"protocolVersion": "2025-11-25", "capabilities": {"tools": {"listChanged": true}}});
    for initialize_result in [None, Some(without_sessions)] {
        let mock = Mock::mcp(move |seen| match seen.method.as_str() {
            "initialize" => initialize_result
                .clone()
                .map(|initialize_result| seen.reply(initialize_result)),
            "GET" => Some(status(405, json!("No"))),
            _ => None,
        })
        .await;
        let server = mock.server();
        for job in futures::future::join_all(
            (0..8).map(|_| rig.drive(&server, "CALL act {}\nCALL act {}")),
        )
        .await
        {
            job.answered();
        }
        assert_eq!(mock.seen("tools/list").len(), 8);
        assert!(mock.seen("GET").len() < 8);
    }
}

#[tokio::test]
async fn another_order_is_no_change_and_one_turn_costs_one_list() {
    let mut tools = [tool("act"), tool("other")];
    let mock = Mock::mcp(move |seen| match seen.method.as_str() {
        "tools/list" => {
            tools.reverse();
            Some(seen.reply(json!({"tools": tools})))
        }
        _ => declares_changes(seen),
    })
    .await;
    let job = Rig::new()
        .await
        .drive(&mock.server(), "CALL act {}\nAND other {}")
        .await;
    assert_eq!(
        job.kinds(),
        [
            "session",
            "prompt",
            "model_call",
            "tool_call",
            "tool_call",
            "model_call",
            "end"
        ]
    );
    assert_eq!(mock.seen("tools/list").len(), 2);
}

#[tokio::test]
async fn a_list_that_cannot_be_renewed_errors_the_attempt() {
    let mut was_called = false;
    let mock = Mock::mcp(move |seen| {
        was_called |= seen.method == "tools/call";
        (was_called && seen.method == "tools/list")
            .then(|| status(503, json!("Busy")))
            .or_else(|| declares_changes(seen))
    })
    .await;
    Rig::new()
        .await
        .drive(&mock.server(), "CALL act {}")
        .await
        .errored(FromServer, ErrorKind::Transient, "Busy");
}

#[tokio::test]
async fn a_shared_session_whose_tools_have_changed_takes_no_more_jobs() {
    let rig = Rig::new().await;
    let mock = growing(Way::CallsStream).await;
    let server = Server {
        shared_session: true,
        ..mock.server()
    };
    for _ in 0..2 {
        let job = rig.drive(&server, "CALL act {}\nCALL later {}").await;
        assert_eq!(job.session().tools, ["act"]);
        assert_eq!(job.answered().answer, "act\nlater");
    }
    assert_eq!(mock.seen("initialize").len(), 2);
}

#[tokio::test]
async fn steps_may_add_tools_and_call_those_that_were_added() {
    let mut rig = Rig::new().await;
    let mock = growing(Way::Declared).await;
    let server = Server {
        later_tools: vec!["later".into()],
        ..mock.server()
    };

    rig.steps = Steps {
        setup: vec![step("act", "setup")],
        ..Steps::default()
    };
    assert_eq!(
        rig.drive(&server, "CALL later {}").await.answered().answer,
        "later"
    );
    rig.steps.setup.push(step("later", "setup"));
    assert_eq!(
        rig.drive(&server, "CALL later {}").await.answered().answer,
        "later"
    );

    rig.steps = Steps {
        setup: vec![],
        state: vec![step("later", "state")],
        teardown: vec![step("later", "teardown")],
    };
    let mut agent = Wire::Chat.agent(&rig.sim.url());
    agent.max_turns = 1;
    let job = rig.run(&agent, &[&server], "CALL act {}").await;
    assert_eq!(Transcript::of(&job.events).state[0].text, "later");
    assert!(
        matches!(job.events.last(), Some(Event::Step(teardown)) if teardown.call.text == "later")
    );

    let job = rig.drive(&server, "SAY idle").await;
    job.errored(
        FromServer,
        ErrorKind::Rejected,
        "`later`, which none of its servers offers",
    );
    assert!(matches!(job.events.last(), Some(Event::Step(teardown)) if teardown.call.is_error));

    let unannounced = rig.drive(&mock.server(), "CALL act {}").await;
    unannounced.errored(FromServer, ErrorKind::Rejected, "`later`");
    assert_eq!(unannounced.kinds(), ["session"]);
}
