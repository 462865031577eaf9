//! `run`, `resume` and `retry`.

mod evals;

use std::path::PathBuf;
use std::time::Duration;

use evalfarm_evalfile::load::Options;
use evalfarm_proto::{ResumeRunRequest, Run, RunOptions};
use evalfarm_report::figures::{counted, full_name};
use evalfarm_workspace::git::Revision;

use self::evals::prepare;
pub use self::evals::{Eval, send};
use super::foreground::{ForegroundRuns, detach};
use super::validate::Config;
use crate::args::{self, Exports, Format};
use crate::farm::Farm;
use crate::show::{self, remark};
use crate::{Error, Result};

#[derive(clap::Args, Default)]
pub struct Args {
    #[command(flatten)]
    pub config: Config,
    /// Run only these scenarios
    #[arg(short, long = "scenario", value_name = "ID", value_delimiter = ',')]
    pub scenarios: Vec<String>,
    /// How often to run each case with each agent
    #[arg(short = 'n', long = "runs", visible_alias = "repeats", value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    repeats: Option<u32>,
    /// Agents from the file or the library, or as provider:model
    #[arg(long, value_name = "ID,…", value_delimiter = ',')]
    agents: Vec<String>,
    /// Every agent of the file and the library
    #[arg(long, conflicts_with = "agents")]
    agents_all: bool,
    /// Other servers for one scenario
    #[arg(long = "server-override", value_name = "SCENARIO=SERVER,…")]
    server_overrides: Vec<String>,
    /// Other servers for all scenarios
    #[arg(long, value_name = "SERVER,…", value_delimiter = ',')]
    server_override_all: Vec<String>,
    /// Another address for a server, such as that of this commit's build
    #[arg(long = "server-url", value_name = "ID=URL")]
    server_urls: Vec<String>,
    /// Pass when each agent reaches this rate, such as 0.9 or 90% [default: every job must pass]
    #[arg(long, value_name = "RATE", value_parser = rate)]
    min_pass_rate: Option<f64>,
    /// More attempts for a job whose error may pass [default: 1]
    #[arg(long, value_name = "N")]
    retries: Option<u32>,
    /// A label to find the run by
    #[arg(long = "tag", value_name = "TAG")]
    tags: Vec<String>,
    /// A note to keep with the run
    #[arg(long, value_name = "TEXT")]
    run_note: Option<String>,
    /// The git branch to keep with the run [default: from git, or from the CI system's variables]
    #[arg(long, value_name = "NAME")]
    branch: Option<String>,
    /// The git commit to keep with the run [default: likewise]
    #[arg(long, value_name = "SHA")]
    commit: Option<String>,
    /// It tests a change that is not merged, so it never becomes a baseline [default: from the CI system's variables]
    #[arg(long)]
    pull_request: bool,
    /// The workers that are to run it, on a farm
    #[arg(long, value_name = "NAME")]
    pool: Option<String>,
    /// [default: high up to 500 jobs, else normal]
    #[arg(long, value_parser = ["high", "normal", "low"])]
    priority: Option<String>,
    /// Cancel the older runs that have this key, such as a pull request's number
    #[arg(long, value_name = "KEY")]
    supersede: Option<String>,
    /// How long to wait for a server, a provider or a worker to come back before pausing [default: 30m]
    #[arg(long, value_name = "TIME", value_parser = args::duration)]
    patience: Option<Duration>,
    /// Submitting again with this key gives the same run
    #[arg(long, value_name = "KEY")]
    idempotency_key: Option<String>,
    /// In a folder, stop after the first file that does not pass
    #[arg(long, conflicts_with = "detach")]
    bail: bool,
    /// Choose the eval file and its scenarios from lists
    #[arg(long)]
    interactive: bool,
    /// Check the file, count its jobs, and estimate their cost and time from earlier runs
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    controls: RunControls,
    #[command(flatten)]
    gate: super::gate::Args,
    #[arg(skip)]
    regrade_run: Option<u64>,
}

#[derive(clap::Args)]
pub struct Regrade {
    run: u64,
    /// The eval file with the new checks
    #[arg(short, long, value_name = "FILE")]
    config: PathBuf,
    /// [default: the nearest above the eval file]
    #[arg(long, value_name = "DIR")]
    libraries_dir: Option<PathBuf>,
    /// Pass when each agent reaches this rate [default: every job must pass]
    #[arg(long, value_name = "RATE", value_parser = rate)]
    min_pass_rate: Option<f64>,
    #[command(flatten)]
    controls: RunControls,
}

impl From<Regrade> for Args {
    fn from(
        Regrade {
            run,
            config,
            libraries_dir,
            min_pass_rate,
            controls,
        }: Regrade,
    ) -> Self {
        let config = Config {
            config: Some(config),
            path: None,
            libraries_dir,
        };
        Self {
            config,
            min_pass_rate,
            controls,
            regrade_run: Some(run),
            ..Self::default()
        }
    }
}

#[derive(clap::Args)]
pub struct Again {
    run: u64,
    #[command(flatten)]
    controls: RunControls,
}

#[derive(clap::Args, Default)]
struct RunControls {
    /// The most jobs in flight [default: as many as the quota and the servers take]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    concurrency: Option<u32>,
    /// Pause the run when it has cost this many US dollars in all
    #[arg(long, value_name = "USD")]
    budget_usd: Option<f64>,
    /// Pause the run when it has used this many tokens in all
    #[arg(long, value_name = "N")]
    budget_tokens: Option<u64>,
    /// Cancel the run if it has not ended after this long, such as 20m
    #[arg(long, value_name = "TIME", value_parser = args::duration)]
    deadline: Option<Duration>,
    /// Print the run's id and leave it running
    #[arg(long, conflicts_with_all = ["runs_dir", "junit"])]
    detach: bool,
    #[command(flatten)]
    exports: Exports,
}

fn seconds(time: Duration) -> u64 {
    time.as_secs_f64().ceil() as u64
}

pub fn rate(text: &str) -> std::result::Result<f64, String> {
    // An exponent, unlike a division, gives 57% as exactly the number that 0.57 gives.
    let rate = text.strip_suffix('%').map_or_else(
        || text.parse(),
        |percent| format!("{}e-2", percent.trim()).parse(),
    );
    rate.ok()
        .filter(|rate| (0.0..=1.0).contains(rate))
        .ok_or_else(|| "write a rate such as 0.9 or 90%".to_owned())
}

impl Args {
    pub fn agent_choice(&self) -> Options {
        Options {
            agents: self.agents.clone(),
            agents_all: self.agents_all,
            ..Options::default()
        }
    }

    fn options(&self, configs: &[PathBuf]) -> Result<RunOptions> {
        let revision = Revision::of(&configs[0]);
        let trimmed = |names: &[String]| {
            names
                .iter()
                .map(|name| name.trim().to_owned())
                .filter(|name| !name.is_empty())
                .collect()
        };
        Ok(RunOptions {
            scenarios: trimmed(&self.scenarios),
            repeats: self.repeats,
            agents: trimmed(&self.agents),
            agents_all: self.agents_all,
            server_overrides: self.server_overrides.clone(),
            server_override_all: trimmed(&self.server_override_all),
            server_urls: self.server_urls.clone(),
            tags: trimmed(&self.tags),
            note: self.run_note.clone().unwrap_or_default(),
            min_pass_rate: self.min_pass_rate,
            concurrency: self.controls.concurrency,
            pool: self.pool.clone().unwrap_or_default(),
            libraries_dir: self
                .config
                .libraries_dir()?
                .map(|folder| folder.to_string_lossy().into_owned())
                .unwrap_or_default(),
            dry_run: self.dry_run,
            connect: false,
            git_commit: self.commit.clone().unwrap_or(revision.commit),
            git_branch: self.branch.clone().unwrap_or(revision.branch),
            pull_request: self.pull_request || revision.is_pull_request,
            retries: self.retries,
            gate: self.gate.options(),
            regrade_run: self.regrade_run,
            priority: self.priority.clone().unwrap_or_default(),
            supersede: self.supersede.clone().unwrap_or_default(),
            patience_seconds: self.patience.map(seconds),
            deadline_seconds: self.controls.deadline.map(seconds),
            budget_usd: self.controls.budget_usd,
            budget_tokens: self.controls.budget_tokens,
        })
    }
}

async fn submit(farm: &Farm, eval: Eval) -> Result<Run> {
    let run = send(farm, eval).await?;
    run.notices
        .iter()
        .for_each(|notice| remark(format!("notice: {notice}")));
    if run.id != 0 {
        remark(format!(
            "Run {}, {}: {}",
            run.id,
            full_name(&run),
            show::run::size(&run)
        ));
    }
    Ok(run)
}

pub async fn run(mut args: Args, farm: &Farm, format: Format) -> Result<u8> {
    if args.interactive {
        super::interactive::choose(&mut args, &farm.global)?;
    }
    let (configs, is_batch) = args.config.files()?;
    if is_batch && args.regrade_run.is_some() {
        return Err(Error::Usage(
            "a regrade takes one eval file, and not a folder".to_owned(),
        ));
    }
    let mut evals = prepare(&args, configs, is_batch, farm)?.into_iter();

    let RunControls {
        concurrency,
        detach: detaches,
        exports,
        ..
    } = &args.controls;
    if args.dry_run || *detaches {
        let mut runs = Vec::new();
        for eval in evals {
            runs.push(submit(farm, eval).await?);
        }
        if !args.dry_run {
            return detach(farm, runs, is_batch, format).await;
        }
        show::runs(format, &runs, is_batch, show::run::summary)?;
        return Ok(0);
    }

    let mut foreground = ForegroundRuns::begin(farm, exports, *concurrency, format).await?;
    let followed = async {
        while let Some(eval) = evals.next().filter(|_| !foreground.is_interrupted()) {
            foreground.submit(submit(farm, eval)).await?;
            if args.bail && foreground.follow().await?.exit_code() != 0 {
                if let left @ 1.. = evals.len() as u64 {
                    remark(format!("--bail: {} not run", counted(left, "eval file")));
                }
                break;
            }
        }
        foreground.follow().await
    };
    let followed = followed.await;
    foreground.end(followed, is_batch).await
}

pub async fn again(
    Again {
        run: run_id,
        controls,
    }: Again,
    retry_errored: bool,
    farm: &Farm,
    format: Format,
) -> Result<u8> {
    let RunControls {
        concurrency,
        budget_usd,
        budget_tokens,
        deadline,
        ..
    } = controls;
    let request = ResumeRunRequest {
        run_id,
        retry_errored,
        concurrency,
        budget_usd,
        budget_tokens,
        deadline_seconds: deadline.map(seconds),
    };
    controls.exports.prepare()?;
    let run = farm
        .client()
        .resume_run(request)
        .await
        .map_err(Error::from)?
        .into_inner();
    remark(format!(
        "Run {run_id}, {}: {} left",
        full_name(&run),
        counted(run.counts().open, "job")
    ));
    if controls.detach {
        return detach(farm, vec![run], false, format).await;
    }
    let mut foreground =
        ForegroundRuns::begin(farm, &controls.exports, run.concurrency, format).await?;
    foreground.add(run);
    let followed = foreground.follow().await;
    foreground.end(followed, false).await
}
