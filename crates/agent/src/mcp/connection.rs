//! The way to one server, by either transport. It closes itself in the background when dropped.

use std::sync::Arc;

use bytes::Bytes;
use evalfarm_model::result::JobError;
use evalfarm_model::spec::{Server, Transport};
use rmcp::model::ProtocolVersion;
use serde_json::json;

use super::fault::Fault;
use super::http::{Endpoint, HttpLink};
use super::rpc::Outgoing;
use super::signals::Signals;
use super::stdio::{Stderr, StdioLink};
use crate::runtime::Shared;
use crate::{Access, Launch};

/// A server with its settings completed.
pub enum Target {
    Http(Arc<Endpoint>),
    Stdio(Launch),
}

impl Target {
    pub fn resolve(
        shared: &Shared,
        server: &Server,
        access: &Arc<dyn Access>,
    ) -> Result<Self, JobError> {
        match &server.transport {
            Transport::Stdio { .. } => access.command(server).map(Self::Stdio),
            Transport::Http {
                url,
                headers,
                oauth,
            } => Ok(Self::Http(Arc::new(Endpoint::resolve(
                shared,
                server,
                url,
                headers,
                oauth.as_ref(),
                access,
            )?))),
        }
    }

    /// Tells servers apart across runs, whose ids may clash.
    pub fn address(&self) -> String {
        match self {
            Self::Http(endpoint) => endpoint.url.as_str().to_owned(),
            Self::Stdio(launch) => format!("{:?}", (&launch.command, &launch.args, &launch.cwd)),
        }
    }

    /// A stdio server's output goes to `stderr`, even if it fails at once.
    pub fn link(&self, shared: &Shared, stderr: &Stderr) -> Result<Link, Fault> {
        let closing = shared.sessions.closing();
        Ok(match self {
            Self::Http(endpoint) => Link::Http(HttpLink::new(endpoint.clone(), closing)),
            Self::Stdio(launch) => Link::Stdio(Box::new(StdioLink::start(
                launch,
                &shared.limits,
                stderr,
                closing,
            )?)),
        })
    }
}

pub enum Link {
    Http(Arc<HttpLink>),
    Stdio(Box<StdioLink>),
}

impl Link {
    /// Gives a request's result as JSON, and nothing for a notification.
    pub async fn send(&self, message: &Outgoing<'_>) -> Result<Bytes, Fault> {
        match self {
            // Boxed, so that a job has no room for it while it waits for its model.
            Self::Http(link) => Box::pin(link.send(message)).await,
            Self::Stdio(link) => link.lines.send(message).await,
        }
    }

    pub fn signals(&self) -> &Signals {
        match self {
            Self::Http(link) => &link.signals,
            Self::Stdio(link) => &link.lines.signals,
        }
    }

    /// Says, without waiting, that a request's answer is no longer wanted.
    pub fn cancel(&self, id: u64, version: &ProtocolVersion) {
        let notice = Outgoing::new(
            None,
            "notifications/cancelled",
            json!({"requestId": id}),
            None,
        )
        .body;
        match self {
            Self::Http(link) if version.has_initialize() => link.tell(notice),
            // Hanging up has said it.
            Self::Http(_) => {}
            Self::Stdio(link) => link.lines.tell(notice),
        }
    }
}
