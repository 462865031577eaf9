//! The only way this crate learns of its environment.

use std::borrow::Cow;
use std::path::PathBuf;

use async_trait::async_trait;
use evalfarm_model::result::JobError;
use evalfarm_model::spec::{Server, Setting};
use evalfarm_oauth::Token;
use url::Url;

/// Implemented by the worker, with its operator's allow-lists. Its errors are passed on to users unchanged.
#[async_trait]
pub trait Access: Send + Sync {
    /// The worker's own environment, for providers' standard variables only. Empty counts as unset.
    fn provider_variable(&self, name: &str) -> Option<String>;
    /// Completes an HTTP server's URL or an agent's `base_url`, and checks that its host may be reached.
    fn url(&self, url: &Setting) -> Result<Url, JobError>;
    /// Completes a value that will be sent to `to`: a header, or an agent's `api_key_env`.
    fn value_for(&self, value: &Setting, to: &Url) -> Result<String, JobError>;
    /// Checks a stdio server and completes its arguments and environment.
    fn command(&self, server: &Server) -> Result<Launch, JobError>;
    /// The access token that `evalfarm login` got for exactly this URL, or a newer one than `refused`.
    async fn signed_in(&self, server: &Url, refused: Option<&str>) -> Result<Token, JobError>;
    /// Adds an access token to what is redacted.
    fn hide_token(&self, token: &str);
    /// Replaces every secret handed out so far with a marker, escaped spellings too. Cheap when there is none.
    fn redact<'a>(&self, text: &'a str) -> Cow<'a, str>;
}

pub struct Launch {
    pub command: String,
    pub args: Vec<String>,
    /// The whole environment. Nothing is inherited.
    pub env: Vec<(String, String)>,
    pub cwd: Option<PathBuf>,
}
