//! Reading results.

use std::collections::HashSet;
use std::ops::Range;

use evalfarm_model::keys::key;
use evalfarm_model::result::Outcome;
use evalfarm_model::row::ResultRow;
use futures::TryStreamExt;
use roaring::RoaringTreemap;
use serde::Deserialize;

use super::table::{Statement, Table, numbers, rows, statement};
use super::{Store, number_list};
use crate::Result;

impl Table for ResultRow {
    const NAME: &str = "results";
    const COLUMNS: &str = "run_id job round case_id agent repeat_index outcome score error_source cause expected actual \
                           latency_ms tool_calls tools checks_hash extracted finished_at_ms input_tokens cached_input_tokens \
                           cache_write_tokens output_tokens reasoning_tokens judge_input_tokens judge_output_tokens \
                           calls_without_usage cost_usd unpriced_calls pack pack_offset pack_length";
    const KEY: &str = "run_id, job";
}

/// An empty text matches all.
#[derive(Default)]
pub struct ResultFilter<'a> {
    pub from_job: u64,
    pub outcome: &'a str,
    pub agent: &'a str,
    pub case_id: &'a str,
    pub limit: u32,
}

impl ResultFilter<'_> {
    /// Stands for every outcome but `passed`.
    pub const NOT_PASSED: &'static str = "not passed";

    fn of_case(&self) -> String {
        match self.case_id.chars().count() {
            0 => "$2 = ''".to_owned(),
            length => format!("substr(case_id, 1, {}) IN ($2, $2 || '/')", length + 1),
        }
    }

    fn applied(
        &self,
        run: u64,
        jobs: Range<i64>,
        select: impl FnOnce(&str) -> Statement,
    ) -> Statement {
        // Spelt out, so that the index of rows that did not pass is used.
        let not_passed = if matches!(self.outcome, "" | "passed") {
            ""
        } else {
            "AND outcome <> 'passed'"
        };
        let rest = format!(
            "WHERE run_id = $1 AND {} AND job >= $3 AND job < $4 {not_passed} AND ($5 = '' OR outcome = $5) \
             AND ($6 = '' OR agent = $6) ORDER BY job LIMIT $7",
            self.of_case()
        );
        select(&rest)
            .bind(run as i64)
            .bind(self.case_id.to_owned())
            .bind(
                i64::try_from(self.from_job)
                    .unwrap_or(i64::MAX)
                    .max(jobs.start),
            )
            .bind(jobs.end)
            .bind(if self.outcome == Self::NOT_PASSED {
                String::new()
            } else {
                self.outcome.to_owned()
            })
            .bind(self.agent.to_owned())
            .bind(i64::from(self.limit))
    }
}

#[derive(Deserialize)]
pub struct JobOutcome {
    pub job: u64,
    pub case_id: String,
    pub outcome: Outcome,
}

impl Store {
    /// Where the filter's cases lie. Their totals are far quicker to look through than the results, and cover all jobs
    /// once none is open or cancelled.
    async fn stretch(&self, run: u64, filter: &ResultFilter<'_>) -> Result<Range<i64>> {
        if filter.case_id.is_empty() {
            return Ok(0..i64::MAX);
        }
        let by_key = match filter.case_id.contains('/') {
            true => format!(
                "AND agent_index IN (SELECT agent_index FROM run_agents WHERE run_id = $1) AND case_key = {}",
                key(&[filter.case_id])
            ),
            false => String::new(),
        };
        let sql = format!(
            "SELECT coalesce(min(first_job), 0), coalesce(max(first_job) + (SELECT repeats FROM runs WHERE id = $1), 0), \
             (SELECT count(*) FROM run_agents WHERE run_id = $1 AND passed + failed + errored < planned) \
             FROM run_cases WHERE run_id = $1 AND {} {by_key}",
            filter.of_case()
        );
        let select = sqlx::query_as(sqlx::AssertSqlSafe(sql))
            .persistent(false)
            .bind(run as i64);
        let (start, end, unfinished): (i64, i64, i64) = select
            .bind(filter.case_id.to_owned())
            .fetch_one(&self.pool)
            .await?;
        Ok(if unfinished > 0 {
            0..i64::MAX
        } else {
            start..end
        })
    }

    pub(crate) async fn results(
        &self,
        run: u64,
        filter: &ResultFilter<'_>,
    ) -> Result<Vec<ResultRow>> {
        rows(
            filter.applied(run, self.stretch(run, filter).await?, |rest| {
                self.select::<ResultRow>(rest)
            }),
            &self.pool,
        )
        .await
    }

    pub(crate) async fn job_numbers(
        &self,
        run: u64,
        filter: &ResultFilter<'_>,
    ) -> Result<Vec<u64>> {
        let select = |rest: &str| statement(format!("SELECT job FROM results {rest}"));
        numbers(
            filter.applied(run, self.stretch(run, filter).await?, select),
            &self.pool,
        )
        .await
    }

    /// Of those that have ended, in the order of their numbers.
    pub(crate) async fn outcomes_among(
        &self,
        run: u64,
        jobs: impl IntoIterator<Item = u64>,
    ) -> Result<Vec<JobOutcome>> {
        let source = format!(
            "results WHERE run_id = $1 AND job IN ({}) AND outcome <> 'cancelled' ORDER BY job",
            number_list(jobs)
        );
        rows(
            self.select_from("job case_id outcome", &source)
                .persistent(false)
                .bind(run as i64),
            &self.pool,
        )
        .await
    }

    pub(crate) async fn result(&self, run: u64, job: u64) -> Result<Option<ResultRow>> {
        let select = self
            .select::<ResultRow>("WHERE run_id = $1 AND job = $2")
            .bind(run as i64)
            .bind(job as i64);
        Ok(rows(select, &self.pool).await?.pop())
    }

    /// In the order of their numbers.
    pub(crate) async fn results_among(&self, run: u64, jobs: &[u64]) -> Result<Vec<ResultRow>> {
        let rest = format!(
            "WHERE run_id = $1 AND job IN ({}) ORDER BY job",
            number_list(jobs.iter().copied())
        );
        rows(
            self.select::<ResultRow>(&rest)
                .persistent(false)
                .bind(run as i64),
            &self.pool,
        )
        .await
    }

    pub(crate) async fn finished_jobs(&self, run: u64) -> Result<RoaringTreemap> {
        let select = sqlx::query_scalar::<_, i64>(
            "SELECT job FROM results WHERE run_id = $1 AND outcome <> 'cancelled'",
        );
        Ok(select
            .bind(run as i64)
            .fetch(&self.pool)
            .map_ok(|job| job as u64)
            .try_collect()
            .await?)
    }

    pub(crate) async fn finished_among(
        &self,
        run: u64,
        jobs: impl IntoIterator<Item = u64>,
    ) -> Result<Vec<(u64, Outcome)>> {
        Ok(self
            .outcomes_among(run, jobs)
            .await?
            .into_iter()
            .map(|row| (row.job, row.outcome))
            .collect())
    }

    pub(crate) async fn recorded_packs(&self, run: u64) -> Result<HashSet<String>> {
        let select = sqlx::query_scalar::<_, String>("SELECT pack FROM packs WHERE run_id = $1");
        Ok(select
            .bind(run as i64)
            .fetch(&self.pool)
            .try_collect()
            .await?)
    }

    /// The run's recorded packs that no other run needs.
    pub(crate) async fn packs_only_of(&self, run: u64) -> Result<Vec<String>> {
        let sql = "SELECT pack FROM packs AS own WHERE run_id = $1 \
                   AND NOT EXISTS (SELECT 1 FROM packs WHERE pack = own.pack AND run_id <> $1)";
        Ok(sqlx::query_scalar(sql)
            .bind(run as i64)
            .fetch_all(&self.pool)
            .await?)
    }
}
