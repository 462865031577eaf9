//! Takes jobs, runs and grades them, stores their traces and reports. It knows no database.

mod access;
mod breakers;
mod grading;
mod held_jobs;
mod intake;
mod job;
mod lanes;
mod logins;
mod metrics;
mod packer;
mod quota;
mod redact;
mod regrade;
mod run_context;
mod secret_parts;
mod spend;
mod stall;
mod trouble;
mod worker_requests;

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use evalfarm_agent::Runtime;
use evalfarm_model::result::JobError;
use evalfarm_queue::{Control, Presence, Queue, Signal};
use evalfarm_traces::Storage;
use futures::StreamExt;
use futures::stream::BoxStream;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

pub use crate::access::{Trust, fill_as_user, variable};
use crate::held_jobs::HeldJobs;
use crate::lanes::Lanes;
use crate::logins::Logins;
pub use crate::metrics::Metrics;
use crate::quota::Quotas;
use crate::run_context::RunContexts;
use crate::stall::Stalls;
use crate::trouble::Troubles;
use crate::worker_requests::WorkerRequests;

/// A heartbeat names every job that the worker holds, and must fit in one message.
pub const MAX_SLOTS: usize = 50_000;
/// With no concurrency given, quota and the speed of models and servers decide, up to this.
const ADAPTIVE_SLOTS: usize = 1024;
const HEARTBEAT: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Queue(#[from] evalfarm_queue::Error),
    #[error(transparent)]
    Agent(#[from] JobError),
}

pub struct Settings {
    /// Unique among the farm's workers.
    pub name: String,
    pub pools: Vec<String>,
    /// The most jobs that run at once. Without it the worker finds the level itself.
    pub concurrency: Option<u32>,
    /// For each credential and model, beneath this worker's share of the farm's limits.
    pub requests_per_minute: Option<NonZeroU32>,
    /// The longest that a finished job waits for others to share its pack. A crash loses that much paid work.
    pub pack_delay: Duration,
    pub trust: Trust,
}

pub struct Worker {
    name: String,
    pools: Vec<String>,
    slots: usize,
    pack_delay: Duration,
    queue: Arc<dyn Queue>,
    storage: Storage,
    runtime: Runtime,
    contexts: RunContexts,
    lanes: Arc<Lanes>,
    quotas: Arc<Quotas>,
    held_jobs: HeldJobs,
    worker_requests: WorkerRequests,
    troubles: Troubles,
    stalls: Stalls,
    draining: CancellationToken,
    pub metrics: Metrics,
}

impl Worker {
    pub fn new(
        settings: Settings,
        queue: Arc<dyn Queue>,
        storage: Storage,
    ) -> Result<Arc<Self>, Error> {
        let Settings {
            name,
            pools,
            concurrency,
            requests_per_minute,
            pack_delay,
            trust,
        } = settings;
        let slots = concurrency
            .map_or(ADAPTIVE_SLOTS, |slots| slots as usize)
            .clamp(1, MAX_SLOTS);
        let quotas = Arc::new(Quotas::new(concurrency.is_none(), requests_per_minute));
        Ok(Arc::new(Self {
            runtime: Runtime::new(quotas.clone())?,
            quotas,
            contexts: RunContexts::new(trust, Logins::new(name.clone(), queue.clone())),
            lanes: Lanes::new(pools.clone(), slots),
            held_jobs: HeldJobs::default(),
            worker_requests: WorkerRequests::default(),
            troubles: Troubles::default(),
            stalls: Stalls::default(),
            draining: CancellationToken::new(),
            metrics: Metrics::default(),
            name,
            pools,
            slots,
            pack_delay,
            queue,
            storage,
        }))
    }

    /// Works until it has drained. By then every job that it took is stored, and every session closed.
    pub async fn run(self: Arc<Self>) -> Result<(), Error> {
        let controls = self.queue.controls(&self.name).await?;
        // Coordinators name the lanes too, but none may be up.
        self.lanes.fed(&self.queue.lanes().await?);
        let listening = AbortOnDropHandle::new(tokio::spawn(self.clone().listen(controls)));
        let worker = self.clone();
        let watching = AbortOnDropHandle::new(tokio::spawn(async move {
            tokio::join!(
                worker.stalls.watch(),
                worker.quotas.keep_claiming(&worker.name, &*worker.queue)
            )
        }));

        let (finished, to_pack) = mpsc::channel(packer::WAITING_TRACES);
        let packing = AbortOnDropHandle::new(tokio::spawn(packer::pack(self.clone(), to_pack)));
        intake::take_jobs(&self, finished).await;
        packing.await.ok();
        self.runtime.closed().await;

        drop((listening, watching));
        self.queue
            .announce(Signal::Demand(self.quotas.demand(&self.name)))
            .await;
        self.queue
            .announce(Signal::Presence(Presence {
                leaving: true,
                ..self.presence()
            }))
            .await;
        Ok(())
    }

    /// Takes no more jobs, and finishes those that it has.
    pub fn drain(&self) {
        self.draining.cancel();
    }

    /// Drains, and ends its running jobs as cancelled.
    pub fn abort(&self) {
        self.drain();
        self.held_jobs.stop_all();
    }

    pub fn is_ready(&self) -> bool {
        self.queue.is_connected() && !self.draining.is_cancelled() && self.trouble().is_none()
    }

    /// What has been failing, if the trace store or the queue has.
    pub fn trouble(&self) -> Option<String> {
        self.troubles.oldest()
    }

    fn presence(&self) -> Presence {
        Presence {
            worker: self.name.clone(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            pools: self.pools.clone(),
            slots: self.slots,
            running: self.metrics.running(),
            draining: self.draining.is_cancelled(),
            leaving: false,
            trouble: self.trouble(),
            held: self.held_jobs.list(),
        }
    }

    /// Obeys the leader, and answers each of its beats with a heartbeat.
    async fn listen(self: Arc<Self>, mut controls: BoxStream<'static, Control>) {
        let mut heartbeat = tokio::time::interval(HEARTBEAT + HEARTBEAT / 5);
        heartbeat.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                Some(control) = controls.next() => match control {
                    Control::Fed(lanes) => self.lanes.fed(&lanes),
                    Control::Stop(round) => {
                        self.held_jobs.stop(round);
                        heartbeat.reset_after(HEARTBEAT / 20);
                    }
                    Control::Avoid { run, workers } => {
                        workers.iter().filter(|(name, _)| *name == self.name).for_each(|&(_, agent)| self.lanes.avoid(run, agent));
                    }
                    Control::Shares(shares) => self.quotas.receive(shares),
                    Control::WorkerRequest(assignment) => self.accept_worker_request(assignment).await,
                    Control::Token { public_key, sealed, .. } => self.contexts.logins.hear(public_key, sealed),
                    Control::Beat { lanes, .. } => {
                        self.lanes.fed(&lanes);
                        heartbeat.reset_immediately();
                    }
                },
                _ = heartbeat.tick() => self.queue.announce(Signal::Presence(self.presence())).await,
            }
        }
    }
}
