//! Taking a stored trace in place of running the agent.

use evalfarm_checks::Task;
use evalfarm_evalfile::regrade::untested_change;
use evalfarm_evalfile::spec::Spec;
use evalfarm_model::masking::MARKER;
use evalfarm_model::result::{CheckResult, ErrorKind, ErrorSource, JobError};
use evalfarm_model::row::TraceLocation;
use evalfarm_model::spec::Case;
use evalfarm_model::trace::{Event, events_of};
use evalfarm_queue::Job;

use crate::Worker;

/// The format of traces from which a result names the secrets that were masked.
const FIRST_TO_NAME_SECRETS: u32 = 2;

/// What the stored trace's own result says about its masked text.
pub struct Stored {
    /// The names of the secrets.
    pub masked: Vec<String>,
    /// Results that were found not to depend on it.
    pub checks: Vec<CheckResult>,
}

impl Stored {
    fn of(events: &[Event]) -> Self {
        match (events.first(), events.last()) {
            (Some(Event::Start(start)), Some(Event::Result(result)))
                if start.version >= FIRST_TO_NAME_SECRETS =>
            {
                Self {
                    masked: result.masked.clone(),
                    checks: result.grade.checks.clone(),
                }
            }
            _ => {
                let has_marker =
                    serde_json::to_string(events).is_ok_and(|text| text.contains(MARKER));
                Self {
                    masked: Vec::from_iter(has_marker.then(|| "a secret".to_owned())),
                    checks: Vec::new(),
                }
            }
        }
    }
}

/// Adds the agent's part of the stored trace to `events`. `None` unless the job is a regrade.
pub async fn load(
    worker: &Worker,
    spec: &Spec,
    job: &Job,
    case: &Case,
    task: &Task,
    events: &mut Vec<Event>,
) -> Option<Result<Stored, JobError>> {
    let location =
        &case.stored_traces[job.job.checked_rem(case.stored_traces.len() as u64)? as usize];
    let stored = match location {
        Some(location) => {
            worker
                .troubles
                .persist("read a stored trace", || Box::pin(read(worker, location)))
                .await
        }
        None => Err("the job never ran".to_owned()),
    };
    let taken = stored.and_then(|stored| {
        take(
            stored,
            spec,
            spec.numbering().agent(job.job),
            case,
            task,
            events,
        )
    });
    Some(taken.map_err(|why| {
        JobError::new(
            ErrorSource::Farm,
            ErrorKind::Rejected,
            format!("cannot regrade: {why}"),
        )
    }))
}

/// The outer error may pass, and the inner one will not.
async fn read(
    worker: &Worker,
    location: &TraceLocation,
) -> evalfarm_traces::Result<Result<Vec<Event>, String>> {
    match worker.storage.trace_in_turn(location).await {
        Ok(trace) => {
            Ok(events_of(&trace).map_err(|error| format!("its trace cannot be read: {error}")))
        }
        Err(error) if error.is_final() => Ok(Err(error.to_string())),
        Err(error) => Err(error),
    }
}

fn take(
    mut stored: Vec<Event>,
    spec: &Spec,
    agent: usize,
    case: &Case,
    task: &Task,
    events: &mut Vec<Event>,
) -> Result<Stored, String> {
    let last_turn = stored
        .iter()
        .rposition(|event| matches!(event, Event::End(_) | Event::Restart(_)));
    let Some(end) = last_turn.filter(|&end| matches!(stored[end], Event::End(_))) else {
        return Err(
            "the agent never finished this job. Retry the stored run, and regrade it again"
                .to_owned(),
        );
    };
    let by_server = |error: &JobError| error.origin == ErrorSource::Server;
    if matches!(stored.last(), Some(Event::Result(result)) if result.error.as_ref().is_some_and(by_server))
    {
        return Err(
            "the server's state could not be read in this job. Retry the stored run, and regrade it again".to_owned()
        );
    }
    if let Some(change) = untested_change(spec, agent, case.scenario, task, &stored) {
        return Err(format!("{change}. It needs a new run"));
    }
    // Older traces have a model's inline reasoning in its answer.
    for event in &mut stored {
        if let Event::ModelCall(call) = event {
            call.separate_reasoning();
        }
    }
    let found = Stored::of(&stored);
    let steps = stored[end + 1..]
        .iter()
        .take_while(|event| matches!(event, Event::Step(_)))
        .count();
    events.extend(
        stored
            .drain(..=end + steps)
            .filter(|event| !matches!(event, Event::Start(_))),
    );
    Ok(found)
}
