//! Writing a run's plan. Cases pass through a temporary file, so that shuffling them holds only their offsets.

use std::io::{self, BufReader, BufWriter, Read, Seek, Write};
use std::sync::Arc;

use bytes::Bytes;
use evalfarm_evalfile::spec::Spec;
use evalfarm_model::spec::Case;
use futures::{StreamExt, TryStreamExt};
use tempfile::SpooledTempFile;
use tokio::sync::mpsc;

use crate::plan::{PLAN_VERSION, chunk_key, plan_key};
use crate::storage::key;
use crate::{COMPRESSION_LEVEL, Plan, Result, Storage};

const SPOOL_IN_MEMORY: usize = 8 << 20;
const CHUNK_BYTES: usize = 512 << 10;
/// Their cases are gathered in one pass over the file, since a read for each would take most of a large run's start.
const CHUNKS_A_PASS: usize = 32;
const UPLOADS_AT_ONCE: usize = 8;

#[derive(Clone, Copy)]
struct Span {
    offset: u64,
    length: usize,
}

/// A plan that is being loaded.
pub struct Draft {
    spool: BufWriter<SpooledTempFile>,
    spooled: u64,
    cases: Vec<Span>,
    /// One for each case, where they are sorted and not shuffled.
    ranks: Vec<i64>,
    attachments: Vec<(String, Span)>,
    failure: Option<io::Error>,
}

impl Default for Draft {
    fn default() -> Self {
        let spool = BufWriter::with_capacity(64 << 10, SpooledTempFile::new(SPOOL_IN_MEMORY));
        Self {
            spool,
            spooled: 0,
            cases: Vec::new(),
            ranks: Vec::new(),
            attachments: Vec::new(),
            failure: None,
        }
    }
}

impl evalfarm_evalfile::load::Sink for Draft {
    fn case(&mut self, case: Case) -> io::Result<()> {
        let span = self.append(&serde_json::to_vec(&case)?)?;
        self.cases.push(span);
        Ok(())
    }

    fn attachment(&mut self, sha256: &str, bytes: Vec<u8>) -> io::Result<()> {
        if self.attachments.iter().all(|(known, _)| known != sha256) {
            let span = self.append(&bytes)?;
            self.attachments.push((sha256.to_owned(), span));
        }
        Ok(())
    }
}

impl Draft {
    /// The error that made this draft refuse a case or an attachment.
    pub fn take_failure(&mut self) -> Result<()> {
        self.failure
            .take()
            .map_or(Ok(()), |error| Err(error.into()))
    }

    /// For a plan whose cases all run in the order of their ranks.
    pub fn ranked_case(&mut self, case: Case, rank: i64) -> io::Result<()> {
        self.ranks.push(rank);
        evalfarm_evalfile::load::Sink::case(self, case)
    }

    fn append(&mut self, bytes: &[u8]) -> io::Result<Span> {
        self.spool
            .write_all(bytes)
            .map_err(|error| self.failure.insert(error).kind())?;
        let span = Span {
            offset: self.spooled,
            length: bytes.len(),
        };
        self.spooled += bytes.len() as u64;
        Ok(span)
    }

    /// Hands over each object to store, with its key.
    fn write(
        mut self,
        folder: &str,
        spec: Spec,
        seed: u64,
        store: impl Fn(String, Vec<u8>) -> io::Result<()>,
    ) -> io::Result<Plan> {
        let mut spool = self
            .spool
            .into_inner()
            .map_err(io::IntoInnerError::into_error)?;
        spool.rewind()?;
        let (mut spool, mut at) = (BufReader::with_capacity(16 << 10, spool), 0);
        let mut read = |span: Span, into: &mut [u8]| {
            spool.seek_relative(span.offset as i64 - at as i64)?;
            at = span.offset + span.length as u64;
            spool.read_exact(&mut into[..span.length])
        };
        for (sha256, span) in self.attachments {
            let mut bytes = vec![0; span.length];
            read(span, &mut bytes)?;
            store(key(folder, &format!("files/{sha256}")), bytes)?;
        }
        if self.ranks.is_empty() {
            fastrand::Rng::with_seed(seed).shuffle(&mut self.cases);
        } else {
            let mut ranked: Vec<_> = self.ranks.into_iter().zip(self.cases).collect();
            ranked.sort_by_key(|&(rank, _)| rank);
            self.cases = ranked.into_iter().map(|(_, span)| span).collect();
        }
        let (mut chunk_starts, mut position) = (Vec::new(), 0);
        for chunks in chunks_of(&self.cases).chunks(CHUNKS_A_PASS) {
            for (chunk, lines) in chunks.iter().zip(gather(chunks, &mut read)?) {
                store(
                    chunk_key(folder, chunk_starts.len()),
                    zstd::bulk::compress(&lines, COMPRESSION_LEVEL)?,
                )?;
                chunk_starts.push(position);
                position += chunk.len() as u64;
            }
        }
        let plan = Plan {
            version: PLAN_VERSION,
            spec,
            cases: self.cases.len() as u64,
            chunk_starts,
        };
        let mut zipping = BufWriter::new(zstd::Encoder::new(Vec::new(), COMPRESSION_LEVEL)?);
        serde_json::to_writer(&mut zipping, &plan)?;
        store(
            plan_key(folder),
            zipping
                .into_inner()
                .map_err(io::IntoInnerError::into_error)?
                .finish()?,
        )?;
        Ok(plan)
    }
}

fn chunks_of(cases: &[Span]) -> Vec<&[Span]> {
    let mut bytes = 0;
    let fills_one = |span: &Span| {
        bytes = if bytes < CHUNK_BYTES { bytes } else { 0 } + span.length + 1;
        bytes >= CHUNK_BYTES
    };
    cases.split_inclusive(fills_one).collect()
}

/// The JSON Lines of each chunk, read in the order of the file.
fn gather(
    chunks: &[&[Span]],
    read: &mut impl FnMut(Span, &mut [u8]) -> io::Result<()>,
) -> io::Result<Vec<Vec<u8>>> {
    let (mut texts, mut places) = (Vec::new(), Vec::new());
    for (index, chunk) in chunks.iter().enumerate() {
        let mut bytes = 0;
        for &span in *chunk {
            places.push((span, index, bytes));
            bytes += span.length + 1;
        }
        texts.push(vec![b'\n'; bytes]);
    }
    places.sort_unstable_by_key(|(span, ..)| span.offset);
    places
        .into_iter()
        .try_for_each(|(span, index, start)| read(span, &mut texts[index][start..]))?;
    Ok(texts)
}

impl Storage {
    /// Stores the plan under a new folder, and gives that folder's name.
    pub async fn store_plan(
        &self,
        draft: Draft,
        spec: Spec,
        seed: u64,
    ) -> Result<(String, Arc<Plan>)> {
        let folder = uuid::Uuid::now_v7().simple().to_string();
        let (sender, mut receiver) = mpsc::channel(1);
        let writing = tokio::task::spawn_blocking({
            let folder = folder.clone();
            move || {
                draft.write(&folder, spec, seed, |key, bytes| {
                    sender.blocking_send((key, bytes)).map_err(io::Error::other)
                })
            }
        });
        futures::stream::poll_fn(move |context| receiver.poll_recv(context))
            .map(Ok)
            .try_for_each_concurrent(UPLOADS_AT_ONCE, async |(key, bytes)| {
                self.put(&key, Bytes::from(bytes)).await
            })
            .await?;
        let plan = Arc::new(writing.await.map_err(io::Error::other)??);
        self.plans.insert(plan_key(&folder), plan.clone()).await;
        Ok((folder, plan))
    }
}

#[cfg(test)]
mod tests {
    use evalfarm_evalfile::load::Sink;
    use object_store::memory::InMemory;

    use super::*;

    async fn shuffled(seed: u64) -> Vec<u64> {
        let mut draft = Draft::default();
        draft.attachment("abc", b"picture".to_vec()).unwrap();
        for ordinal in 0..3000 {
            draft
                .case(Case {
                    ordinal,
                    id: "x".repeat(400),
                    ..Case::default()
                })
                .unwrap();
        }
        let storage = Storage::new(InMemory::new());
        let (folder, _) = storage
            .store_plan(draft, Spec::default(), seed)
            .await
            .unwrap();
        storage.plans.invalidate_all();
        let plan = storage.plan(&folder).await.unwrap();
        assert!(plan.chunk_starts.len() > 1);
        assert_eq!(storage.attachment(&folder, "abc").await.unwrap(), "picture");
        let mut order = Vec::new();
        for position in 0..plan.cases {
            order.push(
                storage
                    .chunk(&folder, &plan, position)
                    .await
                    .unwrap()
                    .case(position)
                    .unwrap()
                    .ordinal,
            );
        }
        order
    }

    #[tokio::test]
    async fn ranked_cases_come_back_whole_and_in_order_from_a_file_read_in_several_passes() {
        let (mut draft, id) = (Draft::default(), |ordinal: u64| {
            ordinal.to_string().repeat(100_000)
        });
        for ordinal in 0..120 {
            draft
                .ranked_case(
                    Case {
                        ordinal,
                        id: id(ordinal),
                        ..Case::default()
                    },
                    -(ordinal as i64),
                )
                .unwrap();
        }
        let storage = Storage::new(InMemory::new());
        let (folder, plan) = storage.store_plan(draft, Spec::default(), 0).await.unwrap();
        assert!(plan.chunk_starts.len() > CHUNKS_A_PASS);
        for (position, ordinal) in (0..).zip((0..120).rev()) {
            assert!(
                storage
                    .chunk(&folder, &plan, position)
                    .await
                    .unwrap()
                    .case(position)
                    .unwrap()
                    .id
                    == id(ordinal)
            );
        }
    }

    #[tokio::test]
    async fn every_case_comes_back_once_in_an_order_set_by_the_seed() {
        let mut order = shuffled(1).await;
        assert_eq!(order, shuffled(1).await);
        assert_ne!(order, shuffled(2).await);
        order.sort_unstable();
        assert_eq!(order, (0..3000).collect::<Vec<_>>());
    }
}
