//! A list of tools in one cell of a dataset, such as `["find","refund"]`.

use serde::de::DeserializeOwned;

/// Whether a cell is meant as a list. No tool's name begins like one.
pub fn is_list(cell: &str) -> bool {
    cell.trim_start().starts_with('[')
}

fn items<T: DeserializeOwned>(cell: &str) -> Option<Vec<T>> {
    is_list(cell)
        .then(|| serde_json::from_str(cell).ok())
        .flatten()
}

pub fn names(cell: &str) -> Option<Vec<String>> {
    items(cell)
}

/// A list of lists, which only `allow` takes.
pub fn lists(cell: &str) -> Option<Vec<Vec<String>>> {
    items(cell).filter(|lists| !lists.is_empty())
}

/// The steps, with each list among them written out.
pub fn sequence(steps: &[String]) -> Vec<String> {
    steps
        .iter()
        .flat_map(|step| names(step).unwrap_or_else(|| vec![step.clone()]))
        .collect()
}

pub fn sequences(allowed: &[Vec<String>]) -> Vec<Vec<String>> {
    let written_out = |steps: &Vec<String>| match &steps[..] {
        [only] => lists(only).unwrap_or_else(|| vec![sequence(steps)]),
        _ => vec![sequence(steps)],
    };
    allowed.iter().flat_map(written_out).collect()
}
