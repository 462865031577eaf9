//! The workers that have been heard from, and the clock that their silence is measured by.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use evalfarm_queue::{Control, Demand, Presence, Signal};
use futures::StreamExt;
use futures::stream::BoxStream;
use parking_lot::Mutex;

use crate::Coordinator;

pub const BEATS_A_LEASE: u32 = 10;
/// Every live worker speaks within this time, with or without a leader.
const ROLL_CALL: Duration = Duration::from_millis(2500);
const REMEMBERED_LEAVERS: usize = 256;

pub struct WorkerRegistry {
    /// Marks this coordinator's own beats.
    pub id: u64,
    pub newcomer: tokio::sync::Notify,
    lease: Duration,
    since: Instant,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    beats: u64,
    workers: BTreeMap<String, Heard>,
    /// Each worker's last.
    demands: BTreeMap<String, (Arc<Demand>, Instant)>,
    /// The last few that said goodbye.
    left: VecDeque<String>,
}

#[derive(Clone)]
pub struct Heard {
    pub presence: Arc<Presence>,
    pub beat: u64,
    at: Instant,
}

impl WorkerRegistry {
    pub fn new(lease: Duration) -> Self {
        Self {
            id: fastrand::u64(..),
            newcomer: Default::default(),
            lease,
            since: Instant::now(),
            state: Mutex::default(),
        }
    }

    /// How many of this coordinator's beats have come back. It stands still while the queue or this process does.
    pub fn beats(&self) -> u64 {
        self.state.lock().beats
    }

    /// Whether a worker that is not listed is known to be absent.
    pub fn is_complete(&self) -> bool {
        self.since.elapsed() > ROLL_CALL
    }

    pub fn workers(&self) -> Vec<Heard> {
        let mut state = self.state.lock();
        state
            .workers
            .retain(|_, heard| heard.at.elapsed() < self.lease.max(ROLL_CALL));
        state.workers.values().cloned().collect()
    }

    /// Workers that take new jobs of the pool.
    pub fn serving(&self, pool: &str) -> impl Iterator<Item = Arc<Presence>> {
        let workers = self.workers().into_iter().map(|heard| heard.presence);
        workers.filter(move |worker| !worker.draining && worker.pools.iter().any(|own| own == pool))
    }

    /// Whether any worker holds jobs of the run from before `round`.
    pub fn holds_before(&self, run: u64, round: u32) -> bool {
        self.workers()
            .iter()
            .flat_map(|heard| &heard.presence.held)
            .any(|held| held.of.run == run && held.of.round < round)
    }

    pub fn has_heard_all_since(&self, time: Instant) -> bool {
        self.workers().iter().all(|heard| heard.at > time)
    }

    pub fn recent_demands(&self) -> Vec<Arc<Demand>> {
        let mut state = self.state.lock();
        state.demands.retain(|_, (_, at)| at.elapsed() < ROLL_CALL);
        state
            .demands
            .values()
            .map(|(demand, _)| demand.clone())
            .collect()
    }

    fn hear_demand(&self, demand: Arc<Demand>) {
        let mut state = self.state.lock();
        if state
            .demands
            .insert(demand.worker.clone(), (demand, Instant::now()))
            .is_none()
        {
            state.demands.retain(|_, (_, at)| at.elapsed() < ROLL_CALL);
        }
    }

    pub fn has_left(&self, worker: &str) -> bool {
        self.state.lock().left.iter().any(|left| left == worker)
    }

    /// True for a newcomer.
    fn hear(&self, presence: Presence) -> bool {
        let mut state = self.state.lock();
        if presence.leaving {
            state.workers.remove(&presence.worker);
            state.left.truncate(REMEMBERED_LEAVERS);
            state.left.push_front(presence.worker);
            return false;
        }
        let (name, beat) = (presence.worker.clone(), state.beats);
        state
            .workers
            .insert(
                name,
                Heard {
                    presence: presence.into(),
                    beat,
                    at: Instant::now(),
                },
            )
            .is_none()
    }
}

impl Coordinator {
    pub(crate) async fn keep_registry(
        self,
        mut signals: BoxStream<'static, Signal>,
        mut controls: BoxStream<'static, Control>,
    ) {
        loop {
            tokio::select! {
                // Heartbeats first, so that a backlog of them is not mistaken for silence.
                biased;
                Some(signal) = signals.next() => match signal {
                    Signal::Demand(demand) => {
                        let demand = Arc::new(demand);
                        self.registry.hear_demand(demand.clone());
                        self.demands.send(demand).ok();
                    }
                    Signal::Token(request) => self.hand_out_token(request),
                    Signal::Answer { id, answer } => self.worker_requests.hear(id, answer),
                    Signal::Presence(presence) => if self.registry.hear(presence) {
                        self.registry.newcomer.notify_waiters();
                        self.wake_feeder.notify_one();
                    },
                },
                Some(control) = controls.next() => if matches!(control, Control::Beat { leader, .. } if leader == self.registry.id) {
                    self.registry.state.lock().beats += 1;
                },
                else => return,
            }
        }
    }
}
