//! The library: eval files, test cases, agents and servers from the folder, and saved prompts and datasets.

use std::collections::BTreeSet;

use evalfarm_model::text::excerpt;
use evalfarm_proto::{ListSavedRequest, Role, SavedRequest, Stamp};
use evalfarm_report::address;
use evalfarm_report::figures::{count, counted};
use evalfarm_report::html::forms::{field, pager, tabs};
use evalfarm_report::html::parts::{code, empty, name, notice, table, time};
use evalfarm_workspace::{Entry, Kind};
use maud::{Markup, html};
use serde::Deserialize;

use super::launch::TEST_CASE;
use super::layout::{Section, View, heading, titled};
use super::{Failure, FormValues, PageRequest, Result};

const PAGE: usize = 100;
const MAX_COLUMNS: usize = 10;
const MAX_SHOWN_BYTES: usize = 200_000;
/// Each with its value in the URL, and the kind of file that it lists.
const SHELVES: [(&str, &str, Option<Kind>); 6] = [
    ("Eval files", "", Some(Kind::EvalFile)),
    ("Test cases", "test-cases", Some(Kind::TestCase)),
    ("Agents", "agents", Some(Kind::Agents)),
    ("Servers", "servers", Some(Kind::Servers)),
    ("Prompts", "prompts", None),
    ("Datasets", "datasets", None),
];

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Query {
    shelf: String,
    q: String,
    from: usize,
    path: String,
    name: String,
    version: Option<u32>,
}

pub async fn entries(page_request: &PageRequest, query: String) -> Result<Vec<Entry>> {
    let found = page_request
        .with_files(move |workspace| workspace.has_folders().then(|| workspace.entries(&query)))
        .await?;
    Ok(found.transpose()?.unwrap_or_default())
}

pub fn no_folder() -> Markup {
    empty(
        "This dashboard has no folder",
        html! { "Start it with " code { "--libraries-dir DIR" } " or " code { "--evals-dir DIR" } "." },
    )
}

pub fn search_box(action: &str, words: &str) -> Markup {
    html! {
        form.filters action=(action) role="search" {
            (field("Words", html! { input type="search" name="q" value=(words); })) button { "Find" }
        }
    }
}

pub fn crumbs(shelf: &str) -> [(String, String); 1] {
    [(
        address::with("/library", &[("shelf", shelf)]),
        "Library".to_owned(),
    )]
}

fn files(page_request: &PageRequest, kind: Kind, entries: &[&Entry]) -> Markup {
    let run = |file: &str| {
        html! {
            @if page_request.may(Role::Submit) { a href=(address::with("/runs/new", &[("file", file)])) { "Run…" } }
        }
    };
    let rows = html! { @for entry in entries { tr {
        th scope="row" {
            (name([&entry.id, &entry.name].into_iter().find(|text| !text.is_empty()).unwrap_or(&entry.path)))
        }
        td.text { @match kind {
            Kind::EvalFile => (counted(entry.scenarios.unwrap_or(0) as u64, "scenario")),
            Kind::TestCase => (entry.prompt),
            Kind::Agents => { (name(&entry.provider)) " " (name(&entry.model)) },
            Kind::Servers => {},
        } }
        td { a href=(address::with("/library/file", &[("path", &entry.path)])) { (name(&entry.path)) } }
        td.figure { @match kind {
            Kind::EvalFile => (run(&entry.path)),
            Kind::TestCase => (run(&format!("{TEST_CASE}{}", entry.id))),
            Kind::Agents => a href=(address::with("/trends", &[("agent", &entry.id)])) { "Trend" },
            Kind::Servers => @if page_request.may(Role::Submit) {
                form method="post" action="/library/tools" {
                    button name="server" value=(entry.id) data-busy="Connecting…" { "List its tools" }
                }
            },
        } }
    } } };
    table("Entries", &["Name", "About", "File", ">Action"], rows)
}

fn stamp_cells(stamp: &Option<Stamp>) -> Markup {
    let stamp = stamp.clone().unwrap_or_default();
    html! { td.figure { (stamp.version) } td { (time(&stamp.saved_at)) small { (stamp.saved_by) } } }
}

/// With how many there are in all.
async fn saved(page_request: &PageRequest, shelf: &str, from: usize) -> Result<(Markup, u64)> {
    let request = ListSavedRequest {
        limit: PAGE as u32,
        offset: from.try_into().unwrap_or(u32::MAX),
        tags: Vec::new(),
    };
    let row = |path, saved: &str, about: String, tags: &[String], stamp| {
        html! { tr {
            th scope="row" { a href=(address::with(path, &[("name", saved)])) { (name(saved)) } }
            td.text { (excerpt(&about, 200)) }
            td { @for tag in tags.iter().take(5) { span.tag { (name(tag)) } } }
            (stamp_cells(stamp))
        } }
    };
    let (about, rows, total): (_, Vec<_>, _) = if shelf == "prompts" {
        let list = page_request
            .farm()
            .list_prompts(request)
            .await?
            .into_inner();
        let rows = list.prompts.iter().map(|own| {
            row(
                "/library/prompt",
                &own.name,
                own.variables.join(", "),
                &own.tags,
                &own.stamp,
            )
        });
        ("Variables", rows.collect(), list.total)
    } else {
        let list = page_request
            .farm()
            .list_datasets(request)
            .await?
            .into_inner();
        let rows = list.datasets.iter().map(|own| {
            row(
                "/library/dataset",
                &own.name,
                count(own.case_count),
                &own.tags,
                &own.stamp,
            )
        });
        ("Cases", rows.collect(), list.total)
    };
    Ok((
        table(
            "Entries",
            &["Name", about, "Tags", ">Version", "Saved"],
            html! { @for row in rows { (row) } },
        ),
        total,
    ))
}

fn nothing(shelf: &str) -> Markup {
    let next_step = match shelf {
        "" => "Write one with `evalfarm init`, or start the dashboard with `--evals-dir DIR`.",
        "test-cases" => "Put YAML files in the library's `test-cases/` folder.",
        "agents" => "List them in the library's `agents.yaml`.",
        "servers" => {
            "List them in the library's `servers.yaml`. Each run's Tools tab has the servers that it used."
        }
        "prompts" => "Save one with `evalfarm prompts save`.",
        _ => "Save one with `evalfarm datasets save`.",
    };
    empty(
        "Nothing here yet",
        evalfarm_report::html::parts::sentence(next_step),
    )
}

pub async fn page(
    page_request: PageRequest,
    FormValues(Query { shelf, q, from, .. }): FormValues<Query>,
) -> Result {
    let (words, _, kind) = SHELVES
        .into_iter()
        .find(|own| own.1 == shelf)
        .ok_or_else(Failure::no_page)?;
    let (listed, total) = match kind {
        Some(kind) => {
            let all = entries(&page_request, q.clone()).await?;
            let own: Vec<_> = all.iter().filter(|entry| entry.kind == kind).collect();
            (
                files(
                    &page_request,
                    kind,
                    &Vec::from_iter(own.iter().copied().skip(from).take(PAGE)),
                ),
                own.len() as u64,
            )
        }
        None => saved(&page_request, &shelf, from).await?,
    };
    let at = |shelf: &str, from: &str| {
        address::with("/library", &[("shelf", shelf), ("q", &q), ("from", from)])
    };
    let next = from.saturating_add(PAGE);
    let body = html! {
        (titled("Library", "What evals are made from.", ""))
        (tabs("Shelves", words, &SHELVES.map(|(words, shelf, _)| (words, at(shelf, "")))))
        @if kind.is_some() && (total > PAGE as u64 / 5 || !q.is_empty()) {
            form.filters action="/library" role="search" {
                input type="hidden" name="shelf" value=(shelf);
                (field("Words", html! { input type="search" name="q" value=(q); }))
                button { "Find" }
            }
        }
        .card {
            @if kind.is_some() && !page_request.site.workspace.has_folders() { (no_folder()) }
            @else if total > 0 { (listed) }
            @else if kind.is_some() && !q.is_empty() { (empty("None has these words", "Try fewer.")) }
            @else { (nothing(&shelf)) }
            (pager((from > 0).then(|| at(&shelf, "")), ((next as u64) < total).then(|| at(&shelf, &next.to_string()))))
        }
    };
    Ok(View::new(Section::Library, format!("Library: {words}"), body).shown_to(&page_request))
}

fn text(label: &str, text: &str) -> Markup {
    html! { .card {
        .body { (code(label, &text[..text.floor_char_boundary(MAX_SHOWN_BYTES)])) }
        @if text.len() > MAX_SHOWN_BYTES {
            p.foot { "Only the first " (count(MAX_SHOWN_BYTES as u64)) " bytes are shown." }
        }
    } }
}

pub async fn file(
    page_request: PageRequest,
    FormValues(Query { path, .. }): FormValues<Query>,
) -> Result {
    let shown = page_request
        .with_files(move |workspace| workspace.show(&workspace.file(&path)?))
        .await??;
    let body = html! {
        (heading(&crumbs(""), name(&shown.path), "", ""))
        @if !shown.is_verbatim {
            (notice("plain", "Comments are hidden, and so is every setting that could hold a secret."))
        }
        (text("the file", &shown.yaml))
    };
    Ok(View::new(Section::Library, name(&shown.path), body).shown_to(&page_request))
}

fn version_heading(shelf: &str, query: &Query, stamp: Stamp, about: Markup) -> Markup {
    let path = format!("/library/{}", shelf.trim_end_matches('s'));
    let at = |version: &str| address::with(&path, &[("name", &query.name), ("version", version)]);
    let facts = html! { ul.facts { li { "version " (stamp.version) } li { (time(&stamp.saved_at)) } (about) } };
    let others = html! {
        @if stamp.version > 1 { a.button href=(at(&(stamp.version - 1).to_string())) { "Version before" } }
        @if query.version.is_some() { a.button href=(at("")) { "Newest version" } }
    };
    heading(&crumbs(shelf), name(&query.name), facts, others)
}

pub async fn prompt(page_request: PageRequest, FormValues(query): FormValues<Query>) -> Result {
    let prompt = page_request
        .farm()
        .get_prompt(SavedRequest {
            name: query.name.clone(),
            version: query.version,
        })
        .await?
        .into_inner();
    let body = html! {
        (version_heading("prompts", &query, prompt.stamp.unwrap_or_default(), Markup::default()))
        (text("the prompt", &prompt.content))
    };
    Ok(View::new(Section::Library, name(&query.name), body).shown_to(&page_request))
}

pub async fn dataset(page_request: PageRequest, FormValues(query): FormValues<Query>) -> Result {
    let dataset = page_request
        .farm()
        .get_dataset(SavedRequest {
            name: query.name.clone(),
            version: query.version,
        })
        .await?
        .into_inner();
    let (stamp, next) = (
        dataset.stamp.unwrap_or_default(),
        query.from.saturating_add(PAGE),
    );
    let cases: Vec<_> = dataset.cases.iter().skip(query.from).take(PAGE).collect();
    let variables: BTreeSet<_> = cases
        .iter()
        .flat_map(|case| case.vars.keys().map(String::as_str))
        .collect();
    let variables: Vec<_> = variables.into_iter().take(MAX_COLUMNS).collect();
    let cell = |text: Option<&String>| {
        html! {
            td.text[text.is_some_and(|text| text.len() > 30)] { (excerpt(text.map_or("", String::as_str), 200)) }
        }
    };
    let rows = html! {
        @for case in cases {
            tr { @for variable in &variables { (cell(case.vars.get(*variable))) } (cell(case.expected.as_ref())) }
        }
    };
    let version = stamp.version.to_string();
    let at = |from: &str| {
        address::with(
            "/library/dataset",
            &[("name", &query.name), ("version", &version), ("from", from)],
        )
    };
    let about = html! {
        li { (counted(dataset.cases.len() as u64, "case")) }
        @if !dataset.written_by_model.is_empty() { li { "model-written, by " (name(&dataset.written_by_model)) } }
    };
    let body = html! {
        (version_heading("datasets", &query, stamp, about))
        .card {
            (table("Cases", &[&variables[..], &["Expected"]].concat(), rows))
            (pager((query.from > 0).then(|| at("")), (next < dataset.cases.len()).then(|| at(&next.to_string()))))
        }
    };
    Ok(View::new(Section::Library, name(&query.name), body).shown_to(&page_request))
}
