//! What coordinators and workers tell each other. Messages carry references, never cases or secrets.

use std::fmt;
use std::sync::Arc;

use evalfarm_model::row::ResultRow;
use evalfarm_model::worker_request::Payload;
use evalfarm_oauth::Sealed;
use evalfarm_quota::{Amount, BudgetClaim, Claim, Grant, Priority, Resource};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// One stretch of a run. A resume begins the next round.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RunRound {
    pub run: u64,
    /// The run's folder in object storage.
    pub folder: Arc<str>,
    pub round: u32,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Job {
    pub of: RunRound,
    pub job: u64,
    /// The case's place in the run's shuffled order.
    pub position: u64,
    /// How many workers have gone silent while they held this job.
    pub deaths: u32,
    /// How many more attempts an error that may pass is given.
    pub retries: u32,
    /// The run's next job waits for this result, so it should not linger in a pack.
    pub awaited: bool,
    pub has_budget: bool,
    /// Rises whenever a blocker is worth another try. A worker turns back the jobs of a wave that has met one.
    pub wave: i64,
    /// False for a job that met a blocker where others then did not, so that the fault is its own.
    pub may_wait: bool,
}

impl Job {
    /// From here on the job runs alone on a worker, so that the blame for a death is clear.
    const DEATHS_BEFORE_ALONE: u32 = 2;
    const MAX_DEATHS: u32 = 4;

    pub fn runs_alone(&self) -> bool {
        self.deaths >= Self::DEATHS_BEFORE_ALONE && !self.is_given_up()
    }

    pub fn is_given_up(&self) -> bool {
        self.deaths >= Self::MAX_DEATHS
    }
}

/// The results in one stored pack.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub run: u64,
    pub folder: Arc<str>,
    pub pack: String,
    pub rows: Vec<ResultRow>,
}

/// In the order that workers serve them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Class {
    /// Jobs that were lost and are sent again.
    Again,
    Alone,
    Normal,
}

impl Class {
    const NAMES: [(Self, &str); 3] = [
        (Self::Again, "again"),
        (Self::Alone, "alone"),
        (Self::Normal, "normal"),
    ];
}

/// A first-in, first-out line of one agent's jobs in one run. No run or model stands behind another.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Lane {
    pub class: Class,
    pub priority: Priority,
    pub run: u64,
    pub agent: usize,
    /// A [`digest`] of the model's name.
    pub model: Arc<str>,
    pub pool: Arc<str>,
}

/// Stands for a name that may hold characters which subjects cannot.
pub fn digest(name: &str) -> Arc<str> {
    hex::encode(&Sha256::digest(name)[..8]).into()
}

impl Lane {
    pub(crate) fn parse(name: &str) -> Option<Self> {
        let [class, priority, run, agent, model, pool] =
            name.splitn(6, '-').collect::<Vec<_>>().try_into().ok()?;
        let (class, _) = Class::NAMES.into_iter().find(|&(_, name)| name == class)?;
        let (priority, run, agent) = (
            Priority::named(priority)?,
            run.parse().ok()?,
            agent.parse().ok()?,
        );
        Some(Self {
            class,
            priority,
            run,
            agent,
            model: model.into(),
            pool: pool.into(),
        })
    }
}

impl fmt::Display for Lane {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            class,
            priority,
            run,
            agent,
            model,
            pool,
        } = self;
        write!(
            f,
            "{}-{}-{run}-{agent}-{model}-{pool}",
            Class::NAMES[*class as usize].1,
            priority.name()
        )
    }
}

/// From coordinators to workers. Beats, jobs and shares come only from the leader.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Control {
    /// The leader counts time in the beats that come back to it, so that its own outage is no worker's silence.
    Beat {
        leader: u64,
        lanes: Vec<Lane>,
    },
    /// These lanes have new jobs.
    Fed(Vec<Lane>),
    Stop(RunRound),
    /// Each worker is to leave a run, or one agent of it, to others for the next second.
    Avoid {
        run: u64,
        workers: Vec<(String, Option<usize>)>,
    },
    /// Goes only to its worker.
    Shares(Shares),
    /// Goes only to its worker, again and again until it is answered.
    WorkerRequest(Assignment),
    /// The answer to a [`TokenRequest`], which only its sender can open.
    Token {
        worker: String,
        public_key: String,
        sealed: Sealed,
    },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Assignment {
    pub id: u64,
    pub worker: String,
    pub kind: String,
    /// Locally, the key of the context that has the worker request's folder and typed secrets.
    pub context: String,
    pub worker_request: Payload,
}

/// All that one worker may use. Each replaces the one before.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Shares {
    pub worker: String,
    pub version: u64,
    pub grants: Vec<(Resource, Grant)>,
    pub allowances: Vec<(RunRound, Amount)>,
}

/// From a worker to the coordinators.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Signal {
    Presence(Presence),
    Demand(Demand),
    Token(TokenRequest),
    Answer {
        id: u64,
        answer: Result<Payload, String>,
    },
}

/// Asks for the access token of a stored sign-in.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TokenRequest {
    pub worker: String,
    pub login: String,
    /// The fingerprint of a token that the server has refused.
    pub refused: Option<String>,
    /// Made for this request alone.
    pub public_key: String,
}

/// All that one worker holds and wants.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Demand {
    pub worker: String,
    /// Of the last [`Shares`] that it received.
    pub version: u64,
    /// Each with the runs whose calls are waiting.
    pub claims: Vec<(Resource, Claim, Vec<u64>)>,
    pub budget_leases: Vec<(RunRound, BudgetClaim)>,
}

/// A worker's heartbeat.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Presence {
    pub worker: String,
    pub version: String,
    pub pools: Vec<String>,
    pub slots: usize,
    pub running: usize,
    pub draining: bool,
    /// The worker's last word before it exits.
    pub leaving: bool,
    /// Why it cannot store or report results just now.
    pub trouble: Option<String>,
    /// Jobs that it has taken and not yet reported.
    pub held: Vec<Held>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Held {
    pub of: RunRound,
    pub jobs: Vec<u64>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lane_is_found_again_from_its_name() {
        for (class, _) in Class::NAMES {
            let lane = Lane {
                class,
                priority: Priority::Low,
                run: 7,
                agent: 2,
                model: digest("a/b.c *"),
                pool: "eu-west_1".into(),
            };
            assert_eq!(Lane::parse(&lane.to_string()), Some(lane));
        }
    }
}
