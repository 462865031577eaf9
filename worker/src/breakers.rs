//! Telling an error that is one job's from one that every job would meet.
//!
//! For a model, a control request has done most of that before the error gets here. For a server, the control is a
//! new session: a case that fails again although its session opened is at fault itself.

use std::collections::{HashMap, HashSet};

use evalfarm_model::result::{Blocker, ErrorKind, ErrorSource, JobError, Need};
use evalfarm_model::trace::Event;
use evalfarm_queue::Job;
use parking_lot::Mutex;

/// Errors of so many cases in a row are no coincidence.
const TRANSIENT_STREAK: usize = 5;
const REJECTED_STREAK: usize = 20;
/// The repeats of one case come together and may fail together, so each counts for less.
const REPEATS_FOR_A_CASE: usize = 10;
const MAX_REFUSED_CASES: usize = 4096;

/// One for each run.
pub struct Breakers {
    by_need: Mutex<HashMap<Need, Breaker>>,
    /// The run's cases were picked because they fail, so a streak of them shows no outage.
    tries_suspects: bool,
}

#[derive(Default)]
struct Breaker {
    streak: Streak,
    tripped: Option<Trip>,
    /// The case that was graded last.
    last_success: Option<u64>,
    /// The cases that a server refused in an open session, each with the wave in which it first did.
    refused_cases: HashMap<u64, i64>,
}

/// The errors since the last success.
#[derive(Default)]
struct Streak {
    jobs: usize,
    cases: HashSet<u64>,
}

struct Trip {
    /// The wave that met the blocker.
    wave: i64,
    error: JobError,
    blocker: Blocker,
}

impl Breakers {
    pub fn new(tries_suspects: bool) -> Self {
        Self {
            by_need: Mutex::default(),
            tries_suspects,
        }
    }

    /// The blocker that the job's wave has already met, if any.
    pub fn turn_back(
        &self,
        job: &Job,
        mut needs: impl Iterator<Item = Need>,
    ) -> Option<(JobError, Blocker)> {
        let breakers = self.by_need.lock();
        needs.find_map(|need| {
            let trip = breakers
                .get(&need)?
                .tripped
                .as_ref()
                .filter(|trip| job.wave <= trip.wave)?;
            Some((
                trip.error.clone(),
                Blocker {
                    was_tried: false,
                    ..trip.blocker.clone()
                },
            ))
        })
    }

    pub fn record_success(&self, job: &Job, needs: impl Iterator<Item = Need>) {
        let mut breakers = self.by_need.lock();
        for need in needs {
            let breaker = breakers.entry(need).or_default();
            breaker.last_success = Some(job.position);
            // A job that was under way when the blocker appeared does not show that it has gone.
            if breaker
                .tripped
                .as_ref()
                .is_none_or(|trip| job.wave > trip.wave)
            {
                breaker.streak = Streak::default();
                breaker.tripped = None;
            }
        }
    }

    /// The blocker that the job should wait for, or `None` when it has simply errored.
    pub fn record_failure(
        &self,
        worker: &str,
        job: &Job,
        error: &JobError,
        mut needs: impl Iterator<Item = Need>,
        events: &[Event],
    ) -> Option<Blocker> {
        let need = needs
            .find(|need| is_about(error, need))
            .filter(|_| job.may_wait)?;
        let mut breakers = self.by_need.lock();
        let breaker = breakers.entry(need.clone()).or_default();
        let is_in_session = error.origin == ErrorSource::Server && has_opened_sessions(events);
        if is_in_session
            && ((self.tries_suspects && error.may_be_one_tool)
                || breaker.is_own_fault(job, error.kind))
        {
            return None;
        }
        breaker.streak.jobs += 1;
        if breaker.streak.cases.len() < REJECTED_STREAK {
            breaker.streak.cases.insert(job.position);
        }
        if !breaker.should_trip(error) {
            return None;
        }
        let is_outage = matches!(error.kind, ErrorKind::Transient | ErrorKind::Unreachable);
        let blocker = Blocker {
            need,
            worker: worker.to_owned(),
            is_outage,
            was_tried: true,
        };
        let wave = breaker
            .tripped
            .as_ref()
            .map_or(job.wave, |trip| job.wave.max(trip.wave));
        breaker.tripped = Some(Trip {
            wave,
            error: error.clone(),
            blocker: blocker.clone(),
        });
        Some(blocker)
    }
}

fn is_about(error: &JobError, need: &Need) -> bool {
    match (error.origin, need) {
        (ErrorSource::Provider, Need::Model(_)) | (ErrorSource::Judge, Need::Judge) => true,
        (ErrorSource::Server, Need::Servers(_)) => true,
        (ErrorSource::Farm, Need::Servers(_)) => error.kind == ErrorKind::Setup,
        _ => false,
    }
}

/// In the job's last attempt.
fn has_opened_sessions(events: &[Event]) -> bool {
    let mut last_attempt = events
        .iter()
        .rev()
        .take_while(|event| !matches!(event, Event::Restart(_)));
    last_attempt.any(|event| matches!(event, Event::Session(_)))
}

impl Breaker {
    /// For a server's error in an open session. The coordinator tries a case again only when no other is left.
    fn is_own_fault(&mut self, job: &Job, kind: ErrorKind) -> bool {
        match kind {
            ErrorKind::Unreachable => false,
            ErrorKind::Transient => {
                let is_only_case = self.streak.cases.iter().eq([&job.position]);
                let is_tried_again = self
                    .tripped
                    .as_ref()
                    .is_some_and(|trip| job.wave > trip.wave);
                is_only_case
                    && is_tried_again
                    && self.last_success.is_some_and(|case| case != job.position)
            }
            ErrorKind::Rejected if self.tripped.is_none() => false,
            ErrorKind::Credentials | ErrorKind::Credit | ErrorKind::Setup | ErrorKind::Rejected => {
                if self.refused_cases.len() < MAX_REFUSED_CASES {
                    self.refused_cases.entry(job.position).or_insert(job.wave);
                }
                // The cases that work may all have finished before the run was resumed.
                let others_work = self.last_success.is_some() || job.of.round > 0;
                others_work
                    && self
                        .refused_cases
                        .get(&job.position)
                        .is_some_and(|&first| job.wave > first)
            }
        }
    }

    fn should_trip(&self, error: &JobError) -> bool {
        let cases = self.streak.cases.len();
        let with_repeats = cases.max(self.streak.jobs / REPEATS_FOR_A_CASE);
        match error.kind {
            ErrorKind::Transient if error.may_be_one_tool && self.tripped.is_none() => {
                cases >= REJECTED_STREAK
            }
            ErrorKind::Transient => with_repeats >= TRANSIENT_STREAK,
            ErrorKind::Rejected if self.last_success.is_none() => with_repeats >= REJECTED_STREAK,
            // Had a model that works come to reject every request, the control request would have shown it.
            ErrorKind::Rejected => {
                error.origin != ErrorSource::Provider && cases >= REJECTED_STREAK
            }
            ErrorKind::Unreachable
            | ErrorKind::Credentials
            | ErrorKind::Credit
            | ErrorKind::Setup => true,
        }
    }
}
