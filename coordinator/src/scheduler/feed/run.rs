//! Feeding one round of one run.

mod lost;
mod waiting;

use std::collections::VecDeque;
use std::sync::Arc;

use evalfarm_queue::{Class, Job, Lane, RunRound, digest};
use evalfarm_quota::{Priority, Rate};
use evalfarm_traces::Plan;
use roaring::RoaringTreemap;

use super::blockers::Blockers;
use super::cursor::{Walk, last_step};
use super::excluded_workers::{BlockerReport, ExcludedWorkers};
use super::outstanding::{Outstanding, Ticket};
use super::preflight_task::PreflightTask;
use super::turns::Turns;
use super::window::{Demand, Demands, sharers_of};
use crate::scheduler::recorder::News;
use crate::store::RunRow;
use crate::{Coordinator, Result, now_ms};

const DEFAULT_RETRIES: u32 = 1;
/// Beyond this many waiting jobs, an agent's other jobs wait too.
const MAX_PARKED: usize = 1_000_000;
/// Beyond this many jobs that wait for their case's turn, no further case is begun.
const MAX_AWAITING_TURNS: usize = 100_000;
/// A job that meets blockers on this many workers, or after all had them and one has gone, is at fault itself.
const MAX_WAITS: u32 = 10;

pub struct RunFeed {
    pub of: RunRound,
    term: u64,
    plan: Arc<Plan>,
    /// The most jobs outstanding over all agents.
    cap: Option<usize>,
    retries: u32,
    has_budget: bool,
    finished: RoaringTreemap,
    agents: Vec<AgentFeed>,
    pub blockers: Blockers,
    excluded_workers: ExcludedWorkers,
    turns: Turns,
    pub preflight_task: PreflightTask,
    /// The agent that is first to use room under the cap.
    first_turn: usize,
}

struct AgentFeed {
    lane: Lane,
    /// Jobs before this step may have been sent. The database has it before they are.
    fed: u64,
    outstanding: Outstanding,
    /// Jobs that wait for a blocker to go, and those whose blocker has gone.
    parked: VecDeque<Ticket>,
    ready: VecDeque<Ticket>,
    /// Whether every scenario of this agent is blocked.
    is_blocked: bool,
    finishes: Rate,
}

pub enum Fed {
    Lanes(Vec<Lane>),
    /// What is on the queue, or who leads, is no longer known.
    InDoubt,
}

fn seconds(ms: i64) -> f64 {
    ms as f64 / 1000.0
}

impl AgentFeed {
    fn lane(&self, class: Class) -> Lane {
        Lane {
            class,
            ..self.lane.clone()
        }
    }

    fn can_walk(&self, plan: &Plan) -> bool {
        self.fed < last_step(plan) && !self.is_blocked && self.parked.len() < MAX_PARKED
    }
}

impl RunFeed {
    /// `None` when this coordinator no longer leads.
    pub async fn adopt(coordinator: &Coordinator, row: &RunRow, term: u64) -> Result<Option<Self>> {
        let (of, store) = (row.run_round(), &coordinator.store);
        let plan = coordinator.storage.plan(&row.folder).await?;
        let fed = store.fed(of.run).await?;
        let (was_fed, mut finished) = (fed.iter().any(|&fed| fed > 0), RoaringTreemap::new());
        if of.round > 0 || was_fed {
            if !store.is_in_term(term).await? {
                return Ok(None);
            }
            coordinator.queue.withdraw(of.run).await?;
            coordinator.recover_packs(&of).await?;
            finished = store.finished_jobs(of.run).await?;
        }
        let pool = if coordinator.is_local() {
            crate::LOCAL_POOL
        } else {
            &row.pool
        };
        let priority = Priority::named(&row.options.priority).unwrap_or_default();
        let mut agents = Vec::new();
        let mut turns = Turns::default();
        for (agent, (settings, fed)) in plan.spec.agents.iter().zip(fed).enumerate() {
            let walk = Walk {
                storage: &coordinator.storage,
                folder: &of.folder,
                plan: &plan,
                agent,
                finished: &finished,
            };
            let mut outstanding = Outstanding::default();
            for ticket in walk.open_jobs(0..fed, usize::MAX).await?.0 {
                outstanding.inherit(ticket, coordinator.registry.beats());
                turns.inherit(ticket);
            }
            let model = digest(&settings.provider.qualify(&settings.model));
            let lane = Lane {
                class: Class::Normal,
                priority,
                run: of.run,
                agent,
                model,
                pool: pool.into(),
            };
            let (parked, ready, is_blocked, finishes) = Default::default();
            agents.push(AgentFeed {
                lane,
                fed,
                outstanding,
                parked,
                ready,
                is_blocked,
                finishes,
            });
        }
        Ok(Some(Self {
            // A local worker has as many slots as the run's concurrency, and needs no cap on top.
            cap: row
                .options
                .concurrency
                .filter(|_| !coordinator.is_local())
                .map(|cap| cap as usize),
            retries: row.options.retries.unwrap_or(DEFAULT_RETRIES),
            has_budget: row.options.budget() != [None; 2],
            blockers: Blockers::new(was_fed && !finished.is_empty(), now_ms()),
            excluded_workers: ExcludedWorkers::default(),
            turns,
            // A regrade reaches no server, and a confirmation repeats jobs that have run.
            preflight_task: if was_fed || row.parent_id.is_some() {
                PreflightTask::default()
            } else {
                PreflightTask::seek(coordinator.clone(), row.clone(), plan.clone())
            },
            first_turn: 0,
            of,
            term,
            plan,
            finished,
            agents,
        }))
    }

    pub fn outstanding(&self) -> usize {
        self.agents
            .iter()
            .map(|agent| agent.outstanding.len())
            .sum()
    }

    /// Whether nothing is in flight, and all that is left waits for a blocker.
    pub fn is_stuck(&self) -> bool {
        !self.blockers.is_empty() && self.outstanding() == 0 && self.unfed_agents().next().is_none()
    }

    pub fn learn(&mut self, coordinator: &Coordinator, news: News) {
        let (plan, now) = (self.plan.clone(), now_ms());
        let spec = &plan.spec;
        let mut is_cleared = false;
        for (job, outcome) in news.finished {
            let agent = spec.numbering().agent(job);
            self.agents[agent].finishes.add(1.0, seconds(now));
            self.finished.insert(job);
            if let Some(ticket) = self.take_back(job).filter(|_| outcome.is_scored()) {
                is_cleared |=
                    self.blockers
                        .met(spec.needs(agent, ticket.scenario), ticket.wave, now);
            }
        }
        for (job, blocker, message) in news.turned_back {
            if let Some(ticket) = self.take_back(job) {
                let agent = &mut self.agents[spec.numbering().agent(job)];
                agent.ready.push_back(Ticket {
                    waits: ticket.waits + u32::from(blocker.was_tried),
                    ..ticket
                });
                let encounter = BlockerReport {
                    blocker,
                    message,
                    wave: ticket.wave,
                };
                if self.blockers.is_news(&encounter)
                    && self.excluded_workers.add(encounter.clone(), now)
                {
                    tracing::warn!(
                        run = self.of.run,
                        worker = encounter.blocker.worker,
                        "jobs must wait: {}",
                        encounter.message
                    );
                }
            }
        }
        self.sort_waiting(is_cleared);
        self.raise_common(coordinator);
    }

    /// For a job that no longer runs. Those that waited for its turn are ready again.
    fn take_back(&mut self, job: u64) -> Option<Ticket> {
        let numbering = self.plan.spec.numbering();
        let ticket = self.agents[numbering.agent(job)].outstanding.finish(job)?;
        for waiting in self.turns.release(ticket) {
            self.agents[numbering.agent(waiting.job)]
                .ready
                .push_front(waiting);
        }
        Some(ticket)
    }

    pub fn lanes_with_jobs(&self) -> impl Iterator<Item = Lane> {
        self.agents.iter().flat_map(|agent| {
            agent
                .outstanding
                .queued_classes()
                .map(|class| agent.lane(class))
        })
    }

    fn unfed_agents(&self) -> impl Iterator<Item = &AgentFeed> {
        self.agents
            .iter()
            .filter(|agent| !agent.ready.is_empty() || agent.can_walk(&self.plan))
    }

    pub fn demands(&self) -> impl Iterator<Item = (&Lane, f64)> {
        self.unfed_agents()
            .map(|agent| (&agent.lane, agent.finishes.at(seconds(now_ms()))))
    }

    /// How many jobs to send for an agent now. Sending waits for a worthwhile batch.
    fn room(&self, agent: &AgentFeed, window: usize) -> usize {
        let room = window.saturating_sub(agent.outstanding.len());
        let room = if room < window / 4 { 0 } else { room };
        let Some(cap) = self.cap else { return room };
        let fair_share = cap.div_ceil(self.unfed_agents().count().max(1));
        room.min(cap.saturating_sub(self.outstanding()))
            .min(fair_share.saturating_sub(agent.outstanding.len()))
    }

    pub async fn top_up(&mut self, coordinator: &Coordinator, demands: &Demands) -> Result<Fed> {
        let (mut lanes, first) = (Vec::new(), self.first_turn);
        for agent in (first..self.agents.len())
            .chain(0..first)
            .filter(|_| coordinator.queue.is_connected())
        {
            let window = demands
                .get(&sharers_of(&self.agents[agent].lane))
                .map_or(0, Demand::share);
            let room = self.room(&self.agents[agent], window);
            let mut tickets = Vec::new();
            while tickets.len() < room {
                if let Some(ticket) = self.agents[agent].ready.pop_front() {
                    tickets.extend(
                        (!self.finished.contains(ticket.job) && self.turns.admit(ticket))
                            .then_some(ticket),
                    );
                } else if !self.agents[agent].can_walk(&self.plan)
                    || self.turns.waiting() >= MAX_AWAITING_TURNS
                {
                    break;
                } else if !self.walk(coordinator, agent, room).await? {
                    return Ok(Fed::InDoubt);
                }
            }
            if !tickets.is_empty() {
                self.first_turn = (agent + 1) % self.agents.len();
                let Some(lane) = self.send(coordinator, agent, Class::Normal, tickets).await else {
                    return Ok(Fed::InDoubt);
                };
                lanes.push(lane);
            }
        }
        Ok(Fed::Lanes(lanes))
    }

    /// Claims the agent's next jobs. False when they are no longer this coordinator's to claim.
    async fn walk(&mut self, coordinator: &Coordinator, agent: usize, room: usize) -> Result<bool> {
        let (feed, plan) = (&mut self.agents[agent], &*self.plan);
        let walk = Walk {
            storage: &coordinator.storage,
            folder: &self.of.folder,
            plan,
            agent,
            finished: &self.finished,
        };
        let (tickets, fed) = walk.open_jobs(feed.fed..last_step(plan), room).await?;
        if !coordinator
            .store
            .advance_fed(&self.of, agent, feed.fed, fed, self.term)
            .await?
        {
            return Ok(false);
        }
        feed.fed = fed;
        for ticket in tickets {
            let is_blocked = self.blockers.block(plan.spec.needs(agent, ticket.scenario));
            if is_blocked {
                &mut feed.parked
            } else {
                &mut feed.ready
            }
            .push_back(ticket);
        }
        Ok(true)
    }

    fn job(
        &self,
        agent: usize,
        Ticket {
            job,
            position,
            scenario,
            turn,
            deaths,
            wave,
            waits,
        }: Ticket,
    ) -> Job {
        let is_probe = self.blockers.block(self.plan.spec.needs(agent, scenario));
        Job {
            of: self.of.clone(),
            job,
            position,
            deaths,
            retries: self.retries,
            awaited: self.cap.is_some() || is_probe || turn.is_some(),
            has_budget: self.has_budget,
            wave,
            may_wait: is_probe || waits < MAX_WAITS,
        }
    }

    /// `None` when any of the jobs may or may not have arrived.
    async fn send(
        &mut self,
        coordinator: &Coordinator,
        agent: usize,
        class: Class,
        mut tickets: Vec<Ticket>,
    ) -> Option<Lane> {
        tickets
            .iter_mut()
            .for_each(|ticket| ticket.wave = self.blockers.wave());
        let (lane, jobs) = (
            self.agents[agent].lane(class),
            tickets
                .iter()
                .map(|&ticket| self.job(agent, ticket))
                .collect(),
        );
        let sent = coordinator.queue.send(&lane, jobs).await;
        let mark = sent
            .inspect_err(|error| tracing::warn!(run = self.of.run, "cannot send jobs: {error}"))
            .ok()?;
        self.agents[agent].outstanding.sent(&tickets, class, mark);
        coordinator.metrics.jobs_sent.inc_by(tickets.len() as u64);
        Some(lane)
    }
}
