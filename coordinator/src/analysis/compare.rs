//! Comparing runs, or the agents of one.

mod agents;
mod cases;
mod history;
mod leaderboard;
mod reasons;
mod report;

use evalfarm_proto::{CompareRequest, CompareResponse, Comparison, IMPROVEMENT, agent_pairs};
use evalfarm_stats::gate::{Evidence, Gate, Rules};
use evalfarm_stats::holm;
use evalfarm_stats::tally::Verdict;

pub use self::agents::{AgentPair, Match, verify_pairs};
use crate::store::{AgentRow, RunKind, StoredRun};
use crate::{Coordinator, Error, Result};

const MAX_RUNS: usize = 50;

/// The overview asks for the same few at every refresh.
pub type Comparisons = moka::future::Cache<String, CompareResponse>;

pub fn recent_comparisons() -> Comparisons {
    let weight = |key: &String, found: &CompareResponse| {
        (key.len() + prost::Message::encoded_len(found)) as u32
    };
    Comparisons::builder()
        .weigher(weight)
        .max_capacity(4 << 20)
        .build()
}

/// It changes with anything that a comparison of these runs reads.
fn state_of(runs: &[StoredRun]) -> String {
    let of_agent = |AgentRow {
                        agent_index, tally, ..
                    }: &AgentRow| {
        format!(
            "{agent_index} {} {} {} {};",
            tally.passed,
            tally.failed,
            tally.errored,
            tally.spend.tokens()
        )
    };
    let of_run = |StoredRun { row, agents, .. }: &StoredRun| {
        format!(
            "{} {} {}:{}",
            row.id,
            row.round,
            row.preflight.is_some(),
            String::from_iter(agents.iter().map(of_agent))
        )
    };
    runs.iter().map(of_run).collect()
}

/// Only the agents named, in that order.
fn choose_agents(runs: &mut [StoredRun], names: &[String]) -> Result<()> {
    let known: std::collections::BTreeSet<_> = runs
        .iter()
        .flat_map(|run| &run.agents)
        .map(|agent| &*agent.agent)
        .collect();
    if let Some(name) = names.iter().find(|name| !known.contains(name.as_str())) {
        return Err(Error::not_one_of("an agent of these runs", name, known));
    }
    for run in runs.iter_mut().filter(|_| !names.is_empty()) {
        run.agents.retain(|agent| names.contains(&agent.agent));
        run.agents
            .sort_by_key(|agent| names.iter().position(|name| *name == agent.agent));
    }
    Ok(())
}

impl Coordinator {
    pub(crate) async fn evidence(&self, pair: &Match<'_>) -> Result<Vec<Evidence>> {
        let mut evidence = Vec::new();
        for &agents in &pair.agents {
            evidence.push(Evidence {
                pairing: self
                    .pairing(&pair.before.row, &pair.after.row, agents)
                    .await?,
                is_complete: agents.before.tally.is_complete() && agents.after.tally.is_complete(),
                ..Evidence::default()
            });
        }
        Ok(evidence)
    }

    pub(crate) async fn compare(&self, request: CompareRequest) -> Result<CompareResponse> {
        if request.run_ids.len() > MAX_RUNS {
            return Err(Error::TooLarge {
                what: "the number of runs",
                limit: MAX_RUNS.to_string(),
            });
        }
        let (mut runs, mut views) = (Vec::new(), Vec::new());
        for &id in &request.run_ids {
            runs.push(self.store.run(id).await?);
            views.push(self.view(id).await?);
        }
        choose_agents(&mut runs, &request.agents)?;
        // A regrade paid only its judge, which says nothing of what its agents cost.
        let regraded = runs
            .iter_mut()
            .filter(|run| run.row.kind == RunKind::Regrade)
            .flat_map(|run| &mut run.agents);
        regraded.for_each(|agent| agent.tally.spend.unpriced_calls += 1);
        let named = agent_pairs(&request.agent_pairs)?;
        let key = format!("{} {named:?}", state_of(&runs));
        let mut found = match self.comparisons.get(&key).await {
            Some(found) => found,
            None => {
                let found = self.compare_stored(&runs, &named).await?;
                self.comparisons.insert(key, found.clone()).await;
                found
            }
        };
        // A gate has fresh trials, so what it found of the same two runs is the verdict that stands.
        for comparison in found
            .comparisons
            .iter_mut()
            .filter(|_| request.agents.is_empty() && named.is_empty())
        {
            let mut gates = views.iter().filter_map(|run| run.gate.as_ref());
            let runs = (comparison.baseline_run, comparison.run_id);
            gates
                .find(|gate| (gate.baseline_run, gate.run_id) == runs)
                .inspect(|gate| comparison.clone_from(gate));
        }
        Ok(CompareResponse {
            runs: views,
            ..found
        })
    }

    async fn compare_stored(
        &self,
        runs: &[StoredRun],
        named: &[(String, String)],
    ) -> Result<CompareResponse> {
        let mut response = CompareResponse::default();
        let matches: Vec<_> = match runs {
            [run] if run.agents.len() > 1 => vec![Match::within(run)],
            [baseline, others @ ..] => others
                .iter()
                .map(|run| Match::of_runs(baseline, run, named))
                .collect(),
            [] => Vec::new(),
        };
        if matches.is_empty() {
            return Err(Error::Request(
                "name two or more runs, or one run that has several agents".to_owned(),
            ));
        }
        let rules = Rules {
            batch: matches.len() as u32,
            ..Rules::without_trials()
        };
        let mut known = leaderboard::KnownPairs::new();
        for pair in &matches {
            verify_pairs(pair.before, pair.after, named, matches.len() > 1)?;
            let gate = Gate::new(rules, self.evidence(pair).await?);
            let mut comparison = self.report(pair, &gate, false).await?;
            note_improvements(&mut comparison, &gate, pair.is_ambiguous());
            response.comparisons.push(comparison);
            let entries = pair
                .agents
                .iter()
                .map(|agents| [agents.before, agents.after].map(leaderboard::entry));
            known.extend(entries.zip(gate.agents.into_iter().map(|agent| agent.pairing.pairs)));
        }
        response.leaderboard = self.leaderboard(runs, known).await?;
        Ok(response)
    }
}

/// A clear gain outweighs single cases that may have flickered, but not cases that could not be compared.
fn note_improvements(comparison: &mut Comparison, gate: &Gate, is_ambiguous: bool) {
    let gains: Vec<_> = gate
        .agents
        .iter()
        .map(|agent| agent.pairing.pairs.reversed().p_value())
        .collect();
    let mut others = if is_ambiguous {
        Verdict::Inconclusive
    } else {
        Verdict::NoRegression
    };
    let mut has_improved = false;
    for (place, p_value) in holm(&gains).into_iter().enumerate() {
        let verdict = gate.verdict_of(place);
        let is_sound = verdict <= Verdict::Inconclusive
            && !gate.agents[place].pairing.leaves_too_many_unpaired();
        if is_sound && p_value <= gate.rules.overall_alpha() {
            comparison.agents[place].verdict = IMPROVEMENT.to_owned();
            has_improved = true;
        } else {
            others = others.max(verdict);
        }
    }
    if has_improved && others == Verdict::NoRegression {
        comparison.verdict = IMPROVEMENT.to_owned();
        comparison.reason.clear();
    }
}
