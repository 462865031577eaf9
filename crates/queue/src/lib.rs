//! Jobs out, results back and control messages.
//!
//! A job message is handed out at most once. The database is the truth, and the coordinator sends a job again when
//! it is neither on the queue nor named in any worker's [`Presence`].

mod in_process;
mod jetstream;
mod message;

use async_trait::async_trait;
use futures::future::BoxFuture;
use futures::stream::BoxStream;

pub use crate::in_process::InProcess;
pub use crate::jetstream::{JetStream, NatsSettings};
pub use crate::message::{
    Assignment, Class, Control, Demand, Held, Job, Lane, Presence, Report, RunRound, Shares,
    Signal, TokenRequest, digest,
};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "cannot connect to NATS: {0}. Check EVALFARM_NATS_URL and the NATS credentials and certificates"
    )]
    Connect(async_nats::Error),
    #[error("NATS is not connected")]
    Disconnected,
    #[error(
        "NATS did not {action}: {cause}. Check that the server is up and has JetStream turned on"
    )]
    Request {
        action: &'static str,
        cause: async_nats::Error,
    },
}

pub type Result<T> = std::result::Result<T, Error>;

/// A place in the order of all jobs sent.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Mark {
    /// Changes whenever the queue has lost its contents.
    pub epoch: i64,
    pub sequence: u64,
}

/// Reports that come back unless they are confirmed.
pub struct Reports {
    pub reports: Vec<Report>,
    pub confirm: BoxFuture<'static, ()>,
}

#[async_trait]
pub trait Queue: Send + Sync {
    /// Gives the mark of the last job. After an error, any of the jobs may still have arrived.
    async fn send(&self, lane: &Lane, jobs: Vec<Job>) -> Result<Mark>;

    /// No job of the lane up to this mark is on the queue any more.
    async fn handed_out(&self, lane: &Lane) -> Result<Mark>;

    /// Removes a run's waiting jobs.
    async fn withdraw(&self, run: u64) -> Result<()>;

    /// Waits a short while for reports. It may give none.
    async fn reports(&self) -> Result<Reports>;

    /// Every lane that jobs may be waiting in.
    async fn lanes(&self) -> Result<Vec<Lane>>;

    /// Takes up to `most` jobs without waiting for any.
    async fn take(&self, lane: &Lane, most: usize) -> Result<Vec<Job>>;

    async fn report(&self, report: &Report) -> Result<()>;

    /// Best effort, like `announce`: whatever matters is said again.
    async fn broadcast(&self, control: Control);

    /// Those for all, and those for the named worker.
    async fn controls(&self, worker: &str) -> Result<BoxStream<'static, Control>>;

    async fn announce(&self, signal: Signal);

    async fn signals(&self) -> Result<BoxStream<'static, Signal>>;

    fn is_connected(&self) -> bool;
}
