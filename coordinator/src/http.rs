//! The coordinator's one port: gRPC, JSON, health and metrics, behind one guard.

use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::time::Duration;

use axum::Router;
use axum::extract::{DefaultBodyLimit, Request, State};
use axum::http::{HeaderName, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum_server::accept::NoDelayAcceptor;
use axum_server::tls_rustls::{RustlsAcceptor, RustlsConfig};
use evalfarm_proto::farm_server::FarmServer;
use evalfarm_proto::{DESCRIPTORS, MOST_MESSAGE_BYTES};
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;
use tonic::{Code, Status};
use tonic_health::ServingStatus;

use crate::access::{Caller, Role, is_same_origin, names_loopback};
use crate::{Coordinator, Error, Result, Tokens, json_api};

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
}

impl Listener {
    pub fn url(&self) -> String {
        format!("{}://{}", if self.tls.is_some() { "https" } else { "http" }, self.address)
    }
}

#[derive(Clone)]
struct Guard {
    coordinator: Coordinator,
    on_loopback: bool,
}

impl Coordinator {
    /// Beyond loopback, this is refused until a token is in use.
    pub async fn listen(&self, address: SocketAddr, tls: Option<Tls>) -> Result<Listener> {
        if !address.ip().is_loopback() {
            if self.store.tokens().await?.iter().all(|token| token.revoked_at_ms.is_some()) {
                return Err(Error::NeedsTokens(address));
            }
            if tls.is_none() {
                tracing::warn!("serving without TLS: tokens cross the network in the clear unless a proxy adds it");
            }
        }
        let tls = match tls {
            Some(tls) => Some(RustlsConfig::from_pem_file(tls.certificate, tls.key).await.map_err(Error::Tls)?),
            None => None,
        };
        let bind = || {
            let socket = TcpListener::bind(address)?;
            socket.set_nonblocking(true)?;
            Ok(Listener { address: socket.local_addr()?, socket, tls })
        };
        bind().map_err(|error| Error::Listen(address, error))
    }

    /// Each request to `fronts` finds a client of the service among its extensions.
    pub async fn serve(&self, listener: Listener, fronts: Router, shutdown: CancellationToken) -> Result<()> {
        let Listener { socket, address, tls } = listener;
        let (health, health_service) = tonic_health::server::health_reporter();
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        let grpc = Routes::new(self.service())
            .add_service(health_service)
            .add_service(reflection().build_v1().expect("the descriptors are valid"))
            .add_service(reflection().build_v1alpha().expect("the descriptors are valid"));
        let guard = Guard { coordinator: self.clone(), on_loopback: address.ip().is_loopback() };
        let app = Router::new()
            .route("/healthz", get("ok\n"))
            .route("/readyz", get(ready))
            .route("/metrics", get(metrics))
            .route("/api/{call}", post(json_api::call).layer(DefaultBodyLimit::max(MOST_MESSAGE_BYTES)))
            .with_state(self.clone())
            .merge(fronts.route_layer(middleware::from_fn_with_state(self.clone(), crate::fronts::lend_client)))
            .merge(grpc.into_axum_router())
            .fallback((
                StatusCode::NOT_FOUND,
                "This is an evalfarm coordinator. Point EVALFARM_URL or grpcurl at it.\n",
            ))
            .layer(middleware::from_fn_with_state(guard, guarded))
            .into_make_service();

        let handle = axum_server::Handle::new();
        let server =
            axum_server::from_tcp(socket).map_err(|error| Error::Listen(address, error))?.handle(handle.clone());
        let serving = async {
            match tls {
                Some(tls) => server.acceptor(RustlsAcceptor::new(tls).acceptor(NoDelayAcceptor)).serve(app).await,
                None => server.acceptor(NoDelayAcceptor).serve(app).await,
            }
        };
        let reporting_health = async {
            loop {
                let status =
                    if self.readiness().await.is_ok() { ServingStatus::Serving } else { ServingStatus::NotServing };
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
        self.store.ping().await.map_err(|_| "Postgres does not answer\n")?;
        if self.queue.is_connected() { Ok(()) } else { Err("NATS is not connected\n") }
    }
}

async fn ready(State(coordinator): State<Coordinator>) -> (StatusCode, &'static str) {
    coordinator
        .readiness()
        .await
        .map_or_else(|why| (StatusCode::SERVICE_UNAVAILABLE, why), |()| (StatusCode::OK, "ok\n"))
}

async fn metrics(State(coordinator): State<Coordinator>) -> impl IntoResponse {
    let text = coordinator.metrics.render(coordinator.status().await.ok());
    ([(header::CONTENT_TYPE, crate::METRICS_TYPE)], text)
}

fn header_text(request: &axum::http::request::Parts, name: HeaderName) -> Option<&str> {
    request.headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

impl Guard {
    async fn admit(&self, request: &axum::http::request::Parts) -> Result<Option<Caller>> {
        let authority = request.uri.authority().map(|authority| authority.as_str());
        let host = authority.or(header_text(request, header::HOST)).unwrap_or_default();
        if header_text(request, header::ORIGIN).is_some_and(|origin| !is_same_origin(origin, host)) {
            return Err(Error::Foreign);
        }
        let Some(needed) = Role::needed_for(request.uri.path()) else { return Ok(None) };
        let store = &self.coordinator.store;
        if self.on_loopback && !store.has_tokens().await? {
            return if names_loopback(host) { Ok(None) } else { Err(Error::Foreign) };
        }
        let credentials = header_text(request, header::AUTHORIZATION).and_then(|value| value.split_once(' '));
        let secret =
            credentials.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, secret)| secret.trim());
        Tokens(store).authorize(secret, needed).await.map(Some)
    }
}

async fn guarded(State(guard): State<Guard>, request: Request, next: Next) -> Response {
    let (mut head, body) = request.into_parts();
    let error = match guard.admit(&head).await {
        Ok(caller) => {
            caller.map(|caller| head.extensions.insert(caller));
            return next.run(Request::from_parts(head, body)).await;
        }
        Err(error) => error,
    };
    let (status, message) = match error.code() {
        Code::Unauthenticated => (StatusCode::UNAUTHORIZED, error.to_string()),
        Code::PermissionDenied => (StatusCode::FORBIDDEN, error.to_string()),
        // The caller is not known yet, so it learns nothing about the database.
        _ => (StatusCode::SERVICE_UNAVAILABLE, "the coordinator cannot reach its database".to_owned()),
    };
    if header_text(&head, header::CONTENT_TYPE).is_some_and(|kind| kind.starts_with("application/grpc")) {
        return Status::new(error.code(), message).into_http();
    }
    if head.uri.path().starts_with("/api/") {
        return ([(header::WWW_AUTHENTICATE, "Bearer")], json_api::refusal(&Status::new(error.code(), message)))
            .into_response();
    }
    (status, [(header::WWW_AUTHENTICATE, "Bearer")], message + "\n").into_response()
}
