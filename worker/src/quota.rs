//! This worker's shares of the farm's limits and budgets, and the calls that wait for them.

mod gate;
mod standing;

use std::collections::HashMap;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use evalfarm_agent::{Observation, Permit, Quota};
use evalfarm_model::result::Usage;
use evalfarm_model::spec::{Server, Transport};
use evalfarm_queue::{Demand, Queue, RunRound, Shares, Signal};
use evalfarm_quota::{Claim, Meter, Purse, PurseClaim, Reservation, Resource, Seen, Window};
use governor::{DefaultKeyedRateLimiter, RateLimiter};
use parking_lot::RwLock;
use tokio::sync::Notify;

use self::gate::{Gate, now};
use self::standing::Charge;
pub use self::standing::{STANDING, Standing};

const CLAIM_EVERY: Duration = Duration::from_millis(250);
/// Seconds. Then a gate's share goes back, and what was learnt of it is forgotten.
const KEPT_IDLE: f64 = 300.0;
const PROCESSES_A_CORE: usize = 4;

pub struct Quotas {
    /// Whether to find the concurrency that each model and server can take.
    is_adaptive: bool,
    own_limit: Option<DefaultKeyedRateLimiter<Resource>>,
    meters: RwLock<HashMap<Resource, Arc<Gate<Meter>>>>,
    purses: RwLock<HashMap<RunRound, Arc<Gate<Purse>>>>,
    version: AtomicU64,
    /// Something has happened that the leader should hear of at once.
    news: Arc<Notify>,
}

/// An admitted call, or a job's seat at a server. It is settled when dropped.
pub struct Pass {
    gate: Arc<Gate<Meter>>,
    reservation: Reservation,
    news: Arc<Notify>,
    pub seen: Seen,
}

impl Drop for Pass {
    fn drop(&mut self) {
        if self.gate.change(|meter, now| meter.settle(self.reservation, self.seen, now)) {
            self.news.notify_one();
        }
    }
}

impl Quotas {
    pub fn new(is_adaptive: bool, requests_per_minute: Option<NonZeroU32>) -> Self {
        let evenly = |rate| RateLimiter::keyed(governor::Quota::per_minute(rate).allow_burst(NonZeroU32::MIN));
        let (meters, purses, version, news) = Default::default();
        Self { is_adaptive, own_limit: requests_per_minute.map(evenly), meters, purses, version, news }
    }

    fn gate<K: Clone + Eq + std::hash::Hash, R>(
        &self,
        gates: &RwLock<HashMap<K, Arc<Gate<R>>>>,
        key: &K,
        rule: impl FnOnce() -> R,
    ) -> Arc<Gate<R>> {
        if let Some(gate) = gates.read().get(key) {
            return gate.clone();
        }
        let gate = gates.write().entry(key.clone()).or_insert_with(|| Arc::new(Gate::new(rule()))).clone();
        self.news.notify_one();
        gate
    }

    pub fn purse(&self, of: &RunRound) -> Arc<Gate<Purse>> {
        self.gate(&self.purses, of, Purse::default)
    }

    async fn admit(
        &self,
        standing: &Standing,
        resource: &Resource,
        tokens: u64,
        window: impl FnOnce() -> Option<Window>,
    ) -> Pass {
        let is_model = matches!(resource, Resource::Model { .. });
        let gate =
            self.gate(&self.meters, resource, || Meter::new(is_model, window().filter(|_| self.is_adaptive), now()));
        let reservation = standing.pass(&gate, |meter, now| meter.admit(tokens, now)).await;
        Pass { gate, reservation, news: self.news.clone(), seen: Seen::default() }
    }

    /// To be held for as long as the job has a session with the server.
    pub async fn seat(&self, standing: &Standing, server: &Server) -> Pass {
        let window = || {
            let processes = || (PROCESSES_A_CORE * std::thread::available_parallelism().map_or(1, usize::from)) as u32;
            Some(Window::for_server(matches!(server.transport, Transport::Stdio { .. }).then(processes)))
        };
        self.admit(standing, &Resource::Sessions { id: server.id.as_str().into() }, 0, window).await
    }

    pub fn is_adaptive(&self) -> bool {
        self.is_adaptive
    }

    pub fn receive(&self, shares: Shares) {
        for (resource, grant) in shares.grants {
            self.meters.read().get(&resource).inspect(|gate| gate.change(|meter, now| meter.grant(grant, now)));
        }
        for (of, allowance) in shares.allowances {
            self.purses.read().get(&of).inspect(|gate| gate.change(|purse, _| purse.claim.allowance = allowance));
        }
        self.version.store(shares.version, Ordering::Release);
        self.news.notify_one();
    }

    pub fn demand(&self, worker: &str) -> Demand {
        fn is_kept<R>(gate: &Arc<Gate<R>>) -> bool {
            Arc::strong_count(gate) > 1 || gate.look(|_, line, now| line.idle_for(now) < KEPT_IDLE)
        }
        self.meters.write().retain(|_, gate| is_kept(gate));
        self.purses.write().retain(|_, gate| is_kept(gate));
        // Read first, so that the claims are never older than the version that they confirm.
        let version = self.version.load(Ordering::Acquire);
        let claim = |(resource, gate): (&Resource, &Arc<Gate<Meter>>)| {
            gate.look(|meter, line, now| {
                let claim = Claim {
                    waiting: line.len(),
                    blocked: line.blocked(now),
                    priority: line.priority(now),
                    ..meter.claim(now)
                };
                (resource.clone(), claim, line.runs())
            })
        };
        let purse = |(of, gate): (&RunRound, &Arc<Gate<Purse>>)| {
            (of.clone(), gate.look(|purse, line, _| PurseClaim { calls_waiting: line.len(), ..purse.claim }))
        };
        let (claims, purses) =
            (self.meters.read().iter().map(claim).collect(), self.purses.read().iter().map(purse).collect());
        Demand { worker: worker.to_owned(), version, claims, purses }
    }

    pub async fn keep_claiming(&self, worker: &str, queue: &dyn Queue) {
        loop {
            tokio::time::timeout(CLAIM_EVERY, self.news.notified()).await.ok();
            let demand = self.demand(worker);
            if !demand.claims.is_empty() || !demand.purses.is_empty() {
                queue.announce(Signal::Demand(demand)).await;
            }
        }
    }
}

struct Call {
    pass: Pass,
    charge: Option<Charge>,
    estimated_tokens: u64,
}

#[async_trait]
impl Quota for Quotas {
    async fn acquire(&self, resource: &Resource, estimated_tokens: u64) -> Box<dyn Permit> {
        let standing = STANDING.with(Arc::clone);
        if !matches!(resource, Resource::Model { .. }) {
            let pass = self.admit(&standing, resource, 0, || None).await;
            return Box::new(Call { pass, charge: None, estimated_tokens });
        }
        let charge = standing.charge().await;
        if let Some(own_limit) = &self.own_limit {
            own_limit.until_key_ready(resource).await;
        }
        let pass = self.admit(&standing, resource, estimated_tokens, || Some(Window::for_model())).await;
        standing.begin();
        Box::new(Call { pass, charge, estimated_tokens })
    }
}

impl Permit for Call {
    fn settle(mut self: Box<Self>, observed: Observation) {
        let Observation { throttled, failed, retry_after, usage, may_be_billed, .. } = observed;
        let limits = [observed.requests, observed.tokens, observed.input_tokens, observed.output_tokens];
        self.pass.seen = Seen {
            throttled,
            failed,
            retry_after: retry_after.map(|wait| wait.as_secs_f64()),
            usage,
            announced: limits.map(|limit| Some(limit?.per_minute as f64 / 60.0).filter(|&rate| rate > 0.0)),
            remaining: limits.map(|limit| Some(limit?.remaining? as f64)),
            took: (!throttled).then(|| now() - self.pass.reservation.at),
        };
        if let Some(charge) = self.charge.as_mut().filter(|_| usage.is_some() || may_be_billed) {
            // A provider that gives no counts must not make a budget endless.
            charge.usage = usage.unwrap_or(Usage { input: self.estimated_tokens, ..Usage::default() });
        }
    }
}
