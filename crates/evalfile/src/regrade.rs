//! What a regrade takes from a new eval file, and what only a new run could test.

use std::collections::HashMap;

use evalfarm_checks::{Checks, Task};
use evalfarm_model::catalogue::Catalogue;
use evalfarm_model::result::{ErrorKind, ErrorSource, JobError};
use evalfarm_model::spec::Server;
use evalfarm_model::step::Phase;
use evalfarm_model::trace::{Event, Transcript};
use evalfarm_model::worker_request::Inspection;
use serde::{Deserialize, Serialize};

use crate::changes;
use crate::spec::{Scenario, Spec};

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Subject {
    /// Indexes into the spec.
    Agent(usize),
    Scenario(usize),
}

/// A change whose jobs are errored, and not graded as if they had run with it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Untested {
    pub subject: Subject,
    /// Such as ``the agent `a` has another system``.
    pub change: String,
}

pub struct Regrade {
    pub spec: Spec,
    pub notices: Vec<String>,
}

fn changed_agents(old: &Spec, new: &Spec) -> Vec<Untested> {
    let changed = old.agents.iter().enumerate().filter_map(|(place, before)| {
        let after = new.agents.iter().find(|agent| agent.id == before.id)?;
        let fields = changes::of_agents(before, after)
            .into_iter()
            .map(|change| change.field);
        let fields: Vec<_> = fields
            .filter(|field| !matches!(&**field, "price" | "api_key_env"))
            .collect();
        let change = format!(
            "the agent `{}` has changed its `{}`",
            before.id,
            fields.join("`, `")
        );
        (!fields.is_empty()).then_some(Untested {
            subject: Subject::Agent(place),
            change,
        })
    });
    changed.collect()
}

impl Regrade {
    /// The run keeps its agents, servers and numbers. Its scenarios are the new file's, so that each job can be held
    /// against its trace.
    pub fn new(old: &Spec, new: &Spec) -> Self {
        let by_id: HashMap<_, _> = new
            .scenarios
            .iter()
            .map(|scenario| (&scenario.id, scenario))
            .collect();
        let mut untested = changed_agents(old, new);
        let differs = |before: &&Server| {
            let after = new.servers.iter().find(|server| server.id == before.id);
            after.is_some_and(|after| after.withholds_instructions != before.withholds_instructions)
        };
        let with_other_instructions: Vec<_> = old
            .servers
            .iter()
            .filter(differs)
            .map(|server| &server.id)
            .collect();
        let mut notices = Vec::new();
        let mut scenarios = Vec::new();
        for (place, old) in old.scenarios.iter().enumerate() {
            let new = by_id.get(&old.id).copied().unwrap_or(old);
            let id = &old.id;
            if new.attachments != old.attachments {
                untested.push(Untested {
                    subject: Subject::Scenario(place),
                    change: format!("`{id}` has other attachments"),
                });
            }
            if let Some(server) = old
                .checks
                .servers
                .iter()
                .find(|server| with_other_instructions.contains(server))
            {
                let change = format!("the server `{server}` has changed its `instructions`");
                untested.push(Untested {
                    subject: Subject::Scenario(place),
                    change,
                });
            }
            if !new.checks.servers.is_empty() && new.checks.servers != old.checks.servers {
                notices.push(format!(
                    "`{id}` ran on other servers than this file names. Only a new run would test these."
                ));
            }
            scenarios.push(Scenario {
                pinned_agent: old.pinned_agent,
                servers: old.servers.clone(),
                attachments: Vec::new(),
                checks: Checks {
                    servers: old.checks.servers.clone(),
                    ..new.checks.clone()
                },
                ..new.clone()
            });
        }
        let mut spec = Spec {
            judge: new.judge.clone(),
            tags: new.tags.clone(),
            scenarios,
            untested,
            ..old.clone()
        };
        for server in &mut spec.servers {
            let later_tools = new
                .servers
                .iter()
                .filter(|new| new.id == server.id)
                .flat_map(|new| new.later_tools.clone());
            server.later_tools.extend(later_tools.collect::<Vec<_>>());
        }
        Self { spec, notices }
    }

    /// What preflight would find of the new checks, going by the tools that the stored run was offered.
    pub fn faults(&self, stored: &[Catalogue]) -> Vec<String> {
        let catalogue = |server: &Server| {
            let found = stored
                .iter()
                .find(|catalogue| catalogue.server == server.id)
                .cloned();
            found.ok_or_else(|| {
                JobError::new(
                    ErrorSource::Server,
                    ErrorKind::Unreachable,
                    "its tools were not stored",
                )
            })
        };
        let catalogues = self.spec.servers.iter().map(catalogue).collect();
        self.spec
            .findings(&Inspection {
                catalogues,
                ..Inspection::default()
            })
            .faults
    }
}

/// Why the stored trace is not what this job would be now, if it is not.
pub fn untested_change(
    spec: &Spec,
    agent: usize,
    scenario: usize,
    task: &Task,
    stored: &[Event],
) -> Option<String> {
    let own = [Subject::Agent(agent), Subject::Scenario(scenario)];
    if let Some(untested) = spec
        .untested
        .iter()
        .find(|untested| own.contains(&untested.subject))
    {
        return Some(untested.change.clone());
    }
    let transcript = Transcript::of(stored);
    if transcript.prompt != task.prompt {
        return Some(
            "the prompt or its row has changed, so the stored trace answers another prompt"
                .to_owned(),
        );
    }
    let last_attempt = stored
        .rsplit(|event| matches!(event, Event::Restart(_)))
        .next()
        .unwrap_or_default();
    let set_up = last_attempt.iter().filter_map(|event| match event {
        Event::Step(step) if step.phase == Phase::Setup => Some(step.call.id.clone()),
        _ => None,
    });
    if !set_up.eq(task.steps.setup.iter().map(ToString::to_string)) {
        return Some("the case's `setup` has changed".to_owned());
    }
    let unmade = task.steps.state.iter().find(|step| {
        transcript
            .state
            .iter()
            .all(|call| call.id != step.to_string())
    })?;
    Some(format!(
        "a state assertion needs the call `{unmade}`, which the job did not make"
    ))
}
