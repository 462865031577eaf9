//! What goes to providers, and what is made of their replies.

mod refusals;
mod replies;

use std::time::Duration;

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use evalfarm_agent::Limits;
use evalfarm_model::result::ErrorKind;
use evalfarm_model::result::ErrorSource::Provider as FromProvider;
use evalfarm_model::spec::Agent;
use evalfarm_model::spec::Provider::{Anthropic, Local, Openai};
use evalfarm_model::trace::Event;
use serde_json::{Value, json};

use crate::mock::{Mock, chat, chat_says, claude, closed_port, endless, stalled, status};
use crate::rig::{Job, Rig, SECRET, agent_at, quick};
use crate::wires::{Wire, with_params};

fn error(code: u16, error: Value) -> Response {
    status(code, json!({"error": error}))
}

/// Runs a job without servers, and returns it with the bodies of its requests.
async fn ask(
    rig: &Rig,
    agent: impl Fn(&str) -> Agent,
    replies: impl IntoIterator<Item = Response>,
) -> (Job, Vec<Value>) {
    let mock = Mock::replies(replies).await;
    let job = rig.run(&agent(&mock.url), &[], "Hello").await;
    (
        job,
        mock.seen("POST")
            .into_iter()
            .map(|seen| seen.body)
            .collect(),
    )
}

fn openai(url: &str) -> Agent {
    agent_at(url, Openai)
}

fn anthropic(url: &str) -> Agent {
    agent_at(url, Anthropic)
}

#[tokio::test]
async fn only_the_settings_given_are_sent() {
    let rig = Rig::new().await;
    let (model, hello) = (
        evalfarm_sim::CAREFUL,
        json!({"role": "user", "content": "Hello"}),
    );
    assert_eq!(
        ask(&rig, openai, [chat_says("")]).await.1,
        [json!({"model": model, "messages": [hello]})]
    );
    let bodies = ask(&rig, anthropic, [claude("end_turn", json!([]))])
        .await
        .1;
    assert_eq!(
        bodies,
        [json!({"model": model, "max_tokens": 16_000, "messages": [hello]})]
    );

    for (provider, cap) in [(Openai, "max_completion_tokens"), (Local, "max_tokens")] {
        let params = json!({"seed": 3, "parallel_tool_calls": false})
            .as_object()
            .unwrap()
            .clone();
        let base = Agent {
            system: Some("S".into()),
            temperature: Some(0.0),
            max_tokens: Some(9),
            params,
            ..openai("")
        };
        let agent = |url: &str| Agent {
            provider,
            base_url: Some(url.into()),
            ..base.clone()
        };
        let messages = json!([{"role": "system", "content": "S"}, hello]);
        let expected =
            json!({"model": model, cap: 9, "temperature": 0.0, "seed": 3, "messages": messages});
        assert_eq!(ask(&rig, agent, [chat_says("")]).await.1, [expected]);
    }

    for name in ["stream", "model"] {
        let (job, _) = ask(
            &rig,
            |url| with_params(openai(url), json!({name: "other"})),
            [],
        )
        .await;
        job.errored(FromProvider, ErrorKind::Setup, &format!("sets `{name}`"));
    }
}

#[tokio::test]
async fn reasoning_state_goes_back_unchanged() {
    let rig = Rig::new().await;
    let content = json!([
        {"type": "thinking", "thinking": "", "signature": "c2ln"},
        {"type": "redacted_thinking", "data": "b3BhcXVl"},
        {"type": "tool_use", "id": "t1", "name": "f", "input": {"z": 1, "a": 2}},
    ]);
    let paused = json!([{"type": "text", "text": "Still at it"}]);
    let replies = [
        claude("tool_use", content.clone()),
        claude("pause_turn", paused.clone()),
        claude("end_turn", json!([])),
    ];
    let (job, bodies) = ask(&rig, anthropic, replies).await;
    assert_eq!(
        job.answered().tool_calls[0].arguments.get(),
        r#"{"z":1,"a":2}"#
    );
    assert_eq!(
        bodies[2]["messages"][1],
        json!({"role": "assistant", "content": content})
    );
    assert_eq!(
        bodies[2]["messages"].as_array().unwrap()[3..],
        [json!({"role": "assistant", "content": paused})]
    );
    assert!(job.lines().iter().all(|line| !line.contains('\n')));

    let signed = json!({"google": {"thought_signature": "c2ln"}});
    let call =
        json!({"id": "c1", "function": {"name": "f", "arguments": "{ }"}, "extra_content": signed});
    let message =
        json!({"role": "assistant", "reasoning_details": [{"data": "x"}], "tool_calls": [call]});
    assert_eq!(
        ask(&rig, openai, [chat("stop", message.clone()), chat_says("")])
            .await
            .1[1]["messages"][1],
        message
    );
}

#[tokio::test]
async fn backoff_may_outlast_the_timeout() {
    let rig = Rig::new().await;
    let throttled = (
        [("retry-after-ms", "400")],
        error(429, json!({"code": "slow_down"})),
    )
        .into_response();
    let replies = [
        throttled,
        error(200, json!({"code": 502})),
        chat("error", json!({})),
        chat_says("At last"),
    ];
    let (job, bodies) = ask(
        &rig,
        |url| Agent {
            timeout_ms: 390,
            ..openai(url)
        },
        replies,
    )
    .await;
    assert_eq!(job.answered().answer, "At last");
    assert_eq!(
        job.kinds(),
        ["prompt", "retry", "retry", "retry", "model_call", "end"]
    );
    assert!(
        matches!(&job.events[4], Event::ModelCall(call) if call.waited_ms >= 400.0 && call.usage.is_none())
    );
    assert!(bodies.iter().all(|body| *body == bodies[0]));

    let settled = rig.ledger.settled.lock().unwrap();
    let flags: Vec<_> = settled
        .iter()
        .map(|(_, seen)| (seen.throttled, seen.failed))
        .collect();
    assert_eq!(
        flags,
        [(true, false), (false, true), (false, true), (false, false)]
    );
    assert_eq!(settled[0].1.retry_after, Some(Duration::from_millis(400)));
}

#[tokio::test]
async fn final_errors_are_not_retried_and_say_what_to_do() {
    let rig = Rig::with_limits(Limits {
        model_reply_bytes: 1 << 16,
        ..quick()
    })
    .await;
    let no_credit = json!({"type": "insufficient_quota", "code": "credit_balance_exhausted"});
    for (reply, kind, words) in [
        (error(429, no_credit), ErrorKind::Credit, "Add credit"),
        (
            error(200, json!({"code": 402, "message": "Pay up"})),
            ErrorKind::Credit,
            "Pay up",
        ),
        (
            error(
                400,
                json!({"param": "temperature", "message": "Only 1 works"}),
            ),
            ErrorKind::Setup,
            "Only 1 works",
        ),
        (
            error(422, json!("Odd prompt")),
            ErrorKind::Rejected,
            "Odd prompt",
        ),
        (
            ([("x-should-retry", "false")], error(503, Value::Null)).into_response(),
            ErrorKind::Transient,
            "503",
        ),
        (
            ([("retry-after", "86400")], error(429, Value::Null)).into_response(),
            ErrorKind::Transient,
            "429",
        ),
        (
            endless().into_response(),
            ErrorKind::Rejected,
            "over 0.0625 MiB",
        ),
    ] {
        let (job, bodies) = ask(&rig, openai, [reply]).await;
        job.errored(FromProvider, kind, words);
        assert_eq!(bodies.len(), 1);
    }
    // A control request follows these.
    for (code, kind, words) in [
        (401, ErrorKind::Credentials, "set its `api_key_env`"),
        (404, ErrorKind::Setup, "scripted-careful"),
    ] {
        let (job, bodies) = ask(&rig, openai, [(); 2].map(|()| error(code, Value::Null))).await;
        job.errored(FromProvider, kind, words);
        assert_eq!(bodies.len(), 2);
    }
}

#[tokio::test]
async fn retries_come_to_an_end() {
    let rig = Rig::new().await;
    let (job, bodies) = ask(
        &rig,
        anthropic,
        (0..8).map(|_| error(529, json!({"message": "Busy"}))),
    )
    .await;
    job.errored(FromProvider, ErrorKind::Transient, "HTTP 529 (Busy)");
    assert_eq!(bodies.len(), 8);

    let (job, _) = ask(&rig, openai, (0..2).map(|_| "<html>".into_response())).await;
    job.errored(
        FromProvider,
        ErrorKind::Transient,
        "not a reply of this provider's API",
    );

    let (url, _socket) = closed_port();
    rig.run(&openai(&url), &[], "Hello").await.errored(
        FromProvider,
        ErrorKind::Unreachable,
        "`base_url`",
    );
}

#[tokio::test]
async fn a_silent_provider_is_not_the_agents_fault() {
    let rig = Rig::with_limits(Limits {
        provider_silence: Duration::from_millis(1),
        ..quick()
    })
    .await;
    let (job, _) = ask(
        &rig,
        |url| Agent {
            timeout_ms: 100,
            ..openai(url)
        },
        [stalled(), stalled()],
    )
    .await;
    job.errored(FromProvider, ErrorKind::Transient, "no reply");
}

#[tokio::test]
async fn redirects_stay_within_the_origin() {
    let rig = Rig::new().await;
    let to = |place: &str| {
        (
            StatusCode::TEMPORARY_REDIRECT,
            [("location", place.to_owned())],
        )
            .into_response()
    };
    let moved = Mock::replies([to("/v2/chat"), chat_says("Here")]).await;
    assert_eq!(
        rig.run(&openai(&moved.url), &[], "Hello")
            .await
            .answered()
            .answer,
        "Here"
    );
    assert_eq!(moved.seen("POST")[1].path, "/v2/chat");

    let other = Mock::replies([]).await;
    ask(&rig, openai, [to(&other.url)]).await.0.errored(
        FromProvider,
        ErrorKind::Setup,
        "another origin",
    );
    assert!(other.seen("POST").is_empty());
}

#[tokio::test]
async fn a_key_that_the_provider_echoes_is_redacted() {
    let rig = Rig::new().await;
    let agent = |url: &str| Agent {
        api_key_env: Some("OWN_KEY".into()),
        ..openai(url)
    };
    let bad_key = || error(401, json!({"message": format!("Bad key {SECRET}")}));
    let echoes = [status(500, json!({"detail": SECRET})), bad_key(), bad_key()];
    let (job, _) = ask(&rig, agent, echoes).await;
    job.errored(FromProvider, ErrorKind::Credentials, "OWN_KEY");
    job.assert_redacted();

    let call = json!({"id": "c", "function": {"name": "f", "arguments": json!({"key": SECRET}).to_string()}});
    let replies = [
        chat(
            "tool_calls",
            json!({"role": "assistant", "tool_calls": [call]}),
        ),
        chat_says(SECRET),
    ];
    ask(&rig, agent, replies).await.0.assert_redacted();
}

#[tokio::test]
async fn attachments_take_each_apis_form() {
    let mut rig = Rig::new().await;
    rig.attachments = crate::sdk_types::attachments();
    let [text, prompt] =
        ["Attached file c:\nabc", "Hello"].map(|text| json!({"type": "text", "text": text}));

    let expected = json!([
        {"type": "image_url", "image_url": {"url": "data:image/png;base64,YWJj"}},
        {"type": "image_url", "image_url": {"url": "https://files.test/x"}},
        {"type": "file", "file": {"filename": "b.pdf", "file_data": "data:application/pdf;base64,YWJj"}},
        text,
        prompt,
    ]);
    assert_eq!(
        ask(&rig, openai, [chat_says("")]).await.1[0]["messages"][0]["content"],
        expected
    );
    let expected = json!([
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "YWJj"}},
        {"type": "image", "source": {"type": "url", "url": "https://files.test/x"}},
        {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": "YWJj"}},
        text,
        prompt,
    ]);
    assert_eq!(
        ask(&rig, anthropic, [claude("end_turn", json!([]))])
            .await
            .1[0]["messages"][0]["content"],
        expected
    );

    let expected = json!([
        {"inlineData": {"mimeType": "image/png", "data": "YWJj"}},
        {"fileData": {"mimeType": "image/gif", "fileUri": "https://files.test/x"}},
        {"inlineData": {"mimeType": "application/pdf", "data": "YWJj"}},
        {"text": "Attached file c:\nabc"},
        {"text": "Hello"},
    ]);
    let bodies = ask(
        &rig,
        |url| Wire::Gemini.agent(url),
        [status(200, Wire::Gemini.says(""))],
    )
    .await
    .1;
    assert_eq!(bodies[0]["contents"][0]["parts"], expected);

    rig.attachments[1].0.media_type = "application/pdf".into();
    ask(&rig, openai, [])
        .await
        .0
        .errored(FromProvider, ErrorKind::Rejected, "`far`");
}
