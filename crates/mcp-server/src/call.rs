//! What a tool works with while it answers one call.

use std::sync::Arc;
use std::time::Duration;

use evalfarm_proto::client::Client;
use evalfarm_proto::{ListRunsRequest, Run, RunRequest};
use evalfarm_report::figures::outcomes;
use evalfarm_workspace::Workspace;
use rmcp::model::{ProgressNotificationParam, ProgressToken};
use rmcp::{Peer, RoleServer};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::Result;

const PROGRESS_EVERY: Duration = Duration::from_millis(250);
const RUNS_A_READ: u32 = 200;

pub struct Call {
    pub client: Client,
    pub workspace: Arc<Workspace>,
    pub cancelled: CancellationToken,
    pub progress: Option<(Peer<RoleServer>, ProgressToken)>,
}

impl Call {
    pub fn farm(&self) -> Client {
        self.client.clone()
    }

    /// On a thread that may block.
    pub async fn with_files<T: Send + 'static>(
        &self,
        work: impl FnOnce(Arc<Workspace>, Client) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (workspace, client) = (self.workspace.clone(), self.farm());
        tokio::task::spawn_blocking(|| work(workspace, client)).await?
    }

    pub async fn run(&self, run_id: u64) -> Result<Run> {
        Ok(self
            .farm()
            .get_run(RunRequest { run_id })
            .await?
            .into_inner())
    }

    /// The newest `most` runs that have all of the tags and pass `wanted`.
    pub async fn runs(
        &self,
        tags: &[String],
        most: usize,
        wanted: fn(&Run) -> bool,
    ) -> Result<Vec<Run>> {
        let (tag, mut found, mut before_id) =
            (tags.first().cloned().unwrap_or_default(), Vec::new(), None);
        loop {
            let request = ListRunsRequest {
                limit: RUNS_A_READ,
                before_id,
                tag: tag.clone(),
                ..Default::default()
            };
            let runs = self.farm().list_runs(request).await?.into_inner().runs;
            let is_last = runs.len() < RUNS_A_READ as usize;
            before_id = runs.last().map(|run| run.id);
            found.extend(
                runs.into_iter()
                    .filter(|run| wanted(run) && tags.iter().all(|tag| run.tags.contains(tag))),
            );
            if is_last || found.len() >= most {
                found.truncate(most);
                return Ok(found);
            }
        }
    }

    /// Stays with a run that this call started. Cancelling the call cancels the run.
    pub async fn follow_to_end(&self, run_id: u64) -> Result<Run> {
        match self
            .cancelled
            .run_until_cancelled(self.follow(run_id))
            .await
        {
            Some(ended) => ended,
            None => Ok(self
                .farm()
                .cancel_run(RunRequest { run_id })
                .await?
                .into_inner()),
        }
    }

    /// Sends progress until the run has ended.
    pub async fn follow(&self, run_id: u64) -> Result<Run> {
        let mut updates = self
            .farm()
            .watch_run(RunRequest { run_id })
            .await?
            .into_inner();
        let mut told: Option<(u64, Instant)> = None;
        while let Some(run) = updates.message().await? {
            if !run.is_running() {
                return Ok(run);
            }
            let jobs = run.counts();
            let is_news = told.is_none_or(|(finished, at)| {
                jobs.finished() > finished && at.elapsed() >= PROGRESS_EVERY
            });
            if let Some((peer, token)) = self.progress.as_ref().filter(|_| is_news) {
                told = Some((jobs.finished(), Instant::now()));
                let progress =
                    ProgressNotificationParam::new(token.clone(), jobs.finished() as f64)
                        .with_total(jobs.planned as f64)
                        .with_message(format!("Run {run_id}: {}", outcomes(jobs)));
                peer.notify_progress(progress).await.ok();
            }
        }
        self.run(run_id).await
    }
}
