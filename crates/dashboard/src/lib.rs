//! The dashboard: pages made on the server from the service's replies.

mod actions;
mod ask;
mod assets;
mod compare;
mod failure;
mod farm;
mod launch;
mod layout;
mod library;
mod overview;
mod page_request;
mod replies;
mod reports;
mod run;
mod runs;
mod search;
mod servers;
mod sign_in;
mod trace;
mod traces;
mod trends;

use std::sync::Arc;

use axum::extract::DefaultBodyLimit;
use axum::response::Redirect;
use axum::routing::{get, post};
use axum::{Extension, Router, middleware};
use evalfarm_proto::client::Authenticator;
use evalfarm_workspace::Workspace;

use self::failure::{Failure, Result};
use self::page_request::{FormValues, PageRequest};
use self::replies::Replies;

/// Room for a pasted eval file. Larger ones are run from the library or with `evalfarm run`.
const MAX_FORM_BYTES: usize = 16 << 20;

pub struct Site {
    pub authenticator: Arc<dyn Authenticator>,
    pub workspace: Arc<Workspace>,
    /// Then jobs run as the user who started the dashboard.
    pub is_local: bool,
}

impl Site {
    /// For a router whose guard has checked each request's `Host` and `Origin`.
    pub fn routes(self) -> Router {
        let site = Arc::new(self);
        let replies = Replies::default();
        let against = "/runs/{run}/jobs/{job}/against/{other_run}/{other_job}";
        Router::new()
            .route("/", get(overview::page))
            .route("/runs", get(runs::page))
            .route("/runs/new", get(launch::form).post(launch::start))
            .route("/runs/{run}", get(run::summary))
            .route("/runs/{run}/cases", get(run::cases))
            .route("/runs/{run}/jobs", get(run::jobs))
            .route("/runs/{run}/behaviour", get(run::behaviour))
            .route("/runs/{run}/tools", get(servers::of_run))
            .route("/runs/{run}/previous", get(compare::with_previous))
            .route("/runs/{run}/report.html", get(run::report))
            .route("/runs/{run}/cancel", post(actions::cancel))
            .route("/runs/{run}/resume", post(actions::resume))
            .route(
                "/runs/{run}/delete",
                get(actions::confirm_deletion).post(actions::delete),
            )
            .route("/runs/{run}/jobs/{job}", get(trace::page))
            .route("/runs/{run}/jobs/{job}/trace.jsonl", get(trace::download))
            .route("/runs/{run}/jobs/{job}/lines/{line}", get(trace::line))
            .route(against, get(traces::page))
            .route(&format!("{against}/telling"), get(traces::telling_pair))
            .route("/compare", get(compare::page))
            .route("/leaderboard", get(compare::leaderboard))
            .route("/trends", get(trends::page))
            .route("/search", get(search::page))
            .route("/ask", get(ask::form).post(ask::answer))
            .route("/reports", get(reports::list).post(reports::save))
            .route("/reports/view", get(reports::one))
            .route("/library", get(library::page))
            .route("/library/file", get(library::file))
            .route("/library/prompt", get(library::prompt))
            .route("/library/dataset", get(library::dataset))
            .route("/library/tools", post(servers::of_library))
            .route("/farm", get(farm::page))
            .route(
                "/replies/{id}",
                get(replies::kept).layer(Extension(replies.clone())),
            )
            .fallback(async || Failure::no_page())
            .layer(middleware::from_fn_with_state(
                site.clone(),
                page_request::admit,
            ))
            .layer(middleware::from_fn_with_state(replies, replies::keep))
            .route(sign_in::PATH, get(sign_in::form).post(sign_in::sign_in))
            .route("/sign-out", post(sign_in::sign_out))
            .route("/assets/{name}", get(assets::asset))
            .route(
                "/favicon.ico",
                get(async || Redirect::to(&assets::address("icon.svg"))),
            )
            .layer(DefaultBodyLimit::max(MAX_FORM_BYTES))
            .layer(middleware::map_response(assets::with_policy))
            .with_state(site)
    }
}
