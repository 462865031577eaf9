//! The HTTP side of rmcp's streamable transport.
//!
//! rmcp's own opens a standing GET stream, flattens statuses into text, and leaves a session open when its
//! handshake is cancelled or fails.

mod endpoint;
mod reply;

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::StreamExt;
use reqwest::header::{CONTENT_TYPE, HeaderName, HeaderValue};
use reqwest::{Method, Request, Response};
use rmcp::model::{ClientJsonRpcMessage, ClientRequest, JsonRpcRequest};
use rmcp::transport::common::client_side_sse::{BoxedSseResponse, ExponentialBackoff};
use rmcp::transport::streamable_http_client::{
    StreamableHttpClient, StreamableHttpClientTransport, StreamableHttpClientTransportConfig, StreamableHttpError,
    StreamableHttpPostResponse as Posted,
};
use sse_stream::SseStream;
use tokio::sync::Mutex;
use tokio::time::timeout;

pub use endpoint::Endpoint;
pub use reply::PageCache;

use super::Known;
use super::fault::Fault;
use crate::http::{self, BodyError};

const SESSION: HeaderName = HeaderName::from_static("mcp-session-id");
const VERSION: HeaderName = HeaderName::from_static("mcp-protocol-version");
const LAST_EVENT: HeaderName = HeaderName::from_static("last-event-id");
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);
const CLOSE_TRIES: usize = 2;
const RESUME_TRIES: usize = 3;
const PARALLEL_CALLS: usize = 64;
/// More than a worker has jobs, since a call that queued here would do so on its agent's clock.
const PARALLEL_SHARED_CALLS: usize = 1 << 17;

type Headers = HashMap<HeaderName, HeaderValue>;
type Outcome<T> = Result<T, StreamableHttpError<Fault>>;

#[derive(Clone)]
pub struct HttpLink(Arc<State>);

struct State {
    endpoint: Arc<Endpoint>,
    known: Arc<Known>,
    /// The sessions to delete, or `None` once closed. It is locked during any request that may open one.
    sessions: Mutex<Option<Vec<HeaderValue>>>,
    version: OnceLock<HeaderValue>,
    first_fault: OnceLock<Fault>,
}

impl HttpLink {
    pub fn new(endpoint: Arc<Endpoint>, known: Arc<Known>) -> Self {
        let sessions = Mutex::new(Some(Vec::new()));
        Self(Arc::new(State { endpoint, known, sessions, version: OnceLock::new(), first_fault: OnceLock::new() }))
    }

    pub fn transport(self) -> StreamableHttpClientTransport<Self> {
        let mut resumption = ExponentialBackoff::default();
        resumption.max_times = Some(RESUME_TRIES);
        // The URL may hold a secret, and rmcp has no use for it.
        let mut config = StreamableHttpClientTransportConfig::with_uri("")
            .max_concurrent_requests(if self.is_shared() { PARALLEL_SHARED_CALLS } else { PARALLEL_CALLS });
        config.retry_config = Arc::new(resumption);
        // A new session would silently lose the state of the old one.
        config.reinit_on_expired_session = false;
        StreamableHttpClientTransport::with_client(self, config)
    }

    pub fn is_shared(&self) -> bool {
        self.0.endpoint.is_shared
    }

    pub fn fault(&self) -> Option<Fault> {
        self.0.first_fault.get().cloned()
    }

    pub async fn close(self) {
        let Ok(sessions) = timeout(CLOSE_TIMEOUT, async { self.0.sessions.lock().await.take() }).await else { return };
        for session in sessions.into_iter().flatten() {
            for _ in 0..CLOSE_TRIES {
                let version = self.0.version.get().map(|version| (VERSION, version.clone()));
                let request =
                    self.request(Method::DELETE, None, version.into_iter().chain([(SESSION, session.clone())]));
                let delete = async {
                    let mut response = self.0.endpoint.send(request).await?;
                    // Reading to the end gives the connection back to the pool.
                    Ok::<_, Fault>(http::read_error_body(&mut response).await)
                };
                // Only a broken connection is worth another try.
                if !matches!(timeout(CLOSE_TIMEOUT, delete).await, Ok(Err(Fault::Broken(_) | Fault::Unreachable(_)))) {
                    break;
                }
            }
        }
    }

    fn request(
        &self,
        method: Method,
        session: Option<&str>,
        extra: impl IntoIterator<Item = (HeaderName, HeaderValue)>,
    ) -> Request {
        let mut request = Request::new(method, self.0.endpoint.url.clone());
        let mut headers = self.0.endpoint.headers.clone();
        headers.extend(extra);
        headers.extend(session.and_then(http::secret_header).map(|session| (SESSION, session)));
        *request.headers_mut() = headers;
        request
    }

    fn failed(&self, fault: Fault) -> StreamableHttpError<Fault> {
        StreamableHttpError::Client(self.0.first_fault.get_or_init(|| fault).clone())
    }

    /// Some servers open a session even for a probe that they refuse, so every id that comes back is kept.
    async fn send_greeting(&self, request: Request) -> Result<Response, Fault> {
        let mut sessions = self.0.sessions.lock().await;
        let sessions = sessions.as_mut().ok_or(Fault::Closed)?;
        let response = self.0.endpoint.send(request).await?;
        sessions.extend(response.headers().get(SESSION).cloned());
        Ok(response)
    }

    async fn post(
        &self,
        message: &ClientJsonRpcMessage,
        session: Option<&str>,
        headers: Headers,
    ) -> Result<Posted, Fault> {
        if let Some(version) = headers.get(&VERSION).filter(|_| session.is_some()) {
            self.0.version.get_or_init(|| version.clone());
        }
        let mut request = self.request(Method::POST, session, headers.into_iter().chain([(CONTENT_TYPE, http::JSON)]));
        *request.body_mut() =
            Some(serde_json::to_vec(message).map_err(|error| Fault::NotMcp(error.to_string()))?.into());
        let asked = match message {
            ClientJsonRpcMessage::Request(asked) => Some(asked),
            _ => None,
        };
        let mut response = match asked.is_some_and(is_greeting) {
            true => self.send_greeting(request).await?,
            false => self.0.endpoint.send(request).await?,
        };

        let status = response.status();
        if !status.is_success() {
            let retry_after = http::retry_after(response.headers(), jiff::Timestamp::now());
            let body = http::read_error_body(&mut response).await;
            let answer = reply::refusal(status, body, retry_after, asked.map(|asked| &asked.id), session.is_some())?;
            return Ok(Posted::Json(answer, None));
        }
        let Some(asked) = asked else {
            http::read_error_body(&mut response).await;
            return Ok(Posted::Accepted);
        };
        let opened = response.headers().get(SESSION).and_then(|id| id.to_str().ok()).map(String::from);
        if http::header(response.headers(), "content-type").is_some_and(|kind| kind.starts_with("text/event-stream")) {
            return Ok(Posted::Sse(self.events(response), opened));
        }
        let limit = self.0.endpoint.limits.tool_result_bytes;
        let body = http::read_body(&mut response, limit).await.map_err(|error| match error {
            BodyError::TooLarge => Fault::TooLarge { limit },
            BodyError::Broken(error) => error.into(),
        })?;
        Ok(Posted::Json(reply::answer(asked, &body, &self.0.known.last_page)?, opened))
    }

    /// The stream answers one request, so the size limit covers all of it.
    fn events(&self, response: Response) -> BoxedSseResponse {
        let (link, limit) = (self.clone(), self.0.endpoint.limits.tool_result_bytes);
        let mut received = 0;
        let bounded = response.bytes_stream().map(move |chunk| {
            let chunk = chunk.map_err(|error| StreamableHttpError::Client(error.into()))?;
            received += chunk.len();
            if received > limit { Err(link.failed(Fault::TooLarge { limit })) } else { Ok(chunk) }
        });
        SseStream::from_bytes_stream(bounded).boxed()
    }
}

fn is_greeting(asked: &JsonRpcRequest<ClientRequest>) -> bool {
    matches!(asked.request, ClientRequest::InitializeRequest(_) | ClientRequest::DiscoverRequest(_))
}

impl StreamableHttpClient for HttpLink {
    type Error = Fault;

    async fn post_message(
        &self,
        _: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        _: Option<String>,
        headers: Headers,
    ) -> Outcome<Posted> {
        // Boxed, as rmcp's worker would otherwise keep room for it during the whole session.
        let posting = Box::pin(self.post(&message, session.as_deref(), headers));
        let limit = self.0.endpoint.limits.session_setup;
        let posted = match &message {
            ClientJsonRpcMessage::Request(asked) if !is_greeting(asked) => posting.await,
            // rmcp does not drop the handshake's requests with the session.
            _ => timeout(limit, posting).await.unwrap_or(Err(Fault::TooSlow { limit })),
        };
        posted.map_err(|fault| self.failed(fault))
    }

    /// [`HttpLink::close`] does this, also when rmcp would not.
    async fn delete_session(&self, _: Arc<str>, _: Arc<str>, _: Option<String>, _: Headers) -> Outcome<()> {
        Ok(())
    }

    /// Only resumes an interrupted reply. A job has no use for what a server sends unasked.
    async fn get_stream(
        &self,
        _: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        _: Option<String>,
        mut headers: Headers,
    ) -> Outcome<BoxedSseResponse> {
        let last_event = last_event.filter(|_| self.fault().is_none()).and_then(|id| id.parse().ok());
        headers.insert(LAST_EVENT, last_event.ok_or(StreamableHttpError::ServerDoesNotSupportSse)?);
        let sent = self.0.endpoint.send(self.request(Method::GET, session.as_deref(), headers)).await;
        match sent.map_err(StreamableHttpError::Client)? {
            response if response.status().is_success() => Ok(self.events(response)),
            _ => Err(StreamableHttpError::ServerDoesNotSupportSse),
        }
    }
}
