//! Pass rates, cost and latency over time.

use evalfarm_proto::{Interval, Series, TrendPoint, TrendsRequest};
use evalfarm_report::address;
use evalfarm_report::figures::{count, counted, dollars, duration, interval, known, percent};
use evalfarm_report::html::bars::{Scale, ends};
use evalfarm_report::html::forms::{filter, filters, input, pager, select};
use evalfarm_report::html::parts::{card, empty, more, name, notice, table, time};
use evalfarm_report::html::plots::{
    Point, exact, milliseconds, over_time, small_dollars, whole_percent,
};
use maud::{Markup, html};
use serde::Deserialize;

use super::layout::{Section, View, titled};
use super::{FormValues, PageRequest, Result};

const SERIES_A_PAGE: usize = 6;
const MAX_POINTS: usize = 400;
const ROWS: usize = 15;
const USUAL_DAYS: u32 = 90;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Query {
    by: String,
    suite: String,
    config: String,
    agent: String,
    tag: String,
    branch: String,
    case: String,
    days: Option<u32>,
    daily: bool,
    from: usize,
}

/// A pass rate, or for a tool the share of its calls without an error.
fn rate(point: &TrendPoint) -> Option<Interval> {
    let of_tool = point
        .tool
        .as_ref()
        .filter(|tool| tool.calls > 0)
        .map(|tool| exact(1.0 - tool.errors as f64 / tool.calls as f64));
    point.pass_rate.or(of_tool)
}

fn changes(point: &TrendPoint) -> impl Iterator<Item = (&'static str, &'static str)> + use<> {
    [
        (point.config_changed, ("config", "eval file changed")),
        (point.tools_changed, ("tools", "tools changed")),
    ]
    .into_iter()
    .filter_map(|(has_changed, mark)| has_changed.then_some(mark))
}

fn day(point: &TrendPoint) -> &str {
    point.at.get(.."yyyy-mm-dd".len()).unwrap_or_default()
}

impl Query {
    fn address_of(&self, point: &TrendPoint) -> String {
        match self.case.as_str() {
            "" => address::run(point.run_id),
            case => address::with(&format!("/runs/{}/jobs", point.run_id), &[("case", case)]),
        }
    }

    fn plot(
        &self,
        title: &str,
        points: &[TrendPoint],
        figure: fn(&TrendPoint) -> Option<f64>,
        words: fn(f64) -> String,
    ) -> Markup {
        let point = |point: &TrendPoint| Point {
            value: figure(point).map(exact),
            hover: None,
            marks: Vec::new(),
        };
        let scale = Scale::from_zero(points.iter().filter_map(figure));
        let dates = [&points[0], &points[points.len() - 1]].map(day);
        html! { @if points.len() > 1 && points.iter().filter_map(figure).any(|value| value > 0.0) {
            (over_time(title, &Vec::from_iter(points.iter().map(point)), scale, words, dates))
        } }
    }

    fn rows(&self, points: &[TrendPoint]) -> Markup {
        let rows = html! { @for point in points.iter().rev().take(ROWS) { tr {
            td {
                a href=(self.address_of(point)) { "Run " (point.run_id) }
                @if point.runs > 1 { " and " (point.runs - 1) " more" }
            }
            td { (time(&point.at)) }
            td.figure { (known(rate(point).map(|rate| percent(rate.value)))) }
            td.figure { (interval(point.pass_rate)) }
            td.figure { (count(point.passed)) "/" (count(point.scored)) }
            td.figure { (known(point.cost_per_job_usd.map(dollars))) }
            td.figure { (known(point.latency_p50_ms.map(duration))) }
            td { @for (_, words) in changes(point) { a.tag href={ "/runs/" (point.run_id) "/previous" } { (words) } } }
        } } };
        let columns = [
            "Run",
            "When",
            ">Rate",
            ">95% interval",
            ">Jobs passed",
            ">Cost a job",
            ">p50",
            "Changes",
        ];
        html! { (table("Newest points", &columns, rows)) (more(ROWS, points.len() as u64)) }
    }

    fn series(&self, series: &Series, is_open: bool) -> Markup {
        let points = &series.points[series.points.len().saturating_sub(MAX_POINTS)..];
        let (Some(first), Some(last)) = (points.first(), points.last()) else {
            return Markup::default();
        };
        let point = |point: &TrendPoint| {
            let changed: String = changes(point)
                .map(|(_, words)| format!(", {words}"))
                .collect();
            let words = format!(
                "Run {}, {}: {}{changed}",
                point.run_id,
                day(point),
                known(rate(point).map(|rate| percent(rate.value)))
            );
            Point {
                value: rate(point),
                hover: Some((words, self.address_of(point))),
                marks: changes(point).map(|mark| mark.0).collect(),
            }
        };
        let title = if last.tool.is_some() {
            "Calls without an error"
        } else {
            "Pass rate, with its 95% interval"
        };
        let scale = Scale::of_rates(ends(points.iter().filter_map(rate)));
        let marks: std::collections::BTreeSet<_> = points.iter().flat_map(changes).collect();
        let key = html! {
            (counted(points.iter().map(|point| point.runs).sum(), "run")) @for (class, words) in marks {
                span.key.(class) {} (words)
            }
        };
        let body = html! {
            (over_time(title, &Vec::from_iter(points.iter().map(point)), scale, whole_percent, [first, last].map(day)))
            .columns {
                (self.plot("Cost a job", points, |point| point.cost_per_job_usd, small_dollars))
                (self.plot(
                    "Median time a job", points, |point| Some(point.latency_p50_ms? as f64), milliseconds
                ))
                (self.plot(
                    "Mean time a call", points, |point| Some(point.tool.as_ref()?.mean_ms),
                    milliseconds
                ))
            }
            details open[is_open] { summary { "As a table" } (self.rows(points)) }
        };
        card(
            if series.name.is_empty() {
                "No suite".to_owned()
            } else {
                name(&series.name)
            },
            key,
            body,
        )
    }
}

pub async fn page(page_request: PageRequest, FormValues(mut query): FormValues<Query>) -> Result {
    query.case = query.case.trim().to_owned();
    let Query {
        by,
        suite,
        config,
        agent,
        tag,
        branch,
        case,
        days,
        daily,
        from,
    } = &query;
    let days = days.unwrap_or(USUAL_DAYS);
    let request = TrendsRequest {
        by: if case.is_empty() {
            by.clone()
        } else {
            String::new()
        },
        daily: *daily,
        days,
        suite: suite.clone(),
        config: config.clone(),
        agent: agent.clone(),
        tag: tag.clone(),
        branch: branch.clone(),
        case_id: case.clone(),
        tool: String::new(),
    };
    let (trends, labels) = (
        page_request.farm().get_trends(request).await?.into_inner(),
        page_request.labels().await?,
    );
    let owned = |options: &[(&'static str, &str)]| {
        Vec::from_iter(
            options
                .iter()
                .map(|&(value, words)| (value, words.to_owned())),
        )
    };
    let (days, daily) = (days.to_string(), daily.to_string());
    let mut periods = owned(&[
        ("7", "7 days"),
        ("30", "30 days"),
        ("90", "90 days"),
        ("365", "A year"),
    ]);
    periods.extend(
        periods
            .iter()
            .all(|period| period.0 != days)
            .then(|| (days.as_str(), format!("{days} days"))),
    );
    let choices = html! {
        (select(
            "A chart for each", "by", by,
            owned(&[("", "Eval"), ("suite", "Suite"), ("agent", "Agent"), ("tag", "Tag"), ("tool", "Tool")])
        ))
        (select("A point for each", "daily", &daily, owned(&[("false", "Run"), ("true", "Day")])))
        (select("Period", "days", &days, periods))
        (filter("Suite", "suite", suite, &labels.suites))
        (filter("Eval", "config", config, &labels.configs))
        (filter("Agent", "agent", agent, &labels.agents))
        (filter("Tag", "tag", tag, &labels.tags))
        (filter("Branch", "branch", branch, &labels.branches))
        (input("One case", "case", case, "Its whole id"))
    };
    let at = |from: &str| {
        let keys = [
            "by", "daily", "days", "suite", "config", "agent", "tag", "branch", "case", "from",
        ];
        let values = [
            by, &daily, &days, suite, config, agent, tag, branch, case, from,
        ];
        address::with("/trends", &Vec::from_iter(keys.into_iter().zip(values)))
    };
    let next = from.saturating_add(SERIES_A_PAGE);
    let title = if case.is_empty() {
        "Trends".to_owned()
    } else {
        format!("History of {}", name(case))
    };
    let body = html! {
        (titled(&title, "Completed runs, oldest on the left. Each point leads to its run.", ""))
        (filters("/trends", choices))
        @if trends.is_cut { (notice("plain", "The oldest runs are left out. Add a filter to see further back.")) }
        @for series in trends.series.iter().skip(*from).take(SERIES_A_PAGE) {
            (query.series(series, trends.series.len() == 1))
        }
        @if trends.series.is_empty() {
            .card {
                (empty("No completed run matches", html! {
                    "Choose a longer period or fewer filters, or start a " a href="/runs/new" { "new run" } "."
                }))
            }
        }
        (pager((*from > 0).then(|| at("")), (next < trends.series.len()).then(|| at(&next.to_string()))))
    };
    Ok(View::new(Section::Trends, title, body).shown_to(&page_request))
}
