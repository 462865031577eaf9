//! The options that hold a run against a baseline.

use evalfarm_proto::GateOptions;

use super::run::rate;

#[derive(clap::Args, Default)]
#[group(id = "gate")]
#[command(next_help_heading = "Gate")]
pub struct Args {
    /// Fail only if the run is worse than this one: a run's id, a tag or a git branch
    #[arg(long, value_name = "REF")]
    baseline: Option<String>,
    /// Pass only with proof that no agent dropped by more than this, such as 0.02 or 2%
    #[arg(long, value_name = "RATE", value_parser = rate, requires = "baseline")]
    margin: Option<f64>,
    /// End the run as soon as it has clearly regressed
    #[arg(long, requires = "baseline")]
    stop_early: bool,
    /// The most jobs to spend on fresh trials of suspect cases [default: as many as the run has, and at least 200]
    #[arg(long, value_name = "N", requires = "baseline")]
    confirm_jobs: Option<u64>,
    /// Where a server of the baseline still runs, so that suspects are tried there too
    #[arg(
        long = "baseline-server-url",
        value_name = "ID=URL",
        requires = "baseline"
    )]
    baseline_server_urls: Vec<String>,
    /// An agent of the baseline and the one that replaces it, where several were replaced
    #[arg(long = "pair", value_name = "OLD=NEW", requires = "baseline")]
    agent_pairs: Vec<String>,
}

impl Args {
    pub fn options(&self) -> Option<GateOptions> {
        Some(GateOptions {
            baseline: self.baseline.clone()?,
            margin: self.margin,
            stop_early: self.stop_early,
            confirmation_jobs: self.confirm_jobs,
            baseline_server_urls: self.baseline_server_urls.clone(),
            agent_pairs: self.agent_pairs.clone(),
            ..GateOptions::default()
        })
    }
}
