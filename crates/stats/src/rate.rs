//! Pass rates and their intervals.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Estimate, Moments, Trials};

const Z: f64 = 1.959_963_984_540_054;
/// With fewer cases, their spread is too uncertain to narrow the interval by.
const CASES_TO_TRUST_SPREAD: f64 = 200.0;

pub fn wilson(rate: f64, trials: f64) -> Estimate {
    let pull = Z * Z / trials;
    let centre = (rate + pull / 2.0) / (1.0 + pull);
    let half = Z * ((rate * (1.0 - rate) + pull / 4.0) / trials).sqrt() / (1.0 + pull);
    Estimate {
        value: rate,
        low: (centre - half).clamp(0.0, rate),
        high: (centre + half).clamp(rate, 1.0),
    }
}

/// How many cases had each result. It stays small however many cases there are. Stored as JSON text.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct CaseCounts(BTreeMap<Trials, u64>);

impl CaseCounts {
    /// One case has had more trials.
    pub fn advance(&mut self, before: Trials, after: Trials) {
        if let Some(cases) = self.0.remove(&before).filter(|&cases| cases > 1) {
            self.0.insert(before, cases - 1);
        }
        self.add(after, 1);
    }

    pub fn add(&mut self, trials: Trials, cases: u64) {
        if trials.scored > 0 {
            *self.0.entry(trials).or_default() += cases;
        }
    }

    pub fn merge(&mut self, other: &Self) {
        other
            .0
            .iter()
            .for_each(|(&trials, &cases)| self.add(trials, cases));
    }

    pub fn cases(&self) -> u64 {
        self.0.values().sum()
    }

    /// Cases that both passed and failed.
    pub fn flaky(&self) -> u64 {
        self.0
            .iter()
            .filter(|(trials, _)| (1..trials.scored).contains(&trials.passed))
            .map(|(_, cases)| cases)
            .sum()
    }

    /// The mean of the cases' own rates.
    pub fn pass_rate(&self) -> Option<Estimate> {
        self.pass_rate_of_distinct(self.cases())
    }

    /// For counts that hold some cases several times, from several runs or agents. Those are no new evidence.
    pub fn pass_rate_of_distinct(&self, distinct: u64) -> Option<Estimate> {
        let Moments {
            count,
            mean,
            standard_error,
        } = Moments::of(self.0.iter().map(|(trials, &cases)| (trials.rate(), cases)))?;
        let (distinct, spread) = (distinct as f64, mean * (1.0 - mean));
        if distinct < CASES_TO_TRUST_SPREAD || spread == 0.0 {
            return Some(wilson(mean, distinct));
        }
        let trials: f64 = self
            .0
            .iter()
            .map(|(trials, &cases)| f64::from(trials.scored) * cases as f64)
            .sum();
        Some(wilson(
            mean,
            (spread / standard_error.powi(2)).clamp(count, trials) * distinct / count,
        ))
    }

    /// The chance that at least one of `k` tries passes, over the cases with that many trials.
    pub fn pass_at(&self, k: u32) -> Option<f64> {
        self.all_of(k, |trials| trials.scored - trials.passed)
            .map(|all_fail| 1.0 - all_fail)
    }

    /// pass^k: the chance that all of `k` tries pass.
    pub fn pass_all(&self, k: u32) -> Option<f64> {
        self.all_of(k, |trials| trials.passed)
    }

    fn all_of(&self, k: u32, wanted: fn(Trials) -> u32) -> Option<f64> {
        let chance = |trials: Trials| {
            let draw = |drawn| {
                f64::from(wanted(trials).saturating_sub(drawn)) / f64::from(trials.scored - drawn)
            };
            (0..k).map(draw).product()
        };
        let enough = self.0.iter().filter(|(trials, _)| trials.scored >= k);
        let chances: Vec<(f64, u64)> = enough
            .map(|(&trials, &cases)| (chance(trials), cases))
            .collect();
        Moments::of(chances.into_iter()).map(|moments| moments.mean)
    }
}

impl From<CaseCounts> for String {
    fn from(counts: CaseCounts) -> Self {
        let rows: Vec<_> = counts
            .0
            .iter()
            .map(|(trials, cases)| (trials.passed, trials.scored, cases))
            .collect();
        serde_json::json!(rows).to_string()
    }
}

impl TryFrom<String> for CaseCounts {
    type Error = serde_json::Error;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let rows: Vec<(u32, u32, u64)> = serde_json::from_str(&text)?;
        Ok(Self(
            rows.into_iter()
                .map(|(passed, scored, cases)| (Trials::new(passed, scored), cases))
                .collect(),
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::assert_close;

    fn counts(rows: &[(u32, u32, u64)]) -> CaseCounts {
        serde_json::json!(rows).to_string().try_into().unwrap()
    }

    #[test]
    fn intervals_match_statsmodels() {
        let found = counts(&[(1, 1, 17), (0, 1, 3)]).pass_rate().unwrap();
        assert_close(found.low, 0.639_581);
        assert_close(found.high, 0.947_631);
        let found = wilson(1.0, 5.0);
        assert_close(found.low, 0.565_518);
        assert_close(found.high, 1.0);
    }

    #[test]
    fn each_case_weighs_the_same_however_many_of_its_jobs_were_scored() {
        assert_eq!(
            counts(&[(9, 9, 1), (0, 1, 1)]).pass_rate().unwrap().value,
            0.5
        );
        assert_eq!(CaseCounts::default().pass_rate(), None);
    }

    #[test]
    fn repeats_narrow_the_interval_only_as_far_as_they_differ() {
        assert_close(
            counts(&[(5, 5, 200), (0, 5, 200)]).pass_rate().unwrap().low,
            wilson(0.5, 400.0).low,
        );
        assert_close(
            counts(&[(2, 4, 400)]).pass_rate().unwrap().low,
            wilson(0.5, 1600.0).low,
        );
        assert_close(
            counts(&[(2, 4, 800)])
                .pass_rate_of_distinct(400)
                .unwrap()
                .low,
            wilson(0.5, 1600.0).low,
        );
    }

    #[test]
    fn any_and_all_of_k_tries() {
        let counts = counts(&[(8, 10, 1), (1, 1, 7)]);
        assert_close(counts.pass_at(2).unwrap(), 44.0 / 45.0);
        assert_close(counts.pass_all(2).unwrap(), 28.0 / 45.0);
        assert_eq!(
            (counts.pass_at(10), counts.pass_all(10), counts.pass_at(11)),
            (Some(1.0), Some(0.0), None)
        );
        assert_eq!(counts.flaky(), 1);
    }
}
