//! What calls cost.

use crate::result::Usage;
use crate::spec::{LongPrompt, Price, Provider};

const LIST: &str = include_str!("prices.csv");

type Listed = (
    String,
    f64,
    f64,
    Option<f64>,
    Option<f64>,
    Option<u64>,
    Option<f64>,
    Option<f64>,
);

fn list() -> impl Iterator<Item = (String, Price)> {
    let rows = csv::ReaderBuilder::new()
        .comment(Some(b'#'))
        .from_reader(LIST.as_bytes())
        .into_deserialize();
    rows.map(|row| {
        let (model, input, output, cached_input, cache_write, above, long_input, long_output): Listed =
            row.expect("a test reads the whole list");
        let long_prompt = || Some(LongPrompt { above: above?, input: long_input?, output: long_output? });
        (model, Price { input, output, cached_input, cache_write, long_prompt: long_prompt() })
    })
}

impl Price {
    /// The vendor's list price. A dated snapshot that is not listed itself costs what its model does.
    /// No other likeness of name counts.
    pub fn listed(provider: Provider, model: &str) -> Option<Self> {
        let model = if provider == Provider::Google {
            model.trim_start_matches("models/")
        } else {
            model
        };
        let name = provider.qualify(model);
        let is_date = |rest: &str| {
            rest.starts_with("-20")
                && [9, 11].contains(&rest.len())
                && rest.chars().all(|c| c == '-' || c.is_ascii_digit())
        };
        let is_it = |listed: &str| {
            name.strip_prefix(listed)
                .is_some_and(|rest| rest.is_empty() || is_date(rest))
        };
        let candidates = list().filter(|(listed, _)| is_it(listed));
        candidates
            .max_by_key(|(listed, _)| listed.len())
            .map(|(_, price)| price)
    }

    /// In US dollars. Reasoning is part of the output, and a cache without a price of its own costs what input does.
    pub fn of_call(&self, usage: Usage) -> f64 {
        match self.long_prompt.filter(|long| usage.input > long.above) {
            Some(long) => {
                self.of_input(usage) * long.input / self.input
                    + usage.output as f64 * long.output / 1e6
            }
            None => self.of_short_calls(usage),
        }
    }

    /// For the sum of many calls.
    pub fn of_short_calls(&self, usage: Usage) -> f64 {
        self.of_input(usage) + usage.output as f64 * self.output / 1e6
    }

    fn of_input(&self, usage: Usage) -> f64 {
        let plain = usage
            .input
            .saturating_sub(usage.cached_input)
            .saturating_sub(usage.cache_write);
        let parts = [
            (plain, None),
            (usage.cached_input, self.cached_input),
            (usage.cache_write, self.cache_write),
        ];
        parts
            .into_iter()
            .map(|(tokens, price)| tokens as f64 * price.unwrap_or(self.input) / 1e6)
            .sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cached_and_reasoning_tokens_are_each_paid_for_once() {
        let long_prompt = Some(LongPrompt {
            above: 1_000_000,
            input: 4.0,
            output: 15.0,
        });
        let price = Price {
            input: 2.0,
            output: 10.0,
            cached_input: Some(0.25),
            cache_write: Some(2.5),
            long_prompt,
        };
        let usage = Usage {
            input: 1_000_000,
            cached_input: 500_000,
            cache_write: 250_000,
            output: 100_000,
            reasoning: 90_000,
        };
        assert_eq!(price.of_call(usage), 0.5 + 0.125 + 0.625 + 1.0);
        assert_eq!(
            price.of_call(Usage {
                input: 1_250_000,
                ..usage
            }),
            2.0 * (1.0 + 0.125 + 0.625) + 1.5
        );
    }

    #[test]
    fn only_a_listed_model_or_its_snapshot_has_a_price() {
        assert!(list().all(|(_, price)| price.input > 0.0 && price.output > 0.0));
        let haiku = Price::listed(Provider::Anthropic, "claude-haiku-4-5").unwrap();
        assert_eq!(
            Price::listed(Provider::Anthropic, "claude-haiku-4-5-20251001"),
            Some(haiku)
        );
        assert_eq!(
            Price::listed(Provider::Openai, "gpt-4o-mini-2024-07-18")
                .unwrap()
                .input,
            0.15
        );
        assert_eq!(Price::listed(Provider::Openai, "gpt-4o-huge"), None);
        assert_eq!(Price::listed(Provider::Local, "claude-haiku-4-5"), None);
    }

    #[test]
    fn a_snapshot_keeps_its_own_price_and_previews_and_aliases_have_one() {
        let input = |provider, model| Price::listed(provider, model).map(|price| price.input);
        assert_eq!(input(Provider::Openai, "gpt-4o-2024-05-13"), Some(5.0));
        assert_eq!(
            input(Provider::Openai, "gpt-4o-2099-01-01"),
            input(Provider::Openai, "gpt-4o")
        );
        for (provider, model) in [
            (Provider::Anthropic, "claude-opus-5-6"),
            (Provider::Openai, "gpt-5.3-codex"),
            (Provider::Google, "models/gemini-3.1-pro-preview"),
            (Provider::Google, "gemini-flash-latest"),
            (Provider::Xai, "grok-4.7-latest"),
        ] {
            assert!(input(provider, model).is_some(), "{model}");
        }
    }
}
