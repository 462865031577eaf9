//! The queue of a farm. It works with NATS 2.9.10 and later.

mod connect;

use std::collections::HashMap;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use async_nats::connection::State;
use async_nats::jetstream::consumer::{AckPolicy, PullConsumer, pull};
use async_nats::jetstream::stream::{self, DiscardPolicy, RetentionPolicy, StorageType};
use async_nats::jetstream::{Context, ContextBuilder, Message};
use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryStreamExt};
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::timeout;

pub use self::connect::NatsSettings;
use crate::{
    Assignment, Control, Error, Job, Lane, Mark, Queue, Report, Reports, Result, Signal, digest,
};

const JOBS: &str = "EVALFARM_V1_JOBS";
const REPORTS: &str = "EVALFARM_V1_REPORTS";
const JOB_SUBJECTS: &str = "evalfarm.v1.jobs";
const REPORT_SUBJECT: &str = "evalfarm.v1.reports";
const CONTROL_SUBJECT: &str = "evalfarm.v1.control";
const SIGNAL_SUBJECT: &str = "evalfarm.v1.signals";
const RECORDER: &str = "recorder";

const PATIENCE: Duration = Duration::from_secs(5);
const REPORT_WAIT: Duration = Duration::from_secs(1);
const REPORTS_AT_ONCE: usize = 32;
/// Reports past this are refused, and their results are later read from the packs.
const MAX_REPORT_BYTES: i64 = 256 << 20;
/// NATS removes an unused lane by itself. A pull from a lane that is gone gets no answer, so none is removed sooner.
const LANE_LINGERS: Duration = Duration::from_secs(600);
const CONSUMER_TRUSTED_FOR: Duration = Duration::from_secs(60);
const PUBLISHES_AT_ONCE: usize = 1024;

pub struct JetStream {
    client: async_nats::Client,
    context: Context,
    /// Forgotten after any failure or reconnection, since NATS may have lost them.
    consumers: Mutex<HashMap<String, Opened>>,
}

struct Opened {
    consumer: PullConsumer,
    at: Instant,
    connection: u64,
}

fn encode(message: &impl Serialize) -> Bytes {
    serde_json::to_vec(message)
        .expect("messages have only string keys")
        .into()
}

fn decode<T: DeserializeOwned>(message: &async_nats::Message) -> Option<T> {
    serde_json::from_slice(&message.payload)
        .inspect_err(|error| tracing::warn!(subject = %message.subject, "ignoring an unreadable message: {error}"))
        .ok()
}

fn work_queue(
    name: &str,
    subjects: String,
    storage: StorageType,
    max_bytes: i64,
) -> stream::Config {
    stream::Config {
        name: name.to_owned(),
        subjects: vec![subjects],
        retention: RetentionPolicy::WorkQueue,
        discard: DiscardPolicy::New,
        storage,
        max_bytes,
        ..Default::default()
    }
}

fn durable(name: &str, filter_subject: String, ack_wait: Duration) -> pull::Config {
    pull::Config {
        durable_name: Some(name.to_owned()),
        filter_subject,
        ack_policy: AckPolicy::Explicit,
        ack_wait,
        max_ack_pending: -1,
        max_waiting: 10_000,
        ..Default::default()
    }
}

type Fallible<T> = std::result::Result<T, async_nats::Error>;

impl JetStream {
    pub async fn connect(settings: &NatsSettings) -> Result<Self> {
        let client = connect::connect(settings).await.map_err(Error::Connect)?;
        let context = ContextBuilder::new()
            .timeout(PATIENCE)
            .build(client.clone());
        let queue = Self {
            client,
            context,
            consumers: Mutex::default(),
        };
        queue
            .request("create its streams", queue.report_stream())
            .await?;
        Ok(queue)
    }

    /// Bounds a request in time. The client would otherwise hold it until NATS is back.
    async fn request<T>(
        &self,
        action: &'static str,
        request: impl Future<Output = Fallible<T>>,
    ) -> Result<T> {
        if !self.is_connected() {
            return Err(Error::Disconnected);
        }
        timeout(PATIENCE, request)
            .await
            .unwrap_or_else(|elapsed| Err(elapsed.into()))
            .map_err(|cause| {
                self.consumers.lock().clear();
                Error::Request { action, cause }
            })
    }

    /// Kept in memory: a file would bring back, after a crash, jobs that workers have already taken and paid for.
    async fn job_stream(&self) -> Fallible<stream::Stream> {
        let config = work_queue(JOBS, format!("{JOB_SUBJECTS}.>"), StorageType::Memory, -1);
        Ok(self.context.get_or_create_stream(config).await?)
    }

    async fn report_stream(&self) -> Fallible<stream::Stream> {
        let config = work_queue(
            REPORTS,
            REPORT_SUBJECT.to_owned(),
            StorageType::File,
            MAX_REPORT_BYTES,
        );
        Ok(self.context.get_or_create_stream(config).await?)
    }

    /// The lane's consumer as it is now, and the epoch of its stream.
    async fn open_lane(&self, lane: &Lane) -> Fallible<(PullConsumer, stream::Info)> {
        let (name, stream) = (lane.to_string(), self.job_stream().await?);
        let config = pull::Config {
            inactive_threshold: LANE_LINGERS,
            ..durable(&name, job_subject(lane), Duration::from_secs(30))
        };
        Ok((
            stream.get_or_create_consumer(&name, config).await?,
            stream.cached_info().clone(),
        ))
    }

    async fn consumer(
        &self,
        name: &str,
        open: impl Future<Output = Fallible<PullConsumer>>,
    ) -> Fallible<PullConsumer> {
        let connection = self.client.statistics().connects.load(Ordering::Relaxed);
        let is_fresh = |opened: &Opened| {
            opened.connection == connection && opened.at.elapsed() < CONSUMER_TRUSTED_FOR
        };
        if let Some(opened) = self
            .consumers
            .lock()
            .get(name)
            .filter(|opened| is_fresh(opened))
        {
            return Ok(opened.consumer.clone());
        }
        let consumer = open.await?;
        let mut consumers = self.consumers.lock();
        consumers.retain(|_, opened| is_fresh(opened));
        consumers.insert(
            name.to_owned(),
            Opened {
                consumer: consumer.clone(),
                at: Instant::now(),
                connection,
            },
        );
        Ok(consumer)
    }

    async fn publish(&self, subject: String, message: Bytes) {
        let publish = async {
            self.client.publish(subject, message).await?;
            Ok(self.client.flush().await?)
        };
        if let Err(error) = self.request("pass on a message", publish).await {
            tracing::debug!("{error}");
        }
    }

    async fn subscribe<T: DeserializeOwned>(
        &self,
        subject: String,
    ) -> Result<BoxStream<'static, T>> {
        let messages = self
            .request("accept a subscription", async {
                Ok(self.client.subscribe(subject).await?)
            })
            .await?;
        Ok(messages
            .filter_map(async |message| decode(&message))
            .boxed())
    }
}

fn control_subject(worker: &str) -> String {
    format!("{CONTROL_SUBJECT}.{}", digest(worker))
}

fn job_subject(lane: &Lane) -> String {
    format!("{JOB_SUBJECTS}.{}.{lane}", lane.run)
}

fn epoch(stream: &stream::Info) -> i64 {
    stream.created.unix_timestamp_nanos() as i64
}

async fn acknowledge(messages: Vec<Message>) {
    for message in messages {
        message.ack().await.ok();
    }
}

#[async_trait]
impl Queue for JetStream {
    async fn send(&self, lane: &Lane, jobs: Vec<Job>) -> Result<Mark> {
        let (_, stream) = self.request("open a lane", self.open_lane(lane)).await?;
        let subject = async_nats::Subject::from(job_subject(lane));
        let mut mark = Mark {
            epoch: epoch(&stream),
            sequence: 0,
        };
        for jobs in jobs.chunks(PUBLISHES_AT_ONCE) {
            let publish = async {
                let mut receipts = Vec::with_capacity(jobs.len());
                for job in jobs {
                    receipts.push(
                        self.context
                            .publish(subject.clone(), encode(job))
                            .await?
                            .into_future(),
                    );
                }
                Ok(futures::future::try_join_all(receipts)
                    .await?
                    .last()
                    .map_or(0, |receipt| receipt.sequence))
            };
            mark.sequence = self.request("accept jobs", publish).await?;
        }
        Ok(mark)
    }

    async fn handed_out(&self, lane: &Lane) -> Result<Mark> {
        let (consumer, stream) = self
            .request("describe a lane", self.open_lane(lane))
            .await?;
        let info = consumer.cached_info();
        let sequence = if info.num_pending == 0 {
            stream.state.last_sequence
        } else {
            info.delivered.stream_sequence
        };
        Ok(Mark {
            epoch: epoch(&stream),
            sequence,
        })
    }

    async fn withdraw(&self, run: u64) -> Result<()> {
        let purge = async {
            Ok(self
                .job_stream()
                .await?
                .purge()
                .filter(format!("{JOB_SUBJECTS}.{run}.*"))
                .await?)
        };
        self.request("withdraw jobs", purge).await.map(drop)
    }

    async fn reports(&self) -> Result<Reports> {
        let open = async {
            let config = durable(RECORDER, String::new(), Duration::from_secs(15));
            Ok(self
                .report_stream()
                .await?
                .get_or_create_consumer(RECORDER, config)
                .await?)
        };
        let pull = async {
            let consumer = self.consumer(RECORDER, open).await?;
            let first = consumer
                .batch()
                .max_messages(1)
                .expires(REPORT_WAIT)
                .messages()
                .await?;
            let mut messages: Vec<Message> = first.try_collect().await?;
            if !messages.is_empty() {
                let rest = consumer
                    .fetch()
                    .max_messages(REPORTS_AT_ONCE - 1)
                    .messages()
                    .await?;
                messages.extend(rest.try_collect::<Vec<_>>().await?);
            }
            Ok(messages)
        };
        let messages = self.request("deliver results", pull).await?;
        let reports = messages
            .iter()
            .filter_map(|message| decode(message))
            .collect();
        Ok(Reports {
            reports,
            confirm: timeout(PATIENCE, acknowledge(messages)).map(drop).boxed(),
        })
    }

    async fn lanes(&self) -> Result<Vec<Lane>> {
        let names = async {
            Ok(self
                .job_stream()
                .await?
                .consumer_names()
                .try_collect::<Vec<_>>()
                .await?)
        };
        Ok(self
            .request("list its lanes", names)
            .await?
            .iter()
            .filter_map(|name| Lane::parse(name))
            .collect())
    }

    async fn take(&self, lane: &Lane, most: usize) -> Result<Vec<Job>> {
        let pull = async {
            let consumer = self
                .consumer(&lane.to_string(), async {
                    Ok(self.open_lane(lane).await?.0)
                })
                .await?;
            let messages: Vec<Message> = consumer
                .fetch()
                .max_messages(most)
                .messages()
                .await?
                .try_collect()
                .await?;
            // A second delivery means only that an acknowledgement was lost. Whether to run it again is not ours to say.
            let first_deliveries = messages
                .iter()
                .filter(|message| message.info().is_ok_and(|info| info.delivered == 1));
            let jobs = first_deliveries
                .filter_map(|message| decode(message))
                .collect();
            acknowledge(messages).await;
            Ok(jobs)
        };
        self.request("deliver jobs", pull).await
    }

    async fn report(&self, report: &Report) -> Result<()> {
        let publish = async {
            Ok(self
                .context
                .publish(REPORT_SUBJECT, encode(report))
                .await?
                .await?)
        };
        self.request("accept results", publish).await.map(drop)
    }

    async fn broadcast(&self, control: Control) {
        let subject = match &control {
            Control::Shares(shares) => control_subject(&shares.worker),
            Control::WorkerRequest(Assignment { worker, .. }) | Control::Token { worker, .. } => {
                control_subject(worker)
            }
            _ => CONTROL_SUBJECT.to_owned(),
        };
        self.publish(subject, encode(&control)).await;
    }

    async fn controls(&self, worker: &str) -> Result<BoxStream<'static, Control>> {
        let (for_all, for_one) = (
            self.subscribe(CONTROL_SUBJECT.to_owned()),
            self.subscribe(control_subject(worker)),
        );
        Ok(futures::stream::select(for_all.await?, for_one.await?).boxed())
    }

    async fn announce(&self, signal: Signal) {
        self.publish(SIGNAL_SUBJECT.to_owned(), encode(&signal))
            .await;
    }

    async fn signals(&self) -> Result<BoxStream<'static, Signal>> {
        self.subscribe(SIGNAL_SUBJECT.to_owned()).await
    }

    fn is_connected(&self) -> bool {
        self.client.connection_state() == State::Connected
    }
}
