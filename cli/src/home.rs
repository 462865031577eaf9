//! The folder of the local history. Traces hold whatever the tools returned, so only its owner may read them.

use std::fs::{DirBuilder, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use etcetera::BaseStrategy;
use evalfarm_worker::variable;

use crate::{Error, Result};

const DATABASE: &str = "history.db";
const FOLDERS: [&str; 2] = ["traces", "locks"];
/// SQLite creates these with the permissions of the database.
const BESIDE_DATABASE: [&str; 2] = ["history.db-wal", "history.db-shm"];
const GROUP_AND_OTHERS: u32 = 0o077;

/// Where it is, or would be.
pub fn path() -> Result<PathBuf> {
    let of_platform = || {
        Some(
            etcetera::base_strategy::choose_native_strategy()
                .ok()?
                .data_dir()
                .join("evalfarm"),
        )
    };
    let home = variable("EVALFARM_HOME")
        .map(PathBuf::from)
        .or_else(of_platform);
    home.ok_or_else(|| Error::Usage("there is no home folder. Set EVALFARM_HOME".to_owned()))
}

/// Creates it if it is missing.
pub fn home() -> Result<PathBuf> {
    let home = path()?;
    create_private_folder(&home)
        .and_then(|()| home.canonicalize())
        .map_err(Error::at(&home))
}

pub fn create_private_folder(folder: &Path) -> io::Result<()> {
    DirBuilder::new().mode(0o700).recursive(true).create(folder)
}

/// `home` itself is left as it is: the user may have named a folder that holds other things too.
pub fn make_history_private(home: &Path) -> Result<()> {
    for folder in FOLDERS.map(|name| home.join(name)) {
        create_private_folder(&folder)
            .and_then(|()| shut_out_others(&folder))
            .map_err(Error::at(&folder))?;
    }
    // One that exists is never opened here, because closing it would drop SQLite's locks in this process.
    let database = home.join(DATABASE);
    match File::options()
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(&database)
    {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => {
            return Err(Error::File(database, error));
        }
        _ => {}
    }
    for file in BESIDE_DATABASE
        .map(|name| home.join(name))
        .iter()
        .chain([&database])
    {
        shut_out_others(file).map_err(Error::at(file))?;
    }
    Ok(())
}

fn shut_out_others(path: &Path) -> io::Result<()> {
    let changed = path
        .metadata()
        .and_then(|metadata| match metadata.permissions().mode() {
            mode if mode & GROUP_AND_OTHERS == 0 => Ok(()),
            mode => {
                std::fs::set_permissions(path, Permissions::from_mode(mode & !GROUP_AND_OTHERS))
            }
        });
    match changed {
        // Permission is denied for another user's file, and on a disk that has no permissions.
        Err(error)
            if matches!(
                error.kind(),
                ErrorKind::NotFound | ErrorKind::PermissionDenied
            ) =>
        {
            Ok(())
        }
        other => other,
    }
}
