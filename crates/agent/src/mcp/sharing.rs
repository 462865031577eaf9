//! `session: shared`: one session for all of a run's jobs on this worker, closed soon after the last of them.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use evalfarm_model::result::JobError;
use evalfarm_model::spec::Server;
use futures::future::{BoxFuture, FutureExt, Shared as Awaitable};
use tokio::time::Instant;

use super::{Listing, Session};
use crate::runtime::Shared;
use crate::{Access, lock};

const IDLE: Duration = Duration::from_secs(1);

/// A run is known by the address of its `Access`, which its entry keeps from being reused.
type Key = (usize, String);
type Opened = Result<(Arc<Session>, Listing), JobError>;
type Entries = Mutex<HashMap<Key, Arc<Entry>>>;

#[derive(Default)]
pub struct SharedSessions(Arc<Entries>);

struct Entry {
    /// Jobs that arrive while it opens share the outcome, a failure too.
    opening: Awaitable<BoxFuture<'static, Opened>>,
    was_used: AtomicBool,
    _access: Arc<dyn Access>,
}

impl Entry {
    fn is_usable(&self) -> bool {
        self.opening.peek().is_none_or(|opened| {
            opened
                .as_ref()
                .is_ok_and(|(session, _)| !session.is_retired())
        })
    }

    fn is_held(self: &Arc<Self>) -> bool {
        Arc::strong_count(self) > 1
            || matches!(self.opening.peek(), Some(Ok((session, _))) if Arc::strong_count(session) > 1)
    }
}

impl SharedSessions {
    pub fn release_all(&self) {
        lock(&self.0).clear();
    }

    fn entry(&self, shared: &Arc<Shared>, server: &Server, access: &Arc<dyn Access>) -> Arc<Entry> {
        let (key, mut entries) = (
            (Arc::as_ptr(access).addr(), server.id.clone()),
            lock(&self.0),
        );
        if let Some(entry) = entries.get(&key).filter(|entry| entry.is_usable()) {
            entry.was_used.store(true, Ordering::Relaxed);
            return entry.clone();
        }
        let (shared, server, for_opening) = (shared.clone(), server.clone(), access.clone());
        let opening = async move {
            let (session, listing) = Session::open(&shared, &server, &for_opening).await?;
            Ok((Arc::new(session), listing))
        };
        let entry = Arc::new(Entry {
            opening: opening.boxed().shared(),
            was_used: true.into(),
            _access: access.clone(),
        });
        tokio::spawn(release_when_idle(
            self.0.clone(),
            key.clone(),
            Arc::downgrade(&entry),
        ));
        entries.insert(key, entry.clone());
        entry
    }
}

async fn release_when_idle(entries: Arc<Entries>, key: Key, own: Weak<Entry>) {
    loop {
        tokio::time::sleep(IDLE).await;
        let mut entries = lock(&entries);
        let Some(entry) = entries
            .get(&key)
            .filter(|entry| Arc::as_ptr(entry) == own.as_ptr())
        else {
            return;
        };
        if !entry.was_used.swap(entry.is_held(), Ordering::Relaxed) && !entry.is_held() {
            entries.remove(&key);
            return;
        }
    }
}

impl Session {
    /// A fresh session or the shared one, and how long the server kept the job waiting for it.
    pub async fn for_job(
        shared: &Arc<Shared>,
        server: &Server,
        access: &Arc<dyn Access>,
    ) -> Result<(Arc<Self>, Listing, Duration), JobError> {
        if !server.shared_session {
            let (session, listing) = Self::open(shared, server, access).await?;
            let waited = session.setup_time;
            return Ok((Arc::new(session), listing, waited));
        }
        let (asked, entry) = (
            Instant::now(),
            shared.sessions.shared.entry(shared, server, access),
        );
        let (session, listing) = entry.opening.clone().await?;
        Ok((session, listing, asked.elapsed()))
    }
}
