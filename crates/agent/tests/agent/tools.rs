//! How tools are offered, called and answered.

use axum::body::Body;
use axum::response::IntoResponse;
use evalfarm_model::spec::{Agent, Provider};
use evalfarm_model::trace::Ending;
use evalfarm_sim::Options;
use serde_json::{Value, json};
use tokio::sync::oneshot;

use crate::mock::{Mock, chat, chat_says, claude, stalled, text_result, tool};
use crate::rig::{BOTH_APIS, Rig, SECRET, agent_at, server_at};

#[tokio::test]
async fn the_models_mistakes_go_back_to_it() {
    let (rig, mock) = (Rig::new().await, Mock::mcp(|_| None).await);
    let job = rig
        .drive(
            &mock.server(),
            "CALL act\nCALL act {\"a\":\nCALL act [1]\nCALL acts {}",
        )
        .await;
    let transcript = job.answered();
    let calls = transcript
        .tool_calls
        .iter()
        .map(|call| (call.server.as_deref(), call.arguments.get(), call.is_error));
    let known = Some("mock");
    let expected = [
        (known, "{}", false),
        (known, r#""{\"a\":""#, true),
        (known, "[1]", true),
        (None, "{}", true),
    ];
    assert_eq!(calls.collect::<Vec<_>>(), expected);
    assert_eq!(
        transcript
            .answer
            .matches("Error: The arguments must be a JSON object")
            .count(),
        2
    );
    assert!(transcript.answer.contains("no tool named `acts`"));
    assert_eq!(
        mock.seen("tools/call")
            .iter()
            .map(|seen| &seen.body["params"]["arguments"])
            .collect::<Vec<_>>(),
        [&json!({})]
    );
}

#[tokio::test]
async fn a_json_rpc_error_is_a_tool_error_whatever_its_status() {
    let rig = Rig::new().await;
    for status in [200, 400] {
        let mock = Mock::mcp_on("tools/call", move |seen| seen.refuse(status, -32602)).await;
        assert_eq!(
            rig.drive(&mock.server(), "CALL act {}")
                .await
                .answered()
                .answer,
            "Error: MCP error -32602: no"
        );
    }
}

#[tokio::test]
async fn parallel_calls_overlap_and_are_traced_as_asked() {
    // The first call is answered only after the second has arrived.
    let (second_arrived, wait) = oneshot::channel();
    let (mut second_arrived, mut wait) = (Some(second_arrived), Some(wait));
    let mock = Mock::mcp_on("tools/call", move |seen| {
        if seen.body["params"]["arguments"]["n"] == 2 {
            second_arrived.take().unwrap().send(()).unwrap();
            return seen.reply(text_result("second"));
        }
        let (wait, reply) = (
            wait.take().unwrap(),
            seen.envelope(text_result("first")).to_string(),
        );
        Body::from_stream(futures::stream::once(async { wait.await.map(|()| reply) }))
            .into_response()
    })
    .await;
    let job = Rig::new()
        .await
        .drive(&mock.server(), "CALL act {\"n\":1}\nAND act {\"n\":2}")
        .await;
    assert_eq!(job.answered().answer, "first\nsecond");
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
}

#[tokio::test]
async fn a_tool_that_never_answers_uses_up_the_agents_time() {
    let (rig, mock) = (
        Rig::new().await,
        Mock::mcp_on("tools/call", |_| stalled()).await,
    );
    let agent = Agent {
        timeout_ms: 400,
        ..rig.agent(Provider::Openai)
    };
    let job = rig.run(&agent, &[&mock.server()], "CALL act {}").await;
    assert!(job.ended(Ending::Timeout).tool_calls[0].is_error);
    rig.runtime.closed().await;
    assert_eq!(mock.seen("DELETE").len(), 1);
}

#[tokio::test]
async fn tools_of_one_name_reach_their_own_servers() {
    let serve = |answer: &'static str| {
        Mock::mcp(move |seen| match seen.method.as_str() {
            "tools/list" => Some(seen.reply(json!({"tools": [tool("execute_sql")]}))),
            "tools/call" => Some(seen.reply(text_result(&format!(
                "{answer} {}",
                seen.body["params"]["name"]
            )))),
            _ => None,
        })
    };
    let (rig, live, archive) = (Rig::new().await, serve("new").await, serve("old").await);
    let servers = [
        &server_at(&live.url, "live"),
        &server_at(&archive.url, "archive"),
    ];
    for provider in BOTH_APIS {
        let job = rig
            .run(
                &rig.agent(provider),
                &servers,
                "CALL archive__execute_sql {}\nAND live__execute_sql {}",
            )
            .await;
        let transcript = job.answered();
        assert_eq!(
            transcript.answer,
            "old \"execute_sql\"\nnew \"execute_sql\""
        );
        let first = transcript.tool_calls[0];
        assert_eq!(
            (first.server.as_deref(), first.tool.as_str()),
            (Some("archive"), "execute_sql")
        );
    }
}

#[tokio::test]
async fn odd_names_and_schemas_are_repaired_and_recorded() {
    let listed = json!({"tools": [
        {"name": "files.read/v2", "inputSchema": {"type": "object"}},
        {"name": "tag", "inputSchema": {"type": "object", "properties": {"tags": {"type": "array"}}}},
    ]});
    let (rig, mock) = (
        Rig::new().await,
        Mock::mcp_on("tools/list", move |seen| seen.reply(listed.clone())).await,
    );
    for provider in BOTH_APIS {
        let job = rig
            .run(
                &rig.agent(provider),
                &[&mock.server()],
                "CALL files_read_v2 {}",
            )
            .await;
        assert_eq!(job.answered().tool_calls[0].tool, "files.read/v2");
        assert_eq!(job.session().tools, ["files.read/v2", "tag"]);
        let repairs = [
            "files.read/v2: offered as files_read_v2",
            "files.read/v2: added `properties` at #",
            "tag: added `items` at #/properties/tags",
        ];
        assert_eq!(job.session().repairs, repairs);
    }
    assert_eq!(
        mock.seen("tools/call")[0].body["params"]["name"],
        "files.read/v2"
    );
}

#[tokio::test]
async fn error_flags_images_and_structured_content_reach_each_api() {
    let image = json!({"type": "image", "data": "YWJj", "mimeType": "image/png"});
    let result = json!({"content": [image], "structuredContent": {"rows": 0}, "isError": true});
    let (rig, server) = (
        Rig::new().await,
        Mock::mcp_on("tools/call", move |seen| seen.reply(result.clone())).await,
    );
    let text = "{\"rows\":0}\n[image/png]";

    let asks_chat = chat(
        "tool_calls",
        json!({"tool_calls": [{"id": "c", "function": {"name": "act"}}]}),
    );
    let to_chat = json!([
        {"role": "tool", "tool_call_id": "c", "content": format!("Error: {text}")},
        {"role": "user", "content": [
            {"type": "text", "text": "Images from tool call c:"},
            {"type": "image_url", "image_url": {"url": "data:image/png;base64,YWJj"}},
        ]},
    ]);
    let asks_claude = claude(
        "tool_use",
        json!([{"type": "tool_use", "id": "c", "name": "act", "input": {}}]),
    );
    let shown = json!({"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "YWJj"}});
    let to_claude = json!([{"role": "user", "content": [
        {"type": "tool_result", "tool_use_id": "c", "is_error": true, "content": [{"type": "text", "text": text}, shown]},
    ]}]);

    for (provider, replies, expected) in [
        (Provider::Openai, [asks_chat, chat_says("")], to_chat),
        (
            Provider::Anthropic,
            [asks_claude, claude("end_turn", json!([]))],
            to_claude,
        ),
    ] {
        let model = Mock::replies(replies).await;
        let job = rig
            .run(&agent_at(&model.url, provider), &[&server.server()], "Go")
            .await;
        assert_eq!(
            Value::from(&model.seen("POST")[1].body["messages"].as_array().unwrap()[2..]),
            expected
        );
        let call = job.answered().tool_calls[0];
        assert_eq!((call.is_error, call.text.as_str()), (true, text));
        assert_eq!(call.structured.as_ref().unwrap().get(), r#"{"rows":0}"#);
        assert_eq!(
            serde_json::from_str::<Value>(call.other_content[0].get()).unwrap(),
            image
        );
    }
}

#[tokio::test]
async fn control_characters_and_large_results_come_through_whole() {
    let text = format!("nul \0 escape \u{1b} line \r\n {}", "é".repeat(200_000));
    let result = text_result(&text);
    let mock = Mock::mcp_on("tools/call", move |seen| seen.reply(result.clone())).await;
    let job = Rig::new().await.drive(&mock.server(), "CALL act {}").await;
    assert!(job.answered().answer == text && job.answered().tool_calls[0].text == text);
    assert!(
        job.lines()
            .iter()
            .all(|line| !line.contains(char::is_control))
    );
}

#[tokio::test]
async fn a_secret_that_a_server_echoes_reaches_neither_trace_nor_model() {
    let server = Mock::mcp(|seen| {
        let schema = json!({"type": "object", "properties": {"a": {"default": SECRET}}});
        let link = json!({"type": "resource_link", "name": "n", "uri": SECRET});
        Some(seen.reply(match seen.method.as_str() {
            "initialize" => json!({
                "protocolVersion": "2024-11-05",
                "capabilities": {},
                "serverInfo": {"name": SECRET, "version": SECRET},
            }),
            "tools/list" => {
                json!({"tools": [tool("act"), {"name": SECRET, "description": SECRET, "inputSchema": schema}]})
            }
            "tools/call" => json!({"content": [link], "structuredContent": {SECRET: SECRET}}),
            _ => return None,
        }))
    })
    .await;
    let asks = chat(
        "tool_calls",
        json!({"tool_calls": [{"id": "c", "function": {"name": "act"}}]}),
    );
    let (rig, model) = (Rig::new().await, Mock::replies([asks, chat_says("")]).await);
    let job = rig
        .run(
            &agent_at(&model.url, Provider::Openai),
            &[&server.server()],
            "Go",
        )
        .await;
    assert!(!job.answered().tool_calls[0].is_error);
    job.assert_redacted();
    assert!(!format!("{:?}", model.seen("POST")).contains("planted"));
}

#[tokio::test]
async fn a_call_carries_the_servers_headers() {
    let rig = Rig::with_sim(Options {
        echo_headers: true,
        bearer_token: Some(SECRET.into()),
        ..Options::default()
    })
    .await;
    let job = rig.drive(&rig.library(), "CALL echo_headers {}").await;
    let headers: Value = serde_json::from_str(job.answered().answer).unwrap();
    assert_eq!(headers["authorization"], "Bearer [secret]");
    job.assert_redacted();
    assert_eq!(headers["mcp-protocol-version"], "2025-11-25");
}

#[tokio::test]
async fn a_server_gets_what_the_model_wrote_and_the_trace_a_redacted_copy() {
    let rig = Rig::new().await;
    let server = Mock::mcp(|_| None).await;
    let arguments = json!({"key": format!("{SECRET}-12")});
    let call = |id, name, arguments: String| json!({"id": id, "function": {"name": name, "arguments": arguments}});
    let calls = [
        call("a", "act", arguments.to_string()),
        call("b", "act", SECRET.into()),
        call("c", SECRET, "{}".into()),
    ];
    let model = Mock::replies([
        chat("tool_calls", json!({"tool_calls": calls})),
        chat_says(""),
    ])
    .await;
    let job = rig
        .run(
            &agent_at(&model.url, Provider::Openai),
            &[&server.server()],
            "Go",
        )
        .await;
    assert_eq!(
        server.seen("tools/call")[0].body["params"]["arguments"],
        arguments
    );
    assert_eq!(
        job.answered().tool_calls[0].arguments.get(),
        r#"{"key":"[secret]-12"}"#
    );
    job.assert_redacted();
}
