//! Following a run's cases in their shuffled order, for `--stop-early`.

use evalfarm_model::keys::key;
use evalfarm_model::text::printable;
use evalfarm_stats::gate::{EarlyStop, Rules};

use crate::analysis::compare::{AgentPair, Match};
use crate::{Coordinator, Result};

const CASES_AT_ONCE: u64 = 200;

/// One agent's progress. A new leader begins again at the first case, and comes to the same state.
pub struct Watch {
    next_position: u64,
    bets: EarlyStop,
}

impl Coordinator {
    /// The places in `pair.agents` of the agents that have clearly regressed.
    pub(super) async fn regressed_so_far(
        &self,
        pair: &Match<'_>,
        rules: Rules,
        watches: &mut Vec<Watch>,
    ) -> Result<Vec<usize>> {
        let agents = pair.agents.len();
        watches.resize_with(agents, || Watch {
            next_position: 0,
            bets: rules.early_stop(agents),
        });
        for (watch, &agents) in watches.iter_mut().zip(&pair.agents) {
            while !watch.bets.has_regressed() && self.follow(pair, agents, watch).await? {}
        }
        Ok((0..agents)
            .filter(|&agent| watches[agent].bets.has_regressed())
            .collect())
    }

    /// Goes on up to the first case that is not finished. True when there may be more.
    async fn follow(
        &self,
        pair: &Match<'_>,
        AgentPair { before, after }: AgentPair<'_>,
        watch: &mut Watch,
    ) -> Result<bool> {
        let run = &pair.after.row;
        let plan = self.storage.plan(&run.folder).await?;
        let positions = watch.next_position..plan.cases.min(watch.next_position + CASES_AT_ONCE);
        let mut own = Vec::new();
        for position in positions.clone() {
            let case = self
                .storage
                .chunk(&run.folder, &plan, position)
                .await?
                .case(position)?;
            own.extend(
                plan.spec
                    .runs_case(after.agent_index, &case)
                    .then(|| (position, key(&[&printable(&case.id)]))),
            );
        }
        let keys: Vec<_> = own.iter().map(|&(_, key)| key).collect();
        let (old, new) = (
            self.store.cases(before, &keys).await?,
            self.store.cases(after, &keys).await?,
        );
        for (position, key) in own {
            let Some(case) = new
                .get(&key)
                .filter(|case| case.trials.scored + case.errored >= run.repeats)
            else {
                watch.next_position = position;
                return Ok(false);
            };
            old.get(&key)
                .and_then(|old| case.change_since(old))
                .into_iter()
                .for_each(|change| watch.bets.observe(change));
        }
        watch.next_position = positions.end;
        Ok(positions.end < plan.cases)
    }
}
