//! Finding runs.

use evalfarm_model::text::printable;
use evalfarm_proto::{Labels, ListRunsRequest};

use super::table::rows;
use super::{RunRow, Store, StoredRun};
use crate::Result;

const MAX_LABELS: u32 = 500;
/// Labels come from so many of the newest runs.
const RUNS_LABELLED: u32 = 5000;

impl Store {
    /// A verdict is not stored, so `status` only narrows the runs down to those that may have it.
    pub(crate) async fn list_runs(&self, request: &ListRunsRequest) -> Result<Vec<StoredRun>> {
        let may_have_status = match request.status.as_str() {
            "" | "incomplete" => "true",
            "running" | "interrupted" => "state = 'running'",
            "passed" | "failed" => "state <> 'running' AND gate_verdict IN ('', $7)",
            _ => "$7 IN (state, gate_verdict)",
        };
        let newest = match request.newest_of_each {
            true => {
                "id IN (SELECT max(id) FROM runs WHERE kind = 'full' AND state NOT IN ('running', 'deleting') \
                 GROUP BY suite, name, git_branch, state = 'completed')"
            }
            false => "true",
        };
        let rest = format!(
            "WHERE id < $1 AND state <> 'deleting' AND kind <> 'confirmation' AND {newest} \
             AND ($2 = '' OR substr(suite || '/', 1, length($2) + 1) = $2 || '/') AND ($3 = '' OR name = $3) \
             AND ($4 = '' OR EXISTS (SELECT 1 FROM run_tags WHERE run_id = id AND tag = $4)) \
             AND ($5 = '' OR EXISTS (SELECT 1 FROM run_agents WHERE run_id = id AND agent = $5)) \
             AND ($6 = '' OR git_branch = $6) AND ($7 = '' OR {may_have_status}) ORDER BY id DESC LIMIT {}",
            request.limit
        );
        let ListRunsRequest {
            suite,
            config,
            tag,
            agent,
            branch,
            status,
            before_id,
            ..
        } = request;
        let before_id = before_id
            .and_then(|id| i64::try_from(id).ok())
            .unwrap_or(i64::MAX);
        let select = [suite.trim_matches('/'), config, tag, agent, branch, status]
            .into_iter()
            .fold(
                self.select_with::<RunRow>("id", &rest).bind(before_id),
                |select, filter| select.bind(printable(filter).into_owned()),
            );
        self.completed(rows(select, &self.pool).await?).await
    }

    pub(crate) async fn labels(&self) -> Result<Labels> {
        let distinct = async |column: &str, table: &str, run: &str| {
            let sql = format!(
                "SELECT DISTINCT {column} FROM {table} WHERE {column} <> '' \
                 AND {run} > (SELECT max(id) FROM runs) - {RUNS_LABELLED} ORDER BY 1 LIMIT {MAX_LABELS}"
            );
            sqlx::query_scalar::<_, String>(sqlx::AssertSqlSafe(sql))
                .fetch_all(&self.pool)
                .await
        };
        Ok(Labels {
            suites: distinct("suite", "runs", "id").await?,
            configs: distinct("name", "runs", "id").await?,
            branches: distinct("git_branch", "runs", "id").await?,
            tags: distinct("tag", "run_tags", "run_id").await?,
            agents: distinct("agent", "run_agents", "run_id").await?,
        })
    }
}
