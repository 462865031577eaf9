//! How many jobs a run keeps outstanding: enough to keep workers busy, and few enough not to stand in a new run's way.

use std::time::Instant;

const SMALLEST_LANE: usize = 256;
const LARGEST_LANE: usize = 100_000;
const SMALLEST_SHARE: usize = 4;
/// A result takes up to a pack's delay to come back, and its job is outstanding until then.
const SECONDS_AHEAD: f64 = 1.5;

/// What all runs together ask of one lane.
pub struct Demand {
    slots: usize,
    sharers: usize,
    finishes_a_second: f64,
}

impl Demand {
    pub fn new(slots: usize) -> Self {
        Self { slots, sharers: 0, finishes_a_second: 0.0 }
    }

    pub fn add(&mut self, finishes_a_second: f64) {
        self.sharers += 1;
        self.finishes_a_second += finishes_a_second;
    }

    /// Equal windows give equal turns, since a lane is first in, first out.
    pub fn share(&self) -> usize {
        let lane = 2 * self.slots + (self.finishes_a_second * SECONDS_AHEAD) as usize;
        (lane.clamp(SMALLEST_LANE, LARGEST_LANE) / self.sharers.max(1)).max(SMALLEST_SHARE)
    }
}

/// Events a second, over about the last second.
pub struct Rate {
    value: f64,
    at: Instant,
}

impl Rate {
    pub fn new(now: Instant) -> Self {
        Self { value: 0.0, at: now }
    }

    pub fn at(&self, now: Instant) -> f64 {
        self.value * (-now.saturating_duration_since(self.at).as_secs_f64()).exp()
    }

    pub fn add(&mut self, events: usize, now: Instant) {
        *self = Self { value: self.at(now) + events as f64, at: now };
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn runs_share_a_lane_equally_and_the_whole_is_bounded() {
        let share = |slots, rates: &[f64]| {
            let mut demand = Demand::new(slots);
            rates.iter().for_each(|&rate| demand.add(rate));
            demand.share()
        };
        assert_eq!(share(0, &[0.0]), 256);
        assert_eq!(share(1000, &[0.0]), 2000);
        assert_eq!(share(1000, &[2000.0, 0.0]), 2500);
        assert_eq!(share(1_000_000, &[1e9]), 100_000);
    }

    #[test]
    fn a_steady_rate_is_found() {
        let start = Instant::now();
        let mut rate = Rate::new(start);
        (1..=1000).for_each(|step| rate.add(5, start + Duration::from_millis(10 * step)));
        assert!((rate.at(start + Duration::from_secs(10)) - 500.0).abs() < 5.0);
        assert!(rate.at(start + Duration::from_secs(20)) < 1.0);
    }
}
