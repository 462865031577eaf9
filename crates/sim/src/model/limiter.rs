//! Request and token limits, as buckets that hold one second's worth.

use std::time::Duration;

use tokio::time::Instant;

pub struct Level {
    /// `requests` or `tokens`.
    pub unit: &'static str,
    pub per_minute: u64,
    pub remaining: u64,
    pub full_in: Duration,
}

struct Bucket {
    unit: &'static str,
    per_minute: u64,
    left: f64,
}

impl Bucket {
    fn per_second(&self) -> f64 {
        self.per_minute as f64 / 60.0
    }

    fn time_to_reach(&self, level: f64) -> Duration {
        Duration::from_secs_f64((level - self.left).max(0.0) / self.per_second())
    }

    fn cost(&self, tokens: u64) -> f64 {
        if self.unit == "tokens" {
            tokens as f64
        } else {
            1.0
        }
    }
}

pub struct Limiter {
    buckets: Vec<Bucket>,
    filled_at: Instant,
}

impl Limiter {
    pub fn new(
        requests_per_minute: Option<u64>,
        tokens_per_minute: Option<u64>,
        now: Instant,
    ) -> Self {
        let buckets = [
            ("requests", requests_per_minute),
            ("tokens", tokens_per_minute),
        ]
        .into_iter()
        .filter_map(|(unit, limit)| {
            Some(Bucket {
                unit,
                per_minute: limit.filter(|n| *n > 0)?,
                left: f64::MAX,
            })
        });
        Self {
            buckets: buckets.collect(),
            filled_at: now,
        }
    }

    /// Charges a request, or says how long it must wait. One that is larger than a bucket needs it full, and leaves
    /// it in debt.
    pub fn admit(&mut self, tokens: u64, now: Instant) -> (Result<(), Duration>, Vec<Level>) {
        let elapsed = now.duration_since(self.filled_at).as_secs_f64();
        self.filled_at = self.filled_at.max(now);
        let mut wait = Duration::ZERO;
        for bucket in &mut self.buckets {
            let capacity = bucket.per_second();
            bucket.left = (bucket.left + elapsed * capacity).min(capacity);
            wait = wait.max(bucket.time_to_reach(bucket.cost(tokens).min(capacity)));
        }
        if wait.is_zero() {
            self.buckets
                .iter_mut()
                .for_each(|bucket| bucket.left -= bucket.cost(tokens));
        }
        let levels = self.buckets.iter().map(|bucket| Level {
            unit: bucket.unit,
            per_minute: bucket.per_minute,
            remaining: bucket.left as u64,
            full_in: bucket.time_to_reach(bucket.per_second()),
        });
        (
            if wait.is_zero() { Ok(()) } else { Err(wait) },
            levels.collect(),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn admitted_in_a_minute(mut limiter: Limiter, tokens: u64) -> usize {
        let start = limiter.filled_at;
        (0..60_000)
            .filter(|ms| {
                limiter
                    .admit(tokens, start + Duration::from_millis(*ms))
                    .0
                    .is_ok()
            })
            .count()
    }

    #[test]
    fn the_tighter_limit_decides() {
        let limiter = |requests, tokens| Limiter::new(requests, tokens, Instant::now());
        assert!((600..=610).contains(&admitted_in_a_minute(
            limiter(Some(600), Some(1_000_000)),
            100
        )));
        assert!((60..=61).contains(&admitted_in_a_minute(limiter(Some(600), Some(6_000)), 100)));
        assert_eq!(admitted_in_a_minute(limiter(None, Some(6_000)), 1_000), 6);
        assert_eq!(admitted_in_a_minute(limiter(None, None), 100), 60_000);
    }
}
