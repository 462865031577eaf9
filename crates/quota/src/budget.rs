//! A run's budget, leased to workers in slices.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Wait;

/// US dollars and tokens.
pub type Amount = [f64; 2];

/// Stands for no limit. It is finite, since JSON has no infinity.
const PLENTY: f64 = 1e18;
/// Until jobs have ended, what one costs is not known, so they begin only this many at a time.
const FIRST_JOBS: u32 = 3;

/// A worker's running totals for one round of a run.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct BudgetClaim {
    /// What `spent` may grow to.
    pub allowance: Amount,
    pub spent: Amount,
    /// The part of `spent` that belongs to jobs that have ended.
    pub of_ended_jobs: Amount,
    pub jobs_under_way: u32,
    pub calls_in_flight: u32,
    pub calls_waiting: u32,
}

/// A worker's slice of a budget.
#[derive(Debug, Default)]
pub struct BudgetLease {
    pub claim: BudgetClaim,
    ended_jobs: u32,
}

impl BudgetLease {
    /// Admits a job, or one of its calls.
    /// A job does not begin on money that those under way will need: half-done jobs would be paid for twice.
    pub fn admit(&mut self, begins_job: bool) -> Result<(), Wait> {
        let claim = &mut self.claim;
        let others = if begins_job {
            f64::from(claim.jobs_under_way)
        } else {
            0.0
        };
        let kept =
            |unit: usize| others * claim.of_ended_jobs[unit] / f64::from(self.ended_jobs.max(1));
        let is_rash =
            begins_job && claim.jobs_under_way >= FIRST_JOBS.saturating_mul(self.ended_jobs + 1);
        if is_rash || (0..2).any(|unit| claim.spent[unit] + kept(unit) >= claim.allowance[unit]) {
            return Err(Wait::ForChange);
        }
        *(if begins_job {
            &mut claim.jobs_under_way
        } else {
            &mut claim.calls_in_flight
        }) += 1;
        Ok(())
    }

    pub fn settle(&mut self, cost: Amount) {
        self.claim.calls_in_flight -= 1;
        (0..2).for_each(|unit| self.claim.spent[unit] += cost[unit]);
    }

    pub fn end_job(&mut self, its_cost: Amount) {
        self.claim.jobs_under_way -= 1;
        self.ended_jobs += 1;
        (0..2).for_each(|unit| self.claim.of_ended_jobs[unit] += its_cost[unit]);
    }
}

#[derive(Default)]
struct Lease {
    claim: BudgetClaim,
    /// What it had spent on recorded jobs when this leader first heard of it.
    counted_before: Amount,
    granted: Amount,
    /// The highest allowance that it may be going by.
    most: Amount,
    has_left: bool,
}

pub struct Budget {
    /// What was left of it when this leader took the run over.
    funds: Amount,
    leases: BTreeMap<String, Lease>,
}

impl Budget {
    pub fn new(limit: [Option<f64>; 2], recorded: Amount) -> Self {
        Self {
            funds: [0, 1].map(|unit| limit[unit].map_or(PLENTY, |limit| limit - recorded[unit])),
            leases: BTreeMap::new(),
        }
    }

    /// `is_current` when the worker has received every allowance that was sent to it.
    pub fn claim(&mut self, worker: &str, claim: BudgetClaim, is_current: bool) {
        let new = || Lease {
            counted_before: claim.of_ended_jobs,
            granted: claim.allowance,
            ..Lease::default()
        };
        let lease = self.leases.entry(worker.to_owned()).or_insert_with(new);
        lease.most = [0, 1]
            .map(|unit| claim.allowance[unit].max(if is_current { 0.0 } else { lease.most[unit] }));
        (lease.claim, lease.has_left) = (claim, false);
    }

    /// What it spent still counts, and the rest of its slice is free again.
    pub fn leave(&mut self, worker: &str) {
        self.leases
            .get_mut(worker)
            .into_iter()
            .for_each(|lease| lease.has_left = true);
    }

    fn left(&self, unit: usize) -> f64 {
        self.funds[unit]
            - self
                .leases
                .values()
                .map(|lease| lease.claim.spent[unit] - lease.counted_before[unit])
                .sum::<f64>()
    }

    fn present(&self) -> impl Iterator<Item = &Lease> {
        self.leases.values().filter(|lease| !lease.has_left)
    }

    /// Not before the calls in flight have ended, whose cost would otherwise go unrecorded.
    pub fn is_spent(&self) -> bool {
        (0..2).any(|unit| self.left(unit) <= 0.0)
            && self.present().all(|lease| lease.claim.calls_in_flight == 0)
    }

    /// Evens out the slices of the workers that need one, and gives the allowances that have changed.
    pub fn rebalance(&mut self) -> Vec<(String, Amount)> {
        let is_busy = |lease: &Lease| lease.claim.jobs_under_way + lease.claim.calls_waiting > 0;
        let before: Vec<Amount> = self.leases.values().map(|lease| lease.granted).collect();
        for unit in 0..2 {
            let slice = |lease: &Lease, of: Amount| (of[unit] - lease.claim.spent[unit]).max(0.0);
            let even = self.left(unit).max(0.0)
                / self.present().filter(|lease| is_busy(lease)).count().max(1) as f64;
            let mut free = self.left(unit)
                - self
                    .present()
                    .map(|lease| slice(lease, lease.most))
                    .sum::<f64>();
            let is_overdrawn = free < -1e-9 * self.funds[unit].abs();
            for lease in self.leases.values_mut().filter(|lease| !lease.has_left) {
                let (held, target) = (
                    slice(lease, lease.granted),
                    if is_busy(lease) { even } else { 0.0 },
                );
                let is_far_off = held > 1.5 * target || held < 0.5 * target;
                if is_far_off || is_overdrawn {
                    let growth = (target - slice(lease, lease.most)).min(free).max(0.0);
                    free -= growth;
                    lease.granted[unit] =
                        lease.claim.spent[unit] + target.min(slice(lease, lease.most) + growth);
                    lease.most[unit] = lease.most[unit].max(lease.granted[unit]);
                }
            }
        }
        let changed = self
            .leases
            .iter()
            .zip(before)
            .filter(|((_, lease), before)| lease.granted != *before);
        changed
            .map(|((worker, lease), _)| (worker.clone(), lease.granted))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CALL: Amount = [0.01, 100.0];

    /// Workers run jobs of three calls, and their messages cross at random.
    #[test]
    fn a_budget_is_used_up_and_overshot_by_no_more_than_the_calls_in_flight() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (workers, slots, limit) =
                (random.usize(1..6), random.usize(1..8), random.f64() * 20.0);
            let mut budget = Budget::new([Some(limit + 1.0), None], [1.0, 0.0]);
            let mut budget_leases: Vec<(BudgetLease, Option<Amount>)> =
                (0..workers).map(|_| Default::default()).collect();
            // For each slot, how many admissions and replies its job has had.
            let mut steps = vec![vec![0; slots]; workers];
            for _ in 0..200_000 {
                let (worker, slot) = (random.usize(..workers), random.usize(..slots));
                let ((budget_lease, in_the_post), step) =
                    (&mut budget_leases[worker], &mut steps[worker][slot]);
                match random.u8(..10) {
                    0 => in_the_post
                        .take()
                        .into_iter()
                        .for_each(|allowance| budget_lease.claim.allowance = allowance),
                    1 => {
                        budget.claim(
                            &worker.to_string(),
                            BudgetClaim {
                                calls_waiting: 1,
                                ..budget_lease.claim
                            },
                            in_the_post.is_none(),
                        );
                        for (worker, allowance) in budget.rebalance() {
                            budget_leases[worker.parse::<usize>().unwrap()].1 = Some(allowance);
                        }
                    }
                    _ if *step == 0 || *step % 2 == 1 => {
                        *step += u32::from(budget_lease.admit(*step == 0).is_ok())
                    }
                    _ => {
                        budget_lease.settle(CALL);
                        *step = (*step + 1) % 7;
                        if *step == 0 {
                            budget_lease.end_job(CALL.map(|cost| 3.0 * cost));
                        }
                    }
                }
                if budget.is_spent() {
                    break;
                }
            }
            let spent: f64 = budget_leases
                .iter()
                .map(|(budget_lease, _)| budget_lease.claim.spent[0])
                .sum();
            assert!(budget.is_spent(), "seed {seed}: {spent} of {limit}");
            assert!(
                (limit..=limit + CALL[0] * (workers * slots) as f64).contains(&spent),
                "seed {seed}: {spent} of {limit}"
            );
        }
    }
}
