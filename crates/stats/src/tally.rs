//! Running totals for one agent in one run, and the verdict that they give.

use std::collections::{BTreeMap, BTreeSet};

use evalfarm_model::result::Outcome;
use evalfarm_model::row::{ResultRow, Spend};
use serde::{Deserialize, Serialize};

use crate::CaseCounts;

/// Below this share of scored jobs, a pass rate says too little.
const MIN_COVERAGE_PERCENT: u64 = 98;
/// A mean of fractions may fall this far short of the rate that it stands for.
const ROUNDING: f64 = 1e-12;
/// A router may answer with any number of models.
const MAX_MODELS_KEPT: usize = 10;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    pub planned: u64,
    pub passed: u64,
    pub failed: u64,
    pub errored: u64,
    /// Of the failed and errored jobs, those of scenarios with `must_pass`.
    pub must_pass_failed: u64,
    pub must_pass_errored: u64,
    /// The models that answered, in order and one to a line.
    pub answered_by: String,
    pub score_sum: f64,
    /// Of scored jobs, like `latencies`.
    pub tool_calls: u64,
    pub latencies: Histogram,
    /// Advanced from the totals by case, which only the database has.
    pub case_counts: CaseCounts,
    #[serde(flatten)]
    pub spend: Spend,
}

impl Tally {
    /// Counts a report, given what the job's outcome was before it and what stands after it.
    pub fn count(&mut self, before: Option<Outcome>, after: &ResultRow, spend: Spend) {
        self.spend += spend;
        if before == Some(after.outcome) {
            return;
        }
        if before == Some(Outcome::Errored) {
            self.errored -= 1;
            self.must_pass_errored = self
                .must_pass_errored
                .saturating_sub(after.must_pass.into());
        }
        self.must_pass_failed += u64::from(after.must_pass && after.outcome == Outcome::Failed);
        self.must_pass_errored += u64::from(after.must_pass && after.outcome == Outcome::Errored);
        after
            .answered_by
            .iter()
            .for_each(|model| self.note_model(model));
        match after.outcome {
            Outcome::Passed => self.passed += 1,
            Outcome::Failed => self.failed += 1,
            Outcome::Errored => self.errored += 1,
            Outcome::Cancelled => {}
        }
        if let Some(score) = after.score {
            self.score_sum += score;
            self.tool_calls += u64::from(after.tool_calls);
            self.latencies.add(after.latency_ms);
        }
    }

    fn note_model(&mut self, model: &str) {
        if !self.answered_by.lines().any(|known| known == model) {
            let models: BTreeSet<_> = self.answered_by.lines().chain([model]).collect();
            self.answered_by = Vec::from_iter(models.into_iter().take(MAX_MODELS_KEPT)).join("\n");
        }
    }

    pub fn scored(&self) -> u64 {
        self.passed + self.failed
    }

    pub fn unfinished(&self) -> u64 {
        self.planned.saturating_sub(self.scored() + self.errored)
    }

    /// The mean of the cases' own rates.
    pub fn pass_rate(&self) -> Option<f64> {
        self.case_counts.pass_rate().map(|rate| rate.value)
    }

    pub fn is_complete(&self) -> bool {
        self.unfinished() == 0 && self.scored() * 100 >= self.planned * MIN_COVERAGE_PERCENT
    }

    pub fn merge(&mut self, other: &Self) {
        self.planned += other.planned;
        self.passed += other.passed;
        self.failed += other.failed;
        self.errored += other.errored;
        self.must_pass_failed += other.must_pass_failed;
        self.must_pass_errored += other.must_pass_errored;
        other
            .answered_by
            .lines()
            .for_each(|model| self.note_model(model));
        self.score_sum += other.score_sum;
        self.tool_calls += other.tool_calls;
        other
            .latencies
            .0
            .iter()
            .for_each(|(&value, count)| *self.latencies.0.entry(value).or_default() += count);
        self.case_counts.merge(&other.case_counts);
        self.spend += other.spend;
    }

    pub fn per_scored_job(&self, total: f64) -> Option<f64> {
        (self.scored() > 0).then(|| total / self.scored() as f64)
    }

    /// `None` when any call had no price.
    pub fn cost_per_job(&self) -> Option<f64> {
        self.per_scored_job(self.spend.cost_usd)
            .filter(|_| self.spend.unpriced_calls == 0)
    }

    pub fn coverage(&self) -> f64 {
        self.scored() as f64 / self.planned.max(1) as f64
    }
}

/// Counts of values rounded down to seven significant bits, so within 1.6%. Stored as JSON text.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Histogram(BTreeMap<u64, u64>);

impl Histogram {
    pub fn add(&mut self, value: u64) {
        let dropped_bits = value.checked_ilog2().unwrap_or(0).saturating_sub(6);
        *self
            .0
            .entry(value >> dropped_bits << dropped_bits)
            .or_default() += 1;
    }

    pub fn mean(&self) -> Option<u64> {
        self.0
            .iter()
            .map(|(value, count)| value * count)
            .sum::<u64>()
            .checked_div(self.0.values().sum())
    }

    /// By nearest rank.
    pub fn percentile(&self, percent: u64) -> Option<u64> {
        let rank = (self.0.values().sum::<u64>() * percent).div_ceil(100);
        let mut seen = 0;
        self.0.iter().find_map(|(&value, count)| {
            seen += count;
            (seen >= rank).then_some(value)
        })
    }
}

impl From<Histogram> for String {
    fn from(histogram: Histogram) -> Self {
        serde_json::json!(histogram.0).to_string()
    }
}

impl TryFrom<String> for Histogram {
    type Error = serde_json::Error;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        serde_json::from_str(&text).map(Self)
    }
}

/// In rising order of rank: a batch takes the highest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Passed,
    NoRegression,
    /// Too little could be compared, or a case may be broken and that is not proven.
    Inconclusive,
    Incomplete,
    Failed,
    Regression,
}

impl Verdict {
    pub const ALL: [Self; 6] = [
        Self::Passed,
        Self::NoRegression,
        Self::Inconclusive,
        Self::Incomplete,
        Self::Failed,
        Self::Regression,
    ];

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|verdict| verdict.name() == name)
    }

    /// Without `min_pass_rate`, every scored job must pass. With it, those of `must_pass` scenarios still must.
    pub fn of<'a>(agents: impl IntoIterator<Item = &'a Tally>, min_pass_rate: Option<f64>) -> Self {
        let of_agent = |tally: &Tally| {
            let is_too_low =
                |rate: f64| min_pass_rate.map_or(tally.failed > 0, |least| rate + ROUNDING < least);
            if tally.must_pass_failed > 0 || tally.pass_rate().is_some_and(is_too_low) {
                Self::Failed
            } else if !tally.is_complete() || tally.must_pass_errored > 0 {
                Self::Incomplete
            } else {
                Self::Passed
            }
        };
        agents
            .into_iter()
            .map(of_agent)
            .max()
            .unwrap_or(Self::Incomplete)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Passed => "passed",
            Self::Incomplete => "incomplete",
            Self::Failed => "failed",
            Self::NoRegression => "no_regression",
            Self::Inconclusive => "inconclusive",
            Self::Regression => "regression",
        }
    }

    pub fn exit_code(self) -> u8 {
        match self {
            Self::Passed | Self::NoRegression => 0,
            Self::Failed | Self::Regression => 1,
            Self::Incomplete => 3,
            Self::Inconclusive => 4,
        }
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use evalfarm_model::result::{JobResult, Usage};
    use evalfarm_model::row::TraceLocation;
    use proptest::prelude::*;

    use super::*;

    pub(crate) fn row(outcome: Outcome, latency_ms: u64) -> ResultRow {
        let usage = Usage {
            input: 10,
            ..Usage::default()
        };
        let result = JobResult {
            outcome,
            latency_ms,
            tool_calls: 2,
            usage,
            ..JobResult::default()
        };
        ResultRow::new(&result, TraceLocation::default())
    }

    fn tally(planned: u64, passed: u64, failed: u64, errored: u64) -> Tally {
        let mut case_counts = CaseCounts::default();
        case_counts.add(
            crate::Trials::new(passed as u32, (passed + failed) as u32),
            1,
        );
        Tally {
            planned,
            passed,
            failed,
            errored,
            case_counts,
            ..Tally::default()
        }
    }

    #[test]
    fn verdicts() {
        let of = |tallies: &[Tally], least| Verdict::of(tallies, least);
        assert_eq!(of(&[tally(100, 98, 0, 2)], None), Verdict::Passed);
        assert_eq!(of(&[tally(100, 97, 0, 3)], None), Verdict::Incomplete);
        assert_eq!(of(&[tally(5, 1, 0, 4)], None), Verdict::Incomplete);
        assert_eq!(of(&[tally(100, 99, 0, 0)], None), Verdict::Incomplete);
        assert_eq!(
            of(&[tally(5, 0, 0, 5), tally(5, 4, 1, 0)], None),
            Verdict::Failed
        );
        assert_eq!(of(&[tally(10, 7, 3, 0)], Some(0.7)), Verdict::Passed);
        assert_eq!(
            of(&[tally(10, 10, 0, 0), tally(10, 6, 4, 0)], Some(0.7)),
            Verdict::Failed
        );
        assert_eq!(
            of(
                &[Tally {
                    must_pass_failed: 1,
                    ..tally(10, 9, 1, 0)
                }],
                Some(0.7)
            ),
            Verdict::Failed
        );
        assert_eq!(
            of(
                &[Tally {
                    must_pass_errored: 1,
                    ..tally(100, 99, 0, 1)
                }],
                None
            ),
            Verdict::Incomplete
        );
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn totals_match_the_rows_that_stand(reports in prop::collection::vec((0..8usize, 0..4usize), 0..60)) {
            let mut rows: BTreeMap<usize, ResultRow> = BTreeMap::new();
            let mut totals = tally(8, 0, 0, 0);
            for &(job, outcome) in &reports {
                let later = row(Outcome::ALL[outcome], 5);
                let before = rows.get(&job);
                let after = before.map_or_else(|| later.clone(), |kept| kept.merged_with(&later));
                totals.count(before.map(|kept| kept.outcome), &after, later.spend);
                rows.insert(job, after);
            }
            let count = |outcome| rows.values().filter(|row| row.outcome == outcome).count() as u64;
            prop_assert_eq!(
                (totals.passed, totals.failed, totals.errored),
                (count(Outcome::Passed), count(Outcome::Failed), count(Outcome::Errored))
            );
            prop_assert_eq!(totals.tool_calls, 2 * totals.scored());
            prop_assert_eq!(totals.spend.input_tokens, 10 * reports.len() as u64);
        }

        #[test]
        fn percentiles_are_close_and_survive_storage(mut values in prop::collection::vec(0..10_000_000u64, 1..200), percent in 1..=100u64) {
            let mut histogram = Histogram::default();
            values.iter().for_each(|&value| histogram.add(value));
            let stored = Histogram::try_from(String::from(histogram)).unwrap();
            values.sort_unstable();
            let exact = values[(values.len() * percent as usize).div_ceil(100) - 1];
            let found = stored.percentile(percent).unwrap();
            prop_assert!(found <= exact && (exact - found) * 64 <= exact);
        }
    }
}
