//! Running the errands that coordinators send.

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use evalfarm_agent::Access;
use evalfarm_model::consult::{Consult, NextTurn};
use evalfarm_model::errand::{Errand, Inspect, Parcel};
use evalfarm_queue::{Assignment, Signal};
use futures::FutureExt;
use parking_lot::Mutex;

use crate::Worker;
use crate::quota::{STANDING, Standing};

/// More are ignored, and so wait until their coordinators ask again.
const MOST_AT_ONCE: usize = 32;
/// An answer may be lost, and is then asked for again within a second.
const ANSWER_KEPT_FOR: Duration = Duration::from_secs(15);

type Answer = Result<Parcel, String>;

/// By id. `None` while it runs.
#[derive(Default)]
pub struct Errands(Mutex<HashMap<u64, Option<(Answer, Instant)>>>);

impl Worker {
    /// One arm for each kind of errand.
    async fn run_errand(&self, assignment: &Assignment) -> Answer {
        match assignment.kind.as_str() {
            Inspect::KIND => self.serve(assignment, |errand, access| self.runtime.inspect(errand, access)).await,
            Consult::KIND => self.serve(assignment, |errand, access| self.runtime.consult(errand, access)).await,
            NextTurn::KIND => self.serve(assignment, |errand, access| self.runtime.next_turn(errand, access)).await,
            kind => Err(format!("it does not know the errand `{kind}`. Upgrade it")),
        }
    }

    async fn serve<E: Errand, F: Future<Output = E::Answer>>(
        &self,
        assignment: &Assignment,
        work: impl FnOnce(E, Arc<dyn Access>) -> F,
    ) -> Answer {
        let errand: E = self.storage.unpack(&assignment.errand).await.map_err(|error| error.to_string())?;
        let limit = errand.time_limit();
        let access = self.contexts.access(&assignment.context, errand.servers());
        let working = STANDING.scope(Standing::of_errand(), work(errand, access));
        let answer = tokio::time::timeout(limit, working).await.map_err(|_| format!("it took over {limit:?}"))?;
        self.storage.parcel(&answer).await.map_err(|error| error.to_string())
    }

    pub(crate) async fn accept_errand(self: &Arc<Self>, assignment: Assignment) {
        let id = assignment.id;
        let known = {
            let mut errands = self.errands.0.lock();
            errands.retain(|_, done| done.as_ref().is_none_or(|(_, at)| at.elapsed() < ANSWER_KEPT_FOR));
            if !errands.contains_key(&id) && errands.values().filter(|done| done.is_none()).count() < MOST_AT_ONCE {
                errands.insert(id, None);
                tokio::spawn(self.clone().answer_errand(assignment));
            }
            errands.get(&id).cloned().flatten()
        };
        if let Some((answer, _)) = known {
            self.queue.announce(Signal::Answer { id, answer }).await;
        }
    }

    /// A worker that drains drops its errands, and their coordinators ask another.
    async fn answer_errand(self: Arc<Self>, assignment: Assignment) {
        let running = AssertUnwindSafe(self.run_errand(&assignment)).catch_unwind();
        let Some(answer) = self.draining.run_until_cancelled(running).await else { return };
        let answer = answer.unwrap_or_else(|_| Err("evalfarm has a bug: see the panic in its log".to_owned()));
        self.errands.0.lock().insert(assignment.id, Some((answer.clone(), Instant::now())));
        self.queue.announce(Signal::Answer { id: assignment.id, answer }).await;
    }
}
