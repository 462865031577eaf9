//! The end of what a server has written to stderr.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use evalfarm_model::result::JobError;
use tokio::net::unix::pipe::Receiver;
use tokio::process::ChildStderr;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::{Access, lock};

/// Far more than is shown, so that a secret cut in two at the start is never shown.
const MAX_KEPT_BYTES: usize = 16 * 1024;
const MAX_TRACED_BYTES: usize = 4000;
/// Results and reports keep this much of an error's message, and the last lines must be within it.
const MAX_MESSAGE_BYTES: usize = 600;
const MIN_QUOTED_BYTES: usize = 200;
/// A pipe holds no more than this.
const MAX_PIPE_BYTES: usize = 1 << 20;
const EXIT_WAIT: Duration = Duration::from_millis(200);

/// It stays empty for an HTTP server.
#[derive(Default)]
pub struct Stderr(Mutex<Option<Arc<Tail>>>);

struct Tail {
    pipe: Receiver,
    /// Locked while the pipe is read, which keeps the bytes in order.
    kept: Mutex<Kept>,
    ended: CancellationToken,
}

#[derive(Default)]
struct Kept {
    bytes: VecDeque<u8>,
    written: u64,
}

impl Kept {
    fn read_with(
        &mut self,
        read: impl FnOnce(&mut [u8]) -> io::Result<usize>,
    ) -> io::Result<usize> {
        let mut chunk = [0; MAX_KEPT_BYTES];
        let length = read(&mut chunk)?;
        let excess = (self.bytes.len() + length).saturating_sub(MAX_KEPT_BYTES);
        self.bytes.drain(..excess);
        self.bytes.extend(&chunk[..length]);
        self.written += length as u64;
        Ok(length)
    }

    fn redacted(&mut self, access: &dyn Access) -> String {
        let is_cut = self.written > self.bytes.len() as u64;
        let text = String::from_utf8_lossy(self.bytes.make_contiguous());
        // The first word may be the rest of a secret, which redaction would not know.
        let start = text
            .find(char::is_whitespace)
            .filter(|_| is_cut)
            .unwrap_or(0);
        access
            .redact(&text[start..])
            .replace(|c: char| c.is_control() && !matches!(c, '\n' | '\t'), "")
    }
}

impl Tail {
    async fn follow(&self) {
        while self.pipe.readable().await.is_ok() {
            let read = lock(&self.kept).read_with(|chunk| self.pipe.try_read(chunk));
            if read.map_or_else(
                |error| error.kind() != io::ErrorKind::WouldBlock,
                |length| length == 0,
            ) {
                break;
            }
            tokio::task::yield_now().await;
        }
        self.ended.cancel();
    }

    /// What a server wrote before it answered is in the pipe, though the runtime may not have noticed it yet.
    fn catch_up(&self) -> io::Result<()> {
        let mut pipe = File::from(self.pipe.as_fd().try_clone_to_owned()?);
        let mut kept = lock(&self.kept);
        for _ in 0..MAX_PIPE_BYTES / MAX_KEPT_BYTES {
            if kept.read_with(|chunk| pipe.read(chunk))? == 0 {
                break;
            }
        }
        Ok(())
    }
}

impl Stderr {
    /// Keeps reading, so that the server never blocks on a full pipe.
    pub(super) fn follow(&self, pipe: ChildStderr) -> io::Result<()> {
        let pipe = Receiver::from_owned_fd(pipe.into_owned_fd()?)?;
        let tail = Arc::new(Tail {
            pipe,
            kept: Mutex::default(),
            ended: CancellationToken::new(),
        });
        *lock(&self.0) = Some(tail.clone());
        tokio::spawn(async move { tail.follow().await });
        Ok(())
    }

    fn tail(&self) -> Option<Arc<Tail>> {
        lock(&self.0).clone()
    }

    /// In bytes.
    pub fn written(&self) -> u64 {
        self.tail().map_or(0, |tail| lock(&tail.kept).written)
    }

    /// The last lines, redacted. Empty if nothing has followed the first `written` bytes.
    pub fn last_lines_since(&self, written: u64, access: &dyn Access) -> String {
        let Some(tail) = self.tail() else {
            return String::new();
        };
        // It ends with `WouldBlock` while the server lives.
        _ = tail.catch_up();
        let mut kept = lock(&tail.kept);
        if kept.written == written {
            return String::new();
        }
        last_lines(&kept.redacted(access), MAX_TRACED_BYTES).to_owned()
    }

    pub async fn append_to(&self, mut error: JobError, access: &dyn Access) -> JobError {
        let Some(tail) = self.tail() else {
            return error;
        };
        // A server may write its last lines after its stdout has closed.
        _ = timeout(EXIT_WAIT, tail.ended.cancelled()).await;
        let text = self.last_lines_since(0, access);
        if !text.is_empty() {
            error.message += " Its stderr ended with:\n";
            let room = MAX_MESSAGE_BYTES
                .saturating_sub(error.message.len())
                .max(MIN_QUOTED_BYTES);
            error.message += last_lines(&without_stack_frames(&text), room);
        }
        error
    }
}

/// JavaScript, Java and .NET print these after an error's message, which they would push out of view.
fn without_stack_frames(text: &str) -> String {
    let is_frame =
        |line: &str| line.starts_with([' ', '\t']) && line.trim_start().starts_with("at ");
    text.lines()
        .filter(|line| !line.is_empty() && !is_frame(line))
        .collect::<Vec<_>>()
        .join("\n")
}

/// The end of the text, from the start of a line unless that would lose over half of it.
fn last_lines(text: &str, max_bytes: usize) -> &str {
    let text = text.trim();
    let end = &text[text.ceil_char_boundary(text.len().saturating_sub(max_bytes))..];
    match end.split_once('\n') {
        Some((partial, whole)) if end.len() < text.len() && partial.len() < whole.len() => whole,
        _ => end,
    }
}
