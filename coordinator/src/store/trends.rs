//! The rollups of many runs.

use evalfarm_model::keys::key;
use evalfarm_proto::TrendsRequest;
use evalfarm_stats::rollup::{CaseRow, CountRow};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::table::{Table, rows};
use super::{AgentRow, Store};
use crate::Result;

pub const MAX_TREND_ROWS: usize = 50_000;

/// A rollup's row, with what trends need of its run and agent.
#[derive(Deserialize)]
pub struct Dated<T> {
    pub id: u64,
    pub suite: String,
    pub name: String,
    pub config_hash: String,
    pub git_commit: String,
    pub git_branch: String,
    /// As JSON. It is read once for each run, and not for each row.
    pub preflight: String,
    pub created_at_ms: i64,
    pub agent_name: String,
    /// Only by tag.
    pub tag: String,
    #[serde(flatten)]
    pub row: T,
}

impl Store {
    pub(crate) async fn agent_trends(
        &self,
        request: &TrendsRequest,
        since_ms: i64,
    ) -> Result<Vec<Dated<AgentRow>>> {
        self.dated(request, since_ms, "kind = 'full'", "true").await
    }

    pub(crate) async fn case_trends(
        &self,
        request: &TrendsRequest,
        since_ms: i64,
    ) -> Result<Vec<Dated<CaseRow>>> {
        let of_case = format!("case_key = {}", key(&[&request.case_id]));
        self.dated(request, since_ms, "kind IN ('full', 'filtered')", &of_case)
            .await
    }

    pub(crate) async fn tool_trends(
        &self,
        request: &TrendsRequest,
        since_ms: i64,
    ) -> Result<Vec<Dated<CountRow>>> {
        let named = if request.tool.is_empty() {
            String::new()
        } else {
            format!("AND label_key = {}", key(&[&request.tool]))
        };
        self.dated(
            request,
            since_ms,
            "kind = 'full'",
            &format!("kind = 'tool' {named}"),
        )
        .await
    }

    /// Newest first.
    async fn dated<T: Table + DeserializeOwned>(
        &self,
        request: &TrendsRequest,
        since_ms: i64,
        of_runs: &str,
        of_rows: &str,
    ) -> Result<Vec<Dated<T>>> {
        let (tag, tags) = match request.by.as_str() {
            "tag" => (
                "tag",
                "JOIN run_tags ON run_tags.run_id = id AND ($5 = '' OR tag = $5)",
            ),
            _ => ("''", ""),
        };
        let chosen = format!(
            "SELECT id, suite, name, config_hash, git_commit, git_branch, preflight, created_at_ms, \
             agent_index AS place, agent AS agent_name, {tag} AS tag FROM runs JOIN run_agents ON run_agents.run_id = id {tags} \
             WHERE state = 'completed' AND {of_runs} AND created_at_ms >= $1 \
             AND ($2 = '' OR substr(suite || '/', 1, length($2) + 1) = $2 || '/') AND ($3 = '' OR name = $3) \
             AND ($4 = '' OR agent = $4) AND ($6 = '' OR git_branch = $6) \
             AND ($5 = '' OR EXISTS (SELECT 1 FROM run_tags AS own WHERE own.run_id = id AND own.tag = $5)) \
             ORDER BY id DESC LIMIT {MAX_TREND_ROWS}"
        );
        // SQLite keeps the order of a CROSS JOIN, and so looks rows up by run.
        let source = format!(
            "({chosen}) AS chosen CROSS JOIN {} WHERE run_id = id AND agent_index = place AND {of_rows} \
             ORDER BY id DESC LIMIT {MAX_TREND_ROWS}",
            T::NAME
        );
        let columns = format!(
            "id suite name config_hash git_commit git_branch preflight created_at_ms agent_name tag {}",
            T::COLUMNS
        );
        let filters = [
            &request.suite,
            &request.config,
            &request.agent,
            &request.tag,
            &request.branch,
        ];
        let select = self.select_from(&columns, &source).bind(since_ms);
        rows(
            filters
                .into_iter()
                .fold(select, |select, filter| select.bind(filter.clone())),
            &self.pool,
        )
        .await
    }
}
