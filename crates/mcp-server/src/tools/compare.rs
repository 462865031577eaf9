//! `compare_runs` of `eval_analyze`: every run against the first.

use evalfarm_proto::{CompareRequest, CompareResponse, Comparison, Run};
use evalfarm_stats::tally::Verdict;
use serde_json::{Map, Value, json};

use super::figures;
use crate::call::Call;
use crate::reply::Reply;
use crate::{Error, Result};

/// The least change that shows in two decimals.
const VISIBLE_CHANGE: f64 = 0.005;

fn score(run: &Run, provider: &str) -> Option<f64> {
    run.agents
        .iter()
        .find(|agent| agent.agent == provider)?
        .mean_score
}

/// Such as `-0.25 (1.00 -> 0.50 -> 0.75)`: from the first score to the last, through each.
fn describe_change(scores: &[Option<f64>]) -> Option<String> {
    let (first, later) = scores.split_first()?;
    let change = later.iter().flatten().next_back()? - (*first)?;
    let path = scores
        .iter()
        .map(|score| score.map_or("none".to_owned(), |score| format!("{score:.2}")));
    Some(format!(
        "{change:+.2} ({})",
        path.collect::<Vec<_>>().join(" -> ")
    ))
}

/// What a comparison could not cover.
fn gaps(comparison: &Comparison) -> impl Iterator<Item = String> {
    let run = format!("run_{}", comparison.run_id);
    let reason = (!comparison.reason.is_empty()).then(|| format!("{run}: {}", comparison.reason));
    let unpaired = comparison.unpaired_agents.join(", ");
    reason.into_iter().chain(
        (!unpaired.is_empty())
            .then(|| format!("{run}: not compared, being in only one run: {unpaired}.")),
    )
}

pub async fn compare_runs(call: &Call, run_ids: Vec<u64>) -> Result<Reply> {
    let request = CompareRequest {
        run_ids,
        ..Default::default()
    };
    let CompareResponse {
        runs, comparisons, ..
    } = call.farm().compare_runs(request).await?.into_inner();
    let Some((first, later @ [_, ..])) = runs.split_first() else {
        return Err(Error::Input("give two or more `run_ids`".to_owned()));
    };
    let mut changes = Map::new();
    let mut regressions = Vec::new();
    let mut improvements = 0;
    for provider in figures::providers(first) {
        let scores: Vec<_> = runs.iter().map(|run| score(run, provider)).collect();
        changes.extend(describe_change(&scores).map(|change| (provider.to_owned(), change.into())));
        for run in later {
            let Some((before, after)) = score(first, provider).zip(score(run, provider)) else {
                continue;
            };
            improvements += u32::from(after - before >= VISIBLE_CHANGE);
            if before - after >= VISIBLE_CHANGE {
                let which = if later.len() > 1 {
                    format!(" in run_{}", run.id)
                } else {
                    String::new()
                };
                let change = describe_change(&[Some(before), Some(after)]).unwrap_or_default();
                regressions.push(format!("{provider}{which}: {change}"));
            }
        }
    }
    let unscored = changes
        .is_empty()
        .then(|| "No provider has a score in the first run and in another.".to_owned());
    let verdicts = comparisons
        .iter()
        .map(|comparison| (format!("run_{}", comparison.run_id), &*comparison.verdict));
    // An improvement is no gate's verdict, so it sorts below them all.
    let gravest = comparisons
        .iter()
        .map(|comparison| &comparison.verdict)
        .max_by_key(|name| Verdict::named(name));
    let data = json!({
        "runs": runs.iter().map(|run| format!("run_{}", run.id)).collect::<Value>(),
        "scoreChanges": changes,
        "regressions": regressions,
        "improvements": improvements,
        "verdict": gravest,
        "verdicts": verdicts.collect::<Value>(),
    });
    let next = "Score changes may be noise; `verdict` tests the pass rates. eval_results `compare` names the cases.";
    Ok(Reply::new(data, next)
        .hints(unscored)
        .hints(comparisons.iter().flat_map(gaps))
        .hints(runs.iter().filter_map(figures::coverage_hint)))
}
