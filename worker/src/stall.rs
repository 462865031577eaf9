//! Noticing that this process was frozen, so that the time lost is not blamed on an agent.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

const LOOK_EVERY: Duration = Duration::from_millis(250);
const STALL: Duration = Duration::from_millis(1500);

pub struct Stalls(Mutex<(Instant, u64)>);

impl Default for Stalls {
    fn default() -> Self {
        Self(Mutex::new((Instant::now(), 0)))
    }
}

impl Stalls {
    /// How often the process has stood still so far.
    pub fn count(&self) -> u64 {
        let (last_look, stalls) = &mut *self.0.lock();
        *stalls += u64::from(last_look.elapsed() > STALL);
        *last_look = Instant::now();
        *stalls
    }

    pub async fn watch(&self) {
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            self.count();
        }
    }
}
