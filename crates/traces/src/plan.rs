//! Reading a run's spec and cases.

use std::cell::RefCell;
use std::sync::Arc;

use evalfarm_evalfile::spec::Spec;
use evalfarm_model::spec::Case;
use serde::{Deserialize, Serialize};
use zstd::zstd_safe::{DCtx, ResetDirective};

use crate::storage::key;
use crate::{Error, Result, Storage};

pub(crate) const PLAN_VERSION: u32 = 2;

#[derive(Debug, Serialize, Deserialize)]
pub struct Plan {
    pub(crate) version: u32,
    pub spec: Spec,
    pub cases: u64,
    /// The position of each chunk's first case.
    pub(crate) chunk_starts: Vec<u64>,
}

/// Cases that follow each other in the shuffled order. They stay as JSON Lines, which is far smaller than their maps.
pub struct Chunk {
    key: String,
    start: u64,
    text: String,
    line_ends: Vec<usize>,
}

impl Chunk {
    pub fn contains(&self, position: u64) -> bool {
        (self.start..self.start + self.line_ends.len() as u64).contains(&position)
    }

    pub fn case(&self, position: u64) -> Result<Case> {
        if !self.contains(position) {
            return Err(Error::damaged(
                &self.key,
                format!("it lacks case {position}"),
            ));
        }
        let index = (position - self.start) as usize;
        let from = index
            .checked_sub(1)
            .map_or(0, |before| self.line_ends[before]);
        serde_json::from_str(&self.text[from..self.line_ends[index]])
            .map_err(|error| Error::damaged(&self.key, error))
    }

    pub(crate) fn bytes(&self) -> usize {
        self.text.len() + 8 * self.line_ends.len()
    }
}

pub(crate) fn plan_key(folder: &str) -> String {
    key(folder, "plan.json.zst")
}

pub(crate) fn chunk_key(folder: &str, index: usize) -> String {
    key(folder, &format!("cases/{index}.jsonl.zst"))
}

pub(crate) fn unzip(key: &str, bytes: &[u8]) -> Result<String> {
    thread_local! {
        // Making one takes longer than unpacking a small trace.
        static CONTEXT: RefCell<DCtx<'static>> = RefCell::default();
    }
    CONTEXT.with_borrow_mut(|context| {
        // The last frame may have been damaged.
        context
            .reset(ResetDirective::SessionOnly)
            .expect("a session can always be reset");
        std::io::read_to_string(zstd::Decoder::with_context(bytes, context))
            .map_err(|error| Error::damaged(key, error))
    })
}

impl Storage {
    pub async fn plan(&self, folder: &str) -> Result<Arc<Plan>> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let key = plan_key(folder);
        let read = async {
            let text = unzip(&key, &self.get(&key).await?)?;
            let Versioned { version } =
                serde_json::from_str(&text).map_err(|error| Error::damaged(&key, error))?;
            if version > PLAN_VERSION {
                return Err(Error::Newer {
                    key: key.clone(),
                    version,
                });
            }
            serde_json::from_str(&text)
                .map(Arc::new)
                .map_err(|error| Error::damaged(&key, error))
        };
        Ok(self.plans.try_get_with_by_ref(&key, Box::pin(read)).await?)
    }

    /// The chunk that holds the case at `position`.
    pub async fn chunk(&self, folder: &str, plan: &Plan, position: u64) -> Result<Arc<Chunk>> {
        let index = plan
            .chunk_starts
            .partition_point(|&start| start <= position)
            .saturating_sub(1);
        let key = chunk_key(folder, index);
        if let Some(chunk) = self.chunks.get(&key).await {
            return Ok(chunk);
        }
        let read = async {
            let text = unzip(&key, &self.get(&key).await?)?;
            let line_ends = text.match_indices('\n').map(|(at, _)| at).collect();
            Ok(Arc::new(Chunk {
                key: key.clone(),
                start: plan.chunk_starts[index],
                text,
                line_ends,
            }))
        };
        Ok(Box::pin(self.chunks.try_get_with_by_ref(&key, read)).await?)
    }
}
