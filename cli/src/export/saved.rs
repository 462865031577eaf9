//! Reading a `results.json` again, ours or MCPLab's, one case at a time.

use std::collections::BTreeMap;
use std::io::BufReader;
use std::path::Path;

use evalfarm_model::text::excerpt;
use evalfarm_proto::{AgentSummary, Counts, JobResult, Run, state};
use evalfarm_report::RESULTS_VERSION;
use evalfarm_stats::Trials;
use evalfarm_stats::tally::{Tally, Verdict};
use serde::de::{SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use crate::{Error, Result};

const MAX_NOT_PASSED: usize = 400;

#[derive(Deserialize)]
struct Saved {
    /// MCPLab's has neither of these.
    version: Option<u32>,
    run: Option<Run>,
    #[serde(default)]
    metadata: serde_json::Value,
    scenarios: Totals,
}

#[derive(Deserialize)]
struct Pair {
    scenario_id: String,
    agent: String,
    runs: Vec<Job>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Job {
    job: Option<u64>,
    pass: bool,
    outcome: Option<String>,
    error: Option<String>,
    failures: Vec<String>,
    run_duration_ms: Option<f64>,
}

#[derive(Default)]
struct Totals {
    jobs: u64,
    agents: BTreeMap<String, Tally>,
    not_passed: Vec<JobResult>,
}

impl Totals {
    fn add(&mut self, pair: Pair) {
        let (tally, mut trials) = (
            self.agents.entry(pair.agent.clone()).or_default(),
            Trials::default(),
        );
        for job in pair.runs {
            self.jobs += 1;
            tally.planned += 1;
            let outcome = match job.outcome.as_deref() {
                Some("stopped") => continue,
                Some("error") => "errored",
                None if job.error.is_some() => "errored",
                _ => {
                    trials = trials + Trials::new(job.pass.into(), 1);
                    job.run_duration_ms
                        .into_iter()
                        .for_each(|ms| tally.latencies.add(ms as u64));
                    "failed"
                }
            };
            tally.errored += u64::from(outcome == "errored");
            if !job.pass && self.not_passed.len() < MAX_NOT_PASSED {
                self.not_passed.push(JobResult {
                    job: job.job.unwrap_or(self.jobs - 1),
                    case_id: excerpt(&pair.scenario_id, 200),
                    agent: excerpt(&pair.agent, 200),
                    outcome: outcome.to_owned(),
                    cause: excerpt(
                        job.error
                            .as_ref()
                            .or(job.failures.first())
                            .map_or("", String::as_str),
                        600,
                    ),
                    ..JobResult::default()
                });
            }
        }
        tally.passed += u64::from(trials.passed);
        tally.failed += u64::from(trials.scored - trials.passed);
        tally.case_counts.add(trials, 1);
    }

    fn run(&self, metadata: &serde_json::Value) -> Run {
        let text = |key: &str| excerpt(metadata[key].as_str().unwrap_or_default(), 600);
        let agents = self.agents.iter().map(|(agent, tally)| AgentSummary {
            spend: None,
            ..AgentSummary::new(
                excerpt(agent, 200),
                String::new(),
                String::new(),
                tally,
                true,
            )
        });
        Run {
            name: text("run_id"),
            state: state::COMPLETED.to_owned(),
            verdict: Verdict::of(self.agents.values(), None).name().to_owned(),
            jobs: Some(Counts::of(self.agents.values(), true)),
            agents: agents.collect(),
            note: text("run_note"),
            git_commit: text("git_commit"),
            created_at: text("timestamp"),
            ..Run::default()
        }
    }
}

impl<'de> Visitor<'de> for Totals {
    type Value = Self;

    fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("a list of scenarios")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut pairs: A) -> std::result::Result<Self, A::Error> {
        while let Some(pair) = pairs.next_element()? {
            self.add(pair);
        }
        Ok(self)
    }
}

impl<'de> Deserialize<'de> for Totals {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        deserializer.deserialize_seq(Self::default())
    }
}

/// The run, and the first of its jobs that did not pass.
pub fn read(path: &Path) -> Result<(Run, Vec<JobResult>)> {
    let unreadable = |why: String| {
        Error::Usage(format!(
            "cannot read {}: {why}. --input takes a run's folder",
            path.display()
        ))
    };
    let file = std::fs::File::open(path).map_err(|error| unreadable(error.to_string()))?;
    let Saved {
        version,
        run,
        metadata,
        scenarios,
    } = serde_json::from_reader(BufReader::new(file))
        .map_err(|error| unreadable(error.to_string()))?;
    if let Some(version) = version.filter(|&version| version > RESULTS_VERSION) {
        let path = path.display();
        return Err(Error::Usage(format!(
            "{path} was written in format {version} by a newer evalfarm. Upgrade this one"
        )));
    }
    Ok((
        run.unwrap_or_else(|| scenarios.run(&metadata)),
        scenarios.not_passed,
    ))
}
