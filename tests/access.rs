//! Tokens, TLS, and what a browser can reach.

use serde_json::json;

use crate::support::{Certificates, Farm, Setup, http};

fn token(farm: &Farm, name: &str, role: &str) -> String {
    farm.run(&format!("token create {name} --role {role}"))
        .exits(0)
        .stdout
        .trim()
        .to_owned()
}

#[test]
fn each_role_may_do_only_its_own_and_a_revoked_token_nothing() {
    let mut farm = Farm::start();
    farm.add_worker(&[]);
    farm.project.write_fees(1, 0);
    farm.project.run("run -c eval.yaml").exits(0);
    let [reader, submitter, admin] =
        ["read", "submit", "admin"].map(|role| token(&farm, &format!("{role}-token"), role));
    assert!(
        !farm
            .postgres
            .sql("SELECT tokens::text FROM tokens")
            .contains(&admin[4..])
    );

    let metrics = |farm: &Farm, token: &str| {
        http(|client| client.get(farm.url(0) + "/metrics").bearer_auth(token))
            .unwrap()
            .0
    };
    assert_eq!(
        (
            metrics(&farm, ""),
            metrics(&farm, "evf_wrong"),
            metrics(&farm, &reader)
        ),
        (401, 401, 200)
    );
    assert_eq!(
        http(|client| client.get(farm.url(0) + "/readyz"))
            .unwrap()
            .0,
        200
    );
    farm.grpcurl("ListRuns", &json!({})).says("Unauthenticated");

    let commands = [
        "status",
        "watch 1",
        "trace 1",
        "results show 1 --runs-dir out",
        "run -c eval.yaml",
        "cancel 1",
        "retry 1",
    ];
    let commands = commands.into_iter().chain([
        "prune --older-than 1d",
        "token list",
        "token create more --role read",
        "delete 1",
    ]);
    for (secret, allowed) in [("", 0), (&*reader, 4), (&*submitter, 7), (&*admin, 11)] {
        farm.project.set("EVALFARM_TOKEN", secret);
        for (place, command) in commands.clone().enumerate() {
            let output = farm
                .project
                .run(command)
                .exits(if place < allowed { 0 } else { 2 });
            assert!(
                place < allowed || output.stderr.contains("token"),
                "{}",
                output.stderr
            );
        }
    }
    assert_eq!(
        farm.project.json("results show 2")["submitted_by"],
        "submit-token"
    );
    farm.project
        .run("token create more --role read")
        .exits(2)
        .says("in use");

    for name in ["more", "read-token", "submit-token", "admin-token"] {
        farm.project.run(&format!("token revoke {name}")).exits(0);
    }
    farm.project.run("status").exits(2);
    assert_eq!(metrics(&farm, ""), 401);
}

#[test]
fn without_tokens_the_farm_stays_on_loopback_and_shuts_out_web_pages() {
    let farm = Farm::start();
    farm.run("serve --listen 0.0.0.0:0")
        .exits(2)
        .says("evalfarm token create");

    let status = |name: &str, value: &str| {
        http(|client| client.get(farm.url(0) + "/metrics").header(name, value))
            .unwrap()
            .0
    };
    assert_eq!(status("origin", &farm.url(0)), 200);
    assert_eq!(status("host", "localhost:1"), 200);
    assert_eq!(status("origin", "https://site.example"), 403);
    assert_eq!(status("origin", "null"), 403);
    assert_eq!(status("host", "rebound.example"), 403);
    let form = |client: &reqwest::Client| {
        client
            .post(farm.url(0) + "/evalfarm.v1.Farm/SubmitRun")
            .header("origin", "https://site.example")
    };
    assert_eq!(http(form).unwrap().0, 403);
}

#[test]
fn the_api_nats_and_postgres_all_work_over_tls_with_credentials() {
    let mut farm = Farm::with(Setup {
        tls: Some(Certificates::new()),
        ..Setup::default()
    });
    farm.add_worker(&[]);
    farm.project
        .set("EVALFARM_TOKEN", token(&farm, "ci", "submit"));
    farm.project.write_fees(3, 0);
    farm.project.run("run -c eval.yaml").exits(0);
    assert_eq!(
        farm.grpcurl("GetRun", &json!({ "run_id": 1 })).json()["verdict"],
        "passed"
    );

    let stranger = Certificates::new();
    farm.project.set("EVALFARM_CA_FILE", stranger.file("ca"));
    farm.project.run("status").exits(3).says("certificate");
    farm.run(&format!("worker --nats-ca {}", stranger.file("ca")))
        .exits(3)
        .says("cannot connect to NATS");
    let untrusting = farm
        .postgres
        .url
        .replace(&farm.tls.as_ref().unwrap().file("ca"), &stranger.file("ca"));
    farm.run(&format!("token list --database-url {untrusting}"))
        .exits(3)
        .says("certificate");
    for wrong in [
        format!(
            "worker --nats-url {}",
            farm.nats.url.replace("7f3a", "0000")
        ),
        format!(
            "token list --database-url {}",
            farm.postgres.url.replace("7f3a", "0000")
        ),
    ] {
        assert!(
            !farm
                .run(&wrong)
                .exits(3)
                .says("cannot connect")
                .stderr
                .contains("service-password")
        );
    }
}
