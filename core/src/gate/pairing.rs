//! Matching two runs' cases by id, in memory that does not grow with them.

use crate::stats::{Pairs, Trials, fisher};

/// Of the cases that dropped, gained or were lost. The clearest are kept.
const MOST_KEPT: usize = 1000;
const MOST_NAMED: usize = 20;

/// What one agent made of one case in one run.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct CaseResult {
    pub key: u64,
    pub id: String,
    pub first_job: u64,
    pub checks_hash: String,
    pub trials: Trials,
    pub errored: u32,
    pub server_errors: u32,
}

impl CaseResult {
    pub fn only_errors_at_the_server(&self) -> bool {
        self.trials.scored == 0 && self.errored > 0 && self.server_errors == self.errored
    }

    /// The change of its rate, if both runs scored it by the same checks.
    pub fn change_since(&self, before: &Self) -> Option<f64> {
        let is_paired = self.checks_hash == before.checks_hash && self.trials.scored.min(before.trials.scored) > 0;
        is_paired.then(|| self.trials.rate() - before.trials.rate())
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Moved {
    pub before: CaseResult,
    pub after: CaseResult,
    /// For the direction that it moved in.
    pub p_value: f64,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Movers {
    pub count: u64,
    kept: Vec<Moved>,
}

impl Movers {
    fn add(&mut self, before: CaseResult, after: CaseResult, p_value: f64) {
        self.count += 1;
        self.kept.push(Moved { before, after, p_value });
        if self.kept.len() == 2 * MOST_KEPT {
            self.kept = self.clearest().into_iter().cloned().collect();
        }
    }

    pub fn clearest(&self) -> Vec<&Moved> {
        let mut sorted: Vec<_> = self.kept.iter().collect();
        sorted.sort_by(|a, b| a.p_value.total_cmp(&b.p_value).then(a.after.first_job.cmp(&b.after.first_job)));
        sorted.truncate(MOST_KEPT);
        sorted
    }
}

/// Cases that take no part in the comparison.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Apart {
    pub count: u64,
    pub examples: Vec<String>,
}

impl Apart {
    fn add(&mut self, case: CaseResult) {
        self.count += 1;
        if self.examples.len() < MOST_NAMED {
            self.examples.push(case.id);
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Pairing {
    pub pairs: Pairs,
    pub worse: Movers,
    pub better: Movers,
    /// Scored before, and now every job errors at the server.
    pub lost: Movers,
    pub added: Apart,
    pub removed: Apart,
    pub checks_changed: Apart,
    /// One side has no passed or failed job.
    pub unscored: Apart,
}

impl Pairing {
    pub fn add(&mut self, before: Option<CaseResult>, after: Option<CaseResult>) {
        let (before, after) = match (before, after) {
            (Some(before), Some(after)) => (before, after),
            (Some(before), None) => return self.removed.add(before),
            (None, after) => return after.into_iter().for_each(|after| self.added.add(after)),
        };
        let (old, new) = (before.trials, after.trials);
        match after.change_since(&before) {
            Some(change) => {
                self.pairs.add(old, new);
                if change < 0.0 {
                    self.worse.add(before, after, fisher(old, new));
                } else if change > 0.0 {
                    self.better.add(before, after, fisher(new, old));
                }
            }
            None if old.scored > 0 && after.only_errors_at_the_server() => self.lost.add(before, after, 0.0),
            None if before.checks_hash != after.checks_hash => self.checks_changed.add(after),
            None => self.unscored.add(after),
        }
    }
}
