//! What a batch of results adds to a run's totals by case, tool, tool sequence, extracted value and cause.

use std::collections::BTreeMap;

use evalfarm_model::keys::{key, scenario_of};
use evalfarm_model::result::{ErrorSource, Outcome, ToolUse};
use evalfarm_model::row::ResultRow;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Trials;
use crate::causes::{sequence, signature};

/// The counts are signed, since a verdict takes back the error that it replaces.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct CaseRow {
    pub run_id: u64,
    pub agent_index: usize,
    pub case_key: u64,
    pub case_id: String,
    pub first_job: u64,
    pub checks_hash: String,
    pub passed: i64,
    pub failed: i64,
    pub errored: i64,
    pub server_errors: i64,
}

impl CaseRow {
    pub fn trials(&self) -> Trials {
        Trials::new(self.passed as u32, (self.passed + self.failed) as u32)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// `label` is its name.
    Tool,
    /// `scenario` and `sequence`.
    Sequence,
    /// `label` is its name, and `detail` the value.
    Value,
    /// `label` is the check, with `scenario` and `sequence`.
    Failure,
    /// `label` is the source, and `detail` the message's signature.
    Error,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Tool => "tool",
            Self::Sequence => "sequence",
            Self::Value => "value",
            Self::Failure => "failure",
            Self::Error => "error",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct CountRow {
    pub run_id: u64,
    pub kind: Kind,
    /// Of `label`. For failures and errors it also covers the agent and `detail`, so that it finds a cause in any run.
    pub label_key: u64,
    pub row_key: u64,
    pub agent_index: usize,
    pub label: String,
    pub detail: String,
    pub scenario: String,
    pub sequence: String,
    pub jobs: i64,
    pub passed: i64,
    pub calls: u64,
    pub call_errors: u64,
    pub call_ms: f64,
    pub example_job: u64,
}

#[derive(Debug, Default)]
pub struct Rollup {
    pub cases: BTreeMap<(usize, u64), CaseRow>,
    pub counts: BTreeMap<(Kind, u64), CountRow>,
}

impl Rollup {
    /// Counts a report, given the job's row before it and the one that stands after it.
    pub fn count(&mut self, agent: usize, before: Option<&ResultRow>, after: &ResultRow) {
        if before.is_some_and(|before| before.outcome == after.outcome) {
            return;
        }
        for (row, sign) in before
            .map(|before| (before, -1))
            .into_iter()
            .chain([(after, 1)])
        {
            if row.is_finished() {
                self.count_case(agent, row, sign);
                self.count_details(agent, row, sign);
            }
        }
    }

    fn count_case(&mut self, agent_index: usize, row: &ResultRow, sign: i64) {
        let case_key = key(&[&row.case_id]);
        let case = self
            .cases
            .entry((agent_index, case_key))
            .or_insert_with(|| CaseRow {
                run_id: row.run_id,
                agent_index,
                case_key,
                case_id: row.case_id.clone(),
                first_job: row.job.saturating_sub(row.repeat_index.into()),
                checks_hash: row.checks_hash.clone(),
                ..CaseRow::default()
            });
        let when = |is_so: bool| sign * i64::from(is_so);
        case.passed += when(row.outcome == Outcome::Passed);
        case.failed += when(row.outcome == Outcome::Failed);
        case.errored += when(row.outcome == Outcome::Errored);
        case.server_errors += when(row.error_source == Some(ErrorSource::Server));
    }

    fn count_details(&mut self, agent: usize, row: &ResultRow, sign: i64) {
        if row.outcome == Outcome::Errored {
            self.add(
                agent,
                row,
                sign,
                Kind::Error,
                [&row.cause, &signature(&row.actual), "", ""],
            );
            return;
        }
        let tools = row.tool_uses();
        let (scenario, sequence) = (scenario_of(&row.case_id), sequence(&tools));
        self.add(
            agent,
            row,
            sign,
            Kind::Sequence,
            ["", "", scenario, &sequence],
        );
        if row.outcome == Outcome::Failed {
            self.add(
                agent,
                row,
                sign,
                Kind::Failure,
                [&row.cause, "", scenario, &sequence],
            );
        }
        for (
            place,
            ToolUse {
                tool,
                is_error,
                duration_ms,
            },
        ) in tools.iter().enumerate()
        {
            let is_first = tools[..place].iter().all(|earlier| earlier.tool != *tool);
            let count = self.add(
                agent,
                row,
                i64::from(is_first),
                Kind::Tool,
                [tool, "", "", ""],
            );
            count.calls += 1;
            count.call_errors += u64::from(*is_error);
            count.call_ms += duration_ms;
        }
        for (name, value) in
            serde_json::from_str::<BTreeMap<String, Value>>(&row.extracted).unwrap_or_default()
        {
            self.add(
                agent,
                row,
                sign,
                Kind::Value,
                [&name, &value.to_string(), "", ""],
            );
        }
    }

    fn add(
        &mut self,
        agent_index: usize,
        row: &ResultRow,
        jobs: i64,
        kind: Kind,
        texts: [&str; 4],
    ) -> &mut CountRow {
        let [label, detail, scenario, sequence] = texts;
        let row_key = key(&[&row.agent, label, detail, scenario, sequence]);
        let is_cause = matches!(kind, Kind::Failure | Kind::Error);
        let count = self
            .counts
            .entry((kind, row_key))
            .or_insert_with(|| CountRow {
                run_id: row.run_id,
                kind,
                label_key: if is_cause {
                    key(&[&row.agent, label, detail])
                } else {
                    key(&[label])
                },
                row_key,
                agent_index,
                label: label.to_owned(),
                detail: detail.to_owned(),
                scenario: scenario.to_owned(),
                sequence: sequence.to_owned(),
                jobs: 0,
                passed: 0,
                calls: 0,
                call_errors: 0,
                call_ms: 0.0,
                example_job: row.job,
            });
        count.jobs += jobs;
        count.passed += jobs * i64::from(row.outcome == Outcome::Passed);
        count.example_job = count.example_job.min(row.job);
        count
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::tally::tests::row;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn in_any_order_of_reports_the_totals_are_those_of_the_rows_that_stand(
            reports in prop::collection::vec((0..4u64, 0..4usize), 0..40),
        ) {
            let (mut rows, mut rollup) = (BTreeMap::<u64, ResultRow>::new(), Rollup::default());
            for (job, outcome) in reports {
                let later = ResultRow { job, ..row(Outcome::ALL[outcome], 5) };
                let after = rows.get(&job).map_or_else(|| later.clone(), |kept| kept.merged_with(&later));
                rollup.count(0, rows.get(&job), &after);
                rows.insert(job, after);
            }
            let stand = |outcome| rows.values().filter(|row| row.outcome == outcome).count() as i64;
            let (passed, failed, errored) = (stand(Outcome::Passed), stand(Outcome::Failed), stand(Outcome::Errored));
            let case = rollup.cases.into_values().next().unwrap_or_default();
            prop_assert_eq!((case.passed, case.failed, case.errored), (passed, failed, errored));
            let jobs = |kind| rollup.counts.values().filter(|count| count.kind == kind).map(|count| count.jobs).sum::<i64>();
            prop_assert_eq!([Kind::Sequence, Kind::Failure, Kind::Error].map(jobs), [passed + failed, failed, errored]);
        }
    }
}
