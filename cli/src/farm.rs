//! The way to the service: over the network to a coordinator, or to one in this process.

use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use axum::http::{self, HeaderValue, header};
use etcetera::BaseStrategy;
use evalfarm_coordinator::{Coordinator, Parts};
use evalfarm_core::files::Disk;
use evalfarm_core::load::load_settings;
use evalfarm_core::trust::LocalContexts;
use evalfarm_proto::client::{self, Client};
use evalfarm_proto::{Run, RunRequest};
use evalfarm_queue::{InProcess, Queue};
use evalfarm_traces::Storage;
use evalfarm_worker::variable;
use tonic::body::Body;
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint};
use tower::ServiceExt;

use crate::args::Global;
use crate::commands::validate::absolute;
use crate::{Error, Result};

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

/// The folder of the local history. Traces hold whatever the tools returned, so only its owner may enter it.
pub fn home() -> Result<PathBuf> {
    let of_platform = || Some(etcetera::base_strategy::choose_native_strategy().ok()?.data_dir().join("evalfarm"));
    let home = variable("EVALFARM_HOME").map(PathBuf::from).or_else(of_platform);
    let home = home.ok_or_else(|| Error::Usage("there is no home folder. Set EVALFARM_HOME".to_owned()))?;
    std::fs::DirBuilder::new()
        .mode(0o700)
        .recursive(true)
        .create(&home)
        .and_then(|()| home.canonicalize())
        .map_err(Error::at(&home))
}

/// CI systems set a variable that has no value to nothing.
pub fn given(setting: &Option<String>) -> Option<&str> {
    setting.as_deref().map(str::trim).filter(|text| !text.is_empty())
}

impl Global {
    /// `usual_settings` applies when no file is named, if it exists.
    pub fn parts(&self, storage: Storage, queue: Arc<dyn Queue>, usual_settings: Option<PathBuf>) -> Result<Parts> {
        let file = given(&self.settings).map(PathBuf::from).or(usual_settings.filter(|file| file.exists()));
        let settings =
            file.map(|file| Ok::<_, Error>(load_settings(&Disk, &absolute(&file)?)?)).transpose()?.unwrap_or_default();
        let parse = |url: &str| {
            let url = url::Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
            url.ok_or_else(|| Error::Usage("EVALFARM_WEBHOOK_URL must start with http:// or https://".to_owned()))
        };
        let webhook = given(&self.webhook).map(parse).transpose()?;
        Ok(Parts { storage, queue, settings, webhook, login_key: variable("EVALFARM_LOGIN_KEY") })
    }

    pub fn farm_url(&self) -> Option<&str> {
        given(&self.url)
    }
}

impl Farm {
    pub async fn connect(global: &Global) -> Result<Self> {
        let (client, local) = match global.farm_url() {
            Some(url) => (remote(url, global)?, None),
            None => {
                let local = Local::open(global).await?;
                (client::over(local.coordinator.service()), Some(local))
            }
        };
        Ok(Self { client, local, global: global.clone() })
    }

    /// For a loader that has met a saved prompt or dataset.
    pub async fn client_for(global: &Global) -> std::result::Result<Client, tonic::Status> {
        let farm = Self::connect(global).await;
        farm.map(|farm| farm.client).map_err(|error| tonic::Status::failed_precondition(error.to_string()))
    }

    pub fn client(&self) -> Client {
        self.client.clone()
    }

    pub async fn run(&self, run_id: u64) -> Result<Run> {
        Ok(self.client().get_run(RunRequest { run_id }).await?.into_inner())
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
        let (storage, queue) = (Storage::in_folder(&home.join("traces"))?, Arc::new(InProcess::default()));
        let contexts = LocalContexts::default();
        let parts = global.parts(storage.clone(), queue.clone(), Some(home.join("settings.yaml")))?;
        let coordinator = Coordinator::local(&home, parts, contexts.clone()).await?;
        Ok(Self { coordinator, queue, storage, contexts })
    }
}

fn remote(url: &str, global: &Global) -> Result<Client> {
    let malformed =
        || Error::Usage("EVALFARM_URL must be like https://farm.example:8787 or http://127.0.0.1:8787".to_owned());
    let mut endpoint = Endpoint::from_shared(url.to_owned()).map_err(|_| malformed())?;
    match endpoint.uri().scheme_str() {
        Some("http") => {}
        Some("https") => {
            let tls = match given(&global.ca_file).map(std::path::Path::new) {
                Some(file) => ClientTlsConfig::new()
                    .ca_certificate(Certificate::from_pem(std::fs::read(file).map_err(Error::at(file))?)),
                None => ClientTlsConfig::new().with_native_roots(),
            };
            endpoint = endpoint.tls_config(tls).map_err(|error| Error::Usage(format!("cannot set up TLS: {error}")))?;
        }
        _ => return Err(malformed()),
    }
    let channel = endpoint
        .connect_timeout(Duration::from_secs(10))
        .http2_keep_alive_interval(Duration::from_secs(15))
        .keep_alive_timeout(Duration::from_secs(15))
        .http2_adaptive_window(true)
        .connect_lazy();
    // Only from the environment, since other users can read a command line.
    let bearer = variable("EVALFARM_TOKEN").map(|token| HeaderValue::try_from(format!("Bearer {token}"))).transpose();
    let bearer = bearer.map_err(|_| Error::Usage("EVALFARM_TOKEN holds characters that no token has".to_owned()))?;
    let with_token = channel.map_request(move |mut request: http::Request<Body>| {
        request.headers_mut().extend(bearer.clone().map(|bearer| (header::AUTHORIZATION, bearer)));
        request
    });
    Ok(client::over(with_token))
}
