//! Reading results.

use std::collections::HashSet;

use evalfarm_core::result::Outcome;
use evalfarm_core::row::ResultRow;
use futures::TryStreamExt;
use roaring::RoaringTreemap;

use super::table::{Table, rows};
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

impl Store {
    pub(crate) async fn results(&self, run: u64, filter: &ResultFilter<'_>) -> Result<Vec<ResultRow>> {
        // Spelt out, so that the index of rows that did not pass is used.
        let not_passed = if matches!(filter.outcome, "" | "passed") { "" } else { "AND outcome <> 'passed'" };
        let rest = format!(
            "WHERE run_id = $1 AND job >= $2 {not_passed} AND ($3 = '' OR outcome = $3) AND ($4 = '' OR agent = $4) \
             AND ($5 = '' OR substr(case_id || '/', 1, length($5) + 1) = $5 || '/') ORDER BY job LIMIT $6"
        );
        let select = self
            .select::<ResultRow>(&rest)
            .bind(run as i64)
            .bind(i64::try_from(filter.from_job).unwrap_or(i64::MAX))
            .bind(filter.outcome.to_owned())
            .bind(filter.agent.to_owned())
            .bind(filter.case_id.to_owned())
            .bind(i64::from(filter.limit));
        rows(select, &self.pool).await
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
        let rows = self.results_among(run, &Vec::from_iter(jobs)).await?;
        Ok(rows.into_iter().filter(ResultRow::is_finished).map(|row| (row.job, row.outcome)).collect())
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
