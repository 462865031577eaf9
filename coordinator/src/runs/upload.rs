//! A submission's files. They form a tree of their own, so no path in an eval file leads to the coordinator's disk.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use evalfarm_evalfile::files::{Files, normalize};
use evalfarm_proto::{MAX_UPLOAD_BYTES, SubmitRunRequest};
use tempfile::TempDir;

use crate::{Error, Result, Submission};

const MAX_FILES: usize = 100_000;
const MAX_PATH_BYTES: usize = 4096;

pub struct Upload {
    spool: TempDir,
    /// Each file is spooled under its number, never under a name that the client chose.
    numbers: BTreeMap<PathBuf, usize>,
    bytes: u64,
}

fn place(path: &str) -> Result<PathBuf> {
    if path.len() > MAX_PATH_BYTES {
        return Err(Error::TooLarge {
            what: "a file's path",
            limit: format!("{MAX_PATH_BYTES} bytes"),
        });
    }
    Ok(normalize(&Path::new("/").join(path)))
}

impl Upload {
    pub fn new() -> Result<Self> {
        let spool = TempDir::with_prefix("evalfarm-upload-")
            .map_err(|error| Error::File(std::env::temp_dir(), error))?;
        Ok(Self {
            spool,
            numbers: BTreeMap::new(),
            bytes: 0,
        })
    }

    fn spooled(&self, number: usize) -> PathBuf {
        self.spool.path().join(number.to_string())
    }

    pub fn append(&mut self, path: &str, data: &[u8]) -> Result<()> {
        self.bytes += data.len() as u64;
        if self.bytes > MAX_UPLOAD_BYTES {
            return Err(Error::TooLarge {
                what: "the upload",
                limit: format!("{} GiB", MAX_UPLOAD_BYTES >> 30),
            });
        }
        let next = self.numbers.len();
        let number = *self.numbers.entry(place(path)?).or_insert(next);
        if number >= MAX_FILES {
            return Err(Error::TooLarge {
                what: "the number of files",
                limit: MAX_FILES.to_string(),
            });
        }
        let spooled = self.spooled(number);
        let written = File::options()
            .create(true)
            .append(true)
            .open(&spooled)
            .and_then(|mut file| file.write_all(data));
        written.map_err(|error| Error::File(spooled, error))
    }

    pub fn finish(mut self, request: SubmitRunRequest, submitted_by: String) -> Result<Submission> {
        let path = if request.config_path.is_empty() {
            "eval.yaml"
        } else {
            &request.config_path
        };
        for (path, data) in &request.files {
            self.append(path, data)?;
        }
        let config = place(path)?;
        match (request.config_yaml.is_empty(), self.is_file(&config)) {
            (false, false) => self.append(path, request.config_yaml.as_bytes())?,
            (true, true) => {}
            _ => {
                return Err(Error::Request(
                    "give the eval file once: as config_yaml, or as the file at config_path".into(),
                ));
            }
        }
        let (options, idempotency_key) =
            (request.options.unwrap_or_default(), request.idempotency_key);
        Ok(Submission {
            files: std::sync::Arc::new(self),
            config,
            options,
            idempotency_key,
            submitted_by,
        })
    }
}

fn not_sent() -> io::Error {
    io::Error::new(
        io::ErrorKind::NotFound,
        "it is not among the files sent with the eval file",
    )
}

impl Files for Upload {
    fn open(&self, path: &Path) -> io::Result<Box<dyn Read + Send>> {
        Ok(Box::new(File::open(
            self.spooled(*self.numbers.get(path).ok_or_else(not_sent)?),
        )?))
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<PathBuf>> {
        let inside: Vec<_> = self
            .numbers
            .keys()
            .filter(|path| path.parent() == Some(folder))
            .cloned()
            .collect();
        if inside.is_empty() {
            Err(not_sent())
        } else {
            Ok(inside)
        }
    }

    fn is_file(&self, path: &Path) -> bool {
        self.numbers.contains_key(path)
    }
}
