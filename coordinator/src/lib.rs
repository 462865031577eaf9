//! The Farm service, its database, and the feeding and recording of runs.

mod analysis;
mod api;
mod assistants;
mod auth;
mod error;
mod runs;
mod scheduler;
mod store;

use std::collections::{BTreeSet, HashMap};
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use evalfarm_evalfile::settings::Settings;
use evalfarm_evalfile::trust::LocalContexts;
use evalfarm_queue::{Demand, Queue};
use evalfarm_traces::Storage;
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore, broadcast, watch};

pub use crate::api::http::{Listener, Tls};
use crate::api::metrics::Metrics;
pub use crate::auth::tokens::Tokens;
pub use crate::error::{Error, Result};
pub use crate::runs::submit::Submission;
use crate::runs::webhook::Webhook;
use crate::scheduler::registry::WorkerRegistry;
use crate::scheduler::run_locks::RunLocks;
pub use crate::store::Store;

/// How long a worker or a leader may be silent before its work goes to another.
pub const DEFAULT_LEASE: Duration = Duration::from_secs(10);
/// The pool of a local worker. It runs every job, whichever pool the eval file names.
pub const LOCAL_POOL: &str = "local";
pub const METRICS_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
/// Loading a large eval file takes memory, so only a few load at once.
const LOADS_AT_ONCE: usize = 4;

/// What a coordinator is made from, at either size.
pub struct Parts {
    pub storage: Storage,
    pub queue: Arc<dyn Queue>,
    pub settings: Settings,
    pub webhook: Option<url::Url>,
    /// Encrypts sign-ins. A local history makes its own if none is given.
    pub login_key: Option<String>,
}

#[derive(Clone)]
pub struct Coordinator(Arc<Shared>);

pub struct Shared {
    store: Store,
    storage: Storage,
    queue: Arc<dyn Queue>,
    size: Size,
    lease: Duration,
    settings: Settings,
    webhook: Option<Webhook>,
    registry: WorkerRegistry,
    worker_requests: scheduler::worker_requests::Awaited,
    logins: auth::logins::Logins,
    /// From workers to the leader. One that is dropped is soon sent again.
    demands: broadcast::Sender<Arc<Demand>>,
    /// For each run, the limits that its calls are waiting for.
    quota_waits: Mutex<HashMap<u64, BTreeSet<String>>>,
    comparisons: analysis::compare::Comparisons,
    metrics: Metrics,
    loads: Semaphore,
    /// A local run that is being resumed has its lock while it still counts as ended, and must not be let go.
    resuming: tokio::sync::RwLock<()>,
    /// Tells the feeder that runs or workers have changed. Other processes' changes it finds by polling.
    wake_feeder: Notify,
    /// Tells watchers that results were recorded.
    progress: watch::Sender<()>,
    troubles: Mutex<Troubles>,
}

enum Size {
    /// This process feeds the runs that it has locked.
    Local {
        locks: RunLocks,
        contexts: LocalContexts,
    },
    /// The elected coordinator feeds all runs.
    Farm { name: String },
}

#[derive(Default)]
struct Troubles {
    feeding: Option<String>,
    recording: Option<String>,
    gating: Option<String>,
}

impl Deref for Coordinator {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}

impl Coordinator {
    /// On the history in `home`, which other processes may share.
    pub async fn local(home: &Path, parts: Parts, contexts: LocalContexts) -> Result<Self> {
        let locks = RunLocks::in_folder(home.join("locks"))?;
        let opening = locks.for_opening()?;
        let store = Store::sqlite(&home.join("history.db")).await?;
        drop(opening);
        Ok(Self::new(
            store,
            parts,
            Size::Local { locks, contexts },
            DEFAULT_LEASE,
            Some(home.join("login.key")),
        ))
    }

    pub fn farm(name: String, store: Store, parts: Parts, lease: Duration) -> Self {
        Self::new(store, parts, Size::Farm { name }, lease, None)
    }

    fn new(
        store: Store,
        parts: Parts,
        size: Size,
        lease: Duration,
        key_file: Option<PathBuf>,
    ) -> Self {
        let Parts {
            storage,
            queue,
            settings,
            webhook,
            login_key,
        } = parts;
        Self(Arc::new(Shared {
            settings,
            webhook: webhook.map(Webhook::new),
            demands: broadcast::Sender::new(1024),
            quota_waits: Mutex::default(),
            store,
            storage,
            queue,
            size,
            lease,
            registry: WorkerRegistry::new(lease),
            logins: auth::logins::Logins::new(login_key, key_file),
            worker_requests: Default::default(),
            comparisons: analysis::compare::recent_comparisons(),
            metrics: Metrics::default(),
            loads: Semaphore::new(LOADS_AT_ONCE),
            resuming: Default::default(),
            wake_feeder: Notify::new(),
            progress: watch::Sender::new(()),
            troubles: Mutex::default(),
        }))
    }

    /// What keeps this coordinator from feeding or recording just now.
    pub fn trouble(&self) -> Option<String> {
        let troubles = self.troubles.lock();
        troubles
            .recording
            .clone()
            .or_else(|| troubles.feeding.clone())
            .or_else(|| troubles.gating.clone())
    }

    fn tokens(&self) -> Tokens<'_> {
        Tokens(&self.store)
    }

    pub async fn close(&self) {
        self.store.close().await;
    }

    pub fn is_local(&self) -> bool {
        matches!(self.size, Size::Local { .. })
    }

    /// Keeps or clears a trouble, and logs it when it begins.
    fn note<T>(
        &self,
        slot: fn(&mut Troubles) -> &mut Option<String>,
        action: &str,
        result: Result<T>,
    ) -> Option<T> {
        let trouble = result
            .as_ref()
            .err()
            .map(|error| format!("cannot {action}: {error}"));
        let before = std::mem::replace(slot(&mut self.troubles.lock()), trouble.clone());
        match (before, trouble) {
            (None, Some(trouble)) => tracing::warn!("{trouble}"),
            (Some(_), None) => tracing::info!("can {action} again"),
            _ => {}
        }
        result.ok()
    }
}

fn now_ms() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

/// RFC 3339, or empty for no time.
fn timestamp(ms: impl Into<Option<i64>>) -> String {
    ms.into()
        .and_then(|ms| jiff::Timestamp::from_millisecond(ms).ok())
        .map(|time| time.to_string())
        .unwrap_or_default()
}
