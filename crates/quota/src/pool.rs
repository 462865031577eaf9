//! One limit and the workers that share it. A share shrinks in one place before it grows in another.

use std::collections::BTreeMap;

use super::learner::Learner;
use super::shares::{Want, divide};
use super::{Claim, Grant, Limits, REQUESTS, Rates, Resource, UNITS, lower};

/// Even the smallest buckets that providers keep hold a second's worth.
const MIN_BURST: f64 = 0.4;
/// What a claimant with no recent call keeps, so that its next one need not wait for the leader.
const IDLE_FRACTION: f64 = 0.005;
/// Each move leaves some quota unused for a moment, so small ones are not made.
const WORTH_MOVING: f64 = 0.02;
const SETTLING: f64 = 2.0;
/// Seconds of a call that a member must be owed before it takes a turn from another.
const TURN: f64 = 1.0;

/// A worker's name, and which of the pool's resources it calls.
pub type Claimant = (String, Resource);

#[derive(Default)]
struct Member {
    claim: Claim,
    grant: Option<Grant>,
    target: f64,
    /// The most that it may be using: a smaller grant counts only once the worker has confirmed it.
    most_fraction: f64,
    most_calls: f64,
    /// Calls at once are whole numbers. What a member was due and did not get puts it first next time.
    owed_calls: f64,
    has_turn: bool,
}

pub struct Pool {
    set: Limits,
    learner: Learner,
    members: BTreeMap<Claimant, Member>,
    accepted: f64,
    announced_at: Option<f64>,
    balanced_at: f64,
}

impl Pool {
    pub fn new(set: Limits) -> Self {
        Self {
            set,
            learner: Learner::default(),
            members: BTreeMap::new(),
            accepted: 0.0,
            announced_at: None,
            balanced_at: 0.0,
        }
    }

    /// `is_current` when the worker has received every grant that was sent to it.
    pub fn claim(&mut self, claimant: Claimant, claim: Claim, is_current: bool, now: f64) {
        let is_new = !self.members.contains_key(&claimant);
        let member = self.members.entry(claimant).or_default();
        let held = claim.held.unwrap_or_default();
        if is_current {
            (member.most_fraction, member.most_calls) = (0.0, 0.0);
        }
        member.most_fraction = member.most_fraction.max(held.fraction);
        member.most_calls = member
            .most_calls
            .max(held.concurrency.unwrap_or(0).max(claim.in_flight).into());
        // What it saw under another leader is history.
        let before = if is_new { &claim } else { &member.claim };
        let refused = claim.throttled.saturating_sub(before.throttled);
        self.accepted += claim.admitted.saturating_sub(before.admitted) as f64 - refused as f64;
        member.claim = claim;
        if member.claim.announced != Rates::default() {
            self.announced_at.get_or_insert(now);
        }
        // Calls that went out before the headers were known say nothing against them.
        let is_just_announced = self.announced_at.is_some_and(|at| now < at + SETTLING);
        if refused > 0 && !is_just_announced {
            self.learner
                .refused(self.accepted, self.used()[REQUESTS], now);
        }
    }

    pub fn retain(&mut self, mut stays: impl FnMut(&Claimant) -> bool) {
        self.members.retain(|claimant, _| stays(claimant));
    }

    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    fn claims(&self) -> impl Iterator<Item = &Claim> {
        self.members.values().map(|member| &member.claim)
    }

    fn used(&self) -> [f64; 4] {
        std::array::from_fn(|unit| self.claims().map(|claim| claim.used[unit]).sum())
    }

    fn stated(&self, unit: usize) -> Option<f64> {
        self.claims()
            .map(|claim| claim.announced[unit])
            .fold(self.set.rates[unit], lower)
    }

    fn rates(&self) -> Rates {
        std::array::from_fn(|unit| {
            lower(
                self.stated(unit),
                self.learner.rate().filter(|_| unit == REQUESTS),
            )
        })
    }

    /// The limit that holds calls back just now, in words.
    pub fn binding_limit(&self) -> Option<String> {
        self.claims().find(|claim| claim.waiting > 0)?;
        let in_flight: u32 = self.claims().map(|claim| claim.in_flight).sum();
        if let Some(most) = self
            .set
            .concurrency
            .filter(|&most| in_flight * 4 >= most * 3)
        {
            return Some(format!("{most} at once, as set"));
        }
        let (rates, used) = (self.rates(), self.used());
        let pressure = |unit: usize| used[unit] / rates[unit].unwrap_or(f64::MAX);
        let unit = (0..4)
            .filter(|&unit| rates[unit].is_some())
            .max_by(|&a, &b| pressure(a).total_cmp(&pressure(b)))?;
        self.claims().find(|claim| claim.blocked > 0.5)?;
        // A learnt rate changes all the time, and a reason that keeps changing would flood a log.
        Some(match rates[unit] {
            rate if rate != self.stated(unit) => "a rate learnt from its refusals".to_owned(),
            rate => {
                let source = if rate == self.set.rates[unit] {
                    "as set"
                } else {
                    "as its headers say"
                };
                format!("{:.0} {} a minute, {source}", rate? * 60.0, UNITS[unit])
            }
        })
    }

    /// Moves shares toward demand, and gives the grants that have changed.
    pub fn rebalance(&mut self, now: f64) -> Vec<(Claimant, Grant)> {
        let elapsed = (now - std::mem::replace(&mut self.balanced_at, now)).clamp(0.0, 1.0);
        let is_binding = self.claims().any(|claim| claim.blocked > 0.5)
            && self.used()[REQUESTS] > 0.5 * self.learner.rate().unwrap_or(0.0).floor();
        self.learner.tick(is_binding, self.stated(REQUESTS), now);
        let rates = self.rates();
        let announced_burst = self
            .claims()
            .map(|claim| claim.announced_burst / 2.0)
            .fold(0.0, f64::max);
        let is_only_announced = self.learner.rate().is_none() && self.set.rates == Rates::default();
        let burst = if is_only_announced {
            announced_burst.min(30.0).floor().max(MIN_BURST)
        } else {
            MIN_BURST
        };

        self.aim_fractions(&rates);
        let targets: Vec<f64> = self.members.values().map(|member| member.target).collect();
        let fractions = self.approach(1.0, &targets, |member| &mut member.most_fraction);
        let calls = self.set.concurrency.map(|most| {
            let targets = self.aim_calls(most, elapsed);
            self.approach(most.into(), &targets, |member| &mut member.most_calls)
        });
        let mut changed = Vec::new();
        for (place, (claimant, member)) in self.members.iter_mut().enumerate() {
            let concurrency = calls.as_ref().map(|calls| calls[place] as u32);
            let grant = Grant {
                rates,
                fraction: fractions[place],
                burst,
                concurrency,
            };
            if member.grant.is_none_or(|granted| differs(&granted, &grant)) {
                member.grant = Some(grant);
                changed.push((claimant.clone(), grant));
            }
        }
        changed
    }

    fn aim_fractions(&mut self, rates: &Rates) {
        let want = |claim: &Claim| {
            let used = rates
                .iter()
                .zip(claim.used)
                .filter_map(|(rate, used)| Some(used / (*rate)?))
                .fold(0.0, f64::max);
            let is_hungry = claim.blocked > 0.8 || (claim.waiting > 0 && used < IDLE_FRACTION);
            let amount = if is_hungry {
                f64::INFINITY
            } else {
                1.1 * used / (1.0 - claim.blocked) + IDLE_FRACTION
            };
            Want {
                amount: if *rates == Rates::default() {
                    0.0
                } else {
                    amount
                },
                priority: claim.priority,
            }
        };
        let targets = divide(1.0, &self.claims().map(want).collect::<Vec<_>>());
        let moved: f64 = self
            .members
            .values()
            .zip(&targets)
            .map(|(member, target)| (member.target - target).abs())
            .sum();
        if moved > 2.0 * WORTH_MOVING || self.members.values().any(|member| member.target == 0.0) {
            self.members
                .values_mut()
                .zip(targets)
                .for_each(|(member, target)| member.target = target);
        }
    }

    fn aim_calls(&mut self, most: u32, elapsed: f64) -> Vec<f64> {
        let want = |claim: &Claim| Want {
            amount: (claim.in_flight + claim.waiting).into(),
            priority: claim.priority,
        };
        let fair = divide(most.into(), &self.claims().map(want).collect::<Vec<_>>());
        let mut turns: Vec<_> = self
            .members
            .values_mut()
            .zip(fair.iter().map(|share| (share + 1e-9).fract()))
            .collect();
        let due = |(member, part): &(&mut Member, f64)| {
            if *part < 1e-6 {
                f64::MIN
            } else {
                member.owed_calls + TURN * f64::from(member.has_turn)
            }
        };
        turns.sort_by(|a, b| due(b).total_cmp(&due(a)));
        let spare = turns.iter().map(|(_, part)| part).sum::<f64>().round() as usize;
        for (place, (member, part)) in turns.into_iter().enumerate() {
            member.has_turn = place < spare;
            member.owed_calls += (part - f64::from(member.has_turn)) * elapsed;
        }
        self.members
            .values()
            .zip(fair)
            .map(|(member, share)| (share + 1e-9).floor() + f64::from(member.has_turn))
            .collect()
    }

    /// As much of each target as can be granted without the members together holding more than `whole`.
    fn approach(
        &mut self,
        whole: f64,
        targets: &[f64],
        most: fn(&mut Member) -> &mut f64,
    ) -> Vec<f64> {
        let mut free = whole
            - self
                .members
                .values_mut()
                .map(|member| *most(member))
                .sum::<f64>();
        let step = |(member, &target): (&mut Member, &f64)| {
            let growth = (target - *most(member)).min(free).max(0.0);
            free -= growth;
            *most(member) += growth;
            target.min(*most(member))
        };
        self.members.values_mut().zip(targets).map(step).collect()
    }
}

/// A learnt rate creeps, and every step of it need not be sent.
fn differs(granted: &Grant, grant: &Grant) -> bool {
    let is_near = |(a, b): (&Option<f64>, &Option<f64>)| {
        a.zip(*b).map_or(a == b, |(a, b)| (a - b).abs() < 0.002 * a)
    };
    !granted.rates.iter().zip(&grant.rates).all(is_near)
        || (granted.fraction - grant.fraction).abs() > 1e-9
        || (granted.burst, granted.concurrency) != (grant.burst, grant.concurrency)
}
