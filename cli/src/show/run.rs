//! Runs as text.

use console::style;
use evalfarm_model::text::{excerpt, printable};
use evalfarm_proto::{Estimate, FailureGroup, Run, state};
use evalfarm_report::figures::{
    AGENT_COLUMNS, agent_cells, count, counted, dollars, duration, full_name, known, percent,
    retry_may_help, standing, totals,
};
use evalfarm_report::summary::{self, since};
use evalfarm_report::{Page, comparison};
use evalfarm_stats::tally::Verdict;
use jiff::Timestamp;

use super::table;
use crate::Result;
use crate::args::Format;

const FAILURES_SHOWN: usize = 5;

/// Such as `40 jobs (20 cases, 2 agents, 1 repeat)`.
pub fn size(run: &Run) -> String {
    let (cases, agents) = (
        counted(run.cases, "case"),
        counted(run.agents.len() as u64, "agent"),
    );
    format!(
        "{} ({cases}, {agents}, {})",
        counted(run.counts().planned, "job"),
        counted(run.repeats.into(), "repeat")
    )
}

pub fn local_time(rfc3339: &str) -> String {
    let time = rfc3339
        .parse::<Timestamp>()
        .map(|time| time.to_zoned_datetime(jiff::tz::TimeZone::system()));
    time.map(|time| time.strftime("%Y-%m-%d %H:%M").to_string())
        .unwrap_or_default()
}

fn took(run: &Run) -> Option<String> {
    let elapsed = run
        .ended_at
        .parse::<Timestamp>()
        .ok()?
        .duration_since(run.created_at.parse().ok()?);
    Some(format!(
        ", after {}",
        duration(elapsed.as_millis().try_into().ok()?)
    ))
}

fn estimate(estimate: Option<&Estimate>) -> String {
    let Some(Estimate {
        cost_usd,
        tokens: Some(tokens),
        seconds: Some(seconds),
        from_run_ids,
    }) = estimate
    else {
        return "Cost and time are unknown, since not all of its models have completed a run here."
            .to_owned();
    };
    let runs: Vec<_> = from_run_ids.iter().map(|id| format!("run {id}")).collect();
    let cost = cost_usd.map_or("at an unknown price".to_owned(), |usd| {
        format!("for {}", dollars(usd))
    });
    format!(
        "Going by {}: about {} {cost}, in {}.",
        runs.join(" and "),
        counted(*tokens, "token"),
        duration(seconds * 1000)
    )
}

pub fn summary(run: &Run) -> String {
    if run.state == state::DRY_RUN {
        let agents = run.agents.iter().map(|agent| {
            [
                agent.agent.clone(),
                format!("{}:{}", agent.provider, agent.model),
                count(agent.jobs.unwrap_or_default().planned),
            ]
        });
        let (agents, estimate) = (
            table(["agent", "model", "jobs"], agents),
            estimate(run.estimate.as_ref()),
        );
        let trials = run.confirmation_cap.map(|cap| {
            format!(
                "The gate may add up to {} to try cases that did worse again.\n",
                counted(cap, "job")
            )
        });
        return format!(
            "{} would run {}.\n{}{estimate}\n\n{agents}",
            full_name(run),
            size(run),
            trials.unwrap_or_default()
        );
    }
    let standing = match run.ruling() {
        Some(Verdict::Passed | Verdict::NoRegression) => style(standing(run)).green(),
        Some(Verdict::Failed | Verdict::Regression) => style(standing(run)).red(),
        _ => style(standing(run)).yellow(),
    };
    let mut text = format!(
        "Run {}, {}: {}{}\n",
        run.id,
        full_name(run),
        standing.bold(),
        took(run).unwrap_or_default()
    );
    text += &format!("{}\n", totals(run));
    if !run.waiting_for.is_empty() {
        text += &format!("Waiting for {}\n", excerpt(&run.waiting_for, 1000));
    }
    text += &format!(
        "\n{}",
        table(AGENT_COLUMNS, run.agents.iter().map(agent_cells))
    );
    if let Some(gate) = &run.gate {
        text += &format!("\n{}", super::text(&comparison::findings(gate)));
    }
    if !run.top_failures.is_empty() {
        text += &format!("\n{}\n", style("Top failures").bold());
        text.extend(
            run.top_failures
                .iter()
                .take(FAILURES_SHOWN)
                .filter_map(|group| failure(run, group)),
        );
    }
    if run.top_failures.len() > FAILURES_SHOWN {
        text += &format!("\nAll jobs: evalfarm results show {} --jobs\n", run.id);
    }
    match run.state.as_str() {
        _ if run.is_faulty() => {
            text + &format!(
                "\nMend the eval file and run it again, or mend the server and: evalfarm resume {}\n",
                run.id
            )
        }
        state::PAUSED | state::CANCELLED | state::INTERRUPTED => {
            text + &format!("\nGo on with: evalfarm resume {}\n", run.id)
        }
        state::COMPLETED if run.counts().errored > 0 && retry_may_help(run) => {
            text + &format!("\nRun the errored jobs again: evalfarm retry {}\n", run.id)
        }
        _ => text,
    }
}

fn failure(run: &Run, group: &FailureGroup) -> Option<String> {
    let job = group.example.as_ref()?;
    let mut text = format!(
        "  {} × {}: {}\n",
        count(group.jobs),
        excerpt(&job.agent, 100),
        style(&job.cause).bold()
    );
    let trace = format!("evalfarm trace {} {}", run.id, job.job);
    let actual = if job.error_source.is_empty() {
        "actual"
    } else {
        "error"
    };
    let since = if group.began_in_run == run.id {
        String::new()
    } else {
        since(run, group)
    };
    let lines = [
        ("case", &excerpt(&job.case_id, 200)),
        ("expected", &job.expected),
        (actual, &job.actual),
        ("tools", &group.divergence),
        ("since", &since),
        ("see", &trace),
    ];
    for (name, value) in lines.into_iter().filter(|(_, value)| !value.is_empty()) {
        text += &format!("      {} {value}\n", style(format!("{name:<8}")).dim());
    }
    Some(text)
}

pub fn markdown(runs: &[Run]) -> String {
    let overview = if runs.len() > 1 {
        list(runs)
    } else {
        Page::default()
    };
    printable(
        &runs
            .iter()
            .map(summary::run)
            .fold(overview, Page::and)
            .markdown(),
    )
    .into_owned()
}

pub fn print(format: Format, run: &Run) -> Result<()> {
    if format == Format::Markdown {
        format.page(run, summary::run)
    } else {
        format.print(run, summary)
    }
}

pub fn list(runs: &[Run]) -> Page {
    let row = |run: &Run| {
        let jobs = run.counts();
        let scored = format!("{}/{}", count(jobs.scored()), count(jobs.planned));
        [
            run.id.to_string(),
            local_time(&run.created_at),
            full_name(run),
            standing(run),
            known(run.pass_rate.map(percent)),
            scored,
            run.tags.join(", "),
        ]
    };
    let mut page = Page::default();
    page.table(
        "",
        [
            "run",
            "started",
            "eval",
            "verdict",
            "pass rate",
            "scored",
            "tags",
        ],
        runs.iter().map(row),
    );
    page
}
