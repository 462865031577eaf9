//! Applying a case's checks to a job's trace.

use std::sync::LazyLock;
use std::thread::available_parallelism;

use evalfarm_checks::{Checks, Verdicts};
use evalfarm_model::result::{ErrorKind, ErrorSource, Grade, JobError};
use evalfarm_model::trace::Transcript;
use tokio::sync::Semaphore;

/// One for each core. More slow checks at once would only use up each other's time limits.
static CORES: LazyLock<Semaphore> =
    LazyLock::new(|| Semaphore::new(available_parallelism().map_or(1, usize::from)));

/// A check that cannot be decided errors this job, and no other.
pub fn grade(
    checks: &Checks,
    transcript: &Transcript,
    verdicts: Option<&Verdicts>,
) -> Result<Grade, JobError> {
    let graded = if checks.may_be_slow(transcript) {
        // The runtime moves its other tasks to another thread meanwhile.
        tokio::task::block_in_place(|| {
            let _core = futures::executor::block_on(CORES.acquire());
            checks.grade(transcript, verdicts)
        })
    } else {
        checks.grade(transcript, verdicts)
    };
    graded.map_err(|undecided| {
        JobError::new(
            ErrorSource::Farm,
            ErrorKind::Rejected,
            undecided.to_string(),
        )
    })
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;
    use std::time::Duration;

    use evalfarm_evalfile::load::load_checks;

    use super::*;

    #[test]
    fn a_slow_check_leaves_the_runtime_to_other_tasks() {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .build()
            .unwrap();
        let checks =
            load_checks("response_assertions: [{type: regex, pattern: '(?=.*a)'}]").unwrap();
        // The check cannot end until the other task has run, and there is one thread for both.
        let every_core = CORES
            .try_acquire_many(CORES.available_permits() as u32)
            .unwrap();
        let (sender, receiver) = mpsc::channel();
        runtime.spawn(async move {
            tokio::spawn(async move { drop(every_core) });
            sender.send(grade(
                &checks,
                &Transcript {
                    answer: "a",
                    ..Transcript::default()
                },
                None,
            ))
        });
        let graded = receiver.recv_timeout(Duration::from_secs(60));
        runtime.shutdown_background();
        assert!(graded.unwrap().unwrap().passed());
    }
}
