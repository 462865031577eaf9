//! `results search`, `results context` and `results index`.

use evalfarm_proto::{
    ContextRequest, IndexRequest, IndexResponse, ListResultsRequest, SearchRequest,
};
use evalfarm_report::figures::counted;
use evalfarm_report::{Page, history};

use super::results::JobFilter;
use crate::Result;
use crate::args::Format;
use crate::farm::Farm;
use crate::show::remark;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Find jobs by words in their answers, failures, tool arguments and tool results
    Search {
        #[arg(required = true, value_name = "WORDS")]
        query: Vec<String>,
        /// Search this run's whole traces, and not the excerpts of all runs
        #[arg(long)]
        run: Option<u64>,
        #[arg(long, visible_alias = "outcome", default_value = "all", value_parser = ["all", "passed", "failed", "errored", "cancelled"])]
        status: String,
        /// results: answers and failures. trace: prompts and tool calls. summary: case and agent [default: all]
        #[arg(long = "source", value_name = "SOURCE,…", value_delimiter = ',')]
        sources: Vec<String>,
        #[command(flatten)]
        filter: JobFilter,
        #[arg(long, value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..=200))]
        limit: u32,
    },
    /// Show a part of one job's trace
    Context {
        #[arg(long)]
        run: u64,
        /// [default: the first that did not pass]
        #[arg(long, conflicts_with_all = ["case", "agent"])]
        job: Option<u64>,
        #[command(flatten)]
        filter: JobFilter,
        /// A line of the job's trace, as a search gives it [default: its end]
        #[arg(long, value_name = "LINE")]
        around: Option<u32>,
        /// [default: 10]
        #[arg(long, value_name = "LINES")]
        before: Option<u32>,
        /// [default: 10]
        #[arg(long, value_name = "LINES")]
        after: Option<u32>,
    },
    /// Bring the search index up to date. A search does so too
    Index {
        /// Index every run again
        #[arg(long)]
        rebuild: bool,
    },
}

async fn index(farm: &Farm, mut rebuild: bool) -> Result<IndexResponse> {
    loop {
        let left = farm
            .client()
            .index_results(IndexRequest {
                rebuild: std::mem::take(&mut rebuild),
            })
            .await?
            .into_inner();
        if left.unindexed_runs == 0 {
            return Ok(left);
        }
        remark(format!(
            "Indexing: {} left",
            counted(left.unindexed_runs, "run")
        ));
    }
}

pub async fn search(command: Command, farm: &Farm, format: Format) -> Result<()> {
    match command {
        Command::Search {
            query,
            run,
            status,
            sources,
            filter,
            limit,
        } => {
            let ListResultsRequest {
                case_id,
                agent,
                outcome,
                ..
            } = filter.request(0, if status == "all" { "" } else { &status });
            let request = SearchRequest {
                query: query.join(" "),
                run_id: run,
                outcome,
                sources,
                case_id,
                agent,
                limit,
            };
            let mut found = farm
                .client()
                .search_results(request.clone())
                .await?
                .into_inner();
            // A farm's leader catches up by itself.
            if found.unindexed_runs > 0 && farm.local.is_some() {
                index(farm, false).await?;
                found = farm.client().search_results(request).await?.into_inner();
            }
            format.page(&found, history::hits)
        }
        Command::Context {
            run,
            job,
            filter,
            around,
            before,
            after,
        } => {
            let ListResultsRequest {
                run_id,
                case_id,
                agent,
                ..
            } = filter.request(run, "");
            let request = ContextRequest {
                run_id,
                job,
                case_id,
                agent,
                around,
                before,
                after,
            };
            format.page(
                farm.client().get_context(request).await?.get_ref(),
                history::context,
            )
        }
        Command::Index { rebuild } => format.page(&index(farm, rebuild).await?, |_| {
            Page::saying("Every ended run is in the index.")
        }),
    }
}
