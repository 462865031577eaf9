//! Finding and reading the workspace's library, eval files and reports.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use evalfarm_core::load::{TEST_CASE_FOLDERS, is_library_file, is_yaml, yaml_as_json};
use evalfarm_core::text::excerpt;
use evalfarm_proto::without_blanks;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use walkdir::WalkDir;

use super::{Workspace, guard};
use crate::error::unknown;
use crate::{Error, Result};

pub const REPORTS: &str = "reports";
const NOT_SEARCHED: [&str; 3] = ["node_modules", "target", "venv"];
const MOST_DEPTH: usize = 8;
const MOST_VISITED: usize = 100_000;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Agents,
    Servers,
    TestCase,
    EvalFile,
}

impl Kind {
    pub fn of(path: &Path, file: &Value) -> Option<Self> {
        let in_shelf = path.parent().is_some_and(|folder| TEST_CASE_FOLDERS.iter().any(|name| folder.ends_with(name)));
        match is_yaml(path) {
            false => None,
            _ if is_library_file(path) => {
                Some(if path.file_stem()? == "agents" { Self::Agents } else { Self::Servers })
            }
            _ if file.get("scenarios").is_some() => Some(Self::EvalFile),
            _ => in_shelf.then_some(Self::TestCase),
        }
    }
}

pub fn checksum(text: &str) -> String {
    hex::encode(Sha256::digest(text))
}

fn holds_all(text: &str, query: &str) -> bool {
    let text = text.to_lowercase();
    query.to_lowercase().split_whitespace().all(|word| text.contains(word))
}

fn files_below(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let is_searched = |entry: &walkdir::DirEntry| {
        let name = entry.file_name().to_string_lossy();
        entry.depth() == 0 || !(name.starts_with('.') || NOT_SEARCHED.contains(&&*name))
    };
    let walk = WalkDir::new(folder).max_depth(MOST_DEPTH).sort_by_file_name().into_iter().filter_entry(is_searched);
    walk.take(MOST_VISITED).flatten().filter(|entry| entry.file_type().is_file()).map(walkdir::DirEntry::into_path)
}

impl Workspace {
    pub(super) fn parsed(&self, path: &Path) -> Result<(String, Value)> {
        let text = self.text(path)?;
        let file = yaml_as_json(self.shown(path), &text)?;
        Ok((text, file))
    }

    pub(crate) fn entries(&self, query: &str) -> Result<Vec<Value>> {
        let mut entries = Vec::new();
        for path in files_below(self.root()?).filter(|path| is_yaml(path)) {
            let (file, shown) = (self.parsed(&path).map_or(Value::Null, |(_, file)| file), self.shown(&path));
            let members = || guard::children("", &file).into_iter().filter(|(key, _)| !key.starts_with("/x-"));
            let id = |key: &str, entry: &Value| match file.is_object() {
                true => json!(key[1..]),
                false => entry.get("id").unwrap_or(&entry["name"]).clone(),
            };
            match Kind::of(&path, &file) {
                Some(Kind::Agents) => entries.extend(members().map(|(key, agent)| {
                    json!({ "kind": "agent", "id": id(&key, agent), "provider": agent["provider"], "model": agent["model"], "path": shown })
                })),
                Some(Kind::Servers) => entries
                    .extend(members().map(|(key, server)| json!({ "kind": "server", "id": id(&key, server), "path": shown }))),
                Some(Kind::TestCase) => {
                    let prompt = file["prompt"].as_str().map(|prompt| excerpt(prompt, 100));
                    entries.push(json!({ "kind": "test_case", "id": file["id"], "prompt": prompt, "path": shown }));
                }
                Some(Kind::EvalFile) => {
                    let scenarios = file["scenarios"].as_array().map(Vec::len);
                    entries.push(json!({ "kind": "eval_file", "name": file["name"], "scenarios": scenarios, "path": shown }));
                }
                None => {}
            }
        }
        Ok(entries.into_iter().map(without_blanks).filter(|entry| holds_all(&entry.to_string(), query)).collect())
    }

    pub(crate) fn test_case(self: &Arc<Self>, id: &str) -> Result<PathBuf> {
        let (library, mut ids) = (self.library()?, Vec::new());
        for path in
            TEST_CASE_FOLDERS.iter().flat_map(|name| files_below(&library.join(name))).filter(|path| is_yaml(path))
        {
            match self.parsed(&path).ok().and_then(|(_, file)| Some(file["id"].as_str()?.to_owned())) {
                Some(found) if found == id => return self.resolve(&path),
                other => ids.extend(other),
            }
        }
        Err(unknown("test case", id, ids.iter().map(String::as_str)))
    }

    /// As it is written, unless it has settings that could hold a secret.
    pub(super) fn safe_to_show(&self, path: &Path, text: &str) -> Result<Value> {
        let file = yaml_as_json(self.shown(path), text)?;
        let masked = match Kind::of(path, &file) {
            Some(Kind::Servers) => {
                let mut servers = file;
                servers.as_object_mut().into_iter().for_each(|keys| keys.retain(|key, _| !key.starts_with("x-")));
                let wrapped = json!({ "servers": servers });
                Some(guard::masked(&wrapped).unwrap_or(wrapped)["servers"].take())
            }
            Some(_) => guard::masked(&file),
            None => return Err(Error::Input("that is no test case, eval file, library file or report".to_owned())),
        };
        let yaml = masked.as_ref().map_or(Ok(text.to_owned()), yaml_serde::to_string).unwrap_or_default();
        Ok(json!({ "path": self.shown(path), "yaml": yaml, "is_verbatim": masked.is_none() }))
    }

    pub(crate) fn show(&self, path: &Path) -> Result<Value> {
        let text = if is_yaml(path) { self.text(path)? } else { String::new() };
        let mut shown = self.safe_to_show(path, &text)?;
        shown["checksum"] = checksum(&text).into();
        Ok(shown)
    }

    pub(crate) fn is_report(self: &Arc<Self>, path: &Path) -> bool {
        path.extension().is_some_and(|extension| extension == "md")
            && self.library().is_ok_and(|library| path.starts_with(library.join(REPORTS)))
    }

    pub(crate) fn reports(self: &Arc<Self>, query: &str) -> Result<Vec<Value>> {
        let first_word = query.split_whitespace().next().unwrap_or_default();
        let hit = |path: PathBuf| {
            let (text, shown) = (self.text(&path).ok()?, self.shown(&path));
            let (place, line) =
                text.lines().enumerate().find(|(_, line)| holds_all(line, first_word)).unwrap_or_default();
            holds_all(&format!("{} {text}", shown.display()), query)
                .then(|| json!({ "path": shown, "line": place + 1, "text": excerpt(line, 200) }))
        };
        Ok(files_below(&self.library()?.join(REPORTS)).filter(|path| self.is_report(path)).filter_map(hit).collect())
    }
}
