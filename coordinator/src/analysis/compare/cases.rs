//! Pairing two runs' cases. Totals by case serve, unless the eval file has changed in a way that only the plans and
//! traces can bridge.

use std::collections::{HashMap, HashSet};

use evalfarm_evalfile::align::{
    CaseOutline, Rows, hash_of_row, match_cases, match_renamed, renumbered,
};
use evalfarm_evalfile::spec::Scenario;
use evalfarm_model::keys::{key, scenario_of};
use evalfarm_model::result::Outcome;
use evalfarm_model::spec::Case;
use evalfarm_model::text::printable;
use evalfarm_model::trace::{Event, events_of};
use evalfarm_stats::gate::{CaseResult, Pairing, SharedChecks};

use super::AgentPair;
use crate::store::{RunKind, RunRow};
use crate::{Coordinator, Result};

const JOBS_AT_ONCE: usize = 500;

/// One case, as two runs have it.
struct CasePair {
    before: CaseResult,
    after: CaseResult,
}

/// By the cases' keys.
type Outlines = HashMap<u64, CaseOutline>;

type Matcher = fn(&[&CaseOutline], &[&CaseOutline]) -> Vec<(usize, usize)>;

/// The cases that their totals alone cannot compare.
#[derive(Default)]
struct Leftovers {
    removed: Vec<CaseResult>,
    added: Vec<CaseResult>,
    changed: Vec<CasePair>,
}

impl Leftovers {
    /// Moves the cases that only have another id to `changed`.
    fn match_with(&mut self, matcher: Matcher, old: &Outlines, new: &Outlines) {
        let unknown = CaseOutline::default();
        let before: Vec<_> = self
            .removed
            .iter()
            .map(|case| old.get(&case.key).unwrap_or(&unknown))
            .collect();
        let after: Vec<_> = self
            .added
            .iter()
            .map(|case| new.get(&case.key).unwrap_or(&unknown))
            .collect();
        let mut removed: Vec<_> = self.removed.drain(..).map(Some).collect();
        let mut added: Vec<_> = self.added.drain(..).map(Some).collect();
        for (old, new) in matcher(&before, &after) {
            let both = removed[old].take().zip(added[new].take());
            self.changed
                .extend(both.map(|(before, after)| CasePair { before, after }));
        }
        self.removed.extend(removed.into_iter().flatten());
        self.added.extend(added.into_iter().flatten());
    }
}

impl Coordinator {
    pub(super) async fn pairing(
        &self,
        before: &RunRow,
        after: &RunRow,
        agents: AgentPair<'_>,
    ) -> Result<Pairing> {
        // A run of chosen scenarios has not removed the others.
        let chosen: HashSet<_> = after.options.scenarios.iter().map(String::as_str).collect();
        let is_asked = |case: &CaseResult| {
            after.kind != RunKind::Filtered || chosen.contains(scenario_of(&case.id))
        };

        let mut pairing = Pairing::default();
        let add = |old: Option<CaseResult>, new| pairing.add(old.filter(is_asked), new);
        self.store
            .visit_case_pairs(agents.before, agents.after, add)
            .await?;
        let renumbered = self.renumbered(before, after, &pairing).await?;
        let has_other_ids =
            pairing.added.count > 0 && pairing.removed.count > 0 && before.id != after.id;
        let may_have_moved = has_other_ids || !renumbered.is_empty();
        if !may_have_moved && pairing.checks_changed.count == 0 {
            return Ok(pairing);
        }

        let mut pairing = Pairing::default();
        let mut left = Leftovers::default();
        let sort =
            |old: Option<CaseResult>, new: Option<CaseResult>| match (old.filter(is_asked), new) {
                (Some(old), Some(new)) if renumbered.contains(&old.key) => {
                    left.removed.push(old);
                    left.added.push(new);
                }
                (Some(before), Some(after)) if !after.has_same_checks(&before) => {
                    left.changed.push(CasePair { before, after })
                }
                (Some(old), None) if may_have_moved => left.removed.push(old),
                (None, Some(new)) if may_have_moved => left.added.push(new),
                (old, new) => pairing.add(old, new),
            };
        self.store
            .visit_case_pairs(agents.before, agents.after, sort)
            .await?;
        self.add_leftovers(before, after, left, &mut pairing)
            .await?;
        Ok(pairing)
    }

    /// `by_id` pairs the runs by id alone. Where nothing in it fails, the pairs make no difference.
    async fn renumbered(
        &self,
        before: &RunRow,
        after: &RunRow,
        by_id: &Pairing,
    ) -> Result<HashSet<u64>> {
        let doubtful = by_id.worse.count + by_id.never_passed.count + by_id.added_failing.count;
        if before.config_hash == after.config_hash
            || doubtful + by_id.lost.count + by_id.checks_changed.count == 0
        {
            return Ok(HashSet::new());
        }
        let (old, new) = futures::try_join!(self.rows_of(before), self.rows_of(after))?;
        Ok(renumbered(&old, &new))
    }

    async fn rows_of(&self, run: &RunRow) -> Result<Rows> {
        let mut rows = Rows::new();
        self.visit_cases(run, |key, scenario, case| {
            rows.extend(hash_of_row(scenario, case).map(|row| (key, row)))
        })
        .await?;
        Ok(rows)
    }

    async fn add_leftovers(
        &self,
        before: &RunRow,
        after: &RunRow,
        mut left: Leftovers,
        pairing: &mut Pairing,
    ) -> Result<()> {
        let old_keys = left
            .removed
            .iter()
            .chain(left.changed.iter().map(|case| &case.before))
            .map(|case| case.key);
        let new_keys = left
            .added
            .iter()
            .chain(left.changed.iter().map(|case| &case.after))
            .map(|case| case.key);
        let (old_keys, new_keys): (HashSet<_>, HashSet<_>) =
            (old_keys.collect(), new_keys.collect());
        let old = self.outlines(before, |key| old_keys.contains(&key)).await?;
        let new = self.outlines(after, |key| new_keys.contains(&key)).await?;
        left.match_with(match_cases, &old, &new);
        left.match_with(match_renamed, &old, &new);
        left.removed
            .into_iter()
            .for_each(|case| pairing.add(Some(case), None));
        left.added
            .into_iter()
            .for_each(|case| pairing.add(None, Some(case)));

        let mut on_shared_checks = Vec::new();
        for CasePair {
            mut before,
            mut after,
        } in left.changed
        {
            match (old.get(&before.key), new.get(&after.key)) {
                (Some(old), Some(new)) if !after.has_same_checks(&before) => {
                    before.counted_checks =
                        Some(Box::new(SharedChecks::of(&old.rules, &new.rules)));
                    after.counted_checks = Some(Box::new(SharedChecks::of(&new.rules, &old.rules)));
                    on_shared_checks.push(CasePair { before, after });
                }
                _ => pairing.add(Some(before), Some(after)),
            }
        }
        let on_all_checks: Vec<_> = on_shared_checks
            .iter()
            .map(|case| case.after.trials)
            .collect();
        self.count_shared_checks(
            before,
            on_shared_checks
                .iter_mut()
                .map(|case| &mut case.before)
                .collect(),
        )
        .await?;
        self.count_shared_checks(
            after,
            on_shared_checks
                .iter_mut()
                .map(|case| &mut case.after)
                .collect(),
        )
        .await?;
        for (case, whole) in on_shared_checks.into_iter().zip(on_all_checks) {
            pairing.add_on_shared_checks(case.before, case.after, whole);
        }
        Ok(())
    }

    /// Of the run's cases whose keys are wanted.
    pub(crate) async fn outlines(
        &self,
        run: &RunRow,
        is_wanted: impl Fn(u64) -> bool,
    ) -> Result<Outlines> {
        let mut outlines = Outlines::new();
        let add = |key, scenario: &Scenario, case: &Case| {
            outlines.extend(is_wanted(key).then(|| (key, CaseOutline::of(scenario, case))));
        };
        self.visit_cases(run, add).await?;
        Ok(outlines)
    }

    async fn visit_cases(
        &self,
        run: &RunRow,
        mut visit: impl FnMut(u64, &Scenario, &Case),
    ) -> Result<()> {
        let plan = self.storage.plan(&run.folder).await?;
        for position in 0..plan.cases {
            let case = self
                .storage
                .chunk(&run.folder, &plan, position)
                .await?
                .case(position)?;
            visit(
                key(&[&printable(&case.id)]),
                &plan.spec.scenarios[case.scenario],
                &case,
            );
            tokio::task::consume_budget().await;
        }
        Ok(())
    }

    /// Counts as passed each failed job that failed none of its case's `counted_checks`.
    async fn count_shared_checks(
        &self,
        run: &RunRow,
        mut cases: Vec<&mut CaseResult>,
    ) -> Result<()> {
        let may_differ = |case: &&mut CaseResult| {
            case.trials.passed < case.trials.scored
                && case
                    .counted_checks
                    .as_ref()
                    .is_some_and(|shared| !shared.are_all())
        };
        cases.retain(may_differ);
        cases.sort_by_key(|case| case.first_job);
        let repeats = u64::from(run.repeats);
        for batch in cases.chunks_mut(JOBS_AT_ONCE.div_ceil(run.repeats as usize)) {
            let jobs: Vec<_> = batch
                .iter()
                .flat_map(|case| case.first_job..case.first_job + repeats)
                .collect();
            let mut failed = self.store.results_among(run.id, &jobs).await?;
            failed.retain(|row| row.outcome == Outcome::Failed);
            let locations: Vec<_> = failed.iter().map(|row| row.trace.clone()).collect();
            for (row, trace) in failed.iter().zip(self.storage.traces(&locations).await?) {
                let trace = trace?;
                let Some(Event::Result(result)) =
                    events_of(trace.lines().next_back().unwrap_or_default())?.pop()
                else {
                    continue;
                };
                let place = batch.partition_point(|case| case.first_job <= row.job) - 1;
                let case = &mut batch[place];
                let passes = case
                    .counted_checks
                    .as_ref()
                    .is_some_and(|shared| shared.pass(&result.grade.checks));
                case.trials.passed += u32::from(passes);
            }
        }
        Ok(())
    }
}
