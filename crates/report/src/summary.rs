//! One run.

use evalfarm_proto::{AgentDetail, FailureGroup, JobResult, Run, RunSummary};

use crate::figures::{
    AGENT_COLUMNS, agent_cells, count, duration, full_name, known, percent, standing, totals,
    trials,
};
use crate::{Page, comparison};

/// Such as `run 12`, or `this run`.
pub fn since(run: &Run, group: &FailureGroup) -> String {
    match group.began_in_run {
        0 => String::new(),
        began if began == run.id => "this run".to_owned(),
        began => format!("run {began}"),
    }
}

pub fn failures(heading: &str, run: &Run) -> Page {
    let rows = run.top_failures.iter().filter_map(|group| {
        let JobResult {
            job,
            agent,
            cause,
            case_id,
            expected,
            actual,
            ..
        } = group.example.clone()?;
        let example = format!("{case_id} (job {job})");
        Some([
            count(group.jobs),
            agent,
            cause,
            group.divergence.clone(),
            since(run, group),
            example,
            expected,
            actual,
        ])
    });
    let mut page = Page::default();
    page.table(
        heading,
        [
            "jobs",
            "agent",
            "cause",
            "tool calls",
            "since",
            "example",
            "expected",
            "actual",
        ],
        rows,
    );
    page
}

pub fn run(run: &Run) -> Page {
    let mut page = Page::titled(format!(
        "Run {}, {}: {}",
        run.id,
        full_name(run),
        standing(run)
    ));
    page.text(totals(run));
    if !run.note.is_empty() {
        page.text(format!("Note: {}", run.note));
    }
    page.and(findings(run))
}

/// A gate's come first, since they are the verdict.
pub fn findings(run: &Run) -> Page {
    let mut page = run
        .gate
        .as_ref()
        .map(comparison::findings)
        .unwrap_or_default();
    page.table(
        if run.gate.is_some() { "This run" } else { "" },
        AGENT_COLUMNS,
        run.agents.iter().map(agent_cells),
    );
    page.and(failures("Top failures", run))
}

fn each<'a, T: 'a>(
    agents: &'a [AgentDetail],
    part: fn(&AgentDetail) -> &Vec<T>,
) -> impl Iterator<Item = (String, &'a T)> {
    agents
        .iter()
        .flat_map(move |agent| part(agent).iter().map(|item| (agent.agent.clone(), item)))
}

pub fn details(RunSummary { run: whole, agents }: &RunSummary) -> Page {
    let Some(whole) = whole else {
        return Page::default();
    };
    let flaky = each(agents, |agent| &agent.flaky).map(|(agent, case)| {
        [
            agent,
            case.case_id.clone(),
            trials(case.trials),
            case.job.to_string(),
        ]
    });
    let mut page = run(whole);
    page.table(
        "Flaky cases",
        ["agent", "case", "passed", "first job"],
        flaky,
    );
    page.and(behaviour(whole, agents))
}

/// How the agents went about their cases.
pub fn behaviour(whole: &Run, agents: &[AgentDetail]) -> Page {
    let mut page = Page::default();
    let figures = whole.agents.iter().zip(agents).map(|(agent, detail)| {
        [
            agent.agent.clone(),
            count(agent.scored_cases),
            count(agent.flaky_cases),
            known(agent.mean_score.map(|score| format!("{score:.3}"))),
            known(agent.mean_tool_calls.map(|calls| format!("{calls:.1}"))),
            count(detail.distinct_sequences),
            known(agent.latency_p99_ms.map(duration)),
        ]
    });
    page.table(
        "Cases",
        [
            "agent",
            "cases",
            "flaky",
            "mean score",
            "tool calls a job",
            "tool sequences",
            "p99",
        ],
        figures,
    );
    let tries = each(agents, |agent| &agent.tries).filter(|_| whole.repeats > 1);
    let tries = tries.map(|(agent, tries)| {
        [
            agent,
            tries.k.to_string(),
            percent(tries.any_passes),
            percent(tries.all_pass),
        ]
    });
    page.table(
        "With k tries",
        ["agent", "k", "any passes (pass@k)", "all pass (pass^k)"],
        tries,
    );
    let tools = each(agents, |agent| &agent.tools).map(|(agent, tool)| {
        let passed = format!("{}/{}", count(tool.passed_jobs), count(tool.jobs));
        [
            agent,
            tool.tool.clone(),
            count(tool.calls),
            count(tool.errors),
            duration(tool.mean_ms.round() as u64),
            passed,
        ]
    });
    page.table(
        "Tools",
        [
            "agent",
            "tool",
            "calls",
            "errors",
            "mean time",
            "jobs passed",
        ],
        tools,
    );
    let sequences = each(agents, |agent| &agent.sequences).map(|(agent, sequence)| {
        let steps = if sequence.steps.is_empty() {
            "no tool".to_owned()
        } else {
            sequence.steps.join(" → ")
        };
        [
            agent,
            sequence.scenario.clone(),
            steps,
            format!("{}/{}", count(sequence.passed_jobs), count(sequence.jobs)),
        ]
    });
    page.table(
        "Commonest tool sequences",
        ["agent", "scenario", "calls", "jobs passed"],
        sequences,
    );
    let values = each(agents, |agent| &agent.values).map(|(agent, value)| {
        [
            agent,
            value.name.clone(),
            value.value_json.clone(),
            count(value.jobs),
        ]
    });
    page.table(
        "Commonest extracted values",
        ["agent", "name", "value", "jobs"],
        values,
    );
    page
}
