use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::process::Command;

use evalfarm_sim::{Options, Sim, Stats};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::http::HOMES;
use super::process::{Process, RUNTIME, until};

/// A user's folder and environment, with a scripted model behind every provider.
pub struct Project {
    pub sim: Sim,
    pub variables: BTreeMap<String, String>,
    folder: TempDir,
}

pub struct Output {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    pub fn of(mut process: Process) -> Self {
        Self {
            code: process.wait(),
            stdout: process.stdout(),
            stderr: process.stderr(),
        }
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "\n{}\n{}", self.stdout, self.stderr);
        self
    }

    /// On either stream.
    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        assert!(
            self.stdout.contains(words) || self.stderr.contains(words),
            "no {words:?} in\n{}\n{}",
            self.stdout,
            self.stderr
        );
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout)
            .unwrap_or_else(|error| panic!("{error} in\n{}\n{}", self.stdout, self.stderr))
    }
}

impl Project {
    pub fn local() -> Self {
        Self::with_sim(Options::default())
    }

    pub fn with_sim(options: Options) -> Self {
        let (sim, folder) = (
            RUNTIME.block_on(evalfarm_sim::start(options)).unwrap(),
            TempDir::new().unwrap(),
        );
        HOMES.lock().unwrap().push(folder.path().join("home"));
        let variables = [
            ("PATH", std::env::var("PATH").unwrap()),
            (
                "EVALFARM_HOME",
                folder.path().join("home").to_str().unwrap().to_owned(),
            ),
            ("OPENAI_BASE_URL", sim.url() + "/v1"),
            ("OPENAI_API_KEY", "scripted-openai-key".to_owned()),
            ("ANTHROPIC_BASE_URL", sim.url()),
            ("ANTHROPIC_API_KEY", "scripted-anthropic-key".to_owned()),
            ("LOCAL_LLM_URL", sim.url() + "/v1"),
        ];
        Self {
            variables: variables
                .map(|(name, value)| (name.to_owned(), value))
                .into(),
            sim,
            folder,
        }
    }

    pub fn set(&mut self, name: &str, value: impl Into<String>) {
        self.variables.insert(name.to_owned(), value.into());
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    /// `$SIM` in the text stands for the scripted model's address.
    pub fn write(&self, name: &str, text: impl ToString) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(
            self.path(name),
            text.to_string().replace("$SIM", &self.sim.url()),
        )
        .unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    /// Every file below a folder.
    pub fn files(&self, folder: &str) -> Vec<PathBuf> {
        let entries = walkdir::WalkDir::new(self.path(folder))
            .into_iter()
            .filter_map(Result::ok);
        entries
            .filter(|entry| entry.file_type().is_file())
            .map(walkdir::DirEntry::into_path)
            .collect()
    }

    /// Both sizes keep their traces here, unless the farm has S3.
    pub fn packs(&self) -> Vec<PathBuf> {
        let is_pack = |file: &PathBuf| {
            file.parent().unwrap().ends_with("packs") && file.extension().unwrap() == "zst"
        };
        self.files("home/traces")
            .into_iter()
            .filter(is_pack)
            .collect()
    }

    pub fn program(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command
            .env_clear()
            .envs(&self.variables)
            .current_dir(self.folder.path());
        command
    }

    /// The arguments are separated by spaces.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = self.program(env!("CARGO_BIN_EXE_evalfarm"));
        command.args(
            arguments
                .replace("$SIM", &self.sim.url())
                .split_whitespace(),
        );
        command
    }

    pub fn start(&self, arguments: &str) -> Process {
        Process::start(&mut self.command(arguments))
    }

    #[track_caller]
    pub fn run(&self, arguments: &str) -> Output {
        Output::of(self.start(arguments))
    }

    #[track_caller]
    pub fn json(&self, arguments: &str) -> Value {
        self.run(&format!("{arguments} --format json")).json()
    }

    /// An eval of late fees for members 1 to `quick + held`. The model holds back the last ones until it is released.
    pub fn write_fees(&self, quick: u64, held: u64) {
        let row = |member| {
            let pause = if member > quick { "HOLD" } else { "-" };
            format!(
                "{member},{member},{pause},{}\n",
                evalfarm_sim::expected_answer(member)
            )
        };
        self.write(
            "members.csv",
            "id,member,pause,answer\n".to_owned()
                + &(1..=quick + held).map(row).collect::<String>(),
        );
        self.write_eval(json!({
            "id": "fees",
            "dataset": "members.csv",
            "prompt": "How much does member {{member}} owe in late fees?\n{{pause}}",
            "eval": { "response_assertions": [{ "type": "equals", "value": "{{answer}}" }] },
        }));
    }

    /// `eval.yaml` with one scenario, the careful agent and the library's server.
    pub fn write_eval(&self, mut scenario: Value) {
        scenario["servers"] = json!(["library"]);
        let servers = json!({ "library": { "url": "$SIM/mcp" } });
        self.write(
            "eval.yaml",
            json!({ "agents": ["anthropic:scripted-careful"], "servers": servers, "scenarios": [scenario] }),
        );
    }

    #[track_caller]
    pub fn until_sim(&self, is_so: impl Fn(&Stats) -> bool) {
        until("the scripted model has seen enough", || {
            is_so(&self.sim.stats())
        });
    }

    #[track_caller]
    pub fn until_passed(&self, run: u64, jobs: u64) {
        until("enough jobs have passed", || {
            let output = self.run(&format!("results show {run} --format json"));
            output.code == 0 && output.json()["jobs"]["passed"].as_u64().unwrap() >= jobs
        });
    }

    /// The result that ends each of the run's traces.
    pub fn results(&self, run: u64) -> Vec<Value> {
        self.run(&format!("results show {run} --runs-dir out"))
            .exits(0);
        let traces = self.read(&format!("out/{run}/trace.jsonl"));
        let results = traces
            .lines()
            .filter(|line| line.starts_with(r#"{"result""#));
        results
            .map(|line| serde_json::from_str::<Value>(line).unwrap()["result"].take())
            .collect()
    }

    /// Waits for the run, and checks that every job passed, with one result and one readable trace.
    #[track_caller]
    pub fn assert_whole(&self, run: u64, jobs: u64) {
        let ended = self
            .run(&format!("watch {run} --format json"))
            .exits(0)
            .json();
        let counts = json!({ "planned": jobs, "passed": jobs, "failed": 0, "errored": 0, "cancelled": 0, "open": 0 });
        assert_eq!(ended["jobs"], counts);
        let results = self.results(run);
        let numbers: Vec<_> = results
            .iter()
            .map(|result| result["job"].as_u64().unwrap())
            .collect();
        assert!(
            numbers.into_iter().eq(0..jobs),
            "a job is missing or doubled"
        );
        assert_eq!(
            results
                .iter()
                .map(|result| result["case"].as_str())
                .collect::<BTreeSet<_>>()
                .len() as u64,
            jobs
        );
        assert!(results.iter().all(|result| result["outcome"] == "passed"));
    }
}
