//! What is tested: a model with its settings.

use serde::{Deserialize, Serialize};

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
    pub const ALL: [Self; 7] = [
        Self::Openai,
        Self::Anthropic,
        Self::AzureOpenai,
        Self::Google,
        Self::Xai,
        Self::Openrouter,
        Self::Local,
    ];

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
