//! Eval files from their text to a grade, through the crate's public API.
#![cfg(test)]

mod checks;
mod datasets;
mod errors;
mod judge;
mod libraries;
mod numbers;
mod placeholders;
mod servers;
mod slips;
mod spellings;
mod tool_results;

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use evalfarm_checks::{Checks, Task};
use evalfarm_evalfile::files::Memory;
use evalfarm_evalfile::load::{Loaded, Options, Problems, Sink, load};
use evalfarm_model::spec::Case;
use evalfarm_model::trace::{ToolCall, Transcript};
use proptest::test_runner::{Config, RngSeed};
use serde_json::value::RawValue;

const CONFIG: &str = "/p/evals/shop/orders.yaml";

#[derive(Default)]
struct Collected {
    cases: Vec<Case>,
    attachments: BTreeMap<String, Vec<u8>>,
}

impl Sink for Collected {
    fn case(&mut self, case: Case) -> io::Result<()> {
        self.cases.push(case);
        Ok(())
    }

    fn attachment(&mut self, sha256: &str, bytes: Vec<u8>) -> io::Result<()> {
        assert!(
            self.attachments.insert(sha256.into(), bytes).is_none(),
            "stored twice"
        );
        Ok(())
    }
}

#[derive(Clone)]
struct Project {
    files: Memory,
    options: Options,
}

impl Project {
    fn new(config: &str) -> Self {
        Self {
            files: Memory::default(),
            options: Options::default(),
        }
        .file(CONFIG, config)
    }

    /// One agent and one scenario `s`, whose other keys are given in flow style.
    fn scenario(keys: &str) -> Self {
        Self::new(&format!(
            "agents: [local:m]\njudge: local:j\nscenarios:\n  - {{id: s, {keys}}}\n"
        ))
    }

    /// `path` starts at the eval file's folder.
    fn file(mut self, path: &str, content: impl AsRef<[u8]>) -> Self {
        self.files.0.insert(
            Path::new(CONFIG).with_file_name("").join(path),
            content.as_ref().into(),
        );
        self
    }

    fn with(mut self, change: impl FnOnce(&mut Options)) -> Self {
        change(&mut self.options);
        self
    }

    fn try_load(&self) -> Result<(Loaded, Collected), Problems> {
        let mut sink = Collected::default();
        load(&self.files, Path::new(CONFIG), &self.options, &mut sink).map(|loaded| (loaded, sink))
    }

    #[track_caller]
    fn load(&self) -> (Loaded, Collected) {
        self.try_load()
            .map_err(|problems| problems.to_string())
            .unwrap()
    }

    #[track_caller]
    fn tasks(&self) -> Vec<Task> {
        let (loaded, sink) = self.load();
        sink.cases
            .iter()
            .map(|case| loaded.spec.scenarios[case.scenario].task(case))
            .collect()
    }

    #[track_caller]
    fn errors(&self) -> String {
        self.try_load()
            .err()
            .expect("the load should fail")
            .relative_to(Path::new("/p/evals/shop"))
            .to_string()
    }

    #[track_caller]
    fn fails_with(&self, expected: &str) {
        let errors = self.errors();
        assert!(
            errors.contains(expected),
            "expected `{expected}` in:\n{errors}"
        );
    }
}

fn call(server: &str, tool: &str, arguments: &str, text: &str) -> ToolCall {
    let arguments = RawValue::from_string(arguments.into()).unwrap();
    let asked = ToolCall::asked(String::new(), tool.into(), arguments);
    ToolCall {
        server: Some(server.into()),
        is_error: false,
        text: text.into(),
        ..asked
    }
}

#[track_caller]
fn passes(checks: &Checks, answer: &str) -> bool {
    checks
        .grade(
            &Transcript {
                answer,
                ..Transcript::default()
            },
            None,
        )
        .unwrap()
        .passed()
}

fn strings(items: &[&str]) -> Vec<String> {
    items.iter().map(|&item| item.into()).collect()
}

fn seeded() -> Config {
    Config {
        rng_seed: RngSeed::Fixed(11),
        failure_persistence: None,
        ..Config::default()
    }
}
