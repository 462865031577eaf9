//! Errands and their answers, which go through the store when they are too large for a message.

use evalfarm_model::errand::Parcel;
use serde::Serialize;

use crate::{Error, Result, Storage};

/// Escaping can double it, and NATS takes 1 MiB.
const INLINE_BYTES: usize = 256 << 10;
const MOST_BYTES: usize = 32 << 20;

fn key(id: &u128) -> String {
    format!("errands/{id:x}.json")
}

impl Storage {
    pub async fn parcel(&self, content: &impl Serialize) -> Result<Parcel> {
        let json = serde_json::to_string(content).expect("errands have only string keys");
        match json.len() {
            length if length <= INLINE_BYTES => Ok(Parcel::Inline(json)),
            ..=MOST_BYTES => {
                let id = uuid::Uuid::now_v7().as_u128();
                self.put(&key(&id), json.into()).await.map(|()| Parcel::Stored(id))
            }
            _ => Err(Error::ParcelTooLarge(MOST_BYTES >> 20)),
        }
    }

    pub async fn unpack<T: serde::de::DeserializeOwned>(&self, parcel: &Parcel) -> Result<T> {
        match parcel {
            Parcel::Inline(json) => serde_json::from_str(json),
            Parcel::Stored(id) => serde_json::from_slice(&self.get(&key(id)).await?),
        }
        .map_err(|error| Error::damaged("an errand", error))
    }

    /// Best effort, since one that stays only takes up room.
    pub async fn discard(&self, parcel: &Parcel) {
        if let Parcel::Stored(id) = parcel {
            self.delete(vec![key(id)]).await.ok();
        }
    }
}
