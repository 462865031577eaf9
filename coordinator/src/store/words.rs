//! The text index: FTS5 on SQLite, and a GIN index on Postgres. It holds terms only, and the traces give the text.

use sqlx::AnyConnection;

use super::table::{numbers, statement};
use super::{Dialect, Store};
use crate::Result;

/// An entry's id is its run and its job, so the newest come first and a run is one range.
const JOB_BITS: u32 = 38;
const JOBS_WALKED: u32 = 20_000;
const UNINDEXED: &str = "FROM runs WHERE indexed_to IS NOT NULL AND ended_at_ms IS NOT NULL AND state <> 'deleting' \
                         AND kind <> 'confirmation'";

/// A job matches when it has some term of each group. Terms are only letters and digits.
pub type Terms = Vec<Vec<String>>;

#[derive(Clone, Copy, PartialEq)]
pub struct IndexCursor {
    pub run: u64,
    pub next_job: u64,
    /// Rises whenever an ended run's results change.
    revision: u64,
}

impl Store {
    fn entry_id(&self) -> &'static str {
        if self.dialect == Dialect::Postgres {
            "id"
        } else {
            "rowid"
        }
    }

    /// Runs and jobs, newest first.
    pub(crate) async fn jobs_with(&self, terms: &Terms, most: usize) -> Result<Vec<(u64, u64)>> {
        let query = |quote: char, or: &str, and: &str| {
            let any_of = |group: &Vec<String>| {
                format!(
                    "({})",
                    group
                        .iter()
                        .map(|term| format!("{quote}{term}{quote}"))
                        .collect::<Vec<_>>()
                        .join(or)
                )
            };
            terms.iter().map(any_of).collect::<Vec<_>>().join(and)
        };
        let ids = match self.dialect {
            Dialect::Postgres => self.newest_matches(query('\'', " | ", " & "), most).await?,
            Dialect::Sqlite => {
                let sql = format!(
                    "SELECT rowid FROM job_terms WHERE job_terms MATCH $1 ORDER BY rowid DESC LIMIT {most}"
                );
                numbers(statement(sql).bind(query('"', " OR ", " AND ")), &self.pool).await?
            }
        };
        Ok(ids
            .into_iter()
            .map(|id| (id >> JOB_BITS, id % (1 << JOB_BITS)))
            .collect())
    }

    /// Common words are found by a walk from the newest job, and others by the index. Left to choose, Postgres walks
    /// through all jobs for a rare word beside a common one.
    async fn newest_matches(&self, query: String, most: usize) -> Result<Vec<u64>> {
        let (matches, newest) = (
            "terms @@ CAST($1 AS tsquery)",
            format!("ORDER BY id DESC LIMIT {most}"),
        );
        let select = |sql| statement(sql).persistent(false).bind(query.clone());
        let walk = format!(
            "SELECT id FROM (SELECT * FROM job_terms ORDER BY id DESC LIMIT {JOBS_WALKED}) AS walked WHERE {matches} {newest}"
        );
        let found = numbers(select(walk), &self.pool).await?;
        if found.len() == most {
            return Ok(found);
        }
        let mut transaction = self
            .pool
            .begin_with("BEGIN; SET LOCAL enable_seqscan = off")
            .await?;
        let look_up = format!(
            "SELECT id FROM (SELECT id FROM job_terms WHERE {matches} OFFSET 0) AS found {newest}"
        );
        numbers(select(look_up), &mut *transaction).await
    }

    pub(crate) async fn unindexed_runs(&self) -> Result<u64> {
        Ok(numbers(
            statement(format!("SELECT count(*) {UNINDEXED}")),
            &self.pool,
        )
        .await?[0])
    }

    /// In the newest run that has jobs left to index.
    pub(crate) async fn index_cursor(&self) -> Result<Option<IndexCursor>> {
        let sql = format!("SELECT id, indexed_to, revision {UNINDEXED} ORDER BY id DESC LIMIT 1");
        let found: Option<(i64, i64, i64)> = sqlx::query_as(sqlx::AssertSqlSafe(sql))
            .fetch_optional(&self.pool)
            .await?;
        Ok(found.map(|(run, job, revision)| IndexCursor {
            run: run as u64,
            next_job: job as u64,
            revision: revision as u64,
        }))
    }

    /// Adds the jobs from the cursor on, unless another process already has. No jobs means that the run is done.
    pub(crate) async fn index(
        &self,
        cursor: IndexCursor,
        jobs: Vec<(u64, Vec<String>)>,
    ) -> Result<()> {
        let (mut transaction, first_id) = (self.begin().await?, cursor.run << JOB_BITS);
        let next_job = jobs.last().map(|(job, _)| *job as i64 + 1);
        let sql = "UPDATE runs SET indexed_to = $1 WHERE id = $2 AND indexed_to = $3 AND revision = $4 AND state <> 'deleting'";
        let advance = sqlx::query(sql)
            .bind(next_job)
            .bind(cursor.run as i64)
            .bind(cursor.next_job as i64);
        if advance
            .bind(cursor.revision as i64)
            .execute(&mut *transaction)
            .await?
            .rows_affected()
            == 0
        {
            return Ok(());
        }
        if cursor.next_job == 0 {
            self.unindex(&mut transaction, cursor.run).await?;
        }
        let insert = match self.dialect {
            Dialect::Postgres => {
                "INSERT INTO job_terms SELECT (value ->> 0)::bigint, array_to_tsvector(string_to_array(value ->> 1, ' ')) \
                 FROM json_array_elements($1::json)"
            }
            Dialect::Sqlite => {
                "INSERT INTO job_terms (rowid, terms) SELECT value ->> 0, value ->> 1 FROM json_each($1)"
            }
        };
        let entries: Vec<_> = jobs
            .iter()
            .map(|(job, terms)| (first_id + job, terms.join(" ")))
            .collect();
        sqlx::query(insert)
            .bind(serde_json::to_string(&entries)?)
            .execute(&mut *transaction)
            .await?;
        Ok(transaction.commit().await?)
    }

    pub(super) async fn unindex(&self, connection: &mut AnyConnection, run: u64) -> Result<()> {
        let (id, from, to) = (self.entry_id(), run << JOB_BITS, (run + 1) << JOB_BITS);
        statement(format!(
            "DELETE FROM job_terms WHERE {id} >= {from} AND {id} < {to}"
        ))
        .execute(connection)
        .await?;
        Ok(())
    }

    /// Each run's entries are replaced when its turn comes.
    pub(crate) async fn index_all_again(&self) -> Result<()> {
        sqlx::query("UPDATE runs SET indexed_to = 0")
            .execute(&self.pool)
            .await?;
        Ok(())
    }
}
