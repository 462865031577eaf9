//! `login` and `logout`. The browser is on this machine, so the sign-in happens here, and the service keeps it.

use std::io::IsTerminal;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::time::Duration;

use axum::http::{HeaderMap, HeaderName, StatusCode, Uri};
use evalfarm_evalfile::files::Disk;
use evalfarm_evalfile::trust::{LocalContext, is_loopback};
use evalfarm_model::spec::{OAuth, Setting, Transport};
use evalfarm_model::text::printable;
use evalfarm_oauth::{Request, SignIn, login_id};
use evalfarm_proto::SetLoginRequest;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot};
use url::{Host, Url};

use super::tools::Which;
use crate::args::Format;
use crate::farm::Farm;
use crate::show::remark;
use crate::{Error, Result};

const PATIENCE: Duration = Duration::from_secs(10 * 60);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    which: Which,
    /// Scopes to ask for, beside those in the server's `auth` [default: those that the server asks for]
    #[arg(long = "scope", value_name = "SCOPE,…", value_delimiter = ',')]
    scopes: Vec<String>,
    /// Only print the address to open
    #[arg(long)]
    no_browser: bool,
}

fn parse(text: &str) -> Result<Url> {
    text.parse()
        .map_err(|error| Error::Usage(format!("an address of this server is not a URL: {error}")))
}

/// The server's id, and its settings completed from this process's environment.
fn describe(which: &Which, farm: &Farm) -> Result<(String, Request)> {
    let mut used = which.load(&Disk, farm)?;
    let (server, context) = (
        used.servers.remove(0),
        Arc::new(LocalContext {
            literals: used.literals,
            ..Default::default()
        }),
    );
    let Transport::Http {
        url,
        headers,
        oauth:
            Some(OAuth::AuthorizationCode {
                client_id,
                client_secret,
                redirect_url,
                scope,
                authorization_url,
                token_url,
            }),
    } = server.transport
    else {
        let advice = "give it `auth: {type: oauth_authorization_code}` in the eval file or servers.yaml, and name it by its id";
        return Err(Error::Usage(format!(
            "`{}` takes no sign-in: {advice}",
            server.id
        )));
    };
    let fill = |setting: &Setting| {
        evalfarm_worker::fill_as_user(setting, &context)
            .map_err(|error| Error::Usage(error.message))
    };
    // A header that only workers can complete is left out.
    let header = |(name, value): (&String, _)| {
        Some((
            name.parse::<HeaderName>().ok()?,
            fill(value).ok()?.parse().ok()?,
        ))
    };
    let request = Request {
        server: parse(&fill(&url)?)?,
        headers: headers.iter().filter_map(header).collect::<HeaderMap>(),
        redirect_url: redirect_url.unwrap_or_default(),
        client_id,
        client_secret: client_secret.as_ref().map(fill).transpose()?,
        scopes: scope
            .unwrap_or_default()
            .split_whitespace()
            .map(str::to_owned)
            .collect(),
        authorization_url: authorization_url.as_deref().map(parse).transpose()?,
        token_url: token_url.as_deref().map(parse).transpose()?,
    };
    Ok((server.id, request))
}

/// Listens at the redirect URL, and makes one up if there is none.
async fn listen(redirect_url: &mut String) -> Result<TcpListener> {
    let url = parse(if redirect_url.is_empty() {
        "http://127.0.0.1:0"
    } else {
        redirect_url
    })?;
    if url.scheme() != "http" || !is_loopback(&url) {
        return Err(Error::Usage(
            "`redirect_url` must be on this machine, such as http://127.0.0.1:8765/callback".into(),
        ));
    }
    let host = match url.host() {
        Some(Host::Ipv4(address)) => IpAddr::from(address),
        Some(Host::Ipv6(address)) => address.into(),
        _ => Ipv4Addr::LOCALHOST.into(),
    };
    let taken = |error| {
        Error::Usage(format!(
            "cannot listen at {url}: {error}. Free the port, or change `redirect_url`"
        ))
    };
    let listener = TcpListener::bind((host, url.port().unwrap_or(80)))
        .await
        .map_err(taken)?;
    if redirect_url.is_empty() {
        *redirect_url = format!("http://{}/callback", listener.local_addr().map_err(taken)?);
    }
    Ok(listener)
}

/// The query with which the browser comes back. Other requests are turned away.
async fn browser_returns(listener: TcpListener, sign_in: &SignIn) -> Result<String> {
    let (visits, mut visitors) = mpsc::channel(4);
    let page = async move |uri: Uri| {
        let (verdict, is_ours) = oneshot::channel();
        visits
            .send((uri.query().unwrap_or_default().to_owned(), verdict))
            .await
            .ok();
        match is_ours.await {
            Ok(true) => (
                StatusCode::OK,
                "You can close this page. Your terminal says how the sign-in went.",
            ),
            _ => (
                StatusCode::NOT_FOUND,
                "This is not the sign-in that evalfarm is waiting for.",
            ),
        }
    };
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(page)).into_future());
    let deadline = tokio::time::Instant::now() + PATIENCE;
    while let Ok(Some((query, verdict))) = tokio::time::timeout_at(deadline, visitors.recv()).await
    {
        let is_ours = sign_in.is_answered_by(&query);
        verdict.send(is_ours).ok();
        if is_ours {
            return Ok(query);
        }
    }
    Err(Error::Usage(
        "nobody signed in within 10 minutes. Run the command again".into(),
    ))
}

pub async fn login(
    Args {
        which,
        scopes,
        no_browser,
    }: Args,
    farm: &Farm,
    format: Format,
) -> Result<()> {
    let (server, mut request) = describe(&which, farm)?;
    let id = login_id(&request.server);
    // A missing key or role should show before the user has signed in for nothing.
    farm.client()
        .set_login(SetLoginRequest {
            id: id.clone(),
            dry_run: true,
            ..Default::default()
        })
        .await?;
    request.scopes.extend(scopes);
    let listener = listen(&mut request.redirect_url).await?;
    let sign_in = SignIn::begin(request).await?;
    let url = sign_in.url();
    remark(format!(
        "Sign in at this address, with a browser on this machine:\n\n{url}\n"
    ));
    if !no_browser && std::io::stderr().is_terminal() {
        tokio::task::spawn_blocking(move || webbrowser::open(url.as_str()));
    }
    let query = browser_returns(listener, &sign_in).await?;
    let login = sign_in.finish(&query).await?;
    let login_json = serde_json::to_string(&login).expect("a sign-in has only string keys");
    farm.client()
        .set_login(SetLoginRequest {
            id,
            login_json,
            dry_run: false,
        })
        .await?;
    let caveat = if login.can_be_renewed() {
        ""
    } else {
        " It gave no refresh token, so this lasts only until its token expires."
    };
    let data = json!({ "server": server, "renewable": login.can_be_renewed() });
    format.print(&data, |_| {
        format!("Signed in to {}.{caveat}\n", printable(&server))
    })
}

pub async fn logout(which: Which, farm: &Farm, format: Format) -> Result<()> {
    let (server, request) = describe(&which, farm)?;
    let request = SetLoginRequest {
        id: login_id(&request.server),
        ..Default::default()
    };
    let existed = farm.client().set_login(request).await?.into_inner().existed;
    let text = format!(
        "{} {}.\n",
        if existed {
            "Forgot the sign-in to"
        } else {
            "Nobody was signed in to"
        },
        printable(&server)
    );
    format.print(&json!({ "server": server, "existed": existed }), |_| text)
}
