//! `report` and `export`.

use std::io::{BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};

use super::results::or_newest;
use crate::args::Exports;
use crate::export::{self, junit, rows, saved};
use crate::farm::Farm;
use crate::show::remark;
use crate::{Error, Result};

#[derive(clap::Args)]
pub struct Report {
    /// [default: the newest]
    run: Option<u64>,
    /// Where DIR/<run id>/ is written, or looked for with --interactive
    #[arg(long, value_name = "DIR", default_value = "runs")]
    runs_dir: PathBuf,
    /// Only write report.html again, from this folder's results.json. It may be MCPLab's
    #[arg(long, value_name = "DIR", conflicts_with = "run")]
    input: Option<PathBuf>,
    /// Choose the folder for --input from a list
    #[arg(long, conflicts_with_all = ["run", "input"])]
    interactive: bool,
}

#[derive(clap::Args)]
pub struct Export {
    /// [default: the newest]
    run: Option<u64>,
    #[arg(long = "as", value_enum, default_value = "csv")]
    kind: Kind,
    /// [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Kind {
    /// A row for each job, safe to open in a spreadsheet
    Csv,
    /// A line of JSON for each job
    Jsonl,
    /// Every job's whole trace, as JSON Lines
    Traces,
    Junit,
}

fn choose_folder(runs_dir: &Path) -> Result<PathBuf> {
    let entries = std::fs::read_dir(runs_dir)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path());
    let mut folders: Vec<_> = entries
        .filter(|folder| folder.join("results.json").is_file())
        .collect();
    folders.sort();
    if folders.is_empty() || !std::io::stdin().is_terminal() {
        return Err(Error::Usage(format!(
            "--interactive needs a terminal, and runs in {}",
            runs_dir.display()
        )));
    }
    let names = folders
        .iter()
        .map(|folder| evalfarm_model::text::excerpt(&folder.to_string_lossy(), 200));
    let chosen = dialoguer::Select::new()
        .with_prompt("Run")
        .items(names)
        .default(0)
        .interact();
    Ok(folders
        .swap_remove(chosen.map_err(|error| Error::Usage(format!("no run was chosen: {error}")))?))
}

pub async fn report(args: Report, farm: &Farm) -> Result<()> {
    let Some(folder) = (if args.interactive {
        Some(choose_folder(&args.runs_dir)?)
    } else {
        args.input
    }) else {
        let (run, exports) = (
            farm.run(or_newest(args.run, farm).await?).await?,
            Exports {
                runs_dir: Some(args.runs_dir),
                junit: None,
            },
        );
        exports.prepare()?;
        return exports.write(farm, &[run]).await;
    };
    let ((run, not_passed), page) = (
        saved::read(&folder.join("results.json"))?,
        folder.join("report.html"),
    );
    std::fs::write(
        &page,
        evalfarm_report::Report::of_results(run, not_passed).html(),
    )
    .map_err(Error::at(&page))?;
    remark(format!("Wrote {}", page.display()));
    Ok(())
}

pub async fn export(args: Export, farm: &Farm) -> Result<()> {
    let run = farm.run(or_newest(args.run, farm).await?).await?;
    let mut out: Box<dyn Write> = match &args.output {
        Some(file) => Box::new(export::create(file)?),
        None => Box::new(BufWriter::new(std::io::stdout())),
    };
    match args.kind {
        Kind::Csv => rows::csv(farm, run.id, &mut out).await?,
        Kind::Jsonl => rows::json_lines(farm, run.id, &mut out).await?,
        Kind::Traces => rows::traces(farm, run.id, &mut out).await?,
        Kind::Junit => junit::write(farm, &[run], &mut out, Error::Output).await?,
    }
    out.flush().map_err(Error::Output)
}
