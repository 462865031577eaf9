//! A run's preflight, on a task of its own so that the feeder goes on with other runs.

use std::sync::Arc;
use std::time::Duration;

use evalfarm_traces::Plan;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::store::RunRow;
use crate::{Coordinator, Error};

const TRY_EVERY: Duration = Duration::from_millis(250);

#[derive(PartialEq)]
enum State {
    Pending,
    /// It is being tried again.
    Failing(String),
    Given,
}

/// The default is given already, for a round that has begun.
#[derive(Default)]
pub struct PreflightTask(Option<(watch::Receiver<State>, AbortOnDropHandle<()>)>);

impl PreflightTask {
    pub fn seek(coordinator: Coordinator, row: RunRow, plan: Arc<Plan>) -> Self {
        let (state, receiver) = watch::channel(State::Pending);
        let seeking = async move {
            loop {
                let newcomer = coordinator.registry.newcomer.notified();
                match coordinator.preflight(&row, &plan).await {
                    Ok(true) => break,
                    Ok(false) => return,
                    // The run already says that it waits for a worker, and is paused when that lasts.
                    Err(Error::NoWorker(_)) => _ = timeout(TRY_EVERY, newcomer).await,
                    Err(error) => {
                        state.send_replace(State::Failing(error.to_string()));
                        sleep(TRY_EVERY).await;
                    }
                }
            }
            state.send_replace(State::Given);
            coordinator.wake_feeder.notify_one();
        };
        Self(Some((
            receiver,
            AbortOnDropHandle::new(tokio::spawn(seeking)),
        )))
    }

    pub fn is_given(&self) -> bool {
        self.0
            .as_ref()
            .is_none_or(|(state, _)| *state.borrow() == State::Given)
    }

    pub fn trouble(&self) -> Option<String> {
        match &*self.0.as_ref()?.0.borrow() {
            State::Failing(trouble) => Some(format!(
                "a repair: its servers cannot be checked, because {trouble}"
            )),
            _ => None,
        }
    }
}
