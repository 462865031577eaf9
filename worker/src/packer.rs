//! Gathering finished traces into packs, storing them, and then reporting their results.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use evalfarm_queue::{Job, Report, RunRound};
use evalfarm_traces::{Frame, Pack};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use crate::Worker;

pub const WAITING_TRACES: usize = 256;
const UPLOADS_AT_ONCE: usize = 4;
/// How long a pack waits for more traces when a result is awaited, when a job was cut short, or when no job is running.
const BRIEFLY: Duration = Duration::from_millis(2);

pub struct Finished {
    pub job: Job,
    pub frame: Frame,
}

/// Returns once `finished` is closed and all is stored.
pub async fn pack(worker: Arc<Worker>, mut finished: mpsc::Receiver<Finished>) {
    let mut open: HashMap<RunRound, (Pack, Instant)> = HashMap::new();
    let mut uploads = JoinSet::new();
    let mut idle_at = None;
    let mut is_closed = false;
    while !is_closed {
        let next_due = open.values().map(|&(_, due)| due).chain(idle_at).min();
        let mut is_idle = false;
        tokio::select! {
            next = finished.recv() => match next {
                Some(Finished { job, frame }) => {
                    let now = Instant::now();
                    let delay = if job.awaited || job.runs_alone() || !frame.is_finished() { BRIEFLY } else { worker.pack_delay };
                    let (pack, due) = open.entry(job.of).or_insert_with_key(|of| (Pack::new(&of.folder), now + delay));
                    pack.add(frame);
                    *due = (*due).min(now + delay);
                    idle_at = (worker.metrics.running() == 0).then_some(now + BRIEFLY);
                }
                None => is_closed = true,
            },
            () = async { sleep_until(next_due.unwrap_or_else(Instant::now)).await }, if next_due.is_some() => {
                is_idle = idle_at.take().is_some() && worker.metrics.running() == 0;
            }
        }
        let now = Instant::now();
        let ready: Vec<_> = open
            .extract_if(|_, (pack, due)| is_closed || is_idle || pack.is_full() || *due <= now)
            .collect();
        for (of, (pack, _)) in ready {
            while uploads.len() >= UPLOADS_AT_ONCE {
                uploads.join_next().await;
            }
            uploads.spawn(deliver(worker.clone(), of, pack));
        }
    }
    uploads.join_all().await;
}

async fn deliver(worker: Arc<Worker>, of: RunRound, mut pack: Pack) {
    let bytes = pack.take_bytes();
    worker
        .troubles
        .persist("store traces", || {
            worker.storage.store_pack(&pack.key, bytes.clone())
        })
        .await;
    worker.metrics.packs.inc();

    let report = Report {
        run: of.run,
        folder: of.folder.clone(),
        pack: pack.key,
        rows: pack.rows,
    };
    let briefly = ConstantBuilder::new()
        .with_delay(Duration::from_millis(250))
        .with_max_times(8);
    if let Err(error) = (|| worker.queue.report(&report)).retry(briefly).await {
        tracing::warn!(
            pack = report.pack,
            "results are stored but not reported, so the coordinator will read them from the pack: {error}"
        );
    }
    worker
        .held_jobs
        .release(&of, report.rows.iter().map(|row| row.job));
}
