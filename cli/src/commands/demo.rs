//! `demo` and `sim`.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use clap::ValueEnum;
use evalfarm_proto::Run;
use evalfarm_sim::{Options, Sim};
use evalfarm_stats::tally::Verdict;

use crate::args::{self, Format};
use crate::error::INCOMPLETE;
use crate::show::{self, remark};
use crate::{Error, Result, farm, signals};

const FILES: [(&str, &str); 2] = [
    (
        "eval.yaml",
        include_str!("../../../examples/demo/eval.yaml"),
    ),
    (
        "members.csv",
        include_str!("../../../examples/demo/members.csv"),
    ),
];

#[derive(clap::Args)]
pub struct SimArgs {
    /// On loopback. 0 picks a free one
    #[arg(long, default_value_t = 0)]
    port: u16,
    /// How long each model reply takes, such as 300ms
    #[arg(long, value_name = "TIME", value_parser = args::duration)]
    latency: Option<Duration>,
    /// Refuse model calls beyond this rate
    #[arg(long, value_name = "N")]
    requests_per_minute: Option<u64>,
    #[arg(long, value_name = "N")]
    tokens_per_minute: Option<u64>,
    /// Do not announce those limits in headers
    #[arg(long)]
    hide_limits: bool,
    /// Be only the MCP server, on standard input and output
    #[arg(long, conflicts_with = "port")]
    stdio: bool,
}

async fn start(options: Options) -> Result<Sim> {
    evalfarm_sim::start(options)
        .await
        .map_err(|error| Error::Usage(format!("cannot start the scripted model: {error}")))
}

/// What the demo's eval file needs in its environment.
fn variables(sim: &Sim) -> [(&'static str, String); 2] {
    [
        ("LOCAL_LLM_URL", sim.url() + "/v1"),
        ("DEMO_SERVER_URL", sim.url() + "/mcp"),
    ]
}

pub async fn sim(args: SimArgs) -> Result<()> {
    if args.stdio {
        return evalfarm_sim::serve_stdio().await.map_err(Error::Output);
    }
    let [stop] = signals::listen()?;
    let SimArgs {
        port,
        latency,
        requests_per_minute,
        tokens_per_minute,
        hide_limits,
        ..
    } = args;
    let latency = latency.unwrap_or_default();
    let sim = start(Options {
        port,
        latency,
        requests_per_minute,
        tokens_per_minute,
        hide_limits,
        ..Options::default()
    })
    .await?;
    show::out(
        variables(&sim)
            .map(|(name, value)| format!("{name}={value}\n"))
            .concat(),
    )?;
    remark("A scripted model and a small MCP server are running. Ctrl-C stops them.");
    stop.cancelled().await;
    Ok(())
}

/// Runs `evalfarm run` as a user would, with its environment pointed at the scripted model.
/// Gives its output, if it exits with 1 as both of the demo's runs should.
async fn run_demo(
    folder: &Path,
    faulty_library: bool,
    arguments: &[&str],
) -> Result<Option<Vec<u8>>> {
    let sim = start(Options {
        latency: Duration::from_millis(20),
        faulty_library,
        ..Options::default()
    })
    .await?;
    let mut run = tokio::process::Command::new(std::env::current_exe().map_err(Error::Runtime)?);
    run.arg("run")
        .arg(folder.join("eval.yaml"))
        .args(arguments)
        .envs(variables(&sim))
        .env("EVALFARM_URL", "");
    run.envs(console::colors_enabled().then_some(("CLICOLOR_FORCE", "1")));
    let running = run.stdout(Stdio::piped()).spawn().map_err(Error::Runtime)?;
    let output = running.wait_with_output().await.map_err(Error::Runtime)?;
    if output.status.code() == Some(Verdict::Failed.exit_code().into()) {
        return Ok(Some(output.stdout));
    }
    show::out(String::from_utf8_lossy(&output.stdout)).map(|()| None)
}

pub async fn demo(format: Format) -> Result<u8> {
    let folder = farm::home()?.join("demo");
    std::fs::create_dir_all(&folder).map_err(Error::at(&folder))?;
    for (name, text) in FILES {
        std::fs::write(folder.join(name), text).map_err(Error::at(&folder))?;
    }
    remark(
        "This is the real engine, with a scripted model in place of an LLM and a small MCP server for a library.",
    );
    remark("One of the two agents is scripted to cut corners, so some jobs will fail.\n");
    let healthy = run_demo(&folder, false, &["--tag", "demo", "--format", "json"]).await?;
    let Some(healthy) = healthy.and_then(|output| serde_json::from_slice::<Run>(&output).ok())
    else {
        return Ok(INCOMPLETE);
    };
    if format != Format::Json {
        show::run::print(format, &healthy)?;
    }
    remark(
        "\nNow the same eval against the server's next version, which has a subtle fault. Is it any worse?\n",
    );
    let format = format.to_possible_value().expect("no format is hidden");
    let Some(gated) = run_demo(
        &folder,
        true,
        &[
            "--baseline",
            &healthy.id.to_string(),
            "--format",
            format.get_name(),
        ],
    )
    .await?
    else {
        return Ok(INCOMPLETE);
    };
    show::out(String::from_utf8_lossy(&gated))?;
    remark("\nThe gate caught it, and would have failed a CI job with exit code 1.");
    remark(format!(
        "\nThe eval file: {}\n\n\
         To test a real model and your own MCP server:\n  \
         evalfarm init                 writes eval.yaml; put your server's address in it\n  \
         export ANTHROPIC_API_KEY=…    or OPENAI_API_KEY, with an agent such as openai:gpt-5-mini\n  \
         evalfarm run -c eval.yaml\n\n\
         Not installed yet? `cargo install --locked --path cli`, or write `cargo run --release --` for `evalfarm`.\n\n\
         To see these two runs in the dashboard, down to the faulty tool call:\n  \
         evalfarm serve --open",
        folder.join("eval.yaml").display()
    ));
    Ok(0)
}
