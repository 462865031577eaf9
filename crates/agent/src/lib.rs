//! Model providers, the MCP client and the agent loop.

mod access;
mod agent_loop;
mod http;
mod inspect;
mod judge;
mod limits;
mod mcp;
mod model;
mod next_turn;
mod quota;
mod recorder;
mod redact;
mod runtime;
mod steps;
#[cfg(test)]
mod testing;
mod tools;

pub use access::{Access, Launch};
pub use limits::Limits;
pub use model::{Model, ToolFinding};
pub use quota::{Announced, Observation, Permit, Quota, Resource, Unlimited};
pub use recorder::Recorder;
pub use runtime::{Attempt, Runtime};

/// The locks in this crate guard caches, which a panic cannot leave half-changed.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex
        .lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner)
}
