//! Sharing quota and budgets across a farm. Times here are seconds on the caller's own clock.
//!
//! A worker admits each call by its [`Meter`] and, under a budget, its [`BudgetLease`], so no call waits on a round trip.
//! It sends [`Claim`]s to the leader, whose [`Pool`]s and [`Budget`]s answer with [`Grant`]s and allowances.

mod budget;
mod learner;
mod meter;
mod pool;
mod shares;
#[cfg(test)]
mod simulation;
mod window;

use std::fmt;
use std::sync::Arc;

use evalfarm_model::spec::Provider;
use serde::{Deserialize, Serialize};

pub use self::budget::{Amount, Budget, BudgetClaim, BudgetLease};
pub use self::meter::{Meter, Reservation, Seen};
pub use self::pool::{Claimant, Pool};
pub use self::window::Window;

/// Something that has limits.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Resource {
    /// `credential` is 12 hex digits of a SHA-256 over the endpoint and the key.
    Model {
        provider: Provider,
        model: Arc<str>,
        credential: Arc<str>,
    },
    /// A server's tool calls.
    Server { id: Arc<str> },
    /// The jobs that use a server at once.
    Sessions { id: Arc<str> },
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Model {
                provider, model, ..
            } => write!(f, "{}:{model}", provider.name()),
            Self::Server { id } | Self::Sessions { id } => write!(f, "server {id}"),
        }
    }
}

/// The most urgent first.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(rename_all = "snake_case")]
pub enum Priority {
    High,
    #[default]
    Normal,
    Low,
}

impl Priority {
    pub const ALL: [Self; 3] = [Self::High, Self::Normal, Self::Low];
    const MAX_JOBS_OF_A_SMALL_RUN: u64 = 500;

    /// Someone is usually waiting for a small run.
    pub fn for_run_of(jobs: u64) -> Self {
        if jobs <= Self::MAX_JOBS_OF_A_SMALL_RUN {
            Self::High
        } else {
            Self::Normal
        }
    }

    pub fn name(self) -> &'static str {
        ["high", "normal", "low"][self as usize]
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL
            .into_iter()
            .find(|priority| priority.name() == name)
    }

    /// Each priority gets nine times the share of the next, so none starves.
    pub fn weight(self) -> f64 {
        [81.0, 9.0, 1.0][self as usize]
    }
}

/// What providers count.
pub const UNITS: [&str; 4] = ["requests", "tokens", "input tokens", "output tokens"];
const REQUESTS: usize = 0;

/// For each of [`UNITS`], so many a second, if there is a limit.
pub type Rates = [Option<f64>; 4];

fn lower(a: Option<f64>, b: Option<f64>) -> Option<f64> {
    a.into_iter().chain(b).reduce(f64::min)
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Limits {
    pub rates: Rates,
    pub concurrency: Option<u32>,
}

/// A worker's part of one resource.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Grant {
    /// The whole farm's.
    pub rates: Rates,
    pub fraction: f64,
    /// How many seconds' worth may be saved up and spent at once.
    pub burst: f64,
    /// This worker's own calls at once.
    pub concurrency: Option<u32>,
}

/// What a worker holds of one resource, and what it has seen.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Claim {
    pub held: Option<Grant>,
    pub in_flight: u32,
    pub waiting: u32,
    /// The share of recent time in which a call was waiting for its rate.
    pub blocked: f64,
    /// Of the most urgent recent call.
    pub priority: Priority,
    /// Recent use, a second.
    pub used: [f64; 4],
    /// Running totals, so that a lost claim loses no count.
    pub admitted: u64,
    pub throttled: u64,
    pub announced: Rates,
    /// The most seconds' worth that the provider has said were left.
    pub announced_burst: f64,
}

/// When a waiting call may go.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Wait {
    Until(f64),
    /// For a grant, or for another call to end.
    ForChange,
}

/// An amount a second, over about the last second.
#[derive(Debug, Clone, Copy, Default)]
pub struct Rate {
    value: f64,
    at: f64,
}

impl Rate {
    pub fn at(&self, now: f64) -> f64 {
        self.value * (self.at - now).min(0.0).exp()
    }

    pub fn add(&mut self, amount: f64, now: f64) {
        *self = Self {
            value: (self.at(now) + amount).max(0.0),
            at: now,
        };
    }
}

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(7);
    proptest::test_runner::Config {
        rng_seed,
        failure_persistence: None,
        ..Default::default()
    }
}
