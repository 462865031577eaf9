//! The loader's only way to files, so that a coordinator can serve it an upload and never its own disk.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Cursor, Read};
use std::path::{Component, Path, PathBuf};

pub use crate::load::batch::eval_files_in;

/// Paths are absolute and hold no `.` or `..`. An upload is a tree of its own, rooted at `/`.
pub trait Files: Send + Sync {
    fn open(&self, path: &Path) -> io::Result<Box<dyn Read + Send>>;
    /// The files directly in `folder`, sorted. `NotFound` when there is no such folder.
    fn list(&self, folder: &Path) -> io::Result<Vec<PathBuf>>;
    fn is_file(&self, path: &Path) -> bool;
    /// A saved prompt's text, or a saved dataset's rows as JSON.
    fn saved(&self, _: &Saved) -> io::Result<String> {
        Err(io::Error::other(
            "saved prompts and datasets cannot be used here",
        ))
    }
}

/// Something in the history that an eval file names.
pub struct Saved {
    pub kind: SavedKind,
    pub name: String,
    /// `None` for the newest.
    pub version: Option<u32>,
}

#[derive(Clone, Copy)]
pub enum SavedKind {
    Prompt,
    Dataset,
}

pub struct Disk;

impl Files for Disk {
    fn open(&self, path: &Path) -> io::Result<Box<dyn Read + Send>> {
        Ok(Box::new(fs::File::open(path)?))
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<PathBuf>> {
        let mut paths = fs::read_dir(folder)?
            .map(|entry| Ok(entry?.path()))
            .collect::<io::Result<Vec<_>>>()?;
        paths.retain(|path| path.is_file());
        paths.sort();
        Ok(paths)
    }

    fn is_file(&self, path: &Path) -> bool {
        path.is_file()
    }
}

#[derive(Debug, Clone, Default)]
pub struct Memory(pub BTreeMap<PathBuf, Vec<u8>>);

impl Files for Memory {
    fn open(&self, path: &Path) -> io::Result<Box<dyn Read + Send>> {
        let bytes = self.0.get(path).ok_or(io::ErrorKind::NotFound)?;
        Ok(Box::new(Cursor::new(bytes.clone())))
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<PathBuf>> {
        let mut below = self
            .0
            .keys()
            .filter(|path| path.starts_with(folder) && *path != folder)
            .peekable();
        below.peek().ok_or(io::ErrorKind::NotFound)?;
        Ok(below
            .filter(|path| path.parent() == Some(folder))
            .cloned()
            .collect())
    }

    fn is_file(&self, path: &Path) -> bool {
        self.0.contains_key(path)
    }
}

/// The form that [`Files`] expects. A relative path starts at `/`, and `..` stops there.
pub fn normalize(path: &Path) -> PathBuf {
    let mut normal = PathBuf::from("/");
    for component in path.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir => _ = normal.pop(),
            other => normal.push(other),
        }
    }
    normal
}

pub fn folder_of(path: &Path) -> PathBuf {
    path.parent().unwrap_or(path).to_owned()
}

pub(crate) fn extension_of(path: &Path) -> String {
    path.extension()
        .unwrap_or_default()
        .to_string_lossy()
        .to_lowercase()
}

/// Drops a byte order mark, and turns UTF-16 that has one into UTF-8.
pub(crate) fn decoded(reader: impl Read) -> impl Read {
    encoding_rs_io::DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build(reader)
}

pub fn read_at_most(reader: impl Read, mebibytes: u64) -> io::Result<Vec<u8>> {
    let limit = mebibytes << 20;
    let mut bytes = Vec::new();
    if reader.take(limit + 1).read_to_end(&mut bytes)? as u64 > limit {
        return Err(io::Error::new(
            io::ErrorKind::FileTooLarge,
            format!("it is over the limit of {mebibytes} MiB"),
        ));
    }
    Ok(bytes)
}
