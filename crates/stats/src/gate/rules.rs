//! A gate's settings, and how its tests share one budget for false alarms.

use super::EarlyStop;
use crate::ALPHA;

const PASS_RATE_SHARE: f64 = 0.5;
/// What is left of it when the run may also stop early.
const PASS_RATE_SHARE_BESIDE_EARLY: f64 = 0.25;
const EARLY_SHARE: f64 = 0.3;
const SLIDE_SHARE: f64 = 0.05;
/// Just enough for one stuck case, where no other case fails in both runs.
const STUCK_SHARE: f64 = 0.2;
const SINGLE_CASE_SHARE: f64 = 0.2;

/// So that a small suite can afford five stuck cases.
const MIN_DEFAULT_CONFIRMATION_JOBS: u64 = 200;

#[derive(Debug, Clone, Copy)]
pub struct Rules {
    /// Asks for proof that no agent dropped by more than this.
    pub margin: Option<f64>,
    /// How many runs share the budget.
    pub batch: u32,
    /// The most jobs that fresh trials may take.
    pub confirmation_jobs: u64,
    /// The baseline's servers are still there, so suspects are run on both sides.
    pub has_old_deployment: bool,
    pub stops_early: bool,
}

impl Rules {
    pub fn for_jobs(planned: u64) -> Self {
        Self {
            margin: None,
            batch: 1,
            confirmation_jobs: planned.max(MIN_DEFAULT_CONFIRMATION_JOBS),
            has_old_deployment: false,
            stops_early: false,
        }
    }

    /// For comparing stored runs, where nothing is run again.
    pub fn without_trials() -> Self {
        Self {
            confirmation_jobs: 0,
            ..Self::for_jobs(0)
        }
    }

    fn alpha(&self, share: f64) -> f64 {
        ALPHA * share / f64::from(self.batch.max(1))
    }

    pub fn overall_alpha(&self) -> f64 {
        self.alpha(if self.stops_early {
            PASS_RATE_SHARE_BESIDE_EARLY
        } else {
            PASS_RATE_SHARE
        })
    }

    pub(super) fn slide_alpha(&self) -> f64 {
        self.alpha(SLIDE_SHARE)
    }

    pub(super) fn single_case_alpha(&self) -> f64 {
        self.alpha(SINGLE_CASE_SHARE)
    }

    /// Runs that pool their counts pool their parts of the budget too.
    pub(super) fn stuck_alpha(&self, pooled_runs: u32) -> f64 {
        self.alpha(STUCK_SHARE) * f64::from(pooled_runs.min(self.batch.max(1)))
    }

    /// For one of `agents`.
    pub fn early_stop(&self, agents: usize) -> EarlyStop {
        EarlyStop::at_level(self.alpha(EARLY_SHARE) / agents as f64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shares_stay_within_the_budget() {
        let others = SLIDE_SHARE + STUCK_SHARE + SINGLE_CASE_SHARE;
        for pass_rate in [PASS_RATE_SHARE, PASS_RATE_SHARE_BESIDE_EARLY + EARLY_SHARE] {
            assert!(pass_rate + others <= 1.0 + 1e-12);
        }
    }
}
