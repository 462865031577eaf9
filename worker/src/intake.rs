//! Pulling jobs: only as many as can start.

use std::sync::Arc;
use std::time::Duration;

use evalfarm_queue::{Class, Job};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::lanes::Running;
use crate::packer::Finished;
use crate::quota::{ADMISSION, JobAdmission};
use crate::{Worker, job};

const MAX_AT_ONCE: usize = 512;
const AFTER_FAILURE: Duration = Duration::from_millis(200);

/// Returns when the worker drains. The jobs under way keep `finished` open until they end.
pub async fn take_jobs(worker: &Arc<Worker>, finished: mpsc::Sender<Finished>) {
    let slots = Arc::new(Semaphore::new(worker.slots));
    let reserve = async |count: usize| {
        slots
            .clone()
            .acquire_many_owned(count as u32)
            .await
            .expect("it is never closed")
    };
    loop {
        let turn = async {
            drop(reserve(1).await);
            // No job is paid for while traces cannot be stored.
            while worker.trouble().is_some() {
                sleep(AFTER_FAILURE).await;
            }
            worker.lanes.next(|| slots.available_permits()).await
        };
        let Some((lane, share)) = worker.draining.run_until_cancelled(turn).await else {
            return;
        };
        let wanted = if lane.class == Class::Alone {
            1
        } else {
            share.min(MAX_AT_ONCE)
        };
        let jobs = match worker.queue.take(&lane, wanted).await {
            Ok(jobs) => jobs,
            Err(error) => {
                tracing::debug!("cannot take jobs: {error}");
                worker.lanes.fed([&lane]);
                sleep(AFTER_FAILURE).await;
                continue;
            }
        };
        if jobs.len() == wanted {
            worker.lanes.fed([&lane]);
        }
        for job in jobs {
            let Some(stop) = worker.held_jobs.hold(&job) else {
                continue;
            };
            let slots = reserve(if job.runs_alone() { worker.slots } else { 1 }).await;
            // Should this job kill the worker, no other job's trace may go down with it.
            while job.runs_alone() && worker.held_jobs.count() > 1 {
                sleep(Duration::from_millis(10)).await;
            }
            worker.metrics.running.inc();
            let (running, starting) = worker.lanes.start(&lane);
            let admission = JobAdmission::new(
                job.of.run,
                lane.priority,
                job.has_budget.then(|| worker.quotas.budget_lease(&job.of)),
                starting,
            );
            tokio::spawn(ADMISSION.scope(
                admission,
                occupy(
                    worker.clone(),
                    job,
                    stop,
                    (slots, running),
                    finished.clone(),
                ),
            ));
        }
    }
}

/// Keeps the slot until the packer has the trace, so that a store that is down stops the intake.
async fn occupy(
    worker: Arc<Worker>,
    job: Job,
    stop: CancellationToken,
    _slots: (OwnedSemaphorePermit, Running),
    finished: mpsc::Sender<Finished>,
) {
    let frame = job::run(&worker, &job, &stop).await;
    worker.metrics.running.dec();
    match frame {
        Some(frame) => drop(finished.send(Finished { job, frame }).await),
        None => worker.held_jobs.release(&job.of, [job.job]),
    }
}
