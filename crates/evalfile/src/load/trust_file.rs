//! A worker's trust file.

use std::path::Path;

use serde_json::Value as Json;

use super::problem::{At, Problems, Report, quoted};
use super::shape::{
    Field, Key, Named, Shape, match_keys, record, record_schema, without_raw_prefix,
};
use super::yaml::{self, Node, Pair};
use crate::files::Files;
use crate::trust::{CommandRule, HostRule, Policy};

record!(TrustFile, "a trust file" {
    /// The stdio servers that may be started.
    commands: Vec<CommandEntry>,
    /// For each variable, the hosts that it may be sent to.
    secrets: Named<Vec<HostRule>>,
    /// When given, the only hosts that an eval file may name.
    hosts: Vec<HostRule>,
});

record!(CommandEntry, "a command" {
    /// The command and its arguments.
    run: Vec<String> = required,
    /// Variables that the eval file may set.
    env: Vec<String>,
    /// The worker's variables that the command may be given.
    secrets: Vec<String>,
    /// The folder that it starts in.
    cwd: String,
});

impl Shape for HostRule {
    fn read(node: &Node, report: &mut Report) -> Option<Self> {
        let text = String::read(node, report)?;
        let rule = Self::parse(&text);
        if rule.is_none() {
            let help = "write it like tools.example.com, \"*.example.com\" or http://tools:8080";
            report.error(node.at, format!("{} is not a host", quoted(&text)), help);
        }
        rule
    }

    fn schema() -> Json {
        String::schema()
    }
}

pub fn load_policy(files: &dyn Files, path: &Path) -> Result<Policy, Problems> {
    let mut report = Report::default();
    let root = yaml::read(files, path, &mut report)
        .map_err(|fault| report.add(fault))
        .ok();
    // An empty `hosts:` must close every host, not open them all.
    let lists_hosts = root
        .as_ref()
        .is_some_and(|root| root.get("hosts").is_some());
    let file = root.and_then(|root| TrustFile::read(&root, &mut report));
    let file = file
        .filter(|_| report.is_clean())
        .ok_or_else(|| report.into_problems())?;
    let commands = file
        .commands
        .value
        .unwrap_or_default()
        .into_iter()
        .map(|entry| CommandRule {
            run: entry.run.value.unwrap_or_default(),
            env: entry.env.value.unwrap_or_default(),
            secrets: entry.secrets.value.unwrap_or_default(),
            cwd: entry.cwd.value,
        });
    Ok(Policy {
        commands: commands.collect(),
        secrets: file
            .secrets
            .value
            .into_iter()
            .flat_map(|named| named.0)
            .collect(),
        hosts: lists_hosts.then(|| file.hosts.value.unwrap_or_default()),
    })
}
