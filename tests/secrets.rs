//! What workers allow, and where secrets never go.

use evalfarm_sim::Options;
use serde_json::{Value, json};

use crate::oauth::{LOGIN_KEY, client_server, sign_in, signed_in_server};
use crate::support::{Authority, Farm, Project, Setup, tool, tools};

const PLANTED: &str = "planted-9c41e7b2d05f";

fn guarded_server() -> Options {
    Options {
        bearer_token: Some(PLANTED.into()),
        echo_headers: true,
        ..Options::default()
    }
}

fn write_eval(project: &Project, servers: Value, prompt: &str) {
    // The check fails, so that the answer is quoted in rows and reports as well.
    let checks =
        json!({ "response_assertions": [{ "type": "not_contains", "value": "[redacted]" }] });
    let scenario =
        json!({ "id": "echo", "mcp_servers": servers, "prompt": prompt, "eval": checks });
    project.write(
        "eval.yaml",
        json!({ "agents": ["anthropic:scripted"], "scenarios": [scenario] }),
    );
}

/// All that was stored or exported, with packs and plans unpacked.
pub fn everything_kept(project: &Project) -> String {
    let read = |file: std::path::PathBuf| {
        let bytes = std::fs::read(&file).unwrap();
        let bytes = if file.extension().is_some_and(|kind| kind == "zst") {
            zstd::decode_all(&*bytes).unwrap()
        } else {
            bytes
        };
        String::from_utf8_lossy(&bytes).into_owned()
    };
    project
        .files("home")
        .into_iter()
        .chain(project.files("out"))
        .map(read)
        .collect()
}

#[track_caller]
fn assert_hidden(places: &[String]) {
    assert!(places.concat().contains("[redacted]"));
    for secret in [
        PLANTED,
        "scripted-anthropic-key",
        "service-password",
        "issued-",
        LOGIN_KEY,
    ] {
        assert_eq!(
            places.iter().position(|place| place.contains(secret)),
            None,
            "{secret}"
        );
    }
}

#[test]
fn a_secret_that_servers_echo_is_in_no_row_message_trace_log_or_export() {
    let mut farm = Farm::with(Setup {
        sim: guarded_server(),
        logs_messages: true,
        ..Setup::default()
    });
    farm.variables.extend(
        [("PLANTED", PLANTED), ("EVALFARM_LOG", "evalfarm=trace")]
            .map(|(name, value)| (name.into(), value.into())),
    );
    let everything =
        tools().join("node/node_modules/@modelcontextprotocol/server-everything/dist/index.js");
    let node = tool("node").get_program().to_str().unwrap().to_owned();
    let servers = json!([
        { "id": "web", "url": "$SIM/mcp", "auth": { "type": "bearer", "env": "PLANTED" } },
        { "id": "child", "command": node, "args": [everything], "env": { "API_TOKEN": "${PLANTED}" } },
    ]);
    let commands =
        json!([{ "run": [node, everything], "env": ["API_TOKEN"], "secrets": ["PLANTED"] }]);
    farm.project.write(
        "trust.yaml",
        json!({ "secrets": { "PLANTED": ["127.0.0.1"] }, "commands": commands }),
    );
    farm.add_worker(&["--trust-file trust.yaml"]);
    write_eval(
        &farm.project,
        servers,
        "CALL echo_headers {}\nCALL get-env {}",
    );

    let run = farm
        .project
        .run("run -c eval.yaml --runs-dir out --junit out/junit.xml")
        .exits(1);
    let trace = farm
        .project
        .run("trace 1")
        .says("Bearer [redacted]")
        .says(r#""API_TOKEN": "[redacted]""#);
    let rows = farm.postgres.sql("SELECT database_to_xml(true, false, '')");
    assert!(rows.contains("[redacted]") && farm.nats.log().contains("[redacted]"));
    let logs = farm.workers[0].stderr() + &farm.coordinators[0].stderr();
    assert_hidden(&[
        run.stdout + &run.stderr,
        trace.stdout,
        rows,
        farm.nats.log(),
        logs,
        everything_kept(&farm.project),
    ]);
}

#[test]
fn oauth_tokens_are_in_no_row_message_trace_log_or_export() {
    let sim = Options {
        echo_headers: true,
        ..Options::default()
    };
    let mut farm = Farm::with(Setup {
        sim,
        logs_messages: true,
        ..Setup::default()
    });
    let variables = [
        ("EVALFARM_LOGIN_KEY", LOGIN_KEY),
        ("CLIENT_SECRET", "issued-client-secret"),
        ("EVALFARM_LOG", "evalfarm=trace"),
    ];
    farm.variables
        .extend(variables.map(|(name, value)| (name.into(), value.into())));
    farm.restart_coordinator(0);
    let [for_user, for_client] = [(); 2].map(|()| Authority::guarding(&farm.project.sim.url()));
    farm.project.write(
        "trust.yaml",
        json!({ "secrets": { "CLIENT_SECRET": [for_client.url.trim_start_matches("http://")] } }),
    );
    farm.add_worker(&["--trust-file trust.yaml"]);
    let servers = json!([signed_in_server(&for_user), client_server(&for_client)]);
    write_eval(
        &farm.project,
        servers,
        "CALL guarded__echo_headers {}\nCALL machine__echo_headers {}",
    );
    let login = sign_in(&farm.project);
    for_user.books().valid.clear();

    let run = farm
        .project
        .run("run -c eval.yaml --runs-dir out")
        .exits(1)
        .says("1 failed");
    let trace = farm.project.run("trace 1").says("Bearer [redacted]");
    let rows = farm.postgres.sql("SELECT database_to_xml(true, false, '')");
    assert!(
        rows.contains("<encrypted>")
            && farm.nats.log().contains("sealed")
            && for_user.books().issued == 2
    );
    let logs = farm.workers[0].stderr() + &farm.coordinators[0].stderr() + &login.stderr;
    assert_hidden(&[
        run.stdout + &run.stderr,
        trace.stdout,
        rows,
        farm.nats.log(),
        logs,
        everything_kept(&farm.project),
    ]);

    farm.project
        .run("tools machine --server-url machine=$SIM/mcp")
        .exits(3)
        .says("may not send ${CLIENT_SECRET}");
}

#[test]
fn a_typed_secret_works_locally_and_after_a_kill_without_being_stored() {
    let project = Project::with_sim(guarded_server());
    let write = |path: &str| {
        let server = json!({ "id": "web", "url": format!("$SIM/{path}"), "auth": { "type": "bearer", "token": PLANTED } });
        write_eval(&project, json!([server]), "HOLD\nCALL echo_headers {}");
    };
    write("mcp");
    let mut run = project.start("run -c eval.yaml");
    project.until_sim(|stats| stats.held == 1);
    run.end();
    project.sim.release();

    write("elsewhere");
    project
        .run("resume 1")
        .exits(2)
        .says("describes that server differently");
    write("mcp");
    let run = project
        .run("resume 1 --runs-dir out")
        .exits(1)
        .says("1 failed");
    assert_hidden(&[run.stdout + &run.stderr, everything_kept(&project)]);
}

#[test]
fn a_farm_refuses_what_its_operator_has_not_listed_and_says_what_to_add() {
    let mut farm = Farm::start();
    farm.variables.insert("PLANTED".into(), PLANTED.into());
    farm.project.write(
        "trust.yaml",
        "secrets: {PLANTED: [tools.example]}\nhosts: [127.0.0.1]",
    );
    farm.add_worker(&["--trust-file trust.yaml"]);
    let project = &farm.project;
    let run_with = |mut server: Value| {
        server["id"] = "tools".into();
        write_eval(project, json!([server]), "SAY hi");
        let output = project.run("run -c eval.yaml");
        assert!(!output.stdout.contains(PLANTED) && !output.stderr.contains(PLANTED));
        output
    };

    run_with(json!({ "url": "$SIM/mcp", "auth": { "type": "bearer", "token": PLANTED } }))
        .exits(2)
        .says("eval.yaml:1:")
        .says("TOOLS_TOKEN");
    let typed = farm
        .grpcurl(
            "SubmitRun",
            &json!({ "config_yaml": project.read("eval.yaml") }),
        )
        .says("TOOLS_TOKEN");
    assert!(!typed.stderr.contains(PLANTED));

    run_with(json!({ "command": "touch", "args": [project.path("started")] }))
        .exits(3)
        .says(r#"under `commands:`  - {"run":["touch","#);
    assert!(!project.path("started").exists());
    for variable in ["PLANTED", "ANTHROPIC_API_KEY"] {
        let advice = format!(r#"under `secrets:`  {variable}: ["127.0.0.1:"#);
        run_with(json!({ "url": "$SIM/mcp", "auth": { "type": "bearer", "env": variable } }))
            .exits(3)
            .says(&advice);
        run_with(json!({ "url": format!("$SIM/mcp?q=${{{variable}}}") }))
            .exits(3)
            .says(&advice);
    }
    run_with(json!({ "url": project.sim.url().replace("127.0.0.1", "localhost") + "/mcp" }))
        .exits(3)
        .says("under `hosts:`");

    let agent = json!({ "id": "own", "provider": "openai", "model": "x", "base_url": "$SIM/v1", "api_key_env": "OPENAI_API_KEY" });
    project.write(
        "eval.yaml",
        json!({ "agents": [agent], "scenarios": [{ "id": "a", "prompt": "SAY hi" }] }),
    );
    project
        .run("run -c eval.yaml")
        .exits(3)
        .says("may not send ${OPENAI_API_KEY}");
    assert_eq!(project.sim.stats(), Default::default());

    project.write("trust.yaml", "secret:\n  A: [b]");
    farm.run("worker --trust-file trust.yaml")
        .exits(2)
        .says("trust.yaml:1:")
        .says("`secrets`");
}
