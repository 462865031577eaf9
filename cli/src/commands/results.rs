//! `results list` and `results show`.

use evalfarm_proto::{JobResult, ListResultsRequest, ListRunsRequest, ListRunsResponse};
use evalfarm_report::Page;
use evalfarm_report::figures::{cost, duration};
use futures::{StreamExt, TryStreamExt};

use super::search;
use crate::args::{Exports, Format};
use crate::farm::Farm;
use crate::show::{self, remark};
use crate::{Error, Result, export};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List runs, newest first
    List {
        /// Only this suite, and those below it
        #[arg(long)]
        suite: Option<String>,
        #[arg(long)]
        tag: Option<String>,
        #[arg(long)]
        agent: Option<String>,
        #[arg(long)]
        branch: Option<String>,
        /// A state or a verdict, such as paused or regression
        #[arg(long)]
        status: Option<String>,
        #[arg(long, value_name = "N", default_value_t = 20)]
        limit: usize,
    },
    /// Show a run's summary or its jobs, or export it
    Show(Show),
    #[command(flatten)]
    Search(search::Command),
}

#[derive(clap::Args)]
pub struct Show {
    /// [default: the newest]
    #[arg(value_name = "RUN")]
    id: Option<u64>,
    /// The same as RUN
    #[arg(long, conflicts_with = "id")]
    run: Option<u64>,
    /// List its jobs. Each filter below does so too
    #[arg(long)]
    jobs: bool,
    #[arg(long, visible_alias = "status", value_parser = ["passed", "failed", "errored", "cancelled"])]
    outcome: Option<String>,
    #[command(flatten)]
    filter: JobFilter,
    /// The most jobs to list
    #[arg(long, value_name = "N", default_value_t = 100)]
    limit: usize,
    #[command(flatten)]
    exports: Exports,
}

#[derive(clap::Args)]
pub struct JobFilter {
    /// A case, or a scenario with all of its cases
    #[arg(long, visible_alias = "scenario", value_name = "ID")]
    case: Option<String>,
    #[arg(long, value_name = "ID")]
    agent: Option<String>,
}

impl JobFilter {
    pub fn request(&self, run_id: u64, outcome: &str) -> ListResultsRequest {
        let (case_id, agent) = (
            self.case.clone().unwrap_or_default(),
            self.agent.clone().unwrap_or_default(),
        );
        ListResultsRequest {
            run_id,
            case_id,
            agent,
            outcome: outcome.to_owned(),
            ..Default::default()
        }
    }
}

async fn list(farm: &Farm, mut request: ListRunsRequest, limit: usize) -> Result<ListRunsResponse> {
    let mut runs = Vec::new();
    while runs.len() < limit {
        request.limit = (limit - runs.len()).min(1000) as u32;
        let page = farm
            .client()
            .list_runs(request.clone())
            .await?
            .into_inner()
            .runs;
        let Some(last) = page.last() else { break };
        request.before_id = Some(last.id);
        runs.extend(page);
    }
    Ok(ListRunsResponse { runs })
}

pub async fn results(command: Command, farm: &Farm, format: Format) -> Result<()> {
    match command {
        Command::Show(args) => show(args, farm, format).await,
        Command::Search(command) => search::search(command, farm, format).await,
        Command::List {
            suite,
            tag,
            agent,
            branch,
            status,
            limit,
        } => {
            let request = ListRunsRequest {
                suite: suite.unwrap_or_default(),
                tag: tag.unwrap_or_default(),
                agent: agent.unwrap_or_default(),
                branch: branch.unwrap_or_default(),
                status: status.unwrap_or_default(),
                ..Default::default()
            };
            format.page(&list(farm, request, limit).await?.runs, |runs| {
                match runs.as_slice() {
                    [] => Page::saying(
                        "No runs. Start one with `evalfarm run -c FILE`, or try `evalfarm demo`.",
                    ),
                    runs => show::run::list(runs),
                }
            })
        }
    }
}

pub async fn or_newest(run: Option<u64>, farm: &Farm) -> Result<u64> {
    let Some(id) = run else {
        let newest = list(farm, ListRunsRequest::default(), 1).await?.runs.pop();
        return Ok(newest
            .ok_or_else(|| Error::Usage("there are no runs yet".to_owned()))?
            .id);
    };
    Ok(id)
}

async fn show(args: Show, farm: &Farm, format: Format) -> Result<()> {
    let run_id = or_newest(args.id.or(args.run), farm).await?;
    let run = farm.run(run_id).await?;
    if !args.exports.is_empty() {
        args.exports.prepare()?;
        args.exports.write(farm, std::slice::from_ref(&run)).await?;
    }
    if !args.jobs
        && args.outcome.is_none()
        && args.filter.case.is_none()
        && args.filter.agent.is_none()
    {
        return show::run::print(format, &run);
    }
    let request = args
        .filter
        .request(run_id, args.outcome.as_deref().unwrap_or_default());
    let mut jobs: Vec<_> = export::results(farm, request)
        .take(args.limit.saturating_add(1))
        .try_collect()
        .await?;
    if jobs.len() > args.limit {
        jobs.pop();
        remark(format!(
            "These are the first {}. --limit shows more.",
            args.limit
        ));
    }
    format.page(&jobs, |jobs| {
        let mut page = if jobs.is_empty() {
            Page::saying("No job matches.")
        } else {
            Page::default()
        };
        page.table(
            "",
            [
                "job", "case", "agent", "repeat", "outcome", "score", "time", "cost", "cause",
            ],
            jobs.iter().map(row),
        );
        page
    })
}

fn row(job: &JobResult) -> [String; 9] {
    let score = job
        .score
        .map_or("-".to_owned(), |score| format!("{score:.2}"));
    let JobResult {
        case_id,
        agent,
        outcome,
        cause,
        ..
    } = job.clone();
    [
        job.job.to_string(),
        case_id,
        agent,
        job.repeat.to_string(),
        outcome,
        score,
        duration(job.latency_ms),
        cost(job.spend),
        cause,
    ]
}
