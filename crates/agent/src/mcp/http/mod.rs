//! The streamable HTTP transport: one POST for each message. No stream is kept open for what a server sends unasked.

mod endpoint;
mod events;
mod mirror;
mod session;
mod standing_stream;

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
pub use endpoint::Endpoint;
pub use mirror::can_be_mirrored;
use reqwest::header::{CONTENT_TYPE, HeaderValue};
use reqwest::{Method, Request, Response};
use rmcp::model::{ErrorCode, ErrorData};
pub use standing_stream::StandingStream;
use tokio::time::timeout;

use self::session::{CLOSE_TIMEOUT, OpenSession, VERSION};
use super::Closing;
use super::fault::Fault;
use super::rpc::{INITIALIZE, Incoming, Outgoing};
use super::signals::Signals;
use crate::http::{self, BodyError};

pub struct HttpLink {
    pub signals: Signals,
    endpoint: Arc<Endpoint>,
    closing: Closing,
    session: OnceLock<OpenSession>,
    /// The revision that the handshake agreed on.
    version: OnceLock<HeaderValue>,
}

impl HttpLink {
    pub fn new(endpoint: Arc<Endpoint>, closing: Closing) -> Arc<Self> {
        Arc::new(Self {
            signals: Signals::default(),
            endpoint,
            closing,
            session: OnceLock::new(),
            version: OnceLock::new(),
        })
    }

    pub fn has_session(&self) -> bool {
        self.session.get().is_some()
    }

    fn request(&self, method: Method) -> Request {
        let mut request = self.endpoint.request(method);
        request
            .headers_mut()
            .extend(self.version.get().map(|version| (VERSION, version.clone())));
        request
            .headers_mut()
            .extend(self.session.get().map(OpenSession::header));
        request
    }

    fn post(&self, body: Bytes) -> Request {
        let mut request = self.request(Method::POST);
        request.headers_mut().insert(CONTENT_TYPE, http::JSON);
        *request.body_mut() = Some(body.into());
        request
    }

    fn request_for(&self, message: &Outgoing) -> Request {
        if let Some(agreed) = message
            .version
            .filter(|version| version.has_initialize() && self.version.get().is_none())
            && let Ok(agreed) = agreed.as_str().parse()
        {
            _ = self.version.set(agreed);
        }
        let mut request = self.post(message.body.clone());
        if let Some(version) = message.version.filter(|version| !version.has_initialize()) {
            request.headers_mut().extend(
                version
                    .as_str()
                    .parse()
                    .ok()
                    .map(|version| (VERSION, version)),
            );
            mirror::add_headers(message, request.headers_mut());
        }
        request
    }

    pub async fn send(&self, message: &Outgoing<'_>) -> Result<Bytes, Fault> {
        let in_session = self.has_session();
        let mut response = if message.is_initialize() {
            let (response, opened) =
                session::initialize(&self.endpoint, self.request_for(message), &self.closing)
                    .await?;
            // Some servers open a session even for a probe that they refuse. Dropping it closes it.
            if let Some(opened) = opened.filter(|_| message.method == INITIALIZE) {
                _ = self.session.set(opened);
            }
            response
        } else {
            self.endpoint.send(self.request_for(message)).await?
        };

        if !response.status().is_success() {
            return Err(refusal(&mut response, message.id.is_some(), in_session).await);
        }
        let Some(id) = message.id else {
            return Ok(http::read_error_body(&mut response).await);
        };
        if is_event_stream(&response) {
            return Box::pin(events::answer(self, id, response)).await;
        }
        let limit = self.endpoint.limits.tool_result_bytes;
        let body = http::read_body(&mut response, limit)
            .await
            .map_err(|error| match error {
                BodyError::TooLarge => Fault::TooLarge { limit },
                BodyError::Broken(error) => error.into(),
            })?;
        match Incoming::read(&body) {
            Incoming::Answer { outcome, .. } => outcome.map_err(Fault::Rpc),
            _ => Err(Fault::NotMcp("the reply is not JSON-RPC".into())),
        }
    }

    /// Sends a message in the background. The session is closed only after it.
    pub fn tell(self: &Arc<Self>, message: Bytes) {
        let link = self.clone();
        self.closing.spawn(0, async move {
            _ = timeout(
                CLOSE_TIMEOUT,
                link.endpoint.send_and_discard(link.post(message)),
            )
            .await;
        });
    }
}

impl Drop for HttpLink {
    fn drop(&mut self) {
        if let Some(session) = self.session.get_mut() {
            session.version = self.version.take();
        }
    }
}

fn is_event_stream(response: &Response) -> bool {
    http::header(response.headers(), "content-type")
        .is_some_and(|kind| kind.starts_with("text/event-stream"))
}

/// An error status is the server's answer to the request where it carries one.
async fn refusal(response: &mut Response, was_asked: bool, in_session: bool) -> Fault {
    let (status, retry_after) = (
        response.status(),
        http::retry_after(response.headers(), jiff::Timestamp::now()),
    );
    let body = http::read_error_body(response).await;
    let is_answer = |error: &ErrorData| match error.code {
        ErrorCode::INVALID_PARAMS
        | ErrorCode::INTERNAL_ERROR
        | ErrorCode::MISSING_REQUIRED_CLIENT_CAPABILITY => true,
        ErrorCode::METHOD_NOT_FOUND | ErrorCode::UNSUPPORTED_PROTOCOL_VERSION => !in_session,
        _ => false,
    };
    match (status.as_u16(), Incoming::read(&body)) {
        (404, _) if in_session => Fault::Expired,
        (
            400 | 404 | 422 | 500,
            Incoming::Answer {
                outcome: Err(error),
                ..
            },
        ) if was_asked && is_answer(&error) => Fault::Rpc(error),
        // Servers built on the official SDKs' examples say this of a session that they have lost.
        (400, _) if in_session => Fault::Expired,
        _ => Fault::Status {
            status,
            body,
            retry_after,
        },
    }
}
