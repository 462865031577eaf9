//! Which local process runs which run. The system frees a file lock the moment that its process dies.

use std::collections::HashMap;
use std::fs::{File, TryLockError};
use std::path::PathBuf;

use parking_lot::Mutex;

use crate::{Error, Result};

pub struct RunLocks {
    folder: PathBuf,
    held: Mutex<HashMap<String, File>>,
}

impl RunLocks {
    pub fn in_folder(folder: PathBuf) -> Result<Self> {
        std::fs::create_dir_all(&folder).map_err(|error| Error::File(folder.clone(), error))?;
        Ok(Self {
            folder,
            held: Mutex::default(),
        })
    }

    fn with_file<T>(
        &self,
        name: &str,
        action: impl FnOnce(File) -> std::io::Result<T>,
    ) -> Result<T> {
        let path = self.folder.join(name);
        File::options()
            .create(true)
            .append(true)
            .open(&path)
            .and_then(action)
            .map_err(|error| Error::File(path, error))
    }

    /// Keeps two processes from creating or migrating the history at once.
    pub fn for_opening(&self) -> Result<File> {
        self.with_file("history", |file| file.lock().map(|()| file))
    }

    /// False when another process has the run.
    pub fn take(&self, run_folder: &str) -> Result<bool> {
        if self.is_mine(run_folder) {
            return Ok(true);
        }
        self.with_file(run_folder, |file| match file.try_lock() {
            Ok(()) => Ok(self
                .held
                .lock()
                .insert(run_folder.to_owned(), file)
                .is_none()),
            Err(TryLockError::WouldBlock) => Ok(false),
            Err(TryLockError::Error(error)) => Err(error),
        })
    }

    pub fn is_mine(&self, run_folder: &str) -> bool {
        self.held.lock().contains_key(run_folder)
    }

    pub fn mine(&self) -> Vec<String> {
        self.held.lock().keys().cloned().collect()
    }

    pub fn is_taken(&self, run_folder: &str) -> bool {
        File::open(self.folder.join(run_folder))
            .is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    pub fn release(&self, run_folder: &str) -> bool {
        self.held.lock().remove(run_folder).is_some()
    }

    pub fn remove(&self, run_folder: &str) {
        std::fs::remove_file(self.folder.join(run_folder)).ok();
        self.release(run_folder);
    }
}
