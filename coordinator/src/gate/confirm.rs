//! Fresh trials of suspect cases. They are a run of their own, so they are fed, recorded and resumed like any other.

use std::collections::{BTreeMap, HashMap};

use evalfarm_core::gate::{FRESH_TRIALS, Gate};
use evalfarm_core::load::Sink;
use evalfarm_core::rollup::key;
use evalfarm_core::spec::{AttachmentSource, Case, Scenario, Setting, Spec, Transport};
use evalfarm_core::stats::Trials;
use evalfarm_core::tally::{Tally, Verdict};
use evalfarm_core::text::printable;
use evalfarm_proto::{GateOptions, GateReport, ResumeRunRequest, RunOptions};
use evalfarm_traces::Draft;

use crate::compare::Match;
use crate::store::{AgentRow, RunKind, RunRow, RunState, StoredRun};
use crate::{Coordinator, Error, Result, now_ms};

/// Places in [`Match::agents`].
const BEFORE: usize = 0;
const AFTER: usize = 1;

/// For each case's key, the agents that are to run it again.
type Wanted = BTreeMap<u64, Vec<usize>>;

fn move_servers(spec: &mut Spec, urls: Vec<(String, String)>) -> Result<()> {
    for (id, address) in urls {
        match spec.servers.iter_mut().find(|server| server.id == id).map(|server| &mut server.transport) {
            Some(Transport::Http { url, .. }) => *url = Setting::text(address),
            _ => {
                return Err(Error::Request(format!(
                    "--baseline-server-url names `{id}`, and the baseline has no such HTTP server"
                )));
            }
        }
    }
    Ok(())
}

/// Fresh trials have what is left of the gated run's budgets, and end when it does.
fn options_of_trials(options: &RunOptions, gated: &StoredRun) -> RunOptions {
    RunOptions {
        budget_usd: options.budget_usd.map(|usd| (usd - gated.spend().cost_usd).max(f64::MIN_POSITIVE)),
        budget_tokens: options.budget_tokens.map(|tokens| tokens.saturating_sub(gated.spend().tokens()).max(1)),
        gate: None,
        deadline_seconds: None,
        supersede: String::new(),
        ..options.clone()
    }
}

impl Coordinator {
    pub(super) async fn check_old_deployment(&self, baseline: u64, options: &GateOptions) -> Result<()> {
        if options.baseline_server_urls.is_empty() {
            return Ok(());
        }
        let plan = self.storage.plan(&self.store.run_row(baseline).await?.folder).await?;
        move_servers(&mut plan.spec.clone(), options.old_deployment()?)
    }

    pub(crate) async fn is_confirming(&self, run: &StoredRun) -> Result<bool> {
        let may_be = run.row.awaits_gate() && run.unfinished() == 0;
        Ok(may_be && self.store.confirmation_runs(run.row.id).await?.iter().any(|trials| self.is_running(trials)))
    }

    /// Before the run itself is resumed.
    pub(crate) async fn reopen_gate(&self, row: &mut RunRow, retry_errored: bool) -> Result<()> {
        let was_stopped = row.state == RunState::Cancelled && row.gate_verdict() == Some(Verdict::Regression);
        // It would stop again at once.
        row.options.gate.iter_mut().for_each(|gate| gate.stop_early &= !was_stopped);
        for trials in if row.has_open_gate() { self.store.confirmation_runs(row.id).await? } else { Vec::new() } {
            let RunOptions { budget_usd, budget_tokens, .. } =
                options_of_trials(&row.options, &self.store.run(row.id).await?);
            let request =
                ResumeRunRequest { run_id: trials.id, retry_errored, budget_usd, budget_tokens, ..Default::default() };
            if !self.is_running(&trials) {
                Box::pin(self.resume(request)).await?;
            }
        }
        Ok(())
    }

    /// Fills in the suspects' trials. False while some are still to come.
    pub(super) async fn confirm(
        &self,
        pair: &Match<'_>,
        options: &GateOptions,
        gate: &mut Gate,
        details: &mut GateReport,
    ) -> Result<bool> {
        // A regrade calls no agent.
        if pair.after.row.kind == RunKind::Regrade {
            gate.suspects.clear();
        }
        if !gate.suspects.is_empty() && !gate.rules.has_old_deployment {
            for earlier in self.earlier_runs(pair.before, &options.baseline).await? {
                let trials = self.trials_in(&earlier, pair, BEFORE, gate).await?;
                gate.suspects
                    .iter_mut()
                    .zip(trials)
                    .for_each(|(suspect, more)| suspect.reference = suspect.reference + more);
                details.earlier_runs.push(earlier.row.id);
            }
        }
        gate.spare_hopeless_suspects();
        let sides: &[usize] = if gate.rules.has_old_deployment { &[BEFORE, AFTER] } else { &[AFTER] };
        let mut is_done = true;
        for &side in if gate.suspects.is_empty() { &[] } else { sides } {
            let run = self.confirmation_run(pair, side, options, gate).await?;
            is_done &= run.unfinished() == 0;
            if run.unfinished() > 0 && !self.is_running(&run.row) {
                let reason =
                    format!("run {}, which confirms its suspect cases, was stopped. {}", run.row.id, run.row.reason);
                self.pause(&pair.after.row, reason.trim_end()).await?;
            }
            let found = self.trials_in(&run, pair, side, gate).await?;
            for (suspect, trials) in gate.suspects.iter_mut().zip(found) {
                *(if side == BEFORE { &mut suspect.reference } else { &mut suspect.fresh }) = trials;
            }
            details.confirmation_runs.push(run.row.id);
            details.confirmation_jobs += run.agents.iter().map(|agent| agent.tally.planned).sum::<u64>();
        }
        Ok(is_done)
    }

    /// Each suspect's trials in a run that has the agents of one side, where they had the same checks.
    async fn trials_in(&self, run: &StoredRun, pair: &Match<'_>, side: usize, gate: &Gate) -> Result<Vec<Trials>> {
        let keys: Vec<_> = gate.suspects.iter().map(|suspect| suspect.case.after.key).collect();
        let mut by_agent = Vec::new();
        for agents in &pair.agents {
            by_agent.push(self.store.cases(&run.agents[agents[side].agent_index], &keys).await?);
        }
        let trials = gate.suspects.iter().map(|suspect| {
            let own = [&suspect.case.before, &suspect.case.after][side];
            let found = by_agent[suspect.agent].get(&own.key).filter(|found| found.checks_hash == own.checks_hash);
            found.map(|found| found.trials).unwrap_or_default()
        });
        Ok(trials.collect())
    }

    /// Starts it, unless these suspects already have theirs.
    async fn confirmation_run(
        &self,
        pair: &Match<'_>,
        side: usize,
        options: &GateOptions,
        gate: &Gate,
    ) -> Result<StoredRun> {
        let (source, gated, mut wanted) = ([pair.before, pair.after][side], &pair.after.row, Wanted::new());
        for suspect in &gate.suspects {
            wanted.entry(suspect.case.after.key).or_default().push(pair.agents[suspect.agent][side].agent_index);
        }
        let name = format!("confirmation/{}/{side}/{:x}", gated.folder, key(&[&serde_json::to_string(&wanted)?]));
        if let Some(started) = self.store.run_with_key(&name).await? {
            return self.store.run(started.id).await;
        }
        let (draft, mut spec) = self.draft_of_suspects(&source.row, &wanted).await?;
        if side == BEFORE {
            move_servers(&mut spec, options.old_deployment()?)?;
        }
        let row = RunRow {
            preflight: None,
            kind: RunKind::Confirmation,
            parent_id: Some(gated.id),
            baseline_id: None,
            round: 0,
            cases: gate.suspects.len() as u64,
            repeats: FRESH_TRIALS,
            config_path: source.row.config_path.clone(),
            options: options_of_trials(&gated.options, pair.after),
            idempotency_key: Some(name),
            reason: String::new(),
            created_at_ms: now_ms(),
            round_began_at_ms: now_ms(),
            ..gated.clone()
        };
        let agents = source.agents.iter().map(|agent| {
            let cases = wanted.values().filter(|agents| agents.contains(&agent.agent_index)).count() as u64;
            AgentRow { tally: Tally { planned: cases * u64::from(FRESH_TRIALS), ..Tally::default() }, ..agent.clone() }
        });
        let context = match &self.size {
            crate::Size::Local { contexts, .. } if side == AFTER => (*contexts.get(&gated.folder)).clone(),
            crate::Size::Local { .. } => self.context_again(&source.row).await?,
            crate::Size::Farm { .. } => Default::default(),
        };
        let run = StoredRun { row, agents: agents.collect(), tags: Vec::new() };
        let id = self.clone().store_run(run, draft, spec, context).await?;
        // A cancellation that came meanwhile did not know of this run.
        if self.store.run_row(gated.id).await?.state != RunState::Running {
            self.cancel(id).await?;
        }
        self.changed();
        self.store.run(id).await
    }

    /// Each suspect becomes a case of a scenario that is pinned to its agent.
    async fn draft_of_suspects(&self, source: &RunRow, wanted: &Wanted) -> Result<(Draft, Spec)> {
        let plan = self.storage.plan(&source.folder).await?;
        let mut spec = Spec { repeats: FRESH_TRIALS, scenarios: Vec::new(), ..plan.spec.clone() };
        let (mut draft, mut places, mut ordinals) = (Draft::default(), HashMap::new(), 0..);
        for position in 0..plan.cases {
            let case = self.storage.chunk(&source.folder, &plan, position).await?.case(position)?;
            let agents = wanted.get(&key(&[&printable(&case.id)])).into_iter().flatten();
            for (&agent, ordinal) in agents.zip(&mut ordinals) {
                let scenario = *places.entry((case.scenario, agent)).or_insert_with(|| {
                    spec.scenarios
                        .push(Scenario { pinned_agent: Some(agent), ..plan.spec.scenarios[case.scenario].clone() });
                    spec.scenarios.len() - 1
                });
                draft.case(Case { ordinal, scenario, ..case.clone() }).map_err(evalfarm_traces::Error::from)?;
            }
        }
        for attachment in spec.scenarios.iter().flat_map(|scenario| &scenario.attachments) {
            if let AttachmentSource::Stored(sha256) = &attachment.source {
                let bytes = self.storage.attachment(&source.folder, sha256).await?;
                draft.attachment(sha256, bytes.into()).map_err(evalfarm_traces::Error::from)?;
            }
        }
        Ok((draft, spec))
    }
}
