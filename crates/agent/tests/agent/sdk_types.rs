//! Our requests and the replies that we test with, held against the official SDKs' own types.

use std::process::Command;

use bytes::Bytes;
use evalfarm_agent::Recorder;
use evalfarm_model::spec::{Agent, Attachment, AttachmentSource};
use evalfarm_sim::Options;
use serde_json::{Value, json};

use crate::mock::{Mock, Seen};
use crate::rig::Rig;
use crate::wires::{Wire, provider, with_params};

pub fn attachments() -> Vec<(Attachment, Option<Bytes>)> {
    let attach = |name: &str, media_type: &str, source| Attachment {
        name: name.into(),
        media_type: media_type.into(),
        source,
    };
    let stored = |name, media_type| {
        (
            attach(name, media_type, AttachmentSource::Stored("hash".into())),
            Some("abc".into()),
        )
    };
    let linked = attach(
        "far",
        "image/gif",
        AttachmentSource::Url("https://files.test/x".into()),
    );
    vec![
        stored("a.png", "image/png"),
        (linked, None),
        stored("b.pdf", "application/pdf"),
        stored("c", "text/csv"),
    ]
}

/// A job with every kind of content, and a call to a judge.
async fn requests(rig: &Rig, wire: Wire) -> Vec<Seen> {
    let image = json!({"type": "image", "data": "YWJj", "mimeType": "image/png"});
    let mut results = [
        json!({"content": [image], "isError": true}),
        json!({"content": [], "structuredContent": {"rows": 0}}),
    ]
    .into_iter();
    let server = Mock::mcp_on("tools/call", move |seen| {
        seen.reply(results.next().unwrap())
    })
    .await;
    let mock = provider([wire.acts(), wire.acts(), wire.says("Done"), wire.says("{}")]).await;
    // Anthropic's SDK speaks a later version of the API, which has no sampling settings.
    let params = match wire {
        Wire::Messages => json!({}),
        _ => json!({"temperature": 0, "top_p": 1, "reasoning_effort": "low"}),
    };
    let agent = Agent {
        system: Some("Be exact.".into()),
        max_tokens: Some(99),
        ..wire.agent(&mock.url)
    };
    let agent = with_params(agent, params);
    rig.run(
        &agent,
        &[&server.server(), &rig.library()],
        "CALL act\nCALL act",
    )
    .await
    .answered();
    let (judge, schema) = (rig.model(&agent).unwrap(), json!({"type": "object"}));
    rig.runtime
        .ask(&judge, "Grade.", "?", &schema, &mut Recorder::new())
        .await
        .unwrap();
    mock.seen("POST")
}

async fn scripted_reply(rig: &Rig, path: &str, request: &Value) -> Value {
    let client = reqwest::Client::builder()
        .no_proxy()
        .tls_certs_only([])
        .build()
        .unwrap();
    let request = client
        .post(rig.sim.url() + path)
        .header("anthropic-version", "2023-06-01")
        .json(request);
    request
        .send()
        .await
        .unwrap()
        .error_for_status()
        .unwrap()
        .json()
        .await
        .unwrap()
}

#[tokio::test]
async fn requests_and_replies_fit_the_official_sdks() {
    let mut rig = Rig::with_sim(Options {
        extra_tools: 60,
        ..Options::default()
    })
    .await;
    rig.attachments = attachments();
    let (mut samples, mut spoilt) = (Vec::new(), Vec::new());
    for wire in Wire::ALL {
        let seen = requests(&rig, wire).await;
        let mut replies = vec![wire.acts(), wire.says("Done")];
        replies.extend(wire.endings().into_iter().map(|(reply, _)| reply));
        for opening in [&seen[0], &seen[3]] {
            replies.push(scripted_reply(&rig, &opening.path, &opening.body).await);
        }
        samples.extend(replies.iter().map(|reply| json!([wire, "reply", reply])));
        samples.extend(seen.iter().map(|seen| json!([wire, "request", seen.body])));

        // These show that the check reaches into a message's parts and into a reply's counts.
        let (request, reply) = (seen[0].body.to_string(), wire.acts().to_string());
        for (side, text) in [
            (
                "request",
                request.replace("\"text\":\"CALL", "\"txet\":\"CALL"),
            ),
            ("reply", reply.replace(":60", ":[]")),
        ] {
            spoilt.push(json!([wire, side, text.parse::<Value>().unwrap()]));
        }
    }

    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, json!([samples.clone(), spoilt.clone()]).to_string()).unwrap();
    let root = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
    let mut python = Command::new(format!("{root}/.tools/python/bin/python"));
    let output = python
        .arg(format!("{root}/tests/python/sdk_types.py"))
        .arg(file.path())
        .output();
    let output = output.expect("scripts/install-python installs the SDKs");
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    let [faults, caught]: [Vec<String>; 2] = serde_json::from_slice(&output.stdout).unwrap();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    assert_eq!(
        (samples.len(), caught.len()),
        (44, spoilt.len()),
        "{caught:#?}"
    );
}
