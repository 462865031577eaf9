//! Which scenarios a run has, and what each of them uses.

use std::collections::{HashMap, HashSet};

use evalfarm_model::spec::Agent;

use super::Options;
use super::agents::{Agents, Chooser, Selection};
use super::assertions::{ChecksBuilder, Template};
use super::attachments::Attachments;
use super::entry::{Entry, report_repeated_id};
use super::format::{AttachmentEntry, Dataset, ScenarioEntry, ServerEntry};
use super::library::LibrarySection;
use super::problem::{At, Report, quoted};
use super::saved::{Prompt, SavedEntry};
use super::servers::Servers;
use super::shape::Placed;
use crate::spec::Scenario;

/// A scenario whose own text has been verified, and whose references have not been followed yet.
pub struct Draft {
    pub scenario: Scenario,
    pub dataset: Option<Box<Placed<Dataset>>>,
    pub saved_prompt: Option<SavedEntry>,
    pub templates: Vec<Template>,
    pub first_judged: Option<At>,
    pub at: At,
    pin: Option<Placed<String>>,
    server_names: Vec<Placed<String>>,
    server_entries: Vec<Entry<ServerEntry>>,
    attachments: Vec<AttachmentEntry>,
}

/// The selected scenarios. The others are verified too, unless they are in the library.
pub fn draft_all(
    entries: Vec<Entry<ScenarioEntry>>,
    mut section: LibrarySection<ScenarioEntry>,
    servers: &mut Servers,
    options: &Options,
    report: &mut Report,
) -> Vec<Draft> {
    let wanted: HashSet<_> = options.scenarios.iter().map(String::as_str).collect();
    let mut places = HashMap::with_capacity(entries.len());
    let mut drafts = Vec::with_capacity(entries.len());
    for entry in entries {
        if let Some(id) = entry.id()
            && let Some(first) = places.insert(id.to_owned(), entry.node.at)
        {
            report_repeated_id("scenario", id, entry.node.at, first, report);
        }
        let selected = wanted.is_empty() || entry.id().is_some_and(|id| wanted.contains(id));
        if !selected && entry.reference().is_some() {
            continue;
        }
        let Some(draft) = section
            .follow(&entry, report)
            .and_then(|entry| Draft::new(&entry, report))
        else {
            continue;
        };
        draft
            .server_entries
            .iter()
            .for_each(|server| servers.declare(server, report));
        drafts.extend(selected.then_some(draft));
    }
    let overridden = options
        .server_overrides
        .iter()
        .map(|(id, _)| ("--server-override scenario", id));
    for (what, id) in options
        .scenarios
        .iter()
        .map(|id| ("scenario", id))
        .chain(overridden)
    {
        match places.contains_key(id) {
            true => {}
            false if options.in_batch => report.foreign_ids.push(id.clone()),
            false => report.unknown(At::NOWHERE, what, id, places.keys().map(String::as_str), ""),
        }
    }
    drafts
}

impl Draft {
    fn new(entry: &Entry<ScenarioEntry>, report: &mut Report) -> Option<Self> {
        let mut fields = entry.open(report)?;
        let id = entry.id().unwrap_or_default().to_owned();
        if id.contains('/') {
            report.error(
                fields.id.at,
                "a scenario's id cannot hold `/`, which comes before a row's id",
                "use - instead",
            );
        }
        let mut builder = ChecksBuilder::new(fields.dataset.given, report);
        if let Some(Prompt::Text(prompt)) = &mut fields.prompt.value {
            builder.verify_prompt(prompt, fields.prompt.at);
        }
        fields
            .eval
            .value
            .into_iter()
            .for_each(|eval| builder.add_eval(eval));
        fields
            .extract
            .value
            .into_iter()
            .flatten()
            .for_each(|extract| builder.add_extract(extract));
        let (setup, teardown) = (builder.steps(fields.setup), builder.steps(fields.teardown));
        // A check is large, and a file may have many thousands of short lists.
        builder.checks.list.shrink_to_fit();
        let (prompt, saved_prompt) = match fields.prompt.value {
            Some(Prompt::Text(text)) => (text, None),
            Some(Prompt::Saved(entry)) => (String::new(), Some(entry)),
            None => Default::default(),
        };
        let must_pass = fields.must_pass.value == Some(true);
        Some(Self {
            scenario: Scenario {
                id,
                prompt,
                checks: builder.checks,
                setup,
                teardown,
                must_pass,
                ..Scenario::default()
            },
            dataset: fields
                .dataset
                .value
                .map(|dataset| Box::new(Placed(dataset, fields.dataset.at))),
            saved_prompt,
            templates: builder.templates,
            first_judged: builder.first_judged,
            at: fields.at,
            pin: fields
                .agent
                .value
                .map(|agent| Placed(agent, fields.agent.at)),
            server_names: fields.servers.value.unwrap_or_default(),
            server_entries: fields
                .mcp_servers
                .value
                .map(|entries| entries.0)
                .unwrap_or_default(),
            attachments: fields.attachments.value.unwrap_or_default(),
        })
    }

    pub fn connect(&mut self, servers: &mut Servers, options: &Options, report: &mut Report) {
        let own = options
            .server_overrides
            .iter()
            .rfind(|(id, _)| *id == self.scenario.id);
        let for_all = Some(("--server-override-all", &options.server_override_all))
            .filter(|(_, ids)| !ids.is_empty());
        let resolved: Vec<_> = match own.map(|(_, ids)| ("--server-override", ids)).or(for_all) {
            Some((option, ids)) => ids
                .iter()
                .map(|id| servers.named(id, At::NOWHERE, option, report))
                .collect(),
            None if self.server_entries.is_empty() => self
                .server_names
                .iter()
                .map(|Placed(id, at)| servers.named(id, *at, "", report))
                .collect(),
            None => {
                self.report_ignored_servers(report);
                self.server_entries
                    .iter()
                    .map(|entry| servers.listed(entry, report))
                    .collect()
            }
        };
        for definition in resolved.into_iter().flatten() {
            let index = servers.include(&definition, report);
            if !self.scenario.servers.contains(&index) {
                self.scenario.servers.push(index);
                self.scenario
                    .checks
                    .servers
                    .push(definition.id().to_owned());
            }
        }
    }

    fn report_ignored_servers(&self, report: &mut Report) {
        for Placed(id, at) in &self.server_names {
            if self
                .server_entries
                .iter()
                .all(|entry| entry.id() != Some(id))
            {
                let message = format!(
                    "the server {} is left out, since `mcp_servers` replaces `servers`",
                    quoted(id)
                );
                report.notice(*at, message, "move it to `mcp_servers`, as {ref: ID}");
            }
        }
    }

    pub fn attach(&mut self, attachments: &mut Attachments, report: &mut Report) {
        self.scenario.attachments = self
            .attachments
            .drain(..)
            .filter_map(|entry| attachments.add(entry, report))
            .collect();
    }
}

/// Applies each scenario's `agent`, drops the scenarios that are left without one, and gives the run's agents.
pub fn assign_agents(
    drafts: &mut Vec<Draft>,
    selection: Selection,
    known: &mut Agents,
    report: &mut Report,
) -> Vec<Agent> {
    let Selection {
        mut agents,
        chosen_by,
    } = selection;
    if chosen_by == Chooser::Options {
        return agents;
    }
    let any_unpinned = drafts.iter().any(|draft| draft.pin.is_none());
    let selected: HashSet<_> = agents.iter().map(|agent| agent.id.clone()).collect();
    if !any_unpinned {
        agents.clear();
    }
    drafts.retain_mut(|draft| {
        let Some(Placed(name, at)) = &draft.pin else { return true };
        let Some(agent) = known.named(name, *at, "", report) else { return true };
        if !selected.contains(&agent.id) {
            if chosen_by == Chooser::RunDefaults {
                let message =
                    format!("scenarios pinned to `{name}` are left out, since `run_defaults` does not select it");
                report.notice(*at, message, "add it to `selected_agents`");
                return false;
            }
            if any_unpinned {
                let message =
                    format!("`{name}` joins this file's agents, so it also runs the scenarios without `agent`");
                report.notice(*at, message, "list it under `agents`, or pin the other scenarios");
            }
        }
        let index = agents.iter().position(|known| known.id == agent.id).unwrap_or(agents.len());
        agents.extend((index == agents.len()).then_some(agent));
        draft.scenario.pinned_agent = Some(index);
        true
    });
    agents
}
