//! Turns a scenario's `eval` and `extract` into checks.

use evalfarm_checks::{
    Check, Checks, Comparison, ContentRule, Criterion, Extract, JudgeContext, Rule, Slot, ToolRule,
    schema, step_slots,
};
use evalfarm_model::step::Step;
use evalfarm_model::template::{self, LITERAL_BRACES};
use serde_json::Value;

use super::entry::refuse_other_keys;
use super::format::{
    Assertion, AssertionKind as Kind, EvalEntry, ExtractEntry, StepEntry, ToolConstraints,
    ToolSequence,
};
use super::problem::{At, Report};
use super::shape::{Field, Named, Number, Placed};
use super::unfilled;

const DEFAULT_SIMILARITY: f64 = 0.8;

/// A text that each row of a dataset fills.
pub struct Template {
    pub slot: Slot,
    pub text: String,
    /// What it is to the user, such as "the prompt".
    pub role: &'static str,
    pub at: At,
}

pub struct ChecksBuilder<'r> {
    report: &'r mut Report,
    has_dataset: bool,
    pub checks: Checks,
    pub templates: Vec<Template>,
    pub first_judged: Option<At>,
}

#[derive(Clone, Copy, PartialEq)]
enum Subject {
    Response,
    ToolInput,
    ToolOutput,
    State,
}

impl<'r> ChecksBuilder<'r> {
    pub fn new(has_dataset: bool, report: &'r mut Report) -> Self {
        Self {
            report,
            has_dataset,
            checks: Checks::default(),
            templates: Vec::new(),
            first_judged: None,
        }
    }

    /// Verifies a text now, or keeps it to be verified with each row.
    pub fn verify(&mut self, slot: Slot, text: &mut String, role: &'static str, at: At) {
        if self.has_dataset {
            unfilled::refuse_unsupported(role, text, at, self.report);
        } else {
            self.report_unfilled(slot, text, role, at);
            *text = template::unescaped(text);
        }
        let mut verified = Ok(());
        if self.has_dataset && template::placeholders(text).next().is_some() {
            self.templates.push(Template {
                slot,
                text: text.clone(),
                role,
                at,
            });
            // A fault in the text around the placeholders belongs to the eval file, and not to every row.
            if !template::is_one_placeholder(text) {
                verified = slot.verify(&slot.fill_with(text, |_| "1"));
            }
        } else {
            verified = slot.verify(text);
        }
        if let Err(error) = verified {
            self.report
                .error(at, format!("{role} {error}"), error.help());
            self.templates
                .last_mut()
                .filter(|last| last.at == at)
                .into_iter()
                .for_each(|last| last.slot = Slot::Text);
        }
    }

    pub fn verify_prompt(&mut self, prompt: &mut String, at: At) {
        unfilled::refuse_file_reference("the prompt", prompt, at, self.report);
        self.verify(Slot::Needed, prompt, "the prompt", at);
    }

    /// Without a dataset, braces are text. They may be meant so, except in a tool's name.
    fn report_unfilled(&mut self, slot: Slot, text: &str, role: &str, at: At) {
        if !unfilled::has_template_syntax(text) {
            return;
        }
        let message = format!("{role} has a placeholder, but there is no dataset to fill it");
        if matches!(slot, Slot::Tool(_)) {
            self.report
                .error(at, message, "add `dataset`, or write the tool's name");
        } else {
            let help = format!(
                "it is used as written; add `dataset`, or write {LITERAL_BRACES} for the braces"
            );
            self.report.notice(at, message, help);
        }
    }

    pub fn add_eval(&mut self, eval: EvalEntry) {
        eval.tool_constraints
            .value
            .into_iter()
            .for_each(|constraints| self.add_constraints(constraints));
        let at = eval.tool_sequence.at;
        let (steps, allow, weight) = match eval.tool_sequence.value {
            Some(ToolSequence::Steps(steps)) => (Some(steps), None, None),
            Some(ToolSequence::Entry(entry)) => {
                (entry.steps.value, entry.allow.value, entry.weight.value)
            }
            None => (None, None, None),
        };
        let steps = steps
            .map(|steps| steps.0)
            .filter(|steps| !steps.is_empty())
            .map(ToolRule::Sequence);
        let allow = allow.map(|allow| allow.0.into_iter().map(|steps| steps.0).collect::<Vec<_>>());
        let allow = allow
            .filter(|allow| !allow.is_empty())
            .map(ToolRule::AllowedSequences);
        steps
            .into_iter()
            .chain(allow)
            .for_each(|rule| self.add(Rule::Tools(rule), weight, None, at));
        for (subject, assertions) in [
            (Subject::ToolInput, eval.tool_input_assertions),
            (Subject::ToolOutput, eval.tool_output_assertions),
            (Subject::State, eval.state_assertions),
            (Subject::Response, eval.response_assertions),
        ] {
            for mut assertion in assertions.value.unwrap_or_default() {
                let texts = [&assertion.pattern, &assertion.path, &assertion.value];
                let at = texts
                    .iter()
                    .find(|field| field.given)
                    .map_or(assertion.at, |field| field.at);
                for json in [&assertion.equals, &assertion.schema]
                    .into_iter()
                    .filter(|_| self.has_dataset)
                {
                    json.value
                        .iter()
                        .for_each(|value| unfilled::refuse_in_keys(value, json.at, self.report));
                }
                if let Some(rule) = self.rule(&mut assertion, subject) {
                    self.add(rule, assertion.weight.value, assertion.label.value, at);
                }
            }
        }
        for assertion in eval.agent_assertions.value.unwrap_or_default() {
            let Some(prompt) = assertion.prompt.value else {
                continue;
            };
            let rule = Rule::Judged {
                criterion: Criterion::Assertion(prompt),
                threshold: None,
            };
            self.add(
                rule,
                assertion.weight.value,
                assertion.label.value,
                assertion.prompt.at,
            );
        }
        if let Some(context) = eval.agent_context.value {
            self.checks.context = JudgeContext {
                prompt: context.include_prompt.value == Some(true),
                tool_sequence: context.include_tool_sequence.value == Some(true),
                tool_inputs: context.include_tool_inputs.value == Some(true),
                tool_outputs: context.include_tool_outputs.value == Some(true),
            };
        }
    }

    pub fn add_extract(&mut self, entry: ExtractEntry) {
        let (Some(name), Some(mut pattern)) = (entry.name.value, entry.regex.value) else {
            return;
        };
        self.verify(
            Slot::Pattern,
            &mut pattern,
            "the extract's pattern",
            entry.regex.at,
        );
        if self.checks.extract.iter().any(|known| known.name == name) {
            self.report.error(
                entry.name.at,
                format!("`{name}` is extracted twice"),
                "give each its own name",
            );
        }
        self.checks.extract.push(Extract { name, pattern });
    }

    pub fn steps(&mut self, entries: Field<Vec<StepEntry>>) -> Vec<Step> {
        let steps = entries.value.into_iter().flatten().filter_map(|entry| {
            let mut step = self.step(entry.tool.value?, entry.arguments.value, entry.arguments.at);
            step_slots(&mut step, &mut |slot, text| {
                unfilled::refuse_secret_variable(text, entry.at, self.report);
                self.verify(slot, text, "the call's value", entry.at);
            });
            Some(step)
        });
        steps.collect()
    }

    fn step(&mut self, tool: String, arguments: Option<Named<Value>>, at: At) -> Step {
        let arguments = Value::Object(arguments.into_iter().flat_map(|named| named.0).collect());
        if self.has_dataset {
            unfilled::refuse_in_keys(&arguments, at, self.report);
        }
        Step::new(tool, arguments)
    }

    fn add_constraints(&mut self, constraints: ToolConstraints) {
        let mut add = |rule, at| self.add(Rule::Tools(rule), constraints.weight.value, None, at);
        for Placed(tool, at) in constraints
            .required_tools
            .value
            .into_iter()
            .flat_map(|tools| tools.0)
        {
            add(ToolRule::Required(tool), at);
        }
        for Placed(tool, at) in constraints
            .forbidden_tools
            .value
            .into_iter()
            .flat_map(|tools| tools.0)
        {
            add(ToolRule::Forbidden(tool), at);
        }
        if constraints.no_tool_errors.value == Some(true) {
            add(ToolRule::NoErrors, constraints.no_tool_errors.at);
        }
        if let Some(limit) = constraints.max_calls.value {
            add(ToolRule::MaxCalls(limit), constraints.max_calls.at);
        }
    }

    fn add(
        &mut self,
        mut rule: Rule,
        weight: Option<Number<1_000_000>>,
        label: Option<String>,
        at: At,
    ) {
        let is_judged = rule.is_judged();
        rule.slots(&mut |slot, text| {
            unfilled::refuse_secret_variable(text, at, self.report);
            let role = if slot == Slot::Tolerance {
                "the check's tolerance"
            } else {
                "the check's value"
            };
            if is_judged {
                unfilled::refuse_file_reference(role, text, at, self.report);
            }
            self.verify(slot, text, role, at);
        });
        if is_judged {
            self.first_judged.get_or_insert(at);
        }
        self.checks.list.push(Check {
            rule,
            weight: weight.map_or(1.0, |weight| weight.0),
            label,
        });
    }

    fn rule(&mut self, assertion: &mut Assertion, subject: Subject) -> Option<Rule> {
        let kind = assertion.r#type.value?;
        if subject == Subject::State {
            return self.state_rule(kind, assertion);
        }
        let on_tool = subject != Subject::Response;
        if on_tool
            && !matches!(
                kind,
                Kind::Contains | Kind::Regex | Kind::Number | Kind::Path
            )
        {
            let message = "this type of check does not apply to a tool's input or output";
            self.report.error(
                assertion.r#type.at,
                message,
                "use contains, number, regex or jsonpath",
            );
            return None;
        }
        let common: &[&str] = match subject {
            Subject::Response => &["type", "label", "weight"],
            Subject::ToolInput => &["tool", "type", "label", "weight"],
            _ => &["tool", "type", "expect_error", "label", "weight"],
        };
        refuse_other_keys(
            &assertion.keys,
            &[keys_of(kind), common],
            "this type of check",
            self.report,
        );
        if !on_tool {
            return self.response_rule(kind, assertion, false);
        }
        let tool = self.needed(&mut assertion.tool, "tool");
        let Rule::Response(rule) = self.response_rule(kind, assertion, kind == Kind::Regex)? else {
            return None;
        };
        Some(Rule::Tools(match subject {
            Subject::ToolInput => ToolRule::Input { tool: tool?, rule },
            _ => ToolRule::Output {
                tool: tool?,
                rule,
                expect_error: assertion.expect_error.value == Some(true),
            },
        }))
    }

    fn state_rule(&mut self, kind: Kind, assertion: &mut Assertion) -> Option<Rule> {
        let common = [
            "tool",
            "arguments",
            "type",
            "expect_error",
            "label",
            "weight",
        ];
        refuse_other_keys(
            &assertion.keys,
            &[keys_of(kind), &common],
            "this type of check",
            self.report,
        );
        let tool = self.needed(&mut assertion.tool, "tool");
        let Rule::Response(rule) = self.response_rule(kind, assertion, kind == Kind::Regex)? else {
            let help = "use a type that needs no judge, such as contains or jsonpath";
            self.report.error(
                assertion.r#type.at,
                "the judge does not see a server's state",
                help,
            );
            return None;
        };
        let call = self.step(
            tool?,
            assertion.arguments.value.take(),
            assertion.arguments.at,
        );
        Some(Rule::State {
            call,
            rule,
            expect_error: assertion.expect_error.value == Some(true),
        })
    }

    fn response_rule(
        &mut self,
        kind: Kind,
        assertion: &mut Assertion,
        case_sensitive: bool,
    ) -> Option<Rule> {
        let Assertion {
            value,
            pattern,
            path,
            expected,
            ..
        } = assertion;
        let case_sensitive = assertion.case_sensitive.value.unwrap_or(case_sensitive);
        let text = |comparison, value| ContentRule::Text {
            comparison,
            value,
            case_sensitive,
        };
        let threshold = assertion.threshold.value.map(|threshold| threshold.0);
        let judged = |criterion| {
            Some(Rule::Judged {
                criterion,
                threshold,
            })
        };
        Some(Rule::Response(match kind {
            Kind::Contains => text(Comparison::Contains, self.needed(value, "value")?),
            Kind::NotContains => text(Comparison::NotContains, self.needed(value, "value")?),
            Kind::StartsWith => text(Comparison::StartsWith, self.needed(value, "value")?),
            Kind::EndsWith => text(Comparison::EndsWith, self.needed(value, "value")?),
            Kind::Equals => text(Comparison::Equals, self.needed(value, "value")?),
            Kind::Regex => text(
                Comparison::Regex,
                self.needed_or_value(pattern, "pattern", value)?,
            ),
            Kind::Number => ContentRule::Number {
                value: self.needed(value, "value")?,
                tolerance: assertion.tolerance.value.take(),
            },
            Kind::Path => match (self.needed(path, "path")?, assertion.equals.value.take()) {
                (path, None) => ContentRule::PathExists(path),
                (path, Some(Value::String(cell)))
                    if self.has_dataset && template::is_one_placeholder(&cell) =>
                {
                    ContentRule::PathEqualsCell { path, cell }
                }
                (path, Some(value)) => ContentRule::PathEquals {
                    path,
                    value,
                    cells: Vec::new(),
                },
            },
            Kind::PathExists => ContentRule::PathExists(self.needed(path, "path")?),
            Kind::PathAbsent => ContentRule::PathAbsent(self.needed(path, "path")?),
            Kind::IsJson => ContentRule::IsJson,
            Kind::JsonSchema => ContentRule::JsonSchema(self.schema(&mut assertion.schema)?),
            Kind::LengthMin => ContentRule::LengthMin(self.needed(value, "value")?),
            Kind::LengthMax => ContentRule::LengthMax(self.needed(value, "value")?),
            Kind::Rubric => return judged(Criterion::Rubric(self.needed(value, "value")?)),
            Kind::Factuality => {
                return judged(Criterion::Factuality(
                    self.needed_or_value(expected, "expected", value)?,
                ));
            }
            Kind::Relevance => return judged(Criterion::Relevance(assertion.input.value.take())),
            Kind::Similarity => {
                let criterion =
                    Criterion::Similarity(self.needed_or_value(expected, "expected", value)?);
                return Some(Rule::Judged {
                    criterion,
                    threshold: threshold.or(Some(DEFAULT_SIMILARITY)),
                });
            }
        }))
    }

    fn schema(&mut self, field: &mut Field<Value>) -> Option<Value> {
        let schema = self.needed(field, "schema")?;
        if let Err(error) = schema::verify(&schema) {
            self.report.error(field.at, error.to_string(), error.help());
        }
        Some(schema)
    }

    fn needed<T>(&mut self, field: &mut Field<T>, key: &str) -> Option<T> {
        if !field.given {
            self.report.error(
                field.at,
                format!("this check needs `{key}`"),
                format!("add `{key}`"),
            );
        }
        field.value.take()
    }

    /// mcp-prompt-lab calls every check's argument `value`.
    fn needed_or_value(
        &mut self,
        field: &mut Field<String>,
        key: &str,
        value: &mut Field<String>,
    ) -> Option<String> {
        if field.given && value.given {
            self.report.error(
                value.at,
                format!("`value` and `{key}` mean the same here"),
                "keep one of the two",
            );
        }
        self.needed(if value.given { value } else { field }, key)
    }
}

fn keys_of(kind: Kind) -> &'static [&'static str] {
    match kind {
        Kind::Contains | Kind::NotContains | Kind::StartsWith | Kind::EndsWith | Kind::Equals => {
            &["value", "case_sensitive"]
        }
        Kind::Regex => &["pattern", "value", "case_sensitive"],
        Kind::Number => &["value", "tolerance"],
        Kind::Path => &["path", "equals"],
        Kind::PathExists | Kind::PathAbsent => &["path"],
        Kind::IsJson => &[],
        Kind::JsonSchema => &["schema"],
        Kind::LengthMin | Kind::LengthMax => &["value"],
        Kind::Rubric => &["value", "threshold"],
        Kind::Factuality | Kind::Similarity => &["expected", "value", "threshold"],
        Kind::Relevance => &["input", "threshold"],
    }
}
