//! The worker's Prometheus metrics.

use evalfarm_model::result::Outcome;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

pub struct Metrics {
    registry: Registry,
    pub(crate) running: Gauge,
    pub(crate) packs: Counter,
    jobs: Family<[(&'static str, &'static str); 1], Counter>,
}

impl Default for Metrics {
    fn default() -> Self {
        let (running, packs, jobs) = (Gauge::default(), Counter::default(), Family::default());
        let mut registry = Registry::with_prefix("evalfarm_worker");
        registry.register("running_jobs", "Jobs that are running", running.clone());
        registry.register("packs", "Packs stored", packs.clone());
        registry.register("jobs", "Jobs ended, by outcome", jobs.clone());
        Self {
            registry,
            running,
            packs,
            jobs,
        }
    }
}

impl Metrics {
    pub(crate) fn running(&self) -> usize {
        self.running.get() as usize
    }

    pub(crate) fn ended(&self, outcome: Outcome) {
        self.jobs
            .get_or_create(&[("outcome", outcome.name())])
            .inc();
    }

    /// In the OpenMetrics text format.
    pub fn render(&self) -> String {
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry)
            .expect("a String takes any text");
        text
    }
}
