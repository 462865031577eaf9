use std::io;
use std::path::{Path, PathBuf};

use evalfarm_core::load::Problems;
use evalfarm_proto::client::describe;
use serde_json::{Value, json};
use tonic::{Code, Status};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Input(String),
    #[error("this needs `{0}`")]
    Missing(&'static str),
    #[error("{}", describe(.0))]
    Service(#[from] Status),
    #[error("{0}")]
    EvalFile(#[from] Problems),
    #[error("nothing was written, because `confirm` is not true")]
    Unconfirmed { preview: Value },
    #[error("the run is paused: {reason}")]
    Paused { reason: String, run_id: u64, so_far: Value },
    #[error("{place} {risk}. Only the user's own files may do that")]
    Untrusted { place: String, risk: &'static str },
    #[error("{0} is outside the workspace, or hidden")]
    Outside(PathBuf),
    #[error("this server has no workspace, so it has no files")]
    NoWorkspace,
    #[error("the edit of `{0}` cannot be made without changing something else in the file")]
    Uneditable(String),
    #[error("cannot use {0}: {1}")]
    File(PathBuf, io::Error),
    #[error("the call was cancelled")]
    Cancelled,
    #[error("the MCP session failed: {0}")]
    Session(String),
    #[error("evalfarm has a bug: {0}")]
    Panic(#[from] tokio::task::JoinError),
}

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub(crate) fn at(path: &Path) -> impl Fn(io::Error) -> Self {
        |error| Self::File(path.to_owned(), error)
    }

    pub(crate) fn data(&self) -> Value {
        match self {
            Self::Unconfirmed { preview } => json!({ "error": self.to_string(), "preview": preview }),
            Self::Paused { so_far, .. } => json!({ "error": self.to_string(), "run": so_far }),
            _ => json!({ "error": self.to_string() }),
        }
    }

    pub(crate) fn next_step(&self) -> String {
        let step = match self {
            Self::Paused { run_id, .. } => {
                return format!(
                    "When that is mended, run again, or have the user go on with: evalfarm resume {run_id}"
                );
            }
            Self::Missing(field) => return format!("Call again with `{field}`."),
            Self::Unconfirmed { .. } => "Show the user the preview. If they agree, call again with confirm: true.",
            Self::Untrusted { .. } => {
                "Refer to a server or agent of the library as {ref: ID}; eval_library `list` shows them. \
                 For a new one, ask the user to add it to servers.yaml or agents.yaml."
            }
            Self::Outside(_) => "Give a path from the workspace's root. eval_library `list` shows the files.",
            Self::NoWorkspace => "Pass the eval as `config`, or have the user start `evalfarm mcp --workspace DIR`.",
            Self::Uneditable(_) => "The file may use anchors there. Set the key above it, or have the user edit it.",
            Self::EvalFile(_) => "Mend each problem as its help says, and call again.",
            Self::Service(status) if status.code() == Code::PermissionDenied => {
                "Ask the user for a token with that role."
            }
            Self::Service(status) if status.code() == Code::NotFound => {
                "See what there is with eval_analyze `list_runs`, or eval_suite `list_prompts` and `list_datasets`."
            }
            Self::Service(status) if status.code() == Code::Aborted => {
                "Read the prompt with eval_suite `get_prompt`, apply your change to that text, and save with its checksum."
            }
            Self::Input(_) | Self::Service(_) => "Do as the error says, and call again.",
            Self::File(..) | Self::Cancelled | Self::Session(_) | Self::Panic(_) => "Tell the user what happened.",
        };
        step.to_owned()
    }
}

pub(crate) fn needed<T>(value: Option<T>, field: &'static str) -> Result<T> {
    value.ok_or(Error::Missing(field))
}

pub(crate) fn unknown<'a>(what: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> Error {
    let (name, known) = (evalfarm_core::text::excerpt(name, 200), known.into_iter().take(50).collect::<Vec<_>>());
    let choices =
        if known.is_empty() { "There are none".to_owned() } else { format!("Choose from: {}", known.join(", ")) };
    Error::Input(format!("there is no {what} `{name}`. {choices}"))
}
