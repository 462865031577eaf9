//! The loop, its clock and its quota, against the simulator.

use std::time::Duration;

use evalfarm_agent::{Recorder, Resource};
use evalfarm_model::spec::{Agent, Provider};
use evalfarm_model::trace::{Ending, Event};
use evalfarm_sim::{Options, expected_answer, question};
use futures::{StreamExt, stream};

use crate::rig::{BOTH_APIS, Job, Ledger, Rig, quick};

#[tokio::test]
async fn a_job_is_traced_in_order_on_both_apis_and_in_both_eras() {
    for (stateless, protocol, sessions) in [(false, "2025-11-25", 2), (true, "2026-07-28", 0)] {
        let rig = Rig::with_sim(Options {
            stateless,
            ..Options::default()
        })
        .await;
        for provider in BOTH_APIS {
            let agent = Agent {
                system: Some("Be exact.".into()),
                ..rig.agent(provider)
            };
            let job = rig.run(&agent, &[&rig.library()], &question(17)).await;
            let transcript = job.answered();
            assert_eq!(transcript.answer, expected_answer(17));
            assert_eq!(transcript.tool_calls[0].arguments.get(), r#"{"member":17}"#);
            let kinds = [
                "session",
                "prompt",
                "model_call",
                "tool_call",
                "model_call",
                "tool_call",
                "model_call",
                "end",
            ];
            assert_eq!(job.kinds(), kinds);
            assert_eq!(
                (&*job.session().server_name, &*job.session().protocol),
                ("library", protocol)
            );
        }
        rig.runtime.closed().await;
        let stats = rig.sim.stats();
        assert_eq!(
            (stats.sessions_opened, stats.sessions_closed, stats.rejected),
            (sessions, sessions, 0)
        );
    }
}

#[tokio::test]
async fn a_thousand_jobs_of_every_fate_leave_no_session() {
    let rig = Rig::with_sim(Options {
        fault_rate: 0.1,
        ..Options::default()
    })
    .await;
    let (rig, agent, library) = (&rig, &rig.agent(Provider::Openai), &rig.library());
    let job = async |number: u64| match number % 4 {
        0 => assert_eq!(
            rig.run(agent, &[library], &question(number))
                .await
                .answered()
                .answer,
            expected_answer(number)
        ),
        1 => {
            _ = rig
                .run(
                    &Agent {
                        max_turns: 1,
                        ..agent.clone()
                    },
                    &[library],
                    "CALL x",
                )
                .await
                .ended(Ending::TurnLimit)
        }
        2 => {
            _ = rig
                .run(
                    &Agent {
                        timeout_ms: 5,
                        ..agent.clone()
                    },
                    &[library],
                    "HOLD",
                )
                .await
                .ended(Ending::Timeout)
        }
        // Cancels at every stage, from before the handshake to the model's turn.
        _ => {
            let mut running = Box::pin(rig.drive(library, "HOLD"));
            for _ in 0..number / 4 {
                assert!(futures::poll!(&mut running).is_pending());
                tokio::task::yield_now().await;
            }
        }
    };
    stream::iter(0..1000).for_each_concurrent(32, job).await;
    rig.runtime.closed().await;
    let stats = rig.sim.stats();
    assert!(
        stats.sessions_opened > 900 && stats.faults > 50,
        "{stats:?}"
    );
    // The control request after a timeout has one more answer.
    assert_eq!(
        (
            stats.sessions_closed,
            stats.distinct_answers,
            stats.discoveries
        ),
        (stats.sessions_opened, 250 + 1, 1)
    );
}

#[tokio::test]
async fn a_cancelled_job_keeps_its_events() {
    let rig = Rig::new().await;
    let (agent, library, mut trace) = (
        rig.agent(Provider::Anthropic),
        rig.library(),
        Recorder::new(),
    );
    let servers = [&library];
    tokio::select! {
        _ = rig.attempt(&agent, &servers, "CALL opening_hours\nHOLD", &mut trace) => panic!("the reply is held"),
        () = rig.sim.until(|stats| stats.held == 1) => {}
    }
    rig.runtime.closed().await;
    assert_eq!(
        (rig.sim.stats().tool_calls, rig.sim.stats().sessions_closed),
        (1, 1)
    );
    assert!(matches!(trace.events.last(), Some(Event::Retry(dropped)) if dropped.is_cost_unknown));
    let kinds = Job {
        result: Ok(()),
        events: trace.events,
    }
    .kinds();
    assert_eq!(
        kinds,
        ["session", "prompt", "model_call", "tool_call", "retry"]
    );
}

#[tokio::test]
async fn a_held_reply_comes_when_released() {
    let rig = Rig::new().await;
    let agent = rig.agent(Provider::Local);
    let release = async {
        rig.sim.until(|stats| stats.held == 1).await;
        rig.sim.release();
    };
    let (job, ()) = tokio::join!(rig.run(&agent, &[], "HOLD\nSAY free"), release);
    assert_eq!(job.answered().answer, "free");
}

#[tokio::test]
async fn the_turn_limit_counts_model_calls() {
    let rig = Rig::new().await;
    for (max_turns, ending) in [(2, Ending::TurnLimit), (3, Ending::Answered)] {
        let job = rig
            .run(
                &Agent {
                    max_turns,
                    ..rig.agent(Provider::Openai)
                },
                &[&rig.library()],
                &question(1),
            )
            .await;
        assert_eq!(job.ended(ending).tool_calls.len(), 2);
    }
}

#[tokio::test]
async fn the_timeout_covers_all_turns_together() {
    let rig = Rig::new().await;
    let agent = Agent {
        timeout_ms: 100,
        ..rig.agent(Provider::Openai)
    };
    let job = rig
        .run(&agent, &[], "WAIT 60\nCALL nothing\nWAIT 60\nSAY late")
        .await;
    assert!(job.ended(Ending::Timeout).working_ms >= 100.0);
}

#[tokio::test]
async fn quota_is_asked_before_every_request_and_is_off_the_clock() {
    let options = Options {
        requests_per_minute: Some(60_000),
        tokens_per_minute: Some(9_000_000),
        ..Options::default()
    };
    let rig = Rig::with(
        options,
        quick(),
        Ledger {
            delay: Duration::from_millis(300),
            ..Ledger::default()
        },
    )
    .await;
    let agents = BOTH_APIS.map(|provider| Agent {
        timeout_ms: 290,
        ..rig.agent(provider)
    });
    let servers = [&rig.library()];
    let run = async |agent| {
        rig.run(agent, &servers, "CALL opening_hours {}")
            .await
            .answered()
            .working_ms
    };
    assert!(
        futures::future::join_all(agents.iter().map(run))
            .await
            .iter()
            .all(|worked| *worked < 290.0)
    );

    let settled = rig.ledger.settled.lock().unwrap();
    let (tools, models): (Vec<_>, Vec<_>) = settled.iter().partition(|(resource, _)| {
        *resource
            == Resource::Server {
                id: "library".into(),
            }
    });
    assert_eq!((tools.len(), models.len()), (2, 4));
    for (_, seen) in models {
        assert_eq!(
            (
                seen.requests.unwrap().per_minute,
                seen.tokens.unwrap().per_minute
            ),
            (60_000, 9_000_000)
        );
        assert!(seen.requests.unwrap().reset.is_some() && seen.usage.unwrap().output == 20);
    }
}
