//! Marks what all of an agent's Anthropic requests begin with, so that it is paid for in full only once.

use serde_json::{Map, Value, json};

/// No model caches under 512 tokens, which take more bytes than this. A mark on too short a prefix costs nothing.
const SHORTEST_PREFIX_BYTES: usize = 1024;
const MARK: &str = "cache_control";

/// The API reads tools, then the system prompt, so one mark at their end covers both.
pub fn mark(fields: &mut Map<String, Value>) {
    // An agent with this in its `params` has made its own choice, and null is the choice of no caching.
    if let Some(own) = fields.get(MARK) {
        if own.is_null() {
            fields.shift_remove(MARK);
        }
        return;
    }
    let prefix = ["tools", "system"]
        .into_iter()
        .filter_map(|name| fields.get(name));
    if prefix.map(|part| part.to_string().len()).sum::<usize>() < SHORTEST_PREFIX_BYTES {
        return;
    }
    let ephemeral = json!({"type": "ephemeral"});
    match fields.get_mut("system") {
        Some(system) if system.is_string() => {
            *system = json!([{"type": "text", "text": system, MARK: ephemeral}])
        }
        // Blocks come from `params`, and may have marks of their own.
        Some(_) => {}
        None => {
            if let Some(last) = fields
                .get_mut("tools")
                .and_then(|tools| tools.as_array_mut()?.last_mut())
            {
                last[MARK] = ephemeral;
            }
        }
    }
}
