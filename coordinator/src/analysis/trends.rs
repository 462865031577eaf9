//! Pass rates, costs and tool use over time.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use evalfarm_model::text::printable;
use evalfarm_proto::{Preflight, Series, TrendPoint, Trends, TrendsRequest};
use evalfarm_stats::rollup::{CaseRow, CountRow};
use evalfarm_stats::tally::Tally;
use evalfarm_stats::{Trials, wilson};

use crate::analysis::summary::tool_usage;
use crate::store::{AgentRow, Dated, MAX_TREND_ROWS};
use crate::{Coordinator, Error, Result, now_ms, timestamp};

const DAY_MS: i64 = 86_400_000;
const DEFAULT_DAYS: u32 = 365;
const GROUPINGS: [&str; 6] = ["suite", "config", "agent", "case", "tool", "tag"];

fn config<T>(dated: &Dated<T>) -> String {
    if dated.suite.is_empty() {
        dated.name.clone()
    } else {
        format!("{}/{}", dated.suite, dated.name)
    }
}

/// For each run, whether its config and its tools differ from those of its eval's run before it on that branch.
fn changes<T>(newest_first: &[Dated<T>]) -> HashMap<u64, [bool; 2]> {
    let (mut changes, mut configs, mut tools) = (HashMap::new(), HashMap::new(), HashMap::new());
    for dated in newest_first.iter().rev() {
        changes.entry(dated.id).or_insert_with(|| {
            let eval = (&dated.suite, &dated.name, &dated.git_branch);
            let servers = serde_json::from_str::<Preflight>(&dated.preflight)
                .unwrap_or_default()
                .servers;
            let has_new_tools = servers
                .into_iter()
                .filter(|server| !server.tools_hash.is_empty())
                .map(|server| {
                    tools
                        .insert((eval, server.server), server.tools_hash.clone())
                        .is_some_and(|old| old != server.tools_hash)
                });
            let tools_changed = has_new_tools.filter(|&is_new| is_new).count() > 0;
            [
                configs
                    .insert(eval, &dated.config_hash)
                    .is_some_and(|old| *old != dated.config_hash),
                tools_changed,
            ]
        });
    }
    changes
}

/// `rows` come newest first. `figures` makes one point of those that share a series and a run or day.
fn gather<T>(
    request: &TrendsRequest,
    mut rows: Vec<Dated<T>>,
    series_of: impl Fn(&Dated<T>) -> String,
    figures: fn(&[Dated<T>]) -> TrendPoint,
) -> Trends {
    let period = |dated: &Dated<T>| {
        if request.daily {
            dated.created_at_ms / DAY_MS
        } else {
            dated.id as i64
        }
    };
    let is_cut = rows.len() >= MAX_TREND_ROWS;
    // The oldest point may have lost some of its rows.
    let partial = rows.last().filter(|_| is_cut).map(period);
    rows.retain(|dated| Some(period(dated)) != partial);
    let changes = changes(&rows);
    let mut series: BTreeMap<String, BTreeMap<i64, Vec<Dated<T>>>> = BTreeMap::new();
    for dated in rows {
        series
            .entry(series_of(&dated))
            .or_default()
            .entry(period(&dated))
            .or_default()
            .push(dated);
    }
    let point = |rows: Vec<Dated<T>>| {
        let (newest, mut at) = (&rows[0], timestamp(rows[0].created_at_ms));
        at.truncate(if request.daily {
            "yyyy-mm-dd".len()
        } else {
            at.len()
        });
        TrendPoint {
            at,
            run_id: newest.id,
            config_hash: newest.config_hash.clone(),
            git_commit: newest.git_commit.clone(),
            git_branch: newest.git_branch.clone(),
            config_changed: rows.iter().any(|dated| changes[&dated.id][0]),
            tools_changed: rows.iter().any(|dated| changes[&dated.id][1]),
            runs: rows
                .iter()
                .map(|dated| dated.id)
                .collect::<BTreeSet<_>>()
                .len() as u64,
            ..figures(&rows)
        }
    };
    let series = series.into_iter().map(|(name, points)| Series {
        name,
        points: points.into_values().map(point).collect(),
    });
    Trends {
        by: request.by.clone(),
        series: series.collect(),
        is_cut,
    }
}

fn of_agents(rows: &[Dated<AgentRow>]) -> TrendPoint {
    let (mut total, mut distinct_cases) = (Tally::default(), HashMap::new());
    for dated in rows {
        total.merge(&dated.row.tally);
        let cases = distinct_cases
            .entry((&dated.suite, &dated.name))
            .or_insert(0);
        *cases = dated.row.tally.case_counts.cases().max(*cases);
    }
    TrendPoint {
        pass_rate: total
            .case_counts
            .pass_rate_of_distinct(distinct_cases.values().sum())
            .map(Into::into),
        passed: total.passed,
        scored: total.scored(),
        errored: total.errored,
        latency_p50_ms: total.latencies.percentile(50),
        latency_p95_ms: total.latencies.percentile(95),
        cost_per_job_usd: total.cost_per_job(),
        ..TrendPoint::default()
    }
}

fn of_case(rows: &[Dated<CaseRow>]) -> TrendPoint {
    let trials = rows
        .iter()
        .fold(Trials::default(), |total, dated| total + dated.row.trials());
    TrendPoint {
        pass_rate: (trials.scored > 0).then(|| wilson(trials.rate(), trials.scored.into()).into()),
        passed: trials.passed.into(),
        scored: trials.scored.into(),
        errored: rows.iter().map(|dated| dated.row.errored as u64).sum(),
        ..TrendPoint::default()
    }
}

fn of_tool(rows: &[Dated<CountRow>]) -> TrendPoint {
    let mut total = rows[0].row.clone();
    for Dated { row, .. } in &rows[1..] {
        total.jobs += row.jobs;
        total.passed += row.passed;
        total.calls += row.calls;
        total.call_errors += row.call_errors;
        total.call_ms += row.call_ms;
    }
    let tool = tool_usage(&total);
    TrendPoint {
        passed: tool.passed_jobs,
        scored: tool.jobs,
        tool: Some(tool),
        ..TrendPoint::default()
    }
}

impl Coordinator {
    pub(crate) async fn trends(&self, mut request: TrendsRequest) -> Result<Trends> {
        let TrendsRequest {
            by,
            suite,
            config: name,
            agent,
            tag,
            branch,
            case_id,
            tool,
            ..
        } = &mut request;
        *suite = suite.trim_matches('/').to_owned();
        for filter in [suite, name, agent, tag, branch, &mut *case_id, &mut *tool] {
            *filter = printable(filter).into_owned();
        }
        *by = match (by.as_str(), case_id.is_empty(), tool.is_empty()) {
            ("", true, true) => "config",
            ("" | "case", false, true) => "case",
            ("" | "tool", true, _) => "tool",
            ("case", true, _) => {
                return Err(Error::Request(
                    "a trend by case needs the case's id, with --case".to_owned(),
                ));
            }
            (by, true, true) if GROUPINGS.contains(&by) => by,
            (by, true, true) => return Err(Error::not_one_of("a way to group", by, GROUPINGS)),
            _ => {
                return Err(Error::Request(
                    "--case goes only with --by case, and --tool only with --by tool".to_owned(),
                ));
            }
        }
        .to_owned();
        let since_ms = now_ms()
            - DAY_MS
                * i64::from(if request.days == 0 {
                    DEFAULT_DAYS
                } else {
                    request.days
                });
        let (store, request) = (&self.store, &request);
        Ok(match request.by.as_str() {
            "case" => {
                let series = |dated: &Dated<_>| format!("{}, {}", config(dated), dated.agent_name);
                gather(
                    request,
                    store.case_trends(request, since_ms).await?,
                    series,
                    of_case,
                )
            }
            "tool" => gather(
                request,
                store.tool_trends(request, since_ms).await?,
                |dated| dated.row.label.clone(),
                of_tool,
            ),
            by => {
                let series = |dated: &Dated<_>| match by {
                    "suite" => dated.suite.clone(),
                    "agent" => dated.agent_name.clone(),
                    "tag" => dated.tag.clone(),
                    _ => config(dated),
                };
                gather(
                    request,
                    store.agent_trends(request, since_ms).await?,
                    series,
                    of_agents,
                )
            }
        })
    }
}
