//! The official conformance suite's client scenarios, with the real binary as the client.

use crate::support::{Output, Process, Project, fixture, tool, tools};

fn passes(revision: &str, scenarios: usize) {
    let (project, node) = (
        Project::local(),
        tool("node22").get_program().to_str().unwrap().to_owned(),
    );
    let user = format!(
        "'{node}' '{}' '{}'",
        fixture("conformance/user.mjs"),
        env!("CARGO_BIN_EXE_evalfarm")
    );
    let mut suite = project.program(&node);
    suite.args(["--import", &fixture("servers/loopback.mjs")]);
    suite.arg(tools().join("node/node_modules/@modelcontextprotocol/conformance/dist/index.js"));
    suite.args([
        "client",
        "--requirements",
        revision,
        "--command",
        &user,
        "--timeout",
        "170000",
        "--verbose",
    ]);
    suite.args([
        "--expected-failures",
        &fixture(&format!("conformance/exceptions-{revision}.yaml")),
    ]);
    let output = Output::of(Process::start(&mut suite)).exits(0);
    let passed = output
        .stdout
        .lines()
        .filter(|line| line.starts_with("✓ "))
        .count();
    assert_eq!(passed, scenarios, "{}", output.stdout);
}

#[test]
fn revision_2025_11_25() {
    passes("2025-11-25", 17);
}

#[test]
fn revision_2026_07_28() {
    passes("2026-07-28", 31);
}
