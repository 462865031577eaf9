//! `eval_library`.

use std::io::Write;

use evalfarm_proto::without_blanks;
use evalfarm_workspace::{Change, Edit};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::Input;
use super::artifacts::Window;
use crate::call::Call;
use crate::error::needed;
use crate::reply::{Paging, Reply};
use crate::{Error, Result};

/// Read and change the workspace's test cases, eval files and Markdown reports.
/// list: its agents, servers, test cases and eval files. read: test_case or path.
/// draft: check `content` and show the file that `create` would write.
/// create: a new file from `content`. update: `edits` to test_case or path, which keep comments and all else.
/// save_report: name, content. search_reports: query.
/// Writing needs confirm: true. Without it you get a preview to show the user.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Arguments {
    action: Action,
    /// A test case's id.
    test_case: Option<String>,
    /// From the workspace's root.
    path: Option<String>,
    /// A report's Markdown, or YAML. A test case has id, mcp_servers: [{ref: ID}], prompt and eval.
    /// An eval file has agents and scenarios, each a test case or {ref: ID}.
    content: Option<String>,
    /// For a new eval file or report, such as `search/ranking`. It has no extension.
    name: Option<String>,
    edits: Option<Vec<Edit>>,
    /// From `read`. With it, `update` refuses a file that has changed since.
    checksum: Option<String>,
    /// Set it only when the user has agreed to this change.
    #[serde(default)]
    confirm: bool,
    /// Words that a listed entry or a report must hold.
    #[serde(default)]
    query: String,
    /// For reading a report. From 1.
    line_start: Option<usize>,
    line_end: Option<usize>,
    limit: Option<u32>,
    offset: Option<u32>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Action {
    List,
    Read,
    Draft,
    Create,
    Update,
    SaveReport,
    SearchReports,
}

fn as_json(items: Vec<impl serde::Serialize>) -> Vec<serde_json::Value> {
    items.iter().map(|item| without_blanks(json!(item))).collect()
}

impl Input for Arguments {
    const TOOL: &str = "eval_library";

    async fn answer(self, call: &Call) -> Result<Reply> {
        call.with_files(move |workspace, client| {
            let paging = Paging::new(self.limit, self.offset);
            let file = || match (&self.test_case, &self.path) {
                (Some(id), None) => Ok(workspace.test_case(id)?),
                (None, Some(path)) => Ok(workspace.file(path)?),
                _ => Err(Error::Input("give exactly one of `test_case` and `path`".to_owned())),
            };
            let write = |change: Change, next: &str| {
                if !self.confirm {
                    return Err(Error::Unconfirmed { preview: change.preview() });
                }
                Ok(Reply::new(workspace.write(change)?, next))
            };
            let content = needed(self.content.as_deref(), "content");
            let written = "If the user wants it run, call eval_launch.";
            match self.action {
                Action::List => Ok(Reply::new(json!({}), "Open one with action read.")
                    .paged("entries", paging.of_all(as_json(workspace.entries(&self.query)?)))),
                Action::Read => match (file()?, Window::new(self.line_start.unwrap_or(1), self.line_end)?) {
                    (file, mut window) if workspace.is_report(&file) => {
                        // It fails only where the window ends.
                        window.write_all(workspace.text(&file)?.as_bytes()).ok();
                        Ok(window.reply())
                    }
                    (file, _) => {
                        Ok(Reply::new(json!(workspace.show(&file)?), "Change it with action update and `edits`."))
                    }
                },
                Action::Draft => {
                    let change = workspace.creation(content?, self.name.as_deref(), client)?;
                    Ok(Reply::new(change.preview(), "It is valid. If the user agrees, call create with confirm: true."))
                }
                Action::Create => write(workspace.creation(content?, self.name.as_deref(), client)?, written),
                Action::Update => {
                    let edits = needed(self.edits.as_deref(), "edits")?;
                    write(workspace.update(&file()?, edits, self.checksum.as_deref(), client)?, written)
                }
                Action::SaveReport => {
                    let change = workspace.report(needed(self.name.as_deref(), "name")?, content?)?;
                    write(change, "search_reports will find it.")
                }
                Action::SearchReports => Ok(Reply::new(json!({}), "Open one with action read and its path.")
                    .paged("reports", paging.of_all(as_json(workspace.reports(&self.query)?)))),
            }
        })
        .await
    }
}
