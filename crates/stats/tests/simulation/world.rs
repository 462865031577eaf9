//! Noisy suites whose truth is known, put through the gate as the coordinator does it.

use evalfarm_stats::gate::{
    CaseResult, Evidence, Fresh, Gate, Pairing, Rules, STUCK_TRIALS, SuspectState,
};
use evalfarm_stats::tally::Verdict;
use evalfarm_stats::{CaseCounts, Pairs, Trials};

pub const REPEATS: u32 = 5;
/// Before the baseline, which makes five earlier runs in all.
pub const EARLIER_RUNS: u32 = 4;
/// Of [`Chances::Noisy`].
const MEAN_CHANCE: f64 = 0.8;
/// Each chance is multiplied by this for a drop of five points.
const FIVE_POINTS_LOWER: f64 = 1.0 - 0.05 / MEAN_CHANCE;

/// How the cases' chances to pass are spread.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Chances {
    /// Four in five always pass, and the others 70 to 100% of the time.
    Steady,
    /// Beta(0.8, 0.2).
    Noisy,
    /// Beta(0.64, 0.88): a hard benchmark.
    Hard,
    /// Each passes once in as many trials as it takes to be stuck.
    Worst,
}

#[derive(Clone, Copy)]
pub struct Setup {
    pub chances: Chances,
    pub cases: usize,
    pub repeats: u32,
    pub earlier_runs: u32,
    pub stops_early: bool,
}

impl Setup {
    /// One repeat, one earlier run, and nothing set.
    pub fn plain(chances: Chances, cases: usize) -> Self {
        Self {
            chances,
            cases,
            repeats: 1,
            earlier_runs: 0,
            stops_early: false,
        }
    }

    pub fn repeated(cases: usize, earlier_runs: u32) -> Self {
        Self {
            chances: Chances::Noisy,
            cases,
            repeats: REPEATS,
            earlier_runs,
            stops_early: true,
        }
    }
}

/// Shares of the simulated gates.
#[derive(Debug, Default)]
pub struct Verdicts {
    pub regression: f64,
    pub inconclusive: f64,
    pub passed: f64,
    /// The mean of the fresh trials, as a share of the run's jobs.
    pub extra_jobs: f64,
}

pub struct World(fastrand::Rng);

struct Case {
    baseline: Trials,
    earlier: Trials,
    /// In the run that shows a slide.
    oldest: Option<Trials>,
    chance_now: f64,
}

struct Gated {
    verdict: Verdict,
    jobs: u64,
    results: Vec<Trials>,
    confirmed: Vec<u64>,
}

impl World {
    pub fn new(seed: u64) -> Self {
        Self(fastrand::Rng::with_seed(seed))
    }

    /// By Jöhnk's method.
    fn beta(&mut self, a: f64, b: f64) -> f64 {
        loop {
            let (x, y) = (self.0.f64().powf(1.0 / a), self.0.f64().powf(1.0 / b));
            if x + y <= 1.0 {
                return x / (x + y);
            }
        }
    }

    fn chance(&mut self, chances: Chances) -> f64 {
        match chances {
            Chances::Steady if self.0.u8(..5) > 0 => 1.0,
            Chances::Steady => 0.7 + 0.3 * self.0.f64(),
            Chances::Noisy => self.beta(MEAN_CHANCE, 1.0 - MEAN_CHANCE),
            Chances::Hard => self.beta(0.64, 0.88),
            Chances::Worst => 1.0 / f64::from(STUCK_TRIALS),
        }
    }

    fn trials(&mut self, chance: f64, scored: u32) -> Trials {
        Trials::new(
            (0..scored).filter(|_| self.0.f64() < chance).count() as u32,
            scored,
        )
    }

    fn case(&mut self, setup: Setup, factor: f64) -> Case {
        let chance = self.chance(setup.chances);
        let earlier: Vec<_> = (0..setup.earlier_runs)
            .map(|_| self.trials(chance, setup.repeats))
            .collect();
        Case {
            baseline: self.trials(chance, setup.repeats),
            earlier: earlier
                .iter()
                .fold(Trials::default(), |sum, &run| sum + run),
            oldest: earlier.first().copied(),
            chance_now: chance * factor,
        }
    }

    fn suite(&mut self, setup: Setup, factor: f64) -> Vec<Case> {
        (0..setup.cases).map(|_| self.case(setup, factor)).collect()
    }

    fn gate(&mut self, setup: Setup, suite: &[Case]) -> Gated {
        let planned = suite.len() as u64 * u64::from(setup.repeats);
        let rules = Rules {
            stops_early: setup.stops_early,
            ..Rules::for_jobs(planned)
        };
        let mut early = rules.early_stop(1);
        let mut pairing = Pairing::default();
        let mut since_older_run: Option<Pairs> = None;
        let mut results = Vec::new();
        let mut stopped_early = false;
        for (key, case) in (0..).zip(suite) {
            let now = self.trials(case.chance_now, setup.repeats);
            let result = |trials| {
                Some(CaseResult {
                    key,
                    first_job: key,
                    trials,
                    ..CaseResult::default()
                })
            };
            pairing.add(result(case.baseline), result(now));
            case.oldest
                .inspect(|&oldest| since_older_run.get_or_insert_default().add(oldest, now));
            results.push(now);
            if setup.stops_early {
                early.observe(now.rate() - case.baseline.rate());
                stopped_early = early.has_regressed();
            }
            if stopped_early {
                break;
            }
        }
        let evidence = Evidence {
            pairing,
            is_complete: !stopped_early,
            stopped_early,
            since_older_run,
        };
        let mut gate = Gate::new(rules, vec![evidence]);
        for suspect in &mut gate.suspects {
            suspect.earlier = suite[suspect.case.after.key as usize].earlier;
        }
        while let Some(wave) = gate.next_wave() {
            for &place in &wave.suspects {
                let suspect = &mut gate.suspects[place];
                let trials = self.trials(
                    suite[suspect.case.after.key as usize].chance_now,
                    wave.trials,
                );
                suspect.fresh += Fresh {
                    trials,
                    ..Fresh::default()
                };
            }
            gate.spent_jobs += wave.jobs();
        }
        let states = gate.suspects.iter().zip(gate.suspect_states());
        let confirmed = states.filter(|&(_, state)| state == SuspectState::Confirmed);
        Gated {
            verdict: gate.verdict(),
            jobs: results.len() as u64 * u64::from(setup.repeats) + gate.spent_jobs,
            confirmed: confirmed
                .map(|(suspect, _)| suspect.case.after.key)
                .collect(),
            results,
        }
    }

    fn share(&mut self, times: usize, mut happens: impl FnMut(&mut Self) -> bool) -> f64 {
        (0..times).filter(|_| happens(self)).count() as f64 / times as f64
    }

    /// What gates say when `broken` cases, chosen at random from those that passed in the baseline, can no longer pass.
    pub fn verdicts(&mut self, setup: Setup, broken: usize, times: usize) -> Verdicts {
        let mut verdicts = Verdicts::default();
        let each = 1.0 / times as f64;
        for _ in 0..times {
            let has_passed = |case: &Case| case.baseline.passed == setup.repeats;
            let mut suites = std::iter::repeat_with(|| self.suite(setup, 1.0));
            let breakable =
                suites.find(|suite| suite.iter().filter(|case| has_passed(case)).count() >= broken);
            let mut suite = breakable.expect("the suites never end");
            suite
                .iter_mut()
                .filter(|case| has_passed(case))
                .take(broken)
                .for_each(|case| case.chance_now = 0.0);
            self.0.shuffle(&mut suite);
            let gated = self.gate(setup, &suite);
            *match gated.verdict {
                Verdict::Regression => &mut verdicts.regression,
                Verdict::NoRegression => &mut verdicts.passed,
                _ => &mut verdicts.inconclusive,
            } += each;
            verdicts.extra_jobs +=
                each * (gated.jobs as f64 / (setup.cases as f64 * f64::from(setup.repeats)) - 1.0);
        }
        verdicts
    }

    /// How often one broken case among 5,000 is named, and the most extra jobs that it took, as a share.
    pub fn one_broken_case(&mut self, times: usize) -> (f64, f64) {
        let setup = Setup::repeated(5000, EARLIER_RUNS);
        let mut most_jobs = 0;
        let named = self.share(times, |world| {
            let mut suite = world.suite(setup, 1.0);
            let mut candidates = std::iter::repeat_with(|| world.case(setup, 0.0));
            let reliable = candidates.find(|case| (case.baseline + case.earlier).rate() >= 0.9);
            let place = world.0.usize(..suite.len());
            suite[place] = reliable.expect("the candidates never end");
            let gated = world.gate(setup, &suite);
            most_jobs = most_jobs.max(gated.jobs);
            gated.verdict == Verdict::Regression && gated.confirmed.contains(&(place as u64))
        });
        (named, most_jobs as f64 / f64::from(5000 * REPEATS) - 1.0)
    }

    /// How often a drop of five points on 2,000 cases is caught, and the median share of the jobs that were run.
    pub fn five_point_drop(&mut self, times: usize) -> (f64, f64) {
        let setup = Setup::repeated(2000, EARLIER_RUNS);
        let mut jobs = Vec::new();
        let caught = self.share(times, |world| {
            let suite = world.suite(setup, FIVE_POINTS_LOWER);
            let gated = world.gate(setup, &suite);
            jobs.push(gated.jobs);
            gated.verdict == Verdict::Regression
        });
        jobs.sort_unstable();
        (caught, jobs[times / 2] as f64 / f64::from(2000 * REPEATS))
    }

    /// The night on which 2,000 cases that lose a point every night are called a regression. Each night that passes is
    /// the next one's baseline. Earlier runs serve only to show the slide.
    pub fn night_of_slide(&mut self) -> u32 {
        let setup = Setup::plain(Chances::Noisy, 2000);
        let mut suite = self.suite(setup, 1.0);
        let first: Vec<_> = suite.iter().map(|case| case.chance_now).collect();
        let mut night = 0;
        loop {
            night += 1;
            for (case, chance) in suite.iter_mut().zip(&first) {
                case.chance_now = chance * (1.0 - f64::from(night) * 0.01 / MEAN_CHANCE);
            }
            let gated = self.gate(setup, &suite);
            if gated.verdict == Verdict::Regression {
                return night;
            }
            for (case, result) in suite.iter_mut().zip(gated.results) {
                case.oldest.get_or_insert(case.baseline);
                case.baseline = result;
            }
        }
    }

    /// How often the intervals of the pass rate, and of a five-point drop, hold the truth.
    pub fn coverage(&mut self, cases: usize, repeats: u32, times: usize) -> (f64, f64) {
        let mut effects_covered = 0;
        let rates_covered = self.share(times, |world| {
            let (mut counts, mut pairs) = (CaseCounts::default(), Pairs::default());
            for _ in 0..cases {
                let chance = world.chance(Chances::Noisy);
                let before = world.trials(chance, repeats);
                counts.add(before, 1);
                pairs.add(before, world.trials(chance * FIVE_POINTS_LOWER, repeats));
            }
            effects_covered += u32::from(pairs.effect().is_some_and(|effect| effect.covers(-0.05)));
            counts
                .pass_rate()
                .is_some_and(|rate| rate.covers(MEAN_CHANCE))
        });
        (rates_covered, f64::from(effects_covered) / times as f64)
    }
}
