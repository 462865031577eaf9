//! The resolved, secret-free description of a run. It is stored once and never changes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::checks::Checks;
use crate::regrade::Untested;
use crate::row::TraceLocation;
use crate::step::Step;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Spec {
    pub name: String,
    /// The eval file's folder below `evals/`, such as `search/ranking`. Empty at the top.
    pub suite: String,
    pub tags: Vec<String>,
    pub repeats: u32,
    /// The worker pool that can reach this run's servers.
    pub pool: String,
    pub agents: Vec<Agent>,
    pub judge: Option<Agent>,
    pub servers: Vec<Server>,
    pub scenarios: Vec<Scenario>,
    /// Only in a regrade: what the eval file has changed that the stored traces cannot show.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub untested: Vec<Untested>,
    /// The run holds a gate's fresh trials, so its cases are expected to fail together.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub tries_suspects: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Provider {
    Openai,
    Anthropic,
    AzureOpenai,
    Google,
    Xai,
    Openrouter,
    Local,
}

impl Provider {
    pub const ALL: [Self; 7] =
        [Self::Openai, Self::Anthropic, Self::AzureOpenai, Self::Google, Self::Xai, Self::Openrouter, Self::Local];

    pub fn name(self) -> &'static str {
        match self {
            Self::Openai => "openai",
            Self::Anthropic => "anthropic",
            Self::AzureOpenai => "azure_openai",
            Self::Google => "google",
            Self::Xai => "xai",
            Self::Openrouter => "openrouter",
            Self::Local => "local",
        }
    }

    /// `provider:model`, as eval files, settings and the price list name a model.
    pub fn qualify(self, model: &str) -> String {
        format!("{}:{model}", self.name())
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Agent {
    pub id: String,
    pub provider: Provider,
    pub model: String,
    pub system: Option<String>,
    pub temperature: Option<f64>,
    pub max_tokens: Option<u32>,
    pub max_turns: u32,
    /// Working time for one attempt. Waiting for quota and backoff are not counted.
    pub timeout_ms: u64,
    pub base_url: Option<String>,
    pub api_key_env: Option<String>,
    pub price: Option<Price>,
    /// Added to each request body as given.
    pub params: serde_json::Map<String, serde_json::Value>,
}

impl Agent {
    pub const DEFAULT_MAX_TURNS: u32 = 30;
    pub const DEFAULT_TIMEOUT_MS: u64 = 600_000;

    /// What `provider:model` means in an eval file.
    pub fn new(provider: Provider, model: &str) -> Self {
        Self {
            id: provider.qualify(model),
            provider,
            model: model.to_owned(),
            system: None,
            temperature: None,
            max_tokens: None,
            max_turns: Self::DEFAULT_MAX_TURNS,
            timeout_ms: Self::DEFAULT_TIMEOUT_MS,
            base_url: None,
            api_key_env: None,
            price: None,
            params: serde_json::Map::new(),
        }
    }
}

/// US dollars for a million tokens.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Price {
    pub input: f64,
    pub output: f64,
    pub cached_input: Option<f64>,
    pub cache_write: Option<f64>,
    pub long_prompt: Option<LongPrompt>,
}

/// The prices of a whole call whose input is over `above` tokens. Cache prices rise as `input` does.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct LongPrompt {
    pub above: u64,
    pub input: f64,
    pub output: f64,
}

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

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Scenario {
    pub id: String,
    /// Index into [`Spec::agents`] of the only agent that runs this scenario.
    pub pinned_agent: Option<usize>,
    /// Indexes into [`Spec::servers`].
    pub servers: Vec<usize>,
    pub prompt: String,
    pub attachments: Vec<Attachment>,
    pub checks: Checks,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub setup: Vec<Step>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub teardown: Vec<Step>,
    /// A failed job of this scenario fails the run, whatever a baseline or a minimum pass rate would allow.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub must_pass: bool,
    /// The tools that its dataset's rows name, each once.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub row_tools: Vec<RowTool>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RowTool {
    pub name: String,
    /// The scenario itself calls it.
    pub is_step: bool,
    /// The first row that names it, such as `line 7 of orders.csv`.
    pub row: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Attachment {
    pub name: String,
    pub media_type: String,
    pub source: AttachmentSource,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AttachmentSource {
    /// Stored beside the spec, under the hex SHA-256 of its bytes.
    Stored(String),
    /// Handed to the provider, which fetches it.
    Url(String),
}

/// A scenario, or one dataset row of it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Case {
    /// Place in the eval file's order, from 0.
    pub ordinal: u64,
    /// Index into [`Spec::scenarios`].
    pub scenario: usize,
    /// The scenario's id, followed by `/` and the row's id when it has a dataset.
    pub id: String,
    /// The row's values that the scenario uses. `None` without a dataset, where `{{name}}` is plain text.
    pub values: Option<BTreeMap<String, String>>,
    /// The names of the values that go into JSON, and that the row holds as something other than text.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub typed: Vec<String>,
    /// Only in a gate's fresh trials: the places of the checks that count, where the baseline lacks the others.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub only_checks: Option<Vec<usize>>,
    /// Only in a regrade: for each agent and repeat, the trace to grade in place of running the agent.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stored_traces: Vec<Option<TraceLocation>>,
}
