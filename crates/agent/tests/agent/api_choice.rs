//! Moving between OpenAI's two APIs.

use evalfarm_model::result::ErrorKind;
use evalfarm_model::result::ErrorSource::Provider as FromProvider;
use serde_json::json;

use crate::mock::{Mock, status};
use crate::rig::Rig;
use crate::wires::Wire;

const USE_RESPONSES: &str = "Function tools with reasoning_effort are not supported in /v1/chat/completions. \
                             Please use /v1/responses instead.";

fn refusal() -> axum::response::Response {
    status(
        400,
        json!({"error": {"param": "reasoning_effort", "message": USE_RESPONSES}}),
    )
}

fn paths(mock: &Mock) -> Vec<String> {
    mock.seen("POST")
        .into_iter()
        .map(|seen| seen.path)
        .collect()
}

#[tokio::test]
async fn the_prompt_and_its_attachments_are_written_again_for_responses() {
    let mut rig = Rig::new().await;
    rig.attachments = crate::sdk_types::attachments();
    let mock = Mock::replies([refusal(), status(200, Wire::Responses.says("Hi"))]).await;
    let job = rig.run(&Wire::Chat.agent(&mock.url), &[], "Go").await;
    assert_eq!(
        (job.answered().answer, job.kinds()[1].as_str()),
        ("Hi", "retry")
    );
    assert_eq!(paths(&mock), ["/v1/chat/completions", "/v1/responses"]);
    let parts = mock.seen("POST").remove(1).body["input"][0]["content"].take();
    let kinds: Vec<_> = parts
        .as_array()
        .unwrap()
        .iter()
        .map(|part| part["type"].clone())
        .collect();
    assert_eq!(
        kinds,
        [
            "input_image",
            "input_image",
            "input_file",
            "input_text",
            "input_text"
        ]
    );
}

#[tokio::test]
async fn a_server_without_responses_is_spoken_to_in_chat() {
    let mock = Mock::replies([status(404, json!({})), status(200, Wire::Chat.says("Hi"))]).await;
    assert_eq!(
        Rig::new()
            .await
            .run(&Wire::Responses.agent(&mock.url), &[], "Go")
            .await
            .answered()
            .answer,
        "Hi"
    );
    assert_eq!(paths(&mock), ["/v1/responses", "/v1/chat/completions"]);
}

#[tokio::test]
async fn a_proxy_that_offers_neither_is_an_error_of_setup() {
    let mock = Mock::replies([refusal(), status(404, json!({})), status(404, json!({}))]).await;
    let job = Rig::new()
        .await
        .run(&Wire::Chat.agent(&mock.url), &[], "Go")
        .await;
    job.errored(
        FromProvider,
        ErrorKind::Setup,
        "the Responses API was tried too",
    );
}
