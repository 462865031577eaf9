//! Which folder below `--runs-dir` a run is written to. Ids repeat between histories, which may share that folder.

use std::fs::File;
use std::io::{self, BufReader, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use evalfarm_model::keys::key;
use evalfarm_proto::Run;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// Says whose a folder is from the moment that it is taken. results.json says so only once it is whole.
const MARKER: &str = ".run.json";
const WRITTEN: [&str; 4] = ["summary.md", "report.html", "trace.jsonl", "results.json"];

/// What stays the same for a run, under the names that [`Run`] has for it.
#[derive(Serialize, Deserialize)]
struct Identity {
    id: u64,
    created_at: String,
    config_hash: String,
    /// Empty in the files of older versions.
    #[serde(default)]
    uid: String,
}

#[derive(Deserialize)]
struct ResultsJson {
    run: Identity,
}

impl Identity {
    fn of(run: &Run) -> Self {
        Self {
            id: run.id,
            created_at: run.created_at.clone(),
            config_hash: run.config_hash.clone(),
            uid: run.uid.clone(),
        }
    }

    fn is(&self, other: &Self) -> bool {
        let is_other_uid = self.uid != other.uid && !self.uid.is_empty() && !other.uid.is_empty();
        self.id == other.id
            && self.created_at == other.created_at
            && self.config_hash == other.config_hash
            && !is_other_uid
    }

    /// For when another run has the folder named by the id.
    fn long_name(&self) -> String {
        format!("{}-{:016x}", self.id, key(&[&self.created_at, &self.uid]))
    }
}

fn read<T: DeserializeOwned>(file: &Path) -> Option<T> {
    serde_json::from_reader(BufReader::new(File::open(file).ok()?)).ok()
}

/// Of two writers that come at once, one leaves its marker and the other leaves none.
fn try_to_mark(folder: &Path, run: &Identity) -> io::Result<()> {
    std::fs::create_dir_all(folder)?;
    let marker = tempfile::Builder::new()
        .permissions(PermissionsExt::from_mode(0o666))
        .tempfile_in(folder)?;
    serde_json::to_writer(&marker, run)?;
    match marker.persist_noclobber(folder.join(MARKER)) {
        Err(failed) if failed.error.kind() != ErrorKind::AlreadyExists => Err(failed.error),
        _ => Ok(()),
    }
}

/// False when the folder is another run's, or holds results whose run cannot be told.
fn take(folder: &Path, run: &Identity) -> io::Result<bool> {
    let marker = folder.join(MARKER);
    if !marker.exists() {
        // A CI system's artifacts often come back without their hidden files.
        let has_files = WRITTEN.iter().any(|name| folder.join(name).exists());
        let is_own = || {
            read(&folder.join("results.json"))
                .is_some_and(|results: ResultsJson| results.run.is(run))
        };
        if has_files && !is_own() {
            return Ok(false);
        }
        try_to_mark(folder, run)?;
    }
    Ok(read(&marker).is_some_and(|owner: Identity| owner.is(run)))
}

/// Gives the run's own folder, which then exists.
pub fn claim(runs_dir: &Path, run: &Run) -> Result<PathBuf> {
    let identity = Identity::of(run);
    let by_id = runs_dir.join(run.id.to_string());
    let by_long_name = runs_dir.join(identity.long_name());
    if !by_long_name.exists() && take(&by_id, &identity).map_err(Error::at(&by_id))? {
        return Ok(by_id);
    }
    std::fs::create_dir_all(&by_long_name).map_err(Error::at(&by_long_name))?;
    Ok(by_long_name)
}
