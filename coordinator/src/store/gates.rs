//! Baselines, and what gates have decided.

use evalfarm_proto::Comparison;
use evalfarm_stats::gate::StuckCounts;
use evalfarm_stats::tally::Verdict;
use serde::{Deserialize, Serialize};

use super::table::{Table, rows};
use super::{RunRow, RunState, Store, StoredRun};
use crate::{Result, now_ms};

#[derive(Debug, Serialize, Deserialize)]
pub struct BaselineRow {
    pub suite: String,
    pub name: String,
    pub reference: String,
    pub run_id: u64,
    pub accepted_by: String,
    pub accepted_at_ms: i64,
}

impl Table for BaselineRow {
    const NAME: &str = "baselines";
    const COLUMNS: &str = "suite name reference run_id accepted_by accepted_at_ms";
    const KEY: &str = "suite, name, reference";
}

/// What one gated run tells the others of its batch.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct PoolEntry {
    pub counts: StuckCounts,
    /// It will run no more fresh trials.
    pub is_final: bool,
}

impl Store {
    pub(crate) async fn accept_baseline(&self, row: &BaselineRow) -> Result<()> {
        self.upsert::<BaselineRow>(&[row])?
            .execute(&self.pool)
            .await?;
        self.forget_history_verdicts(row.run_id).await
    }

    /// For the eval's runs from this one on, which may now have another last good run.
    async fn forget_history_verdicts(&self, from_run: u64) -> Result<()> {
        let sql = "UPDATE runs SET history_verdict = NULL WHERE id >= $1 \
                   AND (suite, name) = (SELECT suite, name FROM runs WHERE id = $1)";
        sqlx::query(sql)
            .bind(from_run as i64)
            .execute(&self.pool)
            .await?;
        Ok(())
    }

    pub(crate) async fn set_history_verdict(&self, run: &RunRow) -> Result<()> {
        let sql = "UPDATE runs SET history_verdict = $3, history_run_id = $4 WHERE id = $1 AND round = $2";
        let update = sqlx::query(sql)
            .bind(run.id as i64)
            .bind(i64::from(run.round));
        let update = update
            .bind(run.history_verdict.clone())
            .bind(run.history_run_id.map(|id| id as i64));
        update.execute(&self.pool).await?;
        Ok(())
    }

    /// The completed, full runs of the same eval and branch before this one, newest first.
    pub(crate) async fn runs_before(&self, run: &RunRow, most: u32) -> Result<Vec<StoredRun>> {
        let rest = "WHERE suite = $1 AND name = $2 AND git_branch = $3 AND id < $4 \
                    AND kind = 'full' AND state = 'completed' ORDER BY id DESC LIMIT $5";
        let select = self
            .select_with::<RunRow>("id", rest)
            .bind(run.suite.clone())
            .bind(run.name.clone());
        let select = select
            .bind(run.git_branch.clone())
            .bind(run.id as i64)
            .bind(i64::from(most));
        self.completed(rows(select, &self.pool).await?).await
    }

    /// Whether any run of any eval has this tag or branch, or was accepted under it.
    pub(crate) async fn is_reference(&self, reference: &str) -> Result<bool> {
        let sql = "SELECT 1 WHERE EXISTS (SELECT 1 FROM runs WHERE git_branch = $1) \
                   OR EXISTS (SELECT 1 FROM run_tags WHERE tag = $1) OR EXISTS (SELECT 1 FROM baselines WHERE reference = $1)";
        Ok(sqlx::query(sql)
            .bind(reference.to_owned())
            .fetch_optional(&self.pool)
            .await?
            .is_some())
    }

    pub(crate) async fn batch(&self, key: &str) -> Result<Vec<RunRow>> {
        let rest = "WHERE batch_key = $1 AND batch_key <> '' AND state <> 'deleting'";
        rows(
            self.select_with::<RunRow>("id", rest).bind(key.to_owned()),
            &self.pool,
        )
        .await
    }

    pub(crate) async fn set_pool_entry(&self, run: &RunRow, entry: PoolEntry) -> Result<()> {
        let update = sqlx::query("UPDATE runs SET pool_entry = $3 WHERE id = $1 AND round = $2");
        let update = update
            .bind(run.id as i64)
            .bind(i64::from(run.round))
            .bind(serde_json::to_string(&entry)?);
        update.execute(&self.pool).await?;
        Ok(())
    }

    /// False when there was nothing to clear. An empty reference matches all.
    pub(crate) async fn clear_baseline(&self, run: u64, reference: &str) -> Result<bool> {
        let delete =
            sqlx::query("DELETE FROM baselines WHERE run_id = $1 AND ($2 = '' OR reference = $2)");
        let cleared = delete
            .bind(run as i64)
            .bind(reference.to_owned())
            .execute(&self.pool)
            .await?
            .rows_affected();
        self.forget_history_verdicts(run).await?;
        Ok(cleared > 0)
    }

    pub(crate) async fn baselines(&self) -> Result<Vec<BaselineRow>> {
        rows(
            self.select::<BaselineRow>("ORDER BY suite, name, reference"),
            &self.pool,
        )
        .await
    }

    /// The config's full runs with a tag or branch, newest first. Those that a gate stopped are among them.
    pub(crate) async fn lineage(
        &self,
        config: &RunRow,
        reference: &str,
        before: u64,
        most: u32,
    ) -> Result<Vec<StoredRun>> {
        let rest = "WHERE suite = $1 AND name = $2 AND kind = 'full' AND id < $4 \
                    AND (state = 'completed' OR (state = 'cancelled' AND gate_verdict = 'regression')) \
                    AND (git_branch = $3 OR EXISTS (SELECT 1 FROM run_tags WHERE run_id = id AND tag = $3)) \
                    ORDER BY id DESC LIMIT $5";
        let select = self
            .select_with::<RunRow>("id", rest)
            .bind(config.suite.clone())
            .bind(config.name.clone());
        let select = select
            .bind(reference.to_owned())
            .bind(before as i64)
            .bind(i64::from(most));
        self.completed(rows(select, &self.pool).await?).await
    }

    pub(crate) async fn confirmation_runs(&self, parent: u64) -> Result<Vec<RunRow>> {
        let rest = "WHERE parent_id = $1 AND kind = 'confirmation' ORDER BY id";
        rows(
            self.select_with::<RunRow>("id", rest).bind(parent as i64),
            &self.pool,
        )
        .await
    }

    /// Ends the run with its gate's verdict, unless it was stopped or resumed meanwhile.
    pub(crate) async fn close_gate(
        &self,
        run: &RunRow,
        verdict: Verdict,
        report: &Comparison,
    ) -> Result<()> {
        let mut transaction = self.begin().await?;
        let locked = self.lock_run(&mut transaction, run.id).await?;
        let Some(locked) =
            locked.filter(|now| now.row.round == run.round && now.row.state == RunState::Running)
        else {
            return Ok(());
        };
        let (state, reason) = if locked.unfinished() == 0 {
            ("completed", "")
        } else {
            ("cancelled", "it had clearly regressed")
        };
        sqlx::query("UPDATE runs SET state = $2, ended_at_ms = $3, gate_verdict = $4, gate_report = $5, reason = $6 WHERE id = $1")
            .bind(run.id as i64)
            .bind(state)
            .bind(now_ms())
            .bind(verdict.name())
            .bind(serde_json::to_string(report)?)
            .bind(reason)
            .execute(&mut *transaction)
            .await?;
        Ok(transaction.commit().await?)
    }

    pub(crate) async fn gate_report(&self, run: u64) -> Result<Option<Comparison>> {
        let select =
            sqlx::query("SELECT gate_report FROM runs WHERE id = $1 AND gate_report IS NOT NULL");
        Ok(rows(select.bind(run as i64), &self.pool).await?.pop())
    }
}
