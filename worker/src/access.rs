//! The worker's environment, as far as an eval file may use it.

use std::borrow::Cow;
use std::path::PathBuf;
use std::sync::Arc;

use evalfarm_agent::{Access, Launch};
use evalfarm_core::load::is_secret_name;
use evalfarm_core::result::{ErrorKind, ErrorSource, JobError};
use evalfarm_core::spec::{Part, Server, Setting, Transport};
use evalfarm_core::trust::{Command, LocalContext, LocalContexts, Policy, Refusal};
use evalfarm_oauth::Token;
use url::Url;

use crate::logins::Logins;
use crate::redact::Redactor;

/// All that a stdio server inherits.
const INHERITED: [&str; 9] = ["PATH", "HOME", "USER", "LOGNAME", "SHELL", "LANG", "LC_ALL", "TZ", "TMPDIR"];

pub enum Trust {
    /// The user runs their own files on their own machine.
    Own(LocalContexts),
    /// Others submit the files, and may do only what the operator lists.
    Listed(Arc<Policy>),
}

pub struct RunAccess {
    policy: Option<Arc<Policy>>,
    local: Option<Arc<LocalContext>>,
    redactor: Arc<Redactor>,
    logins: Option<Arc<Logins>>,
}

/// CI systems set a variable that has no value to nothing.
pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

fn refused(refusal: Refusal) -> JobError {
    JobError::new(ErrorSource::Farm, ErrorKind::Setup, refusal.to_string())
}

/// Completes a setting of the user's own file, for a command that runs no worker.
pub fn fill_as_user(setting: &Setting, context: &Arc<LocalContext>) -> Result<String, JobError> {
    RunAccess { policy: None, local: Some(context.clone()), redactor: Arc::default(), logins: None }
        .fill(setting, false)
}

impl RunAccess {
    pub fn new(trust: &Trust, run_folder: &str, redactor: Arc<Redactor>, logins: Arc<Logins>) -> Self {
        let logins = Some(logins);
        match trust {
            Trust::Own(contexts) => Self { policy: None, local: Some(contexts.get(run_folder)), redactor, logins },
            Trust::Listed(policy) => Self { policy: Some(policy.clone()), local: None, redactor, logins },
        }
    }

    fn check(&self, rule: impl FnOnce(&Policy) -> Result<(), Refusal>) -> Result<(), JobError> {
        self.policy.as_deref().map_or(Ok(()), rule).map_err(refused)
    }

    /// Outside a `secret_place`, a variable is hidden only if its name marks it as secret:
    /// hiding a folder's name or a stage such as `production` would change what the agent sees.
    fn fill(&self, setting: &Setting, secret_place: bool) -> Result<String, JobError> {
        let missing = |message| JobError::new(ErrorSource::Server, ErrorKind::Credentials, message);
        let mut filled = String::new();
        for part in &setting.0 {
            let (value, is_secret) = match part {
                Part::Text(text) => (text.clone(), false),
                Part::Variable(name) => {
                    let whose =
                        if self.local.is_some() { "your environment or in .env" } else { "the worker's environment" };
                    let value =
                        variable(name).ok_or_else(|| missing(format!("{name} is not set. Set it in {whose}")))?;
                    (value, secret_place || is_secret_name(name))
                }
                Part::Literal(place) => {
                    let value = self.local.as_ref().and_then(|local| local.literals.get(place)).ok_or_else(|| {
                        missing(format!("the secret typed at {place} is not stored with the run. Use a variable there"))
                    })?;
                    (value.clone(), true)
                }
            };
            if is_secret {
                self.redactor.hide(&value);
            } else if matches!(part, Part::Variable(_)) {
                self.redactor.hide_inside_url(&value);
            }
            filled.push_str(&value);
        }
        Ok(filled)
    }
}

#[async_trait::async_trait]
impl Access for RunAccess {
    fn provider_variable(&self, name: &str) -> Option<String> {
        let value = variable(name)?;
        if is_secret_name(name) {
            self.redactor.hide(&value)
        } else {
            self.redactor.hide_inside_url(&value)
        }
        Some(value)
    }

    fn url(&self, setting: &Setting) -> Result<Url, JobError> {
        self.check(|policy| policy.may_read(setting))?;
        let text = self.fill(setting, false)?;
        if setting.variables().next().is_some() {
            self.redactor.hide_inside_url(&text);
        }
        let url = Url::parse(&text).ok().filter(|url| matches!(url.scheme(), "http" | "https")).ok_or_else(|| {
            let message = format!("`{}` does not give a URL that starts with http:// or https://", setting.shown());
            JobError::new(ErrorSource::Server, ErrorKind::Setup, message)
        })?;
        self.check(|policy| policy.may_reach(setting, &url))?;
        Ok(url)
    }

    fn value_for(&self, value: &Setting, to: &Url) -> Result<String, JobError> {
        self.check(|policy| policy.may_send(value, to))?;
        self.fill(value, true)
    }

    fn command(&self, server: &Server) -> Result<Launch, JobError> {
        let Transport::Stdio { command, args, env, cwd } = &server.transport else {
            return Err(JobError::new(ErrorSource::Farm, ErrorKind::Setup, format!("{} has no command", server.id)));
        };
        let cwd = match (&self.policy, &self.local) {
            (Some(policy), _) => {
                let command = Command { program: command, args, env, cwd: cwd.as_deref() };
                policy.may_start(&command).map_err(refused)?.map(PathBuf::from)
            }
            (None, local) => local.as_ref().map(|local| local.folder.join(cwd.as_deref().unwrap_or_default())),
        };
        let mut whole_env: Vec<_> =
            INHERITED.iter().filter_map(|&name| Some((name.to_owned(), variable(name)?))).collect();
        for (name, value) in env {
            whole_env.push((name.clone(), self.fill(value, is_secret_name(name))?));
        }
        let mut filled_args: Vec<String> = Vec::new();
        for arg in args {
            // Both `--token=${T}` and `--token ${T}`.
            let shown = arg.shown();
            let option = shown.split_once('=').map(|(option, _)| option).or(filled_args.last().map(String::as_str));
            let is_secret = option.is_some_and(|option| option.starts_with('-') && is_secret_name(option));
            filled_args.push(self.fill(arg, is_secret)?);
        }
        Ok(Launch { command: command.clone(), args: filled_args, env: whole_env, cwd })
    }

    async fn signed_in(&self, server: &Url, refused: Option<&str>) -> Result<Token, JobError> {
        let no_worker = || JobError::new(ErrorSource::Farm, ErrorKind::Setup, "only a worker can ask for it");
        self.logins.as_ref().ok_or_else(no_worker)?.token(server, refused).await
    }

    fn hide_token(&self, token: &str) {
        self.redactor.hide_token(token);
    }

    fn redact<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.redactor.redact(text)
    }
}
