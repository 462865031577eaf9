//! The worker's environment, as far as an eval file may use it.

use std::borrow::Cow;
use std::path::PathBuf;
use std::sync::Arc;

use evalfarm_agent::{Access, Launch};
use evalfarm_evalfile::trust::{Command, LocalContext, LocalContexts, Policy, Refusal};
use evalfarm_model::masking::{Evidence, Secret, password_after};
use evalfarm_model::result::{ErrorKind, ErrorSource, JobError};
use evalfarm_model::spec::{OAuth, Part, Server, Setting, Transport};
use evalfarm_oauth::Token;
use url::Url;

use crate::logins::Logins;
use crate::redact::Redactor;
use crate::secret_parts::{pieces_of, place_in_url, secrets_in};

/// All that a stdio server inherits: what programs need to start, and to reach the network from behind a proxy.
const INHERITED: [&str; 24] = [
    "PATH",
    "HOME",
    "USER",
    "LOGNAME",
    "SHELL",
    "LANG",
    "LC_ALL",
    "TZ",
    "TMPDIR",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "ALL_PROXY",
    "NO_PROXY",
    "http_proxy",
    "https_proxy",
    "all_proxy",
    "no_proxy",
    "NODE_USE_ENV_PROXY",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "NODE_EXTRA_CA_CERTS",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "UV_NATIVE_TLS",
];

pub enum Trust {
    /// The user runs their own files on their own machine.
    Own(LocalContexts),
    /// Others submit the files, and may do only what the operator lists.
    Listed(Arc<Policy>),
}

pub struct RunAccess {
    policy: Option<Arc<Policy>>,
    local: Option<Arc<LocalContext>>,
    /// Values that could stand in another run's text by chance, and so are masked for this run only.
    own_secrets: Redactor,
    /// Credentials that cannot. They are masked for all runs, since a server may show one run what another sent it.
    unique_secrets: Arc<Redactor>,
    logins: Option<Arc<Logins>>,
}

/// CI systems set a variable that has no value to nothing.
pub fn variable(name: &str) -> Option<String> {
    std::env::var(name)
        .ok()
        .map(|value| value.trim().to_owned())
        .filter(|value| !value.is_empty())
}

fn refused(refusal: Refusal) -> JobError {
    JobError::new(ErrorSource::Farm, ErrorKind::Setup, refusal.to_string())
}

/// Completes a setting of the user's own file, for a command that runs no worker.
pub fn fill_as_user(setting: &Setting, context: &Arc<LocalContext>) -> Result<String, JobError> {
    let access = RunAccess {
        policy: None,
        local: Some(context.clone()),
        own_secrets: Redactor::default(),
        unique_secrets: Arc::default(),
        logins: None,
    };
    access.fill(setting, Evidence::None)
}

impl RunAccess {
    pub fn new(
        trust: &Trust,
        run_folder: &str,
        unique_secrets: Arc<Redactor>,
        logins: Arc<Logins>,
    ) -> Self {
        let (policy, local) = match trust {
            Trust::Own(contexts) => (None, Some(contexts.get(run_folder))),
            Trust::Listed(policy) => (Some(policy.clone()), None),
        };
        Self {
            policy,
            local,
            own_secrets: Redactor::default(),
            unique_secrets,
            logins: Some(logins),
        }
    }

    /// Completes all of the servers' settings once, so that what is masked does not depend on which job ran first.
    /// A setting that is refused or missing is reported by the job that needs it.
    pub fn learn_secrets(&self, servers: &[Server]) {
        for server in servers {
            let Transport::Http {
                url,
                headers,
                oauth,
            } = &server.transport
            else {
                _ = self.command(server);
                continue;
            };
            let Ok(url) = self.url(url) else { continue };
            for (name, value) in headers {
                _ = self.sent_value(value, &url, Evidence::of_name(name));
            }
            if let Some(OAuth::ClientCredentials { client_secret, .. }) = oauth {
                _ = self.sent_value(client_secret, &url, Evidence::Certain);
            }
        }
    }

    fn check(&self, rule: impl FnOnce(&Policy) -> Result<(), Refusal>) -> Result<(), JobError> {
        self.policy.as_deref().map_or(Ok(()), rule).map_err(refused)
    }

    fn sent_value(&self, value: &Setting, to: &Url, place: Evidence) -> Result<String, JobError> {
        self.check(|policy| policy.may_send(value, to))?;
        self.fill(value, place.max(Evidence::Possible))
    }

    /// Hides a value as far as `evidence` goes, and the secrets inside it in any case.
    fn hide(&self, name: &str, value: &str, evidence: Evidence) {
        let mut parts = secrets_in(value);
        parts.push((value.to_owned(), evidence));
        parts.extend(pieces_of(value, evidence));
        for secret in parts
            .iter()
            .filter_map(|(part, evidence)| Secret::new(name, part, *evidence))
        {
            if secret.is_unique() {
                &self.unique_secrets
            } else {
                &self.own_secrets
            }
            .hide(secret);
        }
    }

    /// `place` is what the name of the header, variable or option that gets the setting says of it.
    fn fill(&self, setting: &Setting, place: Evidence) -> Result<String, JobError> {
        let missing = |message| JobError::new(ErrorSource::Server, ErrorKind::Credentials, message);
        let mut filled = String::new();
        let mut variables = Vec::new();
        for part in &setting.0 {
            match part {
                Part::Text(text) => filled += text,
                Part::Variable(name) => {
                    let whose = if self.local.is_some() {
                        "your environment or in .env"
                    } else {
                        "the worker's environment"
                    };
                    let value = variable(name)
                        .ok_or_else(|| missing(format!("{name} is not set. Set it in {whose}")))?;
                    self.hide(
                        name,
                        &value,
                        Evidence::of_name(name)
                            .max(place)
                            .max(place_in_url(&filled)),
                    );
                    filled += &value;
                    variables.push((name, value));
                }
                Part::Literal(at) => {
                    let value = self.local.as_ref().and_then(|local| local.literals.get(at)).ok_or_else(|| {
                        missing(format!("the secret typed at {at} is not stored with the run. Use a variable there"))
                    })?;
                    // Where its name did not make the loader take it for a secret, its place or its form did.
                    self.hide(
                        at,
                        value,
                        if place == Evidence::None {
                            Evidence::Certain
                        } else {
                            place
                        },
                    );
                    filled += value;
                }
            }
        }
        // Only the whole setting shows where a variable stands in it, such as for a URL's password.
        for (part, evidence) in secrets_in(&filled) {
            let source = variables.iter().find(|(_, value)| value.contains(&part));
            source.inspect(|(name, _)| self.hide(name, &part, evidence));
        }
        Ok(filled)
    }
}

#[async_trait::async_trait]
impl Access for RunAccess {
    fn provider_variable(&self, name: &str) -> Option<String> {
        let value = variable(name)?;
        // No provider's real key is a plain word, while local servers are given ones such as `ollama`.
        let is_real_key = Secret::new(name, &value, Evidence::Possible).is_some();
        self.hide(
            name,
            &value,
            if is_real_key {
                Evidence::of_name(name)
            } else {
                Evidence::None
            },
        );
        Some(value)
    }

    fn url(&self, setting: &Setting) -> Result<Url, JobError> {
        self.check(|policy| policy.may_read(setting))?;
        let text = self.fill(setting, Evidence::None)?;
        let url = Url::parse(&text)
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"))
            .ok_or_else(|| {
                let message = format!(
                    "`{}` does not give a URL that starts with http:// or https://",
                    setting.shown()
                );
                JobError::new(ErrorSource::Server, ErrorKind::Setup, message)
            })?;
        self.check(|policy| policy.may_reach(setting, &url))?;
        Ok(url)
    }

    fn value_for(&self, value: &Setting, to: &Url) -> Result<String, JobError> {
        self.sent_value(value, to, Evidence::Possible)
    }

    fn command(&self, server: &Server) -> Result<Launch, JobError> {
        let Transport::Stdio {
            command,
            args,
            env,
            cwd,
        } = &server.transport
        else {
            return Err(JobError::new(
                ErrorSource::Farm,
                ErrorKind::Setup,
                format!("{} has no command", server.id),
            ));
        };
        let cwd = match (&self.policy, &self.local) {
            (Some(policy), _) => {
                let command = Command {
                    program: command,
                    args,
                    env,
                    cwd: cwd.as_deref(),
                };
                policy
                    .may_start(&command)
                    .map_err(refused)?
                    .map(PathBuf::from)
            }
            (None, local) => local
                .as_ref()
                .map(|local| local.folder.join(cwd.as_deref().unwrap_or_default())),
        };
        let mut whole_env: Vec<_> = INHERITED
            .iter()
            .filter_map(|&name| Some((name.to_owned(), variable(name)?)))
            .collect();
        // A proxy's address may hold a password.
        whole_env
            .iter()
            .for_each(|(name, value)| self.hide(name, value, Evidence::None));
        for (name, value) in env {
            whole_env.push((name.clone(), self.fill(value, Evidence::of_name(name))?));
        }
        let mut filled_args: Vec<String> = Vec::new();
        for arg in args {
            // `--token=${T}`, `--token ${T}`, `TOKEN=${T}` and `Authorization: Bearer ${T}`.
            let shown = arg.shown();
            let before_value = shown.split(['$', '*']).next().unwrap_or_default();
            let name = match before_value.rsplit_once(['=', ':']) {
                Some((name, _)) => Some(name).filter(|name| !name.contains('/')),
                None => filled_args
                    .last()
                    .map(String::as_str)
                    .filter(|option| option.starts_with('-')),
            };
            let filled = self.fill(arg, name.map_or(Evidence::None, Evidence::of_name))?;
            if let Some(password) = filled_args
                .last()
                .and_then(|option| password_after(option, &filled))
            {
                self.hide(&shown, &filled[password], Evidence::Possible);
            }
            filled_args.push(filled);
        }
        Ok(Launch {
            command: command.clone(),
            args: filled_args,
            env: whole_env,
            cwd,
        })
    }

    async fn signed_in(&self, server: &Url, refused: Option<&str>) -> Result<Token, JobError> {
        let no_worker = || {
            JobError::new(
                ErrorSource::Farm,
                ErrorKind::Setup,
                "only a worker can ask for it",
            )
        };
        self.logins
            .as_ref()
            .ok_or_else(no_worker)?
            .token(server, refused)
            .await
    }

    fn hide_token(&self, token: &str) {
        if let Some(token) = Secret::new("an OAuth token", token, Evidence::Certain) {
            if token.is_unique() {
                &self.unique_secrets
            } else {
                &self.own_secrets
            }
            .hide_token(token);
        }
    }

    fn redact<'a>(&self, text: &'a str) -> Cow<'a, str> {
        match self.unique_secrets.redact(text) {
            Cow::Borrowed(text) => self.own_secrets.redact(text),
            Cow::Owned(text) => self.own_secrets.redact(&text).into_owned().into(),
        }
    }
}
