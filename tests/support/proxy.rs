//! Servers that misbehave on demand, and one that only listens.

use std::sync::{Arc, Mutex};

use axum::Router;
use axum::body::Bytes;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use serde_json::Value;
use tokio_util::task::AbortOnDropHandle;

use super::process::RUNTIME;

pub fn serve(app: Router) -> (String, AbortOnDropHandle<std::io::Result<()>>) {
    let listener = RUNTIME
        .block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))
        .unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    (
        url,
        AbortOnDropHandle::new(RUNTIME.spawn(axum::serve(listener, app).into_future())),
    )
}

pub async fn pass_on(client: &reqwest::Client, target: &str, head: Parts, body: Bytes) -> Response {
    let request = client
        .request(head.method, format!("{target}{}", head.uri))
        .headers(head.headers);
    let reply = request.body(body).send().await.unwrap();
    (
        reply.status(),
        reply.headers().clone(),
        reply.bytes().await.unwrap(),
    )
        .into_response()
}

type Refusal = (u16, &'static str, Box<dyn Fn(&str) -> bool + Send>);

/// Stands in front of the scripted model and its MCP server.
pub struct Proxy {
    pub url: String,
    refusal: Arc<Mutex<Option<Refusal>>>,
    _serving: AbortOnDropHandle<std::io::Result<()>>,
}

impl Proxy {
    pub fn to(target: &str) -> Self {
        let (refusal, target) = (Arc::new(Mutex::new(None::<Refusal>)), target.to_owned());
        let client = reqwest::Client::builder().no_proxy().build().unwrap();
        let answer = async move |State(refusal): State<Arc<Mutex<Option<Refusal>>>>,
                                 request: Request|
                    -> Response {
            let (head, body) = request.into_parts();
            let body = axum::body::to_bytes(body, usize::MAX)
                .await
                .unwrap_or_default();
            if let Some((status, reply, applies)) = &*refusal.lock().unwrap()
                && applies(&String::from_utf8_lossy(&body))
            {
                return (StatusCode::from_u16(*status).unwrap(), *reply).into_response();
            }
            pass_on(&client, &target, head, body).await
        };
        let (url, _serving) = serve(Router::new().fallback(answer).with_state(refusal.clone()));
        Self {
            url,
            refusal,
            _serving,
        }
    }

    /// Answers by itself each request whose body `applies` to.
    pub fn refuse(
        &self,
        status: u16,
        reply: &'static str,
        applies: impl Fn(&str) -> bool + Send + 'static,
    ) {
        *self.refusal.lock().unwrap() = Some((status, reply, Box::new(applies)));
    }

    pub fn mend(&self) {
        *self.refusal.lock().unwrap() = None;
    }
}

pub struct Webhook {
    pub url: String,
    received: Arc<Mutex<Vec<Value>>>,
    _serving: AbortOnDropHandle<std::io::Result<()>>,
}

impl Webhook {
    pub fn start() -> Self {
        let received = Arc::new(Mutex::new(Vec::new()));
        let keep = async |State(received): State<Arc<Mutex<Vec<Value>>>>, axum::Json(event)| {
            received.lock().unwrap().push(event)
        };
        let (url, _serving) = serve(Router::new().fallback(keep).with_state(received.clone()));
        Self {
            url,
            received,
            _serving,
        }
    }

    pub fn received(&self) -> Vec<Value> {
        self.received.lock().unwrap().clone()
    }
}

/// Refuses every request, and keeps its headers.
pub struct Headers {
    pub url: String,
    received: Arc<Mutex<Vec<axum::http::HeaderMap>>>,
    _serving: AbortOnDropHandle<std::io::Result<()>>,
}

impl Headers {
    pub fn start() -> Self {
        let received = Arc::new(Mutex::new(Vec::new()));
        let kept = received.clone();
        let keep = async move |headers: axum::http::HeaderMap| {
            kept.lock().unwrap().push(headers);
            StatusCode::FORBIDDEN
        };
        let (url, _serving) = serve(Router::new().fallback(keep));
        Self {
            url,
            received,
            _serving,
        }
    }

    pub fn received(&self) -> Vec<axum::http::HeaderMap> {
        self.received.lock().unwrap().clone()
    }
}
