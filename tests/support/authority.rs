//! A strict OAuth authorization server, which also guards the scripted MCP server. All that it issues starts with `issued-`.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard};

use axum::body::Bytes;
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Redirect, Response};
use axum::{Json, Router};
use serde_json::json;
use tokio_util::task::AbortOnDropHandle;

use super::proxy::{pass_on, serve};

pub struct Authority {
    pub url: String,
    books: Arc<Mutex<Books>>,
    _serving: AbortOnDropHandle<std::io::Result<()>>,
}

#[derive(Default)]
pub struct Books {
    pub expires_in: u64,
    pub issued: usize,
    /// The access tokens that work.
    pub valid: HashSet<String>,
    pub unauthorized: usize,
    /// It is spent by its first use.
    pub refresh_token: Option<String>,
    pub refused_grants: usize,
    challenge: String,
}

fn fields(text: &[u8]) -> HashMap<String, String> {
    url::form_urlencoded::parse(text).into_owned().collect()
}

impl Books {
    /// `None` lets the request through to the MCP server.
    fn answer(&mut self, head: &Parts, body: &[u8]) -> Option<Response> {
        let origin = format!("http://{}", head.headers["host"].to_str().unwrap());
        let document = match head.uri.path() {
            "/.well-known/oauth-protected-resource/mcp" => {
                json!({"resource": format!("{origin}/mcp"), "authorization_servers": [origin]})
            }
            "/.well-known/oauth-authorization-server" => json!({
                "issuer": origin,
                "authorization_endpoint": format!("{origin}/authorize"),
                "token_endpoint": format!("{origin}/token"),
                "registration_endpoint": format!("{origin}/register"),
                "code_challenge_methods_supported": ["S256"],
            }),
            "/register" => json!({"client_id": "registered"}),
            "/authorize" => {
                let query = fields(head.uri.query().unwrap().as_bytes());
                self.challenge = query["code_challenge"].clone();
                let back = format!(
                    "{}?code=issued-code&state={}",
                    query["redirect_uri"], query["state"]
                );
                return Some(Redirect::to(&back).into_response());
            }
            "/token" => return Some(self.grant(&fields(body), &origin)),
            _ => {
                let token = head
                    .headers
                    .get("authorization")
                    .and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
                let is_refused = token.is_none_or(|token| !self.valid.contains(token));
                self.unauthorized += usize::from(is_refused && token.is_some());
                return is_refused.then(|| StatusCode::UNAUTHORIZED.into_response());
            }
        };
        Some(Json(document).into_response())
    }

    fn grant(&mut self, form: &HashMap<String, String>, origin: &str) -> Response {
        let is_granted = match &*form["grant_type"] {
            "client_credentials" => form
                .get("client_secret")
                .is_some_and(|secret| secret == "issued-client-secret"),
            "authorization_code" => {
                evalfarm_oauth::fingerprint(&form["code_verifier"]) == self.challenge
            }
            _ => self.refresh_token.take().as_ref() == Some(&form["refresh_token"]),
        };
        if !is_granted || form["resource"] != format!("{origin}/mcp") {
            self.refused_grants += 1;
            let refusal =
                json!({"error": "invalid_grant", "error_description": format!("{form:?}")});
            return (StatusCode::BAD_REQUEST, Json(refusal)).into_response();
        }
        self.issued += 1;
        let token = format!("issued-access-{}", self.issued);
        self.valid.insert(token.clone());
        self.refresh_token = Some(format!("issued-refresh-{}", self.issued));
        Json(json!({"access_token": token, "refresh_token": self.refresh_token, "expires_in": self.expires_in}))
            .into_response()
    }
}

impl Authority {
    pub fn guarding(target: &str) -> Self {
        let books = Arc::new(Mutex::new(Books {
            expires_in: 3600,
            ..Books::default()
        }));
        let (kept, target, client) = (
            books.clone(),
            target.to_owned(),
            reqwest::Client::builder().no_proxy().build().unwrap(),
        );
        let answer = async move |head: Parts, body: Bytes| {
            let own = kept.lock().unwrap().answer(&head, &body);
            match own {
                Some(response) => response,
                None => pass_on(&client, &target, head, body).await,
            }
        };
        let (url, _serving) = serve(Router::new().fallback(answer));
        Self {
            url,
            books,
            _serving,
        }
    }

    pub fn books(&self) -> MutexGuard<'_, Books> {
        self.books.lock().unwrap()
    }
}
