//! The ids of `eval_run`'s cases. Comparisons pair cases by id, so an id comes from a case's content, not its place.

use std::collections::{BTreeMap, HashMap};

use evalfarm_model::text::excerpt;
use evalfarm_proto::{DatasetCase, JobResult, Run};
use serde_json::json;
use sha2::{Digest, Sha256};

pub const SCENARIO: &str = "cases";
pub const SCENARIO_WITHOUT_EXPECTED: &str = "cases-without-expected";
pub const SUITE: &str = "prompts";
/// Tags a run whose cases without `expected` come last or are left out, so that its order is not the caller's.
pub const REGROUPED_TAG: &str = "some-without-expected";
const MAX_DESCRIPTION_CHARS: usize = 150;

/// A hash of each case's variables, and then its description, which a run keeps nowhere else.
/// Copies are numbered: it does not matter which gets which number.
pub fn row_ids(cases: &[DatasetCase]) -> Vec<String> {
    let mut copies = HashMap::new();
    let id_of = |case: &DatasetCase| {
        let hash = Sha256::digest(json!(case.vars.iter().collect::<BTreeMap<_, _>>()).to_string());
        let hash = hex::encode(&hash[..8]);
        let description = excerpt(&case.description, MAX_DESCRIPTION_CHARS);
        let description: String = description
            .chars()
            .take(MAX_DESCRIPTION_CHARS + 1)
            .collect();
        let description = description.trim().to_owned();
        let copy = copies
            .entry((hash.clone(), description.clone()))
            .and_modify(|copy| *copy += 1)
            .or_insert(1);
        let number = if *copy == 1 {
            String::new()
        } else {
            format!("-{copy}")
        };
        format!("{hash}{number} {description}")
            .trim_end()
            .to_owned()
    };
    cases.iter().map(id_of).collect()
}

/// The part of a case's id that [`row_ids`] gave.
pub fn row_id(case_id: &str) -> Option<&str> {
    let (scenario, row) = case_id.split_once('/')?;
    [SCENARIO, SCENARIO_WITHOUT_EXPECTED]
        .contains(&scenario)
        .then_some(row)
}

/// How a reply names a job's case.
pub struct Label<'a> {
    /// In the caller's list, where the run still tells.
    pub index: Option<u64>,
    pub description: &'a str,
}

impl<'a> Label<'a> {
    pub fn of(run: &Run, job: &'a JobResult) -> Self {
        let Some(row) = row_id(&job.case_id).filter(|_| run.suite == SUITE) else {
            return Self {
                index: None,
                description: &job.case_id,
            };
        };
        let (hash, description) = row.split_once(' ').unwrap_or((row, ""));
        let index = match hash.split_once('#') {
            // Older runs have the place in the id.
            Some((index, _)) => index.parse().ok(),
            None if run.tags.iter().any(|tag| tag == REGROUPED_TAG) => None,
            None => job
                .job
                .checked_div(run.agents.len() as u64 * u64::from(run.repeats)),
        };
        Self { index, description }
    }
}
