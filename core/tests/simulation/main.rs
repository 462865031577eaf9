//! The gate's promises, on few enough suites for a debug build. The example `simulate` runs many more.

mod world;

use world::{EARLIER_RUNS, World};

#[test]
fn unchanged_suites_seldom_raise_an_alarm() {
    for (cases, earlier_runs, times) in
        [(30, EARLIER_RUNS, 1000), (30, 0, 1000), (200, EARLIER_RUNS, 400), (5000, EARLIER_RUNS, 60)]
    {
        let alarms = World::new(1).false_alarms(cases, earlier_runs, times);
        assert!(alarms <= 0.05, "{alarms} with {cases} cases");
    }
}

#[test]
fn one_broken_case_among_thousands_is_named_cheaply() {
    let (named, extra_jobs) = World::new(2).one_broken_case(30);
    assert!(named >= 0.9 && extra_jobs <= 0.15, "{named} {extra_jobs}");
}

#[test]
fn a_five_point_drop_is_caught_with_a_fifth_of_the_jobs() {
    let (caught, jobs) = World::new(3).five_point_drop(60);
    assert!(caught == 1.0 && jobs <= 0.2, "{caught} {jobs}");
}

#[test]
fn intervals_hold_the_truth() {
    for (cases, repeats) in [(30, 1), (30, 5), (250, 5)] {
        let (rate, effect) = World::new(4).coverage(cases, repeats, 1500);
        assert!(rate.min(effect) >= 0.93, "{rate} {effect} with {cases} cases and {repeats} repeats");
    }
}
