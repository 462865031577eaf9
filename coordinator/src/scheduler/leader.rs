//! Feeding and recording: always in a local process, and on a farm for as long as this coordinator holds the lease.

use futures::future::OptionFuture;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::scheduler::feed::Feeder;
use crate::scheduler::quota_shares::Sharing;
use crate::scheduler::registry::BEATS_A_LEASE;
use crate::{Coordinator, Result, Size};

const LOCAL_TERM: u64 = 0;

impl Coordinator {
    /// Begins to listen to workers. The future that it gives does the coordinator's work until `shutdown`.
    pub async fn start(
        &self,
        shutdown: CancellationToken,
    ) -> Result<impl Future<Output = ()> + use<>> {
        let listening = self
            .clone()
            .keep_registry(self.queue.signals().await?, self.queue.controls("").await?);
        let listening = AbortOnDropHandle::new(tokio::spawn(listening));
        let coordinator = self.clone();
        Ok(async move {
            match &coordinator.size {
                Size::Local { .. } => drop(
                    shutdown
                        .run_until_cancelled(coordinator.lead(LOCAL_TERM))
                        .await,
                ),
                Size::Farm { name } => coordinator.stand_for_election(name, &shutdown).await,
            }
            drop(listening);
            coordinator.logins.settled().await;
        })
    }

    async fn stand_for_election(&self, name: &str, shutdown: &CancellationToken) {
        while let Some(term) = shutdown.run_until_cancelled(self.win_lease(name)).await {
            tracing::info!(term, "leading");
            self.metrics.is_leader.set(1);
            tokio::select! {
                () = self.lead(term) => {}
                () = self.keep_lease(term) => tracing::warn!(term, "no longer leading: the lease ran out"),
                () = shutdown.cancelled() => {}
            }
            self.metrics.is_leader.set(0);
            *self.troubles.lock() = Default::default();
            timeout(
                self.lease / 5,
                self.store.renew_lease(term, std::time::Duration::ZERO),
            )
            .await
            .ok();
        }
    }

    async fn win_lease(&self, name: &str) -> u64 {
        loop {
            match timeout(self.lease, self.store.take_lease(name, self.lease)).await {
                Ok(Ok(Some(term))) => return term,
                Ok(Err(error)) => tracing::debug!("cannot ask for the lease: {error}"),
                _ => {}
            }
            sleep(self.lease / BEATS_A_LEASE).await;
        }
    }

    /// Returns when another has the lease, or may have it.
    async fn keep_lease(&self, term: u64) {
        let mut safe_until = Instant::now() + self.lease;
        loop {
            sleep(self.lease / 5).await;
            let asked = Instant::now();
            match tokio::time::timeout_at(safe_until, self.store.renew_lease(term, self.lease))
                .await
            {
                Ok(Ok(true)) => safe_until = asked + self.lease,
                Ok(Err(_)) if Instant::now() < safe_until => {}
                _ => return,
            }
        }
    }

    /// Returns only if one of its tasks has panicked.
    async fn lead(&self, term: u64) {
        let (finished, finishes) = mpsc::channel(1024);
        let (lanes, lanes_in_use) = watch::channel(Vec::new());
        let beating = async {
            loop {
                let lanes = lanes_in_use.borrow().clone();
                self.queue
                    .broadcast(evalfarm_queue::Control::Beat {
                        leader: self.registry.id,
                        lanes,
                    })
                    .await;
                sleep(self.lease / BEATS_A_LEASE).await;
            }
        };
        let sharing = AbortOnDropHandle::new(tokio::spawn(
            Sharing::new(self.clone()).run(self.demands.subscribe()),
        ));
        let announcing = AbortOnDropHandle::new(tokio::spawn(self.clone().keep_announcing()));
        let gating = AbortOnDropHandle::new(tokio::spawn(self.clone().keep_gates()));
        let index = (!self.is_local()).then(|| self.clone().keep_index());
        let indexing =
            OptionFuture::from(index.map(|index| AbortOnDropHandle::new(tokio::spawn(index))));
        let recording = AbortOnDropHandle::new(tokio::spawn(self.clone().record_reports(finished)));
        let feeding = AbortOnDropHandle::new(tokio::spawn(
            Feeder::new(self.clone(), term, lanes).run(finishes),
        ));
        let ended = tokio::select! {
            ended = recording => ended,
            ended = feeding => ended,
            ended = gating => ended,
            Some(ended) = indexing => ended,
            ended = sharing => ended,
            ended = announcing => ended,
            never = beating => never,
        };
        self.note(
            |troubles| &mut troubles.feeding,
            "go on",
            ended.map_err(Into::into),
        );
    }
}
