//! A page of a run's cases, with what each agent made of them.

use std::collections::BTreeMap;

use evalfarm_model::result::Outcome;
use evalfarm_model::text::printable;
use evalfarm_proto::{CaseCell, CaseGrid, CaseLine, ListCasesRequest};

use crate::runs::views::page_size;
use crate::store::ResultFilter;
use crate::{Coordinator, Result};

/// A page has fewer cases when each has many jobs.
const MAX_JOBS_READ: u64 = 5000;

impl Coordinator {
    pub(crate) async fn grid(&self, request: ListCasesRequest) -> Result<CaseGrid> {
        let run = self.store.run(request.run_id).await?;
        let numbering = run.numbering();
        let jobs_a_case = numbering.agents * numbering.repeats;
        let limit =
            page_size(request.limit, 50, 200).min((MAX_JOBS_READ / jobs_a_case).max(1) as u32);
        let filter = ResultFilter {
            from_job: request.from_case.saturating_mul(jobs_a_case),
            outcome: if request.only_not_passed {
                ResultFilter::NOT_PASSED
            } else {
                ""
            },
            case_id: &printable(&request.case_id),
            limit: (limit + 1) * jobs_a_case as u32,
            ..ResultFilter::default()
        };
        let mut ordinals: Vec<_> = self
            .store
            .job_numbers(run.row.id, &filter)
            .await?
            .into_iter()
            .map(|job| job / jobs_a_case)
            .collect();
        ordinals.dedup();
        let next_case = ordinals.get(limit as usize).copied();
        let jobs = ordinals
            .iter()
            .take(limit as usize)
            .flat_map(|case| case * jobs_a_case..(case + 1) * jobs_a_case);

        let mut lines = BTreeMap::new();
        for job in self.store.outcomes_among(run.row.id, jobs).await? {
            let line = lines
                .entry(job.job / jobs_a_case)
                .or_insert_with(|| CaseLine {
                    case_id: job.case_id,
                    cells: vec![CaseCell::default(); run.agents.len()],
                });
            let cell = &mut line.cells[numbering.agent(job.job)];
            if cell.failed + cell.errored == 0
                && (cell.passed == 0 || job.outcome != Outcome::Passed)
            {
                cell.job = job.job;
            }
            cell.passed += u32::from(job.outcome == Outcome::Passed);
            cell.failed += u32::from(job.outcome == Outcome::Failed);
            cell.errored += u32::from(job.outcome == Outcome::Errored);
        }
        let agents = run.agents.into_iter().map(|agent| agent.agent).collect();
        Ok(CaseGrid {
            agents,
            cases: lines.into_values().collect(),
            next_case,
        })
    }
}
