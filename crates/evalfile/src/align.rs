//! Finding what two runs still share after the eval file has changed: cases whose ids have moved.

use std::collections::{BTreeSet, HashMap, HashSet};

use evalfarm_model::keys::key;
use evalfarm_model::spec::Case;

use crate::spec::Scenario;

/// A case as hashes, so that very many fit in memory.
#[derive(Debug, Clone, Default)]
pub struct CaseOutline {
    ordinal: u64,
    scenario: u64,
    /// Of all that the agent meets: the prompt and the setup.
    task: u64,
    /// The name and value of each column that the scenario uses.
    cells: Vec<(u64, u64)>,
    /// Without their weights and labels, which decide no verdict.
    pub rules: Vec<u64>,
}

impl CaseOutline {
    pub fn of(scenario: &Scenario, case: &Case) -> Self {
        let task = scenario.task(case);
        let setup = serde_json::json!(task.steps.setup).to_string();
        let rules = task.checks.list.iter().map(|check| {
            let shown_to_judge = check.rule.is_judged().then_some(task.checks.context);
            key(&[&serde_json::json!([check.rule, shown_to_judge]).to_string()])
        });
        Self {
            ordinal: case.ordinal,
            scenario: key(&[&scenario.id]),
            task: key(&[&task.prompt, &setup]),
            cells: case
                .values
                .iter()
                .flatten()
                .map(|(name, value)| (key(&[name]), key(&[value])))
                .collect(),
            rules: rules.collect(),
        }
    }
}

/// The places of two runs' cases that share a key.
#[derive(Default)]
struct Group {
    before: Vec<usize>,
    after: Vec<usize>,
}

impl Group {
    fn only_pair(&self) -> Option<(usize, usize)> {
        match (&self.before[..], &self.after[..]) {
            (&[old], &[new]) => Some((old, new)),
            _ => None,
        }
    }
}

/// Pairs cases that have no partner by id. Gives their places in `before` and in `after`.
///
/// Rows of one scenario pair when they give the agent the same task. Failing that, they pair when the columns that both
/// runs use single them out.
pub fn match_cases(before: &[&CaseOutline], after: &[&CaseOutline]) -> Vec<(usize, usize)> {
    let mut by_task: HashMap<(u64, u64), Group> = HashMap::new();
    for (place, case) in before.iter().enumerate() {
        by_task
            .entry((case.scenario, case.task))
            .or_default()
            .before
            .push(place);
    }
    for (place, case) in after.iter().enumerate() {
        by_task
            .entry((case.scenario, case.task))
            .or_default()
            .after
            .push(place);
    }
    let mut pairs = Vec::new();
    let mut by_scenario: HashMap<u64, Group> = HashMap::new();
    for ((scenario, _), mut group) in by_task {
        group.before.sort_by_key(|&place| before[place].ordinal);
        group.after.sort_by_key(|&place| after[place].ordinal);
        let paired = group.before.len().min(group.after.len());
        pairs.extend(
            group
                .before
                .drain(..paired)
                .zip(group.after.drain(..paired)),
        );
        let left = by_scenario.entry(scenario).or_default();
        left.before.append(&mut group.before);
        left.after.append(&mut group.after);
    }
    for left in by_scenario.values() {
        pairs.extend(match_by_columns(left, before, after));
    }
    pairs.sort_unstable();
    pairs
}

/// Pairs what is left by the task and the checks alone, as for a scenario that was only renamed.
pub fn match_renamed(before: &[&CaseOutline], after: &[&CaseOutline]) -> Vec<(usize, usize)> {
    let mut groups: HashMap<(u64, &[u64]), Group> = HashMap::new();
    for (place, case) in before.iter().enumerate() {
        groups
            .entry((case.task, &case.rules))
            .or_default()
            .before
            .push(place);
    }
    for (place, case) in after.iter().enumerate() {
        groups
            .entry((case.task, &case.rules))
            .or_default()
            .after
            .push(place);
    }
    groups.values().filter_map(Group::only_pair).collect()
}

/// A hash of each case's row, by the case's key.
pub type Rows = HashMap<u64, u64>;

pub fn hash_of_row(scenario: &Scenario, case: &Case) -> Option<u64> {
    let cells = case.values.as_ref()?.values().map(String::as_str);
    Some(key(&Vec::from_iter(cells.chain([&*scenario.id]))))
}

/// The ids that both runs have for different rows, because rows were numbered anew. A row that was only edited keeps
/// its id, since neither of its forms is found under another.
pub fn renumbered(before: &Rows, after: &Rows) -> HashSet<u64> {
    let displaced = |own: &Rows, other: &Rows| -> HashSet<u64> {
        own.iter()
            .filter(|(id, row)| other.get(id) != Some(row))
            .map(|(_, row)| *row)
            .collect()
    };
    let (old_rows, new_rows) = (displaced(before, after), displaced(after, before));
    let has_moved = |(id, old): &(&u64, &u64)| {
        after
            .get(id)
            .is_some_and(|new| new != *old && (new_rows.contains(old) || old_rows.contains(new)))
    };
    before.iter().filter(has_moved).map(|(id, _)| *id).collect()
}

fn match_by_columns(
    left: &Group,
    before: &[&CaseOutline],
    after: &[&CaseOutline],
) -> Vec<(usize, usize)> {
    let (Some(&old), Some(&new)) = (left.before.first(), left.after.first()) else {
        return Vec::new();
    };
    let columns = |case: &CaseOutline| {
        case.cells
            .iter()
            .map(|&(name, _)| name)
            .collect::<BTreeSet<_>>()
    };
    let shared = &columns(before[old]) & &columns(after[new]);
    let shared_cells = |case: &CaseOutline| {
        case.cells
            .iter()
            .copied()
            .filter(|(name, _)| shared.contains(name))
            .collect()
    };
    let mut groups: HashMap<Vec<(u64, u64)>, Group> = HashMap::new();
    left.before.iter().for_each(|&place| {
        groups
            .entry(shared_cells(before[place]))
            .or_default()
            .before
            .push(place)
    });
    left.after.iter().for_each(|&place| {
        groups
            .entry(shared_cells(after[place]))
            .or_default()
            .after
            .push(place)
    });
    groups
        .iter()
        .filter(|(cells, _)| !cells.is_empty())
        .filter_map(|(_, group)| group.only_pair())
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outlines(prompt: &str, rows: &[&[(&str, &str)]]) -> Vec<CaseOutline> {
        let scenario = Scenario {
            id: "s".into(),
            prompt: prompt.into(),
            ..Scenario::default()
        };
        let outline = |(ordinal, row): (u64, &&[(&str, &str)])| {
            let values = Some(
                row.iter()
                    .map(|&(name, value)| (name.to_owned(), value.to_owned()))
                    .collect(),
            );
            CaseOutline::of(
                &scenario,
                &Case {
                    ordinal,
                    values,
                    ..Case::default()
                },
            )
        };
        (0..).zip(rows).map(outline).collect()
    }

    fn matched(before: &[CaseOutline], after: &[CaseOutline]) -> Vec<(usize, usize)> {
        match_cases(&Vec::from_iter(before), &Vec::from_iter(after))
    }

    #[test]
    fn rows_pair_by_their_task_and_else_by_columns_that_single_them_out() {
        let before = outlines(
            "{{q}}",
            &[&[("q", "a")], &[("q", "b")], &[("q", "b")], &[("q", "c")]],
        );
        let rows: [&[_]; 4] = [
            &[("q", "b"), ("x", "1")],
            &[("q", "new"), ("x", "2")],
            &[("q", "b"), ("x", "3")],
            &[("q", "a"), ("x", "4")],
        ];
        assert_eq!(
            matched(&before, &outlines("{{q}}", &rows)),
            [(0, 3), (1, 0), (2, 2)]
        );
        assert_eq!(matched(&before, &outlines("{{q}} {{x}}", &rows)), [(0, 3)]);
        assert_eq!(
            matched(&before[..1], &outlines("{{other}}", &[&[("other", "z")]])),
            []
        );
    }
}
