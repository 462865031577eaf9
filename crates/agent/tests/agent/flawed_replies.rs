//! Lists and results with a flaw in one place, and calls that need what evalfarm lacks.

use axum::body::{Body, Bytes};
use axum::response::{IntoResponse, Response};
use evalfarm_model::result::ErrorKind;
use evalfarm_model::result::ErrorSource::Server as FromServer;
use evalfarm_model::step::Steps;
use evalfarm_model::trace::Transcript;
use serde_json::{Value, json};

use crate::mock::{Mock, Seen, events, text_result, tool};
use crate::rig::{Rig, SECRET};
use crate::steps::step;
use crate::wires::{Wire, provider};

fn with(mut tool: Value, field: &str, value: Value) -> Value {
    tool[field] = value;
    tool
}

/// Its tool `act` has this output schema, and answers with the result that it is passed.
async fn promising(schema: Value) -> Mock {
    Mock::mcp(move |seen| match seen.method.as_str() {
        "tools/list" => {
            Some(seen.reply(json!({"tools": [with(tool("act"), "outputSchema", schema.clone())]})))
        }
        "tools/call" => Some(
            seen.reply(
                seen.body["params"]["arguments"]
                    .get("result")
                    .cloned()
                    .unwrap_or(json!({})),
            ),
        ),
        _ => None,
    })
    .await
}

#[tokio::test]
async fn a_result_that_breaks_its_output_schema_is_a_tool_error() {
    let mut rig = Rig::new().await;
    let schema = json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "properties": {"total": {"$ref": "#/definitions/cents"}, "day": {"format": "date"}},
        "definitions": {"cents": {"type": "integer"}},
    });
    let mock = promising(schema).await;
    let answering = |structured| with(text_result("42"), "structuredContent", structured);
    let mismatch = "Error: The result does not match the tool's output schema:";
    for (result, expected) in [
        (
            with(
                answering(json!({"total": 42, "day": "soon"})),
                "content",
                json!([]),
            ),
            r#"{"total":42,"day":"soon"}"#.into(),
        ),
        (
            answering(json!({"total": "42"})),
            format!("{mismatch} value is not of type \"integer\" at #/total."),
        ),
        (
            text_result("42"),
            format!("{mismatch} it has no `structuredContent`."),
        ),
        (
            with(text_result("No such order"), "isError", json!(true)),
            "Error: No such order".into(),
        ),
    ] {
        let job = rig
            .drive(
                &mock.server(),
                &format!("CALL act {}", json!({"result": result})),
            )
            .await;
        let transcript = job.answered();
        assert_eq!(transcript.answer, expected);
        assert_eq!(
            transcript.tool_calls[0].other_content.len(),
            usize::from(expected.starts_with(mismatch))
        );
    }

    rig.steps = Steps {
        state: vec![step("act", "state")],
        ..Steps::default()
    };
    assert!(!Transcript::of(&rig.drive(&mock.server(), "SAY hi").await.events).state[0].is_error);
}

#[tokio::test]
async fn an_output_schema_that_cannot_be_used_is_named_and_never_fetched() {
    let rig = Rig::new().await;
    let elsewhere = Mock::start(|_| "false".into_response()).await;
    let remote = format!("{}/schema.json", elsewhere.url);
    let call = r#"CALL act {"result": {"structuredContent": {}}}"#;
    for schema in [
        json!({"$ref": remote}),
        json!({"type": "money"}),
        json!("object"),
    ] {
        let job = rig.drive(&promising(schema).await.server(), call).await;
        assert_eq!(job.answered().answer, "{}");
        assert!(job.session().repairs[0].starts_with("act: results are not checked"));
    }
    assert!(elsewhere.seen("GET").is_empty());
    assert_eq!(
        rig.drive(&promising(json!({"$ref": "#"})).await.server(), call)
            .await
            .answered()
            .answer,
        "{}"
    );
}

#[tokio::test]
async fn a_flawed_tool_is_left_out_or_repaired_by_name() {
    let tools = json!([
        with(tool("research"), "execution", json!({"taskSupport": "required"})),
        with(tool("quick"), "execution", json!({"taskSupport": "optional"})),
        {"name": "bare", "inputSchema": null, "annotations": {"readOnlyHint": "yes"}, "icons": 1},
        with(tool("act"), "description", json!(["Acts"])),
        tool("act"),
        null,
    ]);
    let mock = Mock::mcp_on("tools/list", move |seen| {
        seen.reply(json!({"tools": tools, "ttlMs": "long"}))
    })
    .await;
    let job = Rig::new().await.drive(&mock.server(), "CALL bare {}").await;
    assert_eq!(job.answered().answer, "done");
    assert_eq!(job.session().tools, ["quick", "bare", "act"]);
    let repairs = [
        "research: left out because it can only run as a task, which evalfarm does not support",
        "act: left out because an earlier tool of the list has that name",
        "#6: left out because it has no name",
        "bare: offered without parameters, as `inputSchema` is not an object",
        "act: removed `description`, which is not text",
    ];
    assert_eq!(job.session().repairs[..repairs.len()], repairs);
}

#[tokio::test]
async fn a_flawed_part_voids_no_other() {
    let content = json!([
        {"type": "video", "data": SECRET},
        {"type": "text", "text": "kept", "annotations": {"priority": "high"}},
        {"type": "text", "text": {"total": 42}},
        {"type": "image", "mimeType": "image/png", "data": "not base64!"},
        {"type": "image", "mimeType": "image/png", "data": "YW\nJjZA"},
        {"type": "resource", "resource": {"text": "no uri"}},
        null,
    ]);
    let server = Mock::mcp_on("tools/call", move |seen| {
        seen.reply(json!({"content": content}))
    })
    .await;
    let model = provider([Wire::Messages.acts(), Wire::Messages.says("")]).await;
    let job = Rig::new()
        .await
        .run(&Wire::Messages.agent(&model.url), &[&server.server()], "Go")
        .await;
    let lines = [
        "[video content, which cannot be shown]",
        "kept",
        r#"{"total":42}"#,
        "[image/png content, which cannot be shown]",
        "[image/png]",
        "no uri",
        "[unknown content, which cannot be shown]",
    ];
    let call = job.answered().tool_calls[0];
    assert_eq!(call.text, lines.join("\n"));
    assert!(!call.is_error && call.other_content.len() == 6);
    assert_eq!(
        model.seen("POST")[1].body["messages"][2]["content"][0]["content"][1]["source"]["data"],
        "YWJjZA=="
    );
    job.assert_redacted();
}

#[tokio::test]
async fn a_flawed_character_voids_no_greeting_list_or_result() {
    const FLAWS: [(&[u8], &str); 3] = [
        (br"\ud83d", "\u{fffd}"),
        (b"\xe9", "\u{fffd}"),
        (b"\x1b\t", "\u{1b}\t"),
    ];
    let rig = Rig::new().await;
    for (flaw, read_as) in FLAWS {
        for is_stream in [false, true] {
            let mock = Mock::mcp(move |seen| {
                let result = match seen.method.as_str() {
                    "initialize" => json!({"protocolVersion": "2025-11-25", "instructions": "é@b"}),
                    "tools/list" => {
                        json!({"tools": [with(tool("act"), "description", json!("é@b"))]})
                    }
                    "tools/call" => text_result("é@b"),
                    _ => return None,
                };
                let json = seen.envelope(result).to_string();
                let (before, after) = json.split_once('@').unwrap();
                let json = [before.as_bytes(), flaw, after.as_bytes()].concat();
                Some(if is_stream {
                    byte_by_byte([b"data: ", &json[..], b"\n\n"].concat())
                } else {
                    json.into_response()
                })
            })
            .await;
            let job = rig.drive(&mock.server(), "CALL act {}").await;
            assert_eq!(job.answered().answer, format!("é{read_as}b"));
            assert_eq!(job.session().instructions, format!("é{read_as}b"));
        }
    }
}

fn byte_by_byte(stream: Vec<u8>) -> Response {
    let chunks = stream
        .into_iter()
        .map(|byte| Ok::<_, std::io::Error>(Bytes::from(vec![byte])));
    events(Body::from_stream(futures::stream::iter(chunks)))
}

#[tokio::test]
async fn a_call_that_needs_a_client_capability_errors_the_attempt() {
    let rig = Rig::new().await;
    let answers: [fn(&Seen) -> Response; 4] = [
        |seen| seen.refuse(400, -32021),
        |seen| seen.refuse(200, -32042),
        |seen| {
            seen.reply(
                json!({"resultType": "input_required", "inputRequests": {"a": {"method": "elicitation/create"}}}),
            )
        },
        |seen| {
            let request = json!({"jsonrpc": "2.0", "id": 1, "method": "sampling/createMessage"});
            let failure = seen.envelope(with(
                text_result("Could not sample"),
                "isError",
                json!(true),
            ));
            events(format!("data: {request}\n\ndata: {failure}\n\n"))
        },
    ];
    for answer in answers {
        let mock = Mock::mcp_on("tools/call", answer).await;
        rig.drive(&mock.server(), "CALL act {}").await.errored(
            FromServer,
            ErrorKind::Rejected,
            "client capability",
        );
    }
}
