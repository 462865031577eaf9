//! The way to the service: over the network to a coordinator, or to one in this process.

use std::path::PathBuf;
use std::sync::Arc;

use evalfarm_coordinator::{Coordinator, Parts};
use evalfarm_evalfile::files::Disk;
use evalfarm_evalfile::load::load_settings;
use evalfarm_evalfile::trust::LocalContexts;
use evalfarm_proto::client::{self, Client};
use evalfarm_proto::{Run, RunRequest};
use evalfarm_queue::{InProcess, Queue};
use evalfarm_traces::Storage;
use evalfarm_worker::variable;

use crate::args::Global;
use crate::commands::validate::absolute;
pub use crate::home::home;
use crate::{Error, Result, home, remote};

pub struct Farm {
    client: Client,
    pub local: Option<Local>,
    pub global: Global,
}

pub struct Local {
    pub coordinator: Coordinator,
    pub queue: Arc<InProcess>,
    pub storage: Storage,
    pub contexts: LocalContexts,
}

/// CI systems set a variable that has no value to nothing.
pub fn given(setting: &Option<String>) -> Option<&str> {
    setting
        .as_deref()
        .map(str::trim)
        .filter(|text| !text.is_empty())
}

impl Global {
    /// `usual_settings` applies when no file is named, if it exists.
    pub fn parts(
        &self,
        storage: Storage,
        queue: Arc<dyn Queue>,
        usual_settings: Option<PathBuf>,
    ) -> Result<Parts> {
        let file = given(&self.settings)
            .map(PathBuf::from)
            .or(usual_settings.filter(|file| file.exists()));
        let settings = file
            .map(|file| Ok::<_, Error>(load_settings(&Disk, &absolute(&file)?)?))
            .transpose()?
            .unwrap_or_default();
        let parse = |url: &str| {
            let url = url::Url::parse(url)
                .ok()
                .filter(|url| matches!(url.scheme(), "http" | "https"));
            url.ok_or_else(|| {
                Error::Usage("EVALFARM_WEBHOOK_URL must start with http:// or https://".to_owned())
            })
        };
        let webhook = given(&self.webhook).map(parse).transpose()?;
        Ok(Parts {
            storage,
            queue,
            settings,
            webhook,
            login_key: variable("EVALFARM_LOGIN_KEY"),
        })
    }

    pub fn farm_url(&self) -> Option<&str> {
        given(&self.url)
    }
}

impl Farm {
    pub async fn connect(global: &Global) -> Result<Self> {
        let (client, local) = match global.farm_url() {
            Some(url) => (remote::client(url, global)?, None),
            None => {
                let local = Local::open(global).await?;
                (client::over(local.coordinator.service()), Some(local))
            }
        };
        Ok(Self {
            client,
            local,
            global: global.clone(),
        })
    }

    /// For a loader that has met a saved prompt or dataset.
    pub async fn client_for(global: &Global) -> std::result::Result<Client, tonic::Status> {
        let farm = Self::connect(global).await;
        farm.map(|farm| farm.client)
            .map_err(|error| tonic::Status::failed_precondition(error.to_string()))
    }

    pub fn client(&self) -> Client {
        self.client.clone()
    }

    pub async fn run(&self, run_id: u64) -> Result<Run> {
        Ok(self
            .client()
            .get_run(RunRequest { run_id })
            .await?
            .into_inner())
    }

    pub async fn close(self) {
        if let Some(local) = self.local {
            local.coordinator.close().await;
        }
    }
}

impl Local {
    pub async fn open(global: &Global) -> Result<Self> {
        let home = home()?;
        home::make_history_private(&home)?;
        let (storage, queue) = (
            Storage::in_folder(&home.join("traces"))?,
            Arc::new(InProcess::default()),
        );
        let contexts = LocalContexts::default();
        let parts = global.parts(
            storage.clone(),
            queue.clone(),
            Some(home.join("settings.yaml")),
        )?;
        let coordinator = Coordinator::local(&home, parts, contexts.clone()).await?;
        Ok(Self {
            coordinator,
            queue,
            storage,
            contexts,
        })
    }
}
