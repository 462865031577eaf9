//! Short tasks that a coordinator asks of a worker, because only workers reach servers and models.

use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::catalogue::Catalogue;
use crate::result::JobError;
use crate::spec::{Agent, Server};

/// A worker request holds no secret. Like a job, it goes to another worker if the first one dies, and so may run twice.
pub trait WorkerRequest: Serialize + DeserializeOwned + Send + Sync {
    /// Unique among worker requests.
    const KIND: &str;
    type Answer: Serialize + DeserializeOwned + Send;

    /// The worker gives up after this long.
    fn time_limit(&self) -> Duration;

    /// Those whose secrets its answer must not hold.
    fn servers(&self) -> &[Server] {
        &[]
    }
}

/// A worker request or its answer as JSON, on its way.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Payload {
    Inline(String),
    /// Too large for a message, and so in object storage under this id.
    Stored(u128),
}

/// Lists the tools of servers, and reviews them for the agents that will be offered them.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Inspect {
    pub servers: Vec<Server>,
    pub agents: Vec<Agent>,
    /// An agent's index, with the indexes of servers that one of its jobs uses together.
    pub uses: Vec<(usize, Vec<usize>)>,
    /// A server that has not answered by then counts as not reached.
    pub patience: Duration,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Inspection {
    /// In the order of [`Inspect::servers`].
    pub catalogues: Vec<Result<Catalogue, JobError>>,
    /// What a provider would refuse.
    pub faults: Vec<String>,
    pub notices: Vec<String>,
}

impl WorkerRequest for Inspect {
    const KIND: &str = "inspect";
    type Answer = Inspection;

    fn time_limit(&self) -> Duration {
        self.patience + Duration::from_secs(10)
    }

    fn servers(&self) -> &[Server] {
        &self.servers
    }
}
