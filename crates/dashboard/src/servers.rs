//! Servers' tools: as a run found them, or as they are now.

use axum::extract::Path;
use evalfarm_model::text::excerpt;
use evalfarm_proto::{Role, RunRequest, ServerTools};
use evalfarm_report::figures::{count, counted};
use evalfarm_report::html::conversation::Room;
use evalfarm_report::html::parts::{card, empty, more, name};
use maud::{Markup, html};
use serde::Deserialize;

use super::layout::{Section, View, heading};
use super::{Failure, FormValues, PageRequest, Result, library, run};

const MAX_TOOLS: usize = 500;
const MAX_FLAWS: usize = 3;

#[derive(Deserialize)]
pub struct Form {
    server: String,
}

fn catalogues(servers: &[ServerTools]) -> Markup {
    let each = MAX_TOOLS / servers.len().max(1);
    let room = Room::for_texts(
        servers
            .iter()
            .map(|server| 2 * server.tools.len().min(each) + 2)
            .sum(),
    );
    let fitted = |text: &str| match room.fit(text) {
        (shown, true) => shown,
        (shown, false) => shown + "…",
    };
    html! { @for server in servers {
        @let about = format!(
            "{} {}, MCP {}, {}, about {} a request",
            server.name, server.version, server.protocol, counted(server.tool_count, "tool"),
                counted(server.tokens, "token")
        );
        (card(name(&server.server), about, html! {
            @if !server.instructions.is_empty() {
                details { summary { "Instructions" } pre.said { (fitted(&server.instructions)) } }
            }
            @if !server.left_out.is_empty() {
                details { summary { "Left out" } pre.said { (fitted(&server.left_out.join("\n"))) } }
            }
            ul.items { @for tool in server.tools.iter().take(each) { li {
                p { strong { code { (name(&tool.name)) } } span.quiet { " " (count(tool.tokens)) " tokens" } }
                p { (fitted(&tool.description)) }
                @for flaw in tool.flaws.iter().take(MAX_FLAWS) {
                    p { span.badge.warn { "flaw" } " " (excerpt(flaw, 120)) }
                }
                details { summary { "Input schema" } pre.data { (fitted(&tool.input_schema_json)) } }
            } } }
            (more(each, server.tool_count))
        }))
    } }
}

pub async fn of_run(page_request: PageRequest, Path(run_id): Path<u64>) -> Result {
    let servers = page_request
        .farm()
        .get_run_tools(RunRequest { run_id })
        .await?
        .into_inner()
        .servers;
    let none = empty(
        "No server's tools are stored",
        "The run uses no MCP server, or none has answered yet. The Summary tab says why.",
    );
    let body = if servers.is_empty() {
        html! { .card { (none) } }
    } else {
        catalogues(&servers)
    };
    Ok(run::framed(
        &page_request,
        &page_request.brief_run(run_id).await?,
        "Tools",
        body,
    ))
}

/// It is posted, since it may start the server's process.
pub async fn of_library(
    page_request: PageRequest,
    FormValues(Form { server }): FormValues<Form>,
) -> Result {
    page_request.demand(Role::Submit)?;
    let title = format!("Tools of {}", name(&server));
    let request = page_request
        .with_files(move |workspace| workspace.server(server, None))
        .await??;
    let listed = page_request.farm().list_tools(request).await;
    let listed = listed.map_or_else(
        |status| Failure::from(status).notice(),
        |tools| catalogues(&[tools.into_inner()]),
    );
    let body = html! { (heading(&library::crumbs("servers"), &title, "", "")) (listed) };
    Ok(View::new(Section::Library, title, body).shown_to(&page_request))
}
