//! Verifies a scenario's texts with each row, and keeps what can be judged only after the last one.

use std::collections::BTreeMap;

use evalfarm_checks::{DecimalMarks, Expected, Slot, SlotError, verify_list_cell};
use evalfarm_model::template::is_one_placeholder;

use crate::load::assertions::Template;
use crate::load::problem::{At, Report};
use crate::spec::RowTool;

const MAX_TOOL_NAMES: usize = 5000;
const MAX_TOOL_NAME_BYTES: usize = 1000;

/// What is known of a row before any text is filled with it.
pub struct RowSummary {
    pub at: At,
    pub has_blank: bool,
    pub longest_value: usize,
}

pub struct Verifier<'a> {
    templates: &'a [Template],
    /// By the index of their template.
    decimal_marks: BTreeMap<usize, DecimalMarks<At>>,
    /// The first row for each name and for whether a step calls it.
    tools: BTreeMap<(String, bool), At>,
    has_too_many_tools: bool,
    pub is_separated_by_semicolons: bool,
}

impl<'a> Verifier<'a> {
    pub fn new(templates: &'a [Template]) -> Self {
        Self {
            templates,
            decimal_marks: BTreeMap::new(),
            tools: BTreeMap::new(),
            has_too_many_tools: false,
            is_separated_by_semicolons: false,
        }
    }

    pub fn verify<'v>(
        &mut self,
        row: &RowSummary,
        value_of: impl Fn(&str) -> &'v str,
        report: &mut Report,
    ) {
        for (index, template) in self.templates.iter().enumerate() {
            let is_settled = match template.slot {
                Slot::Text | Slot::Json => true,
                Slot::Needed => !row.has_blank,
                Slot::Absent => !row.has_blank && !is_one_placeholder(&template.text),
                // The pattern around the values has been verified, and they are escaped. Compiling it for each of a
                // million rows would take minutes.
                Slot::Pattern => {
                    !row.has_blank
                        && row.longest_value < 1000
                        && !is_one_placeholder(&template.text)
                }
                _ => false,
            };
            if is_settled {
                continue;
            }
            let filled = template.slot.fill_with(&template.text, &value_of);
            let verified = match template.slot {
                Slot::Number => Expected::parse(&filled)
                    .map_err(SlotError::from)
                    .map(|number| {
                        self.decimal_marks
                            .entry(index)
                            .or_default()
                            .observe(&number, row.at);
                    }),
                Slot::Tool(tools) => tools.names(&filled).map(|names| {
                    names
                        .into_iter()
                        .for_each(|name| self.note_tool(name, tools.is_step(), row.at, report));
                }),
                Slot::Absent => {
                    verify_list_cell(&filled).and_then(|()| Slot::Absent.verify(&filled))
                }
                slot => slot.verify(&filled),
            };
            if let Err(error) = verified {
                report_row(template, row.at, &error, report);
            }
        }
    }

    fn note_tool(&mut self, name: String, is_step: bool, at: At, report: &mut Report) {
        let help = "see that the column holds tools' names, and nothing else";
        if name.len() > MAX_TOOL_NAME_BYTES {
            return report.error(
                at,
                format!("this row names a tool in over {MAX_TOOL_NAME_BYTES} bytes"),
                help,
            );
        }
        let key = (name, is_step);
        if self.tools.len() < MAX_TOOL_NAMES {
            self.tools.entry(key).or_insert(at);
        } else if !self.tools.contains_key(&key)
            && !std::mem::replace(&mut self.has_too_many_tools, true)
        {
            report.error(
                at,
                format!("with this row, the dataset names over {MAX_TOOL_NAMES} different tools"),
                help,
            );
        }
    }

    /// Gives the tools that the rows have named, for preflight.
    pub fn finish(self, report: &mut Report) -> Vec<RowTool> {
        for (index, marks) in self.decimal_marks {
            if let Some((at, error)) = marks.doubt(self.is_separated_by_semicolons) {
                report_row(&self.templates[index], at, &error.into(), report);
            }
        }
        let described = |((name, is_step), at)| RowTool {
            name,
            is_step,
            row: report.describe(at),
        };
        self.tools.into_iter().map(described).collect()
    }
}

fn report_row(template: &Template, row: At, error: &SlotError, report: &mut Report) {
    let place = report.describe(template.at);
    report.error(
        row,
        format!("with this row, {} on {place} {error}", template.role),
        error.help(),
    );
}
