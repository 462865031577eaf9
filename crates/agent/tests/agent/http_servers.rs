//! MCP servers over HTTP that page, stream, refuse and fail.

use std::time::Duration;

use axum::response::{IntoResponse, Response};
use evalfarm_agent::Limits;
use evalfarm_model::result::ErrorKind;
use evalfarm_model::result::ErrorSource::Server as FromServer;
use evalfarm_sim::Options;
use serde_json::json;

use crate::mock::{Mock, Seen, closed_port, endless, events, stalled, status, text_result, tool};
use crate::rig::{Rig, SECRET, quick, server_at};

type Answer = fn(&Seen) -> Response;

#[tokio::test]
async fn every_page_is_offered_even_when_cursors_are_empty_or_loop() {
    let mock = Mock::mcp_on("tools/list", |seen| {
        let (name, next) = match seen.body["params"]["cursor"].as_str() {
            None => ("first", ""),
            Some("") => ("second", "again"),
            Some(_) => ("first", ""),
        };
        seen.reply(json!({"tools": [tool(name)], "nextCursor": next}))
    })
    .await;
    let job = Rig::new()
        .await
        .drive(&mock.server(), "CALL second {}")
        .await;
    assert_eq!(job.answered().answer, "done");
    assert_eq!(job.session().tools, ["first", "second"]);
}

#[tokio::test]
async fn a_failed_setup_calls_no_model_and_still_closes_its_session() {
    let rig = Rig::new().await;
    let cases: [(_, Answer, _, _); 6] = [
        (
            "tools/list",
            |seen| seen.refuse(401, -32602),
            ErrorKind::Credentials,
            "`auth`",
        ),
        (
            "tools/list",
            |seen| seen.refuse(200, -32601),
            ErrorKind::Setup,
            "-32601",
        ),
        (
            "tools/list",
            |seen| seen.reply(json!({"tools": 3})),
            ErrorKind::Setup,
            "as MCP requires",
        ),
        (
            "tools/list",
            |_| "<html>".into_response(),
            ErrorKind::Setup,
            "not JSON-RPC",
        ),
        (
            "tools/list",
            |seen| seen.reply(json!({"tools": [], "nextCursor": seen.body["id"].to_string()})),
            ErrorKind::Setup,
            "without end",
        ),
        (
            "notifications/initialized",
            |_| status(503, json!("Busy")),
            ErrorKind::Transient,
            "Busy",
        ),
    ];
    for (method, answer, kind, words) in cases {
        let mock = Mock::mcp_on(method, answer).await;
        rig.drive(&mock.server(), "SAY hi")
            .await
            .errored(FromServer, kind, words);
        rig.runtime.closed().await;
        assert_eq!(
            (mock.seen("initialize").len(), mock.seen("DELETE").len()),
            (1, 1),
            "{words}"
        );
    }
    assert_eq!(rig.sim.stats().model_calls, 0);
}

#[tokio::test]
async fn a_server_that_cannot_be_used_says_why() {
    let rig = Rig::with_sim(Options {
        bearer_token: Some("another".into()),
        ..Options::default()
    })
    .await;
    rig.drive(&rig.library(), "")
        .await
        .errored(FromServer, ErrorKind::Credentials, "HTTP 401");
    rig.drive(&server_at(&format!("{}/sse", rig.sim.url()), "old"), "")
        .await
        .errored(FromServer, ErrorKind::Setup, "streamable HTTP endpoint");
    let (url, _socket) = closed_port();
    rig.drive(&server_at(&url, "gone"), "")
        .await
        .errored(FromServer, ErrorKind::Unreachable, &url);

    let echoing = Mock::start(|_| status(403, json!({"token": SECRET}))).await;
    rig.drive(&echoing.server(), "").await.assert_redacted();
}

#[tokio::test]
async fn setup_has_a_time_limit_of_its_own() {
    let rig = Rig::with_limits(Limits {
        session_setup: Duration::from_millis(50),
        ..quick()
    })
    .await;
    let mock = Mock::mcp_on("tools/list", |_| stalled()).await;
    rig.drive(&mock.server(), "").await.errored(
        FromServer,
        ErrorKind::Transient,
        "not ready within 50ms",
    );
}

#[tokio::test]
async fn a_lost_call_ends_the_attempt_and_is_traced() {
    let rig = Rig::with_limits(Limits {
        tool_result_bytes: 1 << 16,
        ..quick()
    })
    .await;
    let cases: [(Answer, _, _); 6] = [
        (
            |seen| seen.refuse(404, -32001),
            ErrorKind::Transient,
            "no longer knows the session",
        ),
        (
            |seen| seen.refuse(400, -32000),
            ErrorKind::Transient,
            "no longer knows the session",
        ),
        (
            |seen| seen.refuse(503, -32603),
            ErrorKind::Transient,
            "HTTP 503",
        ),
        (
            |_| events(": nothing follows\n\n"),
            ErrorKind::Transient,
            "stopped before it answered",
        ),
        (
            |_| endless().into_response(),
            ErrorKind::Rejected,
            "over the limit",
        ),
        (|_| events(endless()), ErrorKind::Rejected, "over the limit"),
    ];
    for (answer, kind, words) in cases {
        let mock = Mock::mcp_on("tools/call", answer).await;
        let job = rig.drive(&mock.server(), "CALL act {}").await;
        job.errored(FromServer, kind, words);
        assert_eq!(
            job.kinds(),
            ["session", "prompt", "model_call", "tool_call"]
        );
        assert_eq!(
            (mock.seen("initialize").len(), mock.seen("tools/call").len()),
            (1, 1)
        );
        assert!(rig.ledger.settled.lock().unwrap().last().unwrap().1.failed);
    }
}

#[tokio::test]
async fn an_interrupted_stream_is_resumed_and_no_other_is_opened() {
    let mut answer = String::new();
    let mock = Mock::mcp(move |seen| match seen.method.as_str() {
        "tools/call" => {
            let note = json!({"jsonrpc": "2.0", "method": "notifications/tools/list_changed"});
            answer = format!(
                ": comment\n\ndata: {note}\n\ndata: {}\n\n",
                seen.envelope(text_result("resumed"))
            );
            Some(events("id: e1\nretry: 1\ndata:\n\n"))
        }
        "GET" => Some(events(answer.clone())),
        _ => None,
    })
    .await;
    assert_eq!(
        Rig::new()
            .await
            .drive(&mock.server(), "CALL act {}")
            .await
            .answered()
            .answer,
        "resumed"
    );
    assert_eq!(
        mock.seen("GET")
            .iter()
            .map(|seen| &seen.headers["last-event-id"])
            .collect::<Vec<_>>(),
        ["e1"]
    );
}

#[tokio::test]
async fn a_servers_own_requests_are_answered_and_a_result_may_be_empty() {
    let mock = Mock::mcp_on("tools/call", |seen| {
        let ask = |method| json!({"jsonrpc": "2.0", "id": method, "method": method});
        let messages = [
            ask("ping"),
            ask("sampling/createMessage"),
            seen.envelope(json!({})),
        ];
        events(
            messages
                .map(|message| format!("data: {message}\n\n"))
                .concat(),
        )
    })
    .await;
    let job = Rig::new().await.drive(&mock.server(), "CALL act {}").await;
    assert!(
        matches!(job.answered().tool_calls[..], [call] if !call.is_error && call.text.is_empty())
    );
    let replies = mock.seen("POST");
    assert_eq!(
        replies[0].body,
        json!({"jsonrpc": "2.0", "id": "ping", "result": {}})
    );
    assert_eq!(replies[1].body["error"]["code"], -32601);
    assert_eq!(replies[1].headers["mcp-session-id"], "s1");
}

#[tokio::test]
async fn a_call_that_is_given_up_is_cancelled_at_the_server() {
    let (rig, mock) = (
        Rig::new().await,
        Mock::mcp_on("tools/call", |_| stalled()).await,
    );
    let server = mock.server();
    tokio::select! {
        _ = rig.drive(&server, "CALL act {}") => panic!("the call is never answered"),
        () = mock.until_seen("tools/call", 1) => {}
    }
    rig.runtime.closed().await;
    let cancelled = &mock.seen("notifications/cancelled")[0].body["params"]["requestId"];
    assert_eq!(
        (cancelled, mock.seen("DELETE").len()),
        (&mock.seen("tools/call")[0].body["id"], 1)
    );
}

#[tokio::test]
async fn a_list_of_tools_that_changes_is_seen_by_the_next_job() {
    let mut names = ["act", "act", "other"].into_iter();
    let mock = Mock::mcp_on(
        "tools/list",
        move |seen| match seen.body["params"]["cursor"].is_null() {
            true => seen.reply(json!({"tools": [tool("first")], "nextCursor": "2"})),
            false => seen.reply(json!({"tools": [tool(names.next().unwrap())]})),
        },
    )
    .await;
    let rig = Rig::new().await;
    for last in ["act", "act", "other"] {
        assert_eq!(
            rig.drive(&mock.server(), "SAY hi").await.session().tools,
            ["first", last]
        );
    }
}

#[tokio::test]
async fn the_era_is_learnt_once_however_the_probe_is_refused() {
    let rig = Rig::new().await;
    let refusals: [(Answer, _); 5] = [
        (|seen| seen.refuse(200, -32601), 0),
        (|_| status(500, json!("What?")), 0),
        (
            |seen| ([("mcp-session-id", "stray")], seen.refuse(400, -32600)).into_response(),
            1,
        ),
        (
            |seen| ([("mcp-session-id", "stray")], seen.refuse(200, -32602)).into_response(),
            1,
        ),
        (
            |seen| seen.reply(json!({"supportedVersions": ["2025-06-18"], "capabilities": {}})),
            0,
        ),
    ];
    for (refusal, stray_sessions) in refusals {
        let mock = Mock::mcp_on("server/discover", refusal).await;
        let server = mock.server();
        for job in
            futures::future::join_all((0..5).map(|_| rig.drive(&server, "CALL act {}"))).await
        {
            assert_eq!(
                (job.answered().answer, job.session().protocol.as_str()),
                ("done", "2025-06-18")
            );
        }
        rig.runtime.closed().await;
        let counts =
            ["server/discover", "initialize", "DELETE"].map(|method| mock.seen(method).len());
        assert_eq!(counts, [1, 5, 5 + stray_sessions]);
        assert_eq!(
            mock.seen("DELETE").last().unwrap().headers["mcp-protocol-version"],
            "2025-06-18"
        );
    }
}

#[tokio::test]
async fn a_session_whose_handshake_was_cancelled_is_closed() {
    let (rig, mock) = (Rig::new().await, Mock::mcp(|_| None).await);
    let server = mock.server();
    rig.drive(&server, "SAY the era is known").await.answered();
    rig.runtime.closed().await;

    mock.answering.send_replace(false);
    tokio::select! {
        _ = rig.drive(&server, "") => panic!("the handshake is held"),
        () = mock.until_seen("initialize", 2) => {}
    }
    mock.answering.send_replace(true);
    rig.runtime.closed().await;
    assert_eq!(mock.seen("DELETE").len(), 2);
}

#[tokio::test]
async fn a_server_that_never_answers_the_probe_is_greeted_with_the_handshake() {
    let rig = Rig::with_limits(Limits {
        era_probe: Duration::from_millis(50),
        ..quick()
    })
    .await;
    let mock = Mock::mcp_on("server/discover", |_| stalled()).await;
    for _ in 0..2 {
        assert_eq!(
            rig.drive(&mock.server(), "CALL act {}")
                .await
                .answered()
                .answer,
            "done"
        );
    }
    assert_eq!(mock.seen("initialize").len(), 2);
}

#[tokio::test]
async fn a_call_that_needs_another_round_is_repeated_with_its_state_and_a_new_id() {
    let mock = Mock::mcp(|seen| {
        match (
            seen.method.as_str(),
            seen.body["params"]["requestState"].as_str(),
        ) {
            ("server/discover", _) => Some(seen.reply(json!({
                "resultType": "complete",
                "supportedVersions": ["2026-07-28"],
                "capabilities": {"tools": {}},
                "ttlMs": 0,
                "cacheScope": "private",
            }))),
            ("tools/call", None) => Some(
                seen.reply(json!({"resultType": "input_required", "requestState": "{ opaque"})),
            ),
            ("tools/call", Some(state)) => Some(seen.reply(text_result(state))),
            _ => None,
        }
    })
    .await;
    assert_eq!(
        Rig::new()
            .await
            .drive(&mock.server(), "CALL act {}")
            .await
            .answered()
            .answer,
        "{ opaque"
    );
    let calls = mock.seen("tools/call");
    assert!(calls.len() == 2 && calls[0].body["id"] != calls[1].body["id"]);
}
