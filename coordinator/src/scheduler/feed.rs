//! Keeping a bounded window of each running run's jobs on the queue, and sending again those that get lost.

mod blockers;
mod cursor;
mod excluded_workers;
mod outstanding;
mod preflight_task;
mod run;
mod turns;
mod wait_monitor;
mod window;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::time::Duration;

use evalfarm_queue::{Control, Lane, RunRound};
use tokio::sync::{mpsc, watch};

use self::run::{Fed, RunFeed};
use self::wait_monitor::{WaitMonitor, enforce_deadline};
use self::window::{Demand, Demands, sharers_of};
use crate::scheduler::recorder::News;
use crate::store::RunRow;
use crate::{Coordinator, Result, Size, now_ms};

const POLL_EVERY: Duration = Duration::from_millis(200);

pub struct Feeder {
    coordinator: Coordinator,
    term: u64,
    runs: BTreeMap<u64, RunFeed>,
    wait_monitor: HashMap<RunRound, WaitMonitor>,
    lanes_in_use: watch::Sender<Vec<Lane>>,
    reconciled_at_beat: u64,
}

impl Feeder {
    pub fn new(
        coordinator: Coordinator,
        term: u64,
        lanes_in_use: watch::Sender<Vec<Lane>>,
    ) -> Self {
        Self {
            coordinator,
            term,
            runs: BTreeMap::new(),
            wait_monitor: HashMap::new(),
            lanes_in_use,
            reconciled_at_beat: 0,
        }
    }

    pub async fn run(mut self, mut recorded: mpsc::Receiver<News>) {
        let mut poll = tokio::time::interval(POLL_EVERY);
        poll.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            let mut all_news = Vec::new();
            let is_poll = tokio::select! {
                1.. = recorded.recv_many(&mut all_news, 1024) => false,
                () = self.coordinator.wake_feeder.notified() => true,
                _ = poll.tick() => true,
            };
            for news in all_news {
                // What finished an earlier round may have been opened again by `retry`.
                if let Some(feed) = self
                    .runs
                    .get_mut(&news.run)
                    .filter(|feed| feed.of.round == news.round)
                {
                    feed.learn(&self.coordinator, news);
                }
            }
            let polled = if is_poll { self.poll().await } else { Ok(()) };
            let outcome = polled.and(self.top_up().await);
            if is_poll {
                self.coordinator
                    .note(|troubles| &mut troubles.feeding, "feed jobs", outcome);
            }
        }
    }

    /// One run's error holds up no other. The first is given.
    async fn poll(&mut self) -> Result<()> {
        // Taken before the runs are read, so that a run that is held but not running has truly stopped.
        let workers = self.coordinator.registry.workers();
        let running = self.coordinator.store.running_runs().await?;
        let rounds: HashSet<RunRound> = running.iter().map(RunRow::run_round).collect();
        let held = workers
            .iter()
            .flat_map(|heard| &heard.presence.held)
            .map(|held| held.of.clone());
        let stopped: HashSet<_> = held.filter(|of| !rounds.contains(of)).collect();
        for of in stopped {
            self.coordinator.queue.broadcast(Control::Stop(of)).await;
        }
        let ended: Vec<_> = self
            .runs
            .extract_if(.., |_, feed| !rounds.contains(&feed.of))
            .collect();
        for (run, feed) in ended.into_iter().filter(|(_, feed)| feed.outstanding() > 0) {
            self.coordinator.queue.withdraw(run).await.ok();
            self.coordinator
                .queue
                .broadcast(Control::Stop(feed.of))
                .await;
        }

        self.wait_monitor.retain(|of, _| rounds.contains(of));

        let mut fed = Vec::new();
        for row in running {
            fed.push((row.id, self.tend(&row).await));
        }
        let mut outcome = self.conclude(fed).await;
        let beat = self.coordinator.registry.beats();
        if beat != std::mem::replace(&mut self.reconciled_at_beat, beat) {
            outcome = outcome.and(self.reconcile(beat).await);
        }
        outcome
    }

    async fn tend(&mut self, row: &RunRow) -> Result<Fed> {
        let coordinator = &self.coordinator;
        let is_ours =
            !matches!(&coordinator.size, Size::Local { locks, .. } if !locks.is_mine(&row.folder));
        if is_ours && !enforce_deadline(coordinator, row).await? {
            self.wait_monitor
                .entry(row.run_round())
                .or_default()
                .review(coordinator, row, self.runs.get(&row.id))
                .await?;
            if let Some(feed) = self.runs.get_mut(&row.id) {
                return Ok(feed.probe(coordinator).await);
            } else if self.may_adopt(row) {
                let feed = RunFeed::adopt(coordinator, row, self.term).await?;
                self.runs.extend(feed.map(|feed| (row.id, feed)));
            }
        }
        Ok(Fed::Lanes(Vec::new()))
    }

    /// A resumed run waits a lease for its earlier round's last traces, so as not to pay for them again.
    fn may_adopt(&self, row: &RunRow) -> bool {
        let (coordinator, registry) = (&self.coordinator, &self.coordinator.registry);
        let has_waited = now_ms() - row.round_began_at_ms > coordinator.lease.as_millis() as i64;
        row.round == 0
            || (coordinator.is_local() || registry.is_complete())
                && (has_waited || !registry.holds_before(row.id, row.round))
    }

    async fn reconcile(&mut self, beat: u64) -> Result<()> {
        for heard in self.coordinator.registry.workers() {
            for held in &heard.presence.held {
                if let Some(feed) = self
                    .runs
                    .get_mut(&held.of.run)
                    .filter(|feed| feed.of == held.of)
                {
                    feed.hear_of(&held.jobs, heard.beat);
                }
            }
        }
        let lanes: BTreeSet<Lane> = self
            .runs
            .values()
            .flat_map(RunFeed::lanes_with_jobs)
            .collect();
        let mut handed_out = HashMap::new();
        for lane in &lanes {
            handed_out.insert(lane.clone(), self.coordinator.queue.handed_out(lane).await?);
        }
        self.lanes_in_use.send_replace(lanes.into_iter().collect());
        let mut fed = Vec::new();
        for (&run, feed) in &mut self.runs {
            fed.push((
                run,
                feed.reconcile(&self.coordinator, &handed_out, beat).await,
            ));
        }
        self.conclude(fed).await
    }

    async fn top_up(&mut self) -> Result<()> {
        let mut demands = Demands::new();
        for (lane, finishes_a_second) in self
            .runs
            .values()
            .filter(|feed| feed.preflight_task.is_given())
            .flat_map(RunFeed::demands)
        {
            let slots = || {
                self.coordinator
                    .registry
                    .serving(&lane.pool)
                    .map(|worker| worker.slots)
                    .sum()
            };
            demands
                .entry(sharers_of(lane))
                .or_insert_with(|| Demand::new(slots()))
                .add(finishes_a_second);
        }
        let mut fed = Vec::new();
        for (&run, feed) in self
            .runs
            .iter_mut()
            .filter(|(_, feed)| feed.preflight_task.is_given())
        {
            fed.push((run, feed.top_up(&self.coordinator, &demands).await));
        }
        self.conclude(fed).await
    }

    /// Wakes the workers, and lets go of each run whose state is in doubt. The next poll adopts it afresh.
    async fn conclude(&mut self, fed: Vec<(u64, Result<Fed>)>) -> Result<()> {
        let (mut lanes, mut outcome) = (BTreeSet::new(), Ok(()));
        for (run, fed) in fed {
            match fed {
                Ok(Fed::Lanes(fed)) => lanes.extend(fed),
                Ok(Fed::InDoubt) => drop(self.runs.remove(&run)),
                Err(error) => outcome = outcome.and(Err(error)),
            }
        }
        if !lanes.is_empty() {
            self.coordinator
                .queue
                .broadcast(Control::Fed(lanes.into_iter().collect()))
                .await;
        }
        outcome
    }
}
