//! The agents, servers and test cases that eval files share.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::entry::{Entries, Entry, report_repeated_id};
use super::format::{AgentEntry, ScenarioEntry, ServerEntry};
use super::problem::{At, Fault, Report, nearest};
use super::shape::Placed;
use super::yaml::{self, Node};
use crate::files::{Files, extension_of, folder_of, normalize};

const AGENT_FILES: [&str; 2] = ["agents.yaml", "agents.yml"];
const SERVER_FILES: [&str; 2] = ["servers.yaml", "servers.yml"];
pub const SETTINGS_FILE: &str = ".mcplab-app-settings.yaml";
pub const TEST_CASE_FOLDERS: [&str; 2] = ["test-cases", "scenarios"];

pub fn is_yaml(path: &Path) -> bool {
    matches!(extension_of(path).as_str(), "yaml" | "yml")
}

pub fn is_hidden(path: &Path) -> bool {
    path.file_name()
        .is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}

pub fn is_library_file(path: &Path) -> bool {
    AGENT_FILES
        .iter()
        .chain(&SERVER_FILES)
        .any(|name| path.ends_with(name))
}

#[derive(Clone, Copy)]
pub struct Library<'a> {
    pub files: &'a dyn Files,
    pub root: Option<&'a Path>,
}

/// The nearest folder, from the eval file's upward, that holds any part of a library.
pub fn find_root(files: &dyn Files, config: &Path) -> Option<PathBuf> {
    let holds_library = |folder: &&Path| {
        let names = AGENT_FILES
            .iter()
            .chain(&SERVER_FILES)
            .chain(&[SETTINGS_FILE]);
        // An eval file's own folder, such as evals/scenarios/, is a suite.
        let case_folders = TEST_CASE_FOLDERS
            .iter()
            .map(|name| folder.join(name))
            .filter(|f| !config.starts_with(f));
        names
            .map(|name| folder.join(name))
            .any(|path| path != config && files.is_file(&path))
            || case_folders
                .flat_map(|folder| files.list(&folder))
                .flatten()
                .any(|path| is_yaml(&path))
    };
    config
        .ancestors()
        .skip(1)
        .find(holds_library)
        .map(Path::to_owned)
}

/// Which folder a relative path is tried in first.
#[derive(Clone, Copy)]
pub enum Start {
    OwnFolder,
    LibraryRoot,
}

impl<'a> Library<'a> {
    pub fn agents(self) -> LibrarySection<'a, AgentEntry> {
        LibrarySection::new(self, "agent", AGENT_FILES, false)
    }

    pub fn servers(self) -> LibrarySection<'a, ServerEntry> {
        LibrarySection::new(self, "server", SERVER_FILES, false)
    }

    pub fn test_cases(self) -> LibrarySection<'a, ScenarioEntry> {
        LibrarySection::new(self, "test case", TEST_CASE_FOLDERS, true)
    }

    pub fn default_judge(self, report: &mut Report) -> Option<Placed<String>> {
        let path = Some(self.root?.join(SETTINGS_FILE)).filter(|path| self.files.is_file(path))?;
        let settings = yaml::read(self.files, &path, report)
            .map_err(|fault| report.add(fault))
            .ok()?;
        let name = settings.get("evaluation_judge_agent_name")?;
        Some(Placed(
            name.text().filter(|name| !name.is_empty())?.to_owned(),
            name.at,
        ))
    }

    /// Finds the file that is named at `at`.
    pub fn locate(self, name: &str, at: At, start: Start, report: &mut Report) -> Option<PathBuf> {
        let own_folder = report.path(at).map(folder_of);
        let mut folders = [own_folder.as_deref(), self.root];
        if let Start::LibraryRoot = start {
            folders.reverse();
        }
        let mut tried: Vec<_> = folders
            .iter()
            .flatten()
            .map(|folder| normalize(&folder.join(name)))
            .collect();
        tried.dedup();
        if let Some(found) = tried.iter().find(|path| self.files.is_file(path)) {
            return Some(found.clone());
        }
        let neighbours: Vec<_> = tried
            .iter()
            .flat_map(|path| self.files.list(&folder_of(path)))
            .flatten()
            .collect();
        let wanted = tried
            .first()
            .and_then(|path| path.file_name()?.to_str())
            .unwrap_or(name);
        let help = match nearest(
            wanted,
            neighbours
                .iter()
                .filter_map(|path| path.file_name()?.to_str()),
        ) {
            Some(near) => format!("did you mean `{near}`?"),
            None => "paths start at this file's folder or at the library root".to_owned(),
        };
        report.error(at, format!("there is no file `{name}`"), help);
        None
    }
}

/// One kind of library entry. Its files are read at the first look-up, and a fault in them matters only to a look-up
/// that it could affect.
pub struct LibrarySection<'a, T> {
    library: Library<'a>,
    what: &'static str,
    names: [&'static str; 2],
    one_per_file: bool,
    is_read: bool,
    ids: Vec<String>,
    entries: HashMap<String, Vec<Entry<T>>>,
    faults: Vec<Fault>,
}

impl<'a, T> LibrarySection<'a, T> {
    fn new(
        library: Library<'a>,
        what: &'static str,
        names: [&'static str; 2],
        one_per_file: bool,
    ) -> Self {
        let (ids, entries, faults) = Default::default();
        Self {
            library,
            what,
            names,
            one_per_file,
            is_read: false,
            ids,
            entries,
            faults,
        }
    }

    pub fn find(&mut self, id: &str, report: &mut Report) -> Option<Entry<T>> {
        self.read(report);
        let (first, others) = self.entries.get(id)?.split_first()?;
        for other in others {
            report_repeated_id(self.what, id, other.node.at, first.node.at, report);
        }
        Some(first.clone())
    }

    /// Every id in file order. All of them must be readable.
    pub fn all_ids(&mut self, report: &mut Report) -> Vec<String> {
        self.read(report);
        self.faults.drain(..).for_each(|fault| report.add(fault));
        self.ids.clone()
    }

    /// The entry itself, or the library's with this one's keys laid over it.
    pub fn follow(&mut self, entry: &Entry<T>, report: &mut Report) -> Option<Entry<T>> {
        let Some((id, at)) = entry.reference() else {
            return Some(entry.clone());
        };
        let base = self.find(id, report);
        if base.is_none() {
            self.report_unknown(id, at, "", [], report);
        }
        Some(entry.over(&base?))
    }

    /// `source` names the option that asked for it, if one did.
    pub fn report_unknown<'k>(
        &mut self,
        id: &str,
        at: At,
        source: &str,
        declared: impl IntoIterator<Item = &'k String>,
        report: &mut Report,
    ) {
        // It may be in a file that could not be read.
        let ids = self.all_ids(report);
        let declared: Vec<&String> = declared.into_iter().collect();
        let place = format!(
            "{}{}",
            self.names[0],
            if self.one_per_file { "/" } else { "" }
        );
        let advice = match self.library.root {
            Some(root) => format!("add it to {}", root.join(place).display()),
            None => format!(
                "define it in the eval file, or in {place} in that file's folder or one above it"
            ),
        };
        let known = ids.iter().chain(declared).map(String::as_str);
        report.unknown(
            at,
            format!("{source} {}", self.what).trim_start(),
            id,
            known,
            &advice,
        );
    }

    fn read(&mut self, report: &mut Report) {
        let (Some(root), false) = (
            self.library.root,
            std::mem::replace(&mut self.is_read, true),
        ) else {
            return;
        };
        let files = self.library.files;
        for place in self.names.map(|name| root.join(name)) {
            let paths = if self.one_per_file {
                files.list(&place).unwrap_or_default()
            } else {
                vec![place]
            };
            for path in paths
                .iter()
                .filter(|path| is_yaml(path) && !is_hidden(path) && files.is_file(path))
            {
                match yaml::read(files, path, report) {
                    Ok(node) => self.add(node),
                    Err(fault) => self.faults.push(fault),
                }
            }
        }
    }

    fn add(&mut self, file: Node) {
        let entries = if self.one_per_file {
            vec![Entry::new(file, None)]
        } else {
            Entries::of(&file).0
        };
        for entry in entries {
            let Some(id) = entry
                .id()
                .map(str::to_owned)
                .filter(|_| entry.node.items().is_empty())
            else {
                let help = format!("give it an `id`; {} takes no wrapping key", self.names[0]);
                self.faults.push(Fault::new(
                    entry.node.at,
                    format!("this is not a library {}", self.what),
                    help,
                ));
                continue;
            };
            // Such keys hold YAML anchors.
            if !self.entries.contains_key(&id) && !id.starts_with("x-") {
                self.ids.push(id.clone());
            }
            self.entries.entry(id).or_default().push(entry);
        }
    }
}
