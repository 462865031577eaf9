//! The ways in: gRPC, JSON, and the pages and MCP server that share the port.

pub(crate) mod fronts;
pub(crate) mod http;
pub(crate) mod json_api;
pub(crate) mod metrics;
pub(crate) mod service;
pub(crate) mod status;
