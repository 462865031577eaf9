//! Parts of the format, for those who read them outside a run.

use std::path::{Path, PathBuf};

use evalfarm_model::spec::Agent;
use serde_json::Value as Json;

use super::problem::{At, Problems, Report};
use super::shape::Shape;
use super::{agents, library, yaml};
use crate::files::{Files, Memory};

fn if_clean<T>(value: Option<T>, report: Report) -> Result<T, Problems> {
    value
        .filter(|_| report.is_clean())
        .ok_or_else(|| report.into_problems())
}

/// YAML exactly as the loader sees it, with aliases and merges written out. `path` is for the problems.
pub fn yaml_as_json(path: &Path, text: &str) -> Result<Json, Problems> {
    let mut report = Report::default();
    let root = yaml::read(
        &Memory([(path.to_owned(), text.into())].into()),
        path,
        &mut report,
    );
    let json = root
        .map_err(|fault| report.add(fault))
        .ok()
        .and_then(|root| Json::read(&root, &mut report));
    if_clean(json, report)
}

/// The agent that `provider:model` means.
pub fn load_model(name: &str) -> Result<Agent, Problems> {
    let mut report = Report::default();
    let (provider, model) = name.split_once(':').unwrap_or((name, ""));
    let agent = agents::shorthand(provider, model, At::NOWHERE, &mut report);
    if_clean(agent, report)
}

/// The library that an eval file at `config` would use.
pub fn library_root(files: &dyn Files, config: &Path) -> Option<PathBuf> {
    library::find_root(files, config)
}
