//! Sending an eval file to a farm, with the files that loading it reads and no others.

use std::collections::BTreeSet;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use evalfarm_evalfile::files::{Disk, Files};
use evalfarm_proto::upload_run_request::Part;
use evalfarm_proto::{FileChunk, MAX_UPLOAD_BYTES, Run, SubmitRunRequest, UploadRunRequest};
use tokio::sync::mpsc;

use crate::error::is_passing;
use crate::farm::Farm;
use crate::{Error, Result};

const CHUNK_BYTES: u64 = 1 << 20;
const TRIES: u32 = 4;

/// The disk, and a note of which of its files mattered.
#[derive(Default)]
pub struct Noting(Mutex<BTreeSet<PathBuf>>);

impl Noting {
    fn note(&self, path: &Path) {
        self.0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .insert(path.to_owned());
    }

    pub fn into_paths(self) -> Vec<PathBuf> {
        self.0
            .into_inner()
            .unwrap_or_else(PoisonError::into_inner)
            .into_iter()
            .collect()
    }
}

impl Files for Noting {
    fn open(&self, path: &Path) -> io::Result<Box<dyn Read + Send>> {
        Disk.open(path).inspect(|_| self.note(path))
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<PathBuf>> {
        Disk.list(folder)
    }

    fn is_file(&self, path: &Path) -> bool {
        Disk.is_file(path)
    }
}

/// `request` has an idempotency key, so that a submission whose reply was lost can be sent again.
pub async fn submit(farm: &Farm, files: &[PathBuf], request: SubmitRunRequest) -> Result<Run> {
    let sizes = files.iter().map(|file| {
        file.metadata()
            .map(|metadata| metadata.len())
            .map_err(Error::at(file))
    });
    if sizes.sum::<Result<u64>>()? > MAX_UPLOAD_BYTES {
        let limit = MAX_UPLOAD_BYTES >> 30;
        return Err(Error::Usage(format!(
            "the eval's files are over a farm's limit of {limit} GiB. Split the dataset"
        )));
    }
    let mut tried = 0;
    loop {
        let (parts, mut to_send) = mpsc::channel(4);
        let (files, request) = (files.to_vec(), request.clone());
        let reading = tokio::task::spawn_blocking(move || read_parts(&files, request, &parts));
        let sent = farm
            .client()
            .upload_run(futures::stream::poll_fn(move |context| {
                to_send.poll_recv(context)
            }))
            .await;
        tried += 1;
        match sent {
            Ok(run) => return Ok(run.into_inner()),
            Err(status) if is_passing(status.code()) && tried < TRIES => {
                tokio::time::sleep(Duration::from_millis(200 << tried)).await;
            }
            Err(status) if reading.is_finished() => {
                return reading.await.unwrap_or(Ok(())).and(Err(status.into()));
            }
            Err(status) => return Err(status.into()),
        }
    }
}

/// After an error the request is never sent, so no run is made from half a file.
fn read_parts(
    files: &[PathBuf],
    request: SubmitRunRequest,
    parts: &mpsc::Sender<UploadRunRequest>,
) -> Result<()> {
    let send = |part| {
        parts
            .blocking_send(UploadRunRequest { part: Some(part) })
            .is_ok()
    };
    for path in files {
        let mut file = std::fs::File::open(path).map_err(Error::at(path))?;
        loop {
            let mut data = Vec::new();
            let read = file
                .by_ref()
                .take(CHUNK_BYTES)
                .read_to_end(&mut data)
                .map_err(Error::at(path))?;
            if !send(Part::Chunk(FileChunk {
                path: path.to_string_lossy().into_owned(),
                data,
            })) {
                return Ok(());
            }
            if (read as u64) < CHUNK_BYTES {
                break;
            }
        }
    }
    send(Part::Submit(request));
    Ok(())
}
