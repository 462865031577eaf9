//! `run --interactive`.

use std::io::IsTerminal;
use std::path::Path;

use dialoguer::{MultiSelect, Select};
use evalfarm_evalfile::load::Options;
use evalfarm_model::text::excerpt;

use super::run::Args;
use super::validate::{absolute, check, files_in, shortened};
use crate::{Error, Result};

const USUAL_FOLDERS: [&str; 3] = ["evals", "mcplab/evals", "."];
const LINES: usize = 20;

fn answer<T>(asked: dialoguer::Result<Option<T>>) -> Result<T> {
    console::Term::stderr().show_cursor().ok();
    asked
        .ok()
        .flatten()
        .ok_or_else(|| Error::Usage("nothing was chosen".to_owned()))
}

pub fn choose(args: &mut Args, global: &crate::args::Global) -> Result<()> {
    if !std::io::stderr().is_terminal() || !std::io::stdin().is_terminal() {
        return Err(Error::Usage(
            "--interactive needs a terminal. Use -c and -s instead".to_owned(),
        ));
    }
    // Ctrl-C then ends the question, and the cursor that the list hid is shown again.
    let [_] = crate::signals::listen()?;
    let usual = USUAL_FOLDERS
        .into_iter()
        .map(Path::new)
        .find(|folder| folder.is_dir());
    let mut config = absolute(args.config.given().or(usual).unwrap_or(Path::new(".")))?;
    if config.is_dir() {
        let mut files = files_in(&config)?;
        let names = files
            .iter()
            .map(|file| excerpt(&shortened(file).to_string_lossy(), 200));
        let chosen = Select::new()
            .with_prompt("Eval file")
            .items(names)
            .default(0)
            .max_length(LINES)
            .interact_opt();
        config = files.swap_remove(answer(chosen)?);
    }
    if args.scenarios.is_empty() {
        let options = Options {
            libraries_dir: args.config.libraries_dir()?,
            ..args.agent_choice()
        };
        let checked = check(std::slice::from_ref(&config), &options, global)?;
        let scenarios = &checked[0].loaded.spec.scenarios;
        let list = MultiSelect::new()
            .with_prompt("Scenarios (space marks one; enter with none marked runs all)");
        let chosen = list
            .items(scenarios.iter().map(|scenario| excerpt(&scenario.id, 200)))
            .max_length(LINES)
            .interact_opt();
        args.scenarios = answer(chosen)?
            .into_iter()
            .map(|place| scenarios[place].id.clone())
            .collect();
    }
    (args.config.config, args.config.path) = (Some(config), None);
    Ok(())
}
