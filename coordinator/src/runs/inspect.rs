//! Looking at servers' tools, on request and at the start of a run.

use std::sync::Arc;
use std::time::Duration;

use evalfarm_evalfile::files::folder_of;
use evalfarm_evalfile::load::{Options, load_server};
use evalfarm_evalfile::preflight::Findings;
use evalfarm_evalfile::spec::Spec;
use evalfarm_evalfile::trust::LocalContext;
use evalfarm_model::catalogue::{Catalogue, ToolInfo};
use evalfarm_model::keys::key;
use evalfarm_model::text::excerpt;
use evalfarm_model::worker_request::{Inspect, Inspection};
use evalfarm_proto::{Preflight, ServerTools, Tool};
use evalfarm_traces::Plan;
use tokio::task::spawn_blocking;

use crate::store::RunRow;
use crate::{Coordinator, Error, Result, Submission};

/// As long as a job would wait for its session.
const PATIENCE_ON_REQUEST: Duration = Duration::from_secs(60);
/// Shorter, because one server that hangs holds back the jobs of all others meanwhile.
const PATIENCE_OF_RUN: Duration = Duration::from_secs(20);
const MAX_SERVERS_SHOWN: usize = 100;

/// Servers may list their tools in any order.
fn tools_hash(catalogue: &Catalogue) -> String {
    let of_tool = |tool: &ToolInfo| {
        key(&[
            &tool.name,
            &tool.description,
            &tool.input_schema.to_string(),
        ])
    };
    format!(
        "{:016x}",
        catalogue
            .tools
            .iter()
            .map(of_tool)
            .fold(0, u64::wrapping_add)
    )
}

/// A stored catalogue may not say what the instructions were, which is no change in them.
fn has_changed(earlier: &Catalogue, now: &Catalogue) -> bool {
    let instructions = earlier.instructions.clone().or(now.instructions.clone());
    Catalogue {
        instructions,
        ..earlier.clone()
    } != *now
}

fn overview(catalogue: &Catalogue) -> ServerTools {
    let instruction_tokens = catalogue
        .instructions
        .as_ref()
        .map_or(0, |text| text.len().div_ceil(4) as u64);
    ServerTools {
        server: catalogue.server.clone(),
        name: excerpt(&catalogue.name, 200),
        version: excerpt(&catalogue.version, 200),
        protocol: excerpt(&catalogue.protocol, 200),
        tool_count: catalogue.tools.len() as u64,
        tokens: catalogue.tools.iter().map(ToolInfo::tokens).sum::<u64>() + instruction_tokens,
        tools_hash: tools_hash(catalogue),
        ..ServerTools::default()
    }
}

fn in_full(catalogue: Catalogue) -> ServerTools {
    let tools = catalogue
        .tools
        .iter()
        .zip(catalogue.flaws())
        .map(|(tool, flaws)| Tool {
            name: tool.name.clone(),
            description: tool.description.clone(),
            input_schema_json: tool.input_schema.to_string(),
            tokens: tool.tokens(),
            flaws,
        });
    let left_out = catalogue
        .left_out
        .iter()
        .map(|tool| format!("`{}` is left out because {}", tool.name, tool.reason));
    ServerTools {
        tools: tools.collect(),
        instructions: catalogue.instructions.clone().unwrap_or_default(),
        left_out: left_out.collect(),
        ..overview(&catalogue)
    }
}

fn report(spec: &Spec, inspection: &Inspection) -> Preflight {
    let Findings {
        faults,
        unreached,
        notices,
    } = spec.findings(inspection);
    let servers = inspection
        .catalogues
        .iter()
        .flatten()
        .take(MAX_SERVERS_SHOWN)
        .map(overview)
        .collect();
    Preflight {
        servers,
        faults,
        unreached,
        notices,
    }
}

impl Coordinator {
    pub async fn tools(&self, submission: Submission, server: String) -> Result<ServerTools> {
        let options = Options {
            refuse_literal_secrets: !self.is_local(),
            ..submission.options.for_loading()?
        };
        let (folder, loading) = (folder_of(&submission.config), self.loads.acquire().await);
        let used = spawn_blocking(move || {
            load_server(&*submission.files, &submission.config, &server, &options)
        })
        .await??;
        drop(loading);
        let worker_request = Inspect {
            servers: used.servers,
            patience: PATIENCE_ON_REQUEST,
            ..Inspect::default()
        };
        let mut inspection = self
            .worker_request(
                &worker_request,
                &used.pool,
                LocalContext {
                    literals: used.literals,
                    folder,
                },
            )
            .await?;
        let catalogue = inspection
            .catalogues
            .pop()
            .transpose()
            .map_err(|error| Error::Server(error.message))?;
        Ok(spawn_blocking(|| in_full(catalogue.unwrap_or_default())).await?)
    }

    pub(crate) async fn tools_of_run(&self, run: u64) -> Result<Vec<ServerTools>> {
        let catalogues = self
            .storage
            .catalogues(&self.store.run_row(run).await?.folder)
            .await?;
        Ok(spawn_blocking(|| catalogues.into_iter().map(in_full).collect()).await?)
    }

    /// For an eval file that is not run.
    pub(crate) async fn preflight_only(
        &self,
        spec: &Spec,
        context: LocalContext,
    ) -> Result<Preflight> {
        let inspection = match spec.servers.is_empty() {
            true => Inspection::default(),
            false => {
                self.worker_request(&spec.inspection(PATIENCE_ON_REQUEST), &spec.pool, context)
                    .await?
            }
        };
        Ok(report(spec, &inspection))
    }

    /// False when it has found a fault, and paused the run.
    pub(crate) async fn preflight(&self, row: &RunRow, plan: &Arc<Plan>) -> Result<bool> {
        let inspection = match plan.spec.servers.is_empty() {
            true => Inspection::default(),
            false => {
                match self
                    .worker_request_for_run(
                        &plan.spec.inspection(PATIENCE_OF_RUN),
                        &row.pool,
                        &row.folder,
                    )
                    .await
                {
                    // Jobs can tell which server is to blame, since they end up running alone.
                    Err(error @ Error::WorkersDied(_)) => Inspection {
                        notices: vec![format!("The servers were not checked: {error}")],
                        ..Inspection::default()
                    },
                    inspection => inspection?,
                }
            }
        };
        let mut preflight = report(&plan.spec, &inspection);
        preflight
            .notices
            .extend(self.keep_catalogues(row, inspection).await?);
        self.store.set_preflight(row, &preflight).await?;
        if !preflight.faults.is_empty() {
            self.pause(row, &preflight.faults.join(" Also: ")).await?;
        }
        Ok(preflight.faults.is_empty())
    }

    /// A server that does not answer on a resume keeps its earlier catalogue. Gives a notice if any has changed.
    async fn keep_catalogues(
        &self,
        row: &RunRow,
        inspection: Inspection,
    ) -> Result<Option<String>> {
        let mut catalogues: Vec<_> = inspection.catalogues.into_iter().flatten().collect();
        if catalogues.is_empty() {
            return Ok(None);
        }
        let mut changed = Vec::new();
        for earlier in if row.round > 0 {
            self.storage.catalogues(&row.folder).await?
        } else {
            Vec::new()
        } {
            match catalogues.iter().find(|now| now.server == earlier.server) {
                Some(now) => changed.extend(has_changed(&earlier, now).then_some(earlier.server)),
                None => catalogues.push(earlier),
            }
        }
        self.storage
            .store_catalogues(&row.folder, &catalogues)
            .await?;
        let notice = |ids: &[String]| {
            format!(
                "The version or tools of {} have changed since this run's earlier jobs",
                ids.join(", ")
            )
        };
        Ok((!changed.is_empty()).then(|| notice(&changed)))
    }
}
