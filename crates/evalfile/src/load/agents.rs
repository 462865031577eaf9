//! Which agents a run uses.

use std::collections::HashMap;

use evalfarm_model::masking::{Evidence, Secret};
use evalfarm_model::spec::{Agent, Price, Provider};
use serde_json::{Map, Value};

use super::Options;
use super::entry::{Entry, report_repeated_id, verify_id};
use super::format::AgentEntry;
use super::format::PriceEntry;
use super::library::LibrarySection;
use super::problem::{At, Report};
use super::secrets::verify_plain_url;
use super::shape::Placed;
use super::unfilled;

pub struct Agents<'a> {
    section: LibrarySection<'a, AgentEntry>,
    /// In file order.
    declared: Vec<Placed<String>>,
    /// `None` stands for an agent whose fault has been reported.
    resolved: HashMap<String, Option<Agent>>,
}

/// The agents that run every scenario which is not pinned.
pub struct Selection {
    pub agents: Vec<Agent>,
    pub chosen_by: Chooser,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Chooser {
    Options,
    RunDefaults,
    Declaration,
}

impl<'a> Agents<'a> {
    pub fn new(
        mut section: LibrarySection<'a, AgentEntry>,
        entries: &[Entry<AgentEntry>],
        report: &mut Report,
    ) -> Self {
        let mut declared = Vec::new();
        let mut places = HashMap::new();
        let mut resolved = HashMap::new();
        for entry in entries {
            // A bare `ref` waits until it is selected, so that a broken library entry blocks only the runs that use it.
            let agent = (!entry.is_bare_reference())
                .then(|| define(&section.follow(entry, report)?, report));
            let Some(id) = entry.id() else { continue };
            if let Some(first) = places.insert(id, entry.node.at) {
                report_repeated_id("agent", id, entry.node.at, first, report);
                continue;
            }
            declared.push(Placed(
                id.to_owned(),
                entry.reference().map_or(entry.node.at, |(_, at)| at),
            ));
            resolved.extend(agent.map(|agent| (id.to_owned(), agent)));
        }
        Self {
            section,
            declared,
            resolved,
        }
    }

    /// By id in the eval file, by id in the library, or as `provider:model`. `source` names the option that asked.
    pub fn named(
        &mut self,
        name: &str,
        at: At,
        source: &str,
        report: &mut Report,
    ) -> Option<Agent> {
        if let Some(known) = self.resolved.get(name) {
            return known.clone();
        }
        let agent = if let Some(entry) = self.section.find(name, report) {
            define(&entry, report)
        } else if let Some((provider, model)) = name.split_once(':') {
            shorthand(provider, model, at, report)
        } else {
            let others = self
                .declared
                .iter()
                .map(|id| &id.0)
                .filter(|id| *id != name);
            self.section
                .report_unknown(name, at, source, others, report);
            return None;
        };
        self.resolved.insert(name.to_owned(), agent.clone());
        agent
    }

    pub fn select(
        &mut self,
        options: &Options,
        defaults: Vec<Placed<String>>,
        report: &mut Report,
    ) -> Selection {
        let from_option = |name: String| Placed(name, At::NOWHERE);
        let mut names: Vec<_> = options.agents.iter().cloned().map(from_option).collect();
        if options.agents_all {
            names.extend(self.declared.iter().cloned());
            names.extend(self.section.all_ids(report).into_iter().map(from_option));
        }
        let (names, chosen_by) = if options.agents_all || !names.is_empty() {
            (names, Chooser::Options)
        } else if !defaults.is_empty() {
            (defaults, Chooser::RunDefaults)
        } else {
            (self.declared.clone(), Chooser::Declaration)
        };
        let mut agents: Vec<Agent> = Vec::new();
        for Placed(name, at) in names {
            let agent = self.named(
                &name,
                at,
                if at == At::NOWHERE { "--agents" } else { "" },
                report,
            );
            if let Some(agent) =
                agent.filter(|agent| agents.iter().all(|known| known.id != agent.id))
            {
                agents.push(agent);
            }
        }
        Selection { agents, chosen_by }
    }
}

pub fn shorthand(provider: &str, model: &str, at: At, report: &mut Report) -> Option<Agent> {
    let Some(provider) = Provider::ALL
        .into_iter()
        .find(|known| known.name() == provider.replace('-', "_"))
    else {
        report.unknown(
            at,
            "provider",
            provider,
            Provider::ALL.map(Provider::name),
            "",
        );
        return None;
    };
    let agent = Agent::new(provider, verified_model(model, at, report));
    verify_id(&agent.id, at, report);
    Some(agent)
}

fn verified_model<'m>(model: &'m str, at: At, report: &mut Report) -> &'m str {
    if model.trim().is_empty() {
        report.error(
            at,
            "the model's name is empty",
            "write the provider's name for the model",
        );
    }
    unfilled::setting("model", model, at, report);
    model.trim()
}

/// The key that it stands under. Text such as `<|end_of_text|>` under `eos_token` is none.
fn credential_in(params: &Map<String, Value>) -> Option<&str> {
    params.iter().find_map(|(name, value)| match value {
        Value::String(text) if !text.contains(['<', '[']) => {
            Secret::new(name, text, Evidence::of_name(name))
                .filter(Secret::is_unique)
                .map(|_| name.as_str())
        }
        Value::Array(items) => items
            .iter()
            .filter_map(Value::as_object)
            .find_map(credential_in),
        _ => value.as_object().and_then(credential_in),
    })
}

fn define(entry: &Entry<AgentEntry>, report: &mut Report) -> Option<Agent> {
    let fields = entry.open(report)?;
    let id = entry.required_id("an agent", report);
    if let Some(url) = &fields.base_url.value {
        let instead = "remove them, and name the key's variable in `api_key_env`";
        verify_plain_url("base_url", url, fields.base_url.at, instead, report);
    }
    let system = fields.system.value.map(|system| {
        unfilled::refuse_file_reference("`system`", &system, fields.system.at, report);
        unfilled::setting("system", &system, fields.system.at, report)
    });
    let base_url = fields
        .base_url
        .value
        .map(|url| unfilled::setting("base_url", &url, fields.base_url.at, report));
    let params: Map<_, _> = fields
        .params
        .value
        .into_iter()
        .flat_map(|params| params.0)
        .collect();
    if let Some(name) = credential_in(&params) {
        let message =
            format!("`{name}` in `params` holds a credential, which would be stored with the run");
        report.error(
            fields.params.at,
            message,
            "remove it, and name the key's variable in `api_key_env`",
        );
    }
    Some(Agent {
        id: id?.to_owned(),
        provider: fields.provider.value?,
        model: verified_model(&fields.model.value?, fields.model.at, report).to_owned(),
        system,
        temperature: fields.temperature.value.map(|number| number.0),
        max_tokens: fields.max_tokens.value.map(|count| count.0),
        max_turns: fields
            .max_turns
            .value
            .map_or(Agent::DEFAULT_MAX_TURNS, |count| count.0),
        timeout_ms: fields
            .timeout
            .value
            .map_or(Agent::DEFAULT_TIMEOUT_MS, |timeout| {
                timeout.0.as_millis() as u64
            }),
        base_url,
        api_key_env: fields.api_key_env.value.map(|name| name.0),
        price: fields.price.value.and_then(PriceEntry::price),
        params,
    })
}

impl PriceEntry {
    pub fn price(self) -> Option<Price> {
        Some(Price {
            input: self.input.value?.0,
            output: self.output.value?.0,
            cached_input: self.cached_input.value.map(|dollars| dollars.0),
            cache_write: self.cache_write.value.map(|dollars| dollars.0),
            long_prompt: None,
        })
    }
}
