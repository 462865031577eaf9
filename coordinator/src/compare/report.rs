//! What a comparison found, and what had changed between its runs.

use std::collections::{BTreeMap, BTreeSet};

use evalfarm_core::changes;
use evalfarm_core::gate::{Apart, Gate, Moved, Movers};
use evalfarm_core::stats::{Pairs, Trials};
use evalfarm_proto::{AgentComparison, CasesApart, Change, Comparison, MovedCase, MovedCases, evidence};

use super::Match;
use crate::store::{AgentRow, StoredRun};
use crate::{Coordinator, Result};

const CASES_LISTED: usize = 50;
const CHANGES_LISTED: usize = 50;
/// Of each listed case, when looking for the tools that it used.
const REPEATS_READ: u32 = 10;

/// `fresh` gives a suspect's fresh trials, and whether they confirmed it.
fn moved(movers: &[&Movers], pairs: &Pairs, fresh: impl Fn(&Moved) -> Option<(Trials, bool)>) -> MovedCases {
    let (cutoff, clear) = pairs.clear_drops().unwrap_or((-1.0, 0));
    let mut beyond_noise = clear as i64 + movers[1..].iter().map(|lost| lost.count as i64).sum::<i64>();
    let mut cases = Vec::new();
    for case in movers.iter().rev().flat_map(|movers| movers.clearest()) {
        let (is_lost, fresh) = (case.after.only_errors_at_the_server(), fresh(case));
        let stood_out = is_lost || case.p_value <= cutoff;
        beyond_noise += fresh.map_or(0, |(_, is_confirmed)| i64::from(is_confirmed) - i64::from(stood_out));
        let evidence = match fresh {
            Some((_, false)) => evidence::NOT_CONFIRMED,
            _ if is_lost => evidence::SERVER_ERRORS,
            Some(_) => evidence::CONFIRMED,
            None if stood_out => evidence::SIGNIFICANT,
            None => evidence::MAY_BE_NOISE,
        };
        cases.push(MovedCase {
            case_id: case.after.id.clone(),
            before: Some(case.before.trials.into()),
            after: Some(case.after.trials.into()),
            fresh: fresh.map(|(trials, _)| trials.into()),
            p_value: case.p_value,
            evidence: evidence.to_owned(),
            baseline_job: case.before.first_job,
            job: case.after.first_job,
        });
    }
    cases.sort_by_key(|case| case.evidence != evidence::CONFIRMED);
    cases.truncate(CASES_LISTED);
    MovedCases { count: movers.iter().map(|movers| movers.count).sum(), beyond_noise: beyond_noise as u64, cases }
}

fn agent_report(gate: &Gate, index: usize, [before, after]: [&AgentRow; 2]) -> AgentComparison {
    let pairing = &gate.agents[index].pairing;
    let (pairs, reversed) = (&pairing.pairs, pairing.pairs.reversed());
    let apart = |cases: &Apart| Some(CasesApart { count: cases.count, examples: cases.examples.clone() });
    let fresh = |case: &Moved| {
        let mut suspects = gate.suspects.iter();
        let suspect = suspects.find(|suspect| suspect.agent == index && suspect.case.after.key == case.after.key)?;
        Some((suspect.fresh, gate.is_confirmed(suspect)))
    };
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
        worse: Some(moved(&[&pairing.worse, &pairing.lost], pairs, fresh)),
        better: Some(moved(&[&pairing.better], &reversed, |_| None)),
        added: apart(&pairing.added),
        // A run that has not reached a case has not removed it.
        removed: apart(&pairing.removed).filter(|_| after.tally.unfinished() == 0),
        checks_changed: apart(&pairing.checks_changed),
        unscored: apart(&pairing.unscored),
        cost_before_usd: before.tally.cost_per_job(),
        cost_after_usd: after.tally.cost_per_job(),
        latency_p50_before_ms: before.tally.latencies.percentile(50),
        latency_p50_after_ms: after.tally.latencies.percentile(50),
        latency_p95_before_ms: before.tally.latencies.percentile(95),
        latency_p95_after_ms: after.tally.latencies.percentile(95),
    }
}

impl Coordinator {
    pub(crate) async fn report(&self, pair: &Match<'_>, gate: &Gate) -> Result<Comparison> {
        let agents: Vec<_> =
            (0..).zip(&pair.agents).map(|(index, &agents)| agent_report(gate, index, agents)).collect();
        let is_paired = |agent: &&AgentRow| pair.agents.iter().flatten().any(|paired| std::ptr::eq(*paired, *agent));
        let unpaired = pair.before.agents.iter().chain(&pair.after.agents).filter(|agent| !is_paired(agent));
        let reason = match agents.iter().map(|agent| agent.paired_cases).max() {
            None => "The runs have no agent in common.",
            Some(0) => {
                "No case was scored in both runs by the same checks. If the checks changed, regrade the baseline."
            }
            Some(_) => "",
        };
        let changes = self.changes(pair).await?;
        let has_tools = changes.iter().any(|change| change.kind == "tool");
        let users = if has_tools { self.tools_of_worse_cases(pair, &agents).await? } else { BTreeMap::new() };
        let mut changes =
            Vec::from_iter(changes.into_iter().map(|changes::Change { kind, subject, field, before, after }| {
                let worse_cases =
                    users.get(&subject).filter(|_| kind == "tool").into_iter().flatten().cloned().collect();
                Change { kind: kind.to_owned(), subject, field, before, after, worse_cases }
            }));
        let change_count = changes.len() as u64;
        changes.sort_by_key(|change| std::cmp::Reverse(change.worse_cases.len()));
        changes.truncate(CHANGES_LISTED);
        Ok(Comparison {
            baseline_run: pair.before.row.id,
            run_id: pair.after.row.id,
            verdict: gate.verdict().name().to_owned(),
            reason: reason.to_owned(),
            unpaired_agents: unpaired.map(|agent| agent.agent.clone()).collect(),
            agents,
            changes,
            change_count,
            gate: None,
        })
    }

    async fn changes(&self, pair: &Match<'_>) -> Result<Vec<changes::Change>> {
        let (storage, before, after) = (&self.storage, &pair.before.row.folder, &pair.after.row.folder);
        let (old, new) = (storage.plan(before).await?, storage.plan(after).await?);
        let mut found = changes::of_catalogues(&storage.catalogues(before).await?, &storage.catalogues(after).await?);
        for [before, after] in &pair.agents {
            found.extend(changes::of_agents(&old.spec.agents[before.agent_index], &new.spec.agents[after.agent_index]));
        }
        found.extend(changes::of_specs(&old.spec, &new.spec));
        // Rows are not compared one by one, but the hash covers them.
        let shape = |run: &StoredRun| (run.row.cases, run.row.repeats, run.agents.len(), run.row.kind);
        let is_unexplained = pair.before.row.config_hash != pair.after.row.config_hash
            && shape(pair.before) == shape(pair.after)
            && pair.agents.len() == pair.after.agents.len()
            && found.iter().all(|change| change.kind == "tool");
        found.extend(is_unexplained.then(|| changes::Change {
            kind: "eval",
            subject: pair.after.row.name.clone(),
            field: "a dataset's rows, or a setting not listed here".to_owned(),
            before: String::new(),
            after: String::new(),
        }));
        Ok(found)
    }

    /// For each tool, the cases that called it in either run.
    async fn tools_of_worse_cases(
        &self,
        pair: &Match<'_>,
        agents: &[AgentComparison],
    ) -> Result<BTreeMap<String, BTreeSet<String>>> {
        let worse = agents.iter().flat_map(|agent| &agent.worse).flat_map(|worse| &worse.cases);
        let worse = worse.filter(|case| case.evidence != evidence::NOT_CONFIRMED);
        let (before, after): (Vec<_>, Vec<_>) = worse.map(|case| (case.baseline_job, case.job)).unzip();
        let mut users: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
        for (run, firsts) in [(&pair.before.row, before), (&pair.after.row, after)] {
            let repeats = u64::from(run.repeats.min(REPEATS_READ));
            let jobs: Vec<_> = firsts.into_iter().flat_map(|first| first..first + repeats).collect();
            for row in self.store.results_among(run.id, &jobs).await? {
                row.tool_uses()
                    .into_iter()
                    .for_each(|call| _ = users.entry(call.tool).or_default().insert(row.case_id.clone()));
            }
        }
        Ok(users)
    }
}
