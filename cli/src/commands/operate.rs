//! What `serve` and `worker` share: the queue, the trace store and logging.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::sync::Arc;

use evalfarm_queue::{JetStream, NatsSettings};
use evalfarm_traces::Storage;
use tracing_subscriber::EnvFilter;

use crate::farm::given;
use crate::{Error, Result};

/// Libraries stay silent, since their messages are not checked for secrets.
const DEFAULT_LOG: &str = "off,evalfarm=info";

#[derive(clap::Args)]
#[command(next_help_heading = "Farm")]
pub struct Backends {
    /// nats://host:4222 or tls://host:4222, with user:password@ or token@ if needed. Commas separate several
    #[arg(
        long,
        env = "EVALFARM_NATS_URL",
        hide_env_values = true,
        value_name = "URL"
    )]
    nats_url: Option<String>,
    /// A NATS .creds file
    #[arg(long, env = "EVALFARM_NATS_CREDS", value_name = "FILE")]
    nats_creds: Option<PathBuf>,
    /// A PEM file of the authority that signed the NATS server's certificate
    #[arg(long, env = "EVALFARM_NATS_CA", value_name = "FILE")]
    nats_ca: Option<PathBuf>,
    /// A client certificate for NATS
    #[arg(
        long,
        env = "EVALFARM_NATS_CERT",
        value_name = "FILE",
        requires = "nats_key"
    )]
    nats_cert: Option<PathBuf>,
    #[arg(
        long,
        env = "EVALFARM_NATS_KEY",
        value_name = "FILE",
        requires = "nats_cert"
    )]
    nats_key: Option<PathBuf>,
    /// s3://bucket/prefix, gs://…, az://… or file:///shared/folder
    #[arg(
        long,
        env = "EVALFARM_TRACES_URL",
        hide_env_values = true,
        value_name = "URL"
    )]
    traces_url: Option<String>,
    /// [default: text on a terminal, else json]
    #[arg(long, env = "EVALFARM_LOG_FORMAT", value_parser = ["text", "json"])]
    log_format: Option<String>,
}

/// For a variable's name after `EVALFARM_`.
pub fn missing(setting: &str) -> Error {
    let flag = setting.to_lowercase().replace('_', "-");
    Error::Usage(format!(
        "a farm needs EVALFARM_{setting}, or --{flag}. `evalfarm serve` with no farm setting at all works locally"
    ))
}

impl Backends {
    pub fn are_unset(&self) -> bool {
        given(&self.nats_url).or(given(&self.traces_url)).is_none()
    }

    /// Starts logging, and fails unless both the queue and the store work.
    pub async fn connect(&self) -> Result<(Arc<JetStream>, Storage)> {
        let url = given(&self.nats_url)
            .ok_or_else(|| missing("NATS_URL"))?
            .to_owned();
        let traces_url = given(&self.traces_url).ok_or_else(|| missing("TRACES_URL"))?;
        let is_terminal = std::io::stderr().is_terminal();
        let filter = EnvFilter::try_from_env("EVALFARM_LOG").unwrap_or_else(|_| DEFAULT_LOG.into());
        let logs = tracing_subscriber::fmt()
            .with_env_filter(filter)
            .with_writer(std::io::stderr)
            .with_ansi(is_terminal);
        if self
            .log_format
            .as_ref()
            .map_or(is_terminal, |format| format == "text")
        {
            logs.init()
        } else {
            logs.json().flatten_event(true).init()
        }

        let (credentials, ca) = (self.nats_creds.clone(), self.nats_ca.clone());
        let identity = self.nats_cert.clone().zip(self.nats_key.clone());
        let queue = JetStream::connect(&NatsSettings {
            url,
            credentials,
            ca,
            identity,
        })
        .await?;
        let storage = Storage::open(traces_url)?;
        storage.check().await?;
        Ok((Arc::new(queue), storage))
    }
}

/// Unique even where containers share a host name and a process id.
pub fn process_name() -> String {
    format!(
        "{}-{}-{:04x}",
        gethostname::gethostname().to_string_lossy(),
        std::process::id(),
        fastrand::u16(..)
    )
}
