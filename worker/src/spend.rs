//! What a job's model requests used and cost.

use evalfarm_model::result::{JobResult, Usage};
use evalfarm_model::spec::Price;
use evalfarm_model::trace::Event;

/// A request that the provider may have billed.
struct Billed {
    by_judge: bool,
    usage: Option<Usage>,
}

fn billed(event: &Event) -> Option<Billed> {
    match event {
        Event::ModelCall(call) => Some(Billed {
            by_judge: false,
            usage: call.usage,
        }),
        Event::JudgeCall(judged) => Some(Billed {
            by_judge: true,
            usage: judged.call.usage,
        }),
        Event::Retry(retry) if retry.usage.is_some() || retry.is_cost_unknown => Some(Billed {
            by_judge: retry.by_judge,
            usage: retry.usage,
        }),
        _ => None,
    }
}

pub fn add_spend(
    result: &mut JobResult,
    events: &[Event],
    of_agent: Option<Price>,
    of_judge: Option<Price>,
) {
    for Billed { by_judge, usage } in events.iter().filter_map(billed) {
        let total = if by_judge {
            &mut result.judge_usage
        } else {
            &mut result.usage
        };
        match usage {
            Some(usage) => *total += usage,
            None => result.calls_without_usage += 1,
        }
        match (usage, if by_judge { of_judge } else { of_agent }) {
            (Some(usage), Some(price)) => result.cost_usd += price.of_call(usage),
            // A free model costs nothing, however many tokens it took.
            (None, Some(price)) if price.input == 0.0 && price.output == 0.0 => {}
            _ => result.unpriced_calls += 1,
        }
    }
}
