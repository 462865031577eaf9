//! Following runs until they end, or leaving them to run.

use std::collections::VecDeque;
use std::os::unix::process::CommandExt;
use std::process::Stdio;
use std::time::Duration;

use evalfarm_proto::{Run, RunRequest, state};
use evalfarm_stats::tally::Verdict;
use tokio_util::sync::CancellationToken;

use crate::args::{Exports, Format};
use crate::engine::Engine;
use crate::error::BAD_USAGE;
use crate::farm::Farm;
use crate::follow::follow;
use crate::show::{self, remark};
use crate::{Error, Result, export, signals};

/// Runs that this command started. A signal cancels them.
pub struct ForegroundRuns<'a> {
    farm: &'a Farm,
    exports: &'a Exports,
    format: Format,
    engine: Option<Engine>,
    interrupt: CancellationToken,
    open: VecDeque<u64>,
    ended: Vec<Run>,
}

fn verdict<'a>(runs: impl IntoIterator<Item = &'a Run>) -> Verdict {
    runs.into_iter()
        .map(|run| run.ruling().unwrap_or(Verdict::Incomplete))
        .max()
        .unwrap_or(Verdict::Incomplete)
}

impl<'a> ForegroundRuns<'a> {
    pub async fn begin(
        farm: &'a Farm,
        exports: &'a Exports,
        concurrency: Option<u32>,
        format: Format,
    ) -> Result<Self> {
        exports.prepare()?;
        let engine = match &farm.local {
            Some(local) => Some(Engine::start(local, concurrency).await?),
            None => None,
        };
        let [interrupt] = signals::listen()?;
        Ok(Self {
            farm,
            exports,
            format,
            engine,
            interrupt,
            open: VecDeque::new(),
            ended: Vec::new(),
        })
    }

    /// A local load is given up at a signal. A farm's answer is awaited, since its run may exist and must be cancelled.
    pub async fn submit(&mut self, submission: impl Future<Output = Result<Run>>) -> Result<()> {
        let run = tokio::select! {
            run = submission => run?,
            () = self.interrupt.cancelled(), if self.engine.is_some() => return Ok(()),
        };
        self.add(run);
        Ok(())
    }

    pub fn add(&mut self, run: Run) {
        self.open.push_back(run.id);
    }

    pub fn is_interrupted(&self) -> bool {
        self.interrupt.is_cancelled()
    }

    /// Waits for every run added so far, and gives the verdict of all.
    pub async fn follow(&mut self) -> Result<Verdict> {
        while let Some(&id) = self.open.front() {
            let trouble =
                futures::future::OptionFuture::from(self.engine.as_ref().map(Engine::trouble));
            let run = tokio::select! {
                run = follow(self.farm, id, true) => run?,
                Some(trouble) = trouble => return Err(Error::Stalled { run: id, trouble }),
                () = self.interrupt.cancelled() => {
                    remark("Cancelling. Another signal leaves at once.");
                    self.cancel_open().await?;
                    break;
                }
            };
            self.open.pop_front();
            if run.state == state::COMPLETED {
                self.summarize(&run)?;
            }
            self.ended.push(run);
        }
        Ok(verdict(&self.ended))
    }

    async fn cancel_open(&mut self) -> Result<()> {
        for run_id in std::mem::take(&mut self.open) {
            let run = self.farm.client().cancel_run(RunRequest { run_id }).await;
            let run = run.inspect_err(|_| {
                remark(format!(
                    "Run {run_id} may still be running. Try: evalfarm cancel {run_id}"
                ))
            })?;
            if run.get_ref().state == state::COMPLETED {
                self.summarize(run.get_ref())?;
            }
            self.ended.push(run.into_inner());
        }
        Ok(())
    }

    fn summarize(&self, run: &Run) -> Result<()> {
        let shown = if self.format == Format::Text {
            show::out(format!("\n{}", show::run::summary(run)))
        } else {
            Ok(())
        };
        // A reader that has gone must not cost the other runs, the exports or the verdict.
        shown.or_else(|error| {
            if error.is_broken_pipe() {
                Ok(())
            } else {
                Err(error)
            }
        })
    }

    pub async fn end(mut self, followed: Result<Verdict>, is_batch: bool) -> Result<u8> {
        if let Some(engine) = self.engine.take() {
            engine.stop().await;
        }
        followed?;
        // A run that was cut short is shown last, when the jobs that it had in flight have been recorded.
        for place in 0..self.ended.len() {
            let Run { id, state, .. } = &self.ended[place];
            if state != state::COMPLETED {
                if let Some(local) = &self.farm.local {
                    local.coordinator.settle(*id).await?;
                }
                self.ended[place] = self
                    .farm
                    .client()
                    .get_run(RunRequest { run_id: *id })
                    .await?
                    .into_inner();
                self.summarize(&self.ended[place])?;
            }
        }
        if let Some(local) = &self.farm.local {
            local
                .coordinator
                .announce_ends()
                .await?
                .inspect(|failure| remark(format!("warning: {failure}")));
        }
        self.exports.write(self.farm, &self.ended).await?;
        export::step_summary(&self.ended);
        match self.format {
            Format::Text if self.ended.len() > 1 => {
                show::out(format!("\n{}", show::text(&show::run::list(&self.ended))))?
            }
            Format::Markdown => show::out(show::run::markdown(&self.ended))?,
            format => show::runs(format, &self.ended, is_batch, |_| String::new())?,
        }
        // A signal between two files of a batch leaves no cancelled run, yet the batch is not whole.
        let least = if self.is_interrupted() {
            Verdict::Incomplete
        } else {
            Verdict::Passed
        };
        Ok(if self.ended.iter().any(Run::is_faulty) {
            BAD_USAGE
        } else {
            verdict(&self.ended).max(least).exit_code()
        })
    }
}

/// Follows a run that something else started. A signal leaves it running.
pub async fn watch(run_id: u64, exports: &Exports, farm: &Farm, format: Format) -> Result<u8> {
    exports.prepare()?;
    let runs = [follow(farm, run_id, false).await?];
    exports.write(farm, &runs).await?;
    export::step_summary(&runs);
    show::run::print(format, &runs[0])?;
    Ok(if runs[0].is_faulty() {
        BAD_USAGE
    } else {
        verdict(&runs).exit_code()
    })
}

pub async fn detach(farm: &Farm, runs: Vec<Run>, is_batch: bool, format: Format) -> Result<u8> {
    for run in runs.iter().filter(|run| run.is_running()) {
        if let Some(local) = &farm.local
            && local.coordinator.let_go(run.id).await?
        {
            resume_in_background(farm, run.id).await?;
        }
        remark(format!("Follow it with: evalfarm watch {}", run.id));
    }
    show::runs(format, &runs, is_batch, |run| format!("{}\n", run.id))?;
    Ok(0)
}

/// Returns once the new process has the run, so that `watch` and `cancel` find it running.
async fn resume_in_background(farm: &Farm, run_id: u64) -> Result<()> {
    let global = &farm.global;
    let mut command = std::process::Command::new(std::env::current_exe().map_err(Error::Runtime)?);
    command
        .args(["resume", &run_id.to_string()])
        .env("EVALFARM_URL", "")
        .process_group(0);
    // Flags would not reach the new process.
    command.envs(
        global
            .settings
            .iter()
            .map(|file| ("EVALFARM_SETTINGS", file)),
    );
    command.envs(
        global
            .webhook
            .iter()
            .map(|url| ("EVALFARM_WEBHOOK_URL", url)),
    );
    let mut child = command
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .map_err(Error::Runtime)?;
    loop {
        let has_exited = child.try_wait().map_err(Error::Runtime)?.is_some();
        match farm.run(run_id).await?.state.as_str() {
            state::RUNNING | state::COMPLETED | state::PAUSED => return Ok(()),
            _ if has_exited => {
                return Err(Error::Usage(format!(
                    "the run did not start. See why with: evalfarm resume {run_id}"
                )));
            }
            _ => tokio::time::sleep(Duration::from_millis(10)).await,
        }
    }
}
