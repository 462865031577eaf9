//! Searching results, and keeping the index for it.

use std::time::Duration;

use evalfarm_model::result::Outcome;
use evalfarm_model::row::ResultRow;
use evalfarm_model::search::{self, MAX_QUERY_WORDS, Query, Source, facet};
use evalfarm_model::text::{excerpt, printable};
use evalfarm_model::trace::{Event, events_of};
use evalfarm_proto::{
    ContextRequest, IndexRequest, IndexResponse, JobContext, Passage, SearchHit, SearchRequest,
    SearchResponse,
};

use crate::runs::views::page_size;
use crate::store::{ResultFilter, Terms};
use crate::{Coordinator, Error, Result};

const PAGE_JOBS: u32 = 500;
/// A search first indexes so many jobs, so that the runs that just ended are found.
const JOBS_BEFORE_SEARCH: usize = 2000;
const JOBS_OF_A_CALL: usize = 25_000;
/// A page takes a transaction however few jobs it has, so it counts as at least so many.
const MIN_PAGE_COST: usize = 10;
const INDEX_EVERY: Duration = Duration::from_secs(2);
/// When no job has all words, this many times the limit are read to find those with most.
const PARTIAL_CANDIDATES: usize = 5;
const CONTEXT_LINES: u32 = 10;
const MAX_CONTEXT_LINES: u32 = 100;
const CONTEXT_CHARS: usize = 2000;

fn passage(
    search::Passage {
        line,
        source,
        kind,
        text,
    }: search::Passage,
) -> Passage {
    Passage {
        line: line as u32,
        source: source.name().into(),
        kind: kind.into(),
        text: excerpt(&text, CONTEXT_CHARS),
    }
}

/// With the number of words that it has.
fn hit(query: &Query, row: &ResultRow, events: &[Event]) -> Option<(usize, SearchHit)> {
    let found = query.find(events)?;
    let (case_id, agent, outcome) = (
        row.case_id.clone(),
        row.agent.clone(),
        row.outcome.name().to_owned(),
    );
    let snippet = Some(passage(found.snippet));
    Some((
        found.words,
        SearchHit {
            run_id: row.run_id,
            job: row.job,
            case_id,
            agent,
            outcome,
            snippet,
        },
    ))
}

fn query_of(request: &SearchRequest) -> Result<Query> {
    let outcomes = Outcome::ALL.map(Outcome::name);
    if !request.outcome.is_empty() && !outcomes.contains(&&*request.outcome) {
        return Err(Error::not_one_of("an outcome", &request.outcome, outcomes));
    }
    let source = |name: &String| {
        let found = Source::ALL.into_iter().find(|source| source.name() == name);
        found.ok_or_else(|| Error::not_one_of("a source", name, Source::ALL.map(Source::name)))
    };
    let sources: Vec<_> = request.sources.iter().map(source).collect::<Result<_>>()?;
    let query = Query::new(
        &request.query,
        if sources.is_empty() {
            Source::ALL.into()
        } else {
            sources
        },
    );
    if !(1..=MAX_QUERY_WORDS).contains(&query.words.len()) {
        return Err(Error::Request(format!(
            "search for 1 to {MAX_QUERY_WORDS} words, made of letters or digits"
        )));
    }
    Ok(query)
}

impl Coordinator {
    /// What `read` makes of each row's trace.
    pub(crate) async fn map_traces<T>(
        &self,
        rows: &[ResultRow],
        read: impl Fn(&ResultRow, &[Event]) -> T,
    ) -> Result<Vec<T>> {
        let (wanted, mut made): (Vec<_>, _) = (
            rows.iter().map(|row| row.trace.clone()).collect(),
            Vec::new(),
        );
        for (row, trace) in rows.iter().zip(self.storage.traces(&wanted).await?) {
            made.push(read(row, &events_of(&trace?)?));
            tokio::task::coop::consume_budget().await;
        }
        Ok(made)
    }

    pub(crate) async fn search(&self, request: SearchRequest) -> Result<SearchResponse> {
        let (query, limit) = (
            query_of(&request)?,
            page_size(request.limit, 10, 200) as usize,
        );
        let (mut hits, unindexed_runs) = match request.run_id {
            Some(run) => (self.scan(run, &request, &query, limit).await?, 0),
            None => {
                let unindexed_runs = self.catch_up(JOBS_BEFORE_SEARCH).await?;
                (self.look_up(&request, &query, limit).await?, unindexed_runs)
            }
        };
        hits.sort_by_key(|&(words, _)| std::cmp::Reverse(words));
        let is_partial_match = hits
            .first()
            .is_some_and(|&(words, _)| words < query.words.len());
        hits.retain(|&(words, _)| is_partial_match || words == query.words.len());
        Ok(SearchResponse {
            hits: hits.into_iter().take(limit).map(|(_, hit)| hit).collect(),
            is_partial_match,
            unindexed_runs,
        })
    }

    async fn scan(
        &self,
        run: u64,
        request: &SearchRequest,
        query: &Query,
        limit: usize,
    ) -> Result<Vec<(usize, SearchHit)>> {
        self.store.run_row(run).await?;
        let (agent, case_id) = (&*printable(&request.agent), &*printable(&request.case_id));
        let mut filter = ResultFilter {
            from_job: 0,
            outcome: &request.outcome,
            agent,
            case_id,
            limit: PAGE_JOBS,
        };
        let mut hits: Vec<(usize, SearchHit)> = Vec::new();
        while hits
            .get(limit - 1)
            .is_none_or(|&(words, _)| words < query.words.len())
        {
            let rows = self.page(run, &filter).await?;
            let Some(last) = rows.last() else { break };
            filter.from_job = last.job + 1;
            hits.extend(
                self.map_traces(&rows, |row, events| hit(query, row, events))
                    .await?
                    .into_iter()
                    .flatten(),
            );
            hits.sort_by_key(|&(words, _)| std::cmp::Reverse(words));
            hits.truncate(limit);
        }
        Ok(hits)
    }

    async fn look_up(
        &self,
        request: &SearchRequest,
        query: &Query,
        limit: usize,
    ) -> Result<Vec<(usize, SearchHit)>> {
        let words: Terms = query
            .words
            .iter()
            .map(|word| {
                query
                    .sources
                    .iter()
                    .map(|source| source.term(word))
                    .collect()
            })
            .collect();
        let filters = [
            ("outcome", &request.outcome),
            ("agent", &request.agent),
            ("case", &request.case_id),
        ];
        let facets: Terms = filters
            .iter()
            .filter(|(_, value)| !value.is_empty())
            .map(|(name, value)| vec![facet(name, value)])
            .collect();
        let mut jobs = self
            .store
            .jobs_with(&[&*words, &facets].concat(), limit)
            .await?;
        if jobs.is_empty() && words.len() > 1 {
            jobs = self
                .store
                .jobs_with(
                    &[vec![words.concat()], facets].concat(),
                    PARTIAL_CANDIDATES * limit,
                )
                .await?;
        }
        let mut hits = Vec::new();
        for of_run in jobs.chunk_by(|a, b| a.0 == b.0) {
            let rows = self
                .store
                .results_among(
                    of_run[0].0,
                    &Vec::from_iter(of_run.iter().map(|&(_, job)| job)),
                )
                .await?;
            let found = lost_as_none(
                self.map_traces(&rows, |row, events| hit(query, row, events))
                    .await,
            )?;
            hits.extend(found.into_iter().flatten().flatten().rev());
        }
        Ok(hits)
    }

    pub(crate) async fn index(&self, request: IndexRequest) -> Result<IndexResponse> {
        if request.rebuild {
            self.store.index_all_again().await?;
        }
        Ok(IndexResponse {
            unindexed_runs: self.catch_up(JOBS_OF_A_CALL).await?,
        })
    }

    /// For a process that serves. Other local ones index when they search, so that runs do not pay for it.
    pub async fn keep_index(self) {
        loop {
            match self.catch_up(PAGE_JOBS as usize).await {
                Ok(1..) => {}
                Ok(0) => tokio::time::sleep(INDEX_EVERY).await,
                Err(error) => {
                    tracing::debug!("cannot index results: {error}");
                    tokio::time::sleep(INDEX_EVERY).await;
                }
            }
        }
    }

    /// Indexes about `max_jobs`, and gives the number of runs that are left.
    async fn catch_up(&self, max_jobs: usize) -> Result<u64> {
        let mut done = 0;
        while done < max_jobs {
            let Some(cursor) = self.store.index_cursor().await? else {
                return Ok(0);
            };
            let filter = ResultFilter {
                from_job: cursor.next_job,
                limit: PAGE_JOBS,
                ..ResultFilter::default()
            };
            let rows = self.page(cursor.run, &filter).await?;
            let jobs = lost_as_none(
                self.map_traces(&rows, |row, events| (row.job, search::terms(events)))
                    .await,
            )?;
            let passed_over = || rows.iter().map(|row| (row.job, Vec::new())).collect();
            self.store
                .index(cursor, jobs.unwrap_or_else(passed_over))
                .await?;
            done += rows.len().max(MIN_PAGE_COST);
        }
        self.store.unindexed_runs().await
    }

    pub(crate) async fn context(&self, request: ContextRequest) -> Result<JobContext> {
        let row = self.job_of(&request).await?;
        let side =
            |lines: Option<u32>| lines.unwrap_or(CONTEXT_LINES).min(MAX_CONTEXT_LINES) as usize;
        let read = |_: &ResultRow, events: &[Event]| {
            let centre = request
                .around
                .map_or(events.len(), |line| events.len().min(line as usize));
            let lines = centre.saturating_sub(side(request.before))..=centre + side(request.after);
            let near = search::passages(events)
                .into_iter()
                .filter(|passage| lines.contains(&passage.line));
            (events.len() as u32, near.map(passage).collect())
        };
        let (lines, passages) = self
            .map_traces(std::slice::from_ref(&row), read)
            .await?
            .pop()
            .unwrap_or_default();
        Ok(JobContext {
            run_id: request.run_id,
            result: Some(row.into()),
            lines,
            passages,
        })
    }

    async fn job_of(&self, request: &ContextRequest) -> Result<ResultRow> {
        let run = self.store.run_row(request.run_id).await?.id;
        if let Some(job) = request.job {
            return self
                .store
                .result(run, job)
                .await?
                .ok_or(Error::NoTrace { run, job });
        }
        let (agent, case_id) = (&*printable(&request.agent), &*printable(&request.case_id));
        for outcome in ["failed", "errored", ""] {
            let filter = ResultFilter {
                from_job: 0,
                outcome,
                agent,
                case_id,
                limit: 1,
            };
            if let Some(row) = self.store.results(run, &filter).await?.pop() {
                return Ok(row);
            }
        }
        Err(Error::Request(format!(
            "run {run} has no such job. `evalfarm results show {run} --jobs` lists its jobs"
        )))
    }
}

/// Traces that are gone or damaged must not keep all others from being found.
fn lost_as_none<T>(read: Result<T>) -> Result<Option<T>> {
    match read {
        Err(error) if error.code() != tonic::Code::Unavailable => {
            tracing::warn!("search passes over some traces: {error}");
            Ok(None)
        }
        read => read.map(Some),
    }
}
