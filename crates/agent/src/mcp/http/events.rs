//! A reply that comes as a stream of events, and is resumed when it breaks off.

use std::time::Duration;

use bytes::Bytes;
use encoding_rs::{Decoder, UTF_8};
use futures::StreamExt;
use reqwest::header::HeaderValue;
use reqwest::{Method, Response};
use sse_stream::SseStream;
use tokio::time::{sleep, timeout};

use super::HttpLink;
use crate::mcp::Fault;
use crate::mcp::rpc::Incoming;

/// In a row, without a new event.
const RESUME_TRIES: u32 = 3;
/// Unless the server names another.
const RESUME_AFTER: Duration = Duration::from_secs(1);
/// A stream that ends this soon after its answer gives its connection back to the pool.
const END_WAIT: Duration = Duration::from_millis(100);

struct Reading<'a> {
    link: &'a HttpLink,
    id: u64,
    last_event: Option<HeaderValue>,
    pause: Duration,
}

pub async fn answer(link: &HttpLink, id: u64, response: Response) -> Result<Bytes, Fault> {
    let mut reading = Reading {
        link,
        id,
        last_event: None,
        pause: RESUME_AFTER,
    };
    let (mut response, mut tries) = (Some(response), 0);
    loop {
        let before = reading.last_event.clone();
        if let Some(response) = response
            && let Some(answer) = reading.read(response).await
        {
            return answer;
        }
        tries = if reading.last_event == before {
            tries + 1
        } else {
            0
        };
        let last_event = reading
            .last_event
            .clone()
            .filter(|_| tries < RESUME_TRIES)
            .ok_or(Fault::Closed)?;
        sleep(reading.pause).await;
        let mut request = link.request(Method::GET);
        request.headers_mut().insert("last-event-id", last_event);
        response = link.endpoint.send(request).await.ok();
        if response
            .as_ref()
            .is_some_and(|response| !response.status().is_success())
        {
            return Err(Fault::Closed);
        }
    }
}

impl Reading<'_> {
    /// `None` when the stream ends without the answer.
    async fn read(&mut self, response: Response) -> Option<Result<Bytes, Fault>> {
        // The stream answers one request, so the size limit covers all of it.
        let (limit, mut received) = (self.link.endpoint.limits.tool_result_bytes, 0);
        let mut decoder = UTF_8.new_decoder_without_bom_handling();
        let bounded = response.bytes_stream().map(move |chunk| {
            let chunk = chunk?;
            received += chunk.len();
            if received > limit {
                Err(Fault::TooLarge { limit })
            } else {
                Ok(valid_utf8(&mut decoder, &chunk))
            }
        });
        let mut events = SseStream::from_bytes_stream(bounded).boxed();
        loop {
            let event = match events.next().await? {
                Ok(event) => event,
                Err(sse_stream::Error::Body(error))
                    if matches!(error.downcast_ref(), Some(Fault::TooLarge { .. })) =>
                {
                    return Some(Err(Fault::TooLarge { limit }));
                }
                Err(_) => return None,
            };
            self.last_event = event
                .id
                .and_then(|id| id.parse().ok())
                .or(self.last_event.take());
            self.pause = event.retry.map_or(self.pause, Duration::from_millis);
            let is_message = matches!(event.event.as_deref(), None | Some("" | "message"));
            let Some(data) = event.data.filter(|data| is_message && !data.is_empty()) else {
                continue;
            };
            let message = Incoming::read(&data.into());
            self.link.signals.note(&message);
            match message {
                Incoming::Answer { id, outcome }
                    if id.map_or(outcome.is_err(), |id| id == self.id) =>
                {
                    tokio::spawn(timeout(END_WAIT, events.count()));
                    return Some(outcome.map_err(Fault::Rpc));
                }
                Incoming::Question { reply, .. } => {
                    _ = self
                        .link
                        .endpoint
                        .send_and_discard(self.link.post(reply))
                        .await;
                }
                _ => {}
            }
        }
    }
}

/// The stream's parser would stop at an invalid byte. The decoder keeps a character that is split between chunks.
fn valid_utf8(decoder: &mut Decoder, chunk: &[u8]) -> Bytes {
    let room = decoder
        .max_utf8_buffer_length(chunk.len())
        .expect("a chunk is within the size limit");
    let mut text = String::with_capacity(room);
    _ = decoder.decode_to_string(chunk, &mut text, false);
    text.into()
}
