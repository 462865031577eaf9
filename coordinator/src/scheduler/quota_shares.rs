//! The leader's side of quota: it hears each worker's demand, and answers with its shares.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use evalfarm_queue::{Control, Demand, RunRound, Shares};
use evalfarm_quota::{Amount, Budget, Grant, Pool, Resource};
use tokio::sync::broadcast;

use crate::store::{RunRow, RunState};
use crate::{Coordinator, Error, Result};

const SWEEP_EVERY: Duration = Duration::from_millis(250);
/// A new leader hears every worker's shares before it grants any.
const LISTENS_FIRST: Duration = Duration::from_millis(600);

pub struct Sharing {
    coordinator: Coordinator,
    start: Instant,
    pools: HashMap<String, Pool>,
    budgets: HashMap<RunRound, (RunRow, Budget)>,
    workers: HashMap<String, Account>,
}

struct Account {
    heard_at: Instant,
    /// Starts at random, so that no other leader's version is taken for a confirmation.
    version: u64,
    sent_at: Instant,
    grants: BTreeMap<Resource, Grant>,
    allowances: HashMap<RunRound, Amount>,
    /// For each resource, the runs whose calls wait for it.
    waiting: Vec<(Resource, Vec<u64>)>,
}

impl Sharing {
    pub fn new(coordinator: Coordinator) -> Self {
        Self {
            coordinator,
            start: Instant::now(),
            pools: HashMap::new(),
            budgets: HashMap::new(),
            workers: HashMap::new(),
        }
    }

    pub async fn run(mut self, mut demands: broadcast::Receiver<Arc<Demand>>) {
        let mut sweep = tokio::time::interval(SWEEP_EVERY);
        sweep.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            let mut due = BTreeSet::new();
            tokio::select! {
                Ok(demand) = demands.recv() => {
                    for demand in [demand].into_iter().chain(std::iter::from_fn(|| demands.try_recv().ok())).collect::<Vec<_>>() {
                        due.extend(self.hear(&demand).await);
                    }
                }
                _ = sweep.tick() => self.sweep().await,
            }
            if self.coordinator.is_local() || self.start.elapsed() > LISTENS_FIRST {
                self.rebalance(due).await;
            }
        }
    }

    /// Gives the worker's name if its last shares seem to have been lost.
    async fn hear(&mut self, demand: &Demand) -> Option<String> {
        let (worker, now) = (&demand.worker, Instant::now());
        let account = self.workers.entry(worker.clone()).or_insert_with(|| {
            let (grants, allowances, waiting) = Default::default();
            Account {
                heard_at: now,
                version: fastrand::u64(1..1 << 52),
                sent_at: now,
                grants,
                allowances,
                waiting,
            }
        });
        let is_current = demand.version == account.version;
        let is_overdue = !is_current && account.sent_at.elapsed() > SWEEP_EVERY;
        account.heard_at = now;
        account.waiting = demand
            .claims
            .iter()
            .map(|(resource, _, runs)| (resource.clone(), runs.clone()))
            .collect();
        let is_claimed = |resource: &Resource| {
            demand
                .claims
                .iter()
                .any(|(claimed, ..)| claimed == resource)
        };
        for (given_back, _) in account
            .grants
            .extract_if(.., |resource, _| !is_claimed(resource))
        {
            let pool = self
                .pools
                .get_mut(&self.coordinator.settings.limits_for(&given_back).0);
            pool.into_iter().for_each(|pool| {
                pool.retain(|(name, resource)| name != worker || *resource != given_back)
            });
        }
        account.allowances.retain(|of, _| {
            demand
                .budget_leases
                .iter()
                .any(|(claimed, _)| claimed == of)
        });

        for (resource, claim, _) in &demand.claims {
            let (name, limits) = self.coordinator.settings.limits_for(resource);
            let pool = self.pools.entry(name).or_insert_with(|| Pool::new(limits));
            pool.claim(
                (worker.clone(), resource.clone()),
                claim.clone(),
                is_current,
                self.start.elapsed().as_secs_f64(),
            );
        }
        for (of, claim) in &demand.budget_leases {
            let is_busy = claim.jobs_under_way + claim.calls_waiting > 0;
            if is_busy
                && !self.budgets.contains_key(of)
                && let Err(error) = self.open_budget(of).await
            {
                tracing::debug!(run = of.run, "cannot read the budget: {error}");
            }
            self.budgets
                .get_mut(of)
                .into_iter()
                .for_each(|(_, budget)| budget.claim(worker, *claim, is_current));
        }
        is_overdue.then(|| worker.clone())
    }

    async fn open_budget(&mut self, of: &RunRound) -> Result<()> {
        let run = self.coordinator.store.run(of.run).await?;
        if run.row.state != RunState::Running || run.row.run_round() != *of {
            return Err(Error::NoRun(of.run));
        }
        let budget = Budget::new(run.row.options.budget(), run.spent());
        self.budgets.insert(of.clone(), (run.row, budget));
        Ok(())
    }

    async fn rebalance(&mut self, mut due: BTreeSet<String>) {
        let now = self.start.elapsed().as_secs_f64();
        for ((worker, resource), grant) in
            self.pools.values_mut().flat_map(|pool| pool.rebalance(now))
        {
            self.workers
                .get_mut(&worker)
                .map(|account| account.grants.insert(resource, grant));
            due.insert(worker);
        }
        for (of, (_, budget)) in &mut self.budgets {
            for (worker, allowance) in budget.rebalance() {
                self.workers
                    .get_mut(&worker)
                    .map(|account| account.allowances.insert(of.clone(), allowance));
                due.insert(worker);
            }
        }
        for worker in due {
            let Some(account) = self.workers.get_mut(&worker) else {
                continue;
            };
            (account.version, account.sent_at) = (account.version + 1, Instant::now());
            let (grants, allowances) = (
                account.grants.clone().into_iter().collect(),
                account.allowances.clone().into_iter().collect(),
            );
            self.coordinator
                .queue
                .broadcast(Control::Shares(Shares {
                    worker,
                    version: account.version,
                    grants,
                    allowances,
                }))
                .await;
        }
    }

    /// Frees the shares of workers that have gone, pauses runs that have spent their budgets, and notes who waits for what.
    async fn sweep(&mut self) {
        let coordinator = &self.coordinator;
        let has_gone = |name: &str, account: &Account| {
            coordinator.registry.has_left(name) || account.heard_at.elapsed() > coordinator.lease
        };
        // While NATS is away nobody is heard, and every worker still uses its shares.
        if !coordinator.queue.is_connected() {
            return self
                .workers
                .values_mut()
                .for_each(|account| account.heard_at = Instant::now());
        }
        for (worker, _) in self
            .workers
            .extract_if(|name, account| has_gone(name, account))
        {
            self.pools
                .values_mut()
                .for_each(|pool| pool.retain(|(name, _)| *name != worker));
            self.budgets
                .values_mut()
                .for_each(|(_, budget)| budget.leave(&worker));
        }
        self.pools.retain(|_, pool| !pool.is_empty());

        let mut waits = HashMap::new();
        for (resource, runs) in self
            .workers
            .values()
            .flat_map(|account| &account.waiting)
            .filter(|(_, runs)| !runs.is_empty())
        {
            let limit = self
                .pools
                .get(&coordinator.settings.limits_for(resource).0)
                .and_then(Pool::binding_limit);
            let key = if let Resource::Model { credential, .. } = resource {
                format!(" with key {credential}")
            } else {
                String::new()
            };
            for (&run, limit) in runs
                .iter()
                .zip(std::iter::repeat_with(|| limit.as_ref()).map_while(|limit| limit))
            {
                waits
                    .entry(run)
                    .or_insert_with(BTreeSet::new)
                    .insert(format!("quota: {resource}{key} is held to {limit}"));
            }
        }
        *coordinator.quota_waits.lock() = waits;

        let mut ended = Vec::new();
        for (of, (row, budget)) in &self.budgets {
            let is_over = match budget.is_spent() {
                true => coordinator
                    .pause(row, "its budget is spent. Resume it with a higher --budget-usd or --budget-tokens")
                    .await
                    .is_ok(),
                false => coordinator
                    .store
                    .run_row(of.run)
                    .await
                    .map_or_else(|error| matches!(error, Error::NoRun(_)), |now| now.ended_at_ms.is_some()),
            };
            ended.extend(is_over.then(|| of.clone()));
        }
        self.budgets.retain(|of, _| !ended.contains(of));
    }
}
