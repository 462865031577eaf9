//! Statistics on noisy agents. The case is the unit, since repeats of one case are far from independent.

pub mod causes;
pub mod gate;
mod paired;
mod ranking;
mod rate;
pub mod rollup;
mod significance;
pub mod tally;

use serde::{Deserialize, Serialize};

pub use self::paired::Pairs;
pub use self::ranking::{Ranks, frontier};
pub use self::rate::{CaseCounts, wilson};
pub use self::significance::{benjamini_hochberg, fisher, holm};

/// The share of unchanged suites that may be called changed.
pub const ALPHA: f64 = 0.05;

/// The passed and failed jobs of one case.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Trials {
    pub passed: u32,
    pub scored: u32,
}

impl Trials {
    pub const fn new(passed: u32, scored: u32) -> Self {
        Self { passed, scored }
    }

    /// Zero without trials.
    pub fn rate(self) -> f64 {
        f64::from(self.passed) / f64::from(self.scored.max(1))
    }
}

impl std::ops::Add for Trials {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self::new(self.passed + other.passed, self.scored + other.scored)
    }
}

/// A value with its 95% interval.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Estimate {
    pub value: f64,
    pub low: f64,
    pub high: f64,
}

impl Estimate {
    pub fn covers(self, truth: f64) -> bool {
        (self.low..=self.high).contains(&truth)
    }
}

/// Of values that each occur a number of times.
struct Moments {
    count: f64,
    mean: f64,
    /// Of the mean. Zero for one value.
    standard_error: f64,
}

impl Moments {
    fn of(values: impl Iterator<Item = (f64, u64)> + Clone) -> Option<Self> {
        let sum = |term: &dyn Fn(f64) -> f64| {
            values
                .clone()
                .map(|(value, times)| term(value) * times as f64)
                .sum::<f64>()
        };
        let count = Some(sum(&|_| 1.0)).filter(|&count| count > 0.0)?;
        let mean = sum(&|value| value) / count;
        let variance = sum(&|value| (value - mean).powi(2)) / (count - 1.0).max(1.0);
        Some(Self {
            count,
            mean,
            standard_error: (variance / count).sqrt(),
        })
    }
}

#[cfg(test)]
#[track_caller]
fn assert_close(found: f64, expected: f64) {
    assert!(
        (found - expected).abs() <= 1e-6 * expected.abs(),
        "{found} is not {expected}"
    );
}

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(7);
    proptest::test_runner::Config {
        rng_seed,
        failure_persistence: None,
        ..Default::default()
    }
}
