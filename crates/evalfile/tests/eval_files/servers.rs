use serde_json::{Value, json};

use crate::Project;

fn project(server: &str) -> Project {
    Project::scenario(&format!("prompt: p, mcp_servers: [{{id: shop, {server}}}]"))
}

fn transport(project: &Project) -> Value {
    json!(project.load().0.spec.servers[0].transport)
}

const URL: &str = "url: 'http://127.0.0.1:1/mcp'";

#[test]
fn variables_are_left_for_the_worker() {
    let http = transport(&project(
        "url: 'http://${HOST}/mcp', auth: {type: bearer, env: T}, headers: {X-Key: 'a${K}'}",
    ));
    assert_eq!(
        http["url"],
        json!([{"text": "http://"}, {"variable": "HOST"}, {"text": "/mcp"}])
    );
    assert_eq!(
        http["headers"]["Authorization"],
        json!([{"text": "Bearer "}, {"variable": "T"}])
    );
    assert_eq!(
        http["headers"]["X-Key"],
        json!([{"text": "a"}, {"variable": "K"}])
    );
    let stdio = transport(&project(
        "command: run, args: ['$${A}', 8080], env: {DEBUG: true}",
    ));
    assert_eq!(
        stdio["args"],
        json!([[{"text": "${"}, {"text": "A}"}], [{"text": "8080"}]])
    );
    assert_eq!(stdio["env"]["DEBUG"], json!([{"text": "true"}]));
}

#[test]
fn both_oauth_grants_and_shared_sessions_load() {
    let auth = "type: oauth_client_credentials, token_url: 'http://127.0.0.1:1/t', client_id_env: I, client_secret_env: S";
    let project_with = |auth| project(&format!("{URL}, session: shared, auth: {{{auth}}}"));
    assert!(project_with(auth).load().0.spec.servers[0].shared_session);
    assert_eq!(
        transport(&project_with(auth))["oauth"]["client_secret"],
        json!([{"variable": "S"}])
    );
    let oauth = &transport(&project_with("type: oauth_authorization_code, mode: dcr"))["oauth"];
    assert_eq!(
        (&oauth["grant"], &oauth["client_id"]),
        (&json!("authorization_code"), &Value::Null)
    );
}

#[test]
fn a_literal_secret_stays_out_of_the_spec_and_a_farm_refuses_it() {
    let http = |keys: &str| project(&format!("{URL}, {keys}"));
    let stdio = |keys: &str| project(&format!("command: run, {keys}"));
    let option = project(URL)
        .with(|o| o.server_urls = vec![("shop".into(), "http://127.0.0.1:2?key=s3cr3t".into())]);
    for (project, place, variable) in [
        (
            http("auth: {type: bearer, token: s3cr3t}"),
            "auth.token",
            "SHOP_TOKEN",
        ),
        (
            http("auth: {type: api_key, value: s3cr3t}"),
            "auth.value",
            "SHOP_VALUE",
        ),
        (
            http("auth: {type: oauth_authorization_code, client_secret: s3cr3t}"),
            "auth.client_secret",
            "SHOP_CLIENT_SECRET",
        ),
        (
            http("headers: {Authorization: Bearer s3cr3t}"),
            "headers.Authorization",
            "SHOP_AUTHORIZATION",
        ),
        (
            project("url: 'http://me:s3cr3t@127.0.0.1:1'"),
            "url",
            "SHOP_PASSWORD",
        ),
        (
            project("url: 'http://${HOST}/?v=1&apiKey=s3cr3t&w=2'"),
            "url",
            "SHOP_API_KEY",
        ),
        (option, "url", "SHOP_KEY"),
        (
            stdio("env: {SHOP_TOKEN: s3cr3t}"),
            "env.SHOP_TOKEN",
            "SHOP_TOKEN",
        ),
        (
            stdio("env: {DB: 'postgres://me:s3cr3t@127.0.0.1/db'}"),
            "env.DB",
            "SHOP_PASSWORD",
        ),
        (stdio("args: [--token=s3cr3t]"), "args.0", "SHOP_TOKEN"),
        (
            stdio("args: [--api-key, s3cr3t, --verbose]"),
            "args.1",
            "SHOP_API_KEY",
        ),
        (
            stdio("args: [--header, 'Authorization: Bearer s3cr3t']"),
            "args.1",
            "SHOP_AUTHORIZATION",
        ),
    ] {
        let loaded = project.load().0;
        assert_eq!(
            json!(loaded.literals),
            json!({format!("servers.shop.{place}"): "s3cr3t"})
        );
        assert!(!json!(loaded.spec).to_string().contains("s3cr3t"));
        let errors = project
            .with(|options| options.refuse_literal_secrets = true)
            .errors();
        assert!(
            errors.contains(&format!("write ${{{variable}}}")) && !errors.contains("s3cr3t"),
            "{errors}"
        );
    }
}

#[test]
fn a_misplaced_secret_is_refused_without_being_quoted() {
    let agent = |keys| {
        Project::new(&format!(
            "agents: [{{id: a, provider: local, model: m, {keys}}}]\nscenarios: []"
        ))
    };
    for (project, expected) in [
        (
            agent("base_url: 'http://me:s3cr3t@127.0.0.1:1'"),
            "holds credentials",
        ),
        (agent("api_key: sk-s3cr3t"), "did you mean `api_key_env`?"),
        (
            project(&format!("{URL}, auth: {{type: bearer, env: sk-s3cr3t}}")),
            "the name of an environment variable",
        ),
        (
            project(&format!("{URL}, auth: {{type: bearer, token:s3cr3t}}")),
            "unknown key `token:…`",
        ),
        (
            project(&format!("{URL}, auth: Bearer s3cr3t")),
            "expected auth",
        ),
        (
            project("url: 'htp://me:s3cr3t@127.0.0.1'"),
            "not a valid URL",
        ),
        (project("command: run --token s3cr3t"), "holds arguments"),
    ] {
        let errors = project.errors();
        assert!(
            errors.contains(expected) && !errors.contains("s3cr3t"),
            "{errors}"
        );
    }
}

#[test]
fn server_url_replaces_an_address_or_a_command() {
    let redirect = |server, id: &str| {
        project(server).with(|o| o.server_urls = vec![(id.into(), "http://127.0.0.1:2".into())])
    };
    let kept = transport(&redirect(
        "url: 'http://127.0.0.1:1', headers: {A: b}",
        "shop",
    ));
    assert_eq!(
        (&kept["url"], &kept["headers"]["A"]),
        (
            &json!([{"text": "http://127.0.0.1:2"}]),
            &json!([{"text": "b"}])
        )
    );
    assert_eq!(transport(&redirect("command: run", "shop"))["type"], "http");
    redirect(URL, "shpo").fails_with("did you mean `shop`?");
}

#[test]
fn a_run_has_one_pool() {
    assert_eq!(project(URL).load().0.spec.pool, "default");
    assert_eq!(
        project("command: a, pool: lab}, {id: b, command: b")
            .load()
            .0
            .spec
            .pool,
        "lab"
    );
    let split = project("command: a, pool: lab}, {id: b, command: b, pool: dmz");
    split.fails_with("pass --pool");
    assert_eq!(
        split
            .with(|options| options.pool = Some("all".into()))
            .load()
            .0
            .spec
            .pool,
        "all"
    );
    project("command: a, pool: Lab.1").fails_with("cannot name a pool");
}

#[test]
fn scenarios_share_servers_by_id() {
    let config = "agents: [local:m]\nscenarios:\n- {id: a, prompt: p, servers: [shop]}\n\
                  - {id: b, prompt: p, mcp_servers: [{id: shop, command: x}]}\n\
                  - {id: c, prompt: p, mcp_servers: [{id: shop, command: LAST}]}";
    assert_eq!(
        Project::new(&config.replace("LAST", "x"))
            .load()
            .0
            .spec
            .servers
            .len(),
        1
    );
    Project::new(config).fails_with("the server `shop` is defined differently on line 4");
}
