//! The protocol's requests, in both eras and over either transport.
//!
//! The types are rmcp's. Its client is not used, because the tasks and channels of one session take over 100 KB.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use rmcp::model::{
    ClientCapabilities, ErrorCode, Implementation, JsonObject, ProtocolVersion, RequestMetaObject,
    Tool,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::connection::Link;
use super::rpc::{self, DISCOVER, INITIALIZE, Outgoing};
use super::{Era, Fault};

const STATELESS: &ProtocolVersion = &ProtocolVersion::V_2026_07_28;
const CALL: &str = "tools/call";
const SERVER_INFO: &str = "io.modelcontextprotocol/serverInfo";
const URL_ELICITATION_REQUIRED: ErrorCode = ErrorCode(-32042);
const MAX_ROUNDS: u32 = 10;
/// Times the number of rounds so far, when a server asks only to be called again.
const ROUND_PAUSE: Duration = Duration::from_millis(50);

pub struct Client {
    pub link: Link,
    next_id: AtomicU64,
    /// Empty until the server has answered `initialize` or `server/discover`.
    pub identity: Identity,
    pub offers_tools: bool,
    /// It declares the capability `tools.listChanged`.
    pub announces_changes: bool,
    version: ProtocolVersion,
}

/// As the server gave it, and so not redacted.
#[derive(Default, Clone)]
pub struct Identity {
    pub name: String,
    pub version: String,
    pub protocol: String,
    pub instructions: String,
}

/// The result of a call. Its content blocks are as the server wrote them, and may be of any form.
#[derive(Default)]
pub struct ToolOutput {
    pub content: Vec<Value>,
    pub structured: Option<Value>,
    pub is_error: bool,
}

impl ToolOutput {
    /// `None` for a result that has fields, but none of a call's.
    fn read(result: Value) -> Option<Self> {
        let Value::Object(mut fields) = result else {
            return None;
        };
        fields.retain(|name, _| name != "resultType" && name != "_meta");
        if !fields.is_empty()
            && !["content", "structuredContent", "isError"]
                .iter()
                .any(|name| fields.contains_key(*name))
        {
            return None;
        }
        let content = match fields.remove("content") {
            Some(Value::Array(blocks)) => blocks,
            None | Some(Value::Null) => Vec::new(),
            Some(single) => vec![single],
        };
        let is_error = fields
            .get("isError")
            .is_some_and(|flag| flag == true || flag == "true");
        Some(Self {
            content,
            structured: fields.remove("structuredContent"),
            is_error,
        })
    }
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

impl Round {
    /// What to send after a result of the type `input_required`.
    fn after(result: &Value) -> Result<Self, Fault> {
        let mut input_responses = BTreeMap::new();
        for (key, request) in result["inputRequests"].as_object().into_iter().flatten() {
            let response = rpc::response_to(request["method"].as_str().unwrap_or_default());
            input_responses.insert(key.clone(), response.map_err(|_| Fault::NeedsCapability)?);
        }
        let request_state = result["requestState"].as_str().map(str::to_owned);
        if input_responses.is_empty() && request_state.is_none() {
            return Err(Fault::NotMcp(
                "a call needs input, but does not say which".into(),
            ));
        }
        Ok(Self {
            input_responses,
            request_state,
        })
    }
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
        Self {
            link,
            next_id: 0.into(),
            identity: Identity::default(),
            offers_tools: false,
            announces_changes: false,
            version: STATELESS.clone(),
        }
    }

    pub fn era(&self) -> Era {
        if self.version.has_initialize() {
            Era::Handshake
        } else {
            Era::Stateless
        }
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
            RequestMetaObject::with_client_context(
                self.version.clone(),
                evalfarm(),
                ClientCapabilities::default(),
            )
        });
        Outgoing::new(
            self.next_id(),
            method,
            Params {
                meta: meta.as_ref(),
                ..params
            },
            Some(&self.version),
        )
    }

    pub async fn negotiate(&mut self, era: Era) -> Result<(), Fault> {
        match era {
            Era::Handshake => self.initialize().await,
            Era::Stateless => self.discover().await,
        }
    }

    async fn initialize(&mut self) -> Result<(), Fault> {
        let version = ProtocolVersion::LATEST_WITH_INITIALIZE;
        let params =
            json!({"protocolVersion": version, "capabilities": {}, "clientInfo": evalfarm()});
        let result = self
            .link
            .send(&Outgoing::new(self.next_id(), INITIALIZE, params, None))
            .await?;
        let result = rpc::parse(INITIALIZE, &result)?;
        let agreed = &result["protocolVersion"];
        let known = ProtocolVersion::deserialize(agreed)
            .ok()
            .filter(|it| ProtocolVersion::KNOWN_VERSIONS.contains(it));
        let version = known
            .ok_or_else(|| Fault::NotMcp(format!("it speaks the unknown revision {agreed}")))?;
        self.note_identity(version, &result["serverInfo"], &result);
        let ready = Outgoing::new(
            None,
            "notifications/initialized",
            Params::default(),
            Some(&self.version),
        );
        self.link.send(&ready).await.map(drop)
    }

    async fn discover(&mut self) -> Result<(), Fault> {
        let ask = async || {
            self.link
                .send(&self.request(DISCOVER, Params::default()))
                .await
        };
        let lists_ours = |versions: &Value| {
            versions
                .as_array()
                .is_some_and(|all| all.contains(&json!(STATELESS)))
        };
        let result = match ask().await {
            Err(Fault::Rpc(error))
                if error.code == ErrorCode::UNSUPPORTED_PROTOCOL_VERSION
                    && error
                        .data
                        .as_ref()
                        .is_some_and(|data| lists_ours(&data["supported"])) =>
            {
                ask().await?
            }
            other => other?,
        };
        let result = rpc::parse(DISCOVER, &result)?;
        if !lists_ours(&result["supportedVersions"]) {
            return Err(Fault::NotMcp(format!(
                "it does not offer revision {STATELESS}"
            )));
        }
        self.note_identity(STATELESS.clone(), &result["_meta"][SERVER_INFO], &result);
        Ok(())
    }

    /// Also takes the result of `server/discover`.
    fn note_identity(
        &mut self,
        version: ProtocolVersion,
        server_info: &Value,
        initialize_result: &Value,
    ) {
        let text = |field: &Value| field.as_str().unwrap_or_default().to_owned();
        self.identity = Identity {
            name: text(&server_info["name"]),
            version: text(&server_info["version"]),
            protocol: version.as_str().to_owned(),
            instructions: text(&initialize_result["instructions"]),
        };
        let tools = &initialize_result["capabilities"]["tools"];
        self.offers_tools = !tools.is_null();
        self.announces_changes = tools["listChanged"] == true;
        self.version = version;
    }

    /// One page, as JSON.
    pub async fn list_tools(&self, cursor: Option<&str>) -> Result<Bytes, Fault> {
        self.link
            .send(&self.request(
                "tools/list",
                Params {
                    cursor,
                    ..Params::default()
                },
            ))
            .await
    }

    pub async fn call_tool(
        &self,
        tool: &Tool,
        arguments: &JsonObject,
    ) -> Result<ToolOutput, Fault> {
        let refused_before = self.link.signals().refused_requests();
        let outcome = self.call_in_rounds(tool, arguments).await;
        let was_refused = self.link.signals().refused_requests() > refused_before;
        let names_capability = |code| {
            [
                ErrorCode::MISSING_REQUIRED_CLIENT_CAPABILITY,
                URL_ELICITATION_REQUIRED,
            ]
            .contains(&code)
        };
        // As a tool error, what evalfarm lacks would count against the agent.
        match outcome {
            Ok(output) if output.is_error && was_refused => Err(Fault::NeedsCapability),
            Err(Fault::Rpc(error)) if was_refused || names_capability(error.code) => {
                Err(Fault::NeedsCapability)
            }
            outcome => outcome,
        }
    }

    async fn call_in_rounds(
        &self,
        tool: &Tool,
        arguments: &JsonObject,
    ) -> Result<ToolOutput, Fault> {
        let mut round = None;
        for rounds in 1..=MAX_ROUNDS {
            let params = Params {
                name: Some(&tool.name),
                arguments: Some(arguments),
                round: round.as_ref(),
                ..Params::default()
            };
            let request = Outgoing {
                call: Some((tool, arguments)),
                ..self.request(CALL, params)
            };
            let mut awaited = Awaited(self, request.id);
            let answer = self.link.send(&request).await;
            awaited.1 = None;
            let result = rpc::parse(CALL, &answer?)?;
            let next = match result["resultType"].as_str() {
                None | Some("complete") => {
                    return ToolOutput::read(result)
                        .ok_or_else(|| Fault::NotMcp("a result has no `content`".into()));
                }
                Some("input_required") => Round::after(&result)?,
                Some(other) => {
                    return Err(Fault::NotMcp(format!(
                        "a result has the unknown type `{other}`"
                    )));
                }
            };
            if next.input_responses.is_empty() {
                tokio::time::sleep(ROUND_PAUSE * rounds).await;
            }
            round = Some(next);
        }
        Err(Fault::NotMcp(format!(
            "a call still needed input after {MAX_ROUNDS} rounds"
        )))
    }
}
