//! The scripted provider: admits a request, checks it, and lets one of three behaviours reply.

mod cache;
mod chat;
mod gemini;
mod judge;
pub mod librarian;
mod limiter;
mod messages;
mod responses;
mod rules;
mod script;

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use axum::Json;
use axum::body::{Body, Bytes};
use axum::extract::State;
use axum::http::header::RETRY_AFTER;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use cache::{Cache, Input, Prefix};
pub use chat::Chat;
pub use gemini::Gemini;
use limiter::{Level, Limiter};
pub use messages::Messages;
pub use responses::Responses;
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::{Options, Shared, Stats};

/// Behaves as the careful model, but as OpenAI's newer ones do, it takes tools only through Responses,
/// where it refuses `temperature`.
pub const REASONER: &str = "scripted-reasoner";
const OUTPUT_TOKENS: u64 = 20;

/// A request, whichever API it came through.
#[derive(Debug, Default)]
pub struct Conversation {
    model: String,
    prompt: String,
    tools: Vec<String>,
    /// Assistant turns so far.
    turns: usize,
    results: Vec<String>,
    marked_for_cache: Option<Prefix>,
}

#[derive(Debug, PartialEq)]
pub struct Call {
    tool: String,
    /// Sent as written, so that a script can make a model's mistakes.
    arguments: String,
}

impl Call {
    /// For an API that carries arguments as JSON, where a script's broken ones can only travel as a string.
    fn parsed_arguments(&self) -> Value {
        let written = if self.arguments.is_empty() {
            "{}"
        } else {
            &self.arguments
        };
        serde_json::from_str(written).unwrap_or_else(|_| Value::from(written))
    }
}

#[derive(Debug, PartialEq)]
pub enum Turn {
    Call(Vec<Call>),
    Say(String),
}

#[derive(Debug, Default, PartialEq)]
struct Pause {
    wait: Duration,
    hold: bool,
}

/// One provider's wire format.
pub trait Api {
    const OVERLOADED: u16;
    const RATE_LIMIT_ERROR: &str;
    /// The error is the rule that the request broke.
    fn read(headers: &HeaderMap, body: &[u8]) -> Result<Conversation, String>;
    fn write(model: &str, serial: u64, turn: Turn, input: Input) -> Value;
    fn announce(level: &Level) -> Vec<(String, String)>;

    fn throttle(wait: Duration) -> Response {
        let seconds = wait.as_secs_f64().ceil() as u64;
        (
            [(RETRY_AFTER, seconds)],
            error(429, Self::RATE_LIMIT_ERROR, "Too many requests."),
        )
            .into_response()
    }
}

pub struct Provider {
    options: Options,
    hasher: RandomState,
    state: Mutex<ProviderState>,
}

struct ProviderState {
    limiter: Limiter,
    cache: Cache,
    faults: fastrand::Rng,
    answered: HashSet<u64>,
}

impl Provider {
    pub fn new(options: &Options) -> Self {
        let limiter = Limiter::new(
            options.requests_per_minute,
            options.tokens_per_minute,
            Instant::now(),
        );
        let state = ProviderState {
            limiter,
            cache: Cache::default(),
            faults: fastrand::Rng::with_seed(1),
            answered: HashSet::new(),
        };
        Self {
            options: options.clone(),
            hasher: RandomState::new(),
            state: Mutex::new(state),
        }
    }

    fn state(&self) -> MutexGuard<'_, ProviderState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Raises a counter for as long as it lives, so that a client that hangs up is counted out too.
struct Gauge<'a>(&'a Shared, fn(&mut Stats) -> &mut u64);

impl<'a> Gauge<'a> {
    fn raise(shared: &'a Shared, counter: fn(&mut Stats) -> &mut u64) -> Self {
        shared.count(|stats| {
            *counter(stats) += 1;
            stats.peak_in_flight = stats.peak_in_flight.max(stats.in_flight);
        });
        Self(shared, counter)
    }
}

impl Drop for Gauge<'_> {
    fn drop(&mut self) {
        self.0.count(|stats| *self.1(stats) -= 1);
    }
}

fn error(status: u16, kind: &str, message: &str) -> Response {
    let status = StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    (
        status,
        Json(json!({"type": "error", "error": {"type": kind, "code": kind, "message": message}})),
    )
        .into_response()
}

pub async fn serve<A: Api>(
    State(shared): State<Arc<Shared>>,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let input_tokens = body.len() as u64 / 4;
    let (admission, levels) = shared
        .provider
        .state()
        .limiter
        .admit(input_tokens + OUTPUT_TOKENS, Instant::now());
    let mut response = match admission {
        Err(wait) => {
            shared.count(|stats| stats.throttled += 1);
            A::throttle(wait)
        }
        Ok(()) => match (injected_fault::<A>(&shared), A::read(&headers, &body)) {
            (Some(fault), _) => fault,
            (None, Ok(mut conversation)) => {
                // Gemini names the model in its path.
                if let Some((_, model)) = uri
                    .path()
                    .trim_end_matches(":generateContent")
                    .split_once("/models/")
                {
                    model.clone_into(&mut conversation.model);
                }
                reply::<A>(&shared, &conversation, input_tokens).await
            }
            (None, Err(rule)) => {
                let refusal = error(400, "invalid_request_error", &rule);
                shared.count(|stats| {
                    (stats.rejected, stats.last_rejection) = (stats.rejected + 1, rule)
                });
                refusal
            }
        },
    };
    if !shared.provider.options.hide_limits {
        let announced = levels.iter().flat_map(A::announce);
        response
            .headers_mut()
            .extend(announced.filter_map(|(name, value)| {
                Some((
                    name.parse::<axum::http::HeaderName>().ok()?,
                    value.parse().ok()?,
                ))
            }));
    }
    response
}

fn injected_fault<A: Api>(shared: &Shared) -> Option<Response> {
    let (draw, rate) = (
        shared.provider.state().faults.f64(),
        shared.provider.options.fault_rate,
    );
    if draw >= rate {
        return None;
    }
    shared.count(|stats| stats.faults += 1);
    Some(if draw < rate / 4.0 {
        let broken = futures::stream::iter([Err::<Bytes, _>(io::Error::other("injected fault"))]);
        Body::from_stream(broken).into_response()
    } else {
        error(
            A::OVERLOADED,
            "overloaded_error",
            "The model is overloaded.",
        )
    })
}

async fn reply<A: Api>(
    shared: &Shared,
    conversation: &Conversation,
    input_tokens: u64,
) -> Response {
    let verdicts = judge::verdicts(&conversation.prompt);
    let judged = verdicts.is_some();
    let (pause, turn) = match verdicts {
        Some(verdicts) => (Pause::default(), Turn::Say(verdicts)),
        None => script::next(conversation),
    };
    let input = shared
        .provider
        .state()
        .cache
        .bill(input_tokens, conversation.marked_for_cache);
    let mut serial = 0;
    shared.count(|stats| {
        stats.model_calls += 1;
        stats.judge_calls += u64::from(judged);
        stats.tokens += input_tokens + OUTPUT_TOKENS;
        serial = stats.model_calls;
    });

    let _in_flight = Gauge::raise(shared, |stats| &mut stats.in_flight);
    if pause.hold {
        let _held = Gauge::raise(shared, |stats| &mut stats.held);
        _ = shared
            .released
            .subscribe()
            .wait_for(|released| *released)
            .await;
    }
    let delay = pause.wait.saturating_add(shared.provider.options.latency);
    if !delay.is_zero() {
        tokio::time::sleep(delay).await;
    }

    if !judged && matches!(turn, Turn::Say(_)) {
        let key = shared
            .provider
            .hasher
            .hash_one((&conversation.model, &conversation.prompt));
        let is_new = shared.provider.state().answered.insert(key);
        shared.count(|stats| {
            stats.answers += 1;
            stats.distinct_answers += u64::from(is_new);
        });
    }
    Json(A::write(&conversation.model, serial, turn, input)).into_response()
}
