use std::io;
use std::path::{Path, PathBuf};

use evalfarm_evalfile::load::Problems;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Input(String),
    #[error("this needs `{0}`")]
    Missing(&'static str),
    #[error("{0}")]
    EvalFile(#[from] Problems),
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
}

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub fn at(path: &Path) -> impl Fn(io::Error) -> Self {
        |error| Self::File(path.to_owned(), error)
    }
}

impl From<evalfarm_proto::BadOption> for Error {
    fn from(bad: evalfarm_proto::BadOption) -> Self {
        Self::Input(bad.to_string())
    }
}

pub fn needed<T>(value: Option<T>, field: &'static str) -> Result<T> {
    value.ok_or(Error::Missing(field))
}

pub fn unknown<'a>(what: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> Error {
    let (name, known) = (
        evalfarm_model::text::excerpt(name, 200),
        known.into_iter().take(50).collect::<Vec<_>>(),
    );
    let choices = if known.is_empty() {
        "There are none".to_owned()
    } else {
        format!("Choose from: {}", known.join(", "))
    };
    Error::Input(format!("there is no {what} `{name}`. {choices}"))
}
