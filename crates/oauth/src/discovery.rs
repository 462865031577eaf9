//! Finding an MCP server's authorization server.

use reqwest::Method;
use reqwest::header::{ACCEPT, HeaderMap};
use serde_json::json;
use url::Url;

use crate::http::{self, Reply};
use crate::{Challenge, Error, Result};

pub struct Protected {
    pub resource: String,
    /// Those of the challenge, else all that the server knows.
    pub scopes: Vec<String>,
    pub issuer: Option<String>,
}

pub struct Authority {
    /// `None` when the endpoints come from the eval file.
    pub issuer: Option<String>,
    pub authorization: Url,
    pub token: Url,
    pub registration: Option<Url>,
    pub client_methods: Vec<String>,
    pub offers_offline_access: bool,
    pub promises_iss: bool,
}

/// `base` with a well-known name before its path.
fn well_known(base: &Url, name: &str) -> String {
    format!(
        "{}/.well-known/{name}{}",
        base.origin().ascii_serialization(),
        base.path().trim_end_matches('/')
    )
}

async fn first_document(mut places: Vec<String>) -> Result<Option<Reply>> {
    places.dedup();
    for url in places.iter().filter_map(|place| place.parse().ok()) {
        http::demand_secure(&url)?;
        let reply = http::send(Method::GET, &url, |request| request).await?;
        if reply.status == 200 && reply.json.is_object() {
            return Ok(Some(reply));
        }
    }
    Ok(None)
}

/// Whether a token for `resource` is meant for `server`.
fn covers(resource: &str, server: &Url) -> bool {
    let own = crate::resource(server) + "/";
    resource
        .parse()
        .is_ok_and(|resource| own.starts_with(&(crate::resource(&resource) + "/")))
}

pub async fn protected(server: &Url, headers: HeaderMap) -> Result<Protected> {
    // Listing opens no session that would need closing, and even servers that let anyone initialize guard it.
    let meta = json!({
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {},
    });
    let refusal = http::send(Method::POST, server, |request| {
        let request = request.headers(headers).header(ACCEPT, "text/event-stream");
        let request = request
            .header("mcp-protocol-version", "2026-07-28")
            .header("mcp-method", "tools/list");
        request.json(
            &json!({"jsonrpc": "2.0", "id": 0, "method": "tools/list", "params": {"_meta": meta}}),
        )
    });
    let Challenge {
        scopes,
        resource_metadata,
        ..
    } = Challenge::of(&refusal.await?.headers);
    let name = "oauth-protected-resource";
    let usual = || {
        vec![
            well_known(server, name),
            format!(
                "{}/.well-known/{name}",
                server.origin().ascii_serialization()
            ),
        ]
    };
    let Some(document) =
        first_document(resource_metadata.map_or_else(usual, |named| vec![named])).await?
    else {
        return Ok(Protected {
            resource: crate::resource(server),
            scopes,
            issuer: None,
        });
    };
    let resource = document
        .text("resource")
        .filter(|resource| covers(resource, server));
    Ok(Protected {
        resource: resource.ok_or(Error::Untrusted(
            "the server's metadata describes another server",
        ))?,
        scopes: if scopes.is_empty() {
            document.list("scopes_supported")
        } else {
            scopes
        },
        issuer: document.list("authorization_servers").into_iter().next(),
    })
}

pub async fn authority(issuer: String) -> Result<Authority> {
    let base: Url = issuer.parse().map_err(|_| Error::Undiscoverable)?;
    let places = vec![
        well_known(&base, "oauth-authorization-server"),
        well_known(&base, "openid-configuration"),
        format!(
            "{}/.well-known/openid-configuration",
            crate::resource(&base)
        ),
    ];
    let document = first_document(places).await?.ok_or(Error::Undiscoverable)?;
    // URL libraries add a slash to a bare origin, on one side or the other.
    let is_same = |named: &String| {
        *named == issuer
            || (base.path() == "/" && named.trim_end_matches('/') == issuer.trim_end_matches('/'))
    };
    let named = document.text("issuer").filter(is_same);
    let issuer = named.ok_or(Error::Untrusted(
        "the authorization server's metadata names another issuer",
    ))?;
    if !document
        .list("code_challenge_methods_supported")
        .iter()
        .any(|method| method == "S256")
    {
        return Err(Error::Untrusted(
            "the authorization server does not announce PKCE with S256",
        ));
    }
    let endpoint = |key| document.text(key)?.parse().ok();
    let needed =
        |key| endpoint(key).ok_or_else(|| document.malformed("its metadata lacks an endpoint"));
    Ok(Authority {
        issuer: Some(issuer),
        authorization: needed("authorization_endpoint")?,
        token: needed("token_endpoint")?,
        registration: endpoint("registration_endpoint"),
        client_methods: document.list("token_endpoint_auth_methods_supported"),
        offers_offline_access: document
            .list("scopes_supported")
            .iter()
            .any(|scope| scope == "offline_access"),
        promises_iss: document.json["authorization_response_iss_parameter_supported"] == true,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_resource_covers_only_what_is_below_it() {
        let server = "https://a.example/team/mcp?x=1".parse().unwrap();
        assert!(
            [
                "https://a.example",
                "https://A.example/team/",
                "https://a.example/team/mcp"
            ]
            .iter()
            .all(|it| covers(it, &server))
        );
        assert!(
            ![
                "https://a.example/te",
                "https://a.example:8/",
                "http://a.example",
                "https://a.ex",
                ""
            ]
            .iter()
            .any(|it| covers(it, &server))
        );
    }

    #[test]
    fn credentials_travel_only_over_tls_or_loopback() {
        let is_secure = |url: &str| http::demand_secure(&url.parse().unwrap()).is_ok();
        assert!(is_secure("https://a.example") && is_secure("http://localhost:1/"));
        assert!(
            !is_secure("http://a.example")
                && !is_secure("file://localhost/a")
                && !is_secure("javascript:a")
        );
    }
}
