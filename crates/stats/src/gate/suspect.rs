//! A case that may be broken, and what its fresh trials say of it.

use super::{Gate, Moved, STUCK_TRIALS, Side};
use crate::{Trials, fisher};

/// The fresh trials that are held against a case's own earlier ones, where that many can show a drop.
pub(super) const SINGLE_CASE_TRIALS: u32 = 20;
/// A suspect is given up once it has so many errored trials, and more of them than scored ones.
const MAX_ERRORED_TRIALS: u32 = 10;

/// One case's fresh trials on one side.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Fresh {
    pub trials: Trials,
    pub errored: u32,
    pub server_errors: u32,
}

impl Fresh {
    pub fn jobs(self) -> u32 {
        self.trials.scored + self.errored
    }

    fn mostly_errors(self) -> bool {
        self.errored >= MAX_ERRORED_TRIALS && self.errored > self.trials.scored
    }
}

impl std::ops::AddAssign for Fresh {
    fn add_assign(&mut self, other: Self) {
        self.trials = self.trials + other.trials;
        self.errored += other.errored;
        self.server_errors += other.server_errors;
    }
}

#[derive(Debug, Clone)]
pub struct Suspect {
    /// Index into [`Gate::agents`].
    pub agent: usize,
    pub case: Moved,
    /// Its trials in the runs before the baseline, which had no part in picking it.
    pub earlier: Trials,
    pub fresh: Fresh,
    pub on_old_deployment: Fresh,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SuspectState {
    /// More trials could still show that it is broken.
    Open,
    Cleared,
    /// It failed every fresh trial, which chance may explain.
    Stuck,
    Confirmed,
    /// Its fresh trials errored, and so say nothing.
    Errored,
}

impl Suspect {
    pub(super) fn new(agent: usize, case: &Moved) -> Self {
        Self {
            agent,
            case: case.clone(),
            earlier: Trials::default(),
            fresh: Fresh::default(),
            on_old_deployment: Fresh::default(),
        }
    }

    pub fn fresh_on(&mut self, side: Side) -> &mut Fresh {
        match side {
            Side::Baseline => &mut self.on_old_deployment,
            Side::Candidate => &mut self.fresh,
        }
    }

    /// It was scored in the baseline, and now errors at the server.
    pub fn is_lost(&self) -> bool {
        self.case.after.only_errors_at_the_server()
    }

    /// With repeats, only such a case keeps to the bound that [`super::StuckCounts`] relies on.
    pub(super) fn always_passed_before(&self) -> bool {
        !self.case.has_lapsed() && self.case.before.trials.passed == self.case.before.trials.scored
    }
}

fn all_passed(trials: u32) -> Trials {
    Trials::new(trials, trials)
}

impl Gate {
    /// The baseline's own trials picked the suspect, so they count only if every case is corrected for.
    fn shows_drop(&self, baseline: Trials, reference: Trials, fresh: Trials) -> bool {
        let among_suspects = fisher(reference, fresh) * self.suspects.len() as f64;
        let among_all = fisher(reference + baseline, fresh) * self.paired_cases.max(1) as f64;
        among_suspects.min(among_all) <= self.rules.single_case_alpha() / 2.0
    }

    /// The old behaviour's trials. An old deployment that has not been tried yet is taken at its best.
    fn reference(&self, suspect: &Suspect) -> Trials {
        match self.rules.has_old_deployment {
            true if suspect.on_old_deployment.jobs() == 0 => all_passed(SINGLE_CASE_TRIALS),
            true => suspect.on_old_deployment.trials,
            false => suspect.earlier,
        }
    }

    /// How many fresh trials the suspect's own test takes. Choosing by the earlier results, and not by their number,
    /// would bias it.
    pub(super) fn single_case_trials(&self, suspect: &Suspect) -> u32 {
        let baseline = all_passed(suspect.case.before.trials.scored);
        let fewer_suffice = self.rules.has_old_deployment
            || self.shows_drop(
                baseline,
                all_passed(suspect.earlier.scored),
                Trials::new(0, SINGLE_CASE_TRIALS),
            );
        if fewer_suffice {
            SINGLE_CASE_TRIALS
        } else {
            STUCK_TRIALS
        }
    }

    /// Whether its own test shows a drop, if the trials still to come all fail. Stopping when it cannot adds no false alarm.
    pub(super) fn may_show_drop(&self, suspect: &Suspect) -> bool {
        let (fresh, trials) = (suspect.fresh.trials, self.single_case_trials(suspect));
        // It goes past its own test only while it has never passed.
        let passed = if fresh.scored > trials {
            0
        } else {
            fresh.passed
        };
        self.shows_drop(
            suspect.case.before.trials,
            self.reference(suspect),
            Trials::new(passed, trials),
        )
    }

    /// An old deployment that fails too shows that the change is not to blame, so there this does not apply.
    fn may_be_stuck(&self, suspect: &Suspect) -> bool {
        let has_passed = suspect.case.after.trials.passed + suspect.fresh.trials.passed > 0;
        !has_passed && !suspect.is_lost() && !self.rules.has_old_deployment
    }

    pub(super) fn is_stuck(&self, suspect: &Suspect) -> bool {
        self.may_be_stuck(suspect) && suspect.fresh.trials.scored >= STUCK_TRIALS
    }

    /// Without regard to the other stuck cases.
    pub(super) fn state_alone(&self, suspect: &Suspect) -> SuspectState {
        let fresh = suspect.fresh;
        if suspect.is_lost() {
            return match fresh {
                _ if fresh.trials.scored > 0 => SuspectState::Cleared,
                _ if fresh.errored > fresh.server_errors && fresh.mostly_errors() => {
                    SuspectState::Errored
                }
                _ if fresh.server_errors >= SINGLE_CASE_TRIALS => SuspectState::Confirmed,
                _ => SuspectState::Open,
            };
        }
        let may_show_drop = self.may_show_drop(suspect);
        let awaits_old_deployment =
            self.rules.has_old_deployment && suspect.on_old_deployment.jobs() == 0;
        if suspect.on_old_deployment.mostly_errors() {
            SuspectState::Errored
        } else if may_show_drop
            && fresh.trials.scored >= self.single_case_trials(suspect)
            && !awaits_old_deployment
        {
            SuspectState::Confirmed
        } else if self.is_stuck(suspect) {
            SuspectState::Stuck
        } else if !may_show_drop && !self.may_be_stuck(suspect) {
            SuspectState::Cleared
        } else if fresh.mostly_errors() {
            SuspectState::Errored
        } else {
            SuspectState::Open
        }
    }
}
