//! What a server has sent on one connection, other than answers.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use super::rpc::Incoming;

#[derive(Default)]
pub struct Signals {
    has_changed_tools: AtomicBool,
    has_sent_unreadable: AtomicBool,
    refused_requests: AtomicU64,
}

impl Signals {
    pub fn note(&self, message: &Incoming) {
        match message {
            Incoming::ToolsChanged => self.has_changed_tools.store(true, Ordering::Relaxed),
            Incoming::Unreadable => self.has_sent_unreadable.store(true, Ordering::Relaxed),
            Incoming::Question {
                is_refused: true, ..
            } => _ = self.refused_requests.fetch_add(1, Ordering::Relaxed),
            _ => {}
        }
    }

    /// It stays true, since every job that shares the session has to learn of it.
    pub fn has_changed_tools(&self) -> bool {
        self.has_changed_tools.load(Ordering::Relaxed)
    }

    pub fn has_sent_unreadable(&self) -> bool {
        self.has_sent_unreadable.load(Ordering::Relaxed)
    }

    /// How often the server has asked for something that evalfarm does not offer.
    pub fn refused_requests(&self) -> u64 {
        self.refused_requests.load(Ordering::Relaxed)
    }
}
