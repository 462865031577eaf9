//! Deciding whether a run is worse than its baseline. docs/statistics.md gives the tests and their reasons.

mod early;
mod pairing;
mod rules;
mod shared_checks;
mod stuck;
mod suspect;
mod waves;

pub use self::early::EarlyStop;
pub use self::pairing::{Apart, CaseResult, Moved, Movers, Pairing};
pub use self::rules::Rules;
pub use self::shared_checks::SharedChecks;
pub use self::stuck::{Pool, STUCK_TRIALS, StuckCounts};
pub use self::suspect::{Fresh, Suspect, SuspectState};
pub use self::waves::{Side, Wave};
use crate::tally::Verdict;
use crate::{Pairs, holm};

/// A smaller drop is too common to be worth fresh trials.
const SUSPECT_DROP: f64 = 0.5;
/// Fewer server errors than this may be a blip, so the case is tried again if the cap allows.
const ERRORS_BEYOND_DOUBT: u32 = 3;
/// Larger suites have stuck cases by chance, so there one that is not proven holds nothing up.
const MAX_SMALL_SUITE: u64 = 200;

/// One agent's two runs.
#[derive(Debug, Clone, Default)]
pub struct Evidence {
    pub pairing: Pairing,
    pub is_complete: bool,
    pub stopped_early: bool,
    /// The same run against one from before the baseline, which shows a slow slide.
    pub since_older_run: Option<Pairs>,
}

#[derive(Clone)]
pub struct Gate {
    pub rules: Rules,
    pub agents: Vec<Evidence>,
    /// For each agent, adjusted for their number.
    pub p_values: Vec<f64>,
    slide_p_values: Vec<f64>,
    /// The caller fills in their trials. There are none when the verdict is plain without them.
    pub suspects: Vec<Suspect>,
    /// The jobs that fresh trials have taken so far.
    pub spent_jobs: u64,
    /// The other runs of the batch.
    pub pool: Pool,
    paired_cases: u64,
}

impl Gate {
    pub fn new(rules: Rules, agents: Vec<Evidence>) -> Self {
        let adjusted =
            |p_value: fn(&Evidence) -> f64| holm(&agents.iter().map(p_value).collect::<Vec<_>>());
        let mut gate = Self {
            rules,
            p_values: adjusted(|agent| agent.pairing.pairs.p_value()),
            slide_p_values: adjusted(|agent| {
                agent.since_older_run.as_ref().map_or(1.0, Pairs::p_value)
            }),
            paired_cases: agents.iter().map(|agent| agent.pairing.pairs.cases()).sum(),
            agents,
            suspects: Vec::new(),
            spent_jobs: 0,
            pool: Pool::default(),
        };
        if !(0..gate.agents.len()).any(|agent| gate.has_plainly_regressed(agent)) {
            gate.suspects = gate.pick_suspects();
        }
        gate
    }

    /// The clearest come first.
    fn pick_suspects(&self) -> Vec<Suspect> {
        let mut suspects = Vec::new();
        for (agent, Evidence { pairing, .. }) in self.agents.iter().enumerate() {
            let is_steep = |case: &&Moved| {
                case.has_lapsed()
                    || case.before.trials.rate() - case.after.trials.rate() >= SUSPECT_DROP
            };
            let steep = pairing.worse.clearest().into_iter().filter(is_steep);
            suspects.extend(
                pairing
                    .lost
                    .clearest()
                    .into_iter()
                    .chain(steep)
                    .map(|case| Suspect::new(agent, case)),
            );
        }
        suspects.sort_by(|a, b| a.case.p_value.total_cmp(&b.case.p_value));
        suspects
    }

    /// Whether the agent's pass rate as a whole has dropped.
    pub fn has_dropped(&self, agent: usize) -> bool {
        self.agents[agent].stopped_early || self.p_values[agent] <= self.rules.overall_alpha()
    }

    /// Whether it has dropped since the older run.
    pub fn has_slid(&self, agent: usize) -> bool {
        self.slide_p_values[agent] <= self.rules.slide_alpha()
    }

    /// With no need for fresh trials.
    fn has_plainly_regressed(&self, agent: usize) -> bool {
        let lost = self.agents[agent].pairing.lost.clearest();
        let is_beyond_doubt = lost
            .iter()
            .any(|case| case.after.server_errors >= ERRORS_BEYOND_DOUBT);
        self.has_dropped(agent) || self.has_slid(agent) || is_beyond_doubt
    }

    /// This run's own, over all of its agents.
    pub fn stuck_counts(&self) -> StuckCounts {
        let counts = |suspect: &&Suspect| suspect.always_passed_before() && self.is_stuck(suspect);
        StuckCounts {
            stuck: self.suspects.iter().filter(counts).count() as u64,
            failed_in_both: self
                .agents
                .iter()
                .map(|agent| agent.pairing.pairs.failed_in_both())
                .sum(),
        }
    }

    /// How many more cases must be stuck for this run to be a regression by them. Zero when it is one.
    fn stuck_cases_needed(&self) -> u64 {
        let own = self.stuck_counts();
        let needed =
            (own + self.pool.counts).needed_for_proof(self.rules.stuck_alpha(self.pool.runs + 1));
        // Another file's cases do not make this one a regression.
        needed.max(u64::from(own.stuck == 0))
    }

    /// Whether more cases are stuck than chance explains.
    pub fn stuck_cases_are_proven(&self) -> bool {
        self.stuck_cases_needed() == 0
    }

    /// Of each suspect, in their order.
    pub fn suspect_states(&self) -> Vec<SuspectState> {
        let is_proven = self.stuck_cases_are_proven();
        let state = |suspect: &Suspect| match self.state_alone(suspect) {
            SuspectState::Stuck if is_proven && suspect.always_passed_before() => {
                SuspectState::Confirmed
            }
            state => state,
        };
        self.suspects.iter().map(state).collect()
    }

    fn is_small(&self, agent: usize) -> bool {
        self.agents[agent].pairing.pairs.cases() <= MAX_SMALL_SUITE
    }

    /// The suspects that keep the run from passing, although nothing is proven.
    pub fn unsettled_suspects(&self) -> Vec<(&Suspect, SuspectState)> {
        let all = self.suspects.iter().zip(self.suspect_states());
        let is_unsettled =
            |state: SuspectState| matches!(state, SuspectState::Stuck | SuspectState::Open);
        all.filter(|&(suspect, state)| self.is_small(suspect.agent) && is_unsettled(state))
            .collect()
    }

    pub fn verdict_of(&self, agent: usize) -> Verdict {
        let Evidence {
            pairing,
            is_complete,
            ..
        } = &self.agents[agent];
        let mut own = self
            .suspects
            .iter()
            .zip(self.suspect_states())
            .collect::<Vec<_>>();
        own.retain(|(suspect, _)| suspect.agent == agent);
        let has = |wanted: SuspectState| own.iter().any(|&(_, state)| state == wanted);
        // A case that errors at the server stays a regression until a fresh trial says otherwise.
        let is_excused = |(suspect, state): &&(&Suspect, SuspectState)| {
            suspect.is_lost() && *state != SuspectState::Open
        };
        let is_lost = pairing.lost.count > own.iter().filter(is_excused).count() as u64;
        if self.has_plainly_regressed(agent) || is_lost || has(SuspectState::Confirmed) {
            return Verdict::Regression;
        }
        if !is_complete || has(SuspectState::Errored) {
            return Verdict::Incomplete;
        }
        let is_unsettled =
            self.is_small(agent) && (has(SuspectState::Stuck) || has(SuspectState::Open));
        let is_within_margin = pairing
            .pairs
            .effect()
            .is_some_and(|effect| self.rules.margin.is_none_or(|margin| effect.low >= -margin));
        if is_unsettled || pairing.leaves_too_many_unpaired() || !is_within_margin {
            return Verdict::Inconclusive;
        }
        Verdict::NoRegression
    }

    pub fn verdict(&self) -> Verdict {
        (0..self.agents.len())
            .map(|agent| self.verdict_of(agent))
            .max()
            .unwrap_or(Verdict::Inconclusive)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::Trials;

    fn case(passed: u32, scored: u32) -> CaseResult {
        CaseResult {
            trials: Trials::new(passed, scored),
            ..CaseResult::default()
        }
    }

    fn pairing(steady: usize, others: &[CaseResult], failed_in_both: usize) -> Pairing {
        let mut pairing = Pairing::default();
        for after in std::iter::repeat_n(&case(1, 1), steady).chain(others) {
            let trials = after.trials.scored.max(1);
            pairing.add(Some(case(trials, trials)), Some(after.clone()));
        }
        (0..failed_in_both).for_each(|_| pairing.add(Some(case(0, 1)), Some(case(0, 1))));
        pairing
    }

    fn gate_of(rules: Rules, pairing: Pairing) -> Gate {
        Gate::new(
            rules,
            vec![Evidence {
                pairing,
                is_complete: true,
                ..Evidence::default()
            }],
        )
    }

    /// `steady` cases that always pass, and others that passed every time before.
    fn gate(rules: Rules, steady: usize, others: &[CaseResult]) -> Gate {
        gate_of(rules, pairing(steady, others, 0))
    }

    /// Runs every wave. `outcome` gives what one suspect's trials of one wave come to.
    fn tried(mut gate: Gate, mut outcome: impl FnMut(Side, u32) -> Fresh) -> Gate {
        while let Some(wave) = gate.next_wave() {
            for &place in &wave.suspects {
                *gate.suspects[place].fresh_on(wave.side) += outcome(wave.side, wave.trials);
            }
            gate.spent_jobs += wave.jobs();
        }
        gate
    }

    fn failing(_: Side, trials: u32) -> Fresh {
        Fresh {
            trials: Trials::new(0, trials),
            ..Fresh::default()
        }
    }

    fn passing(_: Side, trials: u32) -> Fresh {
        Fresh {
            trials: Trials::new(trials, trials),
            ..Fresh::default()
        }
    }

    fn outcome(gate: Gate) -> (Verdict, u64) {
        (gate.verdict(), gate.spent_jobs)
    }

    #[test]
    fn without_fresh_trials_six_broken_cases_are_a_regression_and_fewer_are_inconclusive() {
        let rules = Rules {
            confirmation_jobs: 0,
            ..Rules::for_jobs(0)
        };
        let broken = vec![case(0, 1); 6];
        assert_eq!(gate(rules, 20, &broken).verdict(), Verdict::Regression);
        assert_eq!(
            outcome(tried(gate(rules, 20, &broken[1..]), failing)),
            (Verdict::Inconclusive, 0)
        );
        assert_eq!(
            gate(Rules { batch: 2, ..rules }, 20, &broken).verdict(),
            Verdict::Inconclusive
        );
        assert_eq!(
            gate(rules, 200, &broken[1..]).verdict(),
            Verdict::NoRegression
        );
    }

    #[test]
    fn a_margin_needs_enough_cases_and_over_a_tenth_unpaired_is_inconclusive() {
        let rules = Rules {
            margin: Some(0.05),
            ..Rules::for_jobs(0)
        };
        assert_eq!(gate(rules, 20, &[]).verdict(), Verdict::Inconclusive);
        assert_eq!(gate(rules, 100, &[]).verdict(), Verdict::NoRegression);
        let changed = |cases| {
            vec![
                CaseResult {
                    checks_hash: "other".into(),
                    ..case(0, 1)
                };
                cases
            ]
        };
        assert_eq!(
            gate(Rules::for_jobs(0), 0, &changed(50)).verdict(),
            Verdict::Inconclusive
        );
        assert_eq!(
            gate(Rules::for_jobs(0), 45, &changed(5)).verdict(),
            Verdict::NoRegression
        );
        assert_eq!(
            gate(Rules::for_jobs(0), 44, &changed(5)).verdict(),
            Verdict::Inconclusive
        );
    }

    #[test]
    fn a_case_that_flipped_is_tried_until_it_passes_or_is_stuck() {
        let flipped = |cases, failed_in_both| {
            gate_of(
                Rules::for_jobs(0),
                pairing(10, &vec![case(0, 1); cases], failed_in_both),
            )
        };
        assert_eq!(
            outcome(tried(flipped(1, 0), passing)),
            (Verdict::NoRegression, 1)
        );
        assert_eq!(
            outcome(tried(flipped(1, 0), failing)),
            (Verdict::Regression, 40)
        );
        assert_eq!(
            outcome(tried(flipped(1, 1), failing)),
            (Verdict::Inconclusive, 40)
        );
        // Each is screened, and only as many as the proof needs are run to the end.
        assert_eq!(
            outcome(tried(flipped(5, 0), failing)),
            (Verdict::Regression, 5 * 4 + 36)
        );
        assert_eq!(
            outcome(tried(flipped(5, 3), failing)),
            (Verdict::Regression, 5 * 4 + 2 * 36)
        );
    }

    #[test]
    fn a_batch_pools_its_stuck_cases() {
        let with = |runs, stuck, failed_in_both, others: &[CaseResult]| {
            let mut gate = gate(
                Rules {
                    batch: 4,
                    ..Rules::for_jobs(0)
                },
                6,
                others,
            );
            gate.pool = Pool {
                runs,
                counts: StuckCounts {
                    stuck,
                    failed_in_both,
                },
            };
            tried(gate, failing).verdict()
        };
        assert_eq!(with(3, 0, 0, &[case(0, 1)]), Verdict::Regression);
        assert_eq!(with(0, 0, 0, &[case(0, 1)]), Verdict::Inconclusive);
        assert_eq!(with(3, 0, 5, &[case(0, 1)]), Verdict::Inconclusive);
        assert_eq!(with(3, 1, 5, &[case(0, 1)]), Verdict::Regression);
        assert_eq!(with(3, 3, 0, &[]), Verdict::NoRegression);
    }

    #[test]
    fn earlier_runs_confirm_a_case_that_still_passes_now_and_then() {
        let mut gate = gate_of(Rules::for_jobs(0), pairing(50, &[case(0, 1)], 9));
        gate.suspects[0].earlier = Trials::new(20, 20);
        let seldom = |_, trials| Fresh {
            trials: Trials::new(trials / 5, trials),
            ..Fresh::default()
        };
        assert_eq!(outcome(tried(gate, seldom)), (Verdict::Regression, 20));
    }

    #[test]
    fn the_old_deployment_tells_a_broken_server_from_a_model_that_has_drifted() {
        let flipped = || {
            gate(
                Rules {
                    has_old_deployment: true,
                    ..Rules::for_jobs(0)
                },
                10,
                &[case(0, 1)],
            )
        };
        let only_old_passes = |side, trials| {
            if side == Side::Baseline {
                passing(side, trials)
            } else {
                failing(side, trials)
            }
        };
        assert_eq!(
            outcome(tried(flipped(), only_old_passes)),
            (Verdict::Regression, 40)
        );
        assert_eq!(
            outcome(tried(flipped(), failing)),
            (Verdict::NoRegression, 40)
        );
        assert_eq!(
            outcome(tried(flipped(), passing)),
            (Verdict::NoRegression, 20)
        );
    }

    #[test]
    fn a_case_that_keeps_erroring_at_the_server_is_a_regression_and_a_blip_is_not() {
        let errors = |errored, server_errors| {
            [CaseResult {
                errored,
                server_errors,
                ..case(0, 0)
            }]
        };
        let rules = Rules::for_jobs(0);
        assert_eq!(
            gate(rules, 99, &errors(3, 3)).verdict(),
            Verdict::Regression
        );
        assert_eq!(
            gate(rules, 99, &errors(3, 2)).verdict(),
            Verdict::NoRegression
        );
        let once = || gate(rules, 99, &errors(1, 1));
        assert_eq!(once().verdict(), Verdict::Regression);
        assert_eq!(outcome(tried(once(), passing)), (Verdict::NoRegression, 1));
        let at_server = |_, errored| Fresh {
            errored,
            server_errors: errored,
            ..Fresh::default()
        };
        assert_eq!(outcome(tried(once(), at_server)), (Verdict::Regression, 20));
        let at_provider = |_, errored| Fresh {
            errored,
            ..Fresh::default()
        };
        assert_eq!(tried(once(), at_provider).verdict(), Verdict::Incomplete);
        assert_eq!(
            tried(gate(rules, 9, &[case(0, 1)]), at_provider).verdict(),
            Verdict::Incomplete
        );
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn waves_end_within_the_cap_and_a_small_suite_passes_only_when_every_flipped_case_has(
            flipped in 1..6usize, failed_in_both in 0..30usize, cap in 0..300u64, chance in 0.0..0.3f64, seed: u64,
        ) {
            let rules = Rules { confirmation_jobs: cap, ..Rules::for_jobs(0) };
            let mut random = fastrand::Rng::with_seed(seed);
            let gate = tried(gate_of(rules, pairing(20, &vec![case(0, 1); flipped], failed_in_both)), |_, trials| {
                let errored = (0..trials).filter(|_| random.u8(..10) == 0).count() as u32;
                let passed = (errored..trials).filter(|_| random.f64() < chance).count() as u32;
                Fresh { trials: Trials::new(passed, trials - errored), errored, server_errors: 0 }
            });
            prop_assert!(gate.spent_jobs <= cap);
            prop_assert!(gate.suspects.iter().all(|suspect| suspect.fresh.trials.scored <= STUCK_TRIALS));
            let all_passed = gate.suspects.iter().all(|suspect| suspect.fresh.trials.passed > 0);
            prop_assert_eq!(gate.verdict() == Verdict::NoRegression, all_passed);
        }
    }
}
