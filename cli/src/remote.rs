//! The connection to a coordinator at `EVALFARM_URL`.

use std::path::Path;
use std::time::Duration;

use axum::http::{self, HeaderValue, header};
use evalfarm_proto::client::{self, Client};
use evalfarm_worker::variable;
use tonic::body::Body;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint};
use tonic::{Code, Status};
use tower::ServiceExt;
use url::Url;

use crate::args::Global;
use crate::farm::given;
use crate::owner_token::TokenFile;
use crate::{Error, Result};

type CallResult = std::result::Result<http::Response<Body>, tonic::transport::Error>;

fn malformed() -> Error {
    Error::Usage(
        "EVALFARM_URL must be like https://farm.example:8787 or http://127.0.0.1:8787".to_owned(),
    )
}

fn bearer(token: &str) -> Option<HeaderValue> {
    HeaderValue::try_from(format!("Bearer {token}")).ok()
}

fn tls(url: &Url, global: &Global) -> Result<ClientTlsConfig> {
    let tls = ClientTlsConfig::new()
        .domain_name(url.host_str().unwrap_or_default().trim_matches(['[', ']']));
    Ok(match given(&global.ca_file).map(Path::new) {
        Some(file) => tls.ca_certificate(Certificate::from_pem(
            std::fs::read(file).map_err(Error::at(file))?,
        )),
        None => tls.with_native_roots(),
    })
}

/// Connects to `target`, and expects the certificate of `url`.
fn channel(url: &Url, target: String, global: &Global) -> Result<Channel> {
    let endpoint = Endpoint::from_shared(target).map_err(|_| malformed())?;
    let endpoint = match url.scheme() {
        "http" => endpoint,
        "https" => endpoint
            .tls_config(tls(url, global)?)
            .map_err(|error| Error::Usage(format!("cannot set up TLS: {error}")))?,
        _ => return Err(malformed()),
    };
    Ok(endpoint
        .connect_timeout(Duration::from_secs(10))
        .http2_keep_alive_interval(Duration::from_secs(15))
        .keep_alive_timeout(Duration::from_secs(15))
        .http2_adaptive_window(true)
        .connect_lazy())
}

/// The token is read for each call, since a coordinator that restarts makes a new one.
async fn call_as_owner(
    channel: Channel,
    file: TokenFile,
    mut request: http::Request<Body>,
) -> CallResult {
    let sent = file.read();
    request.headers_mut().extend(
        sent.as_deref()
            .and_then(bearer)
            .map(|bearer| (header::AUTHORIZATION, bearer)),
    );
    let response = channel.oneshot(request).await?;
    let is_refused = Status::from_header_map(response.headers())
        .is_some_and(|status| status.code() == Code::Unauthenticated);
    if is_refused && file.read() != sent {
        return Ok(
            Status::unavailable("the coordinator has just restarted. Try again").into_http(),
        );
    }
    Ok(response)
}

pub fn client(text: &str, global: &Global) -> Result<Client> {
    let url = Url::parse(text).map_err(|_| malformed())?;
    // Only from the environment, since other users can read a command line.
    let token = variable("EVALFARM_TOKEN");
    if let Some(file) = TokenFile::for_url(&url).filter(|_| token.is_none()) {
        let channel = channel(&url, format!("{}://{}", url.scheme(), file.address), global)?;
        return Ok(client::over(tower::service_fn(move |request| {
            call_as_owner(channel.clone(), file.clone(), request)
        })));
    }
    let unusable = || Error::Usage("EVALFARM_TOKEN holds characters that no token has".to_owned());
    let bearer = token
        .map(|token| bearer(&token).ok_or_else(unusable))
        .transpose()?;
    let with_token = channel(&url, text.to_owned(), global)?.map_request(
        move |mut request: http::Request<Body>| {
            request
                .headers_mut()
                .extend(bearer.clone().map(|bearer| (header::AUTHORIZATION, bearer)));
            request
        },
    );
    Ok(client::over(with_token))
}
