//! One attempt's sessions, and the tools that they offer now.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use evalfarm_model::result::JobError;
use evalfarm_model::trace::{self, Event};
use futures::future::try_join_all;
use tokio::time::Instant;

use super::Toolbox;
use crate::mcp::Session;
use crate::recorder::millis;
use crate::runtime::Shared;
use crate::{Access, Attempt, Model, Recorder, redact};

pub struct Servers<'a> {
    /// In the order of the job's servers.
    pub sessions: Vec<Arc<Session>>,
    pub toolbox: Arc<Toolbox>,
    /// The indexes of those that have been called since they listed their tools.
    called: BTreeSet<usize>,
    shared: &'a Shared,
    model: &'a Model,
    access: &'a dyn Access,
}

impl<'a> Servers<'a> {
    pub async fn open(
        shared: &'a Arc<Shared>,
        attempt: &Attempt<'a>,
        trace: &mut Recorder,
    ) -> Result<Self, JobError> {
        let at_ms = trace.now_ms();
        let access = &**attempt.access;
        let opening: Vec<_> = attempt
            .servers
            .iter()
            .map(|server| Session::for_job(shared, server, attempt.access))
            .collect();
        let (sessions, listings, waits): (Vec<_>, Vec<_>, Vec<_>) =
            try_join_all(opening).await?.into_iter().collect();
        let toolbox = attempt.model.toolbox(listings, access);
        let servers = Self {
            sessions,
            toolbox,
            called: BTreeSet::new(),
            shared,
            model: attempt.model,
            access,
        };

        for (server, waited) in waits.into_iter().enumerate() {
            let instructions = redact::text(
                servers.sessions[server].identity().instructions.clone(),
                access,
            );
            let instructions_withheld =
                attempt.servers[server].withholds_instructions && !instructions.is_empty();
            let event = trace::Session {
                instructions,
                instructions_withheld,
                ..servers.event(server, at_ms, waited)
            };
            trace.events.push(Event::Session(event));
        }
        Ok(servers)
    }

    pub fn note_call(&mut self, server: usize) {
        self.called.insert(server);
    }

    /// Learns whether the calls so far have changed any server's tools, and is true if they have.
    pub async fn refresh(&mut self, trace: &mut Recorder) -> Result<bool, JobError> {
        let mut has_changed = false;
        while let Some(server) = self.called.pop_first() {
            let session = &self.sessions[server];
            let started = Instant::now();
            let listed = session
                .changed_listing(
                    &self.toolbox.listings[server],
                    self.shared.limits.session_setup,
                )
                .await;
            let Some(listed) = listed.transpose() else {
                continue;
            };
            // Jobs that start later must not find the tools that this one has brought about.
            session.retire();
            let listing = match listed {
                Ok(listing) => listing,
                Err(fault) => return Err(Box::pin(session.explain(fault, self.access)).await),
            };
            let mut listings = self.toolbox.listings.clone();
            listings[server] = listing;
            self.toolbox = self.model.toolbox(listings, self.access);
            let event = self.event(server, trace.at_ms(started), started.elapsed());
            trace.events.push(Event::Session(trace::Session {
                tools_changed: true,
                ..event
            }));
            has_changed = true;
        }
        Ok(has_changed)
    }

    fn event(&self, server: usize, at_ms: f64, took: Duration) -> trace::Session {
        let session = &self.sessions[server];
        let identity = session.identity();
        let offered = &self.toolbox.servers[server];
        trace::Session {
            at_ms,
            duration_ms: millis(took),
            server: session.server_id.to_string(),
            server_name: self.access.redact(&identity.name).into_owned(),
            server_version: self.access.redact(&identity.version).into_owned(),
            protocol: identity.protocol.clone(),
            tools: offered.names.clone(),
            repairs: offered.repairs.clone(),
            ..trace::Session::default()
        }
    }
}
