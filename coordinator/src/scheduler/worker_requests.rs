//! Asking a worker to do something short, and waiting for its answer. Any coordinator can, leader or not.

use std::collections::HashMap;
use std::time::Duration;

use evalfarm_evalfile::trust::LocalContext;
use evalfarm_model::worker_request::{Payload, WorkerRequest};
use evalfarm_queue::{Assignment, Control};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::timeout;

use crate::{Coordinator, Error, LOCAL_POOL, Result, Size};

/// Messages may be lost, and a worker answers a repeat without doing the work again.
const ASK_EVERY: Duration = Duration::from_millis(500);
/// Beyond the worker request's own limit, for finding a worker and for the way there and back.
const LEEWAY: Duration = Duration::from_secs(15);

/// The worker request may be what kills them.
const MAX_DEATHS: u32 = 2;

type Answer = std::result::Result<Payload, String>;

#[derive(Default)]
pub struct Awaited(Mutex<HashMap<u64, oneshot::Sender<Answer>>>);

impl Awaited {
    /// Every coordinator hears every answer.
    pub fn hear(&self, id: u64, answer: Answer) {
        self.0
            .lock()
            .remove(&id)
            .map(|waiting| waiting.send(answer));
    }

    fn expect(&self) -> (u64, oneshot::Receiver<Answer>) {
        let (id, (sender, receiver), mut waiting) =
            (fastrand::u64(..), oneshot::channel(), self.0.lock());
        waiting.retain(|_, sender| !sender.is_closed());
        waiting.insert(id, sender);
        (id, receiver)
    }
}

impl Coordinator {
    /// For a worker request that belongs to no run. On a farm, `context` is not used.
    pub(crate) async fn worker_request<E: WorkerRequest>(
        &self,
        worker_request: &E,
        pool: &str,
        context: LocalContext,
    ) -> Result<E::Answer> {
        let Size::Local { contexts, .. } = &self.size else {
            return self.worker_request_for_run(worker_request, pool, "").await;
        };
        let key = format!("errand-{}", fastrand::u64(..));
        contexts.insert(&key, context);
        let answer = self
            .worker_request_for_run(worker_request, pool, &key)
            .await;
        contexts.remove(&key);
        answer
    }

    pub(crate) async fn worker_request_for_run<E: WorkerRequest>(
        &self,
        worker_request: &E,
        pool: &str,
        folder: &str,
    ) -> Result<E::Answer> {
        let pool = if self.is_local() { LOCAL_POOL } else { pool };
        let (limit, mut worker) = (
            worker_request.time_limit() + LEEWAY,
            self.any_worker(pool).await?,
        );
        let payload = self.storage.payload(worker_request).await?;
        let (id, mut answered) = self.worker_requests.expect();
        let asking = async {
            let mut deaths = 0;
            loop {
                let (kind, context, worker_request) =
                    (E::KIND.to_owned(), folder.to_owned(), payload.clone());
                self.queue
                    .broadcast(Control::WorkerRequest(Assignment {
                        id,
                        worker: worker.clone(),
                        kind,
                        context,
                        worker_request,
                    }))
                    .await;
                if let Ok(Ok(answer)) = timeout(ASK_EVERY, &mut answered).await {
                    return Ok(answer);
                }
                if !self
                    .registry
                    .serving(pool)
                    .any(|serving| serving.worker == worker)
                {
                    let is_alive = self
                        .registry
                        .workers()
                        .iter()
                        .any(|heard| heard.presence.worker == worker);
                    deaths += u32::from(!is_alive && !self.registry.has_left(&worker));
                    if deaths == MAX_DEATHS {
                        return Err(Error::WorkersDied(deaths));
                    }
                    worker = self.next_worker(pool).await;
                }
            }
        };
        let answer: Result<Answer> = timeout(limit, asking)
            .await
            .unwrap_or_else(|_| Ok(Err(format!("no answer came in {limit:?}"))));
        self.storage.discard(&payload).await;
        let answer = answer?.map_err(|problem| Error::WorkerRequest { worker, problem })?;
        let unpacked = self.storage.unpack(&answer).await;
        self.storage.discard(&answer).await;
        Ok(unpacked?)
    }

    /// A worker that has gone is often replaced in a moment.
    async fn next_worker(&self, pool: &str) -> String {
        loop {
            match self.any_worker(pool).await {
                Ok(worker) => return worker,
                Err(_) => _ = timeout(ASK_EVERY, self.registry.newcomer.notified()).await,
            }
        }
    }

    /// Waits only while a worker may exist that has not been heard from yet.
    async fn any_worker(&self, pool: &str) -> Result<String> {
        loop {
            let newcomer = self.registry.newcomer.notified();
            let workers: Vec<_> = self.registry.serving(pool).collect();
            match workers
                .iter()
                .min_by_key(|worker| (worker.trouble.is_some(), fastrand::u32(..)))
            {
                Some(worker) => return Ok(worker.worker.clone()),
                None if self.registry.is_complete() => {
                    return Err(Error::NoWorker(pool.to_owned()));
                }
                None => _ = timeout(ASK_EVERY, newcomer).await,
            }
        }
    }
}
