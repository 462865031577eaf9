//! Turning a choice of eval into a request that carries the workspace's files.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use evalfarm_evalfile::load::{Discard, Options, Problems, load, load_server, yaml_as_json};
use evalfarm_proto::client::{Client, with_saved};
use evalfarm_proto::{ListToolsRequest, RunOptions, SubmitRunRequest};
use serde_json::{Value, json};

use super::{Snapshot, Workspace, git, guard};
use crate::{Error, Result};

pub enum Source {
    File(String),
    TestCase {
        id: String,
        judge: Option<String>,
    },
    /// Not the user's own.
    Text(String),
}

impl Snapshot {
    fn relative(&self, problems: Problems) -> Problems {
        self.safe_problems(problems)
            .relative_to(self.workspace.root.as_deref().unwrap_or("/".as_ref()))
    }

    /// Gives the library that it used.
    pub(crate) fn load(
        self: &Arc<Self>,
        config: &Path,
        options: &Options,
        client: Client,
    ) -> std::result::Result<Option<PathBuf>, Problems> {
        let loaded = load(
            &with_saved(self.clone(), async move || Ok(client.clone())),
            config,
            options,
            &mut Discard,
        );
        loaded
            .map(|loaded| loaded.library_root)
            .map_err(|problems| self.relative(problems))
    }

    fn request(&self, config: &Path, options: RunOptions) -> SubmitRunRequest {
        let files = std::mem::take(&mut *self.files()).into_iter();
        SubmitRunRequest {
            config_path: config.to_string_lossy().into_owned(),
            files: files
                .map(|(path, bytes)| (path.to_string_lossy().into_owned(), bytes))
                .collect(),
            options: Some(options),
            ..SubmitRunRequest::default()
        }
    }
}

/// An eval file for one test case.
pub fn around(id: &str, judge: Option<&str>) -> String {
    let mut eval = json!({ "name": id, "scenarios": [{ "ref": id }] });
    judge
        .into_iter()
        .for_each(|judge| eval["judge"] = judge.into());
    eval.to_string()
}

impl Workspace {
    /// Where an eval that is no file seems to lie, so that it finds the library.
    pub(crate) fn inline_path(self: &Arc<Self>) -> PathBuf {
        self.library().unwrap_or_else(|_| "/".into()).join("inline")
    }

    pub fn submission(
        self: Arc<Self>,
        source: Source,
        mut options: RunOptions,
        client: Client,
    ) -> Result<SubmitRunRequest> {
        let (files, inline) = (Snapshot::of(&self), self.inline_path());
        let (files, config) = match source {
            Source::File(path) => (files, self.eval_file(&path)?),
            Source::TestCase { id, judge } => {
                (files.with(&inline, &around(&id, judge.as_deref())), inline)
            }
            Source::Text(text) => {
                guard::verify(&Value::Null, &yaml_as_json("config".as_ref(), &text)?)?;
                (files.with(&inline, &text), inline)
            }
        };
        let revision = git::Revision::of(&config);
        options.git_commit = revision.commit;
        options.git_branch = revision.branch;
        options.pull_request = revision.is_pull_request;
        options.libraries_dir = self
            .library
            .iter()
            .map(|folder| folder.to_string_lossy())
            .collect();
        let (files, loading) = (Arc::new(files), options.for_loading()?);
        let library = files.load(&config, &loading, client)?.unwrap_or_default();
        Ok(files.request(
            &config,
            RunOptions {
                libraries_dir: library.to_string_lossy().into_owned(),
                ..options
            },
        ))
    }

    /// A report is a tool's own text and has passed no guard, so only YAML and JSON files may be run.
    fn eval_file(&self, path: &str) -> Result<PathBuf> {
        let file = self.file(path)?;
        if evalfarm_evalfile::load::is_yaml(&file)
            || file
                .extension()
                .is_some_and(|extension| extension == "json")
        {
            return Ok(file);
        }
        Err(Error::Input(format!(
            "`{path}` is not an eval file, whose name ends in .yaml, .yml or .json"
        )))
    }

    pub fn server(self: Arc<Self>, server: String, path: Option<&str>) -> Result<ListToolsRequest> {
        if server.contains("://") && !guard::is_plain_url(&server) {
            return Err(Error::Untrusted {
                place: "`server`".to_owned(),
                risk: "is a URL with a variable or a secret",
            });
        }
        let config = path.map_or_else(|| Ok(self.inline_path()), |path| self.eval_file(path))?;
        let files = Snapshot::of(&self);
        let libraries_dir = self
            .library
            .iter()
            .map(|folder| folder.to_string_lossy())
            .collect();
        let options = RunOptions {
            libraries_dir,
            ..RunOptions::default()
        };
        load_server(&files, &config, &server, &options.for_loading()?)
            .map_err(|problems| files.relative(problems))?;
        Ok(ListToolsRequest {
            server,
            eval: Some(files.request(&config, options)),
        })
    }
}
