//! How well a provider's quota is used and shared.

use std::sync::mpsc;
use std::time::Duration;

use evalfarm_sim::Options;
use nix::sys::signal::Signal;

use crate::support::{Farm, Project, Setup};
use crate::timed;

const LATENCY: Duration = Duration::from_millis(300);
const REQUESTS_A_MINUTE: u64 = 3000;
const TOKENS_A_MINUTE: u64 = 1_200_000;
/// Over a minute's worth of either limit.
const JOBS: u64 = 1100;
const TURNOVER: Duration = Duration::from_secs(5);

fn farm_of(workers: usize, arguments: &[&str], setup: Setup) -> Farm {
    let mut farm = Farm::with(Setup { lease: "", ..setup });
    (0..workers).for_each(|_| farm.add_worker(arguments));
    farm
}

fn fill(unit: &str, source: &str, size: &str) -> String {
    let (requests_per_minute, tokens_per_minute) = if unit == "requests" {
        (Some(REQUESTS_A_MINUTE), None)
    } else {
        (None, Some(TOKENS_A_MINUTE))
    };
    let sim = Options {
        latency: LATENCY,
        requests_per_minute,
        tokens_per_minute,
        hide_limits: source != "headers",
        ..Options::default()
    };
    let limit = requests_per_minute.or(tokens_per_minute).unwrap();
    let settings = if source == "set" {
        format!("limits: [{{model: '*', {unit}_per_minute: {limit}}}]")
    } else {
        String::new()
    };
    let measure = |project: &Project| {
        project.write_fees(JOBS, 0);
        let ((_, seconds), stats) = (timed(project, "", 0), project.sim.stats());
        let used = if unit == "requests" {
            stats.model_calls
        } else {
            stats.tokens
        } as f64
            / (limit as f64 * seconds / 60.0);
        let refused = stats.throttled as f64 / (stats.throttled + stats.model_calls) as f64;
        format!(
            "  {unit}, {source}, {size}: {:.1}% used, {:.2}% refused, in {seconds:.0} s",
            100.0 * used,
            100.0 * refused
        )
    };
    if size == "local" {
        let project = Project::with_sim(sim);
        project.write("home/settings.yaml", settings);
        return measure(&project);
    }
    let mut farm = farm_of(
        8,
        &[],
        Setup {
            sim,
            settings: settings.leak(),
            ..Setup::default()
        },
    );
    let (mut workers, (done, is_done)) = (std::mem::take(&mut farm.workers), mpsc::channel::<()>());
    std::thread::scope(|threads| {
        let farm = &farm;
        threads.spawn(move || {
            for leaver in 0.. {
                if is_done.recv_timeout(TURNOVER) == Err(mpsc::RecvTimeoutError::Disconnected) {
                    break;
                } else if size == "8 workers coming and going" {
                    workers[leaver].signal(Signal::SIGTERM);
                    workers.push(crate::support::Process::start(&mut farm.command("worker")));
                }
            }
        });
        let line = measure(&farm.project);
        drop(done);
        line
    })
}

/// The runs mostly wait, so six go at once.
pub fn filling() {
    for size in ["local", "8 workers", "8 workers coming and going"] {
        std::thread::scope(|threads| {
            let cases = ["requests", "tokens"]
                .into_iter()
                .flat_map(|unit| ["set", "headers", "refusals"].map(|source| (unit, source)));
            let runs: Vec<_> = cases
                .map(|(unit, source)| threads.spawn(move || fill(unit, source, size)))
                .collect();
            runs.into_iter()
                .for_each(|run| println!("{}", run.join().unwrap()));
        });
    }
}

pub fn priority() {
    for (bound, workers, arguments, requests_per_minute) in [
        ("quota", 8, "", Some(REQUESTS_A_MINUTE)),
        ("slots", 2, "--concurrency 64", None),
    ] {
        let sim = Options {
            latency: LATENCY,
            requests_per_minute,
            ..Options::default()
        };
        let farm = farm_of(
            workers,
            &[arguments],
            Setup {
                sim,
                ..Setup::default()
            },
        );
        let slowest_of_five = || {
            farm.project.write_fees(50, 0);
            (0..5)
                .map(|_| timed(&farm.project, "", 0).1)
                .fold(0.0, f64::max)
        };
        warm_up(&farm.project);
        let idle = slowest_of_five();
        farm.project.write_fees(50_000, 0);
        let sweep = farm.project.json("run -c eval.yaml --detach")["id"]
            .as_u64()
            .unwrap();
        farm.project.until_passed(sweep, 200);
        let behind = slowest_of_five();
        println!(
            "  bound by {bound}: 50 jobs take {idle:.1} s idle and {behind:.1} s behind 50,000, {:.2} times as long",
            behind / idle
        );
    }
}

/// So that the idle farm has learnt its limits, as the busy one will have.
fn warm_up(project: &Project) {
    project.write_fees(200, 0);
    timed(project, "", 0);
}

pub fn faults() {
    let project = Project::with_sim(Options {
        fault_rate: 0.1,
        ..Options::default()
    });
    project.write_fees(10_000, 0);
    let (run, seconds) = timed(&project, "", 0);
    println!(
        "  {} requests failed, and {} of 10,000 jobs errored, in {seconds:.0} s",
        project.sim.stats().faults,
        run["jobs"]["errored"]
    );
}

pub fn budget() {
    const BUDGET: u64 = 3_000_000;
    let farm = farm_of(
        8,
        &["--concurrency 8"],
        Setup {
            sim: Options {
                latency: LATENCY,
                ..Options::default()
            },
            ..Setup::default()
        },
    );
    farm.project.write_fees(20_000, 0);
    timed(&farm.project, &format!("--budget-tokens {BUDGET}"), 3);
    let stats = farm.project.sim.stats();
    let over = (stats.tokens - BUDGET) as f64 * stats.model_calls as f64 / stats.tokens as f64;
    println!(
        "  overshot by {over:.1} calls, with up to {} in flight",
        stats.peak_in_flight
    );
}
