//! The settings file.

use std::path::Path;

use evalfarm_model::spec::Provider;
use evalfarm_quota::Limits;
use serde_json::Value as Json;
use wildmatch::WildMatch;

use super::format::PriceEntry;
use super::problem::{At, Problems, Report, quoted};
use super::shape::*;
use super::yaml::{self, Node, Pair};
use crate::files::Files;
use crate::settings::{LimitRule, Settings, Subject};

type PerMinute = Count<{ u32::MAX }>;

record!(SettingsFile, "a settings file" {
    /// Limits on models and servers.
    limits: Vec<LimitEntry>,
    /// For each provider:model, its price.
    prices: Named<PriceEntry>,
});

record!(LimitEntry, "a limit" {
    /// As provider:model. With `*`, each model that matches has the limit to itself.
    model: Placed<String>,
    /// Models that share the limit.
    models: Vec<Placed<String>>,
    /// A server's id.
    server: String,
    /// Only for the key with this fingerprint.
    credential: String,
    /// Model calls, or a server's tool calls.
    requests_per_minute: PerMinute,
    /// Input and output together.
    tokens_per_minute: PerMinute,
    /// Input that is not read from the cache.
    input_tokens_per_minute: PerMinute,
    /// Output.
    output_tokens_per_minute: PerMinute,
    /// Model calls at once, or jobs that use a server at once.
    concurrency: Count<1_000_000>,
});

fn model_pattern(Placed(text, at): Placed<String>, report: &mut Report) -> WildMatch {
    let providers = Provider::ALL.map(Provider::name);
    match text.split_once(':').map(|(provider, _)| provider) {
        Some(provider) if provider.contains('*') || providers.contains(&provider) => {}
        Some(provider) => report.unknown(at, "provider", provider, providers, ""),
        None if text == "*" => {}
        None => report.error(
            at,
            format!("{} names no provider", quoted(&text)),
            "write provider:model",
        ),
    }
    WildMatch::new(&text)
}

fn rule(entry: LimitEntry, report: &mut Report) -> Option<LimitRule> {
    let subject = match (entry.model.value, entry.models.value, entry.server.value) {
        (Some(model), None, None) => Subject::Model(model_pattern(model, report)),
        (None, Some(models), None) => Subject::Models(
            models
                .into_iter()
                .map(|model| model_pattern(model, report))
                .collect(),
        ),
        (None, None, Some(server)) => {
            for (key, at) in entry
                .keys
                .iter()
                .filter(|(key, _)| key.contains("tokens") || *key == "credential")
            {
                report.error(
                    *at,
                    format!("a server has no `{key}`"),
                    "use `requests_per_minute` or `concurrency`",
                );
            }
            Subject::Server(WildMatch::new(&server))
        }
        _ => {
            report.error(
                entry.at,
                "it is not clear what this limits",
                "give one of `model`, `models` and `server`",
            );
            return None;
        }
    };
    let per_minute = [
        entry.requests_per_minute,
        entry.tokens_per_minute,
        entry.input_tokens_per_minute,
        entry.output_tokens_per_minute,
    ];
    let rates = per_minute.map(|field| field.value.map(|count| f64::from(count.0) / 60.0));
    let limits = Limits {
        rates,
        concurrency: entry.concurrency.value.map(|count| count.0),
    };
    Some(LimitRule {
        subject,
        credential: entry.credential.value,
        limits,
    })
}

pub fn load_settings(files: &dyn Files, path: &Path) -> Result<Settings, Problems> {
    let (mut report, mut settings) = (Report::default(), Settings::default());
    let root = yaml::read(files, path, &mut report)
        .map_err(|fault| report.add(fault))
        .ok();
    if let Some(file) = root
        .filter(|root| !root.is_null())
        .and_then(|root| SettingsFile::read(&root, &mut report))
    {
        settings.limits = file
            .limits
            .value
            .into_iter()
            .flatten()
            .filter_map(|entry| rule(entry, &mut report))
            .collect();
        for (model, entry) in file.prices.value.into_iter().flat_map(|prices| prices.0) {
            let pattern = model_pattern(Placed(model, entry.at), &mut report);
            settings
                .prices
                .extend(entry.price().map(|price| (pattern, price)));
        }
    }
    if report.is_clean() {
        Ok(settings)
    } else {
        Err(report.into_problems())
    }
}
