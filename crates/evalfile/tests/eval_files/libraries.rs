use std::fs;
use std::path::{Path, PathBuf};

use evalfarm_evalfile::files::{Disk, eval_files_in};
use evalfarm_evalfile::load::{Discard, Options, load};
use evalfarm_model::spec::AttachmentSource;

use crate::{Project, strings};

fn project(config: &str) -> Project {
    Project::new(config)
        .file(
            "/p/agents.yaml",
            "- {id: fast, provider: local, model: s}\n- {name: deep, provider: google, model: l}",
        )
        .file(
            "/p/servers.yaml",
            "live: {command: shop}\nstaging: {command: shop2}\nbroken: {comand: x, a: 1, a: 2}",
        )
        .file(
            "/p/test-cases/one.yaml",
            "id: total\nprompt: Total?\nmcp_servers: [{ref: live}]\nsnapshot_eval: {}",
        )
        .file(
            "/p/test-cases/two.yaml",
            "id: refund\nprompt: Refund\nservers: [live]\nsnapshot_eval_enabled: true",
        )
        .file("/p/test-cases/wip.yaml", "id: [")
}

/// Each scenario with its servers, and each agent with its jobs.
fn plan(project: &Project) -> String {
    let loaded = project.load().0;
    let spec = &loaded.spec;
    let scenarios = spec.scenarios.iter().map(|scenario| {
        let servers: Vec<_> = scenario
            .servers
            .iter()
            .map(|&index| &*spec.servers[index].id)
            .collect();
        format!("{}@{}", scenario.id, servers.join("+"))
    });
    let agents = spec
        .agents
        .iter()
        .zip(&loaded.jobs_by_agent)
        .map(|(agent, jobs)| format!("{}={jobs}", agent.id));
    scenarios.chain(agents).collect::<Vec<_>>().join(" ")
}

const REFS: &str = "tags: [a]\nagents: [{ref: fast}]\nscenarios: [{ref: total, mcp_servers: [{ref: staging}]}, {ref: refund}]";

#[test]
fn refs_and_overlays_resolve_despite_broken_neighbours() {
    let project = project(REFS).with(|options| options.tags = strings(&["b", "a"]));
    assert_eq!(plan(&project), "total@staging refund@live fast=2");
    let loaded = project.load().0;
    assert_eq!(loaded.library_root.unwrap(), Path::new("/p"));
    assert_eq!(
        (&*loaded.spec.name, &*loaded.spec.suite, loaded.spec.tags),
        ("orders", "shop", strings(&["a", "b"]))
    );
    assert_eq!(loaded.notices.len(), 1);
}

#[test]
fn a_broken_library_entry_is_reported_where_it_stands_once_it_is_used() {
    project(&REFS.replace("staging", "broken"))
        .fails_with("/p/servers.yaml:3:10: unknown key `comand`");
    let missing = project(&REFS.replace("refund", "refunds"));
    missing.fails_with("unknown test case `refunds`\n  help: did you mean `refund`?");
    missing.fails_with("/p/test-cases/wip.yaml:");
    assert_eq!(
        plan(&missing.with(|options| options.scenarios = strings(&["total"]))),
        "total@staging fast=1"
    );
}

#[test]
fn options_choose_scenarios_agents_and_servers() {
    let with = |change: fn(&mut Options)| project(REFS).with(change);
    assert_eq!(
        plan(&with(|o| o.agents_all = true)),
        "total@staging refund@live fast=2 deep=2"
    );
    let chosen = with(|o| (o.agents, o.repeats) = (strings(&["deep", "local:q:7b"]), Some(3)));
    assert_eq!(
        plan(&chosen),
        "total@staging refund@live deep=6 local:q:7b=6"
    );
    let overridden = with(|o| {
        o.server_override_all = strings(&["live"]);
        o.server_overrides = vec![("refund".into(), strings(&["staging", "live"]))];
    });
    assert_eq!(plan(&overridden), "total@live refund@staging+live fast=2");
    with(|o| o.scenarios = strings(&["totl"]))
        .fails_with("unknown scenario `totl`\n  help: did you mean `total`?");
    with(|o| o.agents = strings(&["deap"])).fails_with("did you mean `deep`?");
    with(|o| o.agents = strings(&["opnai:m"])).fails_with("did you mean `openai`?");
    with(|o| o.server_override_all = strings(&["stagin"])).fails_with("did you mean `staging`?");
    with(|o| o.repeats = Some(0)).fails_with("at least one repeat");
    with(|o| o.libraries_dir = Some("/elsewhere".into()))
        .fails_with("add it to /elsewhere/agents.yaml");
}

#[test]
fn a_scenario_s_agent_pins_it() {
    let config =
        "agents: [fast, deep]\nscenarios: [{id: a, prompt: p}, {id: b, prompt: p, agent: deep}]\n";
    assert_eq!(plan(&project(config)), "a@ b@ fast=1 deep=2");
    assert_eq!(
        plan(&project(config).with(|o| o.scenarios = strings(&["b"]))),
        "b@ deep=1"
    );
    assert_eq!(
        plan(&project(config).with(|o| o.agents = strings(&["fast"]))),
        "a@ b@ fast=2"
    );
    assert_eq!(
        plan(&project(&format!(
            "{config}run_defaults: {{selected_agents: [fast]}}"
        ))),
        "a@ fast=1"
    );
    assert_eq!(
        plan(&project("scenarios: [{id: b, prompt: p, agent: deep}]")),
        "b@ deep=1"
    );
}

#[test]
fn attachments_are_stored_once_by_content() {
    let attach = |list: &str| {
        let config =
            format!("agents: [fast]\nscenarios: [{{id: s, prompt: p, attachments: [{list}]}}]");
        project(&config)
            .file("/p/files/a.png", "hi")
            .file("/p/big.pdf", vec![0; (20 << 20) + 1])
    };
    let list = "{path: files/a.png}, {data: 'data:text/plain;base64,aGk='}, {url: 'http://127.0.0.1:1/r.pdf?v=1'}";
    let (loaded, sink) = attach(list).load();
    let attachments = &loaded.spec.scenarios[0].attachments;
    let described: Vec<_> = attachments
        .iter()
        .map(|one| (&*one.name, &*one.media_type))
        .collect();
    assert_eq!(
        described,
        [
            ("a.png", "image/png"),
            ("attachment", "text/plain"),
            ("r.pdf", "application/pdf")
        ]
    );
    let AttachmentSource::Stored(hash) = &attachments[1].source else {
        panic!("not stored")
    };
    assert_eq!(
        (sink.attachments.len(), &*sink.attachments[hash]),
        (1, &b"hi"[..])
    );
    attach("{path: big.pdf}").fails_with("over the limit of 20 MiB");
    attach("{path: a.zip}").fails_with("not known to be an image, a PDF or text");
    attach("{path: a.png, data: aGk=}").fails_with("exactly one of");
}

#[test]
fn an_upload_cannot_reach_the_disk() {
    let folder = tempfile::tempdir().unwrap();
    let private = folder.path().join("private.csv");
    fs::write(&private, "q\n1").unwrap();
    for path in [
        private.display().to_string(),
        format!("../../../../..{}", private.display()),
    ] {
        Project::scenario(&format!("prompt: '{{{{q}}}}', dataset: '{path}'"))
            .fails_with("there is no file");
        Project::scenario(&format!("prompt: p, attachments: [{{path: '{path}'}}]"))
            .fails_with("there is no file");
    }
}

#[test]
fn a_folder_yields_its_eval_files_and_their_hash_ignores_location() {
    let folder = tempfile::tempdir().unwrap();
    let eval = "agents: [fast]\nscenarios: [{id: s, prompt: '{{q}}', dataset: evals/rows.yaml}]";
    for (name, content) in [
        ("agents.yaml", "fast: {provider: local, model: m}"),
        ("test-cases/t.yaml", "id: t"),
        (".git/x.yaml", ""),
        ("evals/rows.yaml", "- q: 1"),
        ("evals/notes.md", ""),
        ("evals/z.yaml", eval),
        ("evals/a/b/deep.yml", eval),
    ] {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
    let found = eval_files_in(folder.path()).unwrap();
    let expected: Vec<PathBuf> = ["evals/a/b/deep.yml", "evals/z.yaml"]
        .map(|name| folder.path().join(name))
        .into();
    assert_eq!(found, expected);
    let [deep, top] =
        [0, 1].map(|index| load(&Disk, &found[index], &Options::default(), &mut Discard).unwrap());
    assert_eq!((&*deep.spec.suite, &*top.spec.suite), ("a/b", ""));
    assert_eq!(deep.config_hash, top.config_hash);
}
