//! How a run without a gate stands against the last good run of its eval. A regression stays one until the eval
//! recovers or someone accepts it, because later runs are held against that same good run.

use std::collections::HashSet;

use evalfarm_stats::gate::{Evidence, Gate, Rules};
use evalfarm_stats::tally::Verdict;

use super::{AgentPair, Match};
use crate::analysis::gate::made_same_choices;
use crate::store::{RunKind, StoredRun};
use crate::{Coordinator, Error, Result};

/// Verdicts are stored, so this is reached only where so many runs in a row were never looked at.
const MAX_RUNS_BACK: u32 = 100;

/// Whether its cases pass at most half as often as they did.
fn has_collapsed(Evidence { pairing, .. }: &Evidence) -> bool {
    let rates = pairing
        .pairs
        .rate_before()
        .zip(pairing.pairs.reversed().rate_before());
    rates.is_some_and(|(before, after)| before.value > 0.0 && after.value <= before.value / 2.0)
}

/// Whether the agents' totals alone show that nothing has dropped.
fn has_plainly_held(pair: &Match) -> bool {
    let has_same_cases = pair.before.row.config_hash == pair.after.row.config_hash;
    pair.agents.iter().all(|agents| {
        let (before, after) = (&agents.before.tally, &agents.after.tally);
        after.errored == 0
            && (after.failed == 0 || (has_same_cases && after.pass_rate() >= before.pass_rate()))
    })
}

/// Whether an agent that was below the good run has come no way back since.
fn is_as_bad(good: &StoredRun, regressed: &StoredRun, run: &StoredRun) -> bool {
    let rate = |run: &StoredRun, agent: &str| {
        run.agents
            .iter()
            .find(|own| own.agent == agent)?
            .tally
            .pass_rate()
    };
    Match::of_runs(good, run, &[])
        .agents
        .iter()
        .any(|AgentPair { before, after }| {
            let now = after.tally.pass_rate();
            now < before.tally.pass_rate() && now.is_some() && now <= rate(regressed, &after.agent)
        })
}

/// What an earlier run means for those after it.
enum Role {
    Good,
    /// It is or may be worse than this run, which is still the last good one.
    WorseThan(Option<u64>),
    NotJudgedYet,
}

/// What the next run is held against.
#[derive(Default)]
struct Record {
    last_good: Option<StoredRun>,
    /// The newest run, if it was not good.
    regressed: Option<StoredRun>,
}

fn verdict_against_last_good(run: &StoredRun) -> Option<Verdict> {
    run.row
        .gate_verdict()
        .or_else(|| Verdict::named(run.row.history_verdict.as_deref()?))
}

impl Coordinator {
    /// A run that may have broken something would hide that from all runs after it, and so is no baseline.
    pub(crate) async fn is_good(&self, run: &mut StoredRun) -> Result<bool> {
        let accepted = self.accepted_runs().await?;
        self.judge_by_history(run, &accepted).await?;
        Ok(run.is_complete() && matches!(self.role(run, &accepted).await?, Role::Good))
    }

    async fn role(&self, run: &StoredRun, accepted: &HashSet<u64>) -> Result<Role> {
        let row = &run.row;
        let may_have_regressed = match row.gate_verdict() {
            _ if accepted.contains(&row.id) => return Ok(Role::Good),
            None => {
                return Ok(match row.history_verdict.as_deref() {
                    _ if row.options.gate.is_some() => Role::Good,
                    Some("") => Role::Good,
                    Some(_) => Role::WorseThan(row.history_run_id),
                    None => Role::NotJudgedYet,
                });
            }
            Some(Verdict::Passed | Verdict::NoRegression) => false,
            Some(Verdict::Regression | Verdict::Incomplete) => true,
            Some(Verdict::Inconclusive | Verdict::Failed) => {
                let details = self
                    .store
                    .gate_report(row.id)
                    .await?
                    .and_then(|report| report.gate);
                details.is_some_and(|details| details.may_hide_regression)
            }
        };
        Ok(if may_have_regressed {
            Role::WorseThan(row.baseline_id)
        } else {
            Role::Good
        })
    }

    /// Fills in and stores the run's `history_verdict`, if it should have one and has none yet.
    pub(crate) async fn judge_by_history(
        &self,
        run: &mut StoredRun,
        accepted: &HashSet<u64>,
    ) -> Result<()> {
        let should_have_one =
            run.row.kind == RunKind::Full && run.is_complete() && run.row.options.gate.is_none();
        if !should_have_one || !matches!(self.role(run, accepted).await?, Role::NotJudgedYet) {
            return Ok(());
        }
        let mut record = Record::default();
        let mut not_judged = Vec::new();
        // The run before usually has its verdict, so that one is read alone first.
        for most in [1, MAX_RUNS_BACK] {
            let earlier = self.store.runs_before(&run.row, most).await?;
            let is_all = earlier.len() < most as usize;
            (record, not_judged) = self.record_of(earlier, run, accepted).await?;
            if record.last_good.is_some() || is_all {
                break;
            }
        }
        for mut earlier in not_judged.into_iter().rev() {
            match self.judge_against(&record, &mut earlier).await? {
                true => {
                    record = Record {
                        last_good: Some(earlier),
                        regressed: None,
                    }
                }
                false => record.regressed = Some(earlier),
            }
        }
        self.judge_against(&record, run).await.map(drop)
    }

    /// `earlier` is newest first. Also gives the runs that have no verdict yet, which the record leaves out.
    async fn record_of(
        &self,
        earlier: Vec<StoredRun>,
        run: &StoredRun,
        accepted: &HashSet<u64>,
    ) -> Result<(Record, Vec<StoredRun>)> {
        let is_alike = |earlier: &StoredRun| {
            earlier.is_complete()
                && made_same_choices(earlier, run)
                && made_same_choices(run, earlier)
                && earlier.row.options.pull_request == run.row.options.pull_request
        };
        let mut not_judged = Vec::new();
        for earlier in earlier.into_iter().filter(is_alike) {
            let good = match self.role(&earlier, accepted).await? {
                Role::NotJudgedYet => {
                    not_judged.push(earlier);
                    continue;
                }
                Role::Good => None,
                Role::WorseThan(id) => match self.store.run(id.unwrap_or_default()).await {
                    Err(Error::NoRun(_)) => None,
                    good => Some(good?),
                },
            };
            let record = match good {
                Some(good) => Record {
                    last_good: Some(good),
                    regressed: Some(earlier),
                },
                None => Record {
                    last_good: Some(earlier),
                    regressed: None,
                },
            };
            return Ok((record, not_judged));
        }
        Ok((Record::default(), not_judged))
    }

    /// True when the run has held up, and so is the last good one now.
    async fn judge_against(&self, record: &Record, run: &mut StoredRun) -> Result<bool> {
        let good = record.last_good.as_ref();
        let mut verdict = None;
        if let Some(pair) = good
            .map(|good| Match::of_runs(good, run, &[]))
            .filter(|pair| !has_plainly_held(pair))
        {
            let gate = Gate::new(Rules::without_trials(), self.evidence(&pair).await?);
            verdict = match gate.verdict() {
                Verdict::Regression => Some(Verdict::Regression),
                Verdict::Inconclusive if gate.agents.iter().any(has_collapsed) => {
                    Some(Verdict::Inconclusive)
                }
                _ => None,
            };
            // What fresh trials have proven of one case, a run without them cannot show again.
            if let Some(regressed) = record
                .regressed
                .as_ref()
                .filter(|regressed| is_as_bad(pair.before, regressed, run))
            {
                let is_proven = verdict_against_last_good(regressed) == Some(Verdict::Regression);
                verdict = verdict.max(Some(if is_proven {
                    Verdict::Regression
                } else {
                    Verdict::Inconclusive
                }));
            }
        }
        run.row.history_verdict = Some(verdict.map_or("", Verdict::name).to_owned());
        run.row.history_run_id = good.map(|good| good.row.id);
        self.store.set_history_verdict(&run.row).await?;
        Ok(verdict.is_none())
    }
}
