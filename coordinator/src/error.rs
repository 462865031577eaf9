use std::net::SocketAddr;
use std::path::PathBuf;

use evalfarm_evalfile::load::Problems;
use evalfarm_proto::BadOption;
use sqlx::migrate::MigrateError;
use tonic::{Code, Status};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    EvalFile(#[from] Problems),
    #[error(transparent)]
    Option(#[from] BadOption),
    #[error("{0}")]
    Request(String),
    #[error("{what} is over the limit of {limit}")]
    TooLarge { what: &'static str, limit: String },
    #[error("there is no run {0}. `evalfarm results list` shows the runs")]
    NoRun(u64),
    #[error(
        "job {job} of run {run} has no trace. `evalfarm results show {run} --jobs` lists the jobs that have one"
    )]
    NoTrace { run: u64, job: u64 },
    #[error(
        "run {0} is still running. Follow it with `evalfarm watch {0}`, or end it with `evalfarm cancel {0}`"
    )]
    StillRunning(u64),
    #[error("run {0} is still stopping. Try again in a few seconds")]
    StillStopping(u64),
    #[error(
        "this idempotency key made run {0}, from another eval file or other options. Use a new key"
    )]
    KeyReused(u64),
    #[error(
        "{0} has no price, so a budget in dollars cannot be kept. Give the agent a `price`, add one to the settings, or use --budget-tokens"
    )]
    Unpriced(String),
    #[error(
        "run {0} is not a complete run, so it cannot be a baseline. Finish it with `evalfarm retry {0}`, or name another"
    )]
    NotABaseline(u64),
    #[error(
        "run {run} is the accepted baseline of `{reference}`, and gates are held against it. \
         To delete it, first give that up: evalfarm baseline clear {run}"
    )]
    AcceptedBaseline { run: u64, reference: String },
    #[error("cannot resume: {0}")]
    SecretsGone(String),
    #[error("no worker serves the pool `{0}`. Start one with `evalfarm worker --pool {0}`")]
    NoWorker(String),
    #[error("worker {worker} could not do what it was asked: {problem}")]
    WorkerRequest { worker: String, problem: String },
    #[error("{0} workers died one after the other while they were at it. Look at their logs")]
    WorkersDied(u32),
    #[error("{0}")]
    Server(String),
    #[error(
        "sign-ins are stored encrypted, and the coordinator has no key. Set EVALFARM_LOGIN_KEY on every coordinator \
         to the same 32 or more random characters, such as from `openssl rand -hex 32`"
    )]
    NoLoginKey,

    #[error("there is no saved {kind} {name}. {choices}")]
    NotSaved {
        kind: &'static str,
        name: String,
        choices: String,
    },
    #[error(
        "the prompt `{name}` is at version {version}. To update that version, give its checksum: {checksum}"
    )]
    PromptChanged {
        name: String,
        version: u32,
        checksum: String,
    },
    #[error("there is no prompt `{0}` to update. To create it, give no checksum")]
    PromptGone(String),
    #[error("{0}")]
    Model(String),

    #[error(
        "this needs a valid token. Set EVALFARM_TOKEN, or send the header `authorization: Bearer <token>`. \
         Until a token is created, use the one that `evalfarm serve` named when it started"
    )]
    Unauthenticated,
    #[error("this needs a token with the role `{needed}`, and yours has `{held}`")]
    Forbidden {
        needed: &'static str,
        held: &'static str,
    },
    #[error("requests from web pages, or under another host name, are refused")]
    Foreign,
    #[error(
        "on a local history an eval file runs as its owner, so sending one needs an admin token. \
         Create one with `evalfarm token create NAME --role admin`, or use `evalfarm run` without EVALFARM_URL"
    )]
    RunsAsOwner,
    #[error("a token named `{0}` is in use. Revoke it, or choose another name")]
    TokenExists(String),
    #[error("no token named `{0}` is in use. `evalfarm token list` shows them")]
    NoToken(String),
    #[error(
        "{0} is not a loopback address, and no token is in use. \
         Create one first: evalfarm token create NAME --role admin"
    )]
    NeedsTokens(SocketAddr),
    #[error("cannot listen on {0}: {1}. Choose another address with --listen or --port")]
    Listen(SocketAddr, std::io::Error),
    #[error("cannot use the TLS certificate and key: {0}. Both must be PEM files")]
    Tls(std::io::Error),

    #[error("the database failed: {0}")]
    Database(#[from] sqlx::Error),
    #[error("cannot connect to Postgres: {0}. Check EVALFARM_DATABASE_URL")]
    Connect(sqlx::Error),
    #[error(
        "cannot open the history at {0}: {1}. Check that its disk has space and can be written"
    )]
    History(PathBuf, sqlx::Error),
    #[error("the database was written by a newer evalfarm. Upgrade this one")]
    NewerDatabase,
    #[error("cannot bring the database up to date: {0}")]
    Migration(MigrateError),
    #[error("the database holds a row that cannot be read: {0}")]
    Row(#[from] serde_json::Error),
    #[error(transparent)]
    Storage(#[from] evalfarm_traces::Error),
    #[error(transparent)]
    Queue(#[from] evalfarm_queue::Error),
    #[error("cannot use {0}: {1}")]
    File(PathBuf, std::io::Error),
    #[error("evalfarm has a bug: {0}")]
    Panic(#[from] tokio::task::JoinError),
}

pub type Result<T> = std::result::Result<T, Error>;

impl From<MigrateError> for Error {
    fn from(error: MigrateError) -> Self {
        match error {
            MigrateError::VersionMissing(_) => Self::NewerDatabase,
            other => Self::Migration(other),
        }
    }
}

impl Error {
    pub(crate) fn not_one_of<'a>(
        what: &str,
        given: &str,
        known: impl IntoIterator<Item = &'a str>,
    ) -> Self {
        Self::Request(format!(
            "`{given}` is not {what}. Choose from: {}",
            Vec::from_iter(known).join(", ")
        ))
    }

    pub fn code(&self) -> Code {
        match self {
            Self::EvalFile(_) | Self::Option(_) | Self::Request(_) | Self::TooLarge { .. } => {
                Code::InvalidArgument
            }
            Self::Unpriced(_) | Self::NotABaseline(_) => Code::InvalidArgument,
            Self::NoWorker(_)
            | Self::WorkersDied(_)
            | Self::WorkerRequest { .. }
            | Self::Server(_) => Code::Unavailable,
            Self::NoLoginKey | Self::AcceptedBaseline { .. } => Code::FailedPrecondition,
            Self::NoRun(_) | Self::NoTrace { .. } | Self::NoToken(_) => Code::NotFound,
            Self::StillRunning(_) | Self::StillStopping(_) | Self::SecretsGone(_) => {
                Code::FailedPrecondition
            }
            Self::NeedsTokens(_) | Self::Listen(..) | Self::Tls(_) | Self::NewerDatabase => {
                Code::FailedPrecondition
            }
            Self::KeyReused(_) | Self::TokenExists(_) => Code::AlreadyExists,
            Self::NotSaved { .. } | Self::PromptGone(_) => Code::NotFound,
            Self::PromptChanged { .. } => Code::Aborted,
            Self::Model(_) => Code::Unavailable,
            Self::Unauthenticated => Code::Unauthenticated,
            Self::Forbidden { .. } | Self::Foreign | Self::RunsAsOwner => Code::PermissionDenied,
            Self::Storage(error) if error.is_final() => Code::DataLoss,
            Self::Database(_) | Self::Connect(_) | Self::Storage(_) | Self::Queue(_) => {
                Code::Unavailable
            }
            Self::History(..)
            | Self::Migration(_)
            | Self::Row(_)
            | Self::File(..)
            | Self::Panic(_) => Code::Internal,
        }
    }
}

/// A status travels in a header, and gRPC clients cap those at 8 KiB. Escaping can triple the text.
const MAX_STATUS_BYTES: usize = 2500;

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        let mut message = error.to_string();
        if message.len() > MAX_STATUS_BYTES {
            message.truncate(message.floor_char_boundary(MAX_STATUS_BYTES));
            message.push_str("…\n`evalfarm validate` lists the rest");
        }
        Self::new(error.code(), message)
    }
}
