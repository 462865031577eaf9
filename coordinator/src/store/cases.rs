//! Reading totals by case.

use std::collections::HashMap;

use evalfarm_stats::Trials;
use evalfarm_stats::gate::CaseResult;
use futures::{StreamExt, TryStreamExt};

use super::{AgentRow, Store, number_list};
use crate::Result;

/// Stored texts hold no control character but newline and tab.
const BETWEEN_CASES: char = '\u{1e}';
const BETWEEN_FIELDS: char = '\u{1f}';
/// Keys are hashes, so a range of them holds its share of the cases.
const CASES_A_RANGE: u64 = 5000;
const RANGES_AT_ONCE: usize = 2;

fn case(fields: &str) -> Option<CaseResult> {
    // The fields are too short for a search by `char` to pay.
    let mut fields = fields.split([BETWEEN_FIELDS]);
    let mut number = || fields.next()?.parse::<u64>().ok();
    let (key, first_job, passed, failed) =
        (number()?, number()?, number()? as u32, number()? as u32);
    let (errored, server_errors, trials) = (
        number()? as u32,
        number()? as u32,
        Trials::new(passed, passed + failed),
    );
    let (checks_hash, id) = (
        fields.next().unwrap_or_default().to_owned(),
        fields.next().unwrap_or_default().to_owned(),
    );
    Some(CaseResult {
        key,
        id,
        first_job,
        checks_hash,
        trials,
        errored,
        server_errors,
        counted_checks: None,
    })
}

impl Store {
    /// In the order of their keys. They come as one text, since the drivers spend far more on a row than on its bytes.
    async fn cases_where(&self, agent: &AgentRow, condition: &str) -> Result<Vec<CaseResult>> {
        let sql = format!(
            "SELECT string_agg(concat_ws('{BETWEEN_FIELDS}', case_key, first_job, passed, failed, errored, server_errors, \
             checks_hash, case_id), '{BETWEEN_CASES}') FROM run_cases WHERE run_id = {} AND agent_index = {} AND {condition}",
            agent.run_id, agent.agent_index
        );
        let select =
            sqlx::query_scalar::<_, Option<String>>(sqlx::AssertSqlSafe(sql)).persistent(false);
        let text = select.fetch_one(&self.pool).await?.unwrap_or_default();
        let unreadable = || sqlx::Error::Decode("a case's totals are not numbers".into());
        let mut cases: Vec<_> = text
            .split_terminator(BETWEEN_CASES)
            .map(case)
            .collect::<Option<_>>()
            .ok_or_else(unreadable)?;
        cases.sort_by_key(|case| case.key);
        Ok(cases)
    }

    /// Visits each case of either agent, with its result on both sides. They come in the order of their keys, so each
    /// case meets its partner without a join.
    pub(crate) async fn visit_case_pairs(
        &self,
        before: &AgentRow,
        after: &AgentRow,
        mut visit: impl FnMut(Option<CaseResult>, Option<CaseResult>),
    ) -> Result<()> {
        let cases = |agent: &AgentRow| agent.tally.case_counts.cases() + agent.tally.errored;
        let ranges = cases(before).max(cases(after)) / CASES_A_RANGE + 1;
        let width = (1 << 63) / ranges + 1;
        let read = async |range: u64| {
            let last = ((range + 1) * width - 1).min(i64::MAX as u64);
            let within = format!("case_key BETWEEN {} AND {last}", range * width);
            futures::try_join!(
                self.cases_where(before, &within),
                self.cases_where(after, &within)
            )
        };
        let mut ranges = futures::stream::iter(0..ranges)
            .map(read)
            .buffered(RANGES_AT_ONCE);
        while let Some((before, after)) = ranges.try_next().await? {
            let mut before = before.into_iter().peekable();
            for case in after {
                while let Some(removed) = before.next_if(|old| old.key < case.key) {
                    visit(Some(removed), None);
                }
                visit(before.next_if(|old| old.key == case.key), Some(case));
            }
            before.for_each(|removed| visit(Some(removed), None));
        }
        Ok(())
    }

    /// The first few cases with a failed job that `is_wanted` accepts.
    pub(crate) async fn failed_cases(
        &self,
        run: u64,
        is_wanted: impl Fn(&str) -> bool,
        most: usize,
    ) -> Result<Vec<String>> {
        let sql =
            "SELECT case_id FROM run_cases WHERE run_id = $1 AND failed > 0 ORDER BY first_job";
        let mut ids = sqlx::query_scalar::<_, String>(sql)
            .bind(run as i64)
            .fetch(&self.pool);
        let mut found = Vec::new();
        while let Some(id) = ids.try_next().await?.filter(|_| found.len() < most) {
            if is_wanted(&id) && !found.contains(&id) {
                found.push(id);
            }
        }
        Ok(found)
    }

    pub(crate) async fn cases(
        &self,
        agent: &AgentRow,
        keys: &[u64],
    ) -> Result<HashMap<u64, CaseResult>> {
        let cases = self
            .cases_where(
                agent,
                &format!("case_key IN ({})", number_list(keys.iter().copied())),
            )
            .await?;
        Ok(cases.into_iter().map(|case| (case.key, case)).collect())
    }
}
