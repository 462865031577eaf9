//! Rules on the tool calls that an agent made.

use std::fmt;

use evalfarm_model::trace::{ToolCall, Transcript};
use serde::{Deserialize, Serialize};

use super::slot::{Tools, parse_count};
use super::{CheckError, ContentRule, Finding, Slot, is_default, shown};

/// A tool is named as `tool`, `server:tool`, or `a|b` for either.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToolRule {
    Required(String),
    Forbidden(String),
    /// In this order, with any other calls between them.
    Sequence(Vec<String>),
    /// All the calls are exactly one of these.
    AllowedSequences(Vec<Vec<String>>),
    NoErrors,
    MaxCalls(String),
    Input {
        tool: String,
        rule: ContentRule,
    },
    Output {
        tool: String,
        rule: ContentRule,
        /// The rule is about the calls that failed, and not about those that worked.
        #[serde(default, skip_serializing_if = "is_default")]
        expect_error: bool,
    },
}

impl ToolRule {
    pub(super) fn kind(&self) -> String {
        match self {
            Self::Required(_) => "required_tools".into(),
            Self::Forbidden(_) => "forbidden_tools".into(),
            Self::Sequence(_) | Self::AllowedSequences(_) => "tool_sequence".into(),
            Self::NoErrors => "no_tool_errors".into(),
            Self::MaxCalls(_) => "max_calls".into(),
            Self::Input { rule, .. } => format!("tool_input_{}", rule.kind()),
            Self::Output { rule, .. } => format!("tool_output_{}", rule.kind()),
        }
    }

    pub(super) fn apply(
        &self,
        transcript: &Transcript,
        servers: &[String],
    ) -> Result<Finding, CheckError> {
        let calls = &transcript.tool_calls;
        // A call whose arguments are no JSON object never reached the tool.
        let sent = || {
            calls
                .iter()
                .filter(|call| call.arguments.get().starts_with('{'))
        };
        let is = |tool: &str, call: &ToolCall| {
            names_tool(tool, call.server.as_deref(), &call.tool, servers)
        };
        let on_sequence = |passed| Finding::new(passed, sequence(calls));
        let never_called =
            |tool| Finding::new(false, format!("no call to {tool}; {}", sequence(calls)));
        Ok(match self {
            Self::Required(tool) => on_sequence(sent().any(|call| is(tool, call))),
            Self::Forbidden(tool) => match transcript
                .abandoned_calls
                .iter()
                .chain(calls)
                .find(|call| is(tool, call))
            {
                Some(call) => Finding::new(
                    false,
                    format!("called {} with {}", call.tool, call.arguments),
                ),
                None => on_sequence(true),
            },
            Self::Sequence(steps) => {
                let mut remaining = sent();
                on_sequence(
                    steps
                        .iter()
                        .all(|step| remaining.any(|call| is(step, call))),
                )
            }
            Self::AllowedSequences(allowed) => on_sequence(allowed.iter().any(|steps| {
                steps.len() == calls.len()
                    && steps.iter().zip(calls).all(|(step, call)| is(step, call))
            })),
            Self::NoErrors => match calls.iter().find(|call| call.is_error) {
                Some(call) => Finding::new(false, format!("{} failed: {}", call.tool, call.text)),
                None => on_sequence(true),
            },
            Self::MaxCalls(limit) => Finding::new(
                calls.len() <= parse_count(limit)?,
                format!("{} in all; {}", calls.len(), sequence(calls)),
            ),
            Self::Input { tool, rule } => {
                let inputs = sent()
                    .filter(|call| is(tool, call))
                    .map(|call| rule.apply(call.arguments.get()));
                any_passes(inputs)?.unwrap_or_else(|| never_called(tool))
            }
            Self::Output {
                tool,
                rule,
                expect_error,
            } => {
                let outputs = calls.iter().filter(|call| is(tool, call)).map(|call| {
                    unexpected_outcome(call, *expect_error)
                        .map_or_else(|| rule.apply_to_result(call), Ok)
                });
                any_passes(outputs)?.unwrap_or_else(|| never_called(tool))
            }
        })
    }

    /// Every tool that the rule names.
    pub fn tools(&self) -> Vec<&String> {
        match self {
            Self::Required(tool)
            | Self::Forbidden(tool)
            | Self::Input { tool, .. }
            | Self::Output { tool, .. } => {
                vec![tool]
            }
            Self::Sequence(steps) => steps.iter().collect(),
            Self::AllowedSequences(allowed) => allowed.iter().flatten().collect(),
            Self::NoErrors | Self::MaxCalls(_) => Vec::new(),
        }
    }

    pub(super) fn slots(&mut self, visit: &mut dyn FnMut(Slot, &mut String)) {
        match self {
            Self::Required(tool) => visit(Slot::Tool(Tools::OneOrList), tool),
            Self::Forbidden(tool) => visit(Slot::Tool(Tools::Forbidden), tool),
            Self::Sequence(steps) => steps
                .iter_mut()
                .for_each(|step| visit(Slot::Tool(Tools::OneOrList), step)),
            Self::AllowedSequences(allowed) => {
                for steps in allowed {
                    let tools = if steps.len() == 1 {
                        Tools::Sequences
                    } else {
                        Tools::OneOrList
                    };
                    steps
                        .iter_mut()
                        .for_each(|step| visit(Slot::Tool(tools), step));
                }
            }
            Self::NoErrors => {}
            Self::MaxCalls(limit) => visit(Slot::Count, limit),
            Self::Input { tool, rule } | Self::Output { tool, rule, .. } => {
                visit(Slot::Tool(Tools::One), tool);
                rule.slots(visit);
            }
        }
    }
}

impl fmt::Display for ToolRule {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Required(tool) => write!(f, "calls {tool}"),
            Self::Forbidden(tool) => write!(f, "does not call {tool}"),
            Self::Sequence(steps) => write!(f, "calls {} in that order", steps.join(", ")),
            Self::AllowedSequences(allowed) => {
                let allowed: Vec<_> = allowed
                    .iter()
                    .map(|steps| format!("[{}]", steps.join(", ")))
                    .collect();
                write!(f, "calls exactly {}", allowed.join(" or "))
            }
            Self::NoErrors => f.write_str("no tool call fails"),
            Self::MaxCalls(limit) => write!(f, "makes at most {limit} tool calls"),
            Self::Input { tool, rule } => write!(f, "input of {tool} {rule}"),
            Self::Output {
                tool,
                rule,
                expect_error: false,
            } => write!(f, "output of {tool} {rule}"),
            Self::Output {
                tool,
                rule,
                expect_error: true,
            } => write!(f, "error of {tool} {rule}"),
        }
    }
}

/// Whether `written` means this tool of this server, in a scenario whose servers have the ids `servers`.
pub fn names_tool(written: &str, server: Option<&str>, tool: &str, servers: &[String]) -> bool {
    written.split('|').map(str::trim).any(|name| {
        let Some(prefix) = name.strip_suffix(tool) else {
            return false;
        };
        match prefix.strip_suffix(':') {
            Some(named) if servers.iter().any(|id| id == named) => server == Some(named),
            Some(_) => true,
            None => prefix.is_empty() && !name.is_empty(),
        }
    })
}

fn sequence(calls: &[&ToolCall]) -> String {
    if calls.is_empty() {
        return "called no tools".into();
    }
    // With calls to several servers, the bare names would not explain a failed `server:tool`.
    let one_server = calls.iter().all(|call| call.server == calls[0].server);
    let names = calls.iter().map(|call| match &call.server {
        Some(server) if !one_server => format!("{server}:{}", call.tool),
        _ => call.tool.clone(),
    });
    format!("called {}", names.collect::<Vec<_>>().join(", "))
}

/// An error such as "no order 17" must not pass for the order, nor the order for an error that was expected.
pub(super) fn unexpected_outcome(call: &ToolCall, expect_error: bool) -> Option<Finding> {
    let outcome = if call.is_error {
        "failed"
    } else {
        "did not fail"
    };
    (call.is_error != expect_error).then(|| {
        Finding::new(
            false,
            format!("{} {outcome}: {}", call.tool, shown(&call.text)),
        )
    })
}

/// The first finding that passes, else what the first few held. `None` when there are none.
fn any_passes(
    findings: impl Iterator<Item = Result<Finding, CheckError>>,
) -> Result<Option<Finding>, CheckError> {
    let mut seen = Vec::new();
    let mut undecided = None;
    for finding in findings {
        match finding {
            Ok(finding) if finding.passed => return Ok(Some(finding)),
            Ok(finding) if seen.len() < 5 && !seen.contains(&finding.actual) => {
                seen.push(finding.actual)
            }
            Ok(_) => {}
            Err(error) => undecided = Some(error),
        }
    }
    undecided.map_or_else(
        || Ok((!seen.is_empty()).then(|| Finding::new(false, seen.join("; ")))),
        Err,
    )
}
