//! Moving results into the database: from the queue, or from packs whose report never came.

use std::collections::BTreeMap;
use std::time::Duration;

use evalfarm_queue::{Report, Reports, RunRound};
use tokio::sync::mpsc;
use tokio::time::sleep;

use crate::{Coordinator, Result};

const AFTER_FAILURE: Duration = Duration::from_millis(250);

/// Jobs of one run that need no further attempt.
pub struct Finished {
    pub run: u64,
    /// The round that they were recorded in.
    pub round: u32,
    pub jobs: Vec<u64>,
}

impl Coordinator {
    pub(crate) async fn record_reports(self, feeder: mpsc::Sender<Finished>) {
        loop {
            let Ok(Reports { reports, confirm }) = self.queue.reports().await else {
                sleep(AFTER_FAILURE).await;
                continue;
            };
            let mut by_run: BTreeMap<u64, Vec<Report>> = BTreeMap::new();
            for report in reports {
                by_run.entry(report.run).or_default().push(report);
            }
            for (run, reports) in by_run {
                let finished = loop {
                    let recorded = self.record(run, &reports).await;
                    match self.note(|troubles| &mut troubles.recording, "record results", recorded) {
                        Some(finished) => break finished,
                        None => sleep(AFTER_FAILURE).await,
                    }
                };
                feeder.send(finished).await.ok();
            }
            confirm.await;
        }
    }

    async fn record(&self, run: u64, reports: &[Report]) -> Result<Finished> {
        let (round, finished) = self.store.record(run, reports).await?;
        self.progress.send_replace(());
        finished.iter().for_each(|&(_, outcome)| self.metrics.recorded(outcome));
        Ok(Finished { run, round, jobs: finished.into_iter().map(|(job, _)| job).collect() })
    }

    /// Records every stored pack of the run that is not recorded yet. Gives the jobs that this finishes.
    pub(crate) async fn recover_packs(&self, of: &RunRound) -> Result<Vec<u64>> {
        let stored = self.storage.packs(&of.folder).await?;
        let recorded = self.store.recorded_packs(of.run).await?;
        let mut finished = Vec::new();
        for pack in stored.into_iter().filter(|pack| !recorded.contains(pack)) {
            match self.storage.rows(&pack).await {
                Ok(rows) => {
                    let report = Report { run: of.run, folder: of.folder.clone(), pack, rows };
                    finished.extend(self.record(of.run, &[report]).await?.jobs);
                    self.metrics.packs_recovered.inc();
                }
                Err(error) if error.is_final() => tracing::warn!(run = of.run, "passing over a pack: {error}"),
                Err(error) => return Err(error.into()),
            }
        }
        Ok(finished)
    }

    /// Records what a run's workers have stored, without waiting for their reports.
    pub async fn settle(&self, run: u64) -> Result<()> {
        self.recover_packs(&self.store.run_row(run).await?.run_round()).await.map(drop)
    }
}
