//! Runs, results and traces, as the service shows them.

use std::collections::HashSet;
use std::time::Duration;

use async_stream::try_stream;
use evalfarm_model::keys::scenario_of;
use evalfarm_model::result::Outcome;
use evalfarm_model::row::{ResultRow, TraceLocation};
use evalfarm_model::text::printable;
use evalfarm_proto::{
    AgentSummary, Counts, ListResultsRequest, ListResultsResponse, ListRunsRequest, Run, TraceText,
    state,
};
use evalfarm_stats::CaseCounts;
use evalfarm_stats::tally::Verdict;
use futures::Stream;
use tokio::time::{sleep, timeout};
use tonic::Code;

use crate::store::{ResultFilter, RunRow, RunState, StoredRun};
use crate::{Coordinator, Error, Result, timestamp};

/// Other processes' changes are found by looking.
const WATCH_POLL: Duration = Duration::from_millis(200);
const WATCH_PAUSE: Duration = Duration::from_millis(10);
/// Well under the 4 MiB that gRPC clients take by default.
const TRACE_PIECE_BYTES: usize = 1 << 20;
const MUST_PASS_CASES_NAMED: usize = 10;
const EXPORT_ROWS: u32 = 4096;
const EXPORT_BYTES: u64 = 16 << 20;

pub fn summary(run: StoredRun, state: &str) -> Run {
    let spend = Some(run.spend().into());
    let StoredRun { row, agents, tags } = run;
    let tallies = || agents.iter().map(|agent| &agent.tally);
    let has_ended = !matches!(state, state::RUNNING | state::DRY_RUN);
    let verdict = has_ended.then(|| match row.options.gate {
        Some(_) => row.gate_verdict().unwrap_or(Verdict::Incomplete),
        None => Verdict::of(tallies(), row.options.min_pass_rate),
    });
    let mut cases = CaseCounts::default();
    tallies().for_each(|tally| cases.merge(&tally.case_counts));
    let is_faulty = row
        .preflight
        .as_ref()
        .is_some_and(|preflight| !preflight.faults.is_empty());
    let is_cancelled = state == state::CANCELLED;
    let history_verdict = row.history_verdict.unwrap_or_default();
    Run {
        id: row.id,
        uid: row.folder,
        kind: row.kind.name().to_owned(),
        parent_run: row.parent_id,
        baseline_run: row.baseline_id,
        pass_rate: cases.pass_rate().map(|rate| rate.value),
        must_pass_failed: tallies().map(|tally| tally.must_pass_failed).sum(),
        history_run: row.history_run_id.filter(|_| !history_verdict.is_empty()),
        history_verdict,
        name: row.name,
        suite: row.suite,
        state: state.to_owned(),
        verdict: verdict
            .map(|verdict| verdict.name().to_owned())
            .unwrap_or_default(),
        exit_code: verdict.map(|verdict| {
            if is_faulty {
                evalfarm_proto::FAULTY_EVAL
            } else {
                verdict.exit_code()
            }
            .into()
        }),
        preflight: row.preflight,
        jobs: Some(Counts::of(tallies(), is_cancelled)),
        agents: agents
            .into_iter()
            .map(|row| {
                AgentSummary::new(row.agent, row.provider, row.model, &row.tally, is_cancelled)
            })
            .collect(),
        spend,
        reason: if has_ended && state != state::INTERRUPTED {
            row.reason
        } else {
            String::new()
        },
        priority: row.options.priority,
        cases: row.cases,
        repeats: row.repeats,
        tags,
        note: row.options.note,
        pool: row.pool,
        min_pass_rate: row.options.min_pass_rate,
        concurrency: row.options.concurrency,
        config_hash: row.config_hash,
        git_commit: row.options.git_commit,
        git_branch: row.options.git_branch,
        submitted_by: row.submitted_by,
        created_at: timestamp(row.created_at_ms),
        ended_at: timestamp(row.ended_at_ms),
        ..Run::default()
    }
}

pub fn page_size(asked: u32, default: u32, most: u32) -> u32 {
    if asked == 0 { default } else { asked.min(most) }
}

impl Coordinator {
    async fn summary(&self, run: StoredRun) -> Result<Run> {
        let state = match run.row.state {
            RunState::Running if self.is_running(&run.row) => state::RUNNING,
            // Its process may have completed it and gone since the row was read.
            RunState::Running => match self.store.run(run.row.id).await? {
                run if run.row.state == RunState::Running => {
                    return Ok(summary(run, state::INTERRUPTED));
                }
                run => return Box::pin(self.summary(run)).await,
            },
            RunState::Paused => state::PAUSED,
            RunState::Completed => state::COMPLETED,
            RunState::Cancelled | RunState::Deleting => state::CANCELLED,
        };
        let mut waiting_for = if state == state::RUNNING {
            self.waiting_for(&run.row).await?
        } else {
            String::new()
        };
        if waiting_for.is_empty() && state == state::RUNNING && self.is_confirming(&run).await? {
            waiting_for = "fresh trials of its suspect cases".to_owned();
        }
        Ok(Run {
            waiting_for,
            ..summary(run, state)
        })
    }

    pub(crate) async fn summaries(&self, runs: Vec<StoredRun>) -> Result<Vec<Run>> {
        let has_ended = runs.iter().any(|run| run.row.state != RunState::Running);
        let accepted = if has_ended {
            self.accepted_runs().await?
        } else {
            HashSet::new()
        };
        let mut summaries = Vec::new();
        // Oldest first, since a run's standing in its history builds on that of the run before.
        for mut run in runs.into_iter().rev() {
            match self.judge_by_history(&mut run, &accepted).await {
                Err(error) if error.code() == Code::Unavailable => return Err(error),
                // A damaged earlier run must not hide this one.
                Err(_) => run.row.history_verdict = Some(Verdict::Inconclusive.name().to_owned()),
                Ok(()) => {}
            }
            summaries.push(Run {
                is_accepted: accepted.contains(&run.row.id),
                ..self.summary(run).await?
            });
        }
        summaries.reverse();
        Ok(summaries)
    }

    async fn must_pass_cases(&self, row: &RunRow) -> Result<Vec<String>> {
        let plan = self.storage.plan(&row.folder).await?;
        let scenarios = plan
            .spec
            .scenarios
            .iter()
            .filter(|scenario| scenario.must_pass);
        let ids: HashSet<_> = scenarios.map(|scenario| printable(&scenario.id)).collect();
        self.store
            .failed_cases(
                row.id,
                |case| ids.contains(scenario_of(case)),
                MUST_PASS_CASES_NAMED,
            )
            .await
    }

    /// What the farm lacks, if it cannot work on the run.
    pub(crate) fn unserved(&self, row: &RunRow) -> Option<String> {
        if self.is_local() || !self.registry.is_complete() || !self.queue.is_connected() {
            return None;
        }
        let (pool, of) = (&row.pool, row.run_round());
        let workers: Vec<_> = self.registry.serving(pool).collect();
        if workers.is_empty() {
            return Some(format!(
                "a worker: none serves the pool `{pool}`. Start one with `evalfarm worker --pool {pool}`"
            ));
        }
        let all_troubled = workers.iter().all(|worker| worker.trouble.is_some());
        let mut needed = workers
            .iter()
            .filter(|worker| all_troubled || worker.held.iter().any(|held| held.of == of));
        let of_worker = needed.find_map(|worker| {
            Some(format!(
                "worker {} {}",
                worker.worker,
                worker.trouble.as_ref()?
            ))
        });
        Some(format!(
            "a repair: {}",
            of_worker.or_else(|| Some(format!("the coordinator {}", self.trouble()?)))?
        ))
    }

    async fn waiting_for(&self, row: &RunRow) -> Result<String> {
        Ok(match self.unserved(row) {
            _ if !self.queue.is_connected() => "NATS, which is not connected".to_owned(),
            Some(reason) => reason,
            None if !self.is_local() && self.store.leader().await?.is_none() => {
                "a coordinator to take the lead".to_owned()
            }
            None => row.reason.clone(),
        })
    }

    pub(crate) async fn view(&self, id: u64) -> Result<Run> {
        let stored = self.store.run(id).await?;
        let row = stored.row.clone();
        let mut run = self
            .summaries(vec![stored])
            .await?
            .pop()
            .ok_or(Error::NoRun(id))?;
        if !run.is_running() && run.must_pass_failed > 0 {
            run.must_pass_cases = self.must_pass_cases(&row).await?;
        }
        if !run.is_running() && run.counts().failed + run.counts().errored > 0 {
            run.top_failures = self.failure_groups(&row).await?;
        }
        if !run.is_running() && row.options.gate.is_some() {
            run.gate = self.store.gate_report(id).await?;
        }
        Ok(run)
    }

    /// A run that was just cut short is given once the jobs that it had in flight are recorded.
    pub(crate) async fn settled_view(&self, id: u64) -> Result<Run> {
        let run = self.view(id).await?;
        if self.is_local() || !matches!(&*run.state, state::PAUSED | state::CANCELLED) {
            return Ok(run);
        }
        self.await_last_traces(&self.store.run_row(id).await?).await;
        self.view(id).await
    }

    /// The run now and at each change, until it has ended. It rides out a database that is away.
    pub(crate) fn watch(self, id: u64) -> impl Stream<Item = Result<Run>> {
        try_stream! {
            let mut progress = self.progress.subscribe();
            let mut last = self.settled_view(id).await?;
            yield last.clone();
            while last.is_running() {
                sleep(WATCH_PAUSE).await;
                timeout(WATCH_POLL, progress.changed()).await.ok();
                let run = match self.settled_view(id).await {
                    Err(error) if error.code() == Code::Unavailable => {
                        Run { waiting_for: "the database, which does not answer".to_owned(), ..last.clone() }
                    }
                    run => run?,
                };
                if run != last {
                    last = run;
                    yield last.clone();
                }
            }
        }
    }

    pub(crate) async fn runs(&self, mut request: ListRunsRequest) -> Result<Vec<Run>> {
        let statuses = || {
            state::OF_STORED_RUNS
                .into_iter()
                .chain(Verdict::ALL.map(Verdict::name))
        };
        if !request.status.is_empty() && !statuses().any(|status| status == request.status) {
            return Err(Error::not_one_of("a status", &request.status, statuses()));
        }
        request.limit = page_size(request.limit, 20, 1000);
        let (limit, mut found) = (request.limit as usize, Vec::new());
        while found.len() < limit {
            let page = self
                .summaries(self.store.list_runs(&request).await?)
                .await?;
            let is_last = page.len() < limit;
            request.before_id = page.last().map(|run| run.id);
            found.extend(
                page.into_iter()
                    .filter(|run| ["", &run.state, &run.verdict].contains(&&*request.status)),
            );
            if is_last {
                break;
            }
        }
        found.truncate(limit);
        Ok(found)
    }

    pub(crate) async fn results(&self, request: ListResultsRequest) -> Result<ListResultsResponse> {
        let run = self.store.run(request.run_id).await?;
        let one_of = |what: &str, given: &str, known: Vec<&str>| {
            if given.is_empty() || known.contains(&given) {
                return Ok(());
            }
            Err(Error::not_one_of(&format!("an {what} here"), given, known))
        };
        one_of(
            "outcome",
            &request.outcome,
            Outcome::ALL.map(Outcome::name).into(),
        )?;
        one_of(
            "agent",
            &request.agent,
            run.agents.iter().map(|agent| &*agent.agent).collect(),
        )?;
        let limit = page_size(request.limit, 100, 500);
        let filter = ResultFilter {
            from_job: request.from_job,
            outcome: &request.outcome,
            agent: &request.agent,
            case_id: &printable(&request.case_id),
            limit: limit + 1,
        };
        let mut rows = self.store.results(request.run_id, &filter).await?;
        let next_job = rows.get(limit as usize).map(|row| row.job);
        rows.truncate(limit as usize);
        Ok(ListResultsResponse {
            results: rows.into_iter().map(Into::into).collect(),
            next_job,
        })
    }

    pub(crate) fn trace(self, run: u64, job: u64) -> impl Stream<Item = Result<TraceText>> {
        try_stream! {
            self.store.run_row(run).await?;
            let row = self.store.result(run, job).await?.ok_or(Error::NoTrace { run, job })?;
            let wanted = [row.trace];
            for await piece in self.trace_text(&wanted) {
                yield piece?;
            }
        }
    }

    pub(crate) fn traces(self, run: u64) -> impl Stream<Item = Result<TraceText>> {
        try_stream! {
            self.store.run_row(run).await?;
            let mut filter = ResultFilter { limit: EXPORT_ROWS, ..ResultFilter::default() };
            loop {
                let rows = self.page(run, &filter).await?;
                let Some(last) = rows.last() else { break };
                filter.from_job = last.job + 1;
                let page: Vec<_> = rows.into_iter().map(|row| row.trace).collect();
                for await piece in self.trace_text(&page) {
                    yield piece?;
                }
            }
        }
    }

    /// The next rows, whose traces fit in memory together.
    pub(crate) async fn page(&self, run: u64, filter: &ResultFilter<'_>) -> Result<Vec<ResultRow>> {
        let mut bytes = 0;
        let fits = |row: &ResultRow| {
            bytes += row.trace.pack_length;
            bytes - row.trace.pack_length <= EXPORT_BYTES
        };
        Ok(self
            .store
            .results(run, filter)
            .await?
            .into_iter()
            .take_while(fits)
            .collect())
    }

    fn trace_text(&self, wanted: &[TraceLocation]) -> impl Stream<Item = Result<TraceText>> {
        try_stream! {
            for trace in self.storage.traces(wanted).await? {
                let trace = trace?;
                let mut rest = trace.as_str();
                while !rest.is_empty() {
                    let (piece, after) = rest.split_at(rest.floor_char_boundary(TRACE_PIECE_BYTES));
                    rest = after;
                    yield TraceText { text: piece.to_owned() };
                }
            }
        }
    }
}
