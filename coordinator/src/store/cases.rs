//! Reading totals by case.

use std::collections::HashMap;

use evalfarm_core::gate::{CaseResult, Pairing};
use evalfarm_core::stats::Trials;
use futures::TryStreamExt;
use sqlx::Row;
use sqlx::any::AnyRow;

use super::table::statement;
use super::{AgentRow, Store, number_list};
use crate::Result;

/// Read as columns and not as JSON, since a comparison reads every case.
const COLUMNS: &str = "case_key, case_id, first_job, checks_hash, passed, failed, errored, server_errors";

fn case(row: &AnyRow) -> Result<CaseResult> {
    let number = |column| row.try_get::<i64, _>(column);
    Ok(CaseResult {
        key: number(0)? as u64,
        id: row.try_get(1)?,
        first_job: number(2)? as u64,
        checks_hash: row.try_get(3)?,
        trials: Trials::new(number(4)? as u32, (number(4)? + number(5)?) as u32),
        errored: number(6)? as u32,
        server_errors: number(7)? as u32,
    })
}

fn cases_of(agent: &AgentRow) -> String {
    format!("FROM run_cases WHERE run_id = {} AND agent_index = {}", agent.run_id, agent.agent_index)
}

impl Store {
    /// Both sides come in the order of their keys, so each case meets its partner without a join.
    pub(crate) async fn pairing(&self, before: &AgentRow, after: &AgentRow) -> Result<Pairing> {
        let (before, after) = (cases_of(before), cases_of(after));
        let sql = format!("SELECT {COLUMNS}, 0 {before} UNION ALL SELECT {COLUMNS}, 1 {after} ORDER BY 1");
        let (mut rows, mut pairing) = (statement(sql).fetch(&self.pool), Pairing::default());
        let (mut sides, mut key) = ([None, None], None);
        while let Some(row) = rows.try_next().await? {
            let case = case(&row)?;
            if key.replace(case.key) != Some(case.key) {
                pairing.add(sides[0].take(), sides[1].take());
            }
            sides[row.try_get::<i32, _>(8)? as usize] = Some(case);
        }
        pairing.add(sides[0].take(), sides[1].take());
        Ok(pairing)
    }

    pub(crate) async fn cases(&self, agent: &AgentRow, keys: &[u64]) -> Result<HashMap<u64, CaseResult>> {
        let sql =
            format!("SELECT {COLUMNS} {} AND case_key IN ({})", cases_of(agent), number_list(keys.iter().copied()));
        let rows = statement(sql).persistent(false).fetch_all(&self.pool).await?;
        rows.iter().map(|row| case(row).map(|case| (case.key, case))).collect()
    }
}
