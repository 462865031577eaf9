//! What is read from a reply: the answer, the model that gave it, and what it cost.

use axum::body::{Body, Bytes};
use axum::response::IntoResponse;
use evalfarm_agent::Recorder;
use evalfarm_model::spec::Agent;
use evalfarm_model::trace::{Ending, Event, ModelCall, Retry};
use serde_json::{Value, json};

use super::{anthropic, ask, error, openai};
use crate::mock::{Mock, chat, chat_says, claude, status};
use crate::rig::{Job, Rig, SECRET};
use crate::wires::{Wire, provider, with_params};

fn last_call(job: &Job) -> &ModelCall {
    let mut calls = job.events.iter().filter_map(|event| {
        if let Event::ModelCall(call) = event {
            Some(call)
        } else {
            None
        }
    });
    calls.next_back().unwrap()
}

pub fn retries(job: &Job) -> Vec<&Retry> {
    job.events
        .iter()
        .filter_map(|event| {
            if let Event::Retry(retry) = event {
                Some(retry)
            } else {
                None
            }
        })
        .collect()
}

#[tokio::test]
async fn inline_reasoning_is_traced_and_is_no_part_of_an_answer_or_a_verdict() {
    let rig = Rig::new().await;
    for wire in Wire::ALL {
        let replies = [
            "<think>Perhaps Paris? No.</think>Lyon",
            "Perhaps {\"pass\":true}?</think>{}",
        ];
        let mock = provider(replies.map(|text| wire.says(text))).await;
        let agent = wire.agent(&mock.url);
        let job = rig.run(&agent, &[], "Go").await;
        assert_eq!(job.answered().answer, "Lyon");
        assert_eq!(
            last_call(&job).reasoning.as_deref(),
            Some("Perhaps Paris? No.")
        );
        let judge = rig.model(&agent).unwrap();
        assert_eq!(
            rig.runtime
                .ask(&judge, "Grade.", "?", &json!({}), &mut Recorder::new())
                .await
                .unwrap(),
            "{}"
        );
    }
}

#[tokio::test]
async fn the_trace_names_the_model_that_answered() {
    let rig = Rig::new().await;
    for wire in Wire::ALL {
        let mut reply = wire.says("Hi");
        reply[if wire == Wire::Gemini {
            "modelVersion"
        } else {
            "model"
        }] = "other-2027".into();
        let job = rig
            .run(&wire.agent(&provider([reply]).await.url), &[], "Go")
            .await;
        assert_eq!(last_call(&job).model.as_deref(), Some("other-2027"));
    }
}

#[tokio::test]
async fn a_turn_goes_back_as_it_was_written_and_is_masked_in_the_trace() {
    let rig = Rig::new().await;
    let in_json = SECRET.escape_default().to_string();
    for wire in Wire::ALL {
        // As the call's id, as the tool's name, and in the reasoning state.
        let turn = wire.acts().to_string().replace("c2ln", &in_json);
        let turn = turn
            .replace(":\"c\"", &format!(":\"{in_json}\""))
            .replace("\"act\"", &format!("\"{in_json}\""));
        let mock = provider([turn.parse().unwrap(), wire.says(SECRET)]).await;
        rig.run(&wire.agent(&mock.url), &[], "Go")
            .await
            .assert_redacted();
        let request = mock.seen("POST").remove(1).body;
        let [_, replayed @ .., result] = wire.history(&request) else {
            panic!("no turn in {request}")
        };
        let replayed = Value::from(replayed).to_string();
        assert!(
            replayed.contains("planted") && !replayed.contains("[secret]"),
            "{replayed}"
        );
        assert!(
            result.to_string().contains(&format!("id\":\"{in_json}\"")),
            "{result}"
        );
    }
}

#[tokio::test]
async fn an_empty_or_aborted_reply_is_an_outage_and_is_paid_for() {
    let rig = Rig::new().await;
    let partial = json!({"role": "assistant", "content": "Par"});
    let zeros = json!({"prompt_tokens": 0, "completion_tokens": 0});
    for (wire, reply, input_tokens) in [
        (
            Wire::Chat,
            json!({"choices": [{"message": {"content": null}, "finish_reason": null}]}),
            None,
        ),
        (
            Wire::Chat,
            json!({"choices": [{"message": {"content": ""}, "finish_reason": "stop"}], "usage": zeros}),
            None,
        ),
        (
            Wire::Chat,
            Wire::Chat.reply("abort", partial.clone()),
            Some(100),
        ),
        (
            Wire::Chat,
            Wire::Chat.reply("insufficient_system_resource", partial),
            Some(100),
        ),
        (Wire::Responses, json!({"output": []}), None),
        (
            Wire::Messages,
            json!({"content": [], "stop_reason": null}),
            None,
        ),
        (Wire::Gemini, json!({"candidates": [{}]}), None),
        (
            Wire::Gemini,
            Wire::Gemini.reply("OTHER", json!([{"text": "Par"}])),
            Some(100),
        ),
    ] {
        let mock = provider([reply.clone(), wire.says("Paris")]).await;
        let job = rig.run(&wire.agent(&mock.url), &[], "Go").await;
        assert_eq!(job.answered().answer, "Paris", "{reply}");
        let retry = retries(&job)[0];
        assert_eq!(
            retry.usage.map(|usage| usage.input),
            input_tokens,
            "{reply}"
        );
        assert_eq!(retry.is_cost_unknown, input_tokens.is_none(), "{reply}");
    }
}

#[tokio::test]
async fn a_request_that_broke_after_it_was_sent_has_an_unknown_cost() {
    let broken = Body::from_stream(futures::stream::iter([Err::<Bytes, _>(
        std::io::Error::other("cut"),
    )]));
    let replies = [
        broken.into_response(),
        error(504, Value::Null),
        error(529, Value::Null),
        chat_says("Hi"),
    ];
    let (job, _) = ask(&Rig::new().await, openai, replies).await;
    assert_eq!(
        retries(&job)
            .iter()
            .map(|retry| retry.is_cost_unknown)
            .collect::<Vec<_>>(),
        [true, true, false]
    );
}

#[tokio::test]
async fn a_reply_that_reached_a_limit_is_truncated_and_not_sent_again() {
    let rig = Rig::new().await;
    let mock = provider([Wire::Gemini.reply("CONTINUATION", json!([{"text": "And so"}]))]).await;
    let job = rig.run(&Wire::Gemini.agent(&mock.url), &[], "Go").await;
    job.ended(Ending::Truncated);
    assert_eq!(last_call(&job).usage.unwrap().output, 30);

    let mock = provider([Wire::Responses.says("And so")]).await;
    rig.run(
        &Agent {
            max_tokens: Some(30),
            ..Wire::Responses.agent(&mock.url)
        },
        &[],
        "Go",
    )
    .await
    .ended(Ending::Truncated);
}

#[tokio::test]
async fn a_malformed_call_costs_a_turn_and_a_failed_call_on_every_provider() {
    let rig = Rig::new().await;
    let server = Mock::mcp(|_| None).await;
    let handed_over = json!({"role": "assistant", "tool_calls": [{"id": "c", "function": {"name": "act", "arguments": "{"}}]});
    let groq = json!({"code": "tool_use_failed", "message": "Failed", "failed_generation": "<function=act{}"});
    let gemini = json!({"finishReason": "MALFORMED_FUNCTION_CALL", "finishMessage": "print(default_api.act("});
    let relayed = json!({"finish_reason": "error", "native_finish_reason": "MALFORMED_FUNCTION_CALL", "message": {}});
    let unnamed = "unreadable_call";
    for (wire, reply, tool) in [
        (Wire::Chat, chat("tool_calls", handed_over), "act"),
        (
            Wire::Chat,
            error(500, json!({"message": "error parsing tool call: raw='{'"})),
            unnamed,
        ),
        (Wire::Chat, error(400, groq), "act"),
        (
            Wire::Chat,
            chat("tool_calls", json!({"content": null})),
            unnamed,
        ),
        (
            Wire::Chat,
            status(200, json!({"choices": [relayed]})),
            unnamed,
        ),
        (
            Wire::Responses,
            error(
                500,
                json!({"message": "Failed to parse tool call arguments as JSON"}),
            ),
            unnamed,
        ),
        (
            Wire::Messages,
            claude("schema_enforcement_failed", json!([])),
            unnamed,
        ),
        (
            Wire::Gemini,
            status(200, json!({"candidates": [gemini]})),
            "act",
        ),
    ] {
        let mock = Mock::replies([reply, status(200, wire.says("Sorry"))]).await;
        let job = rig
            .run(&wire.agent(&mock.url), &[&server.server()], "Go")
            .await;
        assert_eq!(
            job.kinds(),
            [
                "session",
                "prompt",
                "model_call",
                "tool_call",
                "model_call",
                "end"
            ]
        );
        let call = job.answered().tool_calls[0];
        assert!(call.is_error && call.tool == tool, "{call:?}");
        let told = wire
            .history(&mock.seen("POST")[1].body)
            .last()
            .unwrap()
            .to_string();
        assert!(
            told.contains("Error: ") && !told.contains("withheld"),
            "{told}"
        );
    }
    assert!(server.seen("tools/call").is_empty());
}

#[tokio::test]
async fn claude_has_room_to_think_up_to_the_models_most() {
    let rig = Rig::new().await;
    let limits = |bodies: Vec<Value>| {
        bodies
            .iter()
            .map(|body| body["max_tokens"].as_u64().unwrap())
            .collect::<Vec<_>>()
    };
    let answer = || claude("end_turn", json!([{"type": "text", "text": "{}"}]));
    let budget = |url: &str| {
        with_params(
            anthropic(url),
            json!({"thinking": {"type": "enabled", "budget_tokens": 20_000}}),
        )
    };
    assert_eq!(limits(ask(&rig, budget, [answer()]).await.1), [36_000]);

    let too_long = || {
        error(
            400,
            json!({"message": "input length and `max_tokens` exceed context limit"}),
        )
    };
    let (job, bodies) = ask(&rig, anthropic, [too_long(), answer()]).await;
    assert_eq!(
        (job.answered().answer, limits(bodies)),
        ("{}", vec![16_000, 8192])
    );
    ask(&rig, anthropic, (0..5).map(|_| too_long()))
        .await
        .0
        .ended(Ending::ContextOverflow);

    let most = error(
        400,
        json!({"message": "max_tokens: 16000 > 4096, which is the maximum allowed"}),
    );
    let mock = Mock::replies([most, answer(), answer()]).await;
    let judge = rig.model(&anthropic(&mock.url)).unwrap();
    for _ in 0..2 {
        rig.runtime
            .ask(&judge, "Grade.", "?", &json!({}), &mut Recorder::new())
            .await
            .unwrap();
    }
    assert_eq!(
        limits(
            mock.seen("POST")
                .into_iter()
                .map(|seen| seen.body)
                .collect()
        ),
        [16_000, 4096, 4096]
    );
}
