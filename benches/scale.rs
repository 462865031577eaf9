//! The engine's own cost, against a model and a server that answer at once.

use std::time::{Duration, Instant};

use evalfarm_sim::Options;

use crate::cost::{Cost, cpu_seconds, memory_mib};
use crate::support::{Farm, Project, Setup, until};
use crate::timed;

const MILLION: u64 = 1_000_000;

fn two_workers() -> Farm {
    let mut farm = Farm::with(Setup {
        lease: "",
        ..Setup::default()
    });
    (0..2).for_each(|_| farm.add_worker(&["--concurrency 64"]));
    farm
}

pub fn start() {
    let project = Project::local();
    project.write_fees(1, 0);
    let mut seconds: Vec<_> = (0..21).map(|_| timed(&project, "", 0).1).collect();
    seconds.sort_by(f64::total_cmp);
    println!(
        "  one job, from command to exit: {:.0} ms (median of 21)",
        1000.0 * seconds[10]
    );
}

pub fn overhead() {
    const JOBS: u64 = 20_000;
    let laptop = Project::local();
    laptop.write_fees(JOBS, 0);
    let local = Cost::of(&laptop, "run -c eval.yaml --concurrency 64");
    println!("  local: {}", local.per_job(JOBS));
    println!(
        "  local, with no concurrency given: {}",
        Cost::of(&laptop, "run -c eval.yaml").per_job(JOBS)
    );

    let farm = two_workers();
    farm.project.write_fees(JOBS, 0);
    let seconds = timed(&farm.project, "", 0).1;
    let processes = || {
        farm.coordinators
            .iter()
            .chain(&farm.workers)
            .map(|process| process.id())
    };
    let cpu_seconds = processes().map(cpu_seconds).sum();
    let peak_mib = processes()
        .filter_map(|process| memory_mib(process, "VmHWM"))
        .max()
        .unwrap();
    println!(
        "  farm, without NATS and Postgres: {}",
        Cost {
            seconds,
            cpu_seconds,
            peak_mib
        }
        .per_job(JOBS)
    );
    println!(
        "  the farm has {:.2} of the local speed",
        local.seconds / seconds
    );
}

/// The model answers no job until all have asked it.
pub fn wide() {
    const JOBS: u64 = 10_000;
    rlimit::increase_nofile_limit(u64::MAX).unwrap();
    let project = Project::with_sim(Options {
        latency: Duration::from_secs(1),
        ..Options::default()
    });
    project.write_fees(0, JOBS);
    let cost = std::thread::scope(|threads| {
        threads.spawn(|| {
            project.until_sim(|stats| stats.held >= JOBS);
            project.sim.release();
        });
        Cost::of(&project, &format!("run -c eval.yaml --concurrency {JOBS}"))
    });
    println!(
        "  {} in flight: {}",
        project.sim.stats().peak_in_flight,
        cost.per_job(JOBS)
    );
}

pub fn regrade() {
    const JOBS: u64 = 50_000;
    let project = Project::local();
    project.write_fees(JOBS, 0);
    timed(&project, "--concurrency 64", 0);
    println!(
        "  {}",
        Cost::of(&project, "regrade 1 -c eval.yaml").per_job(JOBS)
    );
}

/// The start of a run of a million jobs.
pub fn flat() {
    first_of_a_million(100_000);
}

pub fn million() {
    first_of_a_million(MILLION).project.run("watch 1").exits(0);
}

fn first_of_a_million(jobs: u64) -> Farm {
    let farm = two_workers();
    farm.project.write_fees(MILLION, 0);
    println!(
        "  accepted in {:.1} s",
        timed(&farm.project, "--detach", 0).1
    );
    for tenth in 1..=10 {
        let start = Instant::now();
        for hundredth in 10 * tenth - 9..=10 * tenth {
            until("another hundredth is answered", || {
                farm.project.sim.stats().answers >= jobs * hundredth / 100
            });
        }
        let [coordinator, worker] = [&farm.coordinators[0], &farm.workers[0]]
            .map(|process| memory_mib(process.id(), "VmRSS").unwrap());
        let (rate, done) = (
            (jobs / 10) as f64 / start.elapsed().as_secs_f64(),
            jobs * tenth / 10,
        );
        println!(
            "  up to job {done}: {rate:.0} jobs a second; coordinator {coordinator} MiB, a worker {worker} MiB"
        );
    }
    farm
}
