//! The service as its fronts see it, whether it is across the network or in their own process.

use std::io::{self, Read};
use std::ops::Deref;
use std::path::{Path, PathBuf};

use evalfarm_evalfile::files::{Files, Saved, SavedKind};
use evalfarm_model::trace::Event;
use tokio::runtime::Handle;
use tokio::task::block_in_place;
use tonic::body::Body;
use tonic::codegen::http;
use tonic::{Status, Streaming};
use tower::util::BoxCloneSyncService;
use tower::{Service, ServiceExt};

use crate::farm_client::FarmClient;
use crate::{Caller, GetTraceRequest, MAX_MESSAGE_BYTES, SavedRequest, TraceText};

/// With a boxed error here, the compiler could not prove that a call may move between threads.
pub type Client =
    FarmClient<BoxCloneSyncService<http::Request<Body>, http::Response<Body>, Status>>;

/// Lets in the holder of a token, for a front that asks for it in its own way.
#[tonic::async_trait]
pub trait Authenticator: Send + Sync {
    /// Gives a client that is held to the token's role. The owner token has no caller, and may do everything.
    async fn admit(&self, secret: Option<&str>) -> Result<(Client, Option<Caller>), Status>;
}

pub fn over<S>(transport: S) -> Client
where
    S: Service<http::Request<Body>, Response = http::Response<Body>>
        + Clone
        + Send
        + Sync
        + 'static,
    S::Future: Send,
    S::Error: std::error::Error + Send + Sync,
{
    let transport = transport.map_err(|error| Status::from_error(Box::new(error)));
    FarmClient::new(BoxCloneSyncService::new(transport))
        .max_decoding_message_size(MAX_MESSAGE_BYTES)
}

/// A status with a source was made here, by the connection, and not by the coordinator.
pub fn describe(status: &Status) -> String {
    let causes = std::iter::successors(std::error::Error::source(status), |error| error.source());
    match causes.last() {
        Some(cause) => format!(
            "cannot reach the farm: {cause}. Check EVALFARM_URL, or unset it to work locally"
        ),
        None => status.message().to_owned(),
    }
}

/// Puts the pieces of traces together again, and hands over each whole line.
pub async fn each_line<E: From<Status>>(
    mut pieces: Streaming<TraceText>,
    mut line: impl FnMut(&str) -> Result<(), E>,
) -> Result<(), E> {
    let mut pending = String::new();
    while let Some(TraceText { text }) = pieces.message().await? {
        let (whole, rest) = text.split_at(text.rfind('\n').map_or(0, |end| end + 1));
        if !whole.is_empty() {
            pending.push_str(whole);
            pending.lines().try_for_each(&mut line)?;
            pending.clear();
        }
        pending.push_str(rest);
    }
    Ok(())
}

pub fn event(line: &str) -> Result<Event, Status> {
    serde_json::from_str(line).map_err(|error| {
        Status::data_loss(format!(
            "a trace cannot be read: {error}. It may come from a newer evalfarm"
        ))
    })
}

pub async fn trace(mut client: Client, run_id: u64, job: u64) -> Result<Vec<Event>, Status> {
    let (pieces, mut events) = (
        client
            .get_trace(GetTraceRequest { run_id, job })
            .await?
            .into_inner(),
        Vec::new(),
    );
    each_line(pieces, |line| event(line).map(|event| events.push(event))).await?;
    Ok(events)
}

struct WithSaved<F, C> {
    files: F,
    connect: C,
    runtime: Handle,
}

/// Lets the loader find saved prompts and datasets. `connect` is called only for an eval file that names one.
pub fn with_saved(
    files: impl Deref<Target: Files> + Send + Sync,
    connect: impl AsyncFn() -> Result<Client, Status> + Send + Sync,
) -> impl Files {
    WithSaved {
        files,
        connect,
        runtime: Handle::current(),
    }
}

impl<F, C> Files for WithSaved<F, C>
where
    F: Deref<Target: Files> + Send + Sync,
    C: AsyncFn() -> Result<Client, Status> + Send + Sync,
{
    fn open(&self, path: &Path) -> io::Result<Box<dyn Read + Send>> {
        self.files.open(path)
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<PathBuf>> {
        self.files.list(folder)
    }

    fn is_file(&self, path: &Path) -> bool {
        self.files.is_file(path)
    }

    fn saved(&self, wanted: &Saved) -> io::Result<String> {
        let request = SavedRequest {
            name: wanted.name.clone(),
            version: wanted.version,
        };
        let fetching = async {
            let mut client = (self.connect)().await?;
            Ok(match wanted.kind {
                SavedKind::Prompt => client.get_prompt(request).await?.into_inner().content,
                SavedKind::Dataset => client.get_dataset(request).await?.get_ref().rows_json(),
            })
        };
        block_in_place(|| self.runtime.block_on(fetching))
            .map_err(|status| io::Error::other(describe(&status)))
    }
}
