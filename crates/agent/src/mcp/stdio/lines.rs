//! Messages over a pair of pipes, one to a line.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{ChildStdin, ChildStdout};
use tokio::sync::{mpsc, oneshot};

use crate::lock;
use crate::mcp::Fault;
use crate::mcp::rpc::{Incoming, Outgoing};
use crate::mcp::signals::Signals;

const WAITING_LINES: usize = 64;
const READ_BYTES: usize = 16 * 1024;

/// Dropping it closes the server's stdin.
pub struct Lines {
    pub signals: Arc<Signals>,
    /// A task of its own writes them, so that a cancelled call leaves no half line.
    outgoing: mpsc::Sender<Bytes>,
    waiting: Arc<Waiting>,
}

/// The requests that have no answer yet, or why none will come.
struct Waiting(Mutex<Result<HashMap<u64, Waiter>, Fault>>);

struct Waiter {
    is_initialize: bool,
    answer: oneshot::Sender<Result<Bytes, Fault>>,
}

/// Takes a request off the list, however its wait ends.
struct Listed<'a>(&'a Waiting, u64);

impl Drop for Listed<'_> {
    fn drop(&mut self) {
        self.0.take(Some(self.1));
    }
}

impl Waiting {
    /// A server that cannot read the first request may refuse it without an id.
    fn take(&self, id: Option<u64>) -> Option<Waiter> {
        let mut waiters = lock(&self.0);
        let waiters = waiters.as_mut().ok()?;
        let id = id.or_else(|| {
            waiters
                .iter()
                .find(|(_, waiter)| waiter.is_initialize)
                .map(|(id, _)| *id)
        })?;
        waiters.remove(&id)
    }

    fn end(&self, fault: Fault) {
        let mut state = lock(&self.0);
        if let Ok(waiters) = &mut *state {
            waiters
                .drain()
                .for_each(|(_, waiter)| drop(waiter.answer.send(Err(fault.clone()))));
            *state = Err(fault);
        }
    }
}

impl Lines {
    /// The future moves the lines both ways. It reads on after stdin is closed, so that a server can write as it exits.
    pub fn new(
        input: ChildStdin,
        output: ChildStdout,
        limit: usize,
    ) -> (Self, impl Future<Output = ()>) {
        let ((outgoing, to_write), waiting) =
            (mpsc::channel(WAITING_LINES), Mutex::new(Ok(HashMap::new())));
        let lines = Self {
            signals: Arc::default(),
            outgoing,
            waiting: Arc::new(Waiting(waiting)),
        };
        let (replies, waiting) = (lines.outgoing.downgrade(), lines.waiting.clone());
        let signals = lines.signals.clone();
        let moving = async move {
            let reading =
                async { waiting.end(read(output, limit, &waiting, &signals, replies).await) };
            let writing = async {
                write(input, to_write)
                    .await
                    .unwrap_or_else(|_| waiting.end(Fault::Closed))
            };
            tokio::join!(reading, writing);
        };
        (lines, moving)
    }

    pub async fn send(&self, message: &Outgoing<'_>) -> Result<Bytes, Fault> {
        let write = async || {
            self.outgoing
                .send(message.body.clone())
                .await
                .map_err(|_| Fault::Closed)
        };
        let Some(id) = message.id else {
            return write().await.map(|()| Bytes::new());
        };
        let (answer, answered) = oneshot::channel();
        let waiter = Waiter {
            is_initialize: message.is_initialize(),
            answer,
        };
        lock(&self.waiting.0)
            .as_mut()
            .map_err(|fault| fault.clone())?
            .insert(id, waiter);
        let _listed = Listed(&self.waiting, id);
        write().await?;
        answered.await.unwrap_or(Err(Fault::Closed))
    }

    /// The message is lost if the server has stopped reading.
    pub fn tell(&self, message: Bytes) {
        _ = self.outgoing.try_send(message);
    }
}

async fn write(mut input: ChildStdin, mut messages: mpsc::Receiver<Bytes>) -> std::io::Result<()> {
    while let Some(message) = messages.recv().await {
        input.write_all(&[&message, &b"\n"[..]].concat()).await?;
    }
    Ok(())
}

/// Skips lines that are no messages, and gives the reason why it stopped.
async fn read(
    output: ChildStdout,
    limit: usize,
    waiting: &Waiting,
    signals: &Signals,
    replies: mpsc::WeakSender<Bytes>,
) -> Fault {
    let mut output = BufReader::with_capacity(READ_BYTES, output);
    loop {
        let mut line = Vec::new();
        match (&mut output)
            .take(limit as u64 + 1)
            .read_until(b'\n', &mut line)
            .await
        {
            Ok(0) | Err(_) => return Fault::Closed,
            Ok(length) if length > limit && !line.ends_with(b"\n") => {
                return Fault::TooLarge { limit };
            }
            Ok(_) => {}
        }
        let message = Incoming::read(&line.into());
        signals.note(&message);
        match message {
            // Without an id, a result is some line of a log.
            Incoming::Answer { id, outcome } if id.is_some() || outcome.is_err() => {
                _ = waiting
                    .take(id)
                    .map(|waiter| waiter.answer.send(outcome.map_err(Fault::Rpc)));
            }
            Incoming::Question { reply, .. } => {
                _ = replies.upgrade().map(|replies| replies.try_send(reply))
            }
            _ => {}
        }
    }
}
