//! One job as the gates know it. The agent's calls find it through their task.

use std::sync::Arc;

use evalfarm_model::result::Usage;
use evalfarm_model::spec::Price;
use evalfarm_quota::{Amount, Priority, Purse, Wait};
use parking_lot::Mutex;

use super::gate::{Caller, Gate, now};
use crate::lanes::Starting;

tokio::task_local! {
    pub static STANDING: Arc<Standing>;
}

pub struct Standing {
    run: u64,
    priority: Priority,
    purse: Option<Arc<Gate<Purse>>>,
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
    standing: Arc<Standing>,
    pub usage: Usage,
}

impl Standing {
    pub fn new(run: u64, priority: Priority, purse: Option<Arc<Gate<Purse>>>, starting: Starting) -> Arc<Self> {
        Arc::new(Self {
            run,
            priority,
            purse,
            state: Mutex::new(State { starting: Some(starting), ..State::default() }),
        })
    }

    /// Someone is waiting for an errand, and it belongs to no run or budget.
    pub fn of_errand() -> Arc<Self> {
        Arc::new(Self { run: 0, priority: Priority::High, purse: None, state: Mutex::default() })
    }

    pub(super) async fn pass<R, T>(&self, gate: &Gate<R>, admit: impl FnMut(&mut R, f64) -> Result<T, Wait>) -> T {
        let (caller, asked) =
            (Caller { run: self.run, priority: self.priority, is_new: self.state.lock().starting.is_some() }, now());
        let pass = gate.pass(caller, admit).await;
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
        if let Some(purse) = &self.purse {
            self.pass(purse, |purse, _| purse.admit(true)).await;
            self.state.lock().is_funded = true;
        }
    }

    pub(super) async fn charge(self: &Arc<Self>) -> Option<Charge> {
        // A funded job's first call must not queue behind jobs that wait for this one to end.
        let (purse, caller) = (self.purse.as_ref()?, Caller { run: self.run, priority: self.priority, is_new: false });
        purse.pass(caller, |purse, _| purse.admit(false)).await;
        Some(Charge { standing: self.clone(), usage: Usage::default() })
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        let mut state = self.standing.state.lock();
        let cost = [
            state.price.map_or(0.0, |price| price.of_call(self.usage)),
            self.usage.input as f64 + self.usage.output as f64,
        ];
        state.spent = [0, 1].map(|unit| state.spent[unit] + cost[unit]);
        self.standing.purse.iter().for_each(|purse| purse.change(|purse, _| purse.settle(cost)));
    }
}

impl Drop for Standing {
    fn drop(&mut self) {
        let state = self.state.get_mut();
        if let Some(purse) = self.purse.as_ref().filter(|_| state.is_funded) {
            purse.change(|purse, _| purse.end_job(state.spent));
        }
    }
}
