//! Rows go in and come out as JSON. One statement then writes any number of them, alike on both databases.

use serde::Serialize;
use serde::de::DeserializeOwned;
use sqlx::any::{AnyArguments, AnyRow};
use sqlx::query::Query;
use sqlx::{Any, AssertSqlSafe, Executor, Row};

use super::{Dialect, Store};
use crate::Result;

/// A type whose fields are named after a table's columns.
pub trait Table: DeserializeOwned {
    const NAME: &str;
    /// Separated by white space.
    const COLUMNS: &str;
    const KEY: &str;
}

pub type Statement = Query<'static, Any, AnyArguments>;

fn each_column<T: Table>(form: impl Fn(&str) -> String) -> String {
    T::COLUMNS
        .split_whitespace()
        .map(form)
        .collect::<Vec<_>>()
        .join(", ")
}

/// Texts are always bound, and never part of `sql`.
pub fn statement(sql: String) -> Statement {
    sqlx::query(AssertSqlSafe(sql))
}

impl Store {
    /// `rest` follows the table's name.
    pub(super) fn select<T: Table>(&self, rest: &str) -> Statement {
        self.select_with::<T>("", rest)
    }

    /// Also gives the column `extra`, which the database fills itself.
    pub(super) fn select_with<T: Table>(&self, extra: &str, rest: &str) -> Statement {
        self.select_from(
            &format!("{} {extra}", T::COLUMNS),
            &format!("{} {rest}", T::NAME),
        )
    }

    /// `source` follows `FROM`.
    pub(super) fn select_from(&self, columns: &str, source: &str) -> Statement {
        let pairs = Vec::from_iter(
            columns
                .split_whitespace()
                .map(|column| format!("'{column}', {column}")),
        )
        .join(", ");
        let object = if self.dialect == Dialect::Postgres {
            "json_build_object"
        } else {
            "json_object"
        };
        statement(format!(
            "SELECT CAST({object}({pairs}) AS TEXT) FROM {source}"
        ))
    }

    /// `rest` may hold `ON CONFLICT` and `RETURNING`.
    pub(super) fn insert<T: Table>(
        &self,
        rows: &[impl Serialize],
        rest: &str,
    ) -> Result<Statement> {
        let (table, columns) = (T::NAME, each_column::<T>(str::to_owned));
        let source = match self.dialect {
            Dialect::Postgres => {
                format!("{columns} FROM json_populate_recordset(NULL::{table}, $1::json)")
            }
            Dialect::Sqlite => {
                format!(
                    "{} FROM jsonb_each($1)",
                    each_column::<T>(|column| format!("value ->> '{column}'"))
                )
            }
        };
        // Without a WHERE, SQLite reads ON CONFLICT as part of a join.
        let sql = format!("INSERT INTO {table} ({columns}) SELECT {source} WHERE true {rest}");
        Ok(statement(sql).bind(serde_json::to_string(rows)?))
    }

    pub(super) fn upsert<T: Table>(&self, rows: &[impl Serialize]) -> Result<Statement> {
        let changes = each_column::<T>(|column| format!("{column} = excluded.{column}"));
        self.insert::<T>(
            rows,
            &format!("ON CONFLICT ({}) DO UPDATE SET {changes}", T::KEY),
        )
    }
}

pub async fn rows<'c, T: DeserializeOwned>(
    select: Statement,
    on: impl Executor<'c, Database = Any>,
) -> Result<Vec<T>> {
    select.fetch_all(on).await?.iter().map(parsed).collect()
}

pub fn parsed<T: DeserializeOwned>(row: &AnyRow) -> Result<T> {
    Ok(serde_json::from_str(&row.try_get::<String, _>(0)?)?)
}

/// The first column of each row.
pub async fn numbers<'c>(
    select: Statement,
    on: impl Executor<'c, Database = Any>,
) -> Result<Vec<u64>> {
    select
        .fetch_all(on)
        .await?
        .iter()
        .map(|row| Ok(row.try_get::<i64, _>(0)? as u64))
        .collect()
}
