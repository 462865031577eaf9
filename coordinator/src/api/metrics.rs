//! The coordinator's Prometheus metrics.

use evalfarm_model::result::Outcome;
use evalfarm_proto::{FarmStatus, Pool};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;

#[derive(Default)]
pub struct Metrics {
    pub is_leader: Gauge,
    pub jobs_sent: Counter,
    pub jobs_lost: Counter,
    pub packs_recovered: Counter,
    results: Family<[(&'static str, &'static str); 1], Counter>,
}

impl Metrics {
    pub fn recorded(&self, outcome: Outcome) {
        self.results
            .get_or_create(&[("outcome", outcome.name())])
            .inc();
    }

    /// Without a status the farm's gauges are left out: a backlog of zero would scale its workers away.
    pub fn render(&self, status: Option<FarmStatus>) -> String {
        let mut registry = Registry::with_prefix("evalfarm");
        registry.register(
            "leader",
            "1 on the coordinator that feeds the runs",
            self.is_leader.clone(),
        );
        registry.register("jobs_sent", "Jobs put on the queue", self.jobs_sent.clone());
        registry.register(
            "jobs_lost",
            "Jobs sent again after a worker or the queue lost them",
            self.jobs_lost.clone(),
        );
        registry.register(
            "packs_recovered",
            "Packs recorded without their report",
            self.packs_recovered.clone(),
        );
        registry.register(
            "results",
            "Results recorded, by outcome",
            self.results.clone(),
        );
        if let Some(status) = status {
            registry.register(
                "running_runs",
                "Runs in progress",
                ConstGauge::new(status.runs.len() as i64),
            );
            let mut by_pool = |name, help, value: fn(&Pool) -> u64| {
                let family = Family::<[(&str, String); 1], Gauge>::default();
                for pool in &status.pools {
                    family
                        .get_or_create(&[("pool", pool.name.clone())])
                        .set(value(pool) as i64);
                }
                registry.register(name, help, family);
            };
            by_pool("backlog_jobs", "Open jobs of running runs", |pool| {
                pool.backlog
            });
            by_pool("workers", "Workers that take jobs", |pool| pool.workers);
            by_pool("slots", "Jobs that those workers can run at once", |pool| {
                pool.slots
            });
        }
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &registry)
            .expect("a String takes any text");
        text
    }
}
