//! Fresh trials of suspect cases. Each wave is a run of its own, so it is fed, recorded and resumed like any other.

use std::collections::HashMap;

use evalfarm_evalfile::load::Sink;
use evalfarm_evalfile::spec::{Scenario, Spec};
use evalfarm_model::keys::key;
use evalfarm_model::row::Spend;
use evalfarm_model::spec::{AttachmentSource, Case, Setting, Transport};
use evalfarm_model::text::printable;
use evalfarm_proto::{GateOptions, GateReport, ResumeRunRequest, RunOptions};
use evalfarm_stats::gate::{CaseResult, Evidence, Fresh, Gate, Moved, Side, Suspect, Wave};
use evalfarm_stats::tally::{Tally, Verdict};
use evalfarm_traces::Draft;

use crate::analysis::compare::Match;
use crate::store::{AgentRow, RunKind, RunRow, RunState, StoredRun};
use crate::{Coordinator, Error, Result, now_ms};

/// A suspect as one side has it.
struct Wanted<'a> {
    /// Its place among that side's agents.
    agent: usize,
    case: &'a CaseResult,
}

fn wanted<'a>(pair: &Match, side: Side, suspect: &'a Suspect) -> Wanted<'a> {
    let agents = pair.agents[suspect.agent];
    match side {
        Side::Baseline => Wanted {
            agent: agents.before.agent_index,
            case: &suspect.case.before,
        },
        Side::Candidate => Wanted {
            agent: agents.after.agent_index,
            case: &suspect.case.after,
        },
    }
}

/// The start of the idempotency key of each wave on one side.
fn key_of_waves(gated: &RunRow, side: Side) -> String {
    format!(
        "confirmation/{}/{}/",
        gated.folder,
        u8::from(side == Side::Candidate)
    )
}

fn side_of_wave(gated: &RunRow, wave: &RunRow) -> Side {
    match &wave.idempotency_key {
        Some(key) if key.starts_with(&key_of_waves(gated, Side::Baseline)) => Side::Baseline,
        _ => Side::Candidate,
    }
}

fn move_servers(spec: &mut Spec, urls: Vec<(String, String)>) -> Result<()> {
    for (id, address) in urls {
        match spec
            .servers
            .iter_mut()
            .find(|server| server.id == id)
            .map(|server| &mut server.transport)
        {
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

fn spend_of<'a>(runs: impl IntoIterator<Item = &'a StoredRun>) -> Spend {
    let mut sum = Spend::default();
    runs.into_iter().for_each(|run| sum += run.spend());
    sum
}

/// A wave has what the gated run and its other waves have left of its budgets, and ends when that run does.
fn options_of_wave(options: &RunOptions, spent: Spend) -> RunOptions {
    RunOptions {
        budget_usd: options
            .budget_usd
            .map(|usd| (usd - spent.cost_usd).max(f64::MIN_POSITIVE)),
        budget_tokens: options
            .budget_tokens
            .map(|tokens| tokens.saturating_sub(spent.tokens()).max(1)),
        gate: None,
        deadline_seconds: None,
        supersede: String::new(),
        ..options.clone()
    }
}

impl Coordinator {
    pub(super) async fn check_old_deployment(
        &self,
        baseline: u64,
        options: &GateOptions,
    ) -> Result<()> {
        if options.baseline_server_urls.is_empty() {
            return Ok(());
        }
        let plan = self
            .storage
            .plan(&self.store.run_row(baseline).await?.folder)
            .await?;
        move_servers(&mut plan.spec.clone(), options.old_deployment()?)
    }

    pub(crate) async fn is_confirming(&self, run: &StoredRun) -> Result<bool> {
        let may_be = run.row.awaits_gate() && run.unfinished() == 0;
        Ok(may_be
            && self
                .store
                .confirmation_runs(run.row.id)
                .await?
                .iter()
                .any(|trials| self.is_running(trials)))
    }

    /// Before the run itself is resumed.
    pub(crate) async fn reopen_gate(&self, row: &mut RunRow, retry_errored: bool) -> Result<()> {
        let was_stopped =
            row.state == RunState::Cancelled && row.gate_verdict() == Some(Verdict::Regression);
        // It would stop again at once.
        row.options
            .gate
            .iter_mut()
            .for_each(|gate| gate.stop_early &= !was_stopped);
        if !row.has_open_gate() {
            return Ok(());
        }
        let gated = self.store.run(row.id).await?;
        let waves = self.waves(row).await?;
        for wave in waves.iter().filter(|wave| !self.is_running(&wave.row)) {
            let others = waves.iter().filter(|other| other.row.id != wave.row.id);
            let RunOptions {
                budget_usd,
                budget_tokens,
                ..
            } = options_of_wave(&row.options, spend_of(others.chain([&gated])));
            let request = ResumeRunRequest {
                run_id: wave.row.id,
                retry_errored,
                budget_usd,
                budget_tokens,
                ..Default::default()
            };
            Box::pin(self.resume(request)).await?;
        }
        Ok(())
    }

    async fn waves(&self, gated: &RunRow) -> Result<Vec<StoredRun>> {
        self.store
            .completed(self.store.confirmation_runs(gated.id).await?)
            .await
    }

    /// Each suspect's result in a run that has the agents of one side.
    async fn results_in(
        &self,
        run: &StoredRun,
        pair: &Match<'_>,
        side: Side,
        gate: &Gate,
    ) -> Result<Vec<Option<CaseResult>>> {
        let suspects: Vec<_> = gate
            .suspects
            .iter()
            .map(|suspect| wanted(pair, side, suspect))
            .collect();
        let mut by_agent = Vec::new();
        for agent in &run.agents {
            let own = suspects
                .iter()
                .filter(|suspect| suspect.agent == agent.agent_index);
            by_agent.push(
                self.store
                    .cases(agent, &Vec::from_iter(own.map(|suspect| suspect.case.key)))
                    .await?,
            );
        }
        Ok(suspects
            .iter()
            .map(|suspect| by_agent[suspect.agent].remove(&suspect.case.key))
            .collect())
    }

    /// Finds the cases that pass in neither run, but did in the baseline's fresh trials or, where the baseline could
    /// not score them, in an earlier run.
    pub(super) async fn add_lapsed_cases(
        &self,
        pair: &Match<'_>,
        reference: &str,
        evidence: &mut [Evidence],
    ) -> Result<()> {
        let mut waves = self.waves(&pair.before.row).await?;
        waves.retain(|wave| side_of_wave(&pair.before.row, &wave.row) == Side::Candidate);
        let has_unscored = evidence
            .iter()
            .any(|found| found.pairing.unscored.count > 0);
        let earlier = if has_unscored {
            self.earlier_runs(pair.before, reference).await?
        } else {
            Vec::new()
        };
        for (agents, Evidence { pairing, .. }) in pair.agents.iter().zip(evidence) {
            let mut failing: Vec<_> = pairing
                .never_passed
                .clearest()
                .into_iter()
                .cloned()
                .collect();
            for run in waves.iter().chain(&earlier) {
                let is_wave = run.row.kind == RunKind::Confirmation;
                failing.retain(|case| is_wave || case.before.trials.scored == 0);
                if failing.is_empty() {
                    break;
                }
                let keys = Vec::from_iter(failing.iter().map(|case| case.before.key));
                let found = self
                    .store
                    .cases(&run.agents[agents.before.agent_index], &keys)
                    .await?;
                let trials = |case: &Moved| {
                    found
                        .get(&case.before.key)
                        .map(|found| found.trials)
                        .unwrap_or_default()
                };
                failing
                    .extract_if(.., |case| trials(case).passed > 0)
                    .for_each(|case| pairing.add_lapsed(case));
                // Of the earlier runs, only the last that scored it counts.
                failing.retain(|case| is_wave || trials(case).scored == 0);
            }
        }
        Ok(())
    }

    /// Gives the suspects their trials from the runs before the baseline, and names those runs.
    pub(super) async fn add_earlier_trials(
        &self,
        pair: &Match<'_>,
        options: &GateOptions,
        gate: &mut Gate,
    ) -> Result<Vec<u64>> {
        if gate.suspects.is_empty() || gate.rules.has_old_deployment {
            return Ok(Vec::new());
        }
        let earlier_runs = self.earlier_runs(pair.before, &options.baseline).await?;
        for earlier in &earlier_runs {
            let results = self.results_in(earlier, pair, Side::Baseline, gate).await?;
            for (suspect, result) in gate.suspects.iter_mut().zip(results) {
                let alike =
                    result.filter(|result| result.checks_hash == suspect.case.before.checks_hash);
                suspect.earlier =
                    suspect.earlier + alike.map(|result| result.trials).unwrap_or_default();
            }
        }
        Ok(earlier_runs.iter().map(|run| run.row.id).collect())
    }

    /// Gives the suspects their trials from all waves so far. False while a wave has jobs left.
    pub(super) async fn add_fresh_trials(
        &self,
        pair: &Match<'_>,
        gate: &mut Gate,
        details: &mut GateReport,
    ) -> Result<bool> {
        let gated = &pair.after.row;
        let waves = self.waves(gated).await?;
        for wave in &waves {
            if wave.unfinished() > 0 {
                if !self.is_running(&wave.row) {
                    let RunRow { id, reason, .. } = &wave.row;
                    let reason = format!(
                        "run {id}, which confirms its suspect cases, was stopped. {reason}"
                    );
                    self.pause(gated, reason.trim_end()).await?;
                }
                return Ok(false);
            }
            let side = side_of_wave(gated, &wave.row);
            let results = self.results_in(wave, pair, side, gate).await?;
            for (suspect, result) in gate.suspects.iter_mut().zip(results) {
                let CaseResult {
                    trials,
                    errored,
                    server_errors,
                    ..
                } = result.unwrap_or_default();
                *suspect.fresh_on(side) += Fresh {
                    trials,
                    errored,
                    server_errors,
                };
            }
            gate.spent_jobs += wave.planned();
            details.confirmation_runs.push(wave.row.id);
        }
        let spend = spend_of(&waves);
        details.confirmation_jobs = gate.spent_jobs;
        details.confirmation_cost_usd = (spend.unpriced_calls == 0).then_some(spend.cost_usd);
        Ok(true)
    }

    pub(super) async fn start_wave(
        &self,
        pair: &Match<'_>,
        options: &GateOptions,
        gate: &Gate,
        wave: &Wave,
    ) -> Result<()> {
        let gated = &pair.after.row;
        let source = if wave.side == Side::Baseline {
            pair.before
        } else {
            pair.after
        };
        let suspects: Vec<_> = wave
            .suspects
            .iter()
            .map(|&place| wanted(pair, wave.side, &gate.suspects[place]))
            .collect();
        let (draft, mut spec) = self
            .draft_of_suspects(&source.row, &suspects, wave.trials)
            .await?;
        if wave.side == Side::Baseline {
            move_servers(&mut spec, options.old_deployment()?)?;
        }
        let row = RunRow {
            preflight: None,
            kind: RunKind::Confirmation,
            parent_id: Some(gated.id),
            baseline_id: None,
            round: 0,
            cases: suspects.len() as u64,
            repeats: wave.trials,
            config_path: source.row.config_path.clone(),
            options: options_of_wave(
                &gated.options,
                spend_of(self.waves(gated).await?.iter().chain([pair.after])),
            ),
            // A leader that takes over at this point comes to the same key, and so starts nothing twice.
            idempotency_key: Some(format!(
                "{}after {} jobs",
                key_of_waves(gated, wave.side),
                gate.spent_jobs
            )),
            reason: String::new(),
            created_at_ms: now_ms(),
            round_began_at_ms: now_ms(),
            batch_key: String::new(),
            pool_entry: None,
            ..gated.clone()
        };
        let agents = source.agents.iter().map(|agent| {
            let cases = suspects
                .iter()
                .filter(|suspect| suspect.agent == agent.agent_index)
                .count() as u64;
            AgentRow {
                tally: Tally {
                    planned: cases * u64::from(wave.trials),
                    ..Tally::default()
                },
                ..agent.clone()
            }
        });
        let context = match &self.size {
            crate::Size::Local { contexts, .. } if wave.side == Side::Candidate => {
                (*contexts.get(&gated.folder)).clone()
            }
            crate::Size::Local { .. } => self.context_again(&source.row).await?,
            crate::Size::Farm { .. } => Default::default(),
        };
        let run = StoredRun {
            row,
            agents: agents.collect(),
            tags: Vec::new(),
        };
        let id = self.clone().store_run(run, draft, spec, context).await?;
        // A cancellation that came meanwhile did not know of this run.
        if self.store.run_row(gated.id).await?.state != RunState::Running {
            self.cancel(id).await?;
        }
        self.changed();
        Ok(())
    }

    /// Each suspect becomes a case of a scenario that is pinned to its agent, and has only the checks that it was compared on.
    async fn draft_of_suspects(
        &self,
        source: &RunRow,
        suspects: &[Wanted<'_>],
        repeats: u32,
    ) -> Result<(Draft, Spec)> {
        let plan = self.storage.plan(&source.folder).await?;
        let mut by_key: HashMap<u64, Vec<&Wanted>> = HashMap::new();
        suspects
            .iter()
            .for_each(|suspect| by_key.entry(suspect.case.key).or_default().push(suspect));
        let mut spec = Spec {
            repeats,
            scenarios: Vec::new(),
            tries_suspects: true,
            ..plan.spec.clone()
        };
        let mut draft = Draft::default();
        let mut places = HashMap::new();
        let mut ordinals = 0..;
        for position in 0..plan.cases {
            let case = self
                .storage
                .chunk(&source.folder, &plan, position)
                .await?
                .case(position)?;
            let suspects = by_key
                .get(&key(&[&printable(&case.id)]))
                .into_iter()
                .flatten();
            for (suspect, ordinal) in suspects.zip(&mut ordinals) {
                let scenario = *places
                    .entry((case.scenario, suspect.agent))
                    .or_insert_with(|| {
                        let unpinned = plan.spec.scenarios[case.scenario].clone();
                        spec.scenarios.push(Scenario {
                            pinned_agent: Some(suspect.agent),
                            ..unpinned
                        });
                        spec.scenarios.len() - 1
                    });
                let only_checks = suspect
                    .case
                    .counted_checks
                    .as_ref()
                    .map(|counted| counted.places.clone());
                draft
                    .case(Case {
                        ordinal,
                        scenario,
                        only_checks,
                        ..case.clone()
                    })
                    .map_err(evalfarm_traces::Error::from)?;
            }
        }
        for attachment in spec
            .scenarios
            .iter()
            .flat_map(|scenario| &scenario.attachments)
        {
            if let AttachmentSource::Stored(sha256) = &attachment.source {
                let bytes = self.storage.attachment(&source.folder, sha256).await?;
                draft
                    .attachment(sha256, bytes.into())
                    .map_err(evalfarm_traces::Error::from)?;
            }
        }
        Ok((draft, spec))
    }
}
