//! In sentences, what a comparison's figures do not show: why it is inconclusive, and what would settle it.

use evalfarm_stats::gate::{Gate, Pairing, STUCK_TRIALS, SuspectState};
use evalfarm_stats::tally::Verdict;

use super::Match;
use crate::store::AgentRow;

const MAX_NAMED: usize = 5;

/// Such as `a, b and 3 more`.
fn listed<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let mut names: Vec<_> = names.into_iter().collect();
    names.sort_unstable();
    names.dedup();
    match names.len().saturating_sub(MAX_NAMED) {
        0 => names.join(", "),
        more => format!("{} and {more} more", names[..MAX_NAMED].join(", ")),
    }
}

fn agent_names(agents: &[&AgentRow]) -> String {
    listed(agents.iter().map(|agent| &*agent.agent))
}

/// A pull request's own branch is not the name that its gate asks for.
fn accept_command(pair: &Match) -> String {
    let run = &pair.after.row;
    let reference = run.options.gate.as_ref().map(|gate| &gate.baseline);
    let other_name =
        reference.filter(|name| **name != run.git_branch && name.parse::<u64>().is_err());
    format!(
        "evalfarm baseline accept {}{}",
        run.id,
        other_name
            .map(|name| format!(" --as {name}"))
            .unwrap_or_default()
    )
}

fn unpaired(pair: &Match, agent: &str, pairing: &Pairing) -> Option<String> {
    let advice = match pairing.checks_changed.count {
        0 => format!(
            "If that is intended, make this run the baseline: {}",
            accept_command(pair)
        ),
        _ => "Where the checks changed, regrade the baseline and accept the result".to_owned(),
    };
    let (unpaired, all) = (pairing.unpaired(), pairing.baseline_cases());
    if pairing.pairs.cases() == 0 {
        return Some(format!("No case of {agent} could be compared. {advice}."));
    }
    pairing.leaves_too_many_unpaired().then(|| {
        format!("{unpaired} of the baseline's {all} cases could not be compared for {agent}, which is over a tenth. {advice}.")
    })
}

fn unsettled(pair: &Match, gate: &Gate, is_gated: bool) -> Vec<String> {
    let suspects = gate.unsettled_suspects();
    let named = |wanted: SuspectState| {
        let ids = suspects
            .iter()
            .filter(|(_, state)| *state == wanted)
            .map(|(suspect, _)| &*suspect.case.after.id);
        Some(listed(ids)).filter(|names| !names.is_empty())
    };
    let stuck = named(SuspectState::Stuck).map(|names| {
        format!(
            "Passed before, and failed now and in {STUCK_TRIALS} fresh trials: {names}. That is short of proof, since the \
             earlier pass may have been luck. More repeats on both sides (-n 3) or --baseline-server-url would settle it. \
             If it never was reliable: {}.",
            accept_command(pair)
        )
    });
    let open = named(SuspectState::Open).map(|names| match is_gated {
        true => format!(
            "Did worse, and could not be tried again often enough within {} jobs: {names}. A higher --confirm-jobs would \
             settle it.",
            gate.rules.confirmation_jobs
        ),
        false if pair.before.row.id == pair.after.row.id => {
            format!("Did worse, in too few trials to rule out noise: {names}. More repeats would settle it.")
        }
        false => format!(
            "Did worse, in too few trials to rule out noise: {names}. A run with --baseline {} tries them again.",
            pair.before.row.id
        ),
    });
    stuck.into_iter().chain(open).collect()
}

pub fn reasons(pair: &Match, gate: &Gate, is_gated: bool) -> String {
    let mut sentences = Vec::new();
    if pair.is_ambiguous() {
        sentences.push(format!(
            "It is not clear which of {} replaces which of {}. Name each pair with --pair OLD=NEW.",
            agent_names(&pair.added),
            agent_names(&pair.dropped)
        ));
    } else if pair.agents.is_empty() {
        sentences.push("The runs have no agent in common.".to_owned());
    }
    for (place, (agents, evidence)) in pair.agents.iter().zip(&gate.agents).enumerate() {
        if gate.verdict_of(place) == Verdict::Inconclusive {
            sentences.extend(unpaired(pair, &agents.after.agent, &evidence.pairing));
        }
    }
    if gate.verdict() != Verdict::Regression {
        sentences.extend(unsettled(pair, gate, is_gated));
    }
    if gate.verdict() == Verdict::Incomplete
        && gate.suspect_states().contains(&SuspectState::Errored)
    {
        let id = pair.after.row.id;
        sentences
            .push(format!("The fresh trials of a suspect case kept erroring. `evalfarm retry {id}` runs them again."));
    }
    sentences.join(" ")
}
