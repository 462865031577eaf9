//! Turning an eval file into a stored run.

use std::path::PathBuf;
use std::sync::Arc;

use evalfarm_evalfile::files::{Files, folder_of};
use evalfarm_evalfile::load::{Discard, Loaded, Options, Sink, load};
use evalfarm_evalfile::spec::Spec;
use evalfarm_evalfile::trust::LocalContext;
use evalfarm_model::spec::{Server, Transport};
use evalfarm_model::text::printable;
use evalfarm_proto::{Run, RunOptions, state};
use evalfarm_quota::Priority;
use evalfarm_stats::tally::Tally;
use evalfarm_traces::Draft;

use crate::runs::regrade::NewCases;
use crate::runs::typed_secrets::has_literal;
use crate::runs::views;
use crate::store::{AgentRow, RunKind, RunRow, RunState, StoredRun};
use crate::{Coordinator, Error, Result, Size, now_ms};

const MAX_NOTE_BYTES: usize = 10_000;
pub const MAX_LABEL_BYTES: usize = 512;
const MAX_TAGS: usize = 100;

pub struct Submission {
    /// The only files that loading reads.
    pub files: Arc<dyn Files>,
    pub config: PathBuf,
    pub options: RunOptions,
    pub idempotency_key: String,
    pub submitted_by: String,
}

pub fn label(what: &'static str, text: &str, most_bytes: usize) -> Result<String> {
    if text.len() > most_bytes {
        return Err(Error::TooLarge {
            what,
            limit: format!("{most_bytes} bytes"),
        });
    }
    Ok(printable(text).into_owned())
}

pub fn demand_prices(spec: &Spec) -> Result<()> {
    match spec
        .agents
        .iter()
        .chain(&spec.judge)
        .find(|agent| agent.price.is_none())
    {
        Some(agent) => Err(Error::Unpriced(agent.provider.qualify(&agent.model))),
        None => Ok(()),
    }
}

/// Only the URL of a server that the run uses has been searched for secrets, and only the last one given for it.
fn may_be_stored(option: &str, loaded: &Loaded) -> bool {
    let Some((id, url)) = option.split_once('=') else {
        return false;
    };
    let is_plainly_used = |server: &Server| match &server.transport {
        Transport::Http { url: used, .. } => {
            server.id == id.trim() && used.shown() == url.trim() && !has_literal(used)
        }
        Transport::Stdio { .. } => false,
    };
    loaded.spec.servers.iter().any(is_plainly_used)
}

/// The run that a loaded file describes, before it has an id or a folder.
fn describe(submission: &Submission, loaded: &Loaded) -> Result<StoredRun> {
    let (spec, mut options) = (&loaded.spec, submission.options.clone());
    options
        .server_urls
        .retain(|option| may_be_stored(option, loaded));
    options.note = label("the note", &options.note, MAX_NOTE_BYTES)?;
    options.git_commit = label("the git commit", &options.git_commit, MAX_LABEL_BYTES)?;
    options.git_branch = label("the git branch", &options.git_branch, MAX_LABEL_BYTES)?;
    options.supersede = label("the key to supersede", &options.supersede, MAX_LABEL_BYTES)?;
    if let Some(gate) = &mut options.gate {
        gate.baseline = label("the baseline", gate.baseline.trim(), MAX_LABEL_BYTES)?;
        gate.batch_key = label("the batch's key", &gate.batch_key, MAX_LABEL_BYTES)?;
    }
    if options.priority.is_empty() {
        options.priority = Priority::for_run_of(loaded.jobs_by_agent.iter().sum())
            .name()
            .to_owned();
    }
    if options.budget_usd.is_some() {
        demand_prices(spec)?;
    }
    if spec.tags.len() > MAX_TAGS {
        return Err(Error::TooLarge {
            what: "the number of tags",
            limit: MAX_TAGS.to_string(),
        });
    }
    let key = label(
        "the idempotency key",
        &submission.idempotency_key,
        MAX_LABEL_BYTES,
    )?;
    let row = RunRow {
        id: 0,
        folder: String::new(),
        name: label("the eval's name", &spec.name, MAX_LABEL_BYTES)?,
        suite: label("the suite", &spec.suite, MAX_LABEL_BYTES)?,
        state: RunState::Running,
        reason: String::new(),
        round: 0,
        pool: spec.pool.clone(),
        cases: loaded.cases,
        repeats: spec.repeats,
        seed: fastrand::u32(..),
        config_path: printable(&submission.config.to_string_lossy()).into_owned(),
        config_hash: loaded.config_hash.clone(),
        kind: match options.regrade_run {
            Some(_) => RunKind::Regrade,
            None if options.scenarios.is_empty() => RunKind::Full,
            None => RunKind::Filtered,
        },
        parent_id: options.regrade_run,
        git_commit: options.git_commit.clone(),
        git_branch: options.git_branch.clone(),
        baseline_id: None,
        gate_verdict: String::new(),
        batch_key: options
            .gate
            .as_ref()
            .map(|gate| gate.batch_key.clone())
            .unwrap_or_default(),
        pool_entry: None,
        history_verdict: None,
        history_run_id: None,
        options,
        preflight: None,
        idempotency_key: Some(key).filter(|key| !key.is_empty()),
        submitted_by: submission.submitted_by.clone(),
        created_at_ms: now_ms(),
        round_began_at_ms: now_ms(),
        ended_at_ms: None,
    };
    let agents = spec
        .agents
        .iter()
        .zip(&loaded.jobs_by_agent)
        .enumerate()
        .map(|(agent_index, (agent, &planned))| AgentRow {
            run_id: 0,
            agent_index,
            agent: printable(&agent.id).into_owned(),
            provider: agent.provider.name().to_owned(),
            model: printable(&agent.model).into_owned(),
            tally: Tally {
                planned,
                ..Tally::default()
            },
        });
    let tags = spec
        .tags
        .iter()
        .map(|tag| label("a tag", tag, MAX_LABEL_BYTES))
        .collect::<Result<_>>()?;
    Ok(StoredRun {
        row,
        agents: agents.collect(),
        tags,
    })
}

impl Coordinator {
    pub async fn submit(&self, submission: Submission) -> Result<Run> {
        let options = Options {
            refuse_literal_secrets: !self.is_local(),
            ..submission.options.for_loading()?
        };
        let (files, config, is_dry) = (
            self.with_saved(submission.files.clone()),
            submission.config.clone(),
            submission.options.dry_run,
        );
        let loading = self.loads.acquire().await;
        let regraded = submission.options.regrade_run;
        let stored_agents = match regraded {
            Some(run) => self
                .store
                .run(run)
                .await?
                .agents
                .into_iter()
                .map(|agent| agent.agent)
                .collect(),
            None => Vec::new(),
        };
        let (mut loaded, mut draft, new_cases) = tokio::task::spawn_blocking(move || {
            let mut draft = Draft::default();
            if regraded.is_some() {
                let (loaded, new_cases) = NewCases::load(&files, &config, options, stored_agents)?;
                return Ok((loaded, draft, new_cases));
            }
            let sink: &mut dyn Sink = if is_dry { &mut Discard } else { &mut draft };
            let loaded = load(&files, &config, &options, sink);
            // The loader would blame the eval file for a full disk.
            draft.take_failure()?;
            Ok::<_, Error>((loaded?, draft, NewCases::default()))
        })
        .await??;
        let mut on_regrade = Vec::new();
        if let Some(run) = regraded {
            (draft, on_regrade) = self.plan_regrade(run, &mut loaded, new_cases).await?;
        }
        for agent in loaded.spec.agents.iter_mut().chain(&mut loaded.spec.judge) {
            agent.price = self.settings.price_of(agent);
        }
        let mut run = describe(&submission, &loaded)?;
        let on_baseline = self.choose_baseline(&mut run).await?;
        let base = folder_of(&submission.config);
        let of_file = loaded
            .notices
            .into_iter()
            .map(|notice| notice.relative_to(&base).to_string());
        let notices = of_file.chain(on_regrade).chain(on_baseline).collect();
        let context = LocalContext {
            literals: loaded.literals,
            folder: base,
        };
        if is_dry {
            drop(loading);
            let preflight = match submission.options.connect {
                true => Some(self.preflight_only(&loaded.spec, context).await?),
                false => None,
            };
            let estimate = Some(self.estimate(&run, &loaded.spec).await?);
            let gate = run.row.options.gate.as_ref();
            let confirmation_cap =
                gate.map(|gate| crate::analysis::gate::rules(gate, &run).confirmation_jobs);
            return Ok(Run {
                notices,
                estimate,
                preflight,
                confirmation_cap,
                ..views::summary(run, state::DRY_RUN)
            });
        }
        // On its own task, so that a client that hangs up leaves no plan without a run.
        let id = tokio::spawn(self.clone().store_run(run, draft, loaded.spec, context)).await??;
        self.wake_feeder.notify_one();
        if !submission.options.supersede.is_empty() {
            self.supersede(id, &printable(&submission.options.supersede))
                .await?;
        }
        Ok(Run {
            notices,
            ..self.view(id).await?
        })
    }

    pub(crate) async fn store_run(
        self,
        mut run: StoredRun,
        draft: Draft,
        spec: Spec,
        context: LocalContext,
    ) -> Result<u64> {
        if let Some(id) = self.submitted_before(&run.row).await? {
            return Ok(id);
        }
        (run.row.folder, _) = self
            .storage
            .store_plan(draft, spec, run.row.seed.into())
            .await?;
        if let Some(source) = run.row.options.regrade_run {
            let catalogues = self
                .storage
                .catalogues(&self.store.run_row(source).await?.folder)
                .await?;
            self.storage
                .store_catalogues(&run.row.folder, &catalogues)
                .await?;
        }
        if let Size::Local { locks, contexts } = &self.size {
            locks.take(&run.row.folder)?;
            contexts.insert(&run.row.folder, context);
        }
        loop {
            if let Some(id) = self.store.insert_run(&run).await? {
                tracing::info!(
                    run = id,
                    jobs = run.unfinished(),
                    by = run.row.submitted_by,
                    "run submitted"
                );
                return Ok(id);
            }
            if let Some(id) = self.submitted_before(&run.row).await? {
                self.storage.delete_plan(&run.row.folder).await?;
                return Ok(id);
            }
        }
    }

    async fn submitted_before(&self, row: &RunRow) -> Result<Option<u64>> {
        let Some(key) = &row.idempotency_key else {
            return Ok(None);
        };
        match self.store.run_with_key(key).await? {
            Some(earlier) if earlier.config_hash != row.config_hash => {
                Err(Error::KeyReused(earlier.id))
            }
            earlier => Ok(earlier.map(|earlier| earlier.id)),
        }
    }
}
