//! Prints the figures of docs/statistics.md: `cargo run --release -p evalfarm-stats --example simulate`.

#[path = "../tests/simulation/world.rs"]
mod world;

use world::{Chances, EARLIER_RUNS, Setup, World};

const TIMES: usize = 4000;

fn main() {
    let percent = |share: f64| format!("{:.1}%", 100.0 * share);
    for chances in [
        Chances::Steady,
        Chances::Noisy,
        Chances::Hard,
        Chances::Worst,
    ] {
        for (cases, broken) in [5, 18, 50, 200]
            .into_iter()
            .flat_map(|cases| [(cases, 0), (cases, 1), (cases, 3)])
        {
            if chances == Chances::Worst && broken > 0 {
                continue;
            }
            let found = World::new(5).verdicts(Setup::plain(chances, cases), broken, TIMES);
            let [regression, inconclusive, passed, extra_jobs] = [
                found.regression,
                found.inconclusive,
                found.passed,
                found.extra_jobs,
            ]
            .map(percent);
            println!(
                "{cases} {chances:?} cases, {broken} broken: regression {regression}, inconclusive {inconclusive}, \
                 passed {passed}, {extra_jobs} more jobs"
            );
        }
    }
    let mut world = World::new(7);
    let mut nights: Vec<_> = (0..TIMES).map(|_| world.night_of_slide()).collect();
    nights.sort_unstable();
    println!(
        "a point a night on 2,000 cases: median night {}, latest {}",
        nights[TIMES / 2],
        nights[TIMES - 1]
    );
    for cases in [30, 200, 5000] {
        let alarms = |runs| {
            percent(
                World::new(1)
                    .verdicts(Setup::repeated(cases, runs), 0, TIMES)
                    .regression,
            )
        };
        let [with, without] = [EARLIER_RUNS, 0].map(alarms);
        println!(
            "false alarms, {cases} cases: {with} with earlier runs, {without} with only the baseline"
        );
    }
    let (named, extra_jobs) = World::new(2).one_broken_case(TIMES);
    println!(
        "one broken case among 5,000: named {}, for at most {} more jobs",
        percent(named),
        percent(extra_jobs)
    );
    let (caught, jobs) = World::new(3).five_point_drop(TIMES);
    println!(
        "five points lower on 2,000 cases: caught {}, with a median {} of the jobs",
        percent(caught),
        percent(jobs)
    );
    for (cases, repeats) in [10, 30, 200, 5000]
        .into_iter()
        .flat_map(|cases| [(cases, 1), (cases, 5)])
    {
        let (rate, effect) = World::new(4).coverage(cases, repeats, TIMES);
        println!(
            "coverage, {cases} cases × {repeats}: pass rate {}, difference {}",
            percent(rate),
            percent(effect)
        );
    }
}
