//! Feeding one round of one run.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Instant;

use evalfarm_queue::{Class, Job, Lane, Mark, RunRound};
use evalfarm_traces::Plan;
use roaring::RoaringTreemap;

use super::cursor::{Walk, last_step};
use super::outstanding::{Outstanding, Ticket};
use super::window::{Demand, Rate};
use crate::store::RunRow;
use crate::{Coordinator, Result};

const DEFAULT_RETRIES: u32 = 1;

pub struct RunFeed {
    pub of: RunRound,
    term: u64,
    plan: Arc<Plan>,
    /// The most jobs outstanding over all agents.
    cap: Option<usize>,
    retries: u32,
    finished: RoaringTreemap,
    agents: Vec<AgentFeed>,
    /// The agent that is first to use room under the cap.
    first_turn: usize,
}

struct AgentFeed {
    lane: Lane,
    /// Jobs before this step may have been sent. The database has it before they are.
    fed: u64,
    outstanding: Outstanding,
    finishes: Rate,
}

pub enum Fed {
    Lanes(Vec<Lane>),
    /// What is on the queue, or who leads, is no longer known.
    InDoubt,
}

impl AgentFeed {
    fn lane(&self, class: Class) -> Lane {
        Lane { class, ..self.lane.clone() }
    }
}

impl RunFeed {
    /// `None` when this coordinator no longer leads.
    pub async fn adopt(coordinator: &Coordinator, row: RunRow, term: u64) -> Result<Option<Self>> {
        let (of, store) = (row.run_round(), &coordinator.store);
        let plan = coordinator.storage.plan(&row.folder).await?;
        let fed = store.fed(of.run).await?;
        let mut finished = RoaringTreemap::new();
        if of.round > 0 || fed.iter().any(|&fed| fed > 0) {
            if !store.is_in_term(term).await? {
                return Ok(None);
            }
            coordinator.queue.withdraw(of.run).await?;
            coordinator.recover_packs(&of).await?;
            finished = store.finished_jobs(of.run).await?;
        }
        let pool = if coordinator.is_local() { crate::LOCAL_POOL } else { &row.pool };
        let mut agents = Vec::new();
        for (agent, (settings, fed)) in plan.spec.agents.iter().zip(fed).enumerate() {
            let walk =
                Walk { storage: &coordinator.storage, folder: &of.folder, plan: &plan, agent, finished: &finished };
            let mut outstanding = Outstanding::default();
            for ticket in walk.open_jobs(0..fed, usize::MAX).await?.0 {
                outstanding.inherit(ticket, coordinator.roster.beats());
            }
            let lane = Lane::new(Class::Normal, &format!("{}:{}", settings.provider.name(), settings.model), pool);
            agents.push(AgentFeed { lane, fed, outstanding, finishes: Rate::new(Instant::now()) });
        }
        // A local worker has as many slots as the run's concurrency, and needs no cap on top.
        let cap = row.options.concurrency.filter(|_| !coordinator.is_local()).map(|cap| cap as usize);
        let retries = row.options.retries.unwrap_or(DEFAULT_RETRIES);
        Ok(Some(Self { of, term, plan, cap, retries, finished, agents, first_turn: 0 }))
    }

    pub fn outstanding(&self) -> usize {
        self.agents.iter().map(|agent| agent.outstanding.len()).sum()
    }

    pub fn finish(&mut self, jobs: Vec<u64>) {
        let now = Instant::now();
        for job in jobs {
            let agent = &mut self.agents[self.plan.spec.numbering().agent(job)];
            agent.outstanding.finish(job);
            agent.finishes.add(1, now);
            self.finished.insert(job);
        }
    }

    pub fn hear_of(&mut self, jobs: &[u64], beat: u64) {
        for &job in jobs {
            self.agents[self.plan.spec.numbering().agent(job)].outstanding.hear_of(job, beat);
        }
    }

    pub fn lanes_with_jobs(&self) -> impl Iterator<Item = Lane> {
        self.agents.iter().flat_map(|agent| agent.outstanding.queued_classes().map(|class| agent.lane(class)))
    }

    fn unfed_agents(&self) -> impl Iterator<Item = &AgentFeed> {
        self.agents.iter().filter(|agent| agent.fed < last_step(&self.plan))
    }

    pub fn demands(&self, now: Instant) -> impl Iterator<Item = (&Lane, f64)> {
        self.unfed_agents().map(move |agent| (&agent.lane, agent.finishes.at(now)))
    }

    /// How many jobs to send for an agent now. Sending waits for a worthwhile batch.
    fn room(&self, agent: &AgentFeed, window: usize) -> usize {
        let room = window.saturating_sub(agent.outstanding.len());
        let room = if room < window / 4 { 0 } else { room };
        let Some(cap) = self.cap else { return room };
        let fair_share = cap.div_ceil(self.unfed_agents().count().max(1));
        room.min(cap.saturating_sub(self.outstanding())).min(fair_share.saturating_sub(agent.outstanding.len()))
    }

    pub async fn top_up(&mut self, coordinator: &Coordinator, demands: &HashMap<Lane, Demand>) -> Result<Fed> {
        let (mut lanes, first) = (Vec::new(), self.first_turn);
        for agent in (first..self.agents.len()).chain(0..first) {
            let feed = &self.agents[agent];
            let room = demands.get(&feed.lane).map_or(0, |demand| self.room(feed, demand.share()));
            if room == 0 || feed.fed == last_step(&self.plan) || !coordinator.queue.is_connected() {
                continue;
            }
            let (storage, plan) = (&coordinator.storage, &*self.plan);
            let walk = Walk { storage, folder: &self.of.folder, plan, agent, finished: &self.finished };
            let (tickets, fed) = walk.open_jobs(feed.fed..last_step(plan), room).await?;
            if !coordinator.store.advance_fed(&self.of, agent, feed.fed, fed, self.term).await? {
                return Ok(Fed::InDoubt);
            }
            self.agents[agent].fed = fed;
            self.first_turn = (agent + 1) % self.agents.len();
            if !self.send(coordinator, agent, Class::Normal, &tickets).await {
                return Ok(Fed::InDoubt);
            }
            lanes.push(self.agents[agent].lane.clone());
        }
        Ok(Fed::Lanes(lanes))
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
                agent.outstanding.handed_out(class, handed_out[&agent.lane(class)], beat);
            }
        }
        let lost: Vec<Ticket> = self.agents.iter().flat_map(|agent| agent.outstanding.lost(beat)).collect();
        if lost.is_empty() {
            return Ok(Fed::Lanes(Vec::new()));
        }
        self.finish(coordinator.recover_packs(&self.of).await?);
        self.finish(coordinator.store.finished_among(self.of.run, lost.iter().map(|ticket| ticket.job)).await?);
        if !coordinator.store.is_in_term(self.term).await? {
            return Ok(Fed::InDoubt);
        }

        let mut groups: BTreeMap<(usize, Class), Vec<Ticket>> = BTreeMap::new();
        for ticket in lost.into_iter().filter(|ticket| !self.finished.contains(ticket.job)) {
            let class = if self.job(ticket).runs_alone() { Class::Alone } else { Class::Again };
            groups.entry((self.plan.spec.numbering().agent(ticket.job), class)).or_default().push(ticket);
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
            if !self.send(coordinator, agent, class, &tickets).await {
                return Ok(Fed::InDoubt);
            }
            lanes.push(self.agents[agent].lane(class));
        }
        Ok(Fed::Lanes(lanes))
    }

    fn job(&self, Ticket { job, position, deaths }: Ticket) -> Job {
        Job { of: self.of.clone(), job, position, deaths, retries: self.retries, awaited: self.cap.is_some() }
    }

    /// False when any of the jobs may or may not have arrived.
    async fn send(&mut self, coordinator: &Coordinator, agent: usize, class: Class, tickets: &[Ticket]) -> bool {
        let jobs = tickets.iter().map(|&ticket| self.job(ticket)).collect();
        match coordinator.queue.send(&self.agents[agent].lane(class), jobs).await {
            Ok(mark) => {
                self.agents[agent].outstanding.sent(tickets, class, mark);
                coordinator.metrics.jobs_sent.inc_by(tickets.len() as u64);
                true
            }
            Err(error) => {
                tracing::warn!(run = self.of.run, "cannot send jobs: {error}");
                false
            }
        }
    }
}
