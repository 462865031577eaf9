//! Following a run to its end: a bar on a terminal, and plain lines in a log.

use std::io::IsTerminal;
use std::time::{Duration, Instant};

use evalfarm_model::text::excerpt;
use evalfarm_proto::{Counts, Preflight, Run, RunRequest};
use evalfarm_report::figures::{count, duration, outcomes};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::Result;
use crate::error::is_passing;
use crate::farm::Farm;
use crate::show::remark;

const LINE_EVERY: Duration = Duration::from_secs(10);
const RECONNECT_EVERY: Duration = Duration::from_millis(500);
const RECONNECT_FOR: Duration = Duration::from_secs(30 * 60);

/// `is_known` says that the farm has already answered, so that its silence is an outage and not a wrong address.
pub async fn follow(farm: &Farm, run_id: u64, mut is_known: bool) -> Result<Run> {
    let mut progress = Progress::new(run_id);
    let mut heard_at = Instant::now();
    loop {
        let watching = async {
            let mut updates = farm
                .client()
                .watch_run(RunRequest { run_id })
                .await?
                .into_inner();
            while let Some(run) = updates.message().await? {
                progress.checked(run.preflight.as_ref());
                if !run.is_running() {
                    return Ok(run);
                }
                is_known = true;
                progress.counted(run.counts());
                progress.waiting_for(&run.waiting_for);
            }
            Err(tonic::Status::unavailable("the farm ended the stream"))
        };
        match watching.await {
            Ok(run) => return Ok(run),
            Err(status) if is_known && is_passing(status.code()) => {
                if progress.waiting_for("the farm, which does not answer. The run goes on there") {
                    heard_at = Instant::now();
                } else if heard_at.elapsed() > RECONNECT_FOR {
                    return Err(status.into());
                }
                tokio::time::sleep(RECONNECT_EVERY).await;
            }
            Err(status) => return Err(status.into()),
        }
    }
}

struct Progress {
    run_id: u64,
    bar: Option<ProgressBar>,
    /// When it was first seen, and how many jobs were finished then.
    first: Option<(Instant, u64)>,
    last_line: Instant,
    waiting_for: String,
    is_checked: bool,
}

impl Progress {
    fn new(run_id: u64) -> Self {
        let bar = std::io::stderr().is_terminal().then(|| {
            let style = ProgressStyle::with_template("{spinner} {bar:24.cyan} {wide_msg}")
                .expect("the template is valid");
            let bar = ProgressBar::new(1)
                .with_style(style.progress_chars("━╸─"))
                .with_finish(ProgressFinish::AndClear);
            bar.enable_steady_tick(Duration::from_millis(120));
            bar
        });
        Self {
            run_id,
            bar,
            first: None,
            last_line: Instant::now(),
            waiting_for: String::new(),
            is_checked: false,
        }
    }

    fn say(&self, line: String) {
        self.bar
            .as_ref()
            .map_or_else(|| remark(&line), |bar| bar.suspend(|| remark(&line)));
    }

    fn checked(&mut self, preflight: Option<&Preflight>) {
        if let Some(preflight) = preflight.filter(|_| !self.is_checked) {
            self.is_checked = true;
            preflight
                .notices
                .iter()
                .for_each(|notice| self.say(format!("notice: {notice}")));
        }
    }

    fn counted(&mut self, jobs: Counts) {
        let (since, finished_then) = *self.first.get_or_insert((Instant::now(), jobs.finished()));
        let mut line = format!("{}/{}", count(jobs.finished()), count(jobs.planned));
        if let finished @ 1.. = jobs.finished().saturating_sub(finished_then) {
            let left = since.elapsed().mul_f64(jobs.open as f64 / finished as f64);
            line += &format!(", about {} left", duration(left.as_millis() as u64));
        }
        line += &format!(": {}", outcomes(Counts { open: 0, ..jobs }));
        if let Some(bar) = &self.bar {
            bar.set_length(jobs.planned);
            bar.set_position(jobs.finished());
            bar.set_message(line);
        } else if self.last_line.elapsed() >= LINE_EVERY {
            self.last_line = Instant::now();
            remark(format!("Run {}: {line}", self.run_id));
        }
    }

    /// True when the reason is new.
    fn waiting_for(&mut self, reason: &str) -> bool {
        let is_new = self.waiting_for != reason;
        if is_new && !reason.is_empty() {
            self.say(format!(
                "Run {} is waiting for {}",
                self.run_id,
                excerpt(reason, 1000)
            ));
        }
        reason.clone_into(&mut self.waiting_for);
        is_new
    }
}
