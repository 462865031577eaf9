//! What a run keeps in object storage, all under `runs/<folder>/`:
//!
//! - `plan.json.zst`: the spec, and where each chunk of cases starts
//! - `cases/<n>.jsonl.zst`: cases in the run's shuffled order
//! - `files/<sha256>`: attachments
//! - `catalogues.json.zst`: the servers' versions and tools
//! - `packs/<id>.jsonl.zst`: traces, one zstd frame each
//!
//! `errands/` holds large worker requests and answers while they are on their way.

mod catalogues;
mod draft;
mod pack;
mod payloads;
mod plan;
mod storage;

pub use crate::draft::Draft;
pub use crate::pack::{Frame, Pack};
pub use crate::plan::{Chunk, Plan};
pub use crate::storage::Storage;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "cannot use the trace store: {0}. EVALFARM_TRACES_URL takes s3://…, gs://…, az://… or file:///…"
    )]
    Open(Box<dyn std::error::Error + Send + Sync>),
    #[error("the trace store failed: {0}")]
    Store(object_store::Error),
    #[error(
        "{0} is not in the trace store. Check that every process has the same EVALFARM_TRACES_URL"
    )]
    Missing(String),
    #[error("cannot use a temporary file: {0}. Free some space in TMPDIR")]
    Spool(#[from] std::io::Error),
    #[error("{key} in the trace store is damaged: {reason}")]
    Damaged { key: String, reason: String },
    #[error("{key} was written in format {version} by a newer evalfarm. Upgrade this one")]
    Newer { key: String, version: u32 },
    #[error(
        "a worker request or its answer is over the limit of {0} MiB. Use fewer servers or tools"
    )]
    PayloadTooLarge(usize),
    /// An error that several readers of one cached object share.
    #[error(transparent)]
    Shared(#[from] std::sync::Arc<Error>),
}

impl From<object_store::Error> for Error {
    fn from(error: object_store::Error) -> Self {
        match error {
            object_store::Error::NotFound { path, .. } => Self::Missing(path),
            other => Self::Store(other),
        }
    }
}

impl Error {
    /// Whether asking again cannot help.
    pub fn is_final(&self) -> bool {
        match self {
            Self::Store(_) | Self::Spool(_) => false,
            Self::Shared(error) => error.is_final(),
            _ => true,
        }
    }

    fn damaged(key: &str, reason: impl ToString) -> Self {
        Self::Damaged {
            key: key.to_owned(),
            reason: reason.to_string(),
        }
    }
}

pub type Result<T> = std::result::Result<T, Error>;

const COMPRESSION_LEVEL: i32 = 1;
