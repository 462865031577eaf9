//! Eval files, checks, trace events and the farm's decisions, as pure code.

pub mod checks;
pub mod result;
pub mod spec;
pub mod trace;
