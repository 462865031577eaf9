//! What all jobs of one run share.

use std::sync::Arc;
use std::time::Duration;

use evalfarm_agent::{Access, Model, Runtime};
use evalfarm_model::result::JobError;
use evalfarm_model::spec::Server;
use evalfarm_queue::RunRound;
use evalfarm_traces::{Plan, Storage};
use moka::future::Cache;

use crate::access::{RunAccess, Trust};
use crate::breakers::Breakers;
use crate::logins::Logins;
use crate::redact::Redactor;

pub struct RunContext {
    pub plan: Arc<Plan>,
    pub access: Arc<dyn Access>,
    /// For each agent. One without a key fails only its own jobs.
    pub models: Vec<Result<Model, JobError>>,
    pub judge: Option<Result<Model, JobError>>,
    pub breakers: Breakers,
}

pub struct RunContexts {
    trust: Trust,
    unique_secrets: Arc<Redactor>,
    pub logins: Arc<Logins>,
    cache: Cache<RunRound, Arc<RunContext>>,
}

impl RunContexts {
    pub fn new(trust: Trust, logins: Logins) -> Self {
        let cache = Cache::builder()
            .max_capacity(256)
            .time_to_idle(Duration::from_secs(120))
            .build();
        Self {
            trust,
            unique_secrets: Arc::default(),
            logins: Arc::new(logins),
            cache,
        }
    }

    pub fn access(&self, folder: &str, servers: &[Server]) -> Arc<dyn Access> {
        let access = RunAccess::new(
            &self.trust,
            folder,
            self.unique_secrets.clone(),
            self.logins.clone(),
        );
        access.learn_secrets(servers);
        Arc::new(access)
    }

    pub async fn get(
        &self,
        of: &RunRound,
        storage: &Storage,
        runtime: &Runtime,
    ) -> evalfarm_traces::Result<Arc<RunContext>> {
        let build = async {
            let plan = storage.plan(&of.folder).await?;
            let access = self.access(&of.folder, &plan.spec.servers);
            let model = |agent| runtime.model(agent, access.clone());
            let (models, judge) = (
                plan.spec.agents.iter().map(model).collect(),
                plan.spec.judge.as_ref().map(model),
            );
            let breakers = Breakers::new(plan.spec.tries_suspects);
            Ok(Arc::new(RunContext {
                plan,
                access,
                models,
                judge,
                breakers,
            }))
        };
        Ok(self.cache.try_get_with_by_ref(of, build).await?)
    }
}
