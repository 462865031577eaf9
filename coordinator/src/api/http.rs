//! The coordinator's one port: gRPC, JSON, MCP, the dashboard, health and metrics.

use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{StatusCode, header};
use axum::middleware;
use axum::response::IntoResponse;
use axum::routing::{get, post};
use axum_server::accept::NoDelayAcceptor;
use axum_server::tls_rustls::{RustlsAcceptor, RustlsConfig};
use evalfarm_proto::client::Authenticator;
use evalfarm_proto::farm_server::FarmServer;
use evalfarm_proto::{DESCRIPTORS, MAX_MESSAGE_BYTES};
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;
use tonic_health::ServingStatus;

use crate::api::json_api;
use crate::auth::guard::{self, Guard};
use crate::auth::tokens::OwnerToken;
use crate::{Coordinator, Error, Result};

/// Watchers never finish by themselves, and they reconnect.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(1);
const HEALTH_EVERY: Duration = Duration::from_secs(2);

pub struct Tls {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

pub struct Listener {
    socket: TcpListener,
    address: SocketAddr,
    tls: Option<RustlsConfig>,
    owner_token: Option<OwnerToken>,
}

impl Listener {
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The only way in until a token is created. `None` when one has been.
    pub fn owner_token(&self) -> Option<&str> {
        self.owner_token.as_ref().map(OwnerToken::secret)
    }

    /// One that works from this machine.
    pub fn url(&self) -> String {
        let address = match self.address.ip().is_unspecified() {
            true => format!("localhost:{}", self.address.port()),
            false => self.address.to_string(),
        };
        format!(
            "{}://{address}",
            if self.tls.is_some() { "https" } else { "http" }
        )
    }
}

impl Coordinator {
    /// Beyond loopback, this is refused until a token is in use.
    pub async fn listen(&self, address: SocketAddr, tls: Option<Tls>) -> Result<Listener> {
        if !address.ip().is_loopback() {
            if self
                .store
                .tokens()
                .await?
                .iter()
                .all(|token| token.revoked_at_ms.is_some())
            {
                return Err(Error::NeedsTokens(address));
            }
            if tls.is_none() {
                tracing::warn!(
                    "serving without TLS: tokens cross the network in the clear unless a proxy adds it"
                );
            }
        }
        let tls = match tls {
            Some(tls) => Some(
                RustlsConfig::from_pem_file(tls.certificate, tls.key)
                    .await
                    .map_err(Error::Tls)?,
            ),
            None => None,
        };
        let owner_token = (!self.store.has_tokens().await?).then(OwnerToken::generate);
        let bind = || {
            let socket = TcpListener::bind(address)?;
            socket.set_nonblocking(true)?;
            Ok(Listener {
                address: socket.local_addr()?,
                socket,
                tls,
                owner_token,
            })
        };
        bind().map_err(|error| Error::Listen(address, error))
    }

    /// Each request to `fronts` finds a client of the service among its extensions. `pages` get all other paths.
    pub async fn serve(
        &self,
        listener: Listener,
        fronts: Router,
        pages: impl FnOnce(Arc<dyn Authenticator>) -> Router,
        shutdown: CancellationToken,
    ) -> Result<()> {
        let Listener {
            socket,
            address,
            tls,
            owner_token,
        } = listener;
        let (health, health_service) = tonic_health::server::health_reporter();
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        let grpc = Routes::new(self.service())
            .add_service(health_service)
            .add_service(reflection().build_v1().expect("the descriptors are valid"))
            .add_service(
                reflection()
                    .build_v1alpha()
                    .expect("the descriptors are valid"),
            );
        let guard = Guard {
            coordinator: self.clone(),
            owner_token,
        };
        let app = Router::new()
            .route("/healthz", get("ok\n"))
            .route("/readyz", get(ready))
            .route("/metrics", get(metrics))
            .route(
                "/api/{call}",
                post(json_api::call).layer(DefaultBodyLimit::max(MAX_MESSAGE_BYTES)),
            )
            .with_state(self.clone())
            .merge(fronts.route_layer(middleware::from_fn_with_state(
                self.clone(),
                crate::api::fronts::lend_client,
            )))
            .merge(grpc.into_axum_router())
            .layer(middleware::from_fn_with_state(
                guard.clone(),
                guard::for_calls,
            ))
            .fallback_service(
                pages(Arc::new(guard.clone()))
                    .layer(middleware::from_fn_with_state(guard, guard::for_pages)),
            )
            .into_make_service();

        let handle = axum_server::Handle::new();
        let server = axum_server::from_tcp(socket)
            .map_err(|error| Error::Listen(address, error))?
            .handle(handle.clone());
        let serving = async {
            match tls {
                Some(tls) => {
                    server
                        .acceptor(RustlsAcceptor::new(tls).acceptor(NoDelayAcceptor))
                        .serve(app)
                        .await
                }
                None => server.acceptor(NoDelayAcceptor).serve(app).await,
            }
        };
        let reporting_health = async {
            loop {
                let status = if self.readiness().await.is_ok() {
                    ServingStatus::Serving
                } else {
                    ServingStatus::NotServing
                };
                for service in ["", <FarmServer<Self> as tonic::server::NamedService>::NAME] {
                    health.set_service_status(service, status).await;
                }
                tokio::time::sleep(HEALTH_EVERY).await;
            }
        };
        let stopping = async {
            shutdown.run_until_cancelled(reporting_health).await;
            handle.graceful_shutdown(Some(SHUTDOWN_GRACE));
            std::future::pending().await
        };
        tokio::select! {
            served = serving => served.map_err(|error| Error::Listen(address, error)),
            never = stopping => never,
        }
    }

    async fn readiness(&self) -> std::result::Result<(), &'static str> {
        self.store
            .ping()
            .await
            .map_err(|_| "Postgres does not answer\n")?;
        if self.queue.is_connected() {
            Ok(())
        } else {
            Err("NATS is not connected\n")
        }
    }
}

async fn ready(State(coordinator): State<Coordinator>) -> (StatusCode, &'static str) {
    coordinator.readiness().await.map_or_else(
        |why| (StatusCode::SERVICE_UNAVAILABLE, why),
        |()| (StatusCode::OK, "ok\n"),
    )
}

async fn metrics(State(coordinator): State<Coordinator>) -> impl IntoResponse {
    let text = coordinator.metrics.render(coordinator.status().await.ok());
    ([(header::CONTENT_TYPE, crate::METRICS_TYPE)], text)
}
