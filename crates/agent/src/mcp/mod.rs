//! The MCP client: sessions over streamable HTTP or stdio.

mod bearer;
mod client;
mod connection;
mod fault;
mod http;
mod json_repair;
mod listing;
pub mod output_schema;
mod rpc;
mod session;
mod sharing;
mod signals;
mod stdio;
mod tool_list;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

pub use client::ToolOutput;
pub use fault::{Fault, server_error};
pub use listing::Listing;
pub use session::Session;
use tokio::sync::{OnceCell, Semaphore};
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::lock;

const MAX_KNOWN_SERVERS: usize = 1024;
/// An HTTP session takes one place while it closes, and a process several.
const CLOSING_PLACES: usize = 256;

/// What the sessions of one process share.
pub struct Sessions {
    known: Mutex<HashMap<String, Arc<Known>>>,
    /// Holds a token for each connection, from before it opens until it is closed.
    open: TaskTracker,
    closing: Arc<Semaphore>,
    tokens: bearer::Tokens,
    shared: sharing::SharedSessions,
}

/// What earlier sessions have learnt of a server.
#[derive(Default)]
struct Known {
    era: OnceCell<Era>,
    listed: listing::LastListed,
    standing_stream: http::StandingStream,
}

/// Counts a connection as open, until what closes it has ended.
#[derive(Clone)]
struct Closing {
    _open: TaskTrackerToken,
    places: Arc<Semaphore>,
}

impl Closing {
    fn spawn(&self, places: u32, closing: impl Future<Output = ()> + Send + 'static) {
        let (Ok(runtime), this) = (tokio::runtime::Handle::try_current(), self.clone()) else {
            return;
        };
        runtime.spawn(async move {
            // All of it moves here, the token too.
            let this = this;
            let _places = this.places.acquire_many(places).await;
            closing.await;
        });
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Era {
    /// Up to 2025-11-25, with `initialize`.
    Handshake,
    /// From 2026-07-28.
    Stateless,
}

impl Default for Sessions {
    fn default() -> Self {
        let open = TaskTracker::new();
        // A closed tracker still takes tokens. Closing only lets `wait` return when there are none.
        open.close();
        Self {
            known: Mutex::default(),
            tokens: Default::default(),
            shared: Default::default(),
            open,
            closing: Arc::new(Semaphore::new(CLOSING_PLACES)),
        }
    }
}

impl Sessions {
    pub async fn closed(&self) {
        self.shared.release_all();
        self.open.wait().await;
    }

    /// Waits behind every close that has no place yet, so that sessions never open faster than they close.
    async fn room(&self) {
        drop(self.closing.acquire().await);
    }

    fn closing(&self) -> Closing {
        Closing {
            _open: self.open.token(),
            places: self.closing.clone(),
        }
    }

    fn known(&self, address: &str) -> Arc<Known> {
        let mut known = lock(&self.known);
        if let Some(server) = known.get(address) {
            return server.clone();
        }
        if known.len() == MAX_KNOWN_SERVERS {
            known.clear();
        }
        known.entry(address.to_owned()).or_default().clone()
    }

    fn forget(&self, address: &str) {
        lock(&self.known).remove(address);
    }
}
