//! Job numbers. They follow the eval file's order, so the same file gives the same numbers in every run.

use evalfarm_model::result::Need;
use evalfarm_model::spec::Case;

use crate::spec::Spec;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Numbering {
    pub agents: u64,
    pub repeats: u64,
}

impl Numbering {
    pub fn job(self, ordinal: u64, agent: usize, repeat: u32) -> u64 {
        (ordinal * self.agents + agent as u64) * self.repeats + u64::from(repeat)
    }

    pub fn agent(self, job: u64) -> usize {
        (job / self.repeats % self.agents) as usize
    }

    pub fn repeat(self, job: u64) -> u32 {
        (job % self.repeats) as u32
    }
}

impl Spec {
    pub fn numbering(&self) -> Numbering {
        Numbering {
            agents: self.agents.len() as u64,
            repeats: self.repeats.into(),
        }
    }

    /// What a job of this agent and scenario depends on.
    pub fn needs(&self, agent: usize, scenario: usize) -> impl Iterator<Item = Need> {
        let scenario = &self.scenarios[scenario];
        let servers =
            (!scenario.servers.is_empty()).then(|| Need::Servers(scenario.servers.clone()));
        [
            Some(Need::Model(agent)),
            servers,
            scenario.checks.needs_judge().then_some(Need::Judge),
        ]
        .into_iter()
        .flatten()
    }

    pub fn runs_case(&self, agent: usize, case: &Case) -> bool {
        self.scenarios[case.scenario]
            .pinned_agent
            .is_none_or(|pinned| pinned == agent)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_dense_and_give_back_their_parts() {
        let numbering = Numbering {
            agents: 3,
            repeats: 4,
        };
        let mut expected = 0..;
        for ordinal in 0..5 {
            for agent in 0..3 {
                for repeat in 0..4 {
                    let job = numbering.job(ordinal, agent, repeat);
                    assert_eq!(Some(job), expected.next());
                    assert_eq!(
                        (numbering.agent(job), numbering.repeat(job)),
                        (agent, repeat)
                    );
                }
            }
        }
    }
}
