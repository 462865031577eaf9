//! Gating runs. A gated run stays running until its verdict is stored, and every step before that is worked out
//! again from the database, so any leader can take over at any point.

mod baseline;
mod confirm;
mod early;

use std::collections::HashMap;
use std::time::Duration;

use evalfarm_core::gate::{Gate, Rules};
use evalfarm_core::tally::Verdict;
use evalfarm_proto::{Comparison, GateOptions, GateReport};
use evalfarm_queue::RunRound;
use tokio::time::{sleep, timeout};

use self::early::Watch;
use crate::compare::Match;
use crate::store::{RunRow, StoredRun};
use crate::{Coordinator, Error, Result, Size};

const LOOK_EVERY: Duration = Duration::from_millis(200);
const PAUSE: Duration = Duration::from_millis(20);

fn rules(options: &GateOptions, run: &StoredRun) -> Rules {
    let usual = Rules::for_jobs(run.agents.iter().map(|agent| agent.tally.planned).sum());
    Rules {
        margin: options.margin,
        batch: options.batch,
        confirmation_jobs: options.confirmation_jobs.unwrap_or(usual.confirmation_jobs),
        has_old_deployment: !options.baseline_server_urls.is_empty(),
    }
}

impl Coordinator {
    pub(crate) async fn keep_gates(self) {
        let (mut progress, mut watches) = (self.progress.subscribe(), HashMap::new());
        loop {
            timeout(LOOK_EVERY, progress.changed()).await.ok();
            sleep(PAUSE).await;
            let outcome = self.look_at_gates(&mut watches).await;
            self.note(|troubles| &mut troubles.gating, "decide a gate", outcome);
        }
    }

    /// One run's error holds up no other. The first is given.
    async fn look_at_gates(&self, watches: &mut HashMap<RunRound, Vec<Watch>>) -> Result<()> {
        let is_mine = |row: &RunRow| !matches!(&self.size, Size::Local { locks, .. } if !locks.is_mine(&row.folder));
        let mut gated = self.store.running_runs().await?;
        gated.retain(|row| row.awaits_gate() && is_mine(row));
        watches.retain(|of, _| gated.iter().any(|row| row.run_round() == *of));
        let mut outcome = Ok(());
        for run in self.store.completed(gated).await? {
            let watches = watches.entry(run.row.run_round()).or_default();
            let decided = match self.decide(&run, watches).await {
                // Asking again cannot help, and the run must not hang.
                Err(error) if error.code() != tonic::Code::Unavailable && run.unfinished() == 0 => {
                    Ok(Some(undecided(&run, Verdict::Incomplete, format!("The gate could not decide: {error}."))))
                }
                decided => decided,
            };
            match decided {
                Ok(Some(report)) => outcome = outcome.and(self.close_gate(&run.row, report).await),
                other => outcome = outcome.and(other.map(drop)),
            }
        }
        outcome
    }

    async fn close_gate(&self, run: &RunRow, report: Comparison) -> Result<()> {
        let verdict = Verdict::named(&report.verdict).unwrap_or(Verdict::Incomplete);
        self.store.close_gate(run, verdict, &report).await?;
        tracing::info!(run = run.id, verdict = verdict.name(), "gate decided");
        self.changed();
        Ok(())
    }

    /// `None` while jobs or fresh trials are still to come.
    async fn decide(&self, run: &StoredRun, watches: &mut Vec<Watch>) -> Result<Option<Comparison>> {
        let (options, is_open) = (run.row.options.gate.clone().unwrap_or_default(), run.unfinished() > 0);
        if (is_open && !options.stop_early) || self.is_confirming(run).await? {
            return Ok(None);
        }
        let is_complete = run.agents.iter().all(|agent| agent.tally.is_complete());
        let least = if is_complete { Verdict::NoRegression } else { Verdict::Incomplete };
        let baseline = match self.store.run(run.row.baseline_id.unwrap_or_default()).await {
            Err(Error::NoRun(id)) => {
                let reason = match id {
                    0 => format!(
                        "No complete run of this eval has the tag or branch `{}` yet, apart from any that regressed \
                         or chose other agents or servers.",
                        options.baseline
                    ),
                    id => format!("The baseline, run {id}, was deleted."),
                };
                return Ok((!is_open).then(|| undecided(run, least.max(Verdict::Inconclusive), reason)));
            }
            baseline => baseline?,
        };
        let (pair, rules) = (Match::of_runs(&baseline, run), rules(&options, run));
        // Also at the end, so that the verdict does not depend on how quickly the last jobs came.
        let stopped = if options.stop_early { self.regressed_so_far(&pair, rules, watches).await? } else { Vec::new() };
        if is_open && stopped.is_empty() {
            return Ok(None);
        }
        let mut evidence = self.evidence(&pair).await?;
        stopped.iter().for_each(|&agent| evidence[agent].stopped_early = true);
        let mut gate = Gate::new(rules, evidence);
        let mut details = GateReport {
            stopped_early: is_open,
            margin: rules.margin,
            confirmation_cap: rules.confirmation_jobs,
            ..GateReport::default()
        };
        if !self.confirm(&pair, &options, &mut gate, &mut details).await? {
            return Ok(None);
        }
        let verdict = gate.verdict().max(least).name().to_owned();
        Ok(Some(Comparison { verdict, gate: Some(details), ..self.report(&pair, &gate).await? }))
    }
}

fn undecided(run: &StoredRun, verdict: Verdict, reason: String) -> Comparison {
    Comparison { run_id: run.row.id, verdict: verdict.name().to_owned(), reason, ..Comparison::default() }
}
