//! What must hold in all four wire formats, and what is particular to Responses and Gemini.

use axum::response::IntoResponse;
use evalfarm_agent::Recorder;
use evalfarm_model::result::ErrorSource::Provider as FromProvider;
use evalfarm_model::result::{ErrorKind, Usage};
use evalfarm_model::spec::Agent;
use evalfarm_model::trace::{Ending, Event};
use evalfarm_sim::{expected_answer, question};
use serde_json::{Value, json};

use crate::mock::{Mock, status};
use crate::rig::Rig;
use crate::wires::{Wire, provider, with_params};

/// The second request, after a tool has given this result.
async fn after_result(wire: Wire, model: &str, result: Value) -> Value {
    let server = Mock::mcp_on("tools/call", move |seen| seen.reply(result.clone())).await;
    let mock = provider([wire.acts(), wire.says("")]).await;
    let agent = Agent {
        model: model.into(),
        ..wire.agent(&mock.url)
    };
    Rig::new()
        .await
        .run(&agent, &[&server.server()], "Go")
        .await
        .answered();
    mock.seen("POST").remove(1).body
}

#[tokio::test]
async fn the_scripted_model_answers_and_judges() {
    let rig = Rig::new().await;
    let brief =
        json!({"checks": [{"id": 1, "criterion": "Says \"hi\""}], "answer": "Hi"}).to_string();
    for wire in Wire::ALL {
        let agent = wire.agent(&rig.sim.url());
        assert_eq!(
            rig.run(&agent, &[&rig.library()], &question(17))
                .await
                .answered()
                .answer,
            expected_answer(17)
        );
        let judge = rig.model(&agent).unwrap();
        let reply = rig
            .runtime
            .ask(&judge, "Grade.", &brief, &json!({}), &mut Recorder::new())
            .await
            .unwrap();
        assert!(reply.contains("\"pass\":true"), "{reply}");
    }
    assert_eq!(rig.sim.stats().rejected, 0);
}

#[tokio::test]
async fn odd_tools_are_accepted_and_called_in_parallel() {
    let schema = json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "additionalProperties": false,
        "properties": {"tags": {"type": "array"}, "filter": {"type": "object"}},
    });
    let listed = json!({"tools": [{"name": "files.read/v2", "inputSchema": schema}]});
    let (rig, server) = (
        Rig::new().await,
        Mock::mcp_on("tools/list", move |seen| seen.reply(listed.clone())).await,
    );
    for wire in Wire::ALL {
        let script = "CALL files_read_v2\nAND files_read_v2 {\"tags\":[]}\nCALL files_read_v2 [1]";
        let job = rig
            .run(&wire.agent(&rig.sim.url()), &[&server.server()], script)
            .await;
        let transcript = job.answered();
        assert!(
            transcript.answer.starts_with("done\ndone\n")
                && transcript.answer.contains("must be a JSON object")
        );
        assert_eq!(
            (
                transcript.tool_calls[0].tool.as_str(),
                job.session().repairs.len()
            ),
            ("files.read/v2", 4)
        );
    }
}

#[tokio::test]
async fn a_turn_goes_back_whole_and_usage_means_the_same() {
    let (rig, server) = (Rig::new().await, Mock::mcp(|_| None).await);
    for wire in Wire::ALL {
        let mock = provider([wire.acts(), wire.says("Done")]).await;
        let job = rig
            .run(&wire.agent(&mock.url), &[&server.server()], "Go")
            .await;
        assert_eq!(
            (
                job.answered().answer,
                job.answered().tool_calls[0].arguments.get()
            ),
            ("Done", "{}")
        );
        let usage = Usage {
            input: 100,
            cached_input: 60,
            cache_write: 0,
            output: 30,
            reasoning: 20,
        };
        assert!(
            matches!(&job.events[2], Event::ModelCall(call) if call.usage == Some(usage)),
            "{job:?}"
        );

        let (request, turn) = (mock.seen("POST").remove(1).body, wire.acting_turn());
        let expected = match wire {
            Wire::Chat => json!([turn]),
            Wire::Responses => turn,
            Wire::Messages => json!([{"role": "assistant", "content": turn}]),
            Wire::Gemini => json!([{"role": "model", "parts": turn}]),
        };
        let [_, replayed @ .., _] = wire.history(&request) else {
            panic!("no turn in {request}")
        };
        assert_eq!(Value::from(replayed).to_string(), expected.to_string());
    }
}

#[tokio::test]
async fn refusal_truncation_and_overflow_are_endings() {
    let rig = Rig::new().await;
    for wire in Wire::ALL {
        let overflow = match wire {
            Wire::Chat | Wire::Responses => json!({"code": "context_length_exceeded"}),
            Wire::Messages => json!({"message": "prompt is too long: 9 tokens > 8 maximum"}),
            Wire::Gemini => {
                json!({"message": "The input token count (9) exceeds the maximum number of tokens allowed"})
            }
        };
        let replies = wire
            .endings()
            .into_iter()
            .map(|(reply, ending)| (status(200, reply), ending));
        for (reply, ending) in replies.chain([(
            status(400, json!({"error": overflow})),
            Ending::ContextOverflow,
        )]) {
            let mock = Mock::replies([reply]).await;
            assert!(
                rig.run(&wire.agent(&mock.url), &[], "Go")
                    .await
                    .ended(ending)
                    .tool_calls
                    .is_empty()
            );
        }
    }
}

#[tokio::test]
async fn images_and_error_flags_take_the_form_of_responses_and_gemini() {
    let image = json!({"type": "image", "data": "YWJj", "mimeType": "image/png"});
    let last = async |wire: Wire, model| {
        let request = after_result(wire, model, json!({"content": [image], "isError": true})).await;
        wire.history(&request).last().unwrap().clone()
    };
    let output = json!([
        {"type": "input_text", "text": "Error: [image/png]"},
        {"type": "input_image", "image_url": "data:image/png;base64,YWJj", "detail": "auto"},
    ]);
    let expected = json!({"type": "function_call_output", "call_id": "c", "output": output});
    assert_eq!(last(Wire::Responses, "m").await, expected);

    let shown = json!({"inlineData": {"mimeType": "image/png", "data": "YWJj"}});
    let mut response = json!({"functionResponse": {"name": "act", "id": "c", "response": {"error": "[image/png]"}}});
    assert_eq!(
        last(Wire::Gemini, "gemini-2.5-flash").await["parts"],
        json!([response, shown])
    );
    response["functionResponse"]["parts"] = json!([shown]);
    assert_eq!(
        last(Wire::Gemini, "gemini-3.5-flash").await["parts"],
        json!([response])
    );
}

#[tokio::test]
async fn structured_content_reaches_the_model_once() {
    let result = |text| json!({"content": [{"type": "text", "text": text}], "structuredContent": {"title": "Dune"}});
    for wire in Wire::ALL {
        for text in ["Found one.", "Found Dune.", "{\"title\": \"Dune\"}"] {
            assert_eq!(
                after_result(wire, "m", result(text))
                    .await
                    .to_string()
                    .matches("Dune")
                    .count(),
                1
            );
        }
    }
    let request = after_result(Wire::Gemini, "m", result("{\"title\": \"Dune\"}")).await;
    assert_eq!(
        request["contents"][2]["parts"][0]["functionResponse"]["response"],
        json!({"output": {"title": "Dune"}})
    );
}

#[tokio::test]
async fn settings_written_for_chat_are_moved_to_their_place() {
    let sent = async |wire: Wire, params| {
        let mock = provider([wire.says("")]).await;
        let agent = Agent {
            temperature: Some(0.5),
            max_tokens: Some(99),
            ..wire.agent(&mock.url)
        };
        Rig::new()
            .await
            .run(&with_params(agent, params), &[], "Go")
            .await
            .answered();
        mock.seen("POST").remove(0)
    };
    let format = json!({"type": "json_schema", "json_schema": {"name": "n", "schema": {}}});
    let params = json!({"reasoning_effort": "low", "verbosity": "high", "response_format": format});
    let expected = json!({
        "model": "scripted-careful", "temperature": 0.5, "max_output_tokens": 99, "truncation": "disabled",
        "reasoning": {"effort": "low"},
        "text": {"verbosity": "high", "format": {"type": "json_schema", "name": "n", "schema": {}}},
        "store": false, "include": ["reasoning.encrypted_content"], "input": [{"role": "user", "content": "Go"}],
    });
    assert_eq!(sent(Wire::Responses, params).await.body, expected);

    let seen = sent(
        Wire::Gemini,
        json!({"stop": "x", "top_p": 1, "generationConfig": {"topP": 0.1}}),
    )
    .await;
    let config =
        json!({"topP": 0.1, "temperature": 0.5, "maxOutputTokens": 99, "stopSequences": ["x"]});
    assert_eq!(
        seen.body,
        json!({"generationConfig": config, "contents": [{"role": "user", "parts": [{"text": "Go"}]}]})
    );
    assert_eq!(seen.path, "/v1beta/models/scripted-careful:generateContent");
}

#[tokio::test]
async fn a_failed_response_is_read_by_its_code() {
    let failed = |code| json!({"status": "failed", "output": [], "error": {"code": code, "message": "It failed"}});
    let mock = provider(["rate_limit_exceeded", "server_error", "invalid_image"].map(failed)).await;
    let rig = Rig::new().await;
    rig.run(&Wire::Responses.agent(&mock.url), &[], "Go")
        .await
        .errored(FromProvider, ErrorKind::Rejected, "It failed");
    let throttled: Vec<_> = rig
        .ledger
        .settled
        .lock()
        .unwrap()
        .iter()
        .map(|(_, seen)| seen.throttled)
        .collect();
    assert_eq!(throttled, [true, false, false]);
}

#[tokio::test]
async fn gemini_is_waited_for_unless_the_days_quota_is_spent() {
    let exhausted = |quota| {
        let details = json!([
            {"@type": "type.googleapis.com/google.rpc.QuotaFailure", "violations": [{"quotaId": quota}]},
            {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "0.002s"},
        ]);
        status(
            429,
            json!({"error": {"code": 429, "status": "RESOURCE_EXHAUSTED", "details": details}}),
        )
        .into_response()
    };
    let mock =
        Mock::replies(["RequestsPerMinutePerProject", "RequestsPerDayPerProject"].map(exhausted))
            .await;
    let rig = Rig::new().await;
    let job = rig.run(&Wire::Gemini.agent(&mock.url), &[], "Go").await;
    job.errored(FromProvider, ErrorKind::Credit, "day's quota");
    assert_eq!(job.kinds(), ["prompt", "retry", "retry"]);
    assert_eq!(
        rig.ledger.settled.lock().unwrap()[0]
            .1
            .retry_after
            .unwrap()
            .as_millis(),
        2
    );
}

#[tokio::test]
async fn a_system_prompt_in_params_is_kept_before_the_agents() {
    for (wire, params) in [
        (Wire::Responses, json!({"instructions": "First"})),
        (
            Wire::Messages,
            json!({"system": [{"type": "text", "text": "First"}]}),
        ),
        (
            Wire::Gemini,
            json!({"system_instruction": {"parts": {"text": "First"}}}),
        ),
    ] {
        let mock = provider([wire.says("")]).await;
        let agent = Agent {
            system: Some("Second".into()),
            ..wire.agent(&mock.url)
        };
        Rig::new()
            .await
            .run(&with_params(agent, params), &[], "Go")
            .await
            .answered();
        let sent = mock.seen("POST")[0].body.to_string();
        assert!(
            sent.find("First").unwrap() < sent.find("Second").unwrap(),
            "{sent}"
        );
    }
}
