//! `worker`.

use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::routing::get;
use evalfarm_evalfile::files::Disk;
use evalfarm_evalfile::load::{is_pool_name, load_policy};
use evalfarm_evalfile::trust::Policy;
use evalfarm_worker::{MAX_SLOTS, Settings, Trust, Worker};

use super::operate::{Backends, process_name};
use crate::{Error, Result, signals};

const PACK_DELAY: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Args {
    /// The most jobs that run at once [default: as many as the quota and the servers take]
    #[arg(long, env = "EVALFARM_CONCURRENCY", value_name = "N",
          value_parser = clap::value_parser!(u32).range(1..=MAX_SLOTS as i64))]
    concurrency: Option<u32>,
    /// The pools whose runs this worker takes
    #[arg(long = "pool", env = "EVALFARM_POOLS", default_value = "default", value_name = "NAME,…", value_delimiter = ',', value_parser = pool)]
    pools: Vec<String>,
    /// The commands, secrets and hosts that eval files may use [default: no command, no secret, any host]
    #[arg(long, env = "EVALFARM_TRUST_FILE", value_name = "FILE")]
    trust_file: Option<PathBuf>,
    /// A limit of this worker's own for each credential and model, beneath its share of the farm's
    #[arg(long, env = "EVALFARM_REQUESTS_PER_MINUTE", value_name = "N")]
    requests_per_minute: Option<NonZeroU32>,
    /// Serve /healthz, /readyz and /metrics here. They hold only counts, and need no token
    #[arg(long, env = "EVALFARM_METRICS_LISTEN", value_name = "ADDR", value_parser = super::serve::address)]
    metrics_listen: Option<SocketAddr>,
    #[command(flatten)]
    backends: Backends,
}

fn pool(text: &str) -> std::result::Result<String, String> {
    let name = text.trim();
    is_pool_name(name)
        .then(|| name.to_owned())
        .ok_or_else(|| "use up to 64 of a-z, 0-9, _ and -".to_owned())
}

fn policy(file: &Path) -> Result<Policy> {
    Ok(load_policy(&Disk, &super::validate::absolute(file)?)?)
}

async fn serve_metrics(address: SocketAddr, worker: Arc<Worker>) -> Result<()> {
    let ready = async |State(worker): State<Arc<Worker>>| {
        if worker.is_ready() {
            StatusCode::OK
        } else {
            StatusCode::SERVICE_UNAVAILABLE
        }
    };
    let metrics = async |State(worker): State<Arc<Worker>>| {
        (
            [(header::CONTENT_TYPE, evalfarm_coordinator::METRICS_TYPE)],
            worker.metrics.render(),
        )
    };
    let app = axum::Router::new()
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics));
    let listener = tokio::net::TcpListener::bind(address).await;
    let listener =
        listener.map_err(|error| Error::Usage(format!("cannot listen on {address}: {error}")))?;
    tokio::spawn(axum::serve(listener, app.with_state(worker)).into_future());
    Ok(())
}

pub async fn work(args: Args) -> Result<()> {
    let trust = Trust::Listed(Arc::new(
        args.trust_file
            .as_deref()
            .map(policy)
            .transpose()?
            .unwrap_or_default(),
    ));
    let (queue, storage) = args.backends.connect().await?;
    let name = process_name();
    let settings = Settings {
        name: name.clone(),
        pools: args.pools,
        concurrency: args.concurrency,
        requests_per_minute: args.requests_per_minute,
        pack_delay: PACK_DELAY,
        trust,
    };
    let worker = Worker::new(settings, queue, storage)?;
    if let Some(address) = args.metrics_listen {
        serve_metrics(address, worker.clone()).await?;
    }

    let [drain, abort] = signals::listen()?;
    let signalled = worker.clone();
    tokio::spawn(async move {
        drain.cancelled().await;
        signalled.drain();
        tracing::info!("draining: finishing the jobs under way. Another signal cancels them");
        abort.cancelled().await;
        signalled.abort();
    });
    tracing::info!(name, "worker is taking jobs");
    worker.run().await?;
    tracing::info!("worker has drained");
    Ok(())
}
