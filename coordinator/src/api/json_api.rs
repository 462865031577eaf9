//! The service's calls as JSON over HTTP. They are translated by its descriptors, so no call is written twice.

use std::sync::LazyLock;

use axum::Extension;
use axum::body::{Body, Bytes};
use axum::extract::{Path, RawQuery, State};
use axum::http::header;
use axum::response::{IntoResponse, Response};
use evalfarm_proto::{Caller, DESCRIPTORS, MAX_MESSAGE_BYTES, http_status};
use futures::StreamExt;
use prost::Message;
use prost_reflect::{
    DescriptorPool, DynamicMessage, MethodDescriptor, SerializeOptions, ServiceDescriptor,
};
use serde_json::json;
use tonic::Status;

use crate::Coordinator;

static SERVICE: LazyLock<ServiceDescriptor> = LazyLock::new(|| {
    let pool = DescriptorPool::decode(DESCRIPTORS).expect("the descriptors are valid");
    pool.get_service_by_name("evalfarm.v1.Farm")
        .expect("the descriptors hold the service")
});

/// As `--format json` prints: the fields' own names, numbers as numbers, and empty fields kept.
const AS_THE_CLI: SerializeOptions = SerializeOptions::new()
    .use_proto_field_name(true)
    .stringify_64_bit_integers(false)
    .skip_default_fields(false);

/// Passes encoded messages through.
#[derive(Clone, Copy)]
struct Encoded;

impl tonic::codec::Encoder for Encoded {
    type Item = Vec<u8>;
    type Error = Status;

    fn encode(
        &mut self,
        message: Vec<u8>,
        into: &mut tonic::codec::EncodeBuf<'_>,
    ) -> Result<(), Status> {
        prost::bytes::BufMut::put_slice(into, &message);
        Ok(())
    }
}

impl tonic::codec::Decoder for Encoded {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, from: &mut tonic::codec::DecodeBuf<'_>) -> Result<Option<Bytes>, Status> {
        use prost::bytes::Buf;
        Ok(Some(from.copy_to_bytes(from.remaining())))
    }
}

impl tonic::codec::Codec for Encoded {
    type Encode = Vec<u8>;
    type Decode = Bytes;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

fn reply_line(method: &MethodDescriptor, message: Bytes) -> Result<Vec<u8>, Status> {
    let message = DynamicMessage::decode(method.output(), message)
        .map_err(|error| Status::from_error(error.into()))?;
    let mut line = serde_json::Serializer::new(Vec::new());
    message
        .serialize_with_options(&mut line, &AS_THE_CLI)
        .map_err(|error| Status::from_error(error.into()))?;
    Ok([line.into_inner(), b"\n".into()].concat())
}

fn error_line(status: &Status) -> Vec<u8> {
    format!(
        "{}\n",
        json!({ "error": { "code": format!("{:?}", status.code()), "message": status.message() } })
    )
    .into()
}

pub fn refusal(status: &Status) -> Response {
    (
        http_status(status),
        [(header::CONTENT_TYPE, "application/json")],
        error_line(status),
    )
        .into_response()
}

pub async fn call(
    State(coordinator): State<Coordinator>,
    Path(name): Path<String>,
    RawQuery(query): RawQuery,
    caller: Option<Extension<Caller>>,
    body: Bytes,
) -> Response {
    if query.is_some_and(|query| !query.is_empty()) {
        return refusal(&Status::invalid_argument(
            "a call takes its fields in the JSON body, and none in the URL",
        ));
    }
    translate(coordinator, &name, caller.map(|caller| caller.0), &body)
        .await
        .unwrap_or_else(|status| refusal(&status))
}

async fn translate(
    coordinator: Coordinator,
    name: &str,
    caller: Option<Caller>,
    body: &[u8],
) -> Result<Response, Status> {
    let methods = || {
        SERVICE
            .methods()
            .filter(|method| !method.is_client_streaming())
    };
    let method = methods()
        .find(|method| method.name() == name)
        .ok_or_else(|| {
            let names: Vec<_> = methods().map(|method| method.name().to_owned()).collect();
            Status::not_found(format!(
                "there is no such call. Choose from: {}",
                names.join(", ")
            ))
        })?;
    let mut json = serde_json::Deserializer::from_slice(if body.is_empty() { b"{}" } else { body });
    let message = DynamicMessage::deserialize(method.input(), &mut json)
        .and_then(|message| json.end().map(|()| message));
    let message = message.map_err(|error| {
        Status::invalid_argument(format!(
            "the body is not a {} in JSON: {error}",
            method.input().name()
        ))
    })?;
    let mut request = tonic::Request::new(message.encode_to_vec());
    caller.map(|caller| request.extensions_mut().insert(caller));

    let path = format!("/{}/{name}", SERVICE.full_name())
        .try_into()
        .expect("a method's name is a path");
    let mut client = tonic::client::Grpc::new(coordinator.service())
        .max_decoding_message_size(MAX_MESSAGE_BYTES);
    let mut replies = client
        .server_streaming(request, path, Encoded)
        .await?
        .into_inner();
    // The first reply decides the HTTP status. A later error is the last line.
    let first = replies
        .message()
        .await?
        .map(|message| reply_line(&method, message))
        .transpose()?;
    let kind = if method.is_server_streaming() {
        "application/jsonl"
    } else {
        "application/json"
    };
    let rest = replies.map(move |reply| {
        reply
            .and_then(|message| reply_line(&method, message))
            .unwrap_or_else(|status| error_line(&status))
    });
    let lines = futures::stream::iter(first)
        .chain(rest)
        .map(Ok::<_, std::convert::Infallible>);
    Ok(([(header::CONTENT_TYPE, kind)], Body::from_stream(lines)).into_response())
}
