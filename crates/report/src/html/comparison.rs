//! The sections on a comparison, a gate's findings and a leaderboard.

use evalfarm_proto::{
    AgentComparison, Change, Comparison, IMPROVEMENT, MovedCase, Standing, evidence,
};
use maud::{Markup, html};

use super::Links;
use super::bars::{self, Scale};
use super::parts::{badge, capitalised, card, cards, more, name, table};
use super::plots::{self, Contender, small_dollars, whole_percent};
use super::side_by_side::marked;
use crate::address;
use crate::comparison::{self as words, Side};
use crate::figures::{count, dollars, duration, interval, known, percent, trials};

const MAX_CHANGES: usize = 20;
pub const MAX_CASES: usize = 25;
const MAX_STANDINGS: usize = 200;

fn tone(verdict: &str) -> &'static str {
    match verdict {
        "regression" => "bad",
        IMPROVEMENT => "good",
        _ => "plain",
    }
}

pub fn rates(comparison: &Comparison) -> Markup {
    let scale = Scale::around_zero(bars::ends(
        comparison
            .agents
            .iter()
            .filter_map(|agent| agent.difference),
    ));
    let rows = html! { @for agent in &comparison.agents { tr {
        th scope="row" { (name(&words::names(agent))) }
        td { (badge(&agent.verdict)) }
        td.figure { (words::shift(agent.rate_before, agent.rate_after, |rate| percent(rate.value))) }
        td.chart {
            (bars::interval(agent.difference, scale, tone(&agent.verdict))) small { (words::change_in_points(agent)) }
        }
        td.figure { (words::p_value(agent)) }
        td.figure { (count(agent.paired_cases)) }
        td.figure { (words::smallest_visible_drop(agent)) }
    } } };
    let columns = [
        "Agent",
        "Verdict",
        ">Pass rate",
        "Change in points (95% interval)",
        ">p",
        ">Cases",
        ">Smallest visible drop",
    ];
    let body = html! {
        @if !comparison.agents.is_empty() { (table("Pass rates before and after", &columns, rows)) }
        @for remark in words::remarks(comparison) { p.foot { (remark) } }
    };
    card(words::heading(comparison), badge(&comparison.verdict), body)
}

pub fn subject(change: &Change) -> Markup {
    html! { (capitalised(&change.kind)) " " code { (name(&change.subject)) } }
}

pub fn changes(comparison: &Comparison) -> Markup {
    let rows = html! { @for change in comparison.changes.iter().take(MAX_CHANGES) { tr {
        @let [before, after] = marked(&change.before, &change.after);
        th scope="row" { (subject(change)) small { (change.field) } }
        td.text.before { (before) }
        td.text.after { (after) }
        td.text { (words::some_of(&change.worse_cases, change.worse_cases.len() as u64)) }
    } } };
    let body = html! {
        @if comparison.changes.is_empty() {
            p.foot {
                "Nothing in the eval file, the agents' settings or the servers' tools. "
                "A model or a server can still change behind the same name."
            }
        } @else {
            (table("What changed", &["What", "Before", "After", "Worse cases that used it"], rows))
            (more(MAX_CHANGES, comparison.change_count))
        }
    };
    html! { @if !comparison.agents.is_empty() { (card("What changed", "", body)) } }
}

/// Those with the strongest evidence come first.
pub fn moved(comparison: &Comparison, side: Side) -> Vec<(&AgentComparison, &MovedCase)> {
    let agents = comparison.agents.iter();
    let mut cases: Vec<_> = agents
        .flat_map(|agent| {
            side(agent)
                .iter()
                .flat_map(|moved| &moved.cases)
                .map(move |case| (agent, case))
        })
        .collect();
    let doubt = |case: &MovedCase| {
        [evidence::MAY_BE_NOISE, evidence::NOT_CONFIRMED]
            .iter()
            .position(|weak| *weak == case.evidence)
    };
    cases.sort_by(|(a_agent, a), (b_agent, b)| {
        let rank = |agent: &AgentComparison, case| (doubt(case), tone(&agent.verdict) == "plain");
        rank(a_agent, a)
            .cmp(&rank(b_agent, b))
            .then(a.p_value.total_cmp(&b.p_value))
    });
    cases
}

/// The dashboard picks, among the case's tries, two that ended differently.
pub fn address_of(comparison: &Comparison, case: &MovedCase) -> String {
    address::side_by_side(
        (comparison.run_id, case.job),
        (comparison.baseline_run, case.baseline_job),
    ) + "/telling"
}

pub fn moved_cases(
    comparison: &Comparison,
    direction: &str,
    side: Side,
    most: usize,
    links: Links,
) -> Markup {
    let cases = moved(comparison, side);
    let has_fresh = cases.iter().any(|(_, case)| case.fresh.is_some());
    let rows = html! { @for (agent, case) in cases.iter().take(most) { tr {
        td { (links.to(address_of(comparison, case), name(&case.case_id))) }
        td { (name(&agent.agent)) }
        td.figure { (trials(case.before)) " → " (trials(case.after)) }
        @if has_fresh { td.figure { (trials(case.fresh)) } }
        td {
            @if direction == "worse" {
                (badge(&case.evidence))
            } @else {
                span.badge.plain { (crate::figures::in_words(&case.evidence)) }
            }
        }
    } } };
    let columns: Vec<_> = ["Case", "Agent", ">Passed"]
        .into_iter()
        .chain(has_fresh.then_some(">Fresh trials"))
        .chain(["Evidence"])
        .collect();
    let all = comparison
        .agents
        .iter()
        .flat_map(side)
        .map(|moved| moved.count)
        .sum();
    let title = words::moved_heading(direction, &comparison.agents, side);
    html! {
        @if !cases.is_empty() {
            (card(&title, "", html! { (table(&title, &columns, rows)) (more(cases.len().min(most), all)) }))
        }
    }
}

pub fn in_full(comparison: &Comparison, links: Links) -> Markup {
    html! {
        (rates(comparison))
        (changes(comparison))
        (moved_cases(comparison, "worse", |agent| &agent.worse, MAX_CASES, links))
        (moved_cases(comparison, "better", |agent| &agent.better, 10, links))
        (cards(words::side_notes(&comparison.agents)))
    }
}

/// Against time, when no entry has a cost.
pub fn cost_against_quality(standings: &[Standing]) -> Markup {
    let has_costs = standings
        .iter()
        .any(|entry| entry.cost_per_job_usd.is_some_and(|usd| usd > 0.0));
    let has_several_runs = standings
        .iter()
        .any(|entry| entry.run_id != standings[0].run_id);
    let contender = |entry: &Standing| {
        Some(Contender {
            name: if has_several_runs {
                format!("{}, run {}", name(&entry.agent), entry.run_id)
            } else {
                name(&entry.agent)
            },
            expense: if has_costs {
                entry.cost_per_job_usd?
            } else {
                entry.latency_p50_ms? as f64
            },
            rate: entry.pass_rate?,
            on_frontier: has_costs && entry.on_frontier,
        })
    };
    let contenders: Vec<_> = standings
        .iter()
        .take(MAX_STANDINGS)
        .filter_map(contender)
        .collect();
    let body = html! {
        @if has_costs {
            (plots::against_quality("cost a job", &contenders, small_dollars))
            p.foot {
                "The line joins those that no other beats on both."
                @if standings.iter().any(|entry| entry.cost_per_job_usd.is_none()) {
                    " Agents without a price are left out."
                }
            }
        } @else {
            (plots::against_quality("median time a job", &contenders, plots::milliseconds))
            p.foot { "No cost is known here. Agents need a " code { "price" } ", and regrades have none." }
        }
    };
    html! {
        @if !contenders.is_empty() {
            (card(if has_costs { "Cost against quality" } else { "Time against quality" }, "", body))
        }
    }
}

pub fn leaderboard(standings: &[Standing]) -> Markup {
    let scale = Scale::of_rates(bars::ends(
        standings.iter().filter_map(|entry| entry.pass_rate),
    ));
    let axis = format!(
        "95% interval ({} to {})",
        whole_percent(scale.low),
        whole_percent(scale.high)
    );
    let rows = html! { @for entry in standings.iter().take(MAX_STANDINGS) { tr {
        td { (words::rank(entry, standings)) }
        th scope="row" { (name(&entry.agent)) @if entry.on_frontier { small { "best for its cost" } } }
        td.figure { strong { (known(entry.pass_rate.map(|rate| percent(rate.value)))) } }
        td.chart { (bars::interval(entry.pass_rate, scale, "")) small { (interval(entry.pass_rate)) } }
        td.figure { (percent(entry.coverage)) }
        td.figure { (known(entry.cost_per_job_usd.map(dollars))) }
        td.figure { (known(entry.latency_p50_ms.map(duration))) }
        td { a href=(address::run(entry.run_id)) { "Run " (entry.run_id) } }
    } } };
    let columns = [
        "Rank",
        "Agent",
        ">Pass rate",
        &axis,
        ">Coverage",
        ">Cost a job",
        ">p50",
        "Run",
    ];
    let body =
        html! { (table("Ranking", &columns, rows)) (more(MAX_STANDINGS, standings.len() as u64)) };
    card(
        "Ranking",
        "Those that the data cannot tell apart share a rank",
        body,
    )
}
