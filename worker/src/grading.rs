//! Applying a case's checks to a job's trace.

use evalfarm_core::checks::{Checks, Verdicts};
use evalfarm_core::result::{Grade, JobError};
use evalfarm_core::trace::Transcript;

pub fn grade(checks: &Checks, transcript: &Transcript, verdicts: Option<&Verdicts>) -> Result<Grade, JobError> {
    Ok(checks.grade(transcript, verdicts))
}
