//! A server's instructions to the model.

use evalfarm_model::spec::{Agent, Server};
use serde_json::{Value, json};

use crate::mock::Mock;
use crate::rig::{Rig, SECRET};
use crate::wires::{Wire, provider, with_params};

async fn instructing(revision: &'static str) -> Mock {
    let method = if revision == "2026-07-28" {
        "server/discover"
    } else {
        "initialize"
    };
    let initialize_result = json!({
        "protocolVersion": revision,
        "supportedVersions": [revision],
        "capabilities": {"tools": {}},
        "instructions": format!("Amounts are in cents. {SECRET}"),
    });
    Mock::mcp_on(method, move |seen| seen.reply(initialize_result.clone())).await
}

fn system_prompt(wire: Wire, request: &Value) -> &Value {
    match wire {
        Wire::Chat => &request["messages"][0]["content"],
        Wire::Responses => &request["instructions"],
        Wire::Messages => &request["system"],
        Wire::Gemini => &request["systemInstruction"]["parts"][0]["text"],
    }
}

#[tokio::test]
async fn instructions_follow_the_system_prompt_in_every_revision_and_api() {
    let rig = Rig::new().await;
    for revision in [
        "2024-11-05",
        "2025-03-26",
        "2025-06-18",
        "2025-11-25",
        "2026-07-28",
    ] {
        let server = instructing(revision).await;
        for wire in Wire::ALL {
            let model = provider([wire.says("")]).await;
            let agent = Agent {
                system: Some("Be brief.".into()),
                ..wire.agent(&model.url)
            };
            let job = rig.run(&agent, &[&server.server()], "Go").await;
            let expected = "Be brief.\n\n# Instructions from the MCP server `mock`\n\nAmounts are in cents. [secret]";
            assert_eq!(system_prompt(wire, &model.seen("POST")[0].body), expected);
            assert_eq!(job.session().protocol, revision);
            assert_eq!(job.session().instructions, "Amounts are in cents. [secret]");
        }
    }
}

#[tokio::test]
async fn withheld_instructions_are_traced_but_not_sent() {
    let rig = Rig::new().await;
    let mock = instructing("2025-11-25").await;
    let model = provider([Wire::Messages.says("")]).await;
    let server = Server {
        withholds_instructions: true,
        ..mock.server()
    };
    let job = rig
        .run(&Wire::Messages.agent(&model.url), &[&server], "Go")
        .await;
    assert!(model.seen("POST")[0].body.get("system").is_none());
    assert!(job.session().instructions_withheld && job.session().instructions.contains("cents"));
}

#[tokio::test]
async fn instructions_keep_a_system_prompt_that_is_given_in_params() {
    let rig = Rig::new().await;
    let server = instructing("2025-11-25").await;
    for (wire, params) in [
        (
            Wire::Messages,
            json!({"system": [{"type": "text", "text": "Be brief."}]}),
        ),
        (Wire::Responses, json!({"instructions": "Be brief."})),
        (
            Wire::Gemini,
            json!({"systemInstruction": {"parts": [{"text": "Be brief."}]}}),
        ),
    ] {
        let model = provider([wire.says("")]).await;
        rig.run(
            &with_params(wire.agent(&model.url), params),
            &[&server.server()],
            "Go",
        )
        .await
        .answered();
        let request = model.seen("POST")[0].body.to_string();
        assert!(
            request.contains("Be brief.") && request.contains("in cents"),
            "{request}"
        );
    }
}
