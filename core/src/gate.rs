//! Deciding whether a run is worse than its baseline. Three tests share one budget for false alarms.

mod early;
mod pairing;

pub use self::early::EarlyStop;
pub use self::pairing::{Apart, CaseResult, Moved, Movers, Pairing};
use crate::stats::{ALPHA, Trials, fisher, holm};
use crate::tally::Verdict;

const OVERALL_SHARE: f64 = 0.5;
const EARLY_SHARE: f64 = 0.3;
const CONFIRMATION_SHARE: f64 = 0.2;

/// How often a suspect is run again.
pub const FRESH_TRIALS: u32 = 20;
const DEFAULT_CONFIRMATION_PERCENT: u64 = 15;
/// So that a small suite can afford a few suspects.
const LEAST_DEFAULT_CONFIRMATION_JOBS: u64 = 3 * FRESH_TRIALS as u64;
const MOST_SUSPECTS: usize = 1000;
/// A smaller drop is too common to be worth fresh trials.
const SUSPECT_DROP: f64 = 0.5;
/// Fewer server errors than this may be a blip, so the case is tried again if the cap allows.
const ERRORS_BEYOND_DOUBT: u32 = 3;

#[derive(Debug, Clone, Copy)]
pub struct Rules {
    /// Asks for proof that no agent dropped by more than this.
    pub margin: Option<f64>,
    /// How many runs share the budget.
    pub batch: u32,
    pub confirmation_jobs: u64,
    /// The baseline's servers are still there, so suspects are run on both sides.
    pub has_old_deployment: bool,
}

impl Rules {
    pub fn for_jobs(planned: u64) -> Self {
        let confirmation_jobs = (planned * DEFAULT_CONFIRMATION_PERCENT / 100).max(LEAST_DEFAULT_CONFIRMATION_JOBS);
        Self { margin: None, batch: 1, confirmation_jobs, has_old_deployment: false }
    }

    fn alpha(&self, share: f64) -> f64 {
        ALPHA * share / f64::from(self.batch.max(1))
    }

    pub fn overall_alpha(&self) -> f64 {
        self.alpha(OVERALL_SHARE)
    }

    /// For one of `agents`.
    pub fn early_stop(&self, agents: usize) -> EarlyStop {
        EarlyStop::at_level(self.alpha(EARLY_SHARE) / agents as f64)
    }
}

/// One agent's two runs.
#[derive(Debug, Clone)]
pub struct Evidence {
    pub pairing: Pairing,
    pub is_complete: bool,
    pub stopped_early: bool,
}

/// A case that may be broken.
#[derive(Debug, Clone)]
pub struct Suspect {
    /// Index into [`Gate::agents`].
    pub agent: usize,
    pub case: Moved,
    /// Trials of the old behaviour that had no part in picking the suspect: earlier runs, or the old deployment.
    pub reference: Trials,
    pub fresh: Trials,
}

pub struct Gate {
    pub rules: Rules,
    pub agents: Vec<Evidence>,
    /// For each agent, adjusted for their number.
    pub p_values: Vec<f64>,
    /// The caller fills in their trials. There are none when the verdict is plain without them.
    pub suspects: Vec<Suspect>,
    picked: usize,
}

impl Gate {
    pub fn new(rules: Rules, agents: Vec<Evidence>) -> Self {
        let p_values = holm(&agents.iter().map(|agent| agent.pairing.pairs.p_value()).collect::<Vec<_>>());
        let mut gate = Self { rules, agents, p_values, suspects: Vec::new(), picked: 0 };
        gate.suspects = gate.pick_suspects();
        gate.picked = gate.suspects.len();
        gate
    }

    fn pick_suspects(&self) -> Vec<Suspect> {
        let jobs_each = u64::from(FRESH_TRIALS) * if self.rules.has_old_deployment { 2 } else { 1 };
        let most = MOST_SUSPECTS.min((self.rules.confirmation_jobs / jobs_each) as usize);
        let (mut suspects, mut lost) = (Vec::new(), 0);
        for (agent, Evidence { pairing, .. }) in self.agents.iter().enumerate() {
            let mut cases = pairing.lost.clearest();
            lost += pairing.lost.count;
            let is_beyond_doubt = cases.iter().any(|case| case.after.server_errors >= ERRORS_BEYOND_DOUBT);
            if self.has_dropped(agent) || is_beyond_doubt || lost > most as u64 {
                return Vec::new();
            }
            let is_steep = |case: &&Moved| case.before.trials.rate() - case.after.trials.rate() >= SUSPECT_DROP;
            cases.extend(pairing.worse.clearest().into_iter().filter(is_steep));
            let (reference, fresh) = Default::default();
            suspects.extend(cases.into_iter().map(|case| Suspect { agent, case: case.clone(), reference, fresh }));
        }
        suspects.sort_by(|a, b| a.case.p_value.total_cmp(&b.case.p_value));
        suspects.truncate(most);
        suspects
    }

    /// Lets go of suspects with too few earlier trials for any fresh ones to confirm them.
    pub fn spare_hopeless_suspects(&mut self) {
        let mut suspects = std::mem::take(&mut self.suspects);
        suspects.retain(|suspect| {
            // Only the number of trials counts here. Choosing by their results would bias the test.
            let trials = if self.rules.has_old_deployment { FRESH_TRIALS } else { suspect.reference.scored };
            suspect.case.after.only_errors_at_the_server()
                || self.shows_drop(
                    suspect.case.before.trials,
                    Trials::new(trials, trials),
                    Trials::new(0, FRESH_TRIALS),
                )
        });
        self.suspects = suspects;
    }

    /// The baseline's own trials picked the suspect, so they count only if every case is corrected for.
    fn shows_drop(&self, baseline: Trials, reference: Trials, fresh: Trials) -> bool {
        let cases: u64 = self.agents.iter().map(|agent| agent.pairing.pairs.cases()).sum();
        let among_suspects = fisher(reference, fresh) * self.picked as f64;
        let among_all = fisher(reference + baseline, fresh) * cases.max(1) as f64;
        among_suspects.min(among_all) <= self.rules.alpha(CONFIRMATION_SHARE) / 2.0
    }

    pub fn is_confirmed(&self, suspect: &Suspect) -> bool {
        if suspect.case.after.only_errors_at_the_server() {
            return suspect.fresh.scored == 0;
        }
        self.shows_drop(suspect.case.before.trials, suspect.reference, suspect.fresh)
    }

    /// Whether the agent's pass rate as a whole has dropped.
    pub fn has_dropped(&self, agent: usize) -> bool {
        self.agents[agent].stopped_early || self.p_values[agent] <= self.rules.overall_alpha()
    }

    pub fn verdict_of(&self, agent: usize) -> Verdict {
        let Evidence { pairing, is_complete, .. } = &self.agents[agent];
        let suspects = || self.suspects.iter().filter(|suspect| suspect.agent == agent);
        let retried = suspects().filter(|suspect| suspect.case.after.only_errors_at_the_server()).count() as u64;
        if self.has_dropped(agent) || pairing.lost.count > retried || suspects().any(|one| self.is_confirmed(one)) {
            return Verdict::Regression;
        }
        if !is_complete || suspects().any(|suspect| suspect.fresh.scored * 2 < FRESH_TRIALS) {
            return Verdict::Incomplete;
        }
        match pairing.pairs.effect() {
            Some(effect) if self.rules.margin.is_none_or(|margin| effect.low >= -margin) => Verdict::NoRegression,
            _ => Verdict::Inconclusive,
        }
    }

    pub fn verdict(&self) -> Verdict {
        (0..self.agents.len()).map(|agent| self.verdict_of(agent)).max().unwrap_or(Verdict::Inconclusive)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn case(passed: u32, scored: u32) -> CaseResult {
        CaseResult { trials: Trials::new(passed, scored), ..CaseResult::default() }
    }

    /// `steady` cases that always pass, and others that passed every time before.
    fn gate(rules: Rules, steady: usize, others: &[CaseResult]) -> Gate {
        let mut pairing = Pairing::default();
        for after in std::iter::repeat_n(&case(1, 1), steady).chain(others) {
            let trials = after.trials.scored.max(1);
            pairing.add(Some(case(trials, trials)), Some(after.clone()));
        }
        Gate::new(rules, vec![Evidence { pairing, is_complete: true, stopped_early: false }])
    }

    #[test]
    fn six_broken_cases_are_a_regression_unless_a_batch_shares_the_budget() {
        let (rules, broken) = (Rules { confirmation_jobs: 0, ..Rules::for_jobs(0) }, vec![case(0, 1); 6]);
        assert_eq!(gate(rules, 20, &broken).verdict(), Verdict::Regression);
        assert_eq!(gate(rules, 20, &broken[1..]).verdict(), Verdict::NoRegression);
        assert_eq!(gate(Rules { batch: 2, ..rules }, 20, &broken).verdict(), Verdict::NoRegression);
    }

    #[test]
    fn a_margin_needs_enough_cases_and_changed_checks_give_none() {
        let rules = Rules { margin: Some(0.05), ..Rules::for_jobs(0) };
        assert_eq!(gate(rules, 20, &[]).verdict(), Verdict::Inconclusive);
        assert_eq!(gate(rules, 100, &[]).verdict(), Verdict::NoRegression);
        let changed = CaseResult { checks_hash: "other".into(), ..case(0, 1) };
        assert_eq!(gate(Rules::for_jobs(0), 0, &vec![changed; 50]).verdict(), Verdict::Inconclusive);
    }

    #[test]
    fn fresh_trials_decide_a_suspect_and_are_not_spent_in_vain() {
        let with = |reference, fresh| {
            let mut gate = gate(Rules::for_jobs(0), 50, &[case(0, 1)]);
            gate.suspects[0].reference = reference;
            gate.spare_hopeless_suspects();
            gate.suspects.iter_mut().for_each(|suspect| suspect.fresh = fresh);
            (gate.suspects.len(), gate.verdict())
        };
        assert_eq!(with(Trials::new(5, 5), Trials::new(0, 20)), (1, Verdict::Regression));
        assert_eq!(with(Trials::new(5, 5), Trials::new(15, 20)), (1, Verdict::NoRegression));
        assert_eq!(with(Trials::new(5, 5), Trials::new(1, 1)), (1, Verdict::Incomplete));
        assert_eq!(with(Trials::default(), Trials::new(0, 20)), (0, Verdict::NoRegression));
    }

    #[test]
    fn a_case_that_keeps_erroring_at_the_server_is_a_regression_and_a_blip_is_not() {
        let errors = |errored, server_errors| [CaseResult { errored, server_errors, ..case(0, 0) }];
        let rules = Rules::for_jobs(0);
        assert_eq!(gate(rules, 99, &errors(3, 3)).verdict(), Verdict::Regression);
        assert_eq!(gate(rules, 99, &errors(3, 2)).verdict(), Verdict::NoRegression);
        let mut once = gate(rules, 99, &errors(1, 1));
        assert_eq!(once.verdict(), Verdict::Regression);
        once.suspects[0].fresh = Trials::new(20, 20);
        assert_eq!(once.verdict(), Verdict::NoRegression);
    }
}
