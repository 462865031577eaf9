//! `trace`.

use evalfarm_proto::GetTraceRequest;

use super::results::JobFilter;
use crate::args::Format;
use crate::export::{each_line, first_result};
use crate::farm::Farm;
use crate::{Error, Result, show};

#[derive(clap::Args)]
pub struct Args {
    run: u64,
    /// A job's number [default: the first that failed, else the first that errored, else the first]
    #[arg(conflicts_with_all = ["case", "agent"])]
    job: Option<u64>,
    #[command(flatten)]
    filter: JobFilter,
}

async fn most_telling_job(args: &Args, farm: &Farm) -> Result<u64> {
    for outcome in ["failed", "errored", ""] {
        if let Some(result) = first_result(farm, args.filter.request(args.run, outcome)).await? {
            return Ok(result.job);
        }
    }
    Err(Error::Usage(format!(
        "no such job has a trace. `evalfarm results show {} --jobs` lists those that do",
        args.run
    )))
}

pub async fn trace(args: Args, farm: &Farm, format: Format) -> Result<()> {
    let job = match args.job {
        Some(job) => job,
        None => most_telling_job(&args, farm).await?,
    };
    let pieces = farm
        .client()
        .get_trace(GetTraceRequest {
            run_id: args.run,
            job,
        })
        .await?
        .into_inner();
    let mut before = "[\n";
    each_line(pieces, |line| match format {
        Format::Text | Format::Markdown => format.plain(&show::trace::event(
            &serde_json::from_str(line).map_err(Error::Trace)?,
        )),
        Format::Json => show::out(format!("{}{line}", std::mem::replace(&mut before, ",\n"))),
    })
    .await?;
    if format == Format::Json {
        show::out("\n]\n")
    } else {
        Ok(())
    }
}
