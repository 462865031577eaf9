//! The checks on every request to the coordinator's port.

use axum::extract::{Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderName, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use evalfarm_proto::{Caller, Role, http_status};
use tonic::{Code, Status};

use crate::api::json_api;
use crate::auth::tokens::{OwnerToken, brings_own_files, is_same_origin, names_loopback, role_for};
use crate::{Coordinator, Error, Result};

#[derive(Clone)]
pub struct Guard {
    pub coordinator: Coordinator,
    pub owner_token: Option<OwnerToken>,
}

fn header_text(request: &Parts, name: HeaderName) -> Option<&str> {
    request
        .headers
        .get(name)
        .map(|value| value.to_str().unwrap_or_default())
}

impl Guard {
    /// It stops working when the first token is created.
    async fn valid_owner_token(&self) -> Result<Option<&OwnerToken>> {
        match &self.owner_token {
            Some(token) if !self.coordinator.store.has_tokens().await? => Ok(Some(token)),
            _ => Ok(None),
        }
    }

    /// `None` for the owner, who may do everything.
    pub async fn identify(&self, secret: Option<&str>, needed: Role) -> Result<Option<Caller>> {
        match self.valid_owner_token().await? {
            Some(token) if secret.is_some_and(|secret| token.matches(secret)) => Ok(None),
            Some(_) => Err(Error::Unauthenticated),
            None => self
                .coordinator
                .tokens()
                .authorize(secret, needed)
                .await
                .map(Some),
        }
    }

    async fn shut_out_other_sites(&self, request: &Parts, needs_token: bool) -> Result<()> {
        let authority = request.uri.authority().map(|authority| authority.as_str());
        let host = authority
            .or(header_text(request, header::HOST))
            .unwrap_or_default();
        let is_foreign = header_text(request, header::ORIGIN)
            .is_some_and(|origin| !is_same_origin(origin, host))
            || (needs_token && !names_loopback(host) && self.valid_owner_token().await?.is_some());
        if is_foreign {
            Err(Error::Foreign)
        } else {
            Ok(())
        }
    }

    async fn caller_of(&self, request: &Parts) -> Result<Option<Caller>> {
        let needed = role_for(request.uri.path());
        self.shut_out_other_sites(request, needed.is_some()).await?;
        let Some(needed) = needed else {
            return Ok(None);
        };
        let credentials =
            header_text(request, header::AUTHORIZATION).and_then(|value| value.split_once(' '));
        let secret = credentials
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
            .map(|(_, secret)| secret.trim());
        let caller = self.identify(secret, needed).await?;
        // A local worker has no trust file, so an eval file can do all that the owner can.
        let is_admin = caller
            .as_ref()
            .is_none_or(|caller| caller.role == Role::Admin);
        if self.coordinator.is_local() && brings_own_files(request.uri.path()) && !is_admin {
            return Err(Error::RunsAsOwner);
        }
        Ok(caller)
    }
}

/// The caller is not known yet, so it learns nothing about the database.
pub fn to_stranger(error: Error) -> Status {
    match error.code() {
        Code::Unauthenticated | Code::PermissionDenied => error.into(),
        _ => Status::unavailable("the coordinator cannot reach its database"),
    }
}

fn refusal(request: &Parts, error: Error) -> Response {
    let status = to_stranger(error);
    if header_text(request, header::CONTENT_TYPE)
        .is_some_and(|kind| kind.starts_with("application/grpc"))
    {
        return status.into_http();
    }
    let challenge = [(header::WWW_AUTHENTICATE, "Bearer")];
    if request.uri.path().starts_with("/api/") {
        return (challenge, json_api::refusal(&status)).into_response();
    }
    (
        http_status(&status),
        challenge,
        format!("{}\n", status.message()),
    )
        .into_response()
}

pub async fn for_calls(State(guard): State<Guard>, request: Request, next: Next) -> Response {
    let (mut head, body) = request.into_parts();
    match guard.caller_of(&head).await {
        Ok(caller) => {
            caller.map(|caller| head.extensions.insert(caller));
            next.run(Request::from_parts(head, body)).await
        }
        Err(error) => refusal(&head, error),
    }
}

/// Pages ask for the token themselves, through the [`Authenticator`](evalfarm_proto::client::Door).
pub async fn for_pages(State(guard): State<Guard>, request: Request, next: Next) -> Response {
    let (head, body) = request.into_parts();
    match guard.shut_out_other_sites(&head, true).await {
        Ok(()) => next.run(Request::from_parts(head, body)).await,
        Err(error) => refusal(&head, error),
    }
}
