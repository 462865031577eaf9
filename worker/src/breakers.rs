//! Telling an error that is one job's from one that every job would meet.

use std::collections::{HashMap, HashSet};

use evalfarm_core::result::{ErrorKind, ErrorSource, JobError, Need, Obstacle};
use evalfarm_queue::Job;
use parking_lot::Mutex;

/// Errors of so many cases in a row are no coincidence.
const TRANSIENT_STREAK: usize = 5;
const REJECTED_STREAK: usize = 20;
/// The repeats of one case come together and may fail together, so each counts for less.
const REPEATS_FOR_A_CASE: usize = 10;

/// One for each run.
#[derive(Default)]
pub struct Breakers(Mutex<HashMap<Need, Breaker>>);

#[derive(Default)]
struct Breaker {
    failed_jobs: usize,
    failed_cases: HashSet<u64>,
    /// The wave that met the obstacle.
    tripped: Option<(i64, JobError, Obstacle)>,
}

impl Breakers {
    /// The obstacle that the job's wave has already met, if any.
    pub fn turn_back(&self, job: &Job, mut needs: impl Iterator<Item = Need>) -> Option<(JobError, Obstacle)> {
        let breakers = Some(self.0.lock()).filter(|breakers| !breakers.is_empty())?;
        needs.find_map(|need| {
            let (_, error, obstacle) = breakers.get(&need)?.tripped.as_ref().filter(|(wave, ..)| job.wave <= *wave)?;
            Some((error.clone(), Obstacle { was_tried: false, ..obstacle.clone() }))
        })
    }

    pub fn met(&self, needs: impl Iterator<Item = Need>) {
        let mut breakers = self.0.lock();
        if !breakers.is_empty() {
            needs.for_each(|need| drop(breakers.remove(&need)));
        }
    }

    /// The obstacle that the job should wait for, or `None` when it has simply errored.
    pub fn failed(
        &self,
        worker: &str,
        job: &Job,
        error: &JobError,
        needs: impl Iterator<Item = Need>,
    ) -> Option<Obstacle> {
        let mut needs = needs.filter(|_| job.may_wait);
        let need = needs.find(|need| {
            matches!(
                (error.origin, need),
                (ErrorSource::Provider, Need::Model(_))
                    | (ErrorSource::Judge, Need::Judge)
                    | (ErrorSource::Server, Need::Servers(_))
            ) || (error.origin == ErrorSource::Farm
                && error.kind == ErrorKind::Setup
                && matches!(need, Need::Servers(_)))
        })?;
        let mut breakers = self.0.lock();
        let breaker = breakers.entry(need.clone()).or_default();
        breaker.failed_jobs += 1;
        if breaker.failed_cases.len() < REJECTED_STREAK {
            breaker.failed_cases.insert(job.position);
        }
        let (streak, is_outage) = match error.kind {
            ErrorKind::Transient => (TRANSIENT_STREAK, true),
            ErrorKind::Rejected => (REJECTED_STREAK, false),
            ErrorKind::Unreachable => (1, true),
            ErrorKind::Credentials | ErrorKind::Credit | ErrorKind::Setup => (1, false),
        };
        let cases = breaker.failed_cases.len().max(breaker.failed_jobs / REPEATS_FOR_A_CASE);
        let obstacle =
            (cases >= streak).then(|| Obstacle { need, worker: worker.to_owned(), is_outage, was_tried: true })?;
        let wave = breaker.tripped.as_ref().map_or(job.wave, |(wave, ..)| job.wave.max(*wave));
        breaker.tripped = Some((wave, error.clone(), obstacle.clone()));
        Some(obstacle)
    }
}
