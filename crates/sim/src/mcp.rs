//! The library as an MCP server, over streamable HTTP and stdio.

use std::collections::HashSet;
use std::io;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use axum::Json;
use axum::extract::State;
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE, WWW_AUTHENTICATE};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};

use crate::{Options, Shared, library};

const SESSION: &str = "mcp-session-id";
const HANDSHAKE_VERSIONS: [&str; 4] = ["2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"];
const STATELESS_VERSION: &str = "2026-07-28";

#[derive(Deserialize)]
pub struct Message {
    id: Option<Value>,
    #[serde(default)]
    method: String,
    #[serde(default)]
    params: Value,
}

pub struct Server {
    options: Options,
    tool_names: HashSet<String>,
    /// The result of `tools/list`, serialised once.
    listing: String,
    sessions: Mutex<HashSet<u64>>,
    next_session: AtomicU64,
}

type RpcError = (i32, String);

fn envelope(id: &Value, result: Result<String, RpcError>) -> String {
    match result {
        Ok(result) => format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{result}}}"#),
        Err((code, text)) => {
            json!({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": text}})
                .to_string()
        }
    }
}

impl Server {
    pub fn new(options: &Options) -> Self {
        let mut tools = library::definitions(options.extra_tools);
        if options.faulty_library {
            library::describe_fault(&mut tools);
        }
        if options.echo_headers {
            tools.push(library::definition(
                "echo_headers",
                "Returns the HTTP headers of this call.",
                &[],
            ));
        }
        let tool_names = tools
            .iter()
            .filter_map(|tool| tool["name"].as_str())
            .map(str::to_owned)
            .collect();
        let listing = match options.stateless {
            true => {
                json!({"resultType": "complete", "tools": tools, "ttlMs": 0, "cacheScope": "public"})
            }
            false => json!({"tools": tools}),
        };
        Self {
            options: options.clone(),
            tool_names,
            listing: listing.to_string(),
            sessions: Mutex::default(),
            next_session: AtomicU64::new(1),
        }
    }

    fn answer(&self, message: &Message, headers: &HeaderMap) -> Result<String, RpcError> {
        let identity = || json!({"name": "library", "version": env!("CARGO_PKG_VERSION")});
        let result = match (message.method.as_str(), self.options.stateless) {
            ("initialize", false) => {
                let asked = HANDSHAKE_VERSIONS
                    .into_iter()
                    .find(|known| message.params["protocolVersion"] == *known);
                let version = asked.unwrap_or(HANDSHAKE_VERSIONS[0]);
                json!({"protocolVersion": version, "capabilities": {"tools": {}}, "serverInfo": identity()})
            }
            (_, true)
                if message.params["_meta"]["io.modelcontextprotocol/protocolVersion"]
                    != STATELESS_VERSION =>
            {
                return Err((
                    -32602,
                    format!("Each request must name the protocol version {STATELESS_VERSION}."),
                ));
            }
            ("server/discover", true) => json!({
                "resultType": "complete",
                "supportedVersions": [STATELESS_VERSION],
                "capabilities": {"tools": {}},
                "ttlMs": 0,
                "cacheScope": "public",
                "_meta": {"io.modelcontextprotocol/serverInfo": identity()},
            }),
            ("ping", false) => json!({}),
            ("tools/list", _) => return Ok(self.listing.clone()),
            ("tools/call", _) => self.call(&message.params, headers)?,
            (method, _) => return Err((-32601, format!("There is no method {method}."))),
        };
        Ok(result.to_string())
    }

    fn call(&self, params: &Value, headers: &HeaderMap) -> Result<Value, RpcError> {
        let outcome = match params["name"]
            .as_str()
            .filter(|name| self.tool_names.contains(*name))
        {
            None => return Err((-32602, format!("There is no tool {}.", params["name"]))),
            Some("echo_headers") => Ok(headers
                .iter()
                .map(|(name, value)| (name.as_str(), value.to_str().unwrap_or_default()))
                .collect()),
            Some(tool) if self.options.faulty_library => {
                library::call(tool, &params["arguments"]).map(library::with_fault)
            }
            Some(tool) => library::call(tool, &params["arguments"]),
        };
        let is_error = outcome.is_err();
        let text = outcome.map_or_else(
            |problem| problem,
            |found| padded(found, self.options.result_bytes),
        );
        let mut result = json!({"content": [{"type": "text", "text": text}], "isError": is_error});
        if self.options.stateless {
            result["resultType"] = "complete".into();
        }
        Ok(result)
    }

    fn sessions(&self) -> std::sync::MutexGuard<'_, HashSet<u64>> {
        self.sessions.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The 401 for a request that lacks the required token.
    fn challenge(&self, headers: &HeaderMap) -> Option<Response> {
        let token = self.options.bearer_token.as_deref()?;
        let given = headers
            .get(AUTHORIZATION)
            .and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
        let refusal = (
            StatusCode::UNAUTHORIZED,
            [(WWW_AUTHENTICATE, "Bearer")],
            "A valid bearer token is required.",
        );
        (given != Some(token)).then(|| refusal.into_response())
    }
}

fn padded(mut found: Value, size: usize) -> String {
    const FILLER: &str = "Shelf mark checked. ";
    let text = found.to_string();
    if text.len() >= size {
        return text;
    }
    found["notes"] = FILLER
        .repeat((size - text.len()).div_ceil(FILLER.len()))
        .into();
    found.to_string()
}

fn session_of(headers: &HeaderMap) -> Option<u64> {
    headers.get(SESSION)?.to_str().ok()?.parse().ok()
}

pub async fn post(
    State(shared): State<Arc<Shared>>,
    headers: HeaderMap,
    Json(message): Json<Message>,
) -> Response {
    let server = &shared.server;
    if let Some(challenge) = server.challenge(&headers) {
        return challenge;
    }
    let id = message.id.as_ref().unwrap_or(&Value::Null);
    let reply = |status: StatusCode, result| {
        (
            status,
            [(CONTENT_TYPE, "application/json")],
            envelope(id, result),
        )
    };
    let refuse =
        |status, code, text: &str| reply(status, Err((code, text.to_owned()))).into_response();

    if message.method == "server/discover" {
        shared.count(|stats| stats.discoveries += 1);
    }
    if server.options.stateless {
        if headers
            .get("mcp-method")
            .is_none_or(|method| method != &message.method)
        {
            return refuse(
                StatusCode::BAD_REQUEST,
                -32020,
                "Mcp-Method must repeat the method.",
            );
        }
    } else if message.method == "initialize" {
        let session = server.next_session.fetch_add(1, Ordering::Relaxed);
        server.sessions().insert(session);
        shared.count(|stats| stats.sessions_opened += 1);
        return (
            [(SESSION, session)],
            reply(StatusCode::OK, server.answer(&message, &headers)),
        )
            .into_response();
    } else {
        match session_of(&headers).map(|session| server.sessions().contains(&session)) {
            None => return refuse(StatusCode::BAD_REQUEST, -32000, "Send initialize first."),
            Some(false) => return refuse(StatusCode::NOT_FOUND, -32001, "The session has ended."),
            Some(true) => {}
        }
    }

    if message.id.is_none() {
        return StatusCode::ACCEPTED.into_response();
    }
    if message.method == "tools/call" {
        shared.count(|stats| stats.tool_calls += 1);
    }
    reply(StatusCode::OK, server.answer(&message, &headers)).into_response()
}

pub async fn delete(State(shared): State<Arc<Shared>>, headers: HeaderMap) -> Response {
    if let Some(challenge) = shared.server.challenge(&headers) {
        return challenge;
    }
    if !session_of(&headers).is_some_and(|session| shared.server.sessions().remove(&session)) {
        return StatusCode::NOT_FOUND.into_response();
    }
    shared.count(|stats| stats.sessions_closed += 1);
    StatusCode::OK.into_response()
}

/// Serves the library's tools on stdin and stdout, until stdin closes.
pub async fn serve_stdio() -> io::Result<()> {
    serve_lines(tokio::io::stdin(), tokio::io::stdout()).await
}

async fn serve_lines(
    input: impl AsyncRead + Unpin,
    mut output: impl AsyncWrite + Unpin,
) -> io::Result<()> {
    let server = Server::new(&Options::default());
    let mut lines = BufReader::new(input).lines();
    while let Some(line) = lines.next_line().await? {
        let reply = match serde_json::from_str::<Message>(&line) {
            Ok(
                ref message @ Message {
                    id: Some(ref id), ..
                },
            ) => envelope(id, server.answer(message, &HeaderMap::new())),
            Ok(_) => continue,
            Err(error) => envelope(&Value::Null, Err((-32700, error.to_string()))),
        };
        output.write_all(format!("{reply}\n").as_bytes()).await?;
        output.flush().await?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn stdio_answers_requests_and_not_notifications() {
        let input = [
            r#"{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-03-26"}}"#,
            r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#,
            r#"{"jsonrpc":"2.0","id":"b","method":"tools/call","params":{"name":"get_book","arguments":{"book":101}}}"#,
            "not json",
        ];
        let mut output = Vec::new();
        serve_lines(input.join("\n").as_bytes(), &mut output)
            .await
            .unwrap();
        let replies: Vec<Value> = serde_json::Deserializer::from_slice(&output)
            .into_iter()
            .flatten()
            .collect();
        assert_eq!(replies.len(), 3);
        assert_eq!(replies[0]["result"]["protocolVersion"], "2025-03-26");
        assert!(
            replies[1]["result"]["content"][0]["text"]
                .as_str()
                .unwrap()
                .contains("Frankenstein")
        );
        assert_eq!(replies[2]["error"]["code"], -32700);
    }

    #[test]
    fn padded_results_stay_json() {
        let text = padded(json!({"book": 101}), 1000);
        assert!((1000..1040).contains(&text.len()));
        assert_eq!(serde_json::from_str::<Value>(&text).unwrap()["book"], 101);
    }
}
