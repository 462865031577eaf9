//! `cancel`, `delete`, `prune` and `status`.

use std::time::Duration;

use evalfarm_proto::{
    DeletedRuns, FarmStatus, GetStatusRequest, PruneRunsRequest, RunRequest, state,
};
use evalfarm_report::figures::{count, counted, full_name, outcomes, standing};

use crate::Result;
use crate::args::Format;
use crate::farm::Farm;
use crate::show::table;

pub async fn cancel(run_id: u64, farm: &Farm, format: Format) -> Result<()> {
    let run = farm
        .client()
        .cancel_run(RunRequest { run_id })
        .await?
        .into_inner();
    format.print(&run, |run| match run.state.as_str() {
        state::CANCELLED => {
            format!(
                "Run {run_id} is cancelled: {}.\nGo on with: evalfarm resume {run_id}\n",
                outcomes(run.counts())
            )
        }
        _ => format!("Run {run_id} had already ended: {}.\n", standing(run)),
    })
}

fn deleted(verb: &str, deleted: &DeletedRuns) -> String {
    let ids: Vec<_> = deleted.run_ids.iter().map(u64::to_string).collect();
    let separator = if ids.is_empty() { "" } else { ": " };
    format!(
        "{verb} {}{separator}{}\n",
        counted(ids.len() as u64, "run"),
        ids.join(", ")
    )
}

pub async fn delete(run_ids: Vec<u64>, farm: &Farm, format: Format) -> Result<()> {
    let mut done = DeletedRuns::default();
    let deleting = async {
        for run_id in run_ids {
            done.run_ids.extend(
                farm.client()
                    .delete_run(RunRequest { run_id })
                    .await?
                    .into_inner()
                    .run_ids,
            );
        }
        Ok(())
    };
    let outcome: Result<()> = deleting.await;
    if !done.run_ids.is_empty() {
        format.print(&done, |done| deleted("Deleted", done))?;
    }
    outcome
}

pub async fn prune(older_than: Duration, dry_run: bool, farm: &Farm, format: Format) -> Result<()> {
    let pruned = farm
        .client()
        .prune_runs(PruneRunsRequest {
            older_than_seconds: older_than.as_secs(),
            dry_run,
        })
        .await?;
    format.print(pruned.get_ref(), |pruned| {
        deleted(if dry_run { "Would delete" } else { "Deleted" }, pruned)
    })
}

pub async fn status(farm: &Farm, format: Format) -> Result<()> {
    let status = farm
        .client()
        .get_status(GetStatusRequest {})
        .await?
        .into_inner();
    format.print(&status, |status| {
        if farm.local.is_some() {
            runs(status)
        } else {
            workers(status) + &runs(status)
        }
    })
}

fn workers(status: &FarmStatus) -> String {
    let mut text = format!(
        "Leader: {}\n\n",
        if status.leader.is_empty() {
            "none"
        } else {
            &status.leader
        }
    );
    let workers = status.workers.iter().map(|worker| {
        let state = [
            &*worker.trouble,
            if worker.draining { "draining" } else { "ready" },
        ]
        .into_iter()
        .find(|state| !state.is_empty());
        let running = format!("{}/{}", worker.running, worker.slots);
        [
            worker.name.clone(),
            worker.version.clone(),
            worker.pools.join(", "),
            running,
            state.unwrap_or_default().to_owned(),
        ]
    });
    text += &match status.workers.as_slice() {
        [] => "No workers. Start one with `evalfarm worker`.\n".to_owned(),
        _ => table(["worker", "version", "pools", "running", "state"], workers),
    };
    if !status.pools.is_empty() {
        let pools = status.pools.iter().map(|pool| {
            [
                pool.name.clone(),
                count(pool.workers),
                count(pool.slots),
                count(pool.backlog),
            ]
        });
        text += &format!(
            "\n{}",
            table(["pool", "workers", "slots", "backlog"], pools)
        );
    }
    text + "\n"
}

fn runs(status: &FarmStatus) -> String {
    if status.runs.is_empty() {
        return "No run is in progress.\n".to_owned();
    }
    let runs = status.runs.iter().map(|run| {
        let finished = format!(
            "{}/{}",
            count(run.counts().finished()),
            count(run.counts().planned)
        );
        [
            run.id.to_string(),
            full_name(run),
            run.state.clone(),
            finished,
            run.waiting_for.clone(),
        ]
    });
    table(["run", "eval", "state", "finished", "waiting for"], runs)
}
