//! Which run a tag or branch means, and which runs before it behaved alike.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use evalfarm_evalfile::load::nearest;
use evalfarm_model::spec::Agent;
use evalfarm_model::text::printable;
use evalfarm_proto::{
    AcceptBaselineRequest, Baseline, Baselines, ClearBaselineRequest, agent_pairs,
};
use evalfarm_stats::tally::Verdict;

use crate::analysis::compare::verify_pairs;
use crate::runs::submit::{MAX_LABEL_BYTES, label};
use crate::store::{BaselineRow, RunKind, RunRow, StoredRun};
use crate::{Coordinator, Error, Result, now_ms, timestamp};

const RUNS_AT_ONCE: u32 = 20;
const EARLIER_RUNS: u32 = 20;
/// How many baselines back the run lies that shows a slide.
const SLIDE_RUNS: usize = 30;
const MAX_REFERENCES_NAMED: usize = 10;

fn has_regressed(run: &StoredRun) -> bool {
    run.row.gate_verdict() == Some(Verdict::Regression)
}

/// A run with chosen agents or other servers serves only runs that make the same choice.
pub fn made_same_choices(earlier: &StoredRun, run: &StoredRun) -> bool {
    let (old, new) = (&earlier.row.options, &run.row.options);
    let choices = [
        (&old.agents, &new.agents),
        (&old.server_overrides, &new.server_overrides),
        (&old.server_override_all, &new.server_override_all),
    ];
    choices
        .into_iter()
        .all(|(old, new)| old.is_empty() || old == new)
}

/// A pull request chooses its own branch's name and its own tags, so neither may make its run a baseline.
fn can_stand_for(earlier: &StoredRun, run: &StoredRun) -> bool {
    !earlier.row.options.pull_request && made_same_choices(earlier, run)
}

/// Prices change no answer.
fn without_prices<'a>(agents: impl IntoIterator<Item = &'a Agent>) -> Vec<Agent> {
    agents
        .into_iter()
        .map(|agent| Agent {
            price: None,
            ..agent.clone()
        })
        .collect()
}

/// Outside `evals/`, two folders' `eval.yaml` have the same suite and name. So has one file in two checkouts.
fn namesake_notice(baseline: &RunRow, run: &RunRow) -> Option<String> {
    let folder = |row: &RunRow| {
        Path::new(&row.config_path)
            .parent()
            .and_then(Path::file_name)
            .map(ToOwned::to_owned)
    };
    let RunRow {
        id,
        config_path,
        name,
        ..
    } = baseline;
    (folder(baseline) != folder(run) && *name == run.name).then(|| {
        format!(
            "The baseline, run {id}, was made from {config_path}. If that is another eval, give each its own `name`."
        )
    })
}

pub(super) fn none_yet(reference: &str) -> String {
    format!(
        "No complete run of this eval has the tag or branch `{reference}` yet, apart from any that regressed, came from \
         a pull request, or chose other agents or servers."
    )
}

impl Coordinator {
    /// Fixed when the run is submitted, so that a run that ends meanwhile changes nothing. Gives a notice if it is in doubt.
    pub(crate) async fn choose_baseline(&self, run: &mut StoredRun) -> Result<Option<String>> {
        let Some(gate) = run.row.options.gate.clone() else {
            return Ok(None);
        };
        run.row.baseline_id = self.run_meant_by(&gate.baseline, run).await?;
        let Some(id) = run.row.baseline_id else {
            return self.explain_missing(&gate.baseline, run).await.map(Some);
        };
        let baseline = self.store.run(id).await?;
        verify_pairs(
            &baseline,
            run,
            &agent_pairs(&gate.agent_pairs)?,
            gate.batch > 1,
        )?;
        self.check_old_deployment(id, &gate).await?;
        Ok(namesake_notice(&baseline.row, &run.row))
    }

    /// Refuses a name that looks like a slip for a known one.
    async fn explain_missing(&self, reference: &str, run: &StoredRun) -> Result<String> {
        let own = || {
            run.tags
                .iter()
                .chain([&run.row.git_branch])
                .filter(|name| !name.is_empty())
        };
        if own().any(|name| name == reference) || self.store.is_reference(reference).await? {
            return Ok(format!(
                "{} So this run passes only if every job does.",
                none_yet(reference)
            ));
        }
        let labels = self.store.labels().await?;
        let accepted = self.store.baselines().await?;
        let accepted = accepted.iter().map(|baseline| &baseline.reference);
        let mut known: Vec<_> = labels
            .branches
            .iter()
            .chain(&labels.tags)
            .chain(accepted)
            .chain(own())
            .collect();
        known.sort_unstable();
        known.dedup();
        // `v1.1` is no slip for `v1.0`.
        let letters = |name: &str| name.replace(|c: char| c.is_ascii_digit(), "");
        let others = known
            .iter()
            .map(|name| name.as_str())
            .filter(|name| letters(name) != letters(reference));
        if let Some(near) = nearest(reference, others) {
            return Err(Error::Request(format!(
                "no run has the tag or branch `{reference}`. Did you mean `{near}`?"
            )));
        }
        let named: Vec<_> = known
            .iter()
            .take(MAX_REFERENCES_NAMED)
            .map(|name| name.as_str())
            .collect();
        let choices = if named.is_empty() {
            String::new()
        } else {
            format!(" Known ones: {}.", named.join(", "))
        };
        Ok(format!(
            "No run has the tag or branch `{reference}`, so the gate will be inconclusive.{choices}"
        ))
    }

    pub(crate) async fn accepted_runs(&self) -> Result<HashSet<u64>> {
        Ok(self
            .store
            .baselines()
            .await?
            .into_iter()
            .map(|baseline| baseline.run_id)
            .collect())
    }

    /// The baseline's own baseline, and so on back. It goes no further than a run that someone chose.
    pub(super) async fn older_run(
        &self,
        baseline: &StoredRun,
        reference: &str,
    ) -> Result<Option<StoredRun>> {
        if reference.parse::<u64>().is_ok() {
            return Ok(None);
        }
        let accepted = self.accepted_runs().await?;
        let mut oldest = baseline.row.clone();
        for _ in 0..SLIDE_RUNS {
            let was_gated_alike = oldest
                .options
                .gate
                .as_ref()
                .is_some_and(|gate| gate.baseline == reference);
            let was_chosen =
                accepted.contains(&oldest.id) || oldest.gate_verdict() == Some(Verdict::Regression);
            let Some(id) = oldest
                .baseline_id
                .filter(|_| was_gated_alike && !was_chosen)
            else {
                break;
            };
            match self.store.run_row(id).await {
                Err(Error::NoRun(_)) => break,
                row => oldest = row?,
            }
        }
        if oldest.id == baseline.row.id {
            Ok(None)
        } else {
            self.store.run(oldest.id).await.map(Some)
        }
    }

    async fn run_meant_by(&self, reference: &String, run: &StoredRun) -> Result<Option<u64>> {
        if let Ok(id) = reference.parse() {
            return self.complete_run(id).await.map(|_| Some(id));
        }
        let is_named = |row: &BaselineRow| {
            (&row.suite, &row.name, &row.reference) == (&run.row.suite, &run.row.name, reference)
        };
        let accepted = self.store.baselines().await?.into_iter().find(is_named);
        let mut before = i64::MAX as u64;
        loop {
            let runs = self
                .store
                .lineage(&run.row, reference, before, RUNS_AT_ONCE)
                .await?;
            before = runs.last().map_or(0, |oldest| oldest.row.id);
            for mut earlier in runs
                .into_iter()
                .filter(|earlier| can_stand_for(earlier, run))
            {
                if let Some(accepted) = &accepted {
                    if earlier.row.created_at_ms < accepted.accepted_at_ms {
                        return Ok(Some(accepted.run_id));
                    }
                    // An accepted run gives way only to one that was held against it, or against a successor.
                    if earlier
                        .row
                        .options
                        .gate
                        .as_ref()
                        .is_none_or(|gate| gate.baseline != *reference)
                    {
                        continue;
                    }
                }
                if self.is_good(&mut earlier).await? {
                    return Ok(Some(earlier.row.id));
                }
            }
            if before == 0 {
                return Ok(accepted.map(|accepted| accepted.run_id));
            }
        }
    }

    async fn complete_run(&self, id: u64) -> Result<StoredRun> {
        let run = Some(self.store.run(id).await?)
            .filter(|run| run.is_complete() && run.row.kind != RunKind::Confirmation);
        run.ok_or(Error::NotABaseline(id))
    }

    /// The runs before the baseline, back to the last regression or change of agents or prompts.
    pub(super) async fn earlier_runs(
        &self,
        baseline: &StoredRun,
        reference: &str,
    ) -> Result<Vec<StoredRun>> {
        // A regrade shares its trials with an earlier run, which would count them twice.
        if has_regressed(baseline) || baseline.row.kind == RunKind::Regrade {
            return Ok(Vec::new());
        }
        let reference = if reference.parse::<u64>().is_ok() {
            &baseline.row.git_branch
        } else {
            reference
        };
        let plan = self.storage.plan(&baseline.row.folder).await?;
        let prompts: HashMap<_, _> = plan
            .spec
            .scenarios
            .iter()
            .map(|new| (&new.id, &new.prompt))
            .collect();
        let mut alike = Vec::new();
        for run in self
            .store
            .lineage(&baseline.row, reference, baseline.row.id, EARLIER_RUNS)
            .await?
        {
            let earlier = self.storage.plan(&run.row.folder).await?;
            let (old, new) = (&earlier.spec, &plan.spec);
            let is_reworded = old
                .scenarios
                .iter()
                .any(|old| prompts.get(&old.id).is_some_and(|new| **new != old.prompt));
            let has_other_agents = without_prices(&old.agents) != without_prices(&new.agents)
                || without_prices(&old.judge) != without_prices(&new.judge);
            if !run.row.options.pull_request
                && (has_regressed(&run) || has_other_agents || is_reworded)
            {
                break;
            }
            alike.extend(can_stand_for(&run, baseline).then_some(run));
        }
        Ok(alike)
    }

    pub(crate) async fn accept(
        &self,
        request: AcceptBaselineRequest,
        accepted_by: String,
    ) -> Result<Baselines> {
        let run = self.complete_run(request.run_id).await?.row;
        if run.kind == RunKind::Filtered {
            let problem =
                "has only some of the scenarios, so a gate would take the others for new ones";
            return Err(Error::Request(format!(
                "run {} {problem}. Accept a run that was made without -s",
                run.id
            )));
        }
        let reference = if request.reference.is_empty() {
            &run.git_branch
        } else {
            &request.reference
        };
        if reference.is_empty() || reference.parse::<u64>().is_ok() {
            return Err(Error::Request(format!(
                "name the tag or branch that is to mean run {}, with --as",
                run.id
            )));
        }
        let reference = label("the tag or branch", reference, MAX_LABEL_BYTES)?;
        let (suite, name, run_id) = (run.suite, run.name, run.id);
        self.store
            .accept_baseline(&BaselineRow {
                suite,
                name,
                reference,
                run_id,
                accepted_by,
                accepted_at_ms: now_ms(),
            })
            .await?;
        self.baselines().await
    }

    pub(crate) async fn clear_accepted(
        &self,
        ClearBaselineRequest { run_id, reference }: ClearBaselineRequest,
    ) -> Result<Baselines> {
        if !self
            .store
            .clear_baseline(run_id, &printable(&reference))
            .await?
        {
            return Err(Error::Request(format!(
                "run {run_id} is not such a baseline. `evalfarm baseline list` shows them"
            )));
        }
        self.baselines().await
    }

    pub(crate) async fn baselines(&self) -> Result<Baselines> {
        let rows = self.store.baselines().await?.into_iter();
        let baselines = rows.map(
            |BaselineRow {
                 suite,
                 name,
                 reference,
                 run_id,
                 accepted_by,
                 accepted_at_ms,
             }| {
                Baseline {
                    suite,
                    name,
                    reference,
                    run_id,
                    accepted_by,
                    accepted_at: timestamp(accepted_at_ms),
                }
            },
        );
        Ok(Baselines {
            baselines: baselines.collect(),
        })
    }
}
