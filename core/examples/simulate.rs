//! Prints the figures of docs/statistics.md: `cargo run --release -p evalfarm-core --example simulate`.

#[path = "../tests/simulation/world.rs"]
mod world;

use world::{EARLIER_RUNS, World};

const TIMES: usize = 4000;

fn main() {
    let percent = |share: f64| format!("{:.1}%", 100.0 * share);
    for cases in [30, 200, 5000] {
        let [with, without] = [EARLIER_RUNS, 0].map(|runs| percent(World::new(1).false_alarms(cases, runs, TIMES)));
        println!("false alarms, {cases} cases: {with} with earlier runs, {without} with only the baseline");
    }
    let (named, extra_jobs) = World::new(2).one_broken_case(TIMES);
    println!("one broken case among 5,000: named {}, for at most {} more jobs", percent(named), percent(extra_jobs));
    let (caught, jobs) = World::new(3).five_point_drop(TIMES);
    println!(
        "five points lower on 2,000 cases: caught {}, with a median {} of the jobs",
        percent(caught),
        percent(jobs)
    );
    for (cases, repeats) in [10, 30, 200, 5000].into_iter().flat_map(|cases| [(cases, 1), (cases, 5)]) {
        let (rate, effect) = World::new(4).coverage(cases, repeats, TIMES);
        println!("coverage, {cases} cases × {repeats}: pass rate {}, difference {}", percent(rate), percent(effect));
    }
}
