//! A history to read from: real runs, and copies of them made in SQL.

use std::time::Instant;

use serde_json::json;
use sqlx::{AnyConnection, AssertSqlSafe, Column, Connection, Executor, Row};

use crate::support::{Farm, Process, Project, RUNTIME, Setup, free_port};

/// As the search index numbers its entries.
const JOB_BITS: u32 = 38;

type Maker = fn() -> History;

pub enum History {
    Local {
        project: Box<Project>,
        url: String,
        _server: Process,
    },
    Farm(Box<Farm>),
}

/// In milliseconds: the first call, which fills the caches, and the median of five more.
pub fn first_and_median_ms(mut call: impl FnMut()) -> [f64; 2] {
    let mut times = [(); 6].map(|()| {
        let start = Instant::now();
        call();
        start.elapsed().as_secs_f64() * 1000.0
    });
    times[1..].sort_by(f64::total_cmp);
    [times[0], times[3]]
}

impl History {
    pub const SIZES: [(&str, Maker); 2] = [("local", Self::local), ("farm", Self::farm)];

    fn local() -> Self {
        let (project, address) = (Project::local(), format!("127.0.0.1:{}", free_port()));
        let mut server = project.start(&format!("serve --listen {address}"));
        server.until_it_says("The dashboard is at");
        Self::Local {
            project: project.into(),
            url: format!("http://{address}"),
            _server: server,
        }
    }

    fn farm() -> Self {
        let mut farm = Farm::with(Setup {
            lease: "",
            ..Setup::default()
        });
        farm.add_worker(&["--concurrency 128"]);
        Self::Farm(farm.into())
    }

    pub fn project(&self) -> &Project {
        match self {
            Self::Local { project, .. } => project,
            Self::Farm(farm) => &farm.project,
        }
    }

    pub fn url(&self) -> String {
        match self {
            Self::Local { url, .. } => url.clone(),
            Self::Farm(farm) => farm.url(0),
        }
    }

    /// Two agents, of which one fails a quarter of the cases. `swapped` makes that the other one.
    pub fn run(&self, jobs: u64, swapped: bool) {
        let (project, models) = (
            self.project(),
            if swapped {
                ["hasty", "careful"]
            } else {
                ["careful", "hasty"]
            },
        );
        project.write_fees(jobs / 2, 0);
        let mut eval: serde_json::Value = serde_json::from_str(&project.read("eval.yaml")).unwrap();
        let agent = |(id, model)| json!({ "id": id, "provider": "anthropic", "model": format!("scripted-{model}"), "price": { "input": 1, "output": 5 } });
        eval["agents"] = ["a", "b"].into_iter().zip(models).map(agent).collect();
        project.write("eval.yaml", eval);
        crate::timed(project, "--concurrency 128", 1);
    }

    pub fn index(&self) {
        assert!(
            self.project()
                .command("results index")
                .output()
                .unwrap()
                .status
                .success()
        );
        if let Self::Farm(farm) = self {
            farm.postgres.sql("VACUUM ANALYZE");
        }
    }

    /// Gives runs `source + 1` to `last` the rows of `source`, and each run a day of its own.
    /// SQLite's index cannot be read back, so only on a farm are the copies searched.
    pub fn copy(&self, source: u64, last: u64) {
        let url = match self {
            Self::Local { project, .. } => {
                format!("sqlite://{}", project.path("home/history.db").display())
            }
            Self::Farm(farm) => farm.postgres.url.clone(),
        };
        let is_farm = matches!(self, Self::Farm(_));
        sqlx::any::install_default_drivers();
        RUNTIME.block_on(async {
            let (mut database, mut steps) = (AnyConnection::connect(&url).await.unwrap(), Vec::new());
            for table in ["runs", "run_agents", "results", "run_cases", "run_counts"] {
                let row = database.fetch_one(AssertSqlSafe(format!("SELECT * FROM {table} LIMIT 1"))).await.unwrap();
                let columns: Vec<_> = row.columns().iter().map(Column::name).filter(|name| *name != "id").collect();
                let value = |column: &&str| match *column {
                    "run_id" => "COPY".to_owned(),
                    "folder" => "folder || COPY".to_owned(),
                    "idempotency_key" => "NULL".to_owned(),
                    other => other.to_owned(),
                };
                let (values, key) =
                    (Vec::from_iter(columns.iter().map(value)), if table == "runs" { "id" } else { "run_id" });
                let (columns, values) = (columns.join(", "), values.join(", "));
                steps.push(format!(
                    "INSERT INTO {table} ({columns}) SELECT {values} FROM {table} WHERE {key} = {source}"
                ));
            }
            steps.extend(is_farm.then(|| {
                format!(
                    "INSERT INTO job_terms SELECT id + ((COPY - {source})::bigint << {JOB_BITS}), terms FROM job_terms \
                     WHERE id >= {} AND id < {}",
                    source << JOB_BITS,
                    (source + 1) << JOB_BITS
                )
            }));
            let copies = (source + 1..=last)
                .map(|copy| format!("BEGIN; {}; COMMIT", steps.join("; ").replace("COPY", &copy.to_string())));
            let on_farm = |sql: &str| is_farm.then(|| sql.to_owned());
            let age = format!("({last} - id) * 86400000");
            let all = (on_farm("DROP INDEX job_terms_by_term").into_iter().chain(copies))
                .chain([format!(
                    "UPDATE runs SET created_at_ms = created_at_ms - {age}, ended_at_ms = ended_at_ms - {age}"
                )])
                .chain(on_farm(
                    "SET maintenance_work_mem = '2GB'; CREATE INDEX job_terms_by_term ON job_terms USING gin (terms)",
                ))
                .chain(on_farm("ANALYZE"));
            for sql in all {
                database.execute(sqlx::raw_sql(AssertSqlSafe(sql))).await.unwrap();
            }
        });
    }
}
