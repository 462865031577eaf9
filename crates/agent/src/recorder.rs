//! A trace in the making.

use std::time::Duration;

use evalfarm_model::trace::Event;
use tokio::time::Instant;

#[derive(Debug)]
pub struct Recorder {
    pub events: Vec<Event>,
    start: Instant,
}

impl Recorder {
    pub fn new() -> Self {
        Self {
            events: Vec::new(),
            start: Instant::now(),
        }
    }

    pub fn now_ms(&self) -> f64 {
        self.at_ms(Instant::now())
    }

    pub(crate) fn at_ms(&self, instant: Instant) -> f64 {
        millis(instant - self.start)
    }
}

impl Default for Recorder {
    fn default() -> Self {
        Self::new()
    }
}

/// To the microsecond, which keeps traces short.
pub(crate) fn millis(duration: Duration) -> f64 {
    duration.as_micros() as f64 / 1000.0
}
