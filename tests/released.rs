//! Histories that a released evalfarm wrote. Every later build must open them whole, and go on with them.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::gate::faulty_library;
use crate::oauth::LOGIN_KEY;
use crate::support::{Farm, Project, RUNTIME, fixture, free_port, http};

/// Copies a history to the desk. Only the trace store's own files stay compressed.
fn unpack(project: &Project, size: &str) -> Value {
    let folder = PathBuf::from(fixture(&format!("released/52f1cb3/{size}")));
    for entry in walkdir::WalkDir::new(&folder)
        .into_iter()
        .map(Result::unwrap)
        .filter(|entry| entry.file_type().is_file())
    {
        let name = entry.path().strip_prefix(&folder).unwrap();
        let (mut file, mut bytes) = (project.path(name), std::fs::read(entry.path()).unwrap());
        if name.extension() == Some("zst".as_ref()) && !name.starts_with("home/traces") {
            file.set_extension("");
            bytes = zstd::decode_all(&*bytes).unwrap();
        }
        std::fs::create_dir_all(file.parent().unwrap()).unwrap();
        std::fs::write(file, bytes).unwrap();
    }
    project.read("facts.json").parse().unwrap()
}

fn local_history() -> (Project, Value) {
    let mut project = Project::local();
    project.set("LIBRARY_URL", project.sim.url() + "/mcp");
    let facts = unpack(&project, "local");
    (project, facts)
}

fn farm_history() -> (Farm, Value) {
    let mut farm = Farm::start();
    farm.coordinators[0].end();
    let facts = unpack(&farm.project, "farm");
    farm.postgres
        .sql("DROP SCHEMA public CASCADE; CREATE SCHEMA public");
    farm.postgres.sql(&farm.project.read("database.sql"));
    farm.variables
        .insert("LIBRARY_URL".into(), farm.project.sim.url() + "/mcp");
    farm.variables
        .insert("EVALFARM_LOGIN_KEY".into(), LOGIN_KEY.into());
    farm.restart_coordinator(0);
    farm.project
        .set("EVALFARM_TOKEN", facts["token"].as_str().unwrap());
    farm.project
        .write("trust.yaml", "secrets: {LIBRARY_URL: [127.0.0.1]}");
    farm.add_worker(&["--trust-file trust.yaml"]);
    (farm, facts)
}

/// Later builds may add keys.
#[track_caller]
fn assert_holds(now: &Value, then: &Value, place: &str) {
    match (now, then) {
        (_, Value::Object(fields)) => fields
            .iter()
            .for_each(|(key, then)| assert_holds(&now[key], then, &format!("{place}.{key}"))),
        (Value::Array(now), Value::Array(then)) if now.len() == then.len() => {
            now.iter()
                .zip(then)
                .for_each(|(now, then)| assert_holds(now, then, place));
        }
        _ => assert_eq!(now, then, "{place}"),
    }
}

fn opens_whole(project: &Project, facts: &Value) {
    for (command, then) in facts["shown"].as_object().unwrap() {
        assert_holds(&project.json(command), then, command);
    }
    for (run, traces) in (1..).zip(facts["traces"].as_array().unwrap()) {
        assert_eq!(
            project
                .run(&format!("export {run} --as traces"))
                .exits(0)
                .stdout,
            traces.as_str().unwrap()
        );
        project
            .run(&format!("report {run} --runs-dir out"))
            .exits(0);
    }
    assert_holds(
        &project.read("out/1/results.json").parse().unwrap(),
        &project.read("results.json").parse().unwrap(),
        "results.json",
    );
    project.run("report --input .").exits(0);
    project.run("trace 2").exits(0).says("get_loan");
    project.run("results search Lyon").exits(0).says("city");
    project.run("compare 1 2").exits(0).says("regression");
}

fn goes_on(project: &Project) {
    project
        .run("resume 3 --budget-tokens 10000000")
        .exits(0)
        .says("8 passed");
    project
        .run("regrade 1 -c eval.yaml")
        .exits(0)
        .says("8 passed");
    // What the model only thought was stored as part of its answer.
    project
        .run("regrade 5 -c musing.yaml")
        .exits(1)
        .says("Lyon");

    // A check begins to use a column, which gives every row another id.
    let mut eval: Value = project.read("eval.yaml").parse().unwrap();
    let checks = eval["scenarios"][0]["eval"]["response_assertions"]
        .as_array_mut()
        .unwrap();
    checks.push(json!({ "type": "contains", "value": "{{unit}}" }));
    project.write("eval.yaml", eval);
    project
        .run("regrade 1 -c eval.yaml")
        .exits(0)
        .says("8 passed");
    let faulty = faulty_library();
    for baseline in ["main", "release"] {
        let held = project
            .run(&format!(
                "run -c eval.yaml --baseline {baseline} --format json"
            ))
            .exits(0)
            .json();
        assert_eq!(
            [
                &held["baseline_run"],
                &held["gate"]["agents"][0]["paired_cases"]
            ],
            [1, 8]
        );
        project
            .run(&format!(
                "run -c eval.yaml --baseline {baseline} --server-url library={}/mcp",
                faulty.url()
            ))
            .exits(1);
    }
    project
        .run("delete 1")
        .exits(2)
        .says("accepted baseline of `release`");
}

/// Nothing may be sent to its address, which is no longer the test's own. So it is opened here.
fn assert_signed_in(project: &Project, facts: &Value, stored: &str, key: &str) {
    let (id, encrypted) = stored.split_once('|').unwrap();
    let login: evalfarm_oauth::Login = evalfarm_oauth::Key::from_secret(key.as_bytes())
        .decrypt(encrypted, id)
        .unwrap();
    assert!(login.can_be_renewed() && login.token(login.since_ms).value == "issued-access-1");
    let server =
        json!({ "url": facts["signed_in"], "auth": { "type": "oauth_authorization_code" } });
    project.write("servers.yaml", json!({ "guarded": server }));
    project.run("logout guarded").exits(0).says("Forgot");
}

fn sqlite(file: &Path, sql: &'static str) -> Option<String> {
    use sqlx::Connection;
    sqlx::any::install_default_drivers();
    RUNTIME.block_on(async {
        let mut database = sqlx::AnyConnection::connect(&format!("sqlite://{}", file.display()))
            .await
            .unwrap();
        let found = sqlx::query_scalar(sql)
            .fetch_optional(&mut database)
            .await
            .unwrap();
        database.close().await.unwrap();
        found
    })
}

const SIGN_IN: &str = "SELECT id || '|' || encrypted FROM logins";
const FROM_THE_FUTURE: &str = "INSERT INTO _sqlx_migrations (version, description, success, checksum, execution_time) \
                               SELECT 9999, description, success, checksum, 0 FROM _sqlx_migrations WHERE version = 1";

#[test]
fn a_local_history_opens_and_goes_on() {
    let (project, facts) = local_history();
    opens_whole(&project, &facts);
    goes_on(&project);
    let database = project.path("home/history.db");
    assert_signed_in(
        &project,
        &facts,
        &sqlite(&database, SIGN_IN).unwrap(),
        &project.read("home/login.key"),
    );

    let port = free_port();
    let mut server = project.start(&format!("serve --port {port}"));
    server.until_it_says("The dashboard is at");
    let status = |token: &str| {
        http(|client| {
            client
                .post(format!("http://127.0.0.1:{port}/api/ListRuns"))
                .bearer_auth(token)
                .body("{}")
        })
        .unwrap()
        .0
    };
    assert_eq!(
        [status(facts["token"].as_str().unwrap()), status("other")],
        [200, 401]
    );
    server.end();

    sqlite(&database, FROM_THE_FUTURE);
    project
        .run("results list")
        .exits(2)
        .says("written by a newer evalfarm");
}

#[test]
fn a_farms_history_opens_and_goes_on() {
    let (farm, facts) = farm_history();
    opens_whole(&farm.project, &facts);
    goes_on(&farm.project);
    assert_signed_in(
        &farm.project,
        &facts,
        &farm.postgres.sql(SIGN_IN),
        LOGIN_KEY,
    );
    farm.postgres.sql(FROM_THE_FUTURE);
    farm.run(&format!("serve --port {}", free_port()))
        .exits(2)
        .says("written by a newer evalfarm");
}

#[test]
fn newer_plans_traces_and_results_are_refused() {
    let (project, _) = local_history();
    let from_the_future = |text: &[u8]| {
        String::from_utf8_lossy(text).replacen(r#""version":1,"#, r#""version":9,"#, 1)
    };
    project.write(
        "results.json",
        from_the_future(project.read("results.json").as_bytes()),
    );
    project
        .run("report --input .")
        .exits(2)
        .says("newer evalfarm");

    // Run 5 has the newest folder, and one trace. Its place in the pack is stored, so it is given the new length.
    let pack = project.packs().into_iter().max().unwrap();
    let plan = pack.parent().unwrap().with_file_name("plan.json.zst");
    for file in [&pack, &plan] {
        let text = from_the_future(&zstd::decode_all(&*std::fs::read(file).unwrap()).unwrap());
        std::fs::write(file, zstd::encode_all(text.as_bytes(), 1).unwrap()).unwrap();
    }
    let sql = format!(
        "UPDATE results SET pack_length = {} WHERE run_id = 5",
        std::fs::metadata(&pack).unwrap().len()
    );
    sqlite(&project.path("home/history.db"), sql.leak());
    project
        .run("trace 5 0")
        .says("format 9 by a newer evalfarm");
    project
        .run("regrade 5 -c musing.yaml")
        .says("plan.json.zst was written in format 9 by a newer evalfarm");
}
