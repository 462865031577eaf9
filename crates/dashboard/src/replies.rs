//! Pages that answer a form, kept for the Back button.
//!
//! An answer may have been paid for, so going back to it must not lose it. The browser cannot be the one to keep it,
//! since it would still show it after signing out.

use std::time::Duration;

use axum::Extension;
use axum::body::{Bytes, to_bytes};
use axum::extract::{Path, Request, State};
use axum::http::{HeaderMap, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{Html, IntoResponse, Response};
use moka::future::Cache;

use super::{Failure, Result, sign_in};

const MAX_KEPT_BYTES: u64 = 64 << 20;
const KEPT_FOR: Duration = Duration::from_hours(12);

tokio::task_local! {
    /// Of the reply that is being made.
    static REPLY_ID: u64;
}

#[derive(PartialEq, Eq, Hash)]
struct Key {
    id: u64,
    /// Only the token that sent the form gets its reply.
    token: Option<String>,
}

#[derive(Clone)]
pub struct Replies(Cache<Key, Bytes>);

impl Default for Replies {
    fn default() -> Self {
        let weight = |_: &Key, page: &Bytes| u32::try_from(page.len()).unwrap_or(u32::MAX);
        Self(
            Cache::builder()
                .weigher(weight)
                .max_capacity(MAX_KEPT_BYTES)
                .time_to_live(KEPT_FOR)
                .build(),
        )
    }
}

/// Where the page that is being made can be fetched again, if it answers a form.
pub fn address() -> Option<String> {
    REPLY_ID.try_with(|id| format!("/replies/{id}")).ok()
}

pub async fn keep(State(replies): State<Replies>, request: Request, next: Next) -> Response {
    if request.method() != Method::POST {
        return next.run(request).await;
    }
    let key = Key {
        id: fastrand::u64(..),
        token: sign_in::secret(request.headers()),
    };
    let response = REPLY_ID.scope(key.id, next.run(request)).await;
    if !response
        .headers()
        .get(header::CONTENT_TYPE)
        .is_some_and(|kind| kind.as_bytes().starts_with(b"text/html"))
    {
        return response;
    }
    let (head, body) = response.into_parts();
    // A page is in memory already.
    let Ok(page) = to_bytes(body, usize::MAX).await else {
        return StatusCode::INTERNAL_SERVER_ERROR.into_response();
    };
    replies.0.insert(key, page.clone()).await;
    Response::from_parts(head, page.into())
}

pub async fn kept(
    Extension(replies): Extension<Replies>,
    Path(id): Path<u64>,
    headers: HeaderMap,
) -> Result {
    match replies
        .0
        .get(&Key {
            id,
            token: sign_in::secret(&headers),
        })
        .await
    {
        Some(page) => Ok(Html(page).into_response()),
        None => Err(Failure::missing(
            "this page was the reply to a form, and is not kept any more. Send the form again",
        )),
    }
}
