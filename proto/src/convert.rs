use evalfarm_evalfile::load::{Options, is_secret_name};
use evalfarm_model::row::{self, ResultRow};
use evalfarm_quota::Priority;
use evalfarm_stats::tally::{Tally, Verdict};
use tonic::Code;
use tonic::codegen::http::StatusCode;

use crate::{
    AgentSummary, Counts, GateOptions, Interval, JobResult, Run, RunOptions, Spend, Trials, state,
};

const MAX_RETRIES: u32 = 10;

#[derive(Debug, thiserror::Error)]
pub enum BadOption {
    /// The value is not quoted, since a URL may hold a secret.
    #[error("{option} takes {form}")]
    Form {
        option: &'static str,
        form: &'static str,
    },
    #[error("the minimum pass rate must be from 0 to 1, such as 0.9")]
    PassRate,
    #[error("the concurrency must be at least 1")]
    Concurrency,
    #[error("a job can be given at most {MAX_RETRIES} retries")]
    Retries,
    #[error("the priority must be high, normal or low")]
    Priority,
    #[error("a budget or a deadline must be above zero")]
    Bound,
    #[error("a gate needs a baseline: a run's id, a tag or a branch")]
    Baseline,
    #[error("the margin must be above 0 and below 1, such as 0.02")]
    Margin,
}

fn pairs(
    texts: &[String],
    option: &'static str,
    form: &'static str,
) -> Result<Vec<(String, String)>, BadOption> {
    let pair = |text: &String| {
        let (name, value) = text
            .split_once('=')
            .map(|(name, value)| (name.trim(), value.trim()))?;
        (!name.is_empty() && !value.is_empty() && !name.contains("://"))
            .then(|| (name.to_owned(), value.to_owned()))
    };
    texts
        .iter()
        .map(|text| pair(text).ok_or(BadOption::Form { option, form }))
        .collect()
}

/// Each agent of a baseline, with the one that replaces it.
pub fn agent_pairs(texts: &[String]) -> Result<Vec<(String, String)>, BadOption> {
    pairs(texts, "--pair", "OLD_AGENT=NEW_AGENT")
}

impl RunOptions {
    /// Checks all options, and gives those that shape the loading of the eval file.
    pub fn for_loading(&self) -> Result<Options, BadOption> {
        if self
            .min_pass_rate
            .is_some_and(|rate| !(0.0..=1.0).contains(&rate))
        {
            return Err(BadOption::PassRate);
        }
        if self.concurrency == Some(0) {
            return Err(BadOption::Concurrency);
        }
        if self.retries.is_some_and(|retries| retries > MAX_RETRIES) {
            return Err(BadOption::Retries);
        }
        if !self.priority.is_empty() && Priority::named(&self.priority).is_none() {
            return Err(BadOption::Priority);
        }
        let is_unusable = |usd: f64| !usd.is_finite() || usd <= 0.0;
        if self.budget_usd.is_some_and(is_unusable)
            || [self.budget_tokens, self.deadline_seconds].contains(&Some(0))
        {
            return Err(BadOption::Bound);
        }
        if let Some(gate) = &self.gate {
            gate.check()?;
        }
        // A regrade keeps the stored run's agents, so the file needs none of its own.
        let agents = if self.regrade_run.is_some() {
            vec!["local:stored".to_owned()]
        } else {
            self.agents.clone()
        };
        let given = |text: &String| Some(text.clone()).filter(|text| !text.is_empty());
        let list = |servers: String| {
            servers
                .split(',')
                .map(|server| server.trim().to_owned())
                .collect()
        };
        let overrides = pairs(
            &self.server_overrides,
            "--server-override",
            "SCENARIO=SERVER[,SERVER…]",
        )?;
        Ok(Options {
            scenarios: self.scenarios.clone(),
            repeats: self.repeats,
            agents,
            agents_all: self.agents_all,
            server_overrides: overrides
                .into_iter()
                .map(|(scenario, servers)| (scenario, list(servers)))
                .collect(),
            server_override_all: self.server_override_all.clone(),
            server_urls: pairs(&self.server_urls, "--server-url", "ID=URL")?,
            tags: self.tags.clone(),
            pool: given(&self.pool),
            libraries_dir: given(&self.libraries_dir).map(Into::into),
            ..Options::default()
        })
    }

    /// In US dollars and in tokens.
    pub fn budget(&self) -> [Option<f64>; 2] {
        [
            self.budget_usd,
            self.budget_tokens.map(|tokens| tokens as f64),
        ]
    }

    /// Without the scenarios and servers that one file of a folder does not know.
    pub fn without(&self, ids: &[String]) -> Self {
        let is_kept = |option: &String| {
            !ids.iter()
                .any(|id| id == option.split('=').next().unwrap_or_default().trim())
        };
        let mut options = self.clone();
        for list in [
            &mut options.scenarios,
            &mut options.server_overrides,
            &mut options.server_urls,
        ] {
            list.retain(is_kept);
        }
        options
    }
}

impl GateOptions {
    fn check(&self) -> Result<(), BadOption> {
        if self.baseline.trim().is_empty() {
            return Err(BadOption::Baseline);
        }
        if self
            .margin
            .is_some_and(|margin| !(f64::MIN_POSITIVE..1.0).contains(&margin))
        {
            return Err(BadOption::Margin);
        }
        agent_pairs(&self.agent_pairs)?;
        self.old_deployment().map(drop)
    }

    /// Each server's id and URL. They are stored as given, so they may hold no secret.
    pub fn old_deployment(&self) -> Result<Vec<(String, String)>, BadOption> {
        let (option, form) = (
            "--baseline-server-url",
            "ID=URL, with an http or https URL that holds no secret",
        );
        let is_plain = |url: url::Url| {
            let has_secret = !url.username().is_empty()
                || url.password().is_some()
                || url.query_pairs().any(|(name, _)| is_secret_name(&name));
            matches!(url.scheme(), "http" | "https") && !has_secret
        };
        let urls = pairs(&self.baseline_server_urls, option, form)?;
        if urls.iter().all(|(_, url)| url.parse().is_ok_and(is_plain)) {
            Ok(urls)
        } else {
            Err(BadOption::Form { option, form })
        }
    }
}

impl From<evalfarm_stats::Estimate> for Interval {
    fn from(evalfarm_stats::Estimate { value, low, high }: evalfarm_stats::Estimate) -> Self {
        Self { value, low, high }
    }
}

impl From<evalfarm_stats::Trials> for Trials {
    fn from(evalfarm_stats::Trials { passed, scored }: evalfarm_stats::Trials) -> Self {
        Self { passed, scored }
    }
}

pub fn http_status(status: &tonic::Status) -> StatusCode {
    match status.code() {
        Code::InvalidArgument | Code::OutOfRange => StatusCode::BAD_REQUEST,
        Code::Unauthenticated => StatusCode::UNAUTHORIZED,
        Code::PermissionDenied => StatusCode::FORBIDDEN,
        Code::NotFound => StatusCode::NOT_FOUND,
        Code::AlreadyExists | Code::FailedPrecondition => StatusCode::CONFLICT,
        Code::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    }
}

impl Run {
    pub fn is_running(&self) -> bool {
        self.state == state::RUNNING
    }

    pub fn is_faulty(&self) -> bool {
        self.exit_code == Some(crate::FAULTY_EVAL.into())
    }

    pub fn counts(&self) -> Counts {
        self.jobs.unwrap_or_default()
    }

    /// Whether its gate, or else its eval's history, calls it a regression that nobody has accepted.
    pub fn stands_regressed(&self) -> bool {
        let regression = Verdict::Regression.name();
        !self.is_accepted && (self.verdict == regression || self.history_verdict == regression)
    }

    pub fn ruling(&self) -> Option<Verdict> {
        Verdict::named(&self.verdict)
    }
}

impl Counts {
    pub fn of<'a>(tallies: impl IntoIterator<Item = &'a Tally>, is_cancelled: bool) -> Self {
        let mut counts = Self::default();
        for tally in tallies {
            counts.planned += tally.planned;
            counts.passed += tally.passed;
            counts.failed += tally.failed;
            counts.errored += tally.errored;
            *(if is_cancelled {
                &mut counts.cancelled
            } else {
                &mut counts.open
            }) += tally.unfinished();
        }
        counts
    }

    pub fn scored(&self) -> u64 {
        self.passed + self.failed
    }

    pub fn finished(&self) -> u64 {
        self.scored() + self.errored
    }
}

impl AgentSummary {
    pub fn new(
        agent: String,
        provider: String,
        model: String,
        tally: &Tally,
        is_cancelled: bool,
    ) -> Self {
        Self {
            agent,
            provider,
            model,
            jobs: Some(Counts::of([tally], is_cancelled)),
            pass_rate: tally.pass_rate(),
            pass_rate_interval: tally.case_counts.pass_rate().map(Into::into),
            scored_cases: tally.case_counts.cases(),
            flaky_cases: tally.case_counts.flaky(),
            latency_mean_ms: tally.latencies.mean(),
            latency_p99_ms: tally.latencies.percentile(99),
            coverage: tally.coverage(),
            mean_score: tally.per_scored_job(tally.score_sum),
            mean_tool_calls: tally.per_scored_job(tally.tool_calls as f64),
            latency_p50_ms: tally.latencies.percentile(50),
            latency_p95_ms: tally.latencies.percentile(95),
            spend: Some(tally.spend.into()),
            answered_by: tally.answered_by.lines().map(str::to_owned).collect(),
        }
    }
}

impl From<row::Spend> for Spend {
    fn from(spend: row::Spend) -> Self {
        Self {
            input_tokens: spend.input_tokens,
            cached_input_tokens: spend.cached_input_tokens,
            cache_write_tokens: spend.cache_write_tokens,
            output_tokens: spend.output_tokens,
            reasoning_tokens: spend.reasoning_tokens,
            judge_input_tokens: spend.judge_input_tokens,
            judge_output_tokens: spend.judge_output_tokens,
            calls_without_usage: spend.calls_without_usage,
            cost_usd: (spend.unpriced_calls == 0).then_some(spend.cost_usd),
            known_cost_usd: spend.cost_usd,
        }
    }
}

impl From<ResultRow> for JobResult {
    fn from(row: ResultRow) -> Self {
        Self {
            job: row.job,
            case_id: row.case_id,
            agent: row.agent,
            repeat: row.repeat_index,
            outcome: row.outcome.name().to_owned(),
            score: row.score,
            error_source: row
                .error_source
                .map(|source| source.name().to_owned())
                .unwrap_or_default(),
            cause: row.cause,
            expected: row.expected,
            actual: row.actual,
            latency_ms: row.latency_ms,
            tool_calls: row.tool_calls,
            spend: Some(row.spend.into()),
            extracted_json: row.extracted,
        }
    }
}
