//! Workers that have met a blocker which others may not have: one may lack a key, or a route to a server.
//!
//! Such a worker is kept from the run's jobs for a while. Only when every worker has met it are the jobs held back.

use std::collections::BTreeMap;

use evalfarm_model::result::{Blocker, Need};

/// Milliseconds.
const KEPT_AWAY: i64 = 30_000;

/// A blocker as one job met it.
#[derive(Debug, Clone)]
pub struct BlockerReport {
    pub blocker: Blocker,
    pub message: String,
    pub wave: i64,
}

#[derive(Default)]
pub struct ExcludedWorkers(BTreeMap<Need, BTreeMap<String, (i64, BlockerReport)>>);

impl ExcludedWorkers {
    /// True when that worker had not met it yet.
    pub fn add(&mut self, encounter: BlockerReport, now: i64) -> bool {
        let workers = self.0.entry(encounter.blocker.need.clone()).or_default();
        let is_new = !workers.contains_key(&encounter.blocker.worker);
        workers
            .entry(encounter.blocker.worker.clone())
            .or_insert((now, encounter));
        is_new
    }

    /// Removes and gives the blockers that all of `serving` have met.
    pub fn common(&mut self, serving: &[String]) -> Vec<BlockerReport> {
        let common = self.0.extract_if(.., |_, workers| {
            serving.iter().all(|worker| workers.contains_key(worker))
        });
        common
            .filter_map(|(_, workers)| {
                workers
                    .into_values()
                    .max_by_key(|(_, encounter)| encounter.wave)
            })
            .map(|(_, encounter)| encounter)
            .collect()
    }

    /// True when a worker is given another try.
    pub fn expire(&mut self, now: i64) -> bool {
        let before = self.kept_away().count();
        self.0
            .values_mut()
            .for_each(|workers| workers.retain(|_, (since, _)| now - *since < KEPT_AWAY));
        self.0.retain(|_, workers| !workers.is_empty());
        self.kept_away().count() < before
    }

    /// Each worker, with the one agent that it cannot serve, or `None` for the whole run.
    pub fn kept_away(&self) -> impl Iterator<Item = (&String, Option<usize>)> {
        self.0.iter().flat_map(|(need, workers)| {
            let agent = if let Need::Model(agent) = need {
                Some(*agent)
            } else {
                None
            };
            workers.keys().map(move |worker| (worker, agent))
        })
    }
}
