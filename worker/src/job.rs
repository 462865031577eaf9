//! One job, from its message to its compressed trace.

use std::panic::AssertUnwindSafe;

use bytes::Bytes;
use evalfarm_agent::{Attempt, Recorder};
use evalfarm_core::checks::{Task, Verdicts};
use evalfarm_core::result::{ErrorKind, ErrorSource, Grade, JobError, JobResult, Outcome, Usage};
use evalfarm_core::spec::{Attachment, AttachmentSource, Case};
use evalfarm_core::trace::{Ending, Event, Restart, Start, TRACE_VERSION, Transcript};
use evalfarm_queue::Job;
use evalfarm_traces::Frame;
use futures::FutureExt;
use tokio_util::sync::CancellationToken;

use crate::Worker;
use crate::run_context::RunContext;

/// A judge's reply that cannot be read is asked for again, whatever the run's retries.
const JUDGE_ASKS: u32 = 2;

struct Work<'a> {
    worker: &'a Worker,
    context: &'a RunContext,
    job: &'a Job,
    case: &'a Case,
    task: &'a Task,
    agent: usize,
    attachments: &'a [(Attachment, Option<Bytes>)],
}

/// `None` when the job was stopped before it began.
pub async fn run(worker: &Worker, job: &Job, stop: &CancellationToken) -> Option<Frame> {
    let fetching = worker.troubles.persist("read a run's plan", || Box::pin(fetch(worker, job)));
    let (context, case, attachments) = stop.run_until_cancelled(fetching).await?;
    let spec = &context.plan.spec;
    let (agent, repeat) = (spec.numbering().agent(job.job), spec.numbering().repeat(job.job));
    let task = spec.scenarios[case.scenario].task(&case);

    let mut trace = Recorder::new();
    trace.events.push(Event::Start(Start {
        version: TRACE_VERSION,
        run: job.of.run,
        job: job.job,
        case: case.id.clone(),
        agent: spec.agents[agent].id.clone(),
        provider: spec.agents[agent].provider,
        model: spec.agents[agent].model.clone(),
        repeat,
        worker: worker.name.clone(),
        started_at_ms: jiff::Timestamp::now().as_millisecond(),
    }));
    let work = Work { worker, context: &context, job, case: &case, task: &task, agent, attachments: &attachments };
    let graded = async {
        let bug = || farm_error(ErrorKind::Rejected, "evalfarm has a bug: see the panic in the worker's log");
        AssertUnwindSafe(work.graded(&mut trace)).catch_unwind().await.unwrap_or_else(|_| Err(bug()))
    };
    let (outcome, grade, error) = match stop.run_until_cancelled(graded).await {
        Some(Ok(grade)) => (if grade.passed() { Outcome::Passed } else { Outcome::Failed }, grade, None),
        Some(Err(error)) => (Outcome::Errored, Grade::default(), Some(error)),
        None => (Outcome::Cancelled, Grade::default(), None),
    };
    worker.metrics.ended(outcome);

    let transcript = Transcript::of(&trace.events);
    let mut result = JobResult {
        run: job.of.run,
        job: job.job,
        round: job.of.round,
        case: case.id,
        agent: spec.agents[agent].id.clone(),
        repeat,
        outcome,
        error,
        grade,
        checks_hash: task.checks.hash(),
        latency_ms: transcript.working_ms.round() as u64,
        tool_calls: transcript.tool_calls.len() as u32,
        usage: Usage::default(),
        judge_usage: Usage::default(),
        calls_without_usage: 0,
        finished_at_ms: jiff::Timestamp::now().as_millisecond(),
    };
    add_usage(&mut result, &trace.events);
    Some(Frame::new(&trace.events, result))
}

type Fetched = (std::sync::Arc<RunContext>, Case, Vec<(Attachment, Option<Bytes>)>);

async fn fetch(worker: &Worker, job: &Job) -> evalfarm_traces::Result<Fetched> {
    let (storage, folder) = (&worker.storage, &*job.of.folder);
    let context = worker.contexts.get(&job.of, storage, &worker.runtime).await?;
    let case = storage.chunk(folder, &context.plan, job.position).await?.case(job.position)?;
    let mut attachments = Vec::new();
    for attachment in &context.plan.spec.scenarios[case.scenario].attachments {
        let bytes = match &attachment.source {
            AttachmentSource::Stored(sha256) => Some(storage.attachment(folder, sha256).await?),
            AttachmentSource::Url(_) => None,
        };
        attachments.push((attachment.clone(), bytes));
    }
    Ok((context, case, attachments))
}

fn add_usage(result: &mut JobResult, events: &[Event]) {
    for event in events {
        let (total, call) = match event {
            Event::ModelCall(call) => (&mut result.usage, call),
            Event::JudgeCall(judged) => (&mut result.judge_usage, &judged.call),
            _ => continue,
        };
        match call.usage {
            Some(usage) => *total += usage,
            None => result.calls_without_usage += 1,
        }
    }
}

fn farm_error(kind: ErrorKind, message: &str) -> JobError {
    JobError::new(ErrorSource::Farm, kind, message)
}

fn may_pass(error: &JobError) -> bool {
    matches!(error.kind, ErrorKind::Transient | ErrorKind::Unreachable)
}

impl Work<'_> {
    async fn graded(&self, trace: &mut Recorder) -> Result<Grade, JobError> {
        if self.job.is_given_up() {
            let message = format!(
                "{} workers died while they held this job, the last ones with no other job running. \
                 Look at its servers' memory use and at the workers' logs",
                self.job.deaths
            );
            return Err(farm_error(ErrorKind::Rejected, &message));
        }
        // A judge that cannot be asked should stop the job before the agent is paid for.
        if let Some(Err(error)) = self.context.judge.as_ref().filter(|_| self.task.checks.needs_judge()) {
            return Err(JobError { origin: ErrorSource::Judge, ..error.clone() });
        }
        let mut retries = 0..self.job.retries;
        while let Err(error) = self.attempt(trace).await {
            if !may_pass(&error) || retries.next().is_none() {
                return Err(error);
            }
            trace.events.push(Event::Restart(Restart { at_ms: trace.now_ms(), error }));
        }
        let verdicts = Box::pin(self.judge(trace)).await?;
        Ok(self.task.checks.grade(&Transcript::of(&trace.events), verdicts.as_ref()))
    }

    async fn attempt(&self, trace: &mut Recorder) -> Result<(), JobError> {
        let spec = &self.context.plan.spec;
        let servers: Vec<_> =
            spec.scenarios[self.case.scenario].servers.iter().map(|&index| &spec.servers[index]).collect();
        let attempt = Attempt {
            model: self.context.models[self.agent].as_ref().map_err(Clone::clone)?,
            servers: &servers,
            access: &self.context.access,
            prompt: &self.task.prompt,
            attachments: self.attachments,
        };
        let stalls = self.worker.stalls.count();
        self.worker.runtime.attempt(attempt, trace).await?;
        if Transcript::of(&trace.events).ending == Ending::Timeout && self.worker.stalls.count() != stalls {
            return Err(farm_error(ErrorKind::Transient, "the time ran out while the worker itself was frozen"));
        }
        Ok(())
    }

    /// Only the judge is asked again after its error: the agent's work stands.
    async fn judge(&self, trace: &mut Recorder) -> Result<Option<Verdicts>, JobError> {
        let checks = &self.task.checks;
        let (Some(request), Some(Ok(judge))) =
            (checks.judge_request(&Transcript::of(&trace.events)), &self.context.judge)
        else {
            return Ok(None);
        };
        let (mut retries, mut asks) = (0..self.job.retries, 1..JUDGE_ASKS);
        loop {
            match self.worker.runtime.ask(judge, &request.system, &request.prompt, &request.schema, trace).await {
                Ok(reply) => match checks.read_judge_reply(&reply) {
                    Ok(verdicts) => return Ok(Some(verdicts)),
                    Err(_) if asks.next().is_some() => {}
                    Err(error) => {
                        return Err(JobError::new(ErrorSource::Judge, ErrorKind::Rejected, error.to_string()));
                    }
                },
                Err(error) if may_pass(&error) && retries.next().is_some() => {}
                Err(error) => return Err(error),
            }
        }
    }
}
