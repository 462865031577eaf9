//! `summary`, `compare`, `baseline`, `trends` and `check`.

use std::io::Read;
use std::path::{Path, PathBuf};

use evalfarm_proto::{
    AcceptBaselineRequest, CheckTextRequest, ClearBaselineRequest, CompareRequest,
    ListBaselinesRequest, RunRequest, TrendsRequest,
};
use evalfarm_report::{comparison, history, summary};
use evalfarm_stats::tally::Verdict;
use serde_json::json;

use super::results::or_newest;
use crate::args::Format;
use crate::farm::Farm;
use crate::{Error, Result};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show all that is known of a run: rates, flaky cases, tools, sequences and extracted values
    Summary {
        /// [default: the newest]
        run: Option<u64>,
    },
    /// Compare runs with the first of them, or the agents of one run
    Compare {
        #[arg(required = true)]
        runs: Vec<u64>,
        /// Only these. Within one run, the others are compared with the first
        #[arg(long, value_name = "ID,…", value_delimiter = ',')]
        agents: Vec<String>,
        /// An agent of the first run and the one that replaces it, where several were replaced
        #[arg(long = "pair", value_name = "OLD=NEW")]
        agent_pairs: Vec<String>,
    },
    /// Choose the run that a tag or branch means to `run --baseline`
    #[command(subcommand)]
    Baseline(Baseline),
    /// Show pass rates, cost and time over runs or days
    Trends(Trends),
    /// Apply checks to any text. Exits with 1 if one fails
    Check(Check),
}

#[derive(clap::Subcommand)]
pub enum Baseline {
    /// Make a tag or branch mean this run, until a later run passes a gate on that name
    Accept(Choice),
    /// Let the tag or branch mean its newest good run again
    Clear(Choice),
    /// List the accepted runs
    List,
}

#[derive(clap::Args)]
pub struct Choice {
    run: u64,
    /// [default: the run's branch]
    #[arg(long = "as", value_name = "TAG_OR_BRANCH")]
    reference: Option<String>,
}

#[derive(clap::Args)]
pub struct Trends {
    /// One table for each [default: config]
    #[arg(long, value_parser = ["suite", "config", "agent", "case", "tool", "tag"])]
    by: Option<String>,
    /// One row for each day, and not for each run
    #[arg(long)]
    daily: bool,
    /// How far back
    #[arg(long, value_name = "N", default_value_t = 365, value_parser = clap::value_parser!(u32).range(1..))]
    days: u32,
    /// Only this suite, and those below it
    #[arg(long)]
    suite: Option<String>,
    /// Only the eval of this name
    #[arg(long, value_name = "NAME")]
    config: Option<String>,
    #[arg(long, value_name = "ID")]
    agent: Option<String>,
    #[arg(long)]
    tag: Option<String>,
    #[arg(long)]
    branch: Option<String>,
    /// One case's history
    #[arg(long, value_name = "ID")]
    case: Option<String>,
    /// One tool's history
    #[arg(long, value_name = "NAME")]
    tool: Option<String>,
}

#[derive(clap::Args)]
pub struct Check {
    /// [default: standard input]
    text: Option<String>,
    /// A file with `response_assertions`, as under a scenario's `eval`
    #[arg(
        short,
        long,
        value_name = "FILE",
        required_unless_present = "assertions",
        conflicts_with = "assertions"
    )]
    checks: Option<PathBuf>,
    /// Such as contains=Paris, regex=^\d+$ or is_json. It can be given several times
    #[arg(short, long = "assert", value_name = "TYPE[=VALUE]")]
    assertions: Vec<String>,
}

impl Check {
    fn request(self) -> Result<CheckTextRequest> {
        let assertion = |given: &String| match given.split_once('=') {
            Some((kind, path)) if kind.starts_with("jsonpath") => {
                json!({ "type": kind, "path": path })
            }
            Some((kind, value)) => json!({ "type": kind, "value": value }),
            None => json!({ "type": given }),
        };
        let checks_yaml = match &self.checks {
            Some(file) => std::fs::read_to_string(file)
                .map_err(|error| Error::Usage(format!("cannot read {}: {error}", file.display())))?,
            None => json!({ "response_assertions": Vec::from_iter(self.assertions.iter().map(assertion)) }).to_string(),
        };
        let piped = || {
            let mut bytes = Vec::new();
            std::io::stdin()
                .read_to_end(&mut bytes)
                .map_err(Error::at(Path::new("standard input")))?;
            // The newline that ends a command's output is no part of what it said.
            Ok::<_, Error>(
                String::from_utf8_lossy(bytes.strip_suffix(b"\n").unwrap_or(&bytes)).into_owned(),
            )
        };
        Ok(CheckTextRequest {
            text: self.text.map_or_else(piped, Ok)?,
            checks_yaml,
        })
    }
}

pub async fn analyze(command: Command, farm: &Farm, format: Format) -> Result<u8> {
    let mut client = farm.client();
    match command {
        Command::Summary { run } => {
            let request = RunRequest {
                run_id: or_newest(run, farm).await?,
            };
            format.page(
                client.get_run_summary(request).await?.get_ref(),
                summary::details,
            )?;
        }
        Command::Compare {
            runs,
            agents,
            agent_pairs,
        } => {
            format.page(
                client
                    .compare_runs(CompareRequest {
                        run_ids: runs,
                        agents,
                        agent_pairs,
                    })
                    .await?
                    .get_ref(),
                comparison::compared,
            )?;
        }
        Command::Baseline(command) => {
            let accepted = match command {
                Baseline::Accept(Choice { run, reference }) => {
                    client
                        .accept_baseline(AcceptBaselineRequest {
                            run_id: run,
                            reference: reference.unwrap_or_default(),
                        })
                        .await
                }
                Baseline::Clear(Choice { run, reference }) => {
                    client
                        .clear_baseline(ClearBaselineRequest {
                            run_id: run,
                            reference: reference.unwrap_or_default(),
                        })
                        .await
                }
                Baseline::List => client.list_baselines(ListBaselinesRequest {}).await,
            };
            format.page(accepted?.get_ref(), comparison::baselines)?;
        }
        Command::Trends(Trends {
            by,
            daily,
            days,
            suite,
            config,
            agent,
            tag,
            branch,
            case,
            tool,
        }) => {
            let [by, suite, config, agent, tag, branch, case_id, tool] =
                [by, suite, config, agent, tag, branch, case, tool].map(Option::unwrap_or_default);
            let request = TrendsRequest {
                by,
                daily,
                days,
                suite,
                config,
                agent,
                tag,
                branch,
                case_id,
                tool,
            };
            format.page(client.get_trends(request).await?.get_ref(), history::trends)?;
        }
        Command::Check(args) => {
            let checked = client.check_text(args.request()?).await?.into_inner();
            format.page(&checked, history::checked)?;
            return Ok(if checked.passed {
                Verdict::Passed
            } else {
                Verdict::Failed
            }
            .exit_code());
        }
    }
    Ok(0)
}
