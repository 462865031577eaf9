//! What a run's rollups say about it: why jobs went wrong, and what each agent did.

use evalfarm_proto::{
    AgentDetail, ExtractedValue, FailureGroup, FlakyCase, RunSummary, ToolSequence, ToolUsage,
    Tries,
};
use evalfarm_stats::rollup::{CountRow, Kind};

use crate::store::{AgentRow, RunRow};
use crate::{Coordinator, Result};

const FAILURE_GROUPS: usize = 10;
const FLAKY_CASES: u32 = 20;
const TOOLS: usize = 100;
const SEQUENCES: usize = 10;
const VALUES_OF_A_NAME: usize = 5;
/// The values of k that are given, beside the run's own repeats.
const USUAL_TRIES: [u32; 5] = [1, 2, 3, 5, 10];

pub fn tool_usage(count: &CountRow) -> ToolUsage {
    ToolUsage {
        tool: count.label.clone(),
        jobs: count.jobs as u64,
        passed_jobs: count.passed as u64,
        calls: count.calls,
        errors: count.call_errors,
        mean_ms: count.call_ms / count.calls.max(1) as f64,
    }
}

fn tries(agent: &AgentRow, repeats: u32) -> Vec<Tries> {
    let counts = &agent.tally.case_counts;
    let ks = USUAL_TRIES
        .into_iter()
        .filter(|&k| k < repeats)
        .chain([repeats]);
    ks.filter_map(|k| {
        Some(Tries {
            k,
            any_passes: counts.pass_at(k)?,
            all_pass: counts.pass_all(k)?,
        })
    })
    .collect()
}

impl Coordinator {
    pub(crate) async fn failure_groups(&self, run: &RunRow) -> Result<Vec<FailureGroup>> {
        let mut groups = Vec::new();
        for group in self.store.causes(run).await?.commonest(FAILURE_GROUPS) {
            groups.push(FailureGroup {
                jobs: group.jobs,
                example: self
                    .store
                    .result(run.id, group.example_job)
                    .await?
                    .map(Into::into),
                began_in_run: self
                    .store
                    .cause_began(run, group.kind, group.label_key)
                    .await?
                    .unwrap_or(run.id),
                divergence: group.divergence,
                signature: group.signature,
            });
        }
        Ok(groups)
    }

    pub(crate) async fn run_summary(&self, id: u64) -> Result<RunSummary> {
        let (store, stored) = (&self.store, self.store.run(id).await?);
        let mut agents = Vec::new();
        for agent in &stored.agents {
            let has_flaky = agent.tally.case_counts.flaky() > 0;
            let flaky = if has_flaky {
                store
                    .flaky_cases(id, agent.agent_index, FLAKY_CASES)
                    .await?
            } else {
                Vec::new()
            };
            let flaky = flaky.into_iter().map(|case| FlakyCase {
                trials: Some(case.trials().into()),
                job: case.first_job,
                case_id: case.case_id,
            });
            let (tries, agent) = (tries(agent, stored.row.repeats), agent.agent.clone());
            agents.push(AgentDetail {
                agent,
                tries,
                flaky: flaky.collect(),
                ..AgentDetail::default()
            });
        }
        for count in store.commonest(id, Kind::Tool, TOOLS).await? {
            agents[count.agent_index].tools.push(tool_usage(&count));
        }
        for (agent, sequences) in store.distinct_sequences(id).await? {
            agents[agent as usize].distinct_sequences = sequences as u64;
        }
        for (agent, source, jobs) in store.error_counts(id).await? {
            agents[agent as usize].errors.insert(source, jobs as u64);
        }
        for count in store.commonest(id, Kind::Sequence, SEQUENCES).await? {
            agents[count.agent_index].sequences.push(ToolSequence {
                scenario: count.scenario,
                steps: count.sequence.lines().map(str::to_owned).collect(),
                jobs: count.jobs as u64,
                passed_jobs: count.passed as u64,
                example_job: count.example_job,
            });
        }
        for CountRow {
            agent_index,
            label,
            detail,
            jobs,
            ..
        } in store.commonest(id, Kind::Value, VALUES_OF_A_NAME).await?
        {
            agents[agent_index].values.push(ExtractedValue {
                name: label,
                value_json: detail,
                jobs: jobs as u64,
            });
        }
        Ok(RunSummary {
            run: Some(self.view(id).await?),
            agents,
        })
    }
}
