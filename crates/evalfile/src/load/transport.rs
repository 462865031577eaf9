//! How to reach one server.

use std::collections::BTreeMap;

use evalfarm_model::spec::{OAuth, Part, Setting, Transport};

use super::entry::refuse_other_keys;
use super::format::{AuthEntry, AuthKind, Registration, ServerEntry, TransportKind, VariableName};
use super::problem::{At, quoted};
use super::secrets::{Settings, is_secret_name, verify_http_url, verify_plain_url};
use super::shape::{Field, Placed};
use super::unfilled;

const COMMON_KEYS: &[&str] = &[
    "id",
    "name",
    "transport",
    "session",
    "pool",
    "instructions",
    "isolated",
    "later_tools",
];

impl Settings<'_> {
    /// `url_option` is from `--server-url`, and turns a stdio server into an HTTP one.
    pub fn transport(&mut self, entry: ServerEntry, url_option: Option<&str>) -> Option<Transport> {
        let implied = if entry.command.given {
            TransportKind::Stdio
        } else {
            TransportKind::Http
        };
        let kind = if entry.transport.given {
            entry.transport.value?
        } else {
            implied
        };
        let (subject, keys): (_, &[&str]) = match kind {
            TransportKind::Http => ("an http server", &["url", "headers", "auth"]),
            TransportKind::Stdio => ("a stdio server", &["command", "args", "env", "cwd"]),
        };
        refuse_other_keys(&entry.keys, &[keys, COMMON_KEYS], subject, self.report);
        if kind == TransportKind::Stdio && url_option.is_none() {
            return self.stdio(entry);
        }
        let url = match url_option {
            Some(url) => Some(self.url("--server-url", url, At::NOWHERE)),
            None => self
                .needed(entry.url, "url", subject)
                .map(|Placed(url, at)| self.url("url", &url, at)),
        };
        let mut headers = BTreeMap::new();
        for (name, Placed(value, at)) in entry
            .headers
            .value
            .into_iter()
            .flat_map(|headers| headers.0)
        {
            let value = unfilled::setting("headers", &value, at, self.report);
            let setting = self.named("headers", &name, value.trim(), at);
            self.add_header(&mut headers, name, setting, at);
        }
        let oauth = entry
            .auth
            .value
            .and_then(|auth| self.auth(auth, &mut headers));
        Some(Transport::Http {
            url: url?,
            headers,
            oauth,
        })
    }

    pub fn url(&mut self, key: &str, text: &str, at: At) -> Setting {
        let text = &unfilled::setting(key, text.trim(), at, self.report);
        // A variable can stand for any part, so only the worker can tell whether the whole is valid.
        if !text.contains("${") || !text.starts_with(['$', 'h']) {
            verify_http_url(key, text, at, self.report);
        }
        self.open("url", text, at)
    }

    fn stdio(&mut self, entry: ServerEntry) -> Option<Transport> {
        for (key, field) in [("command", &entry.command), ("cwd", &entry.cwd)] {
            if field
                .value
                .as_ref()
                .is_some_and(|text| text.contains("${") || text.trim().is_empty())
            {
                self.report.error(
                    field.at,
                    format!("`{key}` cannot be empty or hold a variable"),
                    "write the path itself",
                );
            }
        }
        if entry
            .command
            .value
            .as_ref()
            .is_some_and(|command| command.contains(" -"))
        {
            let help = "no shell reads it: write `command: npx` and `args: [-y, NAME]`";
            self.report
                .error(entry.command.at, "`command` holds arguments", help);
        }
        let given = entry.args.value.unwrap_or_default();
        let args = given.iter().enumerate().map(|(index, Placed(text, at))| {
            let text = unfilled::setting("args", text, *at, self.report);
            self.argument(
                index,
                index.checked_sub(1).map(|before| given[before].0.as_str()),
                &text,
                *at,
            )
        });
        let args = args.collect();
        let mut env = BTreeMap::new();
        for (name, Placed(value, at)) in entry.env.value.into_iter().flat_map(|env| env.0) {
            if name.is_empty() || name.contains(['=', '\0']) {
                self.report.error(
                    at,
                    format!("{} cannot name a variable", quoted(&name)),
                    "write `NAME: value`",
                );
            }
            let value = unfilled::setting("env", &value, at, self.report);
            let setting = self.named("env", &name, &value, at);
            env.insert(name, setting);
        }
        let cwd = entry
            .cwd
            .value
            .map(|cwd| unfilled::setting("cwd", &cwd, entry.cwd.at, self.report));
        let Placed(command, at) = self.needed(entry.command, "command", "a stdio server")?;
        Some(Transport::Stdio {
            command: unfilled::setting("command", &command, at, self.report),
            args,
            env,
            cwd,
        })
    }

    fn needed<T>(&mut self, field: Field<T>, key: &str, subject: &str) -> Option<Placed<T>> {
        if !field.given {
            self.report.error(
                field.at,
                format!("{subject} needs `{key}`"),
                format!("add `{key}`"),
            );
        }
        Some(Placed(field.value?, field.at))
    }

    fn add_header(
        &mut self,
        headers: &mut BTreeMap<String, Setting>,
        name: String,
        value: Setting,
        at: At,
    ) {
        if name.is_empty()
            || !name
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "!#$%&'*+-.^_`|~".contains(c))
        {
            self.report.error(
                at,
                format!("{} cannot name a header", quoted(&name)),
                "use letters, digits and -",
            );
        } else if headers
            .keys()
            .any(|known| known.eq_ignore_ascii_case(&name))
        {
            self.report.error(
                at,
                format!("the header `{name}` is set twice"),
                "set it once, in `headers` or by `auth`",
            );
        }
        let breaks = |text: &str| text.contains(|c: char| c.is_control() && c != '\t');
        let is_broken = value.0.iter().any(|part| match part {
            Part::Text(text) => breaks(text),
            Part::Literal(place) => self
                .literals
                .iter()
                .any(|known| known.place == *place && breaks(&known.value)),
            Part::Variable(_) => false,
        });
        if is_broken {
            self.report.error(
                at,
                "a header's value cannot hold a line break",
                "write it on one line",
            );
        }
        headers.insert(name, value);
    }

    /// Bearer and API key auth become headers, and only OAuth is returned.
    fn auth(&mut self, auth: AuthEntry, headers: &mut BTreeMap<String, Setting>) -> Option<OAuth> {
        let kind = auth.r#type.value?;
        let client: &[&str] = &[
            "type",
            "client_id",
            "client_secret",
            "client_secret_env",
            "token_url",
            "scope",
        ];
        let keys: &[&[&str]] = match kind {
            AuthKind::Bearer => &[&["type", "env", "token"]],
            AuthKind::ApiKey => &[&["type", "env", "value", "header_name"]],
            AuthKind::ClientCredentials => {
                &[client, &["client_id_env", "audience", "token_params"]]
            }
            AuthKind::AuthorizationCode => {
                &[client, &["mode", "redirect_url", "authorization_url"]]
            }
        };
        refuse_other_keys(&auth.keys, keys, "this type of auth", self.report);
        for (key, field) in [
            ("token_url", &auth.token_url),
            ("authorization_url", &auth.authorization_url),
        ] {
            if let Some(url) = &field.value {
                verify_plain_url(
                    key,
                    url,
                    field.at,
                    "use `client_id` and `client_secret`",
                    self.report,
                );
            }
        }
        match kind {
            AuthKind::Bearer => {
                let mut token =
                    self.credential(("token", auth.token), ("env", auth.env), Self::secret)?;
                token.0.insert(0, Part::Text("Bearer ".into()));
                self.add_header(headers, "Authorization".into(), token, auth.at);
                None
            }
            AuthKind::ApiKey => {
                let key =
                    self.credential(("value", auth.value), ("env", auth.env), Self::secret)?;
                self.add_header(
                    headers,
                    auth.header_name.value.unwrap_or("X-API-Key".into()),
                    key,
                    auth.at,
                );
                None
            }
            AuthKind::ClientCredentials => self.client_credentials(auth),
            AuthKind::AuthorizationCode => Some(self.authorization_code(auth)),
        }
    }

    fn client_credentials(&mut self, auth: AuthEntry) -> Option<OAuth> {
        let token_url = self.needed(auth.token_url, "token_url", "this type of auth");
        let id = self.credential(
            ("client_id", auth.client_id),
            ("client_id_env", auth.client_id_env),
            Self::open,
        );
        let secret = self.client_secret(auth.client_secret, auth.client_secret_env);
        let mut token_params = BTreeMap::new();
        for (name, Placed(value, at)) in auth
            .token_params
            .value
            .into_iter()
            .flat_map(|params| params.0)
        {
            if is_secret_name(&name) || value.contains("${") {
                let message = "`token_params` are stored with the run, so they cannot hold secrets or variables";
                self.report.error(
                    at,
                    message,
                    "use `client_secret_env` for the client's secret",
                );
            }
            token_params.insert(name, value);
        }
        Some(OAuth::ClientCredentials {
            token_url: token_url?.0,
            client_id: id?,
            client_secret: secret?,
            scope: auth.scope.value,
            audience: auth.audience.value,
            token_params,
        })
    }

    fn authorization_code(&mut self, auth: AuthEntry) -> OAuth {
        let client_id = match auth.mode.value {
            Some(Registration::Dynamic) => {
                if auth.client_id.given {
                    let message = "`client_id` is ignored, since with `mode: dcr` the client registers itself";
                    self.report
                        .notice(auth.client_id.at, message, "keep one of the two");
                }
                None
            }
            Some(Registration::PreRegistered) => self
                .needed(auth.client_id, "client_id", "a pre-registered client")
                .map(|id| id.0),
            None => auth.client_id.value,
        };
        if client_id.as_ref().is_some_and(|id| id.contains("${")) {
            self.report.error(
                auth.at,
                "`client_id` cannot hold a variable here",
                "write the id itself; it is no secret",
            );
        }
        let has_secret = auth.client_secret.given || auth.client_secret_env.given;
        OAuth::AuthorizationCode {
            client_id,
            client_secret: has_secret
                .then(|| self.client_secret(auth.client_secret, auth.client_secret_env))
                .flatten(),
            redirect_url: auth.redirect_url.value,
            scope: auth.scope.value,
            authorization_url: auth.authorization_url.value,
            token_url: auth.token_url.value,
        }
    }

    fn client_secret(
        &mut self,
        text: Field<String>,
        variable: Field<VariableName>,
    ) -> Option<Setting> {
        self.credential(
            ("client_secret", text),
            ("client_secret_env", variable),
            Self::secret,
        )
    }

    /// A value given either as text or by a variable's name. With both, the text is used.
    fn credential(
        &mut self,
        (key, text): (&str, Field<String>),
        (variable_key, variable): (&str, Field<VariableName>),
        read: fn(&mut Self, &str, &str, At) -> Setting,
    ) -> Option<Setting> {
        if let Some(value) = text
            .value
            .as_deref()
            .map(str::trim)
            .filter(|value| !value.is_empty())
        {
            if variable.given {
                let message = format!("`{variable_key}` is ignored, since `{key}` is set");
                self.report
                    .notice(variable.at, message, "keep one of the two");
            }
            let value = unfilled::setting(key, value, text.at, self.report);
            return Some(read(self, &format!("auth.{key}"), &value, text.at));
        }
        if !variable.given && text.given == text.value.is_some() {
            let message = format!("this type of auth needs `{variable_key}` or `{key}`");
            self.report.error(
                text.at,
                message,
                format!("add `{variable_key}` with an environment variable's name"),
            );
        }
        Some(Setting(vec![Part::Variable(variable.value?.0)]))
    }
}
