//! Fronts that share the coordinator's port. Each request gets a client that may do only what its token may.

use axum::extract::{Request, State};
use axum::http;
use axum::middleware::Next;
use axum::response::Response;
use evalfarm_proto::client;
use tonic::Status;
use tonic::body::Body;
use tower::ServiceExt;

use crate::access::{Caller, Role};
use crate::{Coordinator, Error};

/// Runs behind the guard, so a request without a caller came to a farm that has no tokens.
pub async fn lend_client(State(coordinator): State<Coordinator>, mut request: Request, next: Next) -> Response {
    let caller = request.extensions().get::<Caller>().cloned();
    let service = tower::service_fn(move |mut call: http::Request<Body>| {
        let (service, caller) = (coordinator.service(), caller.clone());
        async move {
            if let (Some(caller), Some(needed)) = (caller, Role::needed_for(call.uri().path())) {
                if caller.1 < needed {
                    return Ok(
                        Status::from(Error::Forbidden { needed: needed.name(), held: caller.1.name() }).into_http()
                    );
                }
                call.extensions_mut().insert(caller);
            }
            service.oneshot(call).await
        }
    });
    request.extensions_mut().insert(client::over(service));
    next.run(request).await
}
