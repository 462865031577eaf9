//! Steps that must succeed in the end, and what to tell people while they do not.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use parking_lot::Mutex;

#[derive(Default)]
pub struct Troubles {
    steps: AtomicU64,
    failing: Mutex<BTreeMap<u64, String>>,
}

/// Clears a step's trouble when the step succeeds or is dropped.
struct Step<'a>(&'a Troubles, u64);

impl Drop for Step<'_> {
    fn drop(&mut self) {
        self.0.failing.lock().remove(&self.1);
    }
}

impl Troubles {
    pub fn oldest(&self) -> Option<String> {
        self.failing.lock().values().next().cloned()
    }

    pub async fn persist<T, E: Display, F: Future<Output = Result<T, E>>>(
        &self,
        action: &str,
        attempt: impl FnMut() -> F,
    ) -> T {
        let step = Step(self, self.steps.fetch_add(1, Ordering::Relaxed));
        let backoff = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(100))
            .with_max_delay(Duration::from_secs(2))
            .with_jitter()
            .without_max_times();
        let note = |error: &E, _| {
            let (trouble, mut failing) = (format!("cannot {action}: {error}"), self.failing.lock());
            if failing.is_empty() {
                tracing::warn!("{trouble}");
            }
            failing.insert(step.1, trouble);
        };
        attempt
            .retry(backoff)
            .notify(note)
            .await
            .unwrap_or_else(|_| unreachable!("the backoff never ends"))
    }
}
