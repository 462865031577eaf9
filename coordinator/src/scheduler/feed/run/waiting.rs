//! Parking the jobs that meet a blocker, and finding out when it has gone.

use std::collections::{HashSet, VecDeque};

use evalfarm_model::result::Need;
use evalfarm_queue::{Class, Control};

use super::{Fed, MAX_WAITS, RunFeed};
use crate::scheduler::feed::outstanding::Ticket;
use crate::{Coordinator, now_ms};

impl RunFeed {
    /// Holds back the jobs whose blocker every worker has met.
    pub(super) fn raise_common(&mut self, coordinator: &Coordinator) {
        let serving: Vec<_> = coordinator
            .registry
            .serving(&self.agents[0].lane.pool)
            .map(|worker| worker.worker.clone())
            .collect();
        for encounter in self.excluded_workers.common(&serving) {
            self.blockers.raise(encounter, now_ms());
            self.sort_waiting(true);
            let tried = self
                .agents
                .iter_mut()
                .flat_map(|agent| &mut agent.parked)
                .filter(|ticket| ticket.waits > 0);
            tried.for_each(|ticket| ticket.waits = MAX_WAITS);
        }
    }

    /// Parks the waiting jobs that are blocked, and readies the others.
    pub(super) fn sort_waiting(&mut self, have_blocks_changed: bool) {
        let spec = &self.plan.spec;
        for (index, agent) in self.agents.iter_mut().enumerate() {
            let is_blocked = |scenario| self.blockers.block(spec.needs(index, scenario));
            if have_blocks_changed {
                agent.ready.append(&mut agent.parked);
                agent.is_blocked = (0..spec.scenarios.len()).all(is_blocked);
            }
            if !self.blockers.is_empty() {
                let (parked, ready): (VecDeque<_>, _) = agent
                    .ready
                    .drain(..)
                    .partition(|ticket| is_blocked(ticket.scenario));
                agent.parked.extend(parked);
                agent.ready = ready;
            }
        }
    }

    /// Sends one waiting job for each blocker that is due, to see whether it has gone.
    pub async fn probe(&mut self, coordinator: &Coordinator) -> Fed {
        if self.excluded_workers.expire(now_ms()) {
            self.blockers.next_wave(now_ms());
        }
        self.raise_common(coordinator);
        let workers: Vec<_> = self
            .excluded_workers
            .kept_away()
            .map(|(worker, agent)| (worker.clone(), agent))
            .collect();
        if !workers.is_empty() {
            coordinator
                .queue
                .broadcast(Control::Avoid {
                    run: self.of.run,
                    workers,
                })
                .await;
        }
        let (plan, mut lanes) = (self.plan.clone(), Vec::new());
        for need in self.blockers.due_probes(now_ms()) {
            let tests = |agent, ticket: &Ticket| {
                plan.spec
                    .needs(agent, ticket.scenario)
                    .any(|own| own == need)
            };
            let mut agents = self.agents.iter().enumerate();
            if agents.any(|(agent, feed)| {
                feed.outstanding
                    .tickets()
                    .any(|ticket| tests(agent, ticket))
            }) {
                continue;
            }
            self.blockers.probing(&need, now_ms());
            let Some((agent, ticket)) = self.take_probe(&need) else {
                // Its last job has ended some other way, so the next ones must find out afresh.
                self.blockers.met([need].into_iter(), i64::MAX, now_ms());
                self.sort_waiting(true);
                continue;
            };
            if !self.turns.admit(ticket) {
                continue;
            }
            let Some(lane) = self
                .send(coordinator, agent, Class::Again, vec![ticket])
                .await
            else {
                return Fed::InDoubt;
            };
            lanes.push(lane);
        }
        Fed::Lanes(lanes)
    }

    /// The parked job that best tests `need`: one that nothing else blocks, of a case that has not failed yet.
    fn take_probe(&mut self, need: &Need) -> Option<(usize, Ticket)> {
        let parked = || {
            self.agents.iter().enumerate().flat_map(|(agent, feed)| {
                feed.parked
                    .iter()
                    .enumerate()
                    .map(move |(place, ticket)| (agent, place, ticket))
            })
        };
        let tried: HashSet<u64> = parked()
            .filter(|(.., ticket)| ticket.waits > 0)
            .map(|(.., ticket)| ticket.position)
            .collect();
        let needs = |agent, ticket: &Ticket| self.plan.spec.needs(agent, ticket.scenario);
        let (agent, place, _) = parked()
            .filter(|&(agent, _, ticket)| needs(agent, ticket).any(|own| own == *need))
            .min_by_key(|&(agent, _, ticket)| {
                (
                    self.blockers
                        .block(needs(agent, ticket).filter(|own| own != need)),
                    tried.contains(&ticket.position),
                )
            })?;
        Some((agent, self.agents[agent].parked.remove(place)?))
    }
}
