//! One worker's admission of calls to one resource.

use evalfarm_model::result::Usage;

use super::{Claim, Grant, REQUESTS, Rate, Rates, Wait, Window};

/// Clocks and networks jitter, so a limit is never used to its very edge.
const HEADROOM: f64 = 0.99;
const PAUSE_WITHOUT_ADVICE: f64 = 1.0;
const LONGEST_PAUSE: f64 = 60.0;

/// While no limit is known, each call raises the pace by a step, which makes it grow exponentially with time.
/// The first step is small: the first reply may tell the limit, and until then a refusal is the only warning.
const FIRST_PACE: f64 = 10.0;
const CAUTIOUS_STEP: f64 = 8.0;
const CONFIDENT_PACE: f64 = 400.0;
const CONFIDENT_STEP: f64 = 60.0;
const PACE_BURST: f64 = 0.02;
/// A provider that keeps this many seconds' worth can take a run's first calls all at once.
const DEEP_BUCKET: f64 = 2.0;

/// What a call was charged when it was admitted.
#[derive(Debug, Clone, Copy)]
pub struct Reservation {
    estimate: f64,
    costs: [f64; 4],
    pub at: f64,
}

/// What came of a call.
#[derive(Debug, Clone, Copy, Default)]
pub struct Seen {
    pub throttled: bool,
    pub failed: bool,
    pub retry_after: Option<f64>,
    pub usage: Option<Usage>,
    pub announced: Rates,
    pub remaining: [Option<f64>; 4],
    /// Only for a call whose time says something of the load.
    pub took: Option<f64>,
}

pub struct Meter {
    pub(super) claim: Claim,
    /// A call goes while no level is negative, and may leave them in debt. So any call fits, however large.
    levels: [f64; 4],
    filled_at: f64,
    paused_until: f64,
    pace: Option<(f64, f64)>,
    /// Tokens counted for each token estimated.
    calibration: [f64; 4],
    used: [Rate; 4],
    window: Option<Window>,
}

impl Meter {
    /// `is_paced` for a provider, which may have limits that nobody has stated.
    pub fn new(is_paced: bool, window: Option<Window>, now: f64) -> Self {
        Self {
            claim: Claim::default(),
            levels: [0.0; 4],
            filled_at: now,
            paused_until: now,
            pace: is_paced.then_some((FIRST_PACE, CAUTIOUS_STEP)),
            calibration: [0.0, 1.0, 1.0, 0.1],
            used: Default::default(),
            window,
        }
    }

    pub fn grant(&mut self, grant: Grant, now: f64) {
        self.fill(now);
        let was_open = self
            .claim
            .held
            .is_some_and(|held| held.rates == Rates::default());
        self.claim.held = Some(grant);
        if was_open && grant.burst > DEEP_BUCKET {
            self.levels =
                std::array::from_fn(|unit| self.bucket(unit).map_or(0.0, |(_, capacity)| capacity));
        }
    }

    /// The rate and the capacity.
    fn bucket(&self, unit: usize) -> Option<(f64, f64)> {
        let grant = self.claim.held?;
        match (grant.rates[unit], self.pace) {
            (Some(rate), _) => {
                Some(rate * grant.fraction * HEADROOM).map(|rate| (rate, rate * grant.burst))
            }
            (None, Some((pace, _))) if unit == REQUESTS => Some((pace, 2.0 + pace * PACE_BURST)),
            (None, _) => None,
        }
    }

    fn fill(&mut self, now: f64) {
        let elapsed = (now - self.filled_at).max(0.0);
        self.filled_at += elapsed;
        for unit in 0..4 {
            let filled = self
                .bucket(unit)
                .map(|(rate, capacity)| (self.levels[unit] + rate * elapsed).min(capacity));
            self.levels[unit] = filled.unwrap_or(0.0);
        }
    }

    pub fn admit(&mut self, estimated_tokens: u64, now: f64) -> Result<Reservation, Wait> {
        let grant = self.claim.held.ok_or(Wait::ForChange)?;
        let mut most = grant
            .concurrency
            .into_iter()
            .chain(self.window.as_ref().map(Window::size));
        if most.any(|most| self.claim.in_flight >= most) {
            return Err(Wait::ForChange);
        }
        self.fill(now);
        let mut ready_at = self.paused_until;
        for unit in 0..4 {
            match self.bucket(unit) {
                Some((rate, _)) if rate <= 0.0 => return Err(Wait::ForChange),
                Some((rate, _)) if self.levels[unit] < -1e-9 => {
                    ready_at = ready_at.max(now - self.levels[unit] / rate)
                }
                _ => {}
            }
        }
        if ready_at > now {
            return Err(Wait::Until(ready_at));
        }
        let estimate = estimated_tokens as f64;
        let costs = std::array::from_fn(|unit| {
            if unit == REQUESTS {
                1.0
            } else {
                estimate * self.calibration[unit]
            }
        });
        self.charge(costs, now);
        self.pace
            .iter_mut()
            .for_each(|(pace, step)| *pace = (*pace + *step).min(1e7));
        self.claim.in_flight += 1;
        self.claim.admitted += 1;
        self.window
            .iter_mut()
            .for_each(|window| window.began(self.claim.in_flight));
        Ok(Reservation {
            estimate,
            costs,
            at: now,
        })
    }

    fn charge(&mut self, costs: [f64; 4], now: f64) {
        for (unit, cost) in costs.into_iter().enumerate() {
            self.levels[unit] -= cost;
            self.used[unit].add(cost, now);
        }
    }

    /// True when the leader should hear of it at once.
    pub fn settle(&mut self, reservation: Reservation, seen: Seen, now: f64) -> bool {
        self.fill(now);
        if let Some(window) = &mut self.window {
            window.ended(
                reservation.at,
                seen.took,
                seen.failed,
                self.claim.in_flight,
                now,
            );
        }
        let was_over = self
            .claim
            .held
            .and_then(|grant| grant.concurrency)
            .is_some_and(|most| self.claim.in_flight > most);
        self.claim.in_flight -= 1;
        // Without a count the estimate stands, unless the call was refused before it cost any tokens.
        if let Some(usage) = seen.usage.or(seen.throttled.then(Usage::default)) {
            // Providers that limit input apart leave cache reads out of it.
            let tokens = [
                usage.input.saturating_add(usage.output),
                usage.input.saturating_sub(usage.cached_input),
                usage.output,
            ];
            let actual = [1.0, tokens[0] as f64, tokens[1] as f64, tokens[2] as f64];
            self.charge(
                std::array::from_fn(|unit| actual[unit] - reservation.costs[unit]),
                now,
            );
            if seen.usage.is_some() && reservation.estimate > 0.0 {
                for (ratio, actual) in self.calibration.iter_mut().zip(actual) {
                    *ratio += (actual / reservation.estimate - *ratio) / 8.0;
                }
            }
        }
        if seen.throttled {
            self.claim.throttled += 1;
            let pause = seen
                .retry_after
                .unwrap_or(PAUSE_WITHOUT_ADVICE)
                .min(LONGEST_PAUSE);
            self.paused_until = self.paused_until.max(now + pause);
            // Nothing is saved up meanwhile, or the pause would end in a burst of refusals.
            (self.levels, self.filled_at) =
                (self.levels.map(|level| level.min(0.0)), self.paused_until);
        } else if !seen.failed && seen.announced[REQUESTS].is_none() {
            let share = self.claim.held.map_or(1.0, |grant| grant.fraction);
            self.pace
                .iter_mut()
                .for_each(|pace| *pace = (pace.0.max(CONFIDENT_PACE * share), CONFIDENT_STEP));
        }
        self.learn_from_headers(&seen) || seen.throttled || was_over
    }

    fn learn_from_headers(&mut self, seen: &Seen) -> bool {
        if seen.announced == Rates::default() {
            return false;
        }
        let left = seen
            .announced
            .iter()
            .zip(seen.remaining)
            .filter_map(|(rate, left)| Some(left.unwrap_or(0.0) / (*rate)?));
        self.claim.announced_burst = self
            .claim
            .announced_burst
            .max(left.fold(f64::MAX, f64::min));
        std::mem::replace(&mut self.claim.announced, seen.announced) != seen.announced
    }

    pub fn in_flight(&self) -> u32 {
        self.claim.in_flight
    }

    /// The caller adds what it knows of the calls that wait.
    pub fn claim(&self, now: f64) -> Claim {
        Claim {
            used: self.used.map(|rate| rate.at(now)),
            ..self.claim.clone()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn granted(rates: Rates, concurrency: Option<u32>) -> Meter {
        let mut meter = Meter::new(false, None, 0.0);
        assert_eq!(meter.admit(0, 0.0).err(), Some(Wait::ForChange));
        meter.grant(
            Grant {
                rates,
                fraction: 1.0,
                burst: 0.25,
                concurrency,
            },
            0.0,
        );
        meter
    }

    fn used(input: u64) -> Seen {
        Seen {
            usage: Some(Usage {
                input,
                ..Usage::default()
            }),
            ..Seen::default()
        }
    }

    #[test]
    fn tokens_are_reserved_by_estimate_and_settled_by_use() {
        let mut meter = granted([None, Some(100.0), None, None], None);
        let reservation = meter.admit(990, 0.0).unwrap();
        assert_eq!(meter.admit(1, 0.0).err(), Some(Wait::Until(10.0)));
        meter.settle(reservation, used(99), 0.0);
        assert_eq!(meter.admit(1, 0.0).err(), Some(Wait::Until(1.0)));
    }

    #[test]
    fn a_refusal_holds_back_every_call_for_as_long_as_the_provider_asks() {
        let mut meter = granted(Rates::default(), Some(1));
        let reservation = meter.admit(0, 0.0).unwrap();
        assert_eq!(meter.admit(0, 0.0).err(), Some(Wait::ForChange));
        assert!(meter.settle(
            reservation,
            Seen {
                throttled: true,
                retry_after: Some(7.0),
                ..Seen::default()
            },
            1.0
        ));
        assert_eq!(meter.admit(0, 2.0).err(), Some(Wait::Until(8.0)));
        assert!(meter.admit(0, 8.0).is_ok());
    }

    #[test]
    fn what_a_provider_says_is_left_can_be_spent_at_once() {
        let mut meter = granted(Rates::default(), None);
        meter.grant(
            Grant {
                rates: [Some(1.0), None, None, None],
                fraction: 1.0,
                burst: 30.0,
                concurrency: None,
            },
            0.0,
        );
        assert_eq!(std::iter::from_fn(|| meter.admit(0, 0.0).ok()).count(), 30);
    }
}
