//! A local process that outlives its runs lets go of each one when it has ended.

use std::time::Duration;

use crate::{Coordinator, Result, Size};

const LOOK_EVERY: Duration = Duration::from_millis(250);

impl Coordinator {
    /// Until then, no other process could resume the run, and its secrets would stay in memory.
    pub async fn keep_releasing(self) {
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            if let Err(error) = self.release_ended().await {
                tracing::debug!("cannot let go of ended runs: {error}");
            }
        }
    }

    pub async fn release_ended(&self) -> Result<()> {
        let Size::Local { locks, contexts } = &self.size else {
            return Ok(());
        };
        for folder in locks.mine() {
            let _none_resuming = self.resuming.write().await;
            let ended = self.store.ended_run_in(&folder).await?;
            let Some(run) = ended.filter(|&run| !self.registry.holds_before(run, u32::MAX)) else {
                continue;
            };
            self.settle(run).await?;
            self.announce_ends()
                .await?
                .inspect(|failure| tracing::warn!("{failure}"));
            contexts.remove(&folder);
            locks.release(&folder);
        }
        Ok(())
    }
}
