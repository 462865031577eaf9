//! Cancelling, resuming and deleting runs.

use std::time::Duration;

use evalfarm_model::text::excerpt;
use evalfarm_proto::{PruneRunsRequest, ResumeRunRequest, state};
use evalfarm_queue::Control;
use tokio::time::{Instant, sleep};

use crate::store::{RunRow, RunState};
use crate::{Coordinator, Error, Result, Size, now_ms};

/// How long to wait for a run that was just cancelled to store its last traces.
const STOPPING: Duration = Duration::from_secs(5);

async fn soon(mut is_done: impl FnMut() -> Result<bool>) -> Result<bool> {
    let deadline = Instant::now() + STOPPING;
    while !is_done()? {
        if Instant::now() > deadline {
            return Ok(false);
        }
        sleep(Duration::from_millis(20)).await;
    }
    Ok(true)
}

impl Coordinator {
    pub(crate) async fn cancel(&self, id: u64) -> Result<()> {
        self.cancel_round(&self.store.run_row(id).await?, "").await
    }

    pub(crate) async fn cancel_round(&self, row: &RunRow, reason: &str) -> Result<()> {
        self.end_round(row, state::CANCELLED, reason).await
    }

    pub(crate) async fn pause(&self, row: &RunRow, reason: &str) -> Result<()> {
        self.end_round(row, state::PAUSED, reason).await
    }

    /// Only the stored state counts. The message just makes workers stop sooner than the leader would.
    async fn end_round(&self, row: &RunRow, state: &'static str, reason: &str) -> Result<()> {
        if self
            .store
            .end_round(row, state, &excerpt(reason, 2000))
            .await?
        {
            tracing::info!(run = row.id, reason, "run {state}");
            self.queue.broadcast(Control::Stop(row.run_round())).await;
            self.changed();
            for trials in if row.awaits_gate() {
                self.store.confirmation_runs(row.id).await?
            } else {
                Vec::new()
            } {
                Box::pin(self.end_round(&trials, state, reason)).await?;
            }
        }
        Ok(())
    }

    /// Best effort: whatever comes later is still recorded.
    pub(crate) async fn await_last_traces(&self, row: &RunRow) {
        let age = Duration::from_millis(
            row.ended_at_ms
                .map_or(0, |ended| (now_ms() - ended).max(0) as u64),
        );
        if age < STOPPING {
            let ended = std::time::Instant::now() - age;
            soon(|| {
                Ok(self.registry.has_heard_all_since(ended)
                    && !self.registry.holds_before(row.id, row.round + 1))
            })
            .await
            .ok();
            tokio::time::timeout(STOPPING, self.recover_packs(&row.run_round()))
                .await
                .ok();
        }
    }

    /// Cancels the older runs that have the same key.
    pub(crate) async fn supersede(&self, id: u64, key: &str) -> Result<()> {
        for older in self
            .store
            .running_runs()
            .await?
            .iter()
            .filter(|row| row.id < id && row.options.supersede == key)
        {
            self.cancel_round(older, &format!("run {id} supersedes it"))
                .await?;
        }
        Ok(())
    }

    pub(crate) async fn resume(&self, request: ResumeRunRequest) -> Result<()> {
        let mut row = self.store.run_row(request.run_id).await?;
        let options = &mut row.options;
        options.concurrency = request.concurrency.or(options.concurrency);
        options.budget_usd = request.budget_usd.or(options.budget_usd);
        options.budget_tokens = request.budget_tokens.or(options.budget_tokens);
        options.deadline_seconds = request.deadline_seconds.or(options.deadline_seconds);
        options.for_loading()?;
        if request.budget_usd.is_some() {
            crate::runs::submit::demand_prices(&self.storage.plan(&row.folder).await?.spec)?;
        }
        if self.is_running(&row) {
            return Err(Error::StillRunning(row.id));
        }
        let context = if self.is_local() {
            Some(self.context_again(&row).await?)
        } else {
            None
        };
        let _resuming = self.resuming.read().await;
        // An interrupted run must not be fed in its old round, between taking its lock and beginning the next.
        self.cancel_round(&row, "").await?;
        if let (Size::Local { locks, contexts }, Some(context)) = (&self.size, context) {
            if !soon(|| locks.take(&row.folder)).await? {
                return Err(Error::StillStopping(row.id));
            }
            contexts.insert(&row.folder, context);
        }
        self.recover_packs(&row.run_round()).await?;
        self.reopen_gate(&mut row, request.retry_errored).await?;
        self.store.resume_run(&row, request.retry_errored).await?;
        self.changed();
        Ok(())
    }

    /// Leaves a local run for another process to resume. False when this process did not have it.
    pub async fn let_go(&self, id: u64) -> Result<bool> {
        let row = self.store.run_row(id).await?;
        Ok(matches!(&self.size, Size::Local { locks, .. } if locks.release(&row.folder)))
    }

    pub(crate) fn is_running(&self, row: &RunRow) -> bool {
        row.state == RunState::Running
            && match &self.size {
                Size::Local { locks, .. } => locks.is_taken(&row.folder),
                Size::Farm { .. } => true,
            }
    }

    /// Traces go before rows, so that a deletion that is cut short can be run again.
    pub(crate) async fn delete(&self, id: u64) -> Result<()> {
        match self.store.run_row(id).await {
            Ok(row) => self.prepare_to_delete(&row).await?,
            Err(Error::NoRun(_)) => {}
            Err(error) => return Err(error),
        }
        for trials in self.store.confirmation_runs(id).await? {
            Box::pin(self.delete(trials.id)).await?;
        }
        let Some(folder) = self.store.begin_deleting(id).await? else {
            return self
                .store
                .run_row(id)
                .await
                .and(Err(Error::StillRunning(id)));
        };
        self.storage
            .delete(self.store.packs_only_of(id).await?)
            .await?;
        self.storage.delete_plan(&folder).await?;
        self.store.finish_deleting(id).await?;
        if let Size::Local { locks, .. } = &self.size {
            locks.remove(&folder);
        }
        tracing::info!(run = id, "run deleted");
        Ok(())
    }

    async fn prepare_to_delete(&self, row: &RunRow) -> Result<()> {
        if self.is_running(row) {
            return Err(Error::StillRunning(row.id));
        }
        if let Some(baseline) = self
            .store
            .baselines()
            .await?
            .into_iter()
            .find(|baseline| baseline.run_id == row.id)
        {
            return Err(Error::AcceptedBaseline {
                run: row.id,
                reference: baseline.reference,
            });
        }
        self.cancel_round(row, "").await?;
        let has_stopped = || match &self.size {
            Size::Local { locks, .. } if row.state != RunState::Completed => {
                Ok(!locks.is_taken(&row.folder))
            }
            _ => Ok(!self.registry.holds_before(row.id, u32::MAX)),
        };
        if !soon(has_stopped).await? {
            return Err(Error::StillStopping(row.id));
        }
        self.recover_packs(&row.run_round()).await.map(drop)
    }

    pub(crate) async fn prune(&self, request: PruneRunsRequest) -> Result<Vec<u64>> {
        if request.older_than_seconds == 0 {
            return Err(Error::Request(
                "give the age of the runs to delete, of at least one second".to_owned(),
            ));
        }
        let age_ms =
            i64::try_from(request.older_than_seconds.saturating_mul(1000)).unwrap_or(i64::MAX);
        let mut pruned = Vec::new();
        for id in self
            .store
            .runs_to_prune(now_ms().saturating_sub(age_ms))
            .await?
        {
            match if request.dry_run {
                Ok(())
            } else {
                self.delete(id).await
            } {
                Ok(()) => pruned.push(id),
                // Resumed, accepted or deleted meanwhile.
                Err(
                    Error::StillRunning(_)
                    | Error::StillStopping(_)
                    | Error::AcceptedBaseline { .. }
                    | Error::NoRun(_),
                ) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(pruned)
    }

    pub(crate) fn changed(&self) {
        self.wake_feeder.notify_one();
        self.progress.send_replace(());
    }
}
