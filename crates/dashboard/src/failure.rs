//! Why a page cannot be shown, and what to do next.

use axum::Extension;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use evalfarm_proto::http_status;
use evalfarm_report::html::parts::{notice, sentence};
use maud::{Markup, html};
use tonic::Status;

#[derive(Clone)]
pub struct Failure {
    pub status: StatusCode,
    pub message: String,
}

pub type Result<T = Response> = std::result::Result<T, Failure>;

impl Failure {
    pub fn input(message: impl Into<String>) -> Self {
        Self {
            status: StatusCode::BAD_REQUEST,
            message: message.into(),
        }
    }

    pub fn missing(message: impl Into<String>) -> Self {
        Self {
            status: StatusCode::NOT_FOUND,
            message: message.into(),
        }
    }

    pub fn no_page() -> Self {
        Self::missing("there is no page at this address")
    }

    pub fn is_missing(&self) -> bool {
        self.status == StatusCode::NOT_FOUND
    }

    pub fn title(&self) -> &'static str {
        match self.status {
            StatusCode::NOT_FOUND => "Not found",
            StatusCode::FORBIDDEN => "Not allowed",
            StatusCode::SERVICE_UNAVAILABLE => "Not available just now",
            status if status.is_server_error() => "Something went wrong",
            _ => "That cannot be done",
        }
    }

    pub fn notice(&self) -> Markup {
        html! { div role="alert" { (notice("bad", sentence(&self.message))) } }
    }

    pub fn next_step(&self) -> Markup {
        html! { p { @match self.status {
            StatusCode::NOT_FOUND => {
                "It may have been deleted. Look among the " a href="/runs" { "runs" }
                ", or " a href="/search" { "search" } "."
            },
            StatusCode::FORBIDDEN => {
                a href=(super::sign_in::PATH) { "Sign in with another token" } ", or ask an admin for one."
            },
            status if status.is_server_error() => {
                "Reload in a moment. If it lasts, look at the " a href="/farm" { "farm" }
                " and at the log of " code { "evalfarm serve" } "."
            },
            _ => { "Go back and change it, or start again from the " a href="/" { "overview" } "." },
        } } }
    }
}

/// The layer that admitted the visitor turns it into a page.
impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.status, Extension(self.clone()), self.message).into_response()
    }
}

impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        Self {
            status: http_status(&status),
            message: status.message().to_owned(),
        }
    }
}

impl From<evalfarm_workspace::Error> for Failure {
    fn from(error: evalfarm_workspace::Error) -> Self {
        use evalfarm_workspace::Error;
        Self::input(match error {
            Error::NoWorkspace => {
                "this dashboard has no folder. Start it with `--libraries-dir DIR`".to_owned()
            }
            Error::Untrusted { place, risk } => format!(
                "`{place}` {risk}, which pasted text may not have. Save the file in the evals folder and choose it \
                 from the list, or refer to an entry of the library"
            ),
            other => other.to_string(),
        })
    }
}
