//! Finding and reading the workspace's library, eval files and reports.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use evalfarm_evalfile::load::{TEST_CASE_FOLDERS, is_library_file, is_yaml, yaml_as_json};
use evalfarm_model::text::excerpt;
use serde::Serialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use walkdir::WalkDir;

use super::{Workspace, allowlist, view};
use crate::error::unknown;
use crate::{Error, Result};

pub const REPORTS: &str = "reports";
const NOT_SEARCHED: [&str; 3] = ["node_modules", "target", "venv"];
const MAX_DEPTH: usize = 8;
const MAX_VISITED: usize = 100_000;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    #[serde(rename = "agent")]
    Agents,
    #[serde(rename = "server")]
    Servers,
    TestCase,
    EvalFile,
}

impl Kind {
    pub(crate) fn of(path: &Path, file: &Value) -> Option<Self> {
        let in_shelf = path
            .parent()
            .is_some_and(|folder| TEST_CASE_FOLDERS.iter().any(|name| folder.ends_with(name)));
        match is_yaml(path) {
            false => None,
            _ if is_library_file(path) => Some(if path.file_stem()? == "agents" {
                Self::Agents
            } else {
                Self::Servers
            }),
            _ if file.get("scenarios").is_some() => Some(Self::EvalFile),
            _ => in_shelf.then_some(Self::TestCase),
        }
    }
}

/// An agent, a server, a test case or an eval file. Texts that it does not have are empty.
#[derive(Serialize)]
pub struct Entry {
    pub kind: Kind,
    pub id: String,
    pub name: String,
    pub provider: String,
    pub model: String,
    pub prompt: String,
    pub scenarios: Option<usize>,
    pub path: String,
}

/// A file's text, with only what is known to be safe.
#[derive(Serialize)]
pub struct Shown {
    pub path: String,
    pub yaml: String,
    pub is_verbatim: bool,
    /// Of the file as it is stored.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checksum: Option<String>,
}

/// The line of a report that has the first word looked for.
#[derive(Serialize)]
pub struct Mention {
    pub path: String,
    pub line: usize,
    pub text: String,
}

fn text_of(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Number(number) => number.to_string(),
        _ => String::new(),
    }
}

impl Entry {
    fn new(kind: Kind, path: &str, keys: &Value) -> Self {
        let of = |wanted: Kind, key: &str| {
            if kind == wanted {
                text_of(&keys[key])
            } else {
                String::new()
            }
        };
        Self {
            kind,
            id: of(Kind::TestCase, "id"),
            name: of(Kind::EvalFile, "name"),
            provider: of(Kind::Agents, "provider"),
            model: of(Kind::Agents, "model"),
            prompt: excerpt(&of(Kind::TestCase, "prompt"), 100),
            scenarios: keys["scenarios"].as_array().map(Vec::len),
            path: path.to_owned(),
        }
    }
}

pub fn checksum(text: &str) -> String {
    hex::encode(Sha256::digest(text))
}

fn holds_all(text: &str, query: &str) -> bool {
    let text = text.to_lowercase();
    query
        .to_lowercase()
        .split_whitespace()
        .all(|word| text.contains(word))
}

fn files_below(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let is_searched = |entry: &walkdir::DirEntry| {
        let name = entry.file_name().to_string_lossy();
        entry.depth() == 0 || !(name.starts_with('.') || NOT_SEARCHED.contains(&&*name))
    };
    let walk = WalkDir::new(folder)
        .max_depth(MAX_DEPTH)
        .sort_by_file_name()
        .into_iter()
        .filter_entry(is_searched);
    walk.take(MAX_VISITED)
        .flatten()
        .filter(|entry| entry.file_type().is_file())
        .map(walkdir::DirEntry::into_path)
}

impl Workspace {
    pub(crate) fn parsed(&self, path: &Path) -> Result<(String, Value)> {
        let text = self.text(path)?;
        let file = yaml_as_json(self.shown(path), &text)?;
        Ok((text, file))
    }

    pub(crate) fn name_of(&self, path: &Path) -> String {
        self.shown(path).to_string_lossy().into_owned()
    }

    pub fn entries(&self, query: &str) -> Result<Vec<Entry>> {
        self.root()?;
        let mut entries = Vec::new();
        for path in self
            .open
            .iter()
            .flat_map(|folder| files_below(folder))
            .filter(|path| is_yaml(path))
        {
            let (file, name) = (
                self.parsed(&path).map_or(Value::Null, |(_, file)| file),
                self.name_of(&path),
            );
            let Some(kind) = Kind::of(&path, &file) else {
                continue;
            };
            let file = allowlist::masked(kind, &file);
            if matches!(kind, Kind::TestCase | Kind::EvalFile) {
                entries.push(Entry::new(kind, &name, &file));
                continue;
            }
            let listed = file.as_array().into_iter().flatten();
            let listed =
                listed.map(|member| (text_of(member.get("id").unwrap_or(&member["name"])), member));
            let keyed = file
                .as_object()
                .into_iter()
                .flatten()
                .filter(|(key, _)| !key.starts_with("x-"));
            let members = listed.chain(keyed.map(|(key, member)| (key.clone(), member)));
            entries.extend(members.map(|(id, member)| Entry {
                id,
                ..Entry::new(kind, &name, member)
            }));
        }
        entries.retain(|entry| {
            holds_all(
                &evalfarm_proto::without_blanks(json!(entry)).to_string(),
                query,
            )
        });
        Ok(entries)
    }

    pub fn test_case(self: &Arc<Self>, id: &str) -> Result<PathBuf> {
        let (library, mut ids) = (self.library()?, Vec::new());
        for path in TEST_CASE_FOLDERS
            .iter()
            .flat_map(|name| files_below(&library.join(name)))
            .filter(|path| is_yaml(path))
        {
            match self
                .parsed(&path)
                .ok()
                .and_then(|(_, file)| Some(file["id"].as_str()?.to_owned()))
            {
                Some(found) if found == id => return self.resolve(&path),
                other => ids.extend(other),
            }
        }
        Err(unknown("test case", id, ids.iter().map(String::as_str)))
    }

    pub(crate) fn safe_to_show(&self, path: &Path, text: &str) -> Result<Shown> {
        let file = yaml_as_json(self.shown(path), text)?;
        let other_kind =
            || Error::Input("that is no test case, eval file, library file or report".to_owned());
        let yaml = view::safe_text(
            Kind::of(path, &file).ok_or_else(other_kind)?,
            path,
            text,
            &file,
        );
        Ok(Shown {
            path: self.name_of(path),
            is_verbatim: yaml == text,
            yaml,
            checksum: None,
        })
    }

    pub fn show(&self, path: &Path) -> Result<Shown> {
        let text = if is_yaml(path) {
            self.text(path)?
        } else {
            String::new()
        };
        Ok(Shown {
            checksum: Some(checksum(&text)),
            ..self.safe_to_show(path, &text)?
        })
    }

    pub fn is_report(self: &Arc<Self>, path: &Path) -> bool {
        path.extension().is_some_and(|extension| extension == "md")
            && self
                .library()
                .is_ok_and(|library| path.starts_with(library.join(REPORTS)))
    }

    pub fn reports(self: &Arc<Self>, query: &str) -> Result<Vec<Mention>> {
        let first_word = query.split_whitespace().next().unwrap_or_default();
        let hit = |path: PathBuf| {
            let (text, shown) = (self.text(&path).ok()?, self.name_of(&path));
            let (place, line) = text
                .lines()
                .enumerate()
                .find(|(_, line)| holds_all(line, first_word))
                .unwrap_or_default();
            holds_all(&format!("{shown} {text}"), query).then(|| Mention {
                path: shown,
                line: place + 1,
                text: excerpt(line, 200),
            })
        };
        Ok(files_below(&self.library()?.join(REPORTS))
            .filter(|path| self.is_report(path))
            .filter_map(hit)
            .collect())
    }
}
