//! Telling a webhook that a run is held up, or has ended.

use std::time::Duration;

use evalfarm_model::text::excerpt;
use evalfarm_proto::{Run, state};
use serde_json::json;
use tokio::sync::OnceCell;
use url::Url;

use crate::{Coordinator, Result, Size, now_ms};

const PATIENCE: Duration = Duration::from_secs(5);
const TRIES: u32 = 3;
const LOOK_EVERY: Duration = Duration::from_secs(1);
/// An end that could not be told for this long is old news.
const TOLD_WITHIN_MS: i64 = 3_600_000;

pub struct Webhook {
    url: Url,
    client: OnceCell<reqwest::Client>,
}

/// `text` is what chat services show. They read `<…>` as a link or a mention.
fn payload(event: &str, run: &Run) -> serde_json::Value {
    let jobs = run.counts();
    let what = match event {
        "run.waiting" => format!("is waiting for {}", run.waiting_for),
        "run.paused" => format!("is paused: {}", run.reason),
        _ => format!(
            "is {}: {}, with {} of {} jobs passed. {}",
            run.state, run.verdict, jobs.passed, jobs.planned, run.reason
        ),
    };
    let text = excerpt(
        format!("Run {}, {}, {what}", run.id, run.name).trim_end(),
        1000,
    );
    json!({ "event": event, "text": text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"), "run": run })
}

impl Webhook {
    pub fn new(url: Url) -> Self {
        Self {
            url,
            client: OnceCell::new(),
        }
    }

    async fn post(&self, event: &str, run: &Run) -> reqwest::Result<()> {
        let build = async || {
            reqwest::Client::builder()
                .timeout(PATIENCE)
                .redirect(reqwest::redirect::Policy::none())
                .build()
        };
        let request = self
            .client
            .get_or_try_init(build)
            .await?
            .post(self.url.clone())
            .json(&payload(event, run));
        request.send().await?.error_for_status().map(drop)
    }

    /// Gives the last error, without the URL, which is often a secret.
    async fn tell(&self, event: &str, run: &Run) -> std::result::Result<(), String> {
        for tried in 1..TRIES {
            if self.post(event, run).await.is_ok() {
                return Ok(());
            }
            tokio::time::sleep(Duration::from_millis(250) * tried).await;
        }
        self.post(event, run).await.map_err(|error| {
            format!(
                "the webhook was not told of run {}: {}",
                run.id,
                error.without_url()
            )
        })
    }
}

impl Coordinator {
    /// Best effort, since the run's end is told in any case.
    pub(crate) fn announce_blocker(&self, run: u64) {
        let coordinator = self.clone();
        tokio::spawn(async move {
            if let (Some(webhook), Ok(run)) = (&coordinator.webhook, coordinator.view(run).await)
                && !run.waiting_for.is_empty()
                && let Err(error) = webhook.tell("run.waiting", &run).await
            {
                tracing::warn!("{error}");
            }
        });
    }

    /// Tells of each end at least once. Gives what went wrong with the webhook.
    pub async fn announce_ends(&self) -> Result<Option<String>> {
        let Some(webhook) = &self.webhook else {
            return Ok(None);
        };
        let mut failure = None;
        for row in self
            .store
            .unannounced_ends(now_ms() - TOLD_WITHIN_MS)
            .await?
        {
            if matches!(&self.size, Size::Local { locks, .. } if !locks.is_mine(&row.folder)) {
                continue;
            }
            let run = self.settled_view(row.id).await?;
            let event = if run.state == state::PAUSED {
                "run.paused"
            } else {
                "run.ended"
            };
            match if run.is_running() {
                Ok(())
            } else {
                webhook.tell(event, &run).await
            } {
                Ok(()) => self.store.announced(&row).await?,
                Err(error) => failure = Some(error),
            }
        }
        Ok(failure)
    }

    /// A local process tells of its runs as it stops instead.
    pub(crate) async fn keep_announcing(self) {
        while self.webhook.is_some() && !self.is_local() {
            let failure = self
                .announce_ends()
                .await
                .ok()
                .flatten()
                .inspect(|error| tracing::warn!("{error}"));
            tokio::time::sleep(if failure.is_some() {
                LOOK_EVERY * 15
            } else {
                LOOK_EVERY
            })
            .await;
        }
        std::future::pending().await
    }
}
