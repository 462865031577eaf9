//! Fronts that share the coordinator's port. Each request gets a client that may do only what its token may.

use axum::extract::{Request, State};
use axum::http;
use axum::middleware::Next;
use axum::response::Response;
use evalfarm_proto::client::{self, Authenticator, Client};
use evalfarm_proto::{Caller, Role};
use tonic::Status;
use tonic::body::Body;
use tower::ServiceExt;

use crate::auth::guard::Guard;
use crate::auth::tokens::role_for;
use crate::{Coordinator, Error};

impl Coordinator {
    /// Without a caller, the request is the owner's.
    fn client_for(self, caller: Option<Caller>) -> Client {
        client::over(tower::service_fn(move |mut call: http::Request<Body>| {
            let (service, caller) = (self.service(), caller.clone());
            async move {
                if let (Some(caller), Some(needed)) = (caller, role_for(call.uri().path())) {
                    if caller.role < needed {
                        let refusal = Error::Forbidden {
                            needed: needed.name(),
                            held: caller.role.name(),
                        };
                        return Ok(Status::from(refusal).into_http());
                    }
                    call.extensions_mut().insert(caller);
                }
                service.oneshot(call).await
            }
        }))
    }
}

/// Runs behind the guard.
pub async fn lend_client(
    State(coordinator): State<Coordinator>,
    mut request: Request,
    next: Next,
) -> Response {
    let caller = request.extensions().get::<Caller>().cloned();
    request
        .extensions_mut()
        .insert(coordinator.client_for(caller));
    next.run(request).await
}

#[tonic::async_trait]
impl Authenticator for Guard {
    async fn admit(&self, secret: Option<&str>) -> Result<(Client, Option<Caller>), Status> {
        let caller = self
            .identify(secret, Role::Read)
            .await
            .map_err(crate::auth::guard::to_stranger)?;
        Ok((self.coordinator.clone().client_for(caller.clone()), caller))
    }
}
