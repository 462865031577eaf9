//! What a run would cost and how long it would take, going by earlier runs.

use std::collections::BTreeSet;

use evalfarm_evalfile::spec::Spec;
use evalfarm_model::result::Usage;
use evalfarm_model::spec::Price;
use evalfarm_proto::Estimate;
use evalfarm_stats::tally::Tally;

use crate::store::StoredRun;
use crate::{Coordinator, Result};

/// Today's cost of an earlier run's tokens.
fn cost(earlier: &Tally, of_agent: Option<Price>, of_judge: Option<Option<Price>>) -> Option<f64> {
    let spend = earlier.spend;
    let (cached_input, cache_write) = (spend.cached_input_tokens, spend.cache_write_tokens);
    let agent = Usage {
        input: spend.input_tokens,
        cached_input,
        cache_write,
        output: spend.output_tokens,
        reasoning: 0,
    };
    let judge = Usage {
        input: spend.judge_input_tokens,
        output: spend.judge_output_tokens,
        ..Usage::default()
    };
    Some(
        of_agent?.of_short_calls(agent)
            + of_judge.map_or(Some(0.0), |price| Some(price?.of_short_calls(judge)))?,
    )
}

impl Coordinator {
    /// Each agent goes by the newest completed run of its model, of the same eval if there is one.
    pub(crate) async fn estimate(&self, run: &StoredRun, spec: &Spec) -> Result<Estimate> {
        let (mut usd, mut tokens, mut seconds, mut sources) =
            (Some(0.0), 0.0, 0.0, BTreeSet::new());
        for (agent, settings) in run.agents.iter().zip(&spec.agents) {
            let Some((earlier, index)) = self.store.likest_run(&run.row, agent).await? else {
                return Ok(Estimate::default());
            };
            let tally = &earlier.agents[index].tally;
            let scale = agent.tally.planned as f64 / tally.planned as f64;
            let then = cost(
                tally,
                settings.price,
                spec.judge.as_ref().map(|judge| judge.price),
            );
            usd = usd.zip(then).map(|(sum, then)| sum + then * scale);
            tokens += tally.spend.tokens() as f64 * scale;
            // Agents run side by side, and no run is quicker than one of its jobs.
            let took_ms =
                (earlier.row.ended_at_ms.unwrap_or_default() - earlier.row.created_at_ms) as f64;
            seconds = (took_ms * scale)
                .max(tally.latencies.percentile(50).unwrap_or(0) as f64)
                .max(seconds * 1000.0)
                / 1000.0;
            sources.insert(earlier.row.id);
        }
        let (tokens, seconds) = (Some(tokens.round() as u64), Some(f64::ceil(seconds) as u64));
        Ok(Estimate {
            cost_usd: usd,
            tokens,
            seconds,
            from_run_ids: sources.into_iter().collect(),
        })
    }
}
