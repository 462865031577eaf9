//! The leader's lease. Only a farm has one, and it goes by Postgres's clock alone.

use std::time::Duration;

use super::Store;
use super::table::{numbers, statement};
use crate::Result;

const NOW_MS: &str = "CAST(extract(epoch FROM clock_timestamp()) * 1000 AS BIGINT)";

impl Store {
    /// Gives the new term, if the lease was free.
    pub(crate) async fn take_lease(&self, name: &str, length: Duration) -> Result<Option<u64>> {
        let sql = format!(
            "UPDATE leader SET term = term + 1, name = $1, expires_at_ms = {NOW_MS} + $2 \
             WHERE expires_at_ms <= {NOW_MS} RETURNING term"
        );
        Ok(numbers(
            statement(sql)
                .bind(name.to_owned())
                .bind(length.as_millis() as i64),
            &self.pool,
        )
        .await?
        .pop())
    }

    /// False when another has taken over. A length of zero gives the lease up.
    pub(crate) async fn renew_lease(&self, term: u64, length: Duration) -> Result<bool> {
        let update = statement(format!(
            "UPDATE leader SET expires_at_ms = {NOW_MS} + $2 WHERE term = $1"
        ));
        Ok(update
            .bind(term as i64)
            .bind(length.as_millis() as i64)
            .execute(&self.pool)
            .await?
            .rows_affected()
            == 1)
    }

    pub(crate) async fn leader(&self) -> Result<Option<String>> {
        let sql = sqlx::AssertSqlSafe(format!(
            "SELECT name FROM leader WHERE expires_at_ms > {NOW_MS}"
        ));
        Ok(sqlx::query_scalar(sql).fetch_optional(&self.pool).await?)
    }

    pub(crate) async fn is_in_term(&self, term: u64) -> Result<bool> {
        Ok(numbers(sqlx::query("SELECT term FROM leader"), &self.pool).await? == [term])
    }
}
