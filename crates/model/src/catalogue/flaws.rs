//! What makes a server's tools costly or hard for a model to use.

use std::collections::BTreeSet;

use super::{Catalogue, ToolInfo};

const BYTES_A_TOKEN: usize = 4;
/// The share of their words that two descriptions must have in common to count as alike.
const ALIKE: f64 = 0.8;
/// Comparing is quadratic, so each tool is compared with no more than this many before it.
const MAX_COMPARED: usize = 500;

impl ToolInfo {
    /// An estimate of what the tool adds to every model request.
    pub fn tokens(&self) -> u64 {
        (self.name.len() + self.description.len() + self.input_schema.to_string().len())
            .div_ceil(BYTES_A_TOKEN) as u64
    }

    fn own_flaws(&self) -> Vec<String> {
        let is_blank = |text: &str| text.trim().is_empty();
        let parameters = self.input_schema["properties"]
            .as_object()
            .into_iter()
            .flatten();
        let undescribed: Vec<_> = parameters
            .filter(|(_, schema)| schema["description"].as_str().is_none_or(is_blank))
            .map(|(name, _)| name.as_str())
            .collect();
        let of_tool = is_blank(&self.description).then(|| "no description".to_owned());
        let of_parameters = (!undescribed.is_empty())
            .then(|| format!("undescribed parameters: {}", undescribed.join(", ")));
        of_tool.into_iter().chain(of_parameters).collect()
    }
}

/// A tool without what a model would hardly notice: case, separators, a plural and word order.
struct Gist {
    name: String,
    words: BTreeSet<String>,
}

impl Gist {
    fn of(tool: &ToolInfo) -> Self {
        let name = tool
            .name
            .to_lowercase()
            .replace(|c: char| !c.is_alphanumeric(), "");
        let words = tool
            .description
            .split(|c: char| !c.is_alphanumeric())
            .filter(|word| !word.is_empty());
        Self {
            name: name.trim_end_matches('s').to_owned(),
            words: words.map(str::to_lowercase).collect(),
        }
    }

    fn is_like(&self, other: &Self) -> bool {
        let common = self.words.intersection(&other.words).count();
        let all = self.words.len() + other.words.len() - common;
        self.name == other.name || (all > 0 && common as f64 >= ALIKE * all as f64)
    }
}

impl Catalogue {
    /// For each tool, in order.
    pub fn flaws(&self) -> Vec<Vec<String>> {
        let gists: Vec<_> = self.tools.iter().map(Gist::of).collect();
        let of_tool = |(place, tool): (usize, &ToolInfo)| {
            let twin = (place.saturating_sub(MAX_COMPARED)..place)
                .find(|&other| gists[other].is_like(&gists[place]));
            let twin = twin.map(|other| format!("nearly the same as {}", self.tools[other].name));
            tool.own_flaws().into_iter().chain(twin).collect()
        };
        self.tools.iter().enumerate().map(of_tool).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn missing_words_and_twins_are_flaws() {
        let tool = |name: &str, description: &str, properties| ToolInfo {
            name: name.into(),
            description: description.into(),
            input_schema: json!({"properties": properties}),
        };
        let tools = vec![
            tool(
                "get_order",
                "Returns one order by its id.",
                json!({"id": {"description": "The id"}}),
            ),
            tool("getOrders", " ", json!({"from": {}, "to": true})),
            tool("fetch", "Returns an order by its id, one.", json!({})),
            tool("get_user", "Returns one user by its id.", json!({})),
        ];
        let flaws: Vec<_> = Catalogue {
            tools,
            ..Catalogue::default()
        }
        .flaws()
        .iter()
        .map(|all| all.join("; "))
        .collect();
        let second =
            "no description; undescribed parameters: from, to; nearly the same as get_order";
        assert_eq!(flaws, ["", second, "nearly the same as get_order", ""]);
    }
}
