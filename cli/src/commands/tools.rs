//! `tools`.

use std::path::PathBuf;
use std::sync::Arc;

use evalfarm_coordinator::Submission;
use evalfarm_evalfile::files::{Disk, Files};
use evalfarm_evalfile::load::{Options, UsedServers, load_server};
use evalfarm_model::text::printable;
use evalfarm_proto::{ListToolsRequest, RunOptions, ServerTools, SubmitRunRequest};
use evalfarm_report::figures::{count, counted};

use super::validate::absolute;
use crate::args::Format;
use crate::farm::Farm;
use crate::show::table;
use crate::upload::Noting;
use crate::{Error, Result};

/// One MCP server.
#[derive(clap::Args)]
pub struct Which {
    /// An id in the eval file or in servers.yaml, or a URL
    server: String,
    /// The eval file that defines it [default: eval.yaml, if there is one]
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The folder of servers.yaml [default: the nearest from here upward]
    #[arg(long, value_name = "DIR")]
    libraries_dir: Option<PathBuf>,
    /// Another address for the server
    #[arg(long = "server-url", value_name = "ID=URL")]
    server_urls: Vec<String>,
    /// The workers that can reach it, on a farm
    #[arg(long, value_name = "NAME")]
    pool: Option<String>,
}

impl Which {
    fn config(&self) -> Result<PathBuf> {
        match &self.config {
            Some(file) if !file.is_file() => {
                Err(Error::Usage(format!("{} is not a file", file.display())))
            }
            file => absolute(file.as_deref().unwrap_or("eval.yaml".as_ref())),
        }
    }

    fn options(&self) -> Result<RunOptions> {
        let libraries_dir = self
            .libraries_dir
            .as_deref()
            .map(absolute)
            .transpose()?
            .unwrap_or_default();
        Ok(RunOptions {
            libraries_dir: libraries_dir.to_string_lossy().into_owned(),
            server_urls: self.server_urls.clone(),
            pool: self.pool.clone().unwrap_or_default(),
            ..RunOptions::default()
        })
    }

    pub fn load(&self, files: &dyn Files, farm: &Farm) -> Result<UsedServers> {
        let options = Options {
            refuse_literal_secrets: farm.local.is_none(),
            ..self.options()?.for_loading()?
        };
        Ok(load_server(files, &self.config()?, &self.server, &options)?)
    }
}

pub fn heading(server: &ServerTools) -> String {
    let ServerTools {
        server: id,
        name,
        version,
        protocol,
        ..
    } = server;
    let (tools, tokens) = (
        counted(server.tool_count, "tool"),
        counted(server.tokens, "token"),
    );
    format!(
        "{id} is {name} {version}, MCP {protocol}: {tools}, about {tokens} in each model request"
    )
}

pub async fn list(which: Which, farm: &Farm) -> Result<ServerTools> {
    let (config, options) = (which.config()?, which.options()?);
    if let Some(local) = &farm.local {
        let (idempotency_key, submitted_by) = Default::default();
        let submission = Submission {
            files: Arc::new(Disk),
            config,
            options,
            idempotency_key,
            submitted_by,
        };
        return Ok(local.coordinator.tools(submission, which.server).await?);
    }
    let noting = Noting::default();
    which.load(&noting, farm)?;
    let read = |path: PathBuf| {
        Ok((
            path.to_string_lossy().into_owned(),
            std::fs::read(&path).map_err(Error::at(&path))?,
        ))
    };
    let eval = SubmitRunRequest {
        config_path: config.to_string_lossy().into_owned(),
        files: noting
            .into_paths()
            .into_iter()
            .map(read)
            .collect::<Result<_>>()?,
        options: Some(options),
        ..SubmitRunRequest::default()
    };
    Ok(farm
        .client()
        .list_tools(ListToolsRequest {
            server: which.server,
            eval: Some(eval),
        })
        .await?
        .into_inner())
}

pub async fn tools(which: Which, farm: &Farm, format: Format) -> Result<()> {
    format.print(&farm.with_worker(list(which, farm)).await?, text)
}

fn text(server: &ServerTools) -> String {
    let rows = server
        .tools
        .iter()
        .map(|tool| [tool.name.clone(), count(tool.tokens), tool.flaws.join("; ")]);
    let mut text = format!(
        "{}\n\n{}",
        printable(&heading(server)),
        table(["tool", "tokens", "flaws"], rows)
    );
    for (title, body) in [
        ("Left out", &server.left_out.join("\n")),
        ("Instructions", &server.instructions),
    ] {
        if !body.is_empty() {
            text += &format!("\n{title}:\n");
            // Indented, so that a server's text cannot pass for ours.
            text.extend(printable(body).lines().map(|line| format!("    {line}\n")));
        }
    }
    text
}
