//! Learning a request rate from refusals alone.
//!
//! At a refusal the provider's bucket is empty. So what it accepted between two refusals is what it refilled by,
//! or less if it was full for a while. The rate starts just below that, and creeps up to find the next refusal.

/// Refusals this close are of calls that were already under way.
const EPISODE: f64 = 1.0;
const SLOWEST: f64 = 1.0 / 60.0;
/// After this long the limit is taken to have gone.
const FORGOTTEN_AFTER: f64 = 600.0;

#[derive(Debug, Clone, Copy)]
struct Refusal {
    at: f64,
    accepted: f64,
    /// The rate that was too high, once it has been measured and not merely guessed.
    too_high: Option<f64>,
}

#[derive(Debug, Default)]
pub struct Learner {
    rate: Option<f64>,
    last: Option<Refusal>,
    grown_at: f64,
}

impl Learner {
    pub fn rate(&self) -> Option<f64> {
        self.rate
    }

    /// `accepted` is the running total of calls that were not refused, and `recent` their rate of late.
    pub fn refused(&mut self, accepted: f64, recent: f64, now: f64) {
        let (rate, too_high) = match self.last.zip(self.rate) {
            Some((last, _)) if now - last.at < EPISODE => return,
            Some((last, rate)) => {
                let measured = (accepted - last.accepted) / (now - last.at);
                // A rate that held for long was nearly right, even if the demand was lower for some of that time.
                let least = if now - last.at > 5.0 * EPISODE {
                    0.8 * rate.min(recent)
                } else {
                    0.0
                };
                (0.99 * measured.max(least).min(rate), Some(rate))
            }
            None => (0.9 * recent, None),
        };
        self.rate = Some(rate.max(SLOWEST));
        self.last = Some(Refusal {
            at: now,
            accepted,
            too_high,
        });
    }

    /// The rate grows only while calls wait for it. `ceiling` is a limit that is known otherwise.
    pub fn tick(&mut self, is_binding: bool, ceiling: Option<f64>, now: f64) {
        let elapsed = (now - std::mem::replace(&mut self.grown_at, now)).min(1.0);
        let Some((last, rate)) = self.last.zip(self.rate) else {
            return;
        };
        let quiet = now - last.at;
        if quiet > FORGOTTEN_AFTER || ceiling.is_some_and(|ceiling| rate > ceiling) {
            *self = Self::default();
        } else if is_binding && quiet > EPISODE {
            let toward_known = last.too_high.map_or(0.3, |too_high| {
                0.08 * (too_high / rate - 1.0).clamp(0.0, 1.0)
            });
            let probing = 0.002 + (quiet / 100.0).powi(2);
            // At a low rate each step must be worth a call, or it would take an hour to recover.
            self.rate =
                Some(rate + elapsed * (rate * (toward_known + probing).min(0.3)).max(0.002));
        }
    }
}
