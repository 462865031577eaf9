//! A run's jobs as CSV and as JSON Lines.

use std::io::Write;
use std::pin::pin;

use evalfarm_proto::{JobResult, ListResultsRequest, RunRequest};
use futures::{Stream, TryStreamExt};

use crate::farm::Farm;
use crate::{Error, Result};

const COLUMNS: [&str; 17] = [
    "run",
    "job",
    "repeat",
    "score",
    "latency_ms",
    "tool_calls",
    "input_tokens",
    "output_tokens",
    "cost_usd",
    "case",
    "agent",
    "outcome",
    "error_source",
    "cause",
    "expected",
    "actual",
    "extracted",
];

fn jobs(farm: &Farm, run_id: u64) -> impl Stream<Item = Result<JobResult>> {
    super::results(
        farm,
        ListResultsRequest {
            run_id,
            ..Default::default()
        },
    )
}

/// A spreadsheet would run a cell that begins like a formula, even after spaces.
fn inert(text: String) -> String {
    if text
        .trim_start()
        .starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠'])
    {
        format!("'{text}")
    } else {
        text
    }
}

pub async fn csv(farm: &Farm, run_id: u64, mut out: impl Write) -> Result<()> {
    // Without a byte order mark, Excel does not read UTF-8.
    out.write_all("\u{feff}".as_bytes())
        .map_err(Error::Output)?;
    // Texts are all quoted, since some locales split cells at a semicolon.
    let mut table = csv::WriterBuilder::new()
        .quote_style(csv::QuoteStyle::NonNumeric)
        .from_writer(out);
    let failed = |error: csv::Error| match error.into_kind() {
        csv::ErrorKind::Io(error) => Error::Output(error),
        other => Error::Output(std::io::Error::other(format!("{other:?}"))),
    };
    table.write_record(COLUMNS).map_err(failed)?;
    let mut jobs = pin!(jobs(farm, run_id));
    while let Some(job) = jobs.try_next().await? {
        let spend = job.spend.unwrap_or_default();
        let figures = (
            run_id,
            job.job,
            job.repeat,
            job.score,
            job.latency_ms,
            job.tool_calls,
        );
        let texts = [
            job.case_id,
            job.agent,
            job.outcome,
            job.error_source,
            job.cause,
            job.expected,
            job.actual,
            job.extracted_json,
        ];
        // An empty cell is unknown, where a number would pass for the whole.
        let tokens = [spend.input_tokens, spend.output_tokens]
            .map(|count| (spend.calls_without_usage == 0).then_some(count));
        table
            .serialize((figures, tokens, spend.cost_usd, texts.map(inert)))
            .map_err(failed)?;
    }
    table.flush().map_err(Error::Output)
}

pub async fn json_lines(farm: &Farm, run_id: u64, mut out: impl Write) -> Result<()> {
    let mut jobs = pin!(jobs(farm, run_id));
    while let Some(job) = jobs.try_next().await? {
        writeln!(out, "{}", serde_json::json!(job)).map_err(Error::Output)?;
    }
    Ok(())
}

pub async fn traces(farm: &Farm, run_id: u64, mut out: impl Write) -> Result<()> {
    let mut pieces = farm
        .client()
        .export_traces(RunRequest { run_id })
        .await?
        .into_inner();
    while let Some(piece) = pieces.message().await? {
        out.write_all(piece.text.as_bytes())
            .map_err(Error::Output)?;
    }
    Ok(())
}
