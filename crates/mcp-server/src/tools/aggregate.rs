//! `aggregate` of `eval_results`: figures over many runs.

use evalfarm_proto::{Series, TrendPoint, TrendsRequest, without_blanks};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::call::Call;
use crate::reply::{Paging, Reply};
use crate::{Error, Result};

const POINTS_SHOWN: usize = 20;
const COVERAGE: &str = "covers completed runs of whole evals";

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Aggregate {
    /// config (the default), suite, agent, case, tool or tag.
    #[serde(default)]
    by: String,
    #[serde(default)]
    run_ids: Vec<u64>,
    /// Only the eval of this name.
    #[serde(default)]
    config: String,
    /// Only runs with this tag.
    #[serde(default)]
    tag: String,
    #[serde(default)]
    agent: String,
    #[serde(default)]
    case_id: String,
    /// How far back. Default 365, or as far as run_ids reach.
    days: Option<u32>,
    limit: Option<u32>,
    offset: Option<u32>,
}

fn series_row(Series { name, points }: &Series) -> Value {
    let sum = |figure: fn(&TrendPoint) -> u64| points.iter().map(figure).sum::<u64>();
    let (passed, scored) = (sum(|point| point.passed), sum(|point| point.scored));
    let latest = points[points.len().saturating_sub(POINTS_SHOWN)..].iter().map(|point| {
        json!({
            "run_id": point.run_id, "at": point.at, "passed": point.passed, "scored": point.scored,
            "latency_p50_ms": point.latency_p50_ms, "cost_per_job_usd": point.cost_per_job_usd, "tool": point.tool,
        })
    });
    without_blanks(json!({
        "name": name,
        "runs": sum(|point| point.runs),
        "scored": scored,
        "errored": sum(|point| point.errored),
        "pass_rate": (scored > 0).then(|| passed as f64 / scored as f64),
        "latest": latest.collect::<Value>(),
    }))
}

impl Aggregate {
    pub async fn answer(self, call: &Call) -> Result<Reply> {
        let Self {
            by,
            run_ids,
            config,
            tag,
            agent,
            case_id,
            days,
            limit,
            offset,
        } = self;
        let days = days.unwrap_or(if run_ids.is_empty() { 0 } else { u32::MAX });
        let request = TrendsRequest {
            by,
            config,
            tag,
            days,
            agent,
            case_id,
            ..Default::default()
        };
        let mut trends = call.farm().get_trends(request).await?.into_inner();
        if !run_ids.is_empty() {
            for series in &mut trends.series {
                series
                    .points
                    .retain(|point| run_ids.contains(&point.run_id));
            }
        }
        let has_figures = |id: u64| {
            trends
                .series
                .iter()
                .flat_map(|series| &series.points)
                .any(|point| point.run_id == id)
        };
        if let Some(&missing) = run_ids.iter().find(|&&id| !has_figures(id)) {
            let state = call.run(missing).await?.state;
            return Err(Error::Input(format!(
                "run {missing} ({state}) has no figures here. aggregate {COVERAGE} that match its other arguments. \
                 Leave that run out, or read it with action summary"
            )));
        }
        let series = trends
            .series
            .iter()
            .filter(|series| !series.points.is_empty())
            .map(series_row);
        let next = format!("This {COVERAGE}. Test a change with action compare.");
        Ok(
            Reply::new(json!({ "by": trends.by, "is_cut": trends.is_cut }), next)
                .paged("series", Paging::new(limit, offset).of_all(series)),
        )
    }
}
