//! Which run a tag or branch means, and which runs before it behaved alike.

use std::collections::HashMap;

use evalfarm_core::tally::Verdict;
use evalfarm_core::text::printable;
use evalfarm_proto::{AcceptBaselineRequest, Baseline, Baselines, ClearBaselineRequest};

use crate::store::{BaselineRow, RunKind, RunState, StoredRun};
use crate::submit::{MOST_LABEL_BYTES, label};
use crate::{Coordinator, Error, Result, now_ms, timestamp};

const RUNS_AT_ONCE: u32 = 20;
const EARLIER_RUNS: u32 = 20;

fn is_complete(run: &StoredRun) -> bool {
    run.row.state == RunState::Completed && run.agents.iter().all(|agent| agent.tally.is_complete())
}

fn has_regressed(run: &StoredRun) -> bool {
    run.row.gate_verdict() == Some(Verdict::Regression)
}

/// A run with chosen agents or other servers serves only runs that make the same choice.
fn can_stand_for(earlier: &StoredRun, run: &StoredRun) -> bool {
    let (old, new) = (&earlier.row.options, &run.row.options);
    let choices = [
        (&old.agents, &new.agents),
        (&old.server_overrides, &new.server_overrides),
        (&old.server_override_all, &new.server_override_all),
    ];
    choices.into_iter().all(|(old, new)| old.is_empty() || old == new)
}

impl Coordinator {
    /// Fixed when the run is submitted, so that a run that ends meanwhile changes nothing.
    pub(crate) async fn find_baseline(&self, run: &StoredRun) -> Result<Option<u64>> {
        let Some(gate) = &run.row.options.gate else { return Ok(None) };
        let baseline = self.run_meant_by(&gate.baseline, run).await?;
        if let Some(baseline) = baseline {
            self.check_old_deployment(baseline, gate).await?;
        }
        Ok(baseline)
    }

    async fn run_meant_by(&self, reference: &String, run: &StoredRun) -> Result<Option<u64>> {
        if let Ok(id) = reference.parse() {
            return self.complete_run(id).await.map(|_| Some(id));
        }
        let is_named =
            |row: &BaselineRow| (&row.suite, &row.name, &row.reference) == (&run.row.suite, &run.row.name, reference);
        if let Some(accepted) = self.store.baselines().await?.into_iter().find(is_named) {
            return Ok(Some(accepted.run_id));
        }
        let mut before = i64::MAX as u64;
        loop {
            let runs = self.store.lineage(&run.row, reference, before, RUNS_AT_ONCE).await?;
            let found = runs
                .iter()
                .find(|earlier| is_complete(earlier) && !has_regressed(earlier) && can_stand_for(earlier, run));
            match (found, runs.last()) {
                (None, Some(oldest)) => before = oldest.row.id,
                _ => return Ok(found.map(|found| found.row.id)),
            }
        }
    }

    async fn complete_run(&self, id: u64) -> Result<StoredRun> {
        let run =
            Some(self.store.run(id).await?).filter(|run| is_complete(run) && run.row.kind != RunKind::Confirmation);
        run.ok_or(Error::NotABaseline(id))
    }

    /// The runs before the baseline, back to the last regression or change of agents or prompts.
    pub(super) async fn earlier_runs(&self, baseline: &StoredRun, reference: &str) -> Result<Vec<StoredRun>> {
        // A regrade shares its trials with an earlier run, which would count them twice.
        if has_regressed(baseline) || baseline.row.kind == RunKind::Regrade {
            return Ok(Vec::new());
        }
        let reference = if reference.parse::<u64>().is_ok() { &baseline.row.git_branch } else { reference };
        let plan = self.storage.plan(&baseline.row.folder).await?;
        let prompts: HashMap<_, _> = plan.spec.scenarios.iter().map(|new| (&new.id, &new.prompt)).collect();
        let mut alike = Vec::new();
        for run in self.store.lineage(&baseline.row, reference, baseline.row.id, EARLIER_RUNS).await? {
            let earlier = self.storage.plan(&run.row.folder).await?;
            let (old, new) = (&earlier.spec, &plan.spec);
            let is_reworded =
                old.scenarios.iter().any(|old| prompts.get(&old.id).is_some_and(|new| **new != old.prompt));
            if has_regressed(&run) || old.agents != new.agents || old.judge != new.judge || is_reworded {
                break;
            }
            alike.extend(can_stand_for(&run, baseline).then_some(run));
        }
        Ok(alike)
    }

    pub(crate) async fn accept(&self, request: AcceptBaselineRequest, accepted_by: String) -> Result<Baselines> {
        let run = self.complete_run(request.run_id).await?.row;
        let reference = if request.reference.is_empty() { &run.git_branch } else { &request.reference };
        if reference.is_empty() || reference.parse::<u64>().is_ok() {
            return Err(Error::Request(format!("name the tag or branch that is to mean run {}, with --as", run.id)));
        }
        let reference = label("the tag or branch", reference, MOST_LABEL_BYTES)?;
        let (suite, name, run_id) = (run.suite, run.name, run.id);
        self.store
            .accept_baseline(&BaselineRow { suite, name, reference, run_id, accepted_by, accepted_at_ms: now_ms() })
            .await?;
        self.baselines().await
    }

    pub(crate) async fn clear_accepted(
        &self,
        ClearBaselineRequest { run_id, reference }: ClearBaselineRequest,
    ) -> Result<Baselines> {
        if !self.store.clear_baseline(run_id, &printable(&reference)).await? {
            return Err(Error::Request(format!(
                "run {run_id} is not such a baseline. `evalfarm baseline list` shows them"
            )));
        }
        self.baselines().await
    }

    pub(crate) async fn baselines(&self) -> Result<Baselines> {
        let rows = self.store.baselines().await?.into_iter();
        let baselines = rows.map(|BaselineRow { suite, name, reference, run_id, accepted_by, accepted_at_ms }| {
            Baseline { suite, name, reference, run_id, accepted_by, accepted_at: timestamp(accepted_at_ms) }
        });
        Ok(Baselines { baselines: baselines.collect() })
    }
}
