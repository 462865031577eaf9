//! The gate's promises, on few enough suites for a debug build. The example `simulate` runs many more.

mod world;

use world::{Chances, EARLIER_RUNS, Setup, World};

const SMALL_SUITES: [usize; 4] = [5, 18, 50, 200];

#[test]
fn unchanged_suites_with_repeats_seldom_raise_an_alarm() {
    for (cases, earlier_runs, times) in [
        (30, EARLIER_RUNS, 1000),
        (30, 0, 1000),
        (200, EARLIER_RUNS, 400),
        (5000, EARLIER_RUNS, 60),
    ] {
        let alarms = World::new(1)
            .verdicts(Setup::repeated(cases, earlier_runs), 0, times)
            .regression;
        assert!(alarms <= 0.05, "{alarms} with {cases} cases");
    }
}

#[test]
fn unchanged_suites_of_every_kind_seldom_raise_an_alarm_and_steady_ones_pass() {
    for chances in [
        Chances::Steady,
        Chances::Noisy,
        Chances::Hard,
        Chances::Worst,
    ] {
        for cases in SMALL_SUITES {
            let found = World::new(5).verdicts(Setup::plain(chances, cases), 0, 500);
            assert!(
                found.regression <= 0.05,
                "{found:?} with {cases} {chances:?} cases"
            );
            assert!(
                chances != Chances::Steady || found.inconclusive < 0.01,
                "{found:?} with {cases} cases"
            );
        }
    }
}

#[test]
fn in_a_small_steady_suite_one_broken_case_never_passes_and_three_are_a_regression() {
    for cases in SMALL_SUITES {
        let [one, three] = [1, 3].map(|broken| {
            World::new(6).verdicts(Setup::plain(Chances::Steady, cases), broken, 500)
        });
        assert!(
            one.passed < 0.01 && three.regression >= 0.95,
            "{one:?} {three:?} with {cases} cases"
        );
    }
}

#[test]
fn a_slide_of_a_point_a_night_is_called_within_ten_nights() {
    let mut world = World::new(7);
    let latest = (0..20).map(|_| world.night_of_slide()).max();
    assert!(latest <= Some(10), "{latest:?}");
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
        assert!(
            rate.min(effect) >= 0.93,
            "{rate} {effect} with {cases} cases and {repeats} repeats"
        );
    }
}
