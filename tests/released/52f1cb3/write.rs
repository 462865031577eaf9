//! What wrote the two histories beside this file. It is a module of the tests at commit 52f1cb3, and is not built here.
//! It takes the folder to write to from `HISTORIES`, and needs `pg_dump` on `PATH`.

use std::path::{Path, PathBuf};

use serde_json::json;

use crate::gate::faulty_library;
use crate::oauth::{LOGIN_KEY, sign_in, signed_in_server};
use crate::support::{Authority, Desk, Farm, Output, Process};

fn keep(folder: &Path, name: impl AsRef<Path>, bytes: impl AsRef<[u8]>) {
    let file = folder.join(name);
    std::fs::create_dir_all(file.parent().unwrap()).unwrap();
    std::fs::write(file, bytes).unwrap();
}

fn keep_zipped(folder: &Path, name: &str, bytes: impl AsRef<[u8]>) {
    keep(
        folder,
        format!("{name}.zst"),
        zstd::encode_all(bytes.as_ref(), 19).unwrap(),
    );
}

fn write_history(desk: &Desk, size: &str) -> PathBuf {
    let folder = PathBuf::from(std::env::var("HISTORIES").unwrap()).join(size);
    // The rows have no ids. The library's next version is wrong for members 13, 32 and so on.
    let members = [1, 2, 13, 32, 51, 70, 89, 108];
    let rows =
        members.map(|member| format!("{member},{},cents\n", evalfarm_sim::expected_answer(member)));
    desk.write(
        "members.csv",
        "member,answer,unit\n".to_owned() + &rows.concat(),
    );
    let scenario = json!({
        "id": "fees",
        "servers": ["library"],
        "dataset": "members.csv",
        "prompt": "How much does member {{member}} owe in late fees?",
        "eval": { "response_assertions": [{ "type": "equals", "value": "{{answer}}" }] },
    });
    let servers = json!({ "library": { "url": "${LIBRARY_URL}" } });
    desk.write("eval.yaml", json!({ "agents": ["anthropic:scripted-careful"], "servers": servers, "scenarios": [scenario] }));
    let checks = json!({ "response_assertions": [{ "type": "contains", "value": "Paris" }] });
    let musing = json!({ "id": "city", "prompt": "SAY <think>Perhaps Paris? No.</think>Lyon", "eval": checks });
    desk.write(
        "musing.yaml",
        json!({ "agents": ["openai:scripted"], "scenarios": [musing] }),
    );

    let faulty = faulty_library();
    desk.run("run -c eval.yaml --tag main --runs-dir out")
        .exits(0);
    desk.run(&format!(
        "run -c eval.yaml --tag main --baseline main --server-url library={}/mcp",
        faulty.url()
    ))
    .exits(1);
    desk.run("run -c eval.yaml --concurrency 1 --budget-tokens 3000")
        .exits(3)
        .says("budget");
    desk.run("regrade 1 -c eval.yaml").exits(0);
    desk.run("run -c musing.yaml").exits(0);
    desk.run("baseline accept 1 --as release").exits(0);
    desk.run("results index").exits(0);

    desk.write("triage.txt", "Sort {{ticket}}");
    let first = desk.json("prompts save triage triage.txt");
    desk.write("triage.txt", "Sort {{ticket}} by urgency");
    desk.run(&format!(
        "prompts save triage triage.txt --checksum {}",
        first["checksum"].as_str().unwrap()
    ))
    .exits(0);
    desk.write(
        "tickets.yaml",
        "[{vars: {ticket: The site is down}, expected: high}]",
    );
    desk.run("datasets save tickets tickets.yaml").exits(0);

    let authority = Authority::guarding(&desk.sim.url());
    desk.write("servers.yaml", json!([signed_in_server(&authority)]));
    sign_in(desk);

    let mut commands = vec![
        "results list".to_owned(),
        "baseline list".into(),
        "prompts show triage".into(),
    ];
    commands.extend([
        "prompts show triage --version 1".to_owned(),
        "datasets show tickets".into(),
    ]);
    commands.extend((1..=5).flat_map(|run| {
        [
            format!("summary {run}"),
            format!("results show {run} --jobs"),
        ]
    }));
    let shown: serde_json::Map<_, _> = commands
        .into_iter()
        .map(|command| (command.clone(), desk.json(&command)))
        .collect();
    let traces: Vec<_> = (1..=5)
        .map(|run| {
            desk.run(&format!("export {run} --as traces"))
                .exits(0)
                .stdout
        })
        .collect();
    let token = desk.json("token create ops --role admin")["secret"].take();
    let facts = json!({ "shown": shown, "traces": traces, "token": token, "signed_in": format!("{}/mcp", authority.url) });
    keep_zipped(&folder, "facts.json", facts.to_string());
    keep_zipped(&folder, "results.json", desk.read("out/1/results.json"));
    for name in ["eval.yaml", "members.csv", "musing.yaml"] {
        keep(&folder, name, desk.read(name));
    }
    for file in desk.files("home/traces") {
        keep(
            &folder,
            file.strip_prefix(desk.path("")).unwrap(),
            std::fs::read(&file).unwrap(),
        );
    }
    folder
}

#[test]
fn local() {
    let mut desk = Desk::local();
    desk.set("LIBRARY_URL", desk.sim.url() + "/mcp");
    let folder = write_history(&desk, "local");
    assert!(!desk.path("home/history.db-wal").exists());
    keep_zipped(
        &folder,
        "home/history.db",
        std::fs::read(desk.path("home/history.db")).unwrap(),
    );
    keep(&folder, "home/login.key", desk.read("home/login.key"));
}

#[test]
fn farm() {
    let mut farm = Farm::start();
    farm.variables
        .insert("LIBRARY_URL".into(), farm.desk.sim.url() + "/mcp");
    farm.variables
        .insert("EVALFARM_LOGIN_KEY".into(), LOGIN_KEY.into());
    farm.restart_coordinator(0);
    farm.desk
        .write("trust.yaml", "secrets: {LIBRARY_URL: [127.0.0.1]}");
    farm.add_worker(&["--trust-file trust.yaml"]);
    let folder = write_history(&farm.desk, "farm");
    let mut dump = farm.desk.program("pg_dump");
    let dump = Output::of(Process::start(dump.args([
        "--inserts",
        "--no-owner",
        &farm.postgres.url,
    ])))
    .exits(0)
    .stdout;
    let statements = dump
        .lines()
        .filter(|line| !line.starts_with('\\') && !line.starts_with("--") && !line.is_empty());
    keep_zipped(
        &folder,
        "database.sql",
        Vec::from_iter(statements).join("\n"),
    );
}
