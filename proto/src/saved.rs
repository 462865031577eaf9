//! Saved prompts and datasets, as the loader and the fronts need them.

use std::collections::BTreeMap;

use crate::{DatasetCase, SavedDataset, SavedPrompt, Stamp};

fn version_of(stamp: Option<&Stamp>) -> u32 {
    stamp.map_or(0, |stamp| stamp.version)
}

impl SavedPrompt {
    pub fn version(&self) -> u32 {
        version_of(self.stamp.as_ref())
    }
}

impl SavedDataset {
    pub fn version(&self) -> u32 {
        version_of(self.stamp.as_ref())
    }

    /// The cases as an eval file's rows: the variables, with `expected` and `description` where they are given.
    pub fn rows_json(&self) -> String {
        fn row(case: &DatasetCase) -> BTreeMap<&str, &str> {
            let description = Some(&*case.description).filter(|text| !text.is_empty());
            let beside = [
                ("expected", case.expected.as_deref()),
                ("description", description),
            ];
            let beside = beside
                .into_iter()
                .filter_map(|(column, text)| Some((column, text?)));
            beside
                .chain(case.vars.iter().map(|(name, value)| (&**name, &**value)))
                .collect()
        }
        serde_json::to_string(&self.cases.iter().map(row).collect::<Vec<_>>())
            .expect("rows have only string keys")
    }
}
