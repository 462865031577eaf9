//! evalfarm as an MCP server: a thin front on the Farm service, and on the user's workspace.

mod call;
mod error;
mod reply;
mod resources;
mod server;
mod templates;
mod tools;

pub use crate::error::{Error, Result};
pub use crate::server::{Connect, over_http, over_stdio};

/// Teaches a coding agent to work with these tools.
pub const SKILL: &str = include_str!("../../../skills/evalfarm/SKILL.md");
