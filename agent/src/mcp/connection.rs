//! One transport to a server with rmcp's client on it. It closes itself in the background when dropped.

use std::sync::Arc;

use evalfarm_core::result::JobError;
use evalfarm_core::spec::{Server, Transport};
use futures::FutureExt;
use rmcp::RoleClient;
use rmcp::model::{ClientCapabilities, ClientConfig, Implementation, ProtocolVersion};
use rmcp::service::{ClientLifecycleMode, ClientServiceExt, RunningService};
use tokio::sync::Semaphore;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::Known;
use super::fault::Fault;
use super::http::{Endpoint, HttpLink};
use super::stdio::{Process, Stderr};
use crate::runtime::Shared;
use crate::{Access, Launch};

const CLOSING_PLACES_PER_PROCESS: u32 = 8;

pub type Client = RunningService<RoleClient, ClientConfig>;

/// A server with its settings completed.
pub enum Target {
    Http(Arc<Endpoint>),
    Stdio(Launch),
}

impl Target {
    pub fn resolve(shared: &Shared, server: &Server, access: &Arc<dyn Access>) -> Result<Self, JobError> {
        match &server.transport {
            Transport::Stdio { .. } => access.command(server).map(Self::Stdio),
            Transport::Http { url, headers, oauth } => {
                Ok(Self::Http(Arc::new(Endpoint::resolve(shared, server, url, headers, oauth.as_ref(), access)?)))
            }
        }
    }

    /// Tells servers apart across runs, whose ids may clash.
    pub fn address(&self) -> String {
        match self {
            Self::Http(endpoint) => endpoint.url.as_str().to_owned(),
            Self::Stdio(launch) => format!("{:?}", (&launch.command, &launch.args, &launch.cwd)),
        }
    }
}

enum Link {
    Http(HttpLink),
    Stdio(Box<Process>),
}

pub struct Connection {
    /// Taken on drop.
    open: Option<(Link, TaskTrackerToken)>,
    closing: Arc<Semaphore>,
}

impl Connection {
    /// Starts the transport and greets the server. A stdio server's output goes to `stderr`, even if that fails.
    pub async fn open(
        shared: &Shared,
        target: &Target,
        known: &Arc<Known>,
        lifecycle: ClientLifecycleMode,
        stderr: &Stderr,
    ) -> Result<(Client, Self), Fault> {
        let guard =
            |link| Self { open: Some((link, shared.sessions.open.token())), closing: shared.sessions.closing.clone() };
        let identity = Implementation::new("evalfarm", env!("CARGO_PKG_VERSION"));
        let config = ClientConfig::new(ClientCapabilities::default(), identity)
            .with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE);
        let (connection, greeting) = match target {
            Target::Http(endpoint) => {
                let link = HttpLink::new(endpoint.clone(), known.clone());
                (guard(Link::Http(link.clone())), config.serve_with_lifecycle(link.transport(), lifecycle).boxed())
            }
            Target::Stdio(launch) => {
                let (process, transport) = Process::start(launch, &shared.limits, stderr)?;
                (guard(Link::Stdio(Box::new(process))), config.serve_with_lifecycle(transport, lifecycle).boxed())
            }
        };
        match greeting.await {
            Ok(client) => Ok((client, connection)),
            Err(error) => Err(connection.diagnose(error.into())),
        }
    }

    /// The HTTP transport's own account of a failure, which rmcp often flattens, or else `reported`.
    pub fn diagnose(&self, reported: Fault) -> Fault {
        match &self.open {
            // The transport's failure may be another call's.
            Some((Link::Http(link), _)) if matches!(reported, Fault::Rpc(_)) && link.is_shared() => reported,
            Some((Link::Stdio(process), _)) => process.fault().unwrap_or(reported),
            Some((Link::Http(link), _)) => link.fault().unwrap_or(reported),
            _ => reported,
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let (Some((link, token)), Ok(runtime)) = (self.open.take(), tokio::runtime::Handle::try_current()) else {
            return;
        };
        let closing = self.closing.clone();
        runtime.spawn(async move {
            match link {
                Link::Http(link) => {
                    let _place = closing.acquire().await;
                    link.close().await;
                }
                Link::Stdio(process) => {
                    let _places = closing.acquire_many(CLOSING_PLACES_PER_PROCESS).await;
                    process.stop().await;
                }
            }
            drop(token);
        });
    }
}
