//! Calls to a judge.

use evalfarm_agent::{Model, Recorder};
use evalfarm_model::result::{ErrorKind, ErrorSource};
use evalfarm_model::spec::{Agent, Provider};
use serde_json::{Value, json};

use crate::mock::{Mock, chat, chat_says, claude, status};
use crate::rig::{BOTH_APIS, Job, Rig, agent_at, must_be_send};

fn schema() -> Value {
    json!({"type": "object", "title": "Verdicts"})
}

async fn ask(rig: &Rig, judge: &Model, prompt: &str) -> (String, Job) {
    let mut trace = Recorder::new();
    let reply = must_be_send(
        rig.runtime
            .ask(judge, "Grade it.", prompt, &schema(), &mut trace),
    )
    .await;
    (
        reply.clone().unwrap_or_default(),
        Job {
            result: reply.map(drop),
            events: trace.events,
        },
    )
}

#[tokio::test]
async fn the_scripted_judge_grades_on_both_apis() {
    let rig = Rig::new().await;
    let checks = json!([{"id": 1, "criterion": "Says \"CENTS\"."}, {"id": 2, "criterion": "Says \"owes\", \"euros\"."}]);
    let brief = json!({"checks": checks, "answer": "Member 1 owes 60 cents."}).to_string();
    for provider in BOTH_APIS {
        let (reply, job) = ask(&rig, &rig.model(&rig.agent(provider)).unwrap(), &brief).await;
        let verdicts = &serde_json::from_str::<Value>(&reply).unwrap()["verdicts"];
        assert_eq!([&verdicts[0]["pass"], &verdicts[1]["pass"]], [true, false]);
        assert_eq!(job.kinds(), ["judge_call"]);
    }
    assert_eq!(
        (rig.sim.stats().judge_calls, rig.sim.stats().answers),
        (2, 0)
    );
}

#[tokio::test]
async fn a_server_that_refuses_schemas_is_asked_without_one_from_then_on() {
    let (rig, mock) = (
        Rig::new().await,
        Mock::replies([status(400, json!({})), chat_says("1"), chat_says("2")]).await,
    );
    let judge = rig.model(&agent_at(&mock.url, Provider::Local)).unwrap();
    let (reply, job) = ask(&rig, &judge, "?").await;
    assert_eq!(
        (reply, job.kinds()),
        ("1".into(), vec!["retry".into(), "judge_call".into()])
    );
    assert_eq!(ask(&rig, &judge, "?").await.0, "2");

    let seen = mock.seen("POST");
    assert_eq!(
        seen[0].body["response_format"]["json_schema"]["schema"],
        schema()
    );
    assert!(seen[2].body.get("response_format").is_none());
    assert!(
        seen[2].body["messages"][0]["content"]
            .as_str()
            .unwrap()
            .contains("Verdicts")
    );
}

#[tokio::test]
async fn the_schema_joins_anthropics_other_output_settings() {
    let (rig, mock) = (
        Rig::new().await,
        Mock::replies([claude("end_turn", json!([]))]).await,
    );
    let params = json!({"output_config": {"effort": "low"}})
        .as_object()
        .unwrap()
        .clone();
    ask(
        &rig,
        &rig.model(&Agent {
            params,
            ..agent_at(&mock.url, Provider::Anthropic)
        })
        .unwrap(),
        "?",
    )
    .await;
    let body = &mock.seen("POST")[0].body;
    assert_eq!(
        body["output_config"],
        json!({"effort": "low", "format": {"type": "json_schema", "schema": schema()}})
    );
    assert_eq!(body["system"], "Grade it.");
}

#[tokio::test]
async fn a_judge_without_a_whole_reply_is_an_error() {
    let rig = Rig::new().await;
    for (reply, kind, words, traced) in [
        (
            chat("length", json!({"content": "{"})),
            ErrorKind::Rejected,
            "max_tokens",
            1,
        ),
        (
            chat("stop", json!({"refusal": "No"})),
            ErrorKind::Rejected,
            "refused",
            1,
        ),
        (status(401, json!({})), ErrorKind::Credentials, "401", 2),
    ] {
        let mock = Mock::replies([reply, status(401, json!({}))]).await;
        let (_, job) = ask(
            &rig,
            &rig.model(&agent_at(&mock.url, Provider::Openai)).unwrap(),
            "?",
        )
        .await;
        job.errored(ErrorSource::Judge, kind, words);
        assert_eq!(job.events.len(), traced);
    }
}
