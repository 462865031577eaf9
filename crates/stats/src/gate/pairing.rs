//! Matching two runs' cases by id, in memory that does not grow with them.

use super::SharedChecks;
use crate::{Pairs, Trials, fisher};

/// Of the cases that dropped, gained or were lost. The clearest are kept.
const MAX_KEPT: usize = 1000;
const MAX_NAMED: usize = 20;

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
    /// Set when `trials` count only the checks that the other run has too.
    pub counted_checks: Option<Box<SharedChecks>>,
}

impl CaseResult {
    pub fn only_errors_at_the_server(&self) -> bool {
        self.trials.scored == 0 && self.errored > 0 && self.server_errors == self.errored
    }

    /// The change of its rate, if both runs scored it by the same checks.
    pub fn change_since(&self, before: &Self) -> Option<f64> {
        let is_paired =
            self.has_same_checks(before) && self.trials.scored.min(before.trials.scored) > 0;
        is_paired.then(|| self.trials.rate() - before.trials.rate())
    }

    pub fn has_same_checks(&self, other: &Self) -> bool {
        self.checks_hash == other.checks_hash || self.counted_checks.is_some()
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Moved {
    pub before: CaseResult,
    pub after: CaseResult,
    /// For the direction that it moved in.
    pub p_value: f64,
}

impl Moved {
    /// See [`Pairing::add_lapsed`].
    pub fn has_lapsed(&self) -> bool {
        self.before.trials.passed == 0 && self.after.trials.scored > 0
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Movers {
    pub count: u64,
    kept: Vec<Moved>,
}

impl Movers {
    fn add(&mut self, before: CaseResult, after: CaseResult, p_value: f64) {
        self.count += 1;
        self.kept.push(Moved {
            before,
            after,
            p_value,
        });
        if self.kept.len() == 2 * MAX_KEPT {
            self.kept = self.clearest().into_iter().cloned().collect();
        }
    }

    pub fn clearest(&self) -> Vec<&Moved> {
        let mut sorted: Vec<_> = self.kept.iter().collect();
        sorted.sort_by(|a, b| {
            a.p_value
                .total_cmp(&b.p_value)
                .then(a.after.first_job.cmp(&b.after.first_job))
        });
        sorted.truncate(MAX_KEPT);
        sorted
    }
}

/// Cases that are counted and named beside the comparison.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Apart {
    pub count: u64,
    pub examples: Vec<String>,
}

impl Apart {
    fn add(&mut self, case: &CaseResult) {
        self.count += 1;
        if self.examples.len() < MAX_NAMED {
            self.examples.push(case.id.clone());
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
    /// No job passed in either run, and one failed in the later. The caller may know of a recent pass elsewhere.
    pub never_passed: Movers,
    pub added: Apart,
    /// Those of the added cases that never passed.
    pub added_failing: Apart,
    pub removed: Apart,
    /// They cannot be compared, since the checks that decide them differ.
    pub checks_changed: Apart,
    /// They are compared on the checks that both runs have.
    pub partly_compared: Apart,
    /// The cases that fail a check which only the later run has.
    pub failing_new_checks: Apart,
    /// One side has no passed or failed job.
    pub unscored: Apart,
}

impl Pairing {
    pub fn add(&mut self, before: Option<CaseResult>, after: Option<CaseResult>) {
        match (before, after) {
            (Some(before), Some(after)) => self.add_pair(before, after),
            (Some(before), None) => self.removed.add(&before),
            (None, Some(after)) => {
                self.added.add(&after);
                if after.trials.scored > 0 && after.trials.passed == 0 {
                    self.added_failing.add(&after);
                }
            }
            (None, None) => {}
        }
    }

    fn add_pair(&mut self, before: CaseResult, after: CaseResult) {
        let (old, new) = (before.trials, after.trials);
        if old.passed + new.passed == 0 && new.scored > 0 && after.has_same_checks(&before) {
            self.never_passed.add(before.clone(), after.clone(), 1.0);
        }
        match after.change_since(&before) {
            Some(change) => {
                self.pairs.add(old, new);
                if change < 0.0 {
                    self.worse.add(before, after, fisher(old, new));
                } else if change > 0.0 {
                    self.better.add(before, after, fisher(new, old));
                }
            }
            None if old.scored > 0 && after.only_errors_at_the_server() => {
                self.lost.add(before, after, 0.0)
            }
            None if !after.has_same_checks(&before) => self.checks_changed.add(&after),
            None => self.unscored.add(&after),
        }
    }

    /// Counts as worse a case of `never_passed` that did pass around the time of the baseline. Otherwise one flicker
    /// or one error in the baseline would take a case out of the gate. The pass rates stay as they are.
    pub fn add_lapsed(&mut self, case: Moved) {
        self.worse.add(case.before, case.after, case.p_value);
    }

    /// Adds a case whose checks changed. `before` and `after` count the shared checks, and `whole` counts them all.
    pub fn add_on_shared_checks(&mut self, before: CaseResult, after: CaseResult, whole: Trials) {
        let old_checks = before.counted_checks.as_deref();
        let has_none_shared = old_checks.is_none_or(|old| old.places.is_empty());
        let has_lost_checks = old_checks.is_none_or(|old| !old.are_all());
        let fails_new_check = whole.passed < after.trials.passed;
        let is_worse = after.trials.rate() < before.trials.rate();
        // A failing check that took another's place may be the old check reworded, and a real drop.
        if has_lost_checks
            && (has_none_shared || (fails_new_check && !is_worse))
            && after.trials.scored > 0
        {
            if fails_new_check {
                self.failing_new_checks.add(&after);
            }
            return self.checks_changed.add(&after);
        }
        self.partly_compared.add(&after);
        if fails_new_check {
            self.failing_new_checks.add(&after);
        }
        self.add_pair(before, after);
    }

    /// Of the baseline's cases.
    pub fn unpaired(&self) -> u64 {
        self.removed.count + self.checks_changed.count + self.unscored.count
    }

    pub fn baseline_cases(&self) -> u64 {
        self.pairs.cases() + self.lost.count + self.unpaired()
    }

    /// Over a tenth.
    pub fn leaves_too_many_unpaired(&self) -> bool {
        self.unpaired() * 10 > self.baseline_cases()
    }
}
