//! The queue of a local run.

use std::collections::{HashMap, VecDeque};

use async_trait::async_trait;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt};
use parking_lot::Mutex;
use tokio::sync::broadcast::error::RecvError;
use tokio::sync::{broadcast, mpsc};

use crate::{Control, Error, Job, Lane, Mark, Queue, Report, Reports, Result, Signal};

const CAPACITY: usize = 64;

/// Its lanes are bounded by the coordinator's window.
pub struct InProcess {
    lines: Mutex<Lines>,
    report: mpsc::Sender<Report>,
    reports: tokio::sync::Mutex<mpsc::Receiver<Report>>,
    controls: broadcast::Sender<Control>,
    signals: broadcast::Sender<Signal>,
}

#[derive(Default)]
struct Lines {
    waiting: HashMap<Lane, VecDeque<(u64, Job)>>,
    sent: u64,
}

impl Default for InProcess {
    fn default() -> Self {
        let (report, reports) = mpsc::channel(CAPACITY);
        Self {
            lines: Mutex::default(),
            report,
            reports: reports.into(),
            controls: broadcast::Sender::new(CAPACITY),
            signals: broadcast::Sender::new(CAPACITY),
        }
    }
}

fn listen<T: Clone + Send + 'static>(channel: &broadcast::Sender<T>) -> BoxStream<'static, T> {
    futures::stream::unfold(channel.subscribe(), async |mut receiver| {
        loop {
            match receiver.recv().await {
                Ok(message) => return Some((message, receiver)),
                Err(RecvError::Lagged(_)) => {}
                Err(RecvError::Closed) => return None,
            }
        }
    })
    .boxed()
}

#[async_trait]
impl Queue for InProcess {
    async fn send(&self, lane: &Lane, jobs: Vec<Job>) -> Result<Mark> {
        let lines = &mut *self.lines.lock();
        let first = lines.sent + 1;
        lines.sent += jobs.len() as u64;
        lines
            .waiting
            .entry(lane.clone())
            .or_default()
            .extend((first..).zip(jobs));
        Ok(Mark {
            epoch: 0,
            sequence: lines.sent,
        })
    }

    async fn handed_out(&self, lane: &Lane) -> Result<Mark> {
        let lines = self.lines.lock();
        let next = lines.waiting.get(lane).and_then(VecDeque::front);
        Ok(Mark {
            epoch: 0,
            sequence: next.map_or(lines.sent, |(sequence, _)| sequence - 1),
        })
    }

    async fn withdraw(&self, run: u64) -> Result<()> {
        self.lines
            .lock()
            .waiting
            .values_mut()
            .for_each(|line| line.retain(|(_, job)| job.of.run != run));
        Ok(())
    }

    async fn reports(&self) -> Result<Reports> {
        let mut reports = Vec::new();
        self.reports
            .lock()
            .await
            .recv_many(&mut reports, CAPACITY)
            .await;
        Ok(Reports {
            reports,
            confirm: async {}.boxed(),
        })
    }

    async fn lanes(&self) -> Result<Vec<Lane>> {
        Ok(self.lines.lock().waiting.keys().cloned().collect())
    }

    async fn take(&self, lane: &Lane, most: usize) -> Result<Vec<Job>> {
        let mut lines = self.lines.lock();
        let Some(line) = lines.waiting.get_mut(lane) else {
            return Ok(Vec::new());
        };
        Ok(line
            .drain(..most.min(line.len()))
            .map(|(_, job)| job)
            .collect())
    }

    async fn report(&self, report: &Report) -> Result<()> {
        self.report
            .send(report.clone())
            .await
            .map_err(|_| Error::Disconnected)
    }

    async fn broadcast(&self, control: Control) {
        self.controls.send(control).ok();
    }

    async fn controls(&self, _only_worker: &str) -> Result<BoxStream<'static, Control>> {
        Ok(listen(&self.controls))
    }

    async fn announce(&self, signal: Signal) {
        self.signals.send(signal).ok();
    }

    async fn signals(&self) -> Result<BoxStream<'static, Signal>> {
        Ok(listen(&self.signals))
    }

    fn is_connected(&self) -> bool {
        true
    }
}
