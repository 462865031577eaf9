//! `report.html`: one file that needs no other. It holds summaries and first pages, so it stays small.

use base64::Engine;
use evalfarm_proto::client::Client;
use evalfarm_proto::{
    AgentDetail, CaseGrid, JobResult, ListCasesRequest, ListResultsRequest, Run, RunRequest,
};
use maud::{PreEscaped, html};
use sha2::{Digest, Sha256};
use tonic::Status;

use crate::figures::full_name;
use crate::html::heat_map::heat_map;
use crate::html::parts::{card, cards, more};
use crate::html::{Links, STYLE, comparison, document, run};
use crate::summary;

const CASES: u32 = 50;
/// Of the failed jobs, and of the errored ones.
const JOBS: u32 = 50;

#[derive(Default)]
pub struct Report {
    run: Run,
    details: Vec<AgentDetail>,
    grid: CaseGrid,
    not_passed: Vec<JobResult>,
}

impl Report {
    pub async fn of_run(mut client: Client, run_id: u64) -> Result<Self, Status> {
        let summary = client
            .get_run_summary(RunRequest { run_id })
            .await?
            .into_inner();
        let run = summary.run.unwrap_or_default();
        let only_not_passed =
            run.cases > CASES.into() && run.counts().failed + run.counts().errored > 0;
        let cases = ListCasesRequest {
            run_id,
            limit: CASES,
            only_not_passed,
            ..Default::default()
        };
        let (grid, mut not_passed) = (client.list_cases(cases).await?.into_inner(), Vec::new());
        for outcome in ["failed", "errored"] {
            let request = ListResultsRequest {
                run_id,
                outcome: outcome.to_owned(),
                limit: JOBS,
                ..Default::default()
            };
            not_passed.extend(client.list_results(request).await?.into_inner().results);
        }
        Ok(Self {
            run,
            details: summary.agents,
            grid,
            not_passed,
        })
    }

    /// From what a `results.json` holds.
    pub fn of_results(run: Run, mut not_passed: Vec<JobResult>) -> Self {
        not_passed.truncate(2 * JOBS as usize);
        Self {
            run,
            not_passed,
            ..Self::default()
        }
    }

    pub fn html(&self) -> String {
        let (
            Self {
                run,
                details,
                grid,
                not_passed,
            },
            links,
        ) = (self, Links::Off);
        // A run read from MCPLab's files has only a name.
        let title = if run.id == 0 {
            format!("Run {}", run.name)
        } else {
            format!("Run {}, {}", run.id, full_name(run))
        };
        let style_hash = base64::engine::general_purpose::STANDARD.encode(Sha256::digest(STYLE));
        let cases = html! { (heat_map(run.id, run.repeats, grid, links)) (more(grid.cases.len(), run.cases)) };
        let jobs = html! {
            (run::jobs(run.id, not_passed, links)) (more(not_passed.len(), run.counts().failed + run.counts().errored))
        };
        let head = html! {
            meta http-equiv="Content-Security-Policy" content={
                "default-src 'none'; style-src 'sha256-" (style_hash) "'"
            };
            style { (PreEscaped(STYLE)) }
        };
        let body = html! {
            body { main {
                header.heading { div { h1 { (title) " " (run::standing(run)) } (run::facts(run, links)) } }
                (run::notices(run))
                (run::headline(run))
                @if let Some(gate) = &run.gate { (comparison::in_full(gate, links)) }
                (run::agents(run, links))
                (run::failure_groups(run, links))
                @if !grid.cases.is_empty() { (card("Cases", "", cases)) }
                .columns { (run::flaky_cases(run, details, links)) (run::errors_by_source(run, details, links)) }
                @if !not_passed.is_empty() { (card("Jobs that did not pass", "", jobs)) }
                (cards(summary::behaviour(run, details)))
                p.quiet { "Made by evalfarm " (env!("CARGO_PKG_VERSION")) ". results.json has every job." }
            } }
        };
        document(&title, head, body)
    }
}
