//! `results.json`, with MCPLab's keys and ours beside them.

use std::collections::BTreeMap;
use std::io::{self, Write};

use evalfarm_model::result::{JobResult, Outcome};
use evalfarm_model::trace::{Event, Transcript};
use evalfarm_proto::Run;
use serde_json::{Value, json};

pub const RESULTS_VERSION: u32 = 1;

/// Takes jobs in the eval file's order, where the repeats of a case and agent follow each other.
pub struct ResultsJson<W> {
    out: W,
    pair: Option<Pair>,
    pairs: u64,
    jobs: u64,
    tool_calls: u64,
    tool_ms: f64,
    server_versions: BTreeMap<String, String>,
}

#[derive(Default)]
struct Pair {
    case: String,
    agent: String,
    passed: u64,
    scored: u64,
    sequences: BTreeMap<String, u64>,
    tool_usage: BTreeMap<String, u64>,
    extracted: BTreeMap<String, BTreeMap<String, u64>>,
    last_answer: String,
}

fn ratio(part: f64, whole: u64) -> Option<f64> {
    (whole > 0).then(|| part / whole as f64)
}

fn job_entry(transcript: &Transcript, result: &JobResult, tools: &[&str]) -> Value {
    let mut tool_usage: BTreeMap<&str, u64> = BTreeMap::new();
    tools
        .iter()
        .for_each(|tool| *tool_usage.entry(tool).or_default() += 1);
    let reason = |check: &evalfarm_model::result::CheckResult| {
        format!("expected {}; actual: {}", check.expected, check.actual)
    };
    let failed = result.grade.checks.iter().filter(|check| !check.passed);
    let checks = result.grade.checks.iter().map(|check| {
        let status = if check.passed { "passed" } else { "failed" };
        json!({
            "type": check.kind, "label": check.label, "status": status, "reason": reason(check),
            "score": check.score, "weight": check.weight, "expected": check.expected, "actual": check.actual,
        })
    });
    json!({
        "run_index": result.repeat,
        "pass": result.outcome == Outcome::Passed,
        "outcome": match result.outcome {
            Outcome::Errored => "error",
            Outcome::Cancelled => "stopped",
            scored => scored.name(),
        },
        "error": result.error.as_ref().map(|error| &error.message),
        "failures": failed.map(|check| format!("{}: {}", check.label, reason(check))).collect::<Vec<_>>(),
        "tool_calls": tools,
        "tool_sequence": tools,
        "tool_call_count": tools.len(),
        "tool_usage": tool_usage,
        "tool_durations_ms": transcript.tool_calls.iter().map(|call| call.duration_ms).collect::<Vec<_>>(),
        "run_duration_ms": result.latency_ms,
        "final_text": transcript.answer,
        "extracted": result.grade.extracted,
        "check_results": checks.collect::<Vec<_>>(),
        "job": result.job,
        "score": result.outcome.is_scored().then(|| result.grade.score()),
        "error_source": result.error.as_ref().map(|error| error.origin),
        "usage": result.usage,
        "judge_usage": result.judge_usage,
    })
}

impl<W: Write> ResultsJson<W> {
    pub fn new(mut out: W) -> io::Result<Self> {
        write!(out, "{{\"version\":{RESULTS_VERSION},\"scenarios\":[")?;
        Ok(Self {
            out,
            pair: None,
            pairs: 0,
            jobs: 0,
            tool_calls: 0,
            tool_ms: 0.0,
            server_versions: BTreeMap::new(),
        })
    }

    /// Writes an object's members without its braces.
    fn members(&mut self, object: Value) -> io::Result<()> {
        let text = object.to_string();
        self.out.write_all(&text.as_bytes()[1..text.len() - 1])
    }

    pub fn add(&mut self, events: &[Event], result: &JobResult) -> io::Result<()> {
        let mut pair = match self
            .pair
            .take_if(|pair| pair.case == result.case && pair.agent == result.agent)
        {
            Some(pair) => self.out.write_all(b",\n").map(|()| pair)?,
            None => self.begin_pair(events, result)?,
        };
        let transcript = Transcript::of(events);
        let tools: Vec<&str> = transcript
            .tool_calls
            .iter()
            .map(|call| &*call.tool)
            .collect();
        serde_json::to_writer(&mut self.out, &job_entry(&transcript, result, &tools))?;

        pair.passed += u64::from(result.outcome == Outcome::Passed);
        pair.scored += u64::from(result.outcome.is_scored());
        *pair.sequences.entry(json!(tools).to_string()).or_default() += 1;
        tools
            .iter()
            .for_each(|&tool| *pair.tool_usage.entry(tool.to_owned()).or_default() += 1);
        for (name, value) in &result.grade.extracted {
            let text = value
                .as_str()
                .map_or_else(|| value.to_string(), str::to_owned);
            *pair
                .extracted
                .entry(name.clone())
                .or_default()
                .entry(text)
                .or_default() += 1;
        }
        transcript.answer.clone_into(&mut pair.last_answer);
        self.pair = Some(pair);

        self.jobs += 1;
        self.tool_calls += tools.len() as u64;
        self.tool_ms += transcript
            .tool_calls
            .iter()
            .map(|call| call.duration_ms)
            .sum::<f64>();
        for event in events {
            if let Event::Session(session) = event {
                self.server_versions
                    .insert(session.server.clone(), session.server_version.clone());
            }
        }
        Ok(())
    }

    fn begin_pair(&mut self, events: &[Event], result: &JobResult) -> io::Result<Pair> {
        self.end_pair()?;
        self.out
            .write_all(if self.pairs == 0 { b"\n{" } else { b",\n{" })?;
        self.pairs += 1;
        let start = events.first().and_then(|event| {
            if let Event::Start(start) = event {
                Some(start)
            } else {
                None
            }
        });
        let (provider, model) = start.map(|start| (start.provider, &start.model)).unzip();
        self.members(
            json!({ "scenario_id": result.case, "agent": result.agent, "provider": provider, "model": model, "answered_by": result.answered_by }),
        )?;
        self.out.write_all(b",\"runs\":[\n")?;
        Ok(Pair {
            case: result.case.clone(),
            agent: result.agent.clone(),
            ..Pair::default()
        })
    }

    fn end_pair(&mut self) -> io::Result<()> {
        let Some(pair) = self.pair.take() else {
            return Ok(());
        };
        self.out.write_all(b"\n],")?;
        self.members(json!({
            "pass_rate": ratio(pair.passed as f64, pair.scored),
            "distinct_sequences": pair.sequences,
            "tool_usage_frequency": pair.tool_usage,
            "extracted_values": pair.extracted,
            "last_final_answer": pair.last_answer,
        }))?;
        self.out.write_all(b"}")
    }

    pub fn finish(mut self, run: &Run) -> io::Result<()> {
        self.end_pair()?;
        self.out.write_all(b"\n],\n")?;
        let given = |text: &str| (!text.is_empty()).then(|| text.to_owned());
        self.members(json!({
            "metadata": {
                "run_id": run.id.to_string(),
                "timestamp": run.created_at,
                "run_note": given(&run.note),
                "git_commit": given(&run.git_commit),
                "config_hash": run.config_hash,
                "cli_version": env!("CARGO_PKG_VERSION"),
                "mcp_server_versions": self.server_versions,
            },
            "summary": {
                "total_scenarios": self.pairs,
                "total_runs": self.jobs,
                "pass_rate": run.pass_rate,
                "avg_tool_calls_per_run": ratio(self.tool_calls as f64, self.jobs),
                "avg_tool_latency_ms": ratio(self.tool_ms, self.tool_calls),
            },
            "run": run,
        }))?;
        self.out.write_all(b"}\n")?;
        self.out.flush()
    }
}
