//! The protocol's requests, in both eras and over either transport.
//!
//! The types are rmcp's. Its client is not used, because the tasks and channels of one session take over 100 KB.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use rmcp::model::{
    CallToolResult, ClientCapabilities, DiscoverResult, ErrorCode, Implementation, InitializeResult, JsonObject,
    ProtocolVersion, RequestMetaObject, ServerPeerInfo, Tool,
};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::connection::Link;
use super::rpc::{self, DISCOVER, INITIALIZE, Outgoing};
use super::{Era, Fault};

const STATELESS: &ProtocolVersion = &ProtocolVersion::V_2026_07_28;
const CALL: &str = "tools/call";
const MOST_ROUNDS: u32 = 10;
/// Times the number of rounds so far, when a server asks only to be called again.
const ROUND_PAUSE: Duration = Duration::from_millis(50);

pub struct Client {
    link: Link,
    next_id: AtomicU64,
    /// Empty until the server is greeted.
    pub identity: Identity,
    pub offers_tools: bool,
    version: ProtocolVersion,
}

/// As the server gave it, and so not redacted.
#[derive(Default, Clone)]
pub struct Identity {
    pub name: String,
    pub version: String,
    pub protocol: String,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Params<'a> {
    #[serde(rename = "_meta", skip_serializing_if = "Option::is_none")]
    meta: Option<&'a RequestMetaObject>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cursor: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    arguments: Option<&'a JsonObject>,
    #[serde(flatten)]
    round: Option<&'a Round>,
}

/// What a call that the server could not finish is repeated with.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Round {
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    input_responses: BTreeMap<String, Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    request_state: Option<String>,
}

/// A call's result that has no content.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Bare {
    result_type: Option<String>,
    #[serde(default)]
    input_requests: BTreeMap<String, Value>,
    request_state: Option<String>,
    #[serde(rename = "_meta")]
    _meta: Option<IgnoredAny>,
}

/// Tells the server when a call's answer is no longer awaited.
struct Awaited<'a>(&'a Client, Option<u64>);

impl Drop for Awaited<'_> {
    fn drop(&mut self) {
        if let Self(client, Some(id)) = self {
            client.link.cancel(*id, &client.version);
        }
    }
}

fn evalfarm() -> Implementation {
    Implementation::new("evalfarm", env!("CARGO_PKG_VERSION"))
}

impl Client {
    pub fn new(link: Link) -> Self {
        Self { link, next_id: 0.into(), identity: Identity::default(), offers_tools: false, version: STATELESS.clone() }
    }

    pub fn era(&self) -> Era {
        if self.version.has_initialize() { Era::Handshake } else { Era::Stateless }
    }

    /// Whether a call's arguments may have to be repeated in headers.
    pub fn mirrors_arguments(&self) -> bool {
        matches!((&self.link, self.era()), (Link::Http(_), Era::Stateless))
    }

    fn next_id(&self) -> Option<u64> {
        Some(self.next_id.fetch_add(1, Ordering::Relaxed))
    }

    fn request(&self, method: &'static str, params: Params) -> Outgoing<'_> {
        let meta = (self.era() == Era::Stateless).then(|| {
            RequestMetaObject::with_client_context(self.version.clone(), evalfarm(), ClientCapabilities::default())
        });
        Outgoing::new(self.next_id(), method, Params { meta: meta.as_ref(), ..params }, Some(&self.version))
    }

    pub async fn greet(&mut self, era: Era) -> Result<(), Fault> {
        match era {
            Era::Handshake => self.initialize().await,
            Era::Stateless => self.discover().await,
        }
    }

    async fn initialize(&mut self) -> Result<(), Fault> {
        let version = ProtocolVersion::LATEST_WITH_INITIALIZE;
        let params = json!({"protocolVersion": version, "capabilities": {}, "clientInfo": evalfarm()});
        let result = self.link.send(&Outgoing::new(self.next_id(), INITIALIZE, params, None)).await?;
        self.meet(rpc::parse::<InitializeResult>(INITIALIZE, &result)?.into())?;
        let ready = Outgoing::new(None, "notifications/initialized", Params::default(), Some(&self.version));
        self.link.send(&ready).await.map(drop)
    }

    async fn discover(&mut self) -> Result<(), Fault> {
        let ask = async || self.link.send(&self.request(DISCOVER, Params::default())).await;
        let lists_ours = |data: &Value| data["supported"].as_array().is_some_and(|all| all.contains(&json!(STATELESS)));
        let result = match ask().await {
            Err(Fault::Rpc(error))
                if error.code == ErrorCode::UNSUPPORTED_PROTOCOL_VERSION
                    && error.data.as_ref().is_some_and(lists_ours) =>
            {
                ask().await?
            }
            other => other?,
        };
        let found: DiscoverResult = rpc::parse(DISCOVER, &result)?;
        if !found.supported_versions.contains(STATELESS) {
            return Err(Fault::NotMcp(format!("it does not offer revision {STATELESS}")));
        }
        self.meet(ServerPeerInfo::from_discover_result(STATELESS.clone(), found))
    }

    fn meet(&mut self, server: ServerPeerInfo) -> Result<(), Fault> {
        let protocol = server.protocol_version.as_str().to_owned();
        if !ProtocolVersion::KNOWN_VERSIONS.contains(&server.protocol_version) {
            return Err(Fault::NotMcp(format!("it speaks the unknown revision {protocol}")));
        }
        let (name, version) = server.server_info.map(|it| (it.name, it.version)).unwrap_or_default();
        self.identity = Identity { name, version, protocol };
        (self.version, self.offers_tools) = (server.protocol_version, server.capabilities.tools.is_some());
        Ok(())
    }

    /// One page, as JSON.
    pub async fn list_tools(&self, cursor: Option<&str>) -> Result<Bytes, Fault> {
        self.link.send(&self.request("tools/list", Params { cursor, ..Params::default() })).await
    }

    pub async fn call_tool(&self, tool: &Tool, arguments: &JsonObject) -> Result<CallToolResult, Fault> {
        let mut round = None;
        for rounds in 1..=MOST_ROUNDS {
            let params = Params {
                name: Some(&tool.name),
                arguments: Some(arguments),
                round: round.as_ref(),
                ..Params::default()
            };
            let request = Outgoing { call: Some((tool, arguments)), ..self.request(CALL, params) };
            let mut awaited = Awaited(self, request.id);
            let answer = self.link.send(&request).await;
            awaited.1 = None;
            let answer = answer?;
            let fault = match rpc::parse(CALL, &answer) {
                Ok(result) => return Ok(result),
                Err(fault) => fault,
            };
            let Ok(bare) = serde_json::from_slice::<Bare>(&answer) else { return Err(fault) };
            match bare.result_type.as_deref() {
                None | Some("complete") => return Ok(CallToolResult::default()),
                Some("input_required") if !bare.input_requests.is_empty() => {}
                Some("input_required") if bare.request_state.is_some() => {
                    tokio::time::sleep(ROUND_PAUSE * rounds).await
                }
                Some(_) => return Err(fault),
            }
            let responses = bare.input_requests.into_iter().map(|(key, request)| {
                Ok((key, rpc::response_to(request["method"].as_str().unwrap_or_default()).map_err(Fault::Rpc)?))
            });
            let input_responses = responses.collect::<Result<_, Fault>>()?;
            round = Some(Round { input_responses, request_state: bare.request_state });
        }
        Err(Fault::NotMcp(format!("a call still needed input after {MOST_ROUNDS} rounds")))
    }
}
