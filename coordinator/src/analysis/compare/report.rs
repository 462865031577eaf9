//! What a comparison found, and what had changed between its runs.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use evalfarm_evalfile::changes;
use evalfarm_proto::{
    AgentComparison, CasesApart, Change, Comparison, MovedCase, MovedCases, evidence,
};
use evalfarm_stats::gate::{Apart, Gate, Moved, Movers, SuspectState};
use evalfarm_stats::tally::Verdict;
use evalfarm_stats::{Pairs, Trials};

use super::reasons::reasons;
use super::{AgentPair, Match};
use crate::store::{RunKind, StoredRun};
use crate::{Coordinator, Result};

const CASES_LISTED: usize = 50;
const CHANGES_LISTED: usize = 50;
/// Of each listed case, when looking for the tools that it used.
const REPEATS_READ: u32 = 10;

/// What a suspect's fresh trials came to.
#[derive(Clone, Copy)]
struct Tried {
    trials: Trials,
    state: SuspectState,
}

fn moved(movers: &[&Movers], pairs: &Pairs, tried: impl Fn(&Moved) -> Option<Tried>) -> MovedCases {
    let (cutoff, clear) = pairs.clear_drops().unwrap_or((-1.0, 0));
    let mut beyond_noise = clear as i64
        + movers[1..]
            .iter()
            .map(|lost| lost.count as i64)
            .sum::<i64>();
    let mut cases = Vec::new();
    for case in movers.iter().rev().flat_map(|movers| movers.clearest()) {
        let (is_lost, tried) = (case.after.only_errors_at_the_server(), tried(case));
        let stood_out = is_lost || case.p_value <= cutoff;
        let evidence = match tried.map(|tried| tried.state) {
            Some(SuspectState::Cleared) => evidence::NOT_CONFIRMED,
            _ if is_lost => evidence::SERVER_ERRORS,
            Some(SuspectState::Confirmed) => evidence::CONFIRMED,
            Some(SuspectState::Stuck) => evidence::STUCK,
            _ if stood_out => evidence::SIGNIFICANT,
            Some(SuspectState::Open | SuspectState::Errored) => evidence::UNSETTLED,
            None => evidence::MAY_BE_NOISE,
        };
        let stands_out = matches!(
            evidence,
            evidence::CONFIRMED | evidence::SERVER_ERRORS | evidence::SIGNIFICANT
        );
        beyond_noise += i64::from(stands_out) - i64::from(stood_out);
        cases.push(MovedCase {
            case_id: case.after.id.clone(),
            before: Some(case.before.trials.into()),
            after: Some(case.after.trials.into()),
            fresh: tried.map(|tried| tried.trials.into()),
            p_value: case.p_value,
            evidence: evidence.to_owned(),
            baseline_job: case.before.first_job,
            job: case.after.first_job,
        });
    }
    let is = |case: &MovedCase, evidence: &str| case.evidence == evidence;
    cases.sort_by_key(|case| {
        (
            !is(case, evidence::CONFIRMED),
            !is(case, evidence::STUCK),
            is(case, evidence::NOT_CONFIRMED),
        )
    });
    cases.truncate(CASES_LISTED);
    MovedCases {
        count: movers.iter().map(|movers| movers.count).sum(),
        beyond_noise: beyond_noise as u64,
        cases,
    }
}

fn agent_report(
    gate: &Gate,
    index: usize,
    AgentPair { before, after }: AgentPair,
) -> AgentComparison {
    let pairing = &gate.agents[index].pairing;
    let (pairs, reversed) = (&pairing.pairs, pairing.pairs.reversed());
    let apart = |cases: &Apart| {
        Some(CasesApart {
            count: cases.count,
            examples: cases.examples.clone(),
        })
    };
    let suspects = gate.suspects.iter().zip(gate.suspect_states());
    let tried: HashMap<_, _> = suspects
        .filter(|(suspect, _)| suspect.agent == index && suspect.fresh.jobs() > 0)
        .map(|(suspect, state)| {
            (
                suspect.case.after.key,
                Tried {
                    trials: suspect.fresh.trials,
                    state,
                },
            )
        })
        .collect();
    let alpha = gate.rules.overall_alpha() / gate.agents.len() as f64;
    AgentComparison {
        baseline_agent: before.agent.clone(),
        agent: after.agent.clone(),
        verdict: gate.verdict_of(index).name().to_owned(),
        paired_cases: pairs.cases(),
        rate_before: pairs.rate_before().map(Into::into),
        rate_after: reversed.rate_before().map(Into::into),
        difference: pairs.effect().map(Into::into),
        p_value: gate.p_values[index],
        smallest_detectable_drop: pairs.smallest_detectable_drop(alpha),
        worse: Some(moved(&[&pairing.worse, &pairing.lost], pairs, |case| {
            tried.get(&case.after.key).copied()
        })),
        better: Some(moved(&[&pairing.better], &reversed, |_| None)),
        added: apart(&pairing.added),
        // A run that has not reached a case has not removed it.
        removed: apart(&pairing.removed).filter(|_| after.tally.unfinished() == 0),
        checks_changed: apart(&pairing.checks_changed),
        unscored: apart(&pairing.unscored),
        added_failing: apart(&pairing.added_failing),
        partly_compared: apart(&pairing.partly_compared),
        failing_new_checks: apart(&pairing.failing_new_checks),
        cost_before_usd: before.tally.cost_per_job(),
        cost_after_usd: after.tally.cost_per_job(),
        latency_p50_before_ms: before.tally.latencies.percentile(50),
        latency_p50_after_ms: after.tally.latencies.percentile(50),
        latency_p95_before_ms: before.tally.latencies.percentile(95),
        latency_p95_after_ms: after.tally.latencies.percentile(95),
    }
}

impl Coordinator {
    pub(crate) async fn report(
        &self,
        pair: &Match<'_>,
        gate: &Gate,
        is_gated: bool,
    ) -> Result<Comparison> {
        let agents: Vec<_> = (0..)
            .zip(&pair.agents)
            .map(|(index, &agents)| agent_report(gate, index, agents))
            .collect();
        let least = if pair.is_ambiguous() {
            Verdict::Inconclusive
        } else {
            Verdict::NoRegression
        };
        let changes = self.changes(pair).await?;
        let has_tools = changes.iter().any(|change| change.kind == "tool");
        let users = if has_tools {
            self.tools_of_worse_cases(pair, &agents).await?
        } else {
            BTreeMap::new()
        };
        let mut changes = Vec::from_iter(changes.into_iter().map(
            |changes::Change {
                 kind,
                 subject,
                 field,
                 before,
                 after,
                 ..
             }| {
                let worse_cases = users
                    .get(&subject)
                    .filter(|_| kind == "tool")
                    .into_iter()
                    .flatten()
                    .cloned()
                    .collect();
                Change {
                    kind: kind.to_owned(),
                    subject,
                    field,
                    before,
                    after,
                    worse_cases,
                }
            },
        ));
        let change_count = changes.len() as u64;
        changes.sort_by_key(|change| std::cmp::Reverse(change.worse_cases.len()));
        changes.truncate(CHANGES_LISTED);
        Ok(Comparison {
            baseline_run: pair.before.row.id,
            run_id: pair.after.row.id,
            verdict: gate.verdict().max(least).name().to_owned(),
            reason: reasons(pair, gate, is_gated),
            unpaired_agents: pair
                .dropped
                .iter()
                .chain(&pair.added)
                .map(|agent| agent.agent.clone())
                .collect(),
            agents,
            changes,
            change_count,
            gate: None,
        })
    }

    async fn changes(&self, pair: &Match<'_>) -> Result<Vec<changes::Change>> {
        let (storage, before, after) = (
            &self.storage,
            &pair.before.row.folder,
            &pair.after.row.folder,
        );
        let (old, new) = (storage.plan(before).await?, storage.plan(after).await?);
        let mut found = changes::of_catalogues(
            &storage.catalogues(before).await?,
            &storage.catalogues(after).await?,
        );
        for AgentPair { before, after } in &pair.agents {
            found.extend(changes::of_agents(
                &old.spec.agents[before.agent_index],
                &new.spec.agents[after.agent_index],
            ));
            // Where another model was asked for, it is no news that another answered.
            if before.model == after.model {
                found.extend(changes::of_answering_models(
                    &after.agent,
                    &before.tally.answered_by,
                    &after.tally.answered_by,
                ));
            }
        }
        // A run of chosen scenarios has not removed the others.
        let chosen = &pair.after.row.options.scenarios;
        let is_asked = |change: &changes::Change| {
            pair.after.row.kind != RunKind::Filtered
                || change.kind != "scenario"
                || chosen.contains(&change.subject)
        };
        found.extend(
            changes::of_specs(&old.spec, &new.spec)
                .into_iter()
                .filter(is_asked),
        );
        // Rows are not compared one by one, but the hash covers them.
        let shape = |run: &StoredRun| {
            (
                run.row.cases,
                run.row.repeats,
                run.agents.len(),
                run.row.kind,
            )
        };
        let is_unexplained = pair.before.row.config_hash != pair.after.row.config_hash
            && shape(pair.before) == shape(pair.after)
            && pair.agents.len() == pair.after.agents.len()
            && found.iter().all(|change| !change.is_in_eval_file);
        found.extend(is_unexplained.then(|| changes::Change {
            kind: "eval",
            subject: pair.after.row.name.clone(),
            field: "a dataset's rows, or a setting not listed here".to_owned(),
            before: String::new(),
            after: String::new(),
            is_in_eval_file: true,
        }));
        Ok(found)
    }

    /// For each tool, the cases that called it in either run.
    async fn tools_of_worse_cases(
        &self,
        pair: &Match<'_>,
        agents: &[AgentComparison],
    ) -> Result<BTreeMap<String, BTreeSet<String>>> {
        let worse = agents
            .iter()
            .flat_map(|agent| &agent.worse)
            .flat_map(|worse| &worse.cases);
        let worse = worse.filter(|case| case.evidence != evidence::NOT_CONFIRMED);
        let (before, after): (Vec<_>, Vec<_>) =
            worse.map(|case| (case.baseline_job, case.job)).unzip();
        let mut users: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
        for (run, firsts) in [(&pair.before.row, before), (&pair.after.row, after)] {
            let repeats = u64::from(run.repeats.min(REPEATS_READ));
            let jobs: Vec<_> = firsts
                .into_iter()
                .flat_map(|first| first..first + repeats)
                .collect();
            for row in self.store.results_among(run.id, &jobs).await? {
                row.tool_uses().into_iter().for_each(|call| {
                    _ = users
                        .entry(call.tool)
                        .or_default()
                        .insert(row.case_id.clone())
                });
            }
        }
        Ok(users)
    }
}
