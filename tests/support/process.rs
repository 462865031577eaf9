use std::fs::File;
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::NamedTempFile;

/// Only a broken product waits this long.
const PATIENCE: Duration = Duration::from_secs(180);

pub static RUNTIME: LazyLock<tokio::runtime::Runtime> =
    LazyLock::new(|| tokio::runtime::Runtime::new().unwrap());

#[track_caller]
pub fn until(what: &str, mut is_so: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_so() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(
            (start.elapsed() / 10).clamp(Duration::from_millis(5), Duration::from_millis(200)),
        );
    }
}

pub fn tools() -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).with_file_name(".tools")
}

/// A file below `tests/`.
pub fn fixture(name: &str) -> String {
    tools()
        .with_file_name("tests")
        .join(name)
        .to_str()
        .unwrap()
        .to_owned()
}

/// With an empty environment, so that no key or proxy of the developer's reaches it.
pub fn tool(name: &str) -> Command {
    let program = tools().join("bin").join(name).read_link();
    let mut command = Command::new(
        program.unwrap_or_else(|_| panic!("{name} is missing. Run scripts/install-tools")),
    );
    command
        .env_clear()
        .env("PATH", std::env::var_os("PATH").unwrap());
    command
}

/// From below the range of outgoing connections, so that a restarted server finds its port free.
pub fn free_port() -> u16 {
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    let next =
        || 12_000 + (std::process::id() * 613 + TAKEN.fetch_add(1, Ordering::Relaxed)) % 18_000;
    std::iter::repeat_with(|| next() as u16)
        .find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok())
        .unwrap()
}

/// Ends with the test, and shows its last words if the test fails.
pub struct Process {
    name: String,
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
    pub last_signal: Signal,
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        let (stdout, stderr) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
        let append = |file: &NamedTempFile| File::options().append(true).open(file).unwrap();
        let name = format!(
            "{:?} {:?}",
            command.get_program(),
            command.get_args().collect::<Vec<_>>()
        );
        let child = command
            .stdin(Stdio::null())
            .stdout(append(&stdout))
            .stderr(append(&stderr))
            .spawn()
            .unwrap();
        Self {
            name,
            child,
            stdout,
            stderr,
            last_signal: Signal::SIGKILL,
        }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn stdout(&self) -> String {
        std::fs::read_to_string(&self.stdout).unwrap()
    }

    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.stderr).unwrap()).into_owned()
    }

    pub fn is_alive(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    pub fn signal(&mut self, signal: Signal) {
        if self.is_alive() {
            kill(Pid::from_raw(self.id() as i32), signal).unwrap();
        }
    }

    pub fn end(&mut self) {
        self.signal(self.last_signal);
        self.child.wait().unwrap();
    }

    /// The exit code, or -1 after a signal.
    #[track_caller]
    pub fn wait(&mut self) -> i32 {
        until(&format!("{} exits", self.name.clone()), || !self.is_alive());
        self.child.wait().unwrap().code().unwrap_or(-1)
    }

    #[track_caller]
    pub fn until_it_says(&mut self, words: &str) {
        until(&format!("{} says {words}", self.name.clone()), || {
            let is_alive = self.is_alive();
            let has_said = self.stderr().contains(words) || self.stdout().contains(words);
            assert!(is_alive || has_said, "it has exited");
            has_said
        });
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.end();
        if std::thread::panicking() {
            let log = self.stderr();
            let tail: Vec<_> = log.lines().rev().take(25).collect();
            eprintln!(
                "--- {}\n{}",
                self.name,
                tail.into_iter().rev().collect::<Vec<_>>().join("\n")
            );
        }
    }
}
