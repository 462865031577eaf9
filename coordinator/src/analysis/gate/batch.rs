//! Pooling the stuck cases of a folder's runs. Each run stores its counts, and one whose verdict hangs on the others'
//! waits for them.

use evalfarm_stats::gate::{Gate, Pool};
use evalfarm_stats::tally::Verdict;

use crate::store::{PoolEntry, RunRow, RunState};
use crate::{Coordinator, Result, now_ms};

/// How long after the newest run of a batch another may still be submitted.
const SUBMITTING_MS: i64 = 60_000;

/// The other runs of a batch.
#[derive(Default)]
pub struct Batch {
    /// A run that is still to give its counts is in it with none.
    pub pool: Pool,
    /// Some have not yet counted the cases that fail in both runs, so a proof could still be undone.
    awaits_jobs: bool,
    /// Some may yet find more stuck cases.
    awaits_trials: bool,
}

impl Coordinator {
    /// `size` is how many runs the batch should have.
    pub(super) async fn batch_of(&self, run: &RunRow, size: u32) -> Result<Batch> {
        let mut batch = Batch::default();
        if run.batch_key.is_empty() {
            return Ok(batch);
        }
        let all = self.store.batch(&run.batch_key).await?;
        let missing = size.saturating_sub(all.len() as u32);
        if missing > 0
            && all
                .iter()
                .any(|other| now_ms() - other.created_at_ms < SUBMITTING_MS)
        {
            batch = Batch {
                pool: Pool {
                    runs: missing,
                    ..Pool::default()
                },
                awaits_jobs: true,
                awaits_trials: true,
            };
        }
        for other in all.iter().filter(|other| other.id != run.id) {
            let is_running = self.is_running(other);
            batch.awaits_jobs |= is_running && other.pool_entry.is_none();
            batch.awaits_trials |=
                is_running && other.pool_entry.is_none_or(|entry| !entry.is_final);
            // One that was cut short before it had counted keeps its part of the budget.
            if is_running || other.pool_entry.is_some() || other.state == RunState::Completed {
                batch.pool.runs += 1;
                batch.pool.counts = batch.pool.counts
                    + other
                        .pool_entry
                        .map(|entry| entry.counts)
                        .unwrap_or_default();
            }
        }
        Ok(batch)
    }

    /// Stores the run's counts for the others. True when nothing that they may still find can change its verdict.
    pub(super) async fn join_pool(
        &self,
        run: &RunRow,
        gate: &Gate,
        batch: &Batch,
        has_trials_left: bool,
    ) -> Result<bool> {
        let counts = gate.stuck_counts();
        let is_provisional = batch.awaits_jobs && gate.stuck_cases_are_proven();
        let entry = PoolEntry {
            counts,
            is_final: !has_trials_left && !is_provisional,
        };
        if !run.batch_key.is_empty() && run.pool_entry != Some(entry) {
            self.store.set_pool_entry(run, entry).await?;
            self.changed();
        }
        let may_yet_be_proven =
            counts.stuck > 0 && batch.awaits_trials && gate.verdict() != Verdict::Regression;
        Ok(entry.is_final && !may_yet_be_proven)
    }
}
