//! A local run's coordinator and worker, at work in this process.

use std::sync::Arc;
use std::time::Duration;

use evalfarm_coordinator::Coordinator;
use evalfarm_worker::{Settings, Trust, Worker};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::Result;
use crate::farm::{Farm, Local};

const PACK_DELAY: Duration = Duration::from_millis(200);
/// A farm waits for its operator. On one machine a disk that keeps failing is full or broken, and the user should hear.
const TROUBLE_BORNE: Duration = Duration::from_secs(2);

pub struct Engine {
    coordinator: Coordinator,
    worker: Arc<Worker>,
    working: JoinHandle<std::result::Result<(), evalfarm_worker::Error>>,
    coordinating: JoinHandle<()>,
    shutdown: CancellationToken,
}

impl Farm {
    /// Locally, gives `call` a worker for its worker requests.
    pub async fn with_worker<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        let Some(local) = &self.local else {
            return call.await;
        };
        let engine = Engine::start(local, None).await?;
        let [interrupt] = crate::signals::listen()?;
        let outcome = interrupt.run_until_cancelled(call).await;
        engine.stop().await;
        outcome.unwrap_or(Err(crate::Error::Interrupted))
    }
}

impl Engine {
    pub async fn start(local: &Local, concurrency: Option<u32>) -> Result<Self> {
        let settings = Settings {
            name: "local".to_owned(),
            pools: vec![evalfarm_coordinator::LOCAL_POOL.to_owned()],
            concurrency,
            requests_per_minute: None,
            pack_delay: PACK_DELAY,
            trust: Trust::Own(local.contexts.clone()),
        };
        let worker = Worker::new(settings, local.queue.clone(), local.storage.clone())?;
        let shutdown = CancellationToken::new();
        let coordinating = tokio::spawn(local.coordinator.start(shutdown.clone()).await?);
        let working = tokio::spawn(worker.clone().run());
        Ok(Self {
            coordinator: local.coordinator.clone(),
            worker,
            working,
            coordinating,
            shutdown,
        })
    }

    /// Resolves when storing or recording has kept failing.
    pub fn trouble(&self) -> impl Future<Output = String> + use<> {
        let (worker, coordinator) = (self.worker.clone(), self.coordinator.clone());
        async move {
            let mut fine_at = Instant::now();
            loop {
                sleep(TROUBLE_BORNE / 20).await;
                match worker.trouble().or_else(|| coordinator.trouble()) {
                    Some(trouble) if fine_at.elapsed() > TROUBLE_BORNE => return trouble,
                    Some(_) => {}
                    None => fine_at = Instant::now(),
                }
            }
        }
    }

    /// Ends what still runs, and waits until its traces are stored and its sessions closed.
    pub async fn stop(mut self) {
        self.worker.abort();
        let trouble = self.trouble();
        tokio::select! {
            _ = &mut self.working => {}
            _ = trouble => {}
        }
        self.shutdown.cancel();
        self.coordinating.await.ok();
    }
}

/// An engine that outlives its runs, for a process that serves others.
pub struct Resident {
    engine: Engine,
    releasing: AbortOnDropHandle<()>,
}

impl Resident {
    pub async fn start(local: &Local) -> Result<Self> {
        let engine = Engine::start(local, None).await?;
        Ok(Self {
            engine,
            releasing: AbortOnDropHandle::new(tokio::spawn(
                local.coordinator.clone().keep_releasing(),
            )),
        })
    }

    /// Runs that have not ended are left to be resumed.
    pub async fn stop(self) -> Result<()> {
        drop(self.releasing);
        let coordinator = self.engine.coordinator.clone();
        self.engine.stop().await;
        Ok(coordinator.release_ended().await?)
    }
}
