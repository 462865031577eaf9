//! Trends, search hits and checks on text.

use evalfarm_proto::{CheckTextResponse, JobContext, SearchResponse, TrendPoint, Trends};

use crate::Page;
use crate::figures::{count, counted, dollars, duration, interval, percent};

fn point_cells(point: &TrendPoint) -> [String; 12] {
    let of_tool = |figure: fn(&evalfarm_proto::ToolUsage) -> String| {
        point.tool.as_ref().map(figure).unwrap_or_default()
    };
    [
        point
            .at
            .get(.."yyyy-mm-ddThh:mm".len())
            .unwrap_or(&point.at)
            .replace('T', " "),
        if point.runs == 1 {
            point.run_id.to_string()
        } else {
            format!("{} and {} more", point.run_id, point.runs - 1)
        },
        point
            .pass_rate
            .map(|rate| percent(rate.value))
            .unwrap_or_default(),
        point
            .pass_rate
            .map(|rate| interval(Some(rate)))
            .unwrap_or_default(),
        format!("{}/{}", count(point.passed), count(point.scored)),
        if point.tool.is_some() {
            String::new()
        } else {
            count(point.errored)
        },
        point.latency_p50_ms.map(duration).unwrap_or_default(),
        point.latency_p95_ms.map(duration).unwrap_or_default(),
        point.cost_per_job_usd.map(dollars).unwrap_or_default(),
        of_tool(|tool| count(tool.calls)),
        of_tool(|tool| count(tool.errors)),
        of_tool(|tool| duration(tool.mean_ms.round() as u64)),
    ]
}

pub fn trends(trends: &Trends) -> Page {
    if trends.series.is_empty() {
        return Page::saying("No completed run matches. Try fewer filters, or more --days.");
    }
    let columns = [
        "when (UTC)",
        "run",
        "pass rate",
        "95% interval",
        "passed",
        "errored",
        "p50",
        "p95",
        "cost a job",
        "calls",
        "call errors",
        "mean time",
    ];
    let mut page = Page::default();
    for series in &trends.series {
        page.table(
            if series.name.is_empty() {
                "(no suite)"
            } else {
                &series.name
            },
            columns,
            series.points.iter().map(point_cells),
        );
    }
    if trends.is_cut {
        page.text("The oldest runs are left out. Add a filter to see further back.");
    }
    page
}

pub fn hits(found: &SearchResponse) -> Page {
    let mut page = match found.hits.first() {
        None => Page::saying(
            "Nothing was found. The index holds excerpts of ended runs, and --run RUN searches one run's whole traces.",
        ),
        Some(_) if found.is_partial_match => {
            Page::saying("No job has all of the words. These have some.")
        }
        Some(_) => Page::default(),
    };
    let rows = found.hits.iter().cloned().map(|hit| {
        let snippet = hit.snippet.unwrap_or_default();
        [
            hit.run_id.to_string(),
            hit.job.to_string(),
            snippet.line.to_string(),
            hit.case_id,
            hit.agent,
            hit.outcome,
            snippet.kind,
            snippet.text,
        ]
    });
    page.table(
        "",
        [
            "run", "job", "line", "case", "agent", "outcome", "in", "text",
        ],
        rows,
    );
    if let Some(hit) = found.hits.first() {
        let line = hit.snippet.as_ref().map_or(1, |snippet| snippet.line);
        page.text(format!(
            "See more with: evalfarm results context --run {} --job {} --around {line}",
            hit.run_id, hit.job
        ));
    }
    if found.unindexed_runs > 0 {
        page.text(format!(
            "Not yet in the index: {}.",
            counted(found.unindexed_runs, "run")
        ));
    }
    page
}

pub fn context(context: &JobContext) -> Page {
    let job = context.result.clone().unwrap_or_default();
    let mut page = Page::titled(format!(
        "Run {}, job {}: {}, {}, {}",
        context.run_id, job.job, job.case_id, job.agent, job.outcome
    ));
    for passage in &context.passages {
        page.text(format!(
            "Line {} of {}, {}: {}",
            passage.line, context.lines, passage.kind, passage.text
        ));
    }
    page
}

pub fn checked(checked: &CheckTextResponse) -> Page {
    let outcome = |passed| if passed { "passed" } else { "failed" }.to_owned();
    let mut page = Page::titled(format!(
        "The text {}, with a score of {:.2}",
        outcome(checked.passed),
        checked.score
    ));
    let rows = checked.checks.iter().map(|check| {
        [
            outcome(check.passed),
            check.label.clone(),
            check.actual.clone(),
        ]
    });
    page.table("", ["outcome", "check", "actual"], rows);
    page
}
