//! Prompts, datasets and tool reviews. A row is one version, and never changes.

use serde::{Deserialize, Serialize};

use super::Store;
use super::table::{Table, numbers, rows};
use crate::Result;

#[derive(Serialize, Deserialize)]
pub struct SavedRow {
    pub kind: String,
    pub name: String,
    pub version: u32,
    /// JSON of what a list shows.
    pub head: String,
    /// JSON of all of it.
    pub body: String,
    pub saved_at_ms: i64,
}

impl Table for SavedRow {
    const NAME: &str = "saved";
    const COLUMNS: &str = "kind name version head body saved_at_ms";
    const KEY: &str = "kind, name, version";
}

impl Store {
    /// False when another writer has taken this version. The key decides, so two can never both win.
    pub(crate) async fn insert_saved(&self, row: &SavedRow) -> Result<bool> {
        Ok(self
            .insert::<SavedRow>(&[row], "ON CONFLICT DO NOTHING")?
            .execute(&self.pool)
            .await?
            .rows_affected()
            == 1)
    }

    pub(crate) async fn saved(
        &self,
        kind: &str,
        name: &str,
        version: Option<u32>,
    ) -> Result<Option<SavedRow>> {
        let select = self
            .select::<SavedRow>(
                "WHERE kind = $1 AND name = $2 AND ($3 < 0 OR version = $3) ORDER BY version DESC LIMIT 1",
            )
            .bind(kind.to_owned())
            .bind(name.to_owned())
            .bind(version.map_or(-1, i64::from));
        Ok(rows(select, &self.pool).await?.pop())
    }

    /// The newest version of each name, and how many names there are.
    pub(crate) async fn saved_heads(
        &self,
        kind: &str,
        limit: u32,
        offset: u32,
    ) -> Result<(Vec<String>, u64)> {
        let sql = "SELECT head FROM saved AS own WHERE kind = $1 \
                   AND version = (SELECT max(version) FROM saved WHERE kind = $1 AND name = own.name) \
                   ORDER BY name LIMIT $2 OFFSET $3";
        let heads = sqlx::query_scalar(sql)
            .bind(kind.to_owned())
            .bind(i64::from(limit))
            .bind(i64::from(offset));
        let count = sqlx::query("SELECT count(DISTINCT name) FROM saved WHERE kind = $1")
            .bind(kind.to_owned());
        Ok((
            heads.fetch_all(&self.pool).await?,
            numbers(count, &self.pool).await?.pop().unwrap_or(0),
        ))
    }

    /// Every version, newest first.
    pub(crate) async fn saved_history(
        &self,
        kind: &str,
        limit: u32,
        offset: u32,
    ) -> Result<Vec<SavedRow>> {
        let rest =
            "WHERE kind = $1 ORDER BY saved_at_ms DESC, name, version DESC LIMIT $2 OFFSET $3";
        let select = self
            .select::<SavedRow>(rest)
            .bind(kind.to_owned())
            .bind(i64::from(limit))
            .bind(i64::from(offset));
        rows(select, &self.pool).await
    }

    pub(crate) async fn delete_saved(&self, kind: &str, name: &str) -> Result<u64> {
        let delete = sqlx::query("DELETE FROM saved WHERE kind = $1 AND name = $2");
        Ok(delete
            .bind(kind.to_owned())
            .bind(name.to_owned())
            .execute(&self.pool)
            .await?
            .rows_affected())
    }
}
