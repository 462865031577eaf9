//! Who may call the service, and the sign-ins to MCP servers that it keeps.

pub(crate) mod guard;
pub(crate) mod logins;
pub(crate) mod tokens;
