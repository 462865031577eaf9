//! A run's tool catalogues. Their format goes by the plan's version.

use evalfarm_model::catalogue::Catalogue;

use crate::plan::unzip;
use crate::storage::key;
use crate::{COMPRESSION_LEVEL, Error, Result, Storage};

const NAME: &str = "catalogues.json.zst";

impl Storage {
    pub async fn store_catalogues(&self, folder: &str, catalogues: &[Catalogue]) -> Result<()> {
        let json = serde_json::to_vec(catalogues).expect("catalogues have only string keys");
        self.put(
            &key(folder, NAME),
            zstd::bulk::compress(&json, COMPRESSION_LEVEL)?.into(),
        )
        .await
    }

    /// Empty when none is stored.
    pub async fn catalogues(&self, folder: &str) -> Result<Vec<Catalogue>> {
        let key = key(folder, NAME);
        match self.get(&key).await {
            Ok(bytes) => serde_json::from_str(&unzip(&key, &bytes)?)
                .map_err(|error| Error::damaged(&key, error)),
            Err(Error::Missing(_)) => Ok(Vec::new()),
            Err(error) => Err(error),
        }
    }
}
