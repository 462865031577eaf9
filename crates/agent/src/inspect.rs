//! Lists servers' tools and reviews them, without calling a tool or a model.

use std::sync::Arc;

use evalfarm_model::catalogue::{Catalogue, LeftOut, ToolInfo};
use evalfarm_model::result::{ErrorKind, JobError};
use evalfarm_model::spec::Server;
use evalfarm_model::worker_request::{Inspect, Inspection};
use futures::StreamExt;
use tokio::time::{Instant, timeout_at};

use crate::mcp::{Session, server_error};
use crate::runtime::Shared;
use crate::{Access, Model, redact};

const SERVERS_AT_ONCE: usize = 16;

pub async fn inspect(
    shared: &Shared,
    worker_request: &Inspect,
    access: &Arc<dyn Access>,
) -> Inspection {
    let deadline = Instant::now() + worker_request.patience;
    let in_time = async |(place, server): (usize, &Server)| {
        let late = || {
            server_error(
                &server.id,
                ErrorKind::Transient,
                &format!("gave no tools within {:?}.", worker_request.patience),
            )
        };
        if Instant::now() >= deadline {
            return (place, Err(late()));
        }
        (
            place,
            timeout_at(deadline, Box::pin(list(shared, server, access)))
                .await
                .unwrap_or_else(|_| Err(late())),
        )
    };
    let listing: Vec<_> = worker_request
        .servers
        .iter()
        .enumerate()
        .map(in_time)
        .collect();
    let mut listed: Vec<_> = futures::stream::iter(listing)
        .buffer_unordered(SERVERS_AT_ONCE)
        .collect()
        .await;
    listed.sort_by_key(|(place, _)| *place);
    let mut inspection = Inspection::default();
    for (_, listed) in listed {
        inspection
            .catalogues
            .push(listed.map(|Listed { catalogue, notices }| {
                inspection.notices.extend(notices);
                catalogue
            }));
    }

    for (index, agent) in worker_request.agents.iter().enumerate() {
        match Model::new(agent, access.clone(), &shared.clients) {
            Ok(model) => {
                let own = worker_request
                    .uses
                    .iter()
                    .filter(|(agent, _)| *agent == index);
                own.for_each(|(_, servers)| review(&model, servers, &mut inspection));
            }
            Err(error) => inspection.notices.push(format!(
                "The tools were not checked for agent `{}`. {error}",
                agent.id
            )),
        }
    }
    inspection
}

struct Listed {
    catalogue: Catalogue,
    /// What was left out or repaired.
    notices: Vec<String>,
}

async fn list(
    shared: &Shared,
    server: &Server,
    access: &Arc<dyn Access>,
) -> Result<Listed, JobError> {
    let (session, listing) = Session::open(shared, server, access).await?;
    let access = &**access;
    let redacted = |text: &str| access.redact(text).into_owned();
    let tools = listing.list.tools.iter().map(|tool| ToolInfo {
        name: redacted(&tool.name),
        description: redacted(tool.description.as_deref().unwrap_or_default()),
        input_schema: serde_json::from_str(
            redact::json(&redact::raw(&tool.input_schema), access).get(),
        )
        .unwrap_or_default(),
    });
    let left_out = listing.list.left_out.iter().map(|tool| LeftOut {
        name: redacted(&tool.name),
        ..tool.clone()
    });
    let identity = session.identity();
    let catalogue = Catalogue {
        server: server.id.clone(),
        name: redacted(&identity.name),
        version: redacted(&identity.version),
        protocol: identity.protocol.clone(),
        instructions: Some(redacted(&identity.instructions)),
        tools: tools.collect(),
        left_out: left_out.collect(),
    };

    let left_out = catalogue
        .left_out
        .iter()
        .map(|tool| format!("Tool `{}`: left out because {}", tool.name, tool.reason));
    let repaired = listing
        .list
        .repairs
        .iter()
        .map(|repair| format!("Tool `{}`: {}", redacted(&repair.tool), repair.what));
    Ok(Listed {
        notices: left_out.chain(repaired).collect(),
        catalogue,
    })
}

fn review(model: &Model, servers: &[usize], inspection: &mut Inspection) {
    let reached = servers
        .iter()
        .filter_map(|&server| inspection.catalogues.get(server)?.as_ref().ok());
    let tools = reached
        .flat_map(|catalogue| &catalogue.tools)
        .map(|tool| (tool.name.clone(), tool.input_schema.clone()));
    for finding in model.review_tools(&tools.collect::<Vec<_>>()) {
        let subject = match finding.tool {
            Some(tool) => format!("Tool `{tool}`"),
            None => format!("Agent `{}`", model.agent().id),
        };
        let list = if finding.is_fatal {
            &mut inspection.faults
        } else {
            &mut inspection.notices
        };
        list.push(format!("{subject}: {}", finding.message));
    }
}
