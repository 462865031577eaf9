//! Running the worker requests that coordinators send.

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use evalfarm_agent::Access;
use evalfarm_model::consult::{Consult, NextTurn};
use evalfarm_model::worker_request::{Inspect, Payload, WorkerRequest};
use evalfarm_queue::{Assignment, Signal};
use futures::FutureExt;
use parking_lot::Mutex;

use crate::Worker;
use crate::quota::{ADMISSION, JobAdmission};

/// More are ignored, and so wait until their coordinators ask again.
const MAX_AT_ONCE: usize = 32;
/// An answer may be lost, and is then asked for again within a second.
const ANSWER_KEPT_FOR: Duration = Duration::from_secs(15);

type Answer = Result<Payload, String>;

/// By id. `None` while it runs.
#[derive(Default)]
pub struct WorkerRequests(Mutex<HashMap<u64, Option<(Answer, Instant)>>>);

impl Worker {
    /// One arm for each kind of worker request.
    async fn run_worker_request(&self, assignment: &Assignment) -> Answer {
        match assignment.kind.as_str() {
            Inspect::KIND => {
                self.serve(assignment, |worker_request, access| {
                    self.runtime.inspect(worker_request, access)
                })
                .await
            }
            Consult::KIND => {
                self.serve(assignment, |worker_request, access| {
                    self.runtime.consult(worker_request, access)
                })
                .await
            }
            NextTurn::KIND => {
                self.serve(assignment, |worker_request, access| {
                    self.runtime.next_turn(worker_request, access)
                })
                .await
            }
            kind => Err(format!(
                "it does not know the worker request `{kind}`. Upgrade it"
            )),
        }
    }

    async fn serve<E: WorkerRequest, F: Future<Output = E::Answer>>(
        &self,
        assignment: &Assignment,
        work: impl FnOnce(E, Arc<dyn Access>) -> F,
    ) -> Answer {
        let worker_request: E = self
            .storage
            .unpack(&assignment.worker_request)
            .await
            .map_err(|error| error.to_string())?;
        let limit = worker_request.time_limit();
        let access = self
            .contexts
            .access(&assignment.context, worker_request.servers());
        let working = ADMISSION.scope(
            JobAdmission::of_worker_request(),
            work(worker_request, access),
        );
        let answer = tokio::time::timeout(limit, working)
            .await
            .map_err(|_| format!("it took over {limit:?}"))?;
        self.storage
            .payload(&answer)
            .await
            .map_err(|error| error.to_string())
    }

    pub(crate) async fn accept_worker_request(self: &Arc<Self>, assignment: Assignment) {
        let id = assignment.id;
        let known = {
            let mut worker_requests = self.worker_requests.0.lock();
            worker_requests.retain(|_, done| {
                done.as_ref()
                    .is_none_or(|(_, at)| at.elapsed() < ANSWER_KEPT_FOR)
            });
            if !worker_requests.contains_key(&id)
                && worker_requests
                    .values()
                    .filter(|done| done.is_none())
                    .count()
                    < MAX_AT_ONCE
            {
                worker_requests.insert(id, None);
                tokio::spawn(self.clone().answer_worker_request(assignment));
            }
            worker_requests.get(&id).cloned().flatten()
        };
        if let Some((answer, _)) = known {
            self.queue.announce(Signal::Answer { id, answer }).await;
        }
    }

    /// A worker that drains drops its worker requests, and their coordinators ask another.
    async fn answer_worker_request(self: Arc<Self>, assignment: Assignment) {
        let running = AssertUnwindSafe(self.run_worker_request(&assignment)).catch_unwind();
        let Some(answer) = self.draining.run_until_cancelled(running).await else {
            return;
        };
        let answer = answer
            .unwrap_or_else(|_| Err("evalfarm has a bug: see the panic in its log".to_owned()));
        self.worker_requests
            .0
            .lock()
            .insert(assignment.id, Some((answer.clone(), Instant::now())));
        self.queue
            .announce(Signal::Answer {
                id: assignment.id,
                answer,
            })
            .await;
    }
}
