//! HTTP servers that answer as a test tells them to, and remember what they were sent.

use std::sync::{Arc, Mutex};

use axum::body::{Body, Bytes};
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use evalfarm_model::spec::Server;
use futures::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::watch;

use crate::rig::server_at;

#[derive(Debug, Clone)]
pub struct Seen {
    /// The JSON-RPC method, or else the HTTP method.
    pub method: String,
    pub path: String,
    pub headers: HeaderMap,
    pub body: Value,
}

pub struct Mock {
    pub url: String,
    seen: watch::Sender<Vec<Seen>>,
    /// While this is false, requests are noted but not answered.
    pub answering: watch::Sender<bool>,
}

impl Mock {
    pub async fn start(answer: impl FnMut(&Seen) -> Response + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let mock = Self {
            url,
            seen: watch::Sender::default(),
            answering: watch::Sender::new(true),
        };
        let (log, answering, answer) = (
            mock.seen.clone(),
            mock.answering.clone(),
            Arc::new(Mutex::new(answer)),
        );
        let handler = move |method: Method, uri: Uri, headers, body: Bytes| async move {
            let body: Value = serde_json::from_slice(&body).unwrap_or_default();
            let method = body["method"]
                .as_str()
                .unwrap_or(method.as_str())
                .to_owned();
            let seen = Seen {
                method,
                path: uri.path().to_owned(),
                headers,
                body,
            };
            log.send_modify(|log| log.push(seen.clone()));
            answering
                .subscribe()
                .wait_for(|answering| *answering)
                .await
                .unwrap();
            answer.lock().unwrap()(&seen)
        };
        tokio::spawn(axum::serve(listener, Router::new().fallback(handler)).into_future());
        mock
    }

    /// A provider that gives these replies in turn.
    pub async fn replies(replies: impl IntoIterator<Item = Response>) -> Self {
        let mut replies = Vec::from_iter(replies).into_iter();
        Self::start(move |_| replies.next().expect("no more requests were expected")).await
    }

    /// An MCP server with sessions and the one tool `act`, wherever `quirk` gives no other reply.
    pub async fn mcp(mut quirk: impl FnMut(&Seen) -> Option<Response> + Send + 'static) -> Self {
        Self::start(move |seen| {
            quirk(seen).unwrap_or_else(|| match seen.method.as_str() {
                "initialize" => {
                    let identity = json!({"name": "mock", "version": "1"});
                    let result =
                        json!({"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": identity});
                    ([("mcp-session-id", "s1")], seen.reply(result)).into_response()
                }
                "tools/list" => seen.reply(json!({"tools": [tool("act")]})),
                "tools/call" => seen.reply(text_result("done")),
                "server/discover" => seen.refuse(200, -32601),
                _ => StatusCode::ACCEPTED.into_response(),
            })
        })
        .await
    }

    /// An MCP server that differs only in its reply to one method.
    pub async fn mcp_on(
        method: &'static str,
        mut answer: impl FnMut(&Seen) -> Response + Send + 'static,
    ) -> Self {
        Self::mcp(move |seen| (seen.method == method).then(|| answer(seen))).await
    }

    pub fn server(&self) -> Server {
        server_at(&self.url, "mock")
    }

    pub fn seen(&self, method: &str) -> Vec<Seen> {
        self.seen
            .borrow()
            .iter()
            .filter(|seen| seen.method == method)
            .cloned()
            .collect()
    }

    pub async fn until_seen(&self, method: &str, times: usize) {
        let is_seen =
            |log: &Vec<Seen>| log.iter().filter(|seen| seen.method == method).count() >= times;
        self.seen.subscribe().wait_for(is_seen).await.unwrap();
    }
}

impl Seen {
    pub fn envelope(&self, result: Value) -> Value {
        json!({"jsonrpc": "2.0", "id": self.body["id"], "result": result})
    }

    pub fn reply(&self, result: Value) -> Response {
        Json(self.envelope(result)).into_response()
    }

    pub fn refuse(&self, code: u16, rpc_code: i32) -> Response {
        status(
            code,
            json!({"jsonrpc": "2.0", "id": self.body["id"], "error": {"code": rpc_code, "message": "no"}}),
        )
    }
}

pub fn tool(name: &str) -> Value {
    json!({"name": name, "inputSchema": {"type": "object", "properties": {}}})
}

pub fn text_result(text: &str) -> Value {
    json!({"content": [{"type": "text", "text": text}]})
}

/// Pretty-printed, as real providers' replies are.
pub fn status(code: u16, body: Value) -> Response {
    (
        StatusCode::from_u16(code).unwrap(),
        [("content-type", "application/json")],
        format!("{body:#}"),
    )
        .into_response()
}

pub fn events(body: impl Into<Body>) -> Response {
    ([("content-type", "text/event-stream")], body.into()).into_response()
}

pub fn endless() -> Body {
    Body::from_stream(stream::repeat(Bytes::from(vec![b'x'; 4096])).map(Ok::<_, std::io::Error>))
}

pub fn stalled() -> Response {
    Body::from_stream(stream::pending::<std::io::Result<Bytes>>()).into_response()
}

pub fn chat(finish_reason: &str, message: Value) -> Response {
    status(
        200,
        json!({"choices": [{"finish_reason": finish_reason, "message": message}]}),
    )
}

pub fn chat_says(text: &str) -> Response {
    chat("stop", json!({"role": "assistant", "content": text}))
}

pub fn claude(stop_reason: &str, content: Value) -> Response {
    status(200, json!({"stop_reason": stop_reason, "content": content}))
}

/// A loopback address that refuses connections for as long as the socket is kept.
pub fn closed_port() -> (String, tokio::net::TcpSocket) {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    (format!("http://{}", socket.local_addr().unwrap()), socket)
}
