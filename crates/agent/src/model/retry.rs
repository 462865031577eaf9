//! Decides whether a failed model request is sent again, and when.

use std::time::Duration;

use tokio::time::Instant;

use super::failure::Cause;

/// With one request in ten failing, one in a hundred million runs out of tries.
const OUTAGE_TRIES: u32 = 8;
const THROTTLED_TRIES: u32 = 60;
/// For replies that are billed although they cannot be used.
const PAID_TRIES: u32 = 3;
const UNREACHABLE_TRIES: u32 = 4;
const ODD_REPLY_TRIES: u32 = 2;
const MAX_DOUBLINGS: u32 = 5;
const LONGEST_WAIT: Duration = Duration::from_secs(120);
const TOTAL_WAIT: Duration = Duration::from_secs(600);
/// A limit per minute has been renewed three times by then.
const MAX_THROTTLED_TIME: Duration = Duration::from_secs(180);
const MAX_THROTTLED_IN_A_ROW: u32 = 20;

/// What a reply says about retrying.
#[derive(Debug, Clone, Copy, Default)]
pub struct Hints {
    pub retry_after: Option<Duration>,
    pub should_retry: Option<bool>,
    pub billed_output: bool,
}

/// The failures of one request so far. Each kind has its own allowance, so throttling uses up none for outages.
#[derive(Debug, Default)]
pub struct Retries {
    throttled: u32,
    outages: u32,
    paid: u32,
    unreachable: u32,
    odd_replies: u32,
    waited: Duration,
}

impl Retries {
    /// The wait before the next try, or `None` to give up. `jitter` is from 0 to 1.
    pub fn after(
        &mut self,
        cause: Cause,
        hints: Hints,
        first_backoff: Duration,
        jitter: f64,
    ) -> Option<Duration> {
        let (failures, tries) = match (cause, hints.should_retry) {
            (Cause::Credit | Cause::DailyQuota | Cause::AlwaysThrottled | Cause::Ended(_), _)
            | (_, Some(false)) => {
                return None;
            }
            (Cause::Throttled, _) => (&mut self.throttled, THROTTLED_TRIES),
            (Cause::Outage, _) if hints.billed_output => (&mut self.paid, PAID_TRIES),
            (Cause::Outage, _) | (_, Some(true)) => (&mut self.outages, OUTAGE_TRIES),
            (Cause::Unreachable, _) => (&mut self.unreachable, UNREACHABLE_TRIES),
            (Cause::Silent | Cause::Unreadable, _) => (&mut self.odd_replies, ODD_REPLY_TRIES),
            _ => return None,
        };
        let backoff = first_backoff * 2u32.pow(MAX_DOUBLINGS.min(*failures));
        *failures += 1;
        let wait = match hints.retry_after {
            Some(asked) if asked > LONGEST_WAIT => return None,
            // Jobs that were refused together must not all come back together.
            Some(asked) => asked + backoff.mul_f64(jitter),
            None => backoff.mul_f64(0.5 + jitter / 2.0),
        };
        self.waited += wait;
        (*failures < tries && self.waited <= TOTAL_WAIT).then_some(wait)
    }
}

/// The 429s that all jobs of a model have got since its last other reply. Some stand for a spent account.
#[derive(Debug, Default)]
pub struct Throttling {
    since: Option<Instant>,
    in_a_row: u32,
}

impl Throttling {
    /// Takes the outcome of every request.
    pub fn is_endless(&mut self, was_throttled: bool, now: Instant) -> bool {
        if !was_throttled {
            *self = Self::default();
            return false;
        }
        self.in_a_row = self.in_a_row.saturating_add(1);
        now - *self.since.get_or_insert(now) >= MAX_THROTTLED_TIME
            && self.in_a_row >= MAX_THROTTLED_IN_A_ROW
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::Limits;
    use crate::testing::seeded;

    fn waits(cause: Cause, should_retry: Option<bool>) -> Vec<Duration> {
        let (mut retries, hints) = (
            Retries::default(),
            Hints {
                should_retry,
                ..Hints::default()
            },
        );
        std::iter::from_fn(|| retries.after(cause, hints, Limits::default().first_backoff, 1.0))
            .collect()
    }

    #[test]
    fn each_cause_has_its_allowance() {
        assert_eq!(waits(Cause::Outage, None).len(), 7);
        assert_eq!(waits(Cause::Throttled, None).len(), 59);
        assert_eq!(
            waits(Cause::Unreachable, None).iter().sum::<Duration>(),
            Duration::from_millis(1750)
        );
        assert_eq!(waits(Cause::Credentials, None).len(), 0);
    }

    #[test]
    fn the_provider_may_overrule_all_but_empty_credit() {
        assert_eq!(waits(Cause::Outage, Some(false)).len(), 0);
        assert_eq!(waits(Cause::Rejected, Some(true)).len(), 7);
        assert_eq!(waits(Cause::Credit, Some(true)).len(), 0);
    }

    #[test]
    fn throttling_is_endless_only_while_no_request_gets_through() {
        let start = Instant::now();
        let mut throttling = Throttling::default();
        let mut at = |seconds, was_throttled| {
            throttling.is_endless(was_throttled, start + Duration::from_secs(seconds))
        };
        assert_eq!(
            (0..1000).find(|&seconds| at(seconds, seconds != 100)),
            Some(281)
        );
        assert!(!at(282, false) && !at(283, true) && !at(600, true));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn retries_end_and_never_come_early(
            failures in prop::collection::vec((0..4usize, prop::option::of(0..125_000u64), 0.0..1.0), 80),
        ) {
            let (mut retries, mut total) = (Retries::default(), Duration::ZERO);
            let gave_up = failures.into_iter().any(|(cause, asked, jitter)| {
                let cause = [Cause::Throttled, Cause::Throttled, Cause::Outage, Cause::Unreachable][cause];
                let hints = Hints { retry_after: asked.map(Duration::from_millis), ..Hints::default() };
                let wait = retries.after(cause, hints, Duration::from_millis(250), jitter);
                assert!(wait.is_none() || wait >= hints.retry_after);
                total += wait.unwrap_or_default();
                wait.is_none()
            });
            prop_assert!(gave_up && total <= TOTAL_WAIT);
        }
    }
}
