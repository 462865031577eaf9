//! `serve`: a farm's coordinator, or the same port on the local history.

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

use evalfarm_coordinator::{Coordinator, DEFAULT_LEASE, Listener, Store, Tls};
use evalfarm_dashboard::Site;
use evalfarm_workspace::Workspace;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::operate::{Backends, process_name};
use crate::args::Global;
use crate::engine::Resident;
use crate::farm::{Local, given};
use crate::owner_token::OwnerToken;
use crate::show::remark;
use crate::{Error, Result, args, signals};

#[derive(clap::Args)]
pub struct Args {
    /// For the dashboard, the APIs and /metrics. Beyond loopback it needs a token to exist
    #[arg(long, env = "EVALFARM_LISTEN", default_value = "127.0.0.1:8787", value_name = "ADDR", value_parser = address)]
    listen: SocketAddr,
    /// In place of the host in --listen
    #[arg(long)]
    host: Option<String>,
    /// In place of the port in --listen
    #[arg(long)]
    port: Option<u16>,
    /// Open the dashboard in a browser
    #[arg(long)]
    open: bool,
    /// The eval files that the dashboard offers [default: locally, those below the current folder]
    #[arg(long, env = "EVALFARM_EVALS_DIR", value_name = "DIR")]
    evals_dir: Option<PathBuf>,
    /// The folder of agents.yaml, servers.yaml, test-cases/ and reports/ [default: the nearest above the eval files]
    #[arg(long, env = "EVALFARM_LIBRARIES_DIR", value_name = "DIR")]
    libraries_dir: Option<PathBuf>,
    /// MCPLab's. Runs are kept in the history, so it is only remarked on
    #[arg(long, hide = true)]
    runs_dir: Option<PathBuf>,
    /// A PEM certificate chain, to serve TLS
    #[arg(
        long,
        env = "EVALFARM_TLS_CERT",
        value_name = "FILE",
        requires = "tls_key"
    )]
    tls_cert: Option<PathBuf>,
    #[arg(
        long,
        env = "EVALFARM_TLS_KEY",
        value_name = "FILE",
        requires = "tls_cert"
    )]
    tls_key: Option<PathBuf>,
    /// How long a worker or the leader may be silent before its work goes to another. Too short a lease pays for jobs twice [default: 10s]
    #[arg(long, env = "EVALFARM_LEASE", value_name = "TIME", value_parser = lease, help_heading = "Farm")]
    lease: Option<Duration>,
    /// postgres://user:password@host/database, with ?sslmode=verify-full&sslrootcert=FILE for TLS. Without any farm
    /// setting, the local history is served
    #[arg(
        long,
        env = "EVALFARM_DATABASE_URL",
        hide_env_values = true,
        value_name = "URL",
        help_heading = "Farm"
    )]
    database_url: Option<String>,
    #[command(flatten)]
    backends: Backends,
}

pub fn address(text: &str) -> std::result::Result<SocketAddr, String> {
    let found = text
        .to_socket_addrs()
        .ok()
        .and_then(|mut addresses| addresses.next());
    found.ok_or_else(|| "write a host and a port, such as 127.0.0.1:8787".to_owned())
}

fn lease(text: &str) -> std::result::Result<Duration, String> {
    Some(args::duration(text)?)
        .filter(|lease| lease.as_secs() >= 1)
        .ok_or_else(|| "a lease is at least 1s".to_owned())
}

impl Args {
    async fn listener(&self, coordinator: &Coordinator) -> Result<Listener> {
        let (host, port) = (
            self.host.clone().unwrap_or(self.listen.ip().to_string()),
            self.port.unwrap_or(self.listen.port()),
        );
        let address = (&*host, port)
            .to_socket_addrs()
            .ok()
            .and_then(Iterator::min);
        let address = address.ok_or_else(|| {
            Error::Usage("--host takes a name or an address, such as 127.0.0.1".to_owned())
        })?;
        let tls = self
            .tls_cert
            .clone()
            .zip(self.tls_key.clone())
            .map(|(certificate, key)| Tls { certificate, key });
        Ok(coordinator.listen(address, tls).await?)
    }

    /// A coordinator shows no folder unless it is told to.
    fn workspace(&self, is_local: bool) -> Result<Workspace> {
        Ok(match (&self.evals_dir, &self.libraries_dir) {
            (None, None) if is_local => Workspace::at(".".as_ref())?,
            (evals, library) => Workspace::of_folders(evals.as_deref(), library.as_deref())?,
        })
    }

    async fn serve(
        &self,
        coordinator: &Coordinator,
        listener: Listener,
        owner_token: Option<&OwnerToken>,
        workspace: Workspace,
        shutdown: CancellationToken,
    ) -> Result<()> {
        if self.open {
            let url =
                owner_token.map_or_else(|| Ok(listener.url()), OwnerToken::write_sign_in_page)?;
            let failed = |error| {
                remark(format!(
                    "Cannot open a browser: {error}. Open the address yourself."
                ))
            };
            tokio::task::spawn_blocking(move || webbrowser::open(&url).unwrap_or_else(failed));
        }
        let pages = |authenticator| {
            Site {
                authenticator,
                workspace: workspace.into(),
                is_local: coordinator.is_local(),
            }
            .routes()
        };
        Ok(coordinator
            .serve(listener, evalfarm_mcp_server::over_http(), pages, shutdown)
            .await?)
    }

    async fn local(&self, global: &Global) -> Result<()> {
        let (workspace, local) = (self.workspace(true)?, Local::open(global).await?);
        let (listener, [shutdown]) = (self.listener(&local.coordinator).await?, signals::listen()?);
        let owner_token = OwnerToken::store(&listener)?;
        let resident = Resident::start(&local).await?;
        if let Some(url) = global.farm_url() {
            remark(format!(
                "This shows the local history. The farm's own dashboard is at {url}"
            ));
        }
        let way_in = owner_token
            .as_ref()
            .map_or_else(|| listener.url(), OwnerToken::instructions);
        remark(format!(
            "The dashboard is at {way_in}\nCtrl-C stops it. Runs that it started can then be resumed."
        ));
        let indexing = AbortOnDropHandle::new(tokio::spawn(local.coordinator.clone().keep_index()));
        let served = self
            .serve(
                &local.coordinator,
                listener,
                owner_token.as_ref(),
                workspace,
                shutdown,
            )
            .await;
        drop(indexing);
        resident.stop().await?;
        local.coordinator.close().await;
        served
    }

    async fn farm(&self, database_url: &str, global: &Global) -> Result<()> {
        let (workspace, (queue, storage)) =
            (self.workspace(false)?, self.backends.connect().await?);
        let (name, store) = (process_name(), Store::postgres(database_url).await?);
        let parts = global.parts(storage, queue, None)?;
        let coordinator = Coordinator::farm(
            name.clone(),
            store,
            parts,
            self.lease.unwrap_or(DEFAULT_LEASE),
        );
        let (listener, [shutdown]) = (self.listener(&coordinator).await?, signals::listen()?);
        let owner_token = OwnerToken::store(&listener)?;
        if let Some(token) = &owner_token {
            let file = token.file().display();
            tracing::info!(%file, "no token has been created, so only the owner token in this file gets in");
        }
        let coordinating = tokio::spawn(coordinator.start(shutdown.clone()).await?);
        tracing::info!(name, url = listener.url(), "coordinator is listening");
        let served = self
            .serve(
                &coordinator,
                listener,
                owner_token.as_ref(),
                workspace,
                shutdown.clone(),
            )
            .await;
        shutdown.cancel();
        coordinating.await.ok();
        served
    }
}

pub async fn serve(args: Args, global: &Global) -> Result<()> {
    if args.runs_dir.is_some() {
        remark(
            "--runs-dir has no effect here: runs are kept in the history, and `evalfarm report` writes their files.",
        );
    }
    match given(&args.database_url) {
        None if args.backends.are_unset() => args.local(global).await,
        url => {
            args.farm(
                url.ok_or_else(|| super::operate::missing("DATABASE_URL"))?,
                global,
            )
            .await
        }
    }
}
