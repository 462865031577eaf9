//! The schema's versions. They are listed by hand, because sqlx's macro would build both drivers a second time.

use sqlx::SqlStr;
use sqlx::migrate::{Migration, MigrationType, Migrator};

pub fn postgres() -> Migrator {
    in_order(&[
        (
            "runs",
            include_str!("../../../migrations/postgres/0001_runs.sql"),
        ),
        (
            "gates",
            include_str!("../../../migrations/postgres/0002_gates.sql"),
        ),
    ])
}

pub fn sqlite() -> Migrator {
    in_order(&[
        (
            "runs",
            include_str!("../../../migrations/sqlite/0001_runs.sql"),
        ),
        (
            "gates",
            include_str!("../../../migrations/sqlite/0002_gates.sql"),
        ),
    ])
}

fn in_order(steps: &[(&'static str, &'static str)]) -> Migrator {
    let migrations = (1..).zip(steps).map(|(version, &(description, sql))| {
        let is_outside_transaction = false;
        Migration::new(
            version,
            description.into(),
            MigrationType::Simple,
            SqlStr::from_static(sql),
            is_outside_transaction,
        )
    });
    Migrator::with_migrations(migrations.collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_file_is_listed() {
        for (folder, listed) in [("postgres", postgres()), ("sqlite", sqlite())] {
            let files = std::fs::read_dir(format!(
                "{}/../migrations/{folder}",
                env!("CARGO_MANIFEST_DIR")
            ))
            .unwrap();
            assert_eq!(files.count(), listed.iter().count(), "{folder}");
        }
    }
}
