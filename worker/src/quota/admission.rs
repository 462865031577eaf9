//! One job as the admission queues know it. The agent's calls find it through their task.

use std::sync::Arc;

use evalfarm_model::result::Usage;
use evalfarm_model::spec::Price;
use evalfarm_quota::{Amount, BudgetLease, Priority, Wait};
use parking_lot::Mutex;

use super::admission_queue::{AdmissionQueue, Caller, now};
use crate::lanes::Starting;

tokio::task_local! {
    pub static ADMISSION: Arc<JobAdmission>;
}

pub struct JobAdmission {
    run: u64,
    priority: Priority,
    budget_lease: Option<Arc<AdmissionQueue<BudgetLease>>>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Until its first model call is admitted.
    starting: Option<Starting>,
    waited: f64,
    is_funded: bool,
    /// Of the model that it is calling: the agent's, and later the judge's.
    price: Option<Price>,
    spent: Amount,
}

/// A call that the budget has admitted. It is charged when dropped.
pub struct Charge {
    admission: Arc<JobAdmission>,
    pub usage: Usage,
}

impl JobAdmission {
    pub fn new(
        run: u64,
        priority: Priority,
        budget_lease: Option<Arc<AdmissionQueue<BudgetLease>>>,
        starting: Starting,
    ) -> Arc<Self> {
        Arc::new(Self {
            run,
            priority,
            budget_lease,
            state: Mutex::new(State {
                starting: Some(starting),
                ..State::default()
            }),
        })
    }

    /// Someone is waiting for a worker request, and it belongs to no run or budget.
    pub fn of_worker_request() -> Arc<Self> {
        Arc::new(Self {
            run: 0,
            priority: Priority::High,
            budget_lease: None,
            state: Mutex::default(),
        })
    }

    pub(super) async fn pass<R, T>(
        &self,
        admission_queue: &AdmissionQueue<R>,
        admit: impl FnMut(&mut R, f64) -> Result<T, Wait>,
    ) -> T {
        let (caller, asked) = (
            Caller {
                run: self.run,
                priority: self.priority,
                is_new: self.state.lock().starting.is_some(),
            },
            now(),
        );
        let pass = admission_queue.pass(caller, admit).await;
        self.state.lock().waited += now() - asked;
        pass
    }

    pub(super) fn begin(&self) {
        let mut state = self.state.lock();
        if let Some(starting) = state.starting.take() {
            starting.begun_after(state.waited);
        }
    }

    pub fn pay_at(&self, price: Option<Price>) {
        self.state.lock().price = price;
    }

    /// Waits until the run's budget, if it has one, can bear one more job.
    pub async fn funded(&self) {
        if let Some(budget_lease) = &self.budget_lease {
            self.pass(budget_lease, |budget_lease, _| budget_lease.admit(true))
                .await;
            self.state.lock().is_funded = true;
        }
    }

    pub(super) async fn charge(self: &Arc<Self>) -> Option<Charge> {
        // A funded job's first call must not queue behind jobs that wait for this one to end.
        let (budget_lease, caller) = (
            self.budget_lease.as_ref()?,
            Caller {
                run: self.run,
                priority: self.priority,
                is_new: false,
            },
        );
        budget_lease
            .pass(caller, |budget_lease, _| budget_lease.admit(false))
            .await;
        Some(Charge {
            admission: self.clone(),
            usage: Usage::default(),
        })
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        let mut state = self.admission.state.lock();
        let cost = [
            state.price.map_or(0.0, |price| price.of_call(self.usage)),
            self.usage.input as f64 + self.usage.output as f64,
        ];
        state.spent = [0, 1].map(|unit| state.spent[unit] + cost[unit]);
        self.admission.budget_lease.iter().for_each(|budget_lease| {
            budget_lease.change(|budget_lease, _| budget_lease.settle(cost))
        });
    }
}

impl Drop for JobAdmission {
    fn drop(&mut self) {
        let state = self.state.get_mut();
        if let Some(budget_lease) = self.budget_lease.as_ref().filter(|_| state.is_funded) {
            budget_lease.change(|budget_lease, _| budget_lease.end_job(state.spent));
        }
    }
}
