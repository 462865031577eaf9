//! The object store, with caches for what never changes.

use std::path::Path as LocalPath;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use moka::future::Cache;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{ObjectStore, ObjectStoreExt};
use url::Url;

use crate::{Chunk, Error, Plan, Result};

const CACHED_PLANS: u64 = 256;
const CACHED_CHUNK_BYTES: u64 = 32 << 20;
const CACHED_STRETCH_BYTES: u64 = 16 << 20;
const CACHED_FILE_BYTES: u64 = 128 << 20;
const UNUSED_FOR: Duration = Duration::from_secs(300);

#[derive(Clone)]
pub struct Storage {
    pub(crate) store: Arc<dyn ObjectStore>,
    pub(crate) plans: Cache<String, Arc<Plan>>,
    pub(crate) chunks: Cache<String, Arc<Chunk>>,
    /// Parts of packs, by the pack and where they start.
    pub(crate) stretches: Cache<(String, u64), Bytes>,
    files: Cache<String, Bytes>,
}

pub(crate) fn key(folder: &str, name: &str) -> String {
    format!("runs/{folder}/{name}")
}

fn weight(bytes: usize) -> u32 {
    bytes.try_into().unwrap_or(u32::MAX)
}

/// For what a run reads from start to end.
fn passing<K, V>(most_bytes: u64, bytes: fn(&V) -> usize) -> Cache<K, V>
where
    K: Eq + std::hash::Hash + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
{
    Cache::builder()
        .eviction_policy(moka::policy::EvictionPolicy::lru())
        .max_capacity(most_bytes)
        .weigher(move |_, value| weight(bytes(value)))
        .time_to_idle(Duration::from_secs(30))
        .build()
}

impl Storage {
    /// Credentials and endpoints come from the variables that each cloud's own tools read.
    pub fn open(url: &str) -> Result<Self> {
        let url = Url::parse(url).map_err(|error| Error::Open(error.into()))?;
        if url.scheme() == "file" {
            return Self::in_folder(
                &url.to_file_path()
                    .map_err(|()| Error::Open("the path is not absolute".into()))?,
            );
        }
        if !matches!(url.scheme(), "s3" | "gs" | "az" | "abfs" | "abfss") {
            return Err(Error::Open(
                format!("`{}` is not a kind of store", url.scheme()).into(),
            ));
        }
        let variables = std::env::vars_os()
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        let variables = variables.filter(|(name, _)| {
            ["AWS_", "GOOGLE_", "AZURE_"]
                .iter()
                .any(|own| name.starts_with(own))
        });
        let (store, prefix) = object_store::parse_url_opts(&url, variables)
            .map_err(|error| Error::Open(error.into()))?;
        Ok(Self::new(PrefixStore::new(store, prefix)))
    }

    pub fn in_folder(folder: &LocalPath) -> Result<Self> {
        std::fs::create_dir_all(folder).map_err(|error| Error::Open(error.into()))?;
        let store =
            LocalFileSystem::new_with_prefix(folder).map_err(|error| Error::Open(error.into()))?;
        Ok(Self::new(
            store.with_fsync(true).with_automatic_cleanup(true),
        ))
    }

    pub(crate) fn new(store: impl ObjectStore) -> Self {
        Self {
            store: Arc::new(store),
            plans: Cache::builder()
                .max_capacity(CACHED_PLANS)
                .time_to_idle(UNUSED_FOR)
                .build(),
            chunks: passing(CACHED_CHUNK_BYTES, |chunk: &Arc<Chunk>| chunk.bytes()),
            stretches: passing(CACHED_STRETCH_BYTES, Bytes::len),
            files: Cache::builder()
                .max_capacity(CACHED_FILE_BYTES)
                .weigher(|_, bytes: &Bytes| weight(bytes.len()))
                .time_to_idle(UNUSED_FOR)
                .build(),
        }
    }

    /// Fails unless the store can be written and read, so that no job is paid for whose trace has nowhere to go.
    pub async fn check(&self) -> Result<()> {
        let key = format!("checks/{}", uuid::Uuid::now_v7());
        self.put(&key, Bytes::new()).await?;
        self.get(&key).await?;
        // A worker may be denied deletes.
        self.store.delete(&Path::from(key)).await.ok();
        Ok(())
    }

    pub(crate) async fn put(&self, key: &str, bytes: Bytes) -> Result<()> {
        self.store.put(&Path::from(key), bytes.into()).await?;
        Ok(())
    }

    pub(crate) async fn get(&self, key: &str) -> Result<Bytes> {
        Ok(self.store.get(&Path::from(key)).await?.bytes().await?)
    }

    pub(crate) async fn list(&self, prefix: &str) -> Result<Vec<String>> {
        Ok(self
            .store
            .list(Some(&Path::from(prefix)))
            .map_ok(|object| object.location.into())
            .try_collect()
            .await?)
    }

    pub async fn attachment(&self, folder: &str, sha256: &str) -> Result<Bytes> {
        let key = key(folder, &format!("files/{sha256}"));
        Ok(self.files.try_get_with_by_ref(&key, self.get(&key)).await?)
    }

    /// Keys that are already gone are no error.
    pub async fn delete(&self, keys: Vec<String>) -> Result<()> {
        let keys = futures::stream::iter(keys)
            .map(|key| Ok(Path::from(key)))
            .boxed();
        let mut deletions = self.store.delete_stream(keys);
        while let Some(deletion) = deletions.next().await {
            match deletion {
                Ok(_) | Err(object_store::Error::NotFound { .. }) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    /// Deletes all that a run stored, apart from its packs.
    pub async fn delete_plan(&self, folder: &str) -> Result<()> {
        let packs = key(folder, "packs/");
        let mut keys = self.list(&key(folder, "")).await?;
        keys.retain(|key| !key.starts_with(&packs));
        self.delete(keys).await
    }
}
