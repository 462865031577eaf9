//! One request: who makes it, and what it asks for.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{FromRequest, FromRequestParts, Request, State};
use axum::http::request::Parts;
use axum::http::{Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};
use evalfarm_proto::client::Client;
use evalfarm_proto::{Caller, Labels, ListLabelsRequest, ListRunsRequest, Role, Run, RunRequest};
use evalfarm_report::address;
use evalfarm_workspace::Workspace;
use maud::html;
use serde::de::DeserializeOwned;
use tonic::{Code, Status};

use super::layout::{Section, View};
use super::{Failure, Result, Site, sign_in};

#[derive(Clone)]
pub struct PageRequest {
    client: Client,
    /// `None` for the user who started a server that has no tokens yet, who may do all.
    pub caller: Option<Caller>,
    pub site: Arc<Site>,
}

impl PageRequest {
    pub fn farm(&self) -> Client {
        self.client.clone()
    }

    pub fn may(&self, needed: Role) -> bool {
        self.caller
            .as_ref()
            .is_none_or(|caller| caller.role >= needed)
    }

    /// For what the service does not check itself.
    pub fn demand(&self, needed: Role) -> Result<()> {
        let refusal = || {
            Status::permission_denied(format!(
                "this needs a token with the role `{}`",
                needed.name()
            ))
        };
        if self.may(needed) {
            Ok(())
        } else {
            Err(refusal().into())
        }
    }

    pub async fn run(&self, run_id: u64) -> Result<Run> {
        Ok(self
            .farm()
            .get_run(RunRequest { run_id })
            .await?
            .into_inner())
    }

    pub async fn runs(&self, request: ListRunsRequest) -> Result<Vec<Run>> {
        Ok(self.farm().list_runs(request).await?.into_inner().runs)
    }

    /// Without its failure groups and its gate's findings, which take time.
    pub async fn brief_run(&self, run_id: u64) -> Result<Run> {
        let listed = self.runs(ListRunsRequest {
            before_id: run_id.checked_add(1),
            limit: 1,
            ..Default::default()
        });
        match listed.await?.pop().filter(|run| run.id == run_id) {
            Some(run) => Ok(run),
            None => self.run(run_id).await,
        }
    }

    /// Its gate's baseline, the good run that it fell from, or else its eval's last completed run on that branch.
    pub async fn run_before(&self, run: &Run) -> Result<Option<u64>> {
        Ok(run
            .baseline_run
            .or(run.history_run)
            .or(self.earlier_run(run).await?.map(|earlier| earlier.id)))
    }

    pub async fn earlier_run(&self, run: &Run) -> Result<Option<Run>> {
        let request = ListRunsRequest {
            before_id: Some(run.id),
            suite: run.suite.clone(),
            config: run.name.clone(),
            branch: run.git_branch.clone(),
            status: evalfarm_proto::state::COMPLETED.to_owned(),
            limit: 10,
            ..Default::default()
        };
        let is_alike = |own: &Run| {
            own.kind == "full" && own.suite == run.suite && own.git_branch == run.git_branch
        };
        Ok(self.runs(request).await?.into_iter().find(is_alike))
    }

    pub async fn labels(&self) -> Result<Labels> {
        Ok(self
            .farm()
            .list_labels(ListLabelsRequest {})
            .await?
            .into_inner())
    }

    /// On a thread that may block.
    pub async fn with_files<T: Send + 'static>(
        &self,
        work: impl FnOnce(Arc<Workspace>) -> T + Send + 'static,
    ) -> Result<T> {
        let workspace = self.site.workspace.clone();
        let done = tokio::task::spawn_blocking(|| work(workspace)).await;
        Ok(done.map_err(|error| Status::internal(format!("evalfarm has a bug: {error}")))?)
    }
}

impl<S: Sync> FromRequestParts<S> for PageRequest {
    type Rejection = StatusCode;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> std::result::Result<Self, StatusCode> {
        parts.extensions.remove().ok_or(StatusCode::UNAUTHORIZED)
    }
}

/// The values of a form, or of the URL's query.
pub struct FormValues<T>(pub T);

impl<S: Send + Sync, T: DeserializeOwned> FromRequest<S> for FormValues<T> {
    type Rejection = Failure;

    async fn from_request(request: Request, state: &S) -> Result<Self> {
        let too_large = |_| {
            Failure::input("the form is over 16 MiB. Run a file of that size with `evalfarm run`")
        };
        let encoded = match *request.method() {
            Method::POST => Bytes::from_request(request, state)
                .await
                .map_err(too_large)?,
            _ => request.uri().query().unwrap_or_default().to_owned().into(),
        };
        let unreadable = |error| {
            Failure::input(format!(
                "a value in the form or the address cannot be read: {error}"
            ))
        };
        serde_html_form::from_bytes(&encoded)
            .map(Self)
            .map_err(unreadable)
    }
}

pub async fn admit(State(site): State<Arc<Site>>, mut request: Request, next: Next) -> Response {
    let (client, caller) = match site
        .authenticator
        .admit(sign_in::secret(request.headers()).as_deref())
        .await
    {
        Ok(admitted) => admitted,
        Err(status) if status.code() == Code::Unauthenticated => {
            let back = request
                .uri()
                .path_and_query()
                .filter(|_| request.method() == Method::GET);
            let query = [("next", back.map_or("", |back| back.as_str()))];
            return Redirect::to(&address::with(sign_in::PATH, &query)).into_response();
        }
        Err(status) => return sign_in::trouble(&status.into()),
    };
    let page_request = PageRequest {
        client,
        caller,
        site,
    };
    request.extensions_mut().insert(page_request.clone());
    let mut response = next.run(request).await;
    let is_page = response
        .headers()
        .get(header::CONTENT_TYPE)
        .is_some_and(|kind| kind.as_bytes().starts_with(b"text/html"));
    let failure = match response.extensions_mut().remove::<Failure>() {
        Some(failure) => failure,
        // The router's own refusals, such as of a run's id that is no number.
        None if response.status().is_client_error() && !is_page => Failure::no_page(),
        None => return response,
    };
    let body = html! { h1 { (failure.title()) } (failure.notice()) (failure.next_step()) };
    (
        failure.status,
        View::new(Section::None, failure.title(), body).shown_to(&page_request),
    )
        .into_response()
}
