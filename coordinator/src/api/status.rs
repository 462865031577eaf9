//! The farm just now: its workers, its backlog and the quota in use.

use std::collections::BTreeMap;

use evalfarm_proto::{FarmStatus, Pool, QuotaUse, UnitUse, Worker};
use evalfarm_quota::{Claim, Resource, UNITS};

use crate::{Coordinator, Result};

/// `claims` are those of all workers on one limit.
fn quota_use(names: Vec<String>, most_at_once: Option<u32>, claims: &[&Claim]) -> QuotaUse {
    let unit = |(index, name): (usize, &str)| {
        let limit = claims
            .iter()
            .filter_map(|claim| claim.held?.rates[index])
            .reduce(f64::min);
        let used: f64 = claims.iter().map(|claim| claim.used[index]).sum();
        let is_shown = limit.is_some() || index == 0;
        is_shown.then(|| UnitUse {
            unit: name.to_owned(),
            used_per_minute: used * 60.0,
            limit_per_minute: limit.map(|limit| limit * 60.0),
        })
    };
    QuotaUse {
        resource: names.join(", "),
        units: UNITS.into_iter().enumerate().filter_map(unit).collect(),
        in_flight: claims.iter().map(|claim| claim.in_flight).sum(),
        most_in_flight: most_at_once,
        waiting: claims.iter().map(|claim| claim.waiting).sum(),
    }
}

impl Coordinator {
    /// Every coordinator hears the workers' claims, so this needs no leader.
    fn quota_in_use(&self) -> Vec<QuotaUse> {
        let (demands, mut limits) = (self.registry.recent_demands(), BTreeMap::new());
        for (resource, claim, _) in demands.iter().flat_map(|demand| &demand.claims) {
            let (key, set) = self.settings.limits_for(resource);
            let (names, _, claims) =
                limits
                    .entry(key)
                    .or_insert((Vec::new(), set.concurrency, Vec::new()));
            let part = match resource {
                Resource::Model { .. } => "",
                Resource::Server { .. } => ", tool calls",
                Resource::Sessions { .. } => ", sessions",
            };
            names.extend(Some(format!("{resource}{part}")).filter(|name| !names.contains(name)));
            claims.push(claim);
        }
        limits
            .into_values()
            .map(|(names, most, claims)| quota_use(names, most, &claims))
            .collect()
    }

    pub(crate) async fn status(&self) -> Result<FarmStatus> {
        let runs = self
            .summaries(
                self.store
                    .completed(self.store.running_runs().await?)
                    .await?,
            )
            .await?;
        let workers: Vec<_> = self
            .registry
            .workers()
            .into_iter()
            .map(|heard| heard.presence)
            .collect();
        let mut backlogs: BTreeMap<&str, u64> = workers
            .iter()
            .flat_map(|worker| &worker.pools)
            .map(|pool| (&**pool, 0))
            .collect();
        for run in runs.iter().filter(|run| run.is_running()) {
            let pool = if self.is_local() {
                crate::LOCAL_POOL
            } else {
                &run.pool
            };
            *backlogs.entry(pool).or_default() += run.counts().open;
        }
        let pools = backlogs.into_iter().map(|(name, backlog)| {
            let slots: Vec<_> = self
                .registry
                .serving(name)
                .map(|worker| worker.slots as u64)
                .collect();
            Pool {
                name: name.to_owned(),
                workers: slots.len() as u64,
                slots: slots.iter().sum(),
                backlog,
            }
        });
        let pools = pools.collect();
        let workers = workers.iter().map(|worker| Worker {
            name: worker.worker.clone(),
            version: worker.version.clone(),
            pools: worker.pools.clone(),
            slots: worker.slots as u64,
            running: worker.running as u64,
            draining: worker.draining,
            trouble: worker.trouble.clone().unwrap_or_default(),
        });
        let leader = if self.is_local() {
            None
        } else {
            self.store.leader().await?
        }
        .unwrap_or_default();
        Ok(FarmStatus {
            workers: workers.collect(),
            pools,
            runs,
            leader,
            quota: self.quota_in_use(),
        })
    }
}
