//! Turning the files that a command names into submissions.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;

use evalfarm_coordinator::Submission;
use evalfarm_evalfile::files::Disk;
use evalfarm_evalfile::load::Options;
use evalfarm_evalfile::spec::Spec;
use evalfarm_proto::{Run, RunOptions, SubmitRunRequest};

use super::Args;
use crate::commands::validate::{Checked, absolute, check};
use crate::farm::Farm;
use crate::show::remark;
use crate::{Error, Result, upload};

/// One eval file, ready to submit.
pub struct Eval {
    pub config: PathBuf,
    /// What a farm must be sent.
    pub files: Vec<PathBuf>,
    pub options: RunOptions,
    pub idempotency_key: Option<String>,
}

fn refuse_namesakes(specs: &[&Spec]) -> Result<()> {
    let mut names = HashSet::new();
    match specs
        .iter()
        .find(|spec| !names.insert((&spec.suite, &spec.name)))
    {
        Some(twin) => Err(Error::Usage(format!(
            "two eval files are named `{}`, so their baselines would be mixed up. Give each its own `name`",
            twin.name
        ))),
        None => Ok(()),
    }
}

/// Jobs take turns only within a run, and a folder's runs go side by side.
fn refuse_shared_state(specs: &[&Spec]) -> Result<()> {
    for (place, spec) in specs.iter().enumerate() {
        for other in &specs[..place] {
            if let Some(scenario) = spec.scenario_sharing_state_with(other) {
                return Err(Error::Usage(format!(
                    "`{}` and `{}` both run `{scenario}` on one server, so each would see the other's work in its state. \
                     Put their agents in one file, set `isolated: true` if the server's sessions share no state, or run \
                     the files in turn with --bail",
                    other.name, spec.name
                )));
            }
        }
    }
    Ok(())
}

pub(super) fn prepare(
    args: &Args,
    mut configs: Vec<PathBuf>,
    is_batch: bool,
    farm: &Farm,
) -> Result<Vec<Eval>> {
    let (options, key) = (args.options(&configs)?, &args.idempotency_key);
    // One local file is checked as it is submitted. A batch must not spend anything before its last file is known good.
    if !is_batch && farm.local.is_some() {
        return Ok(vec![Eval {
            config: configs.remove(0),
            files: Vec::new(),
            options,
            idempotency_key: key.clone(),
        }]);
    }
    if is_batch && options.budget() != [None; 2] && configs.len() > 1 {
        remark(format!(
            "The budget applies to each of the {} eval files by itself.",
            configs.len()
        ));
    }
    let loading = Options {
        refuse_literal_secrets: farm.local.is_none(),
        in_batch: is_batch,
        ..options.for_loading()?
    };
    let checked = check(&configs, &loading, &farm.global)?;
    let is_unknown = |id: &&String| {
        checked
            .iter()
            .all(|file| file.loaded.foreign_ids.contains(id))
    };
    if let Some(id) = checked[0].loaded.foreign_ids.iter().find(is_unknown) {
        return Err(Error::Usage(format!(
            "the options name `{id}`, and no eval file in the folder has it"
        )));
    }
    let specs: Vec<_> = checked.iter().map(|file| &file.loaded.spec).collect();
    if options.gate.is_some() {
        refuse_namesakes(&specs)?;
    }
    if !args.bail {
        refuse_shared_state(&specs)?;
    }
    let folder = args
        .config
        .given()
        .map(absolute)
        .transpose()?
        .unwrap_or_default();
    let with_cases = configs
        .into_iter()
        .zip(checked)
        .filter(|(_, file)| file.loaded.cases > 0);
    let evals = with_cases.map(|(config, Checked { loaded, read })| {
        let place = config.strip_prefix(&folder).unwrap_or(&config).display();
        // The files of one folder are runs of their own, which must not stand in for each other.
        let own = |key: &String| {
            if is_batch && !key.is_empty() {
                format!("{key}/{place}")
            } else {
                key.clone()
            }
        };
        let options = RunOptions {
            supersede: own(&options.supersede),
            ..options.without(&loaded.foreign_ids)
        };
        Eval {
            idempotency_key: key.as_ref().map(own),
            config,
            files: read,
            options,
        }
    });
    let mut evals: Vec<_> = evals.collect();
    let batch = evals.len() as u32;
    // Files that run one after the other cannot wait for each other's counts.
    let batch_key = if batch > 1 && !args.bail {
        uuid::Uuid::new_v4().to_string()
    } else {
        String::new()
    };
    for gate in evals
        .iter_mut()
        .filter_map(|eval| eval.options.gate.as_mut())
    {
        gate.batch = batch;
        gate.batch_key.clone_from(&batch_key);
    }
    Ok(evals)
}

pub async fn send(farm: &Farm, eval: Eval) -> Result<Run> {
    let Eval {
        config,
        files,
        options,
        idempotency_key,
    } = eval;
    Ok(match &farm.local {
        Some(local) => {
            let (files, idempotency_key) = (Arc::new(Disk), idempotency_key.unwrap_or_default());
            local
                .coordinator
                .submit(Submission {
                    files,
                    config,
                    options,
                    idempotency_key,
                    submitted_by: String::new(),
                })
                .await?
        }
        None => {
            let request = SubmitRunRequest {
                config_path: config.to_string_lossy().into_owned(),
                options: Some(options),
                idempotency_key: idempotency_key
                    .unwrap_or_else(|| uuid::Uuid::new_v4().to_string()),
                ..Default::default()
            };
            upload::submit(farm, &files, request).await?
        }
    })
}
