//! Reading results.

use std::collections::HashSet;

use evalfarm_core::result::Outcome;
use evalfarm_core::row::ResultRow;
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

    fn applied(&self, run: u64, select: impl FnOnce(&str) -> Statement) -> Statement {
        // Spelt out, so that the index of rows that did not pass is used.
        let not_passed = if matches!(self.outcome, "" | "passed") { "" } else { "AND outcome <> 'passed'" };
        let rest = format!(
            "WHERE run_id = $1 AND job >= $2 {not_passed} AND ($3 = '' OR outcome = $3) AND ($4 = '' OR agent = $4) \
             AND ($5 = '' OR substr(case_id || '/', 1, length($5) + 1) = $5 || '/') ORDER BY job LIMIT $6"
        );
        select(&rest)
            .bind(run as i64)
            .bind(i64::try_from(self.from_job).unwrap_or(i64::MAX))
            .bind(if self.outcome == Self::NOT_PASSED { String::new() } else { self.outcome.to_owned() })
            .bind(self.agent.to_owned())
            .bind(self.case_id.to_owned())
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
    pub(crate) async fn results(&self, run: u64, filter: &ResultFilter<'_>) -> Result<Vec<ResultRow>> {
        rows(filter.applied(run, |rest| self.select::<ResultRow>(rest)), &self.pool).await
    }

    pub(crate) async fn job_numbers(&self, run: u64, filter: &ResultFilter<'_>) -> Result<Vec<u64>> {
        numbers(filter.applied(run, |rest| statement(format!("SELECT job FROM results {rest}"))), &self.pool).await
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
        rows(self.select_from("job case_id outcome", &source).persistent(false).bind(run as i64), &self.pool).await
    }

    pub(crate) async fn result(&self, run: u64, job: u64) -> Result<Option<ResultRow>> {
        let select = self.select::<ResultRow>("WHERE run_id = $1 AND job = $2").bind(run as i64).bind(job as i64);
        Ok(rows(select, &self.pool).await?.pop())
    }

    /// In the order of their numbers.
    pub(crate) async fn results_among(&self, run: u64, jobs: &[u64]) -> Result<Vec<ResultRow>> {
        let rest = format!("WHERE run_id = $1 AND job IN ({}) ORDER BY job", number_list(jobs.iter().copied()));
        rows(self.select::<ResultRow>(&rest).persistent(false).bind(run as i64), &self.pool).await
    }

    pub(crate) async fn finished_jobs(&self, run: u64) -> Result<RoaringTreemap> {
        let select =
            sqlx::query_scalar::<_, i64>("SELECT job FROM results WHERE run_id = $1 AND outcome <> 'cancelled'");
        Ok(select.bind(run as i64).fetch(&self.pool).map_ok(|job| job as u64).try_collect().await?)
    }

    pub(crate) async fn finished_among(
        &self,
        run: u64,
        jobs: impl IntoIterator<Item = u64>,
    ) -> Result<Vec<(u64, Outcome)>> {
        Ok(self.outcomes_among(run, jobs).await?.into_iter().map(|row| (row.job, row.outcome)).collect())
    }

    pub(crate) async fn recorded_packs(&self, run: u64) -> Result<HashSet<String>> {
        let select = sqlx::query_scalar::<_, String>("SELECT pack FROM packs WHERE run_id = $1");
        Ok(select.bind(run as i64).fetch(&self.pool).try_collect().await?)
    }

    /// The run's recorded packs that no other run needs.
    pub(crate) async fn packs_only_of(&self, run: u64) -> Result<Vec<String>> {
        let sql = "SELECT pack FROM packs AS own WHERE run_id = $1 \
                   AND NOT EXISTS (SELECT 1 FROM packs WHERE pack = own.pack AND run_id <> $1)";
        Ok(sqlx::query_scalar(sql).bind(run as i64).fetch_all(&self.pool).await?)
    }
}
