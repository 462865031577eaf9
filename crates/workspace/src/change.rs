//! New and edited files. Each is checked before it is previewed, and written whole or not at all.

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, PoisonError};

use evalfarm_evalfile::load::{Options, Problem, Problems, TEST_CASE_FOLDERS, yaml_as_json};
use evalfarm_proto::client::Client;
use serde_json::{Value, json};

use super::allowlist::HIDDEN;
use super::browse::{Kind, REPORTS, Shown, checksum};
use super::submit::around;
use super::{Edit, Snapshot, Workspace, guard};
use crate::error::needed;
use crate::{Error, Result};

const MARK: &str = "Model-written, through evalfarm.";
/// Stands for whichever agent and judge will run a test case.
const ANY_MODEL: &str = "local:any";

pub struct Change {
    path: PathBuf,
    /// `None` for a new file.
    before: Option<String>,
    after: String,
    preview: Value,
}

impl Change {
    pub fn path(&self) -> &str {
        self.preview["path"].as_str().unwrap_or_default()
    }

    pub fn preview(&self) -> Value {
        self.preview.clone()
    }
}

/// A name below a folder of ours. One that a library uses would let the file pass for a library.
fn verify_name(name: &str) -> Result<&str> {
    let is_plain = |part: &str| {
        (1..=100).contains(&part.len())
            && part.starts_with(char::is_alphanumeric)
            && part
                .chars()
                .all(|c| c.is_alphanumeric() || "-_.".contains(c))
            && !["agents", "servers"]
                .iter()
                .chain(&TEST_CASE_FOLDERS)
                .any(|taken| part.eq_ignore_ascii_case(taken))
    };
    if name.split('/').all(is_plain) {
        return Ok(name);
    }
    let rule = "letters, digits and - _ . /, and is not agents, servers, scenarios or test-cases";
    Err(Error::Input(format!(
        "a new file's name or id has only {rule}"
    )))
}

fn changed_meanwhile() -> Error {
    Error::Input(
        "the file has changed since it was read. Read it again, and make your edits to that"
            .to_owned(),
    )
}

impl Workspace {
    fn problems(
        self: &Arc<Self>,
        path: &Path,
        text: &str,
        client: &Client,
    ) -> Result<Vec<Problem>> {
        let (file, mut files) = (
            yaml_as_json(self.shown(path), text)?,
            Snapshot::of(self).with(path, text),
        );
        let (mut config, mut options) = (path.to_owned(), Options::default());
        if Kind::of(path, &file) == Some(Kind::TestCase) {
            // Beside the test case's own folder, which need not be the workspace's first library.
            config = path.parent().unwrap_or(path).with_file_name("inline");
            files = files.with(
                &config,
                &around(needed(file["id"].as_str(), "id")?, Some(ANY_MODEL)),
            );
            options.agents = vec![ANY_MODEL.to_owned()];
        }
        Ok(Arc::new(files)
            .load(&config, &options, client.clone())
            .err()
            .map_or(Vec::new(), |problems| problems.0))
    }

    /// A change may leave the problems that the file had, and may add none.
    fn checked(
        self: &Arc<Self>,
        path: PathBuf,
        before: Option<String>,
        after: String,
        client: &Client,
    ) -> Result<Change> {
        let read = |text: &str| yaml_as_json(self.shown(&path), text);
        guard::verify(
            &before.as_deref().map(read).transpose()?.unwrap_or_default(),
            &read(&after)?,
        )?;
        if after.matches(HIDDEN).count()
            > before
                .as_ref()
                .map_or(0, |before| before.matches(HIDDEN).count())
        {
            let advice = "Edit only the values that you mean to change";
            return Err(Error::Input(format!(
                "`{HIDDEN}` stands for a value that was not shown. {advice}"
            )));
        }
        let known = before
            .as_ref()
            .map(|text| self.problems(&path, text, client))
            .transpose()?
            .unwrap_or_default();
        let mut problems = self.problems(&path, &after, client)?;
        problems.retain(|problem| known.iter().all(|known| known.message != problem.message));
        if !problems.is_empty() {
            return Err(Problems(problems).into());
        }
        let preview = match before {
            Some(_) => self.safe_to_show(&path, &after)?,
            // All of a new file is the caller's own text.
            None => Shown {
                path: self.name_of(&path),
                yaml: after.clone(),
                is_verbatim: true,
                checksum: None,
            },
        };
        Ok(Change {
            preview: json!(preview),
            path,
            before,
            after,
        })
    }

    fn new_file(&self, path: &Path) -> Result<PathBuf> {
        let file = self.resolve(path)?;
        if file.exists() {
            let shown = self.shown(&file).display();
            return Err(Error::Input(format!(
                "{shown} exists, and is never overwritten. Update it, or choose another name"
            )));
        }
        Ok(file)
    }

    pub fn creation(
        self: &Arc<Self>,
        content: &str,
        name: Option<&str>,
        client: Client,
    ) -> Result<Change> {
        let (file, library) = (yaml_as_json("content".as_ref(), content)?, self.library()?);
        let path = if file.get("scenarios").is_some() {
            library.join("evals").join(format!(
                "{}.yaml",
                verify_name(needed(name.or(file["name"].as_str()), "name")?)?
            ))
        } else if name.is_some() {
            return Err(Error::Input(
                "`name` is for an eval file. A test case's file is named by its `id`".to_owned(),
            ));
        } else {
            let [usual, older] = TEST_CASE_FOLDERS.map(|name| library.join(name));
            let id = verify_name(needed(file["id"].as_str(), "id")?)?;
            if older.is_dir() && !usual.is_dir() {
                older
            } else {
                usual
            }
            .join(format!("{id}.yaml"))
        };
        let is_json = serde_json::from_str::<Value>(content).is_ok();
        let yaml = is_json
            .then(|| yaml_serde::to_string(&file).ok())
            .flatten()
            .unwrap_or_else(|| content.to_owned());
        let end = if yaml.ends_with('\n') { "" } else { "\n" };
        self.checked(
            self.new_file(&path)?,
            None,
            format!("# {MARK}\n{yaml}{end}"),
            &client,
        )
    }

    pub fn update(
        self: &Arc<Self>,
        path: &Path,
        edits: &[Edit],
        seen: Option<&str>,
        client: Client,
    ) -> Result<Change> {
        let (before, file) = self.parsed(path)?;
        if seen.is_some_and(|seen| seen != checksum(&before)) {
            return Err(changed_meanwhile());
        }
        let kind =
            Kind::of(path, &file).filter(|kind| matches!(kind, Kind::TestCase | Kind::EvalFile));
        kind.ok_or_else(|| {
            Error::Input("only test cases and eval files can be updated".to_owned())
        })?;
        if edits.is_empty() || edits.iter().any(|edit| edit.pointer == "/id") {
            return Err(Error::Input(
                "give one or more edits, and none of `id`, which other files refer to".to_owned(),
            ));
        }
        let after = edits.iter().try_fold(before.clone(), |text, edit| {
            edit.apply(self.shown(path), &text)
        })?;
        self.checked(path.to_owned(), Some(before), after, &client)
    }

    pub fn report(self: &Arc<Self>, name: &str, markdown: &str) -> Result<Change> {
        let name = verify_name(name.strip_suffix(".md").unwrap_or(name))?;
        let path = self.new_file(&self.library()?.join(REPORTS).join(format!("{name}.md")))?;
        let after = format!("{}\n\n*{MARK}*\n", markdown.trim_end());
        Ok(Change {
            preview: json!({ "path": self.shown(&path), "bytes": after.len() }),
            path,
            before: None,
            after,
        })
    }

    pub fn write(
        &self,
        Change {
            path,
            before,
            after,
            mut preview,
        }: Change,
    ) -> Result<Value> {
        let _alone = self.writing.lock().unwrap_or_else(PoisonError::into_inner);
        if before.is_some() && before != Some(self.text(&path)?) {
            return Err(changed_meanwhile());
        }
        let folder = path.parent().unwrap_or(&path);
        let write = || {
            std::fs::create_dir_all(folder)?;
            let mut file = tempfile::Builder::new()
                .permissions(PermissionsExt::from_mode(0o666))
                .tempfile_in(folder)?;
            if before.is_some() {
                file.as_file()
                    .set_permissions(path.metadata()?.permissions())?;
            }
            file.write_all(after.as_bytes())?;
            file.as_file().sync_all()?;
            Ok(if before.is_some() {
                file.persist(&path)
            } else {
                file.persist_noclobber(&path)
            }?)
        };
        write().map_err(Error::at(self.shown(&path)))?;
        preview["checksum"] = checksum(&after).into();
        Ok(preview)
    }
}
