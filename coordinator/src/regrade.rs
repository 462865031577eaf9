//! A run that applies another eval file's checks to a stored run's traces. Workers grade, since only they reach a judge.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, BufWriter, Seek, Write};

use evalfarm_core::checks::Checks;
use evalfarm_core::load::{Loaded, Sink};
use evalfarm_core::rollup::key;
use evalfarm_core::spec::{Case, Scenario, Spec};
use evalfarm_core::text::printable;
use evalfarm_traces::Draft;
use tempfile::SpooledTempFile;

use crate::store::StoredRun;
use crate::{Coordinator, Error, Result};

const SPOOL_IN_MEMORY: usize = 8 << 20;
const JOBS_AT_ONCE: usize = 4000;

/// The new file's cases, until each is matched with its traces.
pub struct NewCases(BufWriter<SpooledTempFile>);

impl Default for NewCases {
    fn default() -> Self {
        Self(BufWriter::new(SpooledTempFile::new(SPOOL_IN_MEMORY)))
    }
}

impl Sink for NewCases {
    fn case(&mut self, case: Case) -> io::Result<()> {
        serde_json::to_writer(&mut self.0, &case)?;
        self.0.write_all(b"\n")
    }

    fn attachment(&mut self, _: &str, _: Vec<u8>) -> io::Result<()> {
        Ok(())
    }
}

impl NewCases {
    fn read(self) -> io::Result<impl Iterator<Item = io::Result<Case>>> {
        let mut spool = self.0.into_inner().map_err(io::IntoInnerError::into_error)?;
        spool.rewind()?;
        Ok(BufReader::new(spool).lines().map(|line| Ok(serde_json::from_str(&line?)?)))
    }
}

fn spool_failed(error: io::Error) -> Error {
    Error::Storage(error.into())
}

/// What was run stays as it was. Only the checks and the judge are new.
fn with_new_checks(old: &Spec, new: &Spec) -> Spec {
    let by_id: HashMap<_, _> = new.scenarios.iter().map(|scenario| (&scenario.id, &scenario.checks)).collect();
    let scenarios = old.scenarios.iter().map(|old| {
        let checks = by_id.get(&old.id).map_or(&old.checks, |checks| checks).clone();
        Scenario {
            checks: Checks { servers: old.checks.servers.clone(), ..checks },
            attachments: Vec::new(),
            ..old.clone()
        }
    });
    Spec { judge: new.judge.clone(), tags: new.tags.clone(), scenarios: scenarios.collect(), ..old.clone() }
}

impl Coordinator {
    /// Turns `loaded` into the regrade of the cases that it shares with the run.
    pub(crate) async fn plan_regrade(&self, run: u64, loaded: &mut Loaded, cases: NewCases) -> Result<Draft> {
        let source = self.store.run(run).await?;
        if self.is_running(&source.row) {
            return Err(Error::StillRunning(run));
        }
        let spec = with_new_checks(&self.storage.plan(&source.row.folder).await?.spec, &loaded.spec);
        let places: HashMap<_, _> = spec.scenarios.iter().enumerate().map(|(place, old)| (&old.id, place)).collect();
        let places: Vec<_> = loaded.spec.scenarios.iter().map(|new| places.get(&new.id).copied()).collect();
        let (mut cases, mut draft) = (cases.read().map_err(spool_failed)?.peekable(), Draft::default());
        let at_once = JOBS_AT_ONCE.div_ceil(spec.agents.len() * spec.repeats as usize);
        (loaded.cases, loaded.jobs_by_agent) = (0, vec![0; spec.agents.len()]);
        while cases.peek().is_some() {
            let batch: Vec<_> = cases.by_ref().take(at_once).collect::<io::Result<_>>().map_err(spool_failed)?;
            let batch =
                batch.into_iter().filter_map(|case| Some(Case { scenario: places[case.scenario]?, ..case })).collect();
            for (case, finished_at_ms) in self.with_traces(&source, batch).await? {
                for (agent, jobs) in loaded.jobs_by_agent.iter_mut().enumerate() {
                    *jobs += if spec.runs_case(agent, &case) { u64::from(spec.repeats) } else { 0 };
                }
                loaded.cases += 1;
                // In the order that the traces were stored, workers read each pack once.
                draft.ranked_case(case, finished_at_ms).map_err(spool_failed)?;
            }
        }
        if loaded.cases == 0 {
            return Err(Error::Request(format!(
                "run {run} has no trace of any case in this eval file. Cases match by id"
            )));
        }
        loaded.spec = spec;
        Ok(draft)
    }

    /// The cases that the run has, under its numbers, so that each job keeps its own, and when each first had a result.
    async fn with_traces(&self, source: &StoredRun, cases: Vec<Case>) -> Result<Vec<(Case, i64)>> {
        let (numbering, mut ordinals) = (source.numbering(), HashMap::new());
        let jobs_each = numbering.agents * numbering.repeats;
        let keys: Vec<_> = cases.iter().map(|case| key(&[&printable(&case.id)])).collect();
        for agent in &source.agents {
            let found = self.store.cases(agent, &keys).await?;
            ordinals.extend(found.into_iter().map(|(key, case)| (key, case.first_job / jobs_each)));
        }
        let jobs_of = |ordinal: u64| ordinal * jobs_each..(ordinal + 1) * jobs_each;
        let jobs: Vec<_> = ordinals.values().flat_map(|&ordinal| jobs_of(ordinal)).collect();
        let rows = self.store.results_among(source.row.id, &jobs).await?;
        let mut traces: HashMap<_, _> =
            rows.into_iter().map(|row| (row.job, (row.trace, row.finished_at_ms))).collect();
        let cases = cases.into_iter().zip(keys).filter_map(|(case, key)| {
            let ordinal = *ordinals.get(&key)?;
            let found: Vec<_> = jobs_of(ordinal).map(|job| traces.remove(&job)).collect();
            let first_at_ms = found.iter().flatten().map(|&(_, at_ms)| at_ms).min().unwrap_or(i64::MAX);
            let stored_traces = found.into_iter().map(|found| Some(found?.0)).collect();
            Some((Case { ordinal, stored_traces, ..case }, first_at_ms))
        });
        Ok(cases.collect())
    }
}
