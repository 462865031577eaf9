//! Which agent of a later run stands for which of an earlier one.

use crate::store::{AgentRow, StoredRun};
use crate::{Error, Result};

#[derive(Clone, Copy)]
pub struct AgentPair<'a> {
    pub before: &'a AgentRow,
    pub after: &'a AgentRow,
}

/// Two runs, and the agents of each that stand for one another.
pub struct Match<'a> {
    pub before: &'a StoredRun,
    pub after: &'a StoredRun,
    pub agents: Vec<AgentPair<'a>>,
    /// The agents of each run that have no partner.
    pub dropped: Vec<&'a AgentRow>,
    pub added: Vec<&'a AgentRow>,
}

impl<'a> Match<'a> {
    /// Agents pair as `named` says, then by id, then by their model. A last one on each side is a replacement, which is
    /// what is being tested.
    pub fn of_runs(
        before: &'a StoredRun,
        after: &'a StoredRun,
        named: &[(String, String)],
    ) -> Self {
        let mut pair = Self {
            before,
            after,
            agents: Vec::new(),
            dropped: before.agents.iter().collect(),
            added: after.agents.iter().collect(),
        };
        pair.join(|old, new| {
            named
                .iter()
                .any(|names| (&names.0, &names.1) == (&old.agent, &new.agent))
        });
        pair.join(|old, new| old.agent == new.agent);
        pair.join(|old, new| (&old.provider, &old.model) == (&new.provider, &new.model));
        pair.join(|_, _| true);
        pair.agents.sort_by_key(|agents| {
            after
                .agents
                .iter()
                .position(|agent| std::ptr::eq(agent, agents.after))
        });
        pair
    }

    /// Each of a run's agents against its first.
    pub fn within(run: &'a StoredRun) -> Self {
        let agents = run.agents[1..]
            .iter()
            .map(|after| AgentPair {
                before: &run.agents[0],
                after,
            })
            .collect();
        Self {
            before: run,
            after: run,
            agents,
            dropped: Vec::new(),
            added: Vec::new(),
        }
    }

    /// Pairs the agents still alone that fit each other and no other.
    fn join(&mut self, fits: impl Fn(&AgentRow, &AgentRow) -> bool) {
        for after in self.added.clone() {
            let candidates: Vec<_> = self
                .dropped
                .iter()
                .copied()
                .filter(|old| fits(old, after))
                .collect();
            if let [before] = candidates[..]
                && self.added.iter().filter(|new| fits(before, new)).count() == 1
            {
                self.agents.push(AgentPair { before, after });
                self.dropped.retain(|old| old.agent != before.agent);
                self.added.retain(|new| new.agent != after.agent);
            }
        }
    }

    /// Agents were replaced, and it is not clear which by which.
    pub fn is_ambiguous(&self) -> bool {
        !self.dropped.is_empty() && !self.added.is_empty()
    }
}

/// Refuses a pair that names an agent which its run lacks.
pub fn verify_pairs(
    before: &StoredRun,
    after: &StoredRun,
    named: &[(String, String)],
    in_batch: bool,
) -> Result<()> {
    let find =
        |run: &StoredRun, name: &str| match run.agents.iter().any(|agent| agent.agent == name) {
            true => Ok(()),
            false => {
                let what = if run.row.id == 0 {
                    "an agent of this run".to_owned()
                } else {
                    format!("an agent of run {}", run.row.id)
                };
                Err(Error::not_one_of(
                    &what,
                    name,
                    run.agents.iter().map(|agent| &*agent.agent),
                ))
            }
        };
    for (old, new) in named {
        match (find(before, old), find(after, new)) {
            // It is for another file of the folder.
            (Err(_), Err(_)) if in_batch => {}
            (old, new) => old.and(new)?,
        }
    }
    Ok(())
}
