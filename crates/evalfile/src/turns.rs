//! Which jobs could see each other's work on a server.

use evalfarm_checks::Rule;
use evalfarm_model::spec::Transport;

use crate::spec::{Scenario, Spec};

impl Spec {
    fn shares_state(&self, scenario: &Scenario) -> bool {
        let has_several_jobs = self.repeats > 1 || self.agents.len() > 1;
        has_several_jobs
            && scenario
                .servers
                .iter()
                .any(|&server| !self.servers[server].isolated)
    }

    /// Whether the jobs of each of the scenario's cases must run one after the other.
    pub fn takes_turns(&self, scenario: usize) -> bool {
        let scenario = &self.scenarios[scenario];
        self.shares_state(scenario) && (scenario.has_steps() || scenario.reads_state())
    }

    /// The id of a scenario that both evals have, with steps or state checks on the same server.
    pub fn scenario_sharing_state_with<'a>(&'a self, other: &Self) -> Option<&'a str> {
        let theirs: Vec<_> = other.stateful_uses().collect();
        self.stateful_uses()
            .find(|own| theirs.contains(own))
            .map(|(id, _)| id)
    }

    fn stateful_uses(&self) -> impl Iterator<Item = (&str, &Transport)> {
        let stateful = self
            .scenarios
            .iter()
            .filter(|scenario| scenario.has_steps() || scenario.reads_state());
        stateful.flat_map(|scenario| {
            let shared = scenario
                .servers
                .iter()
                .map(|&server| &self.servers[server])
                .filter(|server| !server.isolated);
            shared.map(|server| (&*scenario.id, &server.transport))
        })
    }

    /// The places of the scenarios where a job's state checks may see what an earlier job of its case did.
    pub(crate) fn scenarios_without_reset(&self) -> impl Iterator<Item = usize> {
        (0..self.scenarios.len()).filter(|&place| {
            let scenario = &self.scenarios[place];
            let has_one_job = self.repeats == 1 && scenario.pinned_agent.is_some();
            self.takes_turns(place) && !has_one_job && !scenario.has_steps()
        })
    }
}

impl Scenario {
    fn has_steps(&self) -> bool {
        !self.setup.is_empty() || !self.teardown.is_empty()
    }

    fn reads_state(&self) -> bool {
        self.checks
            .list
            .iter()
            .any(|check| matches!(check.rule, Rule::State { .. }))
    }
}
