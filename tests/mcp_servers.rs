//! What MCP servers may send, beyond plain tools and results.
