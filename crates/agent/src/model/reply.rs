//! What is read alike from the replies of all APIs, and the masked copy of a reply that goes into the trace.

use evalfarm_model::result::Usage;
use evalfarm_model::spec::Provider;
use evalfarm_model::trace::{Ending, ModelCall};
use serde::Deserialize;
use serde_json::Value;

use super::api::Api;
use super::codec::{Next, Turn, Unusable};
use super::finish::Finish;
use super::{Conversation, malformed, usage};
use crate::{Access, redact};

/// As the provider sent it. Nothing in it is masked.
pub struct Reply {
    pub turn: Turn,
    pub receipt: Receipt,
}

/// What a reply says of itself, whether or not its turn can be used.
#[derive(Default)]
pub struct Receipt {
    pub model: Option<String>,
    pub usage: Option<Usage>,
    /// Some servers give zeros for counts that they lack, and some for a request that they dropped.
    counts_are_zero: bool,
}

#[derive(Deserialize, Default)]
#[serde(rename_all = "camelCase", default)]
struct Envelope {
    model: Value,
    model_version: Value,
    usage: Value,
    usage_metadata: Value,
}

impl Receipt {
    pub fn read(body: &[u8], provider: Provider) -> Self {
        let envelope: Envelope = serde_json::from_slice(body).unwrap_or_default();
        let model = envelope.model.as_str().or(envelope.model_version.as_str());
        let usage = usage::read(&envelope.usage, provider)
            .or_else(|| usage::read_gemini(&envelope.usage_metadata));
        let counts_are_zero = usage == Some(Usage::default());
        Self {
            model: model.filter(|model| !model.is_empty()).map(String::from),
            usage: usage.filter(|_| !counts_are_zero),
            counts_are_zero,
        }
    }
}

/// Reads the body of a reply with a success status.
pub fn read_turn(
    conversation: &Conversation,
    body: &[u8],
    receipt: &Receipt,
) -> Result<Turn, Unusable> {
    let mut turn = conversation.api.codec().read(body)?;
    let is_answer = matches!(turn.next, Next::End(Ending::Answered));
    let has_no_reason = Finish::of(&turn.finish_reason) == Finish::Unknown;
    if is_answer && turn.text.trim().is_empty() && (has_no_reason || receipt.counts_are_zero) {
        return Err(Unusable::Aborted {
            finish_reason: turn.finish_reason,
        });
    }
    // llama.cpp's Responses calls a reply completed although the limit cut it off.
    let limit = conversation.reserved_tokens;
    let used_all = conversation.api == Api::Responses
        && receipt.usage.is_some_and(|usage| usage.output >= limit);
    if limit > 0 && used_all && (is_answer || matches!(turn.next, Next::Continue { .. })) {
        turn.next = Next::End(Ending::Truncated);
    }
    Ok(turn)
}

/// The turn that stands for a call which the provider withheld.
pub fn withheld_turn(api: Api, body: &[u8], finish_reason: String, written: &str) -> Turn {
    Turn {
        message: serde_json::from_slice(body).unwrap_or_default(),
        text: String::new(),
        finish_reason,
        next: Next::Continue {
            calls: vec![malformed::call(written)],
            replay: Some(api.codec().after_withheld_call()),
        },
    }
}

impl Reply {
    /// The call for the trace, whose times are for the caller to set, and how the conversation goes on.
    ///
    /// Only here is a reply masked. Servers and the provider get the calls and the turn as the model wrote them.
    pub fn into_traced(
        self,
        conversation: &mut Conversation,
        access: &dyn Access,
    ) -> (ModelCall, Next) {
        let Turn {
            message,
            text,
            finish_reason,
            mut next,
        } = self.turn;
        let mut call = ModelCall {
            at_ms: 0.0,
            duration_ms: 0.0,
            waited_ms: 0.0,
            text: redact::text(text, access),
            reasoning: None,
            finish_reason: redact::text(finish_reason, access),
            model: self
                .receipt
                .model
                .map(|model| redact::excerpt(&model, access)),
            usage: self.receipt.usage,
            message: redact::json(&message, access),
        };
        call.separate_reasoning();
        if let Next::Continue { calls, replay } = &mut next {
            replay.get_or_insert(message);
            conversation.call_ids = calls.iter().map(|call| call.id.clone()).collect();
            for call in calls {
                call.id = redact::text(std::mem::take(&mut call.id), access);
            }
        }
        (call, next)
    }
}
