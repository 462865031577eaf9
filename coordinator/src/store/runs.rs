//! Runs and their states.

use std::collections::HashMap;

use evalfarm_proto::Preflight;
use evalfarm_queue::RunRound;
use sqlx::AnyConnection;

use super::run_rows::{AgentRow, RunRow, StoredRun, TagRow};
use super::table::{numbers, rows, statement};
use super::{Dialect, Store, number_list};
use crate::{Error, Result, now_ms};

impl Store {
    /// Gives the new run's id, or `None` when its idempotency key is taken.
    pub(crate) async fn insert_run(&self, run: &StoredRun) -> Result<Option<u64>> {
        let mut transaction = self.begin().await?;
        let insert = self.insert::<RunRow>(
            &[&run.row],
            "ON CONFLICT (idempotency_key) DO NOTHING RETURNING id",
        )?;
        let Some(run_id) = numbers(insert, &mut *transaction).await?.pop() else {
            return Ok(None);
        };
        let agents: Vec<_> = run
            .agents
            .iter()
            .map(|agent| AgentRow {
                run_id,
                ..agent.clone()
            })
            .collect();
        self.insert::<AgentRow>(&agents, "")?
            .execute(&mut *transaction)
            .await?;
        let tags: Vec<_> = run
            .tags
            .iter()
            .map(|tag| TagRow {
                run_id,
                tag: tag.clone(),
            })
            .collect();
        self.insert::<TagRow>(&tags, "ON CONFLICT DO NOTHING")?
            .execute(&mut *transaction)
            .await?;
        transaction.commit().await?;
        Ok(Some(run_id))
    }

    pub(crate) async fn run_with_key(&self, key: &str) -> Result<Option<RunRow>> {
        let select = self
            .select_with::<RunRow>("id", "WHERE idempotency_key = $1")
            .bind(key.to_owned());
        Ok(rows(select, &self.pool).await?.pop())
    }

    pub(crate) async fn run_row(&self, id: u64) -> Result<RunRow> {
        let select = self
            .select_with::<RunRow>("id", "WHERE id = $1 AND state <> 'deleting'")
            .bind(id as i64);
        rows(select, &self.pool)
            .await?
            .pop()
            .ok_or(Error::NoRun(id))
    }

    pub(crate) async fn run(&self, id: u64) -> Result<StoredRun> {
        self.completed(vec![self.run_row(id).await?])
            .await?
            .pop()
            .ok_or(Error::NoRun(id))
    }

    pub(crate) async fn running_runs(&self) -> Result<Vec<RunRow>> {
        rows(
            self.select_with::<RunRow>("id", "WHERE state = 'running' ORDER BY id"),
            &self.pool,
        )
        .await
    }

    pub(crate) async fn ended_run_in(&self, folder: &str) -> Result<Option<u64>> {
        let select = sqlx::query("SELECT id FROM runs WHERE folder = $1 AND state <> 'running'");
        Ok(numbers(select.bind(folder.to_owned()), &self.pool)
            .await?
            .pop())
    }

    /// Adds each run's agents and tags.
    pub(crate) async fn completed(&self, runs: Vec<RunRow>) -> Result<Vec<StoredRun>> {
        let places: HashMap<u64, usize> = runs
            .iter()
            .enumerate()
            .map(|(place, run)| (run.id, place))
            .collect();
        let of_these = format!("WHERE run_id IN ({})", number_list(places.keys().copied()));
        let mut runs: Vec<_> = runs
            .into_iter()
            .map(|row| StoredRun {
                row,
                agents: Vec::new(),
                tags: Vec::new(),
            })
            .collect();
        let agents = self.select::<AgentRow>(&format!("{of_these} ORDER BY agent_index"));
        for agent in rows::<AgentRow>(agents, &self.pool).await? {
            runs[places[&agent.run_id]].agents.push(agent);
        }
        for row in rows::<TagRow>(
            self.select::<TagRow>(&format!("{of_these} ORDER BY tag")),
            &self.pool,
        )
        .await?
        {
            runs[places[&row.run_id]].tags.push(row.tag);
        }
        Ok(runs)
    }

    /// Every change to a run's state or counts begins here, so they happen one at a time. Tags are left out.
    pub(super) async fn lock_run(
        &self,
        transaction: &mut AnyConnection,
        id: u64,
    ) -> Result<Option<StoredRun>> {
        let lock = if self.dialect == Dialect::Postgres {
            "FOR NO KEY UPDATE"
        } else {
            ""
        };
        let select = self.select_with::<RunRow>(
            "id",
            &format!("WHERE id = $1 AND state <> 'deleting' {lock}"),
        );
        let Some(row) = rows(select.bind(id as i64), &mut *transaction).await?.pop() else {
            return Ok(None);
        };
        let agents = self
            .select::<AgentRow>("WHERE run_id = $1 ORDER BY agent_index")
            .bind(id as i64);
        Ok(Some(StoredRun {
            row,
            agents: rows(agents, transaction).await?,
            tags: Vec::new(),
        }))
    }

    /// False when that round has already ended.
    pub(crate) async fn end_round(
        &self,
        run: &RunRow,
        state: &'static str,
        reason: &str,
    ) -> Result<bool> {
        let sql = "UPDATE runs SET state = $3, reason = $4, ended_at_ms = $5 WHERE id = $1 AND round = $2 AND state = 'running'";
        let update = sqlx::query(sql)
            .bind(run.id as i64)
            .bind(i64::from(run.round))
            .bind(state)
            .bind(reason.to_owned());
        Ok(update
            .bind(now_ms())
            .execute(&self.pool)
            .await?
            .rows_affected()
            == 1)
    }

    pub(crate) async fn set_waiting(&self, run: &RunRow, reason: &str) -> Result<()> {
        let update = sqlx::query("UPDATE runs SET reason = $2 WHERE id = $1 AND state = 'running'");
        update
            .bind(run.id as i64)
            .bind(reason.to_owned())
            .execute(&self.pool)
            .await?;
        Ok(())
    }

    pub(crate) async fn set_preflight(&self, run: &RunRow, preflight: &Preflight) -> Result<()> {
        let update = sqlx::query("UPDATE runs SET preflight = $3 WHERE id = $1 AND round = $2");
        let update = update
            .bind(run.id as i64)
            .bind(i64::from(run.round))
            .bind(serde_json::to_string(preflight)?);
        update.execute(&self.pool).await?;
        Ok(())
    }

    pub(crate) async fn unannounced_ends(&self, since_ms: i64) -> Result<Vec<RunRow>> {
        let rest = "WHERE ended_at_ms > $1 AND unannounced_round <= round AND state <> 'deleting' \
                    AND kind <> 'confirmation' ORDER BY ended_at_ms";
        rows(
            self.select_with::<RunRow>("id", rest).bind(since_ms),
            &self.pool,
        )
        .await
    }

    pub(crate) async fn announced(&self, run: &RunRow) -> Result<()> {
        let update = sqlx::query(
            "UPDATE runs SET unannounced_round = $2 + 1 WHERE id = $1 AND ended_at_ms = $3",
        );
        update
            .bind(run.id as i64)
            .bind(i64::from(run.round))
            .bind(run.ended_at_ms)
            .execute(&self.pool)
            .await?;
        Ok(())
    }

    /// The newest run that ran the agent's model in one go, of the same eval if possible, and that agent's index in it.
    pub(crate) async fn likest_run(
        &self,
        run: &RunRow,
        agent: &AgentRow,
    ) -> Result<Option<(StoredRun, usize)>> {
        let sql = "SELECT id, agent_index FROM runs JOIN run_agents ON run_id = id \
                   WHERE state = 'completed' AND kind <> 'regrade' AND round = 0 \
                   AND passed + failed > errored AND provider = $1 AND model = $2 \
                   ORDER BY (name = $3 AND suite = $4) DESC, id DESC LIMIT 1";
        let texts = [&agent.provider, &agent.model, &run.name, &run.suite];
        let select = texts
            .into_iter()
            .fold(sqlx::query_as::<_, (i64, i64)>(sql), |select, text| {
                select.bind(text.clone())
            });
        let Some((id, index)) = select.fetch_optional(&self.pool).await? else {
            return Ok(None);
        };
        Ok(Some((self.run(id as u64).await?, index as usize)))
    }

    /// Begins the round after `run`'s, unless another caller already has, or no job is left to run.
    pub(crate) async fn resume_run(&self, run: &RunRow, retry_errored: bool) -> Result<()> {
        let mut transaction = self.begin().await?;
        let id = run.id as i64;
        let locked = self
            .lock_run(&mut transaction, run.id)
            .await?
            .ok_or(Error::NoRun(run.id))?;
        let errored: u64 = locked.agents.iter().map(|agent| agent.tally.errored).sum();
        let has_work =
            locked.unfinished() > 0 || (retry_errored && errored > 0) || locked.row.has_open_gate();
        if locked.row.round != run.round || !has_work {
            return Ok(());
        }
        if retry_errored {
            self.forget_errors(&mut transaction, run.id).await?;
            let reopen = "UPDATE results SET outcome = 'cancelled' \
                          WHERE run_id = $1 AND outcome <> 'passed' AND outcome = 'errored'";
            sqlx::query(reopen)
                .bind(id)
                .execute(&mut *transaction)
                .await?;
            sqlx::query(
                "UPDATE run_agents SET errored = 0, must_pass_errored = 0 WHERE run_id = $1",
            )
            .bind(id)
            .execute(&mut *transaction)
            .await?;
        }
        sqlx::query("UPDATE run_agents SET fed = 0 WHERE run_id = $1")
            .bind(id)
            .execute(&mut *transaction)
            .await?;
        let sql = "UPDATE runs SET state = 'running', reason = '', ended_at_ms = NULL, round = round + 1, options = $2, \
                   round_began_at_ms = $3, gate_verdict = '', gate_report = NULL, indexed_to = 0, \
                   preflight = 'null', pool_entry = 'null', history_verdict = NULL, \
                   revision = revision + 1 WHERE id = $1";
        sqlx::query(sql)
            .bind(id)
            .bind(serde_json::to_string(&run.options)?)
            .bind(now_ms())
            .execute(&mut *transaction)
            .await?;
        Ok(transaction.commit().await?)
    }

    pub(crate) async fn fed(&self, run: u64) -> Result<Vec<u64>> {
        let select =
            sqlx::query("SELECT fed FROM run_agents WHERE run_id = $1 ORDER BY agent_index");
        numbers(select.bind(run as i64), &self.pool).await
    }

    /// Claims a stretch of jobs before they are sent. False when the run, its cursor or the leader has changed.
    pub(crate) async fn advance_fed(
        &self,
        of: &RunRound,
        agent: usize,
        from: u64,
        to: u64,
        term: u64,
    ) -> Result<bool> {
        let sql = "UPDATE run_agents SET fed = $1 WHERE run_id = $2 AND agent_index = $3 AND fed = $4 \
                   AND EXISTS (SELECT 1 FROM runs WHERE id = $2 AND round = $5 AND state = 'running') \
                   AND EXISTS (SELECT 1 FROM leader WHERE term = $6)";
        let values = [to, of.run, agent as u64, from, of.round.into(), term];
        let update = values
            .into_iter()
            .fold(sqlx::query(sql), |update, value| update.bind(value as i64));
        Ok(update.execute(&self.pool).await?.rows_affected() == 1)
    }

    /// Runs that ended before the time, apart from accepted baselines, and those whose deletion was cut short.
    pub(crate) async fn runs_to_prune(&self, before_ms: i64) -> Result<Vec<u64>> {
        let select = sqlx::query(
            "SELECT id FROM runs WHERE state = 'deleting' \
             OR (ended_at_ms < $1 AND kind <> 'confirmation' AND id NOT IN (SELECT run_id FROM baselines)) ORDER BY id",
        );
        numbers(select.bind(before_ms), &self.pool).await
    }

    /// Hides a run that is not running, and gives its folder.
    pub(crate) async fn begin_deleting(&self, id: u64) -> Result<Option<String>> {
        let sql = "UPDATE runs SET state = 'deleting', idempotency_key = NULL \
                   WHERE id = $1 AND state <> 'running' RETURNING folder";
        Ok(sqlx::query_scalar(sql)
            .bind(id as i64)
            .fetch_all(&self.pool)
            .await?
            .pop())
    }

    pub(crate) async fn finish_deleting(&self, id: u64) -> Result<()> {
        self.unindex(&mut *self.pool.acquire().await?, id).await?;
        for table in [
            "results WHERE run_id",
            "run_cases WHERE run_id",
            "run_counts WHERE run_id",
            "runs WHERE id",
        ] {
            statement(format!("DELETE FROM {table} = $1"))
                .bind(id as i64)
                .execute(&self.pool)
                .await?;
        }
        Ok(())
    }
}
