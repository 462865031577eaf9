use std::collections::BTreeMap;
use std::process::Command;

use evalfarm_sim::Options;
use serde_json::Value;

use super::http::owner_token;
use super::process::{Process, free_port, tool, until};
use super::project::{Output, Project};
use super::services::{Certificates, Nats, Postgres, S3};

pub struct Setup {
    pub sim: Options,
    /// Otherwise the traces go to a shared folder.
    pub s3: bool,
    /// For the API, NATS and Postgres.
    pub tls: Option<Certificates>,
    pub logs_messages: bool,
    /// Short, so that faults are mended quickly. Empty for the default.
    pub lease: &'static str,
    /// For the coordinators.
    pub settings: &'static str,
    pub webhook: String,
}

impl Default for Setup {
    fn default() -> Self {
        Self {
            sim: Options::default(),
            s3: false,
            tls: None,
            logs_messages: false,
            lease: "3s",
            settings: "",
            webhook: String::new(),
        }
    }
}

pub struct Farm {
    pub workers: Vec<Process>,
    pub coordinators: Vec<Process>,
    pub postgres: Postgres,
    pub nats: Nats,
    pub s3: Option<S3>,
    pub tls: Option<Certificates>,
    /// The environment of coordinators and workers.
    pub variables: BTreeMap<String, String>,
    /// A client of the first coordinator. It has no provider key and no farm setting.
    pub project: Project,
    ports: Vec<u16>,
}

impl Farm {
    /// With one coordinator and no worker.
    pub fn start() -> Self {
        Self::with(Setup::default())
    }

    pub fn with(setup: Setup) -> Self {
        let mut project = Project::with_sim(setup.sim);
        let (postgres, nats) = (
            Postgres::start(setup.tls.as_ref()),
            Nats::start(setup.tls.as_ref(), setup.logs_messages),
        );
        let s3 = setup.s3.then(S3::start);
        let mut variables = project.variables.clone();
        project.variables.retain(|name, _| !name.ends_with("_KEY"));
        let mut set = |name: &str, value: String| variables.insert(name.to_owned(), value);
        set("EVALFARM_DATABASE_URL", postgres.url.clone());
        set("EVALFARM_NATS_URL", nats.url.clone());
        set(
            "EVALFARM_TRACES_URL",
            format!("file://{}", project.path("home/traces").display()),
        );
        project.write("settings.yaml", setup.settings);
        set("EVALFARM_SETTINGS", "settings.yaml".to_owned());
        set("EVALFARM_WEBHOOK_URL", setup.webhook);
        if !setup.lease.is_empty() {
            set("EVALFARM_LEASE", setup.lease.to_owned());
        }
        for (name, value) in s3.iter().flat_map(|s3| {
            s3.variables()
                .into_iter()
                .chain([("EVALFARM_TRACES_URL", S3::URL.into())])
        }) {
            set(name, value);
        }
        if let Some(tls) = &setup.tls {
            for (name, file) in [
                ("EVALFARM_NATS_CA", "ca"),
                ("EVALFARM_TLS_CERT", "cert"),
                ("EVALFARM_TLS_KEY", "key"),
            ] {
                set(name, tls.file(file));
            }
            project.set("EVALFARM_CA_FILE", tls.file("ca"));
        }
        let (workers, coordinators, ports) = Default::default();
        let mut farm = Self {
            workers,
            coordinators,
            postgres,
            nats,
            s3,
            tls: setup.tls,
            variables,
            project,
            ports,
        };
        farm.add_coordinator();
        farm.project.set("EVALFARM_URL", farm.url(0));
        farm
    }

    pub fn url(&self, coordinator: usize) -> String {
        format!(
            "{}://127.0.0.1:{}",
            if self.tls.is_some() { "https" } else { "http" },
            self.ports[coordinator]
        )
    }

    /// The binary in the operator's environment.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = self.project.command(arguments);
        command.env_clear().envs(&self.variables);
        command
    }

    pub fn run(&self, arguments: &str) -> Output {
        Output::of(Process::start(&mut self.command(arguments)))
    }

    fn coordinator_on(&self, port: u16) -> Process {
        let mut process =
            Process::start(&mut self.command(&format!("serve --listen 127.0.0.1:{port}")));
        process.until_it_says("coordinator is listening");
        process
    }

    pub fn add_coordinator(&mut self) {
        let port = free_port();
        self.coordinators.push(self.coordinator_on(port));
        self.ports.push(port);
    }

    /// Kills it, if it still runs.
    pub fn restart_coordinator(&mut self, index: usize) {
        self.coordinators[index].end();
        self.coordinators[index] = self.coordinator_on(self.ports[index]);
    }

    pub fn add_worker(&mut self, arguments: &[&str]) {
        let mut process =
            Process::start(&mut self.command(&format!("worker {}", arguments.join(" "))));
        process.until_it_says("worker is taking jobs");
        self.workers.push(process);
    }

    #[track_caller]
    pub fn until_status(&self, is_so: impl Fn(&Value) -> bool) {
        until("the farm's status is as expected", || {
            let status = self.project.run("status --format json");
            status.code == 0 && is_so(&status.json())
        });
    }

    /// Calls the first coordinator, knowing only what reflection tells.
    pub fn grpcurl(&self, method: &str, request: &Value) -> Output {
        let method = if method.contains('/') {
            method.to_owned()
        } else {
            format!("evalfarm.v1.Farm/{method}")
        };
        self.project.write("request.json", request);
        let mut grpcurl = self.project.program("sh");
        grpcurl
            .args(["-c", r#"exec "$0" "$@" < request.json"#])
            .arg(tool("grpcurl").get_program());
        grpcurl.args(
            self.tls
                .as_ref()
                .map_or(vec!["-plaintext".to_owned()], |tls| {
                    vec!["-cacert".to_owned(), tls.file("ca")]
                }),
        );
        if let Some(token) = self
            .project
            .variables
            .get("EVALFARM_TOKEN")
            .cloned()
            .or_else(|| owner_token(&self.url(0)))
        {
            grpcurl.args(["-H", &format!("authorization: Bearer {token}")]);
        }
        Output::of(Process::start(grpcurl.args([
            "-d",
            "@",
            &format!("127.0.0.1:{}", self.ports[0]),
            &method,
        ])))
    }
}
