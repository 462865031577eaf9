//! Pulling jobs: only as many as can start, and from each lane in turn.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use evalfarm_queue::{Class, Job, Lane};
use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::packer::Finished;
use crate::{Worker, job};

const MOST_AT_ONCE: usize = 512;
const AFTER_FAILURE: Duration = Duration::from_millis(200);

/// The lanes of this worker's pools that may have jobs, least recently served first.
pub struct Lanes {
    pools: Vec<String>,
    with_jobs: Mutex<VecDeque<Lane>>,
    changed: Notify,
}

impl Lanes {
    pub fn new(pools: Vec<String>) -> Self {
        Self { pools, with_jobs: Mutex::default(), changed: Notify::new() }
    }

    pub fn fed(&self, lanes: impl IntoIterator<Item = Lane>) {
        let mut with_jobs = self.with_jobs.lock();
        for lane in lanes {
            if self.pools.iter().any(|pool| **pool == *lane.pool) && !with_jobs.contains(&lane) {
                with_jobs.push_back(lane);
                self.changed.notify_one();
            }
        }
    }

    /// Removes the lane whose turn it is, and says how many lanes of its class share the free slots.
    async fn next(&self) -> (Lane, usize) {
        loop {
            {
                let mut with_jobs = self.with_jobs.lock();
                let first = with_jobs.iter().enumerate().min_by_key(|(_, lane)| lane.class).map(|(place, _)| place);
                if let Some(lane) = first.and_then(|place| with_jobs.remove(place)) {
                    let sharing = 1 + with_jobs.iter().filter(|other| other.class == lane.class).count();
                    return (lane, sharing);
                }
            }
            self.changed.notified().await;
        }
    }
}

/// Returns when the worker drains. The jobs under way keep `finished` open until they end.
pub async fn take_jobs(worker: &Arc<Worker>, finished: mpsc::Sender<Finished>) {
    let slots = Arc::new(Semaphore::new(worker.slots));
    let reserve =
        async |count: usize| slots.clone().acquire_many_owned(count as u32).await.expect("it is never closed");
    loop {
        let turn = async {
            drop(reserve(1).await);
            worker.lanes.next().await
        };
        let Some((lane, sharing)) = worker.draining.run_until_cancelled(turn).await else { return };
        let share = slots.available_permits().div_ceil(sharing).min(MOST_AT_ONCE);
        let wanted = if lane.class == Class::Alone { 1 } else { share };
        let jobs = match worker.queue.take(&lane, wanted).await {
            Ok(jobs) => jobs,
            Err(error) => {
                tracing::debug!("cannot take jobs: {error}");
                worker.lanes.fed([lane]);
                sleep(AFTER_FAILURE).await;
                continue;
            }
        };
        if jobs.len() == wanted {
            worker.lanes.fed([lane]);
        }
        for job in jobs {
            let Some(stop) = worker.holdings.hold(&job) else { continue };
            let slots = reserve(if job.runs_alone() { worker.slots } else { 1 }).await;
            // Should this job kill the worker, no other job's trace may go down with it.
            while job.runs_alone() && worker.holdings.count() > 1 {
                sleep(Duration::from_millis(10)).await;
            }
            worker.metrics.running.inc();
            tokio::spawn(occupy(worker.clone(), job, stop, slots, finished.clone()));
        }
    }
}

/// Keeps the slot until the packer has the trace, so that a store that is down stops the intake.
async fn occupy(
    worker: Arc<Worker>,
    job: Job,
    stop: CancellationToken,
    _slots: OwnedSemaphorePermit,
    finished: mpsc::Sender<Finished>,
) {
    let frame = job::run(&worker, &job, &stop).await;
    worker.metrics.running.dec();
    match frame {
        Some(frame) => drop(finished.send(Finished { job, frame }).await),
        None => worker.holdings.release(&job.of, [job.job]),
    }
}
