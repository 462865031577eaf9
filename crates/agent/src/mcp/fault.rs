//! What can go wrong with a server, and what to tell the user.

use std::time::Duration;

use bytes::Bytes;
use evalfarm_model::result::{ErrorKind, ErrorSource, JobError};
use reqwest::StatusCode;
use rmcp::model::{ErrorCode, ErrorData};

use crate::limits::mebibytes;
use crate::{Access, Observation, http, redact};

/// The text in a fault is not yet redacted.
#[derive(Debug, Clone, thiserror::Error)]
#[error("the MCP transport failed")]
pub enum Fault {
    /// The server's own answer to a request.
    Rpc(ErrorData),
    Status {
        status: StatusCode,
        body: Bytes,
        retry_after: Option<Duration>,
    },
    Expired,
    Unreachable(String),
    CannotStart {
        command: String,
        reason: String,
        is_lasting: bool,
    },
    /// The command ends before its handshake, and has no working session to its name.
    ExitsAtOnce,
    Broken(String),
    Closed,
    TooLarge {
        limit: usize,
    },
    TooSlow {
        limit: Duration,
    },
    NotMcp(String),
    EndlessListing,
    /// A call failed for want of a client capability.
    NeedsCapability,
    /// HTTP+SSE.
    OldTransport,
    /// There is no token that the server takes. This one is redacted.
    Token(JobError),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    Setup,
    Call,
}

pub fn server_error(id: &str, kind: ErrorKind, problem: &str) -> JobError {
    JobError::new(
        ErrorSource::Server,
        kind,
        format!("MCP server `{id}` {problem}"),
    )
}

impl Fault {
    pub fn observation(&self) -> Observation {
        match *self {
            Self::Status {
                status: StatusCode::TOO_MANY_REQUESTS,
                retry_after,
                ..
            } => Observation {
                throttled: true,
                retry_after,
                ..Observation::default()
            },
            Self::NeedsCapability => Observation::default(),
            _ => Observation {
                failed: true,
                ..Observation::default()
            },
        }
    }

    /// Whether a handshake of the other era might get past it.
    pub(super) fn may_be_the_era(&self) -> bool {
        match self {
            Self::Status { status, .. } => !matches!(status.as_u16(), 401 | 403 | 429 | 502..=504),
            other => matches!(other, Self::Rpc(_) | Self::NotMcp(_) | Self::Closed),
        }
    }

    pub(super) fn may_be_the_transport(&self) -> bool {
        match self {
            Self::Status { status, .. } => matches!(status.as_u16(), 400 | 404 | 405),
            _ => false,
        }
    }

    pub(super) fn explain(&self, id: &str, stage: Stage, access: &dyn Access) -> JobError {
        use ErrorKind::{Credentials, Rejected, Setup, Transient, Unreachable};
        const SEE_LOG: &str = "See the server's log.";
        let quote = |text: &str| redact::excerpt(text, access);
        // What stops a session from opening stops every job, whereas a call may fail for its own reasons.
        let lasting = if stage == Stage::Setup {
            Setup
        } else {
            Rejected
        };
        let (kind, what, advice) = match self {
            Self::Rpc(ErrorData { code, message, .. }) => {
                let kind = if *code == ErrorCode::INTERNAL_ERROR {
                    Transient
                } else {
                    lasting
                };
                (
                    kind,
                    format!("answered with error {} ({})", code.0, quote(message)),
                    SEE_LOG,
                )
            }
            Self::Status { status, body, .. } => {
                let (kind, advice) = match status.as_u16() {
                    401 | 403 => (Credentials, "Check its `auth` and `headers`."),
                    408 | 429 | 500.. => {
                        (Transient, "Try again later, or with a lower concurrency.")
                    }
                    300..400 => (
                        Setup,
                        "Redirects to another origin are not followed, so give the final `url`.",
                    ),
                    400 | 404 | 405 if stage == Stage::Setup => (
                        Setup,
                        "Its `url` must be a streamable HTTP endpoint, often /mcp.",
                    ),
                    _ => (lasting, SEE_LOG),
                };
                (
                    kind,
                    http::answered(*status, &quote(&redact::body(body, access))),
                    advice,
                )
            }
            Self::Token(error) => return error.clone(),
            Self::Expired => (
                Transient,
                "no longer knows the session".into(),
                "It expired, or the server restarted.",
            ),
            Self::Unreachable(detail) => {
                let kind = if stage == Stage::Setup {
                    Unreachable
                } else {
                    Transient
                };
                (
                    kind,
                    format!("cannot be reached at {}", quote(detail)),
                    "Check its `url` and that it is running.",
                )
            }
            Self::CannotStart {
                command,
                reason,
                is_lasting,
            } => {
                let kind = if *is_lasting { Setup } else { Transient };
                (
                    kind,
                    format!("cannot start `{}`: {reason}", quote(command)),
                    "Check its `command` and `cwd`.",
                )
            }
            Self::ExitsAtOnce => (
                Setup,
                "exits before it answers".into(),
                "Check its `command`, `args` and `env`.",
            ),
            Self::Broken(detail) => (
                Transient,
                format!("broke the connection ({})", quote(detail)),
                SEE_LOG,
            ),
            Self::Closed => (Transient, "stopped before it answered".into(), SEE_LOG),
            Self::TooLarge { limit } => (
                lasting,
                format!("sent a message over the limit of {}", mebibytes(*limit)),
                "Make it return less.",
            ),
            Self::TooSlow { limit } => (
                Transient,
                format!("was not ready within {limit:?}"),
                SEE_LOG,
            ),
            Self::NotMcp(detail) => (
                lasting,
                format!("did not answer as MCP requires ({})", quote(detail)),
                SEE_LOG,
            ),
            Self::OldTransport => {
                let what =
                    "speaks the deprecated HTTP+SSE transport at this URL, which is not supported";
                (
                    Setup,
                    what.into(),
                    "Give its streamable HTTP endpoint, often /mcp, or run it over stdio.",
                )
            }
            Self::NeedsCapability => {
                let what = "needs sampling, elicitation or another client capability that evalfarm does not have";
                (
                    Rejected,
                    what.into(),
                    "Let the tool work without it, or leave the tool out of the eval.",
                )
            }
            Self::EndlessListing => (
                Setup,
                "lists tools without end".into(),
                "Check its `nextCursor`.",
            ),
        };
        let is_crash = matches!(
            self,
            Self::Closed
                | Self::Status {
                    status: StatusCode::INTERNAL_SERVER_ERROR,
                    ..
                }
        );
        let error = server_error(id, kind, &format!("{what}. {advice}"));
        JobError {
            may_be_one_tool: stage == Stage::Call && is_crash,
            ..error
        }
    }
}

impl From<reqwest::Error> for Fault {
    fn from(error: reqwest::Error) -> Self {
        let origin = error
            .url()
            .filter(|_| error.is_connect())
            .map(|url| url.origin().ascii_serialization());
        let cause = http::cause(&error.without_url());
        match origin {
            Some(origin) => Self::Unreachable(format!("{origin} ({cause})")),
            None => Self::Broken(cause),
        }
    }
}
