//! Finding the jobs that no worker holds any more, and sending them again.

use std::collections::{BTreeMap, HashMap};

use evalfarm_queue::{Class, Lane, Mark};

use super::{Fed, RunFeed};
use crate::scheduler::feed::outstanding::Ticket;
use crate::{Coordinator, Result};

impl RunFeed {
    pub fn hear_of(&mut self, jobs: &[u64], beat: u64) {
        for &job in jobs {
            self.agents[self.plan.spec.numbering().agent(job)]
                .outstanding
                .hear_of(job, beat);
        }
    }

    /// Sends again the lost jobs whose traces are not in the store either.
    pub async fn reconcile(
        &mut self,
        coordinator: &Coordinator,
        handed_out: &HashMap<Lane, Mark>,
        beat: u64,
    ) -> Result<Fed> {
        for agent in &mut self.agents {
            for class in agent.outstanding.queued_classes().collect::<Vec<_>>() {
                agent
                    .outstanding
                    .handed_out(class, handed_out[&agent.lane(class)], beat);
            }
        }
        let lost = |feed: &Self| {
            feed.agents
                .iter()
                .flat_map(|agent| agent.outstanding.lost(beat))
                .collect::<Vec<_>>()
        };
        if lost(self).is_empty() {
            return Ok(Fed::Lanes(Vec::new()));
        }
        let mut news = coordinator.recover_packs(&self.of).await?;
        news.finished.extend(
            coordinator
                .store
                .finished_among(self.of.run, lost(self).into_iter().map(|ticket| ticket.job))
                .await?,
        );
        self.learn(coordinator, news);
        if !coordinator.store.is_in_term(self.term).await? {
            return Ok(Fed::InDoubt);
        }

        let mut groups: BTreeMap<(usize, Class), Vec<Ticket>> = BTreeMap::new();
        let mut lost = lost(self);
        // All let go of their turns before any takes one, since an earlier leader's jobs hold theirs together.
        lost.iter()
            .for_each(|ticket| _ = self.take_back(ticket.job));
        lost.retain(|&ticket| self.turns.admit(ticket));
        self.sort_waiting(false);
        for ticket in lost {
            let agent = self.plan.spec.numbering().agent(ticket.job);
            let class = if self.job(agent, ticket).runs_alone() {
                Class::Alone
            } else {
                Class::Again
            };
            groups.entry((agent, class)).or_default().push(ticket);
        }
        let mut lanes = Vec::new();
        for ((agent, class), tickets) in groups {
            tracing::warn!(
                run = self.of.run,
                jobs = tickets.len(),
                alone = class == Class::Alone,
                "sending lost jobs again"
            );
            coordinator.metrics.jobs_lost.inc_by(tickets.len() as u64);
            let Some(lane) = self.send(coordinator, agent, class, tickets).await else {
                return Ok(Fed::InDoubt);
            };
            lanes.push(lane);
        }
        Ok(Fed::Lanes(lanes))
    }
}
