//! Grouping the jobs that went wrong by why they did.

use std::collections::HashMap;

use evalfarm_model::result::ToolUse;
use evalfarm_model::text::excerpt;

use crate::rollup::{CountRow, Kind};

const MAX_STEPS: usize = 30;
const MAX_GOOD_SEQUENCES: usize = 50;

/// One step to a line.
pub fn sequence(tools: &[ToolUse]) -> String {
    let step = |call: &ToolUse| {
        if call.is_error {
            format!("{} (error)", call.tool)
        } else {
            call.tool.clone()
        }
    };
    tools
        .iter()
        .take(MAX_STEPS)
        .map(step)
        .collect::<Vec<_>>()
        .join("\n")
}

/// An error's message without the ids, ports and times that differ from job to job. HTTP statuses stay.
pub fn signature(message: &str) -> String {
    let general = message
        .split_inclusive(|c: char| !c.is_alphanumeric())
        .map(|piece| {
            let word = piece.trim_end_matches(|c: char| !c.is_alphanumeric());
            let is_status = word
                .parse()
                .is_ok_and(|number: u32| (400..600).contains(&number));
            if word.contains(|c: char| c.is_ascii_digit()) && !is_status {
                piece.replacen(word, "#", 1)
            } else {
                piece.to_owned()
            }
        });
    excerpt(&general.collect::<String>(), 160)
}

/// Where a sequence leaves the good one that it follows longest. `None` when it is one of them, or there is none.
fn divergence(sequence: &str, good: &[String]) -> Option<String> {
    if good.iter().any(|good| good == sequence) {
        return None;
    }
    let shared = |good: &&String| {
        sequence
            .lines()
            .zip(good.lines())
            .take_while(|(own, good)| own == good)
            .count()
    };
    let closest = good.iter().rev().max_by_key(shared)?;
    let step = shared(&closest);
    let [own, good] =
        [sequence, closest].map(|steps| steps.lines().nth(step).unwrap_or("the answer"));
    Some(format!("step {} was {own}, not {good}", step + 1))
}

#[derive(Debug, Clone, PartialEq)]
pub struct Group {
    pub kind: Kind,
    pub label_key: u64,
    pub signature: String,
    pub divergence: String,
    pub jobs: u64,
    pub example_job: u64,
}

#[derive(Debug, Default)]
pub struct Causes {
    good: HashMap<String, Vec<String>>,
    groups: HashMap<(u64, String), Group>,
}

impl Causes {
    /// `passing` are the sequences that jobs passed with, commonest first.
    pub fn against(passing: Vec<CountRow>) -> Self {
        let mut causes = Self::default();
        for CountRow {
            scenario, sequence, ..
        } in passing
        {
            let good = causes.good.entry(scenario).or_default();
            if good.len() < MAX_GOOD_SEQUENCES {
                good.push(sequence);
            }
        }
        causes
    }

    pub fn add(
        &mut self,
        CountRow {
            kind,
            label_key,
            detail,
            scenario,
            sequence,
            jobs,
            example_job,
            ..
        }: CountRow,
    ) {
        let divergence = self
            .good
            .get(&scenario)
            .and_then(|good| divergence(&sequence, good))
            .unwrap_or_default();
        let new = Group {
            kind,
            label_key,
            signature: detail,
            divergence,
            jobs: 0,
            example_job,
        };
        let group = self
            .groups
            .entry((label_key, new.divergence.clone()))
            .or_insert(new);
        group.jobs += jobs as u64;
        group.example_job = group.example_job.min(example_job);
    }

    pub fn commonest(self, most: usize) -> Vec<Group> {
        let mut groups: Vec<_> = self.groups.into_values().collect();
        groups.sort_by_key(|group| (std::cmp::Reverse(group.jobs), group.example_job));
        groups.truncate(most);
        groups
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn errors_that_differ_only_in_ids_share_a_signature() {
        assert_eq!(
            signature("HTTP 503 for req_8f3a after 1200 ms"),
            "HTTP 503 for req_# after # ms"
        );
        assert_ne!(signature("HTTP 503"), signature("HTTP 401"));
    }

    #[test]
    fn a_failure_diverges_from_the_closest_passing_sequence() {
        let good = ["search".to_owned(), "loan\nbook".to_owned()];
        assert_eq!(
            divergence("loan", &good).unwrap(),
            "step 2 was the answer, not book"
        );
        assert_eq!(
            divergence("loan\nbook (error)", &good).unwrap(),
            "step 2 was book (error), not book"
        );
        assert_eq!(
            divergence("", &good).unwrap(),
            "step 1 was the answer, not search"
        );
        assert_eq!(
            (divergence("search", &good), divergence("loan", &[])),
            (None, None)
        );
    }
}
