//! `report.html`: one file that needs no other.

use evalfarm_proto::{JobResult, Run};
use maud::{DOCTYPE, Markup, PreEscaped, html};

use crate::figures::{AGENT_COLUMNS, agent_cells, count, full_name, standing, totals};

fn jobs<'a>(first_column: &str, rows: impl Iterator<Item = (u64, &'a JobResult)>) -> Markup {
    html! {
        .scroll { table {
            tr { @for name in [first_column, "agent", "case", "cause", "expected", "actual"] { th { (name) } } }
            @for (number, job) in rows {
                tr {
                    td { (count(number)) } td { (job.agent) } td { (job.case_id) }
                    td.text.(job.outcome) { (job.cause) } td.text { (job.expected) } td.text { (job.actual) }
                }
            }
        } }
    }
}

/// `not_passed` is the first of the jobs that failed or errored.
pub fn report_html(run: &Run, not_passed: &[JobResult]) -> String {
    let title = format!("Run {}, {}", run.id, full_name(run));
    let unlisted = (run.counts().failed + run.counts().errored).saturating_sub(not_passed.len() as u64);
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
                h2 { "Agents" }
                .scroll { table {
                    tr { @for name in AGENT_COLUMNS { th { (name) } } }
                    @for agent in &run.agents { tr { @for cell in agent_cells(agent) { td { (cell) } } } }
                } }
                @if !not_passed.is_empty() {
                    h2 { "Top failures" }
                    (jobs("jobs", run.top_failures.iter().filter_map(|group| Some((group.jobs, group.example.as_ref()?)))))
                    h2 { "Jobs that did not pass" }
                    (jobs("job", not_passed.iter().map(|job| (job.job, job))))
                    @if unlisted > 0 { p.quiet { (count(unlisted)) " more are in results.json." } }
                }
            } }
        }
    };
    page.into_string()
}
