//! An MCP server, and how to reach it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Server {
    pub id: String,
    pub transport: Transport,
    /// One session serves many jobs. Only for servers that hold no state.
    pub shared_session: bool,
    /// `instructions: false`: the model is not given the server's instructions.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub withholds_instructions: bool,
    /// Its sessions share no state, so the jobs of one case need not take turns.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub isolated: bool,
    /// Tools that it lists only after some call, and that preflight therefore cannot see.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub later_tools: Vec<String>,
}

impl Server {
    pub fn new(id: &str, transport: Transport) -> Self {
        Self {
            id: id.to_owned(),
            transport,
            shared_session: false,
            withholds_instructions: false,
            isolated: false,
            later_tools: Vec::new(),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Transport {
    /// Bearer and API key auth are resolved to `headers`.
    Http {
        url: Setting,
        headers: BTreeMap<String, Setting>,
        oauth: Option<OAuth>,
    },
    Stdio {
        command: String,
        args: Vec<Setting>,
        env: BTreeMap<String, Setting>,
        cwd: Option<String>,
    },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "grant", rename_all = "snake_case")]
pub enum OAuth {
    ClientCredentials {
        token_url: String,
        client_id: Setting,
        client_secret: Setting,
        scope: Option<String>,
        audience: Option<String>,
        token_params: BTreeMap<String, String>,
    },
    AuthorizationCode {
        /// Absent when the client registers itself.
        client_id: Option<String>,
        client_secret: Option<Setting>,
        redirect_url: Option<String>,
        scope: Option<String>,
        authorization_url: Option<String>,
        token_url: Option<String>,
    },
}

/// Text that a worker completes, because parts of it may be secret.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Setting(pub Vec<Part>);

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Part {
    Text(String),
    /// `${NAME}`, read from the worker's environment.
    Variable(String),
    /// A secret typed into the eval file, named by its place there. Its value is a key of [`Literals`].
    Literal(String),
}

impl Setting {
    pub fn text(text: impl Into<String>) -> Self {
        Self(vec![Part::Text(text.into())])
    }
}

/// Secrets typed into an eval file, by place. They stay in the memory of the process that loaded the file.
pub type Literals = BTreeMap<String, String>;

impl Transport {
    pub fn settings(&self) -> Vec<&Setting> {
        match self {
            Self::Stdio { args, env, .. } => args.iter().chain(env.values()).collect(),
            Self::Http {
                url,
                headers,
                oauth,
            } => {
                let of_oauth = match oauth {
                    Some(OAuth::ClientCredentials {
                        client_id,
                        client_secret,
                        ..
                    }) => vec![client_id, client_secret],
                    Some(OAuth::AuthorizationCode { client_secret, .. }) => {
                        client_secret.iter().collect()
                    }
                    None => Vec::new(),
                };
                [url]
                    .into_iter()
                    .chain(headers.values())
                    .chain(of_oauth)
                    .collect()
            }
        }
    }
}

impl Setting {
    pub fn variables(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|part| match part {
            Part::Variable(name) => Some(name.as_str()),
            _ => None,
        })
    }

    /// The setting with no secret filled in.
    pub fn shown(&self) -> String {
        let show = |part: &Part| match part {
            Part::Text(text) => text.clone(),
            Part::Variable(name) => format!("${{{name}}}"),
            Part::Literal(_) => "***".to_owned(),
        };
        self.0.iter().map(show).collect()
    }
}
