//! A session with one server.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use evalfarm_core::result::JobError;
use evalfarm_core::spec::Server;
use rmcp::model::{CallToolResult, ErrorCode, JsonObject, Tool};
use tokio::time::{Instant, timeout};

use super::client::{Client, Identity};
use super::connection::Target;
use super::fault::{Fault, Stage};
use super::stdio::Stderr;
use super::{Era, Known, Listing};
use crate::Access;
use crate::runtime::Shared;

pub struct Session {
    pub server_id: Arc<str>,
    pub setup_time: Duration,
    client: Client,
    stderr: Stderr,
    is_retired: AtomicBool,
}

impl Session {
    pub async fn open(shared: &Shared, server: &Server, access: &Arc<dyn Access>) -> Result<(Self, Listing), JobError> {
        let (target, access) = (Target::resolve(shared, server, access)?, &**access);
        shared.sessions.room().await;
        let (started, limit, stderr) = (Instant::now(), shared.limits.session_setup, Stderr::default());
        let setup = async {
            let known = shared.sessions.known(&target.address());
            let client = Way { shared, target: &target, stderr: &stderr }.connect(&known).await?;
            let tools = known.listed.list(&client).await?;
            Ok((client, tools))
        };
        match timeout(limit, setup).await.unwrap_or(Err(Fault::TooSlow { limit })) {
            Ok((client, tools)) => {
                let (server_id, setup_time) = (Arc::<str>::from(server.id.as_str()), started.elapsed());
                let listing = Listing { server_id: server_id.clone(), tools };
                Ok((Self { server_id, setup_time, client, stderr, is_retired: false.into() }, listing))
            }
            Err(fault) => {
                let fault = match &target {
                    Target::Http(endpoint)
                        if fault.may_be_the_transport() && Box::pin(endpoint.speaks_old_sse()).await =>
                    {
                        Fault::OldTransport
                    }
                    _ => fault,
                };
                Err(stderr.append_to(fault.explain(&server.id, Stage::Setup, access), access).await)
            }
        }
    }

    /// Keeps further jobs from sharing it, after a call was lost or left unanswered.
    pub fn retire(&self) {
        self.is_retired.store(true, Ordering::Relaxed);
    }

    pub fn is_retired(&self) -> bool {
        self.is_retired.load(Ordering::Relaxed)
    }

    pub fn identity(&self) -> Identity {
        self.client.identity.clone()
    }

    pub async fn call(&self, tool: &Tool, arguments: JsonObject) -> Result<CallToolResult, Fault> {
        self.client.call_tool(tool, &arguments).await
    }

    /// The error for a call that failed.
    pub async fn explain(&self, fault: Fault, access: &dyn Access) -> JobError {
        self.stderr.append_to(fault.explain(&self.server_id, Stage::Call, access), access).await
    }
}

struct Way<'a> {
    shared: &'a Shared,
    target: &'a Target,
    stderr: &'a Stderr,
}

impl Way<'_> {
    /// The first session with a server learns its era while the others wait.
    async fn connect(&self, known: &Known) -> Result<Client, Fault> {
        let mut first = None;
        let learn = async || {
            let client = Box::pin(self.probe()).await.map_err(|fault| match (fault, self.target) {
                (Fault::Closed, Target::Stdio(_)) => Fault::ExitsAtOnce,
                (fault, _) => fault,
            })?;
            Ok::<_, Fault>(first.insert(client).era())
        };
        let era = *known.era.get_or_try_init(learn).await?;
        match first {
            Some(client) => Ok(client),
            None => self.open(era).await.inspect_err(|fault| {
                // The server may have been replaced by one of the other era.
                if fault.may_be_the_era() {
                    self.shared.sessions.forget(&self.target.address());
                }
            }),
        }
    }

    async fn open(&self, era: Era) -> Result<Client, Fault> {
        let mut client = Client::new(self.target.link(self.shared, self.stderr)?);
        client.greet(era).await?;
        Ok(client)
    }

    async fn probe(&self) -> Result<Client, Fault> {
        let mut client = Client::new(self.target.link(self.shared, self.stderr)?);
        let was_silent = match timeout(self.shared.limits.era_probe, client.greet(Era::Stateless)).await {
            Ok(Ok(())) => return Ok(client),
            Ok(Err(fault)) if !fault.may_be_the_era() => return Err(fault),
            // Older servers meet the probe with all kinds of errors.
            refused => refused.is_err(),
        };
        let Err(fault) = client.greet(Era::Handshake).await else { return Ok(client) };
        drop(client);
        match (&fault, self.target) {
            _ if !fault.may_be_the_era() => Err(fault),
            // A slow server took the probe after all, and now refuses the handshake.
            (Fault::Rpc(error), _) if error.code == ErrorCode::UNSUPPORTED_PROTOCOL_VERSION => {
                self.open(Era::Stateless).await
            }
            (_, Target::Http(_)) if was_silent => self.open(Era::Stateless).await,
            (_, Target::Http(_)) => Err(fault),
            // The probe may have broken the process.
            (_, Target::Stdio(_)) => self.open(Era::Handshake).await,
        }
    }
}
