//! The `evalfarm` binary.

mod args;
mod commands;
mod engine;
mod env_file;
mod error;
mod export;
mod farm;
mod follow;
mod home;
mod owner_token;
mod remote;
mod show;
mod signals;
mod upload;

use std::io::Write;
use std::process::ExitCode;

use clap::Parser;
use clap::error::ErrorKind;
use console::style;
use evalfarm_model::text::printable;

use crate::args::Cli;
use crate::error::{Error, Result};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let code = run().unwrap_or_else(|error| {
        if !error.is_broken_pipe() {
            let label = style("error:").for_stderr().red().bold();
            writeln!(
                std::io::stderr(),
                "{label} {}",
                printable(&error.to_string())
            )
            .ok();
        }
        error.exit_code()
    });
    ExitCode::from(code)
}

fn run() -> Result<u8> {
    // Help needs no variable, and would print the values of some.
    if let Err(text) = Cli::try_parse()
        && matches!(
            text.kind(),
            ErrorKind::DisplayHelp | ErrorKind::DisplayVersion
        )
    {
        text.exit();
    }
    env_file::load()?;
    let cli = Cli::parse();
    // Each job in flight holds sockets, and the usual limit of 1,024 is far below what the system allows.
    rlimit::increase_nofile_limit(u64::MAX).ok();
    let runtime = tokio::runtime::Runtime::new().map_err(Error::Runtime)?;
    let code = runtime.block_on(commands::dispatch(cli));
    runtime.shutdown_timeout(std::time::Duration::from_millis(500));
    code
}
