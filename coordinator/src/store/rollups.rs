//! Totals by case, tool, sequence, value and cause. They change in the transaction that records the results.

use std::collections::BTreeMap;

use evalfarm_stats::Trials;
use evalfarm_stats::causes::Causes;
use evalfarm_stats::rollup::{CaseRow, CountRow, Kind, Rollup};
use futures::TryStreamExt;
use sqlx::{AnyConnection, Row};

use super::table::{Table, parsed, rows, statement};
use super::{RunRow, Store, StoredRun, number_list};
use crate::Result;

const FIRST_ROWS: usize = 200;

impl Table for CaseRow {
    const NAME: &str = "run_cases";
    const COLUMNS: &str = "run_id agent_index case_key case_id first_job checks_hash passed failed errored server_errors";
    const KEY: &str = "run_id, agent_index, case_key";
}

impl Table for CountRow {
    const NAME: &str = "run_counts";
    const COLUMNS: &str = "run_id kind label_key row_key agent_index label detail scenario sequence jobs passed calls \
                           call_errors call_ms example_job";
    const KEY: &str = "run_id, kind, label_key, row_key";
}

fn adding<T: Table>(columns: &str) -> String {
    let sums = columns
        .split(' ')
        .map(|column| format!("{column} = {}.{column} + excluded.{column}", T::NAME));
    format!(
        "ON CONFLICT ({}) DO UPDATE SET {}",
        T::KEY,
        sums.collect::<Vec<_>>().join(", ")
    )
}

impl Store {
    /// Also advances the case counts of `run`'s agents, for the caller to save.
    pub(super) async fn roll_up(
        &self,
        transaction: &mut AnyConnection,
        run: &mut StoredRun,
        rollup: Rollup,
    ) -> Result<()> {
        if rollup.cases.is_empty() {
            return Ok(());
        }
        let rest = adding::<CaseRow>("passed failed errored server_errors")
            + " RETURNING agent_index, case_key, passed, failed";
        let insert = self.insert::<CaseRow>(&Vec::from_iter(rollup.cases.values()), &rest)?;
        for row in insert.fetch_all(&mut *transaction).await? {
            let number = |column| row.try_get::<i64, _>(column);
            let (agent, passed, failed) =
                (number(0)? as usize, number(2)? as u32, number(3)? as u32);
            let (added, after) = (
                rollup.cases[&(agent, number(1)? as u64)].trials(),
                Trials::new(passed, passed + failed),
            );
            let before = Trials::new(after.passed - added.passed, after.scored - added.scored);
            run.agents[agent].tally.case_counts.advance(before, after);
        }
        let rest = adding::<CountRow>("jobs passed calls call_errors call_ms")
            + ", example_job = CASE WHEN excluded.jobs > 0 AND excluded.example_job < run_counts.example_job \
               THEN excluded.example_job ELSE run_counts.example_job END";
        self.insert::<CountRow>(&Vec::from_iter(rollup.counts.values()), &rest)?
            .execute(transaction)
            .await?;
        Ok(())
    }

    /// For a run whose errored jobs are open again.
    pub(super) async fn forget_errors(
        &self,
        transaction: &mut AnyConnection,
        run: u64,
    ) -> Result<()> {
        for sql in [
            "UPDATE run_cases SET errored = 0, server_errors = 0 WHERE run_id = $1 AND errored > 0",
            "DELETE FROM run_counts WHERE run_id = $1 AND kind = 'error'",
        ] {
            sqlx::query(sql)
                .bind(run as i64)
                .execute(&mut *transaction)
                .await?;
        }
        Ok(())
    }

    /// Each agent's `most` commonest of a kind. For values, that many of each name.
    ///
    /// Ranking would sort every row, and a run can have one for each job. So this takes the top of them all, and then
    /// the top of the groups that are still short.
    pub(crate) async fn commonest(
        &self,
        run: u64,
        kind: Kind,
        most: usize,
    ) -> Result<Vec<CountRow>> {
        let (is_by_name, order) = (
            kind == Kind::Value,
            "ORDER BY jobs DESC, example_job, label",
        );
        let (mut groups, mut limit) = (BTreeMap::<(usize, u64), Vec<CountRow>>::new(), FIRST_ROWS);
        loop {
            let full = String::from_iter(
                groups
                    .keys()
                    .map(|(agent, name)| format!(", ({agent}, {name})")),
            );
            let source = format!(
                "(SELECT * FROM run_counts WHERE run_id = $1 AND kind = $2 \
                 AND (agent_index, {}) NOT IN (VALUES (-1, 0){full}) {order} LIMIT {limit}) AS top {order}",
                if is_by_name { "label_key" } else { "0" }
            );
            let select = self
                .select_from(CountRow::COLUMNS, &source)
                .persistent(false);
            let top: Vec<CountRow> =
                rows(select.bind(run as i64).bind(kind.name()), &self.pool).await?;
            let is_all = top.len() < limit;
            for row in top {
                let group = groups
                    .entry((row.agent_index, if is_by_name { row.label_key } else { 0 }))
                    .or_default();
                group.extend(Some(row).filter(|_| group.len() < most));
            }
            if is_all {
                return Ok(groups.into_values().flatten().collect());
            }
            // With room for all of these, at least one fills or a new one turns up.
            limit =
                limit.max(2 * most * groups.extract_if(.., |_, rows| rows.len() < most).count());
        }
    }

    /// By agent.
    pub(crate) async fn distinct_sequences(&self, run: u64) -> Result<Vec<(i64, i64)>> {
        let sql = "SELECT agent_index, count(*) FROM run_counts WHERE run_id = $1 AND kind = 'sequence' GROUP BY 1";
        Ok(sqlx::query_as(sql)
            .bind(run as i64)
            .fetch_all(&self.pool)
            .await?)
    }

    /// Each with its agent and source.
    pub(crate) async fn error_counts(&self, run: u64) -> Result<Vec<(i64, String, i64)>> {
        let sql = "SELECT agent_index, label, CAST(sum(jobs) AS BIGINT) FROM run_counts \
                   WHERE run_id = $1 AND kind = 'error' AND jobs > 0 GROUP BY 1, 2";
        Ok(sqlx::query_as(sql)
            .bind(run as i64)
            .fetch_all(&self.pool)
            .await?)
    }

    pub(crate) async fn flaky_cases(
        &self,
        run: u64,
        agent: usize,
        most: u32,
    ) -> Result<Vec<CaseRow>> {
        let rest = "WHERE run_id = $1 AND agent_index = $2 AND passed > 0 AND failed > 0 \
                    ORDER BY abs(passed - failed), first_job LIMIT $3";
        rows(
            self.select::<CaseRow>(rest)
                .bind(run as i64)
                .bind(agent as i64)
                .bind(i64::from(most)),
            &self.pool,
        )
        .await
    }

    /// Failures are held against the sequences that passed in this run or in its baseline.
    pub(crate) async fn causes(&self, run: &RunRow) -> Result<Causes> {
        let runs = number_list(run.baseline_id.into_iter().chain([run.id]));
        let rest = format!(
            "WHERE run_id IN ({runs}) AND kind = 'sequence' AND passed > 0 ORDER BY passed DESC, row_key LIMIT 2000"
        );
        let mut causes = Causes::against(rows(self.select::<CountRow>(&rest), &self.pool).await?);
        let select = self
            .select::<CountRow>("WHERE run_id = $1 AND kind IN ('failure', 'error') AND jobs > 0");
        let mut found = select.bind(run.id as i64).fetch(&self.pool);
        while let Some(row) = found.try_next().await? {
            causes.add(parsed(&row)?);
        }
        Ok(causes)
    }

    /// The first of the config's runs on this branch since which each has had the cause. `None` if that is `run`.
    pub(crate) async fn cause_began(
        &self,
        run: &RunRow,
        kind: Kind,
        label_key: u64,
    ) -> Result<Option<u64>> {
        let earlier = "FROM runs WHERE suite = $1 AND name = $2 AND git_branch = $3 AND id < $4 \
                       AND kind = 'full' AND state = 'completed'";
        let sql = format!(
            "SELECT min(id) {earlier} AND id > coalesce((SELECT id {earlier} AND (SELECT 1 FROM run_counts \
             WHERE run_id = runs.id AND kind = $5 AND label_key = $6 AND jobs > 0 LIMIT 1) IS NULL ORDER BY id DESC LIMIT 1), 0)"
        );
        let select = statement(sql)
            .bind(run.suite.clone())
            .bind(run.name.clone())
            .bind(run.git_branch.clone());
        let found = select
            .bind(run.id as i64)
            .bind(kind.name())
            .bind(label_key as i64)
            .fetch_one(&self.pool)
            .await?;
        Ok(found.try_get::<Option<i64>, _>(0)?.map(|id| id as u64))
    }
}
