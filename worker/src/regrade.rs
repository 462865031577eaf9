//! Taking a stored trace in place of running the agent.

use evalfarm_core::checks::Task;
use evalfarm_core::result::{ErrorKind, ErrorSource, JobError};
use evalfarm_core::row::TraceLocation;
use evalfarm_core::spec::Case;
use evalfarm_core::trace::{Event, Transcript, events_of};
use evalfarm_queue::Job;

use crate::Worker;

/// Adds the agent's part of the stored trace to `events`. `None` unless the job is a regrade.
pub async fn load(
    worker: &Worker,
    job: &Job,
    case: &Case,
    task: &Task,
    events: &mut Vec<Event>,
) -> Option<Result<(), JobError>> {
    let location = &case.stored_traces[job.job.checked_rem(case.stored_traces.len() as u64)? as usize];
    let stored = match location {
        Some(location) => worker.troubles.persist("read a stored trace", || Box::pin(read(worker, location))).await,
        None => Err("the job never ran".to_owned()),
    };
    let taken = stored.and_then(|stored| take(stored, task, events));
    Some(taken.map_err(|why| JobError::new(ErrorSource::Farm, ErrorKind::Rejected, format!("cannot regrade: {why}"))))
}

/// The outer error may pass, and the inner one will not.
async fn read(worker: &Worker, location: &TraceLocation) -> evalfarm_traces::Result<Result<Vec<Event>, String>> {
    match worker.storage.trace_in_turn(location).await {
        Ok(trace) => Ok(events_of(&trace).map_err(|error| format!("its trace cannot be read: {error}"))),
        Err(error) if error.is_final() => Ok(Err(error.to_string())),
        Err(error) => Err(error),
    }
}

fn take(mut stored: Vec<Event>, task: &Task, events: &mut Vec<Event>) -> Result<(), String> {
    let last_turn = stored.iter().rposition(|event| matches!(event, Event::End(_) | Event::Restart(_)));
    let Some(end) = last_turn.filter(|&end| matches!(stored[end], Event::End(_))) else {
        return Err("the agent never finished this job. Retry the run first".to_owned());
    };
    if Transcript::of(&stored).prompt != task.prompt {
        return Err("the case's row has changed, so the stored trace answers another prompt".to_owned());
    }
    let by_server = |error: &JobError| error.origin == ErrorSource::Server;
    if matches!(stored.last(), Some(Event::Result(result)) if result.error.as_ref().is_some_and(by_server)) {
        return Err("the server's state could not be read in this job. Retry the run first".to_owned());
    }
    let state = Transcript::of(&stored).state;
    if let Some(step) = task.steps.state.iter().find(|step| state.iter().all(|call| call.id != step.to_string())) {
        return Err(format!("a state assertion needs the call `{step}`, which the job did not make. Run it again"));
    }
    let steps = stored[end + 1..].iter().take_while(|event| matches!(event, Event::Step(_))).count();
    events.extend(stored.drain(..=end + steps).filter(|event| !matches!(event, Event::Start(_))));
    Ok(())
}
