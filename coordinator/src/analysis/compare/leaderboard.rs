//! All agents of all compared runs, ranked.

use std::collections::HashMap;

use evalfarm_proto::Standing;
use evalfarm_stats::{Pairs, Ranks, frontier};

use super::AgentPair;
use crate::store::{AgentRow, StoredRun};
use crate::{Coordinator, Result};

/// A run and one of its agents.
pub type Entry = (u64, usize);
/// Pairings that need not be read again.
pub type KnownPairs = HashMap<[Entry; 2], Pairs>;

pub fn entry(agent: &AgentRow) -> Entry {
    (agent.run_id, agent.agent_index)
}

impl Coordinator {
    pub(super) async fn leaderboard(
        &self,
        runs: &[StoredRun],
        known: KnownPairs,
    ) -> Result<Vec<Standing>> {
        let rows: HashMap<_, _> = runs.iter().map(|run| (run.row.id, &run.row)).collect();
        let agents = runs.iter().flat_map(|run| &run.agents);
        let mut rated: Vec<_> = agents
            .filter_map(|agent| Some((agent, agent.tally.case_counts.pass_rate()?)))
            .collect();
        rated.sort_by(|a, b| b.1.value.total_cmp(&a.1.value));
        let costs: Vec<_> = rated
            .iter()
            .map(|(agent, rate)| (agent.tally.cost_per_job(), rate.value))
            .collect();
        let (mut ranks, mut standings) = (Ranks::of(rated.len()), Vec::new());
        for (&(agent, rate), on_frontier) in rated.iter().zip(frontier(&costs)) {
            let leader = rated[ranks.leader()].0;
            let (forward, backward) = (
                known.get(&[leader, agent].map(entry)),
                known.get(&[agent, leader].map(entry)),
            );
            let rank = match forward.cloned().or_else(|| backward.map(Pairs::reversed)) {
                _ if standings.is_empty() => 1,
                Some(pairs) => ranks.place(&pairs),
                None => {
                    let agents = AgentPair {
                        before: leader,
                        after: agent,
                    };
                    ranks.place(
                        &self
                            .pairing(rows[&leader.run_id], rows[&agent.run_id], agents)
                            .await?
                            .pairs,
                    )
                }
            };
            standings.push(Standing {
                rank: rank as u32,
                run_id: agent.run_id,
                agent: agent.agent.clone(),
                model: agent.model.clone(),
                pass_rate: Some(rate.into()),
                coverage: agent.tally.coverage(),
                cost_per_job_usd: agent.tally.cost_per_job(),
                latency_p50_ms: agent.tally.latencies.percentile(50),
                on_frontier,
            });
        }
        Ok(standings)
    }
}
