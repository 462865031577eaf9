//! Many faults in one run, in a seeded order. `CHAOS_JOBS`, `CHAOS_FAULTS` and `CHAOS_SEED` set its size.

use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use crate::support::{Farm, Setup, until};

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

#[derive(Debug, Clone, Copy)]
enum Fault {
    KillWorker,
    FreezeWorker,
    DrainWorker,
    KillCoordinator,
    FreezeCoordinator,
    RestartPostgres,
    RestartNats,
    WipeNats,
    StopStore,
}

const FAULTS: [Fault; 9] = {
    use Fault::*;
    [
        KillWorker,
        FreezeWorker,
        DrainWorker,
        KillCoordinator,
        FreezeCoordinator,
        RestartPostgres,
        RestartNats,
        WipeNats,
        StopStore,
    ]
};
const SLOTS: &str = "--concurrency 16";

/// Some outages are shorter than the lease, and some longer.
fn outage(random: &mut fastrand::Rng) {
    let (start, length) = (Instant::now(), Duration::from_millis(random.u64(100..4500)));
    until("the outage is over", || start.elapsed() > length);
}

fn strike(farm: &mut Farm, fault: Fault, random: &mut fastrand::Rng) {
    let worker = random.usize(..farm.workers.len());
    let leader = farm.postgres.sql("SELECT name FROM leader");
    let coordinator = usize::from(farm.coordinators[1].stderr().contains(&leader));
    match fault {
        Fault::KillWorker | Fault::DrainWorker => {
            let mut process = farm.workers.remove(worker);
            process.signal(if matches!(fault, Fault::KillWorker) {
                Signal::SIGKILL
            } else {
                Signal::SIGTERM
            });
            process.wait();
            farm.add_worker(&[SLOTS]);
        }
        Fault::FreezeWorker | Fault::FreezeCoordinator => {
            let process = match fault {
                Fault::FreezeWorker => &mut farm.workers[worker],
                _ => &mut farm.coordinators[coordinator],
            };
            process.signal(Signal::SIGSTOP);
            outage(random);
            process.signal(Signal::SIGCONT);
        }
        Fault::KillCoordinator => farm.restart_coordinator(coordinator),
        Fault::RestartPostgres => {
            farm.postgres.stop();
            outage(random);
            farm.postgres.restart();
        }
        Fault::RestartNats | Fault::WipeNats => {
            farm.nats.stop();
            outage(random);
            if matches!(fault, Fault::WipeNats) {
                farm.nats.restart_empty()
            } else {
                farm.nats.restart()
            }
        }
        Fault::StopStore => {
            farm.s3.as_mut().unwrap().stop();
            outage(random);
            farm.s3.as_mut().unwrap().restart();
        }
    }
}

#[test]
fn a_run_under_mixed_faults_loses_nothing_and_counts_nothing_twice() {
    let (jobs, faults) = (
        setting("CHAOS_JOBS", 3000),
        setting("CHAOS_FAULTS", FAULTS.len() as u64),
    );
    let mut random = fastrand::Rng::with_seed(setting("CHAOS_SEED", 1));
    let mut order: Vec<_> = FAULTS.into_iter().cycle().take(faults as usize).collect();
    random.shuffle(&mut order);

    // The latency keeps the run going until the last fault, however fast the machine.
    let latency = Duration::from_millis((faults * 12_000 / jobs).clamp(1, 200) * 4);
    let mut farm = Farm::with(Setup {
        s3: true,
        sim: evalfarm_sim::Options {
            latency,
            ..Default::default()
        },
        ..Setup::default()
    });
    farm.add_coordinator();
    (0..3).for_each(|_| farm.add_worker(&[SLOTS]));
    farm.project.write_fees(jobs, 0);
    farm.project.run("run -c eval.yaml --detach").exits(0);

    for (struck, fault) in (1..).zip(order) {
        let due = (jobs * struck / (2 * faults))
            .max(farm.project.sim.stats().distinct_answers + 20)
            .min(jobs);
        farm.project
            .until_sim(|stats| stats.distinct_answers >= due);
        assert_eq!(
            farm.postgres.sql("SELECT state FROM runs"),
            "running",
            "the run was too short for fault {struck}"
        );
        println!(
            "{fault:?} after {} answers",
            farm.project.sim.stats().answers
        );
        strike(&mut farm, fault, &mut random);
    }
    farm.project
        .until_sim(|stats| stats.distinct_answers == jobs);
    farm.project.assert_whole(1, jobs);
    assert_eq!(
        farm.postgres
            .sql("SELECT count(*), count(DISTINCT case_id) FROM results"),
        format!("{jobs}|{jobs}")
    );
    assert_eq!(
        farm.postgres
            .sql("SELECT input_tokens = (SELECT sum(input_tokens) FROM results) FROM run_agents"),
        "t"
    );
    println!(
        "{jobs} jobs, {faults} faults, {} jobs answered twice",
        farm.project.sim.stats().answers - jobs
    );
}
