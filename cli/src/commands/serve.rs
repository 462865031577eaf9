//! `serve`.

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

use evalfarm_coordinator::{Coordinator, DEFAULT_LEASE, Store, Tls};

use super::operate::{Backends, process_name};
use crate::{Result, args, signals};

#[derive(clap::Args)]
pub struct Args {
    /// For gRPC, /healthz, /readyz and /metrics. Beyond loopback it needs a token to exist
    #[arg(long, env = "EVALFARM_LISTEN", default_value = "127.0.0.1:8787", value_name = "ADDR", value_parser = address)]
    listen: SocketAddr,
    /// A PEM certificate chain, to serve TLS
    #[arg(long, env = "EVALFARM_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    #[arg(long, env = "EVALFARM_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// How long a worker or the leader may be silent before its work goes to another. Too short a lease pays for jobs twice [default: 10s]
    #[arg(long, env = "EVALFARM_LEASE", value_name = "TIME", value_parser = lease)]
    lease: Option<Duration>,
    /// postgres://user:password@host/database, with ?sslmode=verify-full&sslrootcert=FILE for TLS
    #[arg(long, env = "EVALFARM_DATABASE_URL", hide_env_values = true, value_name = "URL", help_heading = "Farm")]
    database_url: String,
    #[command(flatten)]
    backends: Backends,
}

pub fn address(text: &str) -> std::result::Result<SocketAddr, String> {
    let found = text.to_socket_addrs().ok().and_then(|mut addresses| addresses.next());
    found.ok_or_else(|| "write a host and a port, such as 127.0.0.1:8787".to_owned())
}

fn lease(text: &str) -> std::result::Result<Duration, String> {
    Some(args::duration(text)?).filter(|lease| lease.as_secs() >= 1).ok_or_else(|| "a lease is at least 1s".to_owned())
}

pub async fn serve(args: Args, global: &args::Global) -> Result<()> {
    let (queue, storage) = args.backends.connect().await?;
    let (name, store) = (process_name(), Store::postgres(&args.database_url).await?);
    let coordinator = Coordinator::farm(
        name.clone(),
        store,
        global.parts(storage, queue, None)?,
        args.lease.unwrap_or(DEFAULT_LEASE),
    );
    let tls = args.tls_cert.zip(args.tls_key).map(|(certificate, key)| Tls { certificate, key });
    let listener = coordinator.listen(args.listen, tls).await?;

    let [shutdown] = signals::listen()?;
    let coordinating = tokio::spawn(coordinator.start(shutdown.clone()).await?);
    tracing::info!(name, url = listener.url(), "coordinator is listening");
    let served = coordinator.serve(listener, evalfarm_mcp::over_http(), shutdown.clone()).await;
    shutdown.cancel();
    coordinating.await.ok();
    Ok(served?)
}
