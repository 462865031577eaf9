//! The frame around every page.

use axum::response::{Html, IntoResponse, Response};
use maud::{Markup, Render, html};

use super::{PageRequest, assets, replies};

#[derive(Clone, Copy, PartialEq)]
pub enum Section {
    Overview,
    Runs,
    Compare,
    Leaderboard,
    Trends,
    Search,
    Ask,
    Reports,
    Library,
    Farm,
    None,
}

/// Each with its words, its address and its icon's path.
const SECTIONS: [(Section, &str, &str, &str); 10] = [
    (
        Section::Overview,
        "Overview",
        "/",
        "M2 2h5v5H2zM9 2h5v5H9zM2 9h5v5H2zM9 9h5v5H9z",
    ),
    (Section::Runs, "Runs", "/runs", "M4 2.5v11l9-5.5z"),
    (
        Section::Compare,
        "Compare",
        "/compare",
        "M2 5h11l-3-3M14 11H3l3 3",
    ),
    (
        Section::Leaderboard,
        "Leaderboard",
        "/leaderboard",
        "M2 14V7h4v7M6 14V2h4v12M10 14V9h4v5M2 14h12",
    ),
    (
        Section::Trends,
        "Trends",
        "/trends",
        "M2 2v12h12M5 10l3-4 2 2 4-4",
    ),
    (
        Section::Search,
        "Search",
        "/search",
        "M7 2a5 5 0 1 0 0 10A5 5 0 0 0 7 2M11 11l3 3",
    ),
    (Section::Ask, "Ask", "/ask", "M2 3h12v8H7l-3 3v-3H2z"),
    (
        Section::Reports,
        "Reports",
        "/reports",
        "M3 2h7l3 3v9H3zM6 8h4M6 11h4",
    ),
    (
        Section::Library,
        "Library",
        "/library",
        "M3 2v12M7 2v12M10 3l3.5 11",
    ),
    (
        Section::Farm,
        "Farm",
        "/farm",
        "M2 2h12v5H2zM2 9h12v5H2zM5 4.5h.1M5 11.5h.1",
    ),
];

pub struct View {
    section: Section,
    title: String,
    body: Markup,
    is_live: bool,
}

pub fn brand() -> Markup {
    html! { a.brand href="/" { img src=(assets::address("icon.svg")) alt="" width="22" height="22"; "evalfarm" } }
}

pub fn document(title: &str, body: Markup) -> Response {
    let head = html! {
        link rel="icon" href=(assets::address("icon.svg"));
        link rel="stylesheet" href=(assets::address("dashboard.css"));
        script src=(assets::address("dashboard.js")) {}
    };
    Html(evalfarm_report::html::document(
        &format!("{title} · evalfarm"),
        head,
        body,
    ))
    .into_response()
}

/// The top of a page. Each crumb is an address with its words.
pub fn heading(
    crumbs: &[(String, String)],
    title: impl Render,
    below: impl Render,
    actions: impl Render,
) -> Markup {
    html! {
        header.heading {
            div {
                @if !crumbs.is_empty() {
                    nav.crumbs aria-label="Pages above" {
                        @for (address, words) in crumbs { a href=(address) { (words) } }
                    }
                }
                h1 { (title) }
                (below)
            }
            .actions { (actions) }
        }
    }
}

pub fn titled(title: &str, about: &str, actions: impl Render) -> Markup {
    heading(&[], title, html! { p { (about) } }, actions)
}

impl View {
    pub fn new(section: Section, title: impl Into<String>, body: Markup) -> Self {
        Self {
            section,
            title: title.into(),
            body,
            is_live: false,
        }
    }

    /// The browser then keeps it up to date.
    pub fn live(self, is_live: bool) -> Self {
        Self { is_live, ..self }
    }

    pub fn shown_to(self, page_request: &PageRequest) -> Response {
        let body = html! {
            body.app data-kept-at=[replies::address()] {
                a.skip href="#content" { "Skip to the content" }
                header.side {
                    (brand())
                    nav aria-label="Sections" { @for (section, words, address, icon) in SECTIONS {
                        a href=(address) aria-current=[(section == self.section).then_some("page")] {
                            svg viewBox="0 0 16 16" aria-hidden="true" { path d=(icon) {} }
                            (words)
                        }
                    } }
                    .account {
                        @match &page_request.caller {
                            Some(caller) => small { (caller.name) ", " (caller.role.name()) },
                            None => small {
                                @if page_request.site.is_local { "Local history" } @else { "Farm without tokens" }
                            },
                        }
                        button.theme type="button" hidden { "Switch theme" }
                        form.sign-out method="post" action="/sign-out" { button { "Sign out" } }
                    }
                }
                main #content tabindex="-1" data-live[self.is_live] { (self.body) }
                .connection.notice.warn role="status" {}
            }
        };
        document(&self.title, body)
    }
}
