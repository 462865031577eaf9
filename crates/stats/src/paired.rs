//! The same cases, before and after.

use std::collections::BTreeMap;

use statrs::distribution::{ContinuousCDF, Normal, StudentsT};

use super::significance::stratified;
use super::{ALPHA, CaseCounts, Estimate, Moments, Trials, benjamini_hochberg, fisher};

/// A drop counts as detectable when it would be seen this often.
const POWER: f64 = 0.8;

/// How many cases had each pair of results.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Pairs(BTreeMap<(Trials, Trials), u64>);

impl Pairs {
    pub fn add(&mut self, before: Trials, after: Trials) {
        *self.0.entry((before, after)).or_default() += 1;
    }

    pub fn cases(&self) -> u64 {
        self.0.values().sum()
    }

    /// The cases with a failed job in each run.
    pub fn failed_in_both(&self) -> u64 {
        let has_failed = |trials: Trials| trials.passed < trials.scored;
        self.each()
            .filter(|&(before, after, _)| has_failed(before) && has_failed(after))
            .map(|(.., cases)| cases)
            .sum()
    }

    fn each(&self) -> impl Iterator<Item = (Trials, Trials, u64)> + Clone {
        self.0
            .iter()
            .map(|(&(before, after), &cases)| (before, after, cases))
    }

    /// With before and after exchanged, so that each test for a drop becomes one for a gain.
    pub fn reversed(&self) -> Self {
        Self(
            self.each()
                .map(|(before, after, cases)| ((after, before), cases))
                .collect(),
        )
    }

    pub fn rate_before(&self) -> Option<Estimate> {
        let mut counts = CaseCounts::default();
        self.each()
            .for_each(|(before, _, cases)| counts.add(before, cases));
        counts.pass_rate()
    }

    fn differences(&self) -> Option<Moments> {
        Moments::of(
            self.each()
                .map(|(before, after, cases)| (after.rate() - before.rate(), cases)),
        )
    }

    /// The mean change of the cases' rates.
    pub fn effect(&self) -> Option<Estimate> {
        let Moments {
            count,
            mean,
            standard_error,
        } = self.differences()?;
        let half = match StudentsT::new(0.0, 1.0, count - 1.0) {
            // Cases that all agree still leave room for about three that would not.
            Ok(spread) => {
                (spread.inverse_cdf(1.0 - ALPHA / 2.0) * standard_error).max(3.0 / (count + 3.0))
            }
            Err(_) => 2.0,
        };
        Some(Estimate {
            value: mean,
            low: (mean - half).max(-1.0),
            high: (mean + half).min(1.0),
        })
    }

    /// The chance of a drop this large, if nothing changed.
    pub fn p_value(&self) -> f64 {
        stratified(self.each())
    }

    /// The least drop that a test at level `alpha` would usually see. `None` when not even a total one would be.
    pub fn smallest_detectable_drop(&self, alpha: f64) -> Option<f64> {
        let normal = Normal::standard();
        // The spread that noise alone would give. The differences' own would also hold any real change.
        let variance = |(before, after, cases): (Trials, Trials, u64)| {
            let (rate, both) = ((before + after).rate(), f64::from((before + after).scored));
            let sides = 1.0 / f64::from(before.scored) + 1.0 / f64::from(after.scored);
            rate * (1.0 - rate) * both / (both - 1.0) * sides * cases as f64
        };
        let standard_error =
            self.each().map(variance).sum::<f64>().sqrt() / self.cases().max(1) as f64;
        let by_spread =
            (normal.inverse_cdf(1.0 - alpha) + normal.inverse_cdf(POWER)) * standard_error;
        // Even without noise, each lost trial only halves the p-value.
        let trials: u64 = self
            .each()
            .map(|(before, after, cases)| u64::from(before.scored.min(after.scored)) * cases)
            .sum();
        let by_count = (-alpha.log2()).ceil() / trials as f64;
        (by_count <= 1.0).then(|| by_spread.max(by_count).min(1.0))
    }

    /// The largest p-value at which one case's drop stands out among so many, and how many cases reach it.
    pub fn clear_drops(&self) -> Option<(f64, u64)> {
        let p_values: Vec<_> = self
            .each()
            .map(|(before, after, cases)| (fisher(before, after), cases))
            .collect();
        let cutoff = benjamini_hochberg(p_values.clone(), ALPHA)?;
        Some((
            cutoff,
            p_values
                .iter()
                .filter(|(p_value, _)| *p_value <= cutoff)
                .map(|(_, cases)| cases)
                .sum(),
        ))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::assert_close;

    fn pairs(passes: &[(u32, u32)]) -> Pairs {
        let mut pairs = Pairs::default();
        passes
            .iter()
            .for_each(|&(before, after)| pairs.add(Trials::new(before, 5), Trials::new(after, 5)));
        pairs
    }

    #[test]
    fn agreement_leaves_some_doubt_and_no_pairs_give_no_effect() {
        let same = pairs(&[(5, 5); 27]);
        assert_eq!(
            same.effect(),
            Some(Estimate {
                value: 0.0,
                low: -0.1,
                high: 0.1
            })
        );
        assert_close(same.smallest_detectable_drop(0.025).unwrap(), 6.0 / 135.0);
        assert_eq!(pairs(&[(5, 5)]).smallest_detectable_drop(0.025), None);
        assert_eq!(pairs(&[]).effect(), None);
    }

    #[test]
    fn the_detectable_drop_is_2_8_standard_errors() {
        let noisy = pairs(&[(5, 0), (0, 5)].repeat(200));
        assert_close(
            noisy.smallest_detectable_drop(0.025).unwrap(),
            2.801_585 / 60.0,
        );
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_drop_is_the_reverse_of_a_gain(passes in prop::collection::vec((0..=5u32, 0..=5u32), 1..30)) {
            let (pairs, reversed) = (pairs(&passes), pairs(&passes).reversed());
            let (effect, opposite) = (pairs.effect().unwrap(), reversed.effect().unwrap());
            prop_assert!(effect.low < effect.high && (effect.low + opposite.high).abs() < 1e-9);
            // Both tails hold the total that was seen.
            prop_assert!(pairs.p_value() + reversed.p_value() >= 1.0 - 1e-9);
            prop_assert!(effect.value < 0.0 || pairs.p_value() > 0.25);
        }
    }
}
