//! A run's figures as text.

use evalfarm_model::trace::{ModelCall, Session};
use evalfarm_proto::{AgentSummary, Counts, Interval, Run, Spend, Trials, state};
use num_format::ToFormattedString;

pub const AGENT_COLUMNS: [&str; 11] = [
    "agent",
    "pass rate",
    "95% interval",
    "passed",
    "errored",
    "coverage",
    "p50",
    "p95",
    "tokens in",
    "tokens out",
    "cost",
];

const UNKNOWN: &str = "-";

/// Rounds neither to 0% nor to 100% unless it is exact.
pub fn percent(share: f64) -> String {
    let shown = if share > 0.0 && share < 1.0 {
        (share * 100.0).clamp(0.1, 99.9)
    } else {
        share * 100.0
    };
    format!("{shown:.1}%")
}

pub fn known(figure: Option<String>) -> String {
    figure.unwrap_or_else(|| UNKNOWN.to_owned())
}

pub fn interval(rate: Option<Interval>) -> String {
    known(rate.map(|rate| format!("{} to {}", percent(rate.low), percent(rate.high))))
}

/// Such as `3/5`.
pub fn trials(trials: Option<Trials>) -> String {
    trials
        .map(|trials| format!("{}/{}", trials.passed, trials.scored))
        .unwrap_or_default()
}

/// A name of the service's, such as `no_regression`.
pub fn in_words(name: &str) -> String {
    name.replace('_', " ")
}

pub fn count(number: u64) -> String {
    number.to_formatted_string(&num_format::Locale::en)
}

pub fn counted(number: u64, noun: &str) -> String {
    format!(
        "{} {noun}{}",
        count(number),
        if number == 1 { "" } else { "s" }
    )
}

pub fn duration(ms: u64) -> String {
    match ms {
        0..1000 => format!("{ms} ms"),
        1000..60_000 => format!("{:.1} s", ms as f64 / 1000.0),
        60_000..3_600_000 => format!("{} min {} s", ms / 60_000, ms / 1000 % 60),
        _ => format!("{} h {} min", ms / 3_600_000, ms / 60_000 % 60),
    }
}

pub fn dollars(usd: f64) -> String {
    match usd {
        0.0 => "$0".to_owned(),
        ..0.0001 => "under $0.0001".to_owned(),
        ..1.0 => format!("${usd:.4}"),
        _ => format!("${usd:.2}"),
    }
}

/// An unpriced call is never shown as free.
pub fn cost(spend: Option<Spend>) -> String {
    match spend.map(|spend| (spend.cost_usd, spend.known_cost_usd)) {
        Some((Some(usd), _)) => dollars(usd),
        Some((None, known @ 0.0001..)) => format!("over {}", dollars(known)),
        _ => "unknown".to_owned(),
    }
}

/// Under [`AGENT_COLUMNS`].
pub fn agent_cells(agent: &AgentSummary) -> [String; 11] {
    let (jobs, spend) = (
        agent.jobs.unwrap_or_default(),
        agent.spend.unwrap_or_default(),
    );
    let tokens = |tokens| match (tokens, spend.calls_without_usage) {
        _ if agent.spend.is_none() => "unknown".to_owned(),
        (_, 0) => count(tokens),
        (0, _) => "unknown".to_owned(),
        _ => format!("over {}", count(tokens)),
    };
    [
        agent.agent.clone(),
        known(agent.pass_rate.map(percent)),
        interval(agent.pass_rate_interval),
        format!("{}/{}", count(jobs.passed), count(jobs.scored())),
        count(jobs.errored),
        percent(agent.coverage),
        known(agent.latency_p50_ms.map(duration)),
        known(agent.latency_p95_ms.map(duration)),
        tokens(spend.input_tokens),
        tokens(spend.output_tokens),
        cost(agent.spend),
    ]
}

/// Such as `1.2 s, 840 tokens in, 20 out, end_turn`.
pub fn model_call(call: &ModelCall) -> String {
    let tokens = call.usage.map_or("tokens unknown".to_owned(), |usage| {
        format!(
            "{} tokens in, {} out",
            count(usage.input),
            count(usage.output)
        )
    });
    format!(
        "{}, {tokens}, {}",
        duration(call.duration_ms as u64),
        call.finish_reason
    )
}

pub fn session(session: &Session) -> String {
    let tools = counted(session.tools.len() as u64, "tool");
    if session.tools_changed {
        return format!("its tools have changed: now {tools}");
    }
    let withheld = if session.instructions_withheld {
        ", instructions withheld"
    } else {
        ""
    };
    format!(
        "{} {}, MCP {}, {tools}{withheld}",
        session.server_name, session.server_version, session.protocol
    )
}

/// Such as `38 passed, 2 failed`.
pub fn outcomes(jobs: Counts) -> String {
    let others = [
        (jobs.failed, "failed"),
        (jobs.errored, "errored"),
        (jobs.cancelled, "cancelled"),
        (jobs.open, "open"),
    ];
    let shown = [(jobs.passed, "passed")]
        .into_iter()
        .chain(others.into_iter().filter(|&(jobs, _)| jobs > 0));
    shown
        .map(|(jobs, outcome)| format!("{} {outcome}", count(jobs)))
        .collect::<Vec<_>>()
        .join(", ")
}

/// The eval's name, below its suite.
pub fn full_name(run: &Run) -> String {
    suite_and_name(&run.suite, &run.name)
}

pub fn suite_and_name(suite: &str, name: &str) -> String {
    if suite.is_empty() {
        name.to_owned()
    } else {
        format!("{suite}/{name}")
    }
}

/// The verdict, and the state unless the run simply completed.
pub fn standing(run: &Run) -> String {
    match run.state.as_str() {
        state::COMPLETED => in_words(&run.verdict),
        state if run.verdict.is_empty() => state.to_owned(),
        state => format!("{} ({state})", in_words(&run.verdict)),
    }
}

/// A regrade reads the same traces again, so only its judge's errors can pass.
pub fn retry_may_help(run: &Run) -> bool {
    let mut examples = run
        .top_failures
        .iter()
        .filter_map(|group| group.example.as_ref());
    run.kind != "regrade" || examples.any(|job| job.error_source == "judge")
}

/// What stands against a run that its pass rate and its gate's comparison do not show.
pub fn verdict_remarks(run: &Run) -> impl Iterator<Item = String> {
    let must_pass = (run.must_pass_failed > 0).then(|| {
        let cases = if run.must_pass_cases.is_empty() {
            String::new()
        } else {
            format!(": {}", run.must_pass_cases.join(", "))
        };
        format!(
            "{} that must pass failed{cases}.",
            counted(run.must_pass_failed, "job")
        )
    });
    let history = run.history_run.filter(|_| !run.is_accepted).map(|good| match run.stands_regressed() {
        true => format!("It is a regression from run {good}, the last good run of this eval."),
        false => format!("It passes at most half as often as run {good}, on too few cases to prove a regression."),
    });
    must_pass.into_iter().chain(history)
}

/// All of the run's jobs in a few words, and why it was cut short, if it was.
pub fn totals(run: &Run) -> String {
    let mut line = format!(
        "{}: {}.",
        counted(run.counts().planned, "job"),
        outcomes(run.counts())
    );
    if let Some(parent) = run.parent_run {
        line += &format!(" It is a {} of run {parent}.", run.kind);
    }
    if let Some(least) = run.min_pass_rate {
        line += &format!(" Each agent needs {}.", percent(least));
    }
    verdict_remarks(run).for_each(|remark| line += &format!(" {remark}"));
    let spend = run.spend.unwrap_or_default();
    if run.counts().finished() > 0 {
        line += &format!(" Cost: {}.", cost(run.spend));
    }
    if let tokens @ 1.. = spend.judge_input_tokens + spend.judge_output_tokens {
        line += &format!(" The judge used {}.", counted(tokens, "token"));
    }
    if !run.reason.is_empty() {
        line += &format!("\nWhy it was {}: {}", run.state, run.reason);
    }
    line
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_failure_in_a_million_is_not_shown_as_perfect() {
        assert_eq!(
            [0.0, 0.000_001, 0.5, 0.999_999, 1.0].map(percent),
            ["0.0%", "0.1%", "50.0%", "99.9%", "100.0%"]
        );
    }
}
