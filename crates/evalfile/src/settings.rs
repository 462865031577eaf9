//! Limits and prices, as the operator of a farm or the user of a laptop sets them.

use evalfarm_model::spec::{Agent, Price};
use evalfarm_quota::{Limits, Rates, Resource};
use wildmatch::WildMatch;

/// In each list, the first entry that matches applies.
#[derive(Debug, Clone, Default)]
pub struct Settings {
    pub(crate) limits: Vec<LimitRule>,
    pub(crate) prices: Vec<(WildMatch, Price)>,
}

#[derive(Debug, Clone)]
pub(crate) struct LimitRule {
    pub subject: Subject,
    pub credential: Option<String>,
    pub limits: Limits,
}

#[derive(Debug, Clone)]
pub(crate) enum Subject {
    /// Each model that matches has these limits to itself.
    Model(WildMatch),
    /// All that match share them.
    Models(Vec<WildMatch>),
    Server(WildMatch),
}

impl Settings {
    /// The limits of a resource, and a name that all resources which share them have in common.
    pub fn limits_for(&self, resource: &Resource) -> (String, Limits) {
        let name = resource.to_string();
        let applies = |(_, rule): &(usize, &LimitRule)| match (&rule.subject, resource) {
            (_, Resource::Model { credential, .. })
                if rule
                    .credential
                    .as_ref()
                    .is_some_and(|own| **own != **credential) =>
            {
                false
            }
            (Subject::Model(pattern), Resource::Model { .. }) => pattern.matches(&name),
            (Subject::Models(patterns), Resource::Model { .. }) => {
                patterns.iter().any(|pattern| pattern.matches(&name))
            }
            (Subject::Server(pattern), Resource::Server { id } | Resource::Sessions { id }) => {
                pattern.matches(id)
            }
            _ => false,
        };
        let rule = self.limits.iter().enumerate().find(applies);
        let limits = rule.map(|(_, rule)| rule.limits).unwrap_or_default();
        match (resource, rule) {
            (
                Resource::Model { credential, .. },
                Some((
                    place,
                    LimitRule {
                        subject: Subject::Models(_),
                        ..
                    },
                )),
            ) => (format!("{credential} group {place}"), limits),
            (Resource::Model { credential, .. }, _) => (format!("{credential} {name}"), limits),
            (Resource::Server { id }, _) => (
                format!("calls of {id}"),
                Limits {
                    concurrency: None,
                    ..limits
                },
            ),
            (Resource::Sessions { id }, _) => (
                format!("sessions of {id}"),
                Limits {
                    rates: Rates::default(),
                    ..limits
                },
            ),
        }
    }

    /// The agent's own price, else the one set here, else the vendor's.
    pub fn price_of(&self, agent: &Agent) -> Option<Price> {
        let name = agent.provider.qualify(&agent.model);
        let set = || {
            self.prices
                .iter()
                .find(|(pattern, _)| pattern.matches(&name))
                .map(|&(_, price)| price)
        };
        let listed =
            || Price::listed(agent.provider, &agent.model).filter(|_| pays_list_price(agent));
        agent.price.or_else(set).or_else(listed)
    }
}

/// Another tier of service, a longer cache and a provider's own search have prices that the list lacks.
fn pays_list_price(agent: &Agent) -> bool {
    let set = |name: &str| agent.params.get(name);
    set("service_tier").is_none_or(|tier| {
        ["auto", "default", "standard_only"]
            .iter()
            .any(|usual| tier == usual)
    }) && set("cache_control").is_none_or(|cache| cache["ttl"] != "1h")
        && set("web_search_options").is_none()
}

#[cfg(test)]
mod tests {
    use evalfarm_model::spec::Provider;

    use super::*;
    use crate::files::Memory;
    use crate::load::{Problems, load_settings};

    fn load(text: &str) -> Result<Settings, Problems> {
        load_settings(
            &Memory([("/settings.yaml".into(), text.into())].into()),
            "/settings.yaml".as_ref(),
        )
    }

    fn model(name: &str, credential: &str) -> Resource {
        Resource::Model {
            provider: Provider::Openai,
            model: name.into(),
            credential: credential.into(),
        }
    }

    #[test]
    fn a_limit_belongs_to_a_credential_and_a_model_or_group() {
        let settings = load(
            "limits:
              - {model: 'openai:a', credential: 0123456789ab, requests_per_minute: 60}
              - {models: ['openai:a', 'openai:b*'], tokens_per_minute: 600}
              - {model: 'openai:*', concurrency: 2}
              - {server: shop, requests_per_minute: 120, concurrency: 3}",
        )
        .unwrap();
        let of = |name, credential| settings.limits_for(&model(name, credential));
        assert_eq!(
            of("a", "0123456789ab").1.rates,
            [Some(1.0), None, None, None]
        );
        assert_eq!(
            (of("a", "x"), of("a", "x").1.rates[1]),
            (of("b2", "x"), Some(10.0))
        );
        assert_ne!(of("a", "x").0, of("a", "y").0);
        assert_ne!(of("c", "x").0, of("d", "x").0);
        assert_eq!(
            settings
                .limits_for(&Resource::Sessions { id: "shop".into() })
                .1,
            Limits {
                concurrency: Some(3),
                ..Limits::default()
            }
        );
        assert_eq!(
            settings
                .limits_for(&Resource::Server { id: "other".into() })
                .1,
            Limits::default()
        );
    }

    #[test]
    fn a_rule_that_could_never_apply_is_an_error() {
        for (rule, words) in [
            ("{model: gpt-4o, concurrency: 1}", "provider:model"),
            ("{model: 'opnai:x', concurrency: 1}", "`openai`"),
            ("{concurrency: 1}", "one of"),
            ("{server: a, tokens_per_minute: 1}", "tokens_per_minute"),
            (
                "{server: a, request_per_minute: 1}",
                "`requests_per_minute`",
            ),
        ] {
            let problems = load(&format!("limits: [{rule}]")).unwrap_err().to_string();
            assert!(problems.contains(words), "{problems}");
        }
    }

    #[test]
    fn a_set_price_outranks_the_list() {
        let settings = load(
            "prices: {'openai:gpt-4o': {input: 1, output: 2}, 'local:*': {input: 0, output: 0}}",
        )
        .unwrap();
        let input = |provider, model| {
            settings
                .price_of(&Agent::new(provider, model))
                .map(|price| price.input)
        };
        assert_eq!(
            [
                input(Provider::Openai, "gpt-4o"),
                input(Provider::Local, "x")
            ],
            [Some(1.0), Some(0.0)]
        );
        assert_eq!(
            [
                input(Provider::Openai, "gpt-4o-mini"),
                input(Provider::Openai, "x")
            ],
            [Some(0.15), None]
        );
    }
}
