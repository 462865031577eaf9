//! The `evalfarm` binary.

mod args;
mod commands;
mod engine;
mod error;
mod export;
mod farm;
mod follow;
mod show;
mod signals;
mod upload;

use std::io::Write;
use std::process::ExitCode;

use clap::Parser;
use console::style;
use evalfarm_core::text::printable;

use crate::args::Cli;
use crate::error::{Error, Result};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let code = run().unwrap_or_else(|error| {
        if !error.is_broken_pipe() {
            let label = style("error:").for_stderr().red().bold();
            writeln!(std::io::stderr(), "{label} {}", printable(&error.to_string())).ok();
        }
        error.exit_code()
    });
    ExitCode::from(code)
}

fn run() -> Result<u8> {
    read_env_file()?;
    let cli = Cli::parse();
    // Each job in flight holds sockets, and the usual limit of 1,024 is far below what the system allows.
    rlimit::increase_nofile_limit(u64::MAX).ok();
    let runtime = tokio::runtime::Runtime::new().map_err(Error::Runtime)?;
    let code = runtime.block_on(commands::dispatch(cli));
    runtime.shutdown_timeout(std::time::Duration::from_millis(500));
    code
}

/// Variables that are already set win. A folder named `.env` is a Python environment.
fn read_env_file() -> Result<()> {
    if !std::path::Path::new(".env").is_file() {
        return Ok(());
    }
    dotenvy::from_path(".env").map_err(|error| match error {
        // The library's message would quote the line, secret and all.
        dotenvy::Error::LineParse(..) => {
            Error::Usage(".env has a line that is not NAME=value. Quote values that hold spaces".into())
        }
        other => Error::Usage(format!("cannot read .env: {other}")),
    })
}
