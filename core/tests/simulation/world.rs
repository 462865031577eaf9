//! Noisy suites whose truth is known, put through the gate as the coordinator does it.

use evalfarm_core::gate::{CaseResult, Evidence, FRESH_TRIALS, Gate, Pairing, Rules};
use evalfarm_core::stats::{CaseCounts, Pairs, Trials};
use evalfarm_core::tally::Verdict;

pub const REPEATS: u32 = 5;
/// Before the baseline, which makes five earlier runs in all.
pub const EARLIER_RUNS: u32 = 4;
/// Of Beta(0.8, 0.2), which the cases' pass chances follow.
const MEAN_CHANCE: f64 = 0.8;
/// Each chance is multiplied by this for a drop of five points.
const FIVE_POINTS_LOWER: f64 = 1.0 - 0.05 / MEAN_CHANCE;

pub struct World(fastrand::Rng);

struct Case {
    baseline: Trials,
    earlier: Trials,
    chance_now: f64,
}

struct Gated {
    verdict: Verdict,
    jobs: u64,
    confirmed: Vec<u64>,
}

impl World {
    pub fn new(seed: u64) -> Self {
        Self(fastrand::Rng::with_seed(seed))
    }

    /// By Jöhnk's method.
    fn chance(&mut self) -> f64 {
        loop {
            let (x, y) = (self.0.f64().powf(1.0 / MEAN_CHANCE), self.0.f64().powf(1.0 / (1.0 - MEAN_CHANCE)));
            if x + y <= 1.0 {
                return x / (x + y);
            }
        }
    }

    fn trials(&mut self, chance: f64, scored: u32) -> Trials {
        Trials::new((0..scored).filter(|_| self.0.f64() < chance).count() as u32, scored)
    }

    fn case(&mut self, earlier_runs: u32, factor: f64) -> Case {
        let chance = self.chance();
        let (baseline, earlier) = (self.trials(chance, REPEATS), self.trials(chance, earlier_runs * REPEATS));
        Case { baseline, earlier, chance_now: chance * factor }
    }

    fn suite(&mut self, cases: usize, earlier_runs: u32, factor: f64) -> Vec<Case> {
        (0..cases).map(|_| self.case(earlier_runs, factor)).collect()
    }

    /// With early stopping and confirmation on.
    fn gate(&mut self, suite: &[Case]) -> Gated {
        let rules = Rules::for_jobs(suite.len() as u64 * u64::from(REPEATS));
        let (mut early, mut pairing, mut jobs) = (rules.early_stop(1), Pairing::default(), 0);
        for (key, case) in (0..).zip(suite) {
            let result = |trials| CaseResult { key, first_job: key, trials, ..CaseResult::default() };
            let (before, after) = (result(case.baseline), result(self.trials(case.chance_now, REPEATS)));
            after.change_since(&before).into_iter().for_each(|change| early.observe(change));
            pairing.add(Some(before), Some(after));
            jobs += u64::from(REPEATS);
            if early.has_regressed() {
                break;
            }
        }
        let stopped_early = early.has_regressed();
        let mut gate = Gate::new(rules, vec![Evidence { pairing, is_complete: !stopped_early, stopped_early }]);
        for suspect in &mut gate.suspects {
            suspect.reference = suite[suspect.case.after.key as usize].earlier;
        }
        gate.spare_hopeless_suspects();
        for suspect in &mut gate.suspects {
            suspect.fresh = self.trials(suite[suspect.case.after.key as usize].chance_now, FRESH_TRIALS);
            jobs += u64::from(FRESH_TRIALS);
        }
        let confirmed = gate.suspects.iter().filter(|suspect| gate.is_confirmed(suspect));
        Gated { verdict: gate.verdict(), jobs, confirmed: confirmed.map(|suspect| suspect.case.after.key).collect() }
    }

    fn share(&mut self, times: usize, mut happens: impl FnMut(&mut Self) -> bool) -> f64 {
        (0..times).filter(|_| happens(self)).count() as f64 / times as f64
    }

    pub fn false_alarms(&mut self, cases: usize, earlier_runs: u32, times: usize) -> f64 {
        self.share(times, |world| {
            let suite = world.suite(cases, earlier_runs, 1.0);
            world.gate(&suite).verdict == Verdict::Regression
        })
    }

    /// How often one broken case among 5,000 is named, and the most extra jobs that it took, as a share.
    pub fn one_broken_case(&mut self, times: usize) -> (f64, f64) {
        let mut most_jobs = 0;
        let named = self.share(times, |world| {
            let mut suite = world.suite(5000, EARLIER_RUNS, 1.0);
            let mut candidates = std::iter::repeat_with(|| world.case(EARLIER_RUNS, 0.0));
            let reliable = candidates.find(|case| (case.baseline + case.earlier).rate() >= 0.9);
            let place = world.0.usize(..suite.len());
            suite[place] = reliable.expect("the candidates never end");
            let gated = world.gate(&suite);
            most_jobs = most_jobs.max(gated.jobs);
            gated.verdict == Verdict::Regression && gated.confirmed.contains(&(place as u64))
        });
        (named, most_jobs as f64 / f64::from(5000 * REPEATS) - 1.0)
    }

    /// How often a drop of five points on 2,000 cases is caught, and the median share of the jobs that were run.
    pub fn five_point_drop(&mut self, times: usize) -> (f64, f64) {
        let mut jobs = Vec::new();
        let caught = self.share(times, |world| {
            let suite = world.suite(2000, EARLIER_RUNS, FIVE_POINTS_LOWER);
            let gated = world.gate(&suite);
            jobs.push(gated.jobs);
            gated.verdict == Verdict::Regression
        });
        jobs.sort_unstable();
        (caught, jobs[times / 2] as f64 / f64::from(2000 * REPEATS))
    }

    /// How often the intervals of the pass rate, and of a five-point drop, hold the truth.
    pub fn coverage(&mut self, cases: usize, repeats: u32, times: usize) -> (f64, f64) {
        let mut effects_covered = 0;
        let rates_covered = self.share(times, |world| {
            let (mut counts, mut pairs) = (CaseCounts::default(), Pairs::default());
            for _ in 0..cases {
                let chance = world.chance();
                let before = world.trials(chance, repeats);
                counts.add(before, 1);
                pairs.add(before, world.trials(chance * FIVE_POINTS_LOWER, repeats));
            }
            effects_covered += u32::from(pairs.effect().is_some_and(|effect| effect.covers(-0.05)));
            counts.pass_rate().is_some_and(|rate| rate.covers(MEAN_CHANCE))
        });
        (rates_covered, f64::from(effects_covered) / times as f64)
    }
}
