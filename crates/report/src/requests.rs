//! A trace's model requests in a few words, for the terminal and the dashboard alike.

use evalfarm_model::trace::{ModelCall, Retry, RetryKind};

use crate::figures::{count, duration, model_call};

/// Such as `1.2 s, 840 tokens in, 20 out, stop, by gpt-4o-2024-08-06`.
pub fn model_detail(call: &ModelCall) -> String {
    model_call(call)
        + &call
            .model
            .as_ref()
            .map(|model| format!(", by {model}"))
            .unwrap_or_default()
}

/// Such as `after 250 ms, cost unknown`.
pub fn retry_detail(retry: &Retry) -> String {
    let delay = (retry.kind == RetryKind::Retried)
        .then(|| format!("after {}", duration(retry.delay_ms as u64)));
    let tokens = retry.usage.map(|usage| {
        format!(
            "{} tokens in, {} out",
            count(usage.input),
            count(usage.output)
        )
    });
    let unknown = retry.is_cost_unknown.then(|| "cost unknown".to_owned());
    [delay, tokens, unknown]
        .into_iter()
        .flatten()
        .collect::<Vec<_>>()
        .join(", ")
}
