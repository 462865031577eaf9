//! Inputs that are large in one way, at two sizes. A ratio well above ten means a cost that outgrows its work.

use evalfarm_sim::Options;
use serde_json::{Map, Value, json};

use crate::cost::Cost;
use crate::support::Project;

const COMMANDS: [&str; 4] = [
    "validate -c eval.yaml",
    "run -c eval.yaml",
    "trace 1",
    "export 1 --as traces",
];

struct Shape {
    sim: Options,
    rows: usize,
    row_bytes: usize,
    turns: usize,
    agents: usize,
    /// Without any, the scenario has one HTTP server.
    stdio_servers: usize,
}

impl Shape {
    fn usual() -> Self {
        Self {
            sim: Options::default(),
            rows: 200,
            row_bytes: 10,
            turns: 2,
            agents: 1,
            stdio_servers: 0,
        }
    }

    fn costs(self) -> [Cost; 4] {
        let project = Project::with_sim(self.sim);
        let row = |row| {
            format!(
                "{row},{}\n",
                String::from_iter((0..self.row_bytes).map(|_| fastrand::alphabetic()))
            )
        };
        project.write(
            "rows.csv",
            "id,text\n".to_owned() + &(0..self.rows).map(row).collect::<String>(),
        );
        let stdio = json!({"command": env!("CARGO_BIN_EXE_evalfarm"), "args": ["sim", "--stdio"]});
        let servers: Map<_, _> = match self.stdio_servers {
            0 => Map::from_iter([("s0".to_owned(), json!({"url": "$SIM/mcp"}))]),
            count => (0..count)
                .map(|server| (format!("s{server}"), stdio.clone()))
                .collect(),
        };
        let agent = |agent| json!({"id": format!("a{agent}"), "provider": "anthropic", "model": "scripted-careful", "max_turns": 100});
        let tool = if servers.len() > 1 {
            "s0__get_book"
        } else {
            "get_book"
        };
        let calls = format!("CALL {tool} {}\n", json!({"book": 101})).repeat(self.turns);
        let scenario = json!({
            "id": "books",
            "servers": servers.keys().collect::<Vec<_>>(),
            "dataset": "rows.csv",
            "prompt": "{{text}}\n".to_owned() + &calls + "SAY done",
            "eval": {"tool_constraints": {"required_tools": ["get_book"], "no_tool_errors": true}},
        });
        let agents: Value = (0..self.agents).map(agent).collect();
        project.write(
            "eval.yaml",
            json!({"agents": agents, "servers": servers, "scenarios": [scenario]}),
        );
        COMMANDS.map(|command| Cost::of(&project, command))
    }
}

fn compare(name: &str, shape: impl Fn(usize) -> Shape) {
    println!("  {name}");
    let [small, large] = [1, 10].map(|times| shape(times).costs());
    for ((command, small), large) in COMMANDS.iter().zip(small).zip(large) {
        println!(
            "    {:8} {:.2} and {:.2} s of CPU, {:.1} times as much; {} and {} MiB",
            command.split(' ').next().unwrap(),
            small.cpu_seconds,
            large.cpu_seconds,
            large.cpu_seconds / small.cpu_seconds,
            small.peak_mib,
            large.peak_mib,
        );
    }
}

pub fn shapes() {
    let served = |sim| Shape {
        sim,
        ..Shape::usual()
    };
    compare("tool results of 100 KB and 1 MB", |n| {
        served(Options {
            result_bytes: n * 100_000,
            ..Options::default()
        })
    });
    compare("30 and 300 tools", |n| {
        served(Options {
            extra_tools: n * 30 - 5,
            ..Options::default()
        })
    });
    compare("3 and 30 turns", |n| Shape {
        turns: n * 3 - 1,
        ..Shape::usual()
    });
    compare("a dataset of 10 and 100 MB", |n| Shape {
        rows: n * 500,
        row_bytes: 20_000,
        ..Shape::usual()
    });
    compare("5 and 50 agents", |n| Shape {
        agents: n * 5,
        rows: 100,
        ..Shape::usual()
    });
    compare("1 and 10 stdio servers", |n| Shape {
        stdio_servers: n,
        rows: 40,
        ..Shape::usual()
    });
}
