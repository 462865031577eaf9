//! The command line.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};

use crate::commands::{
    analyze, assist, demo, login, mcp, report, results, run, saved, serve, token, tools, trace,
    validate, worker,
};

#[derive(Parser)]
#[command(name = "evalfarm", version, about, after_help = AFTER_HELP)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub global: Global,
}

const AFTER_HELP: &str = "Start with `evalfarm demo`, then `evalfarm init`.\n\n\
    Exit codes: 0 passed, 1 failed checks or a regression, 2 bad usage or eval file, 3 incomplete, 4 inconclusive.";

#[derive(Args, Clone)]
#[command(next_help_heading = "Global options")]
pub struct Global {
    /// A farm's coordinator. Without it, everything happens on this machine
    #[arg(long, env = "EVALFARM_URL", global = true)]
    pub url: Option<String>,
    /// A PEM file of the authority that signed the coordinator's certificate
    #[arg(long, env = "EVALFARM_CA_FILE", global = true, value_name = "FILE")]
    pub ca_file: Option<String>,
    /// Limits and prices, for `serve` and local runs [default: settings.yaml in EVALFARM_HOME, for local runs]
    #[arg(long, env = "EVALFARM_SETTINGS", global = true, value_name = "FILE")]
    pub settings: Option<String>,
    /// Where `serve` and local runs post each pause and end
    #[arg(
        long,
        env = "EVALFARM_WEBHOOK_URL",
        hide_env_values = true,
        global = true,
        value_name = "URL"
    )]
    pub webhook: Option<String>,
    /// How data is printed
    #[arg(long, value_enum, default_value_t, global = true)]
    pub format: Format,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
    Markdown,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run an example against a scripted model. Needs no key
    Demo,
    /// Write a first eval file
    Init {
        #[arg(default_value = ".")]
        folder: PathBuf,
    },
    /// Check eval files without running them
    Validate(validate::Args),
    /// List an MCP server's tools, with their weight in tokens and their flaws
    Tools {
        #[command(flatten)]
        which: tools::Which,
        #[command(flatten)]
        review: assist::Review,
    },
    /// Search the stored reviews of servers' tools
    Reviews {
        words: Vec<String>,
        #[arg(long, default_value_t = 20)]
        limit: u32,
    },
    /// Draft checks from a trace, or test cases from a server's tools
    #[command(subcommand)]
    Suggest(assist::Suggest),
    /// Have a model answer a question about runs
    Ask(assist::Ask),
    /// Keep prompts, with their versions
    #[command(subcommand)]
    Prompts(saved::Prompts),
    /// Keep datasets, with their versions
    #[command(subcommand)]
    Datasets(saved::Datasets),
    /// Be an MCP server on standard input and output, for an editor
    Mcp(mcp::Args),
    /// Sign in to an MCP server with OAuth, for all later runs
    Login(login::Args),
    /// Forget the sign-in to an MCP server
    Logout(tools::Which),
    /// Run an eval file, or all in a folder
    Run(Box<run::Args>),
    /// Follow a run to its end, and exit with its code
    Watch {
        run: u64,
        #[command(flatten)]
        exports: Exports,
    },
    /// Stop a run. It can be resumed
    Cancel { run: u64 },
    /// Run the jobs that a paused, cancelled or interrupted run has left
    Resume(run::Again),
    /// Run a run's errored jobs again, and any that it has left
    Retry(run::Again),
    /// Apply an eval file's checks to a stored run's traces, as a new run. No agent or tool is called
    Regrade(Box<run::Regrade>),
    #[command(flatten)]
    Analyze(analyze::Command),
    /// Write a run's results.json, summary.md, trace.jsonl and report.html
    Report(report::Report),
    /// Write a run's jobs as CSV, JSON Lines or JUnit XML
    Export(report::Export),
    /// List runs, show one, or search them
    #[command(subcommand)]
    Results(results::Command),
    /// Show all that happened in one job
    Trace(trace::Args),
    /// Delete runs with their traces
    Delete {
        #[arg(required = true)]
        runs: Vec<u64>,
    },
    /// Delete the runs that ended long ago
    Prune {
        /// Such as 90d, 2w or 12h
        #[arg(long, value_name = "AGE", value_parser = duration)]
        older_than: std::time::Duration,
        /// Only list them
        #[arg(long)]
        dry_run: bool,
    },
    /// Show workers, backlog, and what each run is waiting for
    Status,
    /// Serve the dashboard and the APIs, on the local history or as a farm's coordinator
    #[command(visible_alias = "app")]
    Serve(Box<serve::Args>),
    /// Be one of a farm's workers
    Worker(Box<worker::Args>),
    /// Manage the tokens for the dashboard and the APIs
    Token(token::Args),
    /// Serve the demo's scripted model and MCP server
    Sim(demo::SimArgs),
    /// Print the JSON Schema of eval files, for editors
    Schema,
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Exports")]
pub struct Exports {
    /// Write DIR/<run id>/ with results.json, summary.md, trace.jsonl and report.html
    #[arg(long, value_name = "DIR")]
    pub runs_dir: Option<PathBuf>,
    /// Write the results as JUnit XML
    #[arg(long, value_name = "FILE")]
    pub junit: Option<PathBuf>,
}

/// `m` is minutes, and a day is 24 hours.
pub fn duration(text: &str) -> Result<std::time::Duration, String> {
    let seconds = |span: jiff::Span| span.to_duration(jiff::SpanRelativeTo::days_are_24_hours());
    // An upper-case M could be meant as months.
    let parsed = text
        .parse()
        .and_then(seconds)
        .ok()
        .filter(|parsed| parsed.is_positive() && !text.contains('M'));
    parsed
        .map(|parsed| parsed.unsigned_abs())
        .ok_or_else(|| "write a length of time, such as 30s, 12h, 90d or 2w".to_owned())
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn the_command_line_is_consistent() {
        Cli::command().debug_assert();
    }

    #[test]
    fn an_age_needs_a_plain_unit() {
        assert_eq!(duration("2w").unwrap().as_secs(), 14 * 86_400);
        assert_eq!(duration("1500ms").unwrap().as_millis(), 1500);
        for unclear in ["30", "3M", "3mo", "0d", "-1d", ""] {
            assert!(duration(unclear).is_err(), "{unclear}");
        }
    }
}
