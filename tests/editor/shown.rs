//! What the editor and the dashboard show of a user's files. Each secret here has `hush` in it.

use serde_json::{Value, json};

use crate::support::{Editor, Project, free_port, http};

const FILES: [(&str, &str); 4] = [
    (
        "servers.yaml",
        "# token: hush-commented-out\n\
         shop:\n  url: $SIM/s/hush-in-the-path/mcp\n  headers: {x-tenant: hush-typed, x-key: '${SHOP_KEY}'}\n\
         broken:\n  url: $SIM/mcp\n  headers: {Authorization Bearer hush-no-colon}\n",
    ),
    (
        "agents.yaml",
        "gateway:\n  provider: openai\n  model: m  # was: hush-old-key\n\
         \x20 base_url: http://me:hush-password@127.0.0.1:1/v1\n  params: {api_key: hush-param, top_p: 0.5}\n",
    ),
    (
        "evals/all.yaml",
        "agents: [{id: own, provider: openai, model: m, params: {api_key: hush-param}}]\n\
         scenarios:\n  - {id: a, prompt: Hello}\n  # mcp_servers: [{url: 'http://127.0.0.1:1/hush/mcp'}]\n",
    ),
    (
        "test-cases/one.yaml",
        "id: one\nprompt: Hello\nmcp_servers: [{id: s, url: '$SIM/hush-in-the-path/mcp'}]\n",
    ),
];

#[test]
fn no_view_of_the_library_shows_a_secret() {
    let project = Project::local();
    FILES
        .iter()
        .for_each(|(name, text)| project.write(name, text));
    let url = format!("http://127.0.0.1:{}", free_port());
    let mut server = project.start(&format!(
        "serve --listen {}",
        url.trim_start_matches("http://")
    ));
    server.until_it_says("The dashboard is at");
    let reader = project
        .run("token create reader --role read")
        .exits(0)
        .stdout;
    let page = |path: &str| {
        http(|client| client.get(url.clone() + path).bearer_auth(reader.trim()))
            .unwrap()
            .1
    };
    let mut editor = Editor::over_stdio(&project);

    let mut views = vec![
        editor
            .call("eval_library", json!({ "action": "list" }))
            .to_string(),
    ];
    views.extend(
        ["", "agents", "servers", "test-cases"]
            .map(|shelf| page(&format!("/library?shelf={shelf}"))),
    );
    for ((path, _), kept) in
        FILES
            .into_iter()
            .zip(["${SHOP_KEY}", "top_p", "Hello", "/[hidden]/mcp"])
    {
        let read = editor.call("eval_library", json!({ "action": "read", "path": path }));
        let lines = editor.call(
            "eval_library",
            json!({ "action": "read", "path": path, "line_start": 1 }),
        );
        for view in [
            read.to_string(),
            lines.to_string(),
            page(&format!("/library/file?path={path}")),
        ] {
            assert!(view.contains(kept) && view.contains("[hidden]"), "{view}");
            views.push(view);
        }
    }

    let update = |pointer: &str, value: Value, confirm: bool| {
        let edits = json!([{ "op": "set", "pointer": pointer, "value": value }]);
        json!({ "action": "update", "path": "evals/all.yaml", "edits": edits, "confirm": confirm })
    };
    let draft =
        json!({ "action": "draft", "content": "{id: b, prompt: c, mcp_servers: [{ref: broken}]}" });
    let config = "{agents: ['openai:m'], scenarios: [{id: b, prompt: c, servers: [broken]}]}";
    let validation = json!({ "action": "validate", "config": config });
    let replies = [
        editor.refused(
            "eval_library",
            update("/scenarios/0/prompt", "Hi".into(), false),
            "confirm",
        ),
        editor.call(
            "eval_library",
            update("/scenarios/0/prompt", "Hi".into(), true),
        ),
        editor.refused(
            "eval_library",
            update("/agents/0/params", json!({ "api_key": "[hidden]" }), true),
            "not shown",
        ),
        editor.refused("eval_library", draft, "servers.yaml:7"),
        editor.refused("eval_launch", validation, "servers.yaml:7"),
        editor.refused(
            "eval_assist",
            json!({ "action": "list_tools", "server": "broken" }),
            "servers.yaml:7",
        ),
    ];
    views.extend(replies.map(|reply| reply.to_string()));
    for view in views {
        assert!(!view.contains("hush"), "{view}");
    }
    assert_eq!(project.read("evals/all.yaml").matches("hush").count(), 2);
}
