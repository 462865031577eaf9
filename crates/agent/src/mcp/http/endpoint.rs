//! An HTTP server's address and credentials.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use evalfarm_model::result::{ErrorKind, JobError};
use evalfarm_model::spec::{OAuth, Server, Setting};
use evalfarm_oauth::Challenge;
use futures::StreamExt;
use reqwest::header::{ACCEPT, AUTHORIZATION, HOST, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Method, Request, Response, StatusCode};
use sse_stream::SseStream;
use tokio::time::timeout;
use url::Url;

use crate::mcp::bearer::{Bearer, Held};
use crate::mcp::{Fault, server_error};
use crate::runtime::Shared;
use crate::{Access, Limits, http};

const OLD_SSE_WAIT: Duration = Duration::from_secs(2);
const OLD_SSE_CHUNKS: usize = 16;

pub struct Endpoint {
    pub url: Url,
    headers: HeaderMap,
    bearer: Option<Arc<Bearer>>,
    client: reqwest::Client,
    pub limits: Limits,
}

impl Endpoint {
    pub fn resolve(
        shared: &Shared,
        server: &Server,
        url: &Setting,
        settings: &BTreeMap<String, Setting>,
        oauth: Option<&OAuth>,
        access: &Arc<dyn Access>,
    ) -> Result<Self, JobError> {
        let url = access.url(url)?;
        let mut headers = HeaderMap::with_capacity(settings.len() + 4);
        for (name, setting) in settings {
            let value = http::secret_header(&access.value_for(setting, &url)?);
            let (name, value) = name.parse::<HeaderName>().ok().zip(value).ok_or_else(|| {
                let problem = format!(
                    "has a character in its header `{name}` that HTTP does not allow. Remove it."
                );
                server_error(&server.id, ErrorKind::Setup, &problem)
            })?;
            headers.insert(name, value);
        }
        headers.insert(
            ACCEPT,
            HeaderValue::from_static("application/json, text/event-stream"),
        );
        // A proxy could take it for another server, and pass the token there.
        if oauth.is_some() && headers.contains_key(HOST) {
            return Err(server_error(
                &server.id,
                ErrorKind::Setup,
                "cannot have a `Host` header with OAuth. Remove it.",
            ));
        }
        let bearer = oauth
            .map(|oauth| {
                shared
                    .sessions
                    .tokens
                    .bearer(&server.id, &url, oauth, access)
                    .map(Arc::new)
            })
            .transpose()?;
        Ok(Self {
            bearer,
            client: shared.clients.for_url(&url)?,
            url,
            headers,
            limits: shared.limits,
        })
    }

    pub fn request(&self, method: Method) -> Request {
        let mut request = Request::new(method, self.url.clone());
        *request.headers_mut() = self.headers.clone();
        request
    }

    /// Reads the reply to its end, which gives the connection back to the pool.
    pub async fn send_and_discard(&self, request: Request) -> Result<(), Fault> {
        http::read_error_body(&mut self.send(request).await?).await;
        Ok(())
    }

    pub async fn send(&self, request: Request) -> Result<Response, Fault> {
        match &self.bearer {
            Some(bearer) => Box::pin(self.send_with_token(bearer, request)).await,
            None => Ok(self.client.execute(request).await?),
        }
    }

    /// A request that got 401 had no effect, so it is safe to send once more.
    async fn send_with_token(
        &self,
        bearer: &Arc<Bearer>,
        request: Request,
    ) -> Result<Response, Fault> {
        let send = |held: &Held| {
            let mut request = request.try_clone().expect("its body is not a stream");
            request
                .headers_mut()
                .insert(AUTHORIZATION, held.header.clone());
            self.client.execute(request)
        };
        let mut held = bearer.token(None).await.map_err(Fault::Token)?;
        let mut response = send(&held).await?;
        if response.status() == StatusCode::UNAUTHORIZED {
            let newer = bearer.token(Some(&held)).await.map_err(Fault::Token)?;
            if newer.header != held.header {
                (response, held) = (send(&newer).await?, newer);
            }
        }
        let challenge = Challenge::of(response.headers());
        match response.status().as_u16() {
            401 => {}
            403 if challenge.lacks_scope => {}
            _ => {
                held.was_accepted();
                return Ok(response);
            }
        }
        Err(Fault::Token(bearer.refusal(&held, &challenge)))
    }

    /// Whether a GET opens a stream that begins by naming where to POST.
    pub async fn speaks_old_sse(&self) -> bool {
        let first_event = async {
            let response = self.send(self.request(Method::GET)).await.ok()?;
            let events = SseStream::from_bytes_stream(response.bytes_stream().take(OLD_SSE_CHUNKS));
            std::pin::pin!(events.filter_map(async |event| event.ok()?.event))
                .next()
                .await
        };
        timeout(OLD_SSE_WAIT, first_event)
            .await
            .is_ok_and(|name| name.as_deref() == Some("endpoint"))
    }
}
