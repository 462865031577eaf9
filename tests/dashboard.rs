//! The dashboard, in Chromium and over plain HTTP.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::support::{Desk, Farm, Output, Process, Setup, fixture, free_port, http, owner_token, tool, tools, until};

const LIMITS: &str = "limits: [{model: 'anthropic:*', requests_per_minute: 6000}]";

fn served(desk: &Desk, arguments: &str) -> (Process, String) {
    let port = free_port();
    let mut server = desk.start(&format!("app --host 127.0.0.1 --port {port} {arguments}"));
    server.until_it_says("The dashboard is at");
    (server, format!("http://127.0.0.1:{port}"))
}

fn journey(desk: &Desk, name: &str, url: &str, variables: &[(&str, &str)]) {
    let mut node = desk.program(tool("node22").get_program().to_str().unwrap());
    // A journey that is given no way in of its own begins signed in.
    node.envs(owner_token(url).filter(|_| variables.is_empty()).map(|token| ("OWNER_TOKEN", token)));
    node.arg(fixture(&format!("browser/{name}.mjs"))).envs(variables.iter().copied());
    node.env("DASHBOARD", url).env("SIM", desk.sim.url()).env("HOME", desk.path("browser"));
    node.env("CHROMIUM", tool("chromium").get_program()).env("PACKAGES", tools().join("node"));
    Output::of(Process::start(&mut node)).exits(0);
}

/// An eval of three quick jobs and two that are held, beside a library.
fn stock(desk: &Desk) {
    desk.write_fees(3, 2);
    std::fs::create_dir_all(desk.path("library/evals")).unwrap();
    for file in ["eval.yaml", "members.csv"] {
        std::fs::rename(desk.path(file), desk.path("library/evals").join(file)).unwrap();
    }
    let eval = desk.read("library/evals/eval.yaml");
    let mut eval: serde_json::Value = serde_json::from_str(&eval).unwrap();
    eval["servers"] = json!([{ "ref": "library" }]);
    desk.write("library/evals/eval.yaml", eval);
    desk.write("library/servers.yaml", "library: {url: '$SIM/mcp'}");
    desk.write("triage.txt", "Sort {{ticket}}");
    desk.write("tickets.yaml", "[{vars: {ticket: The site is down}, expected: high}]");
    desk.run("prompts save triage triage.txt").exits(0);
    desk.run("datasets save tickets tickets.yaml").exits(0);
}

#[test]
fn the_demo_leads_from_the_overview_to_the_faulty_tool_call_and_through_every_view() {
    let desk = Desk::local();
    desk.run("demo").exits(0).says("evalfarm serve --open");
    let (_server, url) = served(&desk, "");
    journey(&desk, "reading", &url, &[]);
}

#[test]
fn the_overview_finds_a_drop_without_a_gate_and_a_paused_run_does_not_hide_it() {
    let desk = Desk::local();
    let (_server, url) = served(&desk, "");
    let has_alarm_after = |failing: u32, arguments: &str, code| {
        let rows =
            Vec::from_iter((0..20).map(|id| json!({ "id": id, "word": if id < failing { "no" } else { "yes" } })));
        let checks = json!({ "response_assertions": [{ "type": "equals", "value": "yes" }] });
        desk.write_eval(json!({ "id": "say", "dataset": rows, "prompt": "SAY {{word}}", "eval": checks }));
        desk.run(&format!("run -c eval.yaml {arguments}")).exits(code);
        http(|client| client.get(&url)).unwrap().1.contains("new regression")
    };
    assert!(!has_alarm_after(0, "", 0) && !has_alarm_after(1, "", 1));
    assert!(has_alarm_after(12, "", 1));
    assert!(has_alarm_after(0, "--budget-tokens 1 --concurrency 1", 3));
    assert!(!has_alarm_after(0, "", 0));
}

#[test]
fn runs_are_started_followed_and_ended_on_a_laptop() {
    let desk = Desk::local();
    stock(&desk);
    desk.write("home/settings.yaml", LIMITS);
    let (_server, url) = served(&desk, "--evals-dir library/evals");
    journey(&desk, "operating", &url, &[]);
    assert_eq!(desk.json("results show 1")["tags"], json!(["nightly"]));
}

#[test]
fn runs_are_started_followed_and_ended_on_a_farm_behind_tokens() {
    let mut farm = Farm::with(Setup { settings: LIMITS, ..Setup::default() });
    stock(&farm.desk);
    farm.variables.insert("EVALFARM_LIBRARIES_DIR".to_owned(), "library".to_owned());
    farm.restart_coordinator(0);
    farm.add_worker(&[]);
    let [admin, reader] = ["admin", "read"]
        .map(|role| farm.run(&format!("token create {role} --role {role}")).exits(0).stdout.trim().to_owned());
    journey(&farm.desk, "operating", &farm.url(0), &[("ADMIN_TOKEN", &admin), ("READ_TOKEN", &reader)]);

    for path in ["/runs/1/delete", "/runs/1/cancel", "/runs/new", "/reports", "/library/tools"] {
        let post =
            |client: &reqwest::Client| client.post(farm.url(0) + path).bearer_auth(&reader).body("server=library");
        assert_eq!(http(post).unwrap().0, 403, "{path}");
    }
    for path in ["/library/file?path=servers.yaml", "/runs/1/jobs/0/trace.jsonl", "/runs/1/report.html"] {
        assert!(http(|client| client.get(farm.url(0) + path)).unwrap().1.contains("<h1>Sign in"), "{path}");
    }
}

#[test]
fn a_local_port_shows_no_other_file_and_runs_only_an_admins_eval() {
    let mut desk = Desk::local();
    desk.write_fees(1, 0);
    desk.write("library/servers.yaml", "shop: {url: 'http://127.0.0.1:1/mcp', headers: {x-key: typed-secret}}");
    desk.run("serve --nats-url nats://127.0.0.1:1").exits(2).says("EVALFARM_DATABASE_URL");
    desk.run("serve --evals-dir nowhere").exits(2).says("nowhere");
    desk.run("serve --host 0.0.0.0").exits(2).says("evalfarm token create");
    let (_server, url) = served(&desk, "--libraries-dir library");
    let get = |path: &str| http(|client| client.get(url.clone() + path)).unwrap();
    let (status, servers) = get("/library/file?path=servers.yaml");
    assert!(status == 200 && servers.contains("[hidden]") && !servers.contains("typed-secret"));
    assert_eq!([get("/library/file?path=../eval.yaml").0, get("/reports/view?path=servers.yaml").0], [400, 404]);
    assert_eq!([get("/runs/x").0, get("/nowhere").0, get("/runs?before=x").0], [404, 404, 400]);
    assert_eq!(http(|client| client.get(&url).header("host", "rebound.example")).unwrap().0, 403);

    for (role, code) in [("submit", 2), ("admin", 0)] {
        desk.set("EVALFARM_URL", "");
        let token = desk.run(&format!("token create {role} --role {role}")).exits(0).stdout;
        desk.set("EVALFARM_URL", &url);
        desk.set("EVALFARM_TOKEN", token);
        desk.run("run -c eval.yaml").exits(code);
    }
}

#[test]
fn open_signs_the_owner_in_and_back_after_signing_out_shows_the_sign_in_page() {
    let mut desk = Desk::local();
    stock(&desk);
    desk.write("browser.sh", "#!/bin/sh\necho \"$@\" > arguments && mv arguments opened\n");
    std::fs::set_permissions(desk.path("browser.sh"), PermissionsExt::from_mode(0o755)).unwrap();
    desk.set("BROWSER", desk.path("browser.sh").to_str().unwrap());
    let (_server, url) = served(&desk, "--open --evals-dir library/evals");
    until("a browser is started", || desk.path("opened").exists());
    let opened = desk.read("opened");
    assert!(!opened.contains(&owner_token(&url).unwrap()), "other users can read a command line");
    journey(&desk, "signing-out", &url, &[("OPENED", opened.trim())]);
}

#[test]
fn a_trace_with_huge_results_gives_a_small_page_and_a_way_to_the_rest() {
    let desk = Desk::with_sim(evalfarm_sim::Options { result_bytes: 300_000, ..Default::default() });
    desk.write_eval(json!({ "id": "long", "prompt": "CALL opening_hours {}\n".repeat(4) + "SAY done" }));
    desk.run("run -c eval.yaml").exits(0);
    let (_server, url) = served(&desk, "");
    let get = |path: &str| http(|client| client.get(url.clone() + path)).unwrap().1;
    let page = get("/runs/1/jobs/0");
    assert!(page.len() < 100_000 && page.contains(r#"href="/runs/1/jobs/0/lines/5">Open all"#), "{page}");
    assert!(get("/runs/1/jobs/0/lines/5").len() > 300_000);
    assert!(get("/runs/1/jobs/0/trace.jsonl").len() > 1_200_000);
}
