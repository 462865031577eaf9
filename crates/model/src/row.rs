//! A job's result as the database holds it, and the rule for a job that reports more than once.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::result::{Blocker, ErrorSource, JobResult, Outcome, ToolUse};
use crate::text::{excerpt, printable};

const EXCERPT_CHARS: usize = 600;
const MODEL_CHARS: usize = 100;
/// Rollups count so many of a job's calls.
const MAX_TOOL_USES: usize = 200;
const EXTRACTED_BYTES: usize = 4096;
/// No real job comes near this. It keeps sums of a faulty provider's counts inside a BIGINT.
const MAX_TOKENS: u64 = 1 << 34;

/// What was paid for. It adds up over all attempts, whichever result stands.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Spend {
    pub input_tokens: u64,
    pub cached_input_tokens: u64,
    pub cache_write_tokens: u64,
    pub output_tokens: u64,
    pub reasoning_tokens: u64,
    pub judge_input_tokens: u64,
    pub judge_output_tokens: u64,
    pub calls_without_usage: u64,
    /// Without the `unpriced_calls`.
    pub cost_usd: f64,
    pub unpriced_calls: u64,
}

impl std::ops::AddAssign for Spend {
    fn add_assign(&mut self, other: Self) {
        self.input_tokens += other.input_tokens;
        self.cached_input_tokens += other.cached_input_tokens;
        self.cache_write_tokens += other.cache_write_tokens;
        self.output_tokens += other.output_tokens;
        self.reasoning_tokens += other.reasoning_tokens;
        self.judge_input_tokens += other.judge_input_tokens;
        self.judge_output_tokens += other.judge_output_tokens;
        self.calls_without_usage += other.calls_without_usage;
        self.cost_usd += other.cost_usd;
        self.unpriced_calls += other.unpriced_calls;
    }
}

impl Spend {
    /// The agent's and the judge's, in and out.
    pub fn tokens(&self) -> u64 {
        self.input_tokens + self.output_tokens + self.judge_input_tokens + self.judge_output_tokens
    }

    fn of(result: &JobResult) -> Self {
        let (agent, judge) = (result.usage, result.judge_usage);
        Self {
            input_tokens: agent.input.min(MAX_TOKENS),
            cached_input_tokens: agent.cached_input.min(MAX_TOKENS),
            cache_write_tokens: agent.cache_write.min(MAX_TOKENS),
            output_tokens: agent.output.min(MAX_TOKENS),
            reasoning_tokens: agent.reasoning.min(MAX_TOKENS),
            judge_input_tokens: judge.input.min(MAX_TOKENS),
            judge_output_tokens: judge.output.min(MAX_TOKENS),
            calls_without_usage: result.calls_without_usage.into(),
            cost_usd: result.cost_usd,
            unpriced_calls: result.unpriced_calls.into(),
        }
    }
}

/// Where a trace lies: one ranged read gives it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TraceLocation {
    pub pack: String,
    pub pack_offset: u64,
    pub pack_length: u64,
}

/// Texts here are short excerpts. The trace has them whole.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ResultRow {
    pub run_id: u64,
    pub job: u64,
    pub round: u32,
    pub case_id: String,
    pub agent: String,
    pub repeat_index: u32,
    pub outcome: Outcome,
    /// Only for passed and failed jobs.
    pub score: Option<f64>,
    pub error_source: Option<ErrorSource>,
    /// The first failed check's label, or the error's source.
    pub cause: String,
    pub expected: String,
    pub actual: String,
    pub latency_ms: u64,
    pub tool_calls: u32,
    /// A JSON array of `[tool, is_error, duration_ms]`.
    pub tools: String,
    pub checks_hash: String,
    /// A JSON object.
    pub extracted: String,
    pub finished_at_ms: i64,
    /// For the coordinator. It is not stored.
    #[serde(rename = "obstacle", default, skip_serializing_if = "Option::is_none")]
    pub blocker: Option<Blocker>,
    /// These two are kept only in the agent's totals.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub must_pass: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub answered_by: Option<String>,
    #[serde(flatten)]
    pub spend: Spend,
    #[serde(flatten)]
    pub trace: TraceLocation,
}

impl ResultRow {
    pub fn new(result: &JobResult, trace: TraceLocation) -> Self {
        let failed = result.grade.checks.iter().find(|check| !check.passed);
        let (cause, expected, actual) = match (&result.error, failed) {
            (Some(error), _) => (
                format!("{} error", error.origin.name()),
                "",
                &*error.message,
            ),
            (None, Some(check)) => (check.label.clone(), &*check.expected, &*check.actual),
            (None, None) => (String::new(), "", ""),
        };
        Self {
            run_id: result.run,
            job: result.job,
            round: result.round,
            case_id: printable(&result.case).into_owned(),
            agent: printable(&result.agent).into_owned(),
            repeat_index: result.repeat,
            outcome: result.outcome,
            score: result.outcome.is_scored().then(|| result.grade.score()),
            error_source: result.error.as_ref().map(|error| error.origin),
            cause: excerpt(&cause, EXCERPT_CHARS),
            expected: excerpt(expected, EXCERPT_CHARS),
            actual: excerpt(actual, EXCERPT_CHARS),
            latency_ms: result.latency_ms,
            tool_calls: result.tool_calls,
            tools: tools_excerpt(&result.tools),
            checks_hash: result.checks_hash.clone(),
            extracted: extracted_excerpt(&result.grade.extracted),
            finished_at_ms: result.finished_at_ms,
            blocker: result.blocker.clone(),
            must_pass: result.must_pass,
            answered_by: result
                .answered_by
                .as_deref()
                .map(|model| excerpt(model, MODEL_CHARS)),
            spend: Spend::of(result),
            trace,
        }
    }

    pub fn tool_uses(&self) -> Vec<ToolUse> {
        serde_json::from_str(&self.tools).unwrap_or_default()
    }

    /// Whether the job needs no further attempt.
    pub fn is_finished(&self) -> bool {
        self.outcome != Outcome::Cancelled
    }

    /// An upper bound on the row's size as JSON.
    pub fn most_bytes(&self) -> usize {
        let texts = [
            &self.case_id,
            &self.agent,
            &self.cause,
            &self.expected,
            &self.actual,
            &self.extracted,
            &self.tools,
        ];
        1000 + 2 * texts
            .into_iter()
            .chain(&self.answered_by)
            .map(String::len)
            .sum::<usize>()
    }

    /// An error from before a resume must not end a job that the user has asked to run again.
    pub fn arriving_in(mut self, round: u32) -> Self {
        if self.outcome == Outcome::Errored && self.round < round {
            self.outcome = Outcome::Cancelled;
        }
        self
    }

    /// The first passed or failed result stands, an error outranks a cancellation, and all spend counts.
    pub fn merged_with(&self, later: &Self) -> Self {
        let later_stands = match self.outcome {
            Outcome::Passed | Outcome::Failed => false,
            Outcome::Errored => later.outcome.is_scored(),
            Outcome::Cancelled => true,
        };
        let mut merged = if later_stands {
            later.clone()
        } else {
            self.clone()
        };
        merged.spend = self.spend;
        merged.spend += later.spend;
        merged
    }

    /// What stands in for a row that the database refuses. It keeps the way to the trace.
    pub fn set_aside(&self, reason: &str) -> Self {
        Self {
            outcome: Outcome::Errored,
            score: None,
            error_source: Some(ErrorSource::Farm),
            cause: "farm error".to_owned(),
            expected: String::new(),
            actual: excerpt(
                &format!("the database refused this result, which its trace holds: {reason}"),
                300,
            ),
            extracted: "{}".to_owned(),
            ..self.clone()
        }
    }
}

fn tools_excerpt(tools: &[ToolUse]) -> String {
    let kept = tools
        .iter()
        .take(MAX_TOOL_USES)
        .map(|call| (excerpt(&call.tool, 128), call.is_error, call.duration_ms));
    serde_json::to_string(&kept.collect::<Vec<_>>()).expect("tuples have no keys")
}

fn extracted_excerpt(values: &serde_json::Map<String, Value>) -> String {
    let mut bytes = 0;
    let kept = values.iter().map_while(|(name, value)| {
        let value = value
            .as_str()
            .map_or_else(|| value.clone(), |text| excerpt(text, 200).into());
        bytes += name.len() + value.as_str().map_or(24, str::len);
        (bytes <= EXTRACTED_BYTES).then(|| (excerpt(name, 200), value))
    });
    Value::Object(kept.collect()).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::result::Usage;

    fn row(outcome: Outcome, latency_ms: u64) -> ResultRow {
        let usage = Usage {
            input: 10,
            ..Usage::default()
        };
        let result = JobResult {
            outcome,
            latency_ms,
            tool_calls: 2,
            usage,
            ..JobResult::default()
        };
        ResultRow::new(&result, TraceLocation::default())
    }

    #[test]
    fn in_any_order_of_reports_the_first_verdict_stands_and_all_spend_counts() {
        for code in 0..4usize.pow(4) {
            let outcomes: Vec<_> = (0..4)
                .map(|place| Outcome::ALL[code >> (2 * place) & 3])
                .collect();
            let rows = outcomes.iter().map(|&outcome| row(outcome, 1));
            let merged = rows.reduce(|kept, later| kept.merged_with(&later)).unwrap();
            let unscored = if outcomes.contains(&Outcome::Errored) {
                Outcome::Errored
            } else {
                Outcome::Cancelled
            };
            let expected = outcomes
                .iter()
                .copied()
                .find(|outcome| outcome.is_scored())
                .unwrap_or(unscored);
            assert_eq!(
                (merged.outcome, merged.spend.input_tokens),
                (expected, 40),
                "{outcomes:?}"
            );
        }
    }

    #[test]
    fn an_error_from_before_a_resume_leaves_the_job_open() {
        assert!(!row(Outcome::Errored, 1).arriving_in(1).is_finished());
        assert!(row(Outcome::Errored, 1).arriving_in(0).is_finished());
        assert!(row(Outcome::Failed, 1).arriving_in(1).is_finished());
    }
}
