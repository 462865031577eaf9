//! The database. Queries are written once, in the SQL that Postgres and SQLite share.

mod cases;
mod gates;
mod lease;
mod listing;
mod logins;
mod migrations;
mod record;
mod results;
mod rollups;
mod run_rows;
mod runs;
mod saved;
mod table;
mod tokens;
mod trends;
mod words;

use std::path::Path;
use std::time::Duration;

use sqlx::any::AnyPoolOptions;
use sqlx::{Any, AnyPool, Connection, Executor, Transaction};
use url::Url;

pub use self::gates::{BaselineRow, PoolEntry};
pub use self::results::ResultFilter;
pub use self::run_rows::{AgentRow, RunKind, RunRow, RunState, StoredRun};
pub use self::saved::SavedRow;
pub use self::tokens::TokenRow;
pub use self::trends::{Dated, MAX_TREND_ROWS};
pub use self::words::Terms;
use crate::{Error, Result};

#[derive(Clone)]
pub struct Store {
    pool: AnyPool,
    dialect: Dialect,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Dialect {
    Postgres,
    Sqlite,
}

/// NORMAL can lose the last commits in a power cut, and the packs then give them back.
const SQLITE_SETTINGS: &str = "PRAGMA busy_timeout = 60000; PRAGMA synchronous = NORMAL; PRAGMA journal_mode = WAL; \
                               PRAGMA cache_size = -16000; PRAGMA journal_size_limit = 67108864";
/// A frozen coordinator must not keep a run's row locked. Compiling a query would take longer than running it.
const POSTGRES_SETTINGS: &str = "SET idle_in_transaction_session_timeout = '10s'; SET client_min_messages = warning; SET jit = off";

impl Store {
    /// Connects and migrates.
    pub async fn postgres(url: &str) -> Result<Self> {
        if !url.starts_with("postgres://") && !url.starts_with("postgresql://") {
            return Err(Error::Request(
                "EVALFARM_DATABASE_URL must start with postgres://".to_owned(),
            ));
        }
        Self::open(url, Dialect::Postgres, Error::Connect).await
    }

    pub(crate) async fn sqlite(file: &Path) -> Result<Self> {
        let url = Url::from_file_path(file)
            .map_err(|()| Error::Request(format!("{} is not absolute", file.display())))?;
        Self::open(
            &format!("sqlite://{}?mode=rwc", url.path()),
            Dialect::Sqlite,
            |error| Error::History(file.to_owned(), error),
        )
        .await
    }

    async fn open(
        url: &str,
        dialect: Dialect,
        unreachable: impl Fn(sqlx::Error) -> Error,
    ) -> Result<Self> {
        sqlx::any::install_default_drivers();
        let (settings, migrations, connections, patience) = match dialect {
            Dialect::Postgres => (POSTGRES_SETTINGS, migrations::postgres(), 16, 3),
            Dialect::Sqlite => (SQLITE_SETTINGS, migrations::sqlite(), 6, 90),
        };
        // Not from the pool, which would keep trying and then report only that it timed out.
        let mut first = sqlx::AnyConnection::connect(url)
            .await
            .map_err(&unreachable)?;
        first.execute(settings).await.map_err(&unreachable)?;
        migrations.run(&mut first).await?;
        let pool = AnyPoolOptions::new()
            .max_connections(connections)
            .test_before_acquire(dialect == Dialect::Postgres)
            .acquire_timeout(Duration::from_secs(patience))
            .after_connect(move |connection, _| {
                Box::pin(async move { connection.execute(settings).await.map(drop) })
            })
            .connect(url)
            .await?;
        first.close().await?;
        Ok(Self { pool, dialect })
    }

    pub(crate) async fn close(&self) {
        self.pool.close().await;
    }

    pub(crate) async fn ping(&self) -> Result<()> {
        self.pool.execute("SELECT 1").await?;
        Ok(())
    }

    /// SQLite takes its write lock at once, since a reader that upgrades fails instead of waiting.
    async fn begin(&self) -> Result<Transaction<'static, Any>> {
        Ok(self
            .pool
            .begin_with(if self.dialect == Dialect::Sqlite {
                "BEGIN IMMEDIATE"
            } else {
                "BEGIN"
            })
            .await?)
    }
}

/// Numbers for an `IN (…)` list, which may be empty.
fn number_list(numbers: impl IntoIterator<Item = u64>) -> String {
    numbers.into_iter().fold("-1".to_owned(), |list, number| {
        list + "," + &number.to_string()
    })
}
