//! evalfarm as an MCP server, driven by the official TypeScript client.

mod arguments;
mod assistants;
mod prompts;
mod runs;
mod shown;
mod workspace;

use serde_json::Value;

use crate::support::Project;

const MODEL: &str = "openai:scripted-careful";

/// One field of each item.
fn each(items: &Value, key: &str) -> Value {
    items
        .as_array()
        .unwrap()
        .iter()
        .map(|item| item[key].clone())
        .collect()
}

fn write_library(project: &Project) {
    project.write("servers.yaml", "- id: library\n  url: $SIM/mcp\n");
    project.write(
        "agents.yaml",
        "careful: {provider: anthropic, model: scripted-careful}\n",
    );
}
