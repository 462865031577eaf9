//! The dashboard, in Chromium and over plain HTTP.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::support::{
    Farm, Output, Process, Project, Setup, fixture, free_port, http, owner_token, tool, tools,
    until,
};

const LIMITS: &str = "limits: [{model: 'anthropic:*', requests_per_minute: 6000}]";

fn served(project: &Project, arguments: &str) -> (Process, String) {
    let port = free_port();
    let mut server = project.start(&format!("app --host 127.0.0.1 --port {port} {arguments}"));
    server.until_it_says("The dashboard is at");
    (server, format!("http://127.0.0.1:{port}"))
}

fn journey(project: &Project, name: &str, url: &str, variables: &[(&str, &str)]) {
    let mut node = project.program(tool("node22").get_program().to_str().unwrap());
    // A journey that is given no way in of its own begins signed in.
    node.envs(
        owner_token(url)
            .filter(|_| variables.is_empty())
            .map(|token| ("OWNER_TOKEN", token)),
    );
    node.arg(fixture(&format!("browser/{name}.mjs")))
        .envs(variables.iter().copied());
    node.env("DASHBOARD", url)
        .env("SIM", project.sim.url())
        .env("HOME", project.path("browser"));
    node.env("CHROMIUM", tool("chromium").get_program())
        .env("PACKAGES", tools().join("node"));
    Output::of(Process::start(&mut node)).exits(0);
}

/// An eval of three quick jobs and two that are held, beside a library.
fn stock(project: &Project) {
    project.write_fees(3, 2);
    std::fs::create_dir_all(project.path("library/evals")).unwrap();
    for file in ["eval.yaml", "members.csv"] {
        std::fs::rename(project.path(file), project.path("library/evals").join(file)).unwrap();
    }
    let eval = project.read("library/evals/eval.yaml");
    let mut eval: serde_json::Value = serde_json::from_str(&eval).unwrap();
    eval["servers"] = json!([{ "ref": "library" }]);
    project.write("library/evals/eval.yaml", eval);
    project.write("library/servers.yaml", "library: {url: '$SIM/mcp'}");
    project.write("triage.txt", "Sort {{ticket}}");
    project.write(
        "tickets.yaml",
        "[{vars: {ticket: The site is down}, expected: high}]",
    );
    project.run("prompts save triage triage.txt").exits(0);
    project.run("datasets save tickets tickets.yaml").exits(0);
}

#[test]
fn the_demo_leads_from_the_overview_to_the_faulty_tool_call_and_through_every_view() {
    let project = Project::local();
    project.run("demo").exits(0).says("evalfarm serve --open");
    let (_server, url) = served(&project, "");
    journey(&project, "reading", &url, &[]);
}

#[test]
fn the_overview_finds_a_drop_without_a_gate_and_a_paused_run_does_not_hide_it() {
    let project = Project::local();
    let (_server, url) = served(&project, "");
    let has_alarm_after = |failing: u32, arguments: &str, code| {
        let rows = Vec::from_iter(
            (0..20).map(|id| json!({ "id": id, "word": if id < failing { "no" } else { "yes" } })),
        );
        let checks = json!({ "response_assertions": [{ "type": "equals", "value": "yes" }] });
        project.write_eval(
            json!({ "id": "say", "dataset": rows, "prompt": "SAY {{word}}", "eval": checks }),
        );
        project
            .run(&format!("run -c eval.yaml {arguments}"))
            .exits(code);
        http(|client| client.get(&url))
            .unwrap()
            .1
            .contains("new regression")
    };
    assert!(!has_alarm_after(0, "", 0) && !has_alarm_after(1, "", 1));
    assert!(has_alarm_after(12, "", 1));
    assert!(has_alarm_after(0, "--budget-tokens 1 --concurrency 1", 3));
    assert!(!has_alarm_after(0, "", 0));
}

#[test]
fn runs_are_started_followed_and_ended_on_a_laptop() {
    let project = Project::local();
    stock(&project);
    project.write("home/settings.yaml", LIMITS);
    let (_server, url) = served(&project, "--evals-dir library/evals");
    journey(&project, "operating", &url, &[]);
    assert_eq!(project.json("results show 1")["tags"], json!(["nightly"]));
}

#[test]
fn runs_are_started_followed_and_ended_on_a_farm_behind_tokens() {
    let mut farm = Farm::with(Setup {
        settings: LIMITS,
        ..Setup::default()
    });
    stock(&farm.project);
    farm.variables
        .insert("EVALFARM_LIBRARIES_DIR".to_owned(), "library".to_owned());
    farm.restart_coordinator(0);
    farm.add_worker(&[]);
    let [admin, reader] = ["admin", "read"].map(|role| {
        farm.run(&format!("token create {role} --role {role}"))
            .exits(0)
            .stdout
            .trim()
            .to_owned()
    });
    journey(
        &farm.project,
        "operating",
        &farm.url(0),
        &[("ADMIN_TOKEN", &admin), ("READ_TOKEN", &reader)],
    );

    for path in [
        "/runs/1/delete",
        "/runs/1/cancel",
        "/runs/new",
        "/reports",
        "/library/tools",
    ] {
        let post = |client: &reqwest::Client| {
            client
                .post(farm.url(0) + path)
                .bearer_auth(&reader)
                .body("server=library")
        };
        assert_eq!(http(post).unwrap().0, 403, "{path}");
    }
    for path in [
        "/library/file?path=servers.yaml",
        "/runs/1/jobs/0/trace.jsonl",
        "/runs/1/report.html",
    ] {
        assert!(
            http(|client| client.get(farm.url(0) + path))
                .unwrap()
                .1
                .contains("<h1>Sign in"),
            "{path}"
        );
    }
}

#[test]
fn a_local_port_shows_no_other_file_and_runs_only_an_admins_eval() {
    let mut project = Project::local();
    project.write_fees(1, 0);
    project.write(
        "library/servers.yaml",
        "shop: {url: 'http://127.0.0.1:1/mcp', headers: {x-key: typed-secret}}",
    );
    project
        .run("serve --nats-url nats://127.0.0.1:1")
        .exits(2)
        .says("EVALFARM_DATABASE_URL");
    project
        .run("serve --evals-dir nowhere")
        .exits(2)
        .says("nowhere");
    project
        .run("serve --host 0.0.0.0")
        .exits(2)
        .says("evalfarm token create");
    let (_server, url) = served(&project, "--libraries-dir library");
    let get = |path: &str| http(|client| client.get(url.clone() + path)).unwrap();
    let (status, servers) = get("/library/file?path=servers.yaml");
    assert!(status == 200 && servers.contains("[hidden]") && !servers.contains("typed-secret"));
    assert_eq!(
        [
            get("/library/file?path=../eval.yaml").0,
            get("/reports/view?path=servers.yaml").0
        ],
        [400, 404]
    );
    assert_eq!(
        [get("/runs/x").0, get("/nowhere").0, get("/runs?before=x").0],
        [404, 404, 400]
    );
    assert_eq!(
        http(|client| client.get(&url).header("host", "rebound.example"))
            .unwrap()
            .0,
        403
    );

    for (role, code) in [("submit", 2), ("admin", 0)] {
        project.set("EVALFARM_URL", "");
        let token = project
            .run(&format!("token create {role} --role {role}"))
            .exits(0)
            .stdout;
        project.set("EVALFARM_URL", &url);
        project.set("EVALFARM_TOKEN", token);
        project.run("run -c eval.yaml").exits(code);
    }
}

#[test]
fn open_signs_the_owner_in_and_back_after_signing_out_shows_the_sign_in_page() {
    let mut project = Project::local();
    stock(&project);
    project.write(
        "browser.sh",
        "#!/bin/sh\necho \"$@\" > arguments && mv arguments opened\n",
    );
    std::fs::set_permissions(project.path("browser.sh"), PermissionsExt::from_mode(0o755)).unwrap();
    project.set("BROWSER", project.path("browser.sh").to_str().unwrap());
    let (_server, url) = served(&project, "--open --evals-dir library/evals");
    until("a browser is started", || project.path("opened").exists());
    let opened = project.read("opened");
    assert!(
        !opened.contains(&owner_token(&url).unwrap()),
        "other users can read a command line"
    );
    journey(&project, "signing-out", &url, &[("OPENED", opened.trim())]);
}

#[test]
fn a_trace_with_huge_results_gives_a_small_page_and_a_way_to_the_rest() {
    let project = Project::with_sim(evalfarm_sim::Options {
        result_bytes: 300_000,
        ..Default::default()
    });
    project.write_eval(
        json!({ "id": "long", "prompt": "CALL opening_hours {}\n".repeat(4) + "SAY done" }),
    );
    project.run("run -c eval.yaml").exits(0);
    let (_server, url) = served(&project, "");
    let get = |path: &str| http(|client| client.get(url.clone() + path)).unwrap().1;
    let page = get("/runs/1/jobs/0");
    assert!(
        page.len() < 100_000 && page.contains(r#"href="/runs/1/jobs/0/lines/5">Open all"#),
        "{page}"
    );
    assert!(get("/runs/1/jobs/0/lines/5").len() > 300_000);
    assert!(get("/runs/1/jobs/0/trace.jsonl").len() > 1_200_000);
}
