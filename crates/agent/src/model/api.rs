//! Which wire format a model is spoken to in. OpenAI and Azure have two, and the user need not know which fits.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use evalfarm_model::spec::{Agent, Provider};
use url::Url;

use super::chat::Chat;
use super::codec::Codec;
use super::failure::Cause;
use super::gemini::Gemini;
use super::messages::Messages;
use super::params;
use super::responses::Responses;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Api {
    Chat,
    Responses,
    Messages,
    Gemini,
}

impl Api {
    pub fn codec(self) -> &'static dyn Codec {
        match self {
            Self::Chat => &Chat,
            Self::Responses => &Responses,
            Self::Messages => &Messages,
            Self::Gemini => &Gemini,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Chat => "Chat Completions",
            Self::Responses => "Responses",
            Self::Messages => "Messages",
            Self::Gemini => "generateContent",
        }
    }
}

/// The API in use. It changes at most once, for all of a model's jobs together.
#[derive(Debug)]
pub struct Choice {
    first: Api,
    second: Option<Api>,
    has_switched: AtomicBool,
    has_replied: AtomicBool,
}

impl Choice {
    pub fn new(agent: &Agent, base_url: &Url) -> Self {
        let (first, second) = match agent.provider {
            Provider::Anthropic => (Api::Messages, None),
            Provider::Google => (Api::Gemini, None),
            Provider::Xai | Provider::Openrouter | Provider::Local => (Api::Chat, None),
            // Any other host may be a compatible server or a proxy, and Chat is all that every one of those speaks.
            Provider::Openai | Provider::AzureOpenai => {
                let is_openai = base_url
                    .domain()
                    .is_some_and(|host| format!(".{host}").ends_with(".api.openai.com"));
                match params::need_responses(agent) || (is_openai && !params::need_chat(agent)) {
                    true => (Api::Responses, Some(Api::Chat)),
                    false => (Api::Chat, Some(Api::Responses)),
                }
            }
        };
        Self {
            first,
            second,
            has_switched: AtomicBool::new(false),
            has_replied: AtomicBool::new(false),
        }
    }

    pub fn all(&self) -> impl Iterator<Item = Api> {
        std::iter::once(self.first).chain(self.second)
    }

    pub fn current(&self) -> Api {
        self.second
            .filter(|_| self.has_switched())
            .unwrap_or(self.first)
    }

    pub fn has_switched(&self) -> bool {
        self.has_switched.load(Relaxed)
    }

    pub fn switch(&self) {
        self.has_switched.store(true, Relaxed);
    }

    pub fn may_switch_from(&self, api: Api) -> bool {
        self.second.is_some() && api == self.first
    }

    pub fn note_reply(&self) {
        self.has_replied.store(true, Relaxed);
    }

    pub fn has_replied(&self) -> bool {
        self.has_replied.load(Relaxed)
    }

    /// Returns whether this refusal of a request in `api` is one that the other API may not give.
    pub fn switch_after(&self, api: Api, cause: Cause) -> bool {
        let is_wrong_api = match (api, cause) {
            (Api::Chat, Cause::NeedsResponses | Cause::TooManyTools) => true,
            // Once it has replied, the API is there, and a 404 means something else.
            (Api::Responses, Cause::NotFound | Cause::NeedsChat) => !self.has_replied(),
            _ => false,
        };
        let switches = is_wrong_api && self.may_switch_from(api);
        self.has_switched.fetch_or(switches, Relaxed);
        switches
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn choice(provider: Provider, host: &str, params: Value) -> Choice {
        let agent = Agent {
            params: serde_json::from_value(params).unwrap(),
            ..Agent::new(provider, "m")
        };
        Choice::new(&agent, &format!("https://{host}/v1").parse().unwrap())
    }

    #[test]
    fn responses_comes_first_where_it_is_sure_to_work() {
        for (provider, host, params, api) in [
            (
                Provider::Openai,
                "api.openai.com",
                json!({"reasoning_effort": "low"}),
                Api::Responses,
            ),
            (
                Provider::Openai,
                "eu.api.openai.com",
                json!({}),
                Api::Responses,
            ),
            (
                Provider::Openai,
                "api.openai.com",
                json!({"seed": 1}),
                Api::Chat,
            ),
            (
                Provider::Openai,
                "api.openai.com.proxy.test",
                json!({}),
                Api::Chat,
            ),
            (Provider::AzureOpenai, "azure.test", json!({}), Api::Chat),
            (
                Provider::AzureOpenai,
                "azure.test",
                json!({"reasoning": {}}),
                Api::Responses,
            ),
            (
                Provider::Openrouter,
                "openrouter.ai",
                json!({"reasoning": {}}),
                Api::Chat,
            ),
        ] {
            assert_eq!(choice(provider, host, params).current(), api, "{host}");
        }
    }

    #[test]
    fn there_is_no_way_back_and_no_leaving_an_api_that_has_worked() {
        let proxied = choice(Provider::Openai, "proxy.test", json!({}));
        assert!(!proxied.switch_after(Api::Chat, Cause::NotFound));
        assert!(proxied.switch_after(Api::Chat, Cause::NeedsResponses));
        assert!(!proxied.switch_after(Api::Responses, Cause::NotFound));
        assert_eq!(proxied.current(), Api::Responses);

        let direct = choice(Provider::Openai, "api.openai.com", json!({}));
        direct.note_reply();
        assert!(!direct.switch_after(Api::Responses, Cause::NotFound));
    }
}
