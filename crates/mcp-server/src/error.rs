use evalfarm_proto::client::describe;
use evalfarm_workspace::Error as OfFiles;
use serde_json::{Value, json};
use tonic::{Code, Status};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Input(String),
    #[error(transparent)]
    Workspace(#[from] OfFiles),
    #[error("{}", describe(.0))]
    Service(#[from] Status),
    #[error("nothing was written, because `confirm` is not true")]
    Unconfirmed { preview: Value },
    #[error("the run is paused: {reason}")]
    Paused {
        reason: String,
        run_id: u64,
        so_far: Value,
    },
    #[error("the search index does not have all runs yet: {runs} are left")]
    Indexing { runs: u64 },
    #[error("the call was cancelled")]
    Cancelled,
    #[error("the MCP session failed: {0}")]
    Session(String),
    #[error("evalfarm has a bug: {0}")]
    Panic(#[from] tokio::task::JoinError),
}

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub(crate) fn data(&self) -> Value {
        match self {
            Self::Unconfirmed { preview } => {
                json!({ "error": self.to_string(), "preview": preview })
            }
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
            Self::Workspace(OfFiles::Missing(field)) => {
                return format!("Call again with `{field}`.");
            }
            Self::Indexing { .. } => {
                "Call again, which goes on indexing, or search one run with `run_id`."
            }
            Self::Unconfirmed { .. } => {
                "Show the user the preview. If they agree, call again with confirm: true."
            }
            Self::Workspace(OfFiles::Untrusted { .. }) => {
                "Refer to a server or agent of the library as {ref: ID}; eval_library `list` shows them. \
                 For a new one, ask the user to add it to servers.yaml or agents.yaml."
            }
            Self::Workspace(OfFiles::Outside(_)) => {
                "Give a path from the workspace's root. eval_library `list` shows the files."
            }
            Self::Workspace(OfFiles::NoWorkspace) => {
                "Pass the eval as `config`, or have the user start `evalfarm mcp --workspace DIR`."
            }
            Self::Workspace(OfFiles::Uneditable(_)) => {
                "The file may use anchors there. Set the key above it, or have the user edit it."
            }
            Self::Workspace(OfFiles::EvalFile(_)) => {
                "Mend each problem as its help says, and call again."
            }
            Self::Service(status) if status.code() == Code::PermissionDenied => {
                "Ask the user for a token with that role."
            }
            Self::Service(status) if status.code() == Code::NotFound => {
                "See what there is with eval_analyze `list_runs`, or eval_suite `list_prompts` and `list_datasets`."
            }
            Self::Service(status) if status.code() == Code::Aborted => {
                "Read the prompt with eval_suite `get_prompt`, apply your change to that text, and save with its checksum."
            }
            Self::Input(_) | Self::Workspace(OfFiles::Input(_)) | Self::Service(_) => {
                "Do as the error says, and call again."
            }
            Self::Workspace(OfFiles::File(..))
            | Self::Cancelled
            | Self::Session(_)
            | Self::Panic(_) => "Tell the user what happened.",
        };
        step.to_owned()
    }
}

impl From<evalfarm_evalfile::load::Problems> for Error {
    fn from(problems: evalfarm_evalfile::load::Problems) -> Self {
        Self::Workspace(problems.into())
    }
}

pub(crate) fn needed<T>(value: Option<T>, field: &'static str) -> Result<T> {
    Ok(evalfarm_workspace::needed(value, field)?)
}

pub(crate) fn unknown<'a>(
    what: &str,
    name: &str,
    known: impl IntoIterator<Item = &'a str>,
) -> Error {
    evalfarm_workspace::unknown(what, name, known).into()
}
