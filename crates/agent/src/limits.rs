//! The bounds on waiting and on size.

use std::time::Duration;

#[derive(Debug, Clone, Copy)]
pub struct Limits {
    /// The wait before a model request's first retry. It doubles with each try, up to 32 times this.
    pub first_backoff: Duration,
    /// A model request with no reply for this long, and for half the agent's timeout, is the provider's failure.
    pub provider_silence: Duration,
    /// For starting or reaching an MCP server, the handshake and the tool list together.
    pub session_setup: Duration,
    /// A server that is silent for this long on `server/discover` is sent `initialize` instead.
    pub era_probe: Duration,
    /// For each call of a scenario's `setup`, `state_assertions` and `teardown`.
    pub step: Duration,
    /// How long a stdio server gets to exit after its stdin closes, and again after SIGTERM.
    pub exit_grace: Duration,
    pub model_reply_bytes: usize,
    /// For any one message from an MCP server.
    pub tool_result_bytes: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            first_backoff: Duration::from_millis(250),
            provider_silence: Duration::from_secs(300),
            session_setup: Duration::from_secs(60),
            era_probe: Duration::from_secs(8),
            step: Duration::from_secs(60),
            exit_grace: Duration::from_secs(1),
            model_reply_bytes: 16 << 20,
            tool_result_bytes: 16 << 20,
        }
    }
}

pub(crate) fn mebibytes(bytes: usize) -> String {
    format!("{} MiB", bytes as f64 / f64::from(1 << 20))
}
