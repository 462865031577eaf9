//! Comparisons, gates' findings and leaderboards.

use evalfarm_proto::{
    AgentComparison, Baselines, Change, CompareResponse, Comparison, GateReport, MovedCases,
    Standing,
};

use crate::figures::{
    count, counted, dollars, duration, in_words, interval, known, percent, suite_and_name, trials,
};
use crate::{Page, summary};

const CASES_SHOWN: usize = 10;
const CHANGES_SHOWN: usize = 20;

pub fn points(share: f64) -> String {
    format!("{:+.1}", share * 100.0)
}

pub fn names(agent: &AgentComparison) -> String {
    if agent.agent == agent.baseline_agent {
        agent.agent.clone()
    } else {
        format!("{} → {}", agent.baseline_agent, agent.agent)
    }
}

pub fn shift<T>(before: Option<T>, after: Option<T>, shown: fn(T) -> String) -> String {
    if before.is_none() && after.is_none() {
        String::new()
    } else {
        format!("{} → {}", known(before.map(shown)), known(after.map(shown)))
    }
}

/// The first few, and how many more there are.
pub(crate) fn some_of(names: &[String], total: u64) -> String {
    let shown = &names[..names.len().min(5)];
    match total - shown.len() as u64 {
        0 => shown.join(", "),
        more => format!("{} and {} more", shown.join(", "), count(more)),
    }
}

/// Such as `-5.0 (-7.1 to -2.9)`.
pub(crate) fn change_in_points(agent: &AgentComparison) -> String {
    known(agent.difference.map(|change| {
        format!(
            "{} ({} to {})",
            points(change.value),
            points(change.low),
            points(change.high)
        )
    }))
}

pub(crate) fn p_value(agent: &AgentComparison) -> String {
    if agent.p_value < 0.001 {
        "<0.001".to_owned()
    } else {
        format!("{:.3}", agent.p_value)
    }
}

pub(crate) fn smallest_visible_drop(agent: &AgentComparison) -> String {
    agent
        .smallest_detectable_drop
        .map_or("none: too few cases".to_owned(), |drop| {
            format!("{:.1} points", drop * 100.0)
        })
}

fn rates(agent: &AgentComparison) -> [String; 7] {
    [
        names(agent),
        in_words(&agent.verdict),
        shift(agent.rate_before, agent.rate_after, |rate| {
            percent(rate.value)
        }),
        change_in_points(agent),
        p_value(agent),
        count(agent.paired_cases),
        smallest_visible_drop(agent),
    ]
}

pub(crate) type Side = fn(&AgentComparison) -> &Option<MovedCases>;

pub(crate) fn moved_heading(direction: &str, agents: &[AgentComparison], side: Side) -> String {
    let (total, beyond_noise) = agents.iter().flat_map(side).fold((0, 0), |sums, moved| {
        (sums.0 + moved.count, sums.1 + moved.beyond_noise)
    });
    format!(
        "{} did {direction}, {} beyond noise when taken alone",
        counted(total, "case"),
        count(beyond_noise)
    )
}

fn moved_cases(direction: &str, agents: &[AgentComparison], side: Side) -> Page {
    let all = || {
        agents
            .iter()
            .filter_map(|agent| Some((agent, side(agent).as_ref()?)))
    };
    let rows = all().flat_map(|(agent, moved)| {
        moved.cases.iter().take(CASES_SHOWN).map(|case| {
            let passed = format!("{} → {}", trials(case.before), trials(case.after));
            [
                agent.agent.clone(),
                case.case_id.clone(),
                passed,
                trials(case.fresh),
                in_words(&case.evidence),
                case.job.to_string(),
            ]
        })
    });
    let heading = moved_heading(direction, agents, side);
    let mut page = Page::default();
    page.table(
        &heading,
        [
            "agent",
            "case",
            "passed",
            "fresh trials",
            "evidence",
            "first job",
        ],
        rows,
    );
    page
}

fn confirmation(gate: &GateReport) -> Option<String> {
    let runs = Vec::from_iter(gate.confirmation_runs.iter().map(u64::to_string)).join(", ");
    let noun = if gate.confirmation_runs.len() == 1 {
        "run"
    } else {
        "runs"
    };
    let (jobs, cap) = (
        counted(gate.confirmation_jobs, "job"),
        count(gate.confirmation_cap),
    );
    let cost = gate
        .confirmation_cost_usd
        .map(|usd| format!(" for {}", dollars(usd)))
        .unwrap_or_default();
    (gate.confirmation_jobs > 0).then(|| {
        format!("Suspect cases were run again as {noun} {runs}: {jobs}{cost}, with a cap of {cap}.")
    })
}

/// Failures that no comparison can show, since the baseline has nothing like them.
fn new_failures(agent: &AgentComparison) -> impl Iterator<Item = String> {
    let kinds = [
        ("New cases that never passed", &agent.added_failing),
        ("Cases that fail a new check", &agent.failing_new_checks),
    ];
    kinds.into_iter().filter_map(|(what, cases)| {
        let cases = cases.as_ref().filter(|cases| cases.count > 0)?;
        Some(format!(
            "{what}, for {}: {}.",
            agent.agent,
            some_of(&cases.examples, cases.count)
        ))
    })
}

pub fn heading(
    Comparison {
        baseline_run,
        run_id,
        ..
    }: &Comparison,
) -> String {
    match baseline_run {
        0 => format!("Run {run_id} has no baseline"),
        _ if baseline_run == run_id => format!("Within run {run_id}"),
        _ => format!("Run {run_id} against run {baseline_run}"),
    }
}

pub fn remarks(comparison: &Comparison) -> impl Iterator<Item = String> {
    let gate = comparison.gate.as_ref();
    let remarks = [
        Some(comparison.reason.clone()).filter(|reason| !reason.is_empty()),
        gate.and_then(|gate| gate.margin).map(|margin| {
            format!(
                "To pass, each interval must rule out a drop of over {:.1} points.",
                margin * 100.0
            )
        }),
        gate.filter(|gate| gate.stopped_early).map(|_| {
            "The run was stopped early, so the size of the drop may be overstated.".to_owned()
        }),
        gate.and_then(confirmation),
        (!comparison.unpaired_agents.is_empty()).then(|| {
            format!(
                "In only one of the runs: {}.",
                comparison.unpaired_agents.join(", ")
            )
        }),
    ];
    remarks
        .into_iter()
        .flatten()
        .chain(comparison.agents.iter().flat_map(new_failures))
}

pub fn findings(comparison: &Comparison) -> Page {
    let (agents, mut page) = (&comparison.agents, Page::default());
    let columns = [
        "agent",
        "verdict",
        "pass rate",
        "change in points (95%)",
        "p",
        "cases",
        "smallest visible drop",
    ];
    let title = format!("{}: {}", heading(comparison), in_words(&comparison.verdict));
    page.table(&title, columns, agents.iter().map(rates));
    if agents.is_empty() {
        page.text(title);
    }
    remarks(comparison).for_each(|remark| page.text(remark));

    let changes = comparison.changes.iter().take(CHANGES_SHOWN).cloned().map(
        |Change {
             kind,
             subject,
             field,
             before,
             after,
             worse_cases,
         }| {
            [
                format!("{kind} {subject}"),
                field,
                before,
                after,
                some_of(&worse_cases, worse_cases.len() as u64),
            ]
        },
    );
    page.table(
        "What changed",
        [
            "what",
            "part",
            "before",
            "after",
            "worse cases that used it",
        ],
        changes,
    );
    if let more @ 1.. = comparison.change_count.saturating_sub(CHANGES_SHOWN as u64) {
        page.text(format!("And {}.", counted(more, "more change")));
    }
    page.and(moved_cases("worse", agents, |agent| &agent.worse))
        .and(moved_cases("better", agents, |agent| &agent.better))
        .and(side_notes(agents))
}

/// The cases that took no part, and what the others cost.
pub(crate) fn side_notes(agents: &[AgentComparison]) -> Page {
    let mut page = Page::default();
    let apart = agents.iter().flat_map(|agent| {
        let kinds = [
            ("added", &agent.added),
            ("removed", &agent.removed),
            ("checks changed", &agent.checks_changed),
            ("not scored", &agent.unscored),
            ("only the checks of both runs count", &agent.partly_compared),
        ];
        kinds.into_iter().filter_map(|(why, cases)| {
            let cases = cases.as_ref().filter(|cases| cases.count > 0)?;
            Some([
                agent.agent.clone(),
                why.to_owned(),
                some_of(&cases.examples, cases.count),
            ])
        })
    });
    page.table(
        "Cases that were not compared in full",
        ["agent", "why", "cases"],
        apart,
    );
    let spend = agents.iter().map(|agent| {
        [
            names(agent),
            shift(agent.cost_before_usd, agent.cost_after_usd, dollars),
            shift(
                agent.latency_p50_before_ms,
                agent.latency_p50_after_ms,
                duration,
            ),
            shift(
                agent.latency_p95_before_ms,
                agent.latency_p95_after_ms,
                duration,
            ),
        ]
    });
    page.table(
        "Cost and time",
        ["agent", "cost a job", "p50", "p95"],
        spend,
    );
    page
}

pub fn rank(entry: &Standing, standings: &[Standing]) -> String {
    let is_tied = standings
        .iter()
        .filter(|other| other.rank == entry.rank)
        .count()
        > 1;
    format!("{}{}", entry.rank, if is_tied { " (tie)" } else { "" })
}

fn leaderboard(standings: &[Standing]) -> Page {
    let rows = standings.iter().map(|entry| {
        [
            rank(entry, standings),
            entry.agent.clone(),
            entry.run_id.to_string(),
            known(entry.pass_rate.map(|rate| percent(rate.value))),
            interval(entry.pass_rate),
            percent(entry.coverage),
            known(entry.cost_per_job_usd.map(dollars)),
            known(entry.latency_p50_ms.map(duration)),
            if entry.on_frontier { "yes" } else { "" }.to_owned(),
        ]
    });
    let mut page = Page::default();
    let columns = [
        "rank",
        "agent",
        "run",
        "pass rate",
        "95% interval",
        "coverage",
        "cost a job",
        "p50",
        "best for its cost",
    ];
    page.table("Leaderboard", columns, rows);
    page
}

pub fn compared(response: &CompareResponse) -> Page {
    let mut page = Page::default();
    for comparison in &response.comparisons {
        let run = response.runs.iter().find(|run| run.id == comparison.run_id);
        let failures =
            run.map(|run| summary::failures(&format!("Top failures of run {}", run.id), run));
        page = page
            .and(findings(comparison))
            .and(failures.unwrap_or_default());
    }
    page.and(leaderboard(&response.leaderboard))
}

pub fn baselines(Baselines { baselines }: &Baselines) -> Page {
    if baselines.is_empty() {
        return Page::saying(
            "No baseline is accepted, so each tag or branch means its newest good run.",
        );
    }
    let rows = baselines.iter().cloned().map(|baseline| {
        [
            suite_and_name(&baseline.suite, &baseline.name),
            baseline.reference,
            baseline.run_id.to_string(),
            baseline.accepted_at,
            baseline.accepted_by,
        ]
    });
    let mut page = Page::default();
    page.table("", ["eval", "tag or branch", "run", "accepted", "by"], rows);
    page
}
