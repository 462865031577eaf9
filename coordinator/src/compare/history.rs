//! How a run without a gate stands against the last good run of its eval. A regression stays one until the eval
//! recovers or someone accepts it, because later runs are held against that same good run.

use std::collections::HashSet;

use evalfarm_core::gate::{Evidence, Gate, Rules};
use evalfarm_core::tally::Verdict;

use super::Match;
use crate::gate::made_same_choices;
use crate::store::{RunKind, StoredRun};
use crate::{Coordinator, Error, Result};

/// Verdicts are stored, so this is reached only where so many runs in a row were never looked at.
const MAX_RUNS_BACK: u32 = 100;

/// Whether its cases pass at most half as often as they did.
fn has_collapsed(Evidence { pairing, .. }: &Evidence) -> bool {
    let rates = pairing.pairs.rate_before().zip(pairing.pairs.reversed().rate_before());
    rates.is_some_and(|(before, after)| before.value > 0.0 && after.value <= before.value / 2.0)
}

/// Whether the agents' totals alone show that nothing has dropped.
fn has_plainly_held(pair: &Match) -> bool {
    let has_same_cases = pair.before.row.config_hash == pair.after.row.config_hash;
    pair.agents.iter().all(|agents| {
        let (before, after) = (&agents.before.tally, &agents.after.tally);
        after.errored == 0 && (after.failed == 0 || (has_same_cases && after.pass_rate() >= before.pass_rate()))
    })
}

/// What an earlier run means for those after it.
enum Role {
    Good,
    /// It is worse than this run, which is still the last good one.
    WorseThan(Option<u64>),
    NotJudgedYet,
}

fn role(run: &StoredRun, accepted: &HashSet<u64>) -> Role {
    let row = &run.row;
    match row.history_verdict.as_deref() {
        _ if accepted.contains(&row.id) => Role::Good,
        _ if row.gate_verdict() == Some(Verdict::Regression) => Role::WorseThan(row.baseline_id),
        _ if row.options.gate.is_some() => Role::Good,
        Some("") => Role::Good,
        Some(_) => Role::WorseThan(row.history_run_id),
        None => Role::NotJudgedYet,
    }
}

impl Coordinator {
    /// Fills in and stores the run's `history_verdict`, if it should have one and has none yet.
    pub(crate) async fn judge_by_history(&self, run: &mut StoredRun, accepted: &HashSet<u64>) -> Result<()> {
        if run.row.kind != RunKind::Full || !run.is_complete() || !matches!(role(run, accepted), Role::NotJudgedYet) {
            return Ok(());
        }
        let mut last_good = None;
        let mut not_judged = Vec::new();
        // The run before usually has its verdict, so that one is read alone first.
        for most in [1, MAX_RUNS_BACK] {
            let earlier = self.store.runs_before(&run.row, most).await?;
            let is_all = earlier.len() < most as usize;
            (last_good, not_judged) = self.last_good_among(earlier, run, accepted).await?;
            if last_good.is_some() || is_all {
                break;
            }
        }
        for mut earlier in not_judged.into_iter().rev() {
            if self.judge_against(last_good.as_ref(), &mut earlier).await? {
                last_good = Some(earlier);
            }
        }
        self.judge_against(last_good.as_ref(), run).await.map(drop)
    }

    /// `earlier` is newest first. Also gives the runs after the good one that have no verdict yet.
    async fn last_good_among(
        &self,
        earlier: Vec<StoredRun>,
        run: &StoredRun,
        accepted: &HashSet<u64>,
    ) -> Result<(Option<StoredRun>, Vec<StoredRun>)> {
        let is_alike = |earlier: &StoredRun| {
            earlier.is_complete()
                && made_same_choices(earlier, run)
                && made_same_choices(run, earlier)
                && earlier.row.options.pull_request == run.row.options.pull_request
        };
        let mut not_judged = Vec::new();
        for earlier in earlier.into_iter().filter(is_alike) {
            match role(&earlier, accepted) {
                Role::NotJudgedYet => not_judged.push(earlier),
                Role::Good => return Ok((Some(earlier), not_judged)),
                Role::WorseThan(id) => {
                    return match self.store.run(id.unwrap_or_default()).await {
                        Err(Error::NoRun(_)) => Ok((Some(earlier), not_judged)),
                        good => Ok((Some(good?), not_judged)),
                    };
                }
            }
        }
        Ok((None, not_judged))
    }

    /// True when the run has held up, and so is the last good one now.
    async fn judge_against(&self, good: Option<&StoredRun>, run: &mut StoredRun) -> Result<bool> {
        let mut verdict = None;
        if let Some(pair) = good.map(|good| Match::of_runs(good, run, &[])).filter(|pair| !has_plainly_held(pair)) {
            let gate = Gate::new(Rules::without_trials(), self.evidence(&pair).await?);
            verdict = match gate.verdict() {
                Verdict::Regression => Some(Verdict::Regression),
                Verdict::Inconclusive if gate.agents.iter().any(has_collapsed) => Some(Verdict::Inconclusive),
                _ => None,
            };
        }
        run.row.history_verdict = Some(verdict.map_or("", Verdict::name).to_owned());
        run.row.history_run_id = good.map(|good| good.row.id);
        self.store.set_history_verdict(&run.row).await?;
        Ok(verdict.is_none())
    }
}
