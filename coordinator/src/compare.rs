//! Comparing runs, or the agents of one.

mod leaderboard;
mod report;

use evalfarm_core::gate::{Evidence, Gate, Rules};
use evalfarm_core::stats::holm;
use evalfarm_core::tally::Verdict;
use evalfarm_proto::{CompareRequest, CompareResponse, Comparison, IMPROVEMENT};

use crate::store::{AgentRow, RunKind, StoredRun};
use crate::{Coordinator, Error, Result};

const MOST_RUNS: usize = 50;

/// Two runs, and the agents of each that stand for one another.
pub struct Match<'a> {
    pub before: &'a StoredRun,
    pub after: &'a StoredRun,
    pub agents: Vec<[&'a AgentRow; 2]>,
}

impl<'a> Match<'a> {
    /// Agents pair by id. Two runs of one agent each pair anyway, since a new model is what is being tested.
    pub fn of_runs(before: &'a StoredRun, after: &'a StoredRun) -> Self {
        let is_lone = before.agents.len() == 1 && after.agents.len() == 1;
        let partner =
            |new: &'a AgentRow| Some([before.agents.iter().find(|old| is_lone || old.agent == new.agent)?, new]);
        Self { before, after, agents: after.agents.iter().filter_map(partner).collect() }
    }

    fn within(run: &'a StoredRun) -> Self {
        Self { before: run, after: run, agents: run.agents[1..].iter().map(|other| [&run.agents[0], other]).collect() }
    }
}

/// The overview asks for the same few at every refresh.
pub type Comparisons = moka::future::Cache<String, CompareResponse>;

pub fn recent_comparisons() -> Comparisons {
    let weight = |key: &String, found: &CompareResponse| (key.len() + prost::Message::encoded_len(found)) as u32;
    Comparisons::builder().weigher(weight).max_capacity(4 << 20).build()
}

/// It changes with anything that a comparison of these runs reads.
fn state_of(runs: &[StoredRun]) -> String {
    let of_agent = |AgentRow { agent_index, tally, .. }: &AgentRow| {
        format!("{agent_index} {} {} {} {};", tally.passed, tally.failed, tally.errored, tally.spend.tokens())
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
    let known: std::collections::BTreeSet<_> =
        runs.iter().flat_map(|run| &run.agents).map(|agent| &*agent.agent).collect();
    if let Some(name) = names.iter().find(|name| !known.contains(name.as_str())) {
        return Err(Error::not_one_of("an agent of these runs", name, known));
    }
    for run in runs.iter_mut().filter(|_| !names.is_empty()) {
        run.agents.retain(|agent| names.contains(&agent.agent));
        run.agents.sort_by_key(|agent| names.iter().position(|name| *name == agent.agent));
    }
    Ok(())
}

impl Coordinator {
    pub(crate) async fn evidence(&self, pair: &Match<'_>) -> Result<Vec<Evidence>> {
        let mut evidence = Vec::new();
        for [before, after] in &pair.agents {
            let (pairing, is_complete) = (self.store.pairing(before, after).await?, after.tally.is_complete());
            evidence.push(Evidence {
                pairing,
                is_complete: is_complete && before.tally.is_complete(),
                stopped_early: false,
            });
        }
        Ok(evidence)
    }

    pub(crate) async fn compare(&self, request: CompareRequest) -> Result<CompareResponse> {
        if request.run_ids.len() > MOST_RUNS {
            return Err(Error::TooLarge { what: "the number of runs", limit: MOST_RUNS.to_string() });
        }
        let (mut runs, mut views) = (Vec::new(), Vec::new());
        for &id in &request.run_ids {
            runs.push(self.store.run(id).await?);
            views.push(self.view(id).await?);
        }
        choose_agents(&mut runs, &request.agents)?;
        // A regrade paid only its judge, which says nothing of what its agents cost.
        let regraded = runs.iter_mut().filter(|run| run.row.kind == RunKind::Regrade).flat_map(|run| &mut run.agents);
        regraded.for_each(|agent| agent.tally.spend.unpriced_calls += 1);
        let key = state_of(&runs);
        let found = match self.comparisons.get(&key).await {
            Some(found) => found,
            None => self.compare_stored(&runs).await?,
        };
        self.comparisons.insert(key, found.clone()).await;
        Ok(CompareResponse { runs: views, ..found })
    }

    async fn compare_stored(&self, runs: &[StoredRun]) -> Result<CompareResponse> {
        let mut response = CompareResponse::default();
        let matches: Vec<_> = match runs {
            [run] if run.agents.len() > 1 => vec![Match::within(run)],
            [baseline, others @ ..] => others.iter().map(|run| Match::of_runs(baseline, run)).collect(),
            [] => Vec::new(),
        };
        if matches.is_empty() {
            return Err(Error::Request("name two or more runs, or one run that has several agents".to_owned()));
        }
        let rules = Rules { batch: matches.len() as u32, confirmation_jobs: 0, ..Rules::for_jobs(0) };
        let mut known = leaderboard::KnownPairs::new();
        for pair in &matches {
            let gate = Gate::new(rules, self.evidence(pair).await?);
            let mut comparison = self.report(pair, &gate).await?;
            note_improvements(&mut comparison, &gate);
            response.comparisons.push(comparison);
            let entries = pair.agents.iter().map(|agents| agents.map(leaderboard::entry));
            known.extend(entries.zip(gate.agents.into_iter().map(|agent| agent.pairing.pairs)));
        }
        response.leaderboard = self.leaderboard(runs, known).await?;
        Ok(response)
    }
}

fn note_improvements(comparison: &mut Comparison, gate: &Gate) {
    let gains: Vec<_> = gate.agents.iter().map(|agent| agent.pairing.pairs.reversed().p_value()).collect();
    let unchanged = Verdict::NoRegression.name();
    for (agent, p_value) in comparison.agents.iter_mut().zip(holm(&gains)) {
        if agent.verdict == unchanged && p_value <= gate.rules.overall_alpha() {
            agent.verdict = IMPROVEMENT.to_owned();
            if comparison.verdict == unchanged {
                comparison.verdict = IMPROVEMENT.to_owned();
            }
        }
    }
}
