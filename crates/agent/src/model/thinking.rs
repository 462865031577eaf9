//! Claude signs a thinking block together with the tools that were offered, and refuses it once those have changed.

use evalfarm_model::spec::Agent;
use evalfarm_model::trace::Raw;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::redact;

#[derive(Serialize, Deserialize)]
struct Message<'a> {
    role: &'a str,
    #[serde(borrow)]
    content: Vec<&'a RawValue>,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Thinking {
    Thinking {},
    RedactedThinking {},
}

/// Models that take a thinking budget do not sign the tools, and need their blocks back to go on thinking.
pub fn may_be_bound(agent: &Agent) -> bool {
    agent
        .params
        .get("thinking")
        .is_none_or(|thinking| thinking["type"] != "enabled")
}

/// `None` when the message has nothing but thinking.
pub fn removed_from(message: Raw) -> Option<Raw> {
    let Ok(
        mut turn @ Message {
            role: "assistant", ..
        },
    ) = serde_json::from_str(message.get())
    else {
        return Some(message);
    };
    turn.content
        .retain(|block| serde_json::from_str::<Thinking>(block.get()).is_err());
    (!turn.content.is_empty()).then(|| redact::raw(&turn))
}
