//! `report.html`: one file that needs no other.

use evalfarm_proto::{JobResult, Run};
use maud::{DOCTYPE, Markup, PreEscaped, html};

use crate::figures::{count, full_name, standing, totals};
use crate::{Block, Page, summary};

/// Longer cells wrap.
const LONG_CELL: usize = 30;

fn blocks(page: Page) -> Markup {
    html! {
        @for block in page.0 {
            @match block {
                Block::Title(text) | Block::Heading(text) => h2 { (text) },
                Block::Text(text) => p { (text) },
                Block::Table { columns, rows } => .scroll { table {
                    tr { @for name in columns { th { (name) } } }
                    @for row in rows { tr { @for cell in row { td.text[cell.len() > LONG_CELL] { (cell) } } } }
                } },
            }
        }
    }
}

/// `not_passed` is the first of the jobs that failed or errored.
pub fn report_html(run: &Run, not_passed: &[JobResult]) -> String {
    // A run read from MCPLab's files has only a name.
    let title = if run.id == 0 { format!("Run {}", run.name) } else { format!("Run {}, {}", run.id, full_name(run)) };
    let unlisted = (run.counts().failed + run.counts().errored).saturating_sub(not_passed.len() as u64);
    let mut tables = summary::findings(run);
    let jobs = not_passed
        .iter()
        .cloned()
        .map(|job| [job.job.to_string(), job.agent, job.case_id, job.outcome, job.cause, job.expected, job.actual]);
    tables.table("Jobs that did not pass", ["job", "agent", "case", "outcome", "cause", "expected", "actual"], jobs);
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                title { (title) }
                style { (PreEscaped(include_str!("report.css"))) }
            }
            body { main {
                h1 { (title) ": " span.(run.verdict) { (standing(run)) } }
                p { (totals(run)) }
                p.quiet { (run.created_at) " " (run.git_branch) " " (run.git_commit) }
                p { (run.note) }
                (blocks(tables))
                @if unlisted > 0 { p.quiet { (count(unlisted)) " more are in results.json." } }
            } }
        }
    };
    page.into_string()
}
