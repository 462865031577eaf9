//! What the unit tests share.

use std::borrow::Cow;

use evalfarm_model::result::JobError;
use evalfarm_model::spec::{Part, Server, Setting};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::Value;
use url::Url;

use crate::{Access, Launch};

/// A worker's variables. The value of `SECRET` is redacted.
pub struct Environment<'a>(pub &'a [(&'a str, &'a str)]);

#[async_trait::async_trait]
impl Access for Environment<'_> {
    fn provider_variable(&self, name: &str) -> Option<String> {
        self.0
            .iter()
            .find(|(known, _)| *known == name)
            .map(|(_, value)| (*value).to_owned())
    }

    fn url(&self, url: &Setting) -> Result<Url, JobError> {
        let [Part::Text(url)] = url.0.as_slice() else {
            panic!("not plain text")
        };
        Ok(url.parse().unwrap())
    }

    fn value_for(&self, value: &Setting, to: &Url) -> Result<String, JobError> {
        let [Part::Variable(name)] = value.0.as_slice() else {
            panic!("not a variable")
        };
        Ok(format!("{name} for {}", to.authority()))
    }

    fn command(&self, _: &Server) -> Result<Launch, JobError> {
        panic!("unit tests start no command")
    }

    async fn signed_in(&self, _: &Url, _: Option<&str>) -> Result<evalfarm_oauth::Token, JobError> {
        panic!("nobody signs in here")
    }

    fn hide_token(&self, _: &str) {}

    fn redact<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.provider_variable("SECRET")
            .map_or(text.into(), |secret| {
                text.replace(&secret, "\"hidden\"").into()
            })
    }
}

pub fn seeded() -> ProptestConfig {
    ProptestConfig {
        cases: 128,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

/// JSON that is rich in the keywords of JSON Schema.
pub fn any_json() -> impl Strategy<Value = Value> {
    let word =
        "type|array|object|items|properties|anyOf|allOf|required|enum|[a-c \"\\\\\n\u{0}é]{0,6}";
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        word.prop_map(Value::from),
    ];
    leaf.prop_recursive(4, 32, 5, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::vec((word, inner), 0..5).prop_map(Value::from_iter),
        ]
    })
}
