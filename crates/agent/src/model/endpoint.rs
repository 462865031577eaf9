//! Where an agent's requests go, and with which key.

use evalfarm_model::result::{ErrorKind, JobError};
use evalfarm_model::spec::{Agent, Part, Provider, Setting};
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderValue};
use sha2::{Digest, Sha256};
use url::Url;

use super::api::Api;
use super::provider_error;
use crate::{Access, http};

const BEARER: &str = "authorization";
const GOOGLE: &str = "x-goog-api-key";
/// Later versions refuse `temperature`, which most eval files set.
const ANTHROPIC_VERSION: &str = "2023-06-01";

/// How a provider's official SDK finds its endpoint and key.
struct Convention {
    url_variable: &'static str,
    default_url: Option<&'static str>,
    /// Variables that may hold the key, each with the header that carries it. `api_key_env` uses the first header.
    keys: &'static [(&'static str, &'static str)],
}

impl Convention {
    fn of(provider: Provider) -> Self {
        let (url_variable, default_url, keys): (_, _, &[_]) = match provider {
            Provider::Openai => (
                "OPENAI_BASE_URL",
                Some("https://api.openai.com/v1"),
                &[("OPENAI_API_KEY", BEARER)],
            ),
            Provider::Anthropic => (
                "ANTHROPIC_BASE_URL",
                Some("https://api.anthropic.com"),
                &[
                    ("ANTHROPIC_API_KEY", "x-api-key"),
                    ("ANTHROPIC_AUTH_TOKEN", BEARER),
                ],
            ),
            Provider::AzureOpenai => (
                "AZURE_OPENAI_ENDPOINT",
                None,
                &[
                    ("AZURE_OPENAI_API_KEY", "api-key"),
                    ("AZURE_OPENAI_AD_TOKEN", BEARER),
                ],
            ),
            Provider::Xai => (
                "XAI_BASE_URL",
                Some("https://api.x.ai/v1"),
                &[("XAI_API_KEY", BEARER)],
            ),
            Provider::Openrouter => (
                "OPENROUTER_BASE_URL",
                Some("https://openrouter.ai/api/v1"),
                &[("OPENROUTER_API_KEY", BEARER)],
            ),
            Provider::Local => ("LOCAL_LLM_URL", None, &[("LOCAL_LLM_API_KEY", BEARER)]),
            Provider::Google => (
                "GOOGLE_GEMINI_BASE_URL",
                Some("https://generativelanguage.googleapis.com"),
                &[
                    ("GOOGLE_API_KEY", GOOGLE),
                    ("GEMINI_API_KEY", GOOGLE),
                    ("GOOGLE_GENERATIVE_AI_API_KEY", GOOGLE),
                ],
            ),
        };
        Self {
            url_variable,
            default_url,
            keys,
        }
    }
}

struct Key {
    variable: String,
    header: &'static str,
    value: String,
}

pub struct Endpoint {
    pub base_url: Url,
    /// For each API, parsed once.
    urls: [Url; 4],
    pub headers: HeaderMap,
    pub fingerprint: String,
    /// The setting that the URL came from.
    pub url_setting: &'static str,
    /// What to do when the endpoint refuses the credentials.
    pub key_advice: String,
}

impl Endpoint {
    pub fn resolve(agent: &Agent, access: &dyn Access) -> Result<Self, JobError> {
        let convention = Convention::of(agent.provider);
        let mut url = base_url(agent, &convention, access)?;
        url.set_path(&versioned_path(agent.provider, url.path()));
        if agent.provider == Provider::AzureOpenai && agent.base_url.is_none() {
            name_deployment(&mut url, &agent.model);
        }

        let key = key(agent, &convention, &url, access)?;
        let key_advice = match &key {
            Some(key) => format!("Check the key in {}.", key.variable),
            None if agent.base_url.is_some() => {
                "An agent with its own `base_url` sends no key until you set its `api_key_env`."
                    .to_owned()
            }
            None => format!("Set {}.", convention.keys[0].0),
        };
        let digest = Sha256::digest(format!(
            "{url}\n{}",
            key.as_ref().map_or("", |key| &key.value)
        ));
        Ok(Self {
            headers: headers(agent, key, access)?,
            urls: [Api::Chat, Api::Responses, Api::Messages, Api::Gemini]
                .map(|api| url_for(api, &url, &agent.model)),
            base_url: url,
            fingerprint: hex::encode(&digest[..6]),
            url_setting: if agent.base_url.is_some() {
                "`base_url`"
            } else {
                convention.url_variable
            },
            key_advice,
        })
    }

    pub fn url(&self, api: Api) -> &Url {
        &self.urls[api as usize]
    }
}

/// The path that a provider's SDK puts between the base URL and the operation, unless the base URL has it already.
fn versioned_path(provider: Provider, given: &str) -> String {
    let given = given.trim_end_matches('/');
    let version = match provider {
        Provider::Anthropic => "/v1",
        Provider::Google if given.ends_with("/v1") || given.ends_with("/v1alpha") => "",
        Provider::Google => "/v1beta",
        Provider::AzureOpenai if given.contains("/openai/deployments/") => "",
        Provider::AzureOpenai if given.ends_with("/openai") => "/v1",
        Provider::AzureOpenai => "/openai/v1",
        // Ollama, vLLM and llama.cpp all print their address without it.
        Provider::Local if given.is_empty() => "/v1",
        _ => "",
    };
    format!("{}{version}", given.strip_suffix(version).unwrap_or(given))
}

/// Azure goes by the deployment in a URL, whatever model the request names. All agents share the endpoint's URL.
fn name_deployment(url: &mut Url, deployment: &str) {
    let Some((start, _)) = url.path().split_once("/openai/deployments/") else {
        return;
    };
    url.set_path(&format!("{start}/openai/deployments"));
    if let Ok(mut path) = url.path_segments_mut() {
        path.push(deployment);
    }
}

fn url_for(api: Api, base_url: &Url, model: &str) -> Url {
    let mut url = base_url.clone();
    if let Ok(mut path) = url.path_segments_mut() {
        path.pop_if_empty();
        match api {
            Api::Chat => path.extend(["chat", "completions"]),
            Api::Responses => path.push("responses"),
            Api::Messages => path.push("messages"),
            // As one escaped segment, so that no model's name can take the key to another path.
            Api::Gemini => path.extend([
                "models",
                &format!("{}:generateContent", model.trim_start_matches("models/")),
            ]),
        };
    }
    url
}

fn complaint(agent: &Agent, kind: ErrorKind, problem: &str) -> JobError {
    provider_error(kind, format!("Agent `{}` {problem}.", agent.id))
}

fn variable(access: &dyn Access, name: &str) -> Option<String> {
    access
        .provider_variable(name)
        .filter(|value| !value.is_empty())
}

fn base_url(agent: &Agent, convention: &Convention, access: &dyn Access) -> Result<Url, JobError> {
    if let Some(own) = &agent.base_url {
        return access.url(&Setting::text(own));
    }
    let name = convention.url_variable;
    let text = variable(access, name).or(convention.default_url.map(String::from));
    let url = text
        .and_then(|text| Url::parse(&text).ok())
        .filter(|url| ["http", "https"].contains(&url.scheme()));
    url.ok_or_else(|| {
        complaint(
            agent,
            ErrorKind::Setup,
            &format!("has no endpoint. Set {name} to an http:// or https:// URL"),
        )
    })
}

fn key(
    agent: &Agent,
    convention: &Convention,
    url: &Url,
    access: &dyn Access,
) -> Result<Option<Key>, JobError> {
    let (_, header) = convention.keys[0];
    if let Some(name) = &agent.api_key_env {
        let value = access.value_for(&Setting(vec![Part::Variable(name.clone())]), url)?;
        return Ok(Some(Key {
            variable: name.clone(),
            header,
            value,
        }));
    }
    // An eval file must not be able to send the worker's own key to a host of its choice.
    if agent.base_url.is_some() {
        return Ok(None);
    }
    let found = (convention.keys.iter()).find_map(|&(name, header)| {
        Some(Key {
            variable: name.to_owned(),
            header,
            value: variable(access, name)?,
        })
    });
    if found.is_none() && agent.provider != Provider::Local {
        let variables: Vec<_> = convention.keys.iter().map(|(name, _)| *name).collect();
        let problem = format!(
            "needs a key. Set {} where the jobs run",
            variables.join(" or ")
        );
        return Err(complaint(agent, ErrorKind::Credentials, &problem));
    }
    Ok(found)
}

fn headers(agent: &Agent, key: Option<Key>, access: &dyn Access) -> Result<HeaderMap, JobError> {
    let mut sent = Vec::from_iter(key);
    if agent.provider == Provider::Openai && agent.base_url.is_none() && agent.api_key_env.is_none()
    {
        for (name, header) in [
            ("OPENAI_ORG_ID", "openai-organization"),
            ("OPENAI_PROJECT_ID", "openai-project"),
        ] {
            sent.extend(variable(access, name).map(|value| Key {
                variable: name.to_owned(),
                header,
                value,
            }));
        }
    }
    let mut headers = HeaderMap::from_iter([(CONTENT_TYPE, http::JSON)]);
    if agent.provider == Provider::Anthropic {
        headers.insert(
            "anthropic-version",
            HeaderValue::from_static(ANTHROPIC_VERSION),
        );
    }
    for Key {
        variable,
        header,
        value,
    } in sent
    {
        let text = if header == BEARER {
            format!("Bearer {}", value.trim())
        } else {
            value
        };
        let value = http::secret_header(&text).ok_or_else(|| {
            let problem =
                format!("cannot send {variable}, which holds a control character. Set it again");
            complaint(agent, ErrorKind::Credentials, &problem)
        })?;
        headers.insert(header, value);
    }
    Ok(headers)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::api::Choice;
    use crate::testing::Environment;

    fn resolve(agent: &Agent, variables: &[(&str, &str)]) -> Result<Endpoint, JobError> {
        Endpoint::resolve(agent, &Environment(variables))
    }

    #[test]
    fn each_provider_has_its_url_and_header() {
        let variables = [
            ("OPENAI_API_KEY", "o"),
            ("ANTHROPIC_API_KEY", ""),
            ("ANTHROPIC_AUTH_TOKEN", "a\n"),
            ("AZURE_OPENAI_ENDPOINT", "https://azure.test/"),
            ("AZURE_OPENAI_API_KEY", "z"),
            ("XAI_API_KEY", "x"),
            ("GOOGLE_GENERATIVE_AI_API_KEY", "g"),
            ("OPENROUTER_API_KEY", "r"),
            ("LOCAL_LLM_URL", "http://localhost:8000"),
        ];
        let gemini = "https://generativelanguage.googleapis.com/v1beta/models/m:generateContent";
        for (provider, url, header, key) in [
            (
                Provider::Openai,
                "https://api.openai.com/v1/responses",
                BEARER,
                Some("Bearer o"),
            ),
            (
                Provider::Anthropic,
                "https://api.anthropic.com/v1/messages",
                BEARER,
                Some("Bearer a"),
            ),
            (
                Provider::AzureOpenai,
                "https://azure.test/openai/v1/chat/completions",
                "api-key",
                Some("z"),
            ),
            (Provider::Google, gemini, GOOGLE, Some("g")),
            (
                Provider::Xai,
                "https://api.x.ai/v1/chat/completions",
                BEARER,
                Some("Bearer x"),
            ),
            (
                Provider::Openrouter,
                "https://openrouter.ai/api/v1/chat/completions",
                BEARER,
                Some("Bearer r"),
            ),
            (
                Provider::Local,
                "http://localhost:8000/v1/chat/completions",
                BEARER,
                None,
            ),
        ] {
            let agent = Agent::new(provider, "m");
            let endpoint = resolve(&agent, &variables).unwrap();
            let api = Choice::new(&agent, &endpoint.base_url).current();
            assert_eq!(
                (
                    endpoint.url(api).as_str(),
                    http::header(&endpoint.headers, header)
                ),
                (url, key)
            );
        }
    }

    #[test]
    fn each_azure_agent_calls_its_own_deployment() {
        let endpoint = "https://azure.test/openai/deployments/shared/?api-version=1";
        let variables = [
            ("AZURE_OPENAI_ENDPOINT", endpoint),
            ("AZURE_OPENAI_API_KEY", "z"),
        ];
        let resolved = resolve(&Agent::new(Provider::AzureOpenai, "own"), &variables).unwrap();
        let expected = "https://azure.test/openai/deployments/own/chat/completions?api-version=1";
        assert_eq!(resolved.url(Api::Chat).as_str(), expected);
    }

    #[test]
    fn the_standard_key_goes_only_to_the_standard_endpoint() {
        let variables = [("OPENAI_API_KEY", "standard"), ("OPENAI_ORG_ID", "org")];
        let sent = |base_url: Option<&str>, api_key_env: Option<&str>| {
            let (base_url, api_key_env) =
                (base_url.map(String::from), api_key_env.map(String::from));
            let endpoint = resolve(
                &Agent {
                    base_url,
                    api_key_env,
                    ..Agent::new(Provider::Openai, "m")
                },
                &variables,
            );
            let headers = endpoint.unwrap().headers;
            headers
                .values()
                .skip(1)
                .map(|value| value.to_str().unwrap().to_owned())
                .collect::<Vec<_>>()
        };
        assert_eq!(sent(None, None), ["Bearer standard", "org"]);
        assert_eq!(sent(Some("https://other.test/v1"), None), [""; 0]);
        assert_eq!(
            sent(Some("https://other.test/v1"), Some("OWN")),
            ["Bearer OWN for other.test"]
        );
        assert_eq!(sent(None, Some("OWN")), ["Bearer OWN for api.openai.com"]);
    }

    #[test]
    fn a_models_name_stays_one_segment_of_geminis_path() {
        let path = |model| {
            url_for(
                Api::Gemini,
                &"https://g.test/v1beta".parse().unwrap(),
                model,
            )
            .path()
            .to_owned()
        };
        assert_eq!(path("models/flash"), "/v1beta/models/flash:generateContent");
        assert_eq!(path("a/b?c"), "/v1beta/models/a%2Fb%3Fc:generateContent");
    }

    #[test]
    fn what_is_missing_is_named() {
        for (provider, kind, name) in [
            (
                Provider::Anthropic,
                ErrorKind::Credentials,
                "ANTHROPIC_API_KEY",
            ),
            (
                Provider::AzureOpenai,
                ErrorKind::Setup,
                "AZURE_OPENAI_ENDPOINT",
            ),
            (Provider::Local, ErrorKind::Setup, "LOCAL_LLM_URL"),
            (Provider::Google, ErrorKind::Credentials, "GEMINI_API_KEY"),
        ] {
            let error = resolve(
                &Agent::new(provider, "m"),
                &[("LOCAL_LLM_URL", "localhost:8000")],
            )
            .err()
            .unwrap();
            assert!(
                error.kind == kind && error.message.contains(name),
                "{error:?}"
            );
        }
    }

    #[test]
    fn the_fingerprint_follows_the_key_and_not_the_model() {
        let of = |model, key| {
            resolve(&Agent::new(Provider::Xai, model), &[("XAI_API_KEY", key)])
                .unwrap()
                .fingerprint
        };
        assert_eq!(of("a", "one").len(), 12);
        assert_eq!(of("a", "one"), of("b", "one"));
        assert_ne!(of("a", "one"), of("a", "two"));
    }
}
