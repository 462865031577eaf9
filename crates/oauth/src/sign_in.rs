//! The authorization code flow with PKCE, apart from the browser.

use std::collections::HashMap;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use reqwest::Method;
use reqwest::header::HeaderMap;
use serde_json::json;
use url::{Url, form_urlencoded};

use crate::discovery::{self, Authority};
use crate::{Client, Error, Login, Result, fingerprint, http, random};

const BASIC: &str = "client_secret_basic";
const IN_BODY: &str = "client_secret_post";

pub struct Request {
    pub server: Url,
    /// The server's own, which a gateway in front of it may need.
    pub headers: HeaderMap,
    pub redirect_url: String,
    /// Without one, the client registers itself. It may be the URL of a client ID metadata document.
    pub client_id: Option<String>,
    pub client_secret: Option<String>,
    /// Without any, the server's choice is asked for.
    pub scopes: Vec<String>,
    pub authorization_url: Option<Url>,
    pub token_url: Option<Url>,
}

pub struct SignIn {
    authority: Authority,
    client: Client,
    resource: String,
    redirect_url: String,
    scopes: Vec<String>,
    state: String,
    verifier: String,
}

impl SignIn {
    pub async fn begin(request: Request) -> Result<Self> {
        let Request {
            server,
            redirect_url,
            authorization_url,
            token_url,
            ..
        } = request;
        http::demand_secure(&server)?;
        let protected = discovery::protected(&server, request.headers).await?;
        let authority = match (authorization_url, token_url) {
            (Some(authorization), Some(token)) if request.client_id.is_some() => Authority {
                authorization,
                token,
                issuer: None,
                registration: None,
                client_methods: Vec::new(),
                offers_offline_access: false,
                promises_iss: false,
            },
            (authorization, token) => {
                // Before 2025-06-18, a server was its own authorization server.
                let issuer = protected
                    .issuer
                    .unwrap_or_else(|| server.origin().ascii_serialization());
                let found = discovery::authority(issuer).await?;
                let authorization = authorization.unwrap_or(found.authorization);
                Authority {
                    authorization,
                    token: token.unwrap_or(found.token),
                    ..found
                }
            }
        };
        [&authority.authorization, &authority.token]
            .into_iter()
            .try_for_each(http::demand_secure)?;
        let client = match request.client_id {
            Some(id) => {
                let secret_in_body = authority
                    .first_method(&[BASIC, IN_BODY])
                    .map(|method| method == IN_BODY);
                Client {
                    id,
                    secret: request.client_secret,
                    secret_in_body,
                }
            }
            None => authority.register(&redirect_url).await?,
        };
        let mut scopes = if request.scopes.is_empty() {
            protected.scopes
        } else {
            request.scopes
        };
        // Alone, it would replace the server's default scopes.
        if authority.offers_offline_access
            && !scopes.is_empty()
            && !scopes.iter().any(|scope| scope == "offline_access")
        {
            scopes.push("offline_access".to_owned());
        }
        let [state, verifier] = [(); 2].map(|()| URL_SAFE_NO_PAD.encode(random::<32>()));
        Ok(Self {
            authority,
            client,
            resource: protected.resource,
            redirect_url,
            scopes,
            state,
            verifier,
        })
    }

    /// Where the user signs in. It is HTTPS, or HTTP on this machine.
    pub fn url(&self) -> Url {
        let mut url = self.authority.authorization.clone();
        url.query_pairs_mut()
            .extend_pairs([
                ("response_type", "code"),
                ("client_id", &self.client.id),
                ("redirect_uri", &self.redirect_url),
                ("state", &self.state),
                ("code_challenge", &fingerprint(&self.verifier)),
                ("code_challenge_method", "S256"),
                ("resource", &self.resource),
            ])
            .extend_pairs((!self.scopes.is_empty()).then(|| ("scope", self.scopes.join(" "))));
        url
    }

    /// Whether a request to the redirect URL belongs to this sign-in.
    pub fn is_answered_by(&self, query: &str) -> bool {
        form_urlencoded::parse(query.as_bytes())
            .any(|(name, value)| name == "state" && value == self.state)
    }

    pub async fn finish(self, query: &str) -> Result<Login> {
        if !self.is_answered_by(query) {
            return Err(Error::Untrusted("the answer belongs to another sign-in"));
        }
        let Self {
            authority,
            client,
            resource,
            redirect_url,
            scopes,
            verifier,
            ..
        } = self;
        let answer: HashMap<_, _> = form_urlencoded::parse(query.as_bytes()).collect();
        let field = |name: &str| answer.get(name).map(|value| &**value);
        match (field("iss"), &authority.issuer) {
            (Some(named), Some(issuer)) if named != issuer => {
                Err(Error::Untrusted("another issuer answered"))
            }
            (None, _) if authority.promises_iss => {
                Err(Error::Untrusted("the answer does not name its issuer"))
            }
            _ => Ok(()),
        }?;
        let complaint = || {
            http::complaint(
                ["error", "error_description"].into_iter().filter_map(field),
                &[],
            )
        };
        let grant = [
            ("grant_type", "authorization_code"),
            (
                "code",
                field("code").ok_or_else(|| Error::Denied(complaint()))?,
            ),
            ("code_verifier", &verifier),
            ("redirect_uri", &redirect_url),
            ("resource", &resource),
        ];
        let (mut token, refresh_token) = client.ask(&authority.token, &grant).await?;
        if token.scopes.is_empty() {
            token.scopes = scopes;
        }
        Ok(Login {
            resource,
            token_url: authority.token.into(),
            client,
            token,
            refresh_token,
            since_ms: 0,
        })
    }
}

impl Authority {
    fn first_method(&self, wanted: &[&'static str]) -> Option<&'static str> {
        wanted
            .iter()
            .copied()
            .find(|method| self.client_methods.iter().any(|offered| offered == method))
    }

    async fn register(&self, redirect_url: &str) -> Result<Client> {
        let endpoint = self.registration.as_ref().ok_or(Error::NoRegistration)?;
        http::demand_secure(endpoint)?;
        let method = self
            .first_method(&["none", BASIC, IN_BODY])
            .unwrap_or(BASIC);
        let metadata = json!({
            "client_name": "evalfarm",
            "application_type": "native",
            "redirect_uris": [redirect_url],
            "grant_types": ["authorization_code", "refresh_token"],
            "response_types": ["code"],
            "token_endpoint_auth_method": method,
        });
        let reply = http::send(Method::POST, endpoint, |request| request.json(&metadata))
            .await?
            .accepted(&[])?;
        let method = reply
            .text("token_endpoint_auth_method")
            .unwrap_or(method.to_owned());
        Ok(Client {
            id: reply
                .text("client_id")
                .ok_or_else(|| reply.malformed("the registration has no client_id"))?,
            secret: reply.text("client_secret").filter(|_| method != "none"),
            secret_in_body: Some(method == IN_BODY),
        })
    }
}
