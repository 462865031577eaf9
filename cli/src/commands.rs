//! The commands. Each gives the process's exit code.

pub mod analyze;
pub mod assist;
pub mod demo;
mod foreground;
mod gate;
mod init;
mod interactive;
pub mod login;
mod manage;
pub mod mcp;
mod operate;
pub mod report;
pub mod results;
pub mod run;
pub mod saved;
mod search;
pub mod serve;
pub mod token;
pub mod tools;
pub mod trace;
pub mod validate;
pub mod worker;

use clap::CommandFactory;

use crate::args::{Cli, Command, Global};
use crate::farm::Farm;
use crate::{Result, show};

pub async fn dispatch(Cli { command, global }: Cli) -> Result<u8> {
    let (global, format) = (&global, global.format);
    match command {
        Command::Demo => return demo::demo(format).await,
        Command::Validate(args) => return validate::validate(args, global).await,
        Command::Login(args) => {
            with_farm(global, async |farm| login::login(args, farm, format).await).await?
        }
        Command::Logout(which) => {
            with_farm(global, async |farm| {
                login::logout(which, farm, format).await
            })
            .await?
        }
        Command::Tools { which, review } if review.model.is_some() => {
            with_farm(global, async |farm| {
                assist::review(which, review, farm, format).await
            })
            .await?
        }
        Command::Reviews { words, limit } => {
            with_farm(global, async |farm| {
                assist::reviews(words, limit, farm, format).await
            })
            .await?
        }
        Command::Suggest(command) => {
            with_farm(global, async |farm| {
                assist::suggest(command, farm, format).await
            })
            .await?
        }
        Command::Ask(args) => {
            with_farm(global, async |farm| assist::ask(args, farm, format).await).await?
        }
        Command::Prompts(command) => {
            with_farm(global, async |farm| {
                saved::prompts(command, farm, format).await
            })
            .await?
        }
        Command::Datasets(command) => {
            with_farm(global, async |farm| {
                saved::datasets(command, farm, format).await
            })
            .await?
        }
        Command::Mcp(args) => mcp::serve(args, global).await?,
        Command::Tools { which, .. } => {
            with_farm(global, async |farm| tools::tools(which, farm, format).await).await?
        }
        Command::Run(args) => {
            return with_farm(global, async |farm| run::run(*args, farm, format).await).await;
        }
        Command::Resume(args) => {
            return with_farm(global, async |farm| {
                run::again(args, false, farm, format).await
            })
            .await;
        }
        Command::Retry(args) => {
            return with_farm(global, async |farm| {
                run::again(args, true, farm, format).await
            })
            .await;
        }
        Command::Watch { run, exports } => {
            return with_farm(global, async |farm| {
                foreground::watch(run, &exports, farm, format).await
            })
            .await;
        }
        Command::Regrade(args) => {
            return with_farm(global, async |farm| {
                run::run((*args).into(), farm, format).await
            })
            .await;
        }
        Command::Analyze(command) => {
            return with_farm(global, async |farm| {
                analyze::analyze(command, farm, format).await
            })
            .await;
        }
        Command::Report(args) => {
            with_farm(global, async |farm| report::report(args, farm).await).await?
        }
        Command::Export(args) => {
            with_farm(global, async |farm| report::export(args, farm).await).await?
        }
        Command::Cancel { run } => {
            with_farm(global, async |farm| manage::cancel(run, farm, format).await).await?
        }
        Command::Delete { runs } => {
            with_farm(global, async |farm| {
                manage::delete(runs, farm, format).await
            })
            .await?
        }
        Command::Prune {
            older_than,
            dry_run,
        } => {
            with_farm(global, async |farm| {
                manage::prune(older_than, dry_run, farm, format).await
            })
            .await?;
        }
        Command::Status => {
            with_farm(global, async |farm| manage::status(farm, format).await).await?
        }
        Command::Results(command) => {
            with_farm(global, async |farm| {
                results::results(command, farm, format).await
            })
            .await?
        }
        Command::Trace(args) => {
            with_farm(global, async |farm| trace::trace(args, farm, format).await).await?
        }
        Command::Init { folder } => init::init(&folder, format)?,
        Command::Serve(args) => serve::serve(*args, global).await?,
        Command::Worker(args) => worker::work(*args).await?,
        Command::Token(args) => token::token(args, global).await?,
        Command::Sim(args) => demo::sim(args).await?,
        Command::Schema => show::json(&evalfarm_evalfile::load::json_schema())?,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "evalfarm", &mut script);
            show::out(String::from_utf8_lossy(&script))?;
        }
    }
    Ok(0)
}

async fn with_farm<T>(global: &Global, command: impl AsyncFnOnce(&Farm) -> Result<T>) -> Result<T> {
    let farm = Farm::connect(global).await?;
    let outcome = command(&farm).await;
    farm.close().await;
    outcome
}
