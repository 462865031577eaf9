//! A run that applies another eval file's checks to a stored run's traces. Workers grade, since only they reach a judge.

use std::collections::{HashMap, HashSet};
use std::io::{self, BufRead, BufReader, BufWriter, Seek, Write};
use std::path::Path;

use evalfarm_evalfile::align::{CaseOutline, match_cases};
use evalfarm_evalfile::files::Files;
use evalfarm_evalfile::load::{Discard, Loaded, Options, Sink, load};
use evalfarm_evalfile::regrade::Regrade;
use evalfarm_evalfile::spec::Spec;
use evalfarm_model::keys::key;
use evalfarm_model::spec::Case;
use evalfarm_model::text::printable;
use evalfarm_traces::Draft;
use tempfile::SpooledTempFile;

use crate::store::StoredRun;
use crate::{Coordinator, Error, Result};

const SPOOL_IN_MEMORY: usize = 8 << 20;
const JOBS_AT_ONCE: usize = 4000;
const CASES_NAMED: u64 = 5;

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
    /// Reads the stored run's agents from the file, to see whether they have changed. A file need not have them.
    pub fn load(
        files: &dyn Files,
        config: &Path,
        options: Options,
        mut stored_agents: Vec<String>,
    ) -> Result<(Loaded, Self)> {
        let mut cases = Self::default();
        let with = |agents, sink: &mut dyn Sink| {
            load(
                files,
                config,
                &Options {
                    agents,
                    ..options.clone()
                },
                sink,
            )
        };
        if let Ok(loaded) = with(stored_agents.clone(), &mut cases) {
            return Ok((loaded, cases));
        }
        cases = Self::default();
        stored_agents.retain(|agent| with(vec![agent.clone()], &mut Discard).is_ok());
        let agents = if stored_agents.is_empty() {
            options.agents.clone()
        } else {
            stored_agents
        };
        Ok((with(agents, &mut cases)?, cases))
    }

    fn read(self) -> io::Result<impl Iterator<Item = io::Result<Case>>> {
        let mut spool = self
            .0
            .into_inner()
            .map_err(io::IntoInnerError::into_error)?;
        spool.rewind()?;
        Ok(BufReader::new(spool)
            .lines()
            .map(|line| Ok(serde_json::from_str(&line?)?)))
    }
}

fn spool_failed(error: io::Error) -> Error {
    Error::Storage(error.into())
}

/// A regrade's plan in the making.
struct Planning<'a> {
    source: &'a StoredRun,
    spec: &'a Spec,
    draft: Draft,
    cases: u64,
    jobs_by_agent: Vec<u64>,
    /// The keys of the source's cases that are in it.
    taken: HashSet<u64>,
}

/// A case of the new file, with the key under which the stored run may have it.
struct Sought {
    key: u64,
    case: Case,
}

/// Cases of the new file that no stored trace answers.
#[derive(Default)]
struct LeftOut {
    count: u64,
    examples: Vec<String>,
}

impl LeftOut {
    fn add(&mut self, case: Case) {
        self.count += 1;
        self.examples
            .extend(Some(case.id).filter(|_| self.count <= CASES_NAMED));
    }

    fn notice(&self, run: u64) -> Option<String> {
        let more = if self.count > CASES_NAMED {
            format!(" and {} more", self.count - CASES_NAMED)
        } else {
            String::new()
        };
        let names = self.examples.join(", ");
        (self.count > 0).then(|| {
            format!("Run {run} has no trace of {names}{more}. Only a new run would test that.")
        })
    }
}

impl Coordinator {
    /// Turns `loaded` into the regrade of the cases that it shares with the run. Gives notices on what it leaves out.
    pub(crate) async fn plan_regrade(
        &self,
        run: u64,
        loaded: &mut Loaded,
        cases: NewCases,
    ) -> Result<(Draft, Vec<String>)> {
        let source = self.store.run(run).await?;
        if self.is_running(&source.row) {
            return Err(Error::StillRunning(run));
        }
        let regrade = Regrade::new(
            &self.storage.plan(&source.row.folder).await?.spec,
            &loaded.spec,
        );
        let faults = regrade.faults(&self.storage.catalogues(&source.row.folder).await?);
        if !faults.is_empty() {
            return Err(Error::Request(format!(
                "the eval file does not fit the tools of run {run}. {}",
                faults.join(" Also: ")
            )));
        }
        let Regrade { spec, mut notices } = regrade;
        let places: HashMap<_, _> = spec
            .scenarios
            .iter()
            .enumerate()
            .map(|(place, old)| (&old.id, place))
            .collect();
        let places: Vec<_> = loaded
            .spec
            .scenarios
            .iter()
            .map(|new| places.get(&new.id).copied())
            .collect();
        let mut planning = Planning {
            source: &source,
            spec: &spec,
            draft: Draft::default(),
            cases: 0,
            jobs_by_agent: vec![0; spec.agents.len()],
            taken: HashSet::new(),
        };
        let mut left_out = LeftOut::default();
        let by_id = cases
            .read()
            .map_err(spool_failed)?
            .filter_map(|case| match case {
                Ok(case) => match places[case.scenario] {
                    Some(scenario) => Some(Ok(Sought {
                        key: key(&[&printable(&case.id)]),
                        case: Case { scenario, ..case },
                    })),
                    None => {
                        left_out.add(case);
                        None
                    }
                },
                Err(error) => Some(Err(error)),
            });
        let (mut unmatched, mut outlines) = (NewCases::default(), Vec::new());
        let set_aside = |case: Case| {
            outlines.push(CaseOutline::of(&spec.scenarios[case.scenario], &case));
            unmatched.case(case)
        };
        self.add_cases(&mut planning, by_id, set_aside).await?;

        // A row's id changes with the columns that its scenario uses.
        let keys = self.keys_by_content(&planning, &outlines).await?;
        let by_content = unmatched.read().map_err(spool_failed)?.enumerate();
        let by_content = by_content.map(|(place, case)| {
            Ok(Sought {
                key: keys.get(&place).copied().unwrap_or_default(),
                case: case?,
            })
        });
        let leave_out = |case| {
            left_out.add(case);
            Ok(())
        };
        self.add_cases(&mut planning, by_content, leave_out).await?;
        if planning.cases == 0 {
            return Err(Error::Request(format!(
                "run {run} has no trace of any case in this eval file"
            )));
        }
        notices.extend(left_out.notice(run));
        let Planning {
            draft,
            cases,
            jobs_by_agent,
            ..
        } = planning;
        loaded.cases = cases;
        loaded.jobs_by_agent = jobs_by_agent;
        loaded.spec = spec;
        Ok((draft, notices))
    }

    /// For the places in `unmatched`, the keys of the stored cases that are the same rows.
    async fn keys_by_content(
        &self,
        planning: &Planning<'_>,
        unmatched: &[CaseOutline],
    ) -> Result<HashMap<usize, u64>> {
        if unmatched.is_empty() {
            return Ok(HashMap::new());
        }
        let stored = self
            .outlines(&planning.source.row, |key| !planning.taken.contains(&key))
            .await?;
        let (keys, stored): (Vec<u64>, Vec<&CaseOutline>) = stored.iter().unzip();
        Ok(match_cases(&stored, &Vec::from_iter(unmatched))
            .into_iter()
            .map(|(old, new)| (new, keys[old]))
            .collect())
    }

    async fn add_cases(
        &self,
        planning: &mut Planning<'_>,
        cases: impl Iterator<Item = io::Result<Sought>>,
        mut not_found: impl FnMut(Case) -> io::Result<()>,
    ) -> Result<()> {
        let spec = planning.spec;
        let at_once = JOBS_AT_ONCE.div_ceil(spec.agents.len() * spec.repeats as usize);
        let mut cases = cases.peekable();
        while cases.peek().is_some() {
            let batch: Vec<_> = cases
                .by_ref()
                .take(at_once)
                .collect::<io::Result<_>>()
                .map_err(spool_failed)?;
            for (Sought { key, case }, first_at_ms) in
                self.with_traces(planning.source, batch).await?
            {
                let Some(first_at_ms) = first_at_ms else {
                    not_found(case).map_err(spool_failed)?;
                    continue;
                };
                for (agent, jobs) in planning.jobs_by_agent.iter_mut().enumerate() {
                    *jobs += if spec.runs_case(agent, &case) {
                        u64::from(spec.repeats)
                    } else {
                        0
                    };
                }
                planning.cases += 1;
                planning.taken.insert(key);
                // In the order that the traces were stored, workers read each pack once.
                planning
                    .draft
                    .ranked_case(case, first_at_ms)
                    .map_err(spool_failed)?;
            }
        }
        Ok(())
    }

    /// Gives the cases that the run has its numbers and traces, so that each job keeps its own, and says when each first
    /// had a result.
    async fn with_traces(
        &self,
        source: &StoredRun,
        cases: Vec<Sought>,
    ) -> Result<Vec<(Sought, Option<i64>)>> {
        let (numbering, mut ordinals) = (source.numbering(), HashMap::new());
        let jobs_each = numbering.agents * numbering.repeats;
        let keys: Vec<_> = cases.iter().map(|sought| sought.key).collect();
        for agent in &source.agents {
            let found = self.store.cases(agent, &keys).await?;
            ordinals.extend(
                found
                    .into_iter()
                    .map(|(key, case)| (key, case.first_job / jobs_each)),
            );
        }
        let jobs_of = |ordinal: u64| ordinal * jobs_each..(ordinal + 1) * jobs_each;
        let jobs: Vec<_> = ordinals
            .values()
            .flat_map(|&ordinal| jobs_of(ordinal))
            .collect();
        let rows = self.store.results_among(source.row.id, &jobs).await?;
        let mut traces: HashMap<_, _> = rows
            .into_iter()
            .map(|row| (row.job, (row.trace, row.finished_at_ms)))
            .collect();
        let cases = cases.into_iter().map(|Sought { key, case }| {
            let Some(&ordinal) = ordinals.get(&key) else {
                return (Sought { key, case }, None);
            };
            let found: Vec<_> = jobs_of(ordinal).map(|job| traces.remove(&job)).collect();
            let first_at_ms = found
                .iter()
                .flatten()
                .map(|&(_, at_ms)| at_ms)
                .min()
                .unwrap_or(i64::MAX);
            let stored_traces = found.into_iter().map(|found| Some(found?.0)).collect();
            (
                Sought {
                    key,
                    case: Case {
                        ordinal,
                        stored_traces,
                        ..case
                    },
                },
                Some(first_at_ms),
            )
        });
        Ok(cases.collect())
    }
}
