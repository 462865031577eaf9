//! This worker's shares of the farm's limits and budgets, and the calls that wait for them.

mod admission;
mod admission_queue;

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
use evalfarm_quota::{BudgetClaim, BudgetLease, Claim, Meter, Reservation, Resource, Seen, Window};
use governor::{DefaultKeyedRateLimiter, RateLimiter};
use parking_lot::RwLock;
use tokio::sync::Notify;

use self::admission::Charge;
pub use self::admission::{ADMISSION, JobAdmission};
use self::admission_queue::{AdmissionQueue, now};

const CLAIM_EVERY: Duration = Duration::from_millis(250);
/// Seconds. Then a gate's share goes back, and what was learnt of it is forgotten.
const KEPT_IDLE: f64 = 300.0;
const PROCESSES_A_CORE: usize = 4;

pub struct Quotas {
    /// Whether to find the concurrency that each model and server can take.
    is_adaptive: bool,
    own_limit: Option<DefaultKeyedRateLimiter<Resource>>,
    meters: RwLock<HashMap<Resource, Arc<AdmissionQueue<Meter>>>>,
    budget_leases: RwLock<HashMap<RunRound, Arc<AdmissionQueue<BudgetLease>>>>,
    version: AtomicU64,
    /// Something has happened that the leader should hear of at once.
    news: Arc<Notify>,
}

/// An admitted call, or a job's seat at a server. It is settled when dropped.
pub struct Pass {
    admission_queue: Arc<AdmissionQueue<Meter>>,
    reservation: Reservation,
    news: Arc<Notify>,
    pub seen: Seen,
}

impl Drop for Pass {
    fn drop(&mut self) {
        if self
            .admission_queue
            .change(|meter, now| meter.settle(self.reservation, self.seen, now))
        {
            self.news.notify_one();
        }
    }
}

impl Quotas {
    pub fn new(is_adaptive: bool, requests_per_minute: Option<NonZeroU32>) -> Self {
        let evenly = |rate| {
            RateLimiter::keyed(governor::Quota::per_minute(rate).allow_burst(NonZeroU32::MIN))
        };
        let (meters, budget_leases, version, news) = Default::default();
        Self {
            is_adaptive,
            own_limit: requests_per_minute.map(evenly),
            meters,
            budget_leases,
            version,
            news,
        }
    }

    fn admission_queue<K: Clone + Eq + std::hash::Hash, R>(
        &self,
        gates: &RwLock<HashMap<K, Arc<AdmissionQueue<R>>>>,
        key: &K,
        rule: impl FnOnce() -> R,
    ) -> Arc<AdmissionQueue<R>> {
        if let Some(admission_queue) = gates.read().get(key) {
            return admission_queue.clone();
        }
        let admission_queue = gates
            .write()
            .entry(key.clone())
            .or_insert_with(|| Arc::new(AdmissionQueue::new(rule())))
            .clone();
        self.news.notify_one();
        admission_queue
    }

    pub fn budget_lease(&self, of: &RunRound) -> Arc<AdmissionQueue<BudgetLease>> {
        self.admission_queue(&self.budget_leases, of, BudgetLease::default)
    }

    async fn admit(
        &self,
        admission: &JobAdmission,
        resource: &Resource,
        tokens: u64,
        window: impl FnOnce() -> Option<Window>,
    ) -> Pass {
        let is_model = matches!(resource, Resource::Model { .. });
        let admission_queue = self.admission_queue(&self.meters, resource, || {
            Meter::new(is_model, window().filter(|_| self.is_adaptive), now())
        });
        let reservation = admission
            .pass(&admission_queue, |meter, now| meter.admit(tokens, now))
            .await;
        Pass {
            admission_queue,
            reservation,
            news: self.news.clone(),
            seen: Seen::default(),
        }
    }

    /// To be held for as long as the job has a session with the server.
    pub async fn seat(&self, admission: &JobAdmission, server: &Server) -> Pass {
        let window = || {
            let processes = || {
                (PROCESSES_A_CORE * std::thread::available_parallelism().map_or(1, usize::from))
                    as u32
            };
            Some(Window::for_server(
                matches!(server.transport, Transport::Stdio { .. }).then(processes),
            ))
        };
        self.admit(
            admission,
            &Resource::Sessions {
                id: server.id.as_str().into(),
            },
            0,
            window,
        )
        .await
    }

    pub fn is_adaptive(&self) -> bool {
        self.is_adaptive
    }

    pub fn receive(&self, shares: Shares) {
        for (resource, grant) in shares.grants {
            self.meters
                .read()
                .get(&resource)
                .inspect(|admission_queue| {
                    admission_queue.change(|meter, now| meter.grant(grant, now))
                });
        }
        for (of, allowance) in shares.allowances {
            self.budget_leases
                .read()
                .get(&of)
                .inspect(|admission_queue| {
                    admission_queue
                        .change(|budget_lease, _| budget_lease.claim.allowance = allowance)
                });
        }
        self.version.store(shares.version, Ordering::Release);
        self.news.notify_one();
    }

    pub fn demand(&self, worker: &str) -> Demand {
        fn is_kept<R>(admission_queue: &Arc<AdmissionQueue<R>>) -> bool {
            Arc::strong_count(admission_queue) > 1
                || admission_queue.look(|_, line, now| line.idle_for(now) < KEPT_IDLE)
        }
        self.meters
            .write()
            .retain(|_, admission_queue| is_kept(admission_queue));
        self.budget_leases
            .write()
            .retain(|_, admission_queue| is_kept(admission_queue));
        // Read first, so that the claims are never older than the version that they confirm.
        let version = self.version.load(Ordering::Acquire);
        let claim = |(resource, admission_queue): (&Resource, &Arc<AdmissionQueue<Meter>>)| {
            admission_queue.look(|meter, line, now| {
                let claim = Claim {
                    waiting: line.len(),
                    blocked: line.blocked(now),
                    priority: line.priority(now),
                    ..meter.claim(now)
                };
                (resource.clone(), claim, line.runs())
            })
        };
        let budget_lease =
            |(of, admission_queue): (&RunRound, &Arc<AdmissionQueue<BudgetLease>>)| {
                (
                    of.clone(),
                    admission_queue.look(|budget_lease, line, _| BudgetClaim {
                        calls_waiting: line.len(),
                        ..budget_lease.claim
                    }),
                )
            };
        let (claims, budget_leases) = (
            self.meters.read().iter().map(claim).collect(),
            self.budget_leases.read().iter().map(budget_lease).collect(),
        );
        Demand {
            worker: worker.to_owned(),
            version,
            claims,
            budget_leases,
        }
    }

    pub async fn keep_claiming(&self, worker: &str, queue: &dyn Queue) {
        loop {
            tokio::time::timeout(CLAIM_EVERY, self.news.notified())
                .await
                .ok();
            let demand = self.demand(worker);
            if !demand.claims.is_empty() || !demand.budget_leases.is_empty() {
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
        let admission = ADMISSION.with(Arc::clone);
        if !matches!(resource, Resource::Model { .. }) {
            let pass = self.admit(&admission, resource, 0, || None).await;
            return Box::new(Call {
                pass,
                charge: None,
                estimated_tokens,
            });
        }
        let charge = admission.charge().await;
        if let Some(own_limit) = &self.own_limit {
            own_limit.until_key_ready(resource).await;
        }
        let pass = self
            .admit(&admission, resource, estimated_tokens, || {
                Some(Window::for_model())
            })
            .await;
        admission.begin();
        Box::new(Call {
            pass,
            charge,
            estimated_tokens,
        })
    }
}

impl Permit for Call {
    fn settle(mut self: Box<Self>, observed: Observation) {
        let Observation {
            throttled,
            failed,
            retry_after,
            usage,
            may_be_billed,
            ..
        } = observed;
        let limits = [
            observed.requests,
            observed.tokens,
            observed.input_tokens,
            observed.output_tokens,
        ];
        self.pass.seen = Seen {
            throttled,
            failed,
            retry_after: retry_after.map(|wait| wait.as_secs_f64()),
            usage,
            announced: limits
                .map(|limit| Some(limit?.per_minute as f64 / 60.0).filter(|&rate| rate > 0.0)),
            remaining: limits.map(|limit| Some(limit?.remaining? as f64)),
            took: (!throttled).then(|| now() - self.pass.reservation.at),
        };
        if let Some(charge) = self
            .charge
            .as_mut()
            .filter(|_| usage.is_some() || may_be_billed)
        {
            // A provider that gives no counts must not make a budget endless.
            charge.usage = usage.unwrap_or(Usage {
                input: self.estimated_tokens,
                ..Usage::default()
            });
        }
    }
}
