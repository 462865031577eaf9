//! Finding how many calls a server can take at once, when the user has not said.
//!
//! The window doubles while it is full and calls stay quick, and halves when they slow down or fail.
//! It goes on halving for as long as that costs no throughput.

const SLOW_FACTOR: f64 = 2.0;
/// A delay is borne up to this share of the time that a place in the window is held, within these seconds.
/// So a quick server may lag for jobs that mostly wait for their model.
const SLACK_SHARE: f64 = 0.1;
const SLACK: (f64, f64) = (0.005, 0.05);
/// Calls queue when their time follows the load to at least this power. At 1, more load buys no throughput at all.
const QUEUEING: f64 = 0.6;
/// Loads that are closer than this factor say nothing of how time follows load.
const OTHER_LOAD: f64 = 1.4;
const FEWEST_SAMPLES: usize = 8;
/// After a failure the window grows by one for this many rounds.
const CAUTIOUS_ROUNDS: u32 = 8;

#[derive(Debug, Clone)]
pub struct Window {
    size: u32,
    /// Slowness never takes it below the size that the baseline was measured at. Failures can.
    first_size: u32,
    most: u32,
    /// A provider fails now and then whatever we do, while a small server fails because of us.
    minds_failures: bool,
    cautious_rounds: u32,
    /// The median time of a call that does not queue. A median, since one stall says nothing of the load.
    baseline: f64,
    /// The lowest baseline so far, in case a later one was measured in a queue.
    quickest: f64,
    last: Option<Level>,
    round: Round,
}

/// Calls that began under the present size.
#[derive(Debug, Clone, Default)]
struct Round {
    since: f64,
    was_full: bool,
    times: Vec<f64>,
    /// The calls in flight as each one ended, added up.
    loads: f64,
    /// The seconds that each held its place, added up.
    held: f64,
}

/// What a round came to.
#[derive(Debug, Clone, Copy)]
struct Level {
    load: f64,
    time: f64,
}

impl Level {
    /// Whether the calls of the wider of two rounds queued. `None` when the loads were too alike to tell.
    fn queues_beside(self, other: Self) -> Option<bool> {
        let (narrow, wide) = if self.load < other.load {
            (self, other)
        } else {
            (other, self)
        };
        let growth = wide.load / narrow.load;
        (growth >= OTHER_LOAD).then(|| wide.time > narrow.time * growth.powf(QUEUEING))
    }
}

impl Window {
    pub fn for_model() -> Self {
        Self::new(16, u32::MAX, false)
    }

    /// `most` bounds a server whose sessions are processes on this machine.
    pub fn for_server(most: Option<u32>) -> Self {
        Self::new(
            if most.is_some() { 4 } else { 8 },
            most.unwrap_or(u32::MAX),
            true,
        )
    }

    fn new(size: u32, most: u32, minds_failures: bool) -> Self {
        let (size, round) = (size.min(most), Round::default());
        Self {
            size,
            first_size: size,
            most,
            minds_failures,
            cautious_rounds: 0,
            baseline: f64::MAX,
            quickest: f64::MAX,
            last: None,
            round,
        }
    }

    pub fn size(&self) -> u32 {
        self.size
    }

    pub(super) fn began(&mut self, in_flight: u32) {
        self.round.was_full |= in_flight >= self.size;
    }

    pub(super) fn ended(
        &mut self,
        began: f64,
        took: Option<f64>,
        failed: bool,
        in_flight: u32,
        now: f64,
    ) {
        if began < self.round.since {
            return;
        }
        if failed && self.minds_failures {
            self.cautious_rounds = CAUTIOUS_ROUNDS;
            return self.resize(self.size.min(in_flight) / 2, now);
        }
        let Some(took) = took.filter(|_| !failed) else {
            return;
        };
        let Round {
            times, loads, held, ..
        } = &mut self.round;
        times.push(took);
        *loads += f64::from(in_flight);
        *held += now - began;
        if times.len() >= FEWEST_SAMPLES.max(self.size as usize) {
            let (middle, load) = (times.len() / 2, *loads / times.len() as f64);
            let time = *times.select_nth_unstable_by(middle, f64::total_cmp).1;
            let slack = (SLACK_SHARE * *held / times.len() as f64).clamp(SLACK.0, SLACK.1);
            let size = self.next_size(Level { load, time }, slack);
            self.resize(size, now);
        }
    }

    fn next_size(&mut self, level: Level, slack: f64) -> u32 {
        self.baseline = self.baseline.min(level.time);
        self.quickest = self.quickest.min(level.time);
        self.cautious_rounds = self.cautious_rounds.saturating_sub(1);
        let is_slower_than = |usual: f64| level.time > SLOW_FACTOR * usual + slack;
        let last = self.last.replace(level);
        let queues = last.and_then(|last| level.queues_beside(last));
        let halved = (self.size / 2).max(self.first_size.min(self.size));
        let narrowing_did_not_help =
            queues == Some(false) && last.is_some_and(|last| last.load > level.load);
        if queues == Some(true) && is_slower_than(self.quickest) {
            return halved;
        } else if is_slower_than(self.baseline) {
            if !narrowing_did_not_help && halved < self.size {
                return halved;
            }
            // The calls are slow by themselves.
            self.baseline = level.time;
        }
        let growth = if self.cautious_rounds > 0 {
            1
        } else {
            self.size
        };
        self.size
            .saturating_add(if self.round.was_full { growth } else { 0 })
    }

    fn resize(&mut self, size: u32, now: f64) {
        self.size = size.clamp(1, self.most);
        self.round = Round {
            since: now,
            ..Round::default()
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The sizes over 60 rounds, each filled at once. `call` gives a call's time from the round and the load.
    fn sizes(window: Window, call: impl FnMut(u32, u32) -> Option<f64>) -> Vec<u32> {
        sizes_with_model(window, 0.5, call)
    }

    /// Each place is held for its call and for the model's seconds.
    fn sizes_with_model(
        mut window: Window,
        model: f64,
        mut call: impl FnMut(u32, u32) -> Option<f64>,
    ) -> Vec<u32> {
        let fill = |round| {
            let (size, now) = (window.size().min(1000), 1000.0 * f64::from(round));
            window.began(size);
            for _ in 0..size {
                let took = call(round, size);
                window.ended(
                    now,
                    took,
                    took.is_none(),
                    size,
                    now + took.unwrap_or(0.0) + model,
                );
            }
            size
        };
        (0..60).map(fill).collect()
    }

    #[test]
    fn it_opens_wide_for_calls_that_vary_but_do_not_queue() {
        for seed in 0..50 {
            let mut random = fastrand::Rng::with_seed(seed);
            let slower_later =
                |round, _| Some(-random.f64().ln() * if round < 3 { 1.0 } else { 5.0 });
            assert!(
                sizes(Window::for_model(), slower_later)[40..]
                    .iter()
                    .all(|&size| size >= 500),
                "seed {seed}"
            );
        }
    }

    #[test]
    fn it_stays_near_what_a_server_that_queues_can_do() {
        let sizes = sizes(Window::for_server(None), |_, load| {
            Some(0.2 * (f64::from(load) / 10.0).max(1.0))
        });
        assert!(
            sizes[5..].iter().all(|size| (10..=32).contains(size)),
            "{sizes:?}"
        );
    }

    #[test]
    fn it_stays_narrow_for_a_busy_processor_whose_speed_varies() {
        for seed in 0..50 {
            let mut random = fastrand::Rng::with_seed(seed);
            let speeds: Vec<_> = (0..60).map(|_| 500.0 + 1000.0 * random.f64()).collect();
            let busy = |round, load| Some(f64::from(load) / speeds[round as usize]);
            let sizes = sizes_with_model(Window::for_server(None), 0.0, busy);
            assert!(
                sizes.iter().sum::<u32>() / 60 <= 100,
                "seed {seed}: {sizes:?}"
            );
        }
    }

    #[test]
    fn a_small_delay_is_borne_when_jobs_mostly_wait_for_their_model() {
        let in_bursts = |_, load| Some(f64::from(load) / 25_000.0);
        assert_eq!(
            sizes_with_model(Window::for_server(None), 2.0, in_bursts)[10..],
            [1000; 50]
        );
    }

    #[test]
    fn it_is_soon_wide_again_after_a_bad_spell() {
        let stalling = |round: u32, _| {
            Some(if (10..20).contains(&round) {
                f64::from(1 + round % 2)
            } else {
                0.003
            })
        };
        assert!(sizes(Window::for_server(None), stalling)[24] >= 100);
        assert!(
            sizes(Window::for_server(None), |round, _| (!(10..20)
                .contains(&round))
            .then_some(0.003))[50]
                >= 100
        );
    }

    #[test]
    fn it_stays_under_what_makes_a_server_fail_and_under_its_bound() {
        let failing = sizes(Window::for_server(None), |_, load| {
            (load <= 3).then_some(0.1)
        });
        assert!(failing[2..].iter().all(|&size| size <= 4), "{failing:?}");
        assert_eq!(
            sizes(Window::for_server(Some(12)), |_, _| Some(0.1)).last(),
            Some(&12)
        );
    }
}
