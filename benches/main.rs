//! The figures of docs/benchmarks.md. `cargo bench` runs all, and `cargo bench -- WORD` those whose name has the word.

#![allow(clippy::unwrap_used, reason = "a benchmark fails by panicking")]

mod cost;
mod history;
mod quota;
mod recording;
mod scale;
mod shapes;
mod stored;
#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
#[path = "../tests/support/mod.rs"]
mod support;

use std::time::Instant;

use serde_json::Value;

use crate::support::Project;

const BENCHMARKS: [(&str, fn()); 14] = [
    ("start", scale::start),
    ("overhead", scale::overhead),
    ("wide", scale::wide),
    ("regrade", scale::regrade),
    ("shapes", shapes::shapes),
    ("flat", scale::flat),
    ("million", scale::million),
    ("recording", recording::recording),
    ("history", history::year),
    ("pages", history::pages),
    ("quota", quota::filling),
    ("priority", quota::priority),
    ("faults", quota::faults),
    ("budget", quota::budget),
];

/// A run that ends with `code`, and the seconds that its command took.
fn timed(project: &Project, arguments: &str, code: i32) -> (Value, f64) {
    let start = Instant::now();
    let output = project
        .command(&format!("run -c eval.yaml --format json {arguments}"))
        .output()
        .unwrap();
    assert_eq!(
        output.status.code(),
        Some(code),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    (
        serde_json::from_slice(&output.stdout).unwrap(),
        start.elapsed().as_secs_f64(),
    )
}

fn main() {
    let words: Vec<_> = std::env::args()
        .skip(1)
        .filter(|word| !word.starts_with('-'))
        .collect();
    for (name, benchmark) in BENCHMARKS {
        if words.is_empty() || words.iter().any(|word| name.contains(word)) {
            println!("{name}");
            benchmark();
        }
    }
}
