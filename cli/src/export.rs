//! Files for other tools. All are written as streams, so a run of any size fits.

pub mod junit;
pub mod rows;
mod run_folder;
pub mod saved;

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use evalfarm_model::trace::Event;
pub use evalfarm_proto::client::each_line;
use evalfarm_proto::{JobResult, ListResultsRequest, Run, RunRequest};
use evalfarm_report::{Report, ResultsJson};
use futures::{Stream, TryStreamExt};

use crate::args::Exports;
use crate::farm::Farm;
use crate::show::remark;
use crate::show::run::markdown;
use crate::{Error, Result};

const PAGE: u32 = 500;

impl Exports {
    pub fn is_empty(&self) -> bool {
        self.runs_dir.is_none() && self.junit.is_none()
    }

    /// Finds a bad path before the run is paid for.
    pub fn prepare(&self) -> Result<()> {
        let junit_folder = self
            .junit
            .as_deref()
            .and_then(Path::parent)
            .map(|folder| Path::new(".").join(folder));
        for folder in self.runs_dir.iter().chain(&junit_folder) {
            let writable =
                std::fs::create_dir_all(folder).and_then(|()| tempfile::tempfile_in(folder));
            writable.map_err(|error| {
                Error::Usage(format!("cannot write to {}: {error}", folder.display()))
            })?;
        }
        match self.junit.as_ref().filter(|file| file.is_dir()) {
            Some(folder) => Err(Error::Usage(format!(
                "--junit takes a file, and {} is a folder",
                folder.display()
            ))),
            None => Ok(()),
        }
    }

    pub async fn write(&self, farm: &Farm, runs: &[Run]) -> Result<()> {
        if let Some(folder) = &self.runs_dir {
            for run in runs {
                write_folder(farm, run, &run_folder::claim(folder, run)?).await?;
            }
        }
        if let Some(file) = &self.junit {
            junit::write(farm, runs, create(file)?, Error::at(file)).await?;
            remark(format!("Wrote {}", file.display()));
        }
        Ok(())
    }
}

/// Adds gated runs to the page of a GitHub Actions job. The verdict does not depend on that page.
pub fn step_summary(runs: &[Run]) {
    let file = std::env::var_os("GITHUB_STEP_SUMMARY").filter(|file| !file.is_empty());
    let Some(file) = file.filter(|_| {
        runs.iter()
            .any(|run| run.gate.is_some() || run.baseline_run.is_some())
    }) else {
        return;
    };
    let written = File::options()
        .create(true)
        .append(true)
        .open(file)
        .and_then(|mut file| writeln!(file, "{}", markdown(runs)));
    written.unwrap_or_else(|error| remark(format!("Cannot write to GITHUB_STEP_SUMMARY: {error}")));
}

pub fn create(path: &Path) -> Result<BufWriter<File>> {
    File::create(path)
        .map(|file| BufWriter::with_capacity(256 << 10, file))
        .map_err(Error::at(path))
}

/// All results that `request` matches, page by page.
pub fn results(
    farm: &Farm,
    request: ListResultsRequest,
) -> impl Stream<Item = Result<JobResult>> + use<> {
    let client = farm.client();
    async_stream::try_stream! {
        let mut next_job = Some(request.from_job);
        while let Some(from_job) = next_job {
            let request = ListResultsRequest { from_job, limit: PAGE, ..request.clone() };
            let page = client.clone().list_results(request).await?.into_inner();
            next_job = page.next_job;
            for result in page.results {
                yield result;
            }
        }
    }
}

async fn write_folder(farm: &Farm, run: &Run, folder: &Path) -> Result<()> {
    let write =
        |name, text: String| std::fs::write(folder.join(name), text).map_err(Error::at(folder));
    write("summary.md", markdown(std::slice::from_ref(run)))?;
    write(
        "report.html",
        Report::of_run(farm.client(), run.id).await?.html(),
    )?;

    let (mut traces, mut events) = (create(&folder.join("trace.jsonl"))?, Vec::new());
    let mut results =
        ResultsJson::new(create(&folder.join("results.json"))?).map_err(Error::at(folder))?;
    let pieces = farm
        .client()
        .export_traces(RunRequest { run_id: run.id })
        .await?
        .into_inner();
    each_line::<Error>(pieces, |line| {
        writeln!(traces, "{line}").map_err(Error::at(folder))?;
        match serde_json::from_str(line).map_err(Error::Trace)? {
            Event::Result(result) => results
                .add(&std::mem::take(&mut events), &result)
                .map_err(Error::at(folder))?,
            event => events.push(event),
        }
        Ok(())
    })
    .await?;
    traces
        .flush()
        .and(results.finish(run))
        .map_err(Error::at(folder))?;
    remark(format!("Wrote {}", folder.display()));
    Ok(())
}

/// The first result that `request` matches.
pub async fn first_result(farm: &Farm, request: ListResultsRequest) -> Result<Option<JobResult>> {
    std::pin::pin!(results(farm, request)).try_next().await
}
