//! This worker's limit on model requests.

use std::num::NonZeroU32;

use async_trait::async_trait;
use evalfarm_agent::{Observation, Permit, Quota, Resource};
use governor::{DefaultKeyedRateLimiter, RateLimiter};

pub struct Limits(Option<DefaultKeyedRateLimiter<Resource>>);

struct Granted;

impl Limits {
    pub fn new(requests_per_minute: Option<NonZeroU32>) -> Self {
        Self(
            requests_per_minute
                .map(|rate| RateLimiter::keyed(governor::Quota::per_minute(rate).allow_burst(NonZeroU32::MIN))),
        )
    }
}

#[async_trait]
impl Quota for Limits {
    async fn acquire(&self, resource: &Resource, _estimated_tokens: u64) -> Box<dyn Permit> {
        if let (Some(limiter), Resource::Model { .. }) = (&self.0, resource) {
            limiter.until_key_ready(resource).await;
        }
        Box::new(Granted)
    }
}

impl Permit for Granted {
    fn settle(self: Box<Self>, _seen: Observation) {}
}
