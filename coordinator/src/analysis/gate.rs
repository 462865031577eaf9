//! Gating runs. A gated run stays running until its verdict is stored, and every step before that is worked out
//! again from the database, so any leader can take over at any point.

mod baseline;
mod batch;
mod confirm;
mod early;

use std::collections::HashMap;
use std::time::Duration;

use evalfarm_proto::{Comparison, GateOptions, GateReport, agent_pairs};
use evalfarm_queue::RunRound;
use evalfarm_stats::gate::{Evidence, Gate, Rules};
use evalfarm_stats::tally::Verdict;
use tokio::time::{sleep, timeout};

pub use self::baseline::made_same_choices;
use self::early::Watch;
use crate::analysis::compare::Match;
use crate::store::{RunKind, RunRow, StoredRun};
use crate::{Coordinator, Error, Result, Size};

const LOOK_EVERY: Duration = Duration::from_millis(200);
const PAUSE: Duration = Duration::from_millis(20);

pub fn rules(options: &GateOptions, run: &StoredRun) -> Rules {
    let usual = Rules::for_jobs(run.planned());
    // A regrade calls no agent.
    let can_run_trials = run.row.kind != RunKind::Regrade;
    Rules {
        margin: options.margin,
        batch: options.batch,
        confirmation_jobs: if can_run_trials {
            options.confirmation_jobs.unwrap_or(usual.confirmation_jobs)
        } else {
            0
        },
        has_old_deployment: !options.baseline_server_urls.is_empty(),
        stops_early: options.stop_early,
    }
}

/// What this process has already worked out for one round of one run.
#[derive(Default)]
struct Progress {
    watches: Vec<Watch>,
    /// Once the run's own jobs have ended: its gate before any fresh trial, and what that was made from.
    untried: Option<(Gate, GateReport)>,
}

fn all_passed(run: &StoredRun) -> bool {
    run.agents
        .iter()
        .all(|agent| agent.tally.passed == agent.tally.planned)
}

/// What the run's own results say, whatever the baseline did.
fn verdict_by_itself(run: &StoredRun) -> Verdict {
    Verdict::of(
        run.agents.iter().map(|agent| &agent.tally),
        run.row.options.min_pass_rate.or(Some(0.0)),
    )
}

impl Coordinator {
    pub(crate) async fn keep_gates(self) {
        let mut changes = self.progress.subscribe();
        let mut progress = HashMap::new();
        loop {
            timeout(LOOK_EVERY, changes.changed()).await.ok();
            sleep(PAUSE).await;
            let outcome = self.look_at_gates(&mut progress).await;
            self.note(|troubles| &mut troubles.gating, "decide a gate", outcome);
        }
    }

    /// One run's error holds up no other. The first is given.
    async fn look_at_gates(&self, progress: &mut HashMap<RunRound, Progress>) -> Result<()> {
        let is_mine = |row: &RunRow| !matches!(&self.size, Size::Local { locks, .. } if !locks.is_mine(&row.folder));
        let mut gated = self.store.running_runs().await?;
        gated.retain(|row| row.awaits_gate() && is_mine(row));
        progress.retain(|of, _| gated.iter().any(|row| row.run_round() == *of));
        let mut outcome = Ok(());
        for run in self.store.completed(gated).await? {
            let decided = match self
                .decide(&run, progress.entry(run.row.run_round()).or_default())
                .await
            {
                // Asking again cannot help, and the run must not hang.
                Err(error) if error.code() != tonic::Code::Unavailable && run.unfinished() == 0 => {
                    Ok(Some(uncompared(
                        &run,
                        Verdict::Incomplete,
                        format!("The gate could not decide: {error}."),
                    )))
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

    /// `None` while jobs or fresh trials are still to come, its own or its batch's.
    async fn decide(&self, run: &StoredRun, progress: &mut Progress) -> Result<Option<Comparison>> {
        let options = run.row.options.gate.clone().unwrap_or_default();
        let is_open = run.unfinished() > 0;
        if (is_open && !options.stop_early) || self.is_confirming(run).await? {
            return Ok(None);
        }
        let baseline = match self
            .store
            .run(run.row.baseline_id.unwrap_or_default())
            .await
        {
            Err(Error::NoRun(_)) if is_open => return Ok(None),
            Err(Error::NoRun(_)) => return self.without_baseline(run, &options).await.map(Some),
            baseline => baseline?,
        };
        let pair = Match::of_runs(&baseline, run, &agent_pairs(&options.agent_pairs)?);
        if progress.untried.is_none() {
            progress.untried = self
                .untried_gate(&pair, &options, &mut progress.watches)
                .await?;
        }
        let Some((mut gate, mut details)) = progress.untried.clone() else {
            return Ok(None);
        };
        if !self
            .add_fresh_trials(&pair, &mut gate, &mut details)
            .await?
        {
            return Ok(None);
        }
        let batch = self.batch_of(&run.row, options.batch).await?;
        gate.pool = batch.pool;
        let wave = gate.next_wave();
        let is_settled = self
            .join_pool(&run.row, &gate, &batch, wave.is_some())
            .await?;
        if let Some(wave) = wave {
            return self
                .start_wave(&pair, &options, &gate, &wave)
                .await
                .map(|()| None);
        }
        if !is_settled {
            return Ok(None);
        }
        let is_uncompared = pair.is_ambiguous()
            || gate
                .agents
                .iter()
                .any(|agent| agent.pairing.leaves_too_many_unpaired());
        details.may_hide_regression =
            !gate.unsettled_suspects().is_empty() || (is_uncompared && !all_passed(run));
        let mut report = self.report(&pair, &gate, true).await?;
        let compared = Verdict::named(&report.verdict).unwrap_or(Verdict::Incomplete);
        report.verdict = compared.max(verdict_by_itself(run)).name().to_owned();
        let slides = slides(&pair, &gate, details.older_run).join(" ");
        report.reason = format!("{slides} {}", report.reason).trim().to_owned();
        Ok(Some(Comparison {
            gate: Some(details),
            ..report
        }))
    }

    /// `None` while the run has jobs left and has not clearly regressed.
    async fn untried_gate(
        &self,
        pair: &Match<'_>,
        options: &GateOptions,
        watches: &mut Vec<Watch>,
    ) -> Result<Option<(Gate, GateReport)>> {
        let rules = rules(options, pair.after);
        let is_open = pair.after.unfinished() > 0;
        // Also at the end, so that the verdict does not depend on how quickly the last jobs came.
        let stopped = if options.stop_early {
            self.regressed_so_far(pair, rules, watches).await?
        } else {
            Vec::new()
        };
        if is_open && stopped.is_empty() {
            return Ok(None);
        }
        let mut evidence = self.evidence(pair).await?;
        stopped
            .iter()
            .for_each(|&agent| evidence[agent].stopped_early = true);
        self.add_lapsed_cases(pair, &options.baseline, &mut evidence)
            .await?;
        let older = if is_open {
            None
        } else {
            self.older_run(pair.before, &options.baseline).await?
        };
        if let Some(older) = &older {
            self.add_older_run(older, pair, &mut evidence).await?;
        }
        let mut gate = Gate::new(rules, evidence);
        let details = GateReport {
            stopped_early: is_open,
            margin: rules.margin,
            confirmation_cap: rules.confirmation_jobs,
            older_run: older.map(|older| older.row.id),
            earlier_runs: self.add_earlier_trials(pair, options, &mut gate).await?,
            ..GateReport::default()
        };
        Ok(Some((gate, details)))
    }

    async fn add_older_run(
        &self,
        older: &StoredRun,
        pair: &Match<'_>,
        evidence: &mut [Evidence],
    ) -> Result<()> {
        let since_older = Match::of_runs(older, pair.after, &[]);
        for (agents, found) in since_older
            .agents
            .iter()
            .zip(self.evidence(&since_older).await?)
        {
            let place = pair
                .agents
                .iter()
                .position(|own| own.after.agent_index == agents.after.agent_index);
            place.inspect(|&place| evidence[place].since_older_run = Some(found.pairing.pairs));
        }
        Ok(())
    }

    /// A run whose every job passed cannot have regressed, as long as the baseline's name is no mistake.
    async fn without_baseline(&self, run: &StoredRun, options: &GateOptions) -> Result<Comparison> {
        let missing = match run.row.baseline_id {
            Some(id) => format!("The baseline, run {id}, was deleted."),
            None => baseline::none_yet(&options.baseline),
        };
        Ok(
            match all_passed(run) && self.store.is_reference(&options.baseline).await? {
                true => uncompared(
                    run,
                    Verdict::Passed,
                    format!("{missing} Every job passed, so nothing can have regressed."),
                ),
                false => uncompared(run, Verdict::Inconclusive, missing),
            },
        )
    }
}

/// A sentence for each agent whose drop shows only against the older run.
fn slides(pair: &Match, gate: &Gate, older_run: Option<u64>) -> Vec<String> {
    let sentence = |place: usize| {
        let pairs = gate.agents[place].since_older_run.as_ref()?;
        let (before, after) = (
            pairs.rate_before()?.value,
            pairs.reversed().rate_before()?.value,
        );
        Some(format!(
            "{} has slid from {:.1}% to {:.1}% since run {}, too slowly to show from one run to the next.",
            pair.agents[place].after.agent,
            before * 100.0,
            after * 100.0,
            older_run?
        ))
    };
    (0..pair.agents.len())
        .filter(|&place| gate.has_slid(place) && !gate.has_dropped(place))
        .filter_map(sentence)
        .collect()
}

fn uncompared(run: &StoredRun, verdict: Verdict, reason: String) -> Comparison {
    let verdict = verdict.max(verdict_by_itself(run)).name().to_owned();
    Comparison {
        run_id: run.row.id,
        verdict,
        reason,
        ..Comparison::default()
    }
}
