//! Gives each tool a name that every provider accepts and no other tool has.

use std::collections::{HashMap, HashSet};

const MAX_LENGTH: usize = 64;

/// Takes pairs of server id and tool name. A name that is acceptable and unique is kept.
pub fn offer(tools: &[(&str, &str)]) -> Vec<String> {
    let mut uses = HashMap::<&str, usize>::new();
    tools
        .iter()
        .for_each(|(_, name)| *uses.entry(name).or_default() += 1);
    let is_kept = |name: &str| uses[name] == 1 && acceptable(name) == name;
    let mut taken: HashSet<String> = uses
        .keys()
        .filter(|name| is_kept(name))
        .map(|name| name.to_string())
        .collect();

    let names = tools.iter().map(|&(server, name)| {
        if is_kept(name) {
            return name.to_owned();
        }
        let stem = if uses[name] == 1 {
            acceptable(name)
        } else {
            acceptable(&format!("{server}__{name}"))
        };
        let mut alias = stem.clone();
        let mut number = 1;
        while !taken.insert(alias.clone()) {
            number += 1;
            let suffix = format!("_{number}");
            alias = format!("{stem:.room$}{suffix}", room = MAX_LENGTH - suffix.len());
        }
        alias
    });
    names.collect()
}

pub fn acceptable(name: &str) -> String {
    let lead = (!name.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_'))
        .then_some('_');
    let rest = name.chars().map(|c| {
        if c.is_ascii_alphanumeric() || c == '-' {
            c
        } else {
            '_'
        }
    });
    lead.into_iter().chain(rest).take(MAX_LENGTH).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    #[test]
    fn an_alias_never_takes_a_real_name() {
        let tools = [
            ("a", "x.y"),
            ("a", "x_y"),
            ("a", "sql"),
            ("b", "sql"),
            ("b", "3d"),
        ];
        assert_eq!(offer(&tools), ["x_y_2", "x_y", "a__sql", "b__sql", "_3d"]);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn names_are_acceptable_and_unique(tools in prop::collection::vec(("[ab.]", "(x{62})?[ab2_.é]{0,3}"), 0..24)) {
            let tools: Vec<_> = tools.iter().map(|(server, name)| (server.as_str(), name.as_str())).collect();
            let names = offer(&tools);
            prop_assert_eq!(names.iter().collect::<HashSet<_>>().len(), tools.len());
            for name in names {
                prop_assert!((1..=64).contains(&name.len()) && !name.starts_with(|c: char| c.is_ascii_digit()));
                prop_assert!(name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_'));
            }
        }
    }
}
