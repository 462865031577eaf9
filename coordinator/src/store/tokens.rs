//! API tokens, known only by their hashes.

use evalfarm_proto::Role;
use serde::{Deserialize, Serialize};

use super::Store;
use super::table::{Table, rows};
use crate::{Result, now_ms};

#[derive(Serialize, Deserialize)]
pub struct TokenRow {
    pub sha256: String,
    pub name: String,
    pub role: Role,
    pub created_at_ms: i64,
    pub revoked_at_ms: Option<i64>,
}

impl Table for TokenRow {
    const NAME: &str = "tokens";
    const COLUMNS: &str = "sha256 name role created_at_ms revoked_at_ms";
    const KEY: &str = "sha256";
}

impl Store {
    /// False when the name is in use.
    pub(crate) async fn insert_token(&self, token: &TokenRow) -> Result<bool> {
        Ok(self
            .insert::<TokenRow>(&[token], "ON CONFLICT DO NOTHING")?
            .execute(&self.pool)
            .await?
            .rows_affected()
            == 1)
    }

    pub(crate) async fn tokens(&self) -> Result<Vec<TokenRow>> {
        rows(
            self.select::<TokenRow>("ORDER BY created_at_ms"),
            &self.pool,
        )
        .await
    }

    pub(crate) async fn token(&self, sha256: &str) -> Result<Option<TokenRow>> {
        Ok(rows(
            self.select::<TokenRow>("WHERE sha256 = $1")
                .bind(sha256.to_owned()),
            &self.pool,
        )
        .await?
        .pop())
    }

    /// Revoked ones count, so that revoking the last token does not bring the owner token back.
    pub(crate) async fn has_tokens(&self) -> Result<bool> {
        Ok(sqlx::query("SELECT 1 FROM tokens LIMIT 1")
            .fetch_optional(&self.pool)
            .await?
            .is_some())
    }

    /// Gives the revoked token's hash.
    pub(crate) async fn revoke_token(&self, name: &str) -> Result<Option<String>> {
        let sql = "UPDATE tokens SET revoked_at_ms = $2 WHERE name = $1 AND revoked_at_ms IS NULL RETURNING sha256";
        Ok(sqlx::query_scalar(sql)
            .bind(name.to_owned())
            .bind(now_ms())
            .fetch_all(&self.pool)
            .await?
            .pop())
    }
}
