//! A line of calls in front of a rule. The most urgent go first, and jobs under way before new ones.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use evalfarm_quota::{Priority, Wait};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

/// One call in this many goes to the least urgent, so that none starves.
const FLOOR: u64 = 10;
/// Seconds.
const RECENT: f64 = 0.5;

static START: LazyLock<Instant> = LazyLock::new(Instant::now);

/// The clock of this process's meters.
pub fn now() -> f64 {
    START.elapsed().as_secs_f64()
}

#[derive(Clone, Copy)]
pub struct Caller {
    pub run: u64,
    pub priority: Priority,
    pub is_new: bool,
}

type Place = (Priority, bool, u64);

pub struct AdmissionQueue<R>(Mutex<(R, Line)>);

#[derive(Default)]
pub struct Line {
    waiting: BTreeMap<Place, (u64, Arc<Notify>)>,
    arrivals: u64,
    passes: u64,
    is_rate_bound: bool,
    blocked: f64,
    blocked_at: f64,
    last_seen: [Option<f64>; 3],
}

impl Line {
    fn head(&self) -> Option<(&Place, &Arc<Notify>)> {
        let (&(least_urgent, ..), _) = self.waiting.last_key_value()?;
        let from = if self.passes % FLOOR == FLOOR - 1 {
            least_urgent
        } else {
            Priority::High
        };
        self.waiting
            .range((from, false, 0)..)
            .next()
            .map(|(place, (_, turn))| (place, turn))
    }

    fn call_head(&self) {
        self.head().inspect(|(_, turn)| turn.notify_one());
    }

    fn set_rate_bound(&mut self, is_rate_bound: bool, now: f64) {
        (self.blocked, self.blocked_at, self.is_rate_bound) =
            (self.blocked(now), now, is_rate_bound);
    }

    /// The share of recent time in which the first in line waited for its rate.
    pub fn blocked(&self, now: f64) -> f64 {
        let tends_to = f64::from(self.is_rate_bound);
        tends_to + (self.blocked - tends_to) * ((self.blocked_at - now) / RECENT).exp()
    }

    pub fn len(&self) -> u32 {
        self.waiting.len() as u32
    }

    pub fn runs(&self) -> Vec<u64> {
        self.waiting
            .values()
            .map(|&(run, _)| run)
            .collect::<std::collections::BTreeSet<_>>()
            .into_iter()
            .collect()
    }

    /// The most urgent of the calls that wait or came lately.
    pub fn priority(&self, now: f64) -> Priority {
        let lately = Priority::ALL.into_iter().filter(|&priority| {
            self.last_seen[priority as usize].is_some_and(|at| now - at < 4.0 * RECENT)
        });
        lately
            .chain(self.waiting.keys().next().map(|place| place.0))
            .min()
            .unwrap_or(Priority::Low)
    }

    pub fn idle_for(&self, now: f64) -> f64 {
        now - self.last_seen.into_iter().flatten().fold(0.0, f64::max)
    }
}

/// Takes a call out of the line, however its wait ends.
struct Waiting<'a, R>(&'a AdmissionQueue<R>, Place);

impl<R> Drop for Waiting<'_, R> {
    fn drop(&mut self) {
        let (_, line) = &mut *self.0.0.lock();
        line.waiting.remove(&self.1);
        line.set_rate_bound(false, now());
        line.call_head();
    }
}

impl<R> AdmissionQueue<R> {
    pub fn new(rule: R) -> Self {
        Self(Mutex::new((rule, Line::default())))
    }

    pub async fn pass<T>(
        &self,
        caller: Caller,
        mut admit: impl FnMut(&mut R, f64) -> Result<T, Wait>,
    ) -> T {
        let (place, turn) = {
            let (rule, line) = &mut *self.0.lock();
            let now = now();
            line.last_seen[caller.priority as usize] = Some(now);
            if let Some(Ok(pass)) = line.waiting.is_empty().then(|| admit(rule, now)) {
                return pass;
            }
            line.arrivals += 1;
            let (place, turn) = (
                (caller.priority, caller.is_new, line.arrivals),
                Arc::new(Notify::new()),
            );
            line.waiting.insert(place, (caller.run, turn.clone()));
            (place, turn)
        };
        let _waiting = Waiting(self, place);
        loop {
            let wait = {
                let (rule, line) = &mut *self.0.lock();
                let now = now();
                match line
                    .head()
                    .filter(|(head, _)| **head == place)
                    .map(|_| admit(rule, now))
                {
                    Some(Ok(pass)) => {
                        line.passes += 1;
                        return pass;
                    }
                    Some(Err(wait)) => {
                        line.set_rate_bound(wait != Wait::ForChange, now);
                        wait
                    }
                    None => Wait::ForChange,
                }
            };
            match wait {
                Wait::Until(at) => drop(
                    tokio::time::timeout(
                        Duration::from_secs_f64((at - now()).clamp(0.0, 60.0)),
                        turn.notified(),
                    )
                    .await,
                ),
                Wait::ForChange => turn.notified().await,
            }
        }
    }

    /// Changes the rule, and lets the first in line try again.
    pub fn change<T>(&self, change: impl FnOnce(&mut R, f64) -> T) -> T {
        let (rule, line) = &mut *self.0.lock();
        line.call_head();
        change(rule, now())
    }

    pub fn look<T>(&self, look: impl FnOnce(&R, &Line, f64) -> T) -> T {
        let (rule, line) = &*self.0.lock();
        look(rule, line, now())
    }
}

#[cfg(test)]
mod tests {
    use futures::StreamExt;
    use futures::stream::FuturesUnordered;

    use super::*;

    #[tokio::test]
    async fn urgent_calls_and_jobs_under_way_go_first_and_the_least_urgent_get_a_tenth() {
        let admission_queue = AdmissionQueue::new(0);
        let call = async |name: char, priority, is_new| {
            let take_one = |left: &mut u32, _| {
                left.checked_sub(1)
                    .map(|rest| *left = rest)
                    .ok_or(Wait::ForChange)
            };
            admission_queue
                .pass(
                    Caller {
                        run: 1,
                        priority,
                        is_new,
                    },
                    take_one,
                )
                .await;
            name
        };
        let callers = [('l', Priority::Low, false); 2]
            .into_iter()
            .chain([('n', Priority::High, true); 8])
            .chain([('u', Priority::High, false); 3]);
        let mut calls: FuturesUnordered<_> = callers
            .map(|(name, priority, is_new)| call(name, priority, is_new))
            .collect();
        assert!(futures::poll!(calls.next()).is_pending());
        admission_queue.change(|left, _| *left = 13);
        assert_eq!(calls.collect::<String>().await, "uuunnnnnnlnnl");
    }
}
