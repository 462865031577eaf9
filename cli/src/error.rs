use std::io;
use std::path::{Path, PathBuf};

use evalfarm_evalfile::load::Problems;
use evalfarm_proto::client::describe;
use tonic::{Code, Status};

pub const BAD_USAGE: u8 = 2;
pub const INCOMPLETE: u8 = 3;
/// What a shell reports for a program that wrote to a closed pipe.
const BROKEN_PIPE: u8 = 141;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Usage(String),
    #[error("{}", problems(.0))]
    EvalFile(Problems),
    #[error(transparent)]
    Option(#[from] evalfarm_proto::BadOption),
    #[error("{}", describe(.0))]
    Service(#[from] Status),
    #[error(transparent)]
    Coordinator(evalfarm_coordinator::Error),
    #[error(transparent)]
    Worker(#[from] evalfarm_worker::Error),
    #[error(transparent)]
    Mcp(#[from] evalfarm_mcp_server::Error),
    #[error(transparent)]
    Workspace(#[from] evalfarm_workspace::Error),
    #[error(transparent)]
    Queue(#[from] evalfarm_queue::Error),
    #[error(transparent)]
    Storage(#[from] evalfarm_traces::Error),
    #[error(
        "{trouble}\nThe results stored so far are kept. When that is mended, go on with: evalfarm resume {run}"
    )]
    Stalled { run: u64, trouble: String },
    #[error("cannot use {0}: {1}")]
    File(PathBuf, io::Error),
    #[error("cannot write the output: {0}")]
    Output(io::Error),
    #[error("a trace cannot be read: {0}. It may come from a newer evalfarm")]
    Trace(serde_json::Error),
    #[error("cannot sign in: {0}")]
    SignIn(#[from] evalfarm_oauth::Error),
    #[error("interrupted")]
    Interrupted,
    #[error("cannot start: {0}")]
    Runtime(io::Error),
}

pub type Result<T> = std::result::Result<T, Error>;

fn problems(problems: &Problems) -> String {
    format!("nothing was run, because of these problems:\n\n{problems}")
}

impl From<Problems> for Error {
    fn from(problems: Problems) -> Self {
        Self::EvalFile(problems.relative_to(&std::env::current_dir().unwrap_or_default()))
    }
}

impl From<evalfarm_coordinator::Error> for Error {
    fn from(error: evalfarm_coordinator::Error) -> Self {
        match error {
            evalfarm_coordinator::Error::EvalFile(problems) => problems.into(),
            other => Self::Coordinator(other),
        }
    }
}

/// Whether the same call may succeed in a moment.
pub fn is_passing(code: Code) -> bool {
    matches!(
        code,
        Code::Unavailable
            | Code::Unknown
            | Code::Internal
            | Code::Cancelled
            | Code::DeadlineExceeded
    )
}

impl Error {
    pub fn at(path: &Path) -> impl Fn(io::Error) -> Self {
        |error| Self::File(path.to_owned(), error)
    }

    pub fn is_broken_pipe(&self) -> bool {
        matches!(self, Self::Output(error) if error.kind() == io::ErrorKind::BrokenPipe)
    }

    pub fn exit_code(&self) -> u8 {
        let of_code = |code| {
            if is_passing(code) || code == Code::DataLoss {
                INCOMPLETE
            } else {
                BAD_USAGE
            }
        };
        match self {
            Self::Usage(_) | Self::EvalFile(_) | Self::Option(_) | Self::Workspace(_) => BAD_USAGE,
            Self::Service(status) => of_code(status.code()),
            Self::Coordinator(error) => of_code(error.code()),
            _ if self.is_broken_pipe() => BROKEN_PIPE,
            _ => INCOMPLETE,
        }
    }
}
