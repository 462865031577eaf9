//! MCP servers as child processes, written in shell.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use evalfarm_agent::Limits;
use evalfarm_model::result::ErrorKind;
use evalfarm_model::result::ErrorSource::Server as FromServer;
use evalfarm_model::spec::{Agent, Provider, Server, Setting, Transport};
use evalfarm_model::trace::Transcript;
use tempfile::tempdir;

use crate::rig::{Rig, quick};

/// Defines `serve`, which runs `on_call` for the tool `act` and `on_probe` for `server/discover`.
const PRELUDE: &str = r#"
reply() { printf '{"jsonrpc":"2.0","id":%s,%s}\n' "$id" "$1"; }
say() { reply '"result":{"content":[{"type":"text","text":"'"$1"'"}]}'; }
on_call() { say done; }
on_probe() { reply '"error":{"code":-32601,"message":"no"}'; }
serve() {
  while read -r line; do
    id=${line#*\"id\":}; id=${id%%,*}
    case $line in
      *server/discover*) on_probe ;;
      *'"initialize"'*)
        reply '"result":{"protocolVersion":"2024-11-05","capabilities":{},"serverInfo":{"name":"sh","version":"1"}}' ;;
      *tools/list*) reply '"result":{"tools":[{"name":"act","inputSchema":{"type":"object"}}]}' ;;
      *tools/call*) on_call ;;
    esac
  done
}
"#;
/// Ignores SIGTERM and the end of stdin, has a child of its own, and lists both in the file `pids`.
const STUBBORN: &str = "trap '' TERM; sleep 600 & echo $$ $! >>pids; serve; wait";

fn command(command: &str, args: &[&str], folder: &Path) -> Server {
    let (args, cwd) = (
        args.iter().copied().map(Setting::text).collect(),
        folder.to_str().map(String::from),
    );
    let transport = Transport::Stdio {
        command: command.into(),
        args,
        env: Default::default(),
        cwd,
    };
    Server::new("shell", transport)
}

fn shell(script: &str, folder: &Path) -> Server {
    command("sh", &["-c", &format!("{PRELUDE}{script}")], folder)
}

/// A signal takes a moment to land, so this looks again until a deadline.
fn assert_all_end(folder: &Path, count: usize) {
    let pids = fs::read_to_string(folder.join("pids")).unwrap();
    assert_eq!(pids.split_whitespace().count(), count);
    let deadline = Instant::now() + Duration::from_secs(10);
    for pid in pids.split_whitespace() {
        let state = || {
            Command::new("ps")
                .args(["-o", "stat=", "-p", pid])
                .output()
                .unwrap()
                .stdout
        };
        while state().first().is_some_and(|state| *state != b'Z') {
            assert!(Instant::now() < deadline, "process {pid} still runs");
        }
    }
}

#[tokio::test]
async fn an_untidy_server_works_and_leaves_no_process() {
    let (rig, folder) = (Rig::new().await, tempdir().unwrap());
    let noise =
        r#"noise() { printf 'Ready!\n\n{"level":"info"}\n\377\n'; head -c 300000 /dev/zero >&2; }"#;
    let server = shell(
        &format!("{noise}; noise; on_call() {{ noise; say done; }}; {STUBBORN}"),
        folder.path(),
    );
    for job in
        futures::future::join_all((0..4).map(|_| rig.drive(&server, "CALL act {}\nAND act {}")))
            .await
    {
        assert_eq!(job.answered().answer, "done\ndone");
    }
    rig.runtime.closed().await;
    assert_all_end(folder.path(), 8);
}

#[tokio::test]
async fn a_server_may_finish_its_work_when_stdin_closes_or_on_sigterm() {
    let rig = Rig::with_limits(Limits {
        exit_grace: Duration::from_millis(500),
        ..quick()
    })
    .await;
    for script in [
        "serve; echo >saved",
        "trap 'echo >saved; exit' TERM; serve; sleep 600 & wait",
    ] {
        let folder = tempdir().unwrap();
        rig.drive(&shell(script, folder.path()), "SAY hi")
            .await
            .answered();
        rig.runtime.closed().await;
        assert!(folder.path().join("saved").exists(), "{script}");
    }
}

#[test]
fn servers_end_even_when_nothing_gets_to_close_them() {
    let folder = tempdir().unwrap();
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let (rig, server) = (
            Rig::with_limits(Limits::default()).await,
            shell(STUBBORN, folder.path()),
        );
        tokio::select! {
            _ = rig.drive(&server, "HOLD") => panic!("the reply is held"),
            () = rig.sim.until(|stats| stats.held == 1) => {}
        }
    });
    assert_all_end(folder.path(), 2);
}

#[tokio::test]
async fn a_server_gets_only_the_environment_given() {
    let folder = tempdir().unwrap();
    assert!(std::env::var_os("CARGO_PKG_NAME").is_some());
    let server = shell(
        r#"on_call() { say "${CARGO_PKG_NAME-unset} $PATH"; }; serve"#,
        folder.path(),
    );
    assert_eq!(
        Rig::new()
            .await
            .drive(&server, "CALL act {}")
            .await
            .answered()
            .answer,
        "unset /usr/bin:/bin"
    );
}

#[tokio::test]
async fn a_server_that_exits_on_the_probe_is_started_again_once() {
    let (rig, folder) = (Rig::new().await, tempdir().unwrap());
    let server = shell(
        "echo $$ >>pids; on_probe() { exit 1; }; serve",
        folder.path(),
    );
    for _ in 0..2 {
        assert_eq!(
            rig.drive(&server, "CALL act {}").await.answered().answer,
            "done"
        );
    }
    rig.runtime.closed().await;
    assert_all_end(folder.path(), 3);
}

#[tokio::test]
async fn a_server_may_refuse_the_probe_without_an_id_and_ping_during_a_call() {
    let (rig, folder) = (Rig::new().await, tempdir().unwrap());
    let script = r#"on_probe() { id=null; reply '"error":{"code":-32600,"message":"no"}'; }
        on_call() { echo '{"jsonrpc":"2.0","id":7,"method":"ping"}'; head -n 1 >pong; say done; }; serve"#;
    let job = rig
        .drive(&shell(script, folder.path()), "CALL act {}")
        .await;
    assert!(
        job.answered().answer == "done"
            && job.session().duration_ms < quick().era_probe.as_millis() as f64
    );
    assert_eq!(
        fs::read_to_string(folder.path().join("pong"))
            .unwrap()
            .trim(),
        r#"{"jsonrpc":"2.0","id":7,"result":{}}"#
    );
}

#[tokio::test]
async fn a_server_that_ignores_the_probe_is_greeted_with_the_handshake() {
    let (rig, folder) = (Rig::new().await, tempdir().unwrap());
    let server = shell("on_probe() { echo >probed; }; serve", folder.path());
    let skip_the_silence = async {
        while !tokio::fs::try_exists(folder.path().join("probed"))
            .await
            .unwrap()
        {}
        tokio::time::pause();
        tokio::time::advance(Duration::from_secs(10)).await;
        tokio::time::resume();
    };
    let (job, ()) = tokio::join!(rig.drive(&server, "CALL act {}"), skip_the_silence);
    assert_eq!(
        (job.answered().answer, job.session().protocol.as_str()),
        ("done", "2024-11-05")
    );
}

#[tokio::test]
async fn failures_name_their_cause_and_quote_stderr() {
    let (rig, folder) = (
        Rig::with_limits(Limits {
            tool_result_bytes: 4096,
            ..quick()
        })
        .await,
        tempdir().unwrap(),
    );
    let run = async |script| {
        rig.drive(&shell(script, folder.path()), "CALL act {}")
            .await
    };

    let job = run(r#"seq 20000 >&2; echo "bad token $TOKEN" >&2; exit 1"#).await;
    job.errored(FromServer, ErrorKind::Setup, "20000\nbad token [secret]");
    job.assert_redacted();
    run("on_call() { echo crashed >&2; exit 1; }; serve")
        .await
        .errored(FromServer, ErrorKind::Transient, "crashed");
    run(r#"on_call() { say "$(seq -s - 3000)"; }; serve"#)
        .await
        .errored(FromServer, ErrorKind::Rejected, "over the limit");
    run(r"on_call() { yes | tr -d '\n'; }; serve")
        .await
        .errored(FromServer, ErrorKind::Rejected, "over the limit");
    let missing = command("./no-such-server", &[], folder.path());
    rig.drive(&missing, "").await.errored(
        FromServer,
        ErrorKind::Setup,
        "cannot start `./no-such-server`",
    );
}

#[tokio::test]
async fn a_crash_leaves_its_last_lines_in_the_message_and_more_in_the_trace() {
    let folder = tempdir().unwrap();
    let crash = "on_call() { seq 5000; echo 'TypeError: no total'; yes '    at frame' | head -n 90; exit 1; } >&2; serve";
    let job = Rig::new()
        .await
        .drive(&shell(crash, folder.path()), "CALL act {}\nAND act {}")
        .await;
    let message = &job.result.as_ref().unwrap_err().message;
    assert!(
        message.ends_with("\n5000\nTypeError: no total") && message.len() <= 600,
        "{message}"
    );
    let stderr = &Transcript::of(&job.events).tool_calls[0].stderr;
    assert!(
        stderr.contains("\n4500\n") && stderr.ends_with("at frame"),
        "{stderr}"
    );
}

#[tokio::test]
async fn a_failed_call_has_its_stderr_in_the_trace_but_not_for_the_model() {
    let folder = tempdir().unwrap();
    let script = r#"on_call() {
        case $line in
          *fail*) printf '\033[31mno table for %s\n' "$TOKEN" >&2; reply '"result":{"isError":true}' ;;
          *) echo fine >&2; say done ;;
        esac
    }; serve"#;
    let prompt = "CALL act {}\n".to_owned() + &"CALL act {\"fail\": 1}\n".repeat(3);
    let job = Rig::new()
        .await
        .drive(&shell(script, folder.path()), &prompt)
        .await;
    let transcript = job.answered();
    assert_eq!(
        transcript.answer,
        "done".to_owned() + &"\nError: The tool failed.".repeat(3)
    );
    let logged = transcript
        .tool_calls
        .iter()
        .map(|call| call.stderr.matches("no table for [secret]").count());
    assert_eq!(logged.collect::<Vec<_>>(), [0, 1, 2, 3]);
    assert!(transcript.tool_calls[0].stderr.is_empty());
    job.assert_redacted();
}

#[tokio::test]
async fn a_flawed_answer_is_read_and_not_waited_out() {
    let rig = Rig::new().await;
    let folder = tempdir().unwrap();
    let run = async |on_call| {
        rig.drive(
            &shell(&format!("on_call() {{ {on_call}; }}; serve"), folder.path()),
            "CALL act {}",
        )
        .await
    };
    assert_eq!(
        run(r#"say "$(printf 'caf\351\033')"'\ud83d'"#)
            .await
            .answered()
            .answer,
        "caf\u{fffd}\u{1b}\u{fffd}"
    );
    assert!(
        run(r#"reply '"error":"No table"'"#)
            .await
            .answered()
            .answer
            .contains("No table")
    );
    run(r#"reply '"result":null'"#)
        .await
        .errored(FromServer, ErrorKind::Rejected, "not an object");
}

#[tokio::test]
async fn silence_after_a_crash_or_broken_json_is_not_the_agents_timeout() {
    let rig = Rig::new().await;
    let folder = tempdir().unwrap();
    let agent = Agent {
        timeout_ms: 2000,
        ..rig.agent(Provider::Openai)
    };
    let crashing = shell(
        "sleep 600 & on_call() { echo crashed >&2; exit 1; }; serve",
        folder.path(),
    );
    let garbling = shell(
        "on_call() { printf 'Working... '; say done; }; serve",
        folder.path(),
    );
    let run = async |server| rig.run(&agent, &[server], "CALL act {}").await;
    let (crashed, garbled) = tokio::join!(run(&crashing), run(&garbling));
    crashed.errored(FromServer, ErrorKind::Transient, "crashed");
    garbled.errored(FromServer, ErrorKind::Rejected, "broken JSON");
}

#[tokio::test]
async fn a_tool_is_offered_even_if_its_notification_follows_the_answer() {
    let folder = tempdir().unwrap();
    let script = r#"on_call() {
        say done
        read -r line; id=${line#*\"id\":}; id=${id%%,*}
        echo '{"jsonrpc":"2.0","method":"notifications/tools/list_changed"}'
        reply '"result":{"tools":[{"name":"later","inputSchema":{"type":"object"}}]}'
    }; serve"#;
    let job = Rig::new()
        .await
        .drive(
            &shell(script, folder.path()),
            "CALL act {}\nCALL later {}\nCALL act {}",
        )
        .await;
    assert!(
        job.answered()
            .answer
            .starts_with("done\ndone\nError: There is no tool named `act`")
    );
}
