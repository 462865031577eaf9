//! Encrypted sign-ins. No two encryptions are alike, so a row's text also serves as its version.

use super::Store;
use crate::{Result, now_ms};

impl Store {
    pub(crate) async fn put_login(&self, id: &str, encrypted: String) -> Result<()> {
        let sql = "INSERT INTO logins VALUES ($1, $2, 0) ON CONFLICT (id) DO UPDATE SET encrypted = $2, locked_until_ms = 0";
        sqlx::query(sql)
            .bind(id.to_owned())
            .bind(encrypted)
            .execute(&self.pool)
            .await?;
        Ok(())
    }

    pub(crate) async fn login(&self, id: &str) -> Result<Option<String>> {
        let select = sqlx::query_scalar("SELECT encrypted FROM logins WHERE id = $1");
        Ok(select
            .bind(id.to_owned())
            .fetch_optional(&self.pool)
            .await?)
    }

    pub(crate) async fn delete_login(&self, id: &str) -> Result<bool> {
        let delete = sqlx::query("DELETE FROM logins WHERE id = $1").bind(id.to_owned());
        Ok(delete.execute(&self.pool).await?.rows_affected() == 1)
    }

    /// False when it has changed, or another has it. A transaction would instead hold all of SQLite during the request.
    pub(crate) async fn lock_login(&self, id: &str, seen: &str, for_ms: i64) -> Result<bool> {
        let sql = "UPDATE logins SET locked_until_ms = $3 + $4 WHERE id = $1 AND encrypted = $2 AND locked_until_ms < $3";
        let update = sqlx::query(sql)
            .bind(id.to_owned())
            .bind(seen.to_owned())
            .bind(now_ms())
            .bind(for_ms);
        Ok(update.execute(&self.pool).await?.rows_affected() == 1)
    }

    /// Leaves alone a sign-in that has been replaced meanwhile.
    pub(crate) async fn unlock_login(&self, id: &str, seen: &str, encrypted: &str) -> Result<()> {
        let sql = "UPDATE logins SET encrypted = $3, locked_until_ms = 0 WHERE id = $1 AND encrypted = $2";
        sqlx::query(sql)
            .bind(id.to_owned())
            .bind(seen.to_owned())
            .bind(encrypted.to_owned())
            .execute(&self.pool)
            .await?;
        Ok(())
    }
}
