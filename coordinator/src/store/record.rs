//! Recording results: rows, counts and the run's end change together, and each pack counts once.

use std::collections::HashSet;

use evalfarm_model::row::ResultRow;
use evalfarm_queue::Report;
use evalfarm_stats::rollup::Rollup;
use sqlx::{AnyConnection, Connection};

use super::table::{numbers, rows};
use super::{AgentRow, RunState, Store, StoredRun};
use crate::scheduler::recorder::News;
use crate::{Error, Result, now_ms};

/// Whether the database refused the data itself, so that trying again cannot help.
fn refusal(error: &Error) -> Option<String> {
    let Error::Database(sqlx::Error::Database(error)) = error else {
        return None;
    };
    let code = error.code()?;
    // Postgres: data exception, constraint, limit. SQLite: extended codes of TOOBIG, CONSTRAINT and MISMATCH.
    let refused = match code.len() {
        5 => ["22", "23", "54"]
            .iter()
            .any(|class| code.starts_with(class)),
        _ => code
            .parse::<u32>()
            .is_ok_and(|code| (18..=20).contains(&(code & 0xff))),
    };
    refused.then(|| error.message().to_owned())
}

impl Store {
    /// Records reports of one run.
    pub(crate) async fn record(&self, run: u64, reports: &[Report]) -> Result<News> {
        let mut transaction = self.begin().await?;
        let Some(mut stored) = self.lock_run(&mut transaction, run).await? else {
            return Ok(News::default());
        };
        let mut arrived = Vec::new();
        for report in reports
            .iter()
            .filter(|report| *report.folder == stored.row.folder)
        {
            let claim = sqlx::query(
                "INSERT INTO packs (run_id, pack) VALUES ($1, $2) ON CONFLICT DO NOTHING",
            );
            if claim
                .bind(run as i64)
                .bind(report.pack.clone())
                .execute(&mut *transaction)
                .await?
                .rows_affected()
                == 1
            {
                arrived.extend(
                    report
                        .rows
                        .iter()
                        .map(|row| row.clone().arriving_in(stored.row.round)),
                );
            }
        }

        let mut seen = HashSet::new();
        let firsts: Vec<&ResultRow> = arrived.iter().filter(|row| seen.insert(row.job)).collect();
        let mut inserted = self.insert_new(&mut transaction, &firsts).await?;
        let mut news = News {
            run,
            round: stored.row.round,
            ..News::default()
        };
        let mut rollup = Rollup::default();
        for row in arrived {
            let (spend, agent) = (row.spend, stored.numbering().agent(row.job));
            let blocker = row
                .blocker
                .clone()
                .filter(|_| row.round == news.round)
                .map(|blocker| (row.job, blocker, row.actual.clone()));
            let (before, stands) = if inserted.remove(&row.job) {
                (None, row)
            } else {
                self.merge(&mut transaction, row).await?
            };
            stored.agents[agent].tally.count(
                before.as_ref().map(|before| before.outcome),
                &stands,
                spend,
            );
            rollup.count(agent, before.as_ref(), &stands);
            if stands.is_finished() {
                news.finished.push((stands.job, stands.outcome));
            } else {
                news.turned_back.extend(blocker);
            }
        }
        self.roll_up(&mut transaction, &mut stored, rollup).await?;
        self.save_counts(&mut transaction, &stored).await?;
        transaction.commit().await?;
        Ok(news)
    }

    /// The usual case, in one statement. Gives the jobs that had no row yet, or none if any row is refused.
    async fn insert_new(
        &self,
        transaction: &mut AnyConnection,
        new: &[&ResultRow],
    ) -> Result<HashSet<u64>> {
        let mut savepoint = transaction.begin().await?;
        match numbers(
            self.insert::<ResultRow>(new, "ON CONFLICT DO NOTHING RETURNING job")?,
            &mut *savepoint,
        )
        .await
        {
            Ok(jobs) => Ok(savepoint
                .commit()
                .await
                .map(|()| jobs.into_iter().collect())?),
            Err(error) if refusal(&error).is_some() => {
                Ok(savepoint.rollback().await.map(|()| HashSet::new())?)
            }
            Err(error) => Err(error),
        }
    }

    /// Writes one row over any earlier one. Gives that, and the row that stands.
    async fn merge(
        &self,
        transaction: &mut AnyConnection,
        row: ResultRow,
    ) -> Result<(Option<ResultRow>, ResultRow)> {
        let select = self
            .select::<ResultRow>("WHERE run_id = $1 AND job = $2")
            .bind(row.run_id as i64)
            .bind(row.job as i64);
        let earlier: Option<ResultRow> = rows(select, &mut *transaction).await?.pop();
        let over_earlier = |row: ResultRow| {
            earlier
                .as_ref()
                .map(|earlier| earlier.merged_with(&row))
                .unwrap_or(row)
        };
        let mut stands = over_earlier(row.clone());
        if let Some(reason) = self.try_write(transaction, &stands).await? {
            tracing::warn!(
                run = row.run_id,
                job = row.job,
                "a result is set aside: {reason}"
            );
            stands = over_earlier(row.set_aside(&reason));
            self.upsert::<ResultRow>(&[&stands])?
                .execute(transaction)
                .await?;
        }
        Ok((earlier, stands))
    }

    /// Gives the reason, if the row is refused.
    async fn try_write(
        &self,
        transaction: &mut AnyConnection,
        row: &ResultRow,
    ) -> Result<Option<String>> {
        let mut savepoint = transaction.begin().await?;
        match self
            .upsert::<ResultRow>(&[row])?
            .execute(&mut *savepoint)
            .await
            .map_err(Error::from)
        {
            Ok(_) => Ok(savepoint.commit().await.map(|()| None)?),
            Err(error) => {
                let reason = refusal(&error).ok_or(error)?;
                Ok(savepoint.rollback().await.map(|()| Some(reason))?)
            }
        }
    }

    async fn save_counts(&self, transaction: &mut AnyConnection, run: &StoredRun) -> Result<()> {
        self.upsert::<AgentRow>(&run.agents)?
            .execute(&mut *transaction)
            .await?;
        if run.row.state != RunState::Running {
            let revise = sqlx::query(
                "UPDATE runs SET indexed_to = 0, revision = revision + 1 WHERE id = $1",
            );
            revise
                .bind(run.row.id as i64)
                .execute(&mut *transaction)
                .await?;
        }
        // A gate ends its run itself.
        if run.unfinished() == 0
            && run.row.state != RunState::Completed
            && run.row.options.gate.is_none()
        {
            let complete = sqlx::query(
                "UPDATE runs SET state = 'completed', reason = '', unannounced_round = round, ended_at_ms = $2 WHERE id = $1",
            );
            complete
                .bind(run.row.id as i64)
                .bind(now_ms())
                .execute(transaction)
                .await?;
        }
        Ok(())
    }
}
