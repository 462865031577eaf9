//! Saying what a run is waiting for, and ending the wait when it has gone on too long.

use std::collections::BTreeSet;

use evalfarm_model::text::excerpt;

use super::run::RunFeed;
use crate::store::RunRow;
use crate::{Coordinator, Result, now_ms};

const DEFAULT_PATIENCE_SECONDS: u64 = 30 * 60;
/// A reason stays up this long after it has lapsed, so that one which comes and goes does not flicker.
const LINGERS_MS: i64 = 3000;

fn millis(seconds: u64) -> i64 {
    i64::try_from(seconds)
        .unwrap_or(i64::MAX)
        .saturating_mul(1000)
}

#[derive(Default)]
pub struct WaitMonitor {
    /// Since when the pool has had no worker that can work.
    unserved_since: Option<i64>,
    reason_held_at: i64,
    is_announced: bool,
}

/// True when it has cancelled the run.
pub async fn enforce_deadline(coordinator: &Coordinator, row: &RunRow) -> Result<bool> {
    let is_late = row
        .options
        .deadline_seconds
        .is_some_and(|seconds| now_ms() - row.round_began_at_ms >= millis(seconds));
    if is_late {
        coordinator
            .cancel_round(row, "it reached its deadline")
            .await?;
    }
    Ok(is_late)
}

impl WaitMonitor {
    pub async fn review(
        &mut self,
        coordinator: &Coordinator,
        row: &RunRow,
        feed: Option<&RunFeed>,
    ) -> Result<()> {
        let (now, patience) = (
            now_ms(),
            millis(
                row.options
                    .patience_seconds
                    .unwrap_or(DEFAULT_PATIENCE_SECONDS),
            ),
        );
        let blocker = feed.and_then(|feed| feed.blockers.reason());
        let is_hopeless =
            feed.is_some_and(|feed| feed.is_stuck() && feed.blockers.are_hopeless(patience, now));
        if let Some(reason) = blocker.as_ref().filter(|_| is_hopeless) {
            return coordinator.pause(row, reason).await;
        }
        let unchecked = || feed?.preflight_task.trouble();
        let unserved = coordinator.unserved(row).or_else(unchecked);
        // Nobody else will mend a local run's disk.
        let unserved_for = if coordinator.is_local() {
            LINGERS_MS
        } else {
            patience
        };
        self.unserved_since = unserved
            .as_ref()
            .map(|_| self.unserved_since.unwrap_or(now));
        if let Some(reason) = unserved.filter(|_| {
            self.unserved_since
                .is_some_and(|since| now - since >= unserved_for)
        }) {
            return coordinator
                .pause(row, &format!("it waited too long for {reason}"))
                .await;
        }

        let for_quota = || {
            coordinator
                .quota_waits
                .lock()
                .get(&row.id)
                .and_then(BTreeSet::first)
                .cloned()
        };
        let reason = match blocker
            .map(|reason| format!("this to be mended: {reason}"))
            .or_else(unchecked)
            .or_else(for_quota)
        {
            Some(reason) => {
                self.reason_held_at = now;
                excerpt(&reason, 2000)
            }
            None if now - self.reason_held_at < LINGERS_MS => return Ok(()),
            None => String::new(),
        };
        if reason != row.reason {
            coordinator.store.set_waiting(row, &reason).await?;
            coordinator.progress.send_replace(());
        }
        // A hiccup is not worth a message, and a run that is paused at once gets its own.
        let has_lasted = feed.is_some_and(|feed| feed.blockers.have_lasted(LINGERS_MS, now));
        if !std::mem::replace(&mut self.is_announced, has_lasted) && has_lasted {
            coordinator.announce_blocker(row.id);
        }
        Ok(())
    }
}
