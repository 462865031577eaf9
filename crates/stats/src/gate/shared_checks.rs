//! Comparing a case whose checks have changed.

use evalfarm_model::result::CheckResult;

/// The checks of one side of a case that the other side has too.
#[derive(Debug, Clone, PartialEq)]
pub struct SharedChecks {
    /// Among this side's checks.
    pub places: Vec<usize>,
    checks: usize,
}

impl SharedChecks {
    /// Each side's rules are given as hashes.
    pub fn of(own: &[u64], other: &[u64]) -> Self {
        let places = (0..own.len()).filter(|&place| other.contains(&own[place]));
        Self {
            places: places.collect(),
            checks: own.len(),
        }
    }

    pub fn are_all(&self) -> bool {
        self.places.len() == self.checks
    }

    /// Whether a job with these results would have passed with only the shared checks.
    pub fn pass(&self, results: &[CheckResult]) -> bool {
        // A job that ended without a full answer has one more result, which fails whatever the checks.
        results.len() == self.checks && self.places.iter().all(|&place| results[place].passed)
    }
}
