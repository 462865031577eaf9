//! Which lane to take jobs from next, and how many.
//!
//! Slots go to runs by the weights of their priorities. A lane whose jobs have to wait for quota is given few, so a
//! throttled model fills no slots with jobs that cannot start.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use evalfarm_queue::Lane;
use parking_lot::Mutex;
use tokio::sync::Notify;

const FIRST_STRIDE: usize = 8;
const MIN_STRIDE: usize = 3;
/// Seconds that a job may wait for quota before it counts as taken too early.
const PROMPT_START: f64 = 0.25;
const AVOIDED_FOR: Duration = Duration::from_secs(1);

pub struct Lanes {
    pools: Vec<String>,
    slots: usize,
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Default)]
struct State {
    loads: HashMap<Lane, Load>,
    turns: u64,
    /// Runs, or single agents of them, that are left to other workers until the time.
    avoided: HashMap<(u64, Option<usize>), Instant>,
}

struct Load {
    may_have_jobs: bool,
    running: usize,
    /// Those of `running` that have not made their first model call, and the most that there may be.
    starting: usize,
    stride: usize,
    last_turn: u64,
}

/// A job's place in its lane's load.
pub struct Running(Arc<Lanes>, Lane);

/// The same, until its first model call.
pub struct Starting(Arc<Lanes>, Lane);

impl State {
    fn choose(&self, slots: usize) -> Option<(Lane, usize, usize)> {
        let (mut of_run, mut of_model) = (
            HashMap::<u64, usize>::new(),
            HashMap::<&str, [usize; 3]>::new(),
        );
        for (lane, load) in &self.loads {
            *of_run.entry(lane.run).or_default() += load.running;
            of_model.entry(&lane.model).or_default()[lane.priority as usize] += load.starting;
        }
        // Many runs on one throttled model must not fill the slots between them either.
        let room = |lane: &Lane, load: &Load| {
            let ahead: usize = of_model[&*lane.model][..=lane.priority as usize]
                .iter()
                .sum();
            load.stride
                .saturating_sub(load.starting)
                .min(load.stride.max(slots / 4).saturating_sub(ahead))
        };
        let is_avoided = |lane: &Lane| {
            [None, Some(lane.agent)]
                .iter()
                .any(|&agent| self.avoided.contains_key(&(lane.run, agent)))
        };
        let is_open = |(lane, load): &(&Lane, &Load)| {
            load.may_have_jobs && !is_avoided(lane) && room(lane, load) > 0
        };
        let open: Vec<_> = self.loads.iter().filter(is_open).collect();
        let (lane, load) = open.iter().min_by_key(|(lane, load)| {
            let weighed = (of_run[&lane.run] + 1) as f64 * 1000.0 / lane.priority.weight();
            (lane.class, weighed as u64, load.running, load.last_turn)
        })?;
        let sharing = open
            .iter()
            .filter(|(other, _)| (other.class, other.priority) <= (lane.class, lane.priority))
            .count();
        Some(((*lane).clone(), room(lane, load), sharing))
    }
}

impl Lanes {
    pub fn new(pools: Vec<String>, slots: usize) -> Arc<Self> {
        Arc::new(Self {
            pools,
            slots,
            state: Mutex::default(),
            changed: Notify::new(),
        })
    }

    fn change(&self, lane: &Lane, change: impl FnOnce(&mut Load)) {
        let mut state = self.state.lock();
        let new = || Load {
            may_have_jobs: false,
            running: 0,
            starting: 0,
            stride: FIRST_STRIDE,
            last_turn: 0,
        };
        let load = state.loads.entry(lane.clone()).or_insert_with(new);
        change(load);
        if load.may_have_jobs {
            self.changed.notify_one();
        } else if load.running + load.starting == 0 {
            state.loads.remove(lane);
            self.changed.notify_one();
        }
    }

    pub fn fed<'a>(&self, lanes: impl IntoIterator<Item = &'a Lane>) {
        for lane in lanes
            .into_iter()
            .filter(|lane| self.pools.iter().any(|pool| **pool == *lane.pool))
        {
            self.change(lane, |load| load.may_have_jobs = true);
        }
    }

    pub fn avoid(&self, run: u64, agent: Option<usize>) {
        self.state
            .lock()
            .avoided
            .insert((run, agent), Instant::now() + AVOIDED_FOR);
    }

    /// The lane whose turn it is, and how many jobs to take. It counts as empty until it is `fed` again.
    pub async fn next(&self, free_slots: impl Fn() -> usize) -> (Lane, usize) {
        loop {
            {
                let state = &mut *self.state.lock();
                state
                    .loads
                    .retain(|_, load| load.may_have_jobs || load.running + load.starting > 0);
                state.avoided.retain(|_, until| *until > Instant::now());
                if let Some((lane, room, sharing)) = state.choose(self.slots) {
                    state.turns += 1;
                    state.loads.entry(lane.clone()).and_modify(|load| {
                        (load.may_have_jobs, load.last_turn) = (false, state.turns)
                    });
                    return (lane, free_slots().div_ceil(sharing).min(room));
                }
            }
            self.changed.notified().await;
        }
    }

    pub fn start(self: &Arc<Self>, lane: &Lane) -> (Running, Starting) {
        self.change(lane, |load| {
            (load.running, load.starting) = (load.running + 1, load.starting + 1)
        });
        (
            Running(self.clone(), lane.clone()),
            Starting(self.clone(), lane.clone()),
        )
    }
}

impl Starting {
    pub fn begun_after(self, waited: f64) {
        let adjusted = |stride: usize| {
            if waited < PROMPT_START {
                stride + 1
            } else {
                stride * 3 / 4
            }
        };
        self.0.change(&self.1, |load| {
            load.stride = adjusted(load.stride).min(self.0.slots).max(MIN_STRIDE)
        });
    }
}

impl Drop for Starting {
    fn drop(&mut self) {
        self.0.change(&self.1, |load| load.starting -= 1);
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.0.change(&self.1, |load| load.running -= 1);
    }
}

#[cfg(test)]
mod tests {
    use evalfarm_queue::Class;
    use evalfarm_quota::Priority;
    use futures::FutureExt;

    use super::*;

    fn lane(run: u64, priority: Priority, model: &str) -> Lane {
        Lane {
            class: Class::Normal,
            priority,
            run,
            agent: 0,
            model: model.into(),
            pool: "default".into(),
        }
    }

    /// How many of 100 slots each lane gets, one job at a time. Jobs on the model `stuck` never begin.
    fn shares<const N: usize>(of: [Lane; N]) -> [usize; N] {
        let (lanes, mut taken, mut held) =
            (Lanes::new(vec!["default".into()], 100), [0; N], Vec::new());
        for _ in 0..100 {
            lanes.fed(&of);
            let (lane, _) = lanes.next(|| 1).now_or_never().unwrap();
            taken[of.iter().position(|other| *other == lane).unwrap()] += 1;
            let (running, starting) = lanes.start(&lane);
            held.push((running, (&*lane.model == "stuck").then_some(starting)));
        }
        taken
    }

    #[test]
    fn runs_share_slots_by_priority_and_a_stuck_model_keeps_few() {
        let (high, normal) = (Priority::High, Priority::Normal);
        assert_eq!(
            shares([
                lane(1, normal, "a"),
                lane(2, normal, "a"),
                Lane {
                    agent: 1,
                    ..lane(2, normal, "b")
                }
            ]),
            [50, 25, 25]
        );
        assert_eq!(shares([lane(1, normal, "a"), lane(2, high, "a")]), [10, 90]);
        assert_eq!(
            shares([lane(1, high, "stuck"), lane(2, normal, "a")]),
            [8, 92]
        );
        let many: [Lane; 21] = std::array::from_fn(|run| {
            lane(run as u64, normal, if run < 20 { "stuck" } else { "a" })
        });
        assert_eq!(shares(many)[20], 75);
    }
}
