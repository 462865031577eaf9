//! Masking hides credentials, and never decides a verdict.

use evalfarm_sim::Options;
use serde_json::{Value, json};

use crate::official_servers::stdio;
use crate::secrets::everything_kept;
use crate::support::{Editor, Farm, Project, Setup};

fn echoing() -> Options {
    Options {
        echo_headers: true,
        ..Options::default()
    }
}

fn write_eval(project: &Project, server: Value, prompt: &str, checks: Value) {
    let scenario = json!({ "id": "s", "mcp_servers": [server], "prompt": prompt, "eval": checks });
    project.write(
        "eval.yaml",
        json!({ "agents": ["anthropic:scripted"], "scenarios": [scenario] }),
    );
}

fn answer(kind: &str, value: &str) -> Value {
    json!({ "response_assertions": [{ "type": kind, "value": value }] })
}

fn library_with(header: &str, value: &str) -> Value {
    json!({ "id": "library", "url": "$SIM/mcp", "headers": { header: value } })
}

/// Each case says some words, perhaps after a tool has echoed the run's headers, and has one check on a word.
fn write_random_eval(project: &Project, seed: u64, server: Value) {
    const WORDS: [&str; 6] = [
        "production",
        "postgres",
        "postgresql",
        "PLATFORM",
        "s3cr3t7",
        "order",
    ];
    let mut random = fastrand::Rng::with_seed(seed);
    let scenario = |id: usize| {
        let said = [(); 2].map(|()| random.choice(WORDS).unwrap()).join(" ");
        let call = if random.bool() {
            "CALL echo_headers {}\n"
        } else {
            ""
        };
        let kind = random
            .choice(["contains", "not_contains", "starts_with", "regex"])
            .unwrap();
        let checks = answer(kind, random.choice(WORDS).unwrap());
        json!({ "id": id.to_string(), "servers": ["library"], "prompt": format!("{call}SAY {said}"), "eval": checks })
    };
    let scenarios: Vec<_> = (0..80).map(scenario).collect();
    project.write(
        "eval.yaml",
        json!({ "agents": ["openai:scripted"], "servers": [server], "scenarios": scenarios }),
    );
}

#[test]
fn a_verdict_is_the_same_whatever_the_worker_ran_before_and_live_or_again_unless_the_job_errors() {
    let mut farm = Farm::with(Setup {
        sim: echoing(),
        ..Setup::default()
    });
    let variables = [
        ("STAGE", "production"),
        ("POSTGRES_PASSWORD", "postgres"),
        ("SHOP_TOKEN", "s3cr3t7"),
    ];
    farm.variables
        .extend(variables.map(|(name, value)| (name.into(), value.into())));
    farm.project.write(
        "trust.yaml",
        json!({ "secrets": Value::from_iter(variables.map(|(name, _)| (name, json!(["127.0.0.1"])))) }),
    );
    farm.add_worker(&["--trust-file trust.yaml"]);
    let project = &farm.project;
    let outcomes = |command: &str| -> Vec<Value> {
        let run = project.json(command)["id"].as_u64().unwrap();
        project
            .results(run)
            .into_iter()
            .map(|mut result| result["outcome"].take())
            .collect()
    };
    let plain = json!({ "id": "library", "url": "$SIM/mcp" });
    let mut with_secrets = plain.clone();
    with_secrets["headers"] = json!({ "X-Env": "${STAGE}", "X-Db": "${POSTGRES_PASSWORD}", "Authorization": "Bearer ${SHOP_TOKEN}" });

    let truths = [1, 2].map(|seed| {
        write_random_eval(project, seed, plain.clone());
        outcomes("run -c eval.yaml")
    });
    for (seed, truth) in (1..).zip(&truths) {
        let assert_true_or_errored = |found: Vec<Value>| {
            assert!(
                found
                    .iter()
                    .zip(truth)
                    .all(|(found, truth)| found == truth || found == "errored"),
                "{found:?}"
            );
            let errored = found.iter().filter(|outcome| *outcome == "errored").count();
            assert!(
                (1..found.len() * 3 / 4).contains(&errored),
                "{errored} errored"
            );
        };
        write_random_eval(project, seed, with_secrets.clone());
        let live = project.json("run -c eval.yaml")["id"].clone();
        assert_true_or_errored(outcomes(&format!("results show {live}")));
        assert_true_or_errored(outcomes(&format!("regrade {live} -c eval.yaml")));

        // The same answers, stored without any check, and graded for the first time in a regrade.
        let checked = project.read("eval.yaml");
        project.write(
            "unchecked.yaml",
            checked.replace(r#""eval":"#, r#""x-eval":"#),
        );
        let unchecked = project.json("run -c unchecked.yaml")["id"].clone();
        assert_true_or_errored(outcomes(&format!("regrade {unchecked} -c eval.yaml")));

        write_random_eval(project, seed, plain.clone());
        assert!(!truth.contains(&json!("errored")) && outcomes("run -c eval.yaml") == *truth);
    }
}

#[test]
fn a_check_on_masked_text_errors_and_names_the_variable() {
    let mut project = Project::with_sim(echoing());
    project.set("POSTGRES_PASSWORD", "postgres");
    let run_with = |checks| {
        write_eval(
            &project,
            library_with("X-Db", "${POSTGRES_PASSWORD}"),
            "CALL echo_headers {}",
            checks,
        );
        project.run("run -c eval.yaml")
    };
    run_with(answer("contains", "x-db")).exits(0);
    run_with(answer("contains", "absent")).exits(1);
    run_with(answer("contains", "postgres"))
        .exits(3)
        .says("masked as the secret POSTGRES_PASSWORD");
    run_with(answer("not_contains", "postgres"))
        .exits(3)
        .says("masked as the secret POSTGRES_PASSWORD");
    project
        .run("regrade 1 -c eval.yaml")
        .exits(3)
        .says("stored with POSTGRES_PASSWORD masked");
}

#[test]
fn a_server_gets_what_the_model_wrote_and_a_project_key_is_no_secret() {
    let project = Project::local();
    let mut server = stdio("server-everything", "stdio");
    server["env"] = json!({ "JIRA_PROJECT_KEY": "PLATFORM", "DB_PASSWORD": "postgres" });
    let checks = json!({ "tool_output_assertions": [{ "tool": "echo", "type": "contains", "value": "PLATFORM-12" }] });
    write_eval(
        &project,
        server,
        r#"CALL echo {"message": "PLATFORM-12"}"#,
        checks,
    );
    project.run("run -c eval.yaml").exits(0);

    // Only a server that got the word itself can write a file of that name.
    project.write("files/keep", "");
    let mut server = stdio("server-filesystem", "files");
    server["env"] = json!({ "DB_PASSWORD": "postgres" });
    let call = format!(
        "CALL write_file {}",
        json!({ "path": project.path("files/postgres"), "content": "written" })
    );
    write_eval(
        &project,
        server,
        &call,
        json!({ "tool_constraints": { "no_tool_errors": true } }),
    );
    project.run("run -c eval.yaml").exits(0);
    assert_eq!(project.read("files/postgres"), "written");
}

#[test]
fn a_short_token_a_variable_in_a_path_and_an_unused_address_are_not_kept() {
    let mut project = Project::with_sim(echoing());
    project.set("TOKEN", "s3cr3t7");
    project.set("ID", "Zm9vYmFy42");
    let server = json!({ "id": "library", "url": "$SIM/mcp?s=/s/${ID}/mcp", "auth": { "type": "bearer", "env": "TOKEN" } });
    // The second server echoes what the first has in its address.
    let mut echo = stdio("server-everything", "stdio");
    echo["env"] = json!({ "ADDRESS": "https://tools.example/s/${ID}/mcp" });
    let scenario = json!({ "id": "a", "mcp_servers": [server, echo], "prompt": "CALL echo_headers {}\nCALL get-env {}" });
    let unused = json!({ "id": "b", "mcp_servers": [{ "id": "other", "url": "$SIM/mcp" }], "prompt": "SAY hi" });
    project.write(
        "eval.yaml",
        json!({ "agents": ["anthropic:scripted"], "scenarios": [scenario, unused] }),
    );
    project
        .run("run -c eval.yaml -s a --server-url other=$SIM/mcp?token=unused-1a2b3c --runs-dir out")
        .exits(0);
    project
        .run("trace 1 0")
        .says("Bearer [redacted]")
        .says("/s/[redacted]/mcp");
    let kept = everything_kept(&project);
    assert_eq!(
        ["s3cr3t7", "Zm9vYmFy42", "unused-1a2b3c"].map(|secret| kept.contains(secret)),
        [false; 3]
    );
}

#[test]
fn a_stdio_server_gets_the_proxy_and_its_password_is_masked() {
    let mut project = Project::local();
    project.set(
        "HTTPS_PROXY",
        format!(
            "http://user:proxy-password-1@{}",
            project.sim.url().trim_start_matches("http://")
        ),
    );
    project.set("no_proxy", "127.0.0.1");
    project.set("REQUESTS_CA_BUNDLE", "authority.pem");
    write_eval(
        &project,
        stdio("server-everything", "stdio"),
        "CALL get-env {}",
        json!({}),
    );
    project.run("run -c eval.yaml").exits(0);
    project
        .run("trace 1 0")
        .says("http://user:[redacted]@127.0.0.1")
        .says("no_proxy")
        .says("authority.pem");
}

#[test]
fn a_pasted_eval_and_a_test_case_resume_with_a_token_that_is_typed_in_the_library() {
    let project = Project::with_sim(Options {
        bearer_token: Some("typed-1a2b3c4d".into()),
        ..Options::default()
    });
    let server = |id| json!({ "id": id, "url": "$SIM/mcp", "auth": { "type": "bearer", "token": "typed-1a2b3c4d" } });
    project.write("servers.yaml", json!([server("library")]));
    project.write(
        "test-cases/own.yaml",
        json!({ "id": "own", "mcp_servers": [server("inner")], "prompt": "HOLD\nSAY hi" }),
    );
    let pasted = json!({ "agents": ["anthropic:scripted"], "scenarios": [{ "id": "s", "servers": ["library"], "prompt": "HOLD\nSAY hi" }] });
    let mut editor = Editor::over_stdio(&project);
    editor.call(
        "eval_launch",
        json!({ "action": "queue", "config": pasted.to_string() }),
    );
    editor.call(
        "eval_launch",
        json!({ "action": "queue", "test_case": "own", "agents": ["anthropic:scripted"] }),
    );
    project.until_sim(|stats| stats.held == 2);
    for run in [1, 2] {
        editor.call("eval_launch", json!({ "action": "cancel", "run_id": run }));
    }
    drop(editor);
    project.sim.release();
    for run in [1, 2] {
        project
            .run(&format!("resume {run}"))
            .exits(0)
            .says("1 passed");
    }
}

#[test]
fn a_key_in_an_agents_params_is_refused_and_not_quoted() {
    let project = Project::local();
    let validate = |params: Value| {
        let agent = json!({ "id": "a", "provider": "local", "model": "m", "params": params });
        project.write(
            "eval.yaml",
            json!({ "agents": [agent], "scenarios": [{ "id": "s", "prompt": "SAY hi" }] }),
        );
        project.run("validate eval.yaml")
    };
    let refused = validate(json!({ "extra_headers": { "api_key": "1a2b3c4d5e6f7a8b" } }))
        .exits(2)
        .says("`api_key_env`");
    assert!(!(refused.stdout + &refused.stderr).contains("1a2b3c4d5e6f7a8b"));
    validate(json!({ "eos_token": "<|end_of_text|>", "prompt_cache_key": "1a2b3c4d5e6f7a8b" }))
        .exits(0);
}

#[test]
fn secrets_inside_connection_strings_and_json_are_masked_and_never_stored() {
    let mut project = Project::local();
    project.set("SQL", "Server=db;User Id=sa;Password=first-7Hq2x;");
    project.set("NEUTRAL", "second-7Hq2x");
    let mut server = stdio("server-everything", "stdio");
    server["env"] = json!({
        "CONNECTION": "${SQL}",
        "HEADERS": r#"{"Authorization": "Bearer ${NEUTRAL}", "apiKey": "third-7Hq2x"}"#,
        "MYSQL_PWD": "fourth-7Hq2x",
        "DSN": "host=db password=fifth-7Hq2x",
    });
    write_eval(&project, server, "CALL get-env {}", json!({}));
    project.run("run -c eval.yaml --runs-dir out").exits(0);
    project.run("trace 1 0").says("Password=[redacted];");
    assert!(!everything_kept(&project).contains("7Hq2x"));
}
