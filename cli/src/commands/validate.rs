//! `validate`, and the loading that `run` does before it submits anything.

use std::path::{Path, PathBuf};

use evalfarm_evalfile::files::{eval_files_in, normalize};
use evalfarm_evalfile::load::{Discard, Loaded, Options, Problems, load};
use evalfarm_model::text::printable;
use evalfarm_proto::client::with_saved;
use evalfarm_proto::{Preflight, RunOptions};
use evalfarm_report::figures::counted;
use serde_json::json;

use super::run::{Eval, send};
use crate::args::{Format, Global};
use crate::error::{BAD_USAGE, INCOMPLETE};
use crate::farm::Farm;
use crate::upload::Noting;
use crate::{Error, Result, show};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    pub config: Config,
    /// Also reach each MCP server, and check the files against its tools
    #[arg(long)]
    connect: bool,
}

#[derive(clap::Args, Default)]
pub struct Config {
    /// An eval file, or a folder of them
    #[arg(short, long, value_name = "FILE_OR_DIR")]
    pub config: Option<PathBuf>,
    /// The same as --config
    #[arg(conflicts_with = "config", value_name = "FILE_OR_DIR")]
    pub path: Option<PathBuf>,
    /// The folder of agents.yaml, servers.yaml and test-cases/ [default: the nearest above the eval file]
    #[arg(long, value_name = "DIR")]
    pub libraries_dir: Option<PathBuf>,
}

pub fn absolute(path: &Path) -> Result<PathBuf> {
    std::path::absolute(path)
        .map(|path| normalize(&path))
        .map_err(|error| Error::Usage(format!("{}: {error}", path.display())))
}

/// The path from the current folder, where that is shorter.
pub fn shortened(path: &Path) -> &Path {
    std::env::current_dir()
        .ok()
        .and_then(|here| path.strip_prefix(here).ok())
        .unwrap_or(path)
}

impl Config {
    pub fn given(&self) -> Option<&Path> {
        self.config.as_deref().or(self.path.as_deref())
    }

    /// The eval files, and whether they are a folder's.
    pub fn files(&self) -> Result<(Vec<PathBuf>, bool)> {
        let missing = || {
            Error::Usage(
                "name an eval file or a folder with -c. `evalfarm init` writes a first one"
                    .to_owned(),
            )
        };
        let path = absolute(self.given().ok_or_else(missing)?)?;
        if path.is_dir() {
            Ok((files_in(&path)?, true))
        } else {
            Ok((vec![path], false))
        }
    }

    pub fn libraries_dir(&self) -> Result<Option<PathBuf>> {
        self.libraries_dir.as_deref().map(absolute).transpose()
    }
}

pub fn files_in(folder: &Path) -> Result<Vec<PathBuf>> {
    match eval_files_in(folder)
        .map_err(|error| Error::Usage(format!("cannot read {}: {error}", folder.display())))?
    {
        none if none.is_empty() => Err(Error::Usage(format!(
            "{} holds no eval file (*.yaml, *.yml)",
            folder.display()
        ))),
        files => Ok(files),
    }
}

pub struct Checked {
    pub loaded: Loaded,
    /// The files that loading read.
    pub read: Vec<PathBuf>,
}

/// Loads every file, and gives the problems of all.
pub fn check(
    configs: &[PathBuf],
    options: &Options,
    global: &Global,
) -> std::result::Result<Vec<Checked>, Problems> {
    let (mut checked, mut problems) = (Vec::new(), Vec::new());
    for config in configs {
        let files = Noting::default();
        let loaded = load(
            &with_saved(&files, async || Farm::client_for(global).await),
            config,
            options,
            &mut Discard,
        );
        match loaded {
            Ok(loaded) => checked.push(Checked {
                loaded,
                read: files.into_paths(),
            }),
            Err(found) => problems.extend(found.0),
        }
    }
    // A library's problem is found once for each file that uses it.
    let mut seen = std::collections::HashSet::new();
    problems.retain(|problem| seen.insert(problem.to_string()));
    if problems.is_empty() {
        Ok(checked)
    } else {
        Err(Problems(problems))
    }
}

/// For each file, in order.
async fn preflights(
    files: &[PathBuf],
    checked: &[Checked],
    options: &Options,
    farm: &Farm,
) -> Result<Vec<Preflight>> {
    let libraries_dir = options
        .libraries_dir
        .as_deref()
        .unwrap_or("".as_ref())
        .to_string_lossy()
        .into_owned();
    let options = RunOptions {
        dry_run: true,
        connect: true,
        libraries_dir,
        ..RunOptions::default()
    };
    let mut preflights = Vec::new();
    for (config, Checked { read, .. }) in files.iter().zip(checked) {
        let eval = Eval {
            config: config.clone(),
            files: read.clone(),
            options: options.clone(),
            idempotency_key: None,
        };
        preflights.push(send(farm, eval).await?.preflight.unwrap_or_default());
    }
    Ok(preflights)
}

fn preflight_lines(
    Preflight {
        servers,
        faults,
        unreached,
        notices,
    }: &Preflight,
) -> String {
    let kinds = [
        ("notice", notices),
        ("not reached", unreached),
        ("error", faults),
    ];
    let remarks = kinds
        .into_iter()
        .flat_map(|(kind, lines)| lines.iter().map(move |line| format!("{kind}: {line}\n")));
    servers
        .iter()
        .map(|server| super::tools::heading(server) + "\n")
        .chain(remarks)
        .collect()
}

pub async fn validate(Args { config, connect }: Args, global: &Global) -> Result<u8> {
    let (files, _) = config.files()?;
    let refuse_literal_secrets = global.farm_url().is_some();
    let options = Options {
        libraries_dir: config.libraries_dir()?,
        refuse_literal_secrets,
        ..Options::default()
    };
    let here = std::env::current_dir().unwrap_or_default();
    let checked = match check(&files, &options, global) {
        Ok(checked) => checked,
        Err(problems) => {
            let problems = problems.relative_to(&here);
            match global.format {
                Format::Text | Format::Markdown => show::remark(problems.to_string()),
                Format::Json => show::json(&json!({ "valid": false, "problems": problems.0 }))?,
            }
            return Ok(BAD_USAGE);
        }
    };
    let preflights = match connect {
        true => {
            let reach = async |farm: &Farm| {
                farm.with_worker(preflights(&files, &checked, &options, farm))
                    .await
            };
            super::with_farm(global, reach).await?
        }
        false => Vec::new(),
    };
    let (mut entries, mut text) = (Vec::new(), String::new());
    for (place, (file, Checked { loaded, .. })) in files.iter().zip(checked).enumerate() {
        let (file, jobs) = (
            shortened(file).display().to_string(),
            loaded.jobs_by_agent.iter().sum::<u64>(),
        );
        let notices = Problems(loaded.notices).relative_to(&here).0;
        text.extend(notices.iter().map(|notice| format!("notice: {notice}\n")));
        let preflight = preflights.get(place);
        text.extend(preflight.map(preflight_lines));
        let standing = match preflight {
            Some(preflight) if !preflight.faults.is_empty() => "does not fit its servers",
            Some(preflight) if !preflight.unreached.is_empty() => "is only partly checked",
            _ => "is valid",
        };
        text += &format!(
            "{file} {standing}: {}, {}\n",
            counted(loaded.cases, "case"),
            counted(jobs, "job")
        );
        entries.push(json!({ "file": file, "cases": loaded.cases, "jobs": jobs, "config_hash": loaded.config_hash, "notices": notices, "preflight": preflight }));
    }
    let is_valid = preflights
        .iter()
        .all(|preflight| preflight.faults.is_empty());
    global
        .format
        .print(&json!({ "valid": is_valid, "files": entries }), |_| {
            printable(&text).into_owned()
        })?;
    let is_whole = preflights
        .iter()
        .all(|preflight| preflight.unreached.is_empty());
    Ok(match (is_valid, is_whole) {
        (false, _) => BAD_USAGE,
        (true, false) => INCOMPLETE,
        (true, true) => 0,
    })
}
