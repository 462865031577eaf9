//! The `max_tokens` that Messages requires, for an agent that sets none.

use evalfarm_model::spec::Agent;

/// Leaves room to think. Anthropic counts only the tokens that are generated against its limits and its bill.
const DEFAULT: u32 = 16_000;
const LOWEST: u32 = 1024;

fn thinking_budget(agent: &Agent) -> u32 {
    let budget = agent
        .params
        .get("thinking")
        .and_then(|thinking| thinking["budget_tokens"].as_u64());
    budget.map_or(0, |tokens| tokens.try_into().unwrap_or(u32::MAX))
}

/// `None` for an agent with a limit of its own.
pub fn default_for(agent: &Agent) -> Option<u32> {
    let has_own = agent.max_tokens.is_some() || agent.params.contains_key("max_tokens");
    (!has_own).then(|| thinking_budget(agent).saturating_add(DEFAULT))
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Lower {
    pub tokens: u32,
    /// The model's most, as opposed to what fits behind this one conversation.
    pub holds_for_all_jobs: bool,
}

/// The limit to try next, if the refusal of a request with the default limit `sent` is about that limit.
pub fn after_refusal(agent: &Agent, sent: u32, message: &str) -> Option<Lower> {
    fn numbers(text: &str) -> impl Iterator<Item = u32> {
        text.split(|c: char| !c.is_ascii_digit())
            .filter_map(|digits| digits.parse().ok())
    }
    if !message.contains("max_tokens") && !numbers(message).any(|number| number == sent) {
        return None;
    }
    let stated = message
        .split_once(&format!("max_tokens: {sent} > "))
        .and_then(|(_, rest)| numbers(rest).next());
    let lower = match stated {
        Some(tokens) => Lower {
            tokens,
            holds_for_all_jobs: true,
        },
        // Models' limits are mostly powers of two.
        None => Lower {
            tokens: sent.checked_next_power_of_two()? / 2,
            holds_for_all_jobs: false,
        },
    };
    ((LOWEST..sent).contains(&lower.tokens) && lower.tokens > thinking_budget(agent))
        .then_some(lower)
}

#[cfg(test)]
mod tests {
    use evalfarm_model::spec::Provider;
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_refusal_of_the_limit_lowers_it_and_not_for_ever() {
        let mut agent = Agent::new(Provider::Anthropic, "m");
        let tried = |agent: &Agent, message: &str| {
            let next = |&sent: &u32| after_refusal(agent, sent, message).map(|lower| lower.tokens);
            std::iter::successors(default_for(agent), next).collect::<Vec<_>>()
        };
        assert_eq!(
            tried(&agent, "max_tokens is too large"),
            [16_000, 8192, 4096, 2048, 1024]
        );
        assert_eq!(
            tried(&agent, "you requested 16000 in the completion"),
            [16_000, 8192]
        );
        assert_eq!(tried(&agent, "prompt is too long: 216000 tokens"), [16_000]);
        agent.params.insert(
            "thinking".into(),
            json!({"type": "enabled", "budget_tokens": 20_000}),
        );
        assert_eq!(tried(&agent, "max_tokens is too large"), [36_000, 32_768]);
        agent.max_tokens = Some(5);
        assert_eq!(default_for(&agent), None);
    }
}
