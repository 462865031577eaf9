//! The servers' tools as the model sees them, and the way from its calls back to the servers.

mod call;
mod names;
mod output;
mod schema;
mod servers;
mod structured;

use std::collections::HashMap;

pub use call::{Caller, Done, read_arguments};
pub use schema::adapt;
pub use servers::Servers;

use crate::mcp::Listing;
use crate::model::{Opening, ToolDefinition};
use crate::{Access, redact};

pub struct Toolbox {
    /// What it was made from, in the order of the job's servers.
    pub listings: Vec<Listing>,
    pub servers: Vec<Offered>,
    pub opening: Opening,
    /// From the name that the model sees to the indexes of the server and of its tool.
    routes: HashMap<String, (usize, usize)>,
}

/// One server's tools, as its trace event lists them.
pub struct Offered {
    pub names: Vec<String>,
    pub repairs: Vec<String>,
}

impl Offered {
    /// No tools yet, but what was left out or repaired when the list was read.
    fn with_notes_of(listing: &Listing, access: &dyn Access) -> Self {
        let left_out = listing
            .list
            .left_out
            .iter()
            .map(|tool| format!("{}: left out because {}", tool.name, tool.reason));
        let repaired = listing
            .list
            .repairs
            .iter()
            .map(|repair| format!("{}: {}", repair.tool, repair.what));
        Self {
            names: Vec::new(),
            repairs: left_out
                .chain(repaired)
                .map(|note| redact::text(note, access))
                .collect(),
        }
    }
}

/// What the servers add to the system prompt. Empty when none has instructions for the model.
pub fn instructions(listings: &[Listing], access: &dyn Access) -> String {
    let section = |listing: &Listing| {
        let text = access.redact(listing.instructions.as_ref()?);
        Some(format!(
            "# Instructions from the MCP server `{}`\n\n{text}",
            listing.server_id
        ))
    };
    listings
        .iter()
        .filter_map(section)
        .collect::<Vec<_>>()
        .join("\n\n")
}

impl Toolbox {
    pub fn new(
        listings: Vec<Listing>,
        access: &dyn Access,
        open: impl FnOnce(&[ToolDefinition]) -> Opening,
    ) -> Self {
        let tools: Vec<_> = (listings.iter().enumerate())
            .flat_map(|(server, listing)| {
                listing
                    .list
                    .tools
                    .iter()
                    .map(move |tool| (server, tool, access.redact(&tool.name)))
            })
            .collect();
        let real_names: Vec<_> = tools
            .iter()
            .map(|(server, _, name)| (&*listings[*server].server_id, &**name))
            .collect();

        let mut servers: Vec<_> = listings
            .iter()
            .map(|listing| Offered::with_notes_of(listing, access))
            .collect();
        let mut routes = HashMap::new();
        let mut definitions = Vec::new();
        for ((server, tool, real_name), name) in tools.iter().zip(names::offer(&real_names)) {
            let schema = redact::json(&redact::raw(&tool.input_schema), access);
            let (schema, mut repairs) =
                schema::repair(serde_json::from_str(schema.get()).unwrap_or_default());
            if name != *real_name {
                repairs.insert(0, format!("offered as {name}"));
            }
            let offered = &mut servers[*server];
            routes.insert(name.clone(), (*server, offered.names.len()));
            offered.names.push(real_name.to_string());
            offered.repairs.extend(
                repairs
                    .iter()
                    .map(|repair| format!("{real_name}: {repair}")),
            );
            let description = access
                .redact(tool.description.as_deref().unwrap_or_default())
                .into_owned();
            definitions.push(ToolDefinition {
                name,
                description,
                schema,
            });
        }
        Self {
            opening: open(&definitions),
            listings,
            servers,
            routes,
        }
    }
}
