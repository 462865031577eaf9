//! OAuth for MCP servers: signing in, getting tokens, and keeping them unreadable.
//!
//! Types that hold a secret do not implement `Debug`.

mod challenge;
mod discovery;
mod http;
mod login;
mod seal;
mod sign_in;
mod token;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use sha2::{Digest, Sha256};
use url::Url;

pub use crate::challenge::Challenge;
pub use crate::login::Login;
pub use crate::seal::{Key, Recipient, Sealed};
pub use crate::sign_in::{Request, SignIn};
pub use crate::token::{Client, Token};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot reach {origin}: {cause}")]
    Unreachable { origin: String, cause: String },
    #[error("{origin} answered HTTP {status}{words}")]
    Refused {
        origin: String,
        status: u16,
        words: String,
    },
    #[error("{origin} did not answer as OAuth requires: {problem}")]
    Malformed {
        origin: String,
        problem: &'static str,
    },
    #[error("{0} is neither HTTPS nor on this machine, so no credential is sent there")]
    Insecure(String),
    #[error(
        "the server names no authorization server. Give its `auth` an `authorization_url` and a `token_url`"
    )]
    Undiscoverable,
    #[error(
        "the authorization server does not register clients. Register one yourself, and put its `client_id` in `auth`"
    )]
    NoRegistration,
    #[error("the sign-in was stopped, because {0}")]
    Untrusted(&'static str),
    #[error("the authorization server refused the sign-in{0}")]
    Denied(String),
    #[error("it has expired, and came without a refresh token")]
    Expired,
}

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    /// Whether the same request may succeed later.
    pub fn may_pass(&self) -> bool {
        matches!(
            self,
            Self::Unreachable { .. }
                | Self::Refused {
                    status: 408 | 429 | 500..,
                    ..
                }
        )
    }
}

/// Stands for a token or a URL without giving it away. It is also PKCE's `S256`.
pub fn fingerprint(text: &str) -> String {
    URL_SAFE_NO_PAD.encode(Sha256::digest(text))
}

/// What a sign-in is stored under. It covers the query too, which may choose a tenant or hold a secret.
pub fn login_id(server: &Url) -> String {
    fingerprint(&server[..url::Position::AfterQuery])
}

/// A server's name towards its authorization server.
pub fn resource(server: &Url) -> String {
    server.origin().ascii_serialization() + server.path().trim_end_matches('/')
}

fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes).expect("the system has a source of randomness");
    bytes
}
