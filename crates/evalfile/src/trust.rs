//! What a worker's operator lets eval files do. Whoever submits a run is not that operator.

mod host;

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use evalfarm_model::spec::{Literals, Setting};
use serde_json::json;
use url::Url;

pub use self::host::{HostRule, is_loopback};

/// A worker's trust file. The default starts no command, reads no variable, and reaches any host.
#[derive(Debug, Clone, Default)]
pub struct Policy {
    pub(crate) commands: Vec<CommandRule>,
    /// For each variable, the hosts that it may be sent to.
    pub(crate) secrets: BTreeMap<String, Vec<HostRule>>,
    /// When given, the only hosts that an eval file may name.
    pub(crate) hosts: Option<Vec<HostRule>>,
}

#[derive(Debug, Clone)]
pub(crate) struct CommandRule {
    /// The command and its arguments. `*` stands for any one argument that is not an option.
    pub(crate) run: Vec<String>,
    /// Variables that the eval file may set. Left open, one such as `LD_PRELOAD` would run any code.
    pub(crate) env: Vec<String>,
    /// The worker's variables that the command may be given.
    pub(crate) secrets: Vec<String>,
    pub(crate) cwd: Option<String>,
}

/// A stdio server as an eval file describes it.
pub struct Command<'a> {
    pub program: &'a str,
    pub args: &'a [Setting],
    pub env: &'a BTreeMap<String, Setting>,
    pub cwd: Option<&'a str>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error(
        "this worker may not start that command. Its operator must add to the trust file, under `commands:`  - {0}"
    )]
    Command(String),
    #[error(
        "this worker may not send ${{{variable}}} to {host}. \
         Its operator must add to the trust file, under `secrets:`  {variable}: [\"{host}\"]"
    )]
    Secret { variable: String, host: String },
    #[error(
        "this worker may not reach {0}. Its operator must add to the trust file, under `hosts:`  - \"{0}\""
    )]
    Host(String),
}

/// Stands for a host that a refusal must not name, because a variable's value is part of it.
const UNNAMED_HOST: &str = "<the server's host>";

impl Policy {
    /// To be asked before a URL's variables are read.
    pub fn may_read(&self, setting: &Setting) -> Result<(), Refusal> {
        match setting
            .variables()
            .find(|name| !self.secrets.contains_key(*name))
        {
            Some(name) => Err(Refusal::Secret {
                variable: name.to_owned(),
                host: host_to_name(setting),
            }),
            None => Ok(()),
        }
    }

    /// `url` is `setting` with its variables filled in.
    pub fn may_reach(&self, setting: &Setting, url: &Url) -> Result<(), Refusal> {
        if self
            .hosts
            .as_ref()
            .is_some_and(|hosts| !hosts.iter().any(|rule| rule.matches(url)))
        {
            return Err(Refusal::Host(host_to_name(setting)));
        }
        self.check_secrets(setting, url, || host_to_name(setting))
    }

    pub fn may_send(&self, value: &Setting, to: &Url) -> Result<(), Refusal> {
        self.check_secrets(value, to, || HostRule::text_for(to))
    }

    fn check_secrets(
        &self,
        value: &Setting,
        to: &Url,
        host: impl Fn() -> String,
    ) -> Result<(), Refusal> {
        let listed = |name: &str| {
            self.secrets
                .get(name)
                .is_some_and(|hosts| hosts.iter().any(|rule| rule.guards(to)))
        };
        match value.variables().find(|name| !listed(name)) {
            Some(name) => Err(Refusal::Secret {
                variable: name.to_owned(),
                host: host(),
            }),
            None => Ok(()),
        }
    }

    /// Gives the folder to start the command in, if its rule names one.
    pub fn may_start(&self, command: &Command) -> Result<Option<&str>, Refusal> {
        let words: Vec<_> = [command.program.to_owned()]
            .into_iter()
            .chain(command.args.iter().map(Setting::shown))
            .collect();
        let secrets: Vec<_> = command
            .args
            .iter()
            .chain(command.env.values())
            .flat_map(Setting::variables)
            .collect();
        let fits = |(place, (allowed, word)): (usize, (&String, &String))| {
            allowed == word || (allowed == "*" && place > 0 && !word.starts_with('-'))
        };
        let allows = |rule: &&CommandRule| {
            rule.run.len() == words.len()
                && rule.run.iter().zip(&words).enumerate().all(fits)
                && command.env.keys().all(|name| rule.env.contains(name))
                && secrets
                    .iter()
                    .all(|name| rule.secrets.iter().any(|listed| listed == name))
                && command
                    .cwd
                    .is_none_or(|cwd| rule.cwd.as_deref() == Some(cwd))
        };
        if let Some(rule) = self.commands.iter().find(allows) {
            return Ok(rule.cwd.as_deref());
        }
        let env: Vec<_> = command.env.keys().collect();
        let mut rule = json!({ "run": words, "env": env, "secrets": secrets, "cwd": command.cwd });
        if let Some(fields) = rule.as_object_mut() {
            fields.retain(|_, value| !value.is_null() && *value != json!([]));
        }
        Err(Refusal::Command(rule.to_string()))
    }
}

/// The host of a URL setting, as far as it can be told without reading a variable.
fn host_to_name(url: &Setting) -> String {
    let host = Url::parse(&url.shown())
        .ok()
        .map(|url| HostRule::text_for(&url));
    host.filter(|host| !host.contains('$'))
        .unwrap_or_else(|| UNNAMED_HOST.to_owned())
}

/// What a local run's worker needs beyond the stored spec.
#[derive(Clone, Default)]
pub struct LocalContext {
    pub literals: Literals,
    /// The eval file's folder.
    pub folder: PathBuf,
}

/// Hands each local run's context, by its storage folder, from the coordinator to the worker in the same process.
#[derive(Clone, Default)]
pub struct LocalContexts(Arc<Mutex<HashMap<String, Arc<LocalContext>>>>);

impl LocalContexts {
    pub fn insert(&self, run_folder: &str, context: LocalContext) {
        self.0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .insert(run_folder.to_owned(), Arc::new(context));
    }

    pub fn remove(&self, run_folder: &str) {
        self.0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .remove(run_folder);
    }

    pub fn get(&self, run_folder: &str) -> Arc<LocalContext> {
        self.0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .get(run_folder)
            .cloned()
            .unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use evalfarm_model::spec::Part;

    use super::*;

    fn policy(value: serde_json::Value) -> Policy {
        let files =
            crate::files::Memory([("/trust.yaml".into(), value.to_string().into_bytes())].into());
        crate::load::load_policy(&files, "/trust.yaml".as_ref()).unwrap()
    }

    fn around(before: &str, variable: &str, after: &str) -> Setting {
        Setting(vec![
            Part::Text(before.into()),
            Part::Variable(variable.into()),
            Part::Text(after.into()),
        ])
    }

    fn url(text: &str) -> Url {
        text.parse().unwrap()
    }

    #[test]
    fn a_secret_goes_only_to_its_hosts_and_a_refusal_says_what_to_add() {
        let policy = policy(json!({ "secrets": { "TOKEN": ["tools.example"] } }));
        let bearer = around("Bearer ", "TOKEN", "");
        assert_eq!(
            policy.may_send(&bearer, &url("https://tools.example/mcp")),
            Ok(())
        );
        assert!(
            policy
                .may_send(&bearer, &url("http://tools.example/mcp"))
                .is_err()
        );
        let refusal = policy
            .may_send(&bearer, &url("https://other.example/mcp"))
            .unwrap_err()
            .to_string();
        assert!(
            refusal.ends_with(r#"TOKEN: ["other.example"]"#),
            "{refusal}"
        );
        assert!(
            policy
                .may_send(&around("", "HOME", ""), &url("https://tools.example"))
                .is_err()
        );
    }

    #[test]
    fn a_refusal_never_shows_a_host_made_from_a_secret() {
        let policy = policy(json!({ "secrets": { "TOKEN": ["tools.example"] } }));
        let setting = around("https://", "TOKEN", ".other.example/");
        assert_eq!(policy.may_read(&setting), Ok(()));
        let refusal = policy
            .may_reach(&setting, &url("https://hunter2.other.example/"))
            .unwrap_err();
        assert_eq!(
            refusal,
            Refusal::Secret {
                variable: "TOKEN".into(),
                host: UNNAMED_HOST.into()
            }
        );
        assert!(Policy::default().may_read(&setting).is_err());
    }

    #[test]
    fn a_host_list_closes_all_other_hosts() {
        let reach = |policy: &Policy, text| policy.may_reach(&Setting::text(text), &url(text));
        let closed = policy(json!({ "hosts": ["*.corp.example"] }));
        assert_eq!(reach(&closed, "http://a.corp.example/mcp"), Ok(()));
        assert_eq!(
            reach(&closed, "https://b.example/"),
            Err(Refusal::Host("b.example".into()))
        );
        assert_eq!(reach(&Policy::default(), "https://b.example/"), Ok(()));
    }

    #[test]
    fn a_command_must_match_in_arguments_environment_secrets_and_folder() {
        let rule = json!({ "run": ["node", "/srv/a.js", "*"], "env": ["KEY"], "secrets": ["A_KEY"], "cwd": "/srv" });
        let listed = policy(json!({ "commands": [rule] }));
        let start = |policy: &Policy, args: &[&str], env: &[(&str, &str)], cwd| {
            let args: Vec<_> = args.iter().map(|&arg| Setting::text(arg)).collect();
            let env = env
                .iter()
                .map(|&(name, secret)| (name.to_owned(), around("", secret, "")))
                .collect();
            policy
                .may_start(&Command {
                    program: "node",
                    args: &args,
                    env: &env,
                    cwd,
                })
                .map(|cwd| cwd.map(str::to_owned))
        };
        assert_eq!(
            start(&listed, &["/srv/a.js", "x"], &[("KEY", "A_KEY")], None),
            Ok(Some("/srv".into()))
        );
        assert!(start(&listed, &["/srv/b.js", "x"], &[], None).is_err());
        assert!(start(&listed, &["/srv/a.js", "--eval"], &[], None).is_err());
        assert!(start(&listed, &["/srv/a.js", "x", "y"], &[], None).is_err());
        assert!(
            start(
                &listed,
                &["/srv/a.js", "x"],
                &[("NODE_OPTIONS", "A_KEY")],
                None
            )
            .is_err()
        );
        assert!(start(&listed, &["/srv/a.js", "x"], &[("KEY", "B_KEY")], None).is_err());
        assert!(start(&listed, &["/srv/a.js", "x"], &[], Some("/tmp")).is_err());

        let Err(Refusal::Command(advice)) =
            start(&Policy::default(), &["b.js"], &[("K", "S")], Some("/b"))
        else {
            panic!("the default policy starts nothing");
        };
        let advised = policy(
            json!({ "commands": [serde_json::from_str::<serde_json::Value>(&advice).unwrap()] }),
        );
        assert!(start(&advised, &["b.js"], &[("K", "S")], Some("/b")).is_ok());
    }
}
