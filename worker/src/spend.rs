//! What a job's model calls used and cost.

use evalfarm_core::result::JobResult;
use evalfarm_core::spec::Price;
use evalfarm_core::trace::Event;

pub fn add_spend(result: &mut JobResult, events: &[Event], of_agent: Option<Price>, of_judge: Option<Price>) {
    for event in events {
        let (total, call, price) = match event {
            Event::ModelCall(call) => (&mut result.usage, call, of_agent),
            Event::JudgeCall(judged) => (&mut result.judge_usage, &judged.call, of_judge),
            _ => continue,
        };
        match call.usage {
            Some(usage) => *total += usage,
            None => result.calls_without_usage += 1,
        }
        match call.usage.zip(price) {
            Some((usage, price)) => result.cost_usd += price.of_call(usage),
            None => result.unpriced_calls += 1,
        }
    }
}
