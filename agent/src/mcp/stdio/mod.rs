//! A server as a child process.

mod lines;

use std::collections::VecDeque;
use std::io;
use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use evalfarm_core::result::JobError;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, ChildStderr, Command};
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use self::lines::Lines;
use super::{Closing, Fault};
use crate::{Access, Launch, Limits, lock};

/// Leads the server's process group. A line on its stdin sends the group SIGTERM, and the end of its stdin SIGKILL.
/// The system closes that pipe however this process dies, so no server outlives it.
const WARDEN: &str = "trap '' TERM; read -r line && kill -s TERM 0 && read -r line; kill -s KILL 0";
/// Far more than is shown, so that a secret cut in two at the start is never shown.
const KEPT_BYTES: usize = 16 * 1024;
const SHOWN_BYTES: usize = 1000;
const LAST_WORDS_WAIT: Duration = Duration::from_millis(200);
const CLOSING_PLACES: u32 = 8;

pub struct StdioLink {
    pub lines: Lines,
    /// Taken on drop.
    process: Option<Process>,
    closing: Closing,
}

struct Process {
    server: Child,
    warden: Child,
    grace: Duration,
    _moving_lines: AbortOnDropHandle<()>,
}

impl StdioLink {
    pub fn start(launch: &Launch, limits: &Limits, stderr: &Stderr, closing: Closing) -> Result<Self, Fault> {
        let warden = Command::new("/bin/sh")
            .args(["-c", WARDEN])
            .env_clear()
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .map_err(|error| cannot_start("/bin/sh", &error))?;
        let group = warden.id().and_then(|id| id.try_into().ok()).ok_or(Fault::Closed)?;

        let mut command = Command::new(&launch.command);
        command.args(&launch.args).env_clear().envs(launch.env.iter().cloned());
        command.process_group(group).kill_on_drop(true);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        if let Some(folder) = &launch.cwd {
            command.current_dir(folder);
        }
        let mut server = command.spawn().map_err(|error| cannot_start(&launch.command, &error))?;
        let (Some(input), Some(output), Some(errors)) =
            (server.stdin.take(), server.stdout.take(), server.stderr.take())
        else {
            return Err(Fault::Closed);
        };
        stderr.drain(errors);
        let (lines, moving) = Lines::new(input, output, limits.tool_result_bytes);
        let _moving_lines = AbortOnDropHandle::new(tokio::spawn(moving));
        Ok(Self { lines, process: Some(Process { server, warden, grace: limits.exit_grace, _moving_lines }), closing })
    }
}

impl Drop for StdioLink {
    fn drop(&mut self) {
        if let Some(process) = self.process.take() {
            self.closing.spawn(CLOSING_PLACES, process.stop());
        }
    }
}

impl Process {
    /// Ends the whole group. The server's stdin closes meanwhile, which is enough for a tidy one.
    async fn stop(mut self) {
        if timeout(self.grace, self.server.wait()).await.is_err()
            && let Some(orders) = &mut self.warden.stdin
        {
            _ = orders.write_all(b"\n").await;
            _ = timeout(self.grace, self.server.wait()).await;
        }
        drop(self.warden.stdin.take());
        _ = self.warden.wait().await;
        // In case it has left the group.
        _ = self.server.kill().await;
    }
}

fn cannot_start(command: &str, error: &io::Error) -> Fault {
    use io::ErrorKind::{InvalidInput, NotADirectory, NotFound, PermissionDenied};
    let is_lasting = matches!(error.kind(), NotFound | PermissionDenied | NotADirectory | InvalidInput);
    Fault::CannotStart { command: command.to_owned(), reason: error.to_string(), is_lasting }
}

/// The end of what a server wrote to stderr. It stays empty for an HTTP server.
#[derive(Default)]
pub struct Stderr(Mutex<Option<Tail>>);

struct Tail {
    bytes: Arc<Mutex<VecDeque<u8>>>,
    reader: JoinHandle<()>,
}

impl Stderr {
    fn drain(&self, mut pipe: ChildStderr) {
        let bytes = Arc::<Mutex<VecDeque<u8>>>::default();
        let kept = bytes.clone();
        let reader = tokio::spawn(async move {
            let mut chunk = vec![0; KEPT_BYTES];
            while let Ok(length @ 1..) = pipe.read(&mut chunk).await {
                let mut kept = lock(&kept);
                let excess = (kept.len() + length).saturating_sub(KEPT_BYTES);
                kept.drain(..excess);
                kept.extend(&chunk[..length]);
            }
        });
        *lock(&self.0) = Some(Tail { bytes, reader });
    }

    pub async fn append_to(&self, mut error: JobError, access: &dyn Access) -> JobError {
        let Some(Tail { bytes, reader }) = lock(&self.0).take() else { return error };
        // A server's last words can arrive after the end of its stdout.
        _ = timeout(LAST_WORDS_WAIT, reader).await;
        let text = String::from_utf8_lossy(lock(&bytes).make_contiguous()).into_owned();
        let text = access.redact(&text);
        let shown = text[text.ceil_char_boundary(text.len().saturating_sub(SHOWN_BYTES))..].trim();
        if !shown.is_empty() {
            error.message += " Its stderr ended with:\n";
            error.message.extend(shown.chars().filter(|c| *c == '\n' || !c.is_control()));
        }
        error
    }
}
