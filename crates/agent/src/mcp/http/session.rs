//! A session that an HTTP server has opened, and that is deleted however its job ends.

use std::sync::Arc;
use std::time::Duration;

use reqwest::header::{HeaderName, HeaderValue};
use reqwest::{Method, Request, Response};
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use super::Endpoint;
use crate::mcp::{Closing, Fault};

const SESSION: HeaderName = HeaderName::from_static("mcp-session-id");
pub const VERSION: HeaderName = HeaderName::from_static("mcp-protocol-version");
pub const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);
const CLOSE_TRIES: usize = 2;

pub struct OpenSession {
    endpoint: Arc<Endpoint>,
    closing: Closing,
    id: HeaderValue,
    pub version: Option<HeaderValue>,
}

/// Sends a request that may open a session. It outlasts a caller that is cancelled, to learn which one to delete.
pub async fn initialize(
    endpoint: &Arc<Endpoint>,
    request: Request,
    closing: &Closing,
) -> Result<(Response, Option<OpenSession>), Fault> {
    let (endpoint, closing, (mut answer, answered)) =
        (endpoint.clone(), closing.clone(), oneshot::channel());
    tokio::spawn(async move {
        let abandoned = async {
            answer.closed().await;
            sleep(CLOSE_TIMEOUT).await;
        };
        let sent = tokio::select! {
            sent = endpoint.send(request) => sent,
            () = abandoned => return,
        };
        _ = answer.send(sent.map(|response| {
            // Copied, since a header would keep its connection's whole buffer alive.
            let id = response
                .headers()
                .get(SESSION)
                .and_then(|id| HeaderValue::from_bytes(id.as_bytes()).ok());
            (
                response,
                id.map(|id| OpenSession {
                    endpoint,
                    closing,
                    id,
                    version: None,
                }),
            )
        }));
    });
    answered.await.unwrap_or(Err(Fault::Closed))
}

impl OpenSession {
    pub fn header(&self) -> (HeaderName, HeaderValue) {
        let mut id = self.id.clone();
        id.set_sensitive(true);
        (SESSION, id)
    }
}

impl Drop for OpenSession {
    fn drop(&mut self) {
        let endpoint = self.endpoint.clone();
        let headers = [
            Some(self.header()),
            self.version.take().map(|version| (VERSION, version)),
        ];
        self.closing.spawn(1, async move {
            for _ in 0..CLOSE_TRIES {
                let mut request = endpoint.request(Method::DELETE);
                request
                    .headers_mut()
                    .extend(headers.iter().flatten().cloned());
                let deleted = timeout(CLOSE_TIMEOUT, endpoint.send_and_discard(request)).await;
                // Only a broken connection is worth another try.
                if !matches!(deleted, Ok(Err(Fault::Broken(_) | Fault::Unreachable(_)))) {
                    break;
                }
            }
        });
    }
}
