//! A scripted model provider and a small MCP server on one loopback port, for the demo, tests and benchmarks.
//!
//! | Path | |
//! |---|---|
//! | `POST /v1/chat/completions`, `POST /v1/messages` | The scripted model, as OpenAI Chat and Anthropic Messages |
//! | `POST /v1/responses`, `POST /v1beta/models/…` | The same, as OpenAI Responses and Gemini |
//! | `POST /openai/v1/…` | Chat and Responses where Azure has them |
//! | `/mcp` | A public library's catalogue and loans |
//! | `GET /stats` | [`Stats`] |
//! | `POST /release`, `POST /hold` | [`Sim::release`] and [`Sim::hold`] |

mod library;
mod mcp;
mod model;
mod stats;

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{DefaultBodyLimit, State};
use axum::routing::{get, post};
use axum::serve::ListenerExt;
use axum::{Json, Router};
pub use library::late_fee_cents;
pub use mcp::serve_stdio;
pub use model::REASONER;
pub use model::librarian::{CAREFUL, HASTY, expected_answer, hasty_fails, question};
pub use stats::Stats;
use tokio::net::TcpSocket;
use tokio::sync::{oneshot, watch};

const MAX_REQUEST_BYTES: usize = 64 << 20;
/// Benchmarks open thousands of connections at once.
const BACKLOG: u32 = 16_384;

#[derive(Debug, Clone, Default)]
pub struct Options {
    /// 0 picks a free port.
    pub port: u16,
    /// How long each model reply takes.
    pub latency: Duration,
    /// Enforced with a bucket that holds one second's worth, as is `tokens_per_minute`.
    pub requests_per_minute: Option<u64>,
    pub tokens_per_minute: Option<u64>,
    /// Leaves out the headers that announce those limits.
    pub hide_limits: bool,
    /// The share of model requests, from 0 to 1, that get an overload error or a broken reply.
    pub fault_rate: f64,
    /// Tool results are padded to at least this size.
    pub result_bytes: usize,
    /// Serves the library's next version, whose `get_loan` stops counting days too soon.
    pub faulty_library: bool,
    /// Idle tools, listed beside the library's five.
    pub extra_tools: usize,
    /// The token that `/mcp` requires.
    pub bearer_token: Option<String>,
    /// Offers the tool `echo_headers`, which returns the request's HTTP headers.
    pub echo_headers: bool,
    /// Speaks MCP 2026-07-28, which has no sessions, in place of the revisions with a handshake.
    pub stateless: bool,
}

struct Shared {
    stats: watch::Sender<Stats>,
    released: watch::Sender<bool>,
    provider: model::Provider,
    server: mcp::Server,
}

/// A running simulator. It stops when dropped.
pub struct Sim {
    address: SocketAddr,
    shared: Arc<Shared>,
    _stop: oneshot::Sender<()>,
}

pub async fn start(options: Options) -> io::Result<Sim> {
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket.bind((Ipv4Addr::LOCALHOST, options.port).into())?;
    let address = socket.local_addr()?;
    let listener = socket
        .listen(BACKLOG)?
        .tap_io(|stream| drop(stream.set_nodelay(true)));

    let shared = Arc::new(Shared {
        stats: watch::Sender::default(),
        released: watch::Sender::default(),
        provider: model::Provider::new(&options),
        server: mcp::Server::new(&options),
    });
    let routes = Router::new()
        .route("/v1/chat/completions", post(model::serve::<model::Chat>))
        .route("/v1/messages", post(model::serve::<model::Messages>))
        .route("/v1/responses", post(model::serve::<model::Responses>))
        .route(
            "/openai/v1/chat/completions",
            post(model::serve::<model::Chat>),
        )
        .route(
            "/openai/v1/responses",
            post(model::serve::<model::Responses>),
        )
        .route(
            "/v1beta/models/{operation}",
            post(model::serve::<model::Gemini>),
        )
        .route("/mcp", post(mcp::post).delete(mcp::delete))
        .route(
            "/stats",
            get(async |State(shared): State<Arc<Shared>>| Json(shared.stats.borrow().clone())),
        )
        .route(
            "/release",
            post(async |State(shared): State<Arc<Shared>>| shared.set_released(true)),
        )
        .route(
            "/hold",
            post(async |State(shared): State<Arc<Shared>>| shared.set_released(false)),
        )
        .layer(DefaultBodyLimit::max(MAX_REQUEST_BYTES))
        .with_state(shared.clone());

    let (stop, stopped) = oneshot::channel();
    tokio::spawn(
        axum::serve(listener, routes)
            .with_graceful_shutdown(async { _ = stopped.await })
            .into_future(),
    );
    Ok(Sim {
        address,
        shared,
        _stop: stop,
    })
}

impl Shared {
    fn count(&self, change: impl FnOnce(&mut Stats)) {
        self.stats.send_modify(change);
    }

    fn set_released(&self, released: bool) {
        self.released.send_replace(released);
    }
}

impl Sim {
    /// Such as `http://127.0.0.1:40123`.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn stats(&self) -> Stats {
        self.shared.stats.borrow().clone()
    }

    /// Waits until the counters meet `condition`.
    pub async fn until(&self, condition: impl FnMut(&Stats) -> bool) {
        // The sender lives as long as `self`, so this cannot fail.
        _ = self.shared.stats.subscribe().wait_for(condition).await;
    }

    /// Sends the replies that wait at a `HOLD` line, and lets later ones pass until [`Sim::hold`].
    pub fn release(&self) {
        self.shared.set_released(true);
    }

    pub fn hold(&self) {
        self.shared.set_released(false);
    }
}

impl Drop for Sim {
    fn drop(&mut self) {
        self.release();
    }
}
