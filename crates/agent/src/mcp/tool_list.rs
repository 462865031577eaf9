//! The tools of a server's list that can be offered. A flawed tool is repaired or left out, and spoils no other.

use std::collections::HashMap;
use std::sync::Arc;

use evalfarm_model::catalogue::LeftOut;
use rmcp::model::Tool;
use serde_json::Value;

use super::http::can_be_mirrored;
use super::output_schema;

/// Nothing in it is redacted.
#[derive(Default, PartialEq)]
pub struct ToolList {
    pub tools: Vec<Tool>,
    pub left_out: Vec<LeftOut>,
    pub repairs: Vec<Repair>,
}

#[derive(PartialEq)]
pub struct Repair {
    pub tool: String,
    pub what: &'static str,
}

impl ToolList {
    /// With `mirrors_arguments`, calls will repeat marked arguments in HTTP headers.
    pub fn read<'a>(entries: impl Iterator<Item = &'a Value>, mirrors_arguments: bool) -> Self {
        let mut list = Self::default();
        let mut first_named = HashMap::new();
        for (place, entry) in entries.enumerate() {
            let Some(name) = entry["name"].as_str().filter(|name| !name.is_empty()) else {
                list.leave_out(&format!("#{}", place + 1), "it has no name");
                continue;
            };
            match first_named.get(name) {
                // Pages may overlap.
                Some(first) if *first == entry => {}
                Some(_) => list.leave_out(name, "an earlier tool of the list has that name"),
                None => {
                    first_named.insert(name, entry);
                    list.add(name, entry, mirrors_arguments);
                }
            }
        }
        list
    }

    fn leave_out(&mut self, name: &str, reason: &str) {
        self.left_out.push(LeftOut {
            name: name.to_owned(),
            reason: reason.to_owned(),
        });
    }

    fn add(&mut self, name: &str, entry: &Value, mirrors_arguments: bool) {
        if entry["execution"]["taskSupport"] == "required" {
            return self.leave_out(
                name,
                "it can only run as a task, which evalfarm does not support",
            );
        }
        let description = entry["description"].as_str().unwrap_or_default();
        let input_schema = entry["inputSchema"]
            .as_object()
            .cloned()
            .unwrap_or_default();
        let mut tool = Tool::new(name.to_owned(), description.to_owned(), input_schema);
        if mirrors_arguments && !can_be_mirrored(&tool) {
            return self.leave_out(
                name,
                "an `x-mcp-header` in its schema breaks the protocol's rules",
            );
        }
        tool.output_schema = entry["outputSchema"]
            .as_object()
            .cloned()
            .map(Arc::new)
            .filter(output_schema::is_usable);

        let mut note = |what| {
            self.repairs.push(Repair {
                tool: name.to_owned(),
                what,
            })
        };
        if !entry["description"].is_null() && !entry["description"].is_string() {
            note("removed `description`, which is not text");
        }
        if !entry["inputSchema"].is_object() {
            note("offered without parameters, as `inputSchema` is not an object");
        }
        if !entry["outputSchema"].is_null() && tool.output_schema.is_none() {
            note(
                "results are not checked, as `outputSchema` is invalid or refers to another document",
            );
        }
        self.tools.push(tool);
    }

    /// Some servers list their tools in another order each time.
    pub fn has_same_tools(&self, other: &Self) -> bool {
        let by_name: HashMap<_, _> = self.tools.iter().map(|tool| (&tool.name, tool)).collect();
        self.tools.len() == other.tools.len()
            && other
                .tools
                .iter()
                .all(|tool| by_name.get(&tool.name) == Some(&tool))
            && self.left_out.len() == other.left_out.len()
    }
}
