//! Meters and a pool against a provider, on a simulated clock.

use std::collections::VecDeque;

use evalfarm_model::result::Usage;

use super::*;

const STEP: f64 = 0.002;
const TOKENS: u64 = 500;

#[derive(Clone, Copy)]
struct World {
    workers: usize,
    /// The provider's limit in calls a second, and how many seconds' worth it keeps.
    rate: f64,
    bucket: f64,
    announces: bool,
    set: Limits,
    seconds: f64,
    /// One worker leaves and another joins this often.
    turnover: f64,
}

const WORLD: World = World {
    workers: 1,
    rate: 50.0,
    bucket: 1.0,
    announces: false,
    set: Limits {
        rates: [None; 4],
        concurrency: None,
    },
    seconds: 60.0,
    turnover: f64::MAX,
};

struct Worker {
    name: String,
    meter: Meter,
    replies: Vec<(f64, Reservation, bool)>,
    grants: VecDeque<(f64, Grant)>,
    claim_at: f64,
}

struct Outcome {
    used: f64,
    refused: f64,
    peak_in_flight: u32,
    fewest_calls: u64,
}

/// Every worker always has a call waiting.
fn simulate(world: World, seed: u64) -> Outcome {
    let mut random = fastrand::Rng::with_seed(seed);
    let resource = Resource::Server {
        id: "provider".into(),
    };
    let join = |now: f64, name: String| Worker {
        name,
        meter: Meter::new(true, None, now),
        replies: Vec::new(),
        grants: VecDeque::new(),
        claim_at: now,
    };
    let mut workers: Vec<_> = (0..world.workers)
        .map(|index| join(0.0, index.to_string()))
        .collect();
    let (mut pool, mut level) = (Pool::new(world.set), world.rate * world.bucket);
    let (mut accepted, mut refused, mut peak_in_flight) = (0.0, 0.0, 0);
    for step in 0..(world.seconds / STEP) as u64 {
        let now = step as f64 * STEP;
        level = (level + world.rate * STEP).min(world.rate * world.bucket);
        if step > 0 && now % world.turnover < STEP {
            let left = workers.remove(0);
            pool.retain(|(name, _)| *name != left.name);
            workers.push(join(now, format!("joined at {now}")));
        }
        for index in 0..workers.len() {
            let worker = &mut workers[index];
            while let Some((_, grant)) = worker.grants.pop_front_if(|(at, _)| *at <= now) {
                worker.meter.grant(grant, now);
                worker.claim_at = now;
            }
            for (_, reservation, throttled) in worker.replies.extract_if(.., |(at, ..)| *at <= now)
            {
                let announced = [world.announces.then_some(world.rate), None, None, None];
                let usage = (!throttled).then(|| Usage {
                    input: TOKENS,
                    ..Usage::default()
                });
                let seen = Seen {
                    throttled,
                    retry_after: Some(1.0),
                    usage,
                    announced,
                    remaining: [Some(level); 4],
                    ..Seen::default()
                };
                if worker.meter.settle(reservation, seen, now) {
                    worker.claim_at = now;
                }
            }
            while worker.replies.len() < 200
                && let Ok(reservation) = worker.meter.admit(TOKENS / 2, now)
            {
                let throttled = level < 1.0;
                *(if throttled {
                    &mut refused
                } else {
                    &mut accepted
                }) += 1.0;
                level -= f64::from(!throttled);
                worker.replies.push((
                    now + if throttled {
                        0.004
                    } else {
                        0.15 + 0.3 * random.f64()
                    },
                    reservation,
                    throttled,
                ));
            }
            if worker.claim_at <= now {
                worker.claim_at = now + 0.25;
                let claim = Claim {
                    waiting: 2,
                    blocked: 1.0,
                    ..worker.meter.claim(now)
                };
                pool.claim(
                    (worker.name.clone(), resource.clone()),
                    claim,
                    worker.grants.is_empty(),
                    now,
                );
                for ((name, _), grant) in pool.rebalance(now) {
                    workers
                        .iter_mut()
                        .filter(|worker| worker.name == name)
                        .for_each(|worker| worker.grants.push_back((now + 0.004, grant)));
                }
            }
        }
        let held = workers.iter().filter_map(|worker| worker.meter.claim.held);
        assert!(
            held.map(|grant| grant.fraction).sum::<f64>() < 1.0 + 1e-6,
            "seed {seed} at {now}"
        );
        peak_in_flight = workers
            .iter()
            .map(|worker| worker.meter.in_flight())
            .sum::<u32>()
            .max(peak_in_flight);
    }
    let fewest_calls = workers
        .iter()
        .map(|worker| worker.meter.claim.admitted)
        .min()
        .unwrap();
    Outcome {
        used: accepted / (world.rate * (world.seconds + world.bucket)),
        refused: refused / (accepted + refused),
        peak_in_flight,
        fewest_calls,
    }
}

#[track_caller]
fn assert_fills(world: World, least_used: f64, most_refused: f64) {
    for (seed, workers, turnover) in [(1, 1, f64::MAX), (2, 8, f64::MAX), (3, 8, 5.0)] {
        let Outcome { used, refused, .. } = simulate(
            World {
                workers,
                turnover,
                ..world
            },
            seed,
        );
        assert!(
            used >= least_used && refused < most_refused,
            "{workers} workers: {used} used, {refused} refused"
        );
    }
}

#[test]
fn a_limit_that_is_set_is_filled() {
    assert_fills(
        World {
            set: Limits {
                rates: [Some(50.0), None, None, None],
                concurrency: None,
            },
            ..WORLD
        },
        0.95,
        0.001,
    );
    let tokens = Limits {
        rates: [None, Some(50.0 * TOKENS as f64), None, None],
        concurrency: None,
    };
    assert_fills(
        World {
            set: tokens,
            ..WORLD
        },
        0.95,
        0.01,
    );
}

#[test]
fn a_limit_is_learnt_from_headers() {
    assert_fills(
        World {
            announces: true,
            ..WORLD
        },
        0.95,
        0.01,
    );
}

#[test]
fn a_limit_is_learnt_from_refusals() {
    assert_fills(WORLD, 0.9, 0.03);
    assert_fills(
        World {
            rate: 400.0,
            ..WORLD
        },
        0.9,
        0.03,
    );
    assert_fills(
        World {
            rate: 5.0,
            bucket: 60.0,
            seconds: 300.0,
            ..WORLD
        },
        0.9,
        0.06,
    );
}

#[test]
fn a_limit_that_is_set_too_high_is_corrected() {
    assert_fills(
        World {
            set: Limits {
                rates: [Some(100.0), None, None, None],
                concurrency: None,
            },
            ..WORLD
        },
        0.9,
        0.03,
    );
}

#[test]
fn calls_at_once_never_pass_their_limit_and_every_worker_gets_turns() {
    for most in [1, 3, 20] {
        let set = Limits {
            rates: Rates::default(),
            concurrency: Some(most),
        };
        let outcome = simulate(
            World {
                workers: 8,
                rate: 1e6,
                set,
                ..WORLD
            },
            1,
        );
        let possible = f64::from(most) * WORLD.seconds / 0.3;
        assert_eq!(outcome.peak_in_flight, most);
        assert!(
            outcome.fewest_calls as f64 > possible / 8.0 / 2.0,
            "{} of {possible}",
            outcome.fewest_calls
        );
    }
}
