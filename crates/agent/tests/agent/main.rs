//! The agent against the simulator, and against providers and servers that misbehave. All are on loopback.

// Clippy's exemption for tests does not reach their helpers.
#![allow(clippy::unwrap_used)]

mod api_choice;
mod changing_tools;
mod every_api;
mod flawed_replies;
mod http_servers;
mod instructions;
mod judge;
mod mock;
mod prompt_cache;
mod providers;
mod rig;
mod sdk_types;
mod stdio_servers;
mod steps;
mod tools;
mod turns;
mod wires;
