//! Worker requests and their answers, which go through the store when they are too large for a message.

use evalfarm_model::worker_request::Payload;
use serde::Serialize;

use crate::{Error, Result, Storage};

/// Escaping can double it, and NATS takes 1 MiB.
const INLINE_BYTES: usize = 256 << 10;
const MAX_BYTES: usize = 32 << 20;

fn key(id: &u128) -> String {
    format!("errands/{id:x}.json")
}

impl Storage {
    pub async fn payload(&self, content: &impl Serialize) -> Result<Payload> {
        let json = serde_json::to_string(content).expect("worker requests have only string keys");
        match json.len() {
            length if length <= INLINE_BYTES => Ok(Payload::Inline(json)),
            ..=MAX_BYTES => {
                let id = uuid::Uuid::now_v7().as_u128();
                self.put(&key(&id), json.into())
                    .await
                    .map(|()| Payload::Stored(id))
            }
            _ => Err(Error::PayloadTooLarge(MAX_BYTES >> 20)),
        }
    }

    pub async fn unpack<T: serde::de::DeserializeOwned>(&self, payload: &Payload) -> Result<T> {
        match payload {
            Payload::Inline(json) => serde_json::from_str(json),
            Payload::Stored(id) => serde_json::from_slice(&self.get(&key(id)).await?),
        }
        .map_err(|error| Error::damaged("a worker request", error))
    }

    /// Best effort, since one that stays only takes up room.
    pub async fn discard(&self, payload: &Payload) {
        if let Payload::Stored(id) = payload {
            self.delete(vec![key(id)]).await.ok();
        }
    }
}
