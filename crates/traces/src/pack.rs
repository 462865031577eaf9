//! Packs: many traces in one object. Each trace is one zstd frame of JSON Lines and ends with its result.

use std::cell::RefCell;
use std::collections::HashMap;

use bytes::Bytes;
use evalfarm_model::result::JobResult;
use evalfarm_model::row::{ResultRow, TraceLocation};
use evalfarm_model::trace::{Event, TRACE_VERSION};
use futures::{StreamExt, TryStreamExt};
use object_store::ObjectStoreExt;
use object_store::path::Path;
use zstd::bulk::Compressor;

use crate::plan::unzip;
use crate::storage::key;
use crate::{COMPRESSION_LEVEL, Error, Result, Storage};

const FULL_BYTES: usize = 8 << 20;
/// A pack's rows travel as one message, and NATS takes 1 MiB.
const FULL_ROW_BYTES: usize = 800 << 10;
const READS_AT_ONCE: usize = 8;
const STRETCH_BYTES: u64 = 256 << 10;
/// A stretch reaches this far into the next, so that it holds the whole of each small trace that starts in it.
const OVERLAP_BYTES: u64 = 32 << 10;

thread_local! {
    static COMPRESSOR: RefCell<Compressor<'static>> = RefCell::new({
        let mut compressor = Compressor::new(COMPRESSION_LEVEL).expect("the level is valid");
        compressor.include_checksum(true).expect("zstd has checksums");
        compressor
    });
}

/// One compressed trace.
pub struct Frame {
    bytes: Vec<u8>,
    row: ResultRow,
}

impl Frame {
    pub fn new(events: &[Event], result: JobResult) -> Self {
        let row = ResultRow::new(&result, TraceLocation::default());
        let mut lines = Vec::with_capacity(8 << 10);
        for event in events.iter().chain([&Event::Result(Box::new(result))]) {
            serde_json::to_writer(&mut lines, event).expect("events have only string keys");
            lines.push(b'\n');
        }
        let mut bytes = COMPRESSOR
            .with_borrow_mut(|zstd| zstd.compress(&lines))
            .expect("the buffer fits any input");
        bytes.shrink_to_fit();
        Self { bytes, row }
    }

    pub fn is_finished(&self) -> bool {
        self.row.is_finished()
    }
}

/// A pack that is being filled.
pub struct Pack {
    pub key: String,
    pub rows: Vec<ResultRow>,
    bytes: Vec<u8>,
    row_bytes: usize,
}

impl Pack {
    pub fn new(folder: &str) -> Self {
        let key = key(
            folder,
            &format!("packs/{}.jsonl.zst", uuid::Uuid::now_v7().simple()),
        );
        Self {
            key,
            rows: Vec::new(),
            bytes: Vec::new(),
            row_bytes: 0,
        }
    }

    pub fn add(&mut self, Frame { bytes, mut row }: Frame) {
        row.trace = location(&self.key, self.bytes.len(), bytes.len());
        self.bytes.extend(bytes);
        self.row_bytes += row.most_bytes();
        self.rows.push(row);
    }

    pub fn is_full(&self) -> bool {
        self.bytes.len() >= FULL_BYTES || self.row_bytes >= FULL_ROW_BYTES
    }

    pub fn take_bytes(&mut self) -> Bytes {
        std::mem::take(&mut self.bytes).into()
    }
}

fn location(pack: &str, offset: usize, length: usize) -> TraceLocation {
    TraceLocation {
        pack: pack.to_owned(),
        pack_offset: offset as u64,
        pack_length: length as u64,
    }
}

/// Refuses a newer format, whose events might read as something that they are not.
fn unzip_trace(pack: &str, frame: &[u8]) -> Result<String> {
    let trace = unzip(pack, frame)?;
    let version = trace
        .strip_prefix(r#"{"start":{"version":"#)
        .and_then(|rest| rest.split(',').next()?.parse().ok());
    match version {
        Some(version) if version > TRACE_VERSION => Err(Error::Newer {
            key: pack.to_owned(),
            version,
        }),
        _ => Ok(trace),
    }
}

fn rows_in(key: &str, pack: &[u8]) -> Result<Vec<ResultRow>> {
    let (mut rows, mut offset) = (Vec::new(), 0);
    while offset < pack.len() {
        let length = zstd::zstd_safe::find_frame_compressed_size(&pack[offset..])
            .map_err(|code| Error::damaged(key, zstd::zstd_safe::get_error_name(code)))?;
        let trace = unzip_trace(key, &pack[offset..offset + length])?;
        match serde_json::from_str(trace.lines().next_back().unwrap_or_default()) {
            Ok(Event::Result(result)) => {
                rows.push(ResultRow::new(&result, location(key, offset, length)))
            }
            _ => return Err(Error::damaged(key, "a trace does not end with its result")),
        }
        offset += length;
    }
    Ok(rows)
}

impl Storage {
    pub async fn store_pack(&self, key: &str, bytes: Bytes) -> Result<()> {
        self.put(key, bytes).await
    }

    pub async fn packs(&self, folder: &str) -> Result<Vec<String>> {
        self.list(&key(folder, "packs")).await
    }

    /// The results in a pack whose report never arrived.
    pub async fn rows(&self, pack: &str) -> Result<Vec<ResultRow>> {
        rows_in(pack, &self.get(pack).await?)
    }

    /// Traces as JSON Lines, in the order asked for. Each pack is read once, and each trace unpacked when it is reached.
    pub async fn traces<'a>(
        &self,
        wanted: &'a [TraceLocation],
    ) -> Result<impl Iterator<Item = Result<String>> + use<'a>> {
        let mut by_pack: HashMap<&str, Vec<usize>> = HashMap::new();
        for (index, trace) in wanted.iter().enumerate() {
            by_pack.entry(&trace.pack).or_default().push(index);
        }
        let reads: Vec<_> = by_pack
            .into_iter()
            .map(|(pack, indexes)| self.frames(pack, wanted, indexes))
            .collect();
        let mut frames: Vec<_> = futures::stream::iter(reads)
            .buffer_unordered(READS_AT_ONCE)
            .try_concat()
            .await?;
        frames.sort_unstable_by_key(|&(index, _)| index);
        Ok(frames
            .into_iter()
            .map(|(index, frame)| unzip_trace(&wanted[index].pack, &frame)))
    }

    /// For a reader that will soon want the traces beside this one, which are read with it and kept.
    pub async fn trace_in_turn(&self, wanted: &TraceLocation) -> Result<String> {
        let TraceLocation {
            pack,
            pack_offset,
            pack_length,
        } = wanted;
        let read = |start: u64, length: u64| {
            Box::pin(async move {
                Ok(self
                    .store
                    .get_range(&Path::from(&**pack), start..start + length)
                    .await?)
            })
        };
        if *pack_length > OVERLAP_BYTES {
            return unzip_trace(pack, &read(*pack_offset, *pack_length).await?);
        }
        let (start, within) = (
            pack_offset - pack_offset % STRETCH_BYTES,
            (pack_offset % STRETCH_BYTES) as usize,
        );
        let place = (pack.clone(), start);
        let stretch = match self.stretches.get(&place).await {
            Some(stretch) => stretch,
            None => {
                Box::pin(
                    self.stretches
                        .try_get_with(place, read(start, STRETCH_BYTES + OVERLAP_BYTES)),
                )
                .await?
            }
        };
        let frame = stretch.get(within..within + *pack_length as usize);
        unzip_trace(
            pack,
            frame.ok_or_else(|| Error::damaged(pack, "it ends too soon"))?,
        )
    }

    async fn frames(
        &self,
        pack: &str,
        wanted: &[TraceLocation],
        indexes: Vec<usize>,
    ) -> Result<Vec<(usize, Vec<u8>)>> {
        let range = |&index: &usize| {
            wanted[index].pack_offset..wanted[index].pack_offset + wanted[index].pack_length
        };
        let ranges: Vec<_> = indexes.iter().map(range).collect();
        let frames = self.store.get_ranges(&Path::from(pack), &ranges).await?;
        // Copied, since a slice would keep alive the whole span that the store read to serve nearby ranges.
        Ok(indexes
            .into_iter()
            .zip(frames.iter().map(|frame| frame.to_vec()))
            .collect())
    }
}

#[cfg(test)]
mod tests {
    use evalfarm_model::trace::Prompt;
    use object_store::memory::InMemory;
    use serde_json::json;

    use super::*;

    fn frame(job: u64) -> Frame {
        let usage =
            json!({ "input": 1, "cached_input": 0, "cache_write": 0, "output": 2, "reasoning": 0 });
        let result = json!({
            "run": 1, "job": job, "round": 0, "case": "a\0b", "agent": "x", "repeat": 0, "outcome": "passed",
            "checks": [], "extracted": {}, "checks_hash": "", "latency_ms": 3, "tool_calls": 0, "usage": usage,
            "judge_usage": usage, "calls_without_usage": 0, "cost_usd": 0.5, "unpriced_calls": 0, "finished_at_ms": 4,
        });
        let mut random = fastrand::Rng::with_seed(job);
        let system = (job > 100).then(|| {
            (0..job * job % 70_000)
                .map(|_| random.alphanumeric())
                .collect()
        });
        let prompt = Prompt {
            system,
            text: format!("prompt\n\0 {job}"),
            attachments: Vec::new(),
        };
        Frame::new(
            &[Event::Prompt(prompt)],
            serde_json::from_value(result).unwrap(),
        )
    }

    #[tokio::test]
    async fn traces_read_in_turn_are_the_same_whatever_their_size_and_place() {
        let storage = Storage::new(InMemory::new());
        let mut pack = Pack::new("folder");
        (0..260).for_each(|job| pack.add(frame(job)));
        let bytes = pack.take_bytes();
        storage.store_pack(&pack.key, bytes.clone()).await.unwrap();
        let all: Vec<_> = pack.rows.iter().map(|row| row.trace.clone()).collect();
        assert!(
            bytes.len() as u64 > 4 * STRETCH_BYTES
                && all.iter().any(|trace| trace.pack_length > OVERLAP_BYTES)
        );
        for (wanted, trace) in all.iter().zip(storage.traces(&all).await.unwrap()) {
            assert_eq!(storage.trace_in_turn(wanted).await.unwrap(), trace.unwrap());
        }

        storage.store_pack("cut", bytes.slice(..10)).await.unwrap();
        let cut = TraceLocation {
            pack: "cut".into(),
            ..all[0].clone()
        };
        assert!(storage.trace_in_turn(&cut).await.unwrap_err().is_final());
    }

    #[tokio::test]
    async fn a_pack_gives_back_its_rows_and_any_of_its_traces() {
        let storage = Storage::new(InMemory::new());
        let mut pack = Pack::new("folder");
        (0..5).for_each(|job| pack.add(frame(job)));
        let bytes = pack.take_bytes();
        storage.store_pack(&pack.key, bytes.clone()).await.unwrap();

        assert_eq!(storage.packs("folder").await.unwrap(), [pack.key.clone()]);
        assert_eq!(storage.rows(&pack.key).await.unwrap(), pack.rows);
        let wanted = [pack.rows[3].trace.clone(), pack.rows[1].trace.clone()];
        let traces: Vec<_> = storage
            .traces(&wanted)
            .await
            .unwrap()
            .map(Result::unwrap)
            .collect();
        assert!(traces[0].contains(r"prompt\n\u0000 3") && traces[1].contains(r"prompt\n\u0000 1"));
        assert!(serde_json::to_vec(&pack.rows[0]).unwrap().len() < pack.rows[0].most_bytes());

        for cut in [1, bytes.len() / 2 + 1, bytes.len() - 1] {
            assert!(matches!(
                rows_in("key", &bytes[..cut]),
                Err(Error::Damaged { .. })
            ));
        }
    }
}
