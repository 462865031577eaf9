//! Reads token counts by their shape, since compatible servers and gateways mix the vendors' dialects.

use evalfarm_model::result::Usage;
use evalfarm_model::spec::Provider;
use serde_json::Value;

const INPUT: [&str; 2] = ["prompt_tokens", "input_tokens"];
const OUTPUT: [&str; 2] = ["completion_tokens", "output_tokens"];
const CACHE_READS: [&str; 6] = [
    "prompt_tokens_details.cached_tokens",
    "input_tokens_details.cached_tokens",
    "cache_read_input_tokens",
    "prompt_cache_hit_tokens",
    "cached_tokens",
    "num_cached_tokens",
];
const CACHE_WRITES: [&str; 5] = [
    "prompt_tokens_details.cache_write_tokens",
    "input_tokens_details.cache_write_tokens",
    "prompt_tokens_details.cache_creation_tokens",
    "prompt_tokens_details.cache_creation_input_tokens",
    "cache_creation_input_tokens",
];
const REASONING: [&str; 4] = [
    "completion_tokens_details.reasoning_tokens",
    "output_tokens_details.reasoning_tokens",
    "output_tokens_details.thinking_tokens",
    "reasoning_tokens",
];

/// The largest count at any of these dotted paths. A server that speaks two dialects may leave one of them at zero.
fn count(counts: &Value, paths: &[&str]) -> Option<u64> {
    let at = |path: &&str| {
        path.split('.')
            .try_fold(counts, |value, name| value.get(name))?
            .as_f64()
    };
    paths
        .iter()
        .filter_map(at)
        .map(|number| number as u64)
        .max()
}

/// Reads the `usage` of Chat Completions, Responses and Messages.
pub fn read(counts: &Value, provider: Provider) -> Option<Usage> {
    let total = count(counts, &["total_tokens"]);
    let mut usage = Usage {
        input: count(counts, &INPUT)?,
        cached_input: count(counts, &CACHE_READS).unwrap_or(0),
        cache_write: count(counts, &CACHE_WRITES).unwrap_or(0),
        output: count(counts, &OUTPUT).or(total.map(|_| 0))?,
        reasoning: count(counts, &REASONING).unwrap_or(0),
    };
    let beyond = |usage: &Usage| {
        total.map(|total| total.saturating_sub(usage.input.saturating_add(usage.output)))
    };

    let cached = usage.cached_input.saturating_add(usage.cache_write);
    let is_anthropics =
        counts.get("prompt_tokens").is_none() && counts.get("input_tokens_details").is_none();
    let total_adds_cache = beyond(&usage) == Some(cached) && cached != usage.reasoning;
    if is_anthropics || total_adds_cache || cached > usage.input {
        usage.input = usage.input.saturating_add(cached);
    }

    // What the total has beyond input and output is reasoning, whether or not it is named.
    let in_total = beyond(&usage).unwrap_or(0);
    let is_reasoning_apart =
        usage.reasoning > usage.output || (total.is_none() && provider == Provider::Xai);
    let uncounted = if is_reasoning_apart {
        in_total.max(usage.reasoning)
    } else {
        in_total
    };
    usage.output = usage.output.saturating_add(uncounted);
    usage.reasoning = usage.reasoning.max(uncounted);
    Some(usage)
}

/// Reads Gemini's `usageMetadata`, which leaves out a count of zero.
pub fn read_gemini(counts: &Value) -> Option<Usage> {
    let or_zero = |name| count(counts, &[name]).unwrap_or(0);
    let reasoning = or_zero("thoughtsTokenCount");
    Some(Usage {
        input: count(counts, &["promptTokenCount"])?
            .saturating_add(or_zero("toolUsePromptTokenCount")),
        cached_input: or_zero("cachedContentTokenCount"),
        cache_write: 0,
        output: or_zero("candidatesTokenCount").saturating_add(reasoning),
        reasoning,
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::testing::seeded;

    #[test]
    fn reasoning_is_counted_once_wherever_a_server_puts_it() {
        let details = json!({"reasoning_tokens": 9000});
        for counts in [
            json!({"completion_tokens": 9100, "completion_tokens_details": details, "total_tokens": 10100}),
            json!({"completion_tokens": 100, "completion_tokens_details": details, "total_tokens": 10100}),
            json!({"completion_tokens": 100, "completion_tokens_details": details, "total_tokens": 1100}),
            json!({"completion_tokens": 100, "reasoning_tokens": 9000, "total_tokens": 10100}),
            json!({"completion_tokens": 100.0, "reasoning_tokens": 9000, "completion_tokens_details": null}),
            json!({"completion_tokens": 100, "total_tokens": 10100}),
        ] {
            let mut counts = counts;
            counts["prompt_tokens"] = 1000.into();
            let expected = Usage {
                input: 1000,
                output: 9100,
                reasoning: 9000,
                ..Usage::default()
            };
            assert_eq!(read(&counts, Provider::Local), Some(expected), "{counts}");
        }
        let without_total =
            json!({"prompt_tokens": 1, "completion_tokens": 30, "reasoning_tokens": 20});
        assert_eq!(read(&without_total, Provider::Openai).unwrap().output, 30);
        assert_eq!(read(&without_total, Provider::Xai).unwrap().output, 50);
    }

    #[test]
    fn input_includes_what_was_cached() {
        for counts in [
            json!({"prompt_tokens": 100, "prompt_tokens_details": {"cached_tokens": 40}}),
            json!({"prompt_tokens": 100, "prompt_cache_hit_tokens": 40, "prompt_cache_miss_tokens": 60}),
            json!({"prompt_tokens": 100, "cached_tokens": 40}),
            json!({"prompt_tokens": 100, "cache_read_input_tokens": 40, "total_tokens": 105}),
            json!({"prompt_tokens": 60, "cache_read_input_tokens": 40, "total_tokens": 105}),
            json!({"input_tokens": 100, "input_tokens_details": {"cached_tokens": 40}}),
            json!({"input_tokens": 60, "cache_read_input_tokens": 40}),
        ] {
            let mut counts = counts;
            counts["output_tokens"] = 5.into();
            let expected = Usage {
                input: 100,
                cached_input: 40,
                output: 5,
                ..Usage::default()
            };
            assert_eq!(read(&counts, Provider::Local), Some(expected), "{counts}");
        }
        let written =
            json!({"input_tokens": 30, "cache_creation_input_tokens": 10, "output_tokens": 5});
        let expected = Usage {
            input: 40,
            cache_write: 10,
            output: 5,
            ..Usage::default()
        };
        assert_eq!(read(&written, Provider::Anthropic), Some(expected));
    }

    #[test]
    fn missing_counts_are_unknown() {
        for counts in [
            Value::Null,
            json!({}),
            json!({"prompt_tokens": 7}),
            json!({"prompt_tokens": "many"}),
        ] {
            assert_eq!(read(&counts, Provider::Local), None);
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn no_token_of_the_total_is_left_out(
            input in 0..50u64, output in 0..50u64, cached in 0..50u64, reasoning in 0..50u64, total in 0..200u64,
        ) {
            let counts = json!({
                "prompt_tokens": input, "completion_tokens": output, "total_tokens": total,
                "cached_tokens": cached, "reasoning_tokens": reasoning,
            });
            let usage = read(&counts, Provider::Local).unwrap();
            prop_assert!(usage.input + usage.output >= total);
            prop_assert!(usage.cached_input <= usage.input && usage.reasoning <= usage.output);
        }
    }
}
