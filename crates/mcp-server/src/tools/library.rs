//! `eval_library`.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use evalfarm_proto::client::Client;
use evalfarm_proto::without_blanks;
use evalfarm_workspace::{Change, Edit, Workspace};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::Input;
use super::artifacts::Window;
use crate::call::Call;
use crate::reply::{Page, Paging, Reply};
use crate::{Error, Result};

const WRITTEN: &str = "If the user wants it run, call eval_launch.";

/// Read and change the workspace's test cases, eval files and Markdown reports. Name a file by test_case or by path.
/// Writing needs confirm: true. Without it you get a preview to show the user.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Arguments {
    /// Its agents, servers, test cases and eval files.
    List(Query),
    /// Comments, and settings that could hold a secret, are shown as [hidden].
    Read {
        /// A test case's id.
        test_case: Option<String>,
        /// From the workspace's root.
        path: Option<String>,
        /// From 1.
        line_start: Option<usize>,
        line_end: Option<usize>,
    },
    /// Checks the content, and shows the file that `create` would write.
    Draft {
        /// A report's Markdown, or YAML. A test case has id, mcp_servers: [{ref: ID}], prompt and eval.
        /// An eval file has agents and scenarios, each a test case or {ref: ID}.
        content: String,
        /// For a new eval file or report, such as `search/ranking`. It has no extension.
        name: Option<String>,
    },
    /// Writes a new test case or eval file.
    Create {
        content: String,
        name: Option<String>,
        /// Set it only when the user has agreed to this change.
        #[serde(default)]
        confirm: bool,
    },
    /// Keeps comments, hidden values and all else that the edits do not name.
    Update {
        test_case: Option<String>,
        path: Option<String>,
        edits: Vec<Edit>,
        /// From `read`. With it, `update` refuses a file that has changed since.
        checksum: Option<String>,
        #[serde(default)]
        confirm: bool,
    },
    SaveReport {
        name: String,
        content: String,
        #[serde(default)]
        confirm: bool,
    },
    SearchReports(Query),
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Query {
    /// Words that a listed entry or a report must hold.
    #[serde(default)]
    query: String,
    limit: Option<u32>,
    offset: Option<u32>,
}

impl Query {
    fn page(&self, items: Vec<impl serde::Serialize>) -> Page {
        Paging::new(self.limit, self.offset)
            .of_all(items.iter().map(|item| without_blanks(json!(item))))
    }
}

fn file(
    workspace: &Arc<Workspace>,
    test_case: Option<String>,
    path: Option<String>,
) -> Result<PathBuf> {
    match (test_case, path) {
        (Some(id), None) => Ok(workspace.test_case(&id)?),
        (None, Some(path)) => Ok(workspace.file(&path)?),
        _ => Err(Error::Input(
            "give exactly one of `test_case` and `path`".to_owned(),
        )),
    }
}

fn read(
    workspace: &Arc<Workspace>,
    file: &Path,
    line_start: Option<usize>,
    line_end: Option<usize>,
) -> Result<Reply> {
    let text = if workspace.is_report(file) {
        workspace.text(file)?
    } else if line_start.or(line_end).is_some() {
        workspace.show(file)?.yaml
    } else {
        return Ok(Reply::new(
            json!(workspace.show(file)?),
            "Change it with action update and `edits`.",
        ));
    };
    let mut window = Window::new(line_start.unwrap_or(1), line_end)?;
    // It fails only where the window ends.
    window.write_all(text.as_bytes()).ok();
    Ok(window.reply())
}

fn write(workspace: &Workspace, change: Change, confirm: bool, next_step: &str) -> Result<Reply> {
    if !confirm {
        return Err(Error::Unconfirmed {
            preview: change.preview(),
        });
    }
    Ok(Reply::new(workspace.write(change)?, next_step))
}

impl Arguments {
    fn work_on(self, workspace: Arc<Workspace>, client: Client) -> Result<Reply> {
        match self {
            Self::List(query) => Ok(Reply::new(json!({}), "Open one with action read.")
                .paged("entries", query.page(workspace.entries(&query.query)?))),
            Self::Read {
                test_case,
                path,
                line_start,
                line_end,
            } => read(
                &workspace,
                &file(&workspace, test_case, path)?,
                line_start,
                line_end,
            ),
            Self::Draft { content, name } => {
                let change = workspace.creation(&content, name.as_deref(), client)?;
                Ok(Reply::new(
                    change.preview(),
                    "It is valid. If the user agrees, call create with confirm: true.",
                ))
            }
            Self::Create {
                content,
                name,
                confirm,
            } => write(
                &workspace,
                workspace.creation(&content, name.as_deref(), client)?,
                confirm,
                WRITTEN,
            ),
            Self::Update {
                test_case,
                path,
                edits,
                checksum,
                confirm,
            } => {
                let file = file(&workspace, test_case, path)?;
                write(
                    &workspace,
                    workspace.update(&file, &edits, checksum.as_deref(), client)?,
                    confirm,
                    WRITTEN,
                )
            }
            Self::SaveReport {
                name,
                content,
                confirm,
            } => write(
                &workspace,
                workspace.report(&name, &content)?,
                confirm,
                "search_reports will find it.",
            ),
            Self::SearchReports(query) => Ok(Reply::new(
                json!({}),
                "Open one with action read and its path.",
            )
            .paged("reports", query.page(workspace.reports(&query.query)?))),
        }
    }
}

impl Input for Arguments {
    const TOOL: &str = "eval_library";

    async fn answer(self, call: &Call) -> Result<Reply> {
        call.with_files(|workspace, client| self.work_on(workspace, client))
            .await
    }
}
