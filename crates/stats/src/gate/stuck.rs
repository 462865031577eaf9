//! The test that needs no history: whether more cases are stuck than chance explains.
//!
//! A case is stuck when it passed in the baseline, failed now, and failed every one of its fresh trials. Whatever its
//! chance to pass, an unchanged case is far likelier to fail in both runs than to be stuck. So the cases that failed in
//! both runs bound the number that can be stuck by chance.

use serde::{Deserialize, Serialize};
use statrs::distribution::{Binomial, DiscreteCDF};

/// The fresh trials that a case must fail in a row.
pub const STUCK_TRIALS: u32 = 40;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StuckCounts {
    pub stuck: u64,
    pub failed_in_both: u64,
}

/// What the other runs of a batch add to the test.
#[derive(Debug, Clone, Copy, Default)]
pub struct Pool {
    pub runs: u32,
    pub counts: StuckCounts,
}

impl std::ops::Add for StuckCounts {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            stuck: self.stuck + other.stuck,
            failed_in_both: self.failed_in_both + other.failed_in_both,
        }
    }
}

impl StuckCounts {
    /// At most the chance of so many stuck cases, if nothing changed.
    pub fn p_value(self) -> f64 {
        let trials = f64::from(STUCK_TRIALS);
        // Being stuck is likeliest, against failing in both runs, for a case that passes once in so many trials.
        let odds = (1.0 - 1.0 / trials).powf(trials - 1.0) / trials;
        let cases = Binomial::new(odds / (1.0 + odds), self.stuck + self.failed_in_both)
            .expect("it is a chance");
        self.stuck
            .checked_sub(1)
            .map_or(1.0, |fewer| cases.sf(fewer))
    }

    /// How many more stuck cases would bring the p-value down to `alpha`.
    pub(super) fn needed_for_proof(self, alpha: f64) -> u64 {
        let is_proof = |more: &u64| {
            Self {
                stuck: self.stuck + more,
                ..self
            }
            .p_value()
                <= alpha
        };
        (0..).find(is_proof).expect("the p-value falls toward zero")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn p_values_are_the_tail_of_the_binomial_bound() {
        let p_value = |stuck, failed_in_both| {
            StuckCounts {
                stuck,
                failed_in_both,
            }
            .p_value()
        };
        assert!((p_value(1, 0) - 0.009_23).abs() < 5e-6);
        assert!((p_value(2, 3) - 0.000_836).abs() < 5e-7);
        assert_eq!(p_value(0, 7), 1.0);
    }
}
