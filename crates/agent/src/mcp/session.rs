//! A session with one server.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use evalfarm_model::result::JobError;
use evalfarm_model::spec::Server;
use rmcp::model::{ErrorCode, JsonObject, Tool};
use tokio::time::{Instant, timeout};

use super::client::{Client, Identity};
use super::connection::{Link, Target};
use super::fault::{Fault, Stage};
use super::stdio::Stderr;
use super::{Era, Known, Listing, ToolOutput};
use crate::Access;
use crate::runtime::Shared;

pub struct Session {
    pub server_id: Arc<str>,
    pub setup_time: Duration,
    pub stderr: Stderr,
    client: Client,
    known: Arc<Known>,
    is_retired: AtomicBool,
}

impl Session {
    pub async fn open(
        shared: &Shared,
        server: &Server,
        access: &Arc<dyn Access>,
    ) -> Result<(Self, Listing), JobError> {
        let (target, access) = (Target::resolve(shared, server, access)?, &**access);
        shared.sessions.room().await;
        let (started, limit, stderr) = (
            Instant::now(),
            shared.limits.session_setup,
            Stderr::default(),
        );
        let known = shared.sessions.known(&target.address());
        let setup = async {
            let client = Way {
                shared,
                target: &target,
                stderr: &stderr,
            }
            .connect(&known)
            .await?;
            let list = known.listed.list(&client).await?;
            Ok((client, list))
        };
        match timeout(limit, setup)
            .await
            .unwrap_or(Err(Fault::TooSlow { limit }))
        {
            Ok((client, list)) => {
                let server_id = Arc::<str>::from(server.id.as_str());
                let instructions = client.identity.instructions.trim();
                let is_given = !instructions.is_empty() && !server.withholds_instructions;
                let listing = Listing {
                    server_id: server_id.clone(),
                    list,
                    instructions: is_given.then(|| instructions.into()),
                };
                let setup_time = started.elapsed();
                Ok((
                    Self {
                        server_id,
                        setup_time,
                        stderr,
                        client,
                        known,
                        is_retired: false.into(),
                    },
                    listing,
                ))
            }
            Err(fault) => {
                let fault = match &target {
                    Target::Http(endpoint)
                        if fault.may_be_the_transport()
                            && Box::pin(endpoint.speaks_old_sse()).await =>
                    {
                        Fault::OldTransport
                    }
                    _ => fault,
                };
                Err(stderr
                    .append_to(fault.explain(&server.id, Stage::Setup, access), access)
                    .await)
            }
        }
    }

    /// Keeps further jobs from sharing it, after a call was lost, left unanswered or changed the tools.
    pub fn retire(&self) {
        self.is_retired.store(true, Ordering::Relaxed);
    }

    pub fn is_retired(&self) -> bool {
        self.is_retired.load(Ordering::Relaxed)
    }

    pub fn identity(&self) -> &Identity {
        &self.client.identity
    }

    pub async fn call(&self, tool: &Tool, arguments: JsonObject) -> Result<ToolOutput, Fault> {
        self.client.call_tool(tool, &arguments).await
    }

    /// The server's tools, if they are no longer those of `before`.
    ///
    /// `tools/list_changed` may follow the answer to the call that caused it, or travel on another connection.
    /// Waiting for it would make verdicts depend on timing, so every server that can send it is asked instead.
    pub async fn changed_listing(
        &self,
        before: &Listing,
        limit: Duration,
    ) -> Result<Option<Listing>, Fault> {
        if !self.can_announce_changes().await {
            return Ok(None);
        }
        let listing = Box::pin(timeout(limit, self.known.listed.list(&self.client)));
        let list = listing.await.unwrap_or(Err(Fault::TooSlow { limit }))?;
        let is_same = Arc::ptr_eq(&list, &before.list) || list.has_same_tools(&before.list);
        Ok((!is_same).then(|| Listing {
            list,
            ..before.clone()
        }))
    }

    async fn can_announce_changes(&self) -> bool {
        if self.client.link.signals().has_changed_tools() {
            return true;
        }
        let is_declared = self.client.announces_changes;
        // Before 2026-07-28, the official SDKs let a server send the notification without declaring it.
        // They also declare it for servers that have no way to send it, except before a call's result.
        match (&self.client.link, self.client.era()) {
            (_, Era::Stateless) => is_declared,
            (Link::Stdio(_), Era::Handshake) => true,
            (Link::Http(link), Era::Handshake) => match (is_declared, link.has_session()) {
                (true, true) => true,
                (false, false) => false,
                _ => self.known.standing_stream.is_offered(link).await,
            },
        }
    }

    /// Why a call got no answer in time, unless the tool was merely slow.
    pub fn fault_behind_silence(&self) -> Option<Fault> {
        match &self.client.link {
            link if link.signals().has_sent_unreadable() => {
                Some(Fault::NotMcp("it sent broken JSON".into()))
            }
            // A child of the server's can keep its stdout open.
            Link::Stdio(link) if link.has_exited() => Some(Fault::Closed),
            _ => None,
        }
    }

    /// The error for a call that failed.
    pub async fn explain(&self, fault: Fault, access: &dyn Access) -> JobError {
        self.stderr
            .append_to(fault.explain(&self.server_id, Stage::Call, access), access)
            .await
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
            let client =
                Box::pin(self.probe())
                    .await
                    .map_err(|fault| match (fault, self.target) {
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
        client.negotiate(era).await?;
        Ok(client)
    }

    async fn probe(&self) -> Result<Client, Fault> {
        let mut client = Client::new(self.target.link(self.shared, self.stderr)?);
        let was_silent = match timeout(
            self.shared.limits.era_probe,
            client.negotiate(Era::Stateless),
        )
        .await
        {
            Ok(Ok(())) => return Ok(client),
            Ok(Err(fault)) if !fault.may_be_the_era() => return Err(fault),
            // Older servers meet the probe with all kinds of errors.
            refused => refused.is_err(),
        };
        let Err(fault) = client.negotiate(Era::Handshake).await else {
            return Ok(client);
        };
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
