//! `mcp`.

use std::path::PathBuf;

use evalfarm_mcp_server::{Connect, SKILL};
use evalfarm_workspace::Workspace;
use futures::future::OptionFuture;
use tokio::sync::mpsc;
use tonic::Status;

use crate::args::Global;
use crate::engine::Resident;
use crate::farm::Farm;
use crate::{Result, show, signals};

#[derive(clap::Args)]
pub struct Args {
    /// The only folder whose files the tools read and write
    #[arg(
        long,
        env = "EVALFARM_WORKSPACE",
        default_value = ".",
        value_name = "DIR"
    )]
    workspace: PathBuf,
    /// Print SKILL.md, which teaches a coding agent these tools, and exit
    #[arg(long)]
    print_skill: bool,
}

/// The way to the service and, locally, the engine behind it.
struct Opened {
    farm: Farm,
    engine: Option<Resident>,
}

impl Opened {
    async fn open(global: &Global) -> Result<Self> {
        let farm = Farm::connect(global).await?;
        let engine = OptionFuture::from(farm.local.as_ref().map(Resident::start))
            .await
            .transpose()?;
        Ok(Self { farm, engine })
    }

    async fn close(self) -> Result<()> {
        OptionFuture::from(self.engine.map(Resident::stop))
            .await
            .transpose()?;
        self.farm.close().await;
        Ok(())
    }
}

pub async fn serve(args: Args, global: &Global) -> Result<()> {
    if args.print_skill {
        return show::out(SKILL);
    }
    let (workspace, [interrupt]) = (Workspace::at(&args.workspace)?, signals::listen()?);
    let ((connect, mut askers), mut opened): ((Connect, _), Option<Opened>) =
        (mpsc::channel(16), None);
    let connecting = async {
        while let Some(asker) = askers.recv().await {
            let open = match opened.take() {
                Some(open) => Ok(open),
                None => Opened::open(global)
                    .await
                    .map_err(|error| Status::failed_precondition(error.to_string())),
            };
            asker
                .send(open.map(|open| opened.insert(open).farm.client()))
                .ok();
        }
        std::future::pending().await
    };
    let served = tokio::select! {
        served = evalfarm_mcp_server::over_stdio(connect, workspace) => served,
        never = connecting => never,
        () = interrupt.cancelled() => Ok(()),
    };
    if let Some(opened) = opened {
        opened.close().await?;
    }
    Ok(served?)
}
