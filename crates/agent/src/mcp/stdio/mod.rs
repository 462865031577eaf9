//! A server as a child process.

mod lines;
mod stderr;

use std::io;
use std::process::Stdio;
use std::sync::Mutex;
use std::time::Duration;

pub use stderr::Stderr;
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use self::lines::Lines;
use super::{Closing, Fault};
use crate::{Launch, Limits, lock};

/// Leads the server's process group. A line on its stdin sends the group SIGTERM, and the end of its stdin SIGKILL.
/// The system closes that pipe however this process dies, so no server outlives it.
const WARDEN: &str = "trap '' TERM; read -r line && kill -s TERM 0 && read -r line; kill -s KILL 0";
const CLOSING_PLACES: u32 = 8;

pub struct StdioLink {
    pub lines: Lines,
    /// Taken on drop.
    process: Mutex<Option<Process>>,
    closing: Closing,
}

struct Process {
    server: Child,
    warden: Child,
    grace: Duration,
    _moving_lines: AbortOnDropHandle<()>,
}

impl StdioLink {
    pub fn start(
        launch: &Launch,
        limits: &Limits,
        stderr: &Stderr,
        closing: Closing,
    ) -> Result<Self, Fault> {
        let warden = Command::new("/bin/sh")
            .args(["-c", WARDEN])
            .env_clear()
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .map_err(|error| cannot_start("/bin/sh", &error))?;
        let group = warden
            .id()
            .and_then(|id| id.try_into().ok())
            .ok_or(Fault::Closed)?;

        let mut command = Command::new(&launch.command);
        command
            .args(&launch.args)
            .env_clear()
            .envs(launch.env.iter().cloned());
        command.process_group(group).kill_on_drop(true);
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        if let Some(folder) = &launch.cwd {
            command.current_dir(folder);
        }
        let mut server = command
            .spawn()
            .map_err(|error| cannot_start(&launch.command, &error))?;
        let (Some(input), Some(output), Some(errors)) = (
            server.stdin.take(),
            server.stdout.take(),
            server.stderr.take(),
        ) else {
            return Err(Fault::Closed);
        };
        stderr
            .follow(errors)
            .map_err(|error| cannot_start(&launch.command, &error))?;
        let (lines, moving) = Lines::new(input, output, limits.tool_result_bytes);
        let _moving_lines = AbortOnDropHandle::new(tokio::spawn(moving));
        let process = Process {
            server,
            warden,
            grace: limits.exit_grace,
            _moving_lines,
        };
        Ok(Self {
            lines,
            process: Mutex::new(Some(process)),
            closing,
        })
    }

    pub fn has_exited(&self) -> bool {
        lock(&self.process)
            .as_mut()
            .is_some_and(|process| matches!(process.server.try_wait(), Ok(Some(_))))
    }
}

impl Drop for StdioLink {
    fn drop(&mut self) {
        if let Some(process) = lock(&self.process).take() {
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
    let is_lasting = matches!(
        error.kind(),
        NotFound | PermissionDenied | NotADirectory | InvalidInput
    );
    Fault::CannotStart {
        command: command.to_owned(),
        reason: error.to_string(),
        is_lasting,
    }
}
