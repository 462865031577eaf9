//! One job, from its message to its compressed trace.

use std::cell::RefCell;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use bytes::Bytes;
use evalfarm_agent::{Attempt, Recorder};
use evalfarm_checks::masking::{dependence_in_regrade, dependence_when_live};
use evalfarm_checks::{Task, Verdicts};
use evalfarm_model::result::{
    Blocker, ErrorKind, ErrorSource, Grade, JobError, JobResult, Need, Outcome, Usage,
};
use evalfarm_model::spec::{Attachment, AttachmentSource, Case};
use evalfarm_model::trace::{Ending, Event, Restart, Start, TRACE_VERSION, Transcript};
use evalfarm_queue::Job;
use evalfarm_traces::Frame;
use futures::FutureExt;
use tokio_util::sync::CancellationToken;

use crate::quota::{ADMISSION, JobAdmission};
use crate::redact::MASKED;
use crate::regrade::Stored;
use crate::run_context::RunContext;
use crate::spend::add_spend;
use crate::{Worker, grading, regrade};

/// A judge's reply that cannot be read is asked for again, whatever the run's retries.
const JUDGE_ASKS: u32 = 2;

/// For a session that a server refused while the worker was still finding out how many it can take. Nothing was paid.
const FREE_RETRIES: u32 = 3;

#[derive(Debug, thiserror::Error)]
enum Stop {
    #[error(transparent)]
    Error(#[from] JobError),
    #[error("{0}")]
    TurnedBack(JobError, Blocker),
}

struct Work<'a> {
    worker: &'a Worker,
    context: &'a RunContext,
    job: &'a Job,
    case: &'a Case,
    task: &'a Task,
    agent: usize,
    attachments: &'a [(Attachment, Option<Bytes>)],
    /// In a regrade, whether the trace holds the stored attempt.
    stored: Option<Result<Stored, JobError>>,
}

/// `None` when the job was stopped before it began.
pub async fn run(worker: &Worker, job: &Job, stop: &CancellationToken) -> Option<Frame> {
    let fetching = worker
        .troubles
        .persist("read a run's plan", || Box::pin(fetch(worker, job)));
    let (context, mut case, attachments) = stop.run_until_cancelled(fetching).await?;
    let spec = &context.plan.spec;
    let (agent, repeat) = (
        spec.numbering().agent(job.job),
        spec.numbering().repeat(job.job),
    );
    let mut task = spec.scenarios[case.scenario].task(&case);
    if let Some(places) = &case.only_checks {
        task.checks.list = places
            .iter()
            .filter_map(|&place| task.checks.list.get(place).cloned())
            .collect();
    }
    // The task has them now, and a row can be large.
    case.values = None;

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
    let stored = stop
        .run_until_cancelled(regrade::load(
            worker,
            spec,
            job,
            &case,
            &task,
            &mut trace.events,
        ))
        .await?;
    // A regrade pays only for its judge.
    let unpaid = trace.events.len();
    let work = Work {
        worker,
        context: &context,
        job,
        case: &case,
        task: &task,
        agent,
        attachments: &attachments,
        stored,
    };
    let working = async {
        (
            stop.run_until_cancelled(work.ended(&mut trace)).await,
            work.masked_names(),
        )
    };
    let (ended, masked) = MASKED.scope(RefCell::default(), working).await;
    let (outcome, grade, error, blocker) = match ended {
        Some(Ok(grade)) => (
            if grade.passed() {
                Outcome::Passed
            } else {
                Outcome::Failed
            },
            grade,
            None,
            None,
        ),
        Some(Err((error, None))) => (Outcome::Errored, Grade::default(), Some(error), None),
        Some(Err((error, blocker))) => (Outcome::Cancelled, Grade::default(), Some(error), blocker),
        None => (Outcome::Cancelled, Grade::default(), None, None),
    };
    worker.metrics.ended(outcome);

    let transcript = Transcript::of(&trace.events);
    let mut result = JobResult {
        run: job.of.run,
        job: job.job,
        round: job.of.round,
        case: case.id,
        agent: spec.agents[agent].id.clone(),
        answered_by: transcript.answered_by.map(str::to_owned),
        repeat,
        must_pass: spec.scenarios[case.scenario].must_pass,
        outcome,
        error,
        grade,
        checks_hash: task.checks.hash(),
        latency_ms: transcript.working_ms.round() as u64,
        tool_calls: transcript.tool_calls.len() as u32,
        tools: transcript.tool_uses(),
        usage: Usage::default(),
        judge_usage: Usage::default(),
        calls_without_usage: 0,
        cost_usd: 0.0,
        unpriced_calls: 0,
        masked,
        blocker,
        finished_at_ms: jiff::Timestamp::now().as_millisecond(),
    };
    add_spend(
        &mut result,
        &trace.events[unpaid..],
        spec.agents[agent].price,
        spec.judge.as_ref().and_then(|judge| judge.price),
    );
    Some(Frame::new(&trace.events, result))
}

type Fetched = (Arc<RunContext>, Case, Vec<(Attachment, Option<Bytes>)>);

async fn fetch(worker: &Worker, job: &Job) -> evalfarm_traces::Result<Fetched> {
    let (storage, folder) = (&worker.storage, &*job.of.folder);
    let context = worker
        .contexts
        .get(&job.of, storage, &worker.runtime)
        .await?;
    let case = storage
        .chunk(folder, &context.plan, job.position)
        .await?
        .case(job.position)?;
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

/// The seconds that a server took in these events, to open its session and answer its tool calls.
fn server_time(events: &[Event], server: &str) -> f64 {
    let of_event = |event: &Event| match event {
        Event::Session(session) if session.server == server => session.duration_ms,
        Event::ToolCall(call) if call.server.as_deref() == Some(server) => call.duration_ms,
        _ => 0.0,
    };
    events.iter().map(of_event).sum::<f64>() / 1000.0
}

fn farm_error(kind: ErrorKind, message: &str) -> JobError {
    JobError::new(ErrorSource::Farm, kind, message)
}

fn overloads_server(error: &JobError) -> bool {
    (error.origin, error.kind) == (ErrorSource::Server, ErrorKind::Transient)
}

fn may_pass(error: &JobError) -> bool {
    matches!(error.kind, ErrorKind::Transient | ErrorKind::Unreachable)
}

impl Work<'_> {
    fn needs(&self) -> impl Iterator<Item = Need> {
        self.context.plan.spec.needs(self.agent, self.case.scenario)
    }

    /// An error that comes with a blocker leaves the job open.
    async fn ended(&self, trace: &mut Recorder) -> Result<Grade, (JobError, Option<Blocker>)> {
        let breakers = &self.context.breakers;
        let bug = || {
            farm_error(
                ErrorKind::Rejected,
                "evalfarm has a bug: see the panic in the worker's log",
            )
        };
        let graded = AssertUnwindSafe(self.graded(trace))
            .catch_unwind()
            .await
            .unwrap_or_else(|_| Err(Stop::Error(bug())));
        match graded {
            Ok(grade) => {
                breakers.record_success(self.job, self.needs());
                Ok(grade)
            }
            Err(Stop::TurnedBack(error, blocker)) => Err((error, Some(blocker))),
            Err(Stop::Error(error)) => {
                let blocker = breakers.record_failure(
                    &self.worker.name,
                    self.job,
                    &error,
                    self.needs(),
                    &trace.events,
                );
                Err((error, blocker))
            }
        }
    }

    fn check_breakers(&self) -> Result<(), Stop> {
        let turned_back = self.context.breakers.turn_back(self.job, self.needs());
        turned_back.map_or(Ok(()), |(error, blocker)| {
            Err(Stop::TurnedBack(error, blocker))
        })
    }

    async fn graded(&self, trace: &mut Recorder) -> Result<Grade, Stop> {
        if self.job.is_given_up() {
            let message = format!(
                "{} workers died while they held this job, the last ones with no other job running. \
                 Look at its servers' memory use and at the workers' logs",
                self.job.deaths
            );
            return Err(farm_error(ErrorKind::Rejected, &message).into());
        }
        // A judge that cannot be asked should stop the job before the agent is paid for.
        if let Some(Err(error)) = self
            .context
            .judge
            .as_ref()
            .filter(|_| self.task.checks.needs_judge())
        {
            return Err(JobError {
                origin: ErrorSource::Judge,
                ..error.clone()
            }
            .into());
        }
        let (admission, spec) = (ADMISSION.with(Arc::clone), &self.context.plan.spec);
        admission.funded().await;
        match &self.stored {
            Some(Ok(_)) => self.check_breakers()?,
            Some(Err(error)) => return Err(error.clone().into()),
            None => self.attempts(&admission, trace).boxed().await?,
        }
        admission.pay_at(spec.judge.as_ref().and_then(|judge| judge.price));
        let verdicts = self.judge(trace).boxed().await?;
        Ok(self.grade(&Transcript::of(&trace.events), verdicts.as_ref())?)
    }

    fn grade(
        &self,
        transcript: &Transcript,
        verdicts: Option<&Verdicts>,
    ) -> Result<Grade, JobError> {
        let checks = &self.task.checks;
        let grade = grading::grade(checks, transcript, verdicts)?;
        let dependence = match &self.stored {
            Some(Ok(stored)) => {
                dependence_in_regrade(checks, transcript, &grade, &stored.masked, &stored.checks)
            }
            _ => {
                let masked = MASKED.with(|masked| masked.borrow().clone());
                dependence_when_live(checks, transcript, &grade, &masked, |whole| {
                    grading::grade(checks, whole, verdicts).ok()
                })
            }
        };
        dependence.map_or(Ok(grade), |dependence| {
            Err(farm_error(ErrorKind::Rejected, &dependence.to_string()))
        })
    }

    fn masked_names(&self) -> Vec<String> {
        let mut names: Vec<_> = MASKED.with(|masked| {
            masked
                .borrow()
                .iter()
                .map(|secret| secret.name.clone())
                .collect()
        });
        names.extend(
            self.stored
                .iter()
                .flatten()
                .flat_map(|stored| stored.masked.clone()),
        );
        names.sort_unstable();
        names.dedup();
        names
    }

    async fn attempts(&self, admission: &JobAdmission, trace: &mut Recorder) -> Result<(), Stop> {
        admission.pay_at(self.context.plan.spec.agents[self.agent].price);
        let mut retries = 0..self.job.retries;
        let mut free_retries = 0..if self.worker.quotas.is_adaptive() {
            FREE_RETRIES
        } else {
            0
        };
        loop {
            let first_event = trace.events.len();
            let error = match self.attempt(admission, trace).await {
                Ok(()) => return Ok(()),
                Err(Stop::Error(error)) if may_pass(&error) => error,
                Err(stop) => return Err(stop),
            };
            let was_crowded_out = overloads_server(&error)
                && Transcript::of(&trace.events[first_event..])
                    .prompt
                    .is_empty();
            if !(was_crowded_out && free_retries.next().is_some()) && retries.next().is_none() {
                return Err(error.into());
            }
            trace.events.push(Event::Restart(Restart {
                at_ms: trace.now_ms(),
                error,
            }));
        }
    }

    async fn attempt(&self, admission: &JobAdmission, trace: &mut Recorder) -> Result<(), Stop> {
        let spec = &self.context.plan.spec;
        let servers: Vec<_> = spec.scenarios[self.case.scenario]
            .servers
            .iter()
            .map(|&index| &spec.servers[index])
            .collect();
        // The model's own errors name no server, and so must not be blamed on one.
        let model = self.context.models[self.agent]
            .as_ref()
            .map_err(|error| JobError {
                origin: ErrorSource::Provider,
                ..error.clone()
            })?;
        self.check_breakers()?;
        // Seats are taken in one order everywhere, so that no two jobs wait for each other.
        let (mut by_id, mut seats) = (servers.clone(), Vec::new());
        by_id.sort_by_key(|server| &server.id);
        for server in by_id {
            seats.push((server, self.worker.quotas.seat(admission, server).await));
        }
        self.check_breakers()?;

        let (access, prompt, steps) = (&self.context.access, &*self.task.prompt, &self.task.steps);
        let attempt = Attempt {
            model,
            servers: &servers,
            access,
            prompt,
            steps,
            attachments: self.attachments,
        };
        let (stalls, first_event) = (self.worker.stalls.count(), trace.events.len());
        let attempted = self.worker.runtime.attempt(attempt, trace).await;
        for (server, mut seat) in seats {
            seat.seen.failed = attempted.as_ref().is_err_and(overloads_server);
            seat.seen.took = attempted
                .is_ok()
                .then(|| server_time(&trace.events[first_event..], &server.id));
            drop(seat);
        }
        attempted?;
        if Transcript::of(&trace.events).ending == Ending::Timeout
            && self.worker.stalls.count() != stalls
        {
            return Err(farm_error(
                ErrorKind::Transient,
                "the time ran out while the worker itself was frozen",
            )
            .into());
        }
        Ok(())
    }

    /// Only the judge is asked again after its error: the agent's work stands.
    async fn judge(&self, trace: &mut Recorder) -> Result<Option<Verdicts>, JobError> {
        let checks = &self.task.checks;
        let (Some(request), Some(Ok(judge))) = (
            checks.judge_request(&Transcript::of(&trace.events)),
            &self.context.judge,
        ) else {
            return Ok(None);
        };
        let (mut retries, mut asks) = (0..self.job.retries, 1..JUDGE_ASKS);
        loop {
            match self
                .worker
                .runtime
                .ask(
                    judge,
                    &request.system,
                    &request.prompt,
                    &request.schema,
                    trace,
                )
                .await
            {
                Ok(reply) => match checks.read_verdicts(&request, &reply) {
                    Ok(verdicts) => return Ok(Some(verdicts)),
                    Err(_) if asks.next().is_some() => {}
                    Err(error) => {
                        return Err(JobError::new(
                            ErrorSource::Judge,
                            ErrorKind::Rejected,
                            error.to_string(),
                        ));
                    }
                },
                Err(error) if may_pass(&error) && retries.next().is_some() => {}
                Err(error) => return Err(error),
            }
        }
    }
}
