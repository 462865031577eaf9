//! How many jobs a run keeps outstanding: enough to keep workers busy, and a bounded number over all runs.

use std::collections::HashMap;

use evalfarm_queue::Lane;

const SMALLEST_WINDOW: usize = 256;
const LARGEST_WINDOW: usize = 100_000;
const SMALLEST_SHARE: usize = 16;
/// A result takes up to a pack's delay to come back, and its job is outstanding until then.
const SECONDS_AHEAD: f64 = 1.5;

/// By [`sharers_of`].
pub type Demands = HashMap<Lane, Demand>;

/// Lanes of one model, priority and pool share a window.
pub fn sharers_of(lane: &Lane) -> Lane {
    Lane {
        run: 0,
        agent: 0,
        ..lane.clone()
    }
}

/// What the lanes that share a window ask for together.
pub struct Demand {
    slots: usize,
    sharers: usize,
    finishes_a_second: f64,
}

impl Demand {
    pub fn new(slots: usize) -> Self {
        Self {
            slots,
            sharers: 0,
            finishes_a_second: 0.0,
        }
    }

    pub fn add(&mut self, finishes_a_second: f64) {
        self.sharers += 1;
        self.finishes_a_second += finishes_a_second;
    }

    pub fn share(&self) -> usize {
        let window = 2 * self.slots + (self.finishes_a_second * SECONDS_AHEAD) as usize;
        (window.clamp(SMALLEST_WINDOW, LARGEST_WINDOW) / self.sharers.max(1)).max(SMALLEST_SHARE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_share_a_window_equally_and_the_whole_is_bounded() {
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
}
