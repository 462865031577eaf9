//! Rules on the tool calls that an agent made.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::slot::parse_count;
use super::{ContentRule, Finding, Slot};
use crate::trace::ToolCall;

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

    pub(super) fn apply(&self, calls: &[&ToolCall], servers: &[String]) -> Finding {
        let is = |tool: &str, call: &ToolCall| names_tool(tool, call.server.as_deref(), &call.tool, servers);
        let on_sequence = |passed| Finding::new(passed, sequence(calls));
        let never_called = |tool| Finding::new(false, format!("no call to {tool}; {}", sequence(calls)));
        match self {
            Self::Required(tool) => on_sequence(calls.iter().any(|call| is(tool, call))),
            Self::Forbidden(tool) => match calls.iter().find(|call| is(tool, call)) {
                Some(call) => Finding::new(false, format!("called {} with {}", call.tool, call.arguments)),
                None => on_sequence(true),
            },
            Self::Sequence(steps) => {
                let mut remaining = calls.iter();
                on_sequence(steps.iter().all(|step| remaining.any(|call| is(step, call))))
            }
            Self::AllowedSequences(allowed) => {
                on_sequence(allowed.iter().any(|steps| {
                    steps.len() == calls.len() && steps.iter().zip(calls).all(|(step, call)| is(step, call))
                }))
            }
            Self::NoErrors => match calls.iter().find(|call| call.is_error) {
                Some(call) => Finding::new(false, format!("{} failed: {}", call.tool, call.text)),
                None => on_sequence(true),
            },
            Self::MaxCalls(limit) => Finding::new(
                parse_count(limit).is_ok_and(|limit| calls.len() <= limit),
                format!("{} in all; {}", calls.len(), sequence(calls)),
            ),
            Self::Input { tool, rule } => {
                let inputs = calls.iter().filter(|call| is(tool, call)).map(|call| call.arguments.get());
                any_passes(rule, inputs).unwrap_or_else(|| never_called(tool))
            }
            Self::Output { tool, rule } => {
                let outputs = calls.iter().filter(|call| is(tool, call)).flat_map(|call| {
                    call.structured.iter().map(|structured| structured.get()).chain([call.text.as_str()])
                });
                any_passes(rule, outputs).unwrap_or_else(|| never_called(tool))
            }
        }
    }

    /// Every tool that the rule names.
    pub(crate) fn tools(&self) -> Vec<&String> {
        match self {
            Self::Required(tool) | Self::Forbidden(tool) | Self::Input { tool, .. } | Self::Output { tool, .. } => {
                vec![tool]
            }
            Self::Sequence(steps) => steps.iter().collect(),
            Self::AllowedSequences(allowed) => allowed.iter().flatten().collect(),
            Self::NoErrors | Self::MaxCalls(_) => Vec::new(),
        }
    }

    pub(super) fn slots(&mut self, visit: &mut dyn FnMut(Slot, &mut String)) {
        match self {
            Self::Required(tool) => visit(Slot::Needed, tool),
            // A row may leave it empty, to forbid nothing.
            Self::Forbidden(tool) => visit(Slot::Text, tool),
            Self::Sequence(steps) => steps.iter_mut().for_each(|step| visit(Slot::Needed, step)),
            Self::AllowedSequences(allowed) => allowed.iter_mut().flatten().for_each(|step| visit(Slot::Needed, step)),
            Self::NoErrors => {}
            Self::MaxCalls(limit) => visit(Slot::Count, limit),
            Self::Input { tool, rule } | Self::Output { tool, rule } => {
                visit(Slot::Needed, tool);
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
                let allowed: Vec<_> = allowed.iter().map(|steps| format!("[{}]", steps.join(", "))).collect();
                write!(f, "calls exactly {}", allowed.join(" or "))
            }
            Self::NoErrors => f.write_str("no tool call fails"),
            Self::MaxCalls(limit) => write!(f, "makes at most {limit} tool calls"),
            Self::Input { tool, rule } => write!(f, "input of {tool} {rule}"),
            Self::Output { tool, rule } => write!(f, "output of {tool} {rule}"),
        }
    }
}

/// Whether `written` means this tool of this server, in a scenario whose servers have the ids `servers`.
pub fn names_tool(written: &str, server: Option<&str>, tool: &str, servers: &[String]) -> bool {
    written.split('|').map(str::trim).any(|name| {
        let Some(prefix) = name.strip_suffix(tool) else { return false };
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

/// The first text that passes, else what the first few held. `None` when there are no texts.
fn any_passes<'t>(rule: &ContentRule, texts: impl Iterator<Item = &'t str>) -> Option<Finding> {
    let mut seen = Vec::new();
    for text in texts {
        let finding = rule.apply(text);
        if finding.passed {
            return Some(finding);
        }
        if seen.len() < 5 && !seen.contains(&finding.actual) {
            seen.push(finding.actual);
        }
    }
    (!seen.is_empty()).then(|| Finding::new(false, seen.join("; ")))
}
