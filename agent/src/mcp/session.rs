//! A session with one server.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use evalfarm_core::result::JobError;
use evalfarm_core::spec::Server;
use rmcp::model::{
    CallToolRequestParams, CallToolResult, ErrorCode, JsonObject, PaginatedRequestParams, ProtocolVersion, Tool,
};
use rmcp::service::{ClientCacheConfig, ClientLifecycleMode};
use tokio::time::{Instant, timeout};

use super::Era;
use super::connection::{Client, Connection, Target};
use super::fault::{Fault, Stage};
use super::stdio::Stderr;
use crate::Access;
use crate::runtime::Shared;

const MAX_PAGES: usize = 1000;
const MAX_TOOLS: usize = 10_000;

pub struct Session {
    pub server_id: Arc<str>,
    pub setup_time: Duration,
    client: Client,
    connection: Connection,
    stderr: Stderr,
    is_retired: AtomicBool,
}

#[derive(Clone, PartialEq)]
pub struct Listing {
    pub server_id: Arc<str>,
    pub tools: Vec<Tool>,
}

/// As the server gave it, and so not redacted.
#[derive(Default)]
pub struct Identity {
    pub name: String,
    pub version: String,
    pub protocol: String,
}

impl Session {
    pub async fn open(shared: &Shared, server: &Server, access: &Arc<dyn Access>) -> Result<(Self, Listing), JobError> {
        let (target, access) = (Target::resolve(shared, server, access)?, &**access);
        shared.sessions.room().await;
        let (started, limit, stderr) = (Instant::now(), shared.limits.session_setup, Stderr::default());
        let setup = async {
            let (client, connection) = connect(shared, &target, &stderr).await?;
            let tools = list_tools(&client, &connection).await?;
            Ok((client, connection, tools))
        };
        match timeout(limit, setup).await.unwrap_or(Err(Fault::TooSlow { limit })) {
            Ok((client, connection, tools)) => {
                let (server_id, setup_time) = (Arc::<str>::from(server.id.as_str()), started.elapsed());
                let listing = Listing { server_id: server_id.clone(), tools };
                Ok((Self { server_id, setup_time, client, connection, stderr, is_retired: false.into() }, listing))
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
        let Some(info) = self.client.peer_info() else { return Identity::default() };
        let (name, version) =
            info.server_info.as_ref().map(|it| (it.name.clone(), it.version.clone())).unwrap_or_default();
        Identity { name, version, protocol: info.protocol_version.as_str().to_owned() }
    }

    pub async fn call(&self, tool: &Tool, arguments: JsonObject) -> Result<CallToolResult, Fault> {
        let params = CallToolRequestParams::new(tool.name.clone()).with_arguments(arguments);
        self.client.call_tool(params).await.map_err(|error| self.connection.diagnose(error.into()))
    }

    /// The error for a call that failed.
    pub async fn explain(&self, fault: Fault, access: &dyn Access) -> JobError {
        self.stderr.append_to(fault.explain(&self.server_id, Stage::Call, access), access).await
    }
}

impl Era {
    fn lifecycle(self) -> ClientLifecycleMode {
        match self {
            Self::Handshake => ClientLifecycleMode::Initialize,
            Self::Stateless => {
                ClientLifecycleMode::Discover { preferred_versions: vec![ProtocolVersion::V_2026_07_28] }
            }
        }
    }
}

/// The first session with a server learns its era while the others wait.
async fn connect(shared: &Shared, target: &Target, stderr: &Stderr) -> Result<(Client, Connection), Fault> {
    let address = target.address();
    let known = shared.sessions.known(&address);
    let open = |lifecycle| Box::pin(Connection::open(shared, target, &known, lifecycle, stderr));

    let mut first = None;
    let learning = async {
        let either =
            ClientLifecycleMode::Auto { preferred_versions: vec![ProtocolVersion::V_2026_07_28], legacy_version: None };
        // Over stdio rmcp itself goes on after a silence, but over HTTP it would wait behind the probe.
        let probed = match target {
            Target::Http(_) => timeout(shared.limits.era_probe, open(either)).await,
            Target::Stdio(_) => Ok(open(either).await),
        };
        let (client, connection) = match probed {
            Err(_) => match open(Era::Handshake.lifecycle()).await {
                // It was only slow to start.
                Err(fault) if fault.may_be_the_era() => open(Era::Stateless.lifecycle()).await,
                other => other,
            },
            // A slow server took the probe after all, and now refuses the handshake.
            Ok(Err(Fault::Rpc(error))) if error.code == ErrorCode::UNSUPPORTED_PROTOCOL_VERSION => {
                open(Era::Stateless.lifecycle()).await
            }
            // Older servers meet the probe with all kinds of errors, and some exit.
            Ok(Err(fault)) if fault.may_be_the_era() => open(Era::Handshake.lifecycle()).await,
            Ok(other) => other,
        }
        .map_err(|fault| match (fault, target) {
            (Fault::Closed, Target::Stdio(_)) => Fault::ExitsAtOnce,
            (fault, _) => fault,
        })?;
        let has_handshake = client.peer_info().is_none_or(|info| info.protocol_version.has_initialize());
        first = Some((client, connection));
        Ok::<_, Fault>(if has_handshake { Era::Handshake } else { Era::Stateless })
    };
    let era = *known.era.get_or_try_init(|| learning).await?;
    match first {
        Some(opened) => Ok(opened),
        None => open(era.lifecycle()).await.inspect_err(|fault| {
            // The server may have been replaced by one of the other era.
            if fault.may_be_the_era() {
                shared.sessions.forget(&address);
            }
        }),
    }
}

async fn list_tools(client: &Client, connection: &Connection) -> Result<Vec<Tool>, Fault> {
    // A cached or stale list would hide a server's faults.
    client.set_response_cache_config(ClientCacheConfig::disabled()).await;
    let offers_tools = client.peer_info().is_some_and(|info| info.capabilities.tools.is_some());
    let mut tools = Vec::new();
    let mut cursors = HashSet::new();
    let mut params = None;
    while cursors.len() < MAX_PAGES && tools.len() <= MAX_TOOLS {
        let page = match client.list_tools(params).await.map_err(|error| connection.diagnose(error.into())) {
            Err(Fault::Rpc(error)) if error.code == ErrorCode::METHOD_NOT_FOUND && !offers_tools => return Ok(tools),
            other => other?,
        };
        tools.extend(page.tools);
        // A cursor that comes round again leads only to pages already seen.
        match page.next_cursor.filter(|cursor| cursors.insert(cursor.clone())) {
            Some(cursor) => params = Some(PaginatedRequestParams::default().with_cursor(Some(cursor))),
            None => return Ok(without_repeats(tools)),
        }
    }
    Err(Fault::EndlessListing)
}

fn without_repeats(mut tools: Vec<Tool>) -> Vec<Tool> {
    let mut names = HashSet::with_capacity(tools.len());
    let mut is_first = tools.iter().map(|tool| names.insert(&tool.name)).collect::<Vec<_>>().into_iter();
    tools.retain(|_| is_first.next() == Some(true));
    tools
}
