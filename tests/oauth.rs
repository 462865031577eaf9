//! Servers that need OAuth tokens.

use serde_json::{Value, json};

use crate::support::{Authority, Farm, Output, Project, http, until};

pub const LOGIN_KEY: &str = "0123456789abcdef0123456789abcdef";

pub fn signed_in_server(authority: &Authority) -> Value {
    json!({ "id": "guarded", "url": format!("{}/mcp", authority.url), "auth": { "type": "oauth_authorization_code" } })
}

pub fn client_server(authority: &Authority) -> Value {
    let token_url = format!("{}/token", authority.url);
    let auth = json!({ "type": "oauth_client_credentials", "token_url": token_url, "client_id": "ci", "client_secret_env": "CLIENT_SECRET" });
    json!({ "id": "machine", "url": format!("{}/mcp", authority.url), "auth": auth })
}

/// Plays the browser, after a stray visit to the redirect URL.
pub fn sign_in(project: &Project) -> Output {
    let mut login = project.start("login guarded");
    login.until_it_says("code_challenge");
    let address: url::Url = login
        .stderr()
        .lines()
        .find(|line| line.starts_with("http"))
        .unwrap()
        .parse()
        .unwrap();
    let (_, redirect) = address
        .query_pairs()
        .find(|(name, _)| name == "redirect_uri")
        .unwrap();
    assert_eq!(
        http(|client| client.get(format!("{redirect}?code=other&state=other")))
            .unwrap()
            .0,
        404
    );
    http(|client| client.get(address.clone()));
    Output::of(login).exits(0).says("Signed in")
}

fn write_eval(project: &Project, server: Value, pause: &str) {
    let prompt = format!("{pause}\nCALL get_book {{\"book\": 101}}");
    let checks =
        json!({ "response_assertions": [{ "type": "contains", "value": "Frankenstein" }] });
    let scenario =
        json!({ "id": "book", "mcp_servers": [server], "prompt": prompt, "eval": checks });
    project.write(
        "eval.yaml",
        json!({ "agents": ["anthropic:scripted"], "repeats": 6, "scenarios": [scenario] }),
    );
}

/// Revokes every access token while all jobs of these runs are in mid-session.
fn survive_revocation(project: &Project, authority: &Authority, runs: u64) {
    let started: Vec<_> = (0..runs)
        .map(|_| project.start("run -c eval.yaml --retries 0 --concurrency 6"))
        .collect();
    project.until_sim(|stats| stats.held == 6 * runs);
    authority.books().valid.clear();
    project.sim.release();
    started
        .into_iter()
        .for_each(|run| drop(Output::of(run).exits(0).says("6 passed")));
}

#[test]
fn client_credentials_give_one_token_for_all_jobs_and_one_more_after_a_401() {
    let mut project = Project::local();
    let authority = Authority::guarding(&project.sim.url());
    write_eval(&project, client_server(&authority), "HOLD");
    project.set("CLIENT_SECRET", "mistyped-secret");
    let refused = project
        .run("run -c eval.yaml")
        .exits(3)
        .says("invalid_grant")
        .says("token_url");
    assert!(!refused.stdout.contains("mistyped"));

    project.set("CLIENT_SECRET", "issued-client-secret");
    survive_revocation(&project, &authority, 1);
    assert_eq!(authority.books().issued, 2);

    authority.books().expires_in = 1;
    authority.books().unauthorized = 0;
    write_eval(
        &project,
        client_server(&authority),
        "WAIT 600\nCALL get_book {}\nHOLD",
    );
    project.sim.hold();
    let run = project.start("run -c eval.yaml");
    until("the token is renewed", || authority.books().issued >= 4);
    project.sim.release();
    Output::of(run).exits(0);
    assert_eq!(authority.books().unauthorized, 0);
}

fn one_sign_in_serves_all_runs_and_only_its_own_url(project: &Project) {
    let authority = Authority::guarding(&project.sim.url());
    write_eval(project, signed_in_server(&authority), "HOLD");
    project
        .run("run -c eval.yaml")
        .exits(3)
        .says("evalfarm login guarded");
    sign_in(project);
    survive_revocation(project, &authority, 2);
    let (issued, refused_grants) = {
        let books = authority.books();
        (books.issued, books.refused_grants)
    };
    assert_eq!((issued, refused_grants), (2, 0));

    for elsewhere in ["other", "mcp?tenant=2"] {
        project
            .run(&format!(
                "tools guarded --server-url guarded={}/{elsewhere}",
                authority.url
            ))
            .exits(3)
            .says("nobody has signed in");
    }
    authority.books().valid.clear();
    authority.books().refresh_token = None;
    let revoked = project
        .run("tools guarded")
        .exits(3)
        .says("invalid_grant")
        .says("evalfarm login guarded");
    assert!(!revoked.stderr.contains("issued-"));
    project.run("logout guarded").exits(0).says("Forgot");
}

#[test]
fn local_processes_share_a_sign_in() {
    one_sign_in_serves_all_runs_and_only_its_own_url(&Project::local());
}

#[test]
fn a_farms_coordinators_and_workers_share_a_sign_in_once_it_has_a_key() {
    let mut farm = Farm::start();
    write_eval(
        &farm.project,
        signed_in_server(&Authority::guarding(&farm.project.sim.url())),
        "",
    );
    farm.project
        .run("login guarded")
        .exits(2)
        .says("Set EVALFARM_LOGIN_KEY");
    farm.variables
        .insert("EVALFARM_LOGIN_KEY".into(), LOGIN_KEY.into());
    farm.restart_coordinator(0);
    farm.add_coordinator();
    farm.add_worker(&["--concurrency 6"]);
    farm.add_worker(&["--concurrency 6"]);
    one_sign_in_serves_all_runs_and_only_its_own_url(&farm.project);
}
