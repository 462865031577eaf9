//! Counts a run's cases on their way to the sink.

use std::collections::BTreeMap;

use evalfarm_model::spec::Case;
use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::problem::{At, Report};
use super::{MAX_JOBS, Sink, report_unstored};

/// Going on is pointless. The reason has been reported.
pub struct Stop;

pub struct Cases<'a> {
    sink: &'a mut dyn Sink,
    repeats: u64,
    agents: usize,
    jobs: u64,
    pub count: u64,
    /// Cases that every agent runs.
    shared: u64,
    pinned: Vec<u64>,
    /// A sum, so that the order of rows does not matter.
    pub digest: u128,
}

/// What the cases of one scenario have in common.
#[derive(Clone, Copy)]
pub struct Origin {
    pub scenario: usize,
    pub pinned_agent: Option<usize>,
    pub at: At,
}

/// The values of a row that its scenario uses.
pub struct RowValues {
    pub values: BTreeMap<String, String>,
    pub typed: Vec<String>,
    pub hash: u64,
}

impl<'a> Cases<'a> {
    pub fn new(sink: &'a mut dyn Sink, agents: usize, repeats: u32) -> Self {
        Self {
            sink,
            repeats: repeats.into(),
            agents,
            jobs: 0,
            count: 0,
            shared: 0,
            pinned: vec![0; agents],
            digest: 0,
        }
    }

    pub fn add(
        &mut self,
        origin: Origin,
        id: String,
        row: Option<RowValues>,
        report: &mut Report,
    ) -> Result<(), Stop> {
        let (tally, agents) = match origin.pinned_agent {
            Some(agent) => (&mut self.pinned[agent], 1),
            None => (&mut self.shared, self.agents as u64),
        };
        *tally += 1;
        self.jobs += agents * self.repeats;
        if self.jobs > MAX_JOBS {
            let message = format!(
                "this scenario takes the run over the limit of {MAX_JOBS} jobs (cases × agents × repeats)"
            );
            report.error(
                origin.at,
                message,
                "use fewer repeats or agents, or split the run with -s",
            );
            return Err(Stop);
        }
        let values_hash = row.as_ref().map_or(0, |row| row.hash);
        self.digest = self
            .digest
            .wrapping_add(xxh3_128_with_seed(id.as_bytes(), values_hash));
        let mut case = Case {
            ordinal: self.count,
            scenario: origin.scenario,
            id,
            ..Case::default()
        };
        if let Some(row) = row {
            case.values = Some(row.values);
            case.typed = row.typed;
        }
        self.count += 1;
        if report.is_clean()
            && let Err(error) = self.sink.case(case)
        {
            report_unstored(&error, report);
            return Err(Stop);
        }
        Ok(())
    }

    pub fn jobs_by_agent(&self) -> Vec<u64> {
        self.pinned
            .iter()
            .map(|pinned| (pinned + self.shared) * self.repeats)
            .collect()
    }
}
