//! Reads a server's JSON reply to one POST.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use reqwest::StatusCode;
use rmcp::model::{
    ClientRequest, ErrorCode, ErrorData, JsonRpcRequest, ListToolsResult, RequestId, ServerJsonRpcMessage, ServerResult,
};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::lock;
use crate::mcp::Fault;

#[derive(Deserialize)]
struct Envelope<'a> {
    #[serde(borrow)]
    result: Option<&'a RawValue>,
    error: Option<ErrorData>,
}

/// The last page of tools that a server sent. Every job asks afresh, but the same bytes are not parsed again.
#[derive(Default)]
pub struct PageCache(Mutex<Option<Arc<(String, ListToolsResult)>>>);

impl PageCache {
    fn parse(&self, json: &str) -> serde_json::Result<ListToolsResult> {
        let last = lock(&self.0).clone();
        if let Some(last) = last.filter(|last| last.0 == json) {
            return Ok(last.1.clone());
        }
        let page: ListToolsResult = serde_json::from_str(json)?;
        *lock(&self.0) = Some(Arc::new((json.to_owned(), page.clone())));
        Ok(page)
    }
}

/// Parses the kind of result that was asked for, where rmcp would try each of twenty in turn.
pub fn answer(
    asked: &JsonRpcRequest<ClientRequest>,
    body: &[u8],
    pages: &PageCache,
) -> Result<ServerJsonRpcMessage, Fault> {
    let json = match serde_json::from_slice(body) {
        Ok(Envelope { error: Some(error), .. }) => {
            return Ok(ServerJsonRpcMessage::error(error, Some(asked.id.clone())));
        }
        Ok(Envelope { result: Some(result), .. }) => result.get(),
        _ => return Err(Fault::NotMcp("the reply is not JSON-RPC".into())),
    };
    let expected = match asked.request {
        ClientRequest::InitializeRequest(_) => serde_json::from_str(json).map(ServerResult::InitializeResult),
        ClientRequest::ListToolsRequest(_) => pages.parse(json).map(ServerResult::ListToolsResult),
        ClientRequest::CallToolRequest(_) => serde_json::from_str(json).map(ServerResult::CallToolResult),
        _ => serde_json::from_str(json),
    };
    let result = expected.or_else(|_| serde_json::from_str(json)).map_err(|error| Fault::NotMcp(error.to_string()))?;
    Ok(ServerJsonRpcMessage::response(result, asked.id.clone()))
}

/// An error status is the server's answer to the request where it carries one, and otherwise a fault.
pub fn refusal(
    status: StatusCode,
    body: Bytes,
    retry_after: Option<Duration>,
    asked: Option<&RequestId>,
    in_session: bool,
) -> Result<ServerJsonRpcMessage, Fault> {
    let error = serde_json::from_slice::<Envelope>(&body).ok().and_then(|envelope| envelope.error);
    let is_answer = |error: &ErrorData| match error.code {
        ErrorCode::INVALID_PARAMS | ErrorCode::INTERNAL_ERROR => true,
        ErrorCode::METHOD_NOT_FOUND | ErrorCode::UNSUPPORTED_PROTOCOL_VERSION => !in_session,
        _ => false,
    };
    match (status.as_u16(), error.filter(is_answer), asked) {
        (404, ..) if in_session => Err(Fault::Expired),
        (400 | 404 | 422 | 500, Some(error), Some(id)) => Ok(ServerJsonRpcMessage::error(error, Some(id.clone()))),
        // Servers built on the official SDKs' examples say this of a session that they have lost.
        (400, ..) if in_session => Err(Fault::Expired),
        _ => Err(Fault::Status { status, body, retry_after }),
    }
}
