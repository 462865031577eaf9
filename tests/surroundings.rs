//! The machine around a run: its other users, `.env`, and folders that histories share.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::{
    Farm, Headers, Output, Process, Project, free_port, http, http_as_stranger, owner_token, until,
};

fn is_private(path: impl AsRef<Path>) -> bool {
    path.as_ref().metadata().unwrap().permissions().mode() & 0o077 == 0
}

/// The same machine, and none of the owner's files.
fn as_stranger(project: &Project, arguments: &str) -> Output {
    Output::of(Process::start(
        project
            .command(arguments)
            .env("EVALFARM_HOME", project.path("stranger")),
    ))
}

/// `desk` has one run, and `EVALFARM_URL` set.
fn assert_only_the_owner_gets_in(project: &Project) {
    let url = &project.variables["EVALFARM_URL"];
    let token = owner_token(url).unwrap();
    for path in ["/api/ListRuns", "/mcp", "/evalfarm.v1.Farm/GetTrace"] {
        for wrong in ["", "evf_wrong", &token[..token.len() - 1]] {
            let (status, _) =
                http_as_stranger(|client| client.post(format!("{url}{path}")).bearer_auth(wrong))
                    .unwrap();
            assert_eq!(status, 401, "{path}");
        }
    }
    let get = |path: &str| http_as_stranger(|client| client.get(format!("{url}{path}"))).unwrap();
    assert!(get("/runs/1/jobs/0/trace.jsonl").1.contains("<h1>Sign in"));
    assert_eq!(
        [
            get("/metrics").0,
            get("/healthz").0,
            get("/sign-in?token=evf_wrong").0
        ],
        [401, 200, 401]
    );
    as_stranger(project, "trace 1").exits(2).says("token");
    as_stranger(project, "token create mine --role admin")
        .exits(2)
        .says("token");

    project.run("trace 1").exits(0);
    project
        .run(&format!(
            "trace 1 --url {}",
            url.replace("127.0.0.1", "localhost")
        ))
        .exits(0);
    assert_eq!(
        http_as_stranger(|client| client
            .post(format!("{url}/api/ListRuns"))
            .bearer_auth(&token))
        .unwrap()
        .0,
        200
    );
    assert!(project.files("home/owner-tokens").iter().all(is_private));
}

#[test]
fn a_local_serve_without_tokens_lets_in_only_the_user_who_started_it() {
    let mut project = Project::local();
    project.write_fees(1, 0);
    let port = free_port();
    let url = format!("http://127.0.0.1:{port}");
    let serve = |project: &Project| {
        let mut server = project.start(&format!("serve --port {port}"));
        server.until_it_says("Ctrl-C");
        server
    };
    let mut server = serve(&project);
    let token = owner_token(&url).unwrap();
    assert!(
        server
            .stderr()
            .contains(&format!("{url}/sign-in?token={token}\n"))
    );
    project
        .run(&format!("serve --port {port}"))
        .exits(2)
        .says("cannot listen");
    project.set("EVALFARM_URL", &url);
    project.run("run -c eval.yaml").exits(0);
    assert_only_the_owner_gets_in(&project);

    let elsewhere = Headers::start();
    for other in [
        elsewhere.url.clone(),
        elsewhere.url.replace("127.0.0.1", "localhost"),
    ] {
        assert_ne!(project.run(&format!("results list --url {other}")).code, 0);
    }
    let received = elsewhere.received();
    assert!(
        received.len() >= 2
            && received
                .iter()
                .all(|headers| !headers.contains_key("authorization"))
    );

    server.signal(Signal::SIGINT);
    server.wait();
    assert!(project.files("home/owner-tokens").is_empty());
    let _server = serve(&project);
    assert_eq!(
        http(|client| client.get(url.clone() + "/metrics").bearer_auth(&token))
            .unwrap()
            .0,
        401
    );
    project.run("token create ops --role admin").exits(0);
    project.run("trace 1").exits(2).says("token");
}

#[test]
fn a_coordinator_without_tokens_lets_in_only_the_user_who_started_it() {
    let mut farm = Farm::start();
    farm.add_worker(&[]);
    farm.project.write_fees(1, 0);
    farm.project.run("run -c eval.yaml").exits(0);
    assert_only_the_owner_gets_in(&farm.project);
    let log = farm.coordinators[0].stderr();
    assert!(log.contains("owner-tokens") && !log.contains(&owner_token(&farm.url(0)).unwrap()));
}

#[test]
fn the_owner_token_is_not_printed_to_a_log_that_others_can_read() {
    let project = Project::local();
    project.write("serve.log", "");
    std::fs::set_permissions(project.path("serve.log"), Permissions::from_mode(0o644)).unwrap();
    let script = r#"exec "$0" serve --port 0 2>> serve.log"#;
    let _server =
        Process::start(
            project
                .program("sh")
                .args(["-c", script, env!("CARGO_BIN_EXE_evalfarm")]),
        );
    until("it is serving", || {
        project.read("serve.log").contains("Ctrl-C")
    });
    let log = project.read("serve.log");
    assert!(
        log.contains("owner-tokens/127.0.0.1-") && !log.contains("evf_"),
        "{log}"
    );
}

#[test]
fn the_history_is_private_even_in_a_folder_that_is_not() {
    let project = Project::local();
    project.write("home/notes.txt", "the user's own");
    let open_up = |name: &str| {
        std::fs::set_permissions(project.path(name), Permissions::from_mode(0o755)).unwrap()
    };
    open_up("home");
    project.write_fees(1, 0);
    let mut server = project.start("serve --port 0");
    server.until_it_says("Ctrl-C");
    let history = [
        "home/history.db",
        "home/history.db-wal",
        "home/history.db-shm",
        "home/traces",
        "home/locks",
    ];
    assert!(history.iter().all(|name| is_private(project.path(name))));

    history.into_iter().for_each(open_up);
    project.run("run -c eval.yaml").exits(0);
    assert!(
        history.iter().all(|name| is_private(project.path(name)))
            && !is_private(project.path("home"))
    );
}

#[test]
fn the_env_file_gives_the_values_that_node_and_python_read() {
    let mut project = Project::local();
    project.set("OUTSIDE", "from the environment");
    let lines = [
        ("APP_TITLE", "My Shop  # shown in the header", "My Shop"),
        ("PRICE", "it's $5 or $ten", "it's $5 or $ten"),
        ("FOLDER", r"C:\new\data", r"C:\new\data"),
        ("OPTIONS", r#"{"a": "b c"}"#, r#"{"a": "b c"}"#),
        ("NOTE", "\"one\ntwo\\nthree\"", "one\ntwo\nthree"),
        ("OUTSIDE", "from the file", "from the environment"),
    ];
    let assignments: String = lines
        .iter()
        .map(|(name, written, _)| format!("export {name} = {written}\n"))
        .collect();
    project.write(".env", format!("APP_TITLE=an earlier one\n{assignments}"));
    let references: Value = lines
        .iter()
        .map(|(name, ..)| (*name, format!("${{{name}}}")))
        .collect();
    let script = r#"env -0 > seen; exec "$0" sim --stdio"#;
    let server = json!({ "command": "sh", "args": ["-c", script, env!("CARGO_BIN_EXE_evalfarm")], "env": references });
    project.write("servers.yaml", json!({ "own": server }));
    assert!(!project.run("tools own").exits(0).stderr.contains(".env"));
    let seen = project.read("seen");
    for (name, _, value) in lines {
        assert!(
            seen.split('\0')
                .any(|variable| variable == format!("{name}={value}")),
            "{name} in {seen:?}"
        );
    }
}

#[test]
fn a_broken_env_file_breaks_no_command_and_is_never_quoted() {
    let mut project = Project::local();
    project.variables.remove("ANTHROPIC_API_KEY");
    project.write_fees(1, 0);
    let text = b"A=\"hush\nhush \xff\0\nB=hush\0\nEVALFARM_CA_FILE=hush\nANTHROPIC_API_KEY=from-the-file\n";
    std::fs::write(project.path(".env"), text).unwrap();
    for arguments in ["--version", "--help", "run --help", "help serve"] {
        let output = project.run(arguments).exits(0).says("evalfarm");
        assert!(
            output.stderr.is_empty() && !output.stdout.contains("hush"),
            "{arguments}"
        );
    }
    let run = project
        .run("run -c eval.yaml")
        .exits(0)
        .says(".env:1:")
        .says(".env:2:")
        .says(".env:3:");
    assert!(!run.stderr.contains("hush"));
}

#[test]
fn two_histories_keep_their_runs_in_one_runs_dir() {
    let project = Project::local();
    project.write_fees(1, 0);
    let in_history = |history: &str, arguments: &str| {
        let mut command = project.command(&format!("{arguments} --runs-dir runs"));
        Process::start(command.env("EVALFARM_HOME", project.path(history)))
    };
    let notes_by_folder = || {
        let results = project
            .files("runs")
            .into_iter()
            .filter(|file| file.ends_with("results.json"));
        let note_and_folder = |file: std::path::PathBuf| {
            let results: Value = serde_json::from_slice(&std::fs::read(&file).unwrap()).unwrap();
            let folder = file
                .parent()
                .unwrap()
                .file_name()
                .unwrap()
                .to_str()
                .unwrap()
                .to_owned();
            (
                folder,
                results["metadata"]["run_note"].as_str().unwrap().to_owned(),
            )
        };
        results
            .map(note_and_folder)
            .collect::<std::collections::BTreeMap<_, _>>()
    };
    let histories = ["first", "second", "third"];
    let run =
        |history: &str| in_history(history, &format!("run -c eval.yaml --run-note {history}"));
    Output::of(run("first")).exits(0);
    for at_once in [run("second"), run("third")] {
        Output::of(at_once).exits(0).says("Wrote runs/1-");
    }
    let written = notes_by_folder();
    assert_eq!((written.len(), &*written["1"]), (3, "first"));

    // As when the folder comes back from a CI system's artifacts, or from an older version.
    std::fs::remove_file(project.path("runs/1/.run.json")).unwrap();
    for history in histories.into_iter().rev().chain(histories) {
        Output::of(in_history(history, "report 1")).exits(0);
    }
    assert_eq!(notes_by_folder(), written);

    std::fs::remove_dir_all(project.path("runs")).unwrap();
    project.write("runs/1/report.html", "someone's only copy");
    Output::of(in_history("first", "report 1"))
        .exits(0)
        .says("Wrote runs/1-");
    assert_eq!(project.read("runs/1/report.html"), "someone's only copy");
}
