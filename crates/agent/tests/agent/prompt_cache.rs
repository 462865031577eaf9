//! Anthropic's prompt cache, as the simulator bills it.

use evalfarm_model::result::Usage;
use evalfarm_model::spec::{Agent, Provider};
use evalfarm_model::trace::Event;
use evalfarm_sim::{Options, question};

use crate::rig::{Job, Rig};

fn usages(job: &Job) -> Vec<Usage> {
    job.events
        .iter()
        .filter_map(|event| {
            if let Event::ModelCall(call) = event {
                call.usage
            } else {
                None
            }
        })
        .collect()
}

#[tokio::test]
async fn tools_and_system_prompt_are_written_once_and_then_read() {
    for (extra_tools, system) in [
        (60, None),
        (60, Some("Be exact.".to_owned())),
        (0, Some("Be exact. ".repeat(500))),
    ] {
        let rig = Rig::with_sim(Options {
            extra_tools,
            ..Options::default()
        })
        .await;
        let agent = Agent {
            system,
            ..rig.agent(Provider::Anthropic)
        };
        let mut calls = usages(&rig.run(&agent, &[&rig.library()], &question(1)).await);
        calls.extend(usages(
            &rig.run(&agent, &[&rig.library()], &question(2)).await,
        ));

        let written = calls[0].cache_write;
        assert!(
            calls.len() == 6 && written > calls[0].input * 9 / 10,
            "{calls:?}"
        );
        assert!(
            calls[1..]
                .iter()
                .all(|usage| (usage.cached_input, usage.cache_write) == (written, 0)),
            "{calls:?}"
        );
    }
}
