//! Permission to send a request, and what the reply showed of the limits.

use std::time::Duration;

use async_trait::async_trait;
use evalfarm_model::result::Usage;
pub use evalfarm_quota::Resource;

#[async_trait]
pub trait Quota: Send + Sync {
    /// Awaited before every model request, retries and judge calls too, and before every tool call.
    /// Waiting is not on the agent's clock.
    async fn acquire(&self, resource: &Resource, estimated_tokens: u64) -> Box<dyn Permit>;
}

/// Dropped unsettled when the job is cancelled.
pub trait Permit: Send {
    fn settle(self: Box<Self>, seen: Observation);
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Observation {
    /// Refused for its rate. Such a request is not also `failed`.
    pub throttled: bool,
    pub failed: bool,
    pub retry_after: Option<Duration>,
    pub usage: Option<Usage>,
    /// The provider may have worked on the request. A budget then bears an estimate, unless there is `usage`.
    pub may_be_billed: bool,
    pub requests: Option<Announced>,
    pub tokens: Option<Announced>,
    pub input_tokens: Option<Announced>,
    pub output_tokens: Option<Announced>,
}

/// A limit, as rate-limit headers give it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Announced {
    pub per_minute: u64,
    pub remaining: Option<u64>,
    pub reset: Option<Duration>,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Unlimited;

#[async_trait]
impl Quota for Unlimited {
    async fn acquire(&self, _: &Resource, _: u64) -> Box<dyn Permit> {
        Box::new(Self)
    }
}

impl Permit for Unlimited {
    fn settle(self: Box<Self>, _: Observation) {}
}
