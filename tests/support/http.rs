//! Requests to a `serve`: as the user who started it, or as anyone else.

use std::path::PathBuf;
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use reqwest::header::AUTHORIZATION;
use reqwest::{Client, Request, RequestBuilder, Url};

use super::process::RUNTIME;

static CLIENT: LazyLock<Client> = LazyLock::new(|| {
    Client::builder()
        .no_proxy()
        .pool_max_idle_per_host(0)
        .build()
        .unwrap()
});

/// The `EVALFARM_HOME` of every desk.
pub static HOMES: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

/// Of the `serve` at this URL, if it has made one.
pub fn owner_token(url: &str) -> Option<String> {
    let url = Url::parse(url).unwrap();
    let file = format!("owner-tokens/{}-{}.token", url.host_str()?, url.port()?);
    HOMES
        .lock()
        .unwrap()
        .iter()
        .find_map(|home| std::fs::read_to_string(home.join(&file)).ok())
}

fn send(request: Request) -> Option<(u16, String)> {
    RUNTIME.block_on(async {
        let response = RequestBuilder::from_parts(CLIENT.clone(), request)
            .timeout(Duration::from_secs(20))
            .send();
        let response = response.await.ok()?;
        Some((response.status().as_u16(), response.text().await.ok()?))
    })
}

/// The status and body of a request, or `None` when nothing answers. One that has no token gets the owner's.
pub fn http(request: impl FnOnce(&Client) -> RequestBuilder) -> Option<(u16, String)> {
    let mut request = request(&CLIENT).build().unwrap();
    let has_token = request
        .headers()
        .get(AUTHORIZATION)
        .is_some_and(|value| value != "Bearer ");
    if let Some(token) = owner_token(request.url().as_str()).filter(|_| !has_token) {
        request
            .headers_mut()
            .insert(AUTHORIZATION, format!("Bearer {token}").parse().unwrap());
    }
    send(request)
}

/// Like [`http`], from a user who cannot read the owner's files.
pub fn http_as_stranger(request: impl FnOnce(&Client) -> RequestBuilder) -> Option<(u16, String)> {
    send(request(&CLIENT).build().unwrap())
}
