//! Which suspects to run next. Trials go in growing waves, so that a case which only flickered costs a job or two.

use super::suspect::SINGLE_CASE_TRIALS;
use super::{Gate, STUCK_TRIALS, Suspect, SuspectState};

/// A suspect's trials in all, after each wave.
const TOTALS: [u32; 6] = [1, 2, 4, 10, SINGLE_CASE_TRIALS, STUCK_TRIALS];
/// Every suspect gets this many. Beyond them it goes on only if the cap can see it to the end.
const SCREENING_TRIALS: u32 = 4;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Side {
    /// The baseline's agent, on the old deployment.
    Baseline,
    Candidate,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Wave {
    pub side: Side,
    /// For each suspect.
    pub trials: u32,
    /// Indexes into [`Gate::suspects`].
    pub suspects: Vec<usize>,
}

impl Wave {
    pub fn jobs(&self) -> u64 {
        u64::from(self.trials) * self.suspects.len() as u64
    }
}

/// What one suspect needs next.
#[derive(Clone, Copy)]
struct Request {
    suspect: usize,
    side: Side,
    trials: u32,
    /// The jobs to set aside for it.
    reserve: u32,
    /// It is past its screening, and can only show itself as one of the stuck cases.
    needs_others: bool,
}

impl Gate {
    fn request(&self, place: usize, suspect: &Suspect) -> Request {
        let done = if suspect.is_lost() {
            suspect.fresh.jobs()
        } else {
            suspect.fresh.trials.scored
        };
        let has_own_test = suspect.is_lost() || self.may_show_drop(suspect);
        let mut last = match has_own_test {
            true if suspect.is_lost() => SINGLE_CASE_TRIALS,
            true => self.single_case_trials(suspect),
            false => STUCK_TRIALS,
        };
        let mut side = Side::Candidate;
        let mut trials = TOTALS
            .into_iter()
            .find(|&total| total > done)
            .map_or(1, |total| total - done);
        if self.rules.has_old_deployment && !suspect.is_lost() {
            last += SINGLE_CASE_TRIALS;
            if done >= SINGLE_CASE_TRIALS {
                side = Side::Baseline;
                trials = SINGLE_CASE_TRIALS;
            }
        }
        let is_screened = done >= SCREENING_TRIALS;
        let reserve = if is_screened {
            last.saturating_sub(done).max(trials)
        } else {
            trials
        };
        Request {
            suspect: place,
            side,
            trials,
            reserve,
            needs_others: is_screened && !has_own_test,
        }
    }

    /// `None` once the verdict is settled, or the cap is reached.
    pub fn next_wave(&self) -> Option<Wave> {
        let states = self.suspect_states();
        if states.contains(&SuspectState::Confirmed) {
            return None;
        }
        let open = self
            .suspects
            .iter()
            .enumerate()
            .filter(|&(place, _)| states[place] == SuspectState::Open);
        let mut requests: Vec<_> = open
            .map(|(place, suspect)| self.request(place, suspect))
            .collect();
        requests
            .sort_by_key(|request| std::cmp::Reverse(self.suspects[request.suspect].fresh.jobs()));

        let jobs_left = self.rules.confirmation_jobs.saturating_sub(self.spent_jobs);
        let mut granted = grant(&requests, jobs_left, self.stuck_cases_needed());
        if granted.is_empty() {
            // None can be seen to the end, but one pass would still clear it.
            requests
                .iter_mut()
                .for_each(|request| request.reserve = request.trials);
            granted = grant(&requests, jobs_left, u64::MAX);
        }
        // The smallest step goes first, so that suspects move on together.
        let (trials, side) = granted
            .iter()
            .map(|request| (request.trials, request.side))
            .min()?;
        granted.retain(|request| (request.trials, request.side) == (trials, side));
        Some(Wave {
            side,
            trials,
            suspects: granted.iter().map(|request| request.suspect).collect(),
        })
    }
}

/// In their order, the requests that fit, with no more would-be stuck cases than a proof needs.
fn grant(requests: &[Request], mut jobs_left: u64, mut stuck_needed: u64) -> Vec<Request> {
    let mut granted = Vec::new();
    for request in requests {
        if u64::from(request.reserve) <= jobs_left && (stuck_needed > 0 || !request.needs_others) {
            jobs_left -= u64::from(request.reserve);
            stuck_needed -= u64::from(request.needs_others);
            granted.push(*request);
        }
    }
    granted
}
