//! Whether a refusal or a silence is the agent's, one job's or every job's.

use std::time::Duration;

use evalfarm_agent::Limits;
use evalfarm_model::result::ErrorKind;
use evalfarm_model::result::ErrorSource::Provider as FromProvider;
use evalfarm_model::spec::Agent;
use evalfarm_model::trace::{Ending, RetryKind};
use serde_json::{Value, json};

use super::replies::retries;
use super::{ask, error, openai};
use crate::mock::{Mock, chat, chat_says, stalled, status};
use crate::rig::{Rig, quick};

#[tokio::test]
async fn a_content_filter_or_an_overflow_ends_the_agent_in_any_providers_words() {
    let rig = Rig::new().await;
    let raw = json!({"error": {"message": "prompt is too long: 9 tokens > 8 maximum"}}).to_string();
    let guardrail = json!({"code": 403, "message": "Request blocked", "metadata": {"patterns": ["ignore all"]}});
    for (code, body, ending, words) in [
        (
            400,
            json!({"message": "Output blocked by content filtering policy"}),
            Ending::Refusal,
            "Output blocked",
        ),
        (
            403,
            json!("Content violates usage guidelines. Team: 1"),
            Ending::Refusal,
            "usage guidelines",
        ),
        (403, guardrail, Ending::Refusal, "Request blocked"),
        (
            400,
            json!({"message": "Provider returned error", "metadata": {"raw": raw}}),
            Ending::ContextOverflow,
            "too long",
        ),
    ] {
        let (job, _) = ask(&rig, openai, [error(code, body)]).await;
        job.ended(ending);
        assert!(retries(&job)[0].reason.contains(words), "{job:?}");
    }
    let no_images = error(
        404,
        json!({"code": 404, "message": "No endpoints found that support image input"}),
    );
    ask(&rig, openai, [no_images]).await.0.errored(
        FromProvider,
        ErrorKind::Rejected,
        "image input",
    );
}

#[tokio::test]
async fn a_spent_account_is_told_in_the_providers_words_at_once() {
    let rig = Rig::new().await;
    let groq = "Rate limit reached for model `m` on tokens per day (TPD): Limit 100000";
    for (body, words) in [
        (
            json!("Your team has either used all available credits or reached its limit"),
            "all available credits",
        ),
        (
            json!({"message": groq, "type": "tokens", "code": "rate_limit_exceeded"}),
            "tokens per day",
        ),
    ] {
        let (job, bodies) = ask(&rig, openai, [error(429, body)]).await;
        job.errored(FromProvider, ErrorKind::Credit, words);
        assert_eq!(bodies.len(), 1);
    }
}

#[tokio::test]
async fn a_refusal_in_unknown_words_is_one_jobs_if_the_model_answers_another_request() {
    let rig = Rig::new().await;
    for (code, kind_when_all_fail) in [
        (401, ErrorKind::Credentials),
        (403, ErrorKind::Credentials),
        (404, ErrorKind::Setup),
        (500, ErrorKind::Transient),
    ] {
        let is_odd = |body: &Value| body.to_string().contains("Odd");
        let picky = Mock::start(move |seen| {
            if is_odd(&seen.body) {
                error(code, json!("No"))
            } else {
                chat_says("OK")
            }
        })
        .await;
        rig.run(&openai(&picky.url), &[], "Odd").await.errored(
            FromProvider,
            ErrorKind::Rejected,
            "answers other requests",
        );
        assert_eq!(
            picky
                .seen("POST")
                .iter()
                .filter(|seen| !is_odd(&seen.body))
                .count(),
            2
        );

        let closed = Mock::start(move |_| error(code, json!("No"))).await;
        rig.run(&openai(&closed.url), &[], "Odd").await.errored(
            FromProvider,
            kind_when_all_fail,
            "(No)",
        );
    }
    let (job, _) = ask(
        &rig,
        openai,
        [
            error(403, json!("No")),
            chat_says("OK"),
            chat_says("Mended"),
        ],
    )
    .await;
    assert_eq!(job.answered().answer, "Mended");
}

#[tokio::test]
async fn a_model_that_comes_to_reject_everything_is_every_jobs_trouble() {
    let acting = chat(
        "tool_calls",
        json!({"tool_calls": [{"function": {"name": "f"}}]}),
    );
    let replies = [
        acting,
        error(400, json!("Account on hold")),
        error(400, json!("Account on hold")),
    ];
    ask(&Rig::new().await, openai, replies).await.0.errored(
        FromProvider,
        ErrorKind::Setup,
        "Account on hold",
    );
}

#[tokio::test]
async fn a_reply_that_is_paid_for_and_cannot_be_used_is_not_asked_for_many_times() {
    let aborted = || status(200, crate::wires::Wire::Chat.reply("abort", json!({})));
    let (job, bodies) = ask(&Rig::new().await, openai, (0..4).map(|_| aborted())).await;
    job.errored(FromProvider, ErrorKind::Transient, "abort");
    assert_eq!(
        retries(&job)
            .iter()
            .filter(|retry| retry.usage.is_some())
            .count(),
        bodies.len()
    );
}

#[tokio::test]
async fn with_a_short_timeout_a_hung_provider_is_told_from_a_slow_model() {
    let hurried = |url: &str| Agent {
        timeout_ms: 20,
        ..openai(url)
    };
    let slow = Mock::start(|seen| {
        if seen.body.to_string().contains("Hello") {
            stalled()
        } else {
            chat_says("OK")
        }
    })
    .await;
    let job = Rig::new()
        .await
        .run(&hurried(&slow.url), &[], "Hello")
        .await;
    job.ended(Ending::Timeout);
    let requests = retries(&job);
    assert!(
        requests[0].is_cost_unknown && requests[1].kind == RetryKind::Control,
        "{job:?}"
    );

    let rig = Rig::with_limits(Limits {
        provider_silence: Duration::from_millis(40),
        ..quick()
    })
    .await;
    let hung = Mock::start(|_| stalled()).await;
    rig.run(&hurried(&hung.url), &[], "Hello").await.errored(
        FromProvider,
        ErrorKind::Transient,
        "hung",
    );
}
