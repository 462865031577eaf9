//! The jobs that this worker has taken and not yet reported.

use std::collections::{HashMap, HashSet, VecDeque};

use evalfarm_queue::{Held, Job, RunRound};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

/// A job can arrive just after its run's stop.
const REMEMBERED_STOPS: usize = 256;

#[derive(Default)]
pub struct HeldJobs {
    all: CancellationToken,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    runs: HashMap<RunRound, (CancellationToken, HashSet<u64>)>,
    stopped: VecDeque<RunRound>,
}

impl HeldJobs {
    /// Gives the token that stops the job, or `None` when it must not run: it is stopped, or already here.
    pub fn hold(&self, job: &Job) -> Option<CancellationToken> {
        let mut state = self.state.lock();
        if state.stopped.contains(&job.of) {
            return None;
        }
        let (stop, jobs) = state
            .runs
            .entry(job.of.clone())
            .or_insert_with(|| (self.all.child_token(), HashSet::new()));
        jobs.insert(job.job).then(|| stop.clone())
    }

    pub fn release(&self, of: &RunRound, released: impl IntoIterator<Item = u64>) {
        let mut state = self.state.lock();
        let Some((_, jobs)) = state.runs.get_mut(of) else {
            return;
        };
        for job in released {
            jobs.remove(&job);
        }
        if jobs.is_empty() {
            state.runs.remove(of);
        }
    }

    pub fn stop(&self, of: RunRound) {
        let mut state = self.state.lock();
        if let Some((stop, _)) = state.runs.get(&of) {
            stop.cancel();
        }
        if !state.stopped.contains(&of) {
            state.stopped.truncate(REMEMBERED_STOPS - 1);
            state.stopped.push_front(of);
        }
    }

    pub fn stop_all(&self) {
        self.all.cancel();
    }

    pub fn count(&self) -> usize {
        self.state
            .lock()
            .runs
            .values()
            .map(|(_, jobs)| jobs.len())
            .sum()
    }

    pub fn list(&self) -> Vec<Held> {
        let state = self.state.lock();
        state
            .runs
            .iter()
            .map(|(of, (_, jobs))| Held {
                of: of.clone(),
                jobs: jobs.iter().copied().collect(),
            })
            .collect()
    }
}
