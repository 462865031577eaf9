//! The user's folders. The MCP server and the dashboard read and write nothing outside them, and nothing hidden in them.

mod allowlist;
mod browse;
mod change;
mod edit;
mod error;
pub mod git;
mod guard;
mod submit;
mod view;

use std::collections::BTreeMap;
use std::io::{self, Cursor, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use evalfarm_evalfile::files::{Disk, Files, normalize, read_at_most};
use evalfarm_evalfile::load::{LIBRARY_SETTINGS, Problems, is_yaml, library_root};

pub use crate::browse::{Entry, Kind, Mention, Shown};
pub use crate::change::Change;
pub use crate::edit::Edit;
pub use crate::error::{Error, Result, needed, unknown};
pub use crate::submit::Source;

/// For all files of one eval, which travel in one message.
const MAX_MEBIBYTES: u64 = 48;

#[derive(Default)]
pub struct Workspace {
    /// Paths are given and shown from here. Like the others, it has no symbolic links.
    root: Option<PathBuf>,
    /// The folders that may be entered. None lies in another.
    open: Vec<PathBuf>,
    library: Option<PathBuf>,
    /// Makes comparing a file and replacing it one step.
    writing: Mutex<()>,
}

impl Workspace {
    /// Some hosts start their servers in `/`, which nobody means as a workspace.
    pub fn at(folder: &Path) -> Result<Self> {
        let root = Some(folder.canonicalize().map_err(Error::at(folder))?)
            .filter(|root| root.parent().is_some());
        Ok(Self {
            open: root.iter().cloned().collect(),
            root,
            ..Self::default()
        })
    }

    /// The library is the one that is named, or else the one that the eval files would find.
    pub fn of_folders(evals: Option<&Path>, library: Option<&Path>) -> Result<Self> {
        let real = |folder: &Path| {
            folder
                .read_dir()
                .and_then(|_| folder.canonicalize())
                .map_err(Error::at(folder))
        };
        let (evals, library) = (evals.map(real).transpose()?, library.map(real).transpose()?);
        let found = || library_root(&Disk, &evals.as_ref()?.join("eval.yaml"));
        let mut open: Vec<_> = library
            .clone()
            .or_else(found)
            .into_iter()
            .chain(evals.clone())
            .collect();
        open.sort();
        open.dedup_by(|inner, outer| inner.starts_with(outer));
        let holds_all = |above: &&Path| open.iter().all(|folder| folder.starts_with(above));
        let root = open
            .first()
            .and_then(|first| first.ancestors().find(holds_all))
            .map(Path::to_owned);
        Ok(Self {
            root,
            open,
            library,
            writing: Mutex::default(),
        })
    }

    pub fn has_folders(&self) -> bool {
        self.root.is_some()
    }

    fn root(&self) -> Result<&Path> {
        self.root.as_deref().ok_or(Error::NoWorkspace)
    }

    fn shown<'a>(&self, path: &'a Path) -> &'a Path {
        self.root
            .as_ref()
            .and_then(|root| path.strip_prefix(root).ok())
            .unwrap_or(path)
    }

    /// Where a path really leads, if it may be entered. It need not exist yet.
    fn resolve(&self, path: &Path) -> Result<PathBuf> {
        let root = self.root()?;
        let given = normalize(&root.join(path));
        let outside = || Error::Outside(self.shown(path).to_owned());
        let existing = given
            .ancestors()
            .find(|part| part.symlink_metadata().is_ok())
            .ok_or_else(outside)?;
        let mut real = existing.canonicalize().map_err(|_| outside())?;
        real.extend(given.strip_prefix(existing).map_err(|_| outside())?);
        let is_hidden = |name: &std::ffi::OsStr| {
            name.as_encoded_bytes().starts_with(b".") && name != LIBRARY_SETTINGS
        };
        let is_open = self
            .open
            .iter()
            .flat_map(|open| real.strip_prefix(open))
            .any(|inside| !inside.iter().any(is_hidden));
        if is_open { Ok(real) } else { Err(outside()) }
    }

    pub fn file(&self, path: &str) -> Result<PathBuf> {
        let file = self.resolve(path.as_ref())?;
        if file.is_file() {
            Ok(file)
        } else {
            Err(Error::Input(format!(
                "there is no file `{path}` in the workspace"
            )))
        }
    }

    fn bytes(&self, path: &Path) -> io::Result<Vec<u8>> {
        let file = self.resolve(path).map_err(io::Error::other)?;
        if !file.is_file() {
            return Err(io::ErrorKind::NotFound.into());
        }
        read_at_most(std::fs::File::open(file)?, MAX_MEBIBYTES)
    }

    pub fn text(&self, path: &Path) -> Result<String> {
        let bytes = self
            .bytes(path)
            .and_then(|bytes| String::from_utf8(bytes).map_err(io::Error::other));
        bytes.map_err(Error::at(self.shown(path)))
    }

    /// The folder of agents.yaml, servers.yaml, test-cases/, evals/ and reports/. MCPLab keeps them in mcplab/.
    fn library(self: &Arc<Self>) -> Result<PathBuf> {
        let root = self.root()?;
        let found = || library_root(&Snapshot::of(self), &root.join("mcplab/eval.yaml"));
        Ok(self
            .library
            .clone()
            .or_else(found)
            .unwrap_or_else(|| root.to_owned()))
    }
}

/// The workspace as the loader sees it. It keeps what was read, so that what was checked is what is sent.
struct Snapshot {
    workspace: Arc<Workspace>,
    read: Mutex<BTreeMap<PathBuf, Vec<u8>>>,
}

impl Snapshot {
    fn of(workspace: &Arc<Workspace>) -> Self {
        Self {
            workspace: workspace.clone(),
            read: Mutex::default(),
        }
    }

    fn files(&self) -> std::sync::MutexGuard<'_, BTreeMap<PathBuf, Vec<u8>>> {
        self.read.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The loader quotes what it does not understand, which may be a secret in the wrong place.
    fn safe_problems(&self, problems: Problems) -> Problems {
        let files = self.files();
        let yaml_files = files.iter().filter(|(path, _)| is_yaml(path));
        view::safe_problems(
            problems,
            yaml_files.filter_map(|(path, bytes)| Some((&**path, str::from_utf8(bytes).ok()?))),
        )
    }

    /// As though the file were on the disk.
    fn with(self, path: &Path, text: &str) -> Self {
        self.files().insert(path.to_owned(), text.into());
        self
    }
}

impl Files for Snapshot {
    fn open(&self, path: &Path) -> io::Result<Box<dyn Read + Send>> {
        let mut files = self.files();
        if !files.contains_key(path) {
            let bytes = self.workspace.bytes(path)?;
            if (bytes.len() + files.values().map(Vec::len).sum::<usize>()) as u64
                > MAX_MEBIBYTES << 20
            {
                return Err(io::Error::other(format!(
                    "the eval's files are over {MAX_MEBIBYTES} MiB. Use `evalfarm run`"
                )));
            }
            files.insert(path.to_owned(), bytes);
        }
        Ok(Box::new(Cursor::new(files[path].clone())))
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<PathBuf>> {
        let mut paths = self
            .workspace
            .resolve(folder)
            .ok()
            .and_then(|_| Disk.list(folder).ok())
            .unwrap_or_default();
        paths.extend(
            self.files()
                .keys()
                .filter(|path| path.parent() == Some(folder))
                .cloned(),
        );
        paths.retain(|path| self.is_file(path));
        paths.sort();
        paths.dedup();
        if paths.is_empty() {
            Err(io::ErrorKind::NotFound.into())
        } else {
            Ok(paths)
        }
    }

    fn is_file(&self, path: &Path) -> bool {
        self.files().contains_key(path)
            || self
                .workspace
                .resolve(path)
                .is_ok_and(|file| file.is_file())
    }
}
