//! Signing in with a token. The browser keeps it in a cookie that no script can read, and each request checks it anew.

use std::sync::Arc;

use axum::extract::State;
use axum::http::{HeaderMap, HeaderName, StatusCode, header};
use axum::response::{IntoResponse, Redirect, Response};
use cookie::time::Duration;
use cookie::{Cookie, SameSite};
use evalfarm_report::address;
use evalfarm_report::html::forms::field;
use maud::{Markup, html};
use serde::Deserialize;
use tonic::Code;

use super::layout::{brand, document};
use super::{Failure, FormValues, Site};

pub const PATH: &str = "/sign-in";
const KEPT_FOR: Duration = Duration::days(30);

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Form {
    token: String,
    next: String,
}

fn text(headers: &HeaderMap, name: HeaderName) -> &str {
    headers
        .get(name)
        .and_then(|value| value.to_str().ok())
        .unwrap_or_default()
}

/// Cookies do not tell ports apart, so two dashboards on one host need two names.
fn cookie_name(headers: &HeaderMap) -> String {
    let port = text(headers, header::HOST)
        .rsplit_once(':')
        .and_then(|(_, port)| port.parse::<u16>().ok());
    format!(
        "evalfarm_token{}",
        port.map(|port| format!("_{port}")).unwrap_or_default()
    )
}

/// From the cookie, or from the header that API clients send.
pub fn secret(headers: &HeaderMap) -> Option<String> {
    let (name, lines) = (cookie_name(headers), headers.get_all(header::COOKIE));
    let mut cookies = lines
        .iter()
        .flat_map(|line| line.to_str())
        .flat_map(Cookie::split_parse)
        .flatten();
    let of_header = || {
        text(headers, header::AUTHORIZATION)
            .strip_prefix("Bearer ")
            .map(str::to_owned)
    };
    cookies
        .find(|cookie| cookie.name() == name)
        .map(|cookie| cookie.value().to_owned())
        .or_else(of_header)
}

fn with_cookie(headers: &HeaderMap, token: &str, age: Duration, next: &str) -> Response {
    let cookie = Cookie::build((cookie_name(headers), token))
        .path("/")
        .http_only(true)
        .max_age(age);
    // Lax, so that a link from a chat opens its page. `Origin` is right even when a proxy ends the TLS.
    let cookie = cookie
        .same_site(SameSite::Lax)
        .secure(text(headers, header::ORIGIN).starts_with("https://"));
    (
        [(header::SET_COOKIE, cookie.to_string())],
        Redirect::to(next),
    )
        .into_response()
}

fn lone(title: &str, body: Markup) -> Response {
    document(
        title,
        html! { body { main.lone { (brand()) .card { .body { h1 { (title) } (body) } } } } },
    )
}

pub fn trouble(failure: &Failure) -> Response {
    let body = html! { (failure.notice()) p { "Reload in a moment. If it lasts, tell whoever runs the farm." } };
    (failure.status, lone(failure.title(), body)).into_response()
}

fn page(next: &str, refusal: Option<Failure>) -> Response {
    let token = html! { input type="password" name="token" required autofocus autocomplete="current-password"; };
    let body = html! {
        @if let Some(refusal) = refusal { (refusal.notice()) }
        form.stack method="post" action=(PATH) {
            input type="hidden" name="next" value=(next);
            (field("Token", token))
            button.primary data-busy="Signing in…" { "Sign in" }
        }
        p.quiet {
            "Use the one that " code { "evalfarm serve" } " named when it started. If it named none, an admin makes one with "
            code { "evalfarm token create NAME --role read" } "."
        }
    };
    lone("Sign in", body)
}

/// The link that `evalfarm serve` prints has the token in it.
pub async fn form(
    site: State<Arc<Site>>,
    headers: HeaderMap,
    FormValues(form): FormValues<Form>,
) -> Response {
    if form.token.is_empty() {
        page(&form.next, None)
    } else {
        sign_in(site, headers, FormValues(form)).await
    }
}

pub async fn sign_in(
    State(site): State<Arc<Site>>,
    headers: HeaderMap,
    FormValues(form): FormValues<Form>,
) -> Response {
    let (token, next) = (
        form.token.trim(),
        if address::is_own(&form.next) {
            &form.next
        } else {
            "/"
        },
    );
    match site.authenticator.admit(Some(token)).await {
        Ok(_) => with_cookie(&headers, token, KEPT_FOR, next),
        Err(status) if status.code() == Code::Unauthenticated => {
            let refusal = Failure::input(
                "that token is not known, or is no longer valid. Tokens start with `evf_`",
            );
            (StatusCode::UNAUTHORIZED, page(next, Some(refusal))).into_response()
        }
        Err(status) => trouble(&status.into()),
    }
}

pub async fn sign_out(headers: HeaderMap) -> Response {
    with_cookie(&headers, "", Duration::ZERO, PATH)
}
