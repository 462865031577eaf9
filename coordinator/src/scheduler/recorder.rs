//! Moving results into the database: from the queue, or from packs whose report never came.

use std::collections::BTreeMap;
use std::time::Duration;

use evalfarm_model::result::{Blocker, Outcome};
use evalfarm_queue::{Report, Reports, RunRound};
use tokio::sync::mpsc;
use tokio::time::sleep;

use crate::{Coordinator, Result};

const AFTER_FAILURE: Duration = Duration::from_millis(250);

/// What newly recorded reports say of one run.
#[derive(Default)]
pub struct News {
    pub run: u64,
    /// The round that they were recorded in.
    pub round: u32,
    /// Jobs that need no further attempt, with the outcome that stands.
    pub finished: Vec<(u64, Outcome)>,
    /// Jobs that stay open, each with its blocker and the error's message.
    pub turned_back: Vec<(u64, Blocker, String)>,
}

impl Coordinator {
    pub(crate) async fn record_reports(self, feeder: mpsc::Sender<News>) {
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
                let news = loop {
                    let recorded = self.record(run, &reports).await;
                    match self.note(
                        |troubles| &mut troubles.recording,
                        "record results",
                        recorded,
                    ) {
                        Some(news) => break news,
                        None => sleep(AFTER_FAILURE).await,
                    }
                };
                feeder.send(news).await.ok();
            }
            confirm.await;
        }
    }

    async fn record(&self, run: u64, reports: &[Report]) -> Result<News> {
        let news = self.store.record(run, reports).await?;
        self.progress.send_replace(());
        news.finished
            .iter()
            .for_each(|&(_, outcome)| self.metrics.recorded(outcome));
        Ok(news)
    }

    /// Records every stored pack of the run that is not recorded yet.
    pub(crate) async fn recover_packs(&self, of: &RunRound) -> Result<News> {
        let stored = self.storage.packs(&of.folder).await?;
        let recorded = self.store.recorded_packs(of.run).await?;
        let mut all = News::default();
        for pack in stored.into_iter().filter(|pack| !recorded.contains(pack)) {
            match self.storage.rows(&pack).await {
                Ok(rows) => {
                    let report = Report {
                        run: of.run,
                        folder: of.folder.clone(),
                        pack,
                        rows,
                    };
                    let news = self.record(of.run, &[report]).await?;
                    all.finished.extend(news.finished);
                    all.turned_back.extend(news.turned_back);
                    self.metrics.packs_recovered.inc();
                }
                Err(error) if error.is_final() => {
                    tracing::warn!(run = of.run, "passing over a pack: {error}")
                }
                Err(error) => return Err(error.into()),
            }
        }
        Ok(all)
    }

    /// Records what a run's workers have stored, without waiting for their reports.
    pub async fn settle(&self, run: u64) -> Result<()> {
        self.recover_packs(&self.store.run_row(run).await?.run_round())
            .await
            .map(drop)
    }
}
