//! Putting a row's values into a scenario.

use std::collections::BTreeMap;

use evalfarm_model::spec::Case;
use evalfarm_model::step::Step;
use evalfarm_model::template;
use serde_json::Value;

use super::content::strings_in;
use super::tool_list;
use super::{Checks, Comparison, ContentRule, Rule, Slot, Task, ToolRule, step_slots};

impl Task {
    /// Also lists the calls that the filled state checks need.
    #[must_use]
    pub fn filled_with(mut self, case: &Case) -> Self {
        if let Some(values) = &case.values {
            let row = Row {
                values,
                typed: &case.typed,
            };
            self.prompt = Slot::Text.fill(&self.prompt, values);
            row.fill_checks(&mut self.checks);
            for step in self.steps.setup.iter_mut().chain(&mut self.steps.teardown) {
                row.note_types(step);
                step_slots(step, &mut |slot, text| *text = slot.fill(text, values));
            }
        }
        self.steps.state = self.checks.state_calls();
        self
    }
}

struct Row<'a> {
    values: &'a BTreeMap<String, String>,
    typed: &'a [String],
}

impl Row<'_> {
    /// The value of a text that is one placeholder and nothing else.
    fn whole(&self, text: &str) -> Option<&str> {
        self.values
            .get(template::only_placeholder(text)?)
            .map(String::as_str)
    }

    fn fill_checks(&self, checks: &mut Checks) {
        for check in &mut checks.list {
            check.label = Some(check.label());
            let items = self.items_for(&mut check.rule);
            self.fill_rule(&mut check.rule);
            if let Some(items) = items {
                // Otherwise each item would copy the whole list.
                let blank = with_item(&check.rule, String::new());
                let items = items
                    .into_iter()
                    .map(|item| with_item(&blank, item))
                    .collect();
                check.rule = Rule::Each {
                    whole: Box::new(check.rule.clone()),
                    items,
                };
            }
        }
        for extract in &mut checks.extract {
            extract.pattern = Slot::Pattern.fill(&extract.pattern, self.values);
        }
    }

    fn fill_rule(&self, rule: &mut Rule) {
        if let Rule::State { call, .. } = rule {
            self.note_types(call);
        }
        let mut typed_schema = None;
        match rule.content_mut() {
            Some(ContentRule::PathEquals { value, cells, .. }) => {
                strings_in(value, &mut |_, text| {
                    cells.extend(self.whole(text).map(str::to_owned))
                });
            }
            Some(ContentRule::JsonSchema(schema)) => typed_schema = Some(self.with_types(schema)),
            _ => {}
        }
        rule.slots(&mut |slot, text| *text = slot.fill(text, self.values));
        if let (Some(typed), Some(ContentRule::JsonSchema(schema))) =
            (typed_schema, rule.content_mut())
        {
            *schema = typed;
        }
        match rule {
            Rule::Tools(ToolRule::Sequence(steps)) => *steps = tool_list::sequence(steps),
            Rule::Tools(ToolRule::AllowedSequences(allowed)) => {
                *allowed = tool_list::sequences(allowed)
            }
            _ => {}
        }
    }

    /// The items of the list that this row gives the rule, where the rule applies to each.
    fn items_for(&self, rule: &mut Rule) -> Option<Vec<String>> {
        let is_contains = matches!(
            rule,
            Rule::Response(ContentRule::Text {
                comparison: Comparison::Contains,
                ..
            })
        );
        let items: Vec<Value> = serde_json::from_str(self.whole(listable_text(rule)?)?).ok()?;
        let as_text = |item: &Value| match item {
            Value::String(text) => Some(text.clone()),
            // To `contains`, `[1,2]` and `[]` are JSON that the answer should have.
            Value::Number(number) if !is_contains => Some(number.to_string()),
            _ => None,
        };
        let mut items: Vec<_> = items.iter().map(as_text).collect::<Option<_>>()?;
        items.retain(|item| !item.trim().is_empty());
        Some(items).filter(|items| !is_contains || !items.is_empty())
    }

    fn note_types(&self, step: &mut Step) {
        step.typed_arguments = (!self.typed.is_empty()).then(|| self.with_types(&step.arguments));
    }

    /// Fills `value`. A string that is one placeholder becomes whatever the row has there.
    fn with_types(&self, value: &Value) -> Value {
        match value {
            Value::Array(items) => items.iter().map(|item| self.with_types(item)).collect(),
            Value::Object(fields) => fields
                .iter()
                .map(|(key, item)| (key.clone(), self.with_types(item)))
                .collect(),
            Value::String(text) => {
                let filled = Slot::Text.fill(text, self.values);
                let name = template::only_placeholder(text);
                match name.is_some_and(|name| self.typed.iter().any(|typed| typed == name)) {
                    true if filled.is_empty() => Value::Null,
                    true => filled.parse().unwrap_or(Value::String(filled)),
                    false => Value::String(filled),
                }
            }
            other => other.clone(),
        }
    }
}

fn listable_text(rule: &mut Rule) -> Option<&mut String> {
    use Comparison::{Contains, NotContains};
    match rule {
        Rule::Tools(ToolRule::Required(text) | ToolRule::Forbidden(text))
        | Rule::Response(ContentRule::Text {
            comparison: Contains | NotContains,
            value: text,
            ..
        })
        | Rule::State {
            rule:
                ContentRule::Text {
                    comparison: NotContains,
                    value: text,
                    ..
                },
            ..
        } => Some(text),
        _ => None,
    }
}

fn with_item(rule: &Rule, item: String) -> Rule {
    let mut rule = rule.clone();
    if let Some(text) = listable_text(&mut rule) {
        *text = item;
    }
    rule
}
