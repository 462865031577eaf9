//! Turns an eval file, with its libraries and datasets, into a spec and a stream of cases.

mod agents;
mod assertions;
mod attachments;
pub(crate) mod batch;
mod cases;
mod dataset;
mod entry;
mod format;
mod library;
mod one_server;
mod pieces;
mod problem;
mod saved;
mod scenarios;
mod secrets;
mod servers;
mod settings_file;
mod shape;
mod text_checks;
mod transport;
mod trust_file;
mod unfilled;
mod yaml;

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};

use evalfarm_model::spec::{Agent, Case, Literals};
use sha2::{Digest, Sha256};

use self::agents::Agents;
use self::attachments::Attachments;
use self::cases::{Cases, Origin, Stop};
use self::dataset::Rows;
use self::format::EvalFile;
use self::library::Library;
pub use self::library::{
    SETTINGS_FILE as LIBRARY_SETTINGS, TEST_CASE_FOLDERS, is_library_file, is_yaml,
};
pub use self::one_server::load_server;
pub use self::pieces::{library_root, load_model, yaml_as_json};
pub(crate) use self::problem::suggest;
use self::problem::{At, Report};
pub use self::problem::{Problem, Problems, nearest};
use self::scenarios::Draft;
pub use self::secrets::is_secret_name;
use self::servers::Servers;
pub use self::servers::{UsedServers, is_pool_name};
pub use self::settings_file::load_settings;
use self::shape::{Field, Placed, Shape};
pub use self::text_checks::load_checks;
pub use self::trust_file::load_policy;
use crate::files::{Files, folder_of, normalize};
use crate::spec::{RowTool, Spec};

pub const MAX_JOBS: u64 = 100_000_000;

#[derive(Debug, Default, Clone)]
pub struct Options {
    /// Ids of the scenarios to run. Empty means all.
    pub scenarios: Vec<String>,
    pub repeats: Option<u32>,
    /// Ids from the file or the library, or `provider:model`.
    pub agents: Vec<String>,
    pub agents_all: bool,
    /// A scenario's id, and the servers that replace its own.
    pub server_overrides: Vec<(String, Vec<String>)>,
    pub server_override_all: Vec<String>,
    /// A server's id, and the URL that replaces its own.
    pub server_urls: Vec<(String, String)>,
    /// Added to the file's.
    pub tags: Vec<String>,
    pub pool: Option<String>,
    /// Absolute. Without it, the library is looked for from the eval file's folder upward.
    pub libraries_dir: Option<PathBuf>,
    /// Replaces the suite that the folders below `evals/` give.
    pub suite: Option<String>,
    /// Makes each secret that is written out an error.
    pub refuse_literal_secrets: bool,
    /// The options are for a whole folder, so a scenario or server that they name may be another file's.
    pub in_batch: bool,
}

/// Not `Debug`, since `literals` are secrets.
pub struct Loaded {
    pub spec: Spec,
    pub literals: Literals,
    pub notices: Vec<Problem>,
    pub library_root: Option<PathBuf>,
    /// Hex. Covers the spec and its cases, but not the order of rows, the name, the suite or the tags.
    pub config_hash: String,
    pub cases: u64,
    /// In the order of [`Spec::agents`], with repeats counted.
    pub jobs_by_agent: Vec<u64>,
    /// In a batch, the scenarios and servers that the options name and this file does not know.
    pub foreign_ids: Vec<String>,
}

/// Takes what is too large to hold. When the load fails, what it has been given is to be thrown away.
pub trait Sink {
    fn case(&mut self, case: Case) -> io::Result<()>;
    /// Called once for each distinct content, before the first case.
    fn attachment(&mut self, sha256: &str, bytes: Vec<u8>) -> io::Result<()>;
}

pub struct Discard;

impl Sink for Discard {
    fn case(&mut self, _: Case) -> io::Result<()> {
        Ok(())
    }

    fn attachment(&mut self, _: &str, _: Vec<u8>) -> io::Result<()> {
        Ok(())
    }
}

/// The eval file's JSON Schema, for editors.
pub fn json_schema() -> serde_json::Value {
    let mut schema = EvalFile::schema();
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    schema["title"] = "evalfarm eval file".into();
    schema
}

/// Reads nothing but `files`, and never the environment. `config` is an absolute path.
pub fn load(
    files: &dyn Files,
    config: &Path,
    options: &Options,
    sink: &mut dyn Sink,
) -> Result<Loaded, Problems> {
    let config = normalize(config);
    let root = options
        .libraries_dir
        .as_deref()
        .map(normalize)
        .or_else(|| library::find_root(files, &config));
    let library = Library {
        files,
        root: root.as_deref(),
    };
    let mut report = Report::default();
    let file = read_eval_file(files, &config, &mut report);
    let loaded =
        file.and_then(|file| resolve(file, &config, library, options, sink, &mut report).ok());
    loaded
        .filter(|_| report.is_clean())
        .ok_or_else(|| report.into_problems())
}

fn read_eval_file(files: &dyn Files, config: &Path, report: &mut Report) -> Option<EvalFile> {
    let root = yaml::read(files, config, report)
        .map_err(|fault| report.add(fault))
        .ok()?;
    if root.get("scenarios").is_none() && root.get("prompt").is_some() {
        let help = "run it from an eval file, with `scenarios: [{ref: ITS_ID}]`";
        report.error(root.at, "this is one test case, not an eval file", help);
        return None;
    }
    EvalFile::read(&root, report)
}

fn resolve(
    file: EvalFile,
    config: &Path,
    library: Library,
    options: &Options,
    sink: &mut dyn Sink,
    report: &mut Report,
) -> Result<Loaded, Stop> {
    let mut servers = Servers::new(library.servers(), options);
    file.servers
        .value
        .iter()
        .flat_map(|entries| &entries.0)
        .for_each(|entry| servers.declare(entry, report));
    let entries = file.scenarios.value.unwrap_or_default();
    let mut drafts =
        scenarios::draft_all(entries, library.test_cases(), &mut servers, options, report);

    let mut known_agents = Agents::new(
        library.agents(),
        file.agents.value.as_ref().map_or(&[], |all| &all.0),
        report,
    );
    let defaults = file
        .run_defaults
        .value
        .and_then(|defaults| defaults.selected_agents.value)
        .unwrap_or_default();
    let selection = known_agents.select(options, defaults, report);
    let agents = scenarios::assign_agents(&mut drafts, selection, &mut known_agents, report);
    let judge = choose_judge(file.judge, &drafts, library, &mut known_agents, report);

    let mut attachments = Attachments::new(library, sink);
    for draft in &mut drafts {
        draft.fetch_prompt(library.files, report);
        draft.connect(&mut servers, options, report);
        draft.attach(&mut attachments, report);
    }
    let used = servers.finish(report);

    let repeats = options
        .repeats
        .or(file.repeats.value.map(|count| count.0))
        .unwrap_or(1);
    if repeats == 0 {
        report.error(
            At::NOWHERE,
            "a run needs at least one repeat",
            "pass -n 1 or more",
        );
    }
    let is_passed_over = drafts.is_empty() && options.in_batch && !options.scenarios.is_empty();
    if report.is_clean() && drafts.is_empty() && !is_passed_over {
        let help = "add a scenario; one that is pinned to an agent runs only when `run_defaults` selects that agent";
        report.error(file.scenarios.at, "there is no scenario to run", help);
    } else if report.is_clean() && agents.is_empty() && !is_passed_over {
        report.error(
            file.agents.at,
            "there is no agent to run",
            "add `agents: [provider:model]`, or pass --agents",
        );
    }
    let mut cases = Cases::new(sink, agents.len(), repeats);
    let row_tools = stream_cases(&drafts, library, &mut cases, report)?;

    let places: Vec<_> = drafts.iter().map(|draft| draft.at).collect();
    let mut spec = Spec {
        name: file.name.value.unwrap_or_else(|| {
            config
                .file_stem()
                .unwrap_or_default()
                .to_string_lossy()
                .into()
        }),
        suite: options.suite.clone().unwrap_or_else(|| suite_of(config)),
        tags: merged_tags(file.tags.value.unwrap_or_default(), &options.tags),
        repeats,
        pool: used.pool,
        agents,
        judge,
        servers: used.servers,
        scenarios: drafts.into_iter().map(|draft| draft.scenario).collect(),
        untested: Vec::new(),
        tries_suspects: false,
    };
    for place in spec.scenarios_without_reset() {
        let id = &spec.scenarios[place].id;
        let message = format!(
            "no `setup` or `teardown` resets what `{id}` checks, so a job may pass on an earlier job's work"
        );
        report.notice(
            places[place],
            message,
            "add a step that resets it, or `isolated: true` if the server's sessions share no state",
        );
    }
    // The hash comes first, since the lines of the rows must not count.
    let config_hash = config_hash(&spec, cases.digest);
    spec.scenarios
        .iter_mut()
        .zip(row_tools)
        .for_each(|(scenario, tools)| scenario.row_tools = tools);
    Ok(Loaded {
        config_hash,
        spec,
        literals: used.literals,
        notices: report.notices(),
        library_root: library.root.map(Path::to_owned),
        cases: cases.count,
        jobs_by_agent: cases.jobs_by_agent(),
        foreign_ids: std::mem::take(&mut report.foreign_ids),
    })
}

/// `None` unless a check needs one.
fn choose_judge(
    named: Field<String>,
    drafts: &[Draft],
    library: Library,
    agents: &mut Agents,
    report: &mut Report,
) -> Option<Agent> {
    let needed_at = drafts.iter().find_map(|draft| draft.first_judged);
    let name = if named.given {
        Some(Placed(named.value?, named.at))
    } else {
        needed_at.and_then(|_| library.default_judge(report))
    };
    let Some(Placed(name, at)) = name else {
        let help = "add `judge: provider:model`, or `judge:` with an agent's id, at the top of the eval file";
        report.error(
            needed_at?,
            "this check is graded by a model, and no judge is set",
            help,
        );
        return None;
    };
    agents
        .named(&name, at, "", report)
        .filter(|_| needed_at.is_some())
}

/// Gives, for each scenario, the tools that its rows name.
fn stream_cases(
    drafts: &[Draft],
    library: Library,
    cases: &mut Cases,
    report: &mut Report,
) -> Result<Vec<Vec<RowTool>>, Stop> {
    let stream = |(
        index,
        Draft {
            scenario,
            dataset,
            templates,
            at,
            ..
        },
    ): (usize, &Draft)| {
        let origin = Origin {
            scenario: index,
            pinned_agent: scenario.pinned_agent,
            at: *at,
        };
        match dataset {
            Some(dataset) => {
                Rows::new(&scenario.id, origin, templates, cases, report).read(dataset, library)
            }
            None => cases
                .add(origin, scenario.id.clone(), None, report)
                .map(|()| Vec::new()),
        }
    };
    drafts.iter().enumerate().map(stream).collect()
}

fn suite_of(config: &Path) -> String {
    let folders: Vec<_> = folder_of(config)
        .iter()
        .map(|name| name.to_string_lossy().into_owned())
        .collect();
    folders
        .iter()
        .rposition(|name| name == "evals")
        .map(|index| folders[index + 1..].join("/"))
        .unwrap_or_default()
}

fn merged_tags(mut tags: Vec<String>, added: &[String]) -> Vec<String> {
    let mut seen = HashSet::new();
    tags.extend_from_slice(added);
    tags.retain(|tag| seen.insert(tag.clone()));
    tags
}

fn config_hash(spec: &Spec, cases_digest: u128) -> String {
    let Spec {
        name: _,
        suite: _,
        tags: _,
        repeats,
        pool,
        agents,
        judge,
        servers,
        scenarios,
        untested: _,
        tries_suspects: _,
    } = spec;
    let mut hashing = io::BufWriter::new(Sha256::new());
    let hashed = (repeats, pool, agents, judge, servers, scenarios);
    serde_json::to_writer(&mut hashing, &hashed).expect("a spec has only string keys");
    let hash = hashing.into_inner().expect("a hash takes any bytes");
    hex::encode(hash.chain_update(cases_digest.to_le_bytes()).finalize())
}

fn report_unstored(error: &io::Error, report: &mut Report) {
    report.error(
        At::NOWHERE,
        format!("cannot store the run's cases and attachments: {error}"),
        "",
    );
}
