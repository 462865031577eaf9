//! A trace as a conversation.

use console::style;
use evalfarm_model::result::JobResult;
use evalfarm_model::text::{excerpt, printable};
use evalfarm_model::trace::{Event, ModelCall, ToolCall};
use evalfarm_report::figures::{self, duration};
use evalfarm_report::requests::{model_detail, retry_detail};

/// Text from outside is indented, so that it cannot pass for one of our headings.
fn block(heading: &str, detail: &str, text: &str) -> String {
    let body: String = printable(text)
        .lines()
        .map(|line| format!("    {line}\n"))
        .collect();
    format!(
        "\n{} {}\n{body}",
        style(excerpt(heading, 300)).bold(),
        style(excerpt(detail, 1000)).dim()
    )
}

fn tool_call(kind: &str, call: &ToolCall) -> String {
    let heading = format!(
        "{kind} {}{}",
        call.tool,
        if call.is_error { " (error)" } else { "" }
    );
    let detail = format!(
        "{}, {}",
        call.server.as_deref().unwrap_or("no server"),
        duration(call.duration_ms as u64)
    );
    let mut text = format!("{}\n→ {}", call.arguments, call.text);
    if !call.stderr.is_empty() {
        text += &format!("\nstderr:\n{}", call.stderr);
    }
    block(&heading, &detail, &text)
}

fn model_call(who: &str, call: &ModelCall) -> String {
    let reasoning = call
        .reasoning
        .as_deref()
        .filter(|reasoning| !reasoning.is_empty());
    let reasoning =
        reasoning.map(|reasoning| block("Reasoning", "no part of the answer", reasoning));
    reasoning.unwrap_or_default() + &block(who, &model_detail(call), &call.text)
}

fn result(result: &JobResult) -> String {
    let mut lines = String::new();
    for check in &result.grade.checks {
        lines += &format!(
            "{} {}\n",
            if check.passed { "pass" } else { "FAIL" },
            excerpt(&check.label, 300)
        );
        if !check.passed {
            lines += &format!(
                "       expected {}\n       actual   {}\n",
                excerpt(&check.expected, 2000),
                excerpt(&check.actual, 2000)
            );
        }
    }
    for (name, value) in &result.grade.extracted {
        lines += &format!("extracted {name} = {value}\n");
    }
    if let Some(error) = &result.error {
        lines += &format!("{} error: {error}\n", error.origin.name());
    }
    let score = if result.outcome.is_scored() {
        format!("score {:.2}, ", result.grade.score())
    } else {
        String::new()
    };
    block(
        &format!("Result: {}", result.outcome.name()),
        &format!("{score}{}", duration(result.latency_ms)),
        &lines,
    )
}

pub fn event(event: &Event) -> String {
    match event {
        Event::Start(start) => {
            let (run, job, model) = (start.run, start.job, start.provider.qualify(&start.model));
            let line = format!(
                "Run {run}, job {job}: {}, by {} ({model}), repeat {}",
                start.case, start.agent, start.repeat
            );
            excerpt(&line, 1000) + "\n"
        }
        Event::Session(session) => {
            let lines: Vec<_> = session
                .instructions
                .lines()
                .chain(session.repairs.iter().map(String::as_str))
                .collect();
            block(
                &format!("Server {}", session.server),
                &figures::session(session),
                &lines.join("\n"),
            )
        }
        Event::Prompt(prompt) => {
            let attached: Vec<_> = prompt
                .attachments
                .iter()
                .map(|attachment| format!("+ {}", attachment.name))
                .collect();
            let system = prompt
                .system
                .as_deref()
                .map(|system| block("System", "", system));
            system.unwrap_or_default() + &block("User", &attached.join(" "), &prompt.text)
        }
        Event::ModelCall(call) => model_call("Model", call),
        Event::Retry(retry) => block(retry.kind.heading(), &retry_detail(retry), &retry.reason),
        Event::ToolCall(call) => tool_call("Tool", call),
        Event::Step(step) => tool_call(&format!("Scenario's {}:", step.phase.name()), &step.call),
        Event::End(_) => String::new(),
        Event::JudgeCall(judged) => model_call(&format!("Judge {}", judged.judge), &judged.call),
        Event::Restart(restart) => block(
            "Attempt given up",
            "the job starts again",
            &restart.error.message,
        ),
        Event::Result(ended) => result(ended),
    }
}
