//! Lines of the files that `--runs-dir` would write. They are made as they are read, and never stored.

use std::io::{self, Write};

use evalfarm_model::trace::Event;
use evalfarm_proto::client::{each_line, event};
use evalfarm_proto::{Run, RunRequest};
use evalfarm_report::{Report, ResultsJson, summary};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use crate::call::Call;
use crate::reply::Reply;
use crate::{Error, Result};

const MAX_BYTES: usize = 20_000;
const USUAL_LINES: usize = 200;

#[derive(Clone, Copy, Deserialize, JsonSchema)]
pub enum Artifact {
    #[serde(rename = "summary.md")]
    Summary,
    #[serde(rename = "results.json")]
    Results,
    #[serde(rename = "trace.jsonl")]
    Trace,
    #[serde(rename = "report.html")]
    Report,
}

/// Keeps a range of the lines written to it. Writing past that range fails, which spares making the rest.
pub struct Window {
    first: usize,
    last: usize,
    /// The one that is being written, from 1.
    line: usize,
    kept: Vec<u8>,
    has_more: bool,
}

impl Write for Window {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.has_more |= self.line > self.last || self.kept.len() > MAX_BYTES;
            if self.has_more {
                return Err(io::ErrorKind::WriteZero.into());
            }
            if self.line >= self.first {
                self.kept.extend(piece.iter().take(MAX_BYTES + 1));
            }
            self.line += usize::from(piece.ends_with(b"\n"));
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Window {
    pub fn new(first: usize, last: Option<usize>) -> Result<Self> {
        let last = last.unwrap_or(first.saturating_add(USUAL_LINES - 1));
        if first == 0 || last < first {
            return Err(Error::Input(
                "lines count from 1, and `line_end` cannot come before `line_start`".to_owned(),
            ));
        }
        Ok(Self {
            first,
            last,
            line: 1,
            kept: Vec::new(),
            has_more: false,
        })
    }

    pub fn reply(mut self) -> Reply {
        let mut cut = None;
        if self.kept.len() > MAX_BYTES {
            let whole_lines = self.kept[..MAX_BYTES]
                .iter()
                .rposition(|&byte| byte == b'\n');
            self.kept
                .truncate(whole_lines.map_or(MAX_BYTES, |end| end + 1));
            cut = whole_lines
                .is_none()
                .then(|| format!("The line is cut at {MAX_BYTES} bytes."));
            self.has_more = true;
        }
        let text = String::from_utf8_lossy(&self.kept);
        let after = self.first + text.lines().count();
        let next = if self.has_more {
            format!("Go on with line_start: {after}.")
        } else {
            "That is the end.".to_owned()
        };
        Reply::new(
            json!({ "line_start": self.first, "line_end": after - 1, "text": text }),
            next,
        )
        .hints(cut)
        .uncut()
    }
}

async fn write(call: &Call, run: &Run, artifact: Artifact, out: &mut Window) -> Result<()> {
    let full = |error| {
        Error::from(evalfarm_workspace::Error::File(
            "the artifact".into(),
            error,
        ))
    };
    let traces = async || {
        Ok::<_, Error>(
            call.farm()
                .export_traces(RunRequest { run_id: run.id })
                .await?
                .into_inner(),
        )
    };
    match artifact {
        Artifact::Summary => out
            .write_all(summary::run(run).markdown().as_bytes())
            .map_err(full),
        Artifact::Report => out
            .write_all(Report::of_run(call.farm(), run.id).await?.html().as_bytes())
            .map_err(full),
        Artifact::Trace => {
            each_line(traces().await?, |line| {
                writeln!(out, "{line}").map_err(&full)
            })
            .await
        }
        Artifact::Results => {
            let (mut results, mut events) = (ResultsJson::new(out).map_err(&full)?, Vec::new());
            each_line(traces().await?, |line| {
                match event(line)? {
                    Event::Result(result) => results
                        .add(&std::mem::take(&mut events), &result)
                        .map_err(&full)?,
                    event => events.push(event),
                }
                Ok::<_, Error>(())
            })
            .await?;
            results.finish(run).map_err(&full)
        }
    }
}

pub async fn lines_of(
    call: &Call,
    run: &Run,
    artifact: Artifact,
    first: usize,
    last: Option<usize>,
) -> Result<Reply> {
    let mut window = Window::new(first, last)?;
    match write(call, run, artifact, &mut window).await {
        Err(error) if !window.has_more => Err(error),
        _ => Ok(window.reply()),
    }
}
